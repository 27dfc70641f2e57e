//! LiteRT on a phone or a computer. The app chooses the delegate, so a form counts only if all of them agree on it.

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
