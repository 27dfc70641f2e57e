//! `sort` and top-k, through TFLite's `TOPK_V2`, whose ties keep their order.

use xconv_ir::op::{Comparison, Reduction, Unary};
use xconv_ir::{DType, Op, Result, ValueId, require, unsupported};

use super::body::Body;
use super::meaning::{Collation, SortKey, sort_keys};
use super::pointwise::total_order_key;
use super::shapes::{all_of, along, is_iota};
use super::stated::watches_nan;
use crate::lower::builder::Builder;
use crate::lower::compose::math;
use crate::lower::walk::{Call, resolve_axis};

/// The longest axis that is sorted by comparing every pair of its elements.
const LONGEST_BY_PAIRS: usize = 2048;

pub(super) fn sort(c: &Call<'_>) -> Result<Vec<ValueId>> {
    c.ignore(&["is_stable"]);
    let (operands, first) = (c.inputs()?, c.ty(c.input(0)?));
    let (axis, last) = (resolve_axis(c.get("dimension")?, first.rank())?, first.rank().saturating_sub(1));
    let is_alike = |&x: &ValueId| xconv_ir::Type::new(first.dtype, c.shape(x)).may_equal(&first);
    require!(operands.iter().all(is_alike), "its operands must have one shape");
    let comparator = Body::comparator(c, 0, &operands.iter().map(|&x| c.dtype(x)).collect::<Vec<_>>())?;
    if first.element_count() == Some(0) {
        return Ok(operands);
    }
    let rows = all_of(&operands, |&x| c.move_axis(x, axis, last))?;
    let keys = match sort_keys(&comparator) {
        Some(keys) => all_of(keys, |key| descending_key(c, rows[key.lane], key))?,
        None => vec![followers(c, &comparator, &rows)?],
    };
    // Stable sorts, from the least significant key up.
    let mut order: Option<ValueId> = None;
    let reordered = |x: ValueId, order: Option<ValueId>| match order {
        Some(order) if is_iota(c, x, last) => c.cast(order, c.dtype(x)),
        Some(order) => c.op(Op::Gather { axis: last, batch_dims: last }, &[x, order]),
        None => Ok(x),
    };
    let mut sorted_key = None;
    for &key in keys.iter().rev() {
        let top = c.node(Op::TopK, &[reordered(key, order)?, c.size(first.shape[axis])?], Vec::new())?;
        order = Some(order.map_or(Ok(top[1]), |order| reordered(order, Some(top[1])))?);
        sorted_key = Some((key, top[0]));
    }
    all_of(rows, |x| {
        let sorted = sorted_key.filter(|&(key, _)| key == x).map_or_else(|| reordered(x, order), |(_, top)| Ok(top))?;
        c.move_axis(sorted, last, axis)
    })
}

/// Values whose descending order is the order that `key` gives `x`.
fn descending_key(c: &Call<'_>, x: ValueId, key: SortKey) -> Result<ValueId> {
    let ascending = match (c.dtype(x), key.collation) {
        (DType::F32, Collation::Total) if watches_nan(c, x) => total_order_key(c, x)?,
        (DType::F32, nan @ (Collation::NanGreatest | Collation::NanLeast)) if watches_nan(c, x) => {
            // From sign and size to two's complement, in which both zeros are 0.
            let bits = c.op(Op::Bitcast { to: DType::I32 }, &[x])?;
            let signed = c.select(c.binary(Comparison::Less, bits, 0.0)?, c.sub(f64::from(i32::MIN), bits)?, bits)?;
            let end = if nan == Collation::NanGreatest { i32::MAX } else { i32::MIN };
            c.select(math::is_nan(c, x)?, f64::from(end), signed)?
        }
        _ => comparable(c, x)?,
    };
    if key.descending { Ok(ascending) } else { reversed(c, ascending) }
}

/// The same order in float32, int32 or int64.
fn comparable(b: &Builder, x: ValueId) -> Result<ValueId> {
    match b.dtype(x) {
        DType::F32 | DType::I64 => Ok(x),
        DType::U32 => b.cast(x, DType::I64),
        DType::U64 => b.add(b.op(Op::Bitcast { to: DType::I64 }, &[x])?, i64::MIN as f64),
        _ => b.cast(x, DType::I32),
    }
}

/// Turns the order round. Negating the least integer would overflow.
fn reversed(b: &Builder, x: ValueId) -> Result<ValueId> {
    if b.dtype(x).is_float() { b.op(Unary::Neg, &[x]) } else { b.sub(-1.0, x) }
}

/// For each element, how many of its row the comparator puts after it.
fn followers(b: &Builder, comparator: &Body, rows: &[ValueId]) -> Result<ValueId> {
    let rank = b.rank(rows[0]);
    let length = b.shape(rows[0])[rank - 1];
    if length.fixed().is_none_or(|length| length > LONGEST_BY_PAIRS) {
        return Err(unsupported!(
            "its comparator is no plain order of its operands, so every pair must be compared; that needs a fixed \
             length of at most {LONGEST_BY_PAIRS}, not {length}"
        ));
    }
    let spread = |axis: usize| all_of(rows, |&x| b.expand_dims(x, &[axis]));
    let (own, other) = (spread(rank)?, spread(rank - 1)?);
    let (before, after) = (comparator.combine(b, &own, &other)?[0], comparator.combine(b, &other, &own)?[0]);
    let position = |axis| along(b, b.iota(length)?, axis, 2);
    let is_earlier = b.binary(Comparison::Less, position(0)?, position(1)?)?;
    let precedes = b.select(b.binary(Comparison::Equal, before, after)?, is_earlier, before)?;
    b.reduce(Reduction::Sum, b.cast(precedes, DType::I32)?, &[rank], false)
}

/// The `count` greatest or least elements along the last axis, and their int32 positions.
pub(super) fn top_k(c: &Call<'_>, x: ValueId, count: ValueId, greatest: bool) -> Result<Vec<ValueId>> {
    if greatest && c.dtype(x) != DType::Bool {
        return c.node(Op::TopK, &[x, count], Vec::new());
    }
    let key = descending_key(c, x, SortKey { lane: 0, collation: Collation::Numeric, descending: greatest })?;
    let (positions, last) = (c.node(Op::TopK, &[key, count], Vec::new())?[1], c.rank(x) - 1);
    Ok(vec![c.op(Op::Gather { axis: last, batch_dims: last }, &[x, positions])?, positions])
}

/// `ApproxTopK`, whose exact answer is one of those that it may give. The operands are values and their labels.
pub(super) fn approximate_top_k(
    c: &Call<'_>,
    [x, labels]: [ValueId; 2],
    axis: i64,
    count: ValueId,
) -> Result<Vec<ValueId>> {
    let (axis, last) = (resolve_axis(axis, c.rank(x))?, c.rank(x) - 1);
    let keys = sort_keys(&Body::comparator(c, 0, &[c.dtype(x), c.dtype(labels)])?);
    let Some(&[SortKey { lane: 0, descending, .. }]) = keys.as_deref() else {
        return Err(unsupported!("its comparator must order the values alone"));
    };
    let [values, positions] = top_k(c, c.move_axis(x, axis, last)?, count, descending)?[..] else { unreachable!() };
    let labels = match is_iota(c, labels, axis) {
        true => c.cast(positions, c.dtype(labels))?,
        false => c.op(Op::Gather { axis: last, batch_dims: last }, &[c.move_axis(labels, axis, last)?, positions])?,
    };
    all_of([values, labels], |result| c.move_axis(result, last, axis))
}
