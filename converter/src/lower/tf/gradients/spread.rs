//! The gradient of any operator that takes fixed weighted sums along one axis.

use xconv_ir::op::Reduction;
use xconv_ir::{Op, Result, Tensor, ValueId, require, unsupported};

use crate::lower::builder::Builder;

/// The most entries of the tables, which then take 128 MiB.
const MOST_TERMS: usize = 1 << 24;

/// The element `to` of the operator's result takes `weight` times the element `from` of its operand.
pub(super) struct Term {
    pub from: usize,
    pub to: usize,
    pub weight: f32,
}

/// Hands `dy` back along the terms, to an operand that has `size` elements along `axis`.
pub(super) fn spread(
    b: &Builder,
    dy: ValueId,
    axis: usize,
    size: usize,
    terms: impl Iterator<Item = Term>,
) -> Result<ValueId> {
    let too_many = || unsupported!("its gradient is over the limit of {MOST_TERMS} terms along an axis");
    let mut terms: Vec<Term> = terms.take(MOST_TERMS + 1).collect();
    if terms.len() > MOST_TERMS {
        return Err(too_many());
    }
    terms.retain(|term| term.weight != 0.0);
    terms.sort_by_key(|term| term.from);
    require!(terms.last().is_none_or(|term| term.from < size), "the gradient does not fit a size of {size}");
    let by_element = || terms.chunk_by(|a, b| a.from == b.from);
    let width = by_element().map(<[Term]>::len).max().unwrap_or(1);
    if size.saturating_mul(width) > MOST_TERMS {
        return Err(too_many());
    }

    // Elements with fewer terms are filled up with weights of zero.
    let mut places = vec![0i32; size * width];
    let mut weights = vec![0f32; size * width];
    for (slot, term) in by_element().flat_map(|own| own.iter().enumerate()) {
        places[term.from * width + slot] = term.to as i32;
        weights[term.from * width + slot] = term.weight;
    }
    let table_shape = if width == 1 { vec![size] } else { vec![size, width] };
    let gathered = b.op(Op::Gather { axis, batch_dims: 0 }, &[dy, b.constant(Tensor::new(&table_shape, places))])?;
    let weights_shape = [table_shape, vec![1; b.rank(dy) - axis - 1]].concat();
    let weighted = b.mul(gathered, b.constant(Tensor::new(&weights_shape, weights)))?;
    if width == 1 { Ok(weighted) } else { b.reduce(Reduction::Sum, weighted, &[axis + 1], false) }
}
