//! Kernels for each instruction set. A call that none of them takes is left to the reference kernels.

mod bands;
mod batch;
mod broadcast;
mod cache;
mod epilogue;
mod float;
mod geometry;
mod int8;
mod offsets;
pub(crate) mod prefetch;
mod product;
#[cfg(test)]
mod tests;
mod vector;

use std::cell::RefCell;

use xconv_ir::op::{Activation, Binary};
use xconv_ir::{DType, Op, Type};

pub(crate) use self::bands::{Bands, Stage, band_lines};
pub(crate) use self::cache::WeightCache;
pub(crate) use self::float::{Function, rows};
use self::geometry::Geometry;
pub(crate) use self::product::multiplies_rightly;
#[cfg(target_arch = "x86_64")]
pub(crate) use self::product::request_amx;
use crate::aligned::{ALIGNMENT, Aligned, Slabs};
use crate::kernel::{Call, Kernel};
use crate::{Isa, Options, Rounding};

/// What a kernel is prepared for.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    isa: Isa,
    rounding: Rounding,
    cache: &'a WeightCache,
    slabs: Option<&'a RefCell<Slabs>>,
}

impl<'a> Target<'a> {
    pub fn new(options: &Options, cache: &'a WeightCache) -> Self {
        Self { isa: options.isa, rounding: options.rounding, cache, slabs: None }
    }

    /// For kernels that are prepared together and dropped together, since a slab reuses no room.
    pub fn packing_into(self, slabs: &'a RefCell<Slabs>) -> Self {
        Self { slabs: Some(slabs), ..self }
    }

    /// Zeros to pack weights into.
    fn room(self, len: usize) -> Option<Aligned> {
        self.slabs.map_or_else(|| Aligned::try_zeroed(len), |slabs| slabs.borrow_mut().try_take(len)).ok()
    }
}

/// The zeros above and below an image, and to its left and right.
pub(crate) type Border = [[usize; 2]; 2];

/// A function of each element alone.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Map {
    /// Indexed by the stored byte.
    Table(Box<[u8; 256]>),
    Function(Function),
}

/// A sum with the kernel's last input, which has the shape of the result.
#[derive(Debug, Clone)]
pub(crate) struct Residual {
    pub activation: Activation,
    /// Of the value so far, the other operand and the sum.
    pub types: [Type; 3],
}

impl Residual {
    const KIND: Binary = Binary::Add;
}

/// The neighbours that a layer takes in: a border before it, then a map, then a residual.
#[derive(Debug, Clone, Default)]
pub(crate) struct Fusion {
    pub border: Border,
    pub map: Option<Map>,
    pub residual: Option<Residual>,
}

type Choice = Option<Box<dyn Kernel>>;

fn boxed(kernel: impl Kernel + 'static) -> Box<dyn Kernel> {
    Box::new(kernel)
}

/// Only convolutions and dense layers may be given a map or a residual, and only they and poolings a border.
pub(crate) fn prepare(call: Call<'_>, fusion: &Fusion, target: Target<'_>) -> Choice {
    let shapes = Shapes::new(call)?;
    match (call.inputs.first()?.ty.dtype, call.outputs.first()?.dtype) {
        (DType::F32, DType::F32) => float::prepare(call, &shapes, fusion, target),
        _ => int8::prepare(call, &shapes, fusion, target),
    }
}

pub(crate) fn prepare_map(map: &Map, target: Target<'_>) -> Box<dyn Kernel> {
    match map {
        Map::Table(entries) => boxed(int8::Table { isa: target.isa, entries: **entries }),
        Map::Function(function) => boxed(float::Mapping { isa: target.isa, function: *function }),
    }
}

/// The sizes of a call's operands and first result, none of which is empty.
struct Shapes {
    inputs: Vec<Vec<usize>>,
    out: Vec<usize>,
}

impl Shapes {
    fn new(call: Call<'_>) -> Option<Self> {
        let sizes = |ty: &Type| ty.fixed_shape().filter(|shape| !shape.contains(&0));
        let inputs = call.inputs.iter().map(|operand| sizes(operand.ty)).collect::<Option<_>>()?;
        Some(Self { inputs, out: sizes(call.outputs.first()?)? })
    }

    fn x(&self) -> &[usize] {
        &self.inputs[0]
    }

    fn operands(&self) -> [&[usize]; 2] {
        [&self.inputs[0], &self.inputs[1]]
    }

    /// The size of the result's last axis.
    fn channels(&self) -> usize {
        self.out.last().copied().unwrap_or(1)
    }

    /// The windows of a convolution or a dense layer.
    fn geometry(&self, op: &Op, border: Border) -> Option<Geometry> {
        match (op, &self.inputs.get(1)?[..]) {
            (Op::Conv2D(layer) | Op::DepthwiseConv2D(layer), &[_, height, width, _]) => {
                Geometry::new(layer, [height, width], self.x(), &self.out, border)
            }
            (Op::FullyConnected { .. }, &[_, depth]) => {
                Some(Geometry::dense(self.x().iter().product::<usize>() / depth, depth))
            }
            _ => None,
        }
    }
}

/// The scratch bytes that [`split_scratch`] needs.
fn total_scratch(parts: &[usize]) -> usize {
    parts.iter().map(|bytes| bytes.next_multiple_of(ALIGNMENT)).sum()
}

/// Cuts parts of these sizes from scratch memory, each of them aligned.
fn split_scratch<const N: usize>(mut scratch: &mut [u8], parts: [usize; N]) -> [&mut [u8]; N] {
    parts.map(|bytes| {
        let (part, rest) = std::mem::take(&mut scratch).split_at_mut(bytes.next_multiple_of(ALIGNMENT));
        scratch = rest;
        &mut part[..bytes]
    })
}

/// Fills `target` with the transpose of `source`, which has `rows` rows.
fn transpose<T: Copy>(source: &[T], rows: usize, target: &mut [T]) {
    for (column, line) in target.chunks_mut(rows).enumerate() {
        let values = source[column..].iter().step_by(source.len() / rows);
        line.iter_mut().zip(values).for_each(|(target, &value)| *target = value);
    }
}
