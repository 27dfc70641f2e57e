//! Aliases, resources and locations. A file may define these after their use, so they are found first.

use std::collections::HashMap;

use xconv_ir::Location;

use super::{Failure, Parsed, Parser};
use crate::read::mlir::LOCATION_STEPS;

/// The offset of each definition's value.
#[derive(Default)]
pub(super) struct Definitions<'a> {
    aliases: HashMap<&'a str, usize>,
    pub resources: HashMap<String, usize>,
}

impl Parser<'_> {
    pub(super) fn find_definitions(&mut self) -> Parsed<()> {
        loop {
            self.take_while(|byte| !matches!(byte, b'"' | b'/' | b'#' | b'!' | b'{'));
            match self.peek() {
                None => break,
                Some(b'"') => drop(self.raw_string()?),
                Some(b'{') if self.eat("{-#") => drop(self.until("#-}", Self::metadata)?),
                Some(sigil @ (b'#' | b'!')) => {
                    let start = self.at;
                    let name = self.name(if sigil == b'#' { "#" } else { "!" })?;
                    if self.eat("=") && self.definitions.aliases.insert(name, self.at).is_some() {
                        return Err(Failure::new(start, format!("the alias `{name}` is defined twice")));
                    }
                }
                Some(_) => self.at = self.text.ceil_char_boundary(self.at + 1),
            }
        }
        self.at = 0;
        Ok(())
    }

    /// An entry of the `{-# #-}` section, whose innermost strings are the resources.
    pub(super) fn metadata(&mut self) -> Parsed<()> {
        let key = self.key()?;
        self.expect(":")?;
        if self.sees("{") {
            return self.nested(|parser| parser.list("{}", Self::metadata)).map(drop);
        }
        self.definitions.resources.insert(key, self.at);
        if self.word().is_none() {
            self.raw_string()?;
        }
        Ok(())
    }

    /// Parses what the alias `name`, which was just read, stands for.
    pub(super) fn expand<T>(&mut self, name: &str, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        match self.definitions.aliases.get(name) {
            Some(&offset) => self.visit(offset, parse),
            None => Err(Failure::new(self.at - name.len(), format!("the alias `{name}` is not defined"))),
        }
    }

    /// The place of the operation that begins here.
    pub(super) fn place(&mut self) -> String {
        let offset = self.here();
        self.position = self.position.advanced(self.text, offset);
        format!("{}:{}:{}", self.file_name, self.position.line, self.position.column)
    }

    /// Reads an operation's `loc(...)`, if it has one, and adds the name in it to `place`.
    pub(super) fn location(&mut self, place: &str) -> Parsed<Location> {
        let start = self.here();
        let name = if self.skip_location()? { self.visit(start, |parser| parser.location_name(0))? } else { None };
        Ok(name.map_or_else(|| Location::new(place), |name| Location::new(&format!("{name} ({place})"))))
    }

    pub(super) fn skip_location(&mut self) -> Parsed<bool> {
        let present = self.eat_word("loc");
        if present {
            self.skip_brackets()?;
        }
        Ok(present)
    }

    /// The name that the framework gave the operation: the first one, through aliases, calls and fusions.
    fn location_name(&mut self, steps: usize) -> Parsed<Option<String>> {
        match self.peek() {
            _ if steps == LOCATION_STEPS => Ok(None),
            Some(b'"') => Ok(Some(self.key()?).filter(|name| !name.is_empty() && !self.sees(":"))),
            // Excerpts of files often lack the aliases of their locations, which change no result.
            Some(b'#') => match self.name("#").map(|name| self.definitions.aliases.get(name))? {
                Some(&offset) => self.visit(offset, |parser| parser.location_name(steps + 1)),
                None => Ok(None),
            },
            _ => {
                self.word();
                if self.sees("<") {
                    self.skip_brackets()?;
                }
                if self.eat("(") || self.eat("[") { self.location_name(steps + 1) } else { Ok(None) }
            }
        }
    }
}
