//! The `xconv` command.

mod bench;
mod convert;
mod execution;
mod golden;
mod inspect;
mod quantize;
mod run;
mod selection;
mod templates;

use std::ffi::OsString;
use std::io::{self, Write};

use clap::{Parser, Subcommand};

/// Converts TensorFlow and StableHLO models to TFLite, quantizes them, and runs them.
#[derive(Parser)]
#[command(name = "xconv", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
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
    /// Test your own models against stored graphs and outputs
    Golden(golden::Args),
    /// List the quantized function families, or print one function
    Templates(templates::Args),
}

/// Runs the command line `arguments`, whose first is the program's name, and returns the exit status.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let cli = match Cli::try_parse_from(arguments) {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { 2 } else { 0 };
        }
    };
    let out = &mut io::stdout().lock();
    let outcome = match cli.command {
        Command::Convert(args) => convert::run(args, out),
        Command::Run(args) => run::run(args, out),
        Command::Bench(args) => bench::run(args, out),
        Command::Inspect(args) => inspect::run(args, out),
        Command::Golden(args) => golden::run(args, out),
        Command::Templates(args) => templates::run(args, out),
    };
    match outcome.and_then(|()| Ok(out.flush()?)) {
        Ok(()) => 0,
        // Whoever read our output has seen enough, as `head` does.
        Err(error) if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) => 0,
        Err(error) => {
            tell(format_args!("error: {error:#}"));
            1
        }
    }
}

/// Writes a line to standard error. Unlike `eprintln!`, it does not panic if no one is listening.
fn tell(message: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{message}");
}
