//! Keeps rounded operands where their operator is defined.
//!
//! Rounding turns a small divisor into zero, whatever epsilon was added to it, and a small variance into a negative one.
//! The run would then stop, or give NaN, on inputs that the float model takes. Wherever the quantized graph's own
//! arithmetic does not rule that out, the operand is moved off the forbidden values.

use xconv_ir::op::{Binary, Reduction, Unary};
use xconv_ir::traits::{Origin, Role};
use xconv_ir::{DType, Dim, Graph, Location, Node, Op, Tensor, Type, ValueId};

use crate::facts::Facts;
use crate::format::{Format, Range};
use crate::report::{NoteKind, Notes};
use crate::scaling::number;

/// Where no epsilon is known, a float operand keeps this share of the nearest to zero that calibration saw.
const FLOOR_SHARE: f32 = 1.0 / 256.0;
/// An operand of either sign is shifted by this share of its magnitude, which is far less than a step.
const SHIFT_SHARE: f32 = 1e-7;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Domain {
    NonZero,
    Positive,
    NonNegative,
}

/// An operand that its operator does not take every value of.
pub(super) struct Restricted {
    /// The node's index in the quantized graph.
    node: usize,
    position: usize,
    domain: Domain,
    /// The operand in the float graph.
    source: ValueId,
}

impl Restricted {
    pub fn of(graph: &Graph, source: &Node, node: usize) -> Option<Self> {
        let (position, domain) = match source.op {
            Op::Binary(Binary::Div | Binary::FloorDiv | Binary::FloorMod, _) => (1, Domain::NonZero),
            Op::Unary(Unary::Log | Unary::Rsqrt) => (0, Domain::Positive),
            Op::Unary(Unary::Sqrt) => (0, Domain::NonNegative),
            Op::Binary(Binary::Pow, _) => (0, base_domain(number(graph, source.inputs[1]))?),
            _ => return None,
        };
        Some(Self { node, position, domain, source: source.inputs[position] })
    }
}

fn base_domain(exponent: Option<f32>) -> Option<Domain> {
    match exponent {
        Some(whole) if whole.fract() == 0.0 => (whole < 0.0).then_some(Domain::NonZero),
        Some(..0.0) => Some(Domain::Positive),
        _ => Some(Domain::NonNegative),
    }
}

/// What moves an operand into its domain: `kind(operand, constant)`.
struct Fence {
    kind: Binary,
    constant: f32,
}

pub(super) fn protect(facts: &Facts<'_>, graph: &mut Graph, restricted: &[Restricted], notes: &mut Notes) {
    // Where only training rounds, the source has the same zeros.
    if restricted.is_empty() || !facts.recipe.quantizes_activations() {
        return;
    }
    let source_floors = Floors::of(facts.graph);
    let floors = Floors::of(graph);
    let producers = graph.producers();
    let most_axes = facts.settings.capabilities.most_axes(&Binary::Maximum.into(), true).unwrap_or(usize::MAX);
    let mut fences: Vec<Vec<Node>> = vec![Vec::new(); graph.nodes.len()];
    for site in restricted {
        let node = &graph.nodes[site.node];
        let operand = node.inputs[site.position];
        let is_integer = graph[operand].ty.quantization.is_some();
        let Some(domain) = kernel_domain(&node.op, site.domain, is_integer) else { continue };
        if !floors.is_rounded[operand.0] || floors.proves(operand, domain) {
            continue;
        }
        let epsilon = source_floors.least[site.source.0];
        let Some(fence) = Fence::new(domain, epsilon, facts.observed(site.source)) else { continue };
        notes.add(NoteKind::Domain, "kept a rounded operand away from zero or below", &node.location);
        let dequantizes =
            producers[operand.0].map(|index| graph.nodes[index].clone()).filter(|node| node.op == Op::Dequantize);
        let location = node.location.clone();
        let first_new = graph.nodes.len();
        graph.nodes[site.node].inputs[site.position] = match dequantizes.filter(|_| fence.suits_integers(epsilon)) {
            Some(conversion) => {
                let fenced = fence.apply(graph, conversion.inputs[0], most_axes, &location);
                graph.add_node(Op::Dequantize, &[fenced], vec![graph[operand].ty.clone()], location)[0]
            }
            None => fence.apply(graph, operand, most_axes, &location),
        };
        fences[site.node] = graph.nodes.split_off(first_new);
    }
    let nodes = std::mem::take(&mut graph.nodes).into_iter().zip(fences);
    graph.nodes = nodes.flat_map(|(node, before)| before.into_iter().chain([node])).collect();
}

/// The integer kernels of `LOG` and `RSQRT` saturate at zero, and only that of `RSQRT` minds a negative.
fn kernel_domain(op: &Op, domain: Domain, is_integer: bool) -> Option<Domain> {
    match op {
        Op::Unary(Unary::Log) if is_integer => None,
        Op::Unary(Unary::Rsqrt) if is_integer => Some(Domain::NonNegative),
        _ => Some(domain),
    }
}

impl Fence {
    /// `least` is the floor of the operand in the float graph. Where that leaves the domain itself, there is no fence.
    fn new(domain: Domain, least: f32, observed: Option<Range>) -> Option<Self> {
        let at_least = |constant| Some(Self { kind: Binary::Maximum, constant });
        let stays_from_zero_up = least >= 0.0 || observed.is_some_and(|range| range.low >= 0.0);
        match (domain, observed) {
            (Domain::NonNegative, _) if stays_from_zero_up => at_least(0.0),
            (Domain::NonNegative, _) => None,
            _ if least > 0.0 => at_least(least),
            (_, Some(range)) if range.low > 0.0 => at_least(range.low * FLOOR_SHARE),
            (Domain::NonZero, Some(range)) if range.high < 0.0 => {
                Some(Self { kind: Binary::Minimum, constant: range.high * FLOOR_SHARE })
            }
            (Domain::NonZero, Some(range)) if range.low < 0.0 && range.is_finite() => {
                Some(Self { kind: Binary::Add, constant: range.magnitude() * SHIFT_SHARE })
            }
            _ => None,
        }
    }

    /// Whether one step will do for the constant. An epsilon will not: it is the true value of every zero.
    fn suits_integers(&self, epsilon: f32) -> bool {
        self.kind != Binary::Add && (self.constant == 0.0 || epsilon <= 0.0)
    }

    /// The constant broadcasts, which the kernels do on `most_axes` at most. An operand with more is flattened for it.
    fn apply(&self, graph: &mut Graph, x: ValueId, most_axes: usize, location: &Location) -> ValueId {
        let ty = graph[x].ty.clone();
        if ty.rank() <= most_axes {
            return self.broadcast(graph, x, location);
        }
        let all = graph.add_constant(Tensor::vector(vec![-1]));
        let vector = Type { shape: vec![Dim::product(&ty.shape)], ..ty.clone() };
        let flat = graph.add_node(Op::Reshape, &[x, all], vec![vector], location.clone())[0];
        let fenced = self.broadcast(graph, flat, location);
        let sizes = Type::fixed(DType::I32, &[ty.rank()]);
        let shape = match ty.fixed_shape() {
            Some(shape) => graph.add_constant(Tensor::vector(shape.into_iter().map(|size| size as i32).collect())),
            None => graph.add_node(Op::Shape { to: DType::I32 }, &[x], vec![sizes], location.clone())[0],
        };
        graph.add_node(Op::Reshape, &[fenced, shape], vec![ty], location.clone())[0]
    }

    fn broadcast(&self, graph: &mut Graph, x: ValueId, location: &Location) -> ValueId {
        let ty = graph[x].ty.clone();
        let constant = match Format::of_type(&ty) {
            Some(format) => {
                let whole_steps = (self.constant.abs() / format.scale).ceil().copysign(self.constant) * format.scale;
                graph.add_constant(format.quantize(&[], &[whole_steps]))
            }
            None => graph.add_constant(Tensor::scalar(self.constant)),
        };
        graph[constant].ty.quantization.clone_from(&ty.quantization);
        graph.add_node(self.kind.into(), &[x, constant], vec![ty], location.clone())[0]
    }
}

/// What a graph's arithmetic proves of each value, for any input.
struct Floors {
    least: Vec<f32>,
    /// Whether the value depends on a quantized activation.
    is_rounded: Vec<bool>,
}

impl Floors {
    fn of(graph: &Graph) -> Self {
        let of_format = |id: ValueId| Format::of_type(&graph[id].ty);
        let unknown = |id: ValueId| of_format(id).map_or(f32::NEG_INFINITY, |format| format.range().low);
        let mut least: Vec<f32> = (0..graph.values.len()).map(ValueId).map(unknown).collect();
        let mut is_rounded = vec![false; graph.values.len()];
        graph.inputs.iter().for_each(|&id| is_rounded[id.0] = of_format(id).is_some());
        for node in &graph.nodes {
            if node.op.traits().is_elementwise {
                node.inputs.iter().for_each(|&id| least[id.0] = least_of_constant(graph, id).unwrap_or(least[id.0]));
            }
            let exact = least_result(node, &least).max(node.op.activation().bounds().0);
            let has_rounded_operand = node.inputs.iter().any(|id| is_rounded[id.0]);
            for &id in &node.outputs {
                least[id.0] = of_format(id).map_or(exact, |format| format.round_down(exact));
                is_rounded[id.0] = has_rounded_operand || of_format(id).is_some() || !node.regions.is_empty();
            }
        }
        Self { least, is_rounded }
    }

    fn proves(&self, id: ValueId, domain: Domain) -> bool {
        if domain == Domain::NonNegative { self.least[id.0] >= 0.0 } else { self.least[id.0] > 0.0 }
    }
}

fn least_of_constant(graph: &Graph, id: ValueId) -> Option<f32> {
    let tensor = graph[id].constant.as_ref()?;
    match Format::of_type(&graph[id].ty) {
        Some(format) => Some((tensor.to_i64s().into_iter().min()? as i32 - format.zero_point) as f32 * format.scale),
        None => tensor.values().ok().map(|values| Range::of(values).low),
    }
}

/// A number that no result of the node is under, before it is rounded.
fn least_result(node: &Node, least: &[f32]) -> f32 {
    const UNKNOWN: f32 = f32::NEG_INFINITY;
    let lowest = node.operands(Role::Data).map(|id| least[id.0]).fold(f32::INFINITY, f32::min);
    let highest = node.operands(Role::Data).map(|id| least[id.0]).fold(UNKNOWN, f32::max);
    let if_none_is_negative = |floor: f32| if lowest >= 0.0 { floor } else { UNKNOWN };
    match node.op {
        Op::Quantize { .. } | Op::Dequantize => lowest,
        Op::Binary(Binary::Add, _) => lowest + highest,
        Op::Binary(Binary::Maximum, _) => highest,
        Op::Binary(Binary::Mul, _) if node.inputs[0] == node.inputs[1] => 0.0,
        Op::Binary(Binary::Mul, _) => if_none_is_negative(lowest * highest),
        Op::Binary(Binary::Div, _) => if_none_is_negative(0.0),
        Op::Binary(Binary::SquaredDifference, _) | Op::Softmax { .. } => 0.0,
        Op::Unary(Unary::Abs | Unary::Square | Unary::Exp | Unary::Logistic | Unary::Rsqrt) => 0.0,
        Op::Unary(Unary::Sqrt) => lowest.max(0.0).sqrt(),
        Op::Reduce { kind: Reduction::Sum, .. } => if_none_is_negative(lowest),
        // These fill with zeros.
        Op::Pad | Op::SpaceToBatch => lowest.min(0.0),
        ref op => match (op.clamp_bounds(), op.traits().origin) {
            (Some((low, high)), _) => lowest.clamp(low, high),
            (None, Origin::Copied | Origin::Picked | Origin::Averaged) => lowest,
            (None, Origin::Computed | Origin::Described) => UNKNOWN,
        },
    }
}
