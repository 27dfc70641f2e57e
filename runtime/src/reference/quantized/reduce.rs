//! Quantized sums, means, products and norms.

use std::iter::zip;

use xconv_ir::op::Reduction;
use xconv_ir::{DType, require};

use super::affine::{ACTIVATIONS, BYTES, SIGNED};
use super::{Affine, Multiplier};
use crate::reference::cast::widened;
use crate::reference::normalize::by_row;
use crate::reference::reduce::reduction_walk;
use crate::reference::site::{Prepared, Site, simple};

/// From the sum of the operand's steps to the result's steps. `divisor` is the count for a mean, and 1 for a sum.
pub(crate) fn multiplier(x: Affine, out: Affine, divisor: usize) -> Multiplier {
    let Multiplier { multiplier, shift } = Multiplier::new(x.steps_of(1.0, out));
    let divisor = divisor.max(1);
    let bits = (divisor.ilog2() as i32).min(32).min(31 + shift);
    Multiplier { multiplier: ((i64::from(multiplier) << bits) / divisor as i64) as i32, shift: shift - bits }
}

pub(in crate::reference) fn reduce(site: &Site<'_>, kind: Reduction, axes: &[usize]) -> Prepared {
    match kind {
        Reduction::Sum | Reduction::Mean => sum(site, axes, kind == Reduction::Mean),
        Reduction::Prod => product(site, axes),
        // The operand and the result share one scale, so the stored values can stand for the real ones.
        Reduction::Max | Reduction::Min => crate::reference::reduce::reduce(site, kind, axes),
        Reduction::Any | Reduction::All => Err(site.no_kernel()),
    }
}

fn sum(site: &Site<'_>, axes: &[usize], mean: bool) -> Prepared {
    let [x, out] = site.affines(ACTIVATIONS)?;
    let walk = reduction_walk(site, axes);
    let rescale = multiplier(x, out, if mean { site.x().len() / site.out().len() } else { 1 });
    let run = move |stored: &[i64], sums: &mut [i64]| {
        sums.fill(0);
        walk.elements(|[from, to]| sums[to] += stored[from] - i64::from(x.zero_point));
        sums.iter_mut().for_each(|sum| *sum = out.store(rescale.apply(*sum as i32)).into());
    };
    widened(site, |_| simple(run))
}

/// Each factor takes an equal share of the rescaling, which keeps the running product in range.
fn product(site: &Site<'_>, axes: &[usize]) -> Prepared {
    const UNSET: i64 = i64::MIN;
    let [x, out] = site.affines(SIGNED)?;
    let walk = reduction_walk(site, axes);
    let count = site.x().len() / site.out().len();
    require!(count > 0, "a quantized product needs at least one factor");
    let share = Multiplier::new(f64::from(x.scale) / f64::from(out.scale).powf(1.0 / count as f64));
    let run = move |stored: &[i64], products: &mut [i64]| {
        products.fill(UNSET);
        walk.elements(|[from, to]| {
            let steps = stored[from] - i64::from(x.zero_point);
            products[to] = if products[to] == UNSET { steps } else { share.apply_wide(products[to] * steps).into() };
        });
        products.iter_mut().for_each(|product| *product = out.store(share.apply_wide(*product)).into());
    };
    widened(site, |_| simple(run))
}

/// The result has a scale of 1/128, and its zero point in the middle.
pub(in crate::reference) fn l2_normalize(site: &Site<'_>) -> Prepared {
    let [x, out] = site.affines(BYTES)?;
    let signed = site.x().dtype == DType::I8;
    let out = Affine { zero_point: out.low + 128, ..out };
    let row = move |stored: &[i64], results: &mut [i64]| {
        let steps = stored.iter().map(|&stored| x.centred(stored as i32));
        let inverse = Multiplier::inverse_sqrt(steps.clone().fold(0, |sum, steps| (steps * steps).saturating_add(sum)));
        for (result, steps) in zip(results, steps) {
            *result =
                out.store(if signed { inverse.shifted(7).apply(steps) } else { inverse.apply(steps << 7) }).into();
        }
    };
    widened(site, |wide| by_row(wide, row))
}
