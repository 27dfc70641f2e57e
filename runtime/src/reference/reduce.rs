//! Reductions, running sums and rankings.

use std::cmp::Ordering;

use xconv_ir::op::{Extreme, Reduction};
use xconv_ir::{DType, Element, with_element};

use super::number::{Number, with_number};
use super::site::{Prepared, Site, general, scratch_size, simple, take_scratch, view, view_mut};
use super::walk::Walk;

/// The two loops of a reduction.
pub(super) struct Combiner<T> {
    /// Combines a row into a row of results.
    pub rows: fn(&mut [T], &[T]),
    /// Combines a row into one result.
    fold: fn(T, &[T]) -> T,
}

pub(super) fn combiner<T: Number>(kind: Reduction) -> Combiner<T> {
    macro_rules! loops {
        ($function:path) => {
            Combiner {
                rows: |out, row| out.iter_mut().zip(row).for_each(|(out, &x)| *out = $function(*out, x)),
                fold: |start, row| fold_in_lanes(start, row, $function),
            }
        };
    }
    match kind {
        Reduction::Sum | Reduction::Mean => loops!(T::plus),
        Reduction::Prod => loops!(T::times),
        Reduction::Max | Reduction::Any => loops!(T::greatest),
        Reduction::Min | Reduction::All => loops!(T::least),
    }
}

/// Independent partial results vectorize, and lose less precision than one long chain.
fn fold_in_lanes<T: Copy>(start: T, row: &[T], function: impl Fn(T, T) -> T) -> T {
    let (blocks, rest) = row.as_chunks::<8>();
    let lanes = blocks.iter().copied().reduce(|a, b| std::array::from_fn(|lane| function(a[lane], b[lane])));
    lanes.iter().flatten().chain(rest).fold(start, |result, &x| function(result, x))
}

/// The reduction of no elements of `dtype`, in its working type.
pub(super) fn identity<T: Number>(kind: Reduction, dtype: DType) -> T {
    let extreme = |infinity: f64| match dtype {
        DType::Bool => T::from_i64((infinity > 0.0).into()),
        _ if dtype.is_float() => T::from_f64(infinity),
        _ => T::from_i64(with_element!(dtype, E => {
            Element::to_i64(<E as Element>::from_f64(infinity))
        })),
    };
    match kind {
        Reduction::Sum | Reduction::Mean | Reduction::Any => T::ZERO,
        Reduction::Prod | Reduction::All => T::ONE,
        Reduction::Max => extreme(f64::NEG_INFINITY),
        Reduction::Min => extreme(f64::INFINITY),
    }
}

/// Visits the operand in order, with the offset of each element's result.
pub(super) fn reduction_walk(site: &Site<'_>, axes: &[usize]) -> Walk<2> {
    let shape = &site.x().shape;
    let kept: Vec<usize> =
        shape.iter().enumerate().map(|(i, &size)| if axes.contains(&i) { 1 } else { size }).collect();
    Walk::broadcast(shape, [shape, &kept])
}

pub(super) fn reduce(site: &Site<'_>, kind: Reduction, axes: &[usize]) -> Prepared {
    fn build<T: Number>(site: &Site<'_>, kind: Reduction, axes: &[usize], start: T) -> Prepared {
        let walk = reduction_walk(site, axes);
        let combine = combiner::<T>(kind);
        let count = T::from_i64((site.x().len() / site.out().len()) as i64);
        simple(move |x: &[T], out: &mut [T]| {
            out.fill(start);
            let size = walk.row.size;
            walk.rows([0; 2], &mut |[from, to]| match walk.row.strides[1] {
                0 => out[to] = (combine.fold)(out[to], &x[from..][..size]),
                _ => (combine.rows)(&mut out[to..][..size], &x[from..][..size]),
            });
            if kind == Reduction::Mean {
                out.iter_mut().for_each(|sum| *sum = sum.over(count));
            }
        })
    }
    with_number!(site, |wide| T => build::<T>(wide, kind, axes, identity(kind, site.x().dtype)))
}

pub(super) fn arg_reduce(site: &Site<'_>, extreme: Extreme, axis: usize) -> Prepared {
    fn build<T: Number>([_, size, inner]: [usize; 3], better: Ordering) -> Prepared {
        simple(move |x: &[T], out: &mut [i64]| {
            for (index, out) in out.iter_mut().enumerate() {
                let at = |step: usize| x[(index / inner * size + step) * inner + index % inner];
                let keep = |best, step| if at(step).partial_cmp(&at(best)) == Some(better) { step } else { best };
                *out = (1..size).fold(0, keep) as i64;
            }
        })
    }
    let better = if extreme == Extreme::Max { Ordering::Greater } else { Ordering::Less };
    with_number!(site, |wide| T => build::<T>(wide.x().around(axis), better))
}

pub(super) fn cumsum(site: &Site<'_>, axis: usize, exclusive: bool, reverse: bool) -> Prepared {
    fn build<T: Number>([_, size, inner]: [usize; 3], exclusive: bool, reverse: bool) -> Prepared {
        simple(move |x: &[T], out: &mut [T]| {
            for (x, out) in x.chunks_exact(size * inner).zip(out.chunks_exact_mut(size * inner)) {
                for lane in 0..inner {
                    let mut sum = T::ZERO;
                    for step in 0..size {
                        let at = lane + inner * if reverse { size - 1 - step } else { step };
                        let before = sum;
                        sum = sum.plus(x[at]);
                        out[at] = if exclusive { before } else { sum };
                    }
                }
            }
        })
    }
    with_number!(site, |wide| T => build::<T>(wide.x().around(axis), exclusive, reverse))
}

/// A total order with NaN above every number, since sorting may panic on anything less.
pub(super) fn rank<T: Number>(a: T, b: T) -> Ordering {
    a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
}

pub(super) fn top_k(site: &Site<'_>) -> Prepared {
    /// Not generic, so that the sorting code is compiled once.
    fn sort_first(order: &mut [usize], k: usize, compare: &dyn Fn(usize, usize) -> Ordering) {
        let descending = |a: &usize, b: &usize| compare(*b, *a).then(a.cmp(b));
        order.iter_mut().enumerate().for_each(|(index, slot)| *slot = index);
        order.select_nth_unstable_by(k - 1, descending).0.sort_unstable_by(descending);
    }
    fn build<T: Number>(size: usize, k: usize) -> Prepared {
        general(scratch_size::<usize>(size), move |mut buffers| {
            let order = take_scratch::<usize>(&mut buffers.scratch, size);
            for (row, x) in view::<T>(buffers.inputs[0]).chunks_exact(size).enumerate() {
                sort_first(order, k, &|a, b| rank(x[a], x[b]));
                for (place, &index) in order[..k].iter().enumerate() {
                    view_mut::<T>(buffers.outputs[0])[row * k + place] = x[index];
                    view_mut::<i64>(buffers.outputs[1])[row * k + place] = index as i64;
                }
            }
            Ok(())
        })
    }
    with_number!(site, |wide| T => build::<T>(wide.x().depth(), wide.out().depth()))
}
