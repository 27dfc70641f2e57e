//! Quantized softmax and its logarithm.

use std::iter::zip;

use xconv_ir::{DType, require};

use super::affine::{ACTIVATIONS, BYTES};
use super::fixed::{exp, log, reciprocal, shift_right, times};
use super::table::Interpolated;
use super::{Affine, Multiplier};
use crate::reference::cast::widened;
use crate::reference::normalize::by_row;
use crate::reference::site::{Prepared, Site};

/// From steps below a row's peak to a Q5 exponent, and the most steps for which it fits.
fn exponent_scale(beta: f32, scale: f32) -> (Multiplier, i32) {
    let rescale = Multiplier::new((f64::from(beta) * f64::from(scale) * f64::from(1 << 26)).min(i32::MAX.into()));
    (rescale, (31 << 26) >> rescale.shift.clamp(0, 31))
}

/// The Q0 exponential of an 8-bit value, by its steps below the peak of its row.
pub(crate) fn exponentials(beta: f32, scale: f32) -> [i32; 256] {
    let (rescale, reach) = exponent_scale(beta.max(0.0), scale);
    std::array::from_fn(|below| if below as i32 <= reach { exp(rescale.apply(-(below as i32))) } else { 0 })
}

/// What an exponential adds to the Q12 sum of its row.
pub(crate) fn summand(exponential: i32) -> i32 {
    shift_right(exponential, 12)
}

/// Divides exponentials by their sum.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Normalizer {
    pub reciprocal: i32,
    /// May pass 31, for a long and flat row.
    pub right_shift: i32,
}

impl Normalizer {
    /// `sum` adds the row's [`summand`]s, and `bits` is the width of the result.
    pub fn new(sum: u64, bits: i32) -> Self {
        let (reciprocal, magnitude) = reciprocal(sum);
        Self { reciprocal, right_shift: magnitude - 19 + 31 - bits }
    }

    /// The share of `exponential`, in steps above the least stored value.
    pub fn apply(self, exponential: i32) -> i32 {
        shift_right(times(self.reciprocal, exponential), self.right_shift)
    }
}

/// The steps by which each value of a row lies below its peak.
fn below_peak(row: &[i64]) -> impl Iterator<Item = usize> + Clone {
    let peak = row.iter().copied().max().unwrap_or(0);
    row.iter().map(move |stored| (peak - stored) as usize)
}

fn sum_of(table: &[i32; 256], row: &[i64]) -> u64 {
    below_peak(row).map(|below| summand(table[below]) as u64).sum()
}

pub(in crate::reference) fn softmax(site: &Site<'_>, beta: f32) -> Prepared {
    let [x, out] = site.affines(ACTIVATIONS)?;
    require!(beta >= 0.0, "the beta of a quantized softmax must not be negative, found {beta}");
    if site.x().dtype == DType::I16 {
        return softmax_of_int16(site, x.scale * beta);
    }
    let table = exponentials(beta, x.scale);
    let bits = 8 * site.out().dtype.size() as i32;
    let out = Affine { zero_point: out.low, ..out };
    let row = move |stored: &[i64], results: &mut [i64]| {
        let normalizer = Normalizer::new(sum_of(&table, stored), bits);
        for (result, below) in zip(results, below_peak(stored)) {
            *result = out.store(normalizer.apply(table[below])).into();
        }
    };
    widened(site, |wide| by_row(wide, row))
}

/// Reads `exp` on `[-10, 0]` and `1 / (1 + x)` on `[0, 1]` from tables.
fn softmax_of_int16(site: &Site<'_>, scale: f32) -> Prepared {
    let step = |span: f64| span / 65535.0;
    let exponentials = Interpolated::in_f64((step(10.0), i16::MAX.into()), step(2.0), f64::exp);
    let reciprocals = Interpolated::in_f64((step(1.0), i16::MIN.into()), step(2.0), |x| 1.0 / (1.0 + x));
    let rescale = Multiplier::new(f64::from(scale) / step(10.0));
    let row = move |stored: &[i64], results: &mut [i64]| {
        for (result, below) in zip(&mut *results, below_peak(stored)) {
            *result = exponentials.at(rescale.apply(-(below as i32)).saturating_add(32767)).into();
        }
        let sum = results.iter().sum::<i64>().max(2);
        let bits = sum.ilog2();
        let mantissa = ((sum << 16) + (1 << bits >> 1)) >> bits;
        let inverse = i64::from(reciprocals.at(mantissa as i32 - (3 << 15)));
        results.iter_mut().for_each(|x| *x = ((*x * inverse + (1 << bits >> 1)) >> bits).clamp(0, i16::MAX.into()));
    };
    widened(site, |wide| by_row(wide, row))
}

/// The result has a scale of 1/16, and its zero point at the top.
pub(in crate::reference) fn log_softmax(site: &Site<'_>) -> Prepared {
    let [x, out] = site.affines(BYTES)?;
    let table = exponentials(1.0, x.scale);
    let (rescale, reach) = exponent_scale(1.0, x.scale);
    let out = Affine { zero_point: out.high, ..out };
    let row = move |stored: &[i64], results: &mut [i64]| {
        let log_sum = log(sum_of(&table, stored).min(i32::MAX as u64) as i32);
        for (result, below) in zip(results, below_peak(stored)) {
            let exponent = if below as i32 <= reach { rescale.apply(-(below as i32)) } else { i32::MIN };
            *result = out.store(shift_right(exponent.saturating_sub(log_sum), 22)).into();
        }
    };
    widened(site, |wide| by_row(wide, row))
}
