//! MLIR's types, as both readers meet them.

use xconv_ir::{DType, Quantization, Result, invalid, require};

use crate::read::source::{Attribute, ElementType, Type};

const PLAIN: [(&str, DType); 14] = [
    ("i1", DType::Bool),
    ("i8", DType::I8),
    ("i16", DType::I16),
    ("i32", DType::I32),
    ("i64", DType::I64),
    ("ui8", DType::U8),
    ("ui16", DType::U16),
    ("ui32", DType::U32),
    ("ui64", DType::U64),
    ("f16", DType::F16),
    ("bf16", DType::BF16),
    ("f32", DType::F32),
    ("f64", DType::F64),
    ("complex<f32>", DType::C64),
];

pub(super) const TENSORFLOW_QUANTIZED: [(&str, DType); 5] = [
    ("qint8", DType::I8),
    ("qint16", DType::I16),
    ("qint32", DType::I32),
    ("quint8", DType::U8),
    ("quint16", DType::U16),
];

/// How MLIR's text writes an element type.
pub(crate) fn spelling(element: &ElementType) -> String {
    let find =
        |table: &[(&'static str, DType)], dtype| table.iter().find(|row| row.1 == dtype).map_or("none", |row| row.0);
    match *element {
        ElementType::Plain(dtype) | ElementType::Uniform { storage: dtype, .. } => find(&PLAIN, dtype).to_owned(),
        ElementType::QuantizedStorage(dtype) => format!("!tf_type.{}", find(&TENSORFLOW_QUANTIZED, dtype)),
        ElementType::Other(ref name) => format!("!tf_type.{name}"),
    }
}

/// A tensor type, or any other.
#[derive(Debug, Clone)]
pub(super) enum AnyType {
    Tensor(Type),
    Bare(ElementType),
}

impl AnyType {
    pub fn other(name: &str) -> Self {
        Self::Bare(ElementType::Other(name.to_owned()))
    }

    /// The builtin scalar type that MLIR spells `name`.
    pub fn scalar(name: &str) -> Option<Self> {
        let name = if name == "index" { "i64" } else { name.strip_prefix('s').unwrap_or(name) };
        if let Some(&(_, dtype)) = PLAIN.iter().find(|(spelling, _)| *spelling == name) {
            return Some(Self::Bare(ElementType::Plain(dtype)));
        }
        [("i", "int"), ("ui", "uint"), ("f", "float"), ("tf", "tensorfloat")].iter().find_map(|(short, long)| {
            let width = name.strip_prefix(short).filter(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))?;
            Some(Self::other(&format!("{long}{width}")))
        })
    }

    pub fn complex(part: &Self) -> Self {
        match part {
            Self::Bare(ElementType::Plain(DType::F32)) => Self::Bare(ElementType::Plain(DType::C64)),
            Self::Bare(ElementType::Plain(DType::F64)) => Self::other("complex128"),
            _ => Self::other("complex"),
        }
    }

    /// A `!quant.uniform` type. Without a `range`, the stored values take all of their `bits`.
    pub fn uniform(signed: bool, bits: u32, range: Option<[i64; 2]>, quantization: Quantization) -> Result<Self> {
        let storage = match (signed, bits) {
            (true, 2..=8) => DType::I8,
            (true, 9..=16) => DType::I16,
            (true, 17..=32) => DType::I32,
            (false, 2..=8) => DType::U8,
            (false, 9..=16) => DType::U16,
            (false, 17..=32) => DType::U32,
            _ => return Err(invalid!("a quantized type stores 2 to 32 bits, not {bits}")),
        };
        let least = if signed { -(1 << (bits - 1)) } else { 0 };
        let most = least + (1 << bits) - 1;
        let [lowest, highest] = range.unwrap_or([least, most]);
        require!(least <= lowest && lowest < highest && highest <= most, "{bits} bits do not hold {lowest}:{highest}");
        let Quantization { scales, zero_points, .. } = &quantization;
        require!(!scales.is_empty() && scales.len() == zero_points.len(), "each scale needs one zero point");
        require!(scales.iter().all(|scale| scale.is_finite() && *scale > 0.0), "a scale must be a positive float32");
        require!(zero_points.iter().all(|zero| (least..=most).contains(zero)), "a zero point is outside {bits} bits");
        Ok(Self::Bare(ElementType::Uniform { storage, lowest, highest, quantization }))
    }

    /// A tensor of this type's elements.
    pub fn tensor(self, shape: Option<Vec<Option<usize>>>) -> Result<Self> {
        let Self::Bare(element) = self else { return Err(invalid!("a tensor's elements cannot be tensors")) };
        if let (ElementType::Uniform { quantization, .. }, Some(shape)) = (&element, &shape) {
            let (axis, count) = (quantization.axis, quantization.scales.len());
            let fits = count == 1 || shape.get(axis).is_some_and(|size| size.is_none_or(|size| size == count));
            require!(fits, "{count} scales do not fit axis {axis} of the tensor");
        }
        Ok(Self::Tensor(Type { element, shape }))
    }

    /// As the type of a value, where a bare number counts as a tensor of rank zero.
    pub fn into_type(self) -> Type {
        match self {
            Self::Tensor(ty) => ty,
            Self::Bare(element) => Type { element, shape: Some(Vec::new()) },
        }
    }

    pub fn into_attribute(self) -> Attribute {
        match self {
            Self::Tensor(ty) => Attribute::Type(ty),
            Self::Bare(element) => Attribute::Element(element),
        }
    }
}
