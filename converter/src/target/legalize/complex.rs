//! Complex numbers on a runtime that has none, as their real and imaginary parts.

use xconv_ir::op::Unary;
use xconv_ir::traits::{Origin, Role};
use xconv_ir::{DType, Op, Result, ValueId};

use super::{Site, one};
use crate::lower::{join, parts};

/// Each result is joined from parts again, which the next node takes apart. So no join is left in the end.
pub(super) fn by_parts(site: &Site<'_>) -> Result<Option<Vec<ValueId>>> {
    let z = site.inputs[0];
    if site.dtype(z) != DType::C64 || site.capabilities.has_operator(&Unary::Real.into()) {
        return Ok(None);
    }
    let [real, imaginary] = parts(site, z)?;
    // A number that came from an input or a kernel has no parts without the very operator that is lacking.
    if site.producer_if(real, |op| *op == Unary::Real.into()).is_some() {
        return Ok(None);
    }
    match site.op {
        Op::Unary(Unary::Real) => one(Ok(real)),
        Op::Unary(Unary::Imag) => one(Ok(imaginary)),
        Op::Unary(Unary::ComplexAbs) => {
            one(site.op(Unary::Sqrt, &[site.add(site.mul(real, real)?, site.mul(imaginary, imaginary)?)?]))
        }
        op if op.traits().origin == Origin::Copied => {
            let moved = moved_part(site, 0)?.into_iter().zip(moved_part(site, 1)?);
            moved.map(|(real, imaginary)| join(site, real, imaginary)).collect::<Result<_>>().map(Some)
        }
        _ => Ok(None),
    }
}

fn moved_part(site: &Site<'_>, part: usize) -> Result<Vec<ValueId>> {
    let operand = |(position, &x): (usize, &ValueId)| match site.op.traits().role(position) {
        Role::Data => Ok(parts(site, x)?[part]),
        _ => Ok(x),
    };
    site.again(&site.inputs.iter().enumerate().map(operand).collect::<Result<Vec<_>>>()?)
}
