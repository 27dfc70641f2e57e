//! Other spellings of a node that a device lacks, gets wrong, or leaves to its CPU.
//!
//! The device's [`Fault`] says when one is needed. Each spelling is nearer to the plainest form of its operator, so the
//! rounds end. A node that has none stays, and the last check names it.

mod elementwise;
mod functions;
mod layers;
mod lookups;
mod reductions;
mod repeats;
mod slices;
mod types;

pub(super) use types::exactly_as;
use xconv_capabilities::Fault;
use xconv_ir::op::Unary;
use xconv_ir::{DType, Op, Result, ValueId, unsupported};

use super::{Site, one};
use crate::lower::builder::Builder;

type Spelling = fn(&Site<'_>, Fault) -> Result<Option<Vec<ValueId>>>;

const SPELLINGS: &[Spelling] = &[
    constants,
    without_twins,
    one_by_one,
    types::carry,
    functions::compose,
    elementwise::respell,
    reductions::respell,
    repeats::respell,
    slices::respell,
    lookups::respell,
    layers::respell,
];

pub(super) fn fit(site: &Site<'_>) -> Result<Option<Vec<ValueId>>> {
    let fault = match site.fault {
        // No spelling helps with the sizes, and the next step takes axes away.
        None | Some(Fault::OpenSize | Fault::Empty | Fault::ManyAxes(_)) => return Ok(None),
        Some(fault) => fault,
    };
    match SPELLINGS.iter().find_map(|spelling| spelling(site, fault).transpose()) {
        // A spelling that needs a size or a bound which only a run tells does not apply.
        Some(Err(xconv_ir::Error::Unsupported(_))) | None => Ok(None),
        Some(outcome) => outcome.map(Some),
    }
}

/// A large fill or broadcast stays an operator to keep the file small, unless the device cannot run it.
fn constants(site: &Site<'_>, _: Fault) -> Result<Option<Vec<ValueId>>> {
    if !site.inputs.iter().all(|&x| site.is_input_free(x)) {
        return Ok(None);
    }
    let results = site.again(site.inputs)?;
    Ok(results.into_iter().map(|y| site.evaluated(y).map(|tensor| site.constant(tensor))).collect())
}

/// Each operand that comes again is a copy the second time.
fn without_twins(site: &Site<'_>, fault: Fault) -> Result<Option<Vec<ValueId>>> {
    if fault != Fault::Twins {
        return Ok(None);
    }
    if let Op::Pack { axis } = *site.op {
        return one(repeats::packed_by_a_join(site, axis));
    }
    let not = |x| site.op(Unary::LogicalNot, &[x]);
    let mut inputs: Vec<ValueId> = Vec::new();
    for mut x in site.inputs.iter().copied() {
        while inputs.contains(&x) && !site.is_input_free(x) {
            x = if site.dtype(x) == DType::Bool { not(not(x)?)? } else { site.mul(x, 1.0)? };
        }
        inputs.push(x);
    }
    site.again(&inputs).map(Some)
}

/// The operator on each image of a batch.
fn one_by_one(site: &Site<'_>, fault: Fault) -> Result<Option<Vec<ValueId>>> {
    if fault != Fault::Batch {
        return Ok(None);
    }
    let x = site.inputs[0];
    let of_image = |image: usize| Ok(site.again_on(slices::part(site, x, 0, image, image + 1)?)?[0]);
    one(site.concat(&(0..fixed_shape(site, x)?[0]).map(of_image).collect::<Result<Vec<_>>>()?, 0))
}

fn fixed_shape(b: &Builder, x: ValueId) -> Result<Vec<usize>> {
    b.ty(x).fixed_shape().ok_or_else(|| unsupported!("{} has an open size", b.ty(x)))
}

fn known_ints(b: &Builder, x: ValueId) -> Result<Vec<i64>> {
    b.evaluated(x).map(|tensor| tensor.to_i64s()).ok_or_else(|| unsupported!("an operand is not constant"))
}

impl Site<'_> {
    /// The node's first result, as it would be without a change.
    fn result(&self) -> Result<ValueId> {
        Ok(self.again(self.inputs)?[0])
    }

    /// A value that has the result's elements, in the result's shape.
    fn restored(&self, y: ValueId) -> Result<ValueId> {
        self.reshape(y, &self.shape(self.result()?))
    }
}
