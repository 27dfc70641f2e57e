//! Rules for operators that rearrange, join, pad or repeat elements.

use super::Operand;
use super::dims::{difference, divide, may_fit, sum, unify, unify_shapes};
use super::operand::{WithOptional, to_size};
use crate::{Dim, PartialInt, Result, Type, invalid, require};

pub(super) fn reshape([x, shape]: [Operand<'_>; 2]) -> Result<Type> {
    let ints = shape.vector("shape")?;
    let wildcard = PartialInt::Known(-1);
    require!(ints.iter().filter(|&&int| int == wildcard).count() <= 1, "only one size may be -1");
    let size = |&int: &PartialInt| if int == wildcard { Ok(Dim::open()) } else { to_size(int, "sizes") };
    let mut dims = ints.iter().map(size).collect::<Result<Vec<Dim>>>()?;

    // The element count settles a -1, and likewise a size that is the only open one.
    let mut open = (0..dims.len()).filter(|&axis| dims[axis].is_open());
    let lone_open = open.next().filter(|_| open.next().is_none() && !dims.contains(&Dim::Fixed(0)));
    let lone_unknown = || ints.iter().position(|&int| int == PartialInt::Unknown).filter(|_| !dims.contains(&0.into()));
    if let Some(axis) = ints.iter().position(|&int| int == wildcard).or(lone_open).or_else(lone_unknown) {
        let given = dims.remove(axis);
        let settled = remaining_size(x.shape(), &dims)?;
        let keeps_symbol = matches!(ints[axis], PartialInt::Size(_)) && settled.is_open();
        dims.insert(axis, if keeps_symbol { given } else { settled });
    } else {
        unify(Dim::product(x.shape()), Dim::product(&dims), "element counts")?;
    }
    Ok(x.shaped(dims))
}

/// The size that `others` leave of a shape. Where both are empty, the sizes that are not zero settle it.
fn remaining_size(shape: &[Dim], others: &[Dim]) -> Result<Dim> {
    let zero = Dim::Fixed(0);
    if !shape.contains(&zero) || !others.contains(&zero) {
        return divide(shape, others);
    }
    let [above, below] = [shape, others].map(|dims| Vec::from_iter(dims.iter().copied().filter(|&dim| dim != zero)));
    divide(&above, &below)
}

pub(super) fn transpose(permutation: &[usize], x: Operand<'_>) -> Result<Type> {
    let is_permutation = permutation.len() == x.rank() && (0..x.rank()).all(|axis| permutation.contains(&axis));
    require!(is_permutation, "{permutation:?} is not a permutation of the axes");
    Ok(x.shaped(permutation.iter().map(|&axis| x.shape()[axis]).collect()))
}

fn first_of_one_type<'a>(operands: &[Operand<'a>]) -> Result<Operand<'a>> {
    let first = *operands.first().ok_or_else(|| invalid!("expected at least one operand"))?;
    require!(operands.iter().all(|x| x.dtype() == first.dtype()), "the element types differ");
    require!(operands.iter().all(|x| x.is_quantized() == first.is_quantized()), "only some operands are quantized");
    Ok(first)
}

pub(super) fn concat(axis: usize, operands: &[Operand<'_>]) -> Result<Type> {
    let first = first_of_one_type(operands)?;
    let mut shape = first.shape().to_vec();
    let mut total = first.dim(axis)?;
    for x in &operands[1..] {
        shape[axis] = x.dim(axis)?;
        total = sum(total, shape[axis]);
        shape = unify_shapes(&shape, x.shape(), "shapes")?;
    }
    shape[axis] = total;
    Ok(first.shaped(shape))
}

pub(super) fn pack(axis: usize, operands: &[Operand<'_>]) -> Result<Type> {
    let first = first_of_one_type(operands)?;
    let mut shape =
        operands.iter().try_fold(first.shape().to_vec(), |shape, x| unify_shapes(&shape, x.shape(), "shapes"))?;
    require!(axis <= shape.len(), "the result has no axis {axis}");
    shape.insert(axis, operands.len().into());
    Ok(first.shaped(shape))
}

fn padded(shape: &[Dim], paddings: &[[Dim; 2]]) -> Vec<Dim> {
    shape.iter().zip(paddings).map(|(&dim, &[before, after])| sum(dim, sum(before, after))).collect()
}

pub(super) fn pad(([x, paddings], value): WithOptional<'_, 2>) -> Result<Type> {
    value.map_or(Ok(()), |value| value.require_single(x.dtype(), "padding value"))?;
    Ok(x.shaped(padded(x.shape(), &paddings.size_pairs(x.rank(), "paddings")?)))
}

pub(super) fn mirror_pad(symmetric: bool, [x, paddings]: [Operand<'_>; 2]) -> Result<Type> {
    let paddings = paddings.size_pairs(x.rank(), "paddings")?;
    for (&dim, &amount) in x.shape().iter().zip(&paddings).flat_map(|(dim, pair)| pair.iter().map(move |n| (dim, n))) {
        let fits = amount == Dim::Fixed(0) || may_fit(sum(amount, usize::from(!symmetric).into()), dim);
        require!(fits, "a size of {dim} is too small to mirror {amount} elements");
    }
    Ok(x.shaped(padded(x.shape(), &paddings)))
}

pub(super) fn tile([x, multiples]: [Operand<'_>; 2]) -> Result<Type> {
    let multiples = multiples.ints(&[x.rank()], "multiples")?;
    let sizes = x.shape().iter().zip(multiples).map(|(dim, multiple)| Ok(dim.times(to_size(multiple, "multiples")?)));
    Ok(x.shaped(sizes.collect::<Result<_>>()?))
}

pub(super) fn broadcast_to([x, shape]: [Operand<'_>; 2]) -> Result<Type> {
    let mut shape = shape.sizes("shape")?;
    require!(x.rank() <= shape.len(), "the shape has too few axes");
    for (target, &dim) in shape.iter_mut().rev().zip(x.shape().iter().rev()) {
        if dim.fixed().is_some_and(|size| size != 1) {
            *target = unify(dim, *target, "old and new sizes")?;
        }
    }
    Ok(x.shaped(shape))
}

pub(super) fn fill([shape, value]: [Operand<'_>; 2]) -> Result<Type> {
    value.require_single(value.dtype(), "value")?;
    Ok(value.shaped(shape.sizes("shape")?))
}

pub(super) fn depth_to_space(block: usize, x: Operand<'_>) -> Result<Type> {
    let ([batch, height, width, depth], block) = (x.dims("input")?, Dim::Fixed(block));
    Ok(x.shaped(vec![batch, height.times(block), width.times(block), divide(&[depth], &[block, block])?]))
}

pub(super) fn space_to_depth(block: usize, x: Operand<'_>) -> Result<Type> {
    let ([batch, height, width, depth], block) = (x.dims("input")?, Dim::Fixed(block));
    let (height, width) = (divide(&[height], &[block])?, divide(&[width], &[block])?);
    Ok(x.shaped(vec![batch, height, width, Dim::product(&[depth, block, block])]))
}

fn blocks_and_margins([x, blocks, margins]: [Operand<'_>; 3]) -> Result<(Vec<Dim>, Vec<[Dim; 2]>)> {
    let blocks = blocks.sizes("block shape")?;
    require!(blocks.len() < x.rank(), "the block shape has too many axes");
    let margins = margins.size_pairs(blocks.len(), "paddings or crops")?;
    Ok((blocks, margins))
}

pub(super) fn space_to_batch(operands: [Operand<'_>; 3]) -> Result<Type> {
    let (blocks, paddings) = blocks_and_margins(operands)?;
    let mut ty = operands[0].plain_type();
    ty.shape[0] = ty.shape[0].times(Dim::product(&blocks));
    for (axis, size) in padded(&ty.shape[1..], &paddings).into_iter().enumerate() {
        ty.shape[axis + 1] = divide(&[size], &[blocks[axis]])?;
    }
    Ok(ty)
}

pub(super) fn batch_to_space(operands: [Operand<'_>; 3]) -> Result<Type> {
    let (blocks, crops) = blocks_and_margins(operands)?;
    let mut ty = operands[0].plain_type();
    ty.shape[0] = divide(&ty.shape[..1], &blocks)?;
    for ((dim, block), [before, after]) in ty.shape[1..].iter_mut().zip(blocks).zip(crops) {
        *dim = difference(dim.times(block), sum(before, after))?;
    }
    Ok(ty)
}
