//! Holds a micro-kernel against plain sums, so that a CPU or an emulator that gets an instruction wrong is not trusted.

use bytemuck::cast_slice_mut;

use super::{BLOCK_ROWS, Matrix, MicroKernel, Order, PerColumn, Rows, micro_kernel};
use crate::Isa;
use crate::aligned::Aligned;
use crate::simd::offsets::Offsets;

/// A product whose rows are made of runs, with a gap after each, as the windows of an image are.
#[derive(Debug, Clone, Copy)]
pub(super) struct Trial {
    pub rows: usize,
    pub columns: usize,
    pub runs: usize,
    pub run: usize,
    pub order: Order,
    /// One sum in so many is checked.
    pub sampling: usize,
}

pub(crate) fn multiplies_rightly(isa: Isa) -> bool {
    is_right(&*micro_kernel(isa))
}

/// It goes through every height of tile, in well under a millisecond.
pub(super) fn is_right(kernel: &dyn MicroKernel) -> bool {
    let columns = kernel.sizes().strip - 1;
    let trial = |(rows, run)| Trial { rows, columns, runs: 2, run, order: Order::Columns, sampling: 11 };
    [(10, 5), (40, 38)].map(trial).iter().all(|trial| trial.passes(kernel))
}

impl Trial {
    pub fn passes(&self, kernel: &dyn MicroKernel) -> bool {
        const GAP: usize = 3;
        let Self { rows, columns, runs, run, order, sampling } = *self;
        let sizes = kernel.sizes();
        let depth = runs * run;
        let place = |row: usize, term: usize| (row * runs + term / run) * (run + GAP) + term % run;
        let scrambled = |index: usize| (index.wrapping_mul(index).wrapping_mul(0x9e37_79b1) >> 19) as u8;
        let x: Vec<u8> = (0..place(rows, 0)).map(scrambled).collect();
        let y: Vec<u8> = (x.len()..x.len() + columns * depth).map(scrambled).collect();
        let weights = Matrix { bytes: &y, order, depth, columns, run };

        let offsets = |places: &mut dyn Iterator<Item = usize>| {
            Offsets::new(places.map(|place| place * sizes.activation_bytes)).expect("the problem is small")
        };
        let row_offsets = offsets(&mut (0..rows).map(|row| place(row, 0)));
        let terms = (0..depth).step_by(run).flat_map(|start| (start..start + run).step_by(sizes.step));
        let steps = offsets(&mut terms.map(|term| place(0, term)));
        let starts = PerColumn(std::array::from_fn(|column| 1000 * column as i32));
        let mut staged = Aligned::zeroed((x.len() + sizes.step) * sizes.activation_bytes);
        // The kernel must not count on new memory.
        let mut packed = vec![0x55; sizes.packed_bytes(steps.len(), columns)];
        let mut room = vec![0x55; kernel.gathered_bytes(rows, steps.len())];
        let mut sums = Aligned::zeroed(BLOCK_ROWS * sizes.strip * size_of::<i32>());
        let sums = cast_slice_mut(&mut sums);
        kernel.pad(-3, &mut staged);
        kernel.stage(&x, &mut staged[..x.len() * sizes.activation_bytes]);
        kernel.pack(&weights, &mut packed);

        let expected = |row: usize, column: usize| {
            let mut sum = starts.0[column];
            for start in (0..depth).step_by(run) {
                for (term, &byte) in (start..).zip(&x[place(row, start)..][..run]) {
                    sum += (i32::from(byte as i8) + sizes.shift) * i32::from(weights.at(term, column) as i8);
                }
            }
            sum
        };
        kernel.gather(Rows::new(&staged, &row_offsets, 0..rows, &steps), &mut room).blocks(sizes.strip).all(|block| {
            kernel.multiply(&block, &packed, columns, &starts.0, sums);
            block.range(0).zip(sums.chunks(sizes.strip)).all(|(row, sums)| {
                (row % sampling..columns).step_by(sampling).all(|column| sums[column] == expected(row, column))
            })
        })
    }
}
