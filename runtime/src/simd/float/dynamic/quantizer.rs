//! Rounds the input of a dynamic-range layer to int8, as the reference kernel does.

use std::iter::zip;

use crate::Isa;
use crate::reference::quantized::hybrid::Grid;
use crate::simd::vector::floats::{FloatSimd, low_bits};
use crate::simd::vector::reals::Reals;
use crate::simd::vector::{compiled, vectorized, with_simd};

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
            map(&values[done..], &mut stored[done..], move |value| low_bits(grid.steps(value) + grid.zero_point) as u8);
        }));
    }

    /// Gives each row of `length` values a grid of its own.
    pub fn rows(self, values: &[f32], length: usize, grids: &mut [Grid], stored: &mut [u8]) {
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
