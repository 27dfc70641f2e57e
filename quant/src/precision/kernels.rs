//! Whether the runtime has an integer kernel for a node, and one that these operands suit.

use xconv_capabilities::{Feature, most_terms};
use xconv_ir::op::{Binary, Unary};
use xconv_ir::traits::Accumulation;
use xconv_ir::{DType, Dim, Node, Op, ValueId};
use xconv_templates::Output;

use super::{Chooser, Objection, Verdict, require};
use crate::family::Chain;
use crate::format::{Precision, Range};
use crate::report::NoteKind::{NoFamily, NoKernel};
use crate::scaling::real_inputs;

/// The integer comparisons work in steps of 1/256, and need scales under one.
const COMPARABLE_SPANS: std::ops::Range<f32> = 1.0..250.0;
/// A square, its mean and an epsilon lie between a value and the inverse root of its variance.
const VARIANCE_STEPS: usize = 3;

impl Chooser<'_> {
    pub(super) fn require_kernel(&self, node: &Node, precision: Precision) -> Verdict {
        let facts = self.facts;
        let name = node.op.name();
        if facts.settings.is_for_tflite() {
            let is_usable = self.has_kernel(node, Precision::Int8) && self.suits_operands(node);
            require(is_usable, NoKernel, format_args!("since TFLite has no usable integer {name}"))?;
        }
        let has_known_weights = node.weights().into_iter().chain(node.bias()).all(|id| facts.is_constant(id));
        require(has_known_weights, NoKernel, format_args!("since the weights of {name} are not constant"))?;
        if precision == Precision::Int16 {
            require(
                self.has_kernel(node, precision),
                NoKernel,
                format_args!("since TFLite has no usable 16-bit {name}"),
            )?;
            let reason = "since 16 bits are too few for a logarithm or an inverse root";
            let shuns_floats = facts.settings.strict || facts.settings.capabilities.has(Feature::Npu);
            require(shuns_floats || !self.bends_sharply(node), NoKernel, reason)?;
        }
        let reason = format_args!("since the sums of an integer {name} could overflow");
        require(self.sums_fit(node, precision), NoKernel, reason)?;
        let Some(chain) = Chain::of(node) else { return Ok(()) };
        let has_function = facts.families.for_node(facts.graph, node, chain, Output::Int8).is_some();
        require(has_function, NoFamily, format_args!("since no template function replaces `{chain}`"))
    }

    /// Comparisons and the like take their operands as they come.
    pub(super) fn inspecting(&self, node: &Node) -> Result<Precision, Objection> {
        let facts = self.facts;
        let varying = real_inputs(facts.graph, node).filter(|&id| !facts.is_constant(id));
        let arriving = varying.map(|id| self.arriving(id).unwrap_or(Precision::Float)).max();
        let precision = arriving.unwrap_or(Precision::Float);
        let reads_only_sizes = matches!(node.op, Op::Shape { .. });
        if facts.settings.is_for_tflite() && self.has_kernel(node, precision) && self.compares_well(node, precision) {
            return Ok(precision);
        }
        let is_missed = facts.recipe.quantizes_activations() && facts.settings.is_for_tflite() && !reads_only_sizes;
        let name = node.op.name();
        require(!is_missed, NoKernel, format_args!("since TFLite's integer {name} cannot take these operands"))?;
        Ok(Precision::Float)
    }

    /// An operator without a 16-bit kernel stays on an NPU at 8 bits. In float it would leave it.
    pub(super) fn narrowed_for_npu(&self, node: &Node, wanted: Precision) -> Precision {
        let is_npu = self.facts.settings.capabilities.has(Feature::Npu);
        if is_npu && wanted == Precision::Int16 && !self.has_kernel(node, wanted) { Precision::Int8 } else { wanted }
    }

    fn has_kernel(&self, node: &Node, precision: Precision) -> bool {
        let capabilities = self.facts.settings.capabilities;
        precision.storage().is_some_and(|dtype| capabilities.has_integer_kernel(self.facts.graph, node, dtype))
    }

    fn compares_well(&self, node: &Node, precision: Precision) -> bool {
        let suits = |id: ValueId| match self.ranges.get(id, precision) {
            Some(range) if self.facts.is_constant(id) => range.span() < COMPARABLE_SPANS.end,
            Some(range) => COMPARABLE_SPANS.contains(&range.span()),
            None => false,
        };
        !matches!(node.op, Op::Compare(_)) || real_inputs(self.facts.graph, node).all(suits)
    }

    fn suits_operands(&self, node: &Node) -> bool {
        match node.op {
            Op::Binary(Binary::Div, _) => self.divides_well(node) == Some(true),
            // The kernel stops the run on a negative.
            Op::Unary(Unary::Sqrt) => self.measured(node.inputs[0]).is_some_and(|range| range.low >= 0.0),
            Op::Unary(Unary::Rsqrt) => self.resolves_inverse_roots(node) != Some(false),
            _ => true,
        }
    }

    /// Where one step of the result dwarfs the inverse root of one step of the operand, the kernel's shift overflows.
    fn resolves_inverse_roots(&self, node: &Node) -> Option<bool> {
        let [operand, result] = [node.inputs[0], node.outputs[0]].map(|id| self.ranges.get(id, Precision::Int8));
        Some((operand?.span() / 255.0).sqrt() * result?.span() / 255.0 <= 256.0)
    }

    /// The integer `DIV` needs a divisor of many levels, and overflows if its rescaling factor is under 64.
    fn divides_well(&self, node: &Node) -> Option<bool> {
        let dividend = self.measured(node.inputs[0])?;
        let divisor = self.measured(node.inputs[1])?;
        let quotient = self.measured(node.outputs[0])?;
        let stays_far_from_zero = self.facts.observed(node.inputs[1])?.low >= divisor.high / 8.0;
        // Sharing may coarsen the divisor and the result, which lowers the factor by up to a half.
        let factor = 255.0 * dividend.span() / (divisor.span() * quotient.span());
        Some(stays_far_from_zero && factor >= 128.0)
    }

    fn measured(&self, id: ValueId) -> Option<Range> {
        self.facts.statistics(id).and(self.ranges.get(id, Precision::Int8))
    }

    fn sums_fit(&self, node: &Node, precision: Precision) -> bool {
        let Some(dtype) = precision.storage() else { return true };
        let Some(most) = most_terms(&node.op, dtype) else { return true };
        match node.accumulated_terms(self.facts.graph) {
            Dim::Fixed(terms) => terms <= most,
            // 16 bits allow 65,000 terms: more than any sequence has, but only a small picture.
            Dim::Open(_) => dtype != DType::I16 || !matches!(node.op.traits().accumulation, Accumulation::Axes(_)),
        }
    }

    /// The 16-bit kernels of these functions draw straight lines through 513 points, too few near zero. The variance
    /// that leads to one needs its small values just as much.
    fn bends_sharply(&self, node: &Node) -> bool {
        let steps = std::iter::successors(Some(node), |step| self.next_variance_step(step));
        let last = steps.take(VARIANCE_STEPS + 1).last().unwrap_or(node);
        let nears_zero = |range: Range| range.low < range.high / 16.0;
        matches!(last.op, Op::Unary(Unary::Rsqrt | Unary::Log))
            && self.ranges.get(last.inputs[0], Precision::Int8).is_some_and(nears_zero)
    }

    fn next_variance_step(&self, node: &Node) -> Option<&Node> {
        let is_step = match node.op {
            Op::Binary(Binary::Mul, _) => node.inputs[0] == node.inputs[1],
            Op::Binary(Binary::Add, _) => node.inputs.iter().any(|&id| self.facts.is_constant(id)),
            _ => matches!(node.op, Op::Reduce { .. }),
        };
        let &[reader] = &self.facts.readers[node.outputs.first()?.0][..] else { return None };
        is_step.then(|| &self.facts.graph.nodes[reader])
    }
}
