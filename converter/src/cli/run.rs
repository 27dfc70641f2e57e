//! `xconv run`.

use std::path::PathBuf;

use super::console::Console;
use super::execution::Execution;
use super::samples::{DATA_HELP, Samples};
use crate::data::write_npz;
use crate::files;
use crate::sources::Sources;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    #[arg(short, long, value_name = "DATA", help = DATA_HELP)]
    input: PathBuf,
    /// Where to write the results, keyed by output name
    #[arg(short, long, value_name = "OUT.npz")]
    output: PathBuf,
    /// Start each sample afresh, as a fused LSTM needs for separate sequences [default: the state carries over]
    #[arg(long)]
    reset_state: bool,
    #[command(flatten)]
    execution: Execution,
    #[command(flatten)]
    samples: Samples,
}

const EXAMPLES: &str = "Examples:
  xconv run model.tflite --input data.npz -o out.npz
  xconv run model.tflite --input images/ -o out.npz --rounding fast --threads 4";

pub(super) fn run(args: Args, console: &Console<'_>) -> anyhow::Result<()> {
    let (program, signature) = args.execution.load()?;
    let own = &program.model().signatures[signature];
    let data = args.samples.open(&args.input)?;
    console.note_on(&data);
    data.check_keys(std::slice::from_ref(own))?;
    let data = data.for_file(&files::map(&args.execution.model)?, own, &args.samples.pixels()?)?;
    Sources::new([&*args.execution.model], Some(&data)).protect_from(&args.output)?;
    let results =
        data.run(&program, signature, args.reset_state).map_err(|error| error.in_file(&args.execution.model))?;
    Ok(write_npz(&args.output, &results)?)
}
