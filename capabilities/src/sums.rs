//! How long a sum an integer kernel's accumulator holds. It is the same in every runtime.

use xconv_ir::traits::Accumulation;
use xconv_ir::{DType, Op};

/// The most terms that the operator can sum, whatever their values, with its data quantized to `dtype`.
///
/// A layer has no such limit: the quantizer chooses its weights' scales so that its sums fit.
pub fn most_terms(op: &Op, dtype: DType) -> Option<usize> {
    let is_wide = dtype == DType::I16;
    let farthest_level: u64 = if is_wide { 1 << 15 } else { 255 };
    let (largest_term, largest_sum): (u64, u64) = match op.traits().accumulation {
        Accumulation::None | Accumulation::Weights { .. } => return None,
        // The 64-bit sum is rescaled by a product that needs 16 bits more.
        Accumulation::Row { .. } if is_wide => (farthest_level.pow(2), 1 << 47),
        Accumulation::Row { .. } => (farthest_level.pow(2), 1 << 31),
        Accumulation::LastAxis if *op == Op::L2Normalize => (farthest_level.pow(2), 1 << 31),
        // A softmax's sum is large only where every result rounds to zero at 8 bits.
        Accumulation::LastAxis if !is_wide => return None,
        Accumulation::LastAxis | Accumulation::Window(_) | Accumulation::Axes(_) | Accumulation::Any => {
            (farthest_level, 1 << 31)
        }
    };
    // One term is spared for the rounding, which adds half the count before it divides.
    usize::try_from(largest_sum / (largest_term + 1) - 1).ok()
}
