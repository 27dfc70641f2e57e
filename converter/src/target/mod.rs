//! The runtime that a file is for, and whether that runtime can load it.

pub(crate) mod legalize;
mod micro;

use std::fmt;
use std::str::FromStr;

use xconv_ir::tflite::{OperatorUse, Release};
use xconv_ir::{DType, Graph, Model, Node, Op, Signature, ValueId};

use crate::{Error, Result};

/// A runtime other than the latest LiteRT. It parses from a TFLite version such as `2.14`, or from `micro`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Target(Runtime);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Runtime {
    Release(Release),
    Micro,
}

/// The oldest release that was seen to run dense layers with a scale for each channel.
const FIRST_WITH_CHANNEL_SCALES: Release = Release { major: 2, minor: 14 };
const FIRST_WITH_HYBRID_CHANNEL_SCALES: Release = Release { major: 2, minor: 17 };
/// Older releases broadcast and slice fewer axes, and are not known to requantize from 8 to 16 bits.
const FIRST_RECENT: Release = Release { major: 2, minor: 22 };

impl Target {
    /// TensorFlow Lite for Microcontrollers.
    pub const MICRO: Self = Self(Runtime::Micro);

    fn precedes(self, release: Release) -> bool {
        matches!(self.0, Runtime::Release(own) if own < release)
    }

    pub(crate) fn has_low_ranks(self) -> bool {
        self == Self::MICRO || self.precedes(FIRST_RECENT)
    }

    /// Whether a dense layer's weights may have a scale for each channel, beside float activations or integer ones.
    pub(crate) fn has_dense_channel_scales(self, is_hybrid: bool) -> bool {
        !self.precedes(if is_hybrid { FIRST_WITH_HYBRID_CHANNEL_SCALES } else { FIRST_WITH_CHANNEL_SCALES })
    }

    pub(crate) fn widens_int8(self) -> bool {
        !self.precedes(FIRST_RECENT)
    }

    /// Refuses a model that the runtime would not load.
    pub(crate) fn check(self, model: &Model, operators: &[OperatorUse]) -> Result<()> {
        let mut faults = Vec::new();
        for operator @ OperatorUse { name, version, .. } in operators {
            let first = operator.release().filter(|&first| self.precedes(first));
            faults.extend(first.map(|first| format!("{name} version {version} needs TFLite {first}")));
        }
        for Signature { graph, input_names, .. } in &model.signatures {
            let is_open = |&(_, &id): &(_, &ValueId)| self == Self::MICRO && graph[id].ty.fixed_shape().is_none();
            match input_names.iter().zip(&graph.inputs).find(is_open) {
                Some((name, _)) => faults.push(format!("input `{name}` has an open size; convert the file's source")),
                None => self.gather_faults(graph, &mut faults),
            }
        }
        match faults.is_empty() {
            true => Ok(()),
            false => Err(Error::Options(format!("--target {self} cannot run this model:\n  {}", faults.join("\n  ")))),
        }
    }

    /// One line for each kind of fault, with the first node that has it.
    fn gather_faults(self, graph: &Graph, faults: &mut Vec<String>) {
        for node in &graph.nodes {
            node.regions.iter().for_each(|region| self.gather_faults(region, faults));
            let is_new = |fault: &String| !faults.iter().any(|seen| seen.starts_with(fault));
            if let Some(fault) = self.fault(graph, node).filter(is_new) {
                faults.push(format!("{fault} (at {})", node.location));
            }
        }
    }

    /// What the runtime lacks that no operator version tells. A file from elsewhere may have it.
    fn fault(self, graph: &Graph, node: &Node) -> Option<String> {
        let operand = |position: usize| &graph[node.inputs[position]].ty;
        match node.op {
            _ if self == Self::MICRO => micro::fault(graph, node),
            Op::Quantize { to: DType::I16 } if operand(0).dtype.size() == 1 && !self.widens_int8() => {
                Some("QUANTIZE has no kernel from 8 to 16 bits".into())
            }
            Op::FullyConnected { .. } if !self.has_dense_channel_scales(operand(0).dtype.is_float()) => {
                let is_per_axis = operand(1).quantization.as_ref()?.is_per_axis();
                is_per_axis.then(|| "FULLY_CONNECTED takes no scale for each channel".into())
            }
            _ => None,
        }
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.parse() {
            _ if text.eq_ignore_ascii_case("micro") => Ok(Self::MICRO),
            Ok(release) => Ok(Self(Runtime::Release(release))),
            Err(_) => Err(Error::Options(format!("`{text}` is neither a TFLite version, such as 2.14, nor `micro`"))),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Runtime::Release(release) => release.fmt(f),
            Runtime::Micro => f.write_str("micro"),
        }
    }
}
