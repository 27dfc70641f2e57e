//! The right operand of a product, as it is stored.

use std::iter::zip;
use std::ops::Range;

#[derive(Debug, Clone, Copy)]
pub(in crate::simd) enum Order {
    /// The values of a column adjoin.
    Columns,
    /// Those of a row adjoin, and rows are this far apart.
    Rows(usize),
}

/// `depth` rows of `columns` signed bytes.
#[derive(Debug, Clone, Copy)]
pub(in crate::simd) struct Matrix<'a> {
    pub bytes: &'a [u8],
    pub order: Order,
    pub depth: usize,
    pub columns: usize,
    /// A column is made of runs of this length, and the activations that meet one run adjoin.
    pub run: usize,
}

impl Matrix<'_> {
    pub fn part(&self, columns: Range<usize>) -> Self {
        let start = match self.order {
            Order::Columns => columns.start * self.depth,
            Order::Rows(_) => columns.start,
        };
        Self { bytes: &self.bytes[start..], columns: columns.len(), ..*self }
    }

    /// Sets the first of `totals` to the sum of each column.
    #[inline(always)]
    pub fn totals(&self, totals: &mut [i32]) {
        let add = |total: i32, byte: &u8| total.wrapping_add((*byte as i8).into());
        let totals = &mut totals[..self.columns];
        match self.order {
            Order::Columns => {
                for (total, column) in zip(totals, self.bytes.chunks(self.depth)) {
                    *total = column.iter().fold(0, add);
                }
            }
            Order::Rows(stride) => {
                totals.fill(0);
                for row in self.bytes.chunks(stride).take(self.depth) {
                    zip(&mut *totals, row).for_each(|(total, byte)| *total = add(*total, byte));
                }
            }
        }
    }

    /// Fills `packed` with lines of `width` lanes, each of which holds the next `GROUP` bytes of its column. Zeros fill
    /// the spare lanes, and each run up to a multiple of `step`.
    #[inline(always)]
    pub fn interleave<const GROUP: usize>(&self, width: usize, step: usize, packed: &mut [u8]) {
        if self.columns < width || !self.run.is_multiple_of(step) {
            packed.fill(0);
        }
        let runs = packed.as_chunks_mut::<GROUP>().0.chunks_exact_mut(self.run.next_multiple_of(step) / GROUP * width);
        for (top, lines) in zip((0..).step_by(self.run), runs) {
            let (whole, rest) = lines.split_at_mut(self.run / GROUP * width);
            match self.order {
                Order::Columns => self.interleave_columns(top, width, whole),
                Order::Rows(stride) => self.interleave_rows(top, stride, width, whole),
            }
            for row in self.run / GROUP * GROUP..self.run {
                for (column, lane) in rest[..self.columns].iter_mut().enumerate() {
                    lane[row % GROUP] = self.at(top + row, column);
                }
            }
        }
    }

    #[inline(always)]
    pub fn at(&self, row: usize, column: usize) -> u8 {
        match self.order {
            Order::Columns => self.bytes[column * self.depth + row],
            Order::Rows(stride) => self.bytes[row * stride + column],
        }
    }

    #[inline(always)]
    fn interleave_columns<const GROUP: usize>(&self, top: usize, width: usize, lines: &mut [[u8; GROUP]]) {
        // A few lines at a time, so that they stay in the first-level cache until every column has been to them.
        const LINES: usize = 64;
        for (block, lines) in lines.chunks_mut(LINES * width).enumerate() {
            for column in 0..self.columns {
                let groups = self.bytes[column * self.depth + top + block * LINES * GROUP..].as_chunks().0;
                zip(lines.chunks_exact_mut(width), groups).for_each(|(line, group)| line[column] = *group);
            }
        }
    }

    #[inline(always)]
    fn interleave_rows<const GROUP: usize>(&self, top: usize, stride: usize, width: usize, lines: &mut [[u8; GROUP]]) {
        for (index, line) in lines.chunks_exact_mut(width).enumerate() {
            let mut rows = [&[][..]; GROUP];
            for (place, row) in rows.iter_mut().enumerate() {
                *row = &self.bytes[(top + index * GROUP + place) * stride..][..self.columns];
            }
            for (column, lane) in line[..self.columns].iter_mut().enumerate() {
                for place in 0..GROUP {
                    lane[place] = rows[place][column];
                }
            }
        }
    }
}
