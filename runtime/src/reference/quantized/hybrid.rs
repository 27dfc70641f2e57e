//! Float layers with 8-bit weights, which quantize each image or row of their input as it comes.

use std::iter::zip;

use xconv_ir::{DType, Op, Result, unsupported};

use super::layer::{subtract_zero_point, weight_scales};
use crate::kernel::Call;
use crate::reference::product::{Product, finish};
use crate::reference::site::{Prepared, Site, general, scratch_size, take_scratch, view, view_mut, volume};
use crate::reference::walk::Walk;

/// How a group of values is quantized.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Grid {
    pub scale: f32,
    pub zero_point: f32,
    pub inverse: f32,
    /// The least stored value.
    pub low: f32,
}

impl Grid {
    /// `least` and `most` lie on either side of zero.
    #[inline(always)]
    pub fn new(least: f32, most: f32, asymmetric: bool) -> Self {
        if least == most {
            Self { scale: 1.0, inverse: 1.0, zero_point: 0.0, low: 0.0 }
        } else if asymmetric {
            let scale = (f64::from(most) - f64::from(least)) / 255.0;
            let zero_point = (-128.0 - f64::from(least) / scale).round() as i8;
            Self { scale: scale as f32, inverse: 1.0 / scale as f32, zero_point: zero_point.into(), low: -128.0 }
        } else {
            let range = most.max(-least);
            Self { scale: range / 127.0, inverse: 127.0 / range, zero_point: 0.0, low: -127.0 }
        }
    }

    /// The whole steps from the zero point to `x`. NaN gives 0.
    #[inline(always)]
    pub fn steps(self, x: f32) -> f32 {
        let stored = (self.zero_point + x * self.inverse).round();
        let raised = if stored > self.low { stored } else { self.low };
        let clamped = if raised < 127.0 { raised } else { 127.0 };
        if stored.is_nan() { 0.0 } else { clamped - self.zero_point }
    }
}

/// Quantizes every `stride`th value into steps from the zero point, and returns the scale.
pub(super) fn quantize(x: &[f32], steps: &mut [i16], stride: usize, asymmetric: bool) -> f32 {
    let (least, most) = x.iter().step_by(stride).fold((0f32, 0f32), |(least, most), &x| (least.min(x), most.max(x)));
    let grid = Grid::new(least, most, asymmetric);
    zip(x, steps).step_by(stride).for_each(|(&x, steps)| *steps = grid.steps(x) as i16);
    grid.scale
}

/// The scale of each output channel's weights, and whether the input's grids are asymmetric.
pub(crate) fn parameters(call: Call<'_>) -> Result<(Vec<f32>, bool)> {
    let site = Site::new(call)?;
    let product = Product::new(&site)?;
    let (scales, _) = weight_scales(&site, &product)?;
    let asymmetric = Groups::new(&site, product.depth, &scales).asymmetric;
    Ok((scales, asymmetric))
}

/// Which values of the input share a scale.
struct Groups {
    /// Broadcasts to `rows`.
    shape: Vec<usize>,
    /// The shape of the result, without its channels.
    rows: Vec<usize>,
    /// How many values a group has, and how far apart they are.
    length: usize,
    stride: usize,
    asymmetric: bool,
}

impl Groups {
    fn new(site: &Site<'_>, depth: usize, weight_scales: &[f32]) -> Self {
        let x = &site.x().shape;
        let out = &site.out().shape;
        let rows = out[..out.len() - 1].to_vec();
        match *site.op {
            Op::FullyConnected { asymmetric_inputs: asymmetric, .. } => {
                let rows = vec![volume(&rows)];
                Self { shape: rows.clone(), rows, length: depth, stride: 1, asymmetric }
            }
            Op::BatchMatMul { transpose_x, asymmetric_inputs: asymmetric, .. } => {
                let height = out[out.len() - 2];
                let shape = [&x[..x.len() - 2], &[height]].concat();
                Self { shape, rows, length: depth, stride: if transpose_x { height } else { 1 }, asymmetric }
            }
            // A convolution has one group for each image.
            _ => {
                let is_ungrouped = matches!(site.op, Op::Conv2D(_)) && site.inputs[1].depth() == depth;
                let has_one_scale = weight_scales.iter().all(|&scale| scale == weight_scales[0]);
                let shape = [&x[..1], &vec![1; x.len() - 2]].concat();
                Self { shape, rows, length: volume(&x[1..]), stride: 1, asymmetric: !(is_ungrouped && has_one_scale) }
            }
        }
    }
}

pub(in crate::reference) fn layer(site: &Site<'_>) -> Prepared {
    let product = Product::new(site)?;
    let (scales, zero_point) = weight_scales(site, &product)?;
    if zero_point != 0 {
        return Err(unsupported!("the 8-bit weights of a float layer must have a zero point of 0"));
    }
    let Groups { shape, rows, length, stride, asymmetric } = Groups::new(site, product.depth, &scales);
    let walk = Walk::broadcast(&rows, [&shape, &rows]);
    let groups = volume(&shape);
    let channels = product.channels;
    let x_len = site.x().len();
    let weights_len = site.inputs[1].len();
    let count = site.out().len();

    let scratch_bytes = scratch_size::<i16>(x_len)
        + scratch_size::<i16>(weights_len)
        + scratch_size::<i32>(count)
        + scratch_size::<f32>(groups);
    general(scratch_bytes, move |mut buffers| {
        let [steps, weights] = [x_len, weights_len].map(|len| take_scratch::<i16>(&mut buffers.scratch, len));
        let sums = take_scratch::<i32>(&mut buffers.scratch, count);
        let x_scales = take_scratch::<f32>(&mut buffers.scratch, groups);
        for (group, scale) in x_scales.iter_mut().enumerate() {
            let block = group / stride * length * stride;
            let range = (block + group % stride).min(x_len)..block + length * stride;
            *scale = quantize(&view(buffers.inputs[0])[range.clone()], &mut steps[range], stride, asymmetric);
        }
        // Older files call these weights uint8, but they hold int8 too.
        subtract_zero_point(buffers.inputs[1], DType::I8, 0, weights);
        product.accumulate(steps, weights, sums);
        let out = view_mut::<f32>(buffers.outputs[0]);
        walk.elements(|[group, row]| {
            for ((out, &sum), scale) in zip(zip(&mut out[row * channels..], &sums[row * channels..]), &scales) {
                *out = sum as f32 * (scale * x_scales[group]);
            }
        });
        finish(&product, buffers.inputs, out);
        Ok(())
    })
}
