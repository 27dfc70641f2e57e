//! A session's threads, and safe ways to share an output among them.

#![allow(unsafe_code)]

mod pool;
mod sync;

use std::marker::PhantomData;
use std::ops::Range;
use std::slice;

use xconv_ir::{Result, require, unsupported};

use self::pool::Pool;
use crate::aligned::Aligned;

/// A job shorter than this gains less from a second core than it loses in handing over its data.
const MIN_SHARED_CYCLES: usize = 24_000;

/// The caller and its workers, each with its own scratch memory. No job allocates.
pub(crate) struct Threads {
    pool: Option<Pool>,
    scratch: Vec<Aligned>,
}

/// A rectangle of a row-major matrix that one task alone may write.
pub(crate) struct Tile<'a, T> {
    rows: Range<usize>,
    columns: Range<usize>,
    corner: *mut T,
    stride: usize,
    matrix: PhantomData<&'a mut [T]>,
}

impl<T> Tile<'_, T> {
    pub fn rows(&self) -> Range<usize> {
        self.rows.clone()
    }

    pub fn columns(&self) -> Range<usize> {
        self.columns.clone()
    }

    /// The width of the whole matrix.
    pub fn stride(&self) -> usize {
        self.stride
    }

    /// All of it, for a while.
    #[inline]
    pub fn reborrow(&mut self) -> Tile<'_, T> {
        Tile { rows: self.rows(), columns: self.columns(), ..*self }
    }

    /// The tile's columns of one of its rows, which is counted from the top of the whole matrix.
    #[inline]
    pub fn row(&mut self, row: usize) -> &mut [T] {
        assert!(self.rows.contains(&row));
        // SAFETY: the row lies in the tile, which lies in the matrix and overlaps no other tile.
        unsafe { slice::from_raw_parts_mut(self.corner.add((row - self.rows.start) * self.stride), self.columns.len()) }
    }

    /// Some columns, which are counted from its own left, of each of some rows. The bounds are checked once for all.
    #[inline(always)]
    pub fn lines(&mut self, rows: Range<usize>, columns: Range<usize>) -> impl Iterator<Item = &mut [T]> {
        assert!(self.rows.start <= rows.start && rows.end <= self.rows.end);
        assert!(columns.start <= columns.end && columns.end <= self.columns.len());
        let first = self.corner.wrapping_add((rows.start - self.rows.start) * self.stride + columns.start);
        let stride = self.stride;
        // SAFETY: each line lies in the tile, which overlaps no other tile, and is lent once.
        (0..rows.len()).map(move |row| unsafe { slice::from_raw_parts_mut(first.add(row * stride), columns.len()) })
    }

    /// [`Self::lines`] for a constant number of rows, which start `first` below its top.
    #[inline(always)]
    pub fn block<const ROWS: usize>(&mut self, first: usize, left: usize, width: usize) -> [&mut [T]; ROWS] {
        let within = |start: usize, len: usize, all: &Range<usize>| start.saturating_add(len) <= all.end - all.start;
        assert!(within(first, ROWS, &self.rows) && within(left, width, &self.columns));
        // SAFETY: each line lies in the tile, which overlaps no other tile, and is lent once.
        std::array::from_fn(|row| unsafe {
            slice::from_raw_parts_mut(self.corner.add((first + row) * self.stride + left), width)
        })
    }

    /// All its elements, if the tile is as wide as the matrix.
    #[inline]
    pub fn whole_rows(&mut self) -> Option<&mut [T]> {
        // SAFETY: the rows of such a tile adjoin, and it overlaps no other tile.
        let elements = || unsafe { slice::from_raw_parts_mut(self.corner, self.rows.len() * self.stride) };
        (self.columns.len() == self.stride).then(elements)
    }

    /// The tile's first element. Its rows are as far apart as the matrix is wide.
    #[inline]
    pub fn as_mut_ptr(&mut self) -> *mut T {
        self.corner
    }
}

// Tasks are trait objects, so that the code which shares them out is not compiled again for each kernel.
type BandTask<'a, T> = dyn Fn(Range<usize>, &mut [T], &mut [u8]) + Sync + 'a;
pub(crate) type TileTask<'a, T> = dyn Fn(Tile<'_, T>, &mut [u8]) + Sync + 'a;

/// The start of a slice of which each thread takes its own part.
struct Parts<T>(*mut T);

// SAFETY: an element is only ever reached from one thread at a time.
unsafe impl<T: Send> Sync for Parts<T> {}

impl<T> Parts<T> {
    fn at(&self, index: usize) -> *mut T {
        self.0.wrapping_add(index)
    }
}

impl Threads {
    /// The caller alone.
    pub fn single() -> Self {
        Self { pool: None, scratch: vec![Aligned::zeroed(0)] }
    }

    pub fn new(count: usize) -> Result<Self> {
        require!(count <= Pool::MAX_THREADS, "{count} threads are over the limit of {}", Pool::MAX_THREADS);
        if count <= 1 {
            return Ok(Self::single());
        }
        let pool = Pool::new(count).map_err(|error| unsupported!("cannot start {count} threads: {error}"))?;
        Ok(Self { pool: Some(pool), scratch: (0..count).map(|_| Aligned::zeroed(0)).collect() })
    }

    /// Gives each thread at least `bytes` of scratch memory.
    pub fn reserve(&mut self, bytes: usize) -> xconv_ir::Result<()> {
        self.scratch.iter_mut().try_for_each(|scratch| scratch.reserve(bytes))
    }

    /// How many threads share a job that would take one core about `cycles`.
    pub fn sharing(&self, cycles: usize) -> usize {
        if cycles < MIN_SHARED_CYCLES { 1 } else { self.scratch.len() }
    }

    /// Calls `task(rows, their elements, scratch)` for bands that cover `output`: one band if the job stays on the
    /// caller, else one for each thread.
    pub fn bands<T: Send>(&mut self, output: &mut [T], row_len: usize, cycles: usize, task: &BandTask<'_, T>) {
        let rows = output.len().checked_div(row_len).unwrap_or(0);
        let band = rows.div_ceil(self.sharing(cycles));
        self.tiles(output, row_len, [band, row_len], cycles, &|mut tile, scratch| {
            task(tile.rows(), tile.whole_rows().expect("a band is as wide as the output"), scratch);
        });
    }

    /// Calls `task(tile, scratch)` for tiles of `[height, width]` that cover `output`, smaller at its edges. Each
    /// thread starts on its own run of them, in row-major order, and then helps the others.
    pub fn tiles<T: Send>(
        &mut self,
        output: &mut [T],
        row_len: usize,
        [height, width]: [usize; 2],
        cycles: usize,
        task: &TileTask<'_, T>,
    ) {
        if output.is_empty() {
            return;
        }
        assert!(output.len().is_multiple_of(row_len), "the output must hold whole rows");
        let rows = output.len() / row_len;
        let across = row_len.div_ceil(width);
        let matrix = Parts(output.as_mut_ptr());
        self.run(rows.div_ceil(height) * across, cycles, &|index, scratch| {
            let top = index / across * height;
            let left = index % across * width;
            let tile = Tile {
                rows: top..rows.min(top + height),
                columns: left..row_len.min(left + width),
                corner: matrix.at(top * row_len + left),
                stride: row_len,
                matrix: PhantomData,
            };
            task(tile, scratch);
        });
    }

    fn run(&mut self, count: usize, cycles: usize, task: &(dyn Fn(usize, &mut [u8]) + Sync)) {
        let shared = count > 1 && self.sharing(cycles) > 1;
        match &mut self.pool {
            Some(pool) if shared => {
                let scratch = Parts(self.scratch.as_mut_ptr());
                // SAFETY: there is one buffer for each of the pool's threads, and each thread has its own index.
                pool.run(count, &|index, thread| task(index, unsafe { &mut *scratch.at(thread) }));
            }
            _ => (0..count).for_each(|index| task(index, &mut self.scratch[0])),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::thread;

    use super::*;

    #[test]
    fn tiles_cover_the_output_once() {
        for count in [1, 2, 5] {
            let mut threads = Threads::new(count).unwrap();
            threads.reserve(8).unwrap();
            for (rows, columns) in (1..12).flat_map(|rows| (1..12).map(move |columns| (rows, columns))) {
                let mut output = vec![0; rows * columns];
                threads.tiles(&mut output, columns, [3, 4], usize::MAX, &|mut tile, scratch| {
                    scratch[7] = 1;
                    for row in tile.rows() {
                        tile.columns().zip(tile.row(row)).for_each(|(column, cell)| *cell += row * columns + column);
                    }
                });
                threads.bands(&mut output, columns, usize::MAX, &|rows, band, _| {
                    (rows.start * columns..).zip(band).for_each(|(index, cell)| *cell += index + 1);
                });
                assert!(output.iter().enumerate().all(|(index, &cell)| cell == 2 * index + 1));
            }
        }
    }

    #[test]
    fn a_small_job_stays_on_the_caller() {
        let mut ran_on = [None; 64];
        Threads::new(4).unwrap().tiles(&mut ran_on, 1, [1, 1], 100, &|mut tile, _| {
            tile.row(tile.rows().start)[0] = Some(thread::current().id());
        });
        assert_eq!(ran_on, [Some(thread::current().id()); 64]);
    }

    #[test]
    fn a_panic_reaches_the_caller_and_spares_the_pool() {
        let mut threads = Threads::new(2).unwrap();
        let mut output = [0; 8];
        let failing = || threads.bands(&mut output, 1, usize::MAX, &|rows, _, _| assert_eq!(rows.start, 0));
        assert!(catch_unwind(AssertUnwindSafe(failing)).is_err());
        threads.bands(&mut output, 1, usize::MAX, &|_, band, _| band.fill(1));
        assert_eq!(output, [1; 8]);
    }
}
