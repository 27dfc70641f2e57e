//! What trained transformers need.
//!
//! A few channels of their activations are tens or hundreds of times larger than the rest. They set an 8-bit step at
//! which the others get a level or two. So the dense layers get operands whose channels are [`balance`]d, and the
//! arithmetic between the layers gets more than 8 bits ([`streams`]).

mod balance;
mod edit;
mod streams;

pub(crate) use self::balance::plan;
pub(crate) use self::edit::apply;
pub(crate) use self::streams::{Treatment, treatments};
