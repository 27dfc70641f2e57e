//! Elementwise operators on operands that a device takes only in other shapes or in another order.

use xconv_capabilities::{Fault, Feature, IMAGE_AXES};
use xconv_ir::op::{Activation, Binary, Comparison, Unary};
use xconv_ir::{DType, Op, Result, ValueId};

use super::super::{Site, one};
use crate::lower::builder::Builder;

const MOST_STEPS_BACK: usize = 8;

pub(super) fn respell(site: &Site<'_>, fault: Fault) -> Result<Option<Vec<ValueId>>> {
    let b = site.builder;
    match (site.op, site.inputs, fault) {
        (Op::Binary(..) | Op::Compare(_) | Op::Softmax { .. }, _, Fault::FewAxes) => {
            let inputs = site.inputs.iter().map(|&x| b.with_rank(x, IMAGE_AXES)).collect::<Result<Vec<_>>>()?;
            one(site.restored(site.again(&inputs)?[0]))
        }
        (Op::Binary(Binary::Prelu, _), &[x, slopes], Fault::Form(_)) if !has_trained_slopes(b, slopes) => {
            one(b.add(b.maximum(x, 0.0)?, b.mul(b.minimum(x, 0.0)?, slopes)?))
        }
        (Op::Binary(..) | Op::Compare(_), &[x, y], Fault::Form(_)) => Ok(pair(site, x, y)?.map(|z| vec![z])),
        (Op::Select, &[condition, x, y], Fault::Type(DType::I32)) => one(integer_choice(b, condition, x, y)),
        (Op::Select, &[condition, x, y], Fault::Operator) if has_fixed_mask(site) => {
            one(b.add(masked(b, x, condition)?, masked(b, y, b.op(Unary::LogicalNot, &[condition])?)?))
        }
        (Op::Select, &[condition, x, y], Fault::Form(_)) => {
            let shape = b.shape(site.result()?);
            let spread = |z: ValueId| match b.ty(z).element_count() {
                Some(1) => b.reshape(z, &[]),
                _ => b.broadcast_to(z, &shape),
            };
            let inputs = [condition, spread(x)?, spread(y)?];
            if inputs == site.inputs { Ok(None) } else { one(site.restored(site.again(&inputs)?[0])) }
        }
        _ => Ok(None),
    }
}

/// Such slopes become a constant once they are quantized.
fn has_trained_slopes(b: &Builder, slopes: ValueId) -> bool {
    b.is_weight(slopes) && b.tensor(slopes).is_none()
}

fn pair(site: &Site<'_>, x: ValueId, y: ValueId) -> Result<Option<ValueId>> {
    let b = site.builder;
    let shape = b.shape(site.result()?);
    let again = |x, y| b.op(site.op.clone(), &[x, y]).map(Some);
    let is_constant_first = b.tensor(x).is_some();
    let (constant, varying) = if is_constant_first { (x, y) } else { (y, x) };
    if b.tensor(constant).is_none() {
        let [x, y] = [b.with_rank(x, shape.len())?, b.with_rank(y, shape.len())?];
        return if [x, y] == site.inputs { Ok(None) } else { again(x, y) };
    }
    if b.shape(varying) != shape {
        let spread = b.broadcast_to(varying, &shape)?;
        return if is_constant_first { again(x, spread) } else { again(spread, y) };
    }
    if let Some(truth) = b.splat(constant).filter(|_| b.dtype(constant) == DType::Bool) {
        return with_fixed_truth(site, varying, truth != 0.0).map(Some);
    }
    match *site.op {
        _ if !is_constant_first => Ok(None),
        Op::Binary(Binary::Sub, Activation::None) => b.add(b.mul(y, -1.0)?, x).map(Some),
        Op::Compare(kind) => b.binary(mirrored(kind), y, x).map(Some),
        _ => Ok(None),
    }
}

fn negated(b: &Builder, x: ValueId) -> Result<ValueId> {
    b.op(Unary::LogicalNot, &[x])
}

fn with_fixed_truth(site: &Site<'_>, x: ValueId, truth: bool) -> Result<ValueId> {
    match (site.op, truth) {
        (Op::Binary(Binary::LogicalAnd, _), false) | (Op::Binary(Binary::LogicalOr, _), true) => {
            site.filled(DType::Bool, &site.shape(x), truth.into())
        }
        (Op::Compare(Comparison::Equal), false) | (Op::Compare(Comparison::NotEqual), true) => negated(site, x),
        _ => Ok(x),
    }
}

/// The comparison that gives the same with its operands exchanged.
fn mirrored(kind: Comparison) -> Comparison {
    match kind {
        Comparison::Less => Comparison::Greater,
        Comparison::LessEqual => Comparison::GreaterEqual,
        Comparison::Greater => Comparison::Less,
        Comparison::GreaterEqual => Comparison::LessEqual,
        Comparison::Equal | Comparison::NotEqual => kind,
    }
}

/// `condition ? x : y` by products with zero and one, which cannot overflow.
fn integer_choice(b: &Builder, condition: ValueId, x: ValueId, y: ValueId) -> Result<ValueId> {
    let chosen = b.cast(condition, DType::I32)?;
    // Keras and JAX wrap a negative index so.
    if let Some(sum) = b.producer_if(x, |op| *op == Binary::Add.into()).filter(|sum| sum.inputs[0] == y) {
        return b.add(y, b.mul(chosen, sum.inputs[1])?);
    }
    b.add(b.mul(chosen, x)?, b.mul(b.sub(1.0, chosen)?, y)?)
}

/// Whether a selection by a constant, such as a causal mask, is bound for an NPU, and may become a product with zero.
fn has_fixed_mask(site: &Site<'_>) -> bool {
    let is_bound_for_npu = site.capabilities.has(Feature::Npu) && !site.stays_float();
    let is_fixed = site.tensor(site.inputs[0]).is_some() && site.dtype(site.inputs[1]) == DType::F32;
    let may_be_zeroed = |&x: &ValueId| site.is_input_free(x) || is_finite(site, x, MOST_STEPS_BACK);
    is_bound_for_npu && is_fixed && site.inputs[1..].iter().all(may_be_zeroed)
}

/// Whether a value is an input or a matrix product, at most scaled and moved. A mask may be there to hide the infinities
/// of any other, and those times zero are NaN.
fn is_finite(b: &Builder, x: ValueId, steps: usize) -> bool {
    if let Some(tensor) = b.tensor(x) {
        return tensor.to_f64s().iter().all(|number| number.is_finite());
    }
    let Some(producer) = b.producer(x) else { return true };
    let hands_on = match producer.op {
        Op::Binary(Binary::Add | Binary::Sub | Binary::Mul, _) => true,
        Op::Binary(Binary::Div, _) => b.splat(producer.inputs[1]).is_some_and(|divisor| divisor != 0.0),
        ref op => op.traits().moves_data(),
    };
    let has_finite_operands = || steps > 0 && producer.inputs.iter().all(|&operand| is_finite(b, operand, steps - 1));
    producer.op.traits().is_product() || hands_on && has_finite_operands()
}

/// `x` where the constant `mask` holds, and zero elsewhere.
fn masked(b: &Builder, x: ValueId, mask: ValueId) -> Result<ValueId> {
    if b.is_input_free(x) { b.select(mask, x, 0.0) } else { b.mul(x, b.cast(mask, DType::F32)?) }
}
