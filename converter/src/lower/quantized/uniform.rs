//! The `UniformQuantize*` operators on `qint8` and `qint32`.
//!
//! Each computes on real values, and gives the integers that store its result. The next finds the real value behind
//! those integers again, so they remain only where some other operator reads them.

use xconv_ir::op::{Binary, Grid, Padding, Unary};
use xconv_ir::shape::window_span;
use xconv_ir::{DType, Op, Quantization, Result, ValueId, invalid, require, unsupported};

use super::grid::{on_grid, parameters, real_values};
use crate::lower::compose::contraction::matmul;
use crate::lower::walk::{Call, Item, resolve_axis};
use crate::lower::xla::Schema;
use crate::read::source::{Attribute, Attributes};

const DIMENSION_NUMBERS: Schema = Schema(
    "input_batch_dimension input_feature_dimension input_spatial_dimensions kernel_input_feature_dimension \
     kernel_output_feature_dimension kernel_spatial_dimensions output_batch_dimension output_feature_dimension \
     output_spatial_dimensions",
);

/// The grid in the operands at `first` and after it, and in the attributes that start with `prefix`.
fn grid(c: &Call<'_>, first: usize, prefix: &str, rank: usize) -> Result<Grid> {
    let scales: Vec<f32> =
        c.known(c.input(first)?, "scales")?.to_f64s().into_iter().map(|scale| scale as f32).collect();
    let zero_points = c.known_ints(c.input(first + 1)?, "zero points")?;
    require!(!scales.is_empty() && scales.len() == zero_points.len(), "it needs a zero point for each scale");
    let axis = c.get_or(&format!("{prefix}quantization_axis"), -1i64)?;
    let axis = if scales.len() > 1 { resolve_axis(axis, rank)? } else { 0 };
    let [lowest, highest] = ["min", "max"].map(|end| {
        i32::try_from(c.get::<i64>(&format!("{prefix}quantization_{end}_val"))?)
            .map_err(|_| invalid!("its {end}imum is out of range"))
    });
    Ok(Grid { quantization: Quantization { scales, zero_points, axis }, lowest: lowest?, highest: highest? })
}

/// Sums of 32 bits are too fine to round, and a layer keeps them to itself.
fn rounded(c: &Call<'_>, real: ValueId, grid: &Grid) -> Result<ValueId> {
    if i64::from(grid.highest) - i64::from(grid.lowest) < 1 << 16 { on_grid(c, real, grid.clone()) } else { Ok(real) }
}

fn stored(c: &Call<'_>, real: ValueId, first: usize, prefix: &str, dtype: DType) -> Result<ValueId> {
    let grid = grid(c, first, prefix, c.rank(real))?;
    let [scales, zero_points] = parameters(c, &grid.quantization, c.rank(real));
    let steps = c.op(Unary::Round, &[c.op(Binary::Div, &[rounded(c, real, &grid)?, scales])?])?;
    c.op(Op::Cast { to: dtype }, &[c.op(Binary::Add, &[steps, zero_points])?])
}

fn result(c: &Call<'_>, real: ValueId, first: usize, prefix: &str) -> Result<ValueId> {
    stored(c, real, first, prefix, c.type_or("Tout", c.type_or("T", DType::I32)?)?)
}

/// The real value of the operand at `place`, whose grid starts at `first`.
fn real(c: &Call<'_>, place: usize, first: usize, prefix: &str) -> Result<ValueId> {
    let x = c.input(place)?;
    let grid = grid(c, first, prefix, c.rank(x))?;
    let [scales, zero_points] = parameters(c, &grid.quantization, c.rank(x));
    let before = |value: ValueId, op: Op, other: Option<ValueId>| {
        let inputs = c.producer_if(value, |own| *own == op)?.inputs;
        let numbers = |value: ValueId| c.tensor(value).map(|tensor| (tensor.shape().to_vec(), tensor.to_f64s()));
        other.is_none_or(|other| numbers(inputs[1]) == numbers(other)).then_some(inputs[0])
    };
    let chain = [
        (Op::Cast { to: c.dtype(x) }, None),
        (Binary::Add.into(), Some(zero_points)),
        (Unary::Round.into(), None),
        (Binary::Div.into(), Some(scales)),
    ];
    match chain.into_iter().try_fold(x, |value, (op, other)| before(value, op, other)) {
        Some(found) => Ok(found),
        None => rounded(c, real_values(c, x, &grid.quantization)?, &grid),
    }
}

pub(super) fn quantize(c: &Call<'_>) -> Result<ValueId> {
    result(c, c.input(0)?, 1, "")
}

pub(super) fn dequantize(c: &Call<'_>) -> Result<ValueId> {
    real(c, 0, 1, "")
}

pub(super) fn requantize(c: &Call<'_>) -> Result<ValueId> {
    result(c, real(c, 0, 1, "input_")?, 3, "output_")
}

fn operands(c: &Call<'_>) -> Result<[ValueId; 2]> {
    Ok([real(c, 0, 2, "lhs_")?, real(c, 1, 4, "rhs_")?])
}

pub(super) fn dot(c: &Call<'_>) -> Result<ValueId> {
    let [x, y] = operands(c)?;
    result(c, matmul(c, x, y, false, false)?, 6, "output_")
}

pub(super) fn add(c: &Call<'_>) -> Result<ValueId> {
    result(c, c.op(Binary::Add, &operands(c)?)?, 6, "output_")
}

pub(super) fn clip(c: &Call<'_>) -> Result<ValueId> {
    let x = real(c, 0, 3, "")?;
    let mut grid = grid(c, 3, "", c.rank(x))?.quantization;
    let spread = (1..c.rank(x).saturating_sub(grid.axis)).collect::<Vec<_>>();
    grid.axis = 0;
    let [low, high] = [1, 2].map(|place| {
        let bound = real_values(c, c.input(place)?, &grid)?;
        if c.rank(bound) == 0 { Ok(bound) } else { c.expand_dims(bound, &spread) }
    });
    result(c, c.minimum(c.maximum(x, low?)?, high?)?, 3, "")
}

pub(super) fn convolve(c: &Call<'_>) -> Result<ValueId> {
    let [x, filter] = operands(c)?;
    let rank = c.rank(x);
    let mut attributes = if c.get_or("dimension_numbers", &[][..])?.is_empty() {
        channels_first(rank)
    } else {
        DIMENSION_NUMBERS.read(c)?
    };
    let list = |name: &str| match c.get_or::<Vec<usize>>(name, Vec::new())? {
        given if given.is_empty() => Ok::<_, xconv_ir::Error>(vec![1; rank.saturating_sub(2)]),
        given => Ok(given),
    };
    let [strides, gaps, dilations] = [list("window_strides")?, list("lhs_dilation")?, list("rhs_dilation")?];
    let sizes = |value: ValueId, name: &str| -> Option<Vec<usize>> {
        let Attribute::List(axes) = attributes.get(name)? else { return None };
        axes.iter()
            .map(
                |axis| if let Attribute::Int(axis) = axis { c.shape(value).get(*axis as usize)?.fixed() } else { None },
            )
            .collect()
    };
    let explicit: Vec<i64> = c.get_or("explicit_padding", Vec::new())?;
    let padding: Vec<i64> = match c.get("padding")? {
        "VALID" => Vec::new(),
        "EXPLICIT" => explicit,
        "SAME" => {
            let both = sizes(x, "input_spatial_dimensions").zip(sizes(filter, "kernel_spatial_dimensions"));
            let (sizes, taps) =
                both.ok_or_else(|| unsupported!("its spatial sizes must be fixed: pass --input-shape"))?;
            let steps = strides.iter().zip(&gaps).zip(&dilations).filter(|((stride, _), _)| **stride > 0);
            let amounts = sizes.iter().zip(taps).zip(steps).map(|((&size, taps), ((&stride, &gap), &dilation))| {
                Padding::Same.amounts(window_span(size, gap), window_span(taps, dilation), stride)
            });
            amounts.flatten().map(|amount| amount as i64).collect()
        }
        other => return Err(invalid!("{other} is no padding")),
    };
    if !padding.is_empty() {
        attributes.insert(
            "padding".into(),
            Attribute::List(padding.chunks(2).map(|pair| Attribute::integers(pair.to_vec())).collect()),
        );
    }
    for (name, steps) in [("window_strides", strides), ("lhs_dilation", gaps), ("rhs_dilation", dilations)] {
        attributes.insert(name.into(), Attribute::integers(steps.into_iter().map(|step| step as i64)));
    }
    for name in ["feature_group_count", "batch_group_count"] {
        attributes.insert(name.into(), Attribute::Int(c.get_or(name, 1)?));
    }
    let sums = c.stand_in("hlo.convolution", attributes, Vec::new(), &[x, filter].map(Item::Value))?;
    result(c, c.value(&sums[0])?, 6, "output_")
}

/// The layout of a convolution that states none: the batch or the outputs, the channels, then the spatial axes.
fn channels_first(rank: usize) -> Attributes {
    let place = |name: &str| match name {
        _ if name.contains("spatial") => Attribute::integers(2..rank as i64),
        _ => Attribute::Int(i64::from(!name.contains("batch") && !name.contains("kernel_output"))),
    };
    DIMENSION_NUMBERS.0.split_whitespace().map(|name| (name.to_owned(), place(name))).collect()
}
