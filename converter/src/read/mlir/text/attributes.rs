//! Attributes, those of the HLO and TensorFlow dialects included.

use xconv_ir::{Bytes, DType};

use super::dense::literal_bits;
use super::{At, Failure, Parsed, Parser};
use crate::read::mlir::elements::{Storage, unreadable};
use crate::read::source::{Attribute, Attributes, ElementType};

/// A letter of a layout, and the field that it fills.
type Letter = (&'static str, &'static str);

/// For each of a convolution's three layouts: what comes before it, its letters, and the field of its digits.
const LAYOUTS: [(&str, [Letter; 2], &str); 3] = [
    ("", [("b", "input_batch_dimension"), ("f", "input_feature_dimension")], "input_spatial_dimensions"),
    (
        "x",
        [("i", "kernel_input_feature_dimension"), ("o", "kernel_output_feature_dimension")],
        "kernel_spatial_dimensions",
    ),
    ("->", [("b", "output_batch_dimension"), ("f", "output_feature_dimension")], "output_spatial_dimensions"),
];

impl Parser<'_> {
    pub(super) fn attribute(&mut self) -> Parsed<Attribute> {
        self.nested(|parser| match parser.peek() {
            Some(b'[') => parser.list("[]", Self::attribute).map(Attribute::List),
            Some(b'{') => parser.optional_dictionary().map(Attribute::Dictionary),
            Some(b'"') => parser.string_attribute(),
            Some(b'@') => parser.symbol().map(Attribute::Function),
            Some(b'#') => parser.dialect_attribute(),
            Some(b'-' | b'0'..=b'9') => parser.number_attribute(),
            Some(b'(' | b'!') => Ok(parser.any_type()?.into_attribute()),
            _ => parser.keyword_attribute(),
        })
    }

    /// `{name = value, flag}`, if one is next.
    pub(super) fn optional_dictionary(&mut self) -> Parsed<Attributes> {
        let mut attributes = Attributes::new();
        self.extend_attributes(&mut attributes)?;
        Ok(attributes)
    }

    /// Adds the dictionary that may be next.
    pub(super) fn extend_attributes(&mut self, attributes: &mut Attributes) -> Parsed<()> {
        if self.eat("{") {
            self.until("}", |parser| parser.field(attributes))?;
        }
        Ok(())
    }

    fn field(&mut self, fields: &mut Attributes) -> Parsed<()> {
        let start = self.here();
        let name = self.key()?;
        if fields.contains_key(&name) {
            return Err(Failure::new(start, format!("the attribute `{name}` is given twice")));
        }
        fields.insert(name, if self.eat("=") { self.attribute()? } else { Attribute::Bool(true) });
        Ok(())
    }

    fn string_attribute(&mut self) -> Parsed<Attribute> {
        let text = String::from_utf8(self.string()?.into_owned());
        Ok(text.map_or_else(|error| Attribute::Binary(Bytes::new(error.into_bytes())), Attribute::Text))
    }

    fn number_attribute(&mut self) -> Parsed<Attribute> {
        let start = self.here();
        let literal = self.number()?;
        let implied = if literal.contains('.') { DType::F64 } else { DType::I64 };
        let element = if self.eat(":") { self.value_type()?.element } else { ElementType::Plain(implied) };
        scalar(literal, &element, start)
    }

    fn keyword_attribute(&mut self) -> Parsed<Attribute> {
        let start = self.here();
        match self.word().ok_or_else(|| self.expected("an attribute"))? {
            "true" | "unit" => Ok(Attribute::Bool(true)),
            "false" => Ok(Attribute::Bool(false)),
            "array" => self.array(),
            "dense" => Ok(self.dense()?.0),
            "dense_resource" => Ok(self.dense_resource()?.0),
            kind @ ("sparse" | "opaque" | "loc" | "affine_map" | "affine_set" | "strided") => {
                self.opaque(&format!("a `{kind}` attribute"))
            }
            _ => {
                self.at = start;
                Ok(self.any_type()?.into_attribute())
            }
        }
    }

    /// Moves past an attribute's brackets and type.
    fn opaque(&mut self, description: &str) -> Parsed<Attribute> {
        if self.rest().starts_with(['<', '(']) {
            self.skip_brackets()?;
        }
        if self.eat(":") {
            self.any_type()?;
        }
        Ok(Attribute::Opaque(description.to_owned()))
    }

    /// `<i64: 1, 2>`
    fn array(&mut self) -> Parsed<Attribute> {
        self.expect("<")?;
        let element = self.value_type()?.element;
        self.eat(":");
        let item = |parser: &mut Self| {
            let start = parser.here();
            scalar(parser.literal()?, &element, start)
        };
        self.until(">", item).map(Attribute::List)
    }

    fn dialect_attribute(&mut self) -> Parsed<Attribute> {
        let name = self.name("#")?;
        match name[1..].split_once('.').unwrap_or((&name[1..], "")) {
            (_, "") if !self.rest().starts_with('<') => self.expand(name, Self::attribute),
            ("stablehlo" | "mhlo" | "chlo", "") => self.enumeration(),
            ("stablehlo" | "mhlo", "conv") => self.convolution_struct(),
            ("stablehlo" | "mhlo", "dot" | "gather" | "scatter") => {
                self.expect("<")?;
                self.struct_fields()
            }
            ("tf_type" | "tf", "shape") => {
                self.expect("<")?;
                let shape = self.shape()?;
                self.expect(">")?;
                Ok(Attribute::Shape(shape))
            }
            _ => self.opaque(&format!("a `{name}` attribute")),
        }
    }

    /// `<comparison_direction GT>`
    fn enumeration(&mut self) -> Parsed<Attribute> {
        let start = self.at;
        self.expect("<")?;
        if let (Some(_), Some(case), true) = (self.word(), self.word(), self.eat(">")) {
            return Ok(Attribute::Text(case.to_owned()));
        }
        self.at = start;
        self.opaque("an HLO attribute")
    }

    fn struct_fields(&mut self) -> Parsed<Attribute> {
        let mut fields = Attributes::new();
        self.until(">", |parser| parser.field(&mut fields))?;
        Ok(Attribute::Dictionary(fields))
    }

    fn convolution_struct(&mut self) -> Parsed<Attribute> {
        self.expect("<")?;
        if self.eat_word("raw") {
            return self.struct_fields();
        }
        let layouts = self.convolution_layouts()?;
        self.expect(">")?;
        Ok(layouts)
    }

    /// `[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]`, as the fields of the struct.
    pub(super) fn convolution_layouts(&mut self) -> Parsed<Attribute> {
        let mut fields = Attributes::new();
        for (separator, letters, spatial) in LAYOUTS {
            self.expect(separator)?;
            let start = self.here();
            let labels = self.list("[]", |parser| parser.word().map_or_else(|| parser.number(), Ok))?;
            let axis = |label: &str| match labels.iter().position(|&found| found == label) {
                Some(axis) => Ok(Attribute::Int(axis as i64)),
                None => Err(Failure::new(start, format!("the layout lacks `{label}`"))),
            };
            for (letter, field) in letters {
                fields.insert(field.to_owned(), axis(letter)?);
            }
            let axes = (0..labels.len() - 2).map(|index| axis(&index.to_string())).collect::<Parsed<_>>()?;
            fields.insert(spatial.to_owned(), Attribute::List(axes));
        }
        Ok(Attribute::Dictionary(fields))
    }
}

fn scalar(literal: &str, element: &ElementType, start: usize) -> Parsed<Attribute> {
    match Storage::of(element).filter(|storage| storage.dtype != DType::C64) {
        Some(storage) => Ok(storage.scalar(literal_bits(literal, storage).at(start)?)),
        None => Ok(unreadable(element)),
    }
}
