//! Which operators, types, ranks and forms a runtime computes rightly.
//!
//! Rewrites ask before they create a form, legalizing spells what is lacking another way, and the quantizer leaves in
//! float what has no integer kernel. The facts were found by running the real runtimes, as `.ci/kernels.py` still does.

mod device;
mod ethos_u;
mod fault;
mod feature;
mod gpu;
mod kernels;
mod litert;
mod micro;
mod resize;
mod sums;

use std::fmt;

use xconv_ir::lstm::Lstm;
use xconv_ir::tflite::{Release, first_release, least_version};
use xconv_ir::traits::Role;
use xconv_ir::{DType, Graph, Node, Op, Quantization, Type};

use self::device::Device;
pub use self::fault::Fault;
pub use self::feature::Feature;
pub use self::gpu::IMAGE_AXES;
pub use self::kernels::Storage;
pub use self::micro::MOST_JOINED;
pub use self::resize::nearest_places;
pub use self::sums::most_terms;

/// The runtimes that `--target` knows by name.
const NAMED: &[Capabilities] = &[Capabilities::GPU, Capabilities::MICRO, Capabilities::ETHOS_U];

#[derive(Clone, Copy)]
pub struct Capabilities {
    device: &'static dyn Device,
    /// The release of TFLite, unless it is the latest.
    release: Option<Release>,
}

impl Capabilities {
    /// What the latest LiteRT's builtin kernels and XNNPACK agree on.
    pub const LITERT: Self = Self { device: &litert::LiteRt, release: None };
    pub const GPU: Self = Self { device: &gpu::Gpu, release: None };
    pub const MICRO: Self = Self { device: &micro::Micro, release: None };
    pub const ETHOS_U: Self = Self { device: &ethos_u::EthosU, release: None };

    pub fn of_release(release: Release) -> Self {
        Self { release: Some(release), ..Self::LITERT }
    }

    /// The runtime of that name, in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        NAMED.iter().copied().find(|runtime| runtime.device.name().eq_ignore_ascii_case(name))
    }

    pub fn names() -> impl Iterator<Item = &'static str> {
        NAMED.iter().map(|runtime| runtime.device.name())
    }

    /// Whether the runtime is a release from before `release`.
    pub fn precedes(self, release: Release) -> bool {
        self.release.is_some_and(|own| own < release)
    }

    pub fn has(self, feature: Feature) -> bool {
        self.device.has(feature) && !feature.first_release().is_some_and(|first| self.precedes(first))
    }

    /// Whether an integer recurrent cell stays one operator or one loop, since memory is scarcer than time.
    pub fn keeps_cells_rolled(self) -> bool {
        self.device.storages(&Op::Lstm(Lstm::plain(false).into())).is_some_and(|storages| !storages.is_empty())
    }

    /// Whether the runtime has the operator at all.
    pub fn has_operator(self, op: &Op) -> bool {
        self.has_version(op, 1) && self.device.storages(op).is_none_or(|storages| !storages.is_empty())
    }

    fn has_version(self, op: &Op, version: i32) -> bool {
        !first_release(op.builtin(), version).is_some_and(|first| self.precedes(first))
    }

    /// The types of plain data that the operator computes rightly in LiteRT. `None` is any that its shape rule takes.
    pub fn plain_types(self, op: &Op) -> Option<&'static [DType]> {
        kernels::of(op).plain
    }

    /// Whether a float node may run with its data quantized to `dtype`, which is int8 or int16.
    pub fn has_integer_kernel(self, graph: &Graph, node: &Node, dtype: DType) -> bool {
        let storage = Storage::Quantized(dtype);
        let in_litert = kernels::of(&node.op).integer(dtype).is_some_and(|first| !self.precedes(first));
        // Such a loop writes each step's output into a list.
        let in_litert = in_litert || node.op == Op::DynamicUpdateSlice && self.keeps_cells_rolled();
        let on_device = self.device.storages(&node.op).is_none_or(|storages| storages.contains(&storage))
            && self.device.takes_levels(graph, node);
        let is_high_softmax = matches!(node.op, Op::Softmax { .. }) && graph[node.inputs[0]].ty.rank() > 4;
        let takes_rank = dtype != DType::I16 || !is_high_softmax || self.has(Feature::HighRanks);
        let resizes_rightly = || {
            let [image, result] = [node.inputs[0], node.outputs[0]].map(|id| &graph[id].ty);
            dtype == DType::I16 || self.resizes_bytes_exactly(&node.op, image, result)
        };
        let has_version = || self.has_version(&node.op, integer_version(graph, node, dtype));
        in_litert && on_device && takes_rank && resizes_rightly() && has_version()
    }

    /// Whether a float layer may take int8 weights as they are. The others get theirs through a `DEQUANTIZE`.
    pub fn has_hybrid_kernel(self, op: &Op) -> bool {
        matches!(op, Op::Conv2D(_) | Op::DepthwiseConv2D(_) | Op::FullyConnected { .. })
    }

    /// Whether that kernel needs a scale for each channel. It takes equal scales for one.
    pub fn needs_hybrid_channel_scales(self, graph: &Graph, node: &Node) -> bool {
        let depth = |position: usize| graph[node.inputs[position]].ty.shape.last();
        let is_grouped = matches!(node.op, Op::Conv2D(_)) && depth(0) != depth(1);
        is_grouped || matches!(node.op, Op::DepthwiseConv2D(_))
    }

    /// Whether the operator, if it is a resize, picks the right pixels of an image of bytes.
    pub fn resizes_bytes_exactly(self, op: &Op, image: &Type, result: &Type) -> bool {
        self.has(Feature::ExactByteResize) || !resize::strays_in_fixed_point(op, image, result)
    }

    /// Whether an operand of sizes or indices may be int64. Every kernel takes int32.
    pub fn takes_int64_index(self, op: &Op, position: usize) -> bool {
        self.has(Feature::Int64Indices) && kernels::takes_int64_index(op, position)
    }

    /// The most axes of any operand or result. `broadcasts` tells whether the operands differ in shape.
    pub fn most_axes(self, op: &Op, broadcasts: bool) -> Option<usize> {
        let of_release = |axes: kernels::Axes| if self.has(Feature::HighRanks) { axes.recent } else { axes.old };
        kernels::most_axes(op, broadcasts).map(of_release).into_iter().chain(self.device.most_axes(op)).min()
    }

    /// Why the runtime cannot run a node, where no later version of its operator tells.
    pub fn fault(self, graph: &Graph, node: &Node) -> Option<Fault> {
        if !self.has_operator(&node.op) {
            return Some(Fault::Operator);
        }
        let lacking = Feature::needed_by(graph, node).filter(|&(feature, _)| !self.has(feature));
        lacking.map(|(_, limit)| Fault::Form(limit)).or_else(|| self.device.fault(graph, node))
    }

    /// Why the target's compiler fails on a node. Quantizing may yet cure that, so it is asked of finished files alone.
    pub fn compiler_fault(self, graph: &Graph, node: &Node) -> Option<Fault> {
        self.device.compiler_fault(graph, node)
    }

    /// Why an NPU leaves a node to the CPU, even once its data is quantized.
    pub fn fallback(self, graph: &Graph, node: &Node) -> Option<Fault> {
        self.device.fallback(graph, node)
    }
}

/// The operator version that a float node needs once it is quantized.
fn integer_version(graph: &Graph, node: &Node, dtype: DType) -> i32 {
    let quantized = |ty: &Type, dtype: DType| match ty.dtype {
        DType::F32 => Type { dtype, shape: ty.shape.clone(), quantization: Some(Quantization::per_tensor(0.5, 0)) },
        _ => ty.clone(),
    };
    let traits = node.op.traits();
    let stored_as = |position: usize| if traits.role(position) == Role::Weights { DType::I8 } else { dtype };
    let inputs: Vec<Type> =
        node.inputs.iter().enumerate().map(|(position, &id)| quantized(&graph[id].ty, stored_as(position))).collect();
    let Some(&output) = node.outputs.first() else { return 1 };
    least_version(&node.op, &inputs.iter().collect::<Vec<_>>(), &quantized(&graph[output].ty, dtype))
}

impl Default for Capabilities {
    fn default() -> Self {
        Self::LITERT
    }
}

impl PartialEq for Capabilities {
    fn eq(&self, other: &Self) -> bool {
        self.device.name() == other.device.name() && self.release == other.release
    }
}

impl Eq for Capabilities {}

impl fmt::Display for Capabilities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.release {
            Some(release) => release.fmt(f),
            None => f.write_str(self.device.name()),
        }
    }
}

impl fmt::Debug for Capabilities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use xconv_ir::Location;
    use xconv_ir::op::{Binary, Unary};

    use super::*;

    fn release(text: &str) -> Capabilities {
        Capabilities::of_release(text.parse().unwrap())
    }

    fn has_integer(runtime: Capabilities, op: impl Into<Op>, dtype: DType) -> bool {
        let mut graph = Graph::default();
        let ty = Type::fixed(DType::F32, &[2, 3]);
        let x = graph.add_input(ty.clone());
        graph.add_node(op.into(), &[x, x], vec![ty], Location::default());
        runtime.has_integer_kernel(&graph, &graph.nodes[0], dtype)
    }

    #[test]
    fn a_recent_release_gets_no_old_workaround() {
        for feature in [Feature::HighRanks, Feature::Int16DenseChannelScales, Feature::Int8ToInt16] {
            assert!(release("2.23").has(feature) && !release("2.14").has(feature), "{feature:?}");
        }
        assert!(has_integer(release("2.23"), Binary::Div, DType::I8));
        assert!(!has_integer(release("2.14"), Binary::Div, DType::I8));
    }

    #[test]
    fn operator_versions_decide_what_an_old_release_has() {
        assert!(release("2.10").has_operator(&Unary::Relu0To1.into()));
        assert!(!release("2.9").has_operator(&Unary::Relu0To1.into()));
        assert!(has_integer(release("2.15"), Unary::Log, DType::I8));
        assert!(!has_integer(release("2.14"), Unary::Log, DType::I8));
    }

    #[test]
    fn a_microcontroller_has_its_own_kernels() {
        let micro = Capabilities::named("MICRO").unwrap();
        assert!(!micro.has_operator(&Unary::Relu0To1.into()) && micro.has_operator(&Unary::Exp.into()));
        assert!(!has_integer(micro, Unary::Exp, DType::I8) && has_integer(micro, Unary::Tanh, DType::I16));
    }
}
