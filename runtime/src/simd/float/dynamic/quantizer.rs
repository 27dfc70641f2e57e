//! Rounds the input of a dynamic-range layer to int8, as the reference kernel does.

use std::iter::zip;
use std::ops::Range;

use bytemuck::{cast, cast_slice};

use crate::Isa;
use crate::reference::quantized::hybrid::Grid;
use crate::simd::vector::floats::{FloatSimd, low_bits};
use crate::simd::vector::reals::Reals;
use crate::simd::vector::{compiled, unroll, vectorized, with_simd};

/// Such rows fill the widest vector, and are too short to repay a call each.
const SHORT_ROWS: Range<usize> = 16..256;

#[derive(Clone, Copy)]
pub(super) struct Quantizer {
    pub isa: Isa,
    pub asymmetric: bool,
}

/// The grid that spans some values and zero.
#[derive(Clone, Copy)]
pub(super) struct Fit {
    pub grid: Grid,
    /// Whether each of the values is a small number of steps, and so none needs to be tested.
    is_finite: bool,
}

/// The least and the greatest of `values` and zero, by their `bits`.
///
/// As signed integers the greatest number has the greatest bits, and as unsigned ones the least number has. The
/// compiler vectorizes a search among integers, but not among floats.
#[inline(always)]
fn extremes(values: &[f32], bits: impl Fn(f32) -> u32) -> [f32; 2] {
    let mut least = (-0.0f32).to_bits();
    let mut most = 0;
    for &value in values {
        least = least.max(bits(value));
        most = most.max(bits(value).cast_signed());
    }
    [f32::from_bits(least), f32::from_bits(most.cast_unsigned())]
}

/// Stores the whole chunks of `values`, and returns how many values those are.
#[inline(always)]
fn store_finite<S: FloatSimd>(s: S, grid: Grid, values: &[f32], stored: &mut [u8]) -> usize {
    let lowest = s.splat(i32::from_ne_bytes([grid.low as i8 as u8; 4]));
    for (values, stored) in zip(values.chunks_exact(S::BYTES), stored.chunks_exact_mut(S::BYTES)) {
        let steps = (Reals::load(s, values) * grid.inverse + grid.zero_point).round();
        s.store(stored, s.unspread(s.max_bytes(s.saturate(steps, s.splat(0)), lowest)));
    }
    values.len() / S::BYTES * S::BYTES
}

/// The least and the greatest of zero and a row that fills a vector. It passes over NaN.
#[inline(always)]
fn row_extremes<S: FloatSimd>(s: S, row: &[f32]) -> [f32; 2] {
    let zero = s.broadcast(0.0);
    // The last vector may overlap the others.
    let last = cast(s.load(cast_slice(&row[row.len() - S::LANES..])));
    let mut peaks = [s.greater(s.sub_floats(zero, last), zero), s.greater(last, zero)];
    for values in row.chunks_exact(S::LANES) {
        let values = cast(s.load(cast_slice(values)));
        peaks = [s.greater(s.sub_floats(zero, values), peaks[0]), s.greater(values, peaks[1])];
    }
    unroll!(for round in 0..4 {
        if 1 << round < S::LANES {
            for peak in &mut peaks {
                *peak = s.greater(*peak, s.exchange(*peak, 1 << round));
            }
        }
    });
    let lanes: &[f32] = cast_slice(&peaks);
    [-lanes[0], lanes[S::LANES]]
}

/// [`Quantizer::rows`] for the pixels of an image. Each pass takes all the rows, so that their work overlaps.
#[inline(always)]
fn short_rows<S: FloatSimd>(
    s: S,
    asymmetric: bool,
    values: &[f32],
    length: usize,
    grids: &mut [Grid],
    stored: &mut [u8],
) {
    let grids = &mut grids[..values.len() / length];
    // The extremes wait in the grid's own place.
    for (grid, row) in zip(&mut *grids, values.chunks_exact(length)) {
        [grid.low, grid.scale] = row_extremes(s, row);
    }
    for grid in &mut *grids {
        *grid = Grid::new(grid.low, grid.scale, asymmetric);
    }
    for (start, &grid) in zip((0..).step_by(length), &*grids) {
        // A chunk may reach into the next rows, which are stored again in their turn.
        for at in (start..start + length).step_by(S::BYTES) {
            let Some(chunk) = values.get(at..at + S::BYTES) else {
                map(&values[at..start + length], &mut stored[at..], move |value| stored_value(grid, value));
                break;
            };
            let real = (Reals::load(s, chunk) * grid.inverse).zero_if_nan() + grid.zero_point;
            let bytes = s.saturate(real.within(grid.low, i8::MAX.into()).round(), s.splat(0));
            s.store(&mut stored[at..at + S::BYTES], s.unspread(bytes));
        }
    }
}

#[inline(always)]
fn stored_value(grid: Grid, value: f32) -> u8 {
    low_bits(grid.steps(value) + grid.zero_point) as u8
}

impl Quantizer {
    /// It passes over NaN.
    pub fn fit(self, values: &[f32]) -> Fit {
        let [least, most] = vectorized!(self.isa, extremes(values, f32::to_bits));
        if least.is_nan() || most.is_nan() {
            let [least, most] = extremes(values, |value| if value.is_nan() { 0 } else { value.to_bits() });
            return Fit { grid: Grid::new(least, most, self.asymmetric), is_finite: false };
        }
        let grid = Grid::new(least, most, self.asymmetric);
        Fit { grid, is_finite: [least, most, grid.inverse].iter().all(|number| number.is_finite()) }
    }

    pub fn store(self, Fit { grid, is_finite }: Fit, values: &[f32], stored: &mut [u8]) {
        with_simd!(self.isa, s => compiled!(s, {
            let done = if is_finite { store_finite(s, grid, values, stored) } else { 0 };
            map(&values[done..], &mut stored[done..], move |value| stored_value(grid, value));
        }));
    }

    /// Gives each row of `length` values a grid of its own.
    pub fn rows(self, values: &[f32], length: usize, grids: &mut [Grid], stored: &mut [u8]) {
        if SHORT_ROWS.contains(&length) {
            return with_simd!(self.isa, s => compiled!(s, short_rows(s, self.asymmetric, values, length, grids, stored)));
        }
        for (row, (grid, stored)) in zip(values.chunks(length), zip(grids, stored.chunks_mut(length))) {
            let fit = self.fit(row);
            self.store(fit, row, stored);
            *grid = fit.grid;
        }
    }

    pub fn steps(self, grid: Grid, values: &[f32], steps: &mut [f32]) {
        vectorized!(self.isa, map(values, steps, move |value| grid.steps(value)));
    }
}

#[inline(always)]
fn map<T>(values: &[f32], results: &mut [T], function: impl Fn(f32) -> T) {
    for (result, &value) in zip(results, values) {
        *result = function(value);
    }
}
