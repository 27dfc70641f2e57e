//! The right side of a matrix product, packed in panels of a few vectors.

use std::iter::zip;
use std::ops::Range;

use bytemuck::{Zeroable, cast, cast_slice, cast_slice_mut};

use super::tiles::{Job, Rows};
use crate::Isa;
use crate::simd::vector::floats::FloatSimd;
use crate::simd::vector::{MAX_BYTES, Simd, compiled, unroll, with_simd};
use crate::threads::Tile;

/// The most lanes of a vector, and the most columns of a panel.
const MAX_LANES: usize = MAX_BYTES / size_of::<f32>();
const MAX_WIDTH: usize = 4 * MAX_LANES;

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

/// Fills the rows of a `panel` from the columns at `starts`, a square at a time. Returns how many rows whole squares fill.
fn transpose(isa: Isa, weights: &[f32], starts: &[usize], panel: &mut [f32]) -> usize {
    with_simd!(isa, s => compiled!(s, transpose_squares(s, weights, starts, panel)))
}

#[inline(always)]
fn transpose_squares<S: FloatSimd>(s: S, weights: &[f32], starts: &[usize], panel: &mut [f32]) -> usize {
    let stride = starts.len().next_multiple_of(S::LANES);
    let mut done = 0;
    for rows in panel.chunks_exact_mut(S::LANES * stride) {
        for (left, starts) in zip((0..).step_by(S::LANES), starts.chunks(S::LANES)) {
            let mut square = [S::Floats::zeroed(); MAX_LANES];
            for (vector, start) in zip(&mut square, starts) {
                *vector = cast(s.load(cast_slice(&weights[start + done..][..S::LANES])));
            }
            unroll!(for round in 0..4 {
                exchange_corners(s, &mut square, 1 << round);
            });
            for (row, &vector) in square[..S::LANES].iter().enumerate() {
                s.store(cast_slice_mut(&mut rows[row * stride + left..][..S::LANES]), cast(vector));
            }
        }
        done += S::LANES;
    }
    done
}

/// Exchanges the two corners off the diagonal in each block of a `square` that is twice `side` wide.
#[inline(always)]
fn exchange_corners<S: FloatSimd>(s: S, square: &mut [S::Floats; MAX_LANES], side: usize) {
    if side >= S::LANES {
        return;
    }
    let zero = s.broadcast(0.0);
    let signs: [f32; MAX_LANES] = std::array::from_fn(|lane| if lane & side == 0 { -1.0 } else { 1.0 });
    let signs = cast(s.load(cast_slice(&signs)));
    for row in 0..S::LANES {
        if row & side == 0 {
            let [upper, lower] = [square[row], square[row + side]];
            square[row] = s.if_less(signs, zero, upper, s.exchange(lower, side));
            square[row + side] = s.if_less(signs, zero, s.exchange(upper, side), lower);
        }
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
            let starts = &mut [0; MAX_WIDTH][..count];
            starts.iter_mut().zip(column..).for_each(|(place, column)| *place = start(column));
            let done = if step == 1 { transpose(self.isa, weights, starts, rows) } else { 0 };
            for (k, row) in rows.chunks_exact_mut(stride).enumerate().skip(done) {
                zip(row, &*starts).for_each(|(weight, start)| *weight = weights[start + k * step]);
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
        let is_streamed = matches!(packed, Packed::Floats(_));
        let end = first_column + tile.columns().len();
        for panel in self.each(first_column..end) {
            let values = &rows.values[panel.group * rows.group_step..];
            let place = panel.start..panel.start + panel.stride * self.depth;
            let mut step = panel.stride;
            let (weights, next): (&[f32], _) = match &mut packed {
                Packed::Floats(floats) => (&floats[place.clone()], cast_slice(&floats[place.end..])),
                Packed::Unpacked(floats, row_step) => {
                    step = *row_step;
                    let floats = &floats[panel.column..][..(self.depth - 1) * step + panel.stride];
                    (floats, &[][..])
                }
                Packed::Halves(halves, room) => {
                    let room = &mut room[..place.len()];
                    with_simd!(self.isa, s => compiled!(s, widen(s, &halves[2 * place.start..], room)));
                    (room, &halves[2 * place.end..])
                }
            };
            let job = Job {
                rows: Rows { values, ..*rows },
                panel: weights,
                step,
                next,
                is_streamed,
                bias: bias.get(panel.column..panel.column + panel.count).unwrap_or_default(),
                left: panel.column - first_column,
                count: panel.count,
                bounds,
            };
            with_simd!(self.isa, s => job.run(s, tile));
        }
    }
}
