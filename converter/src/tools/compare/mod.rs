//! How far one model is from another on the same samples, at the outputs and at each layer.

mod layers;
mod page;
mod side;

use std::fmt;
use std::path::Path;

pub(crate) use page::page;
use serde::Serialize;
use xconv_ir::{DType, Tensor};
use xconv_quant::Distance;

use self::side::{Side, partners};
use crate::data::{Data, Purpose};
use crate::read::tflite_file;
use crate::{Error, Options, Result};

/// Layers are compared on the first few samples, since both models' activations must be held at once.
const LAYER_SAMPLES: usize = 8;

#[derive(Serialize)]
pub(crate) struct Comparison {
    models: [String; 2],
    samples: usize,
    pub outputs: Vec<Output>,
    layers: Vec<layers::LayerDistance>,
}

#[derive(Serialize)]
pub(crate) struct Output {
    pub name: String,
    pub sqnr_db: f64,
    pub largest_error: f64,
    /// How often the greatest element of the last axis is the same one. For integers, how often they are equal.
    pub agreement: Option<f64>,
}

/// `paths[0]` is the reference.
pub(crate) fn compare(paths: [&Path; 2], data: &Data, options: &Options) -> Result<Comparison> {
    if options.signatures.len() > 1 {
        return Err(Error::Options("a comparison takes one --signature at a time".into()));
    }
    let key = options.signatures.first().map(String::as_str);
    // Beside a source model, the options are that model's.
    let (is_file, plain) = ([tflite_file(paths[0])?.is_some(), tflite_file(paths[1])?.is_some()], Options::default());
    let load =
        |side: usize| Side::load(paths[side], if is_file[side] && !is_file[1 - side] { &plain } else { options }, key);
    let sides = [load(0)?, load(1)?];
    let takes_reals = |side: &&Side| side.types(|graph| &graph.inputs).all(|ty| ty.quantization.is_none());
    let reader = sides.iter().find(takes_reals).unwrap_or(&sides[0]);
    let names = &sides[0].signature().output_names;
    let places = partners(names, &sides[1].signature().output_names, "output")?;

    // Calibration's small batches take less memory, but it would leave out a last partial one.
    data.count(reader.signature(), Purpose::Inference)?;
    let mut sessions = [sides[0].program.session()?, sides[1].program.session()?];
    let (mut totals, mut kept, mut samples) = (vec![[Distance::default(); 2]; names.len()], Vec::new(), 0);
    for sample in data.samples(reader.signature(), Purpose::Calibration) {
        let sample = sample?;
        let real =
            sample.iter().zip(reader.types(|graph| &graph.inputs)).map(|(tensor, ty)| Distance::real(tensor, ty));
        let real = real.collect::<xconv_ir::Result<Vec<_>>>()?;
        let [first, second] = sides.each_ref().map(|side| side.stored(&reader.signature().input_names, &real));
        let inputs = [first?, second?];
        let (expected, got) =
            (sides[0].run(&mut sessions[0], &inputs[0])?, sides[1].run(&mut sessions[1], &inputs[1])?);
        for (((total, expected), &place), name) in totals.iter_mut().zip(&expected).zip(&places).zip(names) {
            let got = &got[place];
            if got.shape() != expected.shape() {
                return Err(Error::Options(format!(
                    "output `{name}` is {} in one model and {} in the other",
                    expected.ty(),
                    got.ty()
                )));
            }
            total[0] += Distance::between(got, expected);
            if let Some((got, expected)) = choices(got).zip(choices(expected)) {
                total[1] += Distance::between(&got, &expected);
            }
        }
        kept.extend((samples < LAYER_SAMPLES).then_some(inputs));
        samples += 1;
    }
    if samples == 0 {
        return Err(Error::Options("the data holds no sample".into()));
    }
    let output = |(name, [values, chosen]): (&String, [Distance; 2])| Output {
        name: name.clone(),
        sqnr_db: values.sqnr(),
        largest_error: values.largest_error,
        agreement: (!chosen.is_empty()).then(|| chosen.agreement()),
    };
    let models = paths.map(|path| path.display().to_string());
    Ok(Comparison {
        models,
        samples,
        outputs: names.iter().zip(totals).map(output).collect(),
        layers: layers::compare(&sides, &kept)?,
    })
}

/// What an output decides: its own integers, or the greatest element of each row.
fn choices(tensor: &Tensor) -> Option<Tensor> {
    if !tensor.dtype().is_float() && tensor.dtype() != DType::C64 {
        return Some(tensor.clone());
    }
    let best =
        |row: &[f64]| (1..row.len()).fold(0, |best, index| if row[index] > row[best] { index } else { best }) as i64;
    let length = tensor.shape().last().copied().filter(|&length| length > 1)?;
    Some(Tensor::vector(tensor.to_f64s().chunks(length).map(best).collect()))
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.layers.is_empty() {
            writeln!(f, "{:>8} {:>12} {:>6} {:>8}  layer", "own dB", "whole run dB", "used", "clipped")?;
        }
        for layer in &self.layers {
            let [own, used] = layer.optional_figures();
            let (running, clipped) = (layer.accumulated_sqnr_db, layer.clipped * 100.0);
            writeln!(f, "{own:>8} {running:>12.1} {used:>6} {clipped:>7.1}%  {} ({})", layer.name, layer.operator)?;
        }
        write!(f, "on {} samples:", self.samples)?;
        for Output { name, sqnr_db, largest_error, agreement } in &self.outputs {
            write!(f, "\n  {name}: SQNR {sqnr_db:.1} dB, largest error {largest_error:.3e}")?;
            agreement.iter().try_for_each(|share| write!(f, ", top-1 agreement {:.1}%", share * 100.0))?;
        }
        Ok(())
    }
}
