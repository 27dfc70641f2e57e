//! Element types, and tensors in each of the ways that a file stores them.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

use xconv_ir::{Bytes, DType, Result, Tensor, invalid, require};

use super::proto;
use crate::files;
use crate::read::source::{ElementType, Type};

const UINT4: i32 = 21;
const INT4: i32 = 22;
const EXTERNAL: i32 = 1;

/// The type that ONNX numbers `code`.
pub(crate) fn element_type(code: i64) -> ElementType {
    let other = |name: &str| ElementType::Other(name.to_owned());
    ElementType::Plain(match code {
        1 => DType::F32,
        2 => DType::U8,
        3 => DType::I8,
        4 => DType::U16,
        5 => DType::I16,
        6 => DType::I32,
        7 => DType::I64,
        9 => DType::Bool,
        10 => DType::F16,
        11 => DType::F64,
        12 => DType::U32,
        13 => DType::U64,
        16 => DType::BF16,
        8 => return other("string"),
        14 | 15 => return other("complex"),
        17..=20 | 24 => return other("float8"),
        21 => return other("uint4"),
        22 => return other("int4"),
        23 => return other("float4"),
        _ => return other(&format!("number {code}")),
    })
}

pub(super) fn declared_type(declaration: &proto::Declaration) -> Option<Type> {
    let Some(tensor) = &declaration.r#type.as_ref()?.tensor else {
        return Some(Type { element: ElementType::Other("sequence, map or optional".into()), shape: None });
    };
    // Some exporters write an open size as -1.
    let size = |size: &proto::Size| usize::try_from(size.fixed?).ok();
    let shape = tensor.shape.as_ref().map(|shape| shape.sizes.iter().map(size).collect());
    Some(Type { element: element_type(tensor.element().into()), shape })
}

/// The model's file, and those beside it that hold weights.
pub(super) struct Storage {
    model: Bytes,
    path: PathBuf,
    files: HashMap<String, Bytes>,
}

impl Storage {
    pub fn new(path: &Path, model: Bytes) -> Self {
        Self { model, path: path.to_owned(), files: HashMap::new() }
    }

    /// Those that have been read so far.
    pub fn weight_files(&self) -> Vec<PathBuf> {
        self.files.keys().map(|name| self.path.with_file_name(name)).collect()
    }

    /// The data, unless the core graph lacks its type.
    pub fn tensor(&mut self, stored: &proto::Tensor) -> Result<Option<Tensor>> {
        let ElementType::Plain(dtype) = element_type(stored.element().into()) else { return Ok(None) };
        let data = self.bytes(stored, dtype)?;
        Tensor::from_bytes(dtype, &shape(stored)?, data).map(Some)
    }

    /// A tensor of 4-bit integers, with a byte for each.
    pub fn widened(&mut self, stored: &proto::Tensor) -> Result<Option<Tensor>> {
        if !matches!(stored.element(), UINT4 | INT4) {
            return Ok(None);
        }
        let shape = shape(stored)?;
        let count = Tensor::allowed_len(DType::I8, &shape)?;
        let packed = self.bytes(stored, DType::U8)?;
        require!(packed.len() == count.div_ceil(2), "{} bytes do not fill a 4-bit {shape:?} tensor", packed.len());
        let nibbles = packed.iter().flat_map(|byte| [byte & 15, byte >> 4]).take(count);
        Ok(Some(match stored.element() {
            UINT4 => Tensor::new(&shape, nibbles.collect()),
            _ => Tensor::new(&shape, nibbles.map(|nibble| (nibble << 4) as i8 >> 4).collect()),
        }))
    }

    fn bytes(&mut self, stored: &proto::Tensor, dtype: DType) -> Result<Bytes> {
        if stored.place() == EXTERNAL {
            return self.external(stored);
        }
        if let Some(raw) = stored.raw.as_ref().filter(|raw| !raw.is_empty()) {
            // As a window on the map, its pages can be given back once they are read.
            let offset = raw.as_ptr().addr().wrapping_sub(self.model.as_ptr().addr());
            return Ok(self.model.window(offset, raw.len()).unwrap_or_else(|| Bytes::new(raw.clone())));
        }
        let listed = match dtype {
            DType::F32 => Tensor::vector(stored.floats.clone()),
            DType::F64 => Tensor::vector(stored.doubles.clone()),
            DType::I64 => Tensor::vector(stored.longs.clone()),
            DType::U32 | DType::U64 => Tensor::vector(stored.unsigned.clone()).cast(dtype),
            // The words hold their bits.
            DType::F16 | DType::BF16 => Tensor::vector(stored.words.clone()).cast(DType::U16),
            _ => Tensor::vector(stored.words.clone()).cast(dtype),
        };
        Ok(listed.bytes().clone())
    }

    fn external(&mut self, stored: &proto::Tensor) -> Result<Bytes> {
        let field = |key: &str| stored.external.iter().find(|pair| pair.key() == key).map(proto::Pair::value);
        let number = |key: &str| {
            let parsed = |text: &str| text.parse::<usize>().map_err(|_| invalid!("its {key} cannot be {text}"));
            field(key).map(parsed).transpose()
        };
        let name = field("location").ok_or_else(|| invalid!("it names no file for its data"))?;
        if !self.files.contains_key(name) {
            let mapped = files::map(&self.path_inside(name)?).map_err(|error| invalid!("{error}"))?;
            self.files.insert(name.to_owned(), mapped);
        }
        let file = &self.files[name];
        let offset = number("offset")?.unwrap_or(0);
        let length = number("length")?.unwrap_or(file.len().saturating_sub(offset));
        file.window(offset, length).ok_or_else(|| invalid!("{name} is cut short: it has only {} bytes", file.len()))
    }

    /// A model must not be able to copy any other file of its user's into the result, by name or through a link.
    fn path_inside(&self, name: &str) -> Result<PathBuf> {
        let outside = || invalid!("its data is in {name}, which lies outside the model's folder");
        if !Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(outside());
        }
        let unreadable = |cause| invalid!("its data is in {name}, which must lie beside the model: {cause}");
        let named = std::path::absolute(&self.path).map_err(unreadable)?;
        let path = named.with_file_name(name).canonicalize().map_err(unreadable)?;
        // A download cache links the model and its weights into one folder elsewhere.
        let folders = [named.with_file_name("."), named.canonicalize().map_err(unreadable)?.with_file_name(".")];
        if !folders.iter().any(|folder| folder.canonicalize().is_ok_and(|folder| path.starts_with(folder))) {
            return Err(invalid!("{}; put the file itself in place of the link", outside()));
        }
        require!(path.is_file(), "its data is in {name}, which is not a regular file");
        Ok(path)
    }
}

fn shape(stored: &proto::Tensor) -> Result<Vec<usize>> {
    let sizes = stored.sizes.iter().map(|&size| usize::try_from(size));
    sizes.collect::<Result<_, _>>().map_err(|_| invalid!("its shape cannot be {:?}", stored.sizes))
}
