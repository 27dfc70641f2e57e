//! `xconv check`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::bail;
use serde_json::json;

use super::console::{Console, print_json};
use super::flags::Flags;
use crate::Error;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  xconv check saved_model/\n  xconv check frozen.pb --outputs logits --target micro"
)]
pub(super) struct Args {
    /// Any model that `xconv convert` reads
    model: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: Flags,
}

pub(super) fn run(args: Args, console: &mut Console<'_>) -> anyhow::Result<()> {
    let outcome = args.flags.into_options(Path::new("")).and_then(|options| {
        options.quantize.calibration.iter().for_each(|data| console.note_on(data));
        crate::convert::convert_in_place(&args.model, &options)
    });
    // A closed pipe must not turn a failure into a success.
    let mut printed = Ok(());
    if args.json {
        let (obstacles, error) = match &outcome {
            Err(Error::Obstacles(obstacles)) => (obstacles.list(), None),
            other => (&[][..], other.as_ref().err().map(Error::to_string)),
        };
        let report = outcome.as_ref().ok().map(|converted| converted.report());
        let kind = outcome.as_ref().err().map(Error::kind);
        let json = json!({"converts": outcome.is_ok(), "obstacles": obstacles, "error": error, "kind": kind, "report": report});
        printed = print_json(console, &json);
    }
    match outcome {
        Ok(_) if args.json => printed,
        Ok(converted) => {
            converted.report().warnings.iter().for_each(|warning| console.warn(warning));
            Ok(writeln!(console, "{} converts to {} operators", args.model.display(), converted.report().operators)?)
        }
        Err(Error::Obstacles(obstacles)) => bail!("{obstacles:#}"),
        Err(error) => Err(error.into()),
    }
}
