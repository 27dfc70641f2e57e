//! Reading an image at positions that only a run tells.

use xconv_ir::op::{Binary, Comparison, Reduction, Unary};
use xconv_ir::{DType, Dim, Op, Result, ValueId, require, unsupported};

use super::operands::{on_axis, unknown_choice};
use crate::lower::builder::Builder;
use crate::lower::compose::contraction::matmul;
use crate::lower::walk::{Call, Row, Rule};

pub(super) const ROWS: &[Row] = &[
    ("GridSample", Rule::One(grid_sample)),
    ("AffineGrid", Rule::One(affine_grid)),
    ("RoiAlign", Rule::One(align_regions)),
];

/// The most elements that one sample is made of. Each takes a few operators.
const MOST_TAPS: usize = 64;
const CUBIC_SLOPE: f64 = -0.75;

/// An element that a sample reads along one axis: its index, and its weight.
#[derive(Clone, Copy)]
struct Tap {
    index: ValueId,
    weight: ValueId,
}

/// The whole positions around `position`, as floats, and their weights.
fn neighbours(b: &Builder, position: ValueId, mode: &str) -> Result<Vec<Tap>> {
    let below = b.op(Unary::Floor, &[position])?;
    let past = b.sub(position, below)?;
    let short = b.sub(1.0, past)?;
    let near = |x| b.add(b.mul(b.mul(b.sub(b.mul(x, CUBIC_SLOPE + 2.0)?, CUBIC_SLOPE + 3.0)?, x)?, x)?, 1.0);
    // The kernel at a distance of `1 + x`, where `rest` is `1 - x`.
    let far = |x, rest| b.mul(b.mul(b.mul(rest, rest)?, x)?, CUBIC_SLOPE);
    let weights = match mode {
        "nearest" => {
            return Ok(vec![Tap { index: b.op(Unary::Round, &[position])?, weight: b.scalar(DType::F32, 1.0) }]);
        }
        "linear" | "bilinear" => vec![(0.0, short), (1.0, past)],
        "cubic" | "bicubic" => {
            vec![(-1.0, far(past, short)?), (0.0, near(past)?), (1.0, near(short)?), (2.0, far(short, past)?)]
        }
        other => return Err(unknown_choice("mode", other)),
    };
    weights.into_iter().map(|(offset, weight)| Ok(Tap { index: b.add(below, offset)?, weight })).collect()
}

/// Sums the rows of `image [batch, spatial…, channels]` over every choice of one tap for each axis.
fn weighted_sum(b: &Builder, image: ValueId, samples: ValueId, axes: &[Vec<Tap>]) -> Result<ValueId> {
    let shape = b.shape(image);
    let (&channels, sizes) = shape.split_last().expect("an image has channels");
    let mut taps = vec![Tap { index: samples, weight: b.scalar(DType::F32, 1.0) }];
    for (own, &size) in axes.iter().zip(&sizes[1..]) {
        require!(taps.len() * own.len() <= MOST_TAPS, "each sample reads over {MOST_TAPS} elements");
        let joined = |(outer, inner): (&Tap, &Tap)| {
            let index = b.add(b.mul(outer.index, b.size(size)?)?, b.cast(inner.index, DType::I32)?)?;
            Ok(Tap { index, weight: b.mul(outer.weight, inner.weight)? })
        };
        let pairs = taps.iter().flat_map(|outer| own.iter().map(move |inner| (outer, inner)));
        taps = pairs.map(joined).collect::<Result<_>>()?;
    }
    let rows = b.reshape(image, &[b.product(sizes)?, channels])?;
    let term = |tap: &Tap| {
        let read = b.op(Op::Gather { axis: 0, batch_dims: 0 }, &[rows, tap.index])?;
        b.mul(read, b.expand_dims(tap.weight, &[b.rank(tap.weight)])?)
    };
    taps[1..].iter().try_fold(term(&taps[0])?, |sum, tap| b.add(sum, term(tap)?))
}

fn real_size(b: &Builder, size: Dim) -> Result<ValueId> {
    b.cast(b.size(size)?, DType::F32)
}

fn inside(b: &Builder, position: ValueId, last: ValueId) -> Result<ValueId> {
    b.minimum(b.maximum(position, 0.0)?, last)
}

fn grid_sample(c: &Call<'_>) -> Result<ValueId> {
    let [x, grid] = c.operands()?;
    let count = c.spatial_rank(x)?;
    let last_axis = count + 1;
    require!(
        c.rank(grid) == c.rank(x) && c.shape(grid)[last_axis] == count.into(),
        "its grid does not fit {}",
        c.ty(x)
    );
    let aligns_corners = c.is_set("align_corners", false)?;
    let margin = if aligns_corners { 0.0 } else { 0.5 };
    let mode = c.get_or("mode", "linear")?;
    let padding = c.get_or("padding_mode", "zeros")?;

    let mut axes = Vec::new();
    for (axis, &size) in c.shape(x)[2..].iter().enumerate() {
        let last = c.sub(real_size(c, size)?, 1.0)?;
        let extent = c.add(last, 2.0 * margin)?;
        // The grid lists the innermost axis first, and runs from -1 to 1.
        let stated = c.index(grid, last_axis, (count - 1 - axis) as i64)?;
        let position = c.sub(c.mul(c.add(stated, 1.0)?, c.mul(extent, 0.5)?)?, margin)?;
        let placed = |tap: Tap| {
            let index = match padding {
                "zeros" | "border" => tap.index,
                "reflection" => {
                    let period = c.maximum(c.mul(extent, 2.0)?, 1.0)?;
                    let phase = c.binary(Binary::FloorMod, c.add(tap.index, margin)?, period)?;
                    c.sub(c.minimum(phase, c.sub(period, phase)?)?, margin)?
                }
                other => return Err(unknown_choice("padding_mode", other)),
            };
            let kept = inside(c, index, last)?;
            let is_inside = c.binary(Comparison::Equal, kept, index)?;
            let weight = if padding == "zeros" { c.select(is_inside, tap.weight, 0.0)? } else { tap.weight };
            Ok(Tap { index: kept, weight })
        };
        axes.push(neighbours(c, position, mode)?.into_iter().map(placed).collect::<Result<Vec<_>>>()?);
    }
    let samples = on_axis(c, c.iota(c.shape(x)[0])?, 0, last_axis)?;
    let image = c.move_axis(c.cast(x, DType::F32)?, 1, last_axis)?;
    c.cast(c.move_axis(weighted_sum(c, image, samples, &axes)?, last_axis, 1)?, c.dtype(x))
}

fn affine_grid(c: &Call<'_>) -> Result<ValueId> {
    let [matrices, shape] = c.operands()?;
    let shape = c.dims_in(shape)?;
    require!(matches!(shape.len(), 4 | 5), "its size has {} entries", shape.len());
    let sizes = &shape[2..];
    let aligns_corners = c.is_set("align_corners", false)?;
    let mut coordinates = vec![c.filled(DType::F32, sizes, 1.0)?];
    for (axis, &size) in sizes.iter().enumerate() {
        let doubled = c.mul(c.cast(c.iota(size)?, DType::F32)?, 2.0)?;
        let steps = match aligns_corners {
            true => c.div(doubled, c.maximum(c.sub(real_size(c, size)?, 1.0)?, 1.0)?)?,
            false => c.div(c.add(doubled, 1.0)?, real_size(c, size)?)?,
        };
        coordinates.insert(0, c.broadcast_to(on_axis(c, c.sub(steps, 1.0)?, axis, sizes.len())?, sizes)?);
    }
    let points =
        c.reshape(c.pack(&coordinates, sizes.len())?, &[1.into(), c.product(sizes)?, coordinates.len().into()])?;
    let moved = matmul(c, points, matrices, false, true)?;
    c.reshape(moved, &[&c.shape(moved)[..1], sizes, &[sizes.len().into()]].concat())
}

/// Averages a regular grid of bilinear samples in each bin of each region.
fn align_regions(c: &Call<'_>) -> Result<ValueId> {
    let [x, regions, samples] = c.operands()?;
    let [_, channels, height, width] = c.dims_of(x)?;
    let [count, _] = c.dims_of(regions)?;
    match c.get_or("mode", "avg")? {
        "avg" => {}
        other => return Err(unknown_choice("mode", other)),
    }
    let ratio: usize = c.get_or("sampling_ratio", 0)?;
    if !(1..1 << 10).contains(&ratio) {
        return Err(unsupported!("its attribute sampling_ratio is {ratio}; export it with a fixed one, such as 2"));
    }
    let default = if c.opset()? < 16 { "output_half_pixel" } else { "half_pixel" };
    let is_centred = match c.get_or("coordinate_transformation_mode", default)? {
        "half_pixel" => true,
        "output_half_pixel" => false,
        other => return Err(unknown_choice("coordinate_transformation_mode", other)),
    };
    let corners = c.sub(c.mul(regions, c.get_or("spatial_scale", 1.0)?)?, if is_centred { 0.5 } else { 0.0 })?;
    let bins: [usize; 2] = [c.get_or("output_height", 1)?, c.get_or("output_width", 1)?];
    let mut axes = Vec::new();
    for (axis, size) in [height, width].into_iter().enumerate() {
        let corner = |number: usize| on_axis(c, c.index(corners, 1, (2 * number + 1 - axis) as i64)?, 0, 3);
        let extent = c.sub(corner(1)?, corner(0)?)?;
        let extent = if is_centred { extent } else { c.maximum(extent, 1.0)? };
        let points = bins[axis].saturating_mul(ratio);
        let fractions = c.div(c.add(c.cast(c.iota(points.into())?, DType::F32)?, 0.5)?, points as f64)?;
        let position = c.add(corner(0)?, c.mul(extent, on_axis(c, fractions, axis + 1, 3)?)?)?;
        // A position up to one element outside takes the border's value, and one beyond that counts as zero.
        let last = c.sub(real_size(c, size)?, 1.0)?;
        let kept = inside(c, position, last)?;
        let is_near = c.binary(Comparison::LessEqual, c.op(Unary::Abs, &[c.sub(position, kept)?])?, 1.0)?;
        let placed =
            |tap: Tap| Ok(Tap { index: c.minimum(tap.index, last)?, weight: c.select(is_near, tap.weight, 0.0)? });
        axes.push(neighbours(c, kept, "linear")?.into_iter().map(placed).collect::<Result<Vec<_>>>()?);
    }
    let samples = on_axis(c, c.cast(samples, DType::I32)?, 0, 3)?;
    let read = weighted_sum(c, c.move_axis(x, 1, 3)?, samples, &axes)?;
    let [rows, columns, ratio] = [bins[0], bins[1], ratio].map(Dim::Fixed);
    let binned = c.reshape(read, &[count.times(rows), ratio, columns, ratio, channels])?;
    let means = c.reduce(Reduction::Mean, binned, &[1, 3], false)?;
    c.move_axis(c.reshape(means, &[count, rows, columns, channels])?, 3, 1)
}
