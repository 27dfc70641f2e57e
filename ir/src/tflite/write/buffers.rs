//! Constant data. It never enters the flatbuffer builder: the header points past its own end, where the data is
//! streamed from wherever it already lives.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::io::{self, Write};

use flatbuffers::WIPOffset;

use super::Builder;
use crate::Bytes;
use crate::tflite::schema::Buffer;

/// Runtimes use constants in place, with aligned vector loads.
const ALIGNMENT: u64 = 16;

/// A flatbuffer vector starts with its length.
const PREFIX: u64 = size_of::<u32>() as u64;

/// Orders data by content. Comparing stops at the first difference, where hashing would read every weight.
#[derive(Debug)]
struct Content(Bytes);

impl Ord for Content {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.0.len(), &*self.0).cmp(&(other.0.len(), &*other.0))
    }
}

impl PartialOrd for Content {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Content {
    fn eq(&self, other: &Self) -> bool {
        *self.0 == *other.0
    }
}

impl Eq for Content {}

/// The distinct constants of a file, with their indices. Buffer 0 is the empty one of all computed tensors.
#[derive(Default)]
pub(super) struct Buffers(BTreeMap<Content, u32>);

impl Buffers {
    pub fn add(&mut self, data: &Bytes) -> u32 {
        let next = self.0.len() as u32 + 1;
        *self.0.entry(Content(data.clone())).or_insert(next)
    }

    /// Builds the buffer tables, with blanks for the positions that depend on the finished header's size.
    ///
    /// The data goes smallest first, so that in a file past the limit, shapes and axes stay inside the flatbuffer.
    pub fn describe(self, builder: &mut Builder, flatbuffer_limit: u64) -> (Vec<WIPOffset<Buffer<'static>>>, Layout) {
        const TABLE_BOUND: u64 = 64;
        let mut end_bound = builder.unfinished_data().len() as u64 + TABLE_BOUND * (self.0.len() as u64 + 4);
        let mut tables = vec![Buffer::create(builder, &Default::default()); self.0.len() + 1];
        let mut blanks = Vec::new();
        for (Content(data), index) in self.0 {
            end_bound += PREFIX + ALIGNMENT + data.len() as u64;
            let is_inside = end_bound < flatbuffer_limit || data.is_empty();
            let table = builder.start_table();
            if is_inside {
                builder.push_slot_always(Buffer::VT_DATA, 0u32);
            } else {
                builder.push_slot_always(Buffer::VT_SIZE, data.len() as u64);
                builder.push_slot_always(Buffer::VT_OFFSET, 0u64);
            }
            blanks.push(Blank { from_end: builder.unfinished_data().len(), is_inside, data });
            tables[index as usize] = WIPOffset::new(builder.end_table(table).value());
        }
        (tables, Layout(blanks))
    }
}

struct Blank {
    /// Where the field is, counted back from the end of the header.
    from_end: usize,
    /// Whether it is a flatbuffer's relative offset, and not a position in the file.
    is_inside: bool,
    data: Bytes,
}

pub(super) struct Layout(Vec<Blank>);

impl Layout {
    /// Places the data after the finished header, and fills in the header's blanks.
    pub fn place(self, header: &mut [u8]) -> Vec<Chunk> {
        let mut end = header.len() as u64;
        let place = |Blank { from_end, is_inside, data }| {
            let chunk = Chunk { start: (end + PREFIX).next_multiple_of(ALIGNMENT), data };
            end = chunk.end();
            let field = header.len() - from_end;
            if is_inside {
                let distance = (chunk.start - PREFIX - field as u64) as u32;
                header[field..][..4].copy_from_slice(&distance.to_le_bytes());
            } else {
                header[field..][..8].copy_from_slice(&chunk.start.to_le_bytes());
            }
            chunk
        };
        self.0.into_iter().map(place).collect()
    }
}

/// One constant, at its position in the file.
#[derive(Debug, Clone)]
pub(super) struct Chunk {
    start: u64,
    data: Bytes,
}

impl Chunk {
    pub fn end(&self) -> u64 {
        self.start + self.data.len() as u64
    }

    pub fn detach(&mut self) {
        self.data = Bytes::new(self.data.to_vec());
    }

    /// Continues a file of `position` bytes, and returns its new size.
    pub fn write_after(&self, position: u64, out: &mut impl Write) -> io::Result<u64> {
        out.write_all(&[0; ALIGNMENT as usize][..(self.start - PREFIX - position) as usize])?;
        out.write_all(&(self.data.len() as u32).to_le_bytes())?;
        out.write_all(&self.data)?;
        Ok(self.end())
    }
}
