//! Dense layers and lookups with 4-bit weights, and a scale for each block of a row.

use std::iter::zip;

use xconv_ir::half::f16;
use xconv_ir::op::{Activation, Blockwise};

use super::hybrid::quantize;
use crate::reference::indexed::position;
use crate::reference::site::{Prepared, Site, checked, general, scratch_size, take_scratch, view, view_mut};

#[derive(Clone, Copy)]
struct Matrix {
    rows: usize,
    depth: usize,
    block: usize,
}

impl Matrix {
    /// Writes the levels of one row, and returns the scales of its blocks. `operands` are the operator's.
    fn row<'a, T: From<i8>>(self, operands: &[&'a [u8]], row: usize, levels: &mut [T]) -> &'a [f16] {
        for (pair, &byte) in zip(levels.as_chunks_mut().0, &operands[1][row * self.depth / 2..]) {
            *pair = Blockwise::unpack(byte).map(T::from);
        }
        let blocks = self.depth / self.block;
        &view(operands[2])[row * blocks..][..blocks]
    }
}

pub(in crate::reference) fn prepare(site: &Site<'_>, kind: Blockwise) -> Prepared {
    let depth = 2 * site.inputs[1].depth();
    let matrix = Matrix { rows: site.inputs[1].shape[0], depth, block: depth / site.inputs[2].depth() };
    match kind {
        Blockwise::Dense { activation, .. } => dense(matrix, site.x().len(), activation),
        Blockwise::Lookup => lookup(matrix),
    }
}

fn lookup(matrix: Matrix) -> Prepared {
    checked(move |inputs, out: &mut [f32]| {
        for (&index, out) in zip(view::<i32>(inputs[0]), out.chunks_exact_mut(matrix.depth)) {
            let scales = matrix.row(inputs, position(index.into(), matrix.rows)?, out);
            for (block, scale) in zip(out.chunks_exact_mut(matrix.block), scales) {
                block.iter_mut().for_each(|level| *level *= scale.to_f32());
            }
        }
        Ok(())
    })
}

fn dense(matrix: Matrix, x_len: usize, activation: Activation) -> Prepared {
    let Matrix { rows: channels, depth, block } = matrix;
    let (low, high) = activation.bounds();
    let scratch_bytes = scratch_size::<i16>(x_len)
        + scratch_size::<i16>(depth)
        + scratch_size::<f32>(x_len / depth)
        + scratch_size::<f32>(depth / block);
    general(scratch_bytes, move |mut buffers| {
        let [steps, levels] = [x_len, depth].map(|len| take_scratch::<i16>(&mut buffers.scratch, len));
        let [x_scales, scales] =
            [x_len / depth, depth / block].map(|len| take_scratch::<f32>(&mut buffers.scratch, len));
        for ((x, steps), scale) in
            zip(zip(view(buffers.inputs[0]).chunks(depth), steps.chunks_mut(depth)), &mut *x_scales)
        {
            *scale = quantize(x, steps, 1, true);
        }
        let out = view_mut::<f32>(buffers.outputs[0]);
        for channel in 0..channels {
            zip(&mut *scales, matrix.row(buffers.inputs, channel, levels))
                .for_each(|(wide, half)| *wide = half.to_f32());
            let bias = buffers.inputs.get(3).map_or(0.0, |bias| view::<f32>(bias)[channel]);
            for (row, (steps, x_scale)) in zip(steps.chunks(depth), &*x_scales).enumerate() {
                let blocks = zip(zip(steps.chunks_exact(block), levels.chunks_exact(block)), &*scales);
                let sum: f32 = blocks.map(|((steps, levels), scale)| dot(steps, levels) as f32 * scale).sum();
                out[row * channels + channel] = (sum * x_scale + bias).clamp(low, high);
            }
        }
        Ok(())
    })
}

fn dot(steps: &[i16], levels: &[i16]) -> i32 {
    zip(steps, levels).fold(0, |sum: i32, (&step, &level)| sum.wrapping_add(i32::from(step).wrapping_mul(level.into())))
}
