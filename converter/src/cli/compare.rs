//! `xconv compare`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::ensure;

use super::console::{Console, print_json};
use super::selection::Selection;
use crate::sources::Sources;
use crate::tools::compare::{Output, compare, page};
use crate::{Data, files};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// The reference: a source model or a .tflite file
    a: PathBuf,
    /// The model to hold against it
    b: PathBuf,
    /// The samples: an .npz keyed by input name, an .npy for a single input, or a folder of them
    #[arg(short, long, value_name = "DATA")]
    input: PathBuf,
    /// Write a page with a chart and a sortable table
    #[arg(long, value_name = "PAGE.html")]
    report: Option<PathBuf>,
    /// Exit with 1 if an output's signal-to-noise ratio is lower
    #[arg(long, value_name = "DB", allow_negative_numbers = true)]
    min_sqnr: Option<f64>,
    /// Exit with 1 if an output's top-1 agreement, from 0 to 1, is lower
    #[arg(long, value_name = "SHARE")]
    min_agreement: Option<f64>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: Selection,
}

const EXAMPLES: &str = "Examples:
  xconv compare saved_model/ model.tflite --input data.npz --report page.html
  xconv compare float.tflite int8.tflite --input data.npz --min-sqnr 20";

pub(super) fn run(args: Args, console: &mut Console<'_>) -> anyhow::Result<()> {
    let (models, data) = ([&*args.a, &*args.b], Data::open(&args.input)?);
    let comparison = compare(models, &data, &args.selection.into_options())?;
    if let Some(path) = &args.report {
        Sources::new(models, Some(&data)).protect_from(path)?;
        files::replace(path, |file| file.write_all(page(&comparison).as_bytes()))?;
    }
    let printed = if args.json {
        print_json(console, &comparison)
    } else {
        writeln!(console, "{comparison}").map_err(Into::into)
    };
    ensure!(
        args.min_agreement.is_none() || comparison.outputs.iter().any(|output| output.agreement.is_some()),
        "--min-agreement needs an output of integers, or one with several values on its last axis"
    );
    for Output { name, sqnr_db, agreement, .. } in &comparison.outputs {
        if let Some(least) = args.min_sqnr {
            ensure!(*sqnr_db >= least, "output `{name}` has an SQNR of {sqnr_db:.1} dB, under --min-sqnr {least}");
        }
        if let Some((share, least)) = agreement.zip(args.min_agreement) {
            ensure!(share >= least, "output `{name}` has an agreement of {share:.3}, under --min-agreement {least}");
        }
    }
    printed
}
