//! Runs an elementwise operator over broadcast operands, by writing a few rows of each out in full.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use xconv_ir::Result;

use crate::aligned::ALIGNMENT;
use crate::kernel::{Buffers, Kernel};

/// Long enough to pay for a call, and short enough to stay in the first-level cache.
const CHUNK_BYTES: usize = 4096;

/// An operator on runs of equal length.
pub(super) trait Combine<T>: Send + Sync {
    /// Without `first`, the first operand is what `output` holds.
    fn combine(&self, first: Option<&[T]>, second: &[T], output: &mut [T]);
}

/// Adjacent axes that the same operands have.
#[derive(Debug, Clone, Copy)]
struct Axis {
    size: usize,
    /// For each operand; 0 if it is broadcast.
    strides: [usize; 2],
}

/// The result is read as `[outer..., rows, columns]`.
pub(super) struct Broadcast<T> {
    operator: Box<dyn Combine<T>>,
    /// Innermost first.
    outer: Vec<Axis>,
    rows: Axis,
    columns: Axis,
    chunk_rows: usize,
}

impl<T: Pod> Broadcast<T> {
    pub fn new(operator: Box<dyn Combine<T>>, operands: [&[usize]; 2], result: &[usize]) -> Self {
        let mut axes = Vec::<Axis>::new();
        let mut volumes = [1, 1];
        for (depth, &size) in result.iter().rev().enumerate().filter(|&(_, &size)| size > 1) {
            let present = operands.map(|shape| shape.iter().rev().nth(depth) == Some(&size));
            match axes.last_mut() {
                Some(last) if last.strides.map(|stride| stride > 0) == present => last.size *= size,
                _ => axes.push(Axis { size, strides: [0, 1].map(|i| if present[i] { volumes[i] } else { 0 }) }),
            }
            volumes = [0, 1].map(|i| if present[i] { volumes[i] * size } else { volumes[i] });
        }
        while axes.len() < 2 {
            axes.insert(0, Axis { size: 1, strides: [1, 1] });
        }
        let columns = axes[0];
        let rows = axes[1];
        let chunk_rows = (CHUNK_BYTES / size_of::<T>() / columns.size).clamp(1, rows.size);
        Self { operator, outer: axes.split_off(2), rows, columns, chunk_rows }
    }

    /// The elements of scratch memory that one operand is written out in.
    fn expanded_len(&self) -> usize {
        (self.chunk_rows * self.columns.size).next_multiple_of(ALIGNMENT)
    }

    /// Where a row starts in each operand.
    fn offsets(&self, mut row: usize) -> [usize; 2] {
        let mut offsets = [0, 0];
        for axis in std::iter::once(&self.rows).chain(&self.outer) {
            offsets = [0, 1].map(|i| offsets[i] + row % axis.size * axis.strides[i]);
            row /= axis.size;
        }
        offsets
    }

    /// `count` rows of an operand from `offset` on.
    fn expand<'a>(&self, operand: &'a mut Expanded<'_, T>, offset: usize, count: usize) -> &'a [T] {
        let width = self.columns.size;
        let source = &operand.values[offset..];
        let has_rows = self.rows.strides[operand.index] > 0;
        let has_columns = self.columns.strides[operand.index] > 0;
        if has_columns && (has_rows || count == 1) {
            return &source[..count * width];
        }
        let target = &mut operand.buffer[..count * width];
        if operand.held.is_some_and(|held| held.0 == offset && held.1 >= count) {
            return target;
        }
        operand.held = Some((offset, count));
        if has_rows {
            target.chunks_mut(width).zip(source).for_each(|(row, &value)| row.fill(value));
        } else {
            target[..width].copy_from_slice(&source[..width]);
            for filled in
                std::iter::successors(Some(width), |filled| Some(2 * filled)).take_while(|&n| n < count * width)
            {
                target.copy_within(..filled.min(count * width - filled), filled);
            }
        }
        target
    }
}

struct Expanded<'a, T> {
    index: usize,
    values: &'a [T],
    buffer: &'a mut [T],
    /// The offset and the count of the rows that are in `buffer`.
    held: Option<(usize, usize)>,
}

impl<T: Pod + Send + Sync> Kernel for Broadcast<T> {
    fn name(&self) -> &'static str {
        match size_of::<T>() {
            1 => "int8 arithmetic",
            2 => "int16 arithmetic",
            _ => "f32 arithmetic",
        }
    }

    fn thread_scratch_bytes(&self) -> usize {
        2 * self.expanded_len() * size_of::<T>()
    }

    fn run(&self, buffers: Buffers<'_, '_>) -> Result<()> {
        let width = self.columns.size;
        let cycles = buffers.outputs[0].len() / 2;
        buffers.threads.bands(cast_slice_mut(buffers.outputs[0]), width, cycles, &|rows, output, scratch| {
            let (left, right) =
                cast_slice_mut(&mut scratch[..self.thread_scratch_bytes()]).split_at_mut(self.expanded_len());
            let operand = |index: usize, buffer| Expanded {
                index,
                values: cast_slice(buffers.inputs[index]),
                buffer,
                held: None,
            };
            let mut a = operand(0, left);
            let mut b = operand(1, right);
            let mut row = rows.start;
            while row < rows.end {
                let count = self.chunk_rows.min(rows.end - row).min(self.rows.size - row % self.rows.size);
                let [at_a, at_b] = self.offsets(row);
                let output = &mut output[(row - rows.start) * width..][..count * width];
                self.operator.combine(Some(self.expand(&mut a, at_a, count)), self.expand(&mut b, at_b, count), output);
                row += count;
            }
        });
        Ok(())
    }
}
