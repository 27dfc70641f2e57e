//! The element types that each kernel takes, and the wider types that carry the others through it.
//!
//! Narrow integers are mostly left out on purpose: TFLite's arithmetic reads them as quantized, and silently gives
//! other results.

use xconv_ir::DType::{self, *};
use xconv_ir::op::{Binary, Comparison, Interpolation, PoolKind, Reduction, Unary};
use xconv_ir::{Op, Result, ValueId, unsupported};

use super::Site;

const FLOAT: &[DType] = &[F32];
const NARROW: &[DType] = &[F32, I32];
const WIDE: &[DType] = &[F32, I32, I64];
const BYTES: &[DType] = &[F32, I32, I64, I8, U8];
const NUMBERS: &[DType] = &[F32, I32, I64, I8, U8, I16];
const ALL_PLAIN: &[DType] = &[F32, I32, I64, I8, U8, I16, Bool];

/// How an operator treats its data.
#[derive(Clone, Copy, PartialEq)]
enum Handling {
    /// It only copies elements, so any type of the same size will do.
    Copies,
    /// Its results are some of its operands' elements, or depend on their order alone.
    Orders,
    /// Sums and products, which are the same bits for signed and unsigned integers.
    Wraps,
    Computes,
    /// As `Orders`, but a result may also be the type's own least or greatest value.
    Bounds,
}

/// The types that the operator takes, how it treats them, and which operands have that type.
fn kernel(op: &Op, count: usize) -> Option<(&'static [DType], Handling, Vec<usize>)> {
    use Handling::*;
    let (all, first) = ((0..count).collect(), vec![0]);
    Some(match op {
        Op::Unary(Unary::LogicalNot | Unary::Real | Unary::Imag | Unary::ComplexAbs) => return None,
        Op::Unary(Unary::Neg) => (WIDE, Wraps, first),
        Op::Unary(Unary::ZerosLike) => (WIDE, Copies, first),
        Op::Unary(Unary::Abs | Unary::Sign) => (NARROW, Computes, first),
        Op::Binary(Binary::LogicalAnd | Binary::LogicalOr, _) => return None,
        Op::Binary(Binary::Add | Binary::Sub | Binary::Mul, _) | Op::Cumsum { .. } => (WIDE, Wraps, all),
        Op::Binary(Binary::Maximum | Binary::Minimum, _) => (WIDE, Orders, all),
        Op::Binary(Binary::FloorMod, _) => (WIDE, Computes, all),
        Op::Binary(Binary::Div | Binary::FloorDiv | Binary::Pow | Binary::SquaredDifference, _) => {
            (NARROW, Computes, all)
        }
        Op::Binary(Binary::BitwiseXor | Binary::RightShift, _) => (&[I8, U8, I16, U16, I32, U32], Computes, all),
        Op::Compare(Comparison::Equal | Comparison::NotEqual) => (&[F32, I32, I64, Bool], Wraps, all),
        Op::Compare(_) => (WIDE, Orders, all),
        Op::Select => (ALL_PLAIN, Copies, vec![1, 2]),
        Op::Reduce { kind: Reduction::Any | Reduction::All, .. } => return None,
        Op::Reduce { kind: Reduction::Sum | Reduction::Prod, .. } => (WIDE, Wraps, first),
        Op::Reduce { kind: Reduction::Max | Reduction::Min, .. } => (WIDE, Orders, first),
        Op::Reduce { .. } | Op::Range => (WIDE, Computes, all),
        Op::ArgReduce { .. } => (&[F32, I32, I8, U8, Bool], Orders, first),
        Op::TopK => (BYTES, Orders, first),
        Op::Unique { .. } => (NUMBERS, Orders, first),
        Op::Where => (&[Bool, F32, I32, I64], Orders, first),
        Op::SegmentReduce(Reduction::Sum | Reduction::Prod) => (NARROW, Wraps, first),
        Op::SegmentReduce(_) => (NARROW, Bounds, first),
        Op::ScatterNd => (&[F32, I32, I64, Bool], Wraps, vec![1]),
        Op::Pool2D(pooling) if pooling.kind == PoolKind::Max => (FLOAT, Orders, first),
        Op::Resize { method: Interpolation::Nearest, .. } => (&[F32, I8, U8, I16], Copies, first),
        Op::Resize { .. } => (FLOAT, Computes, first),
        Op::Concat { .. } => (ALL_PLAIN, Copies, all),
        Op::Pack { .. } => (NUMBERS, Copies, all),
        Op::Unpack { .. } => (&[F32, I32, I8, U8, I16, Bool], Copies, first),
        Op::Split { .. } => (&[F32, I32, I8, U8, I16], Copies, first),
        Op::SplitSizes { .. } | Op::MirrorPad { .. } => (NUMBERS, Copies, first),
        Op::Pad => (NUMBERS, Copies, (0..count).step_by(2).collect()),
        Op::DynamicUpdateSlice => (&[F32, I32, I64, I8, Bool], Copies, vec![0, 1]),
        Op::OneHot { .. } => (&[F32, I32, I64, I8, U8, Bool], Copies, vec![2, 3]),
        Op::Fill => (&[F32, I32, I64, I8, I16, Bool], Copies, vec![1]),
        Op::ReverseSequence { .. } => (&[F32, I32, I64, U8, I16], Copies, first),
        Op::Tile => (&[F32, I32, I64, I8, U8, Bool], Copies, first),
        Op::DepthToSpace { .. } | Op::SpaceToDepth { .. } | Op::SpaceToBatch | Op::BatchToSpace => {
            (BYTES, Copies, first)
        }
        Op::Transpose { .. } | Op::Slice | Op::StridedSlice { .. } | Op::Reverse { .. } => (ALL_PLAIN, Copies, first),
        Op::Gather { .. } | Op::GatherNd => (ALL_PLAIN, Copies, first),
        Op::Unary(_) | Op::Binary(..) | Op::LeakyRelu { .. } | Op::Pool2D(_) => (FLOAT, Computes, all),
        Op::Softmax { .. } | Op::LogSoftmax | Op::L2Normalize | Op::LocalResponseNorm { .. } => (FLOAT, Computes, all),
        Op::Conv2D(_) | Op::DepthwiseConv2D(_) | Op::Conv3D(_) | Op::FullyConnected { .. } | Op::BatchMatMul { .. } => {
            (FLOAT, Computes, all)
        }
        Op::TransposeConv2D(_) | Op::TransposeConv3D(_) => {
            (FLOAT, Computes, (0..count).filter(|&at| at != 2).collect())
        }
        _ => return None,
    })
}

/// The types that hold every value of `dtype`, narrowest first. Floats are computed as float32 anyway.
fn wider(dtype: DType, handling: Handling) -> &'static [DType] {
    let keeps_values = matches!(handling, Handling::Copies | Handling::Orders);
    match dtype {
        I8 | U8 | I16 | U16 if handling == Handling::Bounds => &[I32],
        _ if handling == Handling::Bounds => &[],
        Bool | I8 | U8 | I16 | U16 if keeps_values => &[I32, F32],
        Bool | I8 | U8 | I16 | U16 => &[I32],
        I32 | U32 => &[I64],
        F16 | BF16 | F64 => &[F32],
        _ => &[],
    }
}

/// Runs the operator in a type that it has a kernel for.
pub(super) fn carry(site: &Site<'_>) -> Result<Option<Vec<ValueId>>> {
    let Some((types, handling, positions)) = kernel(site.op, site.inputs.len()) else { return Ok(None) };
    let dtype = site.dtype(site.inputs[positions[0]]);
    if types.contains(&dtype) {
        return Ok(None);
    }
    if dtype == U32 && handling == Handling::Bounds {
        // Flipping the top bit keeps the order, and the ends of the type with it.
        let flipped = |x| site.binary(Binary::BitwiseXor, x, f64::from(i32::MIN));
        let signed = site.again_on(flipped(site.cast(site.inputs[0], I32)?)?)?;
        return super::one(site.cast(flipped(signed[0])?, dtype));
    }
    let may_share_bits = handling == Handling::Copies || handling == Handling::Wraps && matches!(dtype, U32 | U64);
    let is_twin = |other: &&DType| dtype != Bool && **other != Bool && other.size() == dtype.size();
    let twin = types
        .iter()
        .filter(is_twin)
        .find(|other| may_share_bits && (other.is_integer() || handling == Handling::Copies));
    let is_composed = |other: &DType| *other == I64 && super::arithmetic::composes_int64(site.op);
    let carrier =
        twin.or_else(|| wider(dtype, handling).iter().find(|other| types.contains(other) || is_composed(other)));
    let carrier = *carrier.ok_or_else(|| unsupported!("TFLite's {} has no kernel for {dtype}", site.op.name()))?;
    // A cast between integers of one size keeps their bits too, but uint64 has none.
    let is_cast = twin.is_none() || dtype.is_integer() && carrier.is_integer() && dtype != U64;
    let convert = |x, to| site.op(if is_cast { Op::Cast { to } } else { Op::Bitcast { to } }, &[x]);
    let mut inputs = site.inputs.to_vec();
    for &position in &positions {
        inputs[position] = convert(inputs[position], carrier)?;
    }
    let restored = |(y, like)| if site.dtype(y) == site.dtype(like) { Ok(y) } else { convert(y, site.dtype(like)) };
    let mut outputs = site.again(&inputs)?;
    if handling == Handling::Bounds {
        let count = f64::from(1 << (8 * dtype.size()));
        let least = if dtype.is_unsigned() { 0.0 } else { -count / 2.0 };
        outputs[0] = site.minimum(site.maximum(outputs[0], least)?, least + count - 1.0)?;
    }
    outputs.into_iter().zip(site.again(site.inputs)?).map(restored).collect::<Result<_>>().map(Some)
}
