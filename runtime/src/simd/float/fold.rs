//! Folds a row into one number, in an order that does not depend on the width of a vector: first into [`PARTIALS`]
//! partial results, then those in halves, and last the values that are left over.

use std::iter::zip;

use bytemuck::{cast, cast_slice};

use crate::simd::vector::floats::FloatSimd;
use crate::simd::vector::{quad, unroll};

pub(super) const PARTIALS: usize = 16;

/// Wide vectors need fewer than four.
type Partials<S> = [<S as crate::simd::vector::Simd>::Floats; 4];

#[inline(always)]
fn load<S: FloatSimd>(s: S, block: &[f32; PARTIALS], vector: usize) -> S::Floats {
    cast(s.load(cast_slice(&block[vector * S::LANES..])))
}

#[inline(always)]
fn join<S: FloatSimd, const IS_SUM: bool>(s: S, partial: S::Floats, next: S::Floats) -> S::Floats {
    if IS_SUM { s.add_floats(partial, next) } else { s.greater(next, partial) }
}

#[inline(always)]
fn in_halves<S: FloatSimd, const IS_SUM: bool>(s: S, mut partials: Partials<S>) -> f32 {
    unroll!(for round in 0..4 {
        let half = PARTIALS >> (round + 1);
        if half < S::LANES {
            partials[0] = join::<S, IS_SUM>(s, partials[0], s.exchange(partials[0], half));
        }
        for vector in 0..half / S::LANES {
            partials[vector] = join::<S, IS_SUM>(s, partials[vector], partials[vector + half / S::LANES]);
        }
    });
    cast_slice(&partials)[0]
}

#[inline(always)]
fn fold_blocks<S: FloatSimd, const IS_SUM: bool>(s: S, start: f32, blocks: &[[f32; PARTIALS]]) -> f32 {
    let mut partials = [s.broadcast(start); 4];
    for block in blocks {
        for (vector, partial) in partials[..PARTIALS / S::LANES].iter_mut().enumerate() {
            *partial = join::<S, IS_SUM>(s, *partial, load(s, block, vector));
        }
    }
    in_halves::<S, IS_SUM>(s, partials)
}

#[inline(always)]
pub(super) fn sum<S: FloatSimd>(s: S, row: &[f32]) -> f32 {
    let (blocks, rest) = row.as_chunks();
    rest.iter().fold(fold_blocks::<S, true>(s, 0.0, blocks), |sum, next| sum + next)
}

/// It passes over NaN.
#[inline(always)]
pub(super) fn peak<S: FloatSimd>(s: S, row: &[f32]) -> f32 {
    let (blocks, rest) = row.as_chunks();
    let peak = fold_blocks::<S, false>(s, f32::NEG_INFINITY, blocks);
    rest.iter().fold(peak, |peak, &next| if next > peak { next } else { peak })
}

/// The dot products of `x` and four rows of its length. One alone would wait for its own sums.
#[inline(always)]
pub(super) fn dots<S: FloatSimd>(s: S, x: &[f32], rows: [&[f32]; 4]) -> [f32; 4] {
    let (blocks, rest) = x.as_chunks();
    let others = quad!(|row| &rows[row].as_chunks().0[..blocks.len()]);
    let mut partials = [[s.broadcast(0.0); 4]; 4];
    for (index, block) in blocks.iter().enumerate() {
        unroll!(for row in 0..4 {
            for (vector, partial) in partials[row][..PARTIALS / S::LANES].iter_mut().enumerate() {
                *partial = s.fma(load(s, block, vector), load(s, &others[row][index], vector), *partial);
            }
        });
    }
    let mut sums = quad!(|row| in_halves::<S, true>(s, partials[row]));
    for (index, value) in zip(x.len() - rest.len().., rest) {
        sums = quad!(|row| sums[row] + value * rows[row][index]);
    }
    sums
}
