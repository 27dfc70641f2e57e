//! The sorted table that indexes a checkpoint, in LevelDB's format.

use std::borrow::Cow;
use std::collections::HashMap;

use prost::encoding::decode_varint;
use xconv_ir::{Result, invalid, require};

pub(super) const MAGIC: u64 = 0xdb47_7524_8b80_fb57;
pub(super) const FOOTER_BYTES: usize = 48;

/// The most that the keys, values and decompressed blocks of one index may come to.
const MAX_BYTES: usize = 1 << 28;

pub(super) type Table = HashMap<Vec<u8>, Vec<u8>>;

/// CRC-32C, rotated and offset as LevelDB and TensorFlow store it.
fn checksum(data: &[u8]) -> u32 {
    crc32c::crc32c(data).rotate_right(15).wrapping_add(0xa282_ead8)
}

/// A fuzzer would never get past a checksum.
pub(super) fn is_intact(data: &[u8], stored: u32) -> bool {
    cfg!(fuzzing) || checksum(data) == stored
}

pub(super) fn read(file: &[u8]) -> Result<Table> {
    let footer = file.last_chunk::<FOOTER_BYTES>().filter(|footer| footer.ends_with(&MAGIC.to_le_bytes()));
    let mut footer = &footer.ok_or_else(|| invalid!("cut short, or not a checkpoint index"))?[..];
    let mut reader = Reader { file, budget: MAX_BYTES };
    // The first handle is that of a block of filters, which checkpoints leave empty.
    handle(&mut footer)?;
    let mut table = Table::new();
    for (_, block) in reader.block(handle(&mut footer)?)? {
        table.extend(reader.block(handle(&mut &block[..])?)?);
    }
    Ok(table)
}

fn damaged() -> xconv_ir::Error {
    invalid!("a block of the index is damaged")
}

fn number(data: &mut &[u8]) -> Result<usize> {
    decode_varint(data).ok().and_then(|value| value.try_into().ok()).ok_or_else(damaged)
}

/// The offset and size of a block.
fn handle(data: &mut &[u8]) -> Result<(usize, usize)> {
    Ok((number(data)?, number(data)?))
}

struct Reader<'a> {
    file: &'a [u8],
    budget: usize,
}

impl<'a> Reader<'a> {
    fn spend(&mut self, bytes: usize) -> Result<()> {
        require!(bytes <= self.budget, "the index is over the limit of 256 MiB");
        self.budget -= bytes;
        Ok(())
    }

    /// A block is followed by its compression method and by the checksum of both.
    fn contents(&mut self, (offset, size): (usize, usize)) -> Result<Cow<'a, [u8]>> {
        let rest = self.file.get(offset..).ok_or_else(damaged)?;
        let (checked, rest) = rest.split_at_checked(size.saturating_add(1)).ok_or_else(damaged)?;
        let stored = rest.first_chunk().ok_or_else(damaged)?;
        require!(is_intact(checked, u32::from_le_bytes(*stored)), "a block of the index fails its checksum");
        self.spend(size)?;
        let stored = &checked[..size];
        match checked[size] {
            0 => Ok(Cow::Borrowed(stored)),
            1 => {
                self.spend(snap::raw::decompress_len(stored).map_err(|_| damaged())?)?;
                snap::raw::Decoder::new().decompress_vec(stored).map(Cow::Owned).map_err(|_| damaged())
            }
            method => Err(invalid!("the index uses the unknown compression method {method}")),
        }
    }

    /// Each key shares a prefix with the one before. The block ends with counted offsets that only a search needs.
    fn block(&mut self, handle: (usize, usize)) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        const ENTRY_OVERHEAD: usize = size_of::<(Vec<u8>, Vec<u8>)>();
        let contents = self.contents(handle)?;
        let (body, count) = contents.split_last_chunk().ok_or_else(damaged)?;
        let end = body.len().checked_sub((u32::from_le_bytes(*count) as usize).saturating_mul(4));
        let mut data = &body[..end.ok_or_else(damaged)?];
        let (mut entries, mut key) = (Vec::new(), Vec::new());
        while !data.is_empty() {
            let (shared, added, length) = (number(&mut data)?, number(&mut data)?, number(&mut data)?);
            if shared > key.len() {
                return Err(damaged());
            }
            key.truncate(shared);
            key.extend_from_slice(data.split_off(..added).ok_or_else(damaged)?);
            let value = data.split_off(..length).ok_or_else(damaged)?;
            self.spend(key.len() + value.len() + ENTRY_OVERHEAD)?;
            entries.push((key.clone(), value.to_vec()));
        }
        Ok(entries)
    }
}
