//! Convolutions and dense layers as one matrix product, whose rows are read where they lie in the image.

use bytemuck::{cast_slice, cast_slice_mut};
use xconv_ir::Result;

use super::FloatParameters;
use super::gemm::{Gemm, Method, RowLayout, Weights};
use super::panels::Panels;
use crate::kernel::{Buffers, Kernel};
use crate::simd::epilogue::Epilogue;
use crate::simd::geometry::{Axis, Geometry};
use crate::simd::offsets::Offsets;
use crate::threads::Threads;

pub(super) struct Convolution {
    geometry: Geometry,
    /// The height and width of an image with its padding, if it has any.
    padded: Option<[usize; 2]>,
    gemm: Gemm,
    epilogue: Epilogue<f32>,
}

impl Convolution {
    /// A depthwise filter has its outputs last. It stands for a convolution with a group for each input channel.
    pub fn new(layer: FloatParameters<'_>, is_depthwise: bool) -> Option<Self> {
        let depth = layer.weights.len() / layer.outputs;
        let FloatParameters { target, geometry, weights, bias, outputs, bounds, epilogue } = layer;
        let Geometry { images, height, width, channels } = geometry;
        let group_channels = depth / geometry.taps();
        let groups = channels / group_channels;

        let span = [height, width].map(|axis| axis.span(axis.output));
        let pads = height.before + width.before > 0 || span[0] > height.input || span[1] > width.input;
        let [lines, columns] = if pads { span } else { [height.input, width.input] };
        // A window that is dilated far past its image would have more padding to write than work to do.
        let work = (height.output * width.output).saturating_mul(geometry.taps());
        if lines.checked_mul(columns)? / 4 > work.max(height.input * width.input) {
            return None;
        }
        let line = columns * channels;
        let tap = |tap: usize| tap / width.taps * height.dilation * line + tap % width.taps * width.dilation * channels;
        let layout = if height.is_pointwise() && width.is_pointwise() {
            RowLayout::matrix(images * height.input * width.input, channels, group_channels)?
        } else {
            let steps = Offsets::new((0..geometry.taps()).map(tap).flat_map(|start| start..start + group_channels))?;
            let pitches = [lines * line, height.stride * line, width.stride * channels];
            RowLayout::new([images, height.output, width.output], pitches, steps, group_channels)?
        };
        let panels = Panels::new(target.isa, groups, depth, outputs / groups);
        let (method, column_step, step) =
            if is_depthwise { (Method::Depthwise, 1, outputs) } else { (Method::Convolution, depth, 1) };
        let pack =
            |weights: &[f32], packed: &mut [f32]| panels.pack(packed, weights, |column| column * column_step, step);
        let gemm = Gemm::new(Weights::new(target, weights, panels, method, &pack)?, layout, bias, bounds);
        Some(Self { geometry, padded: pads.then_some(span), gemm, epilogue })
    }

    fn pad(&self, [lines, columns]: [usize; 2], input: &[f32], padded: &mut [f32], threads: &mut Threads) {
        let Geometry { height, width: Axis { input: given, before, .. }, channels, .. } = self.geometry;
        let before = before.min(columns);
        let copied = given.min(columns - before) * channels;
        threads.bands(padded, columns * channels, padded.len() / 4, &|rows, band, _| {
            for (row, line) in rows.zip(band.chunks_exact_mut(columns * channels)) {
                let Some(y) = height.unpadded(row % lines) else {
                    line.fill(0.0);
                    continue;
                };
                let (left, rest) = line.split_at_mut(before * channels);
                left.fill(0.0);
                rest[..copied].copy_from_slice(&input[(row / lines * height.input + y) * given * channels..][..copied]);
                rest[copied..].fill(0.0);
            }
        });
    }
}

impl Kernel for Convolution {
    fn name(&self) -> &'static str {
        "f32 product"
    }

    fn scratch_bytes(&self) -> usize {
        let Geometry { images, channels, .. } = self.geometry;
        self.padded.map_or(0, |[lines, columns]| (images * channels * size_of::<f32>()).saturating_mul(lines * columns))
    }

    fn thread_scratch_bytes(&self) -> usize {
        self.gemm.thread_scratch_bytes()
    }

    fn run(&self, Buffers { inputs, outputs, scratch, threads }: Buffers<'_, '_>) -> Result<()> {
        let mut values = cast_slice(inputs[0]);
        if let Some(size) = self.padded {
            let padded = cast_slice_mut(&mut scratch[..self.scratch_bytes()]);
            self.pad(size, values, padded, threads);
            values = padded;
        }
        self.gemm.run(threads, values, cast_slice_mut(outputs[0]), |tile| self.epilogue.finish_tile(tile, 0, inputs));
        Ok(())
    }
}
