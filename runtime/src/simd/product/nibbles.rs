//! The micro-kernel for 4-bit weights that have a scale for each block of a column. It scales its sums block by block,
//! so they come out in f32.
//!
//! A lane holds eight levels of its column as the file does, but raised by 8. They are the unsigned side of the dot
//! product, and so small that AVX2's byte products cannot saturate.

use std::iter::zip;

use bytemuck::{Zeroable, cast, cast_slice_mut, pod_read_unaligned};
use half::f16;
use xconv_ir::op::Blockwise;

use crate::Isa;
use crate::aligned::Aligned;
use crate::simd::vector::floats::FloatSimd;
use crate::simd::vector::nibbles::NibbleSimd;
use crate::simd::vector::{Simd, compiled, unroll, vectorized, with_dot, with_simd};
use crate::simd::{Target, prefetch};
use crate::threads::Tile;

/// The levels of a column that are summed in integers. A block is a multiple of it.
pub(in crate::simd) const CHUNK: usize = 32;

/// The levels in a lane.
const WORD: usize = 8;
const RAISED_BY: i32 = 8;

/// The size of a tile.
const ROWS: usize = 4;
const VECTORS: usize = 2;

/// Packed weights. For each block, a panel has a float16 scale for each column, and then the lanes of levels.
pub(in crate::simd) struct Nibbles {
    isa: Isa,
    depth: usize,
    block: usize,
    /// The columns of a panel.
    pub width: usize,
    bytes: Aligned,
    /// The sum of each column's scaled weights.
    pub totals: Vec<f32>,
}

/// Rows of int8 that [`Nibbles::stage`] has made ready.
#[derive(Clone, Copy)]
pub(in crate::simd) struct Staged<'a> {
    pub activations: &'a [u8],
    /// For each chunk, what undoes the raising of the levels.
    pub corrections: &'a [i32],
}

fn lanes<S: Simd>(_: S) -> usize {
    S::LANES
}

impl Nibbles {
    /// `levels` has two in each byte and `scales` one for each block, column after column.
    pub fn new(target: Target<'_>, levels: &[u8], scales: &[f16], columns: usize) -> Option<Self> {
        let isa = target.isa;
        let depth = 2 * levels.len() / columns;
        let blocks = scales.len() / columns;
        let block = depth / blocks;
        let width = VECTORS * with_simd!(isa, s => lanes(s));
        let block_bytes = width * (size_of::<f16>() + block / 2);
        let mut bytes = target.room(columns.div_ceil(width) * blocks * block_bytes)?;
        let mut totals = vec![0.0; columns];
        for (column, (levels, scales)) in zip(levels.chunks(depth / 2), scales.chunks(blocks)).enumerate() {
            let lane = column % width;
            let panel = bytes[column / width * blocks * block_bytes..].chunks_exact_mut(block_bytes);
            for (packed, (levels, scale)) in zip(panel, zip(levels.chunks_exact(block / 2), scales)) {
                let (head, lines) = packed.split_at_mut(width * size_of::<f16>());
                head.as_chunks_mut().0[lane] = scale.to_ne_bytes();
                for (line, word) in zip(lines.as_chunks_mut().0.chunks_exact_mut(width), levels.as_chunks::<4>().0) {
                    line[lane] = word.map(|byte| byte ^ 0x88);
                }
                let total: i32 = levels.iter().flat_map(|&byte| Blockwise::unpack(byte)).map(i32::from).sum();
                totals[column] += total as f32 * scale.to_f32_const();
            }
        }
        Some(Self { isa, depth, block, width, bytes, totals })
    }

    pub fn prefetch(&self) {
        prefetch::start(&self.bytes);
    }

    /// Puts the activations that meet a lane's low nibbles before those that meet its high ones.
    pub fn stage(&self, activations: &mut [u8], corrections: &mut [i32]) {
        vectorized!(self.isa, {
            for (chunk, correction) in zip(activations.as_chunks_mut::<CHUNK>().0, &mut *corrections) {
                *correction = -RAISED_BY * chunk.iter().map(|&byte| i32::from(byte as i8)).sum::<i32>();
                for word in chunk.as_chunks_mut::<WORD>().0 {
                    let [a, b, c, d, e, f, g, h] = *word;
                    *word = [a, c, e, g, b, d, f, h];
                }
            }
        });
    }

    /// Fills `output`, which starts where a panel does, with the sums of activations times scaled weights.
    pub fn multiply(&self, staged: Staged<'_>, output: &mut Tile<'_, f32>) {
        with_dot!(self.isa, s => self.panels(s, staged, output));
    }

    fn panels<S: NibbleSimd>(&self, s: S, staged: Staged<'_>, output: &mut Tile<'_, f32>) {
        let panel_bytes = self.width * (self.depth / 2 + self.depth / self.block * size_of::<f16>());
        let rows = output.rows();
        let whole_tiles = rows.start + rows.len() / ROWS * ROWS;
        for column in output.columns().step_by(self.width) {
            let panel = &self.bytes[column / self.width * panel_bytes..][..panel_bytes];
            let left = column - output.columns().start;
            for row in (rows.start..whole_tiles).step_by(ROWS) {
                compiled!(s, self.tile::<S, ROWS>(s, staged, panel, [row, left], output));
            }
            for row in whole_tiles..rows.end {
                compiled!(s, self.tile::<S, 1>(s, staged, panel, [row, left], output));
            }
        }
    }

    #[inline(always)]
    fn tile<S: NibbleSimd, const R: usize>(
        &self,
        s: S,
        staged: Staged<'_>,
        panel: &[u8],
        [top, left]: [usize; 2],
        output: &mut Tile<'_, f32>,
    ) {
        let chunks = self.depth / CHUNK;
        let chunk_bytes = CHUNK / WORD * VECTORS * S::BYTES;
        let head_bytes = VECTORS * S::BYTES / 2;
        let mut activations = [&[][..]; R];
        let mut corrections = [&[][..]; R];
        unroll!(for row in 0..R {
            activations[row] = &staged.activations.as_chunks::<CHUNK>().0[(top + row) * chunks..][..chunks];
            corrections[row] = &staged.corrections[(top + row) * chunks..][..chunks];
        });
        let mut sums = [[S::Floats::zeroed(); VECTORS]; R];
        let mut scales = [S::Floats::zeroed(); VECTORS];
        let mut rest = panel;
        let mut block_end = 0;
        for chunk in 0..chunks {
            if chunk == block_end {
                block_end += self.block / CHUNK;
                let head = take(&mut rest, head_bytes);
                prefetch::stream(s, head, &self.bytes);
                unroll!(for vector in 0..VECTORS {
                    scales[vector] = s.halves(&head[vector * S::BYTES / 2..][..S::BYTES / 2]);
                });
            }
            let packed = take(&mut rest, chunk_bytes);
            prefetch::stream(s, packed, &self.bytes);
            let mut partial = [[S::Vector::zeroed(); VECTORS]; R];
            for (word, line) in packed.chunks_exact(VECTORS * S::BYTES).enumerate() {
                let levels = [s.nibbles(s.load(line)), s.nibbles(s.load(&line[S::BYTES..]))];
                unroll!(for row in 0..R {
                    unroll!(for half in 0..2 {
                        let four = s.splat(pod_read_unaligned(&activations[row][chunk][word * WORD + 4 * half..][..4]));
                        unroll!(for vector in 0..VECTORS {
                            partial[row][vector] = s.nibble_dot(partial[row][vector], levels[vector][half], four);
                        });
                    });
                });
            }
            unroll!(for row in 0..R {
                unroll!(for vector in 0..VECTORS {
                    let whole = s.add(s.nibble_sums(partial[row][vector]), s.splat(corrections[row][chunk]));
                    sums[row][vector] = s.fma(s.to_floats(whole), scales[vector], sums[row][vector]);
                });
            });
        }
        unroll!(for row in 0..R {
            store(s, sums[row], cast_slice_mut(&mut output.row(top + row)[left..]));
        });
    }
}

#[inline(always)]
fn take<'a>(bytes: &mut &'a [u8], count: usize) -> &'a [u8] {
    let (taken, rest) = bytes.split_at(count);
    *bytes = rest;
    taken
}

#[inline(always)]
fn store<S: FloatSimd>(s: S, sums: [S::Floats; VECTORS], results: &mut [u8]) {
    for (sums, results) in zip(sums, results.chunks_mut(S::BYTES)) {
        s.store(results, cast(sums));
    }
}
