//! From the sums of a product to int8.

use std::iter::zip;

use bytemuck::{Zeroable, cast_slice};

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
        Box::new(Rescaled::<S, R> { simd, scales: factors.iter().map(strip).collect(), clamp: super::clamp(out) })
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
        compiled!(self.simd, {
            // Local copies, which no store to the output can be suspected of changing.
            let s = self.simd;
            let clamp = self.clamp;
            let scales = &self.scales[block.strip];
            let columns = block.columns.clone();
            let mut output = output.part(block.rows.clone());
            let mut corrections = corrections.iter();
            for (row, sums) in zip(output.rows(), cast_slice::<i32, S::Vector>(block.sums).as_chunks::<4>().0) {
                let mut sums = *sums;
                if let Some(&correction) = corrections.next() {
                    sums = quad!(|part| s.add(sums[part], s.splat(correction)));
                }
                let scaled = quad!(|part| match part == 0 || part * S::LANES < columns.len() {
                    true => scales[part].apply(s, sums[part]),
                    false => S::Vector::zeroed(),
                });
                s.store(&mut output.row(row)[columns.clone()], s.unspread(s.narrow(scaled, &clamp)));
            }
        });
    }
}
