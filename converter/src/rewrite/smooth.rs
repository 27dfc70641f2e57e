//! The curved activations. GELU alone has a dozen spellings, so a formula of one variable is recognised by its values.

use std::collections::{BTreeMap, BTreeSet};

use xconv_ir::op::{Binary, Unary};
use xconv_ir::{Op, Tensor, ValueId};

use super::site::{Root, Site};
use crate::lower::builder::{Builder, Producer};

const ACTIVATIONS: [Unary; 4] = [Unary::Gelu, Unary::GeluTanh, Unary::HardSwish, Unary::Elu];
/// An error function that was expanded into polynomials takes about 80 nodes.
const MOST_NODES: usize = 128;
/// How many nodes may follow the one that joins the formula's branches.
const MOST_NODES_AFTER_JOIN: usize = 2;
/// The two GELUs differ by 4e-4, and two float32 spellings of one by about 1e-6.
const TOLERANCE: f32 = 4e-6;

/// `1 / (1 + exp(-x))` and `exp(x) / (1 + exp(x))`.
pub(super) fn logistic(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    let (Binary::Div, [above, below]) = root.binary()? else { return None };
    let (power, _) = site.with_number(below, Binary::Add).filter(|&(_, one)| one == 1.0)?;
    let exponent = site.unary(power, Unary::Exp)?;
    if above == power {
        return site.op(Unary::Logistic, &[exponent]).ok();
    }
    let x = site.unary(exponent, Unary::Neg).or_else(|| site.op(Unary::Neg, &[exponent]).ok())?;
    site.mul(above, site.op(Unary::Logistic, &[x]).ok()?).ok()
}

pub(super) fn recognise_activation(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    if !matches!(root.op, Op::Binary(Binary::Mul | Binary::Div | Binary::Add, _) | Op::Select)
        || !site.is_float(root.value)
    {
        return None;
    }
    // Walking back from the latest value, a lone pending value is one that the whole formula so far depends on.
    let (mut pending, mut formula, mut has_branched) = (BTreeSet::from([root.value]), BTreeMap::new(), false);
    while let Some(value) = pending.pop_last() {
        let is_step = |op: &Op| op.traits().is_elementwise && !ACTIVATIONS.iter().any(|&kind| *op == kind.into());
        let step = site.producer_if(value, is_step).filter(|_| formula.len() < MOST_NODES)?;
        for &operand in &step.inputs {
            match site.tensor(operand) {
                Some(constant) if constant.len() > 1 => return None,
                Some(_) => {}
                None => drop(pending.insert(operand)),
            }
        }
        formula.insert(value, step);
        has_branched |= pending.len() > 1;
        match pending.first() {
            Some(&x) if pending.len() == 1 && has_branched => {
                // Where the target lacks the activation, legalizing gives it the formula that suits the mode.
                return site.builder.op(identify(site, x, &formula)?, &[x]).ok();
            }
            _ if !has_branched && formula.len() > MOST_NODES_AFTER_JOIN => return None,
            _ => {}
        }
    }
    None
}

/// The activation that the formula equals: near zero, far out, and around each of its own constants, where it may bend.
fn identify(site: &Site<'_>, x: ValueId, formula: &BTreeMap<ValueId, Producer>) -> Option<Unary> {
    let agreeing = |points: Vec<f32>, candidates: &[Unary]| {
        let scratch = Builder::default();
        let mut values = BTreeMap::from([(x, scratch.constant(Tensor::vector(points.clone())))]);
        for (&value, step) in formula {
            let copy = |id: &ValueId| values.get(id).copied().or_else(|| Some(scratch.constant(site.tensor(*id)?)));
            let operands = step.inputs.iter().map(copy).collect::<Option<Vec<_>>>()?;
            values.insert(value, scratch.op(step.op.clone(), &operands).ok()?);
        }
        let found = scratch.tensor(*values.last_key_value()?.1)?.to_f64s();
        candidates.iter().copied().find(|&kind| {
            let expected = scratch.op(kind, &[values[&x]]).ok().and_then(|value| scratch.tensor(value));
            // Near zero a formula with `exp(x) - 1` has an absolute error.
            let allowed = |x: f32| f64::from(TOLERANCE * x.abs().max(0.1));
            let is_close = |((a, b), &x): ((f64, &f64), &f32)| (a - b).abs() <= allowed(x);
            expected.is_some_and(|expected| expected.to_f64s().into_iter().zip(&found).zip(&points).all(is_close))
        })
    };
    let kind = agreeing(vec![-2.0, -0.5, 1.0], &ACTIVATIONS).filter(|_| site.is_float(x))?;
    let constants = formula.values().flat_map(|step| &step.inputs).filter_map(|&operand| site.splat(operand));
    let bends = constants.map(|number| number as f32).filter(|number| number.abs() < 1e6);
    let near = (0..=400).map(|step| step as f32 / 32.0);
    let far = (-24..=40).map(|power| 2f32.powf(power as f32 / 2.0));
    let sizes = near.chain(far).chain(bends.flat_map(|bend| [bend * 0.999, bend, bend * 1.001]));
    agreeing(sizes.flat_map(|size| [size, -size]).collect(), &[kind])
}
