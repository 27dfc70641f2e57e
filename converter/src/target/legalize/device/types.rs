//! Integers and truth values that a device has no kernel for, in a type that it has one for and that holds them exactly.

use xconv_capabilities::Fault;
use xconv_ir::traits::{Origin, Role};
use xconv_ir::{DType, Op, Result, ValueId};

use super::super::{Site, one};
use crate::lower::builder::Builder;

/// How many operators are followed back to learn how large a value can be.
const MOST_STEPS: usize = 4;

pub(super) fn carry(site: &Site<'_>, fault: Fault) -> Result<Option<Vec<ValueId>>> {
    let x = site.inputs[0];
    match (site.op, fault) {
        (&Op::ArgReduce { extreme, axis, to: DType::I64 }, _) => {
            one(site.cast(site.op(Op::ArgReduce { extreme, axis, to: DType::I32 }, &[x])?, DType::I64))
        }
        (&Op::Cast { to }, Fault::Conversion { from: DType::I64, .. }) => {
            Ok(without_widening(site, x, to)?.map(|y| vec![y]))
        }
        (_, Fault::Type(DType::I64)) => in_type(site, DType::I32),
        (_, Fault::Type(dtype)) if !dtype.is_float() => in_type(site, DType::F32),
        _ => Ok(None),
    }
}

/// An operator that only moves or compares its data gives the same results in any type that holds the data.
fn in_type(site: &Site<'_>, carrier: DType) -> Result<Option<Vec<ValueId>>> {
    let traits = site.op.traits();
    if !traits.moves_data() && traits.origin != Origin::Described {
        return Ok(None);
    }
    let carried = |(position, &x): (usize, &ValueId)| match traits.role(position) {
        Role::Data => exactly_as(site, x, carrier),
        _ => Ok(Some(x)),
    };
    let Some(inputs) = site.inputs.iter().enumerate().map(carried).collect::<Result<Option<Vec<_>>>>()? else {
        return Ok(None);
    };
    let results = site.again(&inputs)?.into_iter().zip(site.again(site.inputs)?);
    results.map(|(y, like)| site.cast(y, site.dtype(like))).collect::<Result<_>>().map(Some)
}

/// Integers as int32 or float32, if they are sure to fit.
pub(in super::super) fn exactly_as(b: &Builder, x: ValueId, to: DType) -> Result<Option<ValueId>> {
    let most = if to == DType::F32 { 1 << f32::MANTISSA_DIGITS } else { i32::MAX as u64 };
    if !stays_within(b, x, most, MOST_STEPS) {
        return Ok(None);
    }
    without_widening(b, x, to)?.map_or_else(|| b.cast(x, to), Ok).map(Some)
}

fn stays_within(b: &Builder, x: ValueId, most: u64, steps: usize) -> bool {
    let dtype = b.dtype(x);
    if !dtype.is_integer() && dtype != DType::Bool {
        return false;
    }
    if dtype.size() <= 2 || dtype == DType::I32 && most >= i32::MAX as u64 {
        return true;
    }
    if let Some(tensor) = b.tensor(x) {
        return tensor.to_f64s().iter().all(|number| number.abs() <= most as f64);
    }
    let Some(producer) = b.producer(x).filter(|_| steps > 0) else { return false };
    let traits = producer.op.traits();
    let mut data = producer.inputs.iter().enumerate().filter(|&(position, _)| traits.role(position) == Role::Data);
    match producer.op {
        Op::ArgReduce { axis, .. } => b.shape(producer.inputs[0])[axis].fixed().is_some_and(|size| size as u64 <= most),
        Op::Cast { .. } if dtype.is_unsigned() => false,
        Op::Cast { .. } => stays_within(b, producer.inputs[0], most, steps - 1),
        Op::TopK | Op::Unique { .. } => false,
        _ => traits.moves_data() && data.all(|(_, &operand)| stays_within(b, operand, most, steps - 1)),
    }
}

/// A cast of `x` that starts from the narrower integers which `x` was made of, if it was.
fn without_widening(b: &Builder, x: ValueId, to: DType) -> Result<Option<ValueId>> {
    let Some(producer) = b.producer(x) else { return Ok(None) };
    match (&producer.op, &producer.inputs[..]) {
        (Op::Reshape, &[source, shape]) => {
            without_widening(b, source, to)?.map(|y| b.op(Op::Reshape, &[y, shape])).transpose()
        }
        (Op::Cast { to: wide @ (DType::I32 | DType::I64) }, &[source]) => {
            let narrow = b.dtype(source);
            let is_lossless = !narrow.is_float() && narrow.size() < wide.size();
            is_lossless.then(|| b.cast(source, to)).transpose()
        }
        _ => Ok(None),
    }
}
