//! The flags of quantization.

use std::path::{Path, PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::samples::{DATA_HELP, Samples};
use crate::{Error, IoType, Mode, QuantizeOptions};

#[derive(clap::Args)]
#[command(next_help_heading = "Quantization")]
pub(super) struct Quantize {
    /// How to quantize; a graph's own FakeQuant ranges apply without it
    #[arg(long, value_name = "MODE", value_parser = mode())]
    quantize: Option<Mode>,
    #[arg(long, value_name = "DATA", help = DATA_HELP)]
    calibration: Option<PathBuf>,
    /// What the float inputs and outputs become
    #[arg(long, value_enum, value_name = "TYPE", default_value = "float32")]
    io_type: IoName,
    /// The same, for the inputs alone
    #[arg(long, value_enum, value_name = "TYPE")]
    input_type: Option<IoName>,
    /// The same, for the outputs alone
    #[arg(long, value_enum, value_name = "TYPE")]
    output_type: Option<IoName>,
    /// An input's range, such as image=0,1, in place of the calibrated one
    #[arg(long = "input-range", value_name = "NAME=LOW,HIGH", value_parser = named_range)]
    input_ranges: Vec<(String, [f32; 2])>,
    /// The range of every activation that has no other; for timing a model, not for using it
    #[arg(long, value_name = "LOW,HIGH", value_parser = range, allow_hyphen_values = true)]
    default_range: Option<[f32; 2]>,
    /// Allow only integer operators, and list what prevents that
    #[arg(long)]
    strict: bool,
    /// Give more bits to the fewest layers that bring every output to this signal-to-noise ratio
    #[arg(long, value_name = "DB", allow_negative_numbers = true)]
    min_sqnr: Option<f64>,
    /// Leave in float the layers whose source name holds PATTERN; * and ? are wildcards
    #[arg(long, value_name = "PATTERN")]
    keep_float: Vec<String>,
    /// Give such layers a mode of their own, or float32; the first pattern that matches decides
    #[arg(long = "layer-mode", value_name = "PATTERN=MODE", value_parser = layer_mode)]
    layer_modes: Vec<(String, Option<Mode>)>,
    /// For recipes: a layer that --min-sqnr widened before, as NAME=MODE
    #[arg(long, hide = true, value_parser = layer_mode)]
    widened: Vec<(String, Option<Mode>)>,
    /// One scale for each layer's weights, for old devices
    #[arg(long)]
    per_tensor: bool,
    /// Take ranges as calibration saw them, with no equalisation, bias correction or widening
    #[arg(long)]
    min_max: bool,
    /// A folder of templates that add or replace function families
    #[arg(long, value_name = "DIR")]
    templates: Option<PathBuf>,
}

fn mode() -> impl TypedValueParser<Value = Mode> {
    PossibleValuesParser::new(Mode::ALL.iter().map(|mode| mode.name())).try_map(|name| named_mode(&name))
}

fn named_mode(name: &str) -> Result<Mode, String> {
    Mode::ALL.iter().copied().find(|mode| mode.name() == name).ok_or_else(|| format!("`{name}` is no mode"))
}

fn layer_mode(text: &str) -> Result<(String, Option<Mode>), String> {
    let (pattern, name) = text.rsplit_once('=').ok_or("expected PATTERN=MODE, such as head=int16x8")?;
    let mode = if ["float32", "float"].contains(&name) { None } else { Some(named_mode(name)?) };
    Ok((pattern.to_owned(), mode))
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum IoName {
    Float32,
    Int8,
    Uint8,
    Int16,
}

impl Quantize {
    pub fn into_options(self, folder: &Path, samples: &Samples) -> crate::Result<QuantizeOptions> {
        if self.calibration.is_none() && !samples.data_keys.is_empty() {
            return Err(Error::Options("--data-key needs --calibration".into()));
        }
        let io = |own: Option<IoName>| match own.unwrap_or(self.io_type) {
            IoName::Float32 => IoType::Float32,
            IoName::Int8 => IoType::Int8,
            IoName::Uint8 => IoType::Uint8,
            IoName::Int16 => IoType::Int16,
        };
        Ok(QuantizeOptions {
            mode: self.quantize,
            calibration: self.calibration.map(|path| samples.open(&folder.join(path))).transpose()?,
            input_type: io(self.input_type),
            output_type: io(self.output_type),
            input_ranges: self.input_ranges.into_iter().collect(),
            default_range: self.default_range,
            strict: self.strict,
            per_tensor: self.per_tensor,
            min_max: self.min_max,
            min_sqnr: self.min_sqnr,
            keep_float: self.keep_float,
            layer_modes: self.layer_modes,
            widened: self.widened,
            templates: self.templates.map(|path| folder.join(path)),
        })
    }
}

fn range(text: &str) -> Result<[f32; 2], String> {
    let ends = text.split_once(',').and_then(|(low, high)| Some([low.trim().parse().ok()?, high.trim().parse().ok()?]));
    ends.ok_or_else(|| "expected two numbers, such as -1,1".into())
}

fn named_range(text: &str) -> Result<(String, [f32; 2]), String> {
    let (name, ends) = text.rsplit_once('=').ok_or("expected NAME=LOW,HIGH, such as image=0,1")?;
    Ok((name.trim().to_owned(), range(ends)?))
}
