//! Decides for each operator whether it runs on int8, on int16 or in float.
//!
//! The recipe or training says what is wanted. It is granted unless the runtime has no kernel for it ([`kernels`]), or
//! integers would spoil the result ([`guards`]).

pub(crate) mod delicate;
mod guards;
mod islands;
mod kernels;
mod memories;
mod normalization;

use xconv_ir::{Node, Op, ValueId};

use crate::facts::Facts;
use crate::family::Chain;
use crate::flow;
use crate::format::{Format, Precision};
use crate::outliers::Treatment;
use crate::ranges::Ranges;
use crate::report::{NoteKind, Notes};
use crate::scaling::{Scaling, is_real, real_inputs, real_outputs};
use crate::tables::has_row_scales;
use crate::weights::LEAST_COMPRESSED;

/// Why an operator stays in float.
#[derive(Clone)]
struct Objection {
    kind: NoteKind,
    reason: String,
}

type Verdict = Result<(), Objection>;

/// Objects where `holds` is false.
fn require(holds: bool, kind: NoteKind, reason: impl std::fmt::Display) -> Verdict {
    if holds { Ok(()) } else { Err(Objection { kind, reason: reason.to_string() }) }
}

struct Chooser<'a> {
    facts: &'a Facts<'a>,
    ranges: &'a Ranges,
    /// For each node so far.
    chosen: Vec<Precision>,
    /// For each node.
    treatments: &'a [Treatment],
    /// For each node, whether it brings an input's columns to one size.
    normalizes: Vec<bool>,
    /// For each node, whether it computes with a loop's memory.
    remembers: Vec<bool>,
    /// For each value, whether rounding it would change a size, an index or a whole number.
    is_exact: Vec<bool>,
    /// For each value, whether it is only rearranged on its way to the outputs.
    is_final: Vec<bool>,
    is_trained: Vec<bool>,
    is_for_integers: Vec<bool>,
    /// For each value, why a guard or the user kept it in float.
    guarded: Vec<Option<Objection>>,
}

/// The precision of each node.
pub(crate) fn choose(
    facts: &Facts<'_>,
    ranges: &Ranges,
    treatments: &[Treatment],
    notes: &mut Notes,
) -> Vec<Precision> {
    let graph = facts.graph;
    let is_trained = flow::trained_values(graph);
    let mut chooser = Chooser {
        facts,
        ranges,
        chosen: Vec::new(),
        treatments,
        normalizes: normalization::of_inputs(facts),
        remembers: memories::of_loop(facts),
        is_exact: flow::exact_values(graph),
        is_final: flow::final_values(graph),
        is_for_integers: flow::values_for_integers(graph, &is_trained),
        is_trained,
        guarded: vec![None; graph.values.len()],
    };
    for (index, node) in graph.nodes.iter().enumerate() {
        let precision = match chooser.node(index, node) {
            Ok(precision) => chooser.accept(index, node, precision, notes),
            Err(objection) => chooser.leave_in_float(node, &objection, notes),
        };
        chooser.chosen.push(precision);
    }
    if facts.recipe.quantizes_activations() {
        islands::return_to_float(facts, &mut chooser.chosen);
    }
    chooser.chosen
}

impl Chooser<'_> {
    fn node(&self, index: usize, node: &Node) -> Result<Precision, Objection> {
        let has_reals = node.inputs.iter().chain(&node.outputs).any(|&id| is_real(self.facts.graph, id));
        match &node.op {
            Op::FakeQuant(grid) => return Ok(Format::of_grid(grid).0.precision()),
            Op::If | Op::While | Op::Composite(_) | Op::Quantize { .. } | Op::Dequantize => {
                return Ok(Precision::Float);
            }
            // It decodes a detector's results, and is float in every fully integer detector.
            Op::Detection(_) => return Ok(Precision::Float),
            _ if !has_reals => return Ok(Precision::Float),
            _ if self.looks_up_float_rows(index, node) => return Ok(Precision::Float),
            _ if Scaling::of(node) == Scaling::Inspects => return self.inspecting(node),
            _ => {}
        }
        let wanted = self.wanted(index, node);
        self.guard_delicate(node, wanted)?;
        let Some(wanted) = wanted else { return Ok(Precision::Float) };
        let wanted = self.narrowed_for_npu(node, wanted);
        let asker = if self.facts.recipe.widens(&node.location) { "for --min-sqnr" } else { "as --keep-float asks" };
        require(!self.facts.recipe.keeps_float(&node.location), NoteKind::KeptFloat, asker)?;
        let stays_integer = self.treatments[index] != Treatment::Float || self.looks_up_large_table(node);
        require(stays_integer, NoteKind::Outliers, "between int8 layers, since outliers leave 8 bits too few there")?;
        self.guard_exact_values(node)?;
        self.require_kernel(node, wanted)?;
        self.guard(index, node, wanted)?;
        Ok(wanted)
    }

    fn accept(&self, index: usize, node: &Node, precision: Precision, notes: &mut Notes) -> Precision {
        if precision == Precision::Int16 && self.is_widened(index, node) && !Scaling::of(node).shares_format() {
            let reason = if self.treatments[index] == Treatment::Widened { "for outliers" } else { "for --min-sqnr" };
            notes.add(
                NoteKind::Widened,
                format!("widened to 16 bits {reason}, on kernels that XNNPACK lacks and LiteRT runs slowly"),
                &node.location,
            );
        }
        if precision != Precision::Float && self.is_untrained(node) {
            let message = "rounded where training did not, to the range of its kernel or its operand";
            notes.add(NoteKind::Implied, message, &node.location);
        }
        precision
    }

    fn leave_in_float(&mut self, node: &Node, objection: &Objection, notes: &mut Notes) -> Precision {
        notes.add(objection.kind, format!("left in float, {}", objection.reason), &node.location);
        if !matches!(objection.kind, NoteKind::NoKernel | NoteKind::NoFamily) {
            node.outputs.iter().for_each(|id| self.guarded[id.0] = Some(objection.clone()));
        }
        Precision::Float
    }

    fn is_widened(&self, index: usize, node: &Node) -> bool {
        self.treatments[index] == Treatment::Widened || self.facts.recipe.widens(&node.location)
    }

    /// How a value arrives, unless it is a constant or an input.
    fn arriving(&self, id: ValueId) -> Option<Precision> {
        self.facts.producers[id.0].map(|index| self.chosen[index])
    }

    /// The precision that the recipe or training asks for, if either asks for integers.
    fn wanted(&self, index: usize, node: &Node) -> Option<Precision> {
        let facts = self.facts;
        // A SavedModel holds integers only inside its template functions.
        if !facts.settings.is_for_tflite() && Chain::of(node).is_none() {
            return None;
        }
        // For a node that the user keeps in float, the usual scheme tells whether that is worth a note.
        let scheme = if facts.recipe.keeps_float(&node.location) { facts.recipe.usual() } else { facts.scheme(node) };
        if scheme.weights.is_integer() && self.looks_up_large_table(node) {
            return Some(Precision::Int8);
        }
        let before = self.widest_integer_operand(node);
        let after = self.widest_trained_result(node);
        let follows_training = self.follows_training(node);
        match scheme.activations {
            Precision::Int16 => Some(Precision::Int16),
            Precision::Int8 if self.treatments[index] == Treatment::Widened => Some(Precision::Int16),
            Precision::Int8 if self.remembers[index] => Some(Precision::Int16),
            Precision::Int8 => before.filter(|_| follows_training).max(after).or(Some(Precision::Int8)),
            Precision::Float if scheme.is_hybrid() && after.is_none() && !follows_training => None,
            Precision::Float if before.is_some() || Scaling::of(node) == Scaling::Selects => before.max(after),
            Precision::Float => None,
        }
    }

    /// Whether the node reads a table that will have a scale for each row, which gives floats.
    fn looks_up_float_rows(&self, index: usize, node: &Node) -> bool {
        let facts = self.facts;
        let is_read_in_float = facts.scheme(node).is_hybrid() || self.treatments[index] == Treatment::Float;
        is_read_in_float
            && has_row_scales(facts.graph, node, facts.settings, facts.recipe, facts.sharing)
            && !facts.trained.contains_key(&node.inputs[0])
    }

    fn looks_up_large_table(&self, node: &Node) -> bool {
        let table = || self.facts.graph[node.inputs[0]].constant.as_ref();
        matches!(node.op, Op::Gather { .. }) && table().is_some_and(|table| table.len() >= LEAST_COMPRESSED)
    }

    fn widest_integer_operand(&self, node: &Node) -> Option<Precision> {
        let of_grid = |id: ValueId| self.facts.trained.get(&id).map(|grid| Format::of_grid(grid).0.precision());
        let operands = real_inputs(self.facts.graph, node).filter_map(|id| self.arriving(id).or_else(|| of_grid(id)));
        operands.filter(|&precision| precision != Precision::Float).max()
    }

    fn widest_trained_result(&self, node: &Node) -> Option<Precision> {
        let of_reader = |reader: &Node| match &reader.op {
            Op::FakeQuant(grid) => Some(Format::of_grid(grid).0.precision()),
            _ => None,
        };
        real_outputs(self.facts.graph, node).flat_map(|id| self.facts.readers(id)).filter_map(of_reader).max()
    }

    fn follows_training(&self, node: &Node) -> bool {
        let mut producers = real_inputs(self.facts.graph, node).filter_map(|id| self.facts.producer(id));
        producers.any(|producer| Scaling::of(producer) == Scaling::Trained)
    }

    /// Whether integers would round a result that the graph leaves exact, with no mode that asks for that.
    fn is_untrained(&self, node: &Node) -> bool {
        let rounds_anew = !flow::keeps_grid(node) && Scaling::of(node) != Scaling::Trained;
        let mut results = real_outputs(self.facts.graph, node);
        !self.facts.recipe.quantizes_activations() && rounds_anew && results.any(|id| !self.is_trained[id.0])
    }
}
