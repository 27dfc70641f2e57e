//! An Arm Ethos-U NPU. Vela compiles the file for it, and TFLite Micro runs whatever Vela leaves.

use xconv_ir::{Graph, Node, Op};

use crate::device::Device;
use crate::micro::Micro;
use crate::{Feature, Storage};

pub(crate) struct EthosU;

impl Device for EthosU {
    fn name(&self) -> &'static str {
        "ethos-u"
    }

    fn has(&self, feature: Feature) -> bool {
        match feature {
            Feature::Npu => true,
            Feature::ControlFlow => false,
            _ => Micro.has(feature),
        }
    }

    fn storages(&self, op: &Op) -> Option<&'static [Storage]> {
        Micro.storages(op)
    }

    fn fault(&self, graph: &Graph, node: &Node) -> Option<String> {
        Micro.fault(graph, node)
    }
}
