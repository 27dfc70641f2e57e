//! `xconv compare`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::bail;

use super::console::{Console, print_json};
use super::failure::{Mismatch, Verdict};
use super::samples::{DATA_HELP, Samples};
use super::selection::Selection;
use crate::metadata::read_labels;
use crate::sources::Sources;
use crate::tools::compare::{self, Comparison, Output, compare, page};
use crate::{Error, files};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// The reference: a source model or a .tflite file
    a: PathBuf,
    /// The model to hold against it
    b: PathBuf,
    #[arg(short, long, value_name = "DATA", help = DATA_HELP)]
    input: PathBuf,
    /// The array in DATA that holds each sample's class [default: labels, label or y]
    #[arg(long, value_name = "KEY")]
    label_key: Option<String>,
    /// The class names that the sub-folders of DATA have, one on each line [default: those in a model's metadata]
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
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
    #[command(flatten)]
    samples: Samples,
}

const EXAMPLES: &str = "Examples:
  xconv compare saved_model/ model.tflite --input data.npz --report page.html
  xconv compare float.tflite int8.tflite --input data.npz --min-sqnr 20";

pub(super) fn run(args: Args, console: &mut Console<'_>) -> anyhow::Result<()> {
    if let Some(share) = args.min_agreement.filter(|share| !(0.0..=1.0).contains(share)) {
        return Err(
            Error::Options(format!("--min-agreement takes a share from 0 to 1, such as 0.99, not {share}")).into()
        );
    }
    if args.min_sqnr.is_some_and(f64::is_nan) {
        return Err(Error::Options("--min-sqnr takes a number of decibels".into()).into());
    }
    let models = [&*args.a, &*args.b];
    let data = args.samples.open(&args.input)?;
    console.note_on(&data);
    let samples = compare::Samples {
        data: &data,
        pixels: args.samples.pixels()?,
        label_key: args.label_key.as_deref(),
        labels: args.labels.as_deref().map(read_labels).transpose()?.unwrap_or_default(),
    };
    let comparison = compare(models, &samples, &args.selection.into_options())?;
    comparison.warnings.iter().for_each(|warning| console.warn(warning));
    if let Some(path) = &args.report {
        Sources::new(models.into_iter().chain(args.labels.as_deref()), Some(&data)).protect_from(path)?;
        files::replace(path, |file| file.write_all(page(&comparison).as_bytes()))?;
    }
    let outcome = judge(&comparison, args.min_sqnr, args.min_agreement);
    let printed = if args.json {
        print_json(console, &Verdict::new(&comparison, &outcome))
    } else {
        writeln!(console, "{comparison}").map_err(Into::into)
    };
    outcome.and(printed)
}

fn judge(comparison: &Comparison, min_sqnr: Option<f64>, min_agreement: Option<f64>) -> anyhow::Result<()> {
    if comparison.outputs.is_empty() && min_sqnr.or(min_agreement).is_some() {
        return Err(Error::Options("every output is random, so none can be held to a figure".into()).into());
    }
    if min_agreement.is_some() && comparison.outputs.iter().all(|output| output.agreement.is_none()) {
        let cause = "--min-agreement needs an output of integers, or one with several values on its last axis";
        return Err(Error::Options(cause.into()).into());
    }
    for Output { name, sqnr_db, agreement, .. } in &comparison.outputs {
        if let Some(least) = min_sqnr.filter(|least| sqnr_db.is_nan() || sqnr_db < least) {
            bail!(Mismatch(format!("output `{name}` has an SQNR of {sqnr_db:.1} dB, under --min-sqnr {least}")));
        }
        if let Some((share, least)) = agreement.zip(min_agreement).filter(|(share, least)| share < least) {
            bail!(Mismatch(format!("output `{name}` has an agreement of {share:.3}, under --min-agreement {least}")));
        }
    }
    Ok(())
}
