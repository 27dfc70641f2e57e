//! `xconv run`.

use std::path::PathBuf;

use super::execution::Execution;
use crate::data::{Data, write_npz};
use crate::sources::Sources;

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
    let data = Data::open(&args.input)?;
    Sources::new([&*args.execution.model], Some(&data)).protect_from(&args.output)?;
    let results = data.run(&program, signature).map_err(|error| error.in_file(&args.execution.model))?;
    Ok(write_npz(&args.output, &results)?)
}
