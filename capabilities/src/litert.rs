//! LiteRT on a phone or a computer. A form counts only if its own kernels and XNNPACK agree on it. The GPU's
//! faults are avoided too, where that costs a CPU next to nothing.

use crate::Feature;
use crate::device::Device;

pub(crate) struct LiteRt;

impl Device for LiteRt {
    fn name(&self) -> &'static str {
        "litert"
    }

    fn has(&self, feature: Feature) -> bool {
        const WRONG_IN_OPTIMIZED_KERNELS: &[Feature] = &[Feature::RsqrtOfZero, Feature::ExactByteResize];
        const WRONG_ON_THE_GPU: &[Feature] = &[Feature::AnyLeakySlope, Feature::LowerRankCondition];
        let is_wrong = WRONG_IN_OPTIMIZED_KERNELS.contains(&feature) || WRONG_ON_THE_GPU.contains(&feature);
        !is_wrong && !matches!(feature, Feature::Npu | Feature::FixedArena)
    }
}
