//! Operators that only move elements, each described as a few strided copies.

use bytemuck::Pod;
use xconv_ir::shape::AxisSlice;
use xconv_ir::{Result, invalid, require};

use super::site::{Prepared, Site, checked, general, simple, view, view_mut, volume, with_width};
use super::walk::{StridedCopy, broadcast_strides, strides};

/// One copy from an operand to a result.
struct Move {
    input: usize,
    output: usize,
    start: [usize; 2],
    copy: StridedCopy,
}

impl Move {
    fn new(copy: StridedCopy, start: [usize; 2]) -> Self {
        Self { input: 0, output: 0, start, copy }
    }
}

/// What the result holds where no copy writes.
#[derive(Clone, Copy)]
enum Background {
    Covered,
    Zero,
    Operand(usize),
}

fn moves(site: &Site<'_>, background: Background, moves: Vec<Move>) -> Prepared {
    fn build<T: Pod + Send + Sync>(zero: T, background: Background, moves: Vec<Move>) -> Prepared {
        general(0, move |buffers| {
            match background {
                Background::Covered => {}
                Background::Zero => view_mut(buffers.outputs[0]).fill(zero),
                Background::Operand(index) => view_mut(buffers.outputs[0]).fill(view::<T>(buffers.inputs[index])[0]),
            }
            for Move { input, output, start, copy } in &moves {
                copy.run::<T>(view(buffers.inputs[*input]), view_mut(buffers.outputs[*output]), *start);
            }
            Ok(())
        })
    }
    with_width!(site.out().dtype, T => build::<T>(bytemuck::pod_read_unaligned(&site.out().zero()), background, moves))
}

/// Fills the result in order, reading the operand as `sizes` with the strides `from`.
fn read_as(site: &Site<'_>, sizes: &[usize], from: &[isize], start: usize) -> Prepared {
    moves(site, Background::Covered, vec![Move::new(StridedCopy::new(sizes, from, &strides(sizes)), [start, 0])])
}

fn permuted(site: &Site<'_>, shape: &[usize], permutation: &[usize]) -> Prepared {
    let own = strides(shape);
    let (sizes, from): (Vec<_>, Vec<_>) = permutation.iter().map(|&axis| (shape[axis], own[axis])).unzip();
    read_as(site, &sizes, &from, 0)
}

pub(super) fn same_bytes() -> Prepared {
    simple(|x: &[u8], out: &mut [u8]| out.copy_from_slice(x))
}

pub(super) fn zeros(site: &Site<'_>) -> Prepared {
    moves(site, Background::Zero, Vec::new())
}

pub(super) fn fill(site: &Site<'_>) -> Prepared {
    moves(site, Background::Operand(1), Vec::new())
}

pub(super) fn transpose(site: &Site<'_>, permutation: &[usize]) -> Prepared {
    permuted(site, &site.x().shape, permutation)
}

pub(super) fn depth_to_space(site: &Site<'_>, block: usize) -> Prepared {
    let x = &site.x().shape;
    permuted(site, &[x[0], x[1], x[2], block, block, site.out().depth()], &[0, 1, 3, 2, 4, 5])
}

pub(super) fn space_to_depth(site: &Site<'_>, block: usize) -> Prepared {
    let out = &site.out().shape;
    permuted(site, &[out[0], out[1], block, out[2], block, site.x().depth()], &[0, 1, 3, 2, 4, 5])
}

pub(super) fn reverse(site: &Site<'_>, axis: usize) -> Prepared {
    let shape = &site.x().shape;
    let mut from = strides(shape);
    let start = (shape[axis] - 1) * from[axis] as usize;
    from[axis] = -from[axis];
    read_as(site, shape, &from, start)
}

pub(super) fn broadcast_to(site: &Site<'_>) -> Prepared {
    let out = &site.out().shape;
    read_as(site, out, &broadcast_strides(&site.x().shape, out.len()), 0)
}

pub(super) fn tile(site: &Site<'_>) -> Prepared {
    let x = &site.x().shape;
    let out = &site.out().shape;
    let sizes: Vec<usize> = x.iter().zip(out).flat_map(|(&x, &out)| [out / x, x]).collect();
    let from: Vec<isize> = strides(x).into_iter().flat_map(|stride| [0, stride]).collect();
    read_as(site, &sizes, &from, 0)
}

/// `Concat` and `Pack`.
pub(super) fn join(site: &Site<'_>, axis: usize) -> Prepared {
    let rows = volume(&site.out().shape[..axis]);
    let whole = site.out().len() / rows;
    let mut offset = 0;
    let parts = site.inputs.iter().enumerate().map(|(input, part)| {
        let width = part.len() / rows;
        let copy = StridedCopy::new(&[rows, width], &[width as isize, 1], &[whole as isize, 1]);
        offset += width;
        Move { input, ..Move::new(copy, [0, offset - width]) }
    });
    moves(site, Background::Covered, parts.collect())
}

/// `Split`, `SplitSizes` and `Unpack`.
pub(super) fn split(site: &Site<'_>, axis: usize) -> Prepared {
    let rows = volume(&site.x().shape[..axis]);
    let whole = site.x().len() / rows;
    let mut offset = 0;
    let parts = site.outputs.iter().enumerate().map(|(output, part)| {
        let width = part.len() / rows;
        let copy = StridedCopy::new(&[rows, width], &[whole as isize, 1], &[width as isize, 1]);
        offset += width;
        Move { output, ..Move::new(copy, [offset - width, 0]) }
    });
    moves(site, Background::Covered, parts.collect())
}

pub(super) fn pad(site: &Site<'_>) -> Prepared {
    let x = &site.x().shape;
    let to = strides(&site.out().shape);
    let paddings = site.inputs[1].known_sizes("paddings")?;
    let start = paddings.iter().step_by(2).zip(&to).map(|(&before, &stride)| before * stride as usize).sum();
    let background = if site.inputs.len() > 2 { Background::Operand(2) } else { Background::Zero };
    moves(site, background, vec![Move::new(StridedCopy::new(x, &strides(x), &to), [0, start])])
}

/// A run of positions along one axis, in the source and the destination.
#[derive(Clone, Copy)]
struct Span {
    count: usize,
    first: [usize; 2],
    step: [isize; 2],
}

impl Span {
    fn whole(count: usize) -> Self {
        Self { count, first: [0, 0], step: [1, 1] }
    }
}

/// The copy of the box that has one of `spans` on each axis.
fn box_move(site: &Site<'_>, spans: &[Span]) -> Move {
    let own = [strides(&site.x().shape), strides(&site.out().shape)];
    let along = |side: usize| spans.iter().zip(&own[side]);
    let [from, to] = [0, 1].map(|side| along(side).map(|(span, stride)| span.step[side] * stride).collect::<Vec<_>>());
    let start = [0, 1].map(|side| along(side).map(|(span, &stride)| span.first[side] * stride as usize).sum());
    let sizes: Vec<usize> = spans.iter().map(|span| span.count).collect();
    Move::new(StridedCopy::new(&sizes, &from, &to), start)
}

/// Every way to pick one span for each axis, the last axis changing fastest.
fn combinations(choices: impl Iterator<Item = Vec<Span>>) -> Vec<Vec<Span>> {
    choices.fold(vec![Vec::new()], |boxes, spans| {
        boxes.iter().flat_map(|start| spans.iter().map(move |&span| [start, &[span][..]].concat())).collect()
    })
}

pub(super) fn mirror_pad(site: &Site<'_>, symmetric: bool) -> Prepared {
    let paddings = site.inputs[1].known_sizes("paddings")?;
    let skipped = usize::from(!symmetric);
    let spans = |(&size, padding): (&usize, &[usize])| -> Result<Vec<Span>> {
        let before = padding[0];
        let after = padding[1];
        require!(before.max(after) <= size.saturating_sub(skipped), "cannot mirror {padding:?} elements of {size}");
        let mirror = |count, edge: usize, to| Span { count, first: [edge.wrapping_sub(1), to], step: [-1, 1] };
        let middle = Span { first: [0, before], ..Span::whole(size) };
        let spans = [mirror(before, before + skipped, 0), middle, mirror(after, size - skipped, before + size)];
        Ok(spans.into_iter().filter(|span| span.count > 0).collect())
    };
    let choices = site.x().shape.iter().zip(paddings.chunks(2)).map(spans).collect::<Result<Vec<_>>>()?;
    moves(site, Background::Covered, combinations(choices.into_iter()).iter().map(|b| box_move(site, b)).collect())
}

/// `SpaceToBatch`, or its inverse: one copy for each position within a block.
pub(super) fn space_and_batch(site: &Site<'_>, to_batch: bool) -> Prepared {
    let blocks = site.inputs[1].known_sizes("block shape")?;
    let margins = site.inputs[2].known_sizes("margins")?;
    let (space, batched) = if to_batch { (site.x(), site.out()) } else { (site.out(), site.x()) };
    let phases = blocks.iter().enumerate().map(|(index, &block)| {
        let size = space.shape[index + 1];
        let before = margins[2 * index];
        let phase = |phase: usize| {
            let [first, end] = [before, before + size].map(|edge| edge.saturating_sub(phase).div_ceil(block));
            Span { count: end - first, first: [first * block + phase - before, first], step: [block as isize, 1] }
        };
        (0..block).map(phase).collect()
    });
    let copy = |(index, spatial): (usize, Vec<Span>)| {
        let batch = Span { first: [0, index * space.shape[0]], ..Span::whole(space.shape[0]) };
        let rest = batched.shape[1 + blocks.len()..].iter().map(|&size| Span::whole(size));
        let mut spans: Vec<Span> = [batch].into_iter().chain(spatial).chain(rest).collect();
        for span in spans.iter_mut().filter(|_| !to_batch) {
            span.first.reverse();
            span.step.reverse();
        }
        box_move(site, &spans)
    };
    let background = if to_batch { Background::Zero } else { Background::Covered };
    moves(site, background, combinations(phases).into_iter().enumerate().map(copy).collect())
}

/// From the operands and an axis to the first index that a slice reads there.
type Corner = Box<dyn Fn(&[&[u8]], usize) -> Result<usize> + Send + Sync>;

/// Reads a box whose corner is known only at run time.
fn window(site: &Site<'_>, sizes: &[usize], steps: &[i64], corner: Corner) -> Prepared {
    let own = strides(&site.x().shape);
    let from: Vec<isize> = own.iter().zip(steps).map(|(stride, &step)| stride.wrapping_mul(step as isize)).collect();
    let copy = StridedCopy::new(sizes, &from, &strides(sizes));
    let start = move |inputs: &[&[u8]]| -> Result<usize> {
        own.iter().enumerate().map(|(axis, &stride)| Ok(corner(inputs, axis)? * stride as usize)).sum()
    };
    with_width!(site.x().dtype, T => checked(move |inputs, out: &mut [T]| {
        copy.run(view(inputs[0]), out, [start(inputs)?, 0]);
        Ok(())
    }))
}

pub(super) fn slice(site: &Site<'_>) -> Prepared {
    let shape = site.x().shape.clone();
    let sizes = site.out().shape.clone();
    let read = site.inputs[1].integer_reader();
    let corner = move |inputs: &[&[u8]], axis: usize| {
        let begin = read(inputs[1], axis);
        let length = sizes[axis];
        let size = shape[axis];
        let inside = usize::try_from(begin).ok().filter(|begin| begin.saturating_add(length) <= size);
        inside.ok_or_else(|| invalid!("a slice of {length} from {begin} leaves axis {axis}, of size {size}"))
    };
    window(site, &site.out().shape, &vec![1; site.x().shape.len()], Box::new(corner))
}

/// `masks` are the begin, end and shrink masks.
pub(super) fn strided_slice(site: &Site<'_>, masks: [u32; 3]) -> Prepared {
    let shape = site.x().shape.clone();
    let steps = site.inputs[3].known("strides")?;
    let mut sizes = site.out().shape.clone();
    (0..shape.len()).filter(|axis| masks[2] >> axis & 1 == 1).for_each(|axis| sizes.insert(axis, 1));
    let readers = [1, 2, 3].map(|place| (place, site.inputs[place].integer_reader()));
    let lengths = sizes.clone();
    let corner = move |inputs: &[&[u8]], axis: usize| {
        let bounds = readers.map(|(place, read)| read(inputs[place], axis));
        let AxisSlice { start, length, .. } = AxisSlice::of_axis(shape[axis], axis, masks, bounds)?;
        require!(length == lengths[axis], "the slice takes {length} elements of axis {axis}, not {}", lengths[axis]);
        Ok(start)
    };
    window(site, &sizes, &steps, Box::new(corner))
}

/// If it works `in_place`, the result's buffer holds the first operand, which the kernel is not given.
pub(super) fn dynamic_update_slice(site: &Site<'_>, in_place: bool) -> Prepared {
    let shape = site.x().shape.clone();
    let update = site.inputs[1].shape.clone();
    let read = site.inputs[2].integer_reader();
    let own = strides(&shape);
    let copy = StridedCopy::new(&update, &strides(&update), &own);
    let start = move |corner: &[u8]| -> usize {
        let first = |axis: usize| read(corner, axis).clamp(0, shape[axis].saturating_sub(update[axis]) as i64) as usize;
        (0..shape.len()).map(|axis| first(axis) * own[axis] as usize).sum()
    };
    with_width!(site.x().dtype, T => checked(move |inputs, out: &mut [T]| {
        let (whole, rest) = inputs.split_at(usize::from(!in_place));
        if let [whole] = whole {
            out.copy_from_slice(view(whole));
        }
        copy.run(view(rest[0]), out, [0, start(rest[1])]);
        Ok(())
    }))
}
