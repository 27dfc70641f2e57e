//! Runs several steps on a few rows at a time, so that what passes between them stays in the first-level cache.
//!
//! Each step computes what its own kernel would, so joining them changes no result.

use std::iter::zip;
use std::ops::RangeInclusive;

use bytemuck::{cast_slice, cast_slice_mut};
use xconv_ir::Result;
use xconv_ir::op::{Binary, Reduction};

use super::reduce::{Fold, Softmax};
use super::{Function, vectorized};
use crate::Isa;
use crate::kernel::{Buffers, Kernel};
use crate::simd::{Target, boxed};

pub(crate) const MAX_STEPS: usize = 12;

/// Shorter rows do not repay a loop each, and longer ones outgrow the cache.
pub(crate) const WIDTHS: RangeInclusive<usize> = 32..=8192;

/// The values of a chunk, unless one row has more.
const CHUNK: usize = 1536;

#[derive(Clone, Copy)]
pub(crate) enum Operation {
    Binary(Binary),
    Function(Function),
    /// `Sum`, `Mean` or `Max`.
    Reduce(Reduction),
    Softmax(f32),
}

impl Operation {
    pub fn binary(kind: Binary) -> Option<Self> {
        use Binary::*;
        matches!(kind, Add | Sub | Mul | Div | SquaredDifference).then_some(Self::Binary(kind))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Place {
    Input(usize),
    /// The result of an earlier step.
    Step(usize),
}

/// An operand. Its rows repeat if the result has more, and its values if it has one in a row.
#[derive(Clone, Copy)]
pub(crate) struct Source {
    pub place: Place,
    pub rows: usize,
    pub width: usize,
}

pub(crate) struct RowStep {
    pub operation: Operation,
    /// An operation of one operand has it twice.
    pub sources: [Source; 2],
    pub width: usize,
}

struct Rows {
    isa: Isa,
    steps: Vec<RowStep>,
    /// For each step but the last, the part of the scratch memory that holds its result.
    registers: Vec<usize>,
    chunk_rows: usize,
    width: usize,
}

/// The last step gives the result. `width` is that of the widest rows.
pub(crate) fn kernel(steps: Vec<RowStep>, width: usize, target: Target<'_>) -> Box<dyn Kernel> {
    let mut registers: Vec<usize> = Vec::new();
    for index in 0..steps.len() - 1 {
        let is_needed =
            |step| steps[index..].iter().flat_map(|later| later.sources).any(|x| x.place == Place::Step(step));
        let is_free = |register: &usize| !(0..index).any(|step| registers[step] == *register && is_needed(step));
        registers.push((0..index).find(is_free).unwrap_or(index));
    }
    boxed(Rows { isa: target.isa, steps, registers, chunk_rows: (CHUNK / width).max(1), width })
}

/// The rows of an operand, from that which meets a chunk's first on, and then round again.
struct Cycle<'a> {
    values: &'a [f32],
    at: usize,
    width: usize,
}

impl<'a> Cycle<'a> {
    #[inline(always)]
    fn next(&mut self) -> &'a [f32] {
        if self.at == self.values.len() {
            self.at = 0;
        }
        self.at += self.width;
        &self.values[self.at - self.width..self.at]
    }
}

/// One operand may have one value for the whole row.
#[inline(always)]
fn combine(x: &[f32], y: &[f32], results: &mut [f32], formula: impl Fn(f32, f32) -> f32) {
    match (x, y) {
        (_, &[y]) => {
            for (result, &x) in zip(results, x) {
                *result = formula(x, y);
            }
        }
        (&[x], _) => {
            for (result, &y) in zip(results, y) {
                *result = formula(x, y);
            }
        }
        _ => {
            for (result, (&x, &y)) in zip(results, zip(x, y)) {
                *result = formula(x, y);
            }
        }
    }
}

impl RowStep {
    fn run(&self, isa: Isa, [mut x, mut y]: [Cycle<'_>; 2], results: &mut [f32]) {
        macro_rules! each_row {
            ($formula:expr) => {
                vectorized!(
                    isa,
                    for results in results.chunks_mut(self.width) {
                        combine(x.next(), y.next(), results, $formula);
                    }
                )
            };
        }
        // The only operand of a step has all the rows.
        let values = &x.values[x.at..];
        match self.operation {
            Operation::Binary(Binary::Add) => each_row!(|x, y| x + y),
            Operation::Binary(Binary::Sub) => each_row!(|x, y| x - y),
            Operation::Binary(Binary::Mul) => each_row!(|x, y| x * y),
            Operation::Binary(Binary::Div) => each_row!(|x, y| x / y),
            Operation::Binary(Binary::SquaredDifference) => each_row!(|x, y| (x - y) * (x - y)),
            Operation::Binary(_) => unreachable!("`Operation::binary` takes no other"),
            Operation::Function(function) => {
                results.copy_from_slice(&values[..results.len()]);
                function.apply(isa, results);
            }
            Operation::Reduce(kind) => Fold { isa, kind, length: x.width }.rows(values, results),
            Operation::Softmax(beta) => Softmax { isa, beta, length: x.width }.rows(values, results),
        }
    }
}

impl Rows {
    fn register_len(&self) -> usize {
        (self.chunk_rows * self.width).next_multiple_of(16)
    }

    /// Fills `output`, whose first row is `top`.
    fn chunk(&self, inputs: &[&[u8]], top: usize, registers: &mut [&mut [f32]], output: &mut [f32]) {
        let rows = output.len() / self.steps[self.registers.len()].width;
        for (index, step) in self.steps.iter().enumerate() {
            let own = self.registers.get(index);
            let register = own.map(|&own| std::mem::take(&mut registers[own])).unwrap_or_default();
            let operands = step.sources.map(|Source { place, rows, width }| match place {
                Place::Input(input) => Cycle { values: cast_slice(inputs[input]), at: top % rows * width, width },
                Place::Step(earlier) => Cycle { values: &*registers[self.registers[earlier]], at: 0, width },
            });
            match own {
                Some(&own) => {
                    step.run(self.isa, operands, &mut register[..rows * step.width]);
                    registers[own] = register;
                }
                None => step.run(self.isa, operands, output),
            }
        }
    }
}

impl Kernel for Rows {
    fn name(&self) -> &'static str {
        "f32 rows"
    }

    fn thread_scratch_bytes(&self) -> usize {
        self.registers.iter().map(|register| register + 1).fold(0, usize::max) * self.register_len() * size_of::<f32>()
    }

    fn run(&self, Buffers { inputs, outputs, threads, .. }: Buffers<'_, '_>) -> Result<()> {
        let output: &mut [f32] = cast_slice_mut(outputs[0]);
        let width = self.steps[self.registers.len()].width;
        let cycles = output.len() / width * self.width * self.steps.len() / 4;
        threads.bands(output, width, cycles, &|rows, band, scratch| {
            let mut parts = cast_slice_mut(&mut scratch[..self.thread_scratch_bytes()]).chunks_mut(self.register_len());
            let mut registers: [&mut [f32]; MAX_STEPS] = std::array::from_fn(|_| parts.next().unwrap_or_default());
            for (top, output) in zip(rows.step_by(self.chunk_rows), band.chunks_mut(self.chunk_rows * width)) {
                self.chunk(inputs, top, &mut registers, output);
            }
        });
        Ok(())
    }
}
