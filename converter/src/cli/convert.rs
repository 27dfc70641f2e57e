//! `xconv convert`.

use std::io::Write;
use std::path::PathBuf;

use super::selection::Selection;
use super::tell;

#[derive(clap::Args)]
pub(super) struct Args {
    /// A SavedModel folder, a GraphDef (.pb, .pbtxt), StableHLO or mhlo (.mlir, .mlirbc), or a float .tflite file
    model: PathBuf,
    /// Where to write the result
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    selection: Selection,
}

pub(super) fn run(args: Args, out: &mut dyn Write) -> anyhow::Result<()> {
    let converted = crate::convert(&args.model, &args.selection.into_options())?;
    converted.warnings().iter().for_each(|warning| tell(format_args!("warning: {warning}")));
    write!(out, "{}", converted.model)?;
    Ok(())
}
