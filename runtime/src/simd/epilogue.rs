//! The steps that follow a layer while its results are still in the cache. They are one list for every element type.

use bytemuck::{Pod, cast_slice};

use super::broadcast::Combine;
use crate::threads::Tile;

/// A function of each element, applied in place.
type Mapper<T> = dyn Fn(&mut [T]) + Send + Sync;

pub(super) enum Step<T> {
    Map(Box<Mapper<T>>),
    /// Its first operand is the result so far, and its second the kernel's last input.
    Residual(Box<dyn Combine<T>>),
}

#[derive(Default)]
pub(super) struct Epilogue<T>(pub Vec<Step<T>>);

impl<T: Pod> Epilogue<T> {
    /// `results` lie at `start` in the kernel's output.
    pub fn finish(&self, results: &mut [T], start: usize, inputs: &[&[u8]]) {
        for step in &self.0 {
            match step {
                Step::Map(map) => map(results),
                Step::Residual(sum) => {
                    let other = cast_slice(inputs[inputs.len() - 1]);
                    sum.combine(None, &other[start..][..results.len()], results);
                }
            }
        }
    }

    /// `tile` is part of a matrix that lies at `start` in the kernel's output.
    pub fn finish_tile(&self, tile: &mut Tile<'_, T>, start: usize, inputs: &[&[u8]]) {
        if self.0.is_empty() {
            return;
        }
        let rows = tile.rows();
        let start = start + tile.columns().start;
        let stride = tile.stride();
        match tile.whole_rows() {
            Some(results) => self.finish(results, start + rows.start * stride, inputs),
            None => rows.for_each(|row| self.finish(tile.row(row), start + row * stride, inputs)),
        }
    }
}
