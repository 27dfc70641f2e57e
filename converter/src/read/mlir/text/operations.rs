//! Operations in the generic form, regions, and the names of values.

use super::{At, Failure, Parsed, Parser};
use crate::read::mlir::assemble::{Block, Operation};
use crate::read::mlir::canonical;
use crate::read::source::{Id, Type};

/// A `%name` where it is defined.
#[derive(Clone, Copy)]
pub(super) struct Name<'a> {
    text: &'a str,
    at: usize,
}

pub(super) type Argument<'a> = (Name<'a>, Type);

impl<'a> Parser<'a> {
    pub(super) fn file(&mut self) -> Parsed<()> {
        self.find_definitions()?;
        let mut top = Block::default();
        while let Some(first) = self.peek() {
            if first == b'#' || first == b'!' {
                self.alias_definition(first)?;
            } else if self.eat("{-#") {
                self.until("#-}", Self::metadata)?;
            } else {
                self.operation(&mut top)?;
            }
        }
        Ok(())
    }

    fn alias_definition(&mut self, sigil: u8) -> Parsed<()> {
        self.name(if sigil == b'#' { "#" } else { "!" })?;
        self.expect("=")?;
        self.attribute().map(drop)
    }

    fn operation(&mut self, block: &mut Block) -> Parsed<()> {
        let place = self.place();
        let names = if self.sees("%") { self.result_names()? } else { Vec::new() };
        let (start, generic) = (self.here(), self.sees("\""));
        let written = self.key().map_err(|_| self.expected("an operation"))?;
        let mut operation = Operation { op: canonical::operator(&written), ..Operation::default() };
        let named = names.iter().fold(0usize, |sum, (_, count)| sum.saturating_add(*count));
        self.assembler.begin(&operation.op).at(start)?;
        if generic {
            self.generic_form(&mut operation)?;
        } else {
            self.custom_form(&mut operation, named, start)?;
        }
        operation.location = self.location(&place)?;
        let results = self.assembler.add(block, operation).at(start)?;
        if !names.is_empty() && named != results.len() {
            return Err(Failure::new(start, format!("`{written}` has {} results for {named} names", results.len())));
        }
        let mut results = results.into_iter();
        names.into_iter().try_for_each(|(name, count)| self.bind(name, results.by_ref().take(count).collect()))
    }

    /// `%a, %b:2 =`
    fn result_names(&mut self) -> Parsed<Vec<(Name<'a>, usize)>> {
        let names = self.several(|parser| {
            let name = parser.new_name()?;
            Ok((name, if parser.eat(":") { parser.decimal("a number of results")? } else { 1 }))
        })?;
        self.expect("=")?;
        Ok(names)
    }

    /// `(operands) <{properties}> (regions) {attributes} : type`
    pub(super) fn generic_form(&mut self, operation: &mut Operation) -> Parsed<()> {
        operation.operands = self.list("()", Self::operand)?;
        if self.eat("<") {
            self.extend_attributes(&mut operation.attributes)?;
            self.expect(">")?;
        }
        if self.sees("(") {
            operation.regions = self.list("()", |parser| parser.region(Vec::new()))?;
        }
        self.extend_attributes(&mut operation.attributes)?;
        self.expect(":")?;
        self.signature(operation)
    }

    /// `(operand types) -> result types`, for the operands that were read.
    pub(super) fn signature(&mut self, operation: &mut Operation) -> Parsed<()> {
        let start = self.here();
        let (operand_types, result_types) = self.function_type()?;
        let (types, operands) = (operand_types.len(), operation.operands.len());
        if types != operands {
            return Err(Failure::new(start, format!("there are {types} types for {operands} operands")));
        }
        operation.result_types = result_types;
        Ok(())
    }

    /// `{ ^label(arguments): operations }`. A custom form states the `arguments` ahead of the brace.
    pub(super) fn region(&mut self, mut arguments: Vec<Argument<'a>>) -> Parsed<Block> {
        self.expect("{")?;
        if self.sees("^") && arguments.is_empty() {
            self.name("^")?;
            if self.sees("(") {
                arguments = self.list("()", Self::argument)?;
            }
            self.expect(":")?;
        }
        let (outer, mut block) = (self.bound.len(), Block::default());
        for (name, ty) in arguments {
            let id = self.assembler.add_argument(&mut block, ty);
            self.bind(name, vec![id])?;
        }
        while !self.eat("}") {
            match self.peek() {
                Some(b'^') => return Err(Failure::new(self.at, "regions of several blocks are not supported")),
                Some(_) => self.nested(|parser| parser.operation(&mut block))?,
                None => return Err(self.expected("`}`")),
            }
        }
        for name in self.bound.drain(outer..) {
            self.values.remove(name);
        }
        Ok(block)
    }

    /// `%name: type {attributes} loc(...)`
    pub(super) fn argument(&mut self) -> Parsed<Argument<'a>> {
        let name = self.new_name()?;
        self.expect(":")?;
        let ty = self.value_type()?;
        self.optional_dictionary()?;
        self.skip_location()?;
        Ok((name, ty))
    }

    pub(super) fn new_name(&mut self) -> Parsed<Name<'a>> {
        Ok(Name { at: self.here(), text: self.name("%")? })
    }

    fn bind(&mut self, Name { text, at }: Name<'a>, ids: Vec<Id>) -> Parsed<()> {
        if self.values.insert(text, ids).is_some() {
            return Err(Failure::new(at, format!("{text} is defined twice")));
        }
        self.bound.push(text);
        Ok(())
    }

    /// `%name` or `%name#1`
    pub(super) fn operand(&mut self) -> Parsed<Id> {
        let start = self.here();
        let name = self.name("%")?;
        let index = if self.rest().starts_with('#') && self.eat("#") { self.decimal("a result's number")? } else { 0 };
        let id = self.values.get(name).and_then(|ids| ids.get::<usize>(index)).copied();
        id.ok_or_else(|| Failure::new(start, format!("{} is not defined", &self.text[start..self.at])))
    }
}
