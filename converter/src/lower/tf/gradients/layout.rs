//! The gradients of slices, joins, pads, broadcasts and resizes.

use xconv_ir::op::{Interpolation, Reduction};
use xconv_ir::shape::AxisSlice;
use xconv_ir::{DType, Dim, Op, PartialInt, Result, ValueId, invalid, require, unsupported};

use super::spread::{Term, spread};
use crate::lower::tf::resampling::step;
use crate::lower::tf::slicing::{Indexing, strided_slice};
use crate::lower::walk::{Call, Row, Rule, resolve_axis};

pub(in crate::lower::tf) const ROWS: &[Row] = &[
    ("BroadcastGradientArgs", Rule::Many(broadcast_axes)),
    ("ConcatOffset", Rule::Many(concat_offsets)),
    ("StridedSliceGrad", Rule::One(unslice)),
    ("MirrorPadGrad", Rule::One(unmirror)),
    ("ResizeBilinearGrad", Rule::One(bilinear)),
    ("ResizeNearestNeighborGrad", Rule::One(nearest)),
];

const EQUAL_SIZES: &str =
    "a gradient takes an open size for equal to its partner's, and is wrong if it is a broadcast 1";

/// For each of two shapes, the axes along which it is broadcast against the other.
fn broadcast_axes(c: &Call<'_>) -> Result<Vec<ValueId>> {
    let one = PartialInt::Known(1);
    let sizes = |shape| c.elements(shape).ok_or_else(|| unsupported!("the length of its shapes must be known"));
    let [first, second] = c.operands()?;
    let mut shapes = [sizes(first)?, sizes(second)?];
    let rank = shapes[0].len().max(shapes[1].len());
    shapes.iter_mut().for_each(|shape| *shape = [vec![one; rank - shape.len()], shape.clone()].concat());
    let may_stretch = |own: PartialInt, other: PartialInt| {
        own.known().is_none() && other != one && (own != other || own == PartialInt::Unknown)
    };
    if shapes[0].iter().zip(&shapes[1]).any(|(&a, &b)| may_stretch(a, b) || may_stretch(b, a)) {
        c.warn(EQUAL_SIZES);
    }
    // TensorFlow names the axes that are 1 in both too, unless the shapes are equal.
    let is_same = c.shape(first) == c.shape(second) && shapes[0] == shapes[1];
    let axes = |shape: &Vec<PartialInt>| {
        let axes: Vec<usize> = (0..rank).filter(|&axis| !is_same && shape[axis] == one).collect();
        c.cast(c.ints(&axes)?, c.dtype(first))
    };
    shapes.iter().map(axes).collect()
}

/// Where each of the shapes starts once they are joined.
fn concat_offsets(c: &Call<'_>) -> Result<Vec<ValueId>> {
    c.ignore(&["shape_type"]);
    let first = c.input(1)?;
    let rank = c.fixed_size(first, 0)?;
    let axis = c.axis_input(0, rank)?;
    let mut start = c.scalar(c.dtype(first), 0.0);
    let offsets = |shape: ValueId| {
        let own = c.pad(c.reshape_fixed(start, &[1])?, &[[axis, rank - 1 - axis]], None)?;
        start = c.add(start, c.index(shape, 0, axis as i64)?)?;
        Ok(own)
    };
    c.inputs()?.into_iter().skip(1).map(offsets).collect()
}

/// A slice of whole runs is undone by padding. For any other, the elements' positions are sliced too.
fn unslice(c: &Call<'_>) -> Result<ValueId> {
    let shape = c.shape_input(0)?;
    let dy = c.input(4)?;
    if let Some(margins) = margins(c, &shape)? {
        let inner = |(size, [before, after]): (&Dim, &[usize; 2])| {
            size.fixed().map_or(*size, |all| (all - before - after).into())
        };
        let kept: Vec<Dim> = shape.iter().zip(&margins).map(inner).collect();
        return c.pad(c.reshape(dy, &kept)?, &margins, None);
    }
    let count = c.product(&shape)?;
    let positions = strided_slice(c, c.reshape(c.iota(count)?, &shape)?)?;
    let flat = |x| c.reshape(x, &[c.product(&c.shape(x))?]);
    c.reshape(c.op(Op::SegmentReduce(Reduction::Sum), &[flat(dy)?, flat(positions)?, c.size(count)?])?, &shape)
}

/// What the slice leaves out before and after each axis, if that is known and it leaves out nothing else.
fn margins(c: &Call<'_>, shape: &[Dim]) -> Result<Option<Vec<[usize; 2]>>> {
    let Indexing { masks, bounds, .. } = Indexing::of(c, shape.len())?;
    let [Some(begin), Some(end), Some(strides)] = bounds.map(|bound| c.tensor(bound).map(|known| known.to_i64s()))
    else {
        return Ok(None);
    };
    let of_axis = |axis: usize| {
        let Some(size) = shape[axis].fixed() else {
            let is_whole = masks.map(|mask| mask >> axis & 1) == [1, 1, 0] && strides[axis] == 1;
            return is_whole.then_some([0, 0]);
        };
        let taken = AxisSlice::of_axis(size, axis, masks, [begin[axis], end[axis], strides[axis]]).ok()?;
        (taken.step == 1 && taken.length > 0).then(|| [taken.start, size - taken.start - taken.length])
    };
    Ok((0..shape.len()).map(of_axis).collect())
}

fn unmirror(c: &Call<'_>) -> Result<ValueId> {
    let mut dy = c.input(0)?;
    let repeats_edge = c.get::<&str>("mode")? == "SYMMETRIC";
    let amounts = c.known_ints(c.input(1)?, "paddings")?;
    require!(amounts.len() == 2 * c.rank(dy), "its paddings do not fit {}", c.ty(dy));
    for (axis, &[before, after]) in amounts.as_chunks().0.iter().enumerate().filter(|(_, pair)| **pair != [0, 0]) {
        let padded = c.fixed_size(dy, axis)? as i64;
        let size = padded.saturating_sub(before).saturating_sub(after);
        let reach = size.saturating_sub(i64::from(!repeats_edge));
        require!(
            [before, after].iter().all(|amount| (0..=reach).contains(amount)),
            "its paddings do not fit {}",
            c.ty(dy)
        );
        let source = |place: i64| match place - before {
            early @ ..0 => -early - i64::from(repeats_edge),
            late if late >= size => 2 * (size - 1) - late + i64::from(repeats_edge),
            inside => inside,
        };
        let terms = (0..padded).map(|to| Term { from: source(to) as usize, to: to as usize, weight: 1.0 });
        dy = spread(c, dy, axis, size as usize, terms)?;
    }
    Ok(dy)
}

fn bilinear(c: &Call<'_>) -> Result<ValueId> {
    let image = c.input(1)?;
    unresize(c, Interpolation::Bilinear, [c.fixed_size(image, 1)?, c.fixed_size(image, 2)?])
}

fn nearest(c: &Call<'_>) -> Result<ValueId> {
    let sizes = c.shape_input(1)?.into_iter().map(|size| c.fixed(size)).collect::<Result<Vec<_>>>()?;
    unresize(c, Interpolation::Nearest, sizes.try_into().map_err(|_| invalid!("its size is no pair"))?)
}

fn unresize(c: &Call<'_>, method: Interpolation, sizes: [usize; 2]) -> Result<ValueId> {
    let align_corners = c.flag("align_corners")?;
    let centre = if c.flag("half_pixel_centers")? { 0.5 } else { 0.0 };
    let mut dy = c.cast(c.input(0)?, DType::F32)?;
    resolve_axis(3, c.rank(dy))?;
    for (axis, size) in (1..).zip(sizes) {
        require!(size > 0, "an image cannot be empty");
        let count = c.fixed_size(dy, axis)?;
        let terms = |to: usize| {
            let at = (to as f32 + centre) * step(size, count, align_corners);
            let (pixel, fraction) = match method {
                Interpolation::Nearest if align_corners => (at.round(), 0.0),
                Interpolation::Nearest => (at.floor(), 0.0),
                Interpolation::Bilinear => ((at - centre).floor(), at - centre - (at - centre).floor()),
            };
            let term = |pixel: f32, weight| Term { from: (pixel as usize).min(size - 1), to, weight };
            [term(pixel, 1.0 - fraction), term(pixel + 1.0, fraction)]
        };
        dy = spread(c, dy, axis, size, (0..count).flat_map(terms))?;
    }
    Ok(dy)
}
