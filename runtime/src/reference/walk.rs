//! Strided traversal of several tensors in step, and the strided copy that most data movement comes down to.

use bytemuck::Pod;

/// One loop of a traversal, with a stride in elements for each of `N` tensors.
#[derive(Debug, Clone, Copy)]
pub(super) struct Axis<const N: usize> {
    pub size: usize,
    pub strides: [isize; N],
}

impl<const N: usize> Axis<N> {
    pub fn advance(&self, offsets: [usize; N], steps: usize) -> [usize; N] {
        std::array::from_fn(|i| offsets[i].wrapping_add_signed(self.strides[i] * steps as isize))
    }
}

/// Nested loops, with neighbours merged wherever every tensor allows it, so that rows are as long as they can be.
#[derive(Debug, Clone)]
pub(super) struct Walk<const N: usize> {
    outer: Vec<Axis<N>>,
    pub row: Axis<N>,
}

/// The strides of a row-major tensor.
pub(super) fn strides(shape: &[usize]) -> Vec<isize> {
    let mut strides = vec![1isize; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis].saturating_mul(shape[axis] as isize);
    }
    strides
}

/// The strides that read `shape` as if it were broadcast to `rank` axes.
pub(super) fn broadcast_strides(shape: &[usize], rank: usize) -> Vec<isize> {
    let own = strides(shape).into_iter().zip(shape).map(|(stride, &size)| if size == 1 { 0 } else { stride });
    std::iter::repeat_n(0, rank - shape.len()).chain(own).collect()
}

impl<const N: usize> Walk<N> {
    pub fn new(sizes: &[usize], strides: [&[isize]; N]) -> Self {
        if sizes.contains(&0) {
            return Self { outer: Vec::new(), row: Axis { size: 0, strides: [0; N] } };
        }
        let mut outer: Vec<Axis<N>> = Vec::new();
        for (index, &size) in sizes.iter().enumerate().filter(|&(_, &size)| size > 1) {
            let strides = strides.map(|strides| strides[index]);
            match outer.last_mut() {
                Some(last) if last.strides == strides.map(|stride| stride * size as isize) => {
                    *last = Axis { size: last.size * size, strides };
                }
                _ => outer.push(Axis { size, strides }),
            }
        }
        let row = outer.pop().unwrap_or(Axis { size: 1, strides: [0; N] });
        Self { outer, row }
    }

    /// Visits `over`, with each of `shapes` broadcast to it.
    pub fn broadcast(over: &[usize], shapes: [&[usize]; N]) -> Self {
        let strides = shapes.map(|shape| broadcast_strides(shape, over.len()));
        Self::new(over, strides.each_ref().map(Vec::as_slice))
    }

    /// Calls `visit` with the offsets at which each row starts.
    pub fn rows(&self, start: [usize; N], visit: &mut dyn FnMut([usize; N])) {
        fn descend<const N: usize>(axes: &[Axis<N>], start: [usize; N], visit: &mut dyn FnMut([usize; N])) {
            match axes {
                [] => visit(start),
                [axis] => (0..axis.size).for_each(|step| visit(axis.advance(start, step))),
                [axis, rest @ ..] => (0..axis.size).for_each(|step| descend(rest, axis.advance(start, step), visit)),
            }
        }
        if self.row.size > 0 {
            descend(&self.outer, start, visit);
        }
    }

    /// Calls `visit` with the offsets of each element.
    pub fn elements(&self, mut visit: impl FnMut([usize; N])) {
        self.rows([0; N], &mut |start| (0..self.row.size).for_each(|step| visit(self.row.advance(start, step))));
    }
}

/// Copies a box of elements between two strided layouts, source first.
#[derive(Debug, Clone)]
pub(super) struct StridedCopy {
    walk: Walk<2>,
    /// In a transposition, the axis that is contiguous in the source. It is taken out of `walk`.
    across: Option<Axis<2>>,
}

impl StridedCopy {
    pub fn new(sizes: &[usize], from: &[isize], to: &[isize]) -> Self {
        let mut walk = Walk::new(sizes, [from, to]);
        let transposes = walk.row.strides[0] > 1 && walk.row.strides[1] == 1;
        let across = walk.outer.iter().position(|axis| transposes && axis.strides[0] == 1);
        Self { across: across.map(|index| walk.outer.remove(index)), walk }
    }

    pub fn run<T: Pod>(&self, x: &[T], out: &mut [T], start: [usize; 2]) {
        let row = self.walk.row;
        self.walk.rows(start, &mut |[from, to]| match (self.across, row.strides) {
            (Some(across), _) => transpose(&x[from..], &mut out[to..], across, row),
            (None, [1, 1]) => out[to..][..row.size].copy_from_slice(&x[from..][..row.size]),
            (None, [0, 1]) => out[to..][..row.size].fill(x[from]),
            (None, _) => {
                for [from, to] in (0..row.size).map(|step| row.advance([from, to], step)) {
                    out[to] = x[from];
                }
            }
        });
    }
}

/// Works in square tiles, so that each cache line is used whole on both sides before it is evicted.
fn transpose<T: Pod>(x: &[T], out: &mut [T], across: Axis<2>, row: Axis<2>) {
    const TILE: usize = 16;
    let x_stride = row.strides[0] as usize;
    let out_stride = across.strides[1] as usize;
    let mut tile = [[T::zeroed(); TILE]; TILE];
    for i in (0..across.size).step_by(TILE) {
        let height = TILE.min(across.size - i);
        for j in (0..row.size).step_by(TILE) {
            let width = TILE.min(row.size - j);
            let x = &x[j * x_stride + i..];
            let out = &mut out[i * out_stride + j..];
            if height == TILE && width == TILE {
                // A local copy, since strides that are powers of two map all the lines of a tile to one cache set.
                tile.iter_mut().enumerate().for_each(|(j, line)| line.copy_from_slice(&x[j * x_stride..][..TILE]));
                for i in 0..TILE {
                    out[i * out_stride..][..TILE].iter_mut().zip(&tile).for_each(|(out, line)| *out = line[i]);
                }
            } else {
                for i in 0..height {
                    let line = out[i * out_stride..][..width].iter_mut();
                    line.enumerate().for_each(|(j, out)| *out = x[j * x_stride + i]);
                }
            }
        }
    }
}
