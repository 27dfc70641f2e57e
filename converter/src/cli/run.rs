//! `xconv run`.

use std::path::PathBuf;

use super::execution::Execution;
use crate::Error;
use crate::data::{Data, write_npz};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// The samples: an .npz keyed by input name, an .npy for a single input, or a folder of them
    #[arg(short, long, value_name = "DATA")]
    input: PathBuf,
    /// Where to write the results, keyed by output name
    #[arg(short, long, value_name = "OUT.npz")]
    output: PathBuf,
    #[command(flatten)]
    execution: Execution,
}

const EXAMPLES: &str = "Examples:
  xconv run model.tflite --input data.npz -o out.npz
  xconv run model.tflite --input images/ -o out.npz --rounding fast --threads 4";

pub(super) fn run(args: Args) -> anyhow::Result<()> {
    let (program, signature) = args.execution.load()?;
    let results = Data::open(&args.input)?.run(&program, signature).map_err(|error| match error {
        Error::Graph(cause) => Error::file(&args.execution.model, cause),
        other => other,
    })?;
    Ok(write_npz(&args.output, &results)?)
}
