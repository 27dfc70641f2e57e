//! The operators with which optimizers update a weight and their own variables in one step.

use xconv_ir::op::Unary;
use xconv_ir::{DType, Op, Result, ValueId, invalid, unsupported};

use super::variables::assign_all;
use crate::lower::compose::ROWS_OF;
use crate::lower::compose::scatter::{Combine, scatter_rows};
use crate::lower::walk::{Call, Item, Row, Rule};

pub(super) const ROWS: &[Row] = &[
    ("ApplyGradientDescent ResourceApplyGradientDescent", Rule::Items(|c| update(c, descend))),
    ("ApplyMomentum ResourceApplyMomentum ResourceSparseApplyMomentum", Rule::Items(|c| update(c, momentum))),
    ("ResourceApplyKerasMomentum ResourceSparseApplyKerasMomentum", Rule::Items(|c| update(c, keras_momentum))),
    ("ApplyAdam ResourceApplyAdam", Rule::Items(|c| update(c, adam))),
    ("ResourceApplyAdamWithAmsgrad", Rule::Items(|c| update(c, amsgrad))),
    ("ResourceApplyAdaMax", Rule::Items(|c| update(c, adamax))),
    ("ApplyAdagrad ResourceApplyAdagrad ResourceSparseApplyAdagrad", Rule::Items(|c| update(c, first_adagrad))),
    ("ResourceApplyAdagradV2 ResourceSparseApplyAdagradV2", Rule::Items(|c| update(c, adagrad))),
    ("ApplyAdadelta ResourceApplyAdadelta ResourceSparseApplyAdadelta", Rule::Items(|c| update(c, adadelta))),
    ("ApplyRMSProp ResourceApplyRMSProp ResourceSparseApplyRMSProp", Rule::Items(|c| update(c, rms_prop))),
    ("ResourceApplyCenteredRMSProp ResourceSparseApplyCenteredRMSProp", Rule::Items(|c| update(c, centred_rms_prop))),
];

/// Gives the next values of `V` variables, the weight first, from their present ones and `A` other operands.
type Step<const V: usize, const A: usize> = fn(&Call<'_>, [ValueId; V], [ValueId; A]) -> Result<[ValueId; V]>;

/// The sparse forms have one more operand, of integers, which names the rows that take the step.
fn update<const V: usize, const A: usize>(c: &Call<'_>, step: Step<V, A>) -> Result<Vec<Item>> {
    assign_all(c, V, &|c| {
        let (rows, operands): (Vec<_>, Vec<_>) = c.inputs()?.into_iter().partition(|&x| c.dtype(x).is_integer());
        let misfit = || invalid!("it needs {V} variables and {A} other operands of floats");
        let (&variables, others) = operands.split_first_chunk::<V>().ok_or_else(misfit)?;
        let others = others.try_into().map_err(|_| misfit())?;
        let Some(&rows) = rows.first() else { return step(c, variables, others).map(Vec::from) };
        require_distinct(c, rows)?;
        let mut present = variables;
        for value in &mut present {
            *value = c.op(ROWS_OF, &[*value, rows])?;
        }
        let written = |(whole, next)| scatter_rows(c, Combine::Replace, whole, c.cast(rows, DType::I32)?, next);
        variables.into_iter().zip(step(c, present, others)?).map(written).collect()
    })
}

/// A row that is named twice would take two steps, one after the other.
fn require_distinct(c: &Call<'_>, rows: ValueId) -> Result<()> {
    let is_unique = c.producer_if(rows, |op| matches!(op, Op::Unique { .. })).is_some();
    let is_distinct = |mut known: Vec<i64>| {
        known.sort_unstable();
        known.is_sorted_by(|a, b| a < b)
    };
    match is_unique || c.tensor(rows).is_some_and(|known| is_distinct(known.to_i64s())) {
        true => Ok(()),
        false => Err(unsupported!("its rows must be known to be distinct, as those of `tf.unique` are")),
    }
}

/// A running average that keeps the share `decay` of itself.
fn averaged(c: &Call<'_>, average: ValueId, sample: ValueId, decay: ValueId) -> Result<ValueId> {
    c.add(average, c.mul(c.sub(sample, average)?, c.sub(1.0, decay)?)?)
}

fn root(c: &Call<'_>, x: ValueId) -> Result<ValueId> {
    c.op(Unary::Sqrt, &[x])
}

fn square(c: &Call<'_>, x: ValueId) -> Result<ValueId> {
    c.mul(x, x)
}

fn descend(c: &Call<'_>, [weight]: [ValueId; 1], [rate, gradient]: [ValueId; 2]) -> Result<[ValueId; 1]> {
    Ok([c.sub(weight, c.mul(gradient, rate)?)?])
}

/// The next velocity, and how far the weight moves.
fn accelerated(c: &Call<'_>, velocity: ValueId, push: ValueId, decay: ValueId) -> Result<[ValueId; 2]> {
    let next = |velocity| c.add(c.mul(velocity, decay)?, push);
    let velocity = next(velocity)?;
    Ok([velocity, if c.flag("use_nesterov")? { next(velocity)? } else { velocity }])
}

fn momentum(c: &Call<'_>, [weight, velocity]: [ValueId; 2], operands: [ValueId; 3]) -> Result<[ValueId; 2]> {
    let [rate, gradient, decay] = operands;
    let [velocity, step] = accelerated(c, velocity, gradient, decay)?;
    Ok([c.sub(weight, c.mul(step, rate)?)?, velocity])
}

/// Keras scales the gradient by the rate before it joins the velocity.
fn keras_momentum(c: &Call<'_>, [weight, velocity]: [ValueId; 2], operands: [ValueId; 3]) -> Result<[ValueId; 2]> {
    let [rate, gradient, decay] = operands;
    let [velocity, step] = accelerated(c, velocity, c.mul(gradient, c.op(Unary::Neg, &[rate])?)?, decay)?;
    Ok([c.add(weight, step)?, velocity])
}

fn adam(c: &Call<'_>, [weight, mean, energy]: [ValueId; 3], operands: [ValueId; 7]) -> Result<[ValueId; 3]> {
    let [.., mean_decay, energy_decay, _, gradient] = operands;
    let mean = averaged(c, mean, gradient, mean_decay)?;
    let energy = averaged(c, energy, square(c, gradient)?, energy_decay)?;
    let direction = if c.flag("use_nesterov")? { averaged(c, mean, gradient, mean_decay)? } else { mean };
    Ok([adam_weight(c, [weight, direction, energy], operands)?, mean, energy])
}

fn amsgrad(c: &Call<'_>, [weight, mean, energy, peak]: [ValueId; 4], operands: [ValueId; 7]) -> Result<[ValueId; 4]> {
    let [_, mean, energy] = adam(c, [weight, mean, energy], operands)?;
    let peak = c.maximum(peak, energy)?;
    Ok([adam_weight(c, [weight, mean, peak], operands)?, mean, energy, peak])
}

fn adam_weight(c: &Call<'_>, [weight, direction, energy]: [ValueId; 3], operands: [ValueId; 7]) -> Result<ValueId> {
    let [mean_power, energy_power, rate, .., epsilon, _] = operands;
    let unbiased_rate = c.div(c.mul(rate, root(c, c.sub(1.0, energy_power)?)?)?, c.sub(1.0, mean_power)?)?;
    c.sub(weight, c.div(c.mul(direction, unbiased_rate)?, c.add(root(c, energy)?, epsilon)?)?)
}

fn adamax(c: &Call<'_>, [weight, mean, peak]: [ValueId; 3], operands: [ValueId; 6]) -> Result<[ValueId; 3]> {
    let [mean_power, rate, mean_decay, peak_decay, epsilon, gradient] = operands;
    let mean = averaged(c, mean, gradient, mean_decay)?;
    let peak = c.maximum(c.mul(peak, peak_decay)?, c.op(Unary::Abs, &[gradient])?)?;
    let step = c.mul(c.div(mean, c.add(peak, epsilon)?)?, c.div(rate, c.sub(1.0, mean_power)?)?)?;
    Ok([c.sub(weight, step)?, mean, peak])
}

fn first_adagrad(c: &Call<'_>, variables: [ValueId; 2], [rate, gradient]: [ValueId; 2]) -> Result<[ValueId; 2]> {
    adagrad(c, variables, [rate, c.scalar(DType::F32, 0.0), gradient])
}

fn adagrad(c: &Call<'_>, [weight, energy]: [ValueId; 2], operands: [ValueId; 3]) -> Result<[ValueId; 2]> {
    let [rate, epsilon, gradient] = operands;
    let energy = if c.get_or("update_slots", true)? { c.add(energy, square(c, gradient)?)? } else { energy };
    Ok([c.sub(weight, c.div(c.mul(gradient, rate)?, c.add(root(c, energy)?, epsilon)?)?)?, energy])
}

fn adadelta(c: &Call<'_>, variables: [ValueId; 3], operands: [ValueId; 4]) -> Result<[ValueId; 3]> {
    let [weight, energy, step_energy] = variables;
    let [rate, decay, epsilon, gradient] = operands;
    let energy = averaged(c, energy, square(c, gradient)?, decay)?;
    let step = c.mul(gradient, root(c, c.div(c.add(step_energy, epsilon)?, c.add(energy, epsilon)?)?)?)?;
    Ok([c.sub(weight, c.mul(step, rate)?)?, energy, averaged(c, step_energy, square(c, step)?, decay)?])
}

fn rms_prop(c: &Call<'_>, [weight, energy, velocity]: [ValueId; 3], operands: [ValueId; 5]) -> Result<[ValueId; 3]> {
    let [_, decay, .., gradient] = operands;
    let energy = averaged(c, energy, square(c, gradient)?, decay)?;
    let velocity = rms_velocity(c, velocity, energy, operands)?;
    Ok([c.sub(weight, velocity)?, energy, velocity])
}

fn centred_rms_prop(c: &Call<'_>, variables: [ValueId; 4], operands: [ValueId; 5]) -> Result<[ValueId; 4]> {
    let [weight, mean, energy, velocity] = variables;
    let [_, decay, .., gradient] = operands;
    let mean = averaged(c, mean, gradient, decay)?;
    let energy = averaged(c, energy, square(c, gradient)?, decay)?;
    let velocity = rms_velocity(c, velocity, c.sub(energy, square(c, mean)?)?, operands)?;
    Ok([c.sub(weight, velocity)?, mean, energy, velocity])
}

fn rms_velocity(c: &Call<'_>, velocity: ValueId, variance: ValueId, operands: [ValueId; 5]) -> Result<ValueId> {
    let [rate, _, momentum, epsilon, gradient] = operands;
    c.add(c.mul(velocity, momentum)?, c.div(c.mul(gradient, rate)?, root(c, c.add(variance, epsilon)?)?)?)
}
