//! The left operand of a product. Its rows may overlap and have gaps, so a convolution needs no copy of its patches.

use std::ops::Range;

use crate::simd::offsets::Offsets;

/// The most rows whose sums wait in the first-level cache until the layer takes them.
pub(in crate::simd) const BLOCK_ROWS: usize = 48;

/// A band of rows, or a block of one.
#[derive(Clone, Copy)]
pub(in crate::simd) struct Rows<'a> {
    /// [Staged](super::MicroKernel::stage) activations.
    bytes: &'a [u8],
    /// Where each row starts in `bytes`.
    starts: &'a [u32],
    /// Where each step starts in a row.
    steps: &'a [u32],
    /// So many bytes can be read at any step of any row.
    readable: usize,
    /// The index of the first row in its band, and the rows of that band.
    pub first: usize,
    pub band: usize,
    /// What [`gather`](super::MicroKernel::gather) made of the band, if anything.
    pub gathered: &'a [u8],
}

impl<'a> Rows<'a> {
    /// A band of the rows that `range` picks from `starts`.
    pub fn new(bytes: &'a [u8], starts: &'a Offsets, range: Range<usize>, steps: &'a Offsets) -> Self {
        let readable = bytes.len().saturating_sub(starts.greatest() + steps.greatest());
        let band = range.len();
        Self { bytes, starts: &starts[range], steps, readable, first: 0, band, gathered: &[] }
    }

    /// Cuts a band into blocks that fill whole tiles: of 16 rows if it is gathered, and else of 6. The wider a
    /// `strip` is, the fewer rows of sums the cache holds.
    pub fn blocks(self, strip: usize) -> impl Iterator<Item = Self> {
        let size = match (self.gathered, strip) {
            ([], ..=32) => BLOCK_ROWS,
            ([], _) => BLOCK_ROWS / 2,
            _ => 32,
        };
        self.starts.chunks(size).enumerate().map(move |(index, starts)| Self {
            starts,
            first: self.first + index * size,
            ..self
        })
    }

    /// What is left of a band without its first `count` rows.
    pub fn after(self, count: usize) -> Self {
        Self { starts: &self.starts[count..], first: self.first + count, ..self }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.starts.len()
    }

    /// The rows of a block, if its band starts at `top`.
    pub fn range(&self, top: usize) -> Range<usize> {
        top + self.first..top + self.first + self.len()
    }

    #[inline(always)]
    pub fn steps(&self) -> &'a [u32] {
        self.steps
    }

    #[cfg(any(target_arch = "x86_64", test))]
    #[inline(always)]
    pub fn row(&self, row: usize) -> &'a [u8] {
        &self.bytes[self.starts[row] as usize..]
    }

    /// Where the rows of a tile start. At each of [`Self::steps`] from there, `step_bytes` can be read.
    #[inline(always)]
    pub fn pointers<const ROWS: usize>(&self, first: usize, step_bytes: usize) -> [*const u8; ROWS] {
        assert!(step_bytes <= self.readable);
        let starts: &[u32; ROWS] = self.starts[first..].first_chunk().expect("a tile lies among the rows");
        starts.map(|start| self.bytes.as_ptr().wrapping_add(start as usize))
    }
}
