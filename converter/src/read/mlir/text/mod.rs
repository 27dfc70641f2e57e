//! MLIR's text form, read by recursive descent straight from the characters.

mod attributes;
mod custom;
mod definitions;
mod dense;
mod operations;
mod scanner;
mod types;

use std::collections::{BTreeMap, HashMap};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use self::definitions::Definitions;
use self::scanner::Position;
use super::Limits;
use super::assemble::Assembler;
use crate::read::source::{Id, Module, Region};
use crate::{Error, Result};

/// Parses a module. Errors and the nodes' locations cite `file_name`.
pub(crate) fn parse_text(file_name: &str, text: &str) -> Result<Module> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let mut parser = Parser {
        file_name,
        text,
        at: 0,
        position: Position::START,
        limits: Limits::new(text.len()),
        definitions: Definitions::default(),
        values: HashMap::new(),
        bound: Vec::new(),
        assembler: Assembler::default(),
    };
    match parser.file() {
        Ok(()) => Ok(parser.assembler.finish()),
        Err(failure) => Err(Error::Syntax(failure.render(file_name, text))),
    }
}

/// Parses functions whose text starts at `line` of a file.
pub(crate) fn parse_functions(file_name: &str, line: usize, text: &str) -> Result<BTreeMap<String, Region>> {
    Ok(parse_text(file_name, &("\n".repeat(line.saturating_sub(1)) + text))?.functions)
}

struct Parser<'a> {
    file_name: &'a str,
    text: &'a str,
    /// The offset of the next byte to read.
    at: usize,
    /// Where the latest operation began, from which the next one's line is counted.
    position: Position,
    limits: Limits,
    definitions: Definitions<'a>,
    /// The `%names` in scope. Each stands for one value, or for several results of one operation.
    values: HashMap<&'a str, Vec<Id>>,
    /// The keys of `values`, oldest first.
    bound: Vec<&'a str>,
    assembler: Assembler,
}

type Parsed<T> = Result<T, Failure>;

struct Failure {
    at: usize,
    cause: String,
}

/// Gives an error its offset in the text.
trait At<T> {
    fn at(self, offset: usize) -> Parsed<T>;
}

impl<T> At<T> for xconv_ir::Result<T> {
    fn at(self, offset: usize) -> Parsed<T> {
        self.map_err(|error| Failure::new(offset, error))
    }
}

impl Failure {
    /// The bytes shown on each side of the fault. A line may hold a whole tensor.
    const CONTEXT: usize = 160;

    fn new(at: usize, cause: impl ToString) -> Self {
        Self { at, cause: cause.to_string() }
    }

    fn render(&self, file_name: &str, text: &str) -> String {
        let at = self.at.min(text.trim_end().len());
        let Position { line, column, .. } = Position::START.advanced(text, at);
        let before = &text[text.ceil_char_boundary(at.saturating_sub(Self::CONTEXT))..at];
        let before = before.rsplit('\n').next().unwrap_or_default();
        let after = text[at..text.floor_char_boundary(at + Self::CONTEXT)].lines().next().unwrap_or_default();
        let token = after.split([' ', ',', '(', ')', ':']).next().unwrap_or_default();
        let shown = format!("{before}{after}");
        let marked = AnnotationKind::Primary.span(before.len()..before.len() + token.len());
        let title = Level::ERROR.no_name().primary_title(format!("{file_name}:{line}:{column}: {}", self.cause));
        Renderer::plain().render(&[title.element(Snippet::source(&shown).line_start(line).annotation(marked))])
    }
}
