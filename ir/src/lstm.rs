//! The attributes of the fused LSTM, and which of its many optional operands a node has.

use crate::Quantization;

#[derive(Debug, Clone, PartialEq)]
pub struct Lstm {
    /// Whether the input and the results are `[steps, batch, _]`, and not `[batch, steps, _]`.
    pub time_major: bool,
    /// What the operands from [`Self::FIRST_PARAMETER`] on are.
    pub parameters: Vec<Parameter>,
    /// The largest magnitude of the cell, if it is positive.
    pub cell_clip: f32,
    /// The same for a projected output.
    pub projection_clip: f32,
    /// The scale of each integer gate's sums, before a layer norm.
    pub norm_input_scales: [f32; 4],
    /// The quantization of an integer output before its projection, or of the output itself.
    pub hidden: Option<Quantization>,
    pub rounding: Rounding,
}

/// Whose integer arithmetic an LSTM has. They differ by a level now and then.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rounding {
    LiteRt,
    /// TFLite Micro, which alone takes int16 activations. It has no optional parameters.
    Micro,
    /// The `LSTM` builtin's basic kernel, on the older uint8.
    Basic,
}

/// In the order of the builtin's operands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Gate {
    /// Without its parameters, this gate is one minus the forget gate.
    Input,
    Forget,
    Cell,
    Output,
}

impl Gate {
    pub const ALL: [Self; 4] = [Self::Input, Self::Forget, Self::Cell, Self::Output];
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Parameter {
    /// `[cells, features]`
    InputWeights(Gate),
    /// `[cells, outputs]`
    RecurrentWeights(Gate),
    /// `[cells]`: what a gate sees of the cell. The cell's own gate has none.
    Peephole(Gate),
    /// `[cells]`
    Bias(Gate),
    /// `[outputs, cells]`
    Projection,
    /// `[outputs]`
    ProjectionBias,
    /// `[cells]`: the gain of a layer norm.
    Norm(Gate),
}

impl Parameter {
    /// Those of an LSTM as Keras has it, which every runtime takes.
    pub fn plain() -> Vec<Self> {
        [Self::InputWeights, Self::RecurrentWeights, Self::Bias].iter().flat_map(|kind| Gate::ALL.map(kind)).collect()
    }

    pub(crate) fn all() -> Vec<Self> {
        let peepholes = [Gate::Input, Gate::Forget, Gate::Output].map(Self::Peephole);
        [&Self::plain()[..], &peepholes, &[Self::Projection, Self::ProjectionBias], &Gate::ALL.map(Self::Norm)].concat()
    }

    /// Its place among the builtin's operands.
    pub(crate) fn place(self) -> usize {
        match self {
            Self::InputWeights(gate) => 1 + gate as usize,
            Self::RecurrentWeights(gate) => 5 + gate as usize,
            Self::Peephole(Gate::Output) => 11,
            Self::Peephole(gate) => 9 + gate as usize,
            Self::Bias(gate) => 12 + gate as usize,
            Self::Projection => 16,
            Self::ProjectionBias => 17,
            Self::Norm(gate) => 20 + gate as usize,
        }
    }
}

impl Lstm {
    /// The positions of the first output and of the first cell among a node's operands.
    pub const STATES: [usize; 2] = [1, 2];
    pub const FIRST_PARAMETER: usize = 3;
    /// The scale of the sums that an integer gate's function reads. They saturate at ±8.
    pub const GATE_SCALE: f32 = 1.0 / 4096.0;
    /// An integer cell's scale is two to one of these powers.
    pub const CELL_EXPONENTS: std::ops::RangeInclusive<i32> = -15..=-9;

    /// The places of the two states among the builtin's operands, and how many of those it has.
    pub(crate) const STATE_PLACES: [usize; 2] = [18, 19];
    pub(crate) const PLACES: usize = 24;

    /// One with [`Parameter::plain`].
    pub fn plain(time_major: bool) -> Self {
        Self {
            time_major,
            parameters: Parameter::plain(),
            cell_clip: 0.0,
            projection_clip: 0.0,
            norm_input_scales: [Self::GATE_SCALE; 4],
            hidden: None,
            rounding: Rounding::LiteRt,
        }
    }

    pub fn is_plain(&self) -> bool {
        self.parameters == Parameter::plain()
    }

    /// The position of a parameter among a node's operands, if it has that one.
    pub fn position(&self, parameter: Parameter) -> Option<usize> {
        self.parameters.iter().position(|&own| own == parameter).map(|index| Self::FIRST_PARAMETER + index)
    }

    pub fn time_axis(&self) -> usize {
        usize::from(!self.time_major)
    }
}
