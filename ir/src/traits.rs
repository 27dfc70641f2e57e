//! What every pass needs to know about an operator, from one match that names them all.

use crate::op::{
    Activation, Binary, Blockwise, Convolution, Distribution, Interpolation, PoolKind, Pooling, Reduction, Unary,
};
use crate::{Dim, Graph, Node, Op, ValueId};

/// What an operand is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The elements that the operator computes with, or moves.
    Data,
    Weights,
    /// Weights that are already quantized, in a form that only the operator's own kernel reads, and their scales.
    Encoded,
    Bias,
    /// Integers that say where or how many: positions, sizes, bounds and paddings.
    Index,
    /// A condition or a threshold.
    Control,
}

/// How the elements of the first result come from those of the data.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// Each is an element of the data or a zero, chosen without a look at the elements.
    Copied,
    /// Each is an element of the data, chosen by their order.
    Picked,
    /// Each is a mean of elements, and so lies between them.
    Averaged,
    Computed,
    /// They are indices, sizes or truth values, which tell about the data.
    Described,
}

/// Which elements are summed into one element of the result.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Accumulation {
    None,
    /// One product for each weight of an output channel. The channels run along this axis of the weights.
    Weights {
        channel_axis: usize,
    },
    /// One product for each element of a row of the first operand, or of a column if that is read transposed.
    Row {
        is_transposed: bool,
    },
    LastAxis,
    Window([usize; 2]),
    /// Those along the axes whose bits are set.
    Axes(u64),
    /// The data decides, so it may be all of them.
    Any,
}

#[derive(Debug, Clone, Copy)]
pub struct Traits {
    /// The last one stands for all operands after it too.
    roles: &'static [Role],
    pub origin: Origin,
    pub accumulation: Accumulation,
    /// Whether each element of the result needs only those at its place in the broadcast operands, in any layout.
    pub is_elementwise: bool,
    /// The operands whose elements, and not only whose shapes, decide the shapes of the results.
    pub sizing_operands: &'static [usize],
    /// Whether the operands alone decide the results, with no state, no region and no chance.
    pub is_pure: bool,
}

impl Traits {
    const fn new(origin: Origin, roles: &'static [Role]) -> Self {
        Self {
            roles,
            origin,
            accumulation: Accumulation::None,
            is_elementwise: false,
            sizing_operands: &[],
            is_pure: true,
        }
    }

    const fn elementwise(self) -> Self {
        Self { is_elementwise: true, ..self }
    }

    const fn summing(self, accumulation: Accumulation) -> Self {
        Self { accumulation, ..self }
    }

    const fn sized_by(self, sizing_operands: &'static [usize]) -> Self {
        Self { sizing_operands, ..self }
    }

    const fn impure(self) -> Self {
        Self { is_pure: false, ..self }
    }

    pub fn role(&self, position: usize) -> Role {
        self.roles[position.min(self.roles.len() - 1)]
    }

    /// The first position that has `role`. An optional operand has its position even where it is left out.
    pub fn position(&self, role: Role) -> Option<usize> {
        self.roles.iter().position(|&own| own == role)
    }

    /// Whether the operator is a convolution or a dense layer: one with weights and a bias.
    pub fn is_layer(&self) -> bool {
        self.channel_axis().is_some()
    }

    /// The axis of a layer's weights that runs over its output channels.
    pub fn channel_axis(&self) -> Option<usize> {
        if let Accumulation::Weights { channel_axis } = self.accumulation { Some(channel_axis) } else { None }
    }

    /// Whether the operator is a layer or a matrix product.
    pub fn is_product(&self) -> bool {
        matches!(self.accumulation, Accumulation::Weights { .. } | Accumulation::Row { .. })
    }

    /// Whether the operator only moves or selects elements, and makes up none but zeros.
    pub fn moves_data(&self) -> bool {
        matches!(self.origin, Origin::Copied | Origin::Picked)
    }
}

/// One match for both a shared and a mutable borrow of the operator.
macro_rules! fused_activation {
    ($op:expr) => {
        match $op {
            Op::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::Div, activation)
            | Op::Conv2D(Convolution { activation, .. })
            | Op::DepthwiseConv2D(Convolution { activation, .. })
            | Op::Conv3D(Convolution { activation, .. })
            | Op::TransposeConv2D(Convolution { activation, .. })
            | Op::TransposeConv3D(Convolution { activation, .. })
            | Op::FullyConnected { activation, .. }
            | Op::Blockwise(Blockwise::Dense { activation, .. })
            | Op::Pool2D(Pooling { activation, .. }) => Some(activation),
            _ => None,
        }
    };
}

impl Op {
    pub fn traits(&self) -> Traits {
        use Origin::*;
        use Role::*;
        let on_data = |origin| Traits::new(origin, &[Data]);
        let indexed = |origin| Traits::new(origin, &[Data, Index]);
        let weighted =
            |roles, channel_axis| Traits::new(Computed, roles).summing(Accumulation::Weights { channel_axis });
        let layer = |channel_axis| weighted(&[Data, Weights, Bias], channel_axis);
        let transposed_layer = |channel_axis| weighted(&[Data, Weights, Index, Bias], channel_axis).sized_by(&[2]);
        let along = |axes: &[usize]| Accumulation::Axes(axes.iter().fold(0, |bits, &axis| bits | 1 << axis.min(63)));
        match self {
            Self::Unary(_) | Self::LeakyRelu { .. } | Self::Cast { .. } => on_data(Computed).elementwise(),
            Self::Binary(Binary::Maximum | Binary::Minimum, _) => on_data(Picked).elementwise(),
            Self::Binary(..) => on_data(Computed).elementwise(),
            Self::Compare(_) => on_data(Described).elementwise(),
            Self::Select => Traits::new(Copied, &[Control, Data]).elementwise(),
            // These may add an axis, or have a scale for each index of one.
            Self::Bitcast { .. } | Self::Quantize { .. } | Self::Dequantize | Self::FakeQuant(_) => on_data(Computed),

            Self::Conv2D(_) | Self::FullyConnected { .. } => layer(0),
            Self::DepthwiseConv2D(_) => layer(3),
            Self::Conv3D(_) => layer(4),
            Self::TransposeConv2D(_) => transposed_layer(0),
            Self::TransposeConv3D(_) => transposed_layer(3),
            Self::Blockwise(Blockwise::Dense { .. }) => Traits::new(Computed, &[Data, Encoded, Encoded, Bias])
                .summing(Accumulation::Row { is_transposed: false }),
            Self::Blockwise(Blockwise::Lookup) => Traits::new(Computed, &[Index, Encoded]),
            Self::Lstm(_) => {
                Traits::new(Computed, &[Data, Encoded]).summing(Accumulation::Row { is_transposed: false })
            }
            Self::BatchMatMul { transpose_x, .. } => {
                on_data(Computed).summing(Accumulation::Row { is_transposed: *transpose_x })
            }
            Self::Pool2D(Pooling { kind: PoolKind::Max, .. }) => on_data(Picked),
            Self::Pool2D(Pooling { kind: PoolKind::Average, window, .. }) => {
                on_data(Averaged).summing(Accumulation::Window(*window))
            }
            Self::Softmax { .. } | Self::LogSoftmax | Self::L2Normalize | Self::LocalResponseNorm { .. } => {
                on_data(Computed).summing(Accumulation::LastAxis)
            }

            Self::Reduce { kind, axes, .. } => match kind {
                Reduction::Max | Reduction::Min => on_data(Picked),
                Reduction::Mean => on_data(Averaged).summing(along(axes)),
                Reduction::Sum => on_data(Computed).summing(along(axes)),
                Reduction::Prod | Reduction::Any | Reduction::All => on_data(Computed),
            },
            Self::ArgReduce { .. } | Self::Shape { .. } => on_data(Described),
            Self::Cumsum { axis, .. } => on_data(Computed).summing(along(&[*axis])),
            Self::TopK => indexed(Picked).sized_by(&[1]),
            Self::FedAxes(op) => {
                let Traits { origin, accumulation, .. } = op.ordinary().traits();
                let accumulation = if accumulation == Accumulation::None { accumulation } else { Accumulation::Any };
                indexed(origin).summing(accumulation).sized_by(&[1])
            }

            Self::Transpose { .. }
            | Self::Concat { .. }
            | Self::Pack { .. }
            | Self::Unpack { .. }
            | Self::Split { .. }
            | Self::SplitSizes { .. }
            | Self::Reverse { .. }
            | Self::SetDiagonal
            | Self::DepthToSpace { .. }
            | Self::SpaceToDepth { .. } => on_data(Copied),
            Self::Reshape | Self::MirrorPad { .. } | Self::Tile | Self::BroadcastTo => indexed(Copied).sized_by(&[1]),
            Self::Slice | Self::SpaceToBatch | Self::BatchToSpace => indexed(Copied).sized_by(&[1, 2]),
            Self::StridedSlice { .. } => indexed(Copied).sized_by(&[1, 2, 3]),
            Self::DynamicUpdateSlice => Traits::new(Copied, &[Data, Data, Index]),
            Self::Pad => Traits::new(Copied, &[Data, Index, Data]).sized_by(&[1]),
            Self::Resize { method: Interpolation::Nearest, .. } => indexed(Copied).sized_by(&[1]),
            Self::Resize { method: Interpolation::Bilinear, .. } => indexed(Averaged).sized_by(&[1]),

            Self::ReverseSequence { .. } | Self::Gather { .. } | Self::GatherNd => indexed(Copied),
            Self::EmbeddingLookup { dequantizes } => indexed(if *dequantizes { Computed } else { Copied }),
            Self::ScatterNd => Traits::new(Computed, &[Index, Data, Index]).summing(Accumulation::Any).sized_by(&[2]),
            Self::OneHot { .. } => Traits::new(Copied, &[Index, Index, Data]).sized_by(&[1]),
            Self::SegmentReduce(Reduction::Sum) => indexed(Computed).summing(Accumulation::Any).sized_by(&[2]),
            // An empty segment gets a number that is no element, so even a maximum is computed.
            Self::SegmentReduce(_) => indexed(Computed).sized_by(&[2]),
            Self::Where => on_data(Described).sized_by(&[0]),
            Self::Unique { .. } => on_data(Picked).sized_by(&[0]),

            Self::Fill => Traits::new(Copied, &[Index, Data]).sized_by(&[0]),
            Self::Range => on_data(Computed).sized_by(&[0, 1, 2]),
            Self::Random(random) => match random.distribution {
                Distribution::Uniform | Distribution::Normal => Traits::new(Computed, &[Index]).sized_by(&[0]).impure(),
                Distribution::Categorical { .. } => indexed(Described).sized_by(&[1]).impure(),
            },
            Self::Rfft2D => indexed(Computed).summing(Accumulation::Any).sized_by(&[1]),
            Self::NonMaxSuppression { .. } => Traits::new(Described, &[Data, Data, Index, Control]).sized_by(&[2]),
            Self::Detection(_) => on_data(Computed),
            Self::Custom(_) | Self::Composite(_) => on_data(Computed).impure(),

            Self::If => Traits::new(Computed, &[Control, Data]).impure(),
            Self::While | Self::ReadVariable { .. } | Self::AssignVariable { .. } => on_data(Computed).impure(),
        }
    }

    /// What each of the operator's regions is for, in their order.
    pub fn region_roles(&self) -> &'static [&'static str] {
        match self {
            Self::If => &["then", "else"],
            Self::While => &["while", "do"],
            Self::Composite(_) => &["decomposition"],
            _ => &[],
        }
    }

    /// The clamp that the operator applies to its own result.
    pub fn activation(&self) -> Activation {
        fused_activation!(self).copied().unwrap_or_default()
    }

    /// The fused activation, for the operators that can have one.
    pub fn activation_mut(&mut self) -> Option<&mut Activation> {
        fused_activation!(self)
    }

    /// The bounds of an operator that does nothing but clamp.
    pub fn clamp_bounds(&self) -> Option<(f32, f32)> {
        let Self::Unary(kind) = self else { return None };
        CLAMPS.iter().find(|clamp| clamp.op == *kind).map(|clamp| clamp.bounds)
    }
}

/// An operator that only clamps.
#[derive(Debug, Clone, Copy)]
pub struct Clamp {
    pub op: Unary,
    /// The same clamp as a part of the operator before it, if TFLite has that.
    pub fused: Option<Activation>,
    pub bounds: (f32, f32),
}

pub const CLAMPS: [Clamp; 4] = [
    Clamp { op: Unary::Relu, fused: Some(Activation::Relu), bounds: (0.0, f32::INFINITY) },
    Clamp { op: Unary::Relu6, fused: Some(Activation::Relu6), bounds: (0.0, 6.0) },
    Clamp { op: Unary::ReluN1To1, fused: Some(Activation::ReluN1To1), bounds: (-1.0, 1.0) },
    Clamp { op: Unary::Relu0To1, fused: None, bounds: (0.0, 1.0) },
];

impl Activation {
    /// The activation that does what `op` does.
    pub fn of(op: &Op) -> Option<Self> {
        CLAMPS.iter().find(|clamp| *op == Op::Unary(clamp.op))?.fused
    }

    /// The activation as an operator of its own. `None` has none.
    pub fn unfused(self) -> Option<Unary> {
        self.clamp().map(|clamp| clamp.op)
    }

    pub fn bounds(self) -> (f32, f32) {
        self.clamp().map_or((f32::NEG_INFINITY, f32::INFINITY), |clamp| clamp.bounds)
    }

    fn clamp(self) -> Option<Clamp> {
        CLAMPS.into_iter().find(|clamp| clamp.fused == Some(self))
    }
}

impl Node {
    /// The operands that have `role`.
    pub fn operands(&self, role: Role) -> impl Iterator<Item = ValueId> + Clone + '_ {
        let traits = self.op.traits();
        self.inputs.iter().enumerate().filter(move |&(position, _)| traits.role(position) == role).map(|(_, &id)| id)
    }

    /// A layer's weights.
    pub fn weights(&self) -> Option<ValueId> {
        self.operands(Role::Weights).next()
    }

    /// A layer's bias, if it has one.
    pub fn bias(&self) -> Option<ValueId> {
        self.operands(Role::Bias).next()
    }

    /// The most terms that are summed into one element of the result.
    pub fn accumulated_terms(&self, graph: &Graph) -> Dim {
        let shape = |role| self.operands(role).next().map_or(&[][..], |id| &graph[id].ty.shape);
        let product = |shape: &[Dim], counts: &dyn Fn(usize) -> bool| {
            let counted = shape.iter().enumerate().filter(|&(axis, _)| counts(axis));
            counted.fold(Dim::Fixed(1), |product, (_, &size)| product.times(size))
        };
        let data = shape(Role::Data);
        match self.op.traits().accumulation {
            Accumulation::None => Dim::Fixed(1),
            Accumulation::Weights { channel_axis } => product(shape(Role::Weights), &|axis| axis != channel_axis),
            Accumulation::Row { is_transposed } => {
                product(data, &|axis| axis + 1 + usize::from(is_transposed) == data.len())
            }
            Accumulation::LastAxis => product(data, &|axis| axis + 1 == data.len()),
            Accumulation::Window([height, width]) => Dim::Fixed(height.saturating_mul(width)),
            Accumulation::Axes(bits) => product(data, &|axis| bits >> axis & 1 == 1),
            Accumulation::Any => Dim::product(data),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::op::Padding;
    use crate::{DType, Location, Type};

    fn terms(op: Op, shapes: &[&[usize]]) -> Dim {
        let mut graph = Graph::default();
        let inputs: Vec<_> = shapes.iter().map(|shape| graph.add_input(Type::fixed(DType::F32, shape))).collect();
        graph.add_node(op, &inputs, Vec::new(), Location::default());
        graph.nodes[0].accumulated_terms(&graph)
    }

    const CONVOLUTION: Convolution<2> =
        Convolution { padding: Padding::Same, strides: [1, 1], dilations: [1, 1], activation: Activation::Relu6 };

    #[test]
    fn terms_follow_each_kind_of_sum() {
        assert_eq!(terms(Op::Conv2D(CONVOLUTION), &[&[1, 8, 8, 4], &[16, 3, 3, 4], &[16]]), 36.into());
        assert_eq!(terms(Op::DepthwiseConv2D(CONVOLUTION), &[&[1, 8, 8, 4], &[1, 5, 5, 4], &[4]]), 25.into());
        let product = |transpose_x| Op::BatchMatMul { transpose_x, transpose_y: false, asymmetric_inputs: false };
        assert_eq!(terms(product(false), &[&[2, 3, 7], &[2, 7, 5]]), 7.into());
        assert_eq!(terms(product(true), &[&[2, 3, 7], &[2, 3, 5]]), 3.into());
        let mean = Op::Reduce { kind: Reduction::Mean, axes: vec![1, 2], keep_dims: false };
        assert_eq!(terms(mean, &[&[2, 30, 40, 3]]), 1200.into());
        assert_eq!(terms(Unary::Tanh.into(), &[&[9]]), 1.into());
    }

    #[test]
    fn a_transposed_convolution_has_its_bias_after_its_shape() {
        assert_eq!(Op::Conv2D(CONVOLUTION).traits().position(Role::Bias), Some(2));
        assert_eq!(Op::TransposeConv2D(CONVOLUTION).traits().position(Role::Bias), Some(3));
        assert_eq!(Op::TransposeConv2D(CONVOLUTION).activation().unfused(), Some(Unary::Relu6));
    }
}
