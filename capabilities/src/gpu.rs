//! LiteRT's GPU accelerator.

use crate::Feature;
use crate::device::Device;
use crate::litert::LiteRt;

pub(crate) struct Gpu;

impl Device for Gpu {
    fn name(&self) -> &'static str {
        "gpu"
    }

    fn has(&self, feature: Feature) -> bool {
        LiteRt.has(feature)
            && !matches!(feature, Feature::OpenSizes | Feature::ControlFlow | Feature::Composites | Feature::Xnnpack)
    }
}
