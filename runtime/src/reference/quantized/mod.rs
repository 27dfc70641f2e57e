//! Kernels on quantized tensors, equal to LiteRT's reference kernels bit for bit.
//!
//! That equality fixes details that look arbitrary, such as which factors are multiplied in `f32` and which in `f64`.
//! The SIMD kernels take their parameters from here.

mod affine;
pub(crate) mod binary;
pub(super) mod blockwise;
pub(super) mod convert;
mod fixed;
pub(crate) mod hybrid;
pub(super) mod image;
pub(crate) mod layer;
pub(super) mod lstm;
pub(crate) mod reduce;
pub(crate) mod softmax;
mod table;
pub(super) mod unary;

pub(crate) use self::affine::Affine;
pub(crate) use self::fixed::Multiplier;
