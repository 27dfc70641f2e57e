//! Gathers the rules of the source formats. A new format is a folder beside `tf` and `hlo`, and a row of [`TABLES`].

use std::sync::LazyLock;

use super::walk::{ResultCheck, Rules, Table};
use super::{control, hlo, onnx, quantized, tf, xla};

const TABLES: &[&[Table]] = &[tf::TABLES, control::TABLES, quantized::TABLES, hlo::TABLES, xla::TABLES, onnx::TABLES];

/// The dialects whose nodes state the types of their results.
const RESULT_CHECKS: &[(&str, ResultCheck)] = &[("hlo", hlo::conform)];

pub(super) static RULES: LazyLock<Rules> = LazyLock::new(|| Rules::new(&TABLES.concat(), RESULT_CHECKS));

/// Every operator that has a rule, with its dialect, in alphabetical order.
#[cfg(test)]
pub(crate) fn operator_names() -> impl Iterator<Item = &'static str> {
    RULES.names()
}
