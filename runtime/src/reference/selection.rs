//! Operators whose number of results depends on the data.

use std::collections::HashMap;

use xconv_ir::{Bytes, DType, Result, Tensor, require};

use super::site::{Prepared, Site, general, scratch_size, take_scratch, view, view_mut};

pub(super) fn coordinates_of_true(condition: &Tensor) -> Result<Tensor> {
    let shape = condition.shape();
    let flags = condition.cast(DType::Bool);
    let found = || flags.bytes().iter().enumerate().filter(|&(_, &flag)| flag != 0).map(|(index, _)| index);
    let result_shape = [found().count(), shape.len()];
    let mut coordinates = Vec::with_capacity(Tensor::allowed_len(DType::I64, &result_shape)?);
    let strides = super::walk::strides(shape);
    for index in found() {
        coordinates.extend(strides.iter().zip(shape).map(|(&stride, size)| (index / stride as usize % size) as i64));
    }
    Ok(Tensor::new(&result_shape, coordinates))
}

/// The distinct values in order of appearance, and each element's place among them.
pub(super) fn unique(x: &Tensor, index: DType) -> Result<Vec<Tensor>> {
    let width = x.dtype().size();
    let mut places = HashMap::new();
    let mut distinct = Vec::new();
    let zero = [0; 8];
    let place = |(element, value): (_, f64)| {
        let element: &[u8] = element;
        let next = (distinct.len() / width) as i64;
        // The two zeros are equal, and a NaN equals nothing.
        let key = if x.dtype().is_float() && value == 0.0 { &zero[..width] } else { element };
        let place = if value.is_nan() { next } else { *places.entry(key).or_insert(next) };
        if place == next {
            distinct.extend_from_slice(element);
        }
        place
    };
    let indices: Vec<i64> = x.bytes().chunks_exact(width).zip(x.to_f64s()).map(place).collect();
    let values = Tensor::from_bytes(x.dtype(), &[distinct.len() / width], Bytes::new(distinct))?;
    Ok(vec![values, Tensor::vector(indices).cast(index)])
}

/// A box is two opposite corners, in either order.
pub(super) fn intersection_over_union(a: [f32; 4], b: [f32; 4]) -> f32 {
    let sides = |[y0, x0, y1, x1]: [f32; 4]| [[y0.min(y1), y0.max(y1)], [x0.min(x1), x0.max(x1)]];
    let area = |[y, x]: [[f32; 2]; 2]| (y[1] - y[0]).max(0.0) * (x[1] - x[0]).max(0.0);
    let a = sides(a);
    let b = sides(b);
    let shared = area([0, 1].map(|axis| [a[axis][0].max(b[axis][0]), a[axis][1].min(b[axis][1])]));
    if area(a) <= 0.0 || area(b) <= 0.0 { 0.0 } else { shared / (area(a) + area(b) - shared) }
}

pub(super) fn non_max_suppression(site: &Site<'_>, soft: bool) -> Prepared {
    if site.x().dtype != DType::F32 || site.inputs[1].dtype != DType::F32 {
        return Err(site.no_kernel());
    }
    let candidates = site.inputs[1].len();
    let most = site.out().len();
    general(scratch_size::<f32>(candidates), move |mut buffers| {
        let scalar = |place: usize| view::<f32>(buffers.inputs[place])[0];
        let overlap_limit = scalar(3);
        let floor = scalar(4);
        let sigma = if soft { scalar(5) } else { 0.0 };
        require!(sigma >= 0.0, "the sigma of soft non-max suppression must not be negative, found {sigma}");
        let boxes = view::<[f32; 4]>(buffers.inputs[0]);
        let scores = take_scratch::<f32>(&mut buffers.scratch, candidates);
        scores.copy_from_slice(view(buffers.inputs[1]));
        buffers.outputs.iter_mut().for_each(|output| output.fill(0));
        let mut count = 0;
        while count < most {
            let eligible = (0..candidates).filter(|&i| scores[i] > floor);
            let Some(best) = eligible.reduce(|best, i| if scores[i] > scores[best] { i } else { best }) else { break };
            view_mut::<i32>(buffers.outputs[0])[count] = best as i32;
            if soft {
                view_mut::<f32>(buffers.outputs[1])[count] = scores[best];
            }
            count += 1;
            scores[best] = f32::NEG_INFINITY;
            for (score, &other) in scores.iter_mut().zip(boxes).filter(|(score, _)| **score > floor) {
                let overlap = intersection_over_union(boxes[best], other);
                if overlap >= overlap_limit {
                    *score = f32::NEG_INFINITY;
                } else if sigma > 0.0 {
                    *score *= (-0.5 / sigma * overlap * overlap).exp();
                }
            }
        }
        view_mut::<i32>(buffers.outputs[1 + usize::from(soft)])[0] = count as i32;
        Ok(())
    })
}
