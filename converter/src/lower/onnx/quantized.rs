//! Quantized ONNX. Each operator computes on real values, and gives the integers that store its result. The next finds
//! the real value behind those integers again and puts it on an `Op::FakeQuant` grid, from which the quantizer takes
//! its formats. So the integers remain only where some other operator reads them.

use xconv_ir::op::{Binary, Comparison, Grid, Interpolation, PoolKind, Reduction, Unary};
use xconv_ir::{DType, Dim, Op, Quantization, Result, Tensor, ValueId, invalid, require, unsupported};

use super::convolution::convolve;
use super::operands::{along_last, clamp, gather, on_axis, unknown_choice};
use super::pooling::{average_pool, global};
use super::product::{general_product, matrix_product};
use crate::lower::builder::{Builder, Span};
use crate::lower::quantized::on_grid;
use crate::lower::walk::{Call, Row, Rule, resolve_axis};

pub(super) const ROWS: &[Row] = &[
    ("QuantizeLinear", Rule::One(quantize)),
    ("DequantizeLinear", Rule::One(dequantize)),
    ("DynamicQuantizeLinear", Rule::Many(quantize_by_range)),
    ("QLinearConv", Rule::One(quantized_convolution)),
    ("QLinearMatMul", Rule::One(quantized_product)),
    ("ConvInteger", Rule::One(integer_convolution)),
    ("MatMulInteger", Rule::One(integer_product)),
];

/// The operators that ONNX Runtime's quantizer adds to the standard ones.
pub(super) const CONTRIBUTED: &[Row] = &[
    ("QuantizeLinear", Rule::One(quantize)),
    ("DequantizeLinear", Rule::One(dequantize)),
    ("QLinearAdd", Rule::One(|c| result(c, c.add(operand(c, 0)?, operand(c, 3)?)?, 6))),
    ("QLinearMul", Rule::One(|c| result(c, c.mul(operand(c, 0)?, operand(c, 3)?)?, 6))),
    ("QLinearSigmoid", Rule::One(|c| result(c, c.op(Unary::Logistic, &[operand(c, 0)?])?, 3))),
    ("QLinearLeakyRelu", Rule::One(leaky_relu)),
    ("QLinearAveragePool", Rule::One(|c| result(c, along_last(c, image(c)?, 1, |x| average_pool(c, x))?, 3))),
    ("QLinearGlobalAveragePool", Rule::One(|c| result(c, global(c, Reduction::Mean, image(c)?)?, 3))),
    ("QLinearConcat", Rule::One(concat)),
    ("QLinearSoftmax", Rule::One(softmax)),
    ("QGemm", Rule::One(general_quantized_product)),
];

/// float32 holds the sum of this many products of two 8-bit differences exactly.
const EXACT_TERMS: usize = 256;
/// How many rearrangements of stored integers are looked through.
const MOST_MOVES: usize = 8;

/// The least and greatest value of a type that stores quantized values.
fn ends(dtype: DType) -> Result<[i32; 2]> {
    match dtype {
        DType::I8 => Ok([-128, 127]),
        DType::U8 => Ok([0, 255]),
        DType::I16 => Ok([-32768, 32767]),
        DType::U16 => Ok([0, 65535]),
        _ => Err(unsupported!("it quantizes to {dtype}")),
    }
}

/// Scales and zero points, as floats that broadcast against the tensor that they belong to.
struct Format {
    scale: ValueId,
    zero_point: ValueId,
    /// The axis that they run along, unless they come in blocks.
    axis: Option<usize>,
}

/// A scale or a zero point as floats: one number, or a vector along `axis` of `rank`.
fn spread(c: &Call<'_>, parameter: ValueId, axis: i64, rank: usize) -> Result<ValueId> {
    let real = c.cast(parameter, DType::F32)?;
    match c.rank(real) {
        _ if c.ty(real).element_count() == Some(1) => c.reshape(real, &[]),
        1 => on_axis(c, real, resolve_axis(axis, rank)?, rank),
        _ => Ok(real),
    }
}

impl Format {
    /// That of `x`, from the operand `first` and the one after it.
    fn of(c: &Call<'_>, x: ValueId, first: usize, axis: i64) -> Result<Self> {
        let rank = c.rank(x);
        let scale = c.input(first)?;
        let zero_point = c.given(first + 1)?.unwrap_or_else(|| c.scalar(DType::F32, 0.0));
        let block: usize = c.get_or("block_size", 0)?;
        if block == 0 {
            let is_vector = c.rank(scale).max(c.rank(zero_point)) <= 1;
            let scale = spread(c, scale, axis, rank)?;
            let zero_point = spread(c, zero_point, axis, rank)?;
            return Ok(Self { scale, zero_point, axis: is_vector.then(|| resolve_axis(axis, rank).unwrap_or(0)) });
        }
        let axis = resolve_axis(axis, rank)?;
        let blocks = c.div(c.iota(c.shape(x)[axis])?, block as f64)?;
        let repeated = |parameter| match c.cast(parameter, DType::F32)? {
            real if c.rank(real) == 0 => Ok(real),
            real => gather(c, real, axis, blocks).map(|all| c.materialized(all)),
        };
        Ok(Self { scale: repeated(scale)?, zero_point: repeated(zero_point)?, axis: None })
    }

    fn stored(&self, b: &Builder, real: ValueId, dtype: DType) -> Result<ValueId> {
        let [low, high] = ends(dtype)?.map(f64::from);
        let steps = b.op(Unary::Round, &[b.div(real, self.scale)?])?;
        b.cast(clamp(b, b.add(steps, self.zero_point)?, low, high)?, dtype)
    }

    /// The real value that [`Self::stored`] made these integers of, rearranged as they have been since.
    fn origin(&self, b: &Builder, stored: ValueId, grid: &Grid, moves: usize) -> Option<ValueId> {
        let producer = b.producer(stored)?;
        if is_move(&producer.op) {
            (moves < MOST_MOVES && !grid.quantization.is_per_axis()).then_some(())?;
            let mut operands = producer.inputs.clone();
            operands[0] = self.origin(b, operands[0], grid, moves + 1)?;
            if producer.op == Op::Pad {
                let filler = operands.split_off(2).pop().unwrap_or_else(|| b.scalar(DType::F32, 0.0));
                operands.extend(Some(self.plain(b, filler).ok()?).filter(|&real| b.splat(real) != Some(0.0)));
            }
            // The builder gives an equal node's results again, which tells the place of this one among them.
            let results = |operands| b.node(producer.op.clone(), operands, Vec::new()).ok();
            let place = results(&producer.inputs)?.into_iter().position(|result| result == stored)?;
            return Some(results(&operands)?[place]);
        }
        let [low, high] = ends(b.dtype(stored)).ok()?.map(|end| b.scalar(DType::F32, end.into()));
        let steps: [(Op, Option<ValueId>); 6] = [
            (Op::Cast { to: b.dtype(stored) }, None),
            (Binary::Minimum.into(), Some(high)),
            (Binary::Maximum.into(), Some(low)),
            (Binary::Add.into(), Some(self.zero_point)),
            (Unary::Round.into(), None),
            (Binary::Div.into(), Some(self.scale)),
        ];
        let before = |value, (op, parameter): (Op, Option<ValueId>)| {
            let inputs = b.producer_if(value, |own| *own == op)?.inputs;
            parameter.is_none_or(|parameter| b.tensor(inputs[1]) == b.tensor(parameter)).then_some(inputs[0])
        };
        rounded(b, steps.into_iter().try_fold(stored, before)?, grid).ok()
    }

    /// The grid of signed levels, if the parameters are constants that TFLite can store.
    fn grid(&self, b: &Builder, dtype: DType, weights: Option<Tensor>) -> Option<Grid> {
        let [low, high] = ends(dtype).ok()?;
        let shift = (low + high + 1) / 2;
        let scales: Vec<f32> = b.tensor(self.scale)?.values().ok()?.to_vec();
        let points = b.tensor(self.zero_point)?.to_i64s();
        let is_usable = scales.iter().all(|scale| scale.is_normal() && *scale > 0.0);
        (is_usable && (points.len() == 1 || points.len() == scales.len())).then_some(())?;
        let zero_points = points.iter().cycle().take(scales.len()).map(|point| point - i64::from(shift)).collect();
        let axis = if scales.len() > 1 { self.axis? } else { 0 };
        // TFLite's weights leave out the lowest level.
        let is_narrow = weights.is_some_and(|weights| !weights.to_i64s().contains(&low.into()));
        let lowest = low - shift + i32::from(is_narrow && points.iter().all(|&point| point == i64::from(shift)));
        Some(Grid { quantization: Quantization { scales, zero_points, axis }, lowest, highest: high - shift })
    }

    fn plain(&self, b: &Builder, stored: ValueId) -> Result<ValueId> {
        b.mul(b.sub(b.cast(stored, DType::F32)?, self.zero_point)?, self.scale)
    }

    fn real(&self, b: &Builder, stored: ValueId) -> Result<ValueId> {
        let Some(grid) = self.grid(b, b.dtype(stored), b.tensor(stored)) else { return self.plain(b, stored) };
        match self.origin(b, stored, &grid, 0) {
            Some(real) => Ok(real),
            None => on_grid(b, self.plain(b, stored)?, grid),
        }
    }
}

/// Whether the operator only picks among the elements of its first operand, so that it may as well pick real values.
fn is_move(op: &Op) -> bool {
    match op {
        Op::Pool2D(pooling) => pooling.kind == PoolKind::Max,
        Op::Resize { method, .. } => *method == Interpolation::Nearest,
        Op::Reshape | Op::Transpose { .. } | Op::StridedSlice { .. } | Op::Gather { .. } | Op::Pad => true,
        _ => matches!(op, Op::Split { .. } | Op::SplitSizes { .. } | Op::DepthToSpace { .. } | Op::SpaceToDepth { .. }),
    }
}

/// `x` on the grid. Exporters repeat a grid after each reshape, where it would only part the layers around it.
fn rounded(b: &Builder, x: ValueId, grid: &Grid) -> Result<ValueId> {
    let before =
        |&x: &ValueId| Some(b.producer_if(x, |op| matches!(op, Op::Reshape | Op::Transpose { .. }))?.inputs[0]);
    let is_on_grid = |x| b.producer_if(x, |op| matches!(op, Op::FakeQuant(own) if own == grid)).is_some();
    let mut sources = std::iter::successors(Some(x), before).take(MOST_MOVES);
    if is_on_grid(x) || !grid.quantization.is_per_axis() && sources.any(is_on_grid) {
        Ok(x)
    } else {
        on_grid(b, x, grid.clone())
    }
}

fn quantize(c: &Call<'_>) -> Result<ValueId> {
    // They are about 8-bit floats, and about dividing in a narrower type.
    c.ignore(&["saturate", "precision"]);
    let x = c.cast(c.input(0)?, DType::F32)?;
    let stated = c.numbered_type("output_dtype")?;
    let dtype = c.given(2)?.map(|zero_point| c.dtype(zero_point)).or(stated).unwrap_or(DType::U8);
    let format = Format::of(c, x, 1, c.get_or("axis", 1)?)?;
    // A quantized layer needs its result's grid even if the integers are the model's output.
    let before = |&x: &ValueId| c.producer(x)?.inputs.first().copied();
    let is_on_grid = |x| c.producer_if(x, |op| matches!(op, Op::FakeQuant(_))).is_some() && !c.is_weight(x);
    let ends_layer = std::iter::successors(Some(x), before).take(MOST_MOVES).any(is_on_grid);
    match format.grid(c, dtype, None).filter(|_| ends_layer) {
        Some(grid) => format.stored(c, rounded(c, x, &grid)?, dtype),
        None => format.stored(c, x, dtype),
    }
}

fn dequantize(c: &Call<'_>) -> Result<ValueId> {
    c.numbered_type("output_dtype")?;
    let x = c.input(0)?;
    Format::of(c, x, 1, c.get_or("axis", 1)?)?.real(c, x)
}

fn quantize_by_range(c: &Call<'_>) -> Result<Vec<ValueId>> {
    let [x] = c.operands()?;
    let axes: Vec<usize> = (0..c.rank(x)).collect();
    let low = c.minimum(c.reduce(Reduction::Min, x, &axes, false)?, 0.0)?;
    let high = c.maximum(c.reduce(Reduction::Max, x, &axes, false)?, 0.0)?;
    let scale = c.select(c.binary(Comparison::Equal, low, high)?, 1.0, c.div(c.sub(high, low)?, 255.0)?)?;
    let zero_point = c.op(Unary::Round, &[clamp(c, c.sub(0.0, c.div(low, scale)?)?, 0.0, 255.0)?])?;
    let stored = Format { scale, zero_point, axis: None }.stored(c, x, DType::U8)?;
    Ok(vec![stored, scale, c.cast(zero_point, DType::U8)?])
}

/// The real value of the operand `first`, whose scale and zero point follow it and run along `axis`.
fn operand_along(c: &Call<'_>, first: usize, axis: i64) -> Result<ValueId> {
    let x = c.input(first)?;
    let format = Format::of(c, x, first + 1, axis)?;
    // With no grid in the way, a node of constants folds.
    if c.inputs().is_ok_and(|all| all.iter().all(|&x| c.is_input_free(x))) {
        format.plain(c, x)
    } else {
        format.real(c, x)
    }
}

fn operand(c: &Call<'_>, first: usize) -> Result<ValueId> {
    operand_along(c, first, 1)
}

/// Stores the result in the format at `first`.
fn result(c: &Call<'_>, real: ValueId, first: usize) -> Result<ValueId> {
    let dtype = c.dtype(c.given(first + 1)?.map_or_else(|| c.input(0), Ok)?);
    Format::of(c, real, first, 1)?.stored(c, real, dtype)
}

/// A layer's int32 bias, whose step is the product of its operands' steps.
fn real_bias(c: &Call<'_>, index: usize) -> Result<Option<ValueId>> {
    let real = |bias| c.mul(c.cast(bias, DType::F32)?, c.mul(c.input(1)?, c.input(4)?)?);
    c.given(index)?.map(real).transpose()
}

fn quantized_convolution(c: &Call<'_>) -> Result<ValueId> {
    result(c, convolve(c, operand(c, 0)?, operand_along(c, 3, 0)?, real_bias(c, 8)?)?, 6)
}

fn quantized_product(c: &Call<'_>) -> Result<ValueId> {
    require!(c.ty(c.input(6)?).element_count() == Some(1), "its result must have one scale");
    result(c, matrix_product(c, operand_along(c, 0, -2)?, operand_along(c, 3, -1)?)?, 6)
}

fn general_quantized_product(c: &Call<'_>) -> Result<ValueId> {
    let weights = operand_along(c, 3, if c.is_set("transB", false)? { 0 } else { 1 })?;
    let bias = real_bias(c, 6)?.map(|bias| c.mul(bias, c.get_or("alpha", 1.0)?)).transpose()?;
    let product = general_product(c, operand(c, 0)?, weights, bias)?;
    if c.given(7)?.is_some() { result(c, product, 7) } else { Ok(product) }
}

fn leaky_relu(c: &Call<'_>) -> Result<ValueId> {
    result(c, c.op(Op::LeakyRelu { alpha: c.get_or("alpha", 0.01)? }, &[operand(c, 0)?])?, 3)
}

fn image(c: &Call<'_>) -> Result<ValueId> {
    if c.is_set("channels_last", false)? { Err(unknown_choice("channels_last", 1)) } else { operand(c, 0) }
}

fn concat(c: &Call<'_>) -> Result<ValueId> {
    let parts = (2..c.items.len()).step_by(3).map(|first| operand(c, first)).collect::<Result<Vec<_>>>()?;
    let rank = c.rank(*parts.first().ok_or_else(|| invalid!("it has nothing to join"))?);
    result(c, c.concat(&parts, resolve_axis(c.get("axis")?, rank)?)?, 0)
}

fn softmax(c: &Call<'_>) -> Result<ValueId> {
    let x = operand(c, 0)?;
    let axis = c.axis_or(-1, c.rank(x))?;
    if c.get::<i64>("opset")? < 13 && axis + 1 < c.rank(x) {
        return Err(unknown_choice("axis", axis));
    }
    result(c, along_last(c, x, axis, |x| c.op(Op::Softmax { beta: 1.0 }, &[x]))?, 3)
}

/// The operand `index` less its zero point, which runs along `axis`, as floats.
fn centred(c: &Call<'_>, index: usize, axis: i64) -> Result<ValueId> {
    c.warn("TFLite has no such integer layer, so it runs in float; the float model with --quantize dynamic is smaller and faster");
    let x = c.cast(c.input(index)?, DType::F32)?;
    c.given(index + 2)?.map_or(Ok(x), |zero_point| c.sub(x, spread(c, zero_point, axis, c.rank(x))?))
}

/// Adds up, as int32, what `product` makes of each run of `step` indices among `count`.
fn exact_sum(b: &Builder, count: usize, step: usize, product: impl Fn(Span) -> Result<ValueId>) -> Result<ValueId> {
    require!(count / step <= 1 << 12, "it sums over too many elements");
    let part = |start: usize| b.cast(product(Span::range(start, count.min(start + step)))?, DType::I32);
    (step..count).step_by(step).try_fold(part(0)?, |sum, start| b.add(sum, part(start)?))
}

fn integer_product(c: &Call<'_>) -> Result<ValueId> {
    let x = centred(c, 0, -2)?;
    let y = centred(c, 1, -1)?;
    let inner = c.rank(y).saturating_sub(2);
    exact_sum(c, c.fixed_size(y, inner)?, EXACT_TERMS, |run| {
        matrix_product(c, c.slice_axis(x, resolve_axis(-1, c.rank(x))?, run)?, c.slice_axis(y, inner, run)?)
    })
}

fn integer_convolution(c: &Call<'_>) -> Result<ValueId> {
    let x = centred(c, 0, 1)?;
    let filter = centred(c, 1, 0)?;
    let depth = c.fixed_size(filter, 1)?;
    let taps = Dim::product(&c.shape(filter)[2..]).fixed().unwrap_or(usize::MAX);
    let step = EXACT_TERMS / taps.max(1);
    if depth <= step {
        return c.cast(convolve(c, x, filter, None)?, DType::I32);
    }
    if step == 0 || c.get_or("group", 1usize)? != 1 {
        return Err(unsupported!("its sums are too long for TFLite to compute exactly; quantize the model statically"));
    }
    exact_sum(c, depth, step, |run| convolve(c, c.slice_axis(x, 1, run)?, c.slice_axis(filter, 1, run)?, None))
}
