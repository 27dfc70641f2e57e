//! Constant tensors: nested lists, hexadecimal strings and resources.

use half::{bf16, f16};
use xconv_ir::{Bytes, DType, Result, invalid};

use super::scanner::hex_byte;
use super::{At, Failure, Parsed, Parser};
use crate::read::mlir::elements::{Storage, fixed_shape, from_raw, from_unpacked, unreadable};
use crate::read::source::{Attribute, Type};

/// A resource begins with its alignment.
const RESOURCE_HEADER: usize = 4;

/// The bit pattern of a number or a boolean. A float in hexadecimal states its bits.
pub(super) fn literal_bits(literal: &str, Storage { dtype, bits }: Storage) -> Result<u64> {
    let integer = |value: i128| {
        // A signless integer may be written as unsigned.
        let least = if dtype.is_unsigned() { 0 } else { -(1 << (bits - 1)) };
        (least..1 << bits).contains(&value).then_some(value as u64 & u64::MAX >> (64 - bits))
    };
    let float = |value: f64| match dtype {
        DType::F16 => f16::from_f64(value).to_bits().into(),
        DType::BF16 => bf16::from_f64(value).to_bits().into(),
        DType::F32 => (value as f32).to_bits().into(),
        _ => value.to_bits(),
    };
    let parsed = match (literal, literal.strip_prefix("0x")) {
        ("true" | "false", _) => (dtype == DType::Bool).then_some(u64::from(literal == "true")),
        (_, Some(digits)) => i128::from_str_radix(digits, 16).ok().and_then(integer),
        _ if dtype.is_float() => literal.parse().ok().map(float),
        _ => literal.parse().ok().and_then(integer),
    };
    parsed.ok_or_else(|| invalid!("`{literal}` is not a value of type {dtype}"))
}

impl<'a> Parser<'a> {
    /// A number, `true` or `false`.
    pub(super) fn literal(&mut self) -> Parsed<&'a str> {
        self.word().map_or_else(|| self.number(), Ok)
    }

    /// `<elements> : type`. The type says how to read the elements, so it is read first.
    pub(super) fn dense(&mut self) -> Parsed<(Attribute, Type)> {
        let start = self.here();
        self.skip_brackets()?;
        self.expect(":")?;
        let ty = self.value_type()?;
        let Some(storage) = Storage::of(&ty.element) else { return Ok((unreadable(&ty.element), ty)) };
        let shape = fixed_shape(&ty).at(start)?;
        let value = self.visit(start, |parser| {
            parser.expect("<")?;
            let mut raw = Vec::new();
            let value = match parser.peek() {
                Some(b'"') => from_raw(&ty, parser.hexadecimal(0)?),
                Some(b'>') => from_unpacked(storage.dtype, shape, Bytes::new(raw)),
                first => {
                    parser.elements(if first == Some(b'[') { &shape } else { &[] }, storage, &mut raw)?;
                    from_unpacked(storage.dtype, shape, Bytes::new(raw))
                }
            };
            parser.expect(">")?;
            value.at(start)
        })?;
        Ok((value, ty))
    }

    /// `<name> : type`
    pub(super) fn dense_resource(&mut self) -> Parsed<(Attribute, Type)> {
        self.expect("<")?;
        let start = self.here();
        let name = self.key()?;
        self.expect(">")?;
        self.expect(":")?;
        let ty = self.value_type()?;
        let Some(&offset) = self.definitions.resources.get(&name) else {
            let cause = format!("the file lacks the data of `{name}`; print the module without eliding constants");
            return Err(Failure::new(start, cause));
        };
        let raw = self.visit(offset, |parser| parser.hexadecimal(RESOURCE_HEADER))?;
        Ok((from_raw(&ty, raw).at(start)?, ty))
    }

    /// The bytes of `"0x..."` that follow the first `skipped`.
    fn hexadecimal(&mut self, skipped: usize) -> Parsed<Bytes> {
        let start = self.here();
        let digits = self.raw_string()?.strip_prefix("0x").and_then(|digits| digits.as_bytes().get(2 * skipped..));
        let bytes: Option<Vec<u8>> = match digits.map(<[u8]>::as_chunks) {
            Some((pairs, [])) => pairs.iter().map(|&[high, low]| hex_byte(high, low)).collect(),
            _ => None,
        };
        bytes.map(Bytes::new).ok_or_else(|| Failure::new(start, "expected `0x` and pairs of hexadecimal digits"))
    }

    fn elements(&mut self, shape: &[usize], storage: Storage, raw: &mut Vec<u8>) -> Parsed<()> {
        let start = self.here();
        let (size, found) = match shape {
            [] if storage.dtype == DType::C64 => {
                let part = Storage { dtype: DType::F32, bits: 32 };
                (2, self.list("()", |parser| parser.elements(&[], part, raw))?.len())
            }
            [] => {
                let bits = literal_bits(self.literal()?, storage).at(start)?;
                let widened = if let Attribute::Int(value) = storage.scalar(bits) { value as u64 } else { bits };
                raw.extend_from_slice(&widened.to_le_bytes()[..storage.dtype.size()]);
                return Ok(());
            }
            [size, inner @ ..] => {
                (*size, self.nested(|parser| parser.list("[]", |parser| parser.elements(inner, storage, raw)))?.len())
            }
        };
        if found != size {
            return Err(Failure::new(start, format!("the list has {found} elements, but its type calls for {size}")));
        }
        Ok(())
    }
}
