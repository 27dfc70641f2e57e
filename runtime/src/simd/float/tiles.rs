//! The loops that multiply rows by one panel, with a tile of sums in registers.

#![allow(unsafe_code)]

use std::slice;

use bytemuck::{Zeroable, bytes_of, bytes_of_mut, pod_read_unaligned};

use crate::simd::offsets::Offsets;
use crate::simd::prefetch::{self, Ahead};
use crate::simd::vector::floats::FloatSimd;
use crate::simd::vector::{compiled, unroll};
use crate::threads::Tile;

/// The rows that are multiplied together. With four vectors, their sums fill 24 of 32 registers; with two, 12 of 16.
pub(super) const HEIGHT: usize = 6;
const SHORT: usize = 4;

/// The left side of a product. Row `i` is the values at `starts[i] + step`, for each step in turn.
pub(super) struct Rows<'a> {
    pub values: &'a [f32],
    pub starts: &'a [u32],
    pub steps: &'a Offsets,
    /// How much further on each group reads.
    pub group_step: usize,
}

/// The product with one panel.
pub(super) struct Job<'a> {
    pub rows: Rows<'a>,
    pub panel: &'a [f32],
    /// From one of the panel's rows to the next.
    pub step: usize,
    /// The later panels as they are stored. They are only prefetched.
    pub next: &'a [u8],
    /// Whether they follow `panel` in memory.
    pub is_streamed: bool,
    /// Empty, or one for each column.
    pub bias: &'a [f32],
    /// The first of its columns in the output, and how many they are.
    pub left: usize,
    pub count: usize,
    pub bounds: (f32, f32),
}

/// The lower half of the lanes of `low`, and then that of `high`.
#[inline(always)]
fn lower_halves<S: FloatSimd>(mut low: S::Floats, high: S::Floats) -> S::Floats {
    let half = S::BYTES / 2;
    bytes_of_mut(&mut low)[half..].copy_from_slice(&bytes_of(&high)[..half]);
    low
}

impl Job<'_> {
    /// A tile of [`HEIGHT`] rows has no register to spare for a step, so the panel's rows must adjoin.
    #[inline(always)]
    fn has_whole_tiles(&self, lanes: usize) -> bool {
        self.rows.starts.len() >= HEIGHT && self.step == self.count.next_multiple_of(lanes)
    }

    pub fn run<S: FloatSimd>(&self, s: S, output: &mut Tile<'_, f32>) {
        // Layers of 24 or 40 channels are common, and would leave half of a wide vector idle.
        let is_paired = self.count % S::LANES == S::LANES / 2 && self.has_whole_tiles(S::LANES);
        match self.count.div_ceil(S::LANES) {
            2 if const { S::LANES >= 16 } && is_paired => compiled!(s, self.pairs::<S, 2>(s, output)),
            3 if const { S::LANES >= 16 } && is_paired => compiled!(s, self.pairs::<S, 3>(s, output)),
            1 => compiled!(s, self.sweep::<S, 1>(s, output)),
            2 => compiled!(s, self.sweep::<S, 2>(s, output)),
            3 if const { S::REGISTERS >= 32 } => compiled!(s, self.sweep::<S, 3>(s, output)),
            4 if const { S::REGISTERS >= 32 } => compiled!(s, self.sweep::<S, 4>(s, output)),
            _ => unreachable!("a panel fits the registers"),
        }
    }

    #[inline(always)]
    fn sweep<S: FloatSimd, const V: usize>(&self, s: S, output: &mut Tile<'_, f32>) {
        let mut sweep = Sweep::<S, V>::new(s, self, output);
        let total = self.rows.starts.len();
        let is_whole = self.has_whole_tiles(S::LANES);
        let mut done = 0;
        while done < total {
            // One or two rows have too few sums to keep the pipelines full, so 7 and 8 are cut in halves.
            done += match total - done {
                1 => sweep.tile::<1, false>(done),
                2..=4 | 7 | 8 => sweep.tile::<SHORT, false>(done),
                _ if !is_whole => sweep.tile::<SHORT, false>(done),
                _ => sweep.tile::<HEIGHT, false>(done),
            };
        }
    }

    /// [`Self::sweep`] where the columns fill half of the last vector. Two rows share it.
    #[inline(always)]
    fn pairs<S: FloatSimd, const V: usize>(&self, s: S, output: &mut Tile<'_, f32>) {
        let mut sweep = Sweep::<S, V>::new(s, self, output);
        sweep.bias[V - 1] = lower_halves::<S>(sweep.bias[V - 1], sweep.bias[V - 1]);
        let total = self.rows.starts.len();
        for done in (0..total).step_by(HEIGHT) {
            sweep.tile::<HEIGHT, true>(done);
        }
    }
}

/// A job whose panel is `V` vectors wide. Only [`Self::new`] makes one, after checking that the panel has a row for
/// each step, and that `count` floats can be written for each of the rows.
struct Sweep<'a, S: FloatSimd, const V: usize> {
    simd: S,
    job: &'a Job<'a>,
    /// A row that starts no later lies in the values.
    last_start: usize,
    bias: [S::Floats; V],
    ahead: Ahead,
    output: *mut f32,
    stride: usize,
}

impl<'a, S: FloatSimd, const V: usize> Sweep<'a, S, V> {
    #[inline(always)]
    fn new(simd: S, job: &'a Job<'a>, output: &'a mut Tile<'_, f32>) -> Self {
        let Rows { values, starts, steps, .. } = job.rows;
        assert!(job.count.div_ceil(S::LANES) == V && job.panel.len() >= (steps.len() - 1) * job.step + V * S::LANES);
        // A whole tile takes the least step for granted.
        assert!(job.step >= V * S::LANES);
        assert!(starts.len() == output.rows().len() && job.left + job.count <= output.columns().len());
        let mut bias = [S::Floats::zeroed(); V];
        for (vector, values) in bias.iter_mut().zip(job.bias.chunks(S::LANES)) {
            // SAFETY: a chunk has at most a vector of floats.
            *vector = unsafe { simd.read(values.as_ptr(), values.len()) };
        }
        Self {
            simd,
            job,
            last_start: values.len().checked_sub(steps.greatest() + 1).expect("the values hold a row"),
            bias,
            ahead: Ahead::new(job.next, V * S::BYTES, starts.len() / HEIGHT),
            output: output.as_mut_ptr().wrapping_add(job.left),
            stride: output.stride(),
        }
    }

    /// Computes `R` rows from `first` on, and returns `R`. Where fewer are left, a short tile repeats the last, and any
    /// other reaches back into its neighbour.
    #[inline(always)]
    fn tile<const R: usize, const PAIRED: bool>(&mut self, first: usize) -> usize {
        let s = self.simd;
        let starts = self.job.rows.starts;
        let (rows, starts): ([usize; R], [u32; R]) = if R == SHORT {
            let rows = std::array::from_fn(|row| (first + row).min(starts.len() - 1));
            (rows, rows.map(|row| starts[row]))
        } else {
            let first = first.min(starts.len() - R);
            (std::array::from_fn(|row| first + row), *starts[first..].first_chunk().expect("the rows fill a tile"))
        };
        let Job { count, bounds, .. } = *self.job;
        let mut sums = self.sums::<R, PAIRED>(starts);
        if bounds != super::UNBOUNDED {
            let low = s.broadcast(bounds.0);
            let high = s.broadcast(bounds.1);
            unroll!(for r in 0..R {
                unroll!(for v in 0..V {
                    sums[r][v] = s.within(sums[r][v], low, high);
                });
            });
        }
        // SAFETY: each row has a start, so the output has it, with `count` columns. They reach into the last vector.
        unsafe {
            // Apart, so that whole vectors are stored without a test for each.
            if !PAIRED && count == V * S::LANES {
                unroll!(for r in 0..R {
                    self.output.add(rows[r] * self.stride).cast::<[S::Floats; V]>().write_unaligned(sums[r]);
                });
            } else {
                unroll!(for r in 0..R {
                    let output = self.output.add(rows[r] * self.stride);
                    unroll!(for v in 0..V {
                        let lanes = if v + 1 < V { S::LANES } else { count - v * S::LANES };
                        s.write(output.add(v * S::LANES), lanes, sums[r][v]);
                    });
                });
            }
        }
        R
    }

    #[inline(always)]
    fn sums<const R: usize, const PAIRED: bool>(&mut self, starts: [u32; R]) -> [[S::Floats; V]; R] {
        let s = self.simd;
        let Job { rows: Rows { values, steps, .. }, panel, step: panel_step, next, is_streamed, .. } = *self.job;
        let last = V - 1;
        let mut sources = [values.as_ptr(); R];
        unroll!(for r in 0..R {
            let start = starts[r] as usize;
            assert!(start <= self.last_start);
            sources[r] = sources[r].wrapping_add(start);
        });
        let mut weights = panel.as_ptr();
        let mut sums = [self.bias; R];
        for &step in &steps[..] {
            // SAFETY: the panel has a row of `V` vectors for each step.
            let stored = unsafe { slice::from_raw_parts(weights.cast::<u8>(), V * S::BYTES) };
            if R == 1 && is_streamed {
                prefetch::stream(s, stored, next);
            } else {
                self.ahead.fetch();
            }
            let row: [S::Floats; V] = std::array::from_fn(|v| pod_read_unaligned(&stored[v * S::BYTES..][..S::BYTES]));
            weights = weights.wrapping_add(if R == HEIGHT { V * S::LANES } else { panel_step });
            let mut x = [S::Floats::zeroed(); R];
            unroll!(for r in 0..R {
                // SAFETY: the row's start was checked against the greatest step.
                x[r] = s.broadcast(unsafe { *sources[r].add(step as usize) });
                unroll!(for v in 0..V {
                    if !PAIRED || v < last {
                        sums[r][v] = s.fma(x[r], row[v], sums[r][v]);
                    } else if r % 2 == 1 {
                        let both = lower_halves::<S>(x[r], x[r ^ 1]);
                        sums[r][v] = s.fma(both, lower_halves::<S>(row[v], row[v]), sums[r][v]);
                    }
                });
            });
        }
        unroll!(for r in 0..R {
            if PAIRED && r.is_multiple_of(2) {
                sums[r][last] = s.exchange(sums[r ^ 1][last], S::LANES / 2);
            }
        });
        sums
    }
}
