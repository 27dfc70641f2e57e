//! `xconv convert`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use indicatif::HumanBytes;
use xconv_ir::Bytes;

use super::console::{Console, print_json};
use super::flags::{Flags, To};
use super::{c_files, progress, recipe};
use crate::sources::Sources;
use crate::{Error, Report};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// A SavedModel folder, a GraphDef (.pb, .pbtxt), StableHLO or mhlo (.mlir, .mlirbc), ONNX (.onnx), or a .tflite file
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
    let mut warnings = Vec::from_iter(c_files::misleading_name(&args.output, to));
    if options.deny_warnings && !warnings.is_empty() {
        return Err(Error::Warnings(warnings).into());
    }
    if let Some(file) = c_files::finished_file(&args.model, &options, to)? {
        let sources = Sources::new([&*args.model], None);
        let mut report = c_files::report_on(&file).map_err(|error| error.in_file(&args.model))?;
        report.warnings.extend(c_files::write(&args.output, file, &sources, options.deny_warnings)?);
        write_recipe(args.write_recipe.as_deref(), arguments, &sources, &report)?;
        return tell(&report, &args.output, args.json, console);
    }
    options.quantize.calibration.iter().for_each(|data| console.note_on(data));
    options.progress = (!console.quiet).then_some(progress::calibrated);
    options.later_progress = (!console.quiet).then_some(progress::show);
    let converted = crate::convert::convert_in_place(&args.model, &options);
    progress::clear();
    let mut converted = converted?;
    write_recipe(args.write_recipe.as_deref(), arguments, &converted.sources, converted.report())?;
    if to == To::C {
        let file = Bytes::new(converted.to_bytes()?);
        warnings.extend(c_files::write(&args.output, file, &converted.sources, options.deny_warnings)?);
    } else {
        converted.save(&args.output)?;
    }
    converted.report.warnings.extend(warnings);
    tell(converted.report(), &args.output, args.json, console)
}

fn write_recipe(path: Option<&Path>, arguments: &[OsString], sources: &Sources, report: &Report) -> anyhow::Result<()> {
    let Some(path) = path else { return Ok(()) };
    sources.protect_from(path)?;
    let widened = report.quantization.as_ref().map_or(&[][..], |own| &own.widened);
    Ok(recipe::write(path, arguments, widened)?)
}

fn tell(report: &Report, output: &Path, is_json: bool, console: &mut Console<'_>) -> anyhow::Result<()> {
    report.quantization.iter().filter(|_| !is_json).for_each(|quantization| console.note(quantization));
    report.notes.iter().filter(|_| !is_json).for_each(|note| console.note(format_args!("note: {note}")));
    report.warnings.iter().for_each(|warning| console.warn(warning));
    if is_json {
        return print_json(console, report);
    }
    let size = report.bytes.map(|bytes| format!(", {}", HumanBytes(bytes))).unwrap_or_default();
    console.note(format_args!("wrote {}: {} operators{size}", output.display(), report.operators));
    Ok(())
}
