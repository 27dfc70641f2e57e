//! Carries data through a kernel that lacks its type, in another type that the kernel has.

use xconv_ir::DType::{self, *};
use xconv_ir::op::{Binary, Comparison, Reduction, Unary};
use xconv_ir::traits::{Origin, Role};
use xconv_ir::{Op, Result, ValueId, unsupported};

use super::Site;

/// What an operator needs of the type that carries its data.
#[derive(Clone, Copy, PartialEq)]
enum Handling {
    /// It only copies elements, so any type of the same size will do.
    Copies,
    /// Its results are some of its operands' elements, or depend on their order alone.
    Orders,
    /// Sums and products, which are the same bits for signed and unsigned integers.
    Wraps,
    /// As `Orders`, but a result may also be the type's own least or greatest value.
    Bounds,
    Computes,
}

fn handling(op: &Op) -> Handling {
    const RING: [Reduction; 2] = [Reduction::Sum, Reduction::Prod];
    match op {
        Op::Unary(Unary::ZerosLike) => Handling::Copies,
        Op::Unary(Unary::Neg) | Op::Binary(Binary::Add | Binary::Sub | Binary::Mul, _) => Handling::Wraps,
        Op::Compare(Comparison::Equal | Comparison::NotEqual) | Op::Cumsum { .. } | Op::ScatterNd => Handling::Wraps,
        Op::Reduce { kind, .. } | Op::SegmentReduce(kind) if RING.contains(kind) => Handling::Wraps,
        Op::SegmentReduce(_) => Handling::Bounds,
        _ => match op.traits().origin {
            Origin::Copied => Handling::Copies,
            Origin::Picked | Origin::Described => Handling::Orders,
            Origin::Averaged | Origin::Computed => Handling::Computes,
        },
    }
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

/// A type among `types` on whose bits the operator does what it would on those of `dtype`.
fn same_bits(dtype: DType, handling: Handling, types: &[DType]) -> Option<DType> {
    let serves = |other: DType| match handling {
        Handling::Copies => true,
        Handling::Wraps => matches!(dtype, U32 | U64) && other.is_integer(),
        Handling::Orders | Handling::Bounds | Handling::Computes => false,
    };
    let has_same_size = |other: DType| dtype != Bool && other != Bool && other.size() == dtype.size();
    types.iter().copied().find(|&other| has_same_size(other) && serves(other))
}

/// Runs the operator in a type that it has a kernel for.
pub(super) fn carry(site: &Site<'_>) -> Result<Option<Vec<ValueId>>> {
    let Some(types) = site.capabilities.plain_types(site.op) else { return Ok(None) };
    let traits = site.op.traits();
    let is_carried = |&position: &usize| matches!(traits.role(position), Role::Data | Role::Weights | Role::Bias);
    let positions: Vec<usize> = (0..site.inputs.len()).filter(is_carried).collect();
    let dtype = site.dtype(site.inputs[positions[0]]);
    if types.contains(&dtype) {
        return Ok(None);
    }
    let handling = handling(site.op);
    if dtype == U32 && handling == Handling::Bounds {
        // Flipping the top bit keeps the order, and the ends of the type with it.
        let flipped = |x| site.binary(Binary::BitwiseXor, x, f64::from(i32::MIN));
        let signed = site.again_on(flipped(site.cast(site.inputs[0], I32)?)?)?;
        return super::one(site.cast(flipped(signed[0])?, dtype));
    }
    let reinterpreted = same_bits(dtype, handling, types);
    let is_usable =
        |other: &DType| types.contains(other) || *other == I64 && super::arithmetic::composes_int64(site.op);
    let carrier = reinterpreted.or_else(|| wider(dtype, handling).iter().copied().find(is_usable));
    let carrier = carrier.ok_or_else(|| unsupported!("TFLite's {} has no kernel for {dtype}", site.op.name()))?;

    // A cast between integers of one size keeps their bits too, but uint64 has none.
    let is_cast = reinterpreted.is_none() || dtype.is_integer() && carrier.is_integer() && dtype != U64;
    let convert = |x, to| site.op(if is_cast { Op::Cast { to } } else { Op::Bitcast { to } }, &[x]);
    let mut inputs = site.inputs.to_vec();
    for &position in &positions {
        inputs[position] = convert(inputs[position], carrier)?;
    }
    let mut outputs = site.again(&inputs)?;
    if handling == Handling::Bounds {
        let count = f64::from(1 << (8 * dtype.size()));
        let least = if dtype.is_unsigned() { 0.0 } else { -count / 2.0 };
        outputs[0] = site.minimum(site.maximum(outputs[0], least)?, least + count - 1.0)?;
    }
    let restored = |(y, like)| if site.dtype(y) == site.dtype(like) { Ok(y) } else { convert(y, site.dtype(like)) };
    outputs.into_iter().zip(site.again(site.inputs)?).map(restored).collect::<Result<_>>().map(Some)
}
