//! The `xconv` command.

mod bench;
mod c_files;
mod check;
mod compare;
mod console;
mod convert;
mod execution;
mod failure;
mod flags;
mod golden;
mod inspect;
mod progress;
mod quantize;
mod recipe;
mod run;
mod samples;
mod selection;
mod templates;
mod tflite_convert;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;

use clap::{CommandFactory, Parser, Subcommand};
use console::{Console, print_json, tell};
use failure::Failure;
pub use flags::parse_options;

/// Converts TensorFlow and StableHLO models to TFLite, quantizes them, and runs them.
#[derive(Parser)]
#[command(name = "xconv", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print only results, warnings and errors
    #[arg(short, long, global = true)]
    quiet: bool,
}

const EXAMPLES: &str = "Examples:
  xconv convert saved_model/ -o model.tflite
  xconv convert saved_model/ -o model.tflite --quantize int8 --calibration data.npz
  xconv run model.tflite --input data.npz -o out.npz";

#[derive(Subcommand)]
enum Command {
    /// Convert a model, and quantize it if asked
    Convert(convert::Args),
    /// Run a .tflite file on samples
    Run(run::Args),
    /// Time a .tflite file
    Bench(bench::Args),
    /// Describe a model: signatures, operators, sizes and quantization
    Inspect(inspect::Args),
    /// List everything that would stop a conversion
    Check(check::Args),
    /// Measure one model against another, at each output and layer
    Compare(compare::Args),
    /// Test your own models against stored graphs and outputs
    Golden(golden::Args),
    /// List the quantized function families, or print one function
    Templates(templates::Args),
    /// Print a script that completes xconv's commands in a shell
    #[command(after_help = "Example:\n  xconv completions bash > ~/.local/share/bash-completion/completions/xconv")]
    Completions { shell: clap_complete::Shell },
}

/// Runs the command line `arguments`, whose first is the program's name, and returns the exit status.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    #[cfg(unix)]
    crate::files::signals::install();
    let arguments: Vec<OsString> = arguments.into_iter().collect();
    let wants_json = arguments.iter().any(|argument| argument == "--json");
    let console = &mut Console { out: &mut io::stdout().lock(), quiet: false, has_written: false };
    let Err(error) = execute(arguments, console) else { return 0 };
    let usage = error.downcast_ref::<clap::Error>();
    // Whoever read our output has seen enough, as `head` does.
    let is_unheard = error.downcast_ref::<io::Error>().is_some_and(|own| own.kind() == io::ErrorKind::BrokenPipe);
    match usage {
        Some(usage) => drop(usage.print()),
        None if is_unheard => return 0,
        None => tell(format_args!("error: {error:#}")),
    }
    if usage.is_some_and(|usage| !usage.use_stderr()) {
        return 0;
    }
    if wants_json && !console.has_written {
        let _ = print_json(console, &Failure::of(&error));
    }
    if usage.is_some() { 2 } else { 1 }
}

/// What a command prints with `--json`, for the Python package. `arguments` start with the command's name.
pub fn json(arguments: impl IntoIterator<Item = OsString>) -> String {
    let mut arguments: Vec<OsString> = arguments.into_iter().collect();
    arguments.insert(arguments.len().min(1), "--json".into());
    arguments.insert(0, "xconv".into());
    let mut printed = Vec::new();
    let console = &mut Console { out: &mut printed, quiet: true, has_written: false };
    if let Some(error) = execute(arguments, console).err().filter(|_| !console.has_written) {
        let _ = print_json(console, &Failure::of(&error));
    }
    String::from_utf8_lossy(&printed).into_owned()
}

fn execute(mut arguments: Vec<OsString>, console: &mut Console<'_>) -> anyhow::Result<()> {
    let command = arguments.iter().skip(1).position(|argument| !argument.as_encoded_bytes().starts_with(b"-"));
    let own = match command {
        Some(position) => spell_out(arguments.split_off(position + 2), &arguments[position + 1])?,
        None => Vec::new(),
    };
    let cli = Cli::try_parse_from(arguments.iter().chain(&own))?;
    console.quiet |= cli.quiet;
    match cli.command {
        Command::Convert(args) => convert::run(args, &own, console),
        Command::Run(args) => run::run(args, console),
        Command::Bench(args) => bench::run(args, console),
        Command::Inspect(args) => inspect::run(args, console),
        Command::Check(args) => check::run(args, console),
        Command::Compare(args) => compare::run(args, console),
        Command::Golden(args) => golden::run(args, console),
        Command::Templates(args) => templates::run(args, console),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "xconv", &mut script);
            console.write_all(&script).map_err(Into::into)
        }
    }?;
    Ok(console.flush()?)
}

/// A command's arguments, with `tflite_convert`'s flags restated and a recipe's added.
fn spell_out(mut arguments: Vec<OsString>, command: &OsString) -> anyhow::Result<Vec<OsString>> {
    if command == "convert" {
        let misuse = |message: String| clap::Error::raw(clap::error::ErrorKind::InvalidValue, message + "\n");
        arguments = tflite_convert::restate(arguments).map_err(misuse)?;
    }
    match Cli::command().find_subcommand(command).filter(|_| command == "convert" || command == "check") {
        Some(definition) => Ok(recipe::expand(arguments, definition, Path::new(""))?),
        None => Ok(arguments),
    }
}
