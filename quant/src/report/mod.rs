//! What a quantizing run did, and how good the result is.

mod compose;
mod warnings;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;
use xconv_ir::Location;

pub(crate) use self::compose::{compose, weight_bytes};
use crate::Mode;

/// Under this many decibels, a result counts as poor.
pub(crate) const POOR_SQNR: f64 = 15.0;
/// An integer output that agrees less often than this counts as poor.
pub(crate) const POOR_AGREEMENT: f64 = 0.9;

/// The account of one quantizing run. It prints as the lines that `xconv convert` shows.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// `None` where only the graph's own quantization was applied.
    pub mode: Option<Mode>,
    pub calibration_samples: usize,
    /// How many samples the result was checked on.
    pub checked_samples: usize,
    /// What those samples were, if there were any.
    pub checked_on: Option<CheckedOn>,
    /// The bytes of all constants before quantization.
    pub float_weight_bytes: usize,
    pub weight_bytes: usize,
    pub operators: OperatorCounts,
    /// What calibration saw of each float input.
    pub inputs: Vec<InputRange>,
    /// The inputs that the samples left out. Each started at zero, and then took the output of its name.
    pub carried_inputs: Vec<String>,
    /// Empty where the result could not be checked.
    pub outputs: Vec<OutputQuality>,
    /// For a poor result, the source names of the layers that add the most error, worst first.
    pub worst_layers: Vec<String>,
    /// Each guard that acted, and each reason that left operators in float.
    pub notes: Vec<Note>,
    /// What calls for the user's attention, one sentence each.
    pub warnings: Vec<String>,
    /// The layers that `--min-sqnr` widened, for a recipe.
    #[doc(hidden)]
    #[serde(skip)]
    pub widened: Vec<String>,
}

/// The samples that the figures of a [`Report`] come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CheckedOn {
    /// Samples that set none of the ranges that were measured.
    HeldOut,
    /// The samples that set the ranges, since there were too few to hold any out. The figures are too good.
    Calibration,
    /// Random inputs, since there were no samples.
    Synthetic,
}

/// The least and the greatest value of an input in the calibration data.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct InputRange {
    pub signature: String,
    pub name: String,
    pub low: f32,
    pub high: f32,
}

/// Operators by the type of their result.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct OperatorCounts {
    pub int8: usize,
    pub int16: usize,
    pub float: usize,
    /// `QUANTIZE` and `DEQUANTIZE`.
    pub conversions: usize,
    /// Those that compute sizes, indices or conditions, and control flow.
    pub other: usize,
}

/// How close an output of the quantized model is to that of the float model.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct OutputQuality {
    pub signature: String,
    pub name: String,
    /// For a float output, its signal-to-noise ratio in decibels, between -200 and 200.
    pub sqnr_db: Option<f64>,
    /// For an integer or boolean output, the share of its elements that are equal.
    pub agreement: Option<f64>,
}

impl OutputQuality {
    pub fn is_poor(&self) -> bool {
        self.sqnr_db.is_some_and(|sqnr| sqnr < POOR_SQNR) || self.agreement.is_some_and(|share| share < POOR_AGREEMENT)
    }

    /// One figure for both kinds of output: an integer one counts by its share of wrong elements.
    pub(crate) fn decibels(&self) -> f64 {
        self.sqnr_db.unwrap_or_else(|| -20.0 * (1.0 - self.agreement.unwrap_or(1.0)).max(1e-10).log10())
    }
}

/// One finding, with every node that it applies to.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Note {
    pub kind: NoteKind,
    pub message: String,
    /// Source names.
    pub nodes: Vec<String>,
}

/// Why a [`Note`] was made. A later release may order the kinds differently.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum NoteKind {
    /// An attention mask was kept out of a range.
    Mask,
    /// A weight scale was raised so that the bias fits.
    BiasOverflow,
    /// A tensor was zero in every sample.
    ZeroRange,
    /// A trained grid does not fit TFLite's kernels, and was replaced by the nearest that does.
    Regridded,
    /// Activations were widened to 16 bits, or a search gave weights more bits.
    Widened,
    /// A result that training left exact is rounded, to the range of its kernel or its operand.
    Implied,
    /// A rounded divisor, or the operand of a root or a logarithm, is kept where its operator is defined.
    Domain,
    /// Weights keep 8 bits where 4 were asked for.
    KeptInt8,
    /// A fused LSTM keeps its state between calls, and needs a reset before each sequence.
    State,
    /// In float: an output joins very different ranges.
    JoinedRanges,
    /// In float: the integer kernel's fixed output range would clip.
    FixedRange,
    /// In float: the values are sizes or indices, or are rounded or compared for equality.
    ExactValues,
    /// In float: the columns of an input have units of their own, and are not yet normalized.
    Unnormalized,
    /// In float: the activations have outliers, so only the layers run on integers.
    Outliers,
    /// In float: the values lead to a logarithm, and span decades.
    Logarithm,
    /// In float: calibration met infinity or NaN.
    NotFinite,
    /// In float: neither training nor calibration gave a range.
    NoRange,
    /// In float: no template family replaces the chain.
    NoFamily,
    /// In float: TFLite has no integer kernel.
    NoKernel,
    /// In float, as the user asked.
    KeptFloat,
}

impl NoteKind {
    pub(crate) fn leaves_float(self) -> bool {
        self >= Self::JoinedRanges
    }
}

/// Findings as they are gathered. Equal ones are merged.
#[derive(Debug, Clone, Default)]
pub(crate) struct Notes(BTreeMap<(NoteKind, String), (Vec<Location>, BTreeSet<Location>)>);

impl Notes {
    pub fn add(&mut self, kind: NoteKind, message: impl Into<String>, location: &Location) {
        let (ordered, seen) = self.0.entry((kind, message.into())).or_default();
        if seen.insert(location.clone()) {
            ordered.push(location.clone());
        }
    }

    pub fn list(&self) -> Vec<Note> {
        let names = |nodes: &[Location]| nodes.iter().map(Location::to_string).collect();
        let notes = self.0.iter();
        notes
            .map(|((kind, message), (nodes, _))| Note { kind: *kind, message: message.clone(), nodes: names(nodes) })
            .collect()
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 2;
        write!(f, "{}: {}", self.message, self.nodes[..self.nodes.len().min(SHOWN)].join(", "))?;
        match self.nodes.len().saturating_sub(SHOWN) {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}

/// Leaves out the warnings, which a caller shows with those of the rest of the conversion.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mode = self.mode.map_or("trained ranges".to_owned(), |mode| mode.to_string());
        let OperatorCounts { int8, int16, float, conversions, other } = self.operators;
        let counts =
            [(int8, "int8"), (int16, "int16"), (float, "float"), (conversions, "converting"), (other, "other")];
        let counts: Vec<String> =
            counts.iter().filter(|(count, _)| *count > 0).map(|(count, kind)| format!("{count} {kind}")).collect();
        let counts = if counts.is_empty() { "no".to_owned() } else { counts.join(", ") };
        let Self { weight_bytes, float_weight_bytes, checked_samples, calibration_samples, .. } = self;
        write!(f, "{mode}: {counts} operators; constants take {weight_bytes} bytes ({float_weight_bytes} in float)")?;
        self.notes.iter().try_for_each(|note| write!(f, "\nnote: {note}"))?;
        if let [first, others @ ..] = &self.carried_inputs[..] {
            let more = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
            write!(f, "\nstate, which starts at zero and is carried from one sample to the next: {first}{more}")?;
        }
        let is_lone = self.outputs.iter().all(|output| output.signature == self.outputs[0].signature);
        let prefix = |signature: &str| if is_lone { String::new() } else { format!("{signature}/") };
        for InputRange { signature, name, low, high } in &self.inputs {
            write!(f, "\ninput {}{name}: from {low} to {high} in the samples", prefix(signature))?;
        }
        match self.checked_on {
            None => return write!(f, "\nnot checked against float: that takes samples, from --calibration"),
            Some(CheckedOn::HeldOut) => {
                write!(
                    f,
                    "\nagainst float, on {checked_samples} of {calibration_samples} samples, which set no range:"
                )?;
            }
            Some(CheckedOn::Calibration) => {
                write!(f, "\nagainst float, on {checked_samples} samples that set its ranges:")?
            }
            Some(CheckedOn::Synthetic) => write!(f, "\nagainst float, on {checked_samples} synthetic inputs:")?,
        }
        for OutputQuality { signature, name, sqnr_db, agreement } in &self.outputs {
            write!(f, "\n  {}{name}: ", prefix(signature))?;
            sqnr_db.iter().try_for_each(|sqnr| write!(f, "SQNR {sqnr:.1} dB"))?;
            agreement.iter().try_for_each(|share| write!(f, "{:.1}% equal", share * 100.0))?;
        }
        Ok(())
    }
}
