//! `xconv inspect`.

use std::io::Write;
use std::path::PathBuf;

use super::console::{Console, print_json};
use super::selection::Selection;
use crate::tools::graph::{Graph, graphs};
use crate::tools::inspect::{Inspection, inspect};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  xconv inspect model.tflite\n  xconv inspect saved_model/ --graph")]
pub(super) struct Args {
    /// A .tflite file, or any model that `xconv convert` reads
    model: PathBuf,
    /// Print every operator instead, with its types and its source name
    #[arg(long)]
    graph: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: Selection,
}

#[derive(serde::Serialize)]
struct WithGraphs {
    #[serde(flatten)]
    inspection: Inspection,
    graphs: Vec<Graph>,
}

pub(super) fn run(args: Args, console: &mut Console<'_>) -> anyhow::Result<()> {
    let inspection = inspect(&args.model, &args.selection.into_options())?;
    inspection.warnings.iter().for_each(|warning| console.warn(warning));
    match (args.json, args.graph) {
        (true, true) => print_json(console, &WithGraphs { graphs: graphs(&inspection.model), inspection }),
        (true, _) => print_json(console, &inspection),
        (_, true) if !inspection.model.signatures.is_empty() => Ok(write!(console, "{:#}", inspection.model)?),
        _ => Ok(writeln!(console, "{inspection}")?),
    }
}
