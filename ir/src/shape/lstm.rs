//! The rule of the fused LSTM.

use super::Operand;
use crate::lstm::{Gate, Lstm, Parameter};
use crate::{Dim, Result, Type, invalid, require};

pub(super) fn lstm(lstm: &Lstm, operands: &[Operand<'_>]) -> Result<Vec<Type>> {
    let expected = Lstm::FIRST_PARAMETER + lstm.parameters.len();
    require!(operands.len() == expected, "expected {expected} operands, found {}", operands.len());
    require_parameters(lstm)?;
    let given = |parameter| {
        lstm.position(parameter).map(|position| operands[position]).ok_or_else(|| invalid!("{parameter:?} is missing"))
    };
    let x = operands[0];
    let [first, second, features] = x.dims("input")?;
    let [cells, outputs] = given(Parameter::RecurrentWeights(Gate::Output))?.dims("recurrent weights")?;
    require!(![first, second, features, cells, outputs].contains(&Dim::Fixed(0)), "a size is zero");
    let is_projected = lstm.position(Parameter::Projection).is_some();
    require!(is_projected || cells.may_equal(outputs), "without a projection, it needs an output for each cell");

    for (&parameter, operand) in lstm.parameters.iter().zip(&operands[Lstm::FIRST_PARAMETER..]) {
        let shape = match parameter {
            Parameter::InputWeights(_) => vec![cells, features],
            Parameter::RecurrentWeights(_) => vec![cells, outputs],
            Parameter::Peephole(_) | Parameter::Bias(_) | Parameter::Norm(_) => vec![cells],
            Parameter::Projection => vec![outputs, cells],
            Parameter::ProjectionBias => vec![outputs],
        };
        let needed = Type::new(operand.dtype(), shape);
        require!(needed.may_equal(operand.ty), "{parameter:?} must be {needed}");
    }
    let batch = if lstm.time_major { second } else { first };
    let [output, cell] = Lstm::STATES.map(|position| operands[position]);
    output.require_dtype(x.dtype(), "output state")?;
    for (state, size) in [(output, outputs), (cell, cells)] {
        let holds_batch = Dim::product(state.shape()).may_equal(batch.times(size));
        require!(holds_batch, "a state of {} does not hold {size} values for each of {batch} sequences", state.ty);
    }
    Ok(vec![x.shaped(vec![first, second, outputs]), cell.shaped(vec![first, second, cells])])
}

/// A gate has its two matrices and its bias. Only the input gate may have none of them.
fn require_parameters(lstm: &Lstm) -> Result<()> {
    let has = |parameter| lstm.position(parameter).is_some();
    for gate in Gate::ALL.into_iter().filter(|&gate| gate != Gate::Input || has(Parameter::InputWeights(gate))) {
        let needed = [Parameter::InputWeights(gate), Parameter::RecurrentWeights(gate), Parameter::Bias(gate)];
        require!(needed.into_iter().all(has), "the {gate:?} gate lacks its weights or its bias");
    }
    Ok(())
}
