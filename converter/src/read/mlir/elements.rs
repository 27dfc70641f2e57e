//! Constants from MLIR's raw storage, which bytecode, hex strings and resources share.

use half::{bf16, f16};
use xconv_ir::{Bytes, DType, Result, Tensor, invalid, require};

use crate::read::source::{Attribute, ElementType, Elements, Type};

/// How the elements of a constant are held: `bits` of a `dtype`.
#[derive(Clone, Copy)]
pub(super) struct Storage {
    pub dtype: DType,
    pub bits: u32,
}

impl Storage {
    /// `None` for the types that no tensor of the core graph can hold.
    pub fn of(element: &ElementType) -> Option<Self> {
        let (dtype, bits) = match *element {
            ElementType::Plain(DType::Bool) => (DType::Bool, 1),
            ElementType::Plain(dtype)
            | ElementType::QuantizedStorage(dtype)
            | ElementType::Uniform { storage: dtype, .. } => (dtype, 8 * dtype.size() as u32),
            ElementType::Other(ref name) => match name.as_str() {
                "int2" => (DType::I8, 2),
                "int4" => (DType::I8, 4),
                "uint2" => (DType::U8, 2),
                "uint4" => (DType::U8, 4),
                _ => return None,
            },
        };
        Some(Self { dtype, bits })
    }

    /// The integer in the low bits of `raw`.
    fn integer(self, raw: u64) -> i64 {
        let spare = 64 - self.bits;
        if self.dtype.is_unsigned() { (raw << spare >> spare) as i64 } else { (raw << spare) as i64 >> spare }
    }

    /// The number whose bit pattern is `raw`.
    pub fn scalar(self, raw: u64) -> Attribute {
        match self.dtype {
            DType::Bool => Attribute::Bool(raw != 0),
            DType::F16 => Attribute::Float(f16::from_bits(raw as u16).into()),
            DType::BF16 => Attribute::Float(bf16::from_bits(raw as u16).into()),
            DType::F32 => Attribute::Float(f32::from_bits(raw as u32).into()),
            DType::F64 => Attribute::Float(f64::from_bits(raw)),
            _ => Attribute::Int(self.integer(raw)),
        }
    }
}

/// Stands for a constant that has no [`Storage`].
pub(super) fn unreadable(element: &ElementType) -> Attribute {
    Attribute::Opaque(format!("a constant of type {element}"))
}

pub(super) fn fixed_shape(ty: &Type) -> Result<Vec<usize>> {
    let shape = ty.shape.as_ref().and_then(|shape| shape.iter().copied().collect());
    shape.ok_or_else(|| invalid!("a constant's type must state every size"))
}

/// Decodes little-endian elements, or a single one that fills the shape. Booleans may be packed eight to a byte.
pub(super) fn from_raw(ty: &Type, raw: Bytes) -> Result<Attribute> {
    let Some(storage) = Storage::of(&ty.element) else { return Ok(unreadable(&ty.element)) };
    let shape = fixed_shape(ty)?;
    let count = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size));
    let count = count.ok_or_else(|| invalid!("a constant of shape {shape:?} has too many elements"))?;
    let remade = |bytes: Vec<u8>| Bytes::new(bytes);
    let raw = match storage.bits {
        1 if raw.len() == count.div_ceil(8) && !matches!(*raw, [0 | 0xff]) && count > 1 => {
            remade((0..count).map(|index| raw[index / 8] >> (index % 8) & 1).collect())
        }
        1 => remade(raw.iter().map(|&byte| u8::from(byte != 0)).collect()),
        2..8 => remade(raw.iter().map(|&byte| storage.integer(byte.into()) as u8).collect()),
        _ => raw,
    };
    from_unpacked(storage.dtype, shape, raw)
}

/// As [`from_raw`], for elements that each take whole bytes.
pub(super) fn from_unpacked(dtype: DType, shape: Vec<usize>, raw: Bytes) -> Result<Attribute> {
    require!(!raw.is_empty() || shape.contains(&0), "a constant of shape {shape:?} has no elements");
    let stored: &[usize] = if raw.len() == dtype.size() { &[] } else { &shape };
    let data = Tensor::from_bytes(dtype, stored, raw)?;
    Ok(Attribute::Elements(Elements { shape, data }))
}
