//! From the sums of a product to int8.

use std::iter::zip;

use bytemuck::cast_slice;

use super::rescale::{Double, Fixed, Float, Method, Rectified, Rescale};
use crate::reference::quantized::Affine;
use crate::simd::product::{Block, PerColumn};
use crate::simd::vector::{Clamp, Simd, compiled, quad};
use crate::threads::Tile;

pub(super) trait Requantizer: Send + Sync {
    /// `corrections` is empty, or has a number to add to every sum of each row.
    fn write(&self, block: &Block<'_>, corrections: &[i32], output: &mut Tile<'_, u8>);
}

struct Rescaled<S: Simd, R> {
    simd: S,
    /// For each strip.
    scales: Vec<[R; 4]>,
    clamp: Clamp<S>,
}

/// `factors` are those of each strip.
pub(super) fn requantizer<S: Simd>(
    s: S,
    method: Method,
    factors: &[PerColumn<f64>],
    out: Affine,
) -> Box<dyn Requantizer> {
    fn with<S: Simd, R: Rescale<S>>(simd: S, factors: &[PerColumn<f64>], out: Affine) -> Box<dyn Requantizer> {
        let strip =
            |factors: &PerColumn<f64>| std::array::from_fn(|part| R::new(&|lane| factors.0[part * S::LANES + lane]));
        Box::new(Rescaled::<S, R> { simd, scales: factors.iter().map(strip).collect(), clamp: Clamp::new(out) })
    }
    match method {
        Method::Fixed => with::<S, Fixed<S>>(s, factors, out),
        Method::Rectified => with::<S, Rectified<S>>(s, factors, out),
        Method::Float => with::<S, Float<S>>(s, factors, out),
        Method::Double => with::<S, Double<S>>(s, factors, out),
    }
}

impl<S: Simd, R: Rescale<S>> Requantizer for Rescaled<S, R> {
    fn write(&self, block: &Block<'_>, corrections: &[i32], output: &mut Tile<'_, u8>) {
        compiled!(
            self.simd,
            match block.columns.len().div_ceil(S::LANES) {
                _ if block.columns.len() == S::BYTES => self.rows::<4>(block, S::BYTES, corrections, output),
                1 => self.rows::<1>(block, block.columns.len(), corrections, output),
                2 => self.rows::<2>(block, block.columns.len(), corrections, output),
                _ => self.rows::<4>(block, block.columns.len(), corrections, output),
            }
        );
    }
}

impl<S: Simd, R: Rescale<S>> Rescaled<S, R> {
    /// `count` is that of the block's columns, which `VECTORS` hold.
    #[inline(always)]
    fn rows<const VECTORS: usize>(
        &self,
        block: &Block<'_>,
        count: usize,
        corrections: &[i32],
        output: &mut Tile<'_, u8>,
    ) {
        // Local copies, which no store to the output can be suspected of changing.
        let s = self.simd;
        let clamp = self.clamp;
        let scales = self.scales[block.strip];
        let mut corrections = corrections.iter();
        let lines = output.lines(block.rows.clone(), block.columns.start..block.columns.start + count);
        for (line, &(mut sums)) in zip(lines, cast_slice::<i32, S::Vector>(block.sums).as_chunks::<4>().0) {
            if let Some(&correction) = corrections.next() {
                sums = quad!(|part| s.add(sums[part], s.splat(correction)));
            }
            let scaled = quad!(|part| scales[part % VECTORS].apply(s, sums[part % VECTORS]));
            s.store(line, s.unspread(s.narrow(scaled, &clamp)));
        }
    }
}
