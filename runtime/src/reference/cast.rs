//! Conversions between element types, and running a kernel in a wider type than its operands have.

use std::iter::zip;

use half::f16;
use half::slice::HalfFloatSliceExt;
use xconv_ir::{DType, Element, Op, with_element};

use super::site::{Prepared, Site, TensorSpec, general, scratch_size, simple, take_scratch, view, view_mut};
use crate::kernel::{Buffers, Kernel};

type Conversion = Box<dyn Fn(&[u8], &mut [u8]) + Send + Sync>;

/// Goes through blocks of `i64` or `f64`, so that each type needs its own loops but no pair of types does.
fn conversion(from: DType, to: DType) -> Conversion {
    match (from, to) {
        _ if from == to => Box::new(|x, out| out.copy_from_slice(x)),
        (DType::F16, DType::F32) => Box::new(|x, out| view::<f16>(x).convert_to_f32_slice(view_mut(out))),
        (DType::F32, DType::F16) => Box::new(|x, out| view_mut::<f16>(out).convert_from_f32_slice(view(x))),
        _ if from.is_integer() && to.is_integer() => through::<i64>(
            [from, to],
            with_element!(from, T => |x, out| each(view::<T>(x), out, Element::to_i64)),
            with_element!(to, T => |x, out| each(x, view_mut(out), T::from_i64)),
        ),
        _ => through::<f64>(
            [from, to],
            with_element!(from, T => |x, out| each(view::<T>(x), out, Element::to_f64)),
            with_element!(to, T => |x, out| each(x, view_mut(out), <T as Element>::from_f64)),
        ),
    }
}

fn each<X: Copy, O>(x: &[X], out: &mut [O], convert: impl Fn(X) -> O) {
    out.iter_mut().zip(x).for_each(|(out, &x)| *out = convert(x));
}

fn through<T: Element>(dtypes: [DType; 2], load: fn(&[u8], &mut [T]), store: fn(&[T], &mut [u8])) -> Conversion {
    const BLOCK: usize = 128;
    let [from, to] = dtypes.map(|dtype| BLOCK * dtype.size());
    Box::new(move |x, out| {
        let mut block = [T::default(); BLOCK];
        for (x, out) in x.chunks(from).zip(out.chunks_mut(to)) {
            load(x, &mut block);
            store(&block, out);
        }
    })
}

pub(super) fn cast(site: &Site<'_>) -> Prepared {
    simple(conversion(site.x().dtype, site.out().dtype))
}

/// Arithmetic in the working type, narrowed afterwards, gives what the type's own arithmetic gives.
fn working_type(dtype: DType) -> DType {
    match dtype {
        DType::F16 | DType::BF16 => DType::F32,
        DType::F32 | DType::F64 | DType::U64 | DType::C64 => dtype,
        _ => DType::I64,
    }
}

/// A widened copy in scratch memory.
struct Staging {
    bytes: usize,
    convert: Conversion,
}

/// Runs the kernel that `build` makes for the site with every operand and result in its working type.
pub(super) fn widened(site: &Site<'_>, build: impl FnOnce(&Site<'_>) -> Prepared) -> Prepared {
    let wide = in_working_types(site);
    staged(site, &wide, build(&wide)?)
}

fn in_working_types<'a>(site: &Site<'a>) -> Site<'a> {
    let mut wide = site.clone();
    wide.inputs.iter_mut().for_each(|tensor| tensor.dtype = working_type(tensor.dtype));
    // A comparison writes its booleans directly.
    if !matches!(site.op, Op::Compare(_)) {
        wide.outputs.iter_mut().for_each(|tensor| tensor.dtype = working_type(tensor.dtype));
    }
    wide
}

/// Converts around `inner` wherever `wide` has another type than `site`.
fn staged(site: &Site<'_>, wide: &Site<'_>, inner: Box<dyn Kernel>) -> Prepared {
    const MOST: usize = 4;
    let stage = |wide: &TensorSpec<'_>, from: DType, to: DType| {
        (from != to).then(|| Staging { bytes: wide.len() * wide.dtype.size(), convert: conversion(from, to) })
    };
    let loads: Vec<_> = zip(&site.inputs, &wide.inputs).map(|(own, wide)| stage(wide, own.dtype, wide.dtype)).collect();
    let stores: Vec<_> =
        zip(&site.outputs, &wide.outputs).map(|(own, wide)| stage(wide, wide.dtype, own.dtype)).collect();
    let staged = || loads.iter().chain(&stores).flatten();
    if staged().next().is_none() {
        return Ok(inner);
    }
    let scratch_bytes =
        staged().map(|staging| scratch_size::<u8>(staging.bytes)).sum::<usize>() + inner.scratch_bytes();
    general(scratch_bytes, move |Buffers { inputs, outputs, mut scratch, threads }| {
        let mut operands: [&[u8]; MOST] = [&[]; MOST];
        for ((operand, &input), load) in operands.iter_mut().zip(inputs).zip(&loads) {
            *operand = load.as_ref().map_or(input, |load| {
                let copy = take_scratch(&mut scratch, load.bytes);
                (load.convert)(input, copy);
                copy
            });
        }
        let mut copies: [&mut [u8]; MOST] = Default::default();
        let mut results: [&mut [u8]; MOST] = Default::default();
        for (((result, copy), output), store) in results.iter_mut().zip(&mut copies).zip(&mut *outputs).zip(&stores) {
            *copy = take_scratch(&mut scratch, store.as_ref().map_or(0, |store| store.bytes));
            *result = if store.is_some() { copy } else { output };
        }
        inner.run(Buffers {
            inputs: &operands[..loads.len()],
            outputs: &mut results[..stores.len()],
            scratch,
            threads,
        })?;
        for ((copy, output), store) in copies.iter().zip(outputs).zip(&stores) {
            if let Some(store) = store {
                (store.convert)(copy, output);
            }
        }
        Ok(())
    })
}
