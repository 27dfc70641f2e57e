//! Replaces a loop by one fused LSTM for each of its cells, if those account for all that the graph takes from it.

use std::collections::HashMap;

use xconv_ir::lstm::Lstm;
use xconv_ir::op::Activation;
use xconv_ir::{DType, Node, Op, Tensor, ValueId};
use xconv_quant::Recipe;
use xconv_runtime::ndarray::{Array1, Array2};

use super::affine::matrix;
use super::body::{Body, Rows};
use super::cell::{Cell, Weights, cells};
use super::trips::trips;
use crate::lower::builder::Builder;

const MOST_STEPS: usize = 1 << 14;

/// A loop in float keeps no state between runs, so it is the better form of a float cell.
pub(super) fn is_kept_in_float(node: &Node, recipe: &Recipe) -> bool {
    node.regions[1].nodes.iter().chain([node]).any(|node| recipe.keeps_float(&node.location))
}

/// The loop's results. Those that are not used have any value.
pub(super) fn fused(b: &Builder, node: &Node, inputs: &[ValueId], is_used: &[bool]) -> Option<Vec<ValueId>> {
    let trips = trips(node, inputs.iter().map(|&id| b.tensor(id)).collect(), MOST_STEPS)?;
    let body = Body::new(&node.regions[1], Some(trips).filter(|trips| !trips.is_empty())?);
    let mut fusion = Fusion { b, body: &body, inputs, outputs: HashMap::new() };
    for cell in cells(&body) {
        let outputs = fusion.layer(&cell)?;
        fusion.outputs.insert(cell.output, outputs);
    }
    let result = |(slot, &is_used): (usize, &bool)| if is_used { fusion.result(slot) } else { Some(inputs[slot]) };
    is_used.iter().enumerate().map(result).collect::<Option<_>>().filter(|_| !fusion.outputs.is_empty())
}

struct Fusion<'a> {
    b: &'a Builder,
    body: &'a Body<'a>,
    /// The loop's operands.
    inputs: &'a [ValueId],
    /// For the output of each cell so far, that of every trip: `[trips, batch, units]`.
    outputs: HashMap<ValueId, ValueId>,
}

/// What a cell reads.
struct Source {
    /// The steps are on its first axis.
    sequence: ValueId,
    is_reversed: bool,
    /// Where a dense layer computed the gates' shares of all steps ahead of the loop, the sequence is that layer's
    /// input, and these are the gates that take it.
    gates: Option<Vec<Weights>>,
}

impl Fusion<'_> {
    fn layer(&self, cell: &Cell) -> Option<ValueId> {
        let b = self.b;
        // A file can only start its LSTM from zeros.
        if cell.states.iter().any(|&slot| b.splat(self.inputs[slot]) != Some(0.0)) {
            return None;
        }
        let Source { sequence, is_reversed, gates } = match self.outputs.get(&cell.input) {
            Some(&sequence) => Source { sequence, is_reversed: false, gates: None },
            None => self.source(cell, self.body.read_rows(cell.input)?)?,
        };
        let gates = gates.as_ref().unwrap_or(&cell.gates);
        let (units, features) = gates[0].input.dim();
        let sequence = b.reshape_fixed(sequence, &[self.body.trips.len(), cell.batch, features]).ok()?;

        let is_transposed = b.producer_if(sequence, |op| matches!(op, Op::Transpose { .. })).is_some();
        let time_major = cell.batch > 1 && !is_transposed;
        let lstm = Lstm { cell_clip: cell.clip, ..Lstm::plain(time_major) };
        let swapped = |x: ValueId| match (time_major, cell.batch) {
            (true, _) => Some(x),
            (false, 1) => b.reshape(x, &[1, 0, 2].map(|axis| b.shape(x)[axis])).ok(),
            (false, _) => b.transpose(x, &[1, 0, 2]).ok(),
        };
        let zeros = b.constant(Tensor::filled(DType::F32, &[cell.batch, units], 0.0).ok()?);
        let constant = |shape: &[usize], values: Vec<f32>| b.constant(Tensor::new(shape, values));
        let of_matrix = |weights: &Array2<f32>| constant(weights.shape(), weights.iter().copied().collect());
        let mut operands = vec![reversed_if(b, is_reversed, swapped(sequence)?, lstm.time_axis())?, zeros, zeros];
        operands.extend(gates.iter().map(|gate| of_matrix(&gate.input)));
        operands.extend(gates.iter().map(|gate| of_matrix(&gate.recurrent)));
        operands.extend(gates.iter().map(|gate| constant(&[units], gate.bias.to_vec())));
        swapped(b.op(Op::Lstm(lstm.into()), &operands).ok()?)
    }

    fn source(&self, cell: &Cell, rows: Rows) -> Option<Source> {
        let b = self.b;
        let mut sequence = self.inputs[rows.slot];
        let mut is_reversed = rows.is_reversed;
        if let Some(reversal) = b.producer_if(sequence, |op| *op == Op::Reverse { axis: rows.axis }) {
            (sequence, is_reversed) = (reversal.inputs[0], !is_reversed);
        }
        let absorbed = (rows.axis == 0).then(|| absorbed(b, sequence, cell)).flatten();
        let (sequence, gates) = absorbed.map_or((sequence, None), |(input, gates)| (input, Some(gates)));
        Some(Source { sequence: b.move_axis(sequence, rows.axis, 0).ok()?, is_reversed, gates })
    }

    fn result(&self, slot: usize) -> Option<ValueId> {
        let Self { b, body, inputs, .. } = *self;
        let next = body.graph.outputs[slot];
        if body.is_unchanged(slot) {
            return Some(inputs[slot]);
        }
        if let Some(counted) = body.trips.last()?.get(body.graph, next) {
            return Some(b.constant(counted.clone()));
        }
        let outputs_of = |id: ValueId| self.outputs.get(&body.origin(id)).copied();
        let value = match body.written_rows(slot) {
            Some((Rows { axis: 0, is_reversed, .. }, row)) => reversed_if(b, is_reversed, outputs_of(row)?, 0)?,
            _ => last_step(b, outputs_of(next)?)?,
        };
        b.reshape(value, &body.graph[next].ty.shape).ok()
    }
}

/// It is cut from the LSTM's own result, which need not be turned for that.
fn last_step(b: &Builder, outputs: ValueId) -> Option<ValueId> {
    let last = b.shape(outputs)[0].fixed()? as i64 - 1;
    match b.producer_if(outputs, |op| matches!(op, Op::Reshape | Op::Transpose { .. })) {
        Some(turned) => b.index(turned.inputs[0], 1, last).ok(),
        None => b.index(outputs, 0, last).ok(),
    }
}

fn reversed_if(b: &Builder, is_reversed: bool, sequence: ValueId, axis: usize) -> Option<ValueId> {
    if is_reversed { b.op(Op::Reverse { axis }, &[sequence]).ok() } else { Some(sequence) }
}

/// The input of the dense layer that widens a sequence to the four gates, and the cell's gates with that layer in them.
fn absorbed(b: &Builder, sequence: ValueId, cell: &Cell) -> Option<(ValueId, Vec<Weights>)> {
    let reshaped = b.producer_if(sequence, |op| *op == Op::Reshape).map_or(sequence, |reshape| reshape.inputs[0]);
    let is_linear = |op: &Op| matches!(op, Op::FullyConnected { activation: Activation::None, .. });
    let layer = b.producer_if(reshaped, is_linear)?;
    let weights = b.tensor(layer.inputs[1])?;
    let (units, width) = cell.gates[0].input.dim();
    let weights = matrix(&weights).filter(|weights| weights.nrows() == width && width == 4 * units)?;
    let bias: Array1<f32> = match layer.inputs.get(2) {
        Some(&bias) => b.tensor(bias)?.values::<f32>().ok()?.iter().copied().cycle().take(width).collect(),
        None => Array1::zeros(width),
    };
    let through = |gate: &Weights| Weights {
        input: gate.input.dot(&weights),
        recurrent: gate.recurrent.clone(),
        bias: &gate.bias + gate.input.dot(&bias),
    };
    let input = b.reshape(layer.inputs[0], &[b.shape(sequence)[0], cell.batch.into(), weights.ncols().into()]).ok()?;
    Some((input, cell.gates.iter().map(through).collect()))
}
