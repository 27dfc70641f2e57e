//! The fused LSTM of TensorFlow's converter, as one step of ordinary operators for each element of the sequence.

use super::options::required;
use super::subgraph::{Operator, SubgraphReader};
use crate::op::{Activation, Binary, Unary};
use crate::tflite::{ABSENT, schema};
use crate::{DType, Op, Result, Tensor, Type, ValueId, invalid, require, unsupported};

/// Where the operands of the input, forget, cell and output gates begin.
const INPUT_WEIGHTS: usize = 1;
const RECURRENT_WEIGHTS: usize = 5;
const BIASES: usize = 12;
/// Peepholes, the projection and layer norms, which Keras's layer does not have.
const UNREAD: [usize; 9] = [9, 10, 11, 16, 17, 20, 21, 22, 23];
/// The last output and the cell, which keep their values from one run to the next.
const STATES: [usize; 2] = [18, 19];
const MOST_STEPS: usize = 4096;

pub(super) fn sequence(reader: &mut SubgraphReader<'_, '_>, operator: &Operator<'_>) -> Result<ValueId> {
    let table = required(operator.table.builtin_options_as_unidirectional_sequence_lstmoptions())?;
    let x = reader.operand(operator, 0)?;
    let is_absent = |position: &usize| operator.inputs.get(*position).is_none_or(|&index| index == ABSENT);
    let is_plain = UNREAD.iter().all(is_absent) && !is_absent(&INPUT_WEIGHTS) && !table.diagonal_recurrent_tensors();
    if !is_plain
        || table.fused_activation_function() != schema::ActivationFunctionType::TANH
        || reader.graph[x].ty.dtype != DType::F32
    {
        return Err(unsupported!("xconv runs only the plain form with tanh, on float activations"));
    }
    let (axis, ty) = (usize::from(!table.time_major()), &reader.graph[x].ty);
    let count = ty.shape.get(axis).and_then(|size| size.fixed()).filter(|&count| count <= MOST_STEPS && ty.rank() == 3);
    let count = count.ok_or_else(|| unsupported!("the sequence must have a fixed length, up to {MOST_STEPS}"))?;
    let [output, cell] = STATES.map(|position| state(reader, operator.input(position)?));
    let ((output_name, mut output), (cell_name, mut cell)) = (output?, cell?);
    let mut outputs = Vec::new();
    for element in reader.node(Op::Unpack { axis, count }, &[x], Vec::new())? {
        let mut gate = |gate: usize, activation: Unary| {
            let [weights, recurrent, bias] =
                [INPUT_WEIGHTS, RECURRENT_WEIGHTS, BIASES].map(|first| reader.operand(operator, first + gate));
            let asymmetric_inputs = table.asymmetric_quantize_inputs();
            let dense = Op::FullyConnected { activation: Activation::None, keep_dims: false, asymmetric_inputs };
            let terms =
                [reader.step(dense.clone(), &[element, weights?, bias?])?, reader.step(dense, &[output, recurrent?])?];
            let sum = reader.step(Binary::Add, &terms)?;
            reader.step(activation, &[sum])
        };
        let input_gate = gate(0, Unary::Logistic)?;
        let forget_gate = gate(1, Unary::Logistic)?;
        let candidate = gate(2, Unary::Tanh)?;
        let output_gate = gate(3, Unary::Logistic)?;
        let terms =
            [reader.step(Binary::Mul, &[forget_gate, cell])?, reader.step(Binary::Mul, &[input_gate, candidate])?];
        cell = reader.step(Binary::Add, &terms)?;
        for (kind, sign) in
            [(Binary::Minimum, 1.0), (Binary::Maximum, -1.0)].into_iter().filter(|_| table.cell_clip() > 0.0)
        {
            let bound = reader.graph.add_constant(Tensor::scalar(sign * table.cell_clip()));
            cell = reader.step(kind, &[cell, bound])?;
        }
        let activated = reader.step(Unary::Tanh, &[cell])?;
        output = reader.step(Binary::Mul, &[output_gate, activated])?;
        outputs.push(output);
    }
    for (name, value) in [(output_name, output), (cell_name, cell)] {
        reader.node(Op::AssignVariable { name }, &[value], Vec::new())?;
    }
    reader.step(Op::Pack { axis }, &outputs)
}

/// A variable that starts as zeros, and its present value.
fn state(reader: &mut SubgraphReader<'_, '_>, index: i32) -> Result<(String, ValueId)> {
    let (tensor, name) = (reader.tensor(index)?, format!("state {}", reader.file.variables.len()));
    let sizes: Option<Vec<usize>> = super::ints(tensor.shape()).into_iter().map(|size| size.try_into().ok()).collect();
    let sizes = sizes.ok_or_else(|| invalid!("a state has a negative size"))?;
    let ty = Type::fixed(DType::F32, &sizes);
    require!(
        tensor.is_variable() && ty.element_count().is_some_and(|count| count <= 1 << 24),
        "{ty} cannot be its state"
    );
    reader.file.variables.insert(name.clone(), Tensor::filled(DType::F32, &sizes, 0.0)?);
    Ok((name.clone(), reader.node(Op::ReadVariable { name, ty }, &[], Vec::new())?[0]))
}
