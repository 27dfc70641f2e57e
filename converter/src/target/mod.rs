//! The runtime that a file is for, and whether that runtime can load it.

pub(crate) mod arena;
mod check;
pub(crate) mod composites;
pub(crate) mod legalize;
mod npu;
mod order;

use std::fmt;
use std::str::FromStr;

use xconv_capabilities::{Capabilities, Fault, Feature};
use xconv_ir::op::Blockwise;
use xconv_ir::{Graph, Model, Op};

use crate::{Error, Result};

/// A runtime other than the latest LiteRT. It parses from a TFLite version such as `2.14`, or from `gpu`, `micro` or
/// `ethos-u`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Target(Capabilities);

impl Target {
    /// LiteRT's GPU accelerator, with no operator left to the CPU.
    pub const GPU: Self = Self(Capabilities::GPU);
    /// TensorFlow Lite for Microcontrollers.
    pub const MICRO: Self = Self(Capabilities::MICRO);
    /// The same beside an Arm Ethos-U NPU, for which Vela compiles the file.
    pub const ETHOS_U: Self = Self(Capabilities::ETHOS_U);

    /// No target stands for the latest LiteRT.
    pub(crate) fn capabilities(target: Option<Self>) -> Capabilities {
        target.map(|target| target.0).unwrap_or_default()
    }
}

/// The last changes to a model, after it is quantized and before it is written.
pub(crate) fn finish(model: &mut Model, capabilities: Capabilities) {
    legalize::separate_outputs(model);
    if !capabilities.has(Feature::SoundFusion) {
        legalize::insert_barriers(model);
    }
    if capabilities.has(Feature::FixedArena) {
        order::lower_peak(model);
    }
}

/// For a file without a target, whether a GPU may accept a part of it and then give wrong numbers. The forms that avoid
/// that would slow every CPU down.
pub(crate) fn gpu_note(model: &Model) -> Option<String> {
    let is_doubtful = |graph: &Graph| {
        let may_be_wrong = |fault| matches!(fault, Fault::Form(_) | Fault::FewAxes | Fault::Twins | Fault::OpenSize);
        // These count as lacking because it takes them and fails.
        let is_broken = |op: &Op| matches!(op, Op::TopK | Op::OneHot { .. } | Op::Blockwise(Blockwise::Lookup));
        let has_fault = |node| Capabilities::GPU.fault(graph, node).is_some_and(may_be_wrong);
        graph.nodes.iter().any(|node| is_broken(&node.op) || has_fault(node))
    };
    let needs_barriers = || {
        let mut shielded = model.clone();
        legalize::insert_barriers(&mut shielded);
        let counts = |model: &Model| model.signatures.iter().map(|own| own.graph.nodes.len()).sum::<usize>();
        counts(&shielded) > counts(model)
    };
    (model.signatures.iter().any(|signature| is_doubtful(&signature.graph)) || needs_barriers())
        .then(|| "LiteRT's GPU accelerator may get parts of this file wrong; for a GPU, give --target gpu".into())
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let known = Capabilities::named(text).or_else(|| text.parse().ok().map(Capabilities::of_release));
        known.map(Self).ok_or_else(|| {
            let names: Vec<String> = Capabilities::names().map(|name| format!("`{name}`")).collect();
            Error::Options(format!(
                "`{text}` is neither a TFLite version, such as 2.14, nor one of {}",
                names.join(", ")
            ))
        })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
