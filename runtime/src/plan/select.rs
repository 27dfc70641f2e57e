//! Chooses the kernel of a call.

use xconv_ir::shape::{self, Operand};
use xconv_ir::{Op, Result, Tensor, Type};

use crate::kernel::{Call, Kernel};
use crate::simd::{self, Fusion};
use crate::{Options, reference};

/// A kernel, with what a profile says of it.
pub(crate) struct Prepared {
    pub kernel: Box<dyn Kernel>,
    pub operator: String,
    pub multiply_adds: u64,
}

impl Prepared {
    pub fn new(kernel: Box<dyn Kernel>, call: Call<'_>) -> Self {
        Self { kernel, operator: call.op.name().to_owned(), multiply_adds: multiply_adds(call).unwrap_or(0) }
    }
}

pub(crate) fn prepare(call: Call<'_>, options: &Options) -> Result<Prepared> {
    let kernel = simd::prepare(call, &Fusion::default(), options).map_or_else(|| reference::prepare(call), Ok)?;
    Ok(Prepared::new(kernel, call))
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

fn multiply_adds(call: Call<'_>) -> Option<u64> {
    let (x, filter) = (call.inputs.first()?.ty, call.inputs.get(1)?.ty.fixed_shape()?);
    let (inputs, outputs) = (x.element_count()?, call.outputs.first()?.element_count()?);
    let (positions, each) = match (call.op, &filter[..]) {
        (Op::Conv2D(_) | Op::FullyConnected { .. }, [_, rest @ ..]) => (outputs, rest),
        (Op::DepthwiseConv2D(_) | Op::Conv3D(_), [rest @ .., _]) => (outputs, rest),
        (Op::TransposeConv2D(_) | Op::TransposeConv3D(_), [rest @ .., _]) => (inputs, rest),
        (Op::BatchMatMul { transpose_y: false, .. }, [.., depth, _])
        | (Op::BatchMatMul { transpose_y: true, .. }, [.., depth]) => (outputs, std::slice::from_ref(depth)),
        _ => return None,
    };
    (positions as u64).checked_mul(each.iter().product::<usize>() as u64)
}
