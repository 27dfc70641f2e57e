//! TensorFlow's checkpoints: an index, and shards that hold the tensors' bytes.

mod slice;
mod table;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};

use prost::Message;
use xconv_ir::{Bytes, DType, Tensor};

use self::slice::Bounds;
use super::proto::{BundleEntry, BundleHeader};
use super::types;
use crate::{Error, Result, files};

pub(super) struct Checkpoint {
    prefix: PathBuf,
    index: table::Table,
    shard_count: i32,
    shards: HashMap<i32, Bytes>,
}

fn with_suffix(prefix: &Path, suffix: &str) -> PathBuf {
    let mut name = prefix.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn map(path: &Path) -> Result<Bytes> {
    let content = files::map(path)?;
    if content.starts_with(b"version https://git-lfs") {
        return Err(Error::file(path, "this is a Git LFS pointer, not the weights; run `git lfs pull`"));
    }
    Ok(content)
}

impl Checkpoint {
    /// Opens `prefix.index`. A shard is opened when a tensor in it is read.
    pub fn open(prefix: &Path) -> Result<Self> {
        let path = with_suffix(prefix, ".index");
        let index = table::read(&map(&path)?).map_err(|cause| Error::file(&path, cause))?;
        let header = index.get(&b""[..]).and_then(|encoded| BundleHeader::decode(&encoded[..]).ok());
        let header = header.ok_or_else(|| Error::file(&path, "the index has no header"))?;
        if header.endianness != 0 {
            return Err(Error::file(&path, "the checkpoint is big-endian; save it again on a little-endian machine"));
        }
        Ok(Self { prefix: prefix.to_owned(), index, shard_count: header.num_shards, shards: HashMap::new() })
    }

    /// The `part` of a tensor, spelled as in a restore operator, or `None` if its elements are not numbers.
    pub fn read(&mut self, key: &str, part: &str) -> Result<Option<Tensor>> {
        self.assemble(key, part).map_err(|error| match error {
            Error::Graph(cause) => Error::file(&with_suffix(&self.prefix, ".index"), cause.at(format_args!("'{key}'"))),
            other => other,
        })
    }

    fn assemble(&mut self, key: &str, part: &str) -> Result<Option<Tensor>> {
        let entry = self.entry(key.as_bytes())?;
        let Some(dtype) = types::storage(entry.dtype) else { return Ok(None) };
        let shape = types::fixed_shape(entry.shape.as_ref())?;
        let wanted = slice::parse(part, &shape)?;
        Tensor::allowed_len(dtype, &slice::sizes(&wanted))?;
        let mut pieces = Vec::new();
        if entry.slices.is_empty() {
            pieces.push((slice::parse("", &shape)?, self.stored(key, &entry, dtype, &shape)?));
        }
        for listed in &entry.slices {
            let bounds = slice::bounds(listed, &shape)?;
            if !slice::sizes(&slice::overlap(&bounds, &wanted)).contains(&0) {
                let piece = self.stored(key, &self.entry(&slice::key(key, listed))?, dtype, &slice::sizes(&bounds))?;
                pieces.push((bounds, piece));
            }
        }
        join(dtype, &wanted, &pieces).map(Some)
    }

    fn entry(&self, key: &[u8]) -> xconv_ir::Result<BundleEntry> {
        let encoded = self.index.get(key);
        let encoded = encoded.ok_or_else(|| xconv_ir::invalid!("the checkpoint lacks it; is it another model's?"))?;
        BundleEntry::decode(&encoded[..]).map_err(|cause| xconv_ir::invalid!("its entry is damaged ({cause})"))
    }

    fn stored(&mut self, key: &str, entry: &BundleEntry, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let path = with_suffix(&self.prefix, &format!(".data-{:05}-of-{:05}", entry.shard_id, self.shard_count));
        let shard = match self.shards.entry(entry.shard_id) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(closed) => closed.insert(map(&path)?),
        };
        let Some(data) = shard.window(entry.offset as usize, entry.size as usize) else {
            let (length, end) = (shard.len(), entry.offset.saturating_add(entry.size));
            return Err(Error::file(&path, format!("cut short: it has {length} bytes, and '{key}' ends at {end}")));
        };
        if !table::is_intact(&data, entry.crc32c) {
            return Err(Error::file(&path, format!("damaged: '{key}' fails its checksum")));
        }
        Ok(Tensor::from_bytes(dtype, shape, data)?)
    }
}

fn join(dtype: DType, wanted: &Bounds, pieces: &[(Bounds, Tensor)]) -> Result<Tensor> {
    if let Some((_, exact)) = pieces.iter().find(|(bounds, _)| bounds == wanted) {
        return Ok(exact.clone());
    }
    let count = |bounds: &Bounds| slice::sizes(bounds).iter().product::<usize>();
    let covered: usize = pieces.iter().map(|(bounds, _)| count(&slice::overlap(bounds, wanted))).sum();
    xconv_ir::require!(covered == count(wanted), "its slices do not make up the tensor");
    let mut data = vec![0; covered * dtype.size()];
    for (bounds, piece) in pieces {
        slice::copy_overlap((bounds, piece.bytes()), (wanted, &mut data), dtype.size());
    }
    Ok(Tensor::from_bytes(dtype, &slice::sizes(wanted), Bytes::new(data))?)
}
