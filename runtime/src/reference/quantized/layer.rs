//! Convolutions and matrix products from integers to integers.

use std::iter::zip;

use bytemuck::Pod;
use xconv_ir::{DType, Op, Result, require, unsupported};

use super::affine::ACTIVATIONS;
use super::{Affine, Multiplier};
use crate::kernel::Call;
use crate::reference::product::{Accumulator, Product};
use crate::reference::site::{Prepared, Site, general, scratch_size, take_scratch, view, view_mut};

/// From a layer's sums to its stored results.
#[derive(Debug, Clone)]
pub(crate) struct Requantization {
    /// For each output channel, the steps of the result in one step of the sum.
    pub factors: Vec<f64>,
    /// LiteRT's dense layer rounds `sum * factor` once, in `f64`. Every other layer uses a [`Multiplier`].
    pub dense: bool,
    /// Whether the sums have 64 bits, and not 32.
    pub wide: bool,
    pub zero_point: i32,
    /// The stored values that the activation lets through.
    pub range: (i32, i32),
}

impl Requantization {
    pub fn new(call: Call<'_>) -> Result<Self> {
        let site = Site::new(call)?;
        Self::of(&site, &Product::new(&site)?)
    }

    /// The steps of the result for a sum that includes its bias. `multiplier` is that of `factor`.
    pub fn steps(&self, sum: i64, factor: f64, multiplier: Multiplier) -> i32 {
        match (self.dense, self.wide) {
            (true, true) => (sum as f64 * factor).round() as i32,
            (true, false) => (f64::from(sum as i32) * factor).round() as i32,
            (false, true) => multiplier.apply_wide(sum),
            (false, false) => multiplier.apply(sum as i32),
        }
    }

    fn of(site: &Site<'_>, product: &Product) -> Result<Self> {
        let [x, out] = site.affines(ACTIVATIONS)?;
        let dense = matches!(site.op, Op::FullyConnected { .. });
        let factor = |scale: f32| x.steps_of(scale, out);
        let factors = weight_scales(site, product)?.0.into_iter().map(factor).collect();
        let has_wide_bias = product.bias.is_none_or(|place| site.inputs[place].dtype == DType::I64);
        let wide = site.x().dtype == DType::I16 && has_wide_bias;
        Ok(Self { factors, dense, wide, zero_point: out.zero_point, range: out.range(product.activation) })
    }
}

/// The scale of each output channel's weights, and the zero point of them all.
pub(super) fn weight_scales(site: &Site<'_>, product: &Product) -> Result<(Vec<f32>, i32)> {
    let quantization = site.inputs[1].quantization.ok_or_else(|| site.no_kernel())?;
    let zero_point = quantization.zero_points[0];
    if !quantization.is_per_axis() {
        return Ok((vec![quantization.scales[0]; product.channels], zero_point as i32));
    }
    require!(quantization.axis == product.channel_axis, "the scales of weights must follow the output channels");
    require!(quantization.zero_points.iter().all(|&point| point == zero_point), "the weights differ in zero point");
    Ok((quantization.scales.clone(), zero_point as i32))
}

/// Sums of 8-bit products. They wrap, as LiteRT's do.
impl Accumulator<i16> for i32 {
    fn add_product(self, x: i16, weight: i16) -> Self {
        self.wrapping_add(Self::from(x) * Self::from(weight))
    }

    fn dot(self, x: &[i16], weights: &[i16]) -> Self {
        zip(x, weights).fold(self, |sum, (&x, &weight)| sum.add_product(x, weight))
    }
}

/// Sums of 16-bit products. `RUN` of them fit in an `i32`, in which they add much faster.
#[derive(Clone, Copy, Default, Pod, bytemuck::Zeroable)]
#[repr(transparent)]
struct Wide<const RUN: usize>(i64);

impl<const RUN: usize> Accumulator<i16> for Wide<RUN> {
    fn add_product(self, x: i16, weight: i16) -> Self {
        Self(self.0 + i64::from(0i32.add_product(x, weight)))
    }

    fn dot(self, x: &[i16], weights: &[i16]) -> Self {
        let runs = zip(x.chunks(RUN), weights.chunks(RUN)).map(|(x, weights)| i64::from(0i32.dot(x, weights)));
        Self(self.0 + runs.sum::<i64>())
    }
}

impl<const RUN: usize> From<Wide<RUN>> for i64 {
    fn from(sum: Wide<RUN>) -> Self {
        sum.0
    }
}

/// Widens stored values, and subtracts their zero point.
pub(super) fn subtract_zero_point(bytes: &[u8], dtype: DType, zero_point: i32, steps: &mut [i16]) {
    fn each<T: Pod + Into<i16>>(bytes: &[u8], zero_point: i16, steps: &mut [i16]) {
        zip(steps, view::<T>(bytes)).for_each(|(steps, &x)| *steps = x.into().wrapping_sub(zero_point));
    }
    match dtype {
        DType::I8 => each::<i8>(bytes, zero_point as i16, steps),
        DType::U8 => each::<u8>(bytes, zero_point as i16, steps),
        _ => each::<i16>(bytes, zero_point as i16, steps),
    }
}

/// The input or the weights of a layer.
struct Operand {
    place: usize,
    dtype: DType,
    zero_point: i32,
    len: usize,
}

impl Operand {
    fn new(site: &Site<'_>, place: usize, zero_point: i32) -> Result<Self> {
        let dtype = site.inputs[place].dtype;
        if dtype == DType::I16 && zero_point != 0 {
            return Err(unsupported!("the int16 operands of a layer must have a zero point of 0"));
        }
        Ok(Self { place, dtype, zero_point, len: site.inputs[place].len() })
    }

    /// A copy in scratch memory, less the zero point.
    fn centred<'s>(&self, inputs: &[&[u8]], scratch: &mut &'s mut [u8]) -> &'s [i16] {
        let steps = take_scratch::<i16>(scratch, self.len);
        subtract_zero_point(inputs[self.place], self.dtype, self.zero_point, steps);
        steps
    }
}

pub(in crate::reference) fn layer(site: &Site<'_>) -> Prepared {
    match (site.x().dtype, site.inputs[1].dtype) {
        (DType::I16, DType::I16) => build::<Wide<1>, i16>(site, |stored| stored as i16),
        (DType::I16, _) => build::<Wide<256>, i16>(site, |stored| stored as i16),
        _ => build::<i32, u8>(site, |stored| stored as u8),
    }
}

fn build<A: Accumulator<i16> + Pod + Into<i64>, O: Pod>(
    site: &Site<'_>,
    narrow: impl Fn(i32) -> O + Send + Sync + 'static,
) -> Prepared {
    let product = Product::new(site)?;
    let requantization = Requantization::of(site, &product)?;
    let Requantization { zero_point, range: (low, high), .. } = requantization;
    let out = Affine { scale: 1.0, zero_point, low, high };
    let x = Operand::new(site, 0, site.x().affine()?.zero_point)?;
    let weights = Operand::new(site, 1, weight_scales(site, &product)?.1)?;
    let bias = product.bias.map(|place| (place, site.inputs[place].integer_reader()));
    let multipliers: Vec<Multiplier> = requantization.factors.iter().map(|&factor| Multiplier::new(factor)).collect();
    let count = site.out().len();
    let channels = product.channels;

    let scratch_bytes = scratch_size::<i16>(x.len)
        + scratch_size::<i16>(weights.len)
        + scratch_size::<A>(count)
        + scratch_size::<i64>(channels);
    general(scratch_bytes, move |mut buffers| {
        let x = x.centred(buffers.inputs, &mut buffers.scratch);
        let weights = weights.centred(buffers.inputs, &mut buffers.scratch);
        let sums = take_scratch::<A>(&mut buffers.scratch, count);
        let biases = take_scratch::<i64>(&mut buffers.scratch, channels);
        product.accumulate(x, weights, sums);
        for (channel, own) in biases.iter_mut().enumerate() {
            *own = bias.map_or(0, |(place, read)| read(buffers.inputs[place], channel));
        }
        for (sums, results) in zip(sums.chunks(channels), view_mut(buffers.outputs[0]).chunks_mut(channels)) {
            for (channel, (&sum, result)) in zip(sums, results).enumerate() {
                let sum = biases[channel].wrapping_add(sum.into());
                let steps = requantization.steps(sum, requantization.factors[channel], multipliers[channel]);
                *result = narrow(out.store(steps));
            }
        }
        Ok(())
    })
}
