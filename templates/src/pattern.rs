//! What a function tells the quantizer, and the name that follows from it.

use std::collections::BTreeMap;

use crate::{Origin, Result};

/// The float chain that a function replaces, and the quantized operator that takes its place.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pattern {
    /// The main operator, then the steps that are fused into it.
    pub replaces: Vec<String>,
    /// The TFLite operator.
    pub becomes: String,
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

const OPERANDS: [(&str, Operand); 6] = [
    ("activation", Operand::Activation),
    ("per_channel", Operand::PerChannel),
    ("per_tensor", Operand::PerTensor),
    ("bias", Operand::Bias),
    ("shared", Operand::Shared),
    ("plain", Operand::Plain),
];
const OUTPUTS: [(&str, Output); 2] = [("int8", Output::Int8), ("float32", Output::Float32)];

/// The meaning of `word` in a table of the words that an attribute allows.
pub(crate) fn choose<T: Copy>(table: &[(&str, T)], attribute: &str, word: &str, origin: &Origin) -> Result<T> {
    table.iter().find(|(name, _)| *name == word).map(|&(_, meaning)| meaning).ok_or_else(|| {
        let names: Vec<&str> = table.iter().map(|&(name, _)| name).collect();
        origin.error(format!("`{attribute}` cannot be `{word}`: it takes {}", names.join(", ")))
    })
}

impl Pattern {
    /// Takes the pattern's attributes out of `attributes`. A helper has none of them.
    pub(crate) fn take(attributes: &mut BTreeMap<&str, &str>, origin: &Origin) -> Result<Option<Self>> {
        let [replaces, becomes, operands, output] =
            ["replaces", "becomes", "operands", "output"].map(|key| attributes.remove(key));
        let (Some(replaces), Some(becomes), Some(operands), Some(output)) = (replaces, becomes, operands, output)
        else {
            return match replaces.or(becomes).or(operands).or(output) {
                Some(_) => {
                    Err(origin
                        .error("a function states all of `replaces`, `becomes`, `operands` and `output`, or none"))
                }
                None => Ok(None),
            };
        };
        let operands = operands.split_whitespace().map(|word| choose(&OPERANDS, "operands", word, origin));
        let pattern = Self {
            replaces: replaces.split_whitespace().map(str::to_owned).collect(),
            becomes: becomes.to_owned(),
            operands: operands.collect::<Result<_>>()?,
            output: choose(&OUTPUTS, "output", output, origin)?,
        };
        if pattern.replaces.is_empty() {
            return Err(origin.error("`replaces` names no operator"));
        }
        if pattern.has_bias() != pattern.replaces.iter().any(|step| step == "BiasAdd") {
            return Err(origin.error("`operands` has a bias if, and only if, `replaces` has a BiasAdd"));
        }
        Ok(Some(pattern))
    }

    pub fn has_bias(&self) -> bool {
        self.operands.contains(&Operand::Bias)
    }

    /// The operands, a scale and a zero point for each that has them, and those of the output.
    pub(crate) fn argument_count(&self) -> usize {
        self.operands.iter().map(|operand| if operand.has_scale() { 3 } else { 1 }).sum::<usize>() + 2
    }

    /// Such as `quantized_conv2d_with_bias_and_relu6_fn`.
    pub(crate) fn generated_name(&self) -> String {
        let mut name = String::from("quantized");
        for (index, step) in self.replaces.iter().enumerate() {
            name += ["_", "_with_", "_and_"][index.min(2)];
            name += &snake_case(&step.replace("MatMul", "Matmul").replace("BiasAdd", "Bias"));
        }
        name + if self.output == Output::Float32 { "_float_output_fn" } else { "_fn" }
    }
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
