//! One expanded function: its header is parsed, and the names in its body are checked.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;

use crate::expand::{Expanded, NAME_KEY, is_name_char, unquoted};
use crate::words::Words;
use crate::{Origin, Pattern, Result};

/// The TensorFlow operators that a body is written in.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Opset {
    /// Integer arithmetic in ordinary operators.
    #[default]
    Tf,
    /// `qint8` tensors and the `UniformQuantized*` operators.
    Uniform,
}

const OPSETS: Words<Opset> = Words(&[("tf", Opset::Tf), ("uniform", Opset::Uniform)]);

impl fmt::Display for Opset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(OPSETS.word(*self))
    }
}

#[derive(Debug, Clone)]
pub struct Function {
    name: String,
    opset: Opset,
    origin: Origin,
    pattern: Option<Pattern>,
    text: String,
    /// Where `attributes {...}` lies in `text`.
    attributes: Range<usize>,
}

impl Function {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn opset(&self) -> Opset {
        self.opset
    }

    /// The line of its `func.func`.
    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    /// `None` for a helper, which only other functions and the SavedModel writer call.
    pub fn pattern(&self) -> Option<&Pattern> {
        self.pattern.as_ref()
    }

    /// The expanded text, in which only the `${call.*}` keys remain.
    pub fn text(&self) -> &str {
        &self.text
    }

    pub(crate) fn parse(Expanded { origin, mut text }: Expanded) -> Result<Self> {
        let mut attributes = parse_attributes(&text[attribute_span(&text, &origin)?], &origin)?;
        let opset = attributes.remove("opset").ok_or_else(|| origin.error("the function states no `opset`"))?;
        let opset = OPSETS.meaning("opset", opset, &origin)?;
        let pattern = Pattern::take(&mut attributes, &origin)?;
        if let Some(unknown) = attributes.keys().next() {
            return Err(origin.error(format!("`{unknown}` is not an attribute of a template function")));
        }
        let name_key = format!("${{{NAME_KEY}}}");
        match &pattern {
            Some(pattern) => text = text.replace(&name_key, &pattern.generated_name()),
            None if text.contains(&name_key) => {
                return Err(origin.error(format!("`{name_key}` needs a `replaces` attribute to make the name from")));
            }
            None => {}
        }
        let name = text.lines().next().and_then(|line| names(line, '@').next());
        let name = name.ok_or_else(|| origin.error("expected `func.func @NAME(`"))?.1.to_owned();
        let function = Self { name, opset, attributes: attribute_span(&text, &origin)?, origin, pattern, text };
        function.check_arguments()?;
        function.check_values()?;
        Ok(function)
    }

    /// Each function that the body names, with the line that does.
    pub(crate) fn callees(&self) -> impl Iterator<Item = (Origin, &str)> {
        let symbols =
            self.lines().flat_map(|(origin, line)| names(line, '@').map(move |(_, name)| (origin.clone(), name)));
        // The first is the function's own name.
        symbols.skip(1)
    }

    /// The name of each `"tf.NAME"(…)` in the body, with its line.
    pub fn operators(&self) -> impl Iterator<Item = (Origin, &str)> {
        self.lines().flat_map(|(origin, line)| {
            let strings = line.split("\"tf.").skip(1).filter_map(|rest| rest.split_once('"'));
            let applied =
                strings.filter(|(name, after)| name.chars().all(is_name_char) && after.trim_start().starts_with('('));
            applied.map(move |(name, _)| (origin.clone(), name))
        })
    }

    fn lines(&self) -> impl Iterator<Item = (Origin, &str)> {
        self.text.lines().enumerate().map(|(index, line)| (self.origin.below(index), line))
    }

    /// The text as plain MLIR, on the same lines.
    pub(crate) fn without_attributes(&self) -> String {
        let breaks = "\n".repeat(self.text[self.attributes.clone()].matches('\n').count());
        format!("{}{breaks}{}", &self.text[..self.attributes.start], &self.text[self.attributes.end..])
    }

    fn check_arguments(&self) -> Result<()> {
        let found = self.text[..self.attributes.start].matches('%').count();
        match self.pattern.as_ref().map(Pattern::argument_count) {
            Some(needed) if needed != found => Err(self.origin.error(format!(
                "{} takes {found} arguments, but a call passes {needed}: the operands, a scale and a zero point for each \
                 quantized one but the bias, and those of the output",
                self.name
            ))),
            _ => Ok(()),
        }
    }

    /// Every value is defined before its use, and the body returns.
    fn check_values(&self) -> Result<()> {
        let mut defined = BTreeSet::new();
        for (origin, line) in self.lines() {
            for (at, name) in names(line, '%') {
                let is_argument = line[at + name.len()..].starts_with(':');
                let is_result = line.trim_start().starts_with('%') && line.find('=').is_some_and(|equals| at < equals);
                if is_argument || is_result {
                    defined.insert(name);
                } else if !defined.contains(name) {
                    return Err(origin.error(format!("%{name} is not defined")));
                }
            }
        }
        let last = self.text.lines().rev().skip(1).find(|line| !line.trim().is_empty());
        if last.is_some_and(|line| line.contains("return")) {
            Ok(())
        } else {
            Err(self.origin.error(format!("{} does not end in a `return`", self.name)))
        }
    }
}

/// The names that follow `sigil` in a line, each with its offset.
pub(crate) fn names(line: &str, sigil: char) -> impl Iterator<Item = (usize, &str)> {
    let starts = unquoted(line).filter(move |&(_, c)| c == sigil).map(|(at, _)| at + 1);
    starts.filter_map(|at| {
        line[at..].split(|c| !is_name_char(c)).next().filter(|name| !name.is_empty()).map(|name| (at, name))
    })
}

fn attribute_span(text: &str, origin: &Origin) -> Result<Range<usize>> {
    let span = || {
        let is_keyword = |at: usize| text[at..]["attributes".len()..].trim_start().starts_with('{');
        let start = text.match_indices("attributes").map(|(at, _)| at).find(|&at| is_keyword(at))?;
        Some(start..start + text[start..].find('}')? + 1)
    };
    span().ok_or_else(|| origin.error("the function has no `attributes {opset = \"...\"}`"))
}

fn parse_attributes<'t>(span: &'t str, origin: &Origin) -> Result<BTreeMap<&'t str, &'t str>> {
    let entries = span["attributes".len()..].trim().trim_matches(['{', '}']).split(',').map(str::trim);
    let parse = |entry: &'t str| {
        let (key, value) = entry.split_once('=')?;
        Some((key.trim(), value.trim().strip_prefix('"')?.strip_suffix('"')?))
    };
    entries
        .filter(|entry| !entry.is_empty())
        .map(|entry| parse(entry).ok_or_else(|| origin.error(format!("expected `KEY = \"WORDS\"`, found `{entry}`"))))
        .collect()
}
