//! The words that an attribute allows, and what each means.

use crate::{Origin, Result};

pub(crate) struct Words<T: 'static>(pub &'static [(&'static str, T)]);

impl<T: Copy + PartialEq> Words<T> {
    pub fn meaning(&self, attribute: &str, word: &str, origin: &Origin) -> Result<T> {
        self.0.iter().find(|(known, _)| *known == word).map(|&(_, meaning)| meaning).ok_or_else(|| {
            let known: Vec<&str> = self.0.iter().map(|&(known, _)| known).collect();
            origin.error(format!("`{attribute}` cannot be `{word}`: it takes {}", known.join(", ")))
        })
    }

    /// The meaning of each word of `text`.
    pub fn meanings(&self, attribute: &str, text: &str, origin: &Origin) -> Result<Vec<T>> {
        text.split_whitespace().map(|word| self.meaning(attribute, word, origin)).collect()
    }

    pub fn word(&self, meaning: T) -> &'static str {
        self.0.iter().find(|(_, known)| *known == meaning).expect("every meaning has a word").0
    }
}
