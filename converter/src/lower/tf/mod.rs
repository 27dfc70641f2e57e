//! TensorFlow's ordinary operators. Each file holds a table of operator names and the rules that it names.

mod algebra;
mod audio;
mod colour;
mod convolution;
mod counting;
mod creation;
mod custom;
mod decoding;
mod detection;
mod einsum;
mod elementwise;
mod fed_axes;
mod gradients;
mod image;
mod indexing;
mod layer;
mod layout;
mod lookup;
mod matrix;
mod operands;
mod random;
mod reduction;
mod resampling;
mod signal;
mod slicing;
mod stateless;
mod suppression;

pub(super) use detection::{just_above, with_area};
pub(super) use resampling::cubic;

use crate::lower::walk::Table;

pub(super) const TABLES: &[Table] = &[
    ("tf", algebra::ROWS),
    ("tf", audio::ROWS),
    ("tf", colour::ROWS),
    ("tf", convolution::ROWS),
    ("tf", counting::ROWS),
    ("tf", creation::ROWS),
    ("tf", custom::ROWS),
    ("xconv", custom::STAND_INS),
    ("tf", decoding::ROWS),
    ("tf", detection::ROWS),
    ("tf", einsum::ROWS),
    ("tf", elementwise::ROWS),
    ("tf", gradients::elementwise::ROWS),
    ("tf", gradients::layers::ROWS),
    ("tf", gradients::layout::ROWS),
    ("tf", gradients::windows::ROWS),
    ("tf", image::ROWS),
    ("tf", indexing::ROWS),
    ("tf", layer::ROWS),
    ("tf", layout::ROWS),
    ("tf", lookup::ROWS),
    ("tf", matrix::ROWS),
    ("tf", random::ROWS),
    ("tf", reduction::ROWS),
    ("tf", resampling::ROWS),
    ("tf", signal::ROWS),
    ("tf", slicing::ROWS),
    ("tf", stateless::ROWS),
    ("tf", suppression::ROWS),
    ("xconv", suppression::FUNCTIONS),
];
