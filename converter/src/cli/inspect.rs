//! `xconv inspect`.

use std::io::Write;
use std::path::PathBuf;

use super::console::{Console, print_json};
use super::selection::Selection;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  xconv inspect model.tflite\n  xconv inspect saved_model/ --graph")]
pub(super) struct Args {
    /// A .tflite file, or any model that `xconv convert` reads
    model: PathBuf,
    /// Print every operator instead, with its types and its source name
    #[arg(long, conflicts_with = "json")]
    graph: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: Selection,
}

pub(super) fn run(args: Args, console: &mut Console<'_>) -> anyhow::Result<()> {
    let inspection = crate::tools::inspect::inspect(&args.model, &args.selection.into_options())?;
    match (args.json, args.graph) {
        (true, _) => print_json(console, &inspection),
        (_, true) if !inspection.model.signatures.is_empty() => Ok(write!(console, "{:#}", inspection.model)?),
        _ => Ok(writeln!(console, "{inspection}")?),
    }
}
