//! Dynamic-range depthwise convolutions. Their sums are so short that f32 holds them exactly, so the f32 kernel makes
//! them, from whole numbers of steps.

use std::iter::zip;

use bytemuck::{cast_slice, cast_slice_mut};
use xconv_ir::Result;

use super::{DynamicParameters, Quantizer};
use crate::kernel::{Buffers, Kernel};
use crate::simd::epilogue::Epilogue;
use crate::simd::float::UNBOUNDED;
use crate::simd::float::depthwise::{self, LINES, Taps};
use crate::simd::geometry::Geometry;
use crate::simd::vector::floats::within;
use crate::simd::vector::vectorized;

const MAX_TAPS: usize = (1 << f32::MANTISSA_DIGITS) / (255 * 128);

/// The layer on real weights. Rounding its input would take as long as its sums do, and only lose accuracy.
pub(super) fn unrounded(
    layer: &DynamicParameters<'_>,
    geometry: Geometry,
    epilogue: Epilogue<f32>,
) -> Option<depthwise::Depthwise> {
    let real = |(&byte, scale): (&u8, &f32)| f32::from(byte as i8) * scale;
    let weights: Vec<f32> = zip(layer.filter.bytes.iter(), layer.scales.iter().cycle()).map(real).collect();
    let taps = Taps::new(layer.target.isa, geometry, &weights, &layer.biases, layer.bounds)?;
    Some(depthwise::Depthwise { taps, epilogue })
}

pub(super) struct Depthwise {
    quantizer: Quantizer,
    geometry: Geometry,
    taps: Taps,
    /// For the channels of several pixels, so that one long loop takes them however few the channels are.
    scales: Vec<f32>,
    biases: Vec<f32>,
    bounds: (f32, f32),
    epilogue: Epilogue<f32>,
}

impl Depthwise {
    pub fn suits(layer: &DynamicParameters<'_>, geometry: &Geometry) -> bool {
        layer.filter.columns == geometry.channels && geometry.taps() <= MAX_TAPS
    }

    pub fn new(layer: DynamicParameters<'_>, geometry: Geometry, epilogue: Epilogue<f32>) -> Option<Self> {
        const RUN: usize = 256;
        let DynamicParameters { target, filter, quantizer, scales, biases, bounds } = layer;
        let weights: Vec<f32> = filter.bytes.iter().map(|&byte| (byte as i8).into()).collect();
        let taps = Taps::new(target.isa, geometry, &weights, &[], UNBOUNDED)?;
        let pixels = RUN.div_ceil(geometry.channels);
        Some(Self {
            quantizer,
            geometry,
            taps,
            scales: scales.repeat(pixels),
            biases: biases.repeat(pixels),
            bounds,
            epilogue,
        })
    }

    fn scale(&self, line: &mut [f32], step: f32) {
        vectorized!(self.quantizer.isa, {
            let bounds = self.bounds;
            for sums in line.chunks_mut(self.scales.len()) {
                for (sum, (scale, bias)) in zip(sums, zip(&self.scales, &self.biases)) {
                    *sum = within(*sum * (scale * step) + bias, bounds);
                }
            }
        });
    }
}

impl Kernel for Depthwise {
    fn name(&self) -> &'static str {
        "dynamic depthwise"
    }

    fn scratch_bytes(&self) -> usize {
        self.geometry.image_bytes() * size_of::<f32>()
    }

    fn run(&self, Buffers { inputs, outputs, scratch, threads }: Buffers<'_, '_>) -> Result<()> {
        let Geometry { height, width, channels, .. } = self.geometry;
        let steps: &mut [f32] = cast_slice_mut(&mut scratch[..self.scratch_bytes()]);
        let line_len = width.output * channels;
        let output_len = height.output * line_len;
        let images = cast_slice::<u8, f32>(inputs[0]).chunks(steps.len());
        for (index, (image, output)) in zip(images, cast_slice_mut(outputs[0]).chunks_mut(output_len)).enumerate() {
            let grid = self.quantizer.fit(image).grid;
            threads.bands(steps, 1, image.len() / 2, &|range, band, _| {
                self.quantizer.steps(grid, &image[range], band);
            });
            threads.bands(output, line_len, output_len.saturating_mul(self.geometry.taps()) / 8, &|rows, band, _| {
                for (y, lines) in zip(rows.step_by(LINES), band.chunks_mut(LINES * line_len)) {
                    self.taps.lines(steps, y, lines);
                    self.scale(lines, grid.scale);
                    self.epilogue.finish(lines, index * output_len + y * line_len, inputs);
                }
            });
        }
        Ok(())
    }
}
