//! `xconv convert`.

use std::io::Write;
use std::path::PathBuf;

use super::quantize::Quantize;
use super::selection::Selection;
use super::tell;
use crate::{Format, Options};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// A SavedModel folder, a GraphDef (.pb, .pbtxt), StableHLO or mhlo (.mlir, .mlirbc), or a float .tflite file
    model: PathBuf,
    /// Where to write the result
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// What to write
    #[arg(long, value_enum, default_value = "tflite")]
    to: To,
    /// The operators of a quantized SavedModel: integer arithmetic in ordinary ones, or UniformQuantized*
    #[arg(long, value_enum, default_value = "tf")]
    opset: OpsetName,
    /// The runtime that must load the file: a TFLite version such as 2.14, or micro
    #[arg(long, value_name = "RUNTIME")]
    target: Option<crate::Target>,
    /// Print the report as JSON on standard output
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    quantize: Quantize,
}

const EXAMPLES: &str = "Examples:
  xconv convert saved_model/ -o model.tflite
  xconv convert saved_model/ -o model.tflite --quantize int8 --calibration data.npz
  xconv convert frozen.pb -o model.tflite --inputs image --outputs logits --input-shape image=1,224,224,3
  xconv convert module.mlir -o raised/ --to saved-model";

#[derive(Clone, Copy, clap::ValueEnum)]
enum To {
    Tflite,
    SavedModel,
    Mlir,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum OpsetName {
    Tf,
    Uniform,
}

impl From<OpsetName> for crate::Opset {
    fn from(name: OpsetName) -> Self {
        match name {
            OpsetName::Tf => Self::Tf,
            OpsetName::Uniform => Self::Uniform,
        }
    }
}

pub(super) fn run(args: Args, out: &mut dyn Write) -> anyhow::Result<()> {
    let format = match args.to {
        To::Tflite => Format::Tflite,
        To::SavedModel => Format::SavedModel,
        To::Mlir => Format::Mlir,
    };
    let converted = crate::convert(
        &args.model,
        &Options {
            format,
            opset: args.opset.into(),
            target: args.target,
            quantize: args.quantize.into_options()?,
            ..args.selection.into_options()
        },
    )?;
    converted.save(&args.output)?;
    let report = converted.report();
    report.quantization.iter().for_each(tell);
    report.warnings.iter().for_each(|warning| tell(format_args!("warning: {warning}")));
    if args.json {
        return Ok(writeln!(out, "{}", serde_json::to_string_pretty(report)?)?);
    }
    let size = report.bytes.map(|bytes| format!(", {}", indicatif::HumanBytes(bytes))).unwrap_or_default();
    tell(format_args!("wrote {}: {} operators{size}", args.output.display(), report.operators));
    Ok(())
}
