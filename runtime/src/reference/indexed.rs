//! Operators that read or write where their data says.

use xconv_ir::op::Reduction;
use xconv_ir::{DType, Result, invalid, require};

use super::number::{Number, with_number};
use super::reduce::{combiner, identity};
use super::site::{Prepared, Site, checked, view, volume, with_width};

pub(super) fn position(index: i64, size: usize) -> Result<usize> {
    let inside = usize::try_from(index).ok().filter(|&index| index < size);
    inside.ok_or_else(|| invalid!("index {index} is out of range for an axis of size {size}"))
}

pub(super) fn gather(site: &Site<'_>, axis: usize, batch_dims: usize) -> Prepared {
    let x = site.x();
    let indices = &site.inputs[1];
    let [_, size, inner] = x.around(axis);
    let outer = volume(&x.shape[batch_dims..axis]);
    let count = volume(&indices.shape[batch_dims..]);
    let run = inner * x.dtype.size();
    let read = indices.integer_reader();
    checked(move |inputs, out: &mut [u8]| {
        for (block, out) in out.chunks_exact_mut(count * run).enumerate() {
            let first_index = block / outer * count;
            for (i, out) in out.chunks_exact_mut(run).enumerate() {
                let row = block * size + position(read(inputs[1], first_index + i), size)?;
                out.copy_from_slice(&inputs[0][row * run..][..run]);
            }
        }
        Ok(())
    })
}

/// Rows of a symmetric int8 table, as float32.
pub(super) fn dequantized_rows(site: &Site<'_>) -> Prepared {
    let [_, rows, width] = site.x().around(0);
    let scales = site.x().quantization.ok_or_else(|| site.no_kernel())?.scales.clone();
    checked(move |inputs, out: &mut [f32]| {
        for (&index, out) in view::<i32>(inputs[1]).iter().zip(out.chunks_exact_mut(width)) {
            let row = position(index.into(), rows)?;
            let scale = scales[row % scales.len()];
            let levels = &view::<i8>(inputs[0])[row * width..];
            out.iter_mut().zip(levels).for_each(|(out, &level)| *out = f32::from(level) * scale);
        }
        Ok(())
    })
}

/// The row-major position within `sizes` of the index vector number `vector`.
fn flat_position(sizes: &[usize], vector: usize, read: impl Fn(usize) -> i64) -> Result<usize> {
    let step = |row, (axis, &size)| Ok(row * size + position(read(vector * sizes.len() + axis), size)?);
    sizes.iter().enumerate().try_fold(0, step)
}

pub(super) fn gather_nd(site: &Site<'_>) -> Prepared {
    let (indexed, rest) = site.x().shape.split_at(site.inputs[1].depth());
    let indexed = indexed.to_vec();
    let run = volume(rest) * site.x().dtype.size();
    let read = site.inputs[1].integer_reader();
    checked(move |inputs, out: &mut [u8]| {
        for (vector, out) in out.chunks_exact_mut(run).enumerate() {
            let row = flat_position(&indexed, vector, |i| read(inputs[1], i))?;
            out.copy_from_slice(&inputs[0][row * run..][..run]);
        }
        Ok(())
    })
}

pub(super) fn scatter_nd(site: &Site<'_>) -> Prepared {
    fn build<T: Number>(site: &Site<'_>) -> Prepared {
        let (indexed, rest) = site.out().shape.split_at(site.x().depth());
        let indexed = indexed.to_vec();
        let run = volume(rest);
        let read = site.x().integer_reader();
        checked(move |inputs, out: &mut [T]| {
            out.fill(T::ZERO);
            for (vector, update) in view::<T>(inputs[1]).chunks_exact(run).enumerate() {
                let row = flat_position(&indexed, vector, |i| read(inputs[0], i))?;
                out[row * run..].iter_mut().zip(update).for_each(|(out, &update)| *out = out.plus(update));
            }
            Ok(())
        })
    }
    super::cast::widened(site, |wide| match wide.out().dtype {
        DType::F32 => build::<f32>(wide),
        DType::F64 => build::<f64>(wide),
        DType::I64 | DType::U64 => build::<i64>(wide),
        _ => Err(site.no_kernel()),
    })
}

/// Rows with a negative id belong to no segment.
pub(super) fn segment_reduce(site: &Site<'_>, kind: Reduction) -> Prepared {
    fn build<T: Number>(site: &Site<'_>, kind: Reduction, dtype: DType) -> Prepared {
        let segments = site.out().shape[0];
        let run = volume(&site.out().shape[1..]);
        let read = site.inputs[1].integer_reader();
        // LiteRT's extremes of a segment pass over NaN.
        let combine: fn(&mut [T], &[T]) = match kind {
            Reduction::Max => {
                |out, row| out.iter_mut().zip(row).filter(|(out, x)| **x > **out).for_each(|(out, &x)| *out = x)
            }
            Reduction::Min => {
                |out, row| out.iter_mut().zip(row).filter(|(out, x)| **x < **out).for_each(|(out, &x)| *out = x)
            }
            _ => combiner::<T>(kind).rows,
        };
        // Unlike an empty reduction, an empty segment holds the extreme finite value.
        let largest = match dtype {
            DType::F16 => half::f16::MAX.into(),
            DType::BF16 => half::bf16::MAX.into(),
            DType::F32 => f32::MAX.into(),
            _ => f64::MAX,
        };
        let start = identity::<T>(kind, dtype).within((T::from_f64(-largest), T::from_f64(largest)));
        checked(move |inputs, out: &mut [T]| {
            out.fill(start);
            for (index, row) in view::<T>(inputs[0]).chunks_exact(run).enumerate() {
                let id = read(inputs[1], index);
                if id >= 0 {
                    combine(&mut out[position(id, segments)? * run..][..run], row);
                }
            }
            Ok(())
        })
    }
    with_number!(site, |wide| T => build::<T>(wide, kind, site.x().dtype))
}

pub(super) fn one_hot(site: &Site<'_>, axis: usize) -> Prepared {
    let [_, depth, inner] = site.out().around(axis);
    let read = site.x().integer_reader();
    let count = site.x().len();
    with_width!(site.out().dtype, T => checked(move |inputs, out: &mut [T]| {
        out.fill(view(inputs[3])[0]);
        for i in 0..count {
            let hot = usize::try_from(read(inputs[0], i)).ok().filter(|&hot| hot < depth);
            if let Some(hot) = hot {
                out[(i / inner * depth + hot) * inner + i % inner] = view(inputs[2])[0];
            }
        }
        Ok(())
    }))
}

pub(super) fn reverse_sequence(site: &Site<'_>, sequence_axis: usize, batch_axis: usize) -> Prepared {
    let x = site.x();
    let [_, steps, step_stride] = x.around(sequence_axis);
    let [_, batch, batch_stride] = x.around(batch_axis);
    let inner = step_stride.min(batch_stride);
    let width = x.dtype.size();
    let read = site.inputs[1].integer_reader();
    checked(move |inputs, out: &mut [u8]| {
        for (index, out) in out.chunks_exact_mut(inner * width).enumerate() {
            let at = index * inner;
            let step = at / step_stride % steps;
            let length = read(inputs[1], at / batch_stride % batch);
            require!((0..=steps as i64).contains(&length), "a sequence of {steps} steps cannot have length {length}");
            let source = if step < length as usize { length as usize - 1 - step } else { step };
            let from = at - step * step_stride + source * step_stride;
            out.copy_from_slice(&inputs[0][from * width..][..inner * width]);
        }
        Ok(())
    })
}

pub(super) fn set_diagonal(site: &Site<'_>) -> Prepared {
    let width = site.x().dtype.size();
    let [_, rows, columns] = site.x().around(site.x().shape.len() - 2);
    checked(move |inputs, out: &mut [u8]| {
        out.copy_from_slice(inputs[0]);
        let diagonals = inputs[1].chunks_exact(rows.min(columns) * width);
        for (matrix, entries) in out.chunks_exact_mut(rows * columns * width).zip(diagonals) {
            let places = matrix.chunks_exact_mut(width).step_by(columns + 1);
            places.zip(entries.chunks_exact(width)).for_each(|(place, entry)| place.copy_from_slice(entry));
        }
        Ok(())
    })
}
