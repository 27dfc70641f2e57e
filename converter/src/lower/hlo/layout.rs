//! Constants, and the operators that only move elements. Each has a dynamic form, whose sizes are an operand.

use xconv_ir::{DType, Dim, Op, Result, ValueId, invalid, require};

use super::shapes::{all_of, along, dims_of, other_axes, scalars_of};
use super::stated::{axes_attribute, declared_dtype, steps_attribute};
use crate::lower::builder::Span;
use crate::lower::quantized;
use crate::lower::walk::{Call, Row, Rule};
use crate::read::source::ElementType;

pub(super) const ROWS: &[Row] = &[
    ("constant", Rule::One(constant)),
    ("iota", Rule::One(|c| iota(c, &result_shape(c, 0)?))),
    ("dynamic_iota", Rule::One(|c| iota(c, &dims_of(c, c.input(0)?)?))),
    ("reshape dynamic_reshape", Rule::One(|c| c.reshape(c.input(0)?, &result_shape(c, 1)?))),
    ("broadcast_in_dim dynamic_broadcast_in_dim", Rule::One(broadcast_in_dim)),
    ("broadcast", Rule::One(broadcast)),
    ("transpose", Rule::One(|c| c.transpose(c.input(0)?, &axes_attribute(c, "permutation", c.rank(c.input(0)?))?))),
    ("reverse", Rule::One(reverse)),
    ("concatenate", Rule::One(|c| c.concat(&c.inputs()?, c.get("dimension")?))),
    ("slice", Rule::One(slice)),
    ("real_dynamic_slice", Rule::One(open_slice)),
    ("get_dimension_size", Rule::One(dimension_size)),
];

/// The sizes in the operand at `position` if there is one, and otherwise those that the result states.
fn result_shape(c: &Call<'_>, position: usize) -> Result<Vec<Dim>> {
    let stated = c.node.results.first().and_then(|result| result.ty.as_ref()?.shape.clone());
    if position < c.items.len() {
        let given = dims_of(c, c.input(position)?)?;
        let stated = stated.filter(|sizes| sizes.len() == given.len()).unwrap_or(vec![None; given.len()]);
        return Ok(given
            .into_iter()
            .zip(stated)
            .map(|(dim, size)| size.filter(|_| dim.is_open()).map_or(dim, Dim::Fixed))
            .collect());
    }
    let sizes = stated.and_then(|sizes| sizes.into_iter().map(|size| size.map(Dim::Fixed)).collect());
    sizes.ok_or_else(|| invalid!("its result must state every size"))
}

fn constant(c: &Call<'_>) -> Result<ValueId> {
    let stored = c.literal(c.get("value")?)?;
    match c.node.results.first().and_then(|result| result.ty.as_ref()).map(|ty| &ty.element) {
        Some(ElementType::Uniform { quantization, .. }) => quantized::real_values(c, stored, quantization),
        _ => Ok(stored),
    }
}

fn iota(c: &Call<'_>, shape: &[Dim]) -> Result<ValueId> {
    let axis: usize = c.get("iota_dimension")?;
    let length = *shape.get(axis).ok_or_else(|| invalid!("its result has no axis {axis}"))?;
    let steps = c.cast(c.iota(length)?, declared_dtype(c, 0)?.unwrap_or(DType::I32))?;
    c.broadcast_to(along(c, steps, axis, shape.len())?, shape)
}

fn broadcast_in_dim(c: &Call<'_>) -> Result<ValueId> {
    let (x, shape) = (c.input(0)?, result_shape(c, 1)?);
    let axes = axes_attribute(c, "broadcast_dimensions", shape.len())?;
    require!(axes.len() == c.rank(x), "its broadcast_dimensions do not fit {}", c.ty(x));
    let mut order: Vec<usize> = (0..axes.len()).collect();
    order.sort_by_key(|&axis| axes[axis]);
    // New axes in front come with the broadcast itself.
    let first = axes.iter().copied().min().unwrap_or(shape.len());
    let new: Vec<usize> =
        other_axes(shape.len(), &axes).into_iter().filter_map(|axis| axis.checked_sub(first)).collect();
    c.broadcast_to(c.expand_dims(c.transpose(x, &order)?, &new)?, &shape)
}

fn broadcast(c: &Call<'_>) -> Result<ValueId> {
    let (x, sizes): (_, Vec<usize>) = (c.input(0)?, c.get_or("broadcast_sizes", Vec::new())?);
    c.broadcast_to(x, &sizes.into_iter().map(Dim::Fixed).chain(c.shape(x)).collect::<Vec<_>>())
}

fn reverse(c: &Call<'_>) -> Result<ValueId> {
    let (x, shape) = (c.input(0)?, c.shape(c.input(0)?));
    let axes = axes_attribute(c, "dimensions", shape.len())?;
    match axes.iter().copied().filter(|&axis| shape[axis] != Dim::Fixed(1)).collect::<Vec<_>>()[..] {
        [axis] => c.op(Op::Reverse { axis }, &[x]),
        ref axes => {
            let span = |axis| Span { step: if axes.contains(&axis) { -1 } else { 1 }, ..Span::ALL };
            c.slice(x, &(0..shape.len()).map(span).collect::<Vec<_>>())
        }
    }
}

fn slice(c: &Call<'_>) -> Result<ValueId> {
    let (x, shape) = (c.input(0)?, c.shape(c.input(0)?));
    let [starts, ends] = ["start_indices", "limit_indices"].map(|name| c.get_or::<Vec<usize>>(name, Vec::new()));
    let (starts, ends, steps) = (starts?, ends?, steps_attribute(c, "strides", shape.len())?);
    let fits =
        |axis: usize| starts[axis] <= ends[axis] && ends[axis] <= shape[axis].fixed().unwrap_or(i32::MAX as usize);
    require!(
        [starts.len(), ends.len()] == [shape.len(); 2] && (0..shape.len()).all(fits),
        "its slice does not fit {}",
        c.ty(x)
    );
    let span = |axis: usize| Span { step: steps[axis] as i64, ..Span::range(starts[axis], ends[axis]) };
    c.slice(x, &(0..shape.len()).map(span).collect::<Vec<_>>())
}

fn open_slice(c: &Call<'_>) -> Result<ValueId> {
    let [x, starts, ends, steps] = c.operands()?;
    let (shape, steps) = (c.shape(x), c.known_ints(steps, "strides")?);
    let (first, last) = (scalars_of(c, starts)?, dims_of(c, ends)?);
    let fits = [first.len(), last.len(), steps.len()] == [shape.len(); 3] && steps.iter().all(|&step| step > 0);
    require!(fits, "its slice does not fit {}", c.ty(x));
    let span = |axis: usize| {
        let end = if last[axis] == shape[axis] { None } else { Some(last[axis].fixed()? as i64) };
        Some(Span { start: Some(c.splat(first[axis])? as i64), end, step: steps[axis] })
    };
    if let Some(spans) = (0..shape.len()).map(span).collect::<Option<Vec<_>>>() {
        return c.slice(x, &spans);
    }
    let size = |axis: usize| match c.splat(first[axis]) {
        Some(0.0) => Ok(last[axis]),
        _ => c.dim_of(c.sub(c.size(last[axis])?, first[axis])?),
    };
    let whole = c.op(Op::Slice, &[x, c.cast(starts, DType::I32)?, c.sizes(&all_of(0..shape.len(), size)?)?])?;
    c.slice(whole, &steps.iter().map(|&step| Span { step, ..Span::ALL }).collect::<Vec<_>>())
}

fn dimension_size(c: &Call<'_>) -> Result<ValueId> {
    let (x, axis): (_, usize) = (c.input(0)?, c.get("dimension")?);
    c.size(*c.shape(x).get(axis).ok_or_else(|| invalid!("{} has no axis {axis}", c.ty(x)))?)
}
