//! Transposed convolution: each input pixel times the whole filter, then a sum of the products that overlap.

use bytemuck::{cast_slice, cast_slice_mut};
use xconv_ir::Result;

use super::FloatParameters;
use super::gemm::{Gemm, Method, RowLayout, Weights};
use super::panels::Panels;
use crate::Isa;
use crate::kernel::{Buffers, Kernel};
use crate::simd::geometry::{Axis, Geometry};
use crate::simd::vector::floats::within;

/// The products of one image may take this many times the memory of its result.
const MAX_OVERLAP: usize = 32;

pub(super) struct Transposed {
    isa: Isa,
    /// Of the convolution that this undoes, which reads our output.
    geometry: Geometry,
    gemm: Gemm,
    bias: Vec<f32>,
    bounds: (f32, f32),
}

impl Transposed {
    /// `layer.geometry` is that of the convolution from the output to the input.
    pub fn new(layer: FloatParameters<'_>) -> Option<Self> {
        let FloatParameters { target, geometry, weights, bias, outputs, bounds, .. } = layer;
        let isa = target.isa;
        let Geometry { height, width, .. } = geometry;
        let taps = geometry.taps();
        if (height.output * width.output).saturating_mul(taps) / MAX_OVERLAP > height.input * width.input {
            return None;
        }
        let depth = layer.weights.len() / (outputs * taps);
        let panels = Panels::new(isa, 1, depth, taps * outputs);
        let start = |column: usize| (column % outputs * taps + column / outputs) * depth;
        let pack = |weights: &[f32], packed: &mut [f32]| panels.pack(packed, weights, start, 1);
        let weights = Weights::new(target, weights, panels, Method::Transposed { taps }, &pack)?;
        let gemm =
            Gemm::new(weights, RowLayout::matrix(height.output * width.output, depth, depth)?, &[], super::UNBOUNDED);
        let bias = if bias.is_empty() { vec![0.0; outputs] } else { bias.to_vec() };
        Some(Self { isa, geometry, gemm, bias, bounds })
    }

    #[inline(always)]
    fn gather(&self, products: &[f32], y: usize, line: &mut [f32]) {
        let Geometry { height, width, channels, .. } = self.geometry;
        for (x, pixel) in line.chunks_exact_mut(channels).enumerate() {
            pixel.copy_from_slice(&self.bias);
            for (tap_y, row) in sources(&height, y) {
                for (tap_x, column) in sources(&width, x) {
                    let product = (row * width.output + column) * self.geometry.taps() + tap_y * width.taps + tap_x;
                    for (sum, product) in pixel.iter_mut().zip(&products[product * channels..]) {
                        *sum += product;
                    }
                }
            }
        }
        for value in line {
            *value = within(*value, self.bounds);
        }
    }
}

/// Each tap that lands on `position`, with the pixel that it comes from.
#[inline(always)]
fn sources(axis: &Axis, position: usize) -> impl Iterator<Item = (usize, usize)> {
    let padded = position + axis.before;
    let taps = (padded % axis.stride..axis.taps).step_by(axis.stride);
    taps.zip((0..padded / axis.stride + 1).rev()).filter(|&(_, source)| source < axis.output)
}

impl Kernel for Transposed {
    fn name(&self) -> &'static str {
        "f32 transposed convolution"
    }

    fn scratch_bytes(&self) -> usize {
        self.geometry.height.output * self.geometry.width.output * self.gemm.row_len() * size_of::<f32>()
    }

    fn run(&self, Buffers { inputs, outputs, scratch, threads }: Buffers<'_, '_>) -> Result<()> {
        let Geometry { images, width, channels, .. } = self.geometry;
        let input: &[f32] = cast_slice(inputs[0]);
        let output: &mut [f32] = cast_slice_mut(outputs[0]);
        let products: &mut [f32] = cast_slice_mut(&mut scratch[..self.scratch_bytes()]);
        let line_len = width.input * channels;
        for (input, output) in input.chunks(input.len() / images).zip(output.chunks_mut(output.len() / images)) {
            self.gemm.run(threads, input, products, |_| {});
            threads.bands(output, line_len, products.len(), &|lines, band, _| {
                for (y, line) in lines.zip(band.chunks_exact_mut(line_len)) {
                    super::vectorized!(self.isa, self.gather(products, y, line));
                }
            });
        }
        Ok(())
    }
}
