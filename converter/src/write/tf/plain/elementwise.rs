//! Functions of single elements.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use xconv_ir::DType;
use xconv_ir::op::{Activation, Binary, Comparison, Unary};

use super::site::Site;
use crate::read::source::Id;
use crate::write::tf::body::{Body, tensor_type};

pub(super) fn activate(body: &Body, x: Id, activation: Activation) -> Id {
    match activation {
        Activation::None => x,
        Activation::Relu => body.alike("Relu", &[x]),
        Activation::Relu6 => body.alike("Relu6", &[x]),
        Activation::ReluN1To1 => body.clamp(x, -1.0, 1.0),
    }
}

pub(super) fn unary(site: &Site<'_>, kind: Unary) -> Id {
    let (body, x) = (site.body, site.operands[0]);
    let dtype = body.dtype(x);
    // Half of `x`, times one plus an S-shaped curve.
    let gate = |curve: Id| body.alike("Mul", &[body.with_number("Mul", x, 0.5), body.with_number("AddV2", curve, 1.0)]);
    match kind {
        Unary::Gelu => gate(body.alike("Erf", &[body.with_number("Mul", x, FRAC_1_SQRT_2)])),
        Unary::GeluTanh => {
            let cubic = body.with_number("Mul", body.with_number("Pow", x, 3.0), 0.044_715);
            let inner = body.with_number("Mul", body.alike("AddV2", &[x, cubic]), FRAC_2_PI.sqrt());
            gate(body.alike("Tanh", &[inner]))
        }
        Unary::HardSwish => {
            let ramp = body.alike("Relu6", &[body.with_number("AddV2", x, 3.0)]);
            body.with_number("Mul", body.alike("Mul", &[x, ramp]), 1.0 / 6.0)
        }
        Unary::Relu0To1 => body.clamp(x, 0.0, 1.0),
        Unary::ReluN1To1 => body.clamp(x, -1.0, 1.0),
        Unary::Logistic => site.direct("Sigmoid", &[]),
        // TensorFlow has no unsigned kernels for these three.
        Unary::Abs if dtype.is_unsigned() => x,
        Unary::Sign if dtype.is_unsigned() => body.with_number("Minimum", x, 1.0),
        Unary::Neg if dtype.is_unsigned() => site.in_type(DType::I64, |site| site.direct("Neg", &[])),
        // TensorFlow has the same names for these.
        Unary::Abs
        | Unary::Ceil
        | Unary::ComplexAbs
        | Unary::Cos
        | Unary::Elu
        | Unary::Exp
        | Unary::Floor
        | Unary::Imag
        | Unary::Log
        | Unary::LogicalNot
        | Unary::Neg
        | Unary::Real
        | Unary::Relu
        | Unary::Relu6
        | Unary::Round
        | Unary::Rsqrt
        | Unary::Sign
        | Unary::Sin
        | Unary::Sqrt
        | Unary::Square
        | Unary::Tanh
        | Unary::ZerosLike => site.direct(&format!("{kind:?}"), &[]),
    }
}

pub(super) fn binary(site: &Site<'_>, kind: Binary) -> Id {
    let (body, x) = (site.body, site.operands[0]);
    let dtype = body.dtype(x);
    match kind {
        Binary::Add => site.direct("AddV2", &[]),
        Binary::Div => site.direct(if dtype.is_integer() { "TruncateDiv" } else { "RealDiv" }, &[]),
        Binary::Maximum if dtype == DType::Bool => site.direct("LogicalOr", &[]),
        Binary::Minimum if dtype == DType::Bool => site.direct("LogicalAnd", &[]),
        // The low bits of a signed power or square are those of the unsigned one.
        Binary::Pow if dtype.is_unsigned() => site.in_type(DType::I64, |site| site.direct("Pow", &[])),
        Binary::SquaredDifference if dtype.is_integer() && !matches!(dtype, DType::I32 | DType::I64) => {
            site.in_type(DType::I64, |site| site.direct("SquaredDifference", &[]))
        }
        Binary::Prelu => {
            let ty = tensor_type(DType::Bool, body.shape(x));
            let is_kept = body.one("GreaterEqual", &[x, body.number(dtype, 0.0)], &[], ty);
            site.give("SelectV2", &[is_kept, x, site.direct("Mul", &[])], &[])
        }
        // TensorFlow has the same names for these.
        Binary::Atan2
        | Binary::BitwiseXor
        | Binary::FloorDiv
        | Binary::FloorMod
        | Binary::LogicalAnd
        | Binary::LogicalOr
        | Binary::Maximum
        | Binary::Minimum
        | Binary::Mul
        | Binary::Pow
        | Binary::RightShift
        | Binary::SquaredDifference
        | Binary::Sub => site.direct(&format!("{kind:?}"), &[]),
    }
}

pub(super) fn compare(site: &Site<'_>, comparison: Comparison) -> Id {
    let body = site.body;
    // TensorFlow does not order booleans.
    let is_ordering = !matches!(comparison, Comparison::Equal | Comparison::NotEqual);
    let ordered = |id: Id| if is_ordering && body.dtype(id) == DType::Bool { body.cast(id, DType::I32) } else { id };
    site.give(&format!("{comparison:?}"), &[ordered(site.operands[0]), ordered(site.operands[1])], &[])
}
