//! Rearrangements and shape arithmetic that do less than they seem to.

use xconv_ir::{DType, Dim, Op, PartialInt, ValueId};

use super::site::{Root, Site, is_unit};

/// A reshape that only puts back or takes out the axes of a reduction is its `keep_dims`.
pub(super) fn reduce_into_shape(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    let [reduced, _] = site.operands(root.value, Op::Reshape)?;
    let producer = site.producer(site.sole(reduced)?)?;
    let Op::Reduce { kind, axes, keep_dims } = producer.op else { return None };
    let other = site.op_at(producer.location, Op::Reduce { kind, axes, keep_dims: !keep_dims }, &producer.inputs)?;
    (site.shape(other) == site.shape(root.value)).then_some(other)
}

/// Reshapes merge with each other, and cost nothing in a run.
pub(super) fn only_reshapes(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    let x = *root.inputs.first()?;
    let keeps_order = match &root.op {
        Op::Reduce { axes, .. } => axes.iter().all(|&axis| is_unit(&site.shape(x)[axis])),
        Op::Pack { .. } => root.inputs.len() == 1,
        Op::Unpack { count, .. } => *count == 1,
        Op::StridedSlice { .. } if site.splat(root.inputs[3]) != Some(1.0) => false,
        Op::BroadcastTo | Op::StridedSlice { .. } => long_axes(site, x) == long_axes(site, root.value),
        _ => false,
    };
    keeps_order.then(|| reshaped_like(site, x, root))?
}

fn long_axes(site: &Site<'_>, value: ValueId) -> Vec<Dim> {
    site.shape(value).into_iter().filter(|dim| !is_unit(dim)).collect()
}

/// With two open sizes, a reshape would need operators to compute its shape.
fn reshaped_like(site: &Site<'_>, x: ValueId, root: &Root) -> Option<ValueId> {
    let shape = site.shape(root.value);
    (shape.iter().filter(|dim| dim.is_open()).count() < 2).then(|| site.reshape(x, &shape).ok())?
}

pub(super) fn transpose_of_unit_axes(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    let (Op::Transpose { permutation }, &[x]) = (&root.op, &root.inputs[..]) else { return None };
    let shape = site.shape(x);
    permutation.iter().filter(|&&axis| !is_unit(&shape[axis])).is_sorted().then(|| reshaped_like(site, x, root))?
}

pub(super) fn drop_empty_parts(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    let Op::Concat { axis } = root.op else { return None };
    let parts: Vec<ValueId> = root.inputs.iter().copied().filter(|&x| site.shape(x)[axis] != Dim::Fixed(0)).collect();
    (parts.len() < root.inputs.len()).then(|| site.concat(&parts, axis).ok())?
}

/// `pack(a, b)[1]` is `b`.
pub(super) fn element_of_joined(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    let Op::StridedSlice { begin_mask, shrink_mask: 1, .. } = root.op else { return None };
    let packed = site.producer_if(root.inputs[0], |op| *op == Op::Pack { axis: 0 })?;
    let position = *site.tensor(root.inputs[1]).filter(|_| begin_mask & 1 == 0)?.to_i64s().first()?;
    let part = packed.inputs[position.rem_euclid(packed.inputs.len() as i64) as usize];
    (site.rank(part) == 0).then_some(part)
}

/// However an open size was arrived at, it is read from the first tensor that has it, so that it is computed once.
pub(super) fn known_size(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    if site.dtype(root.value) != DType::I32 || site.rank(root.value) > 1 || matches!(root.op, Op::Shape { .. }) {
        return None;
    }
    let dim = |element: PartialInt| element.to_dim().filter(|_| element != PartialInt::Unknown);
    let dims = site.elements(root.value)?.into_iter().map(dim).collect::<Option<Vec<_>>>()?;
    match site.rank(root.value) {
        0 => site.size(dims[0]).ok(),
        // A vector of one is a reshape of the scalar, which another rule would make of it again.
        _ if dims.len() < 2 || matches!(root.op, Op::Unpack { .. } | Op::Split { .. } | Op::SplitSizes { .. }) => None,
        // Two operators on the vector are fewer than two on each of its sizes.
        _ if dims.iter().all(|dim| dim.is_open()) && !matches!(root.op, Op::Pack { .. } | Op::Concat { .. }) => None,
        _ => site.sizes(&dims).ok(),
    }
}
