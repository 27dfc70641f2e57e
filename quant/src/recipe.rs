//! How each layer is to be quantized. A mode is a named recipe, and every flag that chooses formats edits it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use serde::Serialize;
use wildmatch::WildMatch;
use xconv_ir::Location;

use crate::format::Precision;

/// A way to quantize a float model.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Mode {
    /// int8 weights and activations.
    Int8,
    /// int8 weights and int16 activations.
    Int16x8,
    /// int8 weights. The runtime quantizes each layer's float input as it goes.
    Dynamic,
    /// float16 weights, and float32 arithmetic.
    Float16,
    /// As `Dynamic`, with the weights of dense layers in four bits and a scale for each block of 32.
    Int4,
}

impl Mode {
    #[doc(hidden)]
    pub const ALL: &[Self] = &[Self::Int8, Self::Int16x8, Self::Dynamic, Self::Float16, Self::Int4];

    /// All that there is to a mode: its name, and its formats.
    fn row(self) -> (&'static str, WeightFormat, Precision) {
        match self {
            Self::Int8 => ("int8", WeightFormat::Int8, Precision::Int8),
            Self::Int16x8 => ("int16x8", WeightFormat::Int8, Precision::Int16),
            Self::Dynamic => ("dynamic", WeightFormat::Int8, Precision::Float),
            Self::Float16 => ("float16", WeightFormat::Float16, Precision::Float),
            Self::Int4 => ("int4", WeightFormat::Int4, Precision::Float),
        }
    }

    #[doc(hidden)]
    pub fn name(self) -> &'static str {
        self.row().0
    }

    /// Whether activations are stored as integers, and so need ranges.
    pub fn is_integer(self) -> bool {
        self.scheme().activations != Precision::Float
    }

    /// Whether weights are stored as integers, and so have scales.
    #[doc(hidden)]
    pub fn has_scales(self) -> bool {
        self.scheme().weights.is_integer()
    }

    /// The mode that `--min-sqnr` tries next for a layer. `None` is float32.
    pub(crate) fn wider(self) -> Option<Self> {
        match self {
            Self::Int8 => Some(Self::Int16x8),
            Self::Int4 => Some(Self::Dynamic),
            Self::Dynamic => Some(Self::Float16),
            Self::Int16x8 | Self::Float16 => None,
        }
    }

    /// `None` is float32, here and in `scheme_of`.
    #[doc(hidden)]
    pub fn name_of(mode: Option<Self>) -> &'static str {
        mode.map_or("float32", Self::name)
    }

    pub(crate) fn scheme_of(mode: Option<Self>) -> Scheme {
        mode.map_or(Scheme::FLOAT, Self::scheme)
    }

    pub(crate) fn scheme(self) -> Scheme {
        let (_, weights, activations) = self.row();
        Scheme { weights, activations }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum WeightFormat {
    Float32,
    Float16,
    /// Symmetric, with a scale for each output channel where the recipe and the runtime allow that.
    Int8,
    /// In blocks. What cannot take blocks, or is too sensitive, gets `Int8`.
    Int4,
}

impl WeightFormat {
    pub fn is_integer(self) -> bool {
        match self {
            Self::Float32 | Self::Float16 => false,
            Self::Int8 | Self::Int4 => true,
        }
    }
}

impl fmt::Display for WeightFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// The formats of one layer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Scheme {
    pub weights: WeightFormat,
    pub activations: Precision,
}

impl Scheme {
    const FLOAT: Self = Self { weights: WeightFormat::Float32, activations: Precision::Float };

    /// Whether integer weights stand beside float activations.
    pub fn is_hybrid(self) -> bool {
        self.weights.is_integer() && self.activations == Precision::Float
    }
}

/// Gives a scheme to the layers whose source name holds a pattern.
#[derive(Debug, Clone)]
struct Rule {
    /// As the user wrote it.
    flag: String,
    pattern: WildMatch,
    scheme: Scheme,
}

/// The mode that `--min-sqnr` gave to each layer that it widened. `None` is float32.
pub(crate) type Widened = BTreeMap<Location, Option<Mode>>;

/// The default applies only the ranges that the graph was trained with.
#[doc(hidden)]
#[derive(Debug, Clone, Default)]
pub struct Recipe {
    /// For the layers that no rule names.
    mode: Option<Mode>,
    /// The first that matches decides.
    rules: Vec<Rule>,
    widened: Widened,
    /// The layers that an earlier search widened, which the next one tries first.
    pub widened_before: Widened,
    /// Those that the search on this recipe, or on a copy of it, settled on.
    pub(crate) settled: Arc<OnceLock<Widened>>,
    /// One scale for all of a layer's weights.
    pub per_tensor: bool,
    /// Plain rounding to plain ranges: no equalisation, no bias correction and no widening around outliers.
    pub min_max: bool,
}

impl Recipe {
    pub fn new(mode: Option<Mode>) -> Self {
        Self { mode, ..Self::default() }
    }

    pub fn mode(&self) -> Option<Mode> {
        self.mode
    }

    /// Leaves in float the layers whose source name holds `pattern`, in which `*` and `?` are wildcards.
    pub fn keep_float(&mut self, pattern: &str) {
        self.add_rule(format!("--keep-float {pattern}"), pattern, Scheme::FLOAT);
    }

    /// Gives such layers a mode of their own. `None` is float32.
    pub fn set_mode(&mut self, pattern: &str, mode: Option<Mode>) {
        let flag = format!("--layer-mode {pattern}={}", Mode::name_of(mode));
        self.add_rule(flag, pattern, Mode::scheme_of(mode));
    }

    fn add_rule(&mut self, flag: String, pattern: &str, scheme: Scheme) {
        self.rules.push(Rule { flag, pattern: WildMatch::new(&format!("*{pattern}*")), scheme });
    }

    /// Each layer that `--min-sqnr` widened, as `NAME=MODE`, in order.
    pub fn settled(&self) -> Vec<String> {
        self.settled
            .get()
            .into_iter()
            .flatten()
            .map(|(name, &mode)| format!("{name}={}", Mode::name_of(mode)))
            .collect()
    }

    /// Whether the user, or a search, asked for the node to stay as it is.
    pub fn keeps_float(&self, location: &Location) -> bool {
        self.own_scheme(location) == Some(Scheme::FLOAT)
    }

    /// Whether activations are to be integers everywhere, and not only where training chose that.
    pub fn quantizes_activations(&self) -> bool {
        self.mode.is_some_and(Mode::is_integer)
    }

    pub(crate) fn with_widened(&self, widened: Widened) -> Self {
        Self { widened, ..self.clone() }
    }

    /// Whether a search chose the node's scheme.
    pub(crate) fn widens(&self, location: &Location) -> bool {
        self.widened.contains_key(location) && !self.has_rule(location)
    }

    /// Whether the user did.
    pub(crate) fn has_rule(&self, location: &Location) -> bool {
        self.rule(location).is_some()
    }

    /// The first layer to which an earlier search gave a mode that a search from this one cannot reach.
    pub(crate) fn strays(&self) -> Option<&Location> {
        let is_wider = |mode: Option<Mode>| {
            std::iter::successors(self.mode, |own| own.wider()).any(|narrower| narrower.wider() == mode)
        };
        self.widened_before.iter().find(|&(_, &mode)| !is_wider(mode)).map(|(name, _)| name)
    }

    /// The scheme of the layers that nothing else names.
    pub(crate) fn usual(&self) -> Scheme {
        Mode::scheme_of(self.mode)
    }

    pub(crate) fn scheme(&self, location: &Location) -> Scheme {
        self.own_scheme(location).unwrap_or_else(|| self.usual())
    }

    fn own_scheme(&self, location: &Location) -> Option<Scheme> {
        let widened = || self.widened.get(location).copied().map(Mode::scheme_of);
        self.rule(location).map(|rule| rule.scheme).or_else(widened)
    }

    /// Whether the weights are rounded one layer at a time, on the samples themselves.
    pub(crate) fn feeds_back_errors(&self) -> bool {
        self.usual().weights == WeightFormat::Int4 && !self.min_max
    }

    /// Whether int8 activations get the refinements that `min_max` turns off.
    pub(crate) fn refines_int8(&self) -> bool {
        self.usual().activations == Precision::Int8 && !self.min_max
    }

    /// The flag of the first pattern that fits none of the names.
    pub(crate) fn unused_pattern(&self, names: &[&Location]) -> Option<&str> {
        let is_used = |rule: &&Rule| names.iter().any(|name| rule.pattern.matches(name.as_str()));
        self.rules.iter().find(|rule| !is_used(rule)).map(|rule| rule.flag.as_str())
    }

    /// The flag of the first mode for some layers that earlier rules leave no layer for.
    pub(crate) fn shadowed_pattern(&self, names: &[&Location]) -> Option<&str> {
        let decides = |rule: &Rule, name: &Location| {
            rule.pattern.matches(name.as_str()) && self.rule(name).is_some_and(|first| first.scheme == rule.scheme)
        };
        let shadowed = self.rules.iter().find(|rule| !names.iter().any(|name| decides(rule, name)));
        shadowed.map(|rule| rule.flag.as_str())
    }

    /// The flag of the first rule that cannot take effect. Ranges are found for all of a model or for none of it, and
    /// tables and blocks are prepared for the usual weights.
    pub(crate) fn misfit(&self) -> Option<&str> {
        let usual = self.usual();
        let has_ranges = |scheme: Scheme| scheme.activations != Precision::Float;
        let fits = |own: Scheme| {
            let is_prepared = own.weights == usual.weights
                || own.weights == WeightFormat::Float16
                || own.weights == WeightFormat::Int8 && usual.weights.is_integer();
            own == Scheme::FLOAT || self.mode.is_some() && has_ranges(own) == has_ranges(usual) && is_prepared
        };
        self.rules.iter().find(|rule| !fits(rule.scheme)).map(|rule| rule.flag.as_str())
    }

    fn rule(&self, location: &Location) -> Option<&Rule> {
        self.rules.iter().find(|rule| rule.pattern.matches(location.as_str()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kept_layer_stays_in_float_even_if_a_search_widens_it() {
        let [head, body, stem] = ["model/head/MatMul", "model/body/Conv2D", "model/stem/Conv2D"].map(Location::new);
        let mut recipe = Recipe::new(Some(Mode::Int8));
        recipe.keep_float("h?ad/*Mul");
        let recipe = recipe.with_widened([&head, &body].map(|layer| (layer.clone(), Some(Mode::Int16x8))).into());
        assert_eq!(recipe.scheme(&head), Scheme::FLOAT);
        assert_eq!(recipe.scheme(&body), Mode::Int16x8.scheme());
        assert_eq!(recipe.scheme(&stem), Mode::Int8.scheme());
        assert_eq!(recipe.unused_pattern(&[&body, &stem]), Some("--keep-float h?ad/*Mul"));
    }

    #[test]
    fn a_mode_has_one_name_in_flags_and_in_json() {
        for mode in Mode::ALL {
            assert_eq!(format!("{mode:?}").to_lowercase(), mode.name());
        }
    }
}
