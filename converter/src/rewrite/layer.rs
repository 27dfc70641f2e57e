//! Convolutions and dense layers absorb the scales, shifts and activations around them.

use xconv_ir::op::{Activation, Binary, Convolution, Padding, Reduction};
use xconv_ir::traits::Role;
use xconv_ir::{Dim, Location, Op, ValueId};

use super::site::{Root, Site, is_unit};
use super::trained::scaled_weights;
use crate::lower::builder::{Producer, inverse_permutation};

/// Scales that differ more than this along the input channels would leave some of a row's quantized weights no levels.
const MOST_SCALE_RATIO: f32 = 8.0;
/// A larger shift centres its operand. Folded away, it would leave an offset that takes up the quantized input's range.
const LARGEST_FOLDED_SHIFT: f32 = 4.0;

/// A float layer with weights that are known ahead.
struct WeightedNode {
    op: Op,
    location: Location,
    /// The operands before the bias. The weights are the second.
    operands: Vec<ValueId>,
    bias: Option<ValueId>,
    /// The axis of the weights that runs over the output channels.
    output_axis: usize,
}

impl WeightedNode {
    fn of(site: &Site<'_>, value: ValueId) -> Option<Self> {
        let Producer { op, inputs: mut operands, location } = site.producer_if(value, |op| op.traits().is_layer())?;
        let output_axis = op.traits().channel_axis()?;
        let bias_position = op.traits().position(Role::Bias)?;
        let bias = operands.split_off(bias_position).pop();
        (site.is_float(value) && site.is_weight(operands[1])).then_some(Self {
            op,
            location,
            operands,
            bias,
            output_axis,
        })
    }

    fn is_linear(&self) -> bool {
        self.op.activation() == Activation::None
    }

    fn channels(&self, site: &Site<'_>) -> Dim {
        site.shape(self.operands[1])[self.output_axis]
    }

    fn shift(&mut self, site: &Site<'_>, by: ValueId) -> Option<()> {
        let sum = match self.bias.filter(|&bias| site.splat(bias) != Some(0.0)) {
            Some(bias) => site.tensor(bias).and(site.tensor(by)).and(site.add(bias, by).ok())?,
            None => by,
        };
        self.bias = Some(site.materialized(site.broadcast_to(sum, &[self.channels(site)]).ok()?));
        Some(())
    }

    fn build(mut self, site: &Site<'_>) -> Option<ValueId> {
        self.operands.extend(self.bias);
        site.op_at(self.location, self.op, &self.operands)
    }
}

/// A weight that varies along the last axis alone, as a vector.
fn per_channel(site: &Site<'_>, value: ValueId) -> Option<ValueId> {
    let shape = site.shape(value);
    let is_finite = site.magnitude(value).is_none_or(f32::is_finite);
    let is_vector = site.is_weight(value) && is_finite && shape.iter().rev().skip(1).all(is_unit);
    is_vector.then(|| site.reshape(value, &[Dim::product(&shape)]).ok())?
}

/// `layer(x) * scale` and `layer(x) + shift`, which is what a bias and a batch norm are.
pub(super) fn fold_following_constant(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    let (kind @ (Binary::Add | Binary::Mul), _) = root.binary()? else { return None };
    site.either(root.value, kind, |x, constant| {
        let mut layer = WeightedNode::of(site, site.sole(x)?)?;
        let vector = per_channel(site, constant).filter(|_| layer.is_linear() && site.fits(x, root.value))?;
        site.may_absorb(&layer.location, &site.producer(root.value)?.location).then_some(())?;
        if kind == Binary::Add {
            // An attention mask in a bias would take the quantized layer's whole range.
            site.magnitude(vector).is_none_or(|size| size < 1e4).then_some(())?;
            layer.shift(site, vector)?;
            return layer.build(site);
        }
        // Scaling an embedding table that is also a layer's weights would store it twice.
        (!site.usage(layer.operands[1]).is_table).then_some(())?;
        if let Some(bias) = layer.bias {
            layer.bias = Some(site.tensor(bias).and(site.tensor(vector)).and(site.mul(bias, vector).ok())?);
        }
        layer.operands[1] = scaled_weights(site, layer.operands[1], layer.output_axis, vector)?;
        layer.build(site)
    })
}

/// `layer(x * scale)` and `layer(x + shift)`, where that costs a later quantization neither accuracy nor size. A
/// convolution takes one number alone: a scale for each of its input channels is there to even out their ranges.
pub(super) fn fold_preceding_constant(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    let (is_dense, sees_padding) = match &root.op {
        Op::FullyConnected { .. } => (true, false),
        Op::Conv2D(Convolution { padding, .. }) | Op::DepthwiseConv2D(Convolution { padding, .. }) => {
            (false, *padding == Padding::Same && !site.shape(root.inputs[1])[1..3].iter().all(is_unit))
        }
        _ => return None,
    };
    let step = site.sole(root.inputs[0])?;
    let (kind, (x, constant)) =
        [Binary::Mul, Binary::Add].into_iter().find_map(|kind| Some((kind, site.with_constant(step, kind)?)))?;
    let (mut layer, vector) = (WeightedNode::of(site, root.value)?, per_channel(site, constant)?);
    let weights = site.tensor(layer.operands[1]).map(|_| layer.operands[1])?;
    let spans_inputs = is_dense && site.shape(x).last() == site.shape(weights).last();
    (spans_inputs || site.splat(vector).is_some()).then_some(())?;
    site.may_absorb(&layer.location, &site.producer(step)?.location).then_some(())?;
    let weighted = || site.mul(weights, vector).ok();
    if kind == Binary::Mul {
        (is_even(site, vector)? && !site.usage(weights).is_table).then_some(())?;
        layer.operands[1] = weighted()?;
    } else {
        (!sees_padding && site.magnitude(vector)? <= LARGEST_FOLDED_SHIFT).then_some(())?;
        let inner: Vec<usize> = (0..site.rank(weights)).filter(|&axis| axis != layer.output_axis).collect();
        layer.shift(site, site.reduce(Reduction::Sum, weighted()?, &inner, false).ok()?)?;
    }
    layer.operands[0] = x;
    layer.build(site)
}

/// Whether the scales of a constant are of about one size. Zeros do not count.
fn is_even(site: &Site<'_>, scales: ValueId) -> Option<bool> {
    let tensor = site.tensor(scales)?;
    let sizes = tensor.values::<f32>().ok()?.iter().map(|scale| scale.abs());
    let least = sizes.filter(|&size| size > 0.0).fold(f32::INFINITY, f32::min);
    Some(site.magnitude(scales)? <= MOST_SCALE_RATIO * least)
}

pub(super) fn fuse_activation(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    let activation = Activation::of(&root.op)?;
    let mut before = site.producer(site.sole(root.inputs[0])?).filter(|_| site.is_float(root.value))?;
    *before.op.activation_mut().filter(|slot| **slot == Activation::None)? = activation;
    site.op_at(before.location, before.op, &before.inputs)
}

/// `tensordot` merges the leading axes before a dense layer and parts them after it, which the layer does not need.
pub(super) fn dense_over_last_axis(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    let [product, _] = site.operands(root.value, Op::Reshape)?;
    let mut layer = WeightedNode::of(site, site.sole(product)?)?;
    let Op::FullyConnected { keep_dims, .. } = &mut layer.op else { return None };
    let [x, _] = site.operands(layer.operands[0], Op::Reshape)?;
    let (before, after, weights) = (site.shape(x), site.shape(root.value), site.shape(layer.operands[1]));
    let ((depth, leading), (channels, same)) = (before.split_last()?, after.split_last()?);
    (leading == same && !leading.is_empty() && [*channels, *depth] == weights[..]).then_some(())?;
    (*keep_dims, layer.operands[0]) = (leading.len() > 1, x);
    layer.build(site)
}

/// A dense layer over a flattened, transposed image takes the image as it lies, with its weights reordered.
pub(super) fn dense_after_transpose(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    let Op::FullyConnected { .. } = root.op else { return None };
    let [turned, _] = site.operands(site.sole(root.inputs[0])?, Op::Reshape)?;
    let Producer { op: Op::Transpose { permutation }, inputs, .. } = site.producer(site.sole(turned)?)? else {
        return None;
    };
    let (mut layer, sizes) = (WeightedNode::of(site, root.value)?, site.shape(turned));
    let matrix = site.shape(layer.operands[1]);
    (permutation[0] == 0 && Dim::product(&sizes[1..]) == matrix[1]).then_some(())?;
    let unfolded = site.reshape(layer.operands[1], &[&matrix[..1], &sizes[1..]].concat()).ok()?;
    layer.operands[1] =
        site.reshape(site.transpose(unfolded, &inverse_permutation(&permutation)).ok()?, &matrix).ok()?;
    layer.operands[0] = site.reshape(inputs[0], &site.shape(root.inputs[0])).ok()?;
    layer.build(site)
}

/// A matrix product reads either operand transposed for free.
pub(super) fn product_of_transposed(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    let Op::BatchMatMul { transpose_x, transpose_y, asymmetric_inputs } = root.op else { return None };
    let untransposed = |value| {
        let mut permutation: Vec<usize> = (0..site.rank(value)).collect();
        permutation.swap(site.rank(value) - 2, site.rank(value) - 1);
        site.operands(value, Op::Transpose { permutation }).map_or((value, false), |[x]| (x, true))
    };
    let [(x, flips_x), (y, flips_y)] = [root.inputs[0], root.inputs[1]].map(untransposed);
    let op =
        Op::BatchMatMul { transpose_x: transpose_x ^ flips_x, transpose_y: transpose_y ^ flips_y, asymmetric_inputs };
    (flips_x || flips_y).then(|| site.op(op, &[x, y]).ok())?
}

/// Moves a bias, a scale or a rectifier before the reshape that parts it from its layer, as after an `Einsum`.
pub(super) fn step_before_reshape(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    let position =
        root.inputs.iter().position(|&x| !site.is_input_free(x)).filter(|_| root.op.traits().is_elementwise)?;
    let reshaped = site.sole(root.inputs[position]).filter(|&x| site.shape(x) == site.shape(root.value))?;
    let [product, sizes] = site.operands(reshaped, Op::Reshape)?;
    let channels = WeightedNode::of(site, site.sole(product)?)?.channels(site);
    let moved = match (&root.op, &root.inputs[..]) {
        (op, _) if Activation::of(op).is_some() => site.op(root.op.clone(), &[product]),
        (Op::Binary(Binary::Add | Binary::Mul, Activation::None), operands) => {
            let constant = site.tensor(operands[1 - position]).map(|_| operands[1 - position])?;
            let shape = site.shape(reshaped);
            let spread = |first: usize| (Dim::product(&shape[first..]) == channels).then_some(&shape[first..]);
            let vector = match site.splat(constant) {
                Some(number) => site.scalar(site.dtype(constant), number),
                None => site.broadcast_to(constant, (0..shape.len()).find_map(spread)?).ok()?,
            };
            site.op(root.op.clone(), &[product, site.reshape(vector, &[Dim::product(&site.shape(vector))]).ok()?])
        }
        _ => return None,
    };
    site.op(Op::Reshape, &[moved.ok()?, sizes]).ok()
}
