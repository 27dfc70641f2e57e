//! The flags that choose a part of a model, shared by every command that reads one.

use crate::Options;

#[derive(clap::Args)]
#[command(next_help_heading = "Choosing the graph")]
pub(super) struct Selection {
    /// A signature to convert; repeat it, or give `*`, to put several into one file [default: serving_default, or the only one]
    #[arg(long = "signature", value_name = "KEY")]
    signatures: Vec<String>,
    /// The tags of the SavedModel's graph [default: serve]
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    tags: Vec<String>,
    /// The nodes at which the graph starts; any node may be named, and the graph is cut there
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    inputs: Vec<String>,
    /// The nodes at which the graph ends
    #[arg(long, value_delimiter = ',', value_name = "X,Y")]
    outputs: Vec<String>,
    /// An input's shape, such as image=1,224,224,3; -1 leaves a size open
    #[arg(long = "input-shape", value_name = "NAME=SIZES", value_parser = named_shape)]
    input_shapes: Vec<(String, Vec<Option<usize>>)>,
    /// An input or output whose channels go from axis 1 to the last axis, which spares a transpose; repeat it for several
    #[arg(long, value_name = "NAME")]
    channels_last: Vec<String>,
}

impl Selection {
    pub fn into_options(self) -> Options {
        let trimmed = |names: Vec<String>| names.iter().map(|name| name.trim().to_owned()).collect();
        Options {
            signatures: self.signatures,
            tags: trimmed(self.tags),
            inputs: trimmed(self.inputs),
            outputs: trimmed(self.outputs),
            input_shapes: self.input_shapes.into_iter().collect(),
            channels_last: trimmed(self.channels_last),
            ..Options::default()
        }
    }
}

fn named_shape(text: &str) -> Result<(String, Vec<Option<usize>>), String> {
    let (name, sizes) = text.rsplit_once('=').ok_or("expected NAME=SIZES, such as image=1,224,224,3")?;
    Ok((name.trim().to_owned(), shape(sizes)?))
}

/// Reads sizes as people write them: `1,224,224,3`, `[-1, 8]` or `(None, 8)`.
pub(super) fn shape(text: &str) -> Result<Vec<Option<usize>>, String> {
    let size = |word: &str| match word {
        "-1" | "?" | "None" => Ok(None),
        _ => match word.parse::<i32>() {
            Ok(size @ 0..) => Ok(Some(size as usize)),
            _ => Err(format!("`{word}` is not a size from 0 to {}", i32::MAX)),
        },
    };
    text.trim_matches(['[', ']', '(', ')', ' ']).split_terminator(',').map(str::trim).map(size).collect()
}
