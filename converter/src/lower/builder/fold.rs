//! Constant folding, with a budget for growth.

use std::collections::BTreeSet;

use xconv_ir::op::Binary;
use xconv_ir::{DType, Op, Result, Tensor, Type, ValueId};
use xconv_runtime::reference::evaluate;

use super::{Builder, Producer};

/// How far a fold may outgrow its operands. A larger broadcast or fill stays an operator, to keep files small.
const GROWTH_BYTES: usize = 64 << 10;
/// The most that [`Builder::evaluated`] computes for one value.
const FORCED_BYTES: usize = 256 << 20;
/// The least size of weights whose folding waits until they are read.
const DEFERRED_BYTES: usize = 32 << 10;

impl Builder {
    pub(super) fn fold(&self, op: &Op, inputs: &[ValueId], types: &[Type]) -> Result<Option<Vec<ValueId>>> {
        // The quantizer needs to see the grid of a trained weight.
        if matches!(op, Op::FakeQuant(_)) || !inputs.iter().all(|&input| self.is_input_free(input)) {
            return Ok(None);
        }
        let total = |types: &mut dyn Iterator<Item = Type>| {
            types.fold(0usize, |sum, ty| sum.saturating_add(ty.byte_size().unwrap_or(0)))
        };
        let stored = total(&mut inputs.iter().filter_map(|&input| self.tensor(input)).map(|tensor| tensor.ty()));
        let widens = matches!(op, Op::Cast { .. } | Op::Dequantize) && stored > 0;
        if !widens && total(&mut types.iter().cloned()) > stored.saturating_add(GROWTH_BYTES) {
            return Ok(None);
        }
        let Some(constants) = inputs.iter().map(|&input| self.forced(input)).collect::<Result<Option<Vec<_>>>>()?
        else {
            return Ok(None);
        };
        let results = match (op, &types[0].fixed_shape()) {
            (Op::Reshape, Some(shape)) => vec![constants[0].reshaped(shape)?],
            (_, Some(shape)) if is_deferred(op, &constants, &types[0]) => {
                let (op, others, types) = (op.clone(), constants[1..].to_vec(), types.to_vec());
                vec![constants[0].deferred(shape, move |weights| {
                    let results = run(&op, &[&[weights], &others[..]].concat(), &types);
                    results.expect("these kernels take any float operands that infer accepts").remove(0)
                })?]
            }
            _ => run(op, &constants, types)?,
        };
        Ok(Some(results.into_iter().map(|tensor| self.constant(tensor)).collect()))
    }

    /// The result of an operator that keeps its first operand's type, even of one that is never folded.
    pub fn computed(&self, op: &Op, operands: &[Tensor]) -> Result<ValueId> {
        Ok(self.constant(run(op, operands, &[operands[0].ty()])?.remove(0)))
    }

    /// Whether the value is the same in every run.
    pub fn is_input_free(&self, value: ValueId) -> bool {
        let state = self.0.borrow();
        state.graph[value].constant.is_some() || state.unfolded.contains(&value)
    }

    /// Whether the value is a constant, perhaps rounded to a trained grid and then rearranged.
    pub fn is_weight(&self, mut value: ValueId) -> bool {
        while !self.is_input_free(value) {
            match self.producer(value) {
                Some(Producer { op: Op::FakeQuant(_) | Op::Reshape | Op::Transpose { .. }, inputs, .. }) => {
                    value = inputs[0];
                }
                _ => return false,
            }
        }
        true
    }

    /// The value's data if it depends on constants alone, even where folding had left it an operator.
    pub fn evaluated(&self, value: ValueId) -> Option<Tensor> {
        self.forced(value).ok().flatten()
    }

    /// The value as a constant if it can be one, for operands such as weights that are worth their size.
    pub fn materialized(&self, value: ValueId) -> ValueId {
        match self.tensor(value) {
            None => self.evaluated(value).map_or(value, |tensor| self.constant(tensor)),
            Some(_) => value,
        }
    }

    fn forced(&self, value: ValueId) -> Result<Option<Tensor>> {
        let state = self.0.borrow();
        if !state.unfolded.contains(&value) {
            return Ok(state.graph[value].constant.clone());
        }
        let (mut needed, mut pending, mut bytes) = (BTreeSet::new(), vec![value], 0usize);
        while let Some(next) = pending.pop() {
            if let Some(&index) = state.producers.get(&next).filter(|&&index| needed.insert(index)) {
                let node = &state.graph.nodes[index];
                let sizes = node.outputs.iter().map(|&output| state.graph[output].ty.byte_size());
                bytes = sizes.fold(bytes, |sum, size| sum.saturating_add(size.unwrap_or(usize::MAX)));
                pending.extend(&node.inputs);
            }
        }
        if bytes > FORCED_BYTES {
            return Ok(None);
        }
        let mut computed = std::collections::HashMap::new();
        for node in needed.into_iter().map(|index| &state.graph.nodes[index]) {
            let operand = |id: &ValueId| state.graph[*id].constant.as_ref().or_else(|| computed.get(id)).cloned();
            let operands: Vec<Tensor> = node.inputs.iter().filter_map(operand).collect();
            let types: Vec<Type> = node.outputs.iter().map(|&output| state.graph[output].ty.clone()).collect();
            computed.extend(node.outputs.iter().copied().zip(run(&node.op, &operands, &types)?));
        }
        Ok(computed.remove(&value))
    }

    /// The one number that fills the value, seen through broadcasts of any size.
    pub fn splat(&self, mut value: ValueId) -> Option<f64> {
        loop {
            let Some(producer) = self.producer(value) else { return self.tensor(value)?.splat() };
            value = match producer.op {
                Op::BroadcastTo | Op::Reshape | Op::Tile | Op::Transpose { .. } => producer.inputs[0],
                Op::Fill => producer.inputs[1],
                Op::Unary(xconv_ir::op::Unary::ZerosLike) => return Some(0.0),
                _ => return None,
            };
        }
    }
}

/// Whether this is one of the steps that a layer's weights take on their way: they are large, and often take several.
fn is_deferred(op: &Op, constants: &[Tensor], result: &Type) -> bool {
    let (weights, size) = (&constants[0], constants[0].bytes().len());
    matches!(op, Op::Transpose { .. } | Op::Binary(Binary::Mul, _))
        && weights.dtype() == DType::F32
        && (DEFERRED_BYTES..=Tensor::MAX_BYTES).contains(&size)
        && result.byte_size() == Some(size)
        && constants[1..].iter().all(|other| other.bytes().len() < DEFERRED_BYTES)
}

pub(super) fn run(op: &Op, constants: &[Tensor], outputs: &[Type]) -> Result<Vec<Tensor>> {
    let types: Vec<Type> = constants.iter().map(Tensor::ty).collect();
    let operand = |(ty, tensor)| xconv_ir::shape::Operand { ty, constant: Some(tensor), partial: None };
    evaluate(op, &types.iter().zip(constants).map(operand).collect::<Vec<_>>(), outputs)
}
