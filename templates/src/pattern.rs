//! What a function tells the quantizer, and the name that follows from it.

use std::collections::BTreeMap;

use xconv_ir::op::Activation;

use crate::chain::{OPERATORS, STEPS};
use crate::words::Words;
use crate::{Operator, Origin, Result, Step};

/// The float chain that a function replaces, and the quantized operator that takes its place.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pattern {
    /// The main operator, then the steps that are fused into it.
    pub replaces: Vec<Step>,
    pub becomes: Operator,
    /// In the TFLite operator's order.
    pub operands: Vec<Operand>,
    pub output: Output,
}

/// How an operand is quantized.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operand {
    /// One scale and zero point, from calibration or training.
    Activation,
    /// Symmetric weights with one scale for each output channel.
    PerChannel,
    /// Symmetric weights with one scale.
    PerTensor,
    /// An integer whose scale is the input's times the weights'.
    Bias,
    /// The result has this operand's scale and zero point.
    Shared,
    /// Not quantized, such as an index or a shape.
    Plain,
}

impl Operand {
    /// Whether a call passes this operand's scale and zero point.
    pub fn has_scale(self) -> bool {
        !matches!(self, Self::Bias | Self::Plain)
    }
}

/// How a function ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Output {
    /// By requantizing.
    Int8,
    /// By dequantizing.
    Float32,
}

const OPERANDS: Words<Operand> = Words(&[
    ("activation", Operand::Activation),
    ("per_channel", Operand::PerChannel),
    ("per_tensor", Operand::PerTensor),
    ("bias", Operand::Bias),
    ("shared", Operand::Shared),
    ("plain", Operand::Plain),
]);
const OUTPUTS: Words<Output> = Words(&[("int8", Output::Int8), ("float32", Output::Float32)]);

impl Pattern {
    /// Takes the pattern's attributes out of `attributes`. A helper has none of them.
    pub(crate) fn take(attributes: &mut BTreeMap<&str, &str>, origin: &Origin) -> Result<Option<Self>> {
        let pattern = match ["replaces", "becomes", "operands", "output"].map(|key| attributes.remove(key)) {
            [None, None, None, None] => return Ok(None),
            [Some(replaces), Some(becomes), Some(operands), Some(output)] => Self {
                replaces: STEPS.meanings("replaces", replaces, origin)?,
                becomes: OPERATORS.meaning("becomes", becomes, origin)?,
                operands: OPERANDS.meanings("operands", operands, origin)?,
                output: OUTPUTS.meaning("output", output, origin)?,
            },
            _ => {
                return Err(
                    origin.error("a function states all of `replaces`, `becomes`, `operands` and `output`, or none")
                );
            }
        };
        pattern.check_chain(origin)?;
        pattern.check_operands(origin)?;
        Ok(Some(pattern))
    }

    pub fn has_bias(&self) -> bool {
        self.replaces.contains(&Step::BiasAdd)
    }

    pub fn activation(&self) -> Activation {
        self.replaces.last().and_then(|step| step.activation()).unwrap_or_default()
    }

    /// The operator computes the whole chain.
    fn check_chain(&self, origin: &Origin) -> Result<()> {
        let operator = self.becomes;
        let needs_epilogue = self.has_bias() || self.activation() != Activation::None;
        let is_in_order = operator.chains(self.has_bias(), self.activation()).any(|chain| chain == self.replaces);
        if is_in_order && (operator.has_epilogue() || !needs_epilogue) {
            return Ok(());
        }
        let mains = alternatives(operator.main_steps().iter().map(|main| Step::spell(main)));
        let epilogue =
            if operator.has_epilogue() { ", then perhaps BiasAdd, then perhaps one activation" } else { " alone" };
        let chain = Step::spell(&self.replaces);
        Err(origin.error(format!("{operator} cannot hold the chain `{chain}`: it holds {mains}{epilogue}")))
    }

    /// The operator takes its operands as the function quantizes them.
    fn check_operands(&self, origin: &Origin) -> Result<()> {
        let operator = self.becomes;
        let bias: &[Operand] = if self.has_bias() { &[Operand::Bias] } else { &[] };
        let allowed: Vec<Vec<Operand>> = operator.operands().iter().map(|before| [before, bias].concat()).collect();
        if allowed.contains(&self.operands) {
            return Ok(());
        }
        let spell =
            |operands: &Vec<Operand>| operands.iter().map(|&kind| OPERANDS.word(kind)).collect::<Vec<_>>().join(" ");
        let chain = Step::spell(&self.replaces);
        let allowed = alternatives(allowed.iter().map(spell));
        Err(origin
            .error(format!("for `{chain}`, {operator} takes the operands {allowed}, not `{}`", spell(&self.operands))))
    }

    /// The operands, a scale and a zero point for each that has them, and those of the output.
    pub(crate) fn argument_count(&self) -> usize {
        self.operands.iter().map(|operand| if operand.has_scale() { 3 } else { 1 }).sum::<usize>() + 2
    }

    /// Such as `quantized_conv2d_with_bias_and_relu6_fn`.
    pub(crate) fn generated_name(&self) -> String {
        let mut name = String::from("quantized");
        for (index, step) in self.replaces.iter().enumerate() {
            name += match index {
                0 => "_",
                1 => "_with_",
                _ => "_and_",
            };
            name += &snake_case(&step.to_string().replace("MatMul", "Matmul").replace("BiasAdd", "Bias"));
        }
        name + if self.output == Output::Float32 { "_float_output_fn" } else { "_fn" }
    }
}

fn alternatives(choices: impl Iterator<Item = String>) -> String {
    choices.map(|choice| format!("`{choice}`")).collect::<Vec<_>>().join(" or ")
}

/// A word starts at a capital, except for the `D` of `2D`.
fn snake_case(name: &str) -> String {
    let mut snake = String::new();
    for c in name.chars() {
        if c.is_uppercase() && snake.ends_with(|last: char| !(last.is_ascii_digit() && c == 'D')) {
            snake.push('_');
        }
        snake.extend(c.to_lowercase());
    }
    snake
}
