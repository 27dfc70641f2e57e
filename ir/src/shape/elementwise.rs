//! Rules for operators that keep or broadcast their operands' shapes.

use std::cmp::Ordering;

use super::dims::unify;
use super::operand::require_defined;
use super::{Operand, broadcast};
use crate::op::{Activation, Binary, Comparison, Grid, Unary};
use crate::{DType, Result, Type, require};

pub(super) fn unary(kind: Unary, x: Operand<'_>) -> Result<Type> {
    use Unary::*;
    let dtype = x.dtype();
    let accepted = match kind {
        ComplexAbs | Real | Imag => {
            x.require_dtype(DType::C64, "operand")?;
            return Ok(Type::new(DType::F32, x.shape().to_vec()));
        }
        ZerosLike => true,
        LogicalNot => dtype == DType::Bool,
        Neg | Square => dtype != DType::Bool,
        Abs | Sign | Relu | Relu0To1 | Relu6 | ReluN1To1 => dtype.is_float() || dtype.is_integer(),
        Ceil | Cos | Elu | Exp | Floor | Gelu | GeluTanh | HardSwish | Log | Logistic | Round | Rsqrt | Sin | Sqrt
        | Tanh => x.is_real(),
    };
    require_defined(accepted, dtype)?;
    Ok(x.plain_type())
}

/// A function of real numbers that keeps its operand's shape.
pub(super) fn real_function(x: Operand<'_>, least_rank: usize) -> Result<Type> {
    require_defined(x.is_real(), x.dtype())?;
    require!(x.rank() >= least_rank, "the operand cannot be a scalar");
    Ok(x.plain_type())
}

fn broadcast_pair([x, y]: [Operand<'_>; 2]) -> Result<Type> {
    require!(x.dtype() == y.dtype(), "the element types differ");
    require!(x.is_quantized() == y.is_quantized(), "only one operand is quantized");
    Ok(x.shaped(broadcast(x.shape(), y.shape())?))
}

pub(super) fn binary(kind: Binary, activation: Activation, operands: [Operand<'_>; 2]) -> Result<Type> {
    use Binary::*;
    let ty = broadcast_pair(operands)?;
    let ordered = ty.dtype.is_float() || ty.dtype.is_integer();
    let accepted = match kind {
        Add | Sub | Mul | Div => ty.dtype != DType::Bool,
        FloorDiv | FloorMod | Pow | SquaredDifference => ordered,
        Maximum | Minimum => ty.dtype != DType::C64,
        Atan2 | Prelu => operands[0].is_real(),
        BitwiseXor | RightShift => ty.dtype.is_integer(),
        LogicalAnd | LogicalOr => ty.dtype == DType::Bool,
    };
    require_defined(accepted, ty.dtype)?;
    require!(
        activation == Activation::None || (ordered && matches!(kind, Add | Sub | Mul | Div)),
        "takes no activation"
    );
    Ok(ty)
}

pub(super) fn compare(kind: Comparison, operands: [Operand<'_>; 2]) -> Result<Type> {
    let ty = broadcast_pair(operands)?;
    let is_equality = matches!(kind, Comparison::Equal | Comparison::NotEqual);
    require!(is_equality || ty.dtype != DType::C64, "complex numbers have no order");
    Ok(Type::new(DType::Bool, ty.shape))
}

pub(super) fn select([condition, x, y]: [Operand<'_>; 3]) -> Result<Type> {
    condition.require_dtype(DType::Bool, "condition")?;
    Ok(x.shaped(broadcast(condition.shape(), &broadcast_pair([x, y])?.shape)?))
}

pub(super) fn bitcast(x: Operand<'_>, to: DType) -> Result<Type> {
    let (from_size, to_size) = (x.dtype().size(), to.size());
    let shape = match from_size.cmp(&to_size) {
        Ordering::Equal => x.shape().to_vec(),
        Ordering::Greater => [x.shape(), &[(from_size / to_size).into()]].concat(),
        Ordering::Less => {
            let (last, leading) = x.split_last("operand")?;
            unify(last, (to_size / from_size).into(), "last size and the ratio of the element sizes")?;
            leading.to_vec()
        }
    };
    Ok(Type::new(to, shape))
}

pub(super) fn quantize(x: Operand<'_>, to: DType) -> Result<Type> {
    require!(x.dtype() == DType::F32 || x.is_quantized(), "the operand must be float32 or quantized");
    require!(matches!(to, DType::I8 | DType::U8 | DType::I16 | DType::I32), "cannot quantize to {to}");
    Ok(Type::new(to, x.shape().to_vec()))
}

pub(super) fn dequantize(x: Operand<'_>) -> Result<Type> {
    require!(x.dtype() == DType::F16 || x.is_quantized(), "the operand must be float16 or quantized");
    Ok(Type::new(DType::F32, x.shape().to_vec()))
}

pub(super) fn fake_quant(x: Operand<'_>, grid: &Grid) -> Result<Type> {
    x.require_dtype(DType::F32, "operand")?;
    require!(grid.lowest < grid.highest, "the grid has fewer than two levels");
    crate::verify::check_scales(&grid.quantization, x.shape())?;
    Ok(x.plain_type())
}
