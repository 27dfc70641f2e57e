//! Layers and embedding tables whose weights are integers, and whose results are floats.

use std::collections::HashMap;

use xconv_ir::op::Blockwise;
use xconv_ir::{DType, Dim, Graph, Node, Op, Tensor, Type, ValueId};

use super::values::Values;
use crate::blocks::{Blocks, Selection, round_to_nearest};
use crate::facts::Facts;
use crate::recipe::WeightFormat;
use crate::report::NoteKind;
use crate::scaling::constant;
use crate::sharing::Identity;
use crate::tables::has_row_scales;
use crate::weights::{self, WEIGHTS, is_worth_compressing};

pub(super) struct Compressor<'a> {
    facts: &'a Facts<'a>,
    selection: Selection<'a>,
    /// The int8 form of each matrix that has a scale for each row, which a table and a layer share.
    by_rows: HashMap<ValueId, ValueId>,
    /// The levels and the scales of each blockwise matrix.
    by_blocks: HashMap<ValueId, [ValueId; 2]>,
}

impl<'a> Compressor<'a> {
    pub fn new(facts: &'a Facts<'a>) -> Self {
        Self { facts, selection: Selection::new(facts), by_rows: HashMap::new(), by_blocks: HashMap::new() }
    }

    /// Writes a float node with its weights compressed, and says whether it did.
    pub fn write(&mut self, node: &Node, values: &mut Values<'_>) -> bool {
        let facts = self.facts;
        let is_table = has_row_scales(facts.graph, node, facts.settings, facts.recipe, facts.sharing);
        if is_table && !facts.trained.contains_key(&node.inputs[0]) {
            return self.lookup(node, values).is_some();
        }
        facts.scheme(node).is_hybrid() && is_worth_compressing(facts, node) && self.layer(node, values).is_some()
    }

    /// Whether the recipe asks for blocks and nothing speaks against them. What does is noted.
    fn takes_blocks(&self, node: &Node, values: &mut Values<'_>, objection: impl Fn() -> Option<&'static str>) -> bool {
        if self.facts.scheme(node).weights != WeightFormat::Int4 {
            return false;
        }
        let Some(reason) = objection() else { return true };
        values.notes.add(NoteKind::KeptInt8, format!("kept 8-bit weights, {reason}"), &node.location);
        false
    }

    fn layer(&mut self, node: &Node, values: &mut Values<'_>) -> Option<()> {
        let takes_blocks = self.takes_blocks(node, values, || self.selection.layer_objection(node));
        let (op, weights) = match node.op {
            Op::FullyConnected { activation, keep_dims, .. } if takes_blocks => {
                let blocks = self.blocks(node.inputs[WEIGHTS], Some(node.inputs[0]), values)?;
                (Op::Blockwise(Blockwise::Dense { activation, keep_dims }), blocks.to_vec())
            }
            Op::FullyConnected { activation, keep_dims, .. } => (
                Op::FullyConnected { activation, keep_dims, asymmetric_inputs: true },
                vec![self.int8_weights(node, values)?],
            ),
            _ => (node.op.clone(), vec![self.int8_weights(node, values)?]),
        };
        let mut inputs = vec![values.fetch(node.inputs[0], None, &node.location)];
        inputs.extend(weights);
        inputs.extend(node.inputs[WEIGHTS + 1..].iter().map(|&id| values.fetch(id, None, &node.location)));
        let outputs = vec![values.define(node.outputs[0], None)];
        values.graph.nodes.push(Node { op, inputs, outputs, regions: Vec::new(), location: node.location.clone() });
        Some(())
    }

    fn int8_weights(&mut self, node: &Node, values: &mut Values<'_>) -> Option<ValueId> {
        let facts = self.facts;
        let source = node.inputs[WEIGHTS];
        if facts.sharing.is_tied(facts.graph, source) && weights::has_channel_scales(facts, node, DType::F32) {
            return self.rows(source, values);
        }
        let stored = weights::quantize(facts, node, None, values.notes)?.weights;
        let id = values.store(stored);
        if facts.settings.capabilities.has_hybrid_kernel(&node.op) {
            return Some(id);
        }
        Some(
            values.graph.add_node(Op::Dequantize, &[id], vec![facts.graph[source].ty.clone()], node.location.clone())
                [0],
        )
    }

    fn rows(&mut self, matrix: ValueId, values: &mut Values<'_>) -> Option<ValueId> {
        if !self.by_rows.contains_key(&matrix) {
            self.by_rows.insert(matrix, values.store(weights::by_rows(self.facts.graph, matrix)?));
        }
        self.by_rows.get(&matrix).copied()
    }

    /// `input` is what the matrix multiplies, whose statistics tell which columns matter.
    fn blocks(&mut self, matrix: ValueId, input: Option<ValueId>, values: &mut Values<'_>) -> Option<[ValueId; 2]> {
        let facts = self.facts;
        if !self.by_blocks.contains_key(&matrix) {
            let Blocks { levels, scales } = match facts.rounded.get(&Identity::of(facts.graph, matrix)?) {
                Some(blocks) => blocks.clone(),
                None => round_to_nearest(constant(facts.graph, matrix)?, &self.importance(matrix, input)?),
            };
            self.by_blocks.insert(matrix, [levels, scales].map(|tensor| values.graph.add_constant(tensor)));
        }
        self.by_blocks.get(&matrix).copied()
    }

    fn importance(&self, matrix: ValueId, input: Option<ValueId>) -> Option<Vec<f32>> {
        let facts = self.facts;
        let depth = facts.graph[matrix].ty.shape[1].fixed()?;
        // Weights that several layers read must come out the same for each.
        let statistics =
            input.and_then(|id| facts.statistics(id)).filter(|_| !facts.sharing.is_shared(facts.graph, matrix));
        Some(match statistics.filter(|own| own.channels.len() == depth) {
            Some(statistics) => (0..depth).map(|channel| statistics.mean_square(channel)).collect(),
            None => vec![1.0; depth],
        })
    }

    /// `EMBEDDING_LOOKUP` takes a vector of int32, so it may need a cast and reshapes around it.
    fn lookup(&mut self, node: &Node, values: &mut Values<'_>) -> Option<()> {
        let table = node.inputs[0];
        let whole = self.facts.graph[node.outputs[0]].ty.clone();
        let indices = values.fetch(node.inputs[1], None, &node.location);
        let ty = values.graph[indices].ty.clone();
        let count = Dim::product(&ty.shape);
        let takes_blocks = self.takes_blocks(node, values, || self.selection.table_objection(table));
        let stored =
            if takes_blocks { self.blocks(table, None, values)?.to_vec() } else { vec![self.rows(table, values)?] };

        let graph = &mut values.graph;
        let step = |graph: &mut Graph, op, inputs: &[ValueId], ty| {
            graph.add_node(op, inputs, vec![ty], node.location.clone())[0]
        };
        let mut rows = indices;
        if ty.dtype != DType::I32 {
            rows = step(graph, Op::Cast { to: DType::I32 }, &[rows], Type::new(DType::I32, ty.shape.clone()));
        }
        if ty.rank() != 1 {
            let all = graph.add_constant(Tensor::vector(vec![-1]));
            rows = step(graph, Op::Reshape, &[rows, all], Type::new(DType::I32, vec![count]));
        }
        let matrix = Type::new(DType::F32, vec![count, *whole.shape.last()?]);
        let mut result = match stored[..] {
            [levels, scales] => step(graph, Op::Blockwise(Blockwise::Lookup), &[rows, levels, scales], matrix),
            _ => step(graph, Op::EmbeddingLookup { dequantizes: true }, &[stored[0], rows], matrix),
        };
        if ty.rank() != 1 {
            let sizes: Vec<i32> = whole.shape.iter().map(|dim| dim.fixed().map_or(-1, |size| size as i32)).collect();
            let shape = if sizes.iter().filter(|&&size| size < 0).count() < 2 {
                graph.add_constant(Tensor::vector(sizes))
            } else {
                let leading =
                    step(graph, Op::Shape { to: DType::I32 }, &[indices], Type::fixed(DType::I32, &[ty.rank()]));
                let width = graph.add_constant(Tensor::vector(sizes[ty.rank()..].to_vec()));
                step(graph, Op::Concat { axis: 0 }, &[leading, width], Type::fixed(DType::I32, &[sizes.len()]))
            };
            result = step(graph, Op::Reshape, &[result, shape], whole);
        }
        values.alias(node.outputs[0], None, result);
        Some(())
    }
}
