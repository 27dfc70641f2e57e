//! The cases in which an integer kernel would run, and spoil the result.

use xconv_ir::{Node, Op, ValueId};

use super::delicate::Delicacy;
use super::{Chooser, Verdict, require};
use crate::flow;
use crate::format::{Precision, Range};
use crate::ranges::MOST_JOINED_RATIO;
use crate::report::NoteKind;
use crate::scaling::{Scaling, constant, real_inputs, real_outputs};

const UNTRAINED: &str = "since training gave it no range; --calibration would";

impl Chooser<'_> {
    pub(super) fn guard_exact_values(&self, node: &Node) -> Verdict {
        let meets_exact = node.outputs.iter().chain(&node.inputs).any(|id| self.is_exact[id.0]);
        let reason = "since sizes, indices, angles or whole numbers depend on it";
        require(!meets_exact || Scaling::of(node) == Scaling::Layer, NoteKind::ExactValues, reason)
    }

    /// It also speaks for a layer that would have had only its weights rounded.
    pub(super) fn guard_delicate(&self, node: &Node, wanted: Option<Precision>) -> Verdict {
        let would_round = wanted.is_some() || self.facts.scheme(node).is_hybrid() && node.op.traits().is_layer();
        match self.facts.delicacy(node).filter(|_| would_round) {
            Some(Delicacy::BeforeLogarithm) => {
                require(false, NoteKind::Logarithm, "since it leads to a logarithm of values that span decades")
            }
            Some(Delicacy::Composed) => {
                require(false, NoteKind::NoKernel, "since it is a step of an operator that has no integer form")
            }
            None => Ok(()),
        }
    }

    pub(super) fn guard(&self, index: usize, node: &Node, precision: Precision) -> Verdict {
        let reason = "since an input's columns must be brought to one size before they are rounded";
        require(!self.normalizes[index], NoteKind::Unnormalized, reason)?;
        self.guard_guarded_outputs(node)?;
        self.guard_untrained(node)?;
        self.guard_ranges(node, precision)?;
        self.guard_weights(node)?;
        self.guard_fixed_range(node, precision)?;
        self.guard_joined_ranges(node, precision)
    }

    fn varying<'n>(&'n self, node: &'n Node) -> impl Iterator<Item = ValueId> + Clone + 'n {
        real_inputs(self.facts.graph, node).filter(|&id| !self.facts.is_constant(id))
    }

    /// What a guard kept in float is not rounded just to be moved to an output.
    fn guard_guarded_outputs(&self, node: &Node) -> Verdict {
        let moves_to_output =
            Scaling::of(node) == Scaling::Selects && node.outputs.iter().all(|id| self.is_final[id.0]);
        let earlier = self.varying(node).find_map(|id| self.guarded[id.0].as_ref());
        earlier.filter(|_| moves_to_output).cloned().map_or(Ok(()), Err)
    }

    fn guard_untrained(&self, node: &Node) -> Verdict {
        // Training tools leave these two kinds out, and count on the converter to keep them between integer layers.
        let has_implied_range = flow::averages(node) || matches!(Scaling::of(node), Scaling::Fixed { .. });
        let leads_to_integers = node.outputs.iter().all(|id| self.is_for_integers[id.0]);
        require(!self.is_untrained(node) || has_implied_range && leads_to_integers, NoteKind::NoRange, UNTRAINED)
    }

    fn guard_ranges(&self, node: &Node, precision: Precision) -> Verdict {
        let graph = self.facts.graph;
        let unknown =
            if self.facts.statistics.is_empty() { UNTRAINED } else { "since no calibration sample reached it" };
        for id in real_inputs(graph, node).chain(real_outputs(graph, node)) {
            let range = self.ranges.get(id, precision);
            require(range.is_some(), NoteKind::NoRange, unknown)?;
            require(range.is_some_and(Range::is_finite), NoteKind::NotFinite, "since it meets infinity or NaN")?;
        }
        Ok(())
    }

    fn guard_weights(&self, node: &Node) -> Verdict {
        let mut parameters =
            node.weights().into_iter().chain(node.bias()).filter_map(|id| constant(self.facts.graph, id));
        let is_finite = parameters.all(|values| Range::of(values).is_finite());
        require(is_finite, NoteKind::NotFinite, "since its weights hold infinity or NaN")
    }

    fn guard_fixed_range(&self, node: &Node, precision: Precision) -> Verdict {
        if node.op != Op::LogSoftmax {
            return Ok(());
        }
        let possible = self.ranges.get(node.inputs[0], precision).map(|scores| Range::new(-scores.span(), 0.0));
        let results = self.facts.observed(node.outputs[0]).or(possible);
        let fits =
            Scaling::of(node).fixed_format(precision).zip(results).is_some_and(|(fixed, range)| fixed.holds(range));
        require(fits, NoteKind::FixedRange, "since the integer LOG_SOFTMAX would clip at -16")
    }

    fn guard_joined_ranges(&self, node: &Node, precision: Precision) -> Verdict {
        if !matches!(node.op, Op::Concat { .. } | Op::Pack { .. }) || !self.is_final[node.outputs[0].0] {
            return Ok(());
        }
        let spans =
            self.varying(node).filter_map(|id| self.facts.observed(id)).map(Range::span).filter(|&span| span > 0.0);
        let widest = spans.clone().fold(0.0, f32::max);
        let narrowest = spans.fold(f32::INFINITY, f32::min);
        let most_ratio = if precision == Precision::Int8 { MOST_JOINED_RATIO } else { MOST_JOINED_RATIO * 128.0 };
        require(
            widest <= most_ratio * narrowest,
            NoteKind::JoinedRanges,
            "since the output joins very different ranges",
        )
    }
}
