//! Kernels on int16, in int16x8 models and between the int8 layers of a transformer. Both roundings are the reference's.
//!
//! Plain loops, which the compiler vectorizes, widen a run of values to 32 bits and narrow the results.

use std::iter::zip;
use std::marker::PhantomData;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use xconv_ir::op::{Binary, Reduction};
use xconv_ir::{DType, Op, Result, Type};

use super::arithmetic::{Formula, RescaledProduct, RescaledSum};
use super::rescale::{Fixed, Rescale};
use crate::kernel::{Buffers, Call, Kernel};
use crate::reference::quantized::binary::{Addition, product_multiplier};
use crate::reference::quantized::{Affine, Multiplier, reduce};
use crate::simd::broadcast::{Broadcast, Combine};
use crate::simd::epilogue::{Epilogue, Step};
use crate::simd::geometry::Geometry;
use crate::simd::vector::floats::low_bits;
use crate::simd::vector::{Simd, compiled};
use crate::simd::{Choice, Fusion, Residual, Shapes, Target, boxed};

const RUN: usize = 256;

fn affine(ty: &Type) -> Option<Affine> {
    Affine::of(ty).ok().filter(|affine| affine.scale.is_normal() && affine.scale > 0.0)
}

pub(super) fn choose<S: Simd>(s: S, call: Call<'_>, shapes: &Shapes, fusion: &Fusion, target: Target<'_>) -> Choice {
    let from = call.inputs[0].ty;
    let to = &call.outputs[0];
    if let (Op::Quantize { .. }, DType::F32) = (call.op, from.dtype) {
        return Some(boxed(Quantize { simd: s, out: affine(to).filter(|out| out.zero_point == 0)? }));
    }
    let x = affine(from)?;
    let out = affine(to)?;
    match (call.op, from.dtype, to.dtype) {
        (Op::Quantize { .. }, DType::I8, DType::I16) => Some(requantize::<S, i8, i16>(s, x, out)),
        (Op::Quantize { .. }, DType::I16, DType::I8) => Some(requantize::<S, i16, i8>(s, x, out)),
        (Op::Quantize { .. }, DType::I16, DType::I16) => Some(requantize::<S, i16, i16>(s, x, out)),
        (&Op::Binary(kind, activation), DType::I16, DType::I16) => {
            let scales = [x, affine(call.inputs[1].ty)?, out.within(activation.bounds())];
            Some(boxed(Broadcast::new(operator(s, kind, scales)?, shapes.operands(), &shapes.out)))
        }
        (Op::Conv2D(_) | Op::DepthwiseConv2D(_) | Op::FullyConnected { .. }, DType::I16, DType::I16)
            if fusion.map.is_none() =>
        {
            let mut steps = Vec::new();
            if let Some(Residual { activation, types: [x, y, out] }) = &fusion.residual {
                let scales = [affine(x)?, affine(y)?, affine(out)?.within(activation.bounds())];
                steps.push(Step::Residual(operator(s, Residual::KIND, scales)?));
            }
            super::int16_layer::prepare(call, shapes.geometry(call.op, fusion.border)?, Epilogue(steps), target)
        }
        (Op::Reduce { kind: kind @ (Reduction::Sum | Reduction::Mean), axes, .. }, DType::I16, DType::I16) => {
            let geometry = Geometry::of_reduction(shapes.x(), axes)?;
            let length = geometry.taps();
            let rescale = reduce::multiplier(x, out, if *kind == Reduction::Mean { length } else { 1 });
            Some(boxed(Sums { simd: s, length, channels: geometry.channels, x, rescale, out }))
        }
        _ => None,
    }
}

/// `scales` are those of the operands and the result.
fn operator<S: Simd>(s: S, kind: Binary, scales: [Affine; 3]) -> Option<Box<dyn Combine<i16>>> {
    let addition = Addition::new(kind, scales);
    Some(match kind {
        Binary::Add => pairwise(s, scales, RescaledSum::<S, false, false>::new(addition)),
        Binary::Sub => pairwise(s, scales, RescaledSum::<S, true, false>::new(addition)),
        Binary::Mul => pairwise(s, scales, RescaledProduct(Fixed::<S>::uniform(product_multiplier(scales)))),
        _ => return None,
    })
}

/// A run of values, in steps from their zero point.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Steps([i32; RUN]);

impl Steps {
    #[inline(always)]
    fn read<T: Copy + Into<i32>>(&mut self, stored: &[T], affine: Affine) {
        zip(&mut self.0, stored).for_each(|(steps, &stored)| *steps = affine.centred(stored.into()));
    }

    /// Enough vectors to hold the first `count`.
    #[inline(always)]
    fn vectors<S: Simd>(&mut self, count: usize) -> &mut [S::Vector] {
        &mut cast_slice_mut(&mut self.0)[..count.div_ceil(S::LANES)]
    }

    #[inline(always)]
    fn write<T: Stored>(&self, stored: &mut [T], affine: Affine) {
        // Clamping first leaves the sum in range.
        let [low, high] = [affine.low, affine.high].map(|bound| bound.saturating_sub(affine.zero_point));
        for (stored, &steps) in zip(stored, &self.0) {
            *stored = T::narrowed(steps.max(low).min(high).wrapping_add(affine.zero_point));
        }
    }
}

trait Stored: Pod + Into<i32> + Send + Sync {
    fn narrowed(value: i32) -> Self;
}

impl Stored for i8 {
    #[inline(always)]
    fn narrowed(value: i32) -> Self {
        value as Self
    }
}

impl Stored for i16 {
    #[inline(always)]
    fn narrowed(value: i32) -> Self {
        value as Self
    }
}

struct Pairwise<S, F> {
    simd: S,
    formula: F,
    /// Of the operands and the result.
    scales: [Affine; 3],
}

fn pairwise<S: Simd>(simd: S, scales: [Affine; 3], formula: impl Formula<S>) -> Box<dyn Combine<i16>> {
    Box::new(Pairwise { simd, formula, scales })
}

impl<S: Simd, F: Formula<S>> Combine<i16> for Pairwise<S, F> {
    fn combine(&self, first: Option<&[i16]>, second: &[i16], output: &mut [i16]) {
        compiled!(self.simd, {
            let [mut x, mut y] = [Steps([0; RUN]); 2];
            for (at, output) in zip((0..).step_by(RUN), output.chunks_mut(RUN)) {
                x.read(first.map_or(&*output, |first| &first[at..]), self.scales[0]);
                y.read(&second[at..], self.scales[1]);
                for (x, y) in zip(x.vectors::<S>(output.len()), y.vectors::<S>(output.len())) {
                    *x = self.formula.apply(self.simd, *x, *y);
                }
                x.write(output, self.scales[2]);
            }
        });
    }
}

struct Requantize<S: Simd, X, O> {
    simd: S,
    x: Affine,
    rescale: Fixed<S>,
    out: Affine,
    types: PhantomData<(X, O)>,
}

fn requantize<S: Simd, X: Stored, O: Stored>(simd: S, x: Affine, out: Affine) -> Box<dyn Kernel> {
    let rescale = Fixed::uniform(Multiplier::new(x.steps_of(1.0, out)));
    boxed(Requantize::<S, X, O> { simd, x, rescale, out, types: PhantomData })
}

impl<S: Simd, X: Stored, O: Stored> Kernel for Requantize<S, X, O> {
    fn name(&self) -> &'static str {
        "int16 requantize"
    }

    fn run(&self, Buffers { inputs, outputs, threads, .. }: Buffers<'_, '_>) -> Result<()> {
        let input: &[X] = cast_slice(inputs[0]);
        threads.bands(cast_slice_mut::<u8, O>(outputs[0]), 1, input.len(), &|range, band, _| {
            compiled!(self.simd, {
                let mut steps = Steps([0; RUN]);
                for (input, output) in zip(input[range].chunks(RUN), band.chunks_mut(RUN)) {
                    steps.read(input, self.x);
                    for vector in steps.vectors::<S>(input.len()) {
                        *vector = self.rescale.apply(self.simd, *vector);
                    }
                    steps.write(output, self.out);
                }
            });
        });
        Ok(())
    }
}

struct Quantize<S> {
    simd: S,
    /// Its zero point is 0.
    out: Affine,
}

impl<S: Simd> Kernel for Quantize<S> {
    fn name(&self) -> &'static str {
        "int16 quantize"
    }

    fn run(&self, Buffers { inputs, outputs, threads, .. }: Buffers<'_, '_>) -> Result<()> {
        let input: &[f32] = cast_slice(inputs[0]);
        threads.bands(cast_slice_mut::<u8, i16>(outputs[0]), 1, input.len(), &|range, band, _| {
            compiled!(self.simd, {
                let scale = self.out.scale;
                for (stored, real) in zip(band, &input[range]) {
                    let steps = (real / scale).round().clamp(i16::MIN.into(), i16::MAX.into());
                    *stored = if steps.is_nan() { 0 } else { low_bits(steps) as i16 };
                }
            });
        });
        Ok(())
    }
}

/// Sums `[images, length, channels]` along its middle axis.
struct Sums<S> {
    simd: S,
    length: usize,
    channels: usize,
    x: Affine,
    rescale: Multiplier,
    out: Affine,
}

impl<S: Simd> Sums<S> {
    #[inline(always)]
    fn image(&self, image: &[i16], results: &mut [i16]) {
        let add = |sum: i32, &stored: &i16| sum.wrapping_add(self.x.centred(stored.into()));
        let finish = |sum: i32| self.out.store(self.rescale.apply(sum)) as i16;
        if let [result] = results {
            *result = finish(image.iter().fold(0, add));
            return;
        }
        for (first, results) in zip((0..).step_by(RUN), results.chunks_mut(RUN)) {
            let sums = &mut [0; RUN][..results.len()];
            for pixel in image.chunks(self.channels) {
                zip(&mut *sums, &pixel[first..]).for_each(|(sum, stored)| *sum = add(*sum, stored));
            }
            zip(results, sums).for_each(|(result, sum)| *result = finish(*sum));
        }
    }
}

impl<S: Simd> Kernel for Sums<S> {
    fn name(&self) -> &'static str {
        "int16 reduction"
    }

    fn run(&self, Buffers { inputs, outputs, threads, .. }: Buffers<'_, '_>) -> Result<()> {
        let input: &[i16] = cast_slice(inputs[0]);
        let image_len = self.length * self.channels;
        threads.bands(cast_slice_mut::<u8, i16>(outputs[0]), self.channels, input.len() / 8, &|rows, band, _| {
            compiled!(
                self.simd,
                for (results, image) in
                    zip(band.chunks_mut(self.channels), input[rows.start * image_len..].chunks(image_len))
                {
                    self.image(image, results);
                }
            );
        });
        Ok(())
    }
}
