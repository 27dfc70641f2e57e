//! The runtime that a file is for, and whether that runtime can load it.

use std::fmt;
use std::str::FromStr;

use xconv_ir::tflite::{OperatorUse, Release};
use xconv_ir::{Graph, Model};

use crate::{Error, Result, micro};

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
/// Older releases broadcast and slice fewer axes.
const FIRST_WITH_HIGH_RANKS: Release = Release { major: 2, minor: 22 };

impl Target {
    /// TensorFlow Lite for Microcontrollers.
    pub const MICRO: Self = Self(Runtime::Micro);

    fn precedes(self, release: Release) -> bool {
        matches!(self.0, Runtime::Release(own) if own < release)
    }

    pub(crate) fn has_low_ranks(self) -> bool {
        self == Self::MICRO || self.precedes(FIRST_WITH_HIGH_RANKS)
    }

    /// Whether a dense layer's weights may have a scale for each channel, beside float activations or integer ones.
    pub(crate) fn has_dense_channel_scales(self, is_hybrid: bool) -> bool {
        !self.precedes(if is_hybrid { FIRST_WITH_HYBRID_CHANNEL_SCALES } else { FIRST_WITH_CHANNEL_SCALES })
    }

    /// Refuses a model that the runtime would not load.
    pub(crate) fn check(self, model: &Model, operators: &[OperatorUse]) -> Result<()> {
        let mut faults = Vec::new();
        match self.0 {
            Runtime::Release(release) => {
                for operator @ OperatorUse { name, version, .. } in operators {
                    let first = operator.release().filter(|first| *first > release);
                    faults.extend(first.map(|first| format!("{name} version {version} needs TFLite {first}")));
                }
            }
            Runtime::Micro => model.signatures.iter().for_each(|signature| micro_faults(&signature.graph, &mut faults)),
        }
        match faults.is_empty() {
            true => Ok(()),
            false => Err(Error::Options(format!("--target {self} cannot run this model:\n  {}", faults.join("\n  ")))),
        }
    }
}

/// One line for each kind of fault, with the first node that has it.
fn micro_faults(graph: &Graph, faults: &mut Vec<String>) {
    for node in &graph.nodes {
        node.regions.iter().for_each(|region| micro_faults(region, faults));
        if let Some(fault) =
            micro::fault(graph, node).filter(|fault| !faults.iter().any(|seen| seen.starts_with(fault)))
        {
            faults.push(format!("{fault} (at {})", node.location));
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
