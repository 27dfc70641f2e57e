//! The right side of a matrix product, packed in panels of a few vectors, and the loops that multiply by it.

#![allow(unsafe_code)]

use std::ops::Range;
use std::slice;

use bytemuck::{Zeroable, cast_slice_mut};

use crate::Isa;
use crate::simd::prefetch::{self, Ahead};
use crate::simd::vector::floats::FloatSimd;
use crate::simd::vector::{Simd, compiled, unroll, with_simd};
use crate::threads::Tile;

/// The rows that are multiplied together. With four vectors, their sums fill 24 of 32 registers; with two, 12 of 16.
pub(super) const HEIGHT: usize = 6;

/// The floats in a cache line.
const LINE: usize = 16;

/// The layout of `groups` matrices of `[depth, columns]`. A panel is `depth` rows of weights, each padded
/// to whole vectors.
#[derive(Debug, Clone, Copy)]
pub(super) struct Panels {
    isa: Isa,
    pub lanes: usize,
    pub groups: usize,
    pub depth: usize,
    pub columns: usize,
    /// The columns of each panel but a group's last.
    pub width: usize,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Panel {
    pub group: usize,
    /// The first column, counted through all the groups.
    pub column: usize,
    pub count: usize,
    /// `count` in whole vectors.
    pub stride: usize,
    /// Where it lies among the packed floats.
    pub start: usize,
}

/// The left side of a product. Row `i` is the `length` values at `row_offsets[i] + segment`, for each segment in turn.
pub(super) struct Rows<'a> {
    pub values: &'a [f32],
    pub row_offsets: &'a [usize],
    /// Ascending.
    pub segments: &'a [usize],
    pub length: usize,
    /// How much further on each group reads.
    pub group_step: usize,
}

/// The weights in a layout of [`Panels`].
pub(super) enum Packed<'a> {
    Floats(&'a [f32]),
    /// The bytes of float16 weights, and room to widen one panel. Widening in the product's own loop would take the
    /// ports that multiply.
    Halves(&'a [u8], &'a mut [f32]),
    /// No panels at all, but a matrix whose rows are this far apart. Its columns must fill whole vectors.
    Unpacked(&'a [f32], usize),
}

#[inline(always)]
fn widen<S: FloatSimd>(s: S, halves: &[u8], floats: &mut [f32]) {
    for (vector, halves) in cast_slice_mut::<f32, S::Floats>(floats).iter_mut().zip(halves.chunks_exact(S::BYTES / 2)) {
        *vector = s.halves(halves);
    }
}

fn limits<S: Simd>(_: S) -> (usize, usize) {
    (S::LANES, S::REGISTERS / 8)
}

impl Panels {
    pub fn new(isa: Isa, groups: usize, depth: usize, columns: usize) -> Self {
        let (lanes, most) = with_simd!(isa, s => limits(s));
        let vectors = columns.div_ceil(lanes);
        // Panels of equal width, since a narrow one does fewer multiplications for each load.
        Self { isa, lanes, groups, depth, columns, width: vectors.div_ceil(vectors.div_ceil(most)) * lanes }
    }

    /// The layout of a matrix of which `columns` are at hand.
    pub fn narrowed(self, columns: usize) -> Self {
        Self { columns, ..self }
    }

    fn group_len(&self) -> usize {
        self.columns.next_multiple_of(self.lanes) * self.depth
    }

    pub fn len(&self) -> usize {
        self.groups * self.group_len()
    }

    /// The panels of `columns`, which start where one does.
    pub fn each(&self, columns: Range<usize>) -> impl Iterator<Item = Panel> {
        let at = move |column: usize| {
            let group = column / self.columns;
            let within = column % self.columns;
            let count = self.width.min(self.columns - within);
            let start = group * self.group_len() + within * self.depth;
            let stride = count.next_multiple_of(self.lanes);
            (column < columns.end).then_some(Panel { group, column, count, stride, start })
        };
        std::iter::successors(at(columns.start), move |panel| at(panel.column + panel.count))
    }

    /// Fills `packed` from a matrix whose element at `(k, column)` is `weights[start(column) + k * step]`.
    pub fn pack(&self, packed: &mut [f32], weights: &[f32], start: impl Fn(usize) -> usize, step: usize) {
        for Panel { column, count, stride, start: at, .. } in self.each(0..self.groups * self.columns) {
            let rows = &mut packed[at..][..stride * self.depth];
            if count < stride {
                rows.fill(0.0);
            }
            if (1..count).all(|i| start(column + i) == start(column) + i) {
                for (k, row) in rows.chunks_exact_mut(stride).enumerate() {
                    row[..count].copy_from_slice(&weights[start(column) + k * step..][..count]);
                }
                continue;
            }
            // A few rows at a time, so that a transposition uses each cache line whole on both sides.
            for (block, rows) in rows.chunks_mut(LINE * stride).enumerate() {
                for i in 0..count {
                    let source = &weights[start(column + i) + block * LINE * step..];
                    rows.chunks_exact_mut(stride).enumerate().for_each(|(k, row)| row[i] = source[k * step]);
                }
            }
        }
    }

    /// Fills `tile` with the product of `rows` and the panels from `first_column` on, plus `bias` unless it is empty,
    /// and clamped.
    pub fn multiply(
        &self,
        mut packed: Packed<'_>,
        rows: &Rows<'_>,
        first_column: usize,
        bias: &[f32],
        bounds: (f32, f32),
        tile: &mut Tile<'_, f32>,
    ) {
        assert!(rows.row_offsets.len() == tile.rows().len() && rows.segments.len() * rows.length == self.depth);
        let row_span = rows.segments.iter().copied().max().unwrap_or(0) + rows.length;
        let is_streamed = matches!(packed, Packed::Floats(_));
        let end = first_column + tile.columns().len();
        for panel in self.each(first_column..end) {
            let values = &rows.values[panel.group * rows.group_step..];
            assert!(row_span <= values.len() && panel.column + panel.count <= end);
            let place = panel.start..panel.start + panel.stride * self.depth;
            let mut step = panel.stride;
            let (weights, next): (&[f32], _) = match &mut packed {
                Packed::Floats(floats) => (&floats[place.clone()], Some(bytemuck::cast_slice(&floats[place.end..]))),
                Packed::Unpacked(floats, row_step) => {
                    step = *row_step;
                    let floats = &floats[panel.column..][..(self.depth - 1) * step + panel.stride];
                    (floats, None)
                }
                Packed::Halves(halves, room) => {
                    let room = &mut room[..place.len()];
                    with_simd!(self.isa, s => compiled!(s, widen(s, &halves[2 * place.start..], room)));
                    (room, Some(&halves[2 * place.end..]))
                }
            };
            let job = Job {
                rows: Rows { values, ..*rows },
                last_start: values.len() - row_span,
                panel: weights,
                step,
                next,
                is_streamed,
                bias: bias.get(panel.column..panel.column + panel.count).unwrap_or_default(),
                count: panel.count,
                bounds,
                output: tile.as_mut_ptr().wrapping_add(panel.column - first_column),
                stride: tile.stride(),
            };
            with_simd!(self.isa, s => job.run(s));
        }
    }
}

/// The product with one panel. Only [`Panels::multiply`] makes one, after checking that the panel has as many
/// rows as those of the left side are long, and that `count` floats can be written for each of those.
struct Job<'a> {
    rows: Rows<'a>,
    /// A row that starts no later lies in its values.
    last_start: usize,
    panel: &'a [f32],
    /// From one of the panel's rows to the next.
    step: usize,
    /// The later panels as they are stored. They are only prefetched.
    next: Option<&'a [u8]>,
    /// Whether they follow `panel` in memory.
    is_streamed: bool,
    /// Empty, or one for each column.
    bias: &'a [f32],
    count: usize,
    bounds: (f32, f32),
    output: *mut f32,
    stride: usize,
}

impl Job<'_> {
    fn run<S: FloatSimd>(&self, s: S) {
        match self.count.div_ceil(S::LANES) {
            1 => self.sweep::<S, 1>(s),
            2 => self.sweep::<S, 2>(s),
            3 if const { S::REGISTERS >= 32 } => self.sweep::<S, 3>(s),
            4 if const { S::REGISTERS >= 32 } => self.sweep::<S, 4>(s),
            _ => unreachable!("a panel fits the registers"),
        }
    }

    fn sweep<S: FloatSimd, const V: usize>(&self, s: S) {
        s.vectorize(
            #[inline(always)]
            || {
                let mut bias = [S::Floats::zeroed(); V];
                for (vector, values) in bias.iter_mut().zip(self.bias.chunks(S::LANES)) {
                    // SAFETY: a chunk has at most a vector of floats.
                    *vector = unsafe { s.read(values.as_ptr(), values.len()) };
                }
                let total = self.rows.row_offsets.len();
                let mut ahead = Ahead::new(self.next.map(<[u8]>::as_ptr), V * S::BYTES, total / HEIGHT);
                let mut first = 0;
                while first < total {
                    // One or two rows have too few sums to keep the pipelines full, so 7 and 8 are cut in halves.
                    first += match total - first {
                        1 => self.tile::<S, 1, V>(s, first, &bias, &mut ahead),
                        2..=4 | 7 | 8 => self.tile::<S, 4, V>(s, first, &bias, &mut ahead),
                        _ => self.tile::<S, HEIGHT, V>(s, first, &bias, &mut ahead),
                    };
                }
            },
        );
    }

    /// Computes `R` rows from `first` on, and returns `R`. Those past the last repeat it.
    #[inline(always)]
    fn tile<S: FloatSimd, const R: usize, const V: usize>(
        &self,
        s: S,
        first: usize,
        bias: &[S::Floats; V],
        ahead: &mut Ahead,
    ) -> usize {
        let Self { rows: Rows { values, row_offsets, segments, length, .. }, step, count, output, stride, .. } = *self;
        let last = row_offsets.len() - 1;
        // SAFETY: all reads and writes are those that the type's comments list. The panel is `V` vectors wide, and
        // `count` reaches into the last of them.
        unsafe {
            let mut weights = self.panel.as_ptr();
            let mut sums = [*bias; R];
            let mut rows = [values.as_ptr(); R];
            unroll!(for r in 0..R {
                let start = *row_offsets.get_unchecked(last.min(first + r));
                assert!(start <= self.last_start);
                rows[r] = rows[r].add(start);
            });
            for &segment in segments {
                for k in segment..segment + length {
                    if R == 1 && self.is_streamed {
                        prefetch::stream(
                            s,
                            slice::from_raw_parts(weights.cast(), V * S::BYTES),
                            self.next.unwrap_or_default(),
                        );
                    } else {
                        ahead.fetch(s);
                    }
                    let row = weights.cast::<[S::Floats; V]>().read_unaligned();
                    weights = weights.wrapping_add(step);
                    unroll!(for r in 0..R {
                        let x = s.broadcast(*rows[r].add(k));
                        unroll!(for v in 0..V {
                            sums[r][v] = s.fma(x, row[v], sums[r][v]);
                        });
                    });
                }
            }
            if self.bounds != super::UNBOUNDED {
                let low = s.broadcast(self.bounds.0);
                let high = s.broadcast(self.bounds.1);
                unroll!(for r in 0..R {
                    unroll!(for v in 0..V {
                        sums[r][v] = s.within(sums[r][v], low, high);
                    });
                });
            }
            // Apart, so that whole vectors are stored without a test for each.
            if count == V * S::LANES {
                unroll!(for r in 0..R {
                    output.add(last.min(first + r) * stride).cast::<[S::Floats; V]>().write_unaligned(sums[r]);
                });
            } else {
                unroll!(for r in 0..R {
                    let output = output.add(last.min(first + r) * stride);
                    unroll!(for v in 0..V {
                        s.write(
                            output.add(v * S::LANES),
                            if v + 1 < V { S::LANES } else { count - v * S::LANES },
                            sums[r][v],
                        );
                    });
                });
            }
        }
        R
    }
}
