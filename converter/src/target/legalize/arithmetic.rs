//! Integer and complex operators that no kernel has, from those that one does.

use xconv_ir::op::{Activation, Binary, Comparison, Extreme, Interpolation, PoolKind, Pooling, Reduction, Unary};
use xconv_ir::{DType, Dim, Op, Result, Tensor, ValueId, unsupported};

use super::{Site, one};
use crate::lower::builder::{Builder, Span};

/// Whether [`compose`] has the operator for int64.
pub(super) fn composes_int64(op: &Op) -> bool {
    matches!(op, Op::Binary(Binary::Div | Binary::FloorDiv, _) | Op::ArgReduce { .. })
}

pub(super) fn compose(site: &Site<'_>) -> Result<Option<Vec<ValueId>>> {
    let (b, x) = (site.builder, site.inputs[0]);
    let (dtype, y) = (b.dtype(x), site.inputs[site.inputs.len().min(2) - 1]);
    let clamp = |low: f64, high: f64| b.minimum(b.maximum(x, low)?, high);
    one(match *site.op {
        Op::Cast { to } if (dtype == DType::U64) != (to == DType::U64) => unsigned_cast(b, x, to),
        Op::Unary(Unary::Neg) | Op::Binary(Binary::Add | Binary::Sub, _) if dtype == DType::C64 => {
            by_halves(site, DType::F32)
        }
        Op::Binary(Binary::Mul, _) if dtype == DType::C64 => complex_product(b, x, y),
        Op::Split { axis, count } if dtype.size() == 8 => {
            let size =
                b.shape(x)[axis].fixed().ok_or_else(|| unsupported!("TFLite's SPLIT has no kernel for {dtype}"))?;
            return b.node(Op::SplitSizes { axis, sizes: vec![size / count; count] }, &[x], Vec::new()).map(Some);
        }
        Op::Unpack { axis, count } if dtype.size() == 8 => {
            return (0..count).map(|position| b.index(x, axis, position as i64)).collect::<Result<_>>().map(Some);
        }
        Op::Resize { method: Interpolation::Nearest, .. } if dtype.size() == 8 => resized_by_halves(site),
        _ if !dtype.is_integer() => return Ok(None),
        Op::Pool2D(pooling) if pooling.kind == PoolKind::Max && matches!(dtype, DType::I32 | DType::I64) => {
            max_pool(b, x, pooling)
        }
        Op::Unary(Unary::Square) => b.mul(x, x),
        Op::Unary(Unary::Abs | Unary::Relu) if dtype.is_unsigned() => Ok(x),
        Op::Unary(Unary::Abs) if dtype == DType::I64 => b.maximum(x, b.op(Unary::Neg, &[x])?),
        Op::Unary(Unary::Sign) if dtype.is_unsigned() => b.cast(b.binary(Comparison::NotEqual, x, 0.0)?, dtype),
        Op::Unary(Unary::Relu) => b.maximum(x, 0.0),
        Op::Unary(Unary::Relu6) => clamp(0.0, 6.0),
        Op::Unary(Unary::Relu0To1) => clamp(0.0, 1.0),
        Op::Unary(Unary::ReluN1To1) => clamp(-1.0, 1.0),
        Op::Unary(Unary::Sign) if dtype == DType::I64 => clamp(-1.0, 1.0),
        Op::Binary(Binary::SquaredDifference, _) => b.sub(x, y).and_then(|difference| b.mul(difference, difference)),
        Op::Binary(Binary::Pow, _) if dtype != DType::I32 || b.splat(y).is_some() => power(b, x, y),
        Op::Binary(Binary::BitwiseXor, _) if dtype.size() == 8 => by_halves(site, DType::I32),
        Op::Binary(Binary::RightShift, _) if dtype == DType::I64 => shifted(b, x, y),
        Op::Binary(Binary::FloorDiv, _) if dtype == DType::I64 => floor_quotient(b, x, y),
        Op::Binary(Binary::Div, Activation::None) if dtype == DType::I64 => {
            let floor = floor_quotient(b, x, y)?;
            let is_inexact = b.binary(Comparison::NotEqual, b.mul(floor, y)?, x)?;
            b.add(floor, b.cast(b.and(is_inexact, b.binary(Comparison::Less, floor, 0.0)?)?, dtype)?)
        }
        Op::Compare(Comparison::Equal | Comparison::NotEqual) => return Ok(None),
        Op::Compare(_) if dtype == DType::U64 => b.op(site.op.clone(), &[in_order(b, x)?, in_order(b, y)?]),
        Op::Binary(kind @ (Binary::Maximum | Binary::Minimum), _) if dtype == DType::U64 => b.select(
            b.binary(if kind == Binary::Maximum { Comparison::Greater } else { Comparison::Less }, x, y)?,
            x,
            y,
        ),
        Op::ArgReduce { .. } if dtype == DType::U64 => b.op(site.op.clone(), &[in_order(b, x)?]),
        Op::ArgReduce { extreme, axis, to } if dtype == DType::I64 => {
            let best =
                b.reduce(if extreme == Extreme::Max { Reduction::Max } else { Reduction::Min }, x, &[axis], true)?;
            b.op(Op::ArgReduce { extreme: Extreme::Max, axis, to }, &[b.binary(Comparison::Equal, x, best)?])
        }
        Op::FullyConnected { activation: Activation::None, .. } => {
            let rows = b.reshape(x, &[Dim::open(), 1.into(), b.shape(y)[1]])?;
            let sums = b.reduce(Reduction::Sum, b.mul(rows, y)?, &[2], false)?;
            let biased = site.inputs.get(2).map_or(Ok(sums), |&bias| b.add(sums, bias))?;
            b.reshape(biased, &b.shape(site.again(site.inputs)?[0]))
        }
        Op::BatchMatMul { transpose_x, transpose_y, .. } => {
            let turned = |m, turns| if turns { b.move_axis(m, b.rank(m) - 1, b.rank(m) - 2) } else { Ok(m) };
            let rows = b.expand_dims(turned(x, transpose_x)?, &[b.rank(x) - 1])?;
            let products = b.mul(rows, b.expand_dims(turned(y, !transpose_y)?, &[b.rank(y) - 2])?)?;
            b.reduce(Reduction::Sum, products, &[b.rank(products) - 1], false)
        }
        _ => return Ok(None),
    })
}

fn bitcast(b: &Builder, x: ValueId, to: DType) -> Result<ValueId> {
    b.op(Op::Bitcast { to }, &[x])
}

/// Applies an elementwise operator to each half of every element.
fn by_halves(site: &Site<'_>, half: DType) -> Result<ValueId> {
    let halves = site.inputs.iter().map(|&x| bitcast(site, x, half)).collect::<Result<Vec<_>>>()?;
    bitcast(site, site.again(&halves)?[0], site.dtype(site.inputs[0]))
}

/// A nearest-neighbour resize only copies pixels, so each channel of 8 bytes can pass for two floats.
fn resized_by_halves(site: &Site<'_>) -> Result<ValueId> {
    let x = site.inputs[0];
    let mut shape = site.shape(x);
    shape[3] = site.product(&[shape[3], 2.into()])?;
    let resized = site.again_on(site.reshape(bitcast(site, x, DType::F32)?, &shape)?)?[0];
    let pairs = [&site.shape(resized)[..3], &[site.shape(x)[3], 2.into()]].concat();
    bitcast(site, site.reshape(resized, &pairs)?, site.dtype(x))
}

/// Along each axis in turn, the maximum of one strided slice for each place in the window.
fn max_pool(b: &Builder, x: ValueId, pooling: Pooling) -> Result<ValueId> {
    const LONGEST_WINDOW: usize = 256;
    let dtype = b.dtype(x);
    let least = b.constant(if dtype == DType::I32 { Tensor::scalar(i32::MIN) } else { Tensor::scalar(i64::MIN) });
    let along = |x: ValueId, axis: usize| {
        let [window, stride] = [pooling.window, pooling.strides].map(|sizes| sizes[axis - 1]);
        let Some(size) = b.shape(x)[axis].fixed().filter(|_| window <= LONGEST_WINDOW) else {
            return Err(unsupported!(
                "a maximum over windows of {dtype} needs known sizes, and {LONGEST_WINDOW} places at most"
            ));
        };
        let mut amounts = [[0, 0]; 4];
        amounts[axis] = pooling.padding.amounts(size, window, stride);
        let padded = b.pad(x, &amounts, Some(least))?;
        let starts = (size + amounts[axis][0] + amounts[axis][1] + 1).saturating_sub(window);
        let slice = |place: usize| {
            b.slice_axis(padded, axis, Span { step: stride as i64, ..Span::range(place, place + starts) })
        };
        (1..window).try_fold(slice(0)?, |most, place| b.maximum(most, slice(place)?))
    };
    along(along(x, 1)?, 2)
}

fn complex_product(b: &Builder, x: ValueId, y: ValueId) -> Result<ValueId> {
    let parts = |z| Ok::<_, xconv_ir::Error>([b.op(Unary::Real, &[z])?, b.op(Unary::Imag, &[z])?]);
    let ([p, q], [r, s]) = (parts(x)?, parts(y)?);
    let product = [b.sub(b.mul(p, r)?, b.mul(q, s)?)?, b.add(b.mul(p, s)?, b.mul(q, r)?)?];
    bitcast(b, b.pack(&product, b.rank(product[0]))?, DType::C64)
}

/// int64 values that are ordered as the uint64 ones are.
fn in_order(b: &Builder, x: ValueId) -> Result<ValueId> {
    b.add(bitcast(b, x, DType::I64)?, b.constant(Tensor::scalar(i64::MIN)))
}

/// A cast from uint64 or to it.
fn unsigned_cast(b: &Builder, x: ValueId, to: DType) -> Result<ValueId> {
    const WRAP: f64 = 18_446_744_073_709_551_616.0;
    if to == DType::U64 && b.dtype(x).is_float() {
        let x = b.cast(x, DType::F32)?;
        let wrapped = b.select(b.binary(Comparison::Less, x, WRAP / 2.0)?, x, b.sub(x, WRAP)?)?;
        return bitcast(b, b.cast(wrapped, DType::I64)?, to);
    }
    if to == DType::U64 {
        return bitcast(b, b.cast(x, DType::I64)?, to);
    }
    let signed = bitcast(b, x, DType::I64)?;
    if to.is_integer() || to == DType::Bool {
        return b.cast(signed, to);
    }
    let real = b.cast(signed, DType::F32)?;
    b.cast(b.select(b.binary(Comparison::Less, real, 0.0)?, b.add(real, WRAP)?, real)?, to)
}

/// Each float32 estimate settles 22 more bits of the quotient, and what is left of `x` is computed exactly.
fn floor_quotient(b: &Builder, x: ValueId, y: ValueId) -> Result<ValueId> {
    let divisor = b.cast(y, DType::F32)?;
    let estimate = |rest| b.cast(b.op(Unary::Round, &[b.div(b.cast(rest, DType::F32)?, divisor)?])?, DType::I64);
    let multiple = b.sub(x, b.binary(Binary::FloorMod, x, y)?)?;
    (0..2).try_fold(estimate(x)?, |quotient, _| b.add(quotient, estimate(b.sub(multiple, b.mul(quotient, y)?)?)?))
}

fn shifted(b: &Builder, x: ValueId, y: ValueId) -> Result<ValueId> {
    let places = b.minimum(b.maximum(y, 0.0)?, 63.0)?;
    let powers = b.constant(Tensor::vector((0..64).map(|place: u32| 1i64 << place.min(62)).collect()));
    let quotient = floor_quotient(b, x, b.op(Op::Gather { axis: 0, batch_dims: 0 }, &[powers, places])?)?;
    let sign = b.op(Unary::Neg, &[b.cast(b.binary(Comparison::Less, x, 0.0)?, DType::I64)?])?;
    b.select(b.binary(Comparison::Equal, places, 63.0)?, sign, quotient)
}

/// By squaring, so that it wraps as integer products do. As in XLA, a negative power of anything but 1 and -1 is 0.
fn power(b: &Builder, x: ValueId, exponent: ValueId) -> Result<ValueId> {
    let dtype = b.dtype(x);
    let shape = xconv_ir::shape::broadcast(&b.shape(x), &b.shape(exponent))?;
    if let Some(number @ 1.0..=64.0) = b.splat(exponent) {
        return b.broadcast_to((1..number as usize).try_fold(x, |product, _| b.mul(product, x))?, &shape);
    }
    if dtype.size() == 8 {
        return Err(unsupported!("a power of {dtype} needs a constant exponent from 1 to 64"));
    }
    let (mut product, mut square) = (b.scalar(dtype, 1.0), x);
    for bit in 0..8 * dtype.size() {
        let rest = b.binary(Binary::RightShift, exponent, bit as f64)?;
        let is_set = b.binary(Comparison::NotEqual, b.binary(Binary::FloorMod, rest, 2.0)?, 0.0)?;
        product = b.select(is_set, b.mul(product, square)?, product)?;
        square = b.mul(square, square)?;
    }
    let is_fraction = b.and(
        b.binary(Comparison::Less, exponent, 0.0)?,
        b.binary(Comparison::NotEqual, b.op(Unary::Abs, &[x])?, 1.0)?,
    )?;
    b.select(is_fraction, 0.0, product)
}
