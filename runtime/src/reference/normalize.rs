//! Float operators that scale each row of the last axis.

use std::iter::zip;

use bytemuck::Pod;

use super::number::with_float;
use super::site::{Prepared, Site, simple};

pub(super) fn by_row<X: Pod, O: Pod>(
    site: &Site<'_>,
    row: impl Fn(&[X], &mut [O]) + Send + Sync + 'static,
) -> Prepared {
    let depth = site.x().depth();
    simple(move |x: &[X], out: &mut [O]| {
        zip(x.chunks_exact(depth), out.chunks_exact_mut(depth)).for_each(|(x, out)| row(x, out))
    })
}

pub(super) fn softmax(site: &Site<'_>, beta: f32) -> Prepared {
    with_float!(site, |wide| T => by_row(wide, move |x: &[T], out: &mut [T]| {
        let peak = x.iter().copied().fold(T::NEG_INFINITY, T::max);
        zip(&mut *out, x).for_each(|(out, x)| *out = ((x - peak) * T::from(beta)).exp());
        let sum: T = out.iter().sum();
        out.iter_mut().for_each(|out| *out /= sum);
    }))
}

pub(super) fn log_softmax(site: &Site<'_>) -> Prepared {
    with_float!(site, |wide| T => by_row(wide, |x: &[T], out: &mut [T]| {
        let peak = x.iter().copied().fold(T::NEG_INFINITY, T::max);
        let log_sum = x.iter().map(|x| (x - peak).exp()).sum::<T>().ln();
        zip(out, x).for_each(|(out, x)| *out = x - peak - log_sum);
    }))
}

pub(super) fn l2_normalize(site: &Site<'_>) -> Prepared {
    with_float!(site, |wide| T => by_row(wide, |x: &[T], out: &mut [T]| {
        let norm = x.iter().map(|x| x * x).sum::<T>().sqrt().max(1e-6);
        zip(out, x).for_each(|(out, x)| *out = x / norm);
    }))
}

pub(super) fn local_response_norm(site: &Site<'_>, radius: usize, [bias, alpha, beta]: [f32; 3]) -> Prepared {
    with_float!(site, |wide| T => by_row(wide, move |x: &[T], out: &mut [T]| {
        for (i, out) in out.iter_mut().enumerate() {
            let near = &x[i.saturating_sub(radius)..=i.saturating_add(radius).min(x.len() - 1)];
            let energy: T = near.iter().map(|x| x * x).sum();
            *out = x[i] * (T::from(bias) + T::from(alpha) * energy).powf(-T::from(beta));
        }
    }))
}
