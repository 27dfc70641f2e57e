//! `xconv golden`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::ensure;

use super::console::Console;
use super::flags::parse_options;
use crate::tools::golden::{Outcome, manifest, test};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// A folder with a golden.toml. The stored files are in its expected/
    dir: PathBuf,
    /// Store what each model gives now
    #[arg(long)]
    update: bool,
}

const EXAMPLES: &str = r#"Examples:
  xconv golden models/ --update
  xconv golden models/

A golden.toml:
  format = 1

  [[model]]
  name = "classifier_int8"
  path = "classifier/saved_model"
  args = ["--quantize", "int8", "--calibration", "classifier/calibration.npz"]
  input = "classifier/test.npz""#;

pub(super) fn run(args: Args, console: &mut Console<'_>) -> anyhow::Result<()> {
    let (entries, mut failed) = (manifest::read(&args.dir)?, 0);
    for entry in &entries {
        let outcome =
            parse_options(&entry.args, &args.dir).and_then(|options| test(&args.dir, entry, &options, args.update));
        let refused = |error: crate::Error| Outcome {
            differences: vec![error.to_string()],
            warnings: Vec::new(),
            is_poor: false,
        };
        let Outcome { differences, warnings, is_poor } = outcome.unwrap_or_else(refused);
        warnings.iter().for_each(|warning| console.warn(&format!("{}: {warning}", entry.name)));
        if differences.is_empty() && is_poor {
            console.note(format_args!("poor {}: it is as stored, but far from its float model", entry.name));
        } else if differences.is_empty() {
            console.note(format_args!("ok {}", entry.name));
        } else {
            failed += 1;
            // A closed pipe must not turn a failure into a success.
            let _ = writeln!(console, "FAILED {}\n{}", entry.name, differences.join("\n"));
        }
    }
    let advice = if args.update { "" } else { "; if the change is meant, run again with --update" };
    ensure!(failed == 0, "{failed} of {} models failed{advice}", entries.len());
    Ok(())
}
