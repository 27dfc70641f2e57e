//! The runtime that a file is for, and whether that runtime can load it.

pub(crate) mod composites;
pub(crate) mod legalize;

use std::fmt;
use std::str::FromStr;

use xconv_capabilities::{Capabilities, Feature};
use xconv_ir::tflite::OperatorUse;
use xconv_ir::{Graph, Model, Signature};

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

    /// Refuses a model that the runtime would not load.
    pub(crate) fn check(self, model: &Model, operators: &[OperatorUse]) -> Result<()> {
        let mut faults = Vec::new();
        for operator @ OperatorUse { name, version, .. } in operators {
            let first = operator.release().filter(|&first| self.0.precedes(first));
            faults.extend(first.map(|first| format!("{name} version {version} needs TFLite {first}")));
        }
        for signature in &model.signatures {
            match open_input(signature).filter(|_| !self.0.has(Feature::OpenSizes)) {
                Some(name) => faults.push(format!("input `{name}` has an open size; convert the file's source")),
                None => self.gather_faults(&signature.graph, &mut faults),
            }
        }
        if faults.is_empty() {
            return Ok(());
        }
        Err(Error::Options(format!("--target {self} cannot run this model:\n  {}", faults.join("\n  "))))
    }

    /// One line for each kind of fault, with the first node that has it.
    fn gather_faults(self, graph: &Graph, faults: &mut Vec<String>) {
        for node in &graph.nodes {
            node.regions.iter().for_each(|region| self.gather_faults(region, faults));
            let is_new = |fault: &String| !faults.iter().any(|seen| seen.starts_with(fault));
            if let Some(fault) = self.0.fault(graph, node).filter(is_new) {
                faults.push(format!("{fault} (at {})", node.location));
            }
        }
    }
}

fn open_input(Signature { graph, input_names, .. }: &Signature) -> Option<&String> {
    let mut inputs = input_names.iter().zip(&graph.inputs);
    inputs.find(|&(_, &id)| graph[id].ty.fixed_shape().is_none()).map(|(name, _)| name)
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let known = Capabilities::named(text).or_else(|| text.parse().ok().map(Capabilities::of_release));
        known.map(Self).ok_or_else(|| {
            let names: Vec<String> = Capabilities::names().map(|name| format!("`{name}`")).collect();
            Error::Options(format!("`{text}` is neither a TFLite version, such as 2.14, nor {}", names.join(" or ")))
        })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
