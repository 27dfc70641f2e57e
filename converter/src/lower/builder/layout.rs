//! Operators that only rearrange data, each added in its simplest form.

use xconv_ir::{Dim, Op, Result, Tensor, Type, ValueId, invalid, require};

use super::Builder;

/// The elements `start, start + step, …` that come before `end`, along one axis. A bound may be negative, counting
/// from the end; a missing one is the end that `step` starts from or runs to.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Span {
    pub start: Option<i64>,
    pub end: Option<i64>,
    pub step: i64,
}

impl Span {
    pub const ALL: Self = Self { start: None, end: None, step: 1 };

    pub fn range(start: usize, end: usize) -> Self {
        Self { start: Some(start as i64), end: Some(end as i64), step: 1 }
    }
}

pub(crate) fn inverse_permutation(permutation: &[usize]) -> Vec<usize> {
    let mut inverse: Vec<usize> = (0..permutation.len()).collect();
    inverse.sort_by_key(|&position| permutation[position]);
    inverse
}

impl Builder {
    /// At most one open size may be unknown to [`Self::size`].
    pub fn reshape(&self, x: ValueId, shape: &[Dim]) -> Result<ValueId> {
        if let Some(sizes) = sizes_with_wildcard(shape) {
            return self.op(Op::Reshape, &[x, self.ints(&sizes)?]);
        }
        let sizes = shape.iter().map(|&dim| self.size(dim).or_else(|_| self.int(-1)));
        self.op(Op::Reshape, &[x, self.pack(&sizes.collect::<Result<Vec<_>>>()?, 0)?])
    }

    pub fn reshape_fixed(&self, x: ValueId, shape: &[usize]) -> Result<ValueId> {
        self.op(Op::Reshape, &[x, self.ints(shape)?])
    }

    /// Inserts axes of size one, which have the positions `axes` in the result.
    pub fn expand_dims(&self, x: ValueId, axes: &[usize]) -> Result<ValueId> {
        let mut old = self.shape(x).into_iter();
        let size = |axis| if axes.contains(&axis) { Some(Dim::Fixed(1)) } else { old.next() };
        let shape: Option<Vec<Dim>> = (0..self.rank(x) + axes.len()).map(size).collect();
        self.reshape(x, &shape.ok_or_else(|| invalid!("cannot insert the axes {axes:?} into {}", self.ty(x)))?)
    }

    pub fn squeeze(&self, x: ValueId, axes: &[usize]) -> Result<ValueId> {
        let shape = self.shape(x);
        let is_unit = |&axis: &usize| shape.get(axis).is_some_and(|dim| dim.may_equal(Dim::Fixed(1)));
        require!(axes.iter().all(is_unit), "cannot remove the axes {axes:?} from {}", self.ty(x));
        let kept: Vec<Dim> = (0..shape.len()).filter(|axis| !axes.contains(axis)).map(|axis| shape[axis]).collect();
        self.reshape(x, &kept)
    }

    /// Prepends axes of size one, as broadcasting does.
    pub fn with_rank(&self, x: ValueId, rank: usize) -> Result<ValueId> {
        self.expand_dims(x, &(0..rank.saturating_sub(self.rank(x))).collect::<Vec<_>>())
    }

    pub fn transpose(&self, x: ValueId, permutation: &[usize]) -> Result<ValueId> {
        self.op(Op::Transpose { permutation: permutation.to_vec() }, &[x])
    }

    /// Moves one axis, and keeps the order of the others.
    pub fn move_axis(&self, x: ValueId, from: usize, to: usize) -> Result<ValueId> {
        require!(from.max(to) < self.rank(x), "{} has no axis {}", self.ty(x), from.max(to));
        let mut permutation: Vec<usize> = (0..self.rank(x)).filter(|&axis| axis != from).collect();
        permutation.insert(to, from);
        self.transpose(x, &permutation)
    }

    pub fn broadcast_to(&self, x: ValueId, shape: &[Dim]) -> Result<ValueId> {
        if self.shape(x) == shape { Ok(x) } else { self.op(Op::BroadcastTo, &[x, self.sizes(shape)?]) }
    }

    pub fn concat(&self, parts: &[ValueId], axis: usize) -> Result<ValueId> {
        self.op(Op::Concat { axis }, parts)
    }

    pub fn pack(&self, parts: &[ValueId], axis: usize) -> Result<ValueId> {
        self.op(Op::Pack { axis }, parts)
    }

    /// One span for each axis.
    pub fn slice(&self, x: ValueId, spans: &[Span]) -> Result<ValueId> {
        self.strided_slice(x, spans, 0)
    }

    pub fn slice_axis(&self, x: ValueId, axis: usize, span: Span) -> Result<ValueId> {
        self.slice(x, &self.only_on(x, axis, span)?)
    }

    /// The element at `position` along `axis`, without that axis.
    pub fn index(&self, x: ValueId, axis: usize, position: i64) -> Result<ValueId> {
        let span = Span { start: Some(position), end: Some(position.saturating_add(1)), step: 1 };
        self.strided_slice(x, &self.only_on(x, axis, span)?, 1 << axis)
    }

    fn only_on(&self, x: ValueId, axis: usize, span: Span) -> Result<Vec<Span>> {
        require!(axis < self.rank(x).min(32), "{} has no axis {axis}", self.ty(x));
        Ok((0..self.rank(x)).map(|other| if other == axis { span } else { Span::ALL }).collect())
    }

    fn strided_slice(&self, x: ValueId, spans: &[Span], shrink_mask: u32) -> Result<ValueId> {
        if spans.is_empty() && self.rank(x) == 0 {
            return Ok(x);
        }
        let mask = |bound: fn(&Span) -> Option<i64>| {
            spans.iter().rev().fold(0, |mask, span| mask << 1 | u32::from(bound(span).is_none()))
        };
        let vector = |bound: fn(&Span) -> Option<i64>| {
            let clamped = |span| bound(span).unwrap_or(0).clamp(-i64::from(i32::MAX), i32::MAX.into());
            self.ints(&spans.iter().map(clamped).collect::<Vec<_>>())
        };
        let op = Op::StridedSlice { begin_mask: mask(|span| span.start), end_mask: mask(|span| span.end), shrink_mask };
        self.op(op, &[x, vector(|span| span.start)?, vector(|span| span.end)?, vector(|span| Some(span.step))?])
    }

    /// Adds `[before, after]` elements on each axis: zeros, or the scalar `value`.
    pub fn pad(&self, x: ValueId, amounts: &[[usize; 2]], value: Option<ValueId>) -> Result<ValueId> {
        if amounts.iter().all(|&pair| pair == [0, 0]) {
            return Ok(x);
        }
        let paddings = self.reshape_fixed(self.ints(amounts.as_flattened())?, &[amounts.len(), 2])?;
        match value.filter(|&value| self.splat(value) != Some(0.0)) {
            Some(value) => self.op(Op::Pad, &[x, paddings, value]),
            None => self.op(Op::Pad, &[x, paddings]),
        }
    }

    /// A cheaper way to the one result of a rearrangement, which `infer` has accepted.
    pub(super) fn simpler_layout(&self, op: &Op, inputs: &[ValueId], types: &[Type]) -> Result<Option<ValueId>> {
        let (Some(&x), [result]) = (inputs.first(), types) else { return Ok(None) };
        let keeps_shape = || self.shape(x) == result.shape;
        let is_forward = |strides: Option<Tensor>| strides.is_some_and(|strides| strides.splat() == Some(1.0));
        Ok(match op {
            Op::Reshape | Op::BroadcastTo | Op::Tile | Op::Slice if keeps_shape() => Some(x),
            Op::StridedSlice { .. } if keeps_shape() && is_forward(self.tensor(inputs[3])) => Some(x),
            Op::Concat { .. } if inputs.len() == 1 => Some(x),
            Op::Split { .. } | Op::SplitSizes { .. } => Some(x),
            Op::Reshape => Some(self.simplest_reshape(x, inputs[1], result)?),
            Op::Transpose { permutation } => match self.producer(x) {
                Some(super::Producer { op: Op::Transpose { permutation: first }, inputs, .. }) => {
                    Some(self.transpose(inputs[0], &permutation.iter().map(|&axis| first[axis]).collect::<Vec<_>>())?)
                }
                _ => None,
            },
            _ => None,
        })
    }

    fn simplest_reshape(&self, mut x: ValueId, mut shape: ValueId, result: &Type) -> Result<ValueId> {
        if let Some(producer) = self.producer(x).filter(|producer| producer.op == Op::Reshape) {
            x = producer.inputs[0];
        }
        if self.shape(x) == result.shape {
            return Ok(x);
        }
        if let Some(sizes) = sizes_with_wildcard(&result.shape) {
            shape = self.ints(&sizes)?;
        }
        Ok(self.push_once(Op::Reshape, &[x, shape], vec![result.clone()])[0])
    }
}

/// The sizes with -1 for the open one, if that says as much as the shape does.
fn sizes_with_wildcard(shape: &[Dim]) -> Option<Vec<i64>> {
    let open = shape.iter().filter(|dim| dim.is_open()).count();
    let is_enough = open == 0 || open == 1 && !shape.contains(&Dim::Fixed(0));
    let size = |dim: &Dim| dim.fixed().map_or(-1, |size| i64::try_from(size).unwrap_or(i64::MAX));
    is_enough.then(|| shape.iter().map(size).collect())
}
