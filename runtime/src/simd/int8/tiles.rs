//! The matrix product under convolutions, dense layers and batch matmul, one tile of registers at a time.
//!
//! Each step broadcasts four activations of a row and takes their dot products with four weights of every column.

use std::ops::Range;

use bytemuck::{Zeroable, pod_read_unaligned};

use super::rescale::{Double, Fixed, Float, Method, Rectified, Rescale};
use crate::simd::vector::{Clamp, Simd, quad, unroll};
use crate::threads::Tile;

/// Row counts that are a multiple of this fill whole tiles on every instruction set.
pub(super) const ROW_STEP: usize = 6;

/// The most vectors in a [`Panel`].
pub(super) const fn panel_vectors<S: Simd>() -> usize {
    S::REGISTERS / 8
}

/// The left operand. Its rows may overlap and have gaps, so a convolution needs no copy of its patches.
#[derive(Clone, Copy)]
pub(super) struct Rows<'a> {
    /// [Flipped](Simd::flip) activations.
    pub bytes: &'a [u8],
    /// Where each row starts in `bytes`.
    pub row_offsets: &'a [u32],
    /// Where each four activations start in a row, ascending.
    pub offsets: &'a [u32],
    /// What the right operand's zero point adds to every sum of each row.
    pub row_corrections: Option<&'a [i32]>,
}

/// Adjacent columns of the right operand, and what becomes of their sums.
pub(super) struct Panel<'a, S: Simd> {
    /// For each offset of the rows, one entry for each vector of columns.
    pub weights: &'a [S::Weights],
    /// For each vector of columns, the bias that its sums start from, with the input's zero point folded in.
    pub biases: &'a [S::Vector],
    pub clamp: &'a Clamp<S>,
    /// Counted from the left of the output tile.
    pub columns: Range<usize>,
}

/// The factors of a panel's columns. Only the loops behind it are compiled once for each [`Method`].
pub(super) trait Requantizer<S: Simd>: Send + Sync {
    /// Writes the panel's columns in every row of `output`.
    fn multiply(&self, s: S, rows: &Rows<'_>, panel: &Panel<'_, S>, output: &mut Tile<'_, u8>);
}

/// `factor` is that of each lane, counted through all the `vectors`.
pub(super) fn requantizer<S: Simd>(
    method: Method,
    vectors: usize,
    factor: &dyn Fn(usize) -> f64,
) -> Box<dyn Requantizer<S>> {
    fn with<S: Simd, R: Rescale<S>>(vectors: usize, factor: &dyn Fn(usize) -> f64) -> Box<dyn Requantizer<S>> {
        let mut scales = Vec::with_capacity(vectors);
        for vector in 0..vectors {
            scales.push(R::new(&|lane| factor(vector * S::LANES + lane)));
        }
        Box::new(scales)
    }
    match method {
        Method::Fixed => with::<S, Fixed<S>>(vectors, factor),
        Method::Rectified => with::<S, Rectified<S>>(vectors, factor),
        Method::Float => with::<S, Float<S>>(vectors, factor),
        Method::Double => with::<S, Double<S>>(vectors, factor),
    }
}

impl<S: Simd, R: Rescale<S>> Requantizer<S> for Vec<R> {
    fn multiply(&self, s: S, rows: &Rows<'_>, panel: &Panel<'_, S>, output: &mut Tile<'_, u8>) {
        match panel.biases.len() {
            1 => sweep::<S, R, 1>(s, rows, panel, self, output),
            2 => sweep::<S, R, 2>(s, rows, panel, self, output),
            3 if const { panel_vectors::<S>() >= 3 } => sweep::<S, R, 3>(s, rows, panel, self, output),
            4 if const { panel_vectors::<S>() >= 4 } => sweep::<S, R, 4>(s, rows, panel, self, output),
            vectors => unreachable!("no panel has {vectors} vectors"),
        }
    }
}

fn sweep<S: Simd, R: Rescale<S>, const VECTORS: usize>(
    s: S,
    rows: &Rows<'_>,
    panel: &Panel<'_, S>,
    scales: &[R],
    output: &mut Tile<'_, u8>,
) {
    let mut done = 0;
    if const { S::REGISTERS >= 32 } {
        done = tiles::<S, R, ROW_STEP, VECTORS>(s, rows, panel, scales, output, done);
    }
    done = tiles::<S, R, 3, VECTORS>(s, rows, panel, scales, output, done);
    tiles::<S, R, 1, VECTORS>(s, rows, panel, scales, output, done);
}

/// Computes as many whole tiles as fit from the row `first` on, and returns the row after them.
fn tiles<S: Simd, R: Rescale<S>, const ROWS: usize, const VECTORS: usize>(
    s: S,
    rows: &Rows<'_>,
    panel: &Panel<'_, S>,
    scales: &[R],
    output: &mut Tile<'_, u8>,
    first: usize,
) -> usize {
    let top = output.rows().start;
    let count = output.rows().len();
    if count - first < ROWS {
        return first;
    }
    s.vectorize(
        #[inline(always)]
        move || {
            let rows = *rows;
            let columns = panel.columns.clone();
            let biases = &panel.biases[..VECTORS];
            let scales = &scales[..VECTORS];
            let clamp = panel.clamp;
            let weights = panel.weights.as_chunks::<VECTORS>().0;
            let mut at = first;
            while count - at >= ROWS {
                let sums = accumulate::<S, ROWS, VECTORS>(s, &rows, at, weights, biases);
                unroll!(for row in 0..ROWS {
                    let scaled = quad!(|part| scales[part % VECTORS].apply(s, sums[row][part % VECTORS]));
                    s.store(&mut output.row(top + at + row)[columns.clone()], s.unspread(s.narrow(scaled, clamp)));
                });
                at += ROWS;
            }
            at
        },
    )
}

#[inline(always)]
fn accumulate<S: Simd, const ROWS: usize, const VECTORS: usize>(
    s: S,
    rows: &Rows<'_>,
    first: usize,
    weights: &[[S::Weights; VECTORS]],
    biases: &[S::Vector],
) -> [[S::Vector; VECTORS]; ROWS] {
    // Rows of one length share one bounds check in the loop.
    let length = rows.offsets.last().map_or(0, |&last| last as usize + 4);
    let row_offsets = &rows.row_offsets[first..][..ROWS];
    let mut activations = [&[][..]; ROWS];
    let mut sums = [[S::Vector::zeroed(); VECTORS]; ROWS];
    unroll!(for row in 0..ROWS {
        activations[row] = &rows.bytes[row_offsets[row] as usize..row_offsets[row] as usize + length];
        sums[row].copy_from_slice(biases);
    });
    if let Some(row_corrections) = rows.row_corrections {
        unroll!(for row in 0..ROWS {
            for sum in &mut sums[row] {
                *sum = s.add(*sum, s.splat(row_corrections[first + row]));
            }
        });
    }
    for (&offset, weights) in rows.offsets.iter().zip(weights) {
        let offset = offset as usize;
        unroll!(for row in 0..ROWS {
            let four = s.splat(pod_read_unaligned(&activations[row][offset..offset + 4]));
            for (sum, &weights) in sums[row].iter_mut().zip(weights) {
                *sum = s.dot(*sum, four, weights);
            }
        });
    }
    sums
}

/// Copies signed bytes as [flipped](Simd::flip) activations.
#[inline(always)]
pub(super) fn flip_into<S: Simd>(s: S, source: &[u8], target: &mut [u8]) {
    let sources = source.chunks_exact(S::BYTES);
    let mut targets = target[..source.len()].chunks_exact_mut(S::BYTES);
    let rest = sources.remainder();
    for (source, target) in sources.zip(&mut targets) {
        s.store(target, s.flip(s.load(source)));
    }
    if !rest.is_empty() {
        s.store(targets.into_remainder(), s.flip(s.load(rest)));
    }
}
