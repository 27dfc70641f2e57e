//! The LSTMs on integer activations, as `Op::Lstm`.

use super::lstm::{BASIC_GATES, Options};
use crate::lstm::{Gate, Lstm, Parameter, Rounding};
use crate::tflite::read::ints;
use crate::tflite::read::subgraph::{Operator, SubgraphReader};
use crate::tflite::schema::ActivationFunctionType;
use crate::{DType, Op, Quantization, Result, ValueId, invalid, require, unsupported};

/// Those of the four gates, and that of the output before its projection.
const INTERMEDIATES: usize = 5;

/// One step is a sequence of one.
pub(super) fn single(
    reader: &mut SubgraphReader<'_, '_>,
    operator: &Operator<'_>,
    options: Options,
) -> Result<ValueId> {
    let x = reader.operand(operator, 0)?;
    let x = reader.expand(x, 0)?;
    let outputs = sequence(reader, operator, options, x, true)?;
    last_step(reader, outputs, 0)
}

pub(super) fn sequence(
    reader: &mut SubgraphReader<'_, '_>,
    operator: &Operator<'_>,
    Options { activation, cell_clip, projection_clip, .. }: Options,
    x: ValueId,
    time_major: bool,
) -> Result<ValueId> {
    if activation != ActivationFunctionType::TANH {
        return Err(unsupported!("an integer LSTM takes only tanh, not {activation:?}"));
    }
    let parameters: Vec<Parameter> = Parameter::all().into_iter().filter(|own| operator.has(own.place())).collect();
    let mut inputs = vec![x];
    for place in Lstm::STATE_PLACES.into_iter().chain(parameters.iter().map(|own| own.place())) {
        inputs.push(reader.operand(operator, place)?);
    }
    let rounding = if reader.graph[x].ty.dtype == DType::I16 { Rounding::Micro } else { Rounding::LiteRt };
    let mut lstm = Lstm { parameters, cell_clip, projection_clip, rounding, ..Lstm::plain(time_major) };
    read_scales(reader, operator, &mut lstm)?;
    lstm.hidden = lstm.hidden.or_else(|| reader.graph[inputs[Lstm::STATES[0]]].ty.quantization.clone());

    let axis = lstm.time_axis();
    let results = add(reader, lstm, &inputs)?;
    for (place, steps) in Lstm::STATE_PLACES.into_iter().zip(results) {
        let last = last_step(reader, steps, axis)?;
        reader.overwrite(operator.input(place)?, last)?;
    }
    Ok(results[0])
}

/// A file for TFLite Micro may have no intermediates, since that runtime reads none.
fn read_scales(reader: &SubgraphReader<'_, '_>, operator: &Operator<'_>, lstm: &mut Lstm) -> Result<()> {
    let intermediates = ints(operator.table.intermediates());
    if intermediates.is_empty() && lstm.is_plain() {
        return Ok(());
    }
    if intermediates.len() != INTERMEDIATES {
        let count = intermediates.len();
        return Err(unsupported!("xconv runs the integer kernel with {INTERMEDIATES} intermediates, not {count}"));
    }
    let levels = |place: usize| reader.stated_quantization(intermediates[place], DType::I16);
    for gate in Gate::ALL {
        if lstm.position(Parameter::Norm(gate)).is_some() {
            let stated = levels(gate as usize)?.ok_or_else(|| invalid!("the {gate:?} gate has no scale"))?;
            lstm.norm_input_scales[gate as usize] = stated.scales[0];
        }
    }
    lstm.hidden = levels(INTERMEDIATES - 1)?;
    Ok(())
}

/// The basic kernel's one matrix is cut into those of the gates. Returns the output and the cell.
pub(super) fn basic(reader: &mut SubgraphReader<'_, '_>, operands: [ValueId; 5]) -> Result<[ValueId; 2]> {
    let [x, output, weights, bias, cell] = operands;
    let size = |id: ValueId| reader.graph[id].ty.shape.get(1).and_then(|size| size.fixed());
    let sizes = [x, output].map(size).into_iter().collect::<Option<Vec<usize>>>();
    let sizes = sizes.ok_or_else(|| invalid!("its input and its output must be matrices with known columns"))?;
    require!(reader.graph[x].ty.dtype == DType::U8, "the basic kernel takes float32 or uint8");

    let mut parts = |op: Op, whole: ValueId| -> Result<Vec<ValueId>> {
        let parts = reader.node(op, &[whole], Vec::new())?;
        parts.iter().for_each(|&part| reader.graph[part].ty.quantization = reader.graph[whole].ty.quantization.clone());
        Ok(parts)
    };
    let mut inputs = vec![x, output, cell];
    for whole in parts(Op::SplitSizes { axis: 1, sizes }, weights)?.into_iter().chain([bias]) {
        let mut gates = [whole; 4];
        let stored = parts(Op::Split { axis: 0, count: 4 }, whole)?;
        BASIC_GATES.into_iter().zip(stored).for_each(|(gate, part)| gates[gate as usize] = part);
        inputs.extend(gates);
    }
    inputs[0] = reader.expand(x, 0)?;
    let [outputs, cells] = add(reader, Lstm { rounding: Rounding::Basic, ..Lstm::plain(true) }, &inputs)?;
    Ok([last_step(reader, outputs, 0)?, last_step(reader, cells, 0)?])
}

/// Adds the node. Its results are quantized as its states are.
fn add(reader: &mut SubgraphReader<'_, '_>, lstm: Lstm, inputs: &[ValueId]) -> Result<[ValueId; 2]> {
    let results = reader.node(Op::Lstm(lstm.into()), inputs, Vec::new())?;
    for (&result, position) in results.iter().zip(Lstm::STATES) {
        let levels: Option<Quantization> = reader.graph[inputs[position]].ty.quantization.clone();
        reader.graph[result].ty.quantization = levels;
    }
    Ok([results[0], results[1]])
}

fn last_step(reader: &mut SubgraphReader<'_, '_>, steps: ValueId, axis: usize) -> Result<ValueId> {
    let begin = reader.int32s((0..3).map(|own| -i32::from(own == axis)));
    let [end, strides] = [0, 1].map(|entry| reader.int32s([entry; 3]));
    let shrink_mask = 1 << axis;
    let op = Op::StridedSlice { begin_mask: 0, end_mask: 0b111 ^ shrink_mask, shrink_mask };
    reader.step(op, &[steps, begin, end, strides])
}
