//! How pixels from 0 to 255 become the numbers that an input takes. Pictures and `uint8` arrays hold such pixels.

mod fold;
mod layout;

use std::fmt;

pub(crate) use fold::{check, fold};
pub(crate) use layout::{Layout, picture_input};
use xconv_ir::{DType, Tensor, Type};
use xconv_quant::Distance;

use crate::metadata::Description;
use crate::{Error, Result};

pub(crate) const RANGE: [f32; 2] = [0.0, 255.0];

/// `(pixel - mean) / std`. Both have one number for all channels, or both have one for each.
#[derive(Debug, Clone, PartialEq, serde::Serialize)]
pub(crate) struct Normalization {
    pub mean: Vec<f32>,
    pub std: Vec<f32>,
}

impl Default for Normalization {
    fn default() -> Self {
        Self { mean: vec![0.0], std: vec![1.0] }
    }
}

impl Normalization {
    /// An empty list leaves pixels as they are. Two empty ones are no normalization at all.
    pub fn new(mean: &[f32], std: &[f32]) -> Result<Option<Self>> {
        let count = mean.len().max(std.len());
        let spread = |numbers: &[f32], neutral: f32| match *numbers {
            [] => vec![neutral; count],
            [one] => vec![one; count],
            _ => numbers.to_vec(),
        };
        let own = Self { mean: spread(mean, 0.0), std: spread(std, 1.0) };
        let fault = match () {
            () if own.mean.len() != own.std.len() => "--input-mean and --input-std differ in their number of channels",
            () if !mean.iter().all(|mean| mean.is_finite()) => "--input-mean takes finite numbers",
            () if !std.iter().all(|std| std.is_normal() && *std > 0.0) => "--input-std takes numbers above zero",
            () => return Ok((count > 0).then_some(own)),
        };
        Err(Error::Options(fault.into()))
    }

    /// What the levels of a quantized `uint8` input stand for.
    pub fn of_levels(ty: &Type) -> Option<Self> {
        let levels = ty.quantization.as_ref().filter(|_| ty.dtype == DType::U8)?;
        Some(Self { mean: vec![levels.zero_points[0] as f32], std: vec![levels.scales[0].recip()] })
    }

    fn check(&self, layout: &Layout) -> Result<(), String> {
        match self.mean.len() {
            count if count == 1 || count == layout.channels => Ok(()),
            count => Err(format!("the mean and std are for {count} channels, but the input has {}", layout.channels)),
        }
    }

    /// Gives `step` each element with its channel's mean and std.
    fn map(&self, tensor: &Tensor, layout: &Layout, step: fn(f32, f32, f32) -> f32) -> Result<Tensor, String> {
        self.check(layout)?;
        let floats = tensor.cast(DType::F32);
        let values = floats.values::<f32>().map_err(|cause| cause.to_string())?;
        let mapped = values.iter().zip(layout.channels_of(tensor.shape())).map(|(&value, channel)| {
            let channel = channel % self.mean.len();
            step(value, self.mean[channel], self.std[channel])
        });
        Ok(Tensor::new(tensor.shape(), mapped.collect()))
    }
}

impl fmt::Display for Normalization {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "(pixel - {:?}) / {:?}", self.mean, self.std)
    }
}

/// What one model wants done to pixels. By default they stay as they are.
#[derive(Debug, Clone, Default)]
pub(crate) struct Pixels {
    pub normalization: Option<Normalization>,
    /// Whether the model applies the normalization itself.
    pub is_folded: bool,
}

impl Pixels {
    pub fn folded(&self) -> Option<&Normalization> {
        self.normalization.as_ref().filter(|_| self.is_folded)
    }

    /// What a file's metadata states, where these say nothing.
    pub fn or_stated(&self, description: Option<&Description>) -> Result<Self> {
        let Some(input) = description.and_then(Description::normalized_input) else { return Ok(self.clone()) };
        match (&self.normalization, &input.normalization) {
            (Some(given), Some(own)) if input.folded && given != own => Err(Error::Options(format!(
                "the file takes raw pixels, and computes {own} itself: leave out --input-mean and --input-std"
            ))),
            (Some(_), _) if !input.folded => Ok(self.clone()),
            _ => Ok(Self { normalization: input.normalization.clone(), is_folded: input.folded }),
        }
    }

    /// [`Self::or_stated`] for running the file. Apps give a `uint8` input raw pixels, whatever its metadata states.
    #[cfg(feature = "cli")]
    pub fn for_file(&self, description: Option<&Description>, signature: &xconv_ir::Signature) -> Result<Self> {
        let stated = self.or_stated(description)?;
        let graph = &signature.graph;
        let is_bytes = |(position, _): (usize, Layout)| graph[graph.inputs[position]].ty.dtype == DType::U8;
        Ok(if !stated.is_folded && picture_input(signature).is_some_and(is_bytes) { self.clone() } else { stated })
    }

    /// `given` as a picture input of type `ty` takes it. Bytes are pixels, and floats are what the source model takes.
    pub fn prepare(&self, given: &Tensor, ty: &Type, layout: &Layout) -> Result<Tensor, String> {
        let real = match (given.dtype(), &self.normalization) {
            (DType::U8, Some(own)) if !self.is_folded => {
                own.map(given, layout, |pixel, mean, std| (pixel - mean) / std)?
            }
            (DType::U8, _) if ty.dtype != DType::U8 && ty.quantization.is_some() => given.cast(DType::F32),
            (dtype, Some(own)) if dtype.is_float() && self.is_folded => {
                let pixels = own.map(given, layout, |real, mean, std| real * std + mean)?;
                if is_far_past(&pixels, RANGE) {
                    return Err(format!("floats must hold {own}, and these do not: save raw pixels as uint8"));
                }
                pixels
            }
            _ => return Ok(given.clone()),
        };
        if let Some([low, high]) = held_range(ty).filter(|&range| is_far_past(&real, range)) {
            return Err(format!(
                "it holds {low} to {high}, far less than the pixels: check --input-mean and --input-std"
            ));
        }
        Distance::stored(&real, ty).map_err(|cause| cause.to_string())
    }
}

/// Whether some value lies further outside the range than the range is long.
fn is_far_past(tensor: &Tensor, [low, high]: [f32; 2]) -> bool {
    let span = high - low;
    tensor.values::<f32>().unwrap_or_default().iter().any(|&value| value < low - span || value > high + span)
}

/// The real values that a quantized type holds.
pub(crate) fn held_range(ty: &Type) -> Option<[f32; 2]> {
    let quantization = ty.quantization.as_ref()?;
    let levels = 2f32.powi(8 * ty.dtype.size() as i32);
    let lowest = if ty.dtype.is_unsigned() { 0.0 } else { -levels / 2.0 };
    let real = |level: f32| (level - quantization.zero_points[0] as f32) * quantization.scales[0];
    Some([lowest, lowest + levels - 1.0].map(real)).filter(|[low, high]| low < high)
}
