//! Chooses the kernel of a call.

use xconv_ir::shape::{self, Operand};
use xconv_ir::traits::{Accumulation, Role};
use xconv_ir::{Op, Result, Tensor, Type};

use crate::kernel::{Call, Kernel};
use crate::reference;
use crate::simd::{self, Fusion, Target};

/// A kernel, with what a profile says of it.
pub(crate) struct PlannedKernel {
    pub kernel: Box<dyn Kernel>,
    pub operator: String,
    pub multiply_adds: u64,
    pub fused: Option<Box<Fused>>,
}

/// The layer that a fused kernel was prepared for.
pub(crate) struct Fused {
    pub op: Op,
    /// The layer's own.
    pub result: Type,
    pub fusion: Fusion,
}

impl PlannedKernel {
    pub fn new(kernel: Box<dyn Kernel>, call: Call<'_>) -> Self {
        Self { multiply_adds: multiply_adds(call).unwrap_or(0), ..Self::named(kernel, call.op.name().to_owned()) }
    }

    pub fn named(kernel: Box<dyn Kernel>, operator: String) -> Self {
        Self { kernel, operator, multiply_adds: 0, fused: None }
    }
}

pub(crate) fn prepare(call: Call<'_>, target: Target<'_>) -> Result<PlannedKernel> {
    let kernel = simd::prepare(call, &Fusion::default(), target).map_or_else(|| reference::prepare(call), Ok)?;
    Ok(PlannedKernel::new(kernel, call))
}

/// The types of the results, with their declared quantization, if the operands settle their sizes.
pub(crate) fn fixed_outputs(op: &Op, operands: &[Operand<'_>], declared: &[Type]) -> Option<Vec<Type>> {
    let inferred = shape::infer(op, operands, &[]).ok().filter(|types| types.len() == declared.len())?;
    let complete = |(ty, declared): (Type, &Type)| {
        Tensor::allowed_len(ty.dtype, &ty.fixed_shape()?).ok()?;
        Some(Type { quantization: declared.quantization.clone(), ..ty })
    };
    inferred.into_iter().zip(declared).map(complete).collect()
}

pub(super) fn multiply_adds(call: Call<'_>) -> Option<u64> {
    let x = call.inputs.first()?.ty;
    let results = call.outputs.first()?.element_count()?;
    let (positions, terms) = match call.op.traits().accumulation {
        Accumulation::Weights { channel_axis } => {
            let mut filter = call.operand(Role::Weights)?.ty.fixed_shape()?;
            // Most taps of a transposed convolution meet no input, so its products are counted from the input's side.
            let is_transposed = matches!(call.op, Op::TransposeConv2D(_) | Op::TransposeConv3D(_));
            filter.remove(if is_transposed { filter.len() - 1 } else { channel_axis });
            (if is_transposed { x.element_count()? } else { results }, filter.iter().product())
        }
        Accumulation::Row { is_transposed } => {
            (results, x.fixed_shape()?.last_chunk::<2>()?[usize::from(!is_transposed)])
        }
        Accumulation::None
        | Accumulation::LastAxis
        | Accumulation::Window(_)
        | Accumulation::Axes(_)
        | Accumulation::Any => return None,
    };
    (positions as u64).checked_mul(terms as u64)
}
