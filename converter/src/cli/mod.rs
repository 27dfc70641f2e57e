//! The `xconv` command.

mod bench;
mod check;
mod compare;
mod console;
mod convert;
mod execution;
mod flags;
mod golden;
mod inspect;
mod quantize;
mod run;
mod selection;
mod templates;
mod tflite_convert;

use std::ffi::OsString;
use std::io::{self, Write};

use clap::{CommandFactory, Parser, Subcommand};
use console::{Console, tell};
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
    let cli = match parse(arguments.into_iter().collect()) {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { 2 } else { 0 };
        }
    };
    #[cfg(unix)]
    crate::files::signals::install();
    let console = &mut Console { out: &mut io::stdout().lock(), quiet: cli.quiet };
    let outcome = match cli.command {
        Command::Convert(args) => convert::run(args, console),
        Command::Run(args) => run::run(args),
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
    };
    match outcome.and_then(|()| Ok(console.flush()?)) {
        Ok(()) => 0,
        // Whoever read our output has seen enough, as `head` does.
        Err(error) if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) => 0,
        Err(error) => {
            tell(format_args!("error: {error:#}"));
            1
        }
    }
}

fn parse(mut arguments: Vec<OsString>) -> Result<Cli, clap::Error> {
    let command = arguments.iter().skip(1).position(|argument| !argument.as_encoded_bytes().starts_with(b"-"));
    if let Some(position) = command.filter(|position| arguments[position + 1] == "convert") {
        let restated = tflite_convert::restate(arguments.split_off(position + 2));
        arguments.extend(
            restated.map_err(|message| clap::Error::raw(clap::error::ErrorKind::InvalidValue, message + "\n"))?,
        );
    }
    Cli::try_parse_from(arguments)
}
