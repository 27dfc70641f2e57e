//! Decodes the attributes, types and locations of the `vhlo` and `builtin` dialects.

use xconv_ir::{Bytes, DType, Quantization, Result, invalid, require};

use super::stream::Stream;
use super::tables::{Entry, look_up};
use super::{Reader, vhlo};
use crate::read::mlir::LOCATION_STEPS;
use crate::read::mlir::elements::{Storage, from_raw, unreadable};
use crate::read::mlir::types::AnyType;
use crate::read::source::{Attribute, Attributes};

impl<'a> Reader<'a> {
    /// Decodes an entry by its dialect and code. One that is stored as text has no code.
    fn decode<T>(
        &mut self,
        Entry { dialect, is_binary, mut data }: Entry<'a>,
        decode: impl FnOnce(&mut Self, (&'a str, Option<u64>), &mut Stream<'a>) -> Result<T>,
    ) -> Result<T> {
        self.limits.descend()?;
        self.limits.spend(data.rest().len())?;
        let code = if is_binary { Some(data.varint()?) } else { None };
        let decoded = decode(self, (dialect, code), &mut data)?;
        self.limits.ascend();
        Ok(decoded)
    }

    /// Reads an attribute's index, and decodes it.
    pub(super) fn attribute(&mut self, stream: &mut Stream<'a>) -> Result<Attribute> {
        let index = stream.index()?;
        // Equal weights are stored once, and stay shared.
        if let Some(elements) = self.constants.get(&index) {
            self.limits.spend(elements.shape.len())?;
            return Ok(Attribute::Elements(elements.clone()));
        }
        let attribute = self.decode(look_up(&self.tables.attributes, index, "attribute")?, Self::attribute_of_kind)?;
        if let Attribute::Elements(elements) = &attribute {
            self.constants.insert(index, elements.clone());
        }
        Ok(attribute)
    }

    fn attribute_of_kind(&mut self, kind: (&str, Option<u64>), data: &mut Stream<'a>) -> Result<Attribute> {
        Ok(match kind {
            ("vhlo", Some(1)) | ("builtin", Some(0)) => Attribute::List(data.list(|data| self.attribute(data))?),
            ("vhlo", Some(6)) | ("builtin", Some(1)) => Attribute::Dictionary(self.dictionary(data)?),
            ("vhlo", Some(14)) | ("builtin", Some(2 | 3)) => self.string(data)?,
            ("builtin", Some(4)) => Attribute::Function(self.text(data)?),
            ("vhlo", Some(17)) | ("builtin", Some(6)) => self.ty(data.index()?)?.into_attribute(),
            ("vhlo", Some(2)) => Attribute::Bool(data.varint()? != 0),
            ("builtin", Some(7)) => Attribute::Bool(true),
            ("vhlo", Some(8 | 9)) | ("builtin", Some(8 | 9)) => self.number(data)?,
            ("vhlo", Some(15)) | ("builtin", Some(18)) => {
                let ty = self.ty(data.index()?)?.into_type();
                from_raw(&ty, self.shared(data.blob()?))?
            }
            ("vhlo", Some(code)) if vhlo::cases(code).is_some() => {
                Attribute::Text(look_up(vhlo::cases(code).unwrap_or_default(), data.index()?, "case")?.to_owned())
            }
            (dialect, _) => Attribute::Opaque(format!("an attribute of the {dialect} dialect")),
        })
    }

    fn dictionary(&mut self, data: &mut Stream<'a>) -> Result<Attributes> {
        Ok(data.list(|data| Ok((self.text(data)?, self.attribute(data)?)))?.into_iter().collect())
    }

    fn string(&mut self, data: &mut Stream<'a>) -> Result<Attribute> {
        let bytes = look_up(&self.tables.strings, data.index()?, "string")?;
        self.limits.spend(bytes.len())?;
        Ok(match str::from_utf8(bytes) {
            Ok(text) => Attribute::Text(text.to_owned()),
            Err(_) => Attribute::Binary(Bytes::new(bytes.to_vec())),
        })
    }

    /// An attribute that must be a string.
    fn text(&mut self, data: &mut Stream<'a>) -> Result<String> {
        match self.attribute(data)? {
            Attribute::Text(text) => Ok(text),
            Attribute::Binary(bytes) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
            _ => Err(invalid!("a name before byte {} is not a string", data.offset())),
        }
    }

    /// A type, then the bits of an integer or a float.
    fn number(&mut self, data: &mut Stream<'a>) -> Result<Attribute> {
        let element = self.ty(data.index()?)?.into_type().element;
        Ok(match Storage::of(&element).filter(|storage| storage.dtype != DType::C64) {
            Some(storage) if storage.bits <= 8 => storage.scalar(data.byte()?.into()),
            Some(storage) => storage.scalar(data.signed()? as u64),
            None => unreadable(&element),
        })
    }

    fn shared(&self, part: Stream<'a>) -> Bytes {
        self.file.window(part.offset(), part.rest().len()).expect("a stream lies within its file")
    }

    pub(super) fn ty(&mut self, index: usize) -> Result<AnyType> {
        self.decode(look_up(&self.tables.types, index, "type")?, Self::type_of_kind)
    }

    fn type_of_kind(&mut self, kind: (&str, Option<u64>), data: &mut Stream<'a>) -> Result<AnyType> {
        let scalar = |name: &str| Ok(AnyType::scalar(name).unwrap_or_else(|| AnyType::other(name)));
        match kind {
            ("vhlo", Some(1)) | ("builtin", Some(9)) => Ok(AnyType::complex(&self.ty(data.index()?)?)),
            ("vhlo", Some(20)) | ("builtin", Some(13)) => self.ranked_tensor(data),
            ("vhlo", Some(21)) | ("builtin", Some(14)) => {
                let _bounds = data.index()?;
                self.ranked_tensor(data)
            }
            ("vhlo", Some(25)) | ("builtin", Some(18)) => self.ty(data.index()?)?.tensor(None),
            ("vhlo", Some(24)) => self.uniform(data, false),
            ("vhlo", Some(30)) => self.uniform(data, true),
            ("vhlo", Some(22)) => Ok(AnyType::other("token")),
            ("vhlo", Some(23)) | ("builtin", Some(15)) => Ok(AnyType::other("tuple")),
            ("vhlo", Some(code)) => {
                scalar(vhlo::SCALAR_TYPES.iter().find(|(known, _)| *known == code).map_or("vhlo type", |row| row.1))
            }
            ("builtin", Some(0)) => {
                let width_and_sign = data.varint()?;
                scalar(&format!("{}{}", if width_and_sign & 3 == 2 { "ui" } else { "i" }, width_and_sign >> 2))
            }
            ("builtin", Some(1)) => scalar("index"),
            ("builtin", Some(code @ 3..=6)) => scalar(["bf16", "f16", "f32", "f64"][code as usize - 3]),
            (dialect, _) => Ok(AnyType::other(&format!("{dialect} type"))),
        }
    }

    /// A negative size is open.
    fn ranked_tensor(&mut self, data: &mut Stream<'a>) -> Result<AnyType> {
        let shape = data.list(|data| Ok(usize::try_from(data.signed()?).ok()))?;
        self.ty(data.index()?)?.tensor(Some(shape))
    }

    fn uniform(&mut self, data: &mut Stream<'a>, per_axis: bool) -> Result<AnyType> {
        let signed = data.varint()? & 1 == 1;
        let storage = Storage::of(&self.ty(data.index()?)?.into_type().element);
        let bits = storage.filter(|storage| storage.dtype.is_integer()).map_or(0, |storage| storage.bits);
        let _expressed = data.index()?;
        let scale = |data: &mut Stream| Ok(f64::from_bits(data.signed()? as u64) as f32);
        let (quantization, range);
        if per_axis {
            let axis = data.index()?;
            range = [data.signed()?, data.signed()?];
            quantization = Quantization { scales: data.list(scale)?, zero_points: data.list(Stream::signed)?, axis };
        } else {
            quantization = Quantization::per_tensor(scale(data)?, data.signed()?);
            range = [data.signed()?, data.signed()?];
        }
        AnyType::uniform(signed, bits, Some(range), quantization)
    }

    /// The name that the framework gave an operation, or else the line that made it.
    pub(super) fn location(&mut self, mut index: usize) -> Result<Option<String>> {
        for _ in 0..LOCATION_STEPS {
            let Entry { dialect, is_binary, mut data } = look_up(&self.tables.attributes, index, "location")?;
            require!(dialect == "builtin" || !is_binary, "attribute {index} is not a location");
            index = match if is_binary { data.varint()? } else { 0 } {
                // A call site begins with the callee, and a fusion with a count.
                10 => data.index()?,
                12 | 13 if data.index()? > 0 => data.index()?,
                11 => return Ok(Some(format!("{}:{}", self.text(&mut data)?, data.varint()?))),
                14 => return Ok(Some(self.text(&mut data)?).filter(|name| !name.is_empty())),
                _ => break,
            };
        }
        Ok(None)
    }
}
