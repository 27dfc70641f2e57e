//! Kernels on quantized tensors, equal to LiteRT's reference kernels bit for bit.
//!
//! That equality fixes details that look arbitrary, such as which factors are multiplied in `f32` and which in `f64`.
//! The SIMD kernels take their parameters from here.

mod affine;
pub(crate) mod binary;
mod convert;
mod fixed;
mod hybrid;
mod image;
pub(crate) mod layer;
pub(crate) mod reduce;
pub(crate) mod softmax;
mod table;
mod unary;

use xconv_ir::op::{Binary, Reduction};
use xconv_ir::{DType, Op};

pub(crate) use self::affine::Affine;
pub(super) use self::convert::{fake_quant, rescaling_concat};
pub(crate) use self::fixed::Multiplier;
use super::image::Sampling;
use super::site::{Prepared, Site};

pub(super) fn prepare(site: &Site<'_>) -> Prepared {
    match *site.op {
        Op::Quantize { .. } if site.x().dtype == DType::F32 => convert::quantize(site),
        Op::Quantize { .. } => convert::requantize(site),
        Op::Dequantize => convert::dequantize(site),
        Op::Unary(kind) => unary::unary(site, kind),
        Op::LeakyRelu { alpha } => unary::leaky_relu(site, alpha),
        // Operands and results share one scale, so the stored values can stand for the real ones.
        Op::Binary(Binary::Maximum | Binary::Minimum, _)
        | Op::Reduce { kind: Reduction::Max | Reduction::Min, .. }
        | Op::ArgReduce { .. }
        | Op::TopK
        | Op::ScatterNd
        | Op::Cast { .. } => super::arithmetic(site),
        Op::Binary(kind, activation) => binary::binary(site, kind, activation),
        Op::Compare(comparison) => binary::compare(site, comparison),
        Op::Conv2D(_)
        | Op::DepthwiseConv2D(_)
        | Op::Conv3D(_)
        | Op::TransposeConv2D(_)
        | Op::TransposeConv3D(_)
        | Op::FullyConnected { .. }
        | Op::BatchMatMul { .. } => {
            if site.x().dtype == DType::F32 {
                hybrid::layer(site)
            } else {
                layer::layer(site)
            }
        }
        Op::Pool2D(ref pooling) => image::pool(site, pooling),
        Op::Resize { align_corners, half_pixel_centers, .. } => {
            image::resize_bilinear(site, Sampling { align_corners, half_pixel_centers })
        }
        Op::Softmax { beta } => softmax::softmax(site, beta),
        Op::LogSoftmax => softmax::log_softmax(site),
        Op::L2Normalize => reduce::l2_normalize(site),
        Op::Reduce { kind: kind @ (Reduction::Sum | Reduction::Mean), ref axes, .. } => {
            reduce::sum(site, axes, kind == Reduction::Mean)
        }
        Op::Reduce { kind: Reduction::Prod, ref axes, .. } => reduce::product(site, axes),
        _ => Err(site.no_kernel()),
    }
}
