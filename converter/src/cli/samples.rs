//! The flags that say how to read samples, shared by every command that takes some.

use std::path::Path;

use crate::Data;
use crate::pixels::{Normalization, Pixels};

pub(super) const DATA_HELP: &str =
    "The samples: an .npz keyed by input name, an .npy, a folder of them, or a folder of JPEG or PNG pictures";

#[derive(clap::Args)]
#[command(next_help_heading = "Reading samples")]
pub(super) struct Samples {
    /// The model takes (pixel - mean) / std: one number, or one for each channel [default: the file's own, or 0]
    #[arg(long, value_name = "R,G,B", value_delimiter = ',', value_parser = number, allow_hyphen_values = true)]
    pub input_mean: Vec<f32>,
    /// See --input-mean [default: the file's own, or 1]
    #[arg(long, value_name = "R,G,B", value_delimiter = ',', value_parser = number)]
    pub input_std: Vec<f32>,
    /// Feed an input from the array of another name, such as image=x_test
    #[arg(long = "data-key", value_name = "INPUT=KEY", value_parser = named_key)]
    pub data_keys: Vec<(String, String)>,
}

impl Samples {
    pub fn open(&self, path: &Path) -> crate::Result<Data> {
        Ok(self.data_keys.iter().fold(Data::open(path)?, |data, (input, key)| data.with_key(input, key)))
    }

    pub fn pixels(&self) -> crate::Result<Pixels> {
        Ok(Pixels { normalization: Normalization::new(&self.input_mean, &self.input_std)?, is_folded: false })
    }
}

fn number(text: &str) -> Result<f32, std::num::ParseFloatError> {
    text.trim_matches(['[', ']', '(', ')', ' ']).parse()
}

fn named_key(text: &str) -> Result<(String, String), String> {
    let (input, key) = text.rsplit_once('=').ok_or("expected INPUT=KEY, such as image=x_test")?;
    Ok((input.trim().to_owned(), key.trim().to_owned()))
}
