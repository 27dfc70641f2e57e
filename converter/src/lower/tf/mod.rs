//! TensorFlow's ordinary operators. Each file holds a table of operator names and the rules that it names.

mod audio;
mod colour;
mod convolution;
mod counting;
mod creation;
mod custom;
mod detection;
mod einsum;
mod elementwise;
mod image;
mod indexing;
mod layer;
mod layout;
mod matrix;
mod operands;
mod reduction;
mod resampling;
mod signal;
mod slicing;

pub(super) use detection::{just_above, with_area};
pub(super) use resampling::cubic;

use crate::lower::walk::Table;

pub(super) const TABLES: &[Table] = &[
    ("tf", audio::ROWS),
    ("tf", colour::ROWS),
    ("tf", convolution::ROWS),
    ("tf", counting::ROWS),
    ("tf", creation::ROWS),
    ("tf", custom::ROWS),
    ("xconv", custom::STAND_INS),
    ("tf", detection::ROWS),
    ("tf", einsum::ROWS),
    ("tf", elementwise::ROWS),
    ("tf", image::ROWS),
    ("tf", indexing::ROWS),
    ("tf", layer::ROWS),
    ("tf", layout::ROWS),
    ("tf", matrix::ROWS),
    ("tf", reduction::ROWS),
    ("tf", resampling::ROWS),
    ("tf", signal::ROWS),
    ("tf", slicing::ROWS),
];
