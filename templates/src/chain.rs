//! The words of `replaces` and `becomes`, and which chains each TFLite operator holds.

use std::fmt;

use xconv_ir::op::Activation;

use crate::Operand;
use crate::words::Words;

/// One float operator of a chain.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Conv2D,
    DepthwiseConv2D,
    Conv3D,
    Conv2DTranspose,
    MatMul,
    Einsum,
    BatchMatMul,
    Gather,
    Reshape,
    BiasAdd,
    Relu,
    Relu6,
    ReluN1To1,
}

pub(crate) const STEPS: Words<Step> = Words(&[
    ("Conv2D", Step::Conv2D),
    ("DepthwiseConv2D", Step::DepthwiseConv2D),
    ("Conv3D", Step::Conv3D),
    ("Conv2DTranspose", Step::Conv2DTranspose),
    ("MatMul", Step::MatMul),
    ("Einsum", Step::Einsum),
    ("BatchMatMul", Step::BatchMatMul),
    ("Gather", Step::Gather),
    ("Reshape", Step::Reshape),
    ("BiasAdd", Step::BiasAdd),
    ("Relu", Step::Relu),
    ("Relu6", Step::Relu6),
    ("ReluN1To1", Step::ReluN1To1),
]);

impl Step {
    /// The fused activation that this step is, if it is one.
    pub(crate) fn activation(self) -> Option<Activation> {
        let activations = [Activation::Relu, Activation::Relu6, Activation::ReluN1To1];
        activations.into_iter().find(|&activation| Self::of_activation(activation) == Some(self))
    }

    fn of_activation(activation: Activation) -> Option<Self> {
        match activation {
            Activation::None => None,
            Activation::Relu => Some(Self::Relu),
            Activation::Relu6 => Some(Self::Relu6),
            Activation::ReluN1To1 => Some(Self::ReluN1To1),
        }
    }

    /// The steps as `replaces` spells them.
    pub fn spell(steps: &[Self]) -> String {
        steps.iter().map(Self::to_string).collect::<Vec<_>>().join(" ")
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(STEPS.word(*self))
    }
}

/// The TFLite operator that a chain becomes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operator {
    Conv2D,
    DepthwiseConv2D,
    Conv3D,
    TransposeConv,
    FullyConnected,
    /// A dense layer whose result keeps the leading axes of its input.
    FullyConnectedKeepDims,
    BatchMatMul,
    Gather,
}

pub(crate) const OPERATORS: Words<Operator> = Words(&[
    ("CONV_2D", Operator::Conv2D),
    ("DEPTHWISE_CONV_2D", Operator::DepthwiseConv2D),
    ("CONV_3D", Operator::Conv3D),
    ("TRANSPOSE_CONV", Operator::TransposeConv),
    ("FULLY_CONNECTED", Operator::FullyConnected),
    ("FULLY_CONNECTED keep_num_dims", Operator::FullyConnectedKeepDims),
    ("BATCH_MATMUL", Operator::BatchMatMul),
    ("GATHER", Operator::Gather),
]);

impl Operator {
    /// The chains that this operator computes, with or without a bias and an activation.
    pub fn chains(self, has_bias: bool, activation: Activation) -> impl Iterator<Item = Vec<Step>> {
        let bias = has_bias.then_some(Step::BiasAdd);
        let epilogue = bias.into_iter().chain(Step::of_activation(activation));
        self.main_steps().iter().map(move |main| main.iter().copied().chain(epilogue.clone()).collect())
    }

    /// Each way to spell the operator's work before its bias and activation.
    pub(crate) fn main_steps(self) -> &'static [&'static [Step]] {
        match self {
            Self::Conv2D => &[&[Step::Conv2D]],
            Self::DepthwiseConv2D => &[&[Step::DepthwiseConv2D]],
            Self::Conv3D => &[&[Step::Conv3D]],
            Self::TransposeConv => &[&[Step::Conv2DTranspose]],
            Self::FullyConnected => &[&[Step::MatMul]],
            Self::FullyConnectedKeepDims => &[&[Step::Einsum], &[Step::MatMul, Step::Reshape]],
            Self::BatchMatMul => &[&[Step::BatchMatMul]],
            Self::Gather => &[&[Step::Gather]],
        }
    }

    /// Whether the operator can fuse a bias and an activation.
    pub(crate) fn has_epilogue(self) -> bool {
        !matches!(self, Self::BatchMatMul | Self::Gather)
    }

    /// Each way that the operator takes its operands before the bias.
    pub(crate) fn operands(self) -> &'static [&'static [Operand]] {
        use Operand::{Activation, PerChannel, PerTensor, Plain, Shared};
        match self {
            Self::Conv2D
            | Self::DepthwiseConv2D
            | Self::Conv3D
            | Self::FullyConnected
            | Self::FullyConnectedKeepDims => &[&[Activation, PerChannel], &[Activation, PerTensor]],
            Self::TransposeConv => &[&[Activation, PerChannel, Plain], &[Activation, PerTensor, Plain]],
            Self::BatchMatMul => &[&[Activation, Activation]],
            Self::Gather => &[&[Shared, Plain]],
        }
    }
}

impl fmt::Display for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(OPERATORS.word(*self))
    }
}
