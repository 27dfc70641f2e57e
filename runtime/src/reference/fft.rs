//! The Fourier transform of real images.

use std::f64::consts::TAU;

use xconv_ir::{Complex, DType, require};

use super::site::{Prepared, Site, general, scratch_size, take_scratch, view, view_mut};

/// Real and imaginary parts. Working in `f64` leaves only the result's own rounding.
type Wide = [f64; 2];

/// A radix-2 transform of one length.
struct Transform {
    length: usize,
    roots: Vec<Wide>,
}

impl Transform {
    fn new(length: usize) -> Self {
        let root = |k: usize| (-TAU * k as f64 / length as f64).sin_cos();
        Self { length, roots: (0..length / 2).map(root).map(|(sin, cos)| [cos, sin]).collect() }
    }

    /// Transforms every `stride`th element of `data` in place.
    fn run(&self, data: &mut [Wide], stride: usize) {
        let stages = self.length.ilog2();
        for i in 1..self.length {
            let reversed = i.reverse_bits() >> (usize::BITS - stages);
            if i < reversed {
                data.swap(i * stride, reversed * stride);
            }
        }
        for half in (0..stages).map(|stage| 1 << stage) {
            for i in (0..self.length).filter(|i| i & half == 0) {
                let [cos, sin] = self.roots[i % half * (self.length / 2 / half)];
                let even = data[i * stride];
                let odd = data[(i + half) * stride];
                let turned = [odd[0] * cos - odd[1] * sin, odd[0] * sin + odd[1] * cos];
                data[i * stride] = [even[0] + turned[0], even[1] + turned[1]];
                data[(i + half) * stride] = [even[0] - turned[0], even[1] - turned[1]];
            }
        }
    }
}

pub(super) fn rfft2d(site: &Site<'_>) -> Prepared {
    if site.x().dtype != DType::F32 {
        return Err(site.no_kernel());
    }
    let lengths = site.inputs[1].known_sizes("FFT lengths")?;
    require!(
        lengths.iter().all(|length| length.is_power_of_two()),
        "the FFT lengths {lengths:?} must be powers of two"
    );
    let rows = lengths[0];
    let columns = lengths[1];
    let kept = site.out().depth();
    let height = site.x().shape[site.x().shape.len() - 2];
    let width = site.x().depth();
    let down = Transform::new(rows);
    let along = Transform::new(columns);
    general(scratch_size::<Wide>(rows * columns), move |mut buffers| {
        let plane = take_scratch::<Wide>(&mut buffers.scratch, rows * columns);
        let x = view::<f32>(buffers.inputs[0]);
        for (image, out) in view_mut::<Complex>(buffers.outputs[0]).chunks_exact_mut(rows * kept).enumerate() {
            plane.fill([0.0; 2]);
            for (row, line) in plane.chunks_exact_mut(columns).take(height).enumerate() {
                let samples = &x[(image * height + row) * width..][..width];
                line.iter_mut().zip(samples).for_each(|(point, &sample)| point[0] = sample.into());
                along.run(line, 1);
            }
            (0..kept).for_each(|column| down.run(&mut plane[column..], columns));
            for (out, line) in out.chunks_exact_mut(kept).zip(plane.chunks_exact(columns)) {
                out.iter_mut().zip(line).for_each(|(out, &[re, im])| *out = Complex { re: re as f32, im: im as f32 });
            }
        }
        Ok(())
    })
}
