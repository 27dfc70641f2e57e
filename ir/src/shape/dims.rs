//! Arithmetic on dimensions that may be open.

use crate::op::Padding;
use crate::{Dim, OpenDim, Result, invalid, require};

/// The shape that NumPy's broadcasting gives two shapes.
pub fn broadcast(a: &[Dim], b: &[Dim]) -> Result<Vec<Dim>> {
    let rank = a.len().max(b.len());
    let at = |shape: &[Dim], axis: usize| (axis + shape.len()).checked_sub(rank).map_or(Dim::Fixed(1), |i| shape[i]);
    (0..rank)
        .map(|axis| match (at(a, axis), at(b, axis)) {
            (a, b) if a == b => Ok(a),
            (Dim::Fixed(1), other) | (other, Dim::Fixed(1)) => Ok(other),
            (Dim::Open(_), Dim::Open(_)) => Ok(Dim::open()),
            (Dim::Open(_), fixed) | (fixed, Dim::Open(_)) => Ok(fixed),
            (a, b) => Err(invalid!("the sizes {a} and {b} do not broadcast")),
        })
        .collect()
}

/// How many elements a window of `taps` covers, gaps included.
pub fn window_span(taps: usize, dilation: usize) -> usize {
    taps.saturating_sub(1).saturating_mul(dilation).saturating_add(1)
}

/// The number of positions that a window covering `span` elements takes along an axis of `size`.
pub fn convolved_size(size: Dim, span: usize, stride: usize, padding: Padding) -> Result<Dim> {
    require!(stride > 0 && span > 0, "a stride or window is zero");
    require!(i32::try_from(stride.max(span)).is_ok(), "a stride or window is too large");
    let covered = if padding == Padding::Same { 1 } else { span };
    match size {
        Dim::Fixed(size) => match size.saturating_add(stride).checked_sub(covered) {
            Some(reach) => Ok(Dim::Fixed(reach / stride)),
            None => Err(invalid!("a window of {span} does not fit a size of {size}")),
        },
        Dim::Open(_) if covered <= stride => Ok(Dim::quotient(&[size], &[stride.into()]).unwrap_or_else(Dim::open)),
        Dim::Open(_) => Ok(Dim::open()),
    }
}

/// The better known of two sizes that must be equal.
pub(super) fn unify(a: Dim, b: Dim, what: &str) -> Result<Dim> {
    require!(a.may_equal(b), "the {what} differ: {a} and {b}");
    Ok(if a.is_open() && !b.is_open() { b } else { a })
}

pub(super) fn unify_shapes(a: &[Dim], b: &[Dim], what: &str) -> Result<Vec<Dim>> {
    require!(a.len() == b.len(), "the {what} differ in rank");
    a.iter().zip(b).map(|(&a, &b)| unify(a, b, what)).collect()
}

/// Saturates, as [`Dim::times`] does.
pub(super) fn sum(a: Dim, b: Dim) -> Dim {
    match (a, b) {
        (Dim::Fixed(a), Dim::Fixed(b)) => Dim::Fixed(a.saturating_add(b)),
        (Dim::Fixed(0), other) | (other, Dim::Fixed(0)) => other,
        (Dim::Open(a), Dim::Open(b)) if a.symbol == b.symbol => {
            a.factor.checked_add(b.factor).map_or_else(Dim::open, |factor| Dim::Open(OpenDim { factor, ..a }))
        }
        _ => Dim::open(),
    }
}

pub(super) fn difference(whole: Dim, part: Dim) -> Result<Dim> {
    require!(may_fit(part, whole), "{part} elements reach past a size of {whole}");
    Ok(match (whole, part) {
        (Dim::Fixed(whole), Dim::Fixed(part)) => Dim::Fixed(whole - part),
        (_, Dim::Fixed(0)) => whole,
        _ => Dim::open(),
    })
}

pub(super) fn may_fit(part: Dim, whole: Dim) -> bool {
    part.fixed().zip(whole.fixed()).is_none_or(|(part, whole)| part <= whole)
}

/// The product of `above` over the product of `below`, which must divide it.
pub(super) fn divide(above: &[Dim], below: &[Dim]) -> Result<Dim> {
    let (dividend, divisor) = (Dim::product(above), Dim::product(below));
    let undecided = (dividend.is_open() || divisor.is_open()) && divisor != Dim::Fixed(0);
    Dim::quotient(above, below)
        .or_else(|| undecided.then(Dim::open))
        .ok_or_else(|| invalid!("{dividend} is not a multiple of {divisor}"))
}
