//! Types.

use xconv_ir::Quantization;

use super::{At, Failure, Parsed, Parser};
use crate::read::mlir::types::{AnyType, TENSORFLOW_QUANTIZED};
use crate::read::source::{ElementType, Type};

impl Parser<'_> {
    pub(super) fn value_type(&mut self) -> Parsed<Type> {
        self.any_type().map(AnyType::into_type)
    }

    /// `(operand types) -> result types`
    pub(super) fn function_type(&mut self) -> Parsed<(Vec<Type>, Vec<Type>)> {
        let operands = self.list("()", Self::value_type)?;
        self.expect("->")?;
        Ok((operands, self.result_types()?))
    }

    /// What follows `->`: one type, or several in parentheses, where a function's may have attributes.
    pub(super) fn result_types(&mut self) -> Parsed<Vec<Type>> {
        if !self.sees("(") {
            return Ok(vec![self.value_type()?]);
        }
        self.list("()", |parser| {
            let ty = parser.value_type()?;
            parser.optional_dictionary()?;
            Ok(ty)
        })
    }

    pub(super) fn any_type(&mut self) -> Parsed<AnyType> {
        self.nested(|parser| match parser.peek() {
            Some(b'(') => parser.function_type().map(|_| AnyType::other("function")),
            Some(b'!') => parser.dialect_type(),
            _ => parser.builtin_type(),
        })
    }

    fn builtin_type(&mut self) -> Parsed<AnyType> {
        let start = self.here();
        match self.word().ok_or_else(|| self.expected("a type"))? {
            "tensor" => self.tensor_type(),
            "complex" => {
                self.expect("<")?;
                let part = self.any_type()?;
                self.expect(">")?;
                Ok(AnyType::complex(&part))
            }
            name @ ("tuple" | "memref" | "vector" | "none" | "token") => self.other_type(name),
            name => AnyType::scalar(name).ok_or_else(|| Failure::new(start, format!("`{name}` is not a type"))),
        }
    }

    fn other_type(&mut self, name: &str) -> Parsed<AnyType> {
        if self.rest().starts_with('<') {
            self.skip_brackets()?;
        }
        Ok(AnyType::other(name))
    }

    fn tensor_type(&mut self) -> Parsed<AnyType> {
        let start = self.here();
        self.expect("<")?;
        let shape = self.shape()?;
        let element = self.any_type()?;
        // The encoding holds upper bounds of open sizes, or a sparse layout. Neither changes a value.
        if self.eat(",") {
            self.attribute()?;
        }
        self.expect(">")?;
        element.tensor(shape).at(start)
    }

    /// `2x?x3` or `*`, with the `x` that may follow.
    pub(super) fn shape(&mut self) -> Parsed<Option<Vec<Option<usize>>>> {
        if self.eat("*") {
            self.eat("x");
            return Ok(None);
        }
        let mut sizes = Vec::new();
        while let Some(b'?' | b'0'..=b'9') = self.peek() {
            let start = self.at;
            sizes.push(if self.eat("?") {
                None
            } else {
                let size = self.take_while(|byte| byte.is_ascii_digit()).parse::<isize>();
                Some(size.map_err(|_| Failure::new(start, "the size does not fit 63 bits"))?.unsigned_abs())
            });
            if !self.eat("x") && !self.sees(">") {
                return Err(self.expected("`x`"));
            }
        }
        Ok(Some(sizes))
    }

    fn dialect_type(&mut self) -> Parsed<AnyType> {
        let name = self.name("!")?;
        let Some((dialect, bare)) = name[1..].split_once('.') else {
            return if self.sees("<") { self.other_type(&name[1..]) } else { self.expand(name, Self::any_type) };
        };
        match (dialect, TENSORFLOW_QUANTIZED.iter().find(|(spelling, _)| *spelling == bare)) {
            ("quant", _) if bare == "uniform" => self.uniform_type(),
            ("tf_type" | "tf", Some(&(_, dtype))) => Ok(AnyType::Bare(ElementType::QuantizedStorage(dtype))),
            _ => self.other_type(bare),
        }
    }

    /// `<i8<-127:127>:f32, scale:zero>`, or `<i8:f32:axis, {scale:zero, ...}>`
    fn uniform_type(&mut self) -> Parsed<AnyType> {
        let start = self.here();
        self.expect("<")?;
        let storage = self.word().unwrap_or_default();
        let Ok(bits) = storage.trim_start_matches(['s', 'u', 'i']).parse() else {
            self.at = start;
            return self.other_type("quantized float");
        };
        let range = if self.eat("<") { Some(self.storage_range()?) } else { None };
        self.expect(":")?;
        self.any_type()?;
        let per_axis = self.eat(":");
        if per_axis && self.sees("{") {
            self.at = start;
            return self.other_type("block-quantized integer");
        }
        let axis = if per_axis { self.decimal("an axis")? } else { 0 };
        self.expect(",")?;
        let pairs = if per_axis { self.list("{}", Self::scale_and_zero)? } else { vec![self.scale_and_zero()?] };
        self.expect(">")?;
        let (scales, zero_points) = pairs.into_iter().unzip();
        AnyType::uniform(!storage.starts_with('u'), bits, range, Quantization { scales, zero_points, axis }).at(start)
    }

    fn storage_range(&mut self) -> Parsed<[i64; 2]> {
        let lowest = self.integer()?;
        self.expect(":")?;
        let highest = self.integer()?;
        self.expect(">")?;
        Ok([lowest, highest])
    }

    fn scale_and_zero(&mut self) -> Parsed<(f32, i64)> {
        let scale: f64 = self.decimal("a scale")?;
        Ok((scale as f32, if self.eat(":") { self.integer()? } else { 0 }))
    }
}
