//! `xconv golden`.

use std::io::Write;
use std::path::PathBuf;

use serde::Serialize;
use serde_json::json;

use super::console::{Console, print_json};
use super::failure::{Mismatch, Verdict};
use super::flags::parse_options;
use crate::tools::golden::manifest::{self, Entry};
use crate::tools::golden::{Outcome, test};
use crate::{Error, Options};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// A folder with a golden.toml. The stored files are in its expected/
    dir: PathBuf,
    /// Store what each model gives now
    #[arg(long)]
    update: bool,
    /// Test only the models whose name holds one of these
    #[arg(long, value_name = "TEXT")]
    filter: Vec<String>,
    /// Fail a model whose conversion draws a warning
    #[arg(long)]
    deny_warnings: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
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

#[derive(Serialize)]
struct Tested<'a> {
    name: &'a str,
    status: &'static str,
    differences: Vec<String>,
    warnings: Vec<String>,
}

pub(super) fn run(args: Args, console: &mut Console<'_>) -> anyhow::Result<()> {
    let entries = chosen(manifest::read(&args.dir)?, &args.filter)?;
    let mut models = Vec::new();
    for entry in &entries {
        let own = tested(entry, &args);
        own.warnings.iter().for_each(|warning| console.warn(&format!("{}: {warning}", entry.name)));
        match own.status {
            _ if args.json => {}
            "ok" => console.note(format_args!("ok {}", entry.name)),
            "poor" => console.note(format_args!("poor {}: it is as stored, but far from its float model", entry.name)),
            // A closed pipe must not turn a failure into a success.
            _ => drop(writeln!(console, "FAILED {}\n{}", entry.name, own.differences.join("\n"))),
        }
        models.push(own);
    }
    let advice = if args.update { "" } else { "; if the change is meant, run again with --update" };
    let outcome = match models.iter().filter(|own| !own.differences.is_empty()).count() {
        0 => Ok(()),
        failed => Err(Mismatch(format!("{failed} of {} models failed{advice}", models.len())).into()),
    };
    let printed =
        if args.json { print_json(console, &Verdict::new(json!({"models": models}), &outcome)) } else { Ok(()) };
    outcome.and(printed)
}

fn chosen(mut entries: Vec<Entry>, filters: &[String]) -> crate::Result<Vec<Entry>> {
    if let Some(unused) = filters.iter().find(|&text| !entries.iter().any(|entry| entry.name.contains(text))) {
        return Err(Error::Options(format!("--filter {unused} matches no model's name")));
    }
    entries.retain(|entry| filters.is_empty() || filters.iter().any(|text| entry.name.contains(text)));
    Ok(entries)
}

fn tested<'a>(entry: &'a Entry, args: &Args) -> Tested<'a> {
    let outcome = parse_options(&entry.args, &args.dir).and_then(|own| {
        test(&args.dir, entry, &Options { deny_warnings: own.deny_warnings || args.deny_warnings, ..own }, args.update)
    });
    let refused = |error: Error| Outcome { differences: vec![error.to_string()], warnings: Vec::new(), is_poor: false };
    let Outcome { differences, warnings, is_poor } = outcome.unwrap_or_else(refused);
    let status = match () {
        () if !differences.is_empty() => "failed",
        () if is_poor => "poor",
        () => "ok",
    };
    Tested { name: &entry.name, status, differences, warnings }
}
