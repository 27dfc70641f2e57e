//! ONNX's operators. Each file holds a table of operator names and the rules that it names.
//!
//! A rule that needs the channels last puts transposes around its work, and `rewrite` cancels them.

mod attention;
mod control;
mod convolution;
mod creation;
mod detection;
mod elementwise;
mod indexing;
mod layout;
mod normalization;
mod operands;
mod pooling;
mod product;
mod quantized;
mod random;
mod recurrent;
mod reduction;
mod resize;
mod sampling;
mod sequence;
mod signal;
mod slicing;

use crate::lower::walk::Table;

pub(super) const TABLES: &[Table] = &[
    ("onnx", attention::ROWS),
    ("onnx", control::ROWS),
    ("onnx", convolution::ROWS),
    ("onnx", creation::ROWS),
    ("onnx", detection::ROWS),
    ("onnx", elementwise::ROWS),
    ("onnx", indexing::ROWS),
    ("onnx", layout::ROWS),
    ("onnx", normalization::ROWS),
    ("onnx", pooling::ROWS),
    ("onnx", product::ROWS),
    ("onnx", quantized::ROWS),
    ("onnx", random::ROWS),
    ("onnx", recurrent::ROWS),
    ("onnx", reduction::ROWS),
    ("onnx", resize::ROWS),
    ("onnx", sampling::ROWS),
    ("onnx", sequence::ROWS),
    ("onnx", signal::ROWS),
    ("onnx", slicing::ROWS),
    ("onnx.com.microsoft", quantized::CONTRIBUTED),
    ("xconv", control::STRUCTURE),
];
