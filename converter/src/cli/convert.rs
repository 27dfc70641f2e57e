//! `xconv convert`.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};

use indicatif::HumanBytes;

use super::console::{Console, print_json};
use super::flags::{Flags, To};
use super::{progress, recipe};
use crate::sources::Sources;
use crate::{Error, files};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// A SavedModel folder, a GraphDef (.pb, .pbtxt), StableHLO or mhlo (.mlir, .mlirbc), ONNX (.onnx), or a float .tflite file
    model: PathBuf,
    /// Where to write the result
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// Also write these flags as a recipe, with what --min-sqnr found, so that it need not search again
    #[arg(long, value_name = "FILE")]
    write_recipe: Option<PathBuf>,
    /// Print the report as JSON on standard output
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: Flags,
}

const EXAMPLES: &str = "Examples:
  xconv convert saved_model/ -o model.tflite
  xconv convert saved_model/ -o model.tflite --quantize int8 --calibration data.npz
  xconv convert saved_model/ -o app.tflite --quantize int8 --calibration photos/ --input-type uint8 --labels labels.txt
  xconv convert frozen.pb -o model.tflite --inputs image --outputs logits --input-shape image=1,224,224,3
  xconv convert module.mlir -o raised/ --to saved-model

The flags of tflite_convert work too, such as --saved_model_dir and --output_file.";

/// `arguments` are those that `args` came from.
pub(super) fn run(args: Args, arguments: &[OsString], console: &mut Console<'_>) -> anyhow::Result<()> {
    let to = args.flags.to;
    Sources::new(args.flags.labels.iter().chain(&args.flags.recipe).map(|path| &**path), None)
        .protect_from(&args.output)?;
    if let Some(path) = &args.write_recipe {
        Sources::new([&*args.output].into_iter().chain(args.flags.labels.as_deref()), None).protect_from(path)?;
        if *path == args.output {
            return Err(Error::Options("--write-recipe and --output name one file".into()).into());
        }
    }
    let mut options = args.flags.into_options(Path::new(""))?;
    options.quantize.calibration.iter().for_each(|data| console.note_on(data));
    options.progress = (!console.quiet).then_some(progress::calibrated);
    options.later_progress = (!console.quiet).then_some(progress::show);
    let converted = crate::convert::convert_in_place(&args.model, &options);
    progress::clear();
    let converted = converted?;
    if let Some(path) = &args.write_recipe {
        converted.sources.protect_from(path)?;
        let widened = converted.report().quantization.as_ref().map_or(&[][..], |own| &own.widened);
        recipe::write(path, arguments, widened)?;
    }
    if to == To::C {
        let source = converted.to_c_source(&array_name(&args.output))?;
        converted.sources.protect_from(&args.output)?;
        files::replace(&args.output, |file| file.write_all(source.as_bytes()))?;
    } else {
        converted.save(&args.output)?;
    }
    let report = converted.report();
    report.quantization.iter().filter(|_| !args.json).for_each(|quantization| console.note(quantization));
    report.warnings.iter().for_each(|warning| console.warn(warning));
    if args.json {
        return print_json(console, report);
    }
    let size = report.bytes.map(|bytes| format!(", {}", HumanBytes(bytes))).unwrap_or_default();
    console.note(format_args!("wrote {}: {} operators{size}", args.output.display(), report.operators));
    Ok(())
}

/// The prefix keeps it from being a keyword or starting with a digit.
fn array_name(path: &Path) -> String {
    format!(
        "g_{}",
        path.file_stem().unwrap_or_default().to_string_lossy().replace(|c: char| !c.is_ascii_alphanumeric(), "_")
    )
}
