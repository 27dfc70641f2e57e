//! Prints a program as MLIR in the `tf` dialect.

use std::collections::HashMap;
use std::fmt::Write;

use xconv_ir::{Complex, DType, Tensor};

use super::tf::Program;
use crate::read::mlir::spelling;
use crate::read::source::{Attribute, Definition, ElementType, Elements, Entry, Id, Node, Region, Type};

/// A constant of more elements goes into the resource section, unless they are all the same.
const INLINE_ELEMENTS: usize = 16;

/// Each resource begins with its alignment, which is 8 bytes.
const ALIGNMENT: &str = "08000000";

impl Program {
    /// The MLIR text. Long constants follow the module, in its resource section.
    pub fn text(&self) -> String {
        print(self)
    }
}

fn print(program: &Program) -> String {
    let mut printer = Printer { out: "module {\n".to_owned(), ..Printer::default() };
    if let Some(initializer) = &program.initializer {
        printer.out += "  \"tf_saved_model.session_initializer\"() {initializers = [@__initialize]} : () -> ()\n";
        printer.function("__initialize", initializer, None);
    }
    program.entries.iter().for_each(|entry| printer.function(&entry.key, &entry.body, Some(entry)));
    program.functions.iter().for_each(|(name, body)| printer.function(name, body, None));
    printer.out += "}\n";
    printer.resource_section();
    printer.out
}

#[derive(Default)]
struct Printer<'p> {
    out: String,
    /// The name and type of each value of the current function.
    values: HashMap<Id, (String, String)>,
    resources: Vec<&'p [u8]>,
    resource_numbers: HashMap<&'p [u8], usize>,
}

impl<'p> Printer<'p> {
    fn function(&mut self, name: &str, body: &'p Region, entry: Option<&Entry>) {
        self.values.clear();
        for (index, argument) in body.arguments.iter().enumerate() {
            self.define(argument, format!("%arg{index}"));
        }
        let mut lines = String::new();
        let mut count = 0;
        for node in &body.nodes {
            lines += &self.node(node, count);
            count += usize::from(!node.results.is_empty());
        }

        let label = |names: Option<&Vec<String>>, index: usize| {
            names.map_or(String::new(), |names| format!(" {{tf_saved_model.index_path = [{}]}}", quoted(&names[index])))
        };
        let arguments = joined(body.arguments.iter().enumerate().map(|(index, argument)| {
            let (name, ty) = &self.values[&argument.id];
            format!("{name}: {ty}{}", label(entry.map(|entry| &entry.input_names), index))
        }));
        let results = joined(body.results.iter().enumerate().map(|(index, id)| {
            format!("{}{}", self.values[id].1, label(entry.map(|entry| &entry.output_names), index))
        }));
        let (visibility, exported) = match entry {
            Some(_) => ("", format!(" attributes {{tf_saved_model.exported_names = [{}]}}", quoted(name))),
            None => ("private ", String::new()),
        };
        let (names, types) = self.uses(&body.results);
        let returned = if names.is_empty() { names } else { format!(" {names} : {types}") };
        self.out += &format!("  func.func {visibility}{}({arguments}) -> ({results}){exported} {{\n", symbol(name));
        self.out += &format!("{lines}    func.return{returned}\n  }}\n");
    }

    fn define(&mut self, value: &Definition, name: String) {
        self.values.insert(value.id, (name, value.ty.as_ref().map_or("none".to_owned(), type_text)));
    }

    /// The names of some values, and their types.
    fn uses(&self, ids: &[Id]) -> (String, String) {
        let values = || ids.iter().map(|id| &self.values[id]);
        (joined(values().map(|value| value.0.clone())), joined(values().map(|value| value.1.clone())))
    }

    fn node(&mut self, node: &'p Node, number: usize) -> String {
        let count = node.results.len();
        for (index, result) in node.results.iter().enumerate() {
            self.define(result, if count == 1 { format!("%{number}") } else { format!("%{number}#{index}") });
        }
        let (operands, operand_types) = self.uses(&node.operands);
        let (_, types) = self.uses(&node.results.iter().map(|result| result.id).collect::<Vec<_>>());
        let (defined, types) = match count {
            0 => (String::new(), "()".to_owned()),
            1 => (format!("%{number} = "), types),
            _ => (format!("%{number}:{count} = "), format!("({types})")),
        };
        let operation = match node.attributes.get("callee") {
            Some(Attribute::Function(callee)) => format!("func.call {}({operands})", symbol(callee)),
            _ if node.attributes.is_empty() => format!("{}({operands})", quoted(&node.op)),
            _ => format!("{}({operands}) {}", quoted(&node.op), self.dictionary(&node.attributes)),
        };
        format!("    {defined}{operation} : ({operand_types}) -> {types}\n")
    }

    fn dictionary(&mut self, fields: &'p crate::read::source::Attributes) -> String {
        format!("{{{}}}", joined(fields.iter().map(|(name, value)| format!("{name} = {}", self.attribute(value)))))
    }

    fn attribute(&mut self, attribute: &'p Attribute) -> String {
        match attribute {
            Attribute::Bool(value) => value.to_string(),
            Attribute::Int(value) => value.to_string(),
            Attribute::Float(value) => format!("{} : f32", literals(&Tensor::scalar(*value as f32))[0]),
            Attribute::Text(text) | Attribute::Opaque(text) => quoted(text),
            Attribute::Binary(bytes) => quoted(&**bytes),
            Attribute::Element(element) => spelling(element),
            Attribute::Type(ty) => type_text(ty),
            Attribute::Shape(shape) => format!("#tf_type.shape<{}>", sizes(shape.as_deref()).trim_end_matches('x')),
            Attribute::Elements(elements) => self.elements(elements),
            Attribute::Function(name) => symbol(name),
            Attribute::List(items) => format!("[{}]", joined(items.iter().map(|item| self.attribute(item)))),
            Attribute::Dictionary(fields) => self.dictionary(fields),
        }
    }

    fn elements(&mut self, Elements { shape, data }: &'p Elements) -> String {
        let shape_sizes = Some(shape.iter().copied().map(Some).collect());
        let ty = type_text(&Type { element: ElementType::Plain(data.dtype()), shape: shape_sizes });
        if data.len() > INLINE_ELEMENTS && data.splat().is_none() {
            let number = *self.resource_numbers.entry(data.bytes()).or_insert(self.resources.len());
            self.resources.extend((number == self.resources.len()).then_some(&**data.bytes()));
            return format!("dense_resource<constant_{number}> : {ty}");
        }
        let mut items = literals(data);
        if data.len() > INLINE_ELEMENTS || data.shape() != shape {
            items.truncate(1);
        } else if !items.is_empty() {
            for &size in shape.iter().rev() {
                items = items.chunks(size).map(|row| format!("[{}]", row.join(", "))).collect();
            }
        }
        format!("dense<{}> : {ty}", items.concat())
    }

    fn resource_section(&mut self) {
        const DIGITS: &[u8; 16] = b"0123456789ABCDEF";
        if self.resources.is_empty() {
            return;
        }
        self.out += "\n{-#\n  dialect_resources: {\n    builtin: {\n";
        for (number, bytes) in self.resources.iter().enumerate() {
            self.out += &format!("      constant_{number}: \"0x{ALIGNMENT}");
            self.out
                .extend(bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]).map(|d| char::from(DIGITS[d as usize])));
            self.out += if number + 1 == self.resources.len() { "\"\n" } else { "\",\n" };
        }
        self.out += "    }\n  }\n#-}\n";
    }
}

fn joined(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

fn quoted(text: impl AsRef<[u8]>) -> String {
    let mut out = String::from('"');
    for &byte in text.as_ref() {
        match byte {
            b' '..=b'~' if byte != b'"' && byte != b'\\' => out.push(byte.into()),
            _ => write!(out, "\\{byte:02X}").expect("a string takes any text"),
        }
    }
    out + "\""
}

fn symbol(name: &str) -> String {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let is_bare = name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(is_word);
    if is_bare { format!("@{name}") } else { format!("@{}", quoted(name)) }
}

/// `2x?x` or `*x`
fn sizes(shape: Option<&[Option<usize>]>) -> String {
    let size = |size: &Option<usize>| size.map_or("?x".to_owned(), |size| format!("{size}x"));
    shape.map_or("*x".to_owned(), |shape| shape.iter().map(size).collect())
}

fn type_text(ty: &Type) -> String {
    format!("tensor<{}{}>", sizes(ty.shape.as_deref()), spelling(&ty.element))
}

/// The first elements, each in the fewest digits that read back as the same bits.
fn literals(data: &Tensor) -> Vec<String> {
    let (dtype, size) = (data.dtype(), data.dtype().size());
    let elements = data.bytes().chunks(size).take(INLINE_ELEMENTS);
    let bits = elements.map(|bytes| bytes.iter().rev().fold(0u64, |bits, &byte| bits << 8 | u64::from(byte)));
    let float = |bits: u64, digits: String| match digits.split_once('e') {
        _ if digits.ends_with(char::is_alphabetic) => format!("0x{bits:X}"),
        // MLIR takes a number without a point for an integer.
        Some((whole, exponent)) if !whole.contains('.') => format!("{whole}.0e{exponent}"),
        _ => digits,
    };
    let single = |value: f32| float(value.to_bits().into(), format!("{value:?}"));
    let literal = |bits: u64| match dtype {
        DType::Bool => (bits != 0).to_string(),
        DType::F16 => float(bits, format!("{:?}", half::f16::from_bits(bits as u16))),
        DType::BF16 => float(bits, format!("{:?}", half::bf16::from_bits(bits as u16))),
        DType::F32 => single(f32::from_bits(bits as u32)),
        DType::F64 => float(bits, format!("{:?}", f64::from_bits(bits))),
        DType::C64 => {
            let Complex { re, im } = bytemuck::cast(bits);
            format!("({}, {})", single(re), single(im))
        }
        _ if dtype.is_unsigned() => bits.to_string(),
        _ => ((bits << (64 - 8 * size)) as i64 >> (64 - 8 * size)).to_string(),
    };
    bits.map(literal).collect()
}
