//! Weights that training has rounded to a grid. Changes to them go inside the `FakeQuant`, so that the quantizer finds
//! the grid right at the layer.

use xconv_ir::op::Grid;
use xconv_ir::{Dim, Op, Quantization, Tensor, ValueId};

use super::broadcast::compacted;
use super::site::{Root, Site};
use crate::lower::builder::Producer;

fn on_grid(site: &Site<'_>, value: ValueId) -> Option<(Producer, Grid)> {
    let producer = site.producer_if(value, |op| matches!(op, Op::FakeQuant(_)))?;
    let Op::FakeQuant(grid) = producer.op.clone() else { return None };
    site.is_input_free(producer.inputs[0]).then_some((producer, grid))
}

/// A vector, shaped to broadcast along `axis` of `rank`.
fn along(site: &Site<'_>, vector: ValueId, axis: usize, rank: usize) -> Option<ValueId> {
    site.expand_dims(vector, &(0..rank).filter(|&other| other != axis).collect::<Vec<_>>()).ok()
}

/// The weights times a constant vector that runs along `axis`, or has one entry.
pub(super) fn scaled_weights(site: &Site<'_>, weights: ValueId, axis: usize, factors: ValueId) -> Option<ValueId> {
    let (numbers, factors) = (site.tensor(factors)?.to_f64s(), along(site, factors, axis, site.rank(weights))?);
    if site.tensor(weights).is_some() {
        return site.mul(weights, factors).ok();
    }
    let (producer, grid) = on_grid(site, weights)?;
    let Quantization { scales, zero_points, .. } = &grid.quantization;
    let is_centred = zero_points.iter().all(|&point| point == 0);
    let flips = numbers.iter().any(|&factor| factor < 0.0);
    let can_follow = (!grid.quantization.is_per_axis() || grid.quantization.axis == axis)
        && (is_centred || numbers.len() == 1)
        && (!flips || is_centred && grid.lowest == -grid.highest);
    let count = scales.len().max(numbers.len());
    // A channel that is scaled to nothing lies on any grid.
    let stretch = |factor: f64| if factor == 0.0 { 1.0 } else { factor.abs() as f32 };
    let quantization = Quantization {
        scales: (0..count)
            .map(|channel| scales[channel % scales.len()] * stretch(numbers[channel % numbers.len()]))
            .collect(),
        zero_points: zero_points.iter().copied().cycle().take(count).collect(),
        axis,
    };
    // Rounding first keeps each weight at the level that it was trained to.
    let rounded = site.computed(&producer.op, &[site.evaluated(producer.inputs[0]).filter(|_| can_follow)?]).ok()?;
    let scaled = site.mul(rounded, factors).ok()?;
    site.op_at(producer.location, Op::FakeQuant(Grid { quantization, ..grid }), &[scaled])
}

pub(super) fn rearrange_inside(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    if !matches!(root.op, Op::Reshape | Op::Transpose { .. } | Op::Reverse { .. }) {
        return None;
    }
    let (producer, mut grid) = on_grid(site, root.inputs[0])?;
    let rearranged = |x| site.op(root.op.clone(), &[&[site.materialized(x)], &root.inputs[1..]].concat()).ok();
    let (weights, old) = (producer.inputs[0], &grid.quantization);
    if old.is_per_axis() {
        // Each weight's channel goes where the weight goes, and must still follow one axis.
        let channels = site.constant(Tensor::vector((0..old.scales.len() as i32).collect()));
        let channels =
            site.broadcast_to(along(site, channels, old.axis, site.rank(weights))?, &site.shape(weights)).ok()?;
        let channels = site.tensor(compacted(site, rearranged(channels)?)?)?;
        let axis = channels.ty().shape.iter().position(|&size| size == Dim::Fixed(channels.len()))?;
        let order = site.sizes_in(&channels)?;
        grid.quantization = Quantization {
            scales: order.iter().map(|&channel| old.scales[channel]).collect(),
            zero_points: order.iter().map(|&channel| old.zero_points[channel]).collect(),
            axis,
        };
    }
    site.op_at(producer.location, Op::FakeQuant(grid), &[rearranged(weights)?])
}
