//! What becomes of a product's sums.
//!
//! Any layer can take them from memory, a [`Block`] at a time. Where a row has few terms, that costs as much as the
//! product. So the two cheapest ways to scale them are also done on a tile that is still in its registers.

use bytemuck::{cast, cast_slice, cast_slice_mut};

use super::{Block, PerColumn};
use crate::reference::quantized::Affine;
use crate::reference::quantized::hybrid::Grid;
use crate::simd::prefetch;
use crate::simd::vector::floats::FloatSimd;
use crate::simd::vector::{Clamp, quad, unroll};
use crate::threads::Tile;

/// A layer's side of a product.
pub(in crate::simd) trait Sink {
    fn take(&mut self, block: Block<'_>);

    /// How a micro-kernel may finish rows of a strip by itself. The rest come to [`Self::take`].
    fn fused(&mut self, _strip: usize) -> Option<Fused<'_>> {
        None
    }
}

impl<F: FnMut(Block<'_>)> Sink for F {
    fn take(&mut self, block: Block<'_>) {
        self(block);
    }
}

pub(in crate::simd) enum Fused<'a> {
    Bytes(ToBytes<'a>),
    Reals(ToReals<'a>),
}

impl Fused<'_> {
    /// Asks for its constants, so that they arrive while the first rows are multiplied.
    pub(super) fn prefetch(&self) {
        match self {
            Self::Bytes(ToBytes { factors, .. }) => prefetch::whole(*factors),
            Self::Reals(ToReals { totals, scales, biases, .. }) => {
                prefetch::whole(*totals);
                prefetch::whole(*scales);
                prefetch::whole(*biases);
            }
        }
    }
}

/// Where a tile of sums lies.
#[derive(Clone, Copy)]
pub(super) struct Place {
    /// Its first row in the band.
    pub row: usize,
    /// Its first vector in the strip.
    pub vector: usize,
    /// Its first column in the task's tile, and how many it has. They reach into its last vector.
    pub left: usize,
    pub columns: usize,
}

pub(super) trait Finish {
    fn tile<S: FloatSimd, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        s: S,
        place: Place,
        sums: [[S::Vector; VECTORS]; ROWS],
    );
}

/// The sums of a [`Block`], whose rows are four vectors apart.
impl Finish for [i32] {
    #[inline(always)]
    fn tile<S: FloatSimd, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        _: S,
        place: Place,
        sums: [[S::Vector; VECTORS]; ROWS],
    ) {
        let kept = &mut cast_slice_mut(self)[4 * place.row + place.vector..][..4 * (ROWS - 1) + VECTORS];
        unroll!(for row in 0..ROWS {
            unroll!(for vector in 0..VECTORS {
                kept[4 * row + vector] = sums[row][vector];
            });
        });
    }
}

/// The fast rounding to int8.
pub(in crate::simd) struct ToBytes<'a> {
    pub factors: &'a PerColumn<f32>,
    pub out: Affine,
    pub output: Tile<'a, u8>,
}

impl Finish for ToBytes<'_> {
    #[inline(always)]
    fn tile<S: FloatSimd, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        s: S,
        place: Place,
        sums: [[S::Vector; VECTORS]; ROWS],
    ) {
        // Narrow rows share a vector of bytes.
        let together = const { if VECTORS == 1 { 3 } else { 4 / VECTORS } };
        let width = VECTORS * S::LANES;
        let factors = &cast_slice::<f32, S::Floats>(&self.factors.0)[place.vector..][..VECTORS];
        let clamp = Clamp::new(self.out);
        let lines = self.output.block::<ROWS>(place.row, place.left, place.columns);
        unroll!(for first in 0..ROWS {
            if first.is_multiple_of(together) {
                let scaled = quad!(|part| {
                    let row = (first + (part / VECTORS).min(together - 1)).min(ROWS - 1);
                    s.scaled(sums[row][part % VECTORS], factors[part % VECTORS])
                });
                let bytes = s.unspread(s.narrow(scaled, &clamp));
                unroll!(for index in 0..3 {
                    if index < together && first + index < ROWS {
                        s.store_part(lines[first + index], bytes, index * width..(index + 1) * width);
                    }
                });
            }
        });
    }
}

/// The real numbers of a dynamic-range layer.
pub(in crate::simd) struct ToReals<'a> {
    /// The sum of each column's weights.
    pub totals: &'a PerColumn<i32>,
    pub scales: &'a PerColumn<f32>,
    pub biases: &'a PerColumn<f32>,
    /// What staging has added to each activation.
    pub shift: i32,
    pub bounds: (f32, f32),
    /// One for each row of the band, or one for all.
    pub grids: &'a [Grid],
    pub output: Tile<'a, f32>,
}

impl ToReals<'_> {
    /// For sums that have been to memory. They start at the row `top` of the band.
    #[inline(always)]
    pub fn block<S: FloatSimd>(mut self, s: S, top: usize, block: &Block<'_>) {
        let rows = &cast_slice::<i32, S::Vector>(block.sums).as_chunks::<4>().0[..block.rows.len()];
        let place = |row| Place { row: top + row, vector: 0, left: block.columns.start, columns: block.columns.len() };
        for (row, &[a, b, c, d]) in rows.iter().enumerate() {
            match block.columns.len().div_ceil(S::LANES) {
                1 => self.tile(s, place(row), [[a]]),
                2 => self.tile(s, place(row), [[a, b]]),
                3 => self.tile(s, place(row), [[a, b, c]]),
                _ => self.tile(s, place(row), [[a, b, c, d]]),
            }
        }
    }
}

impl Finish for ToReals<'_> {
    #[inline(always)]
    fn tile<S: FloatSimd, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        s: S,
        place: Place,
        sums: [[S::Vector; VECTORS]; ROWS],
    ) {
        let totals = &cast_slice::<i32, S::Vector>(&self.totals.0)[place.vector..][..VECTORS];
        let scales = &cast_slice::<f32, S::Floats>(&self.scales.0)[place.vector..][..VECTORS];
        let biases = &cast_slice::<f32, S::Floats>(&self.biases.0)[place.vector..][..VECTORS];
        let low = s.broadcast(self.bounds.0);
        let high = s.broadcast(self.bounds.1);
        let grids = self.grids;
        let last = VECTORS - 1;
        let lines = self.output.block::<ROWS>(place.row, place.left, place.columns);
        unroll!(for row in 0..ROWS {
            let grid = &grids[if grids.len() == 1 { 0 } else { place.row + row }];
            let offset = s.add(s.truncate(s.broadcast(grid.zero_point)), s.splat(self.shift));
            let step = s.broadcast(grid.scale);
            let line: &mut [u8] = cast_slice_mut(lines[row]);
            let (whole, rest) = line.split_at_mut(last * S::BYTES);
            unroll!(for vector in 0..VECTORS {
                let sum = s.to_floats(s.sub(sums[row][vector], s.mul(offset, totals[vector])));
                let real = s.add_floats(s.mul_floats(sum, s.mul_floats(scales[vector], step)), biases[vector]);
                let target = if vector < last { &mut whole[vector * S::BYTES..] } else { &mut *rest };
                s.store(target, cast(s.within(real, low, high)));
            });
        });
    }
}
