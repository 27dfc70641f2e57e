//! Writes `.npz` files.

use std::io::{self, Write};
use std::path::Path;

use npyz::{WriteOptions, WriterBuilder};
use xconv_ir::{DType, Tensor};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::type_codes::TYPE_CODES;
use crate::{Result, files};

/// Writes what `numpy.savez` would, whole or not at all. NumPy has no bfloat16, so that becomes float32.
pub fn write_npz(path: &Path, arrays: &[(String, Tensor)]) -> Result<()> {
    files::replace(path, |file| {
        let mut archive = ZipWriter::new(file);
        let options = SimpleFileOptions::DEFAULT.compression_method(CompressionMethod::Stored).large_file(true);
        for (name, tensor) in arrays {
            archive.start_file(format!("{name}.npy"), options)?;
            write_npy(&mut archive, tensor)?;
        }
        Ok(archive.finish().map(drop)?)
    })
}

pub(super) fn write_npy(writer: &mut impl Write, tensor: &Tensor) -> io::Result<()> {
    let Some((_, code)) = TYPE_CODES.iter().find(|(dtype, _)| *dtype == tensor.dtype()) else {
        return write_npy(writer, &tensor.cast(DType::F32));
    };
    let shape: Vec<u64> = tensor.shape().iter().map(|&size| size as u64).collect();
    let dtype = npyz::DType::Plain(code.parse().map_err(io::Error::other)?);
    WriteOptions::new_header_only()
        .dtype(dtype)
        .shape(&shape)
        .writer(writer)
        .write_header_only()?
        .write_all(tensor.bytes())
}
