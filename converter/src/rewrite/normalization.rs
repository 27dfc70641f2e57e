//! Means, softmax and the norms, from the sums that spell them.

use xconv_ir::op::{Binary, Reduction, Unary};
use xconv_ir::{Dim, Op, ValueId};

use super::site::{Root, Site};

/// The floor of `tf.math.l2_normalize` under the sum of squares, which is the one that TFLite's operator has.
const L2_EPSILON: f32 = 1e-12;

/// The operand and the axis of a reduction along one axis that keeps its rank.
fn along_one_axis(site: &Site<'_>, value: ValueId, wanted: Reduction) -> Option<(ValueId, usize)> {
    let producer = site.producer_if(value, |op| matches!(op, Op::Reduce { kind, .. } if *kind == wanted))?;
    let (Op::Reduce { axes, keep_dims, .. }, x) = (producer.op, producer.inputs[0]) else { return None };
    let [axis] = axes[..] else { return None };
    // Without the first axis, the rest still line up when they broadcast.
    (keep_dims || axis == 0).then_some((x, axis))
}

pub(super) fn mean(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    let (sum, factor) = match root.binary().filter(|_| site.is_float(root.value) && !root.is_exact)? {
        (Binary::Div, [sum, count]) => (sum, 1.0 / site.splat(count)?),
        _ => site.with_number(root.value, Binary::Mul)?,
    };
    let producer = site.producer(site.sole(sum)?)?;
    let Op::Reduce { kind: Reduction::Sum, axes, keep_dims } = producer.op else { return None };
    let x = producer.inputs[0];
    let shape = site.shape(x);
    let count = Dim::product(&axes.iter().map(|&axis| shape[axis]).collect::<Vec<_>>()).fixed()?;
    let is_mean = (factor * count as f64 - 1.0).abs() <= f32::EPSILON.into();
    is_mean.then(|| site.reduce(Reduction::Mean, x, &axes, keep_dims).ok())?
}

fn along(site: &Site<'_>, op: Op, x: ValueId, axis: usize) -> Option<ValueId> {
    let last = site.rank(x) - 1;
    site.move_axis(site.op(op, &[site.move_axis(x, axis, last).ok()?]).ok()?, last, axis).ok()
}

fn without_maximum(site: &Site<'_>, x: ValueId, axis: usize) -> ValueId {
    let original =
        |[x, largest]: [ValueId; 2]| (along_one_axis(site, largest, Reduction::Max)? == (x, axis)).then_some(x);
    site.operands(x, Binary::Sub).and_then(original).unwrap_or(x)
}

/// `exp(x) / sum(exp(x))`.
pub(super) fn softmax(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    let [powers, total] = site.operands(root.value, Binary::Div).or_else(|| {
        site.either(root.value, Binary::Mul, |powers, inverse| {
            let [one, total] = site.operands(inverse, Binary::Div)?;
            (site.splat(one)? == 1.0).then_some([powers, total])
        })
    })?;
    let (_, axis) = along_one_axis(site, total, Reduction::Sum).filter(|&(summed, _)| summed == powers)?;
    along(site, Op::Softmax { beta: 1.0 }, without_maximum(site, site.unary(powers, Unary::Exp)?, axis), axis)
}

/// `x - log(sum(exp(x)))`.
pub(super) fn log_softmax(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    let [x, logarithm] = site.operands(root.value, Binary::Sub)?;
    let (powers, axis) = along_one_axis(site, site.unary(logarithm, Unary::Log)?, Reduction::Sum)?;
    (site.unary(powers, Unary::Exp)? == x).then(|| along(site, Op::LogSoftmax, without_maximum(site, x, axis), axis))?
}

/// The operators subtract the maximum by themselves.
pub(super) fn drop_subtracted_maximum(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    let (Op::Softmax { .. } | Op::LogSoftmax, &[x]) = (&root.op, &root.inputs[..]) else { return None };
    site.op(root.op.clone(), &[without_maximum(site, x, site.rank(x) - 1)]).ok()
}

/// `x * rsqrt(max(sum(x²), 1e-12))` along the last axis.
pub(super) fn l2_normalize(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    site.either(root.value, Binary::Mul, |x, inverse| {
        let (total, floor) = site.with_number(site.unary(inverse, Unary::Rsqrt)?, Binary::Maximum)?;
        let (squares, axis) = along_one_axis(site, total, Reduction::Sum)?;
        // Scaling the vector moves the operator's fixed floor to the graph's own.
        let factor = f64::from((f64::from(L2_EPSILON) / floor).sqrt() as f32);
        let is_match = (1e-5..2e6).contains(&factor) && site.squared(squares)? == x && axis + 1 == site.rank(x);
        is_match.then(|| site.op(Op::L2Normalize, &[if factor == 1.0 { x } else { site.mul(x, factor).ok()? }]).ok())?
    })
}

/// `x * k + (offset - mean * k)` as `(x - mean) * k + offset`, which has one operator less and no cancellation.
pub(super) fn centre_before_scaling(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    let centred = |scaled, scaled_mean| {
        site.either(site.sole(scaled)?, Binary::Mul, |x, factor| {
            let mean =
                site.either(site.sole(scaled_mean)?, Binary::Mul, |mean, same| (same == factor).then_some(mean))?;
            site.producer_if(mean, |op| matches!(op, Op::Reduce { kind: Reduction::Mean, .. }))?;
            site.mul(site.sub(x, mean).ok()?, factor).ok()
        })
    };
    match root.binary().filter(|_| site.is_float(root.value))? {
        (Binary::Sub, [scaled, scaled_mean]) => centred(scaled, scaled_mean),
        _ => site.either(root.value, Binary::Add, |scaled, shift| {
            let [offset, scaled_mean] = site.operands(site.sole(shift)?, Binary::Sub)?;
            site.add(centred(scaled, scaled_mean)?, offset).ok()
        }),
    }
}

/// `x * (rsqrt(variance) * gain)` as `x * rsqrt(variance) * gain`, so that the next layer may absorb the gain.
pub(super) fn gain_last(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    site.either(root.value, Binary::Mul, |x, factor| {
        site.either(site.sole(factor).filter(|_| site.tensor(x).is_none())?, Binary::Mul, |inverse, gain| {
            site.unary(inverse, Unary::Rsqrt).and(site.tensor(gain))?;
            site.mul(site.mul(x, inverse).ok()?, gain).ok()
        })
    })
}
