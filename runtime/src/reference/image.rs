//! Pooling and resizing.

use std::iter::zip;

use bytemuck::Pod;
use xconv_ir::op::{PoolKind, Pooling, Reduction};
use xconv_ir::{Result, require};

use super::number::{Number, with_float, with_number};
use super::reduce::{combiner, identity};
use super::site::{Prepared, Site, simple};
use super::window::Window;

/// `average` divides a sum by its count. `bounds` clamps the result.
pub(super) fn pool_with<T: Number>(
    site: &Site<'_>,
    pooling: &Pooling,
    bounds: (T, T),
    average: fn(T, T) -> T,
) -> Prepared {
    let window = Window::pooling(pooling, &site.x().shape, &site.out().shape);
    let depth = site.x().depth();
    let kind = if pooling.kind == PoolKind::Max { Reduction::Max } else { Reduction::Mean };
    let start = identity::<T>(kind, T::DTYPE);
    let combine = combiner::<T>(kind);
    simple(move |x: &[T], out: &mut [T]| {
        out.fill(start);
        for (pixel, out) in out.chunks_exact_mut(depth).enumerate() {
            let mut count = 0;
            window.each(pixel, &mut |_, source| {
                (combine.rows)(out, &x[source * depth..][..depth]);
                count += 1;
            });
            if kind == Reduction::Mean {
                out.iter_mut().for_each(|sum| *sum = average(*sum, T::from_i64(count)));
            }
            out.iter_mut().for_each(|out| *out = out.within(bounds));
        }
    })
}

pub(super) fn pool(site: &Site<'_>, pooling: &Pooling) -> Prepared {
    with_number!(site, |wide| T => pool_with(wide, pooling, T::bounds(pooling.activation.bounds()), T::over))
}

/// How output positions map to input positions.
#[derive(Clone, Copy)]
pub(super) struct Sampling {
    pub align_corners: bool,
    pub half_pixel_centers: bool,
}

impl Sampling {
    fn scale(self, input: usize, output: usize) -> f32 {
        let corners = usize::from(self.align_corners && output > 1);
        (input - corners) as f32 / (output - corners) as f32
    }

    fn nearest(self, input: usize, output: usize) -> Vec<usize> {
        let scale = self.scale(input, output);
        let offset = if self.half_pixel_centers { 0.5 } else { 0.0 };
        let round = if self.align_corners { f32::round } else { f32::floor };
        (0..output).map(|position| (round((position as f32 + offset) * scale) as usize).min(input - 1)).collect()
    }

    /// For each output position, the input positions on both sides and the share of the second.
    pub fn linear(self, input: usize, output: usize) -> Vec<([usize; 2], f32)> {
        let scale = self.scale(input, output);
        let offset = if self.half_pixel_centers { 0.5 } else { 0.0 };
        let neighbours = |position: usize| {
            let source = (position as f32 + offset) * scale - offset;
            let [low, high] = [source.floor(), source.ceil()].map(|side| (side as usize).min(input - 1));
            ([low, high], source - low as f32)
        };
        (0..output).map(neighbours).collect()
    }
}

/// The rows and columns of a resize, each with what its `table` gives for them.
struct Grid<P> {
    rows: Vec<P>,
    columns: Vec<P>,
    height: usize,
    width: usize,
}

impl<P: Copy> Grid<P> {
    pub fn new(site: &Site<'_>, table: impl Fn(usize, usize) -> Vec<P>) -> Result<Self> {
        let x = &site.x().shape;
        let out = &site.out().shape;
        require!(x[1] > 0 && x[2] > 0, "an empty image cannot be resized");
        Ok(Self { rows: table(x[1], out[1]), columns: table(x[2], out[2]), height: x[1], width: x[2] })
    }

    /// Calls `visit` with each output pixel, the entries of its row and column, and a lookup of input pixels.
    pub fn each<'x, T>(
        &self,
        x: &'x [T],
        out: &mut [T],
        depth: usize,
        visit: impl Fn(&mut [T], P, P, &dyn Fn(usize, usize) -> &'x [T]),
    ) {
        let mut pixels = out.chunks_exact_mut(depth);
        for image in x.chunks_exact(self.height * self.width * depth) {
            let pixel = |row: usize, column: usize| &image[(row * self.width + column) * depth..][..depth];
            for &row in &self.rows {
                zip(&self.columns, &mut pixels).for_each(|(&column, out)| visit(out, row, column, &pixel));
            }
        }
    }
}

pub(super) fn resize_nearest(site: &Site<'_>, sampling: Sampling) -> Prepared {
    let grid = Grid::new(site, |input, output| sampling.nearest(input, output))?;
    let depth = site.x().depth() * site.x().dtype.size();
    simple(move |x: &[u8], out: &mut [u8]| {
        grid.each(x, out, depth, |out, row, column, pixel| out.copy_from_slice(pixel(row, column)));
    })
}

/// `blend` gets the four neighbours, the left column first, and the shares of the lower row and the right column.
pub(super) fn bilinear<T: Pod, S: Copy + Send + Sync + 'static>(
    site: &Site<'_>,
    table: impl Fn(usize, usize) -> Vec<([usize; 2], S)>,
    blend: impl Fn([T; 4], S, S) -> T + Send + Sync + 'static,
) -> Prepared {
    let grid = Grid::new(site, table)?;
    let depth = site.x().depth();
    simple(move |x: &[T], out: &mut [T]| {
        grid.each(x, out, depth, |out, ([top, bottom], down), ([left, right], across), pixel| {
            let [a, b, c, d] = [pixel(top, left), pixel(bottom, left), pixel(top, right), pixel(bottom, right)];
            for (i, out) in out.iter_mut().enumerate() {
                *out = blend([a[i], b[i], c[i], d[i]], down, across);
            }
        });
    })
}

/// In LiteRT's order of operations, on which the rounding of uint8 images depends.
pub(super) fn blend<T: Number>([a, b, c, d]: [T; 4], down: f32, across: f32) -> T {
    let [down, across] = [down, across].map(|share| T::from_f64(share.into()));
    let [up, back] = [down, across].map(|share| T::ONE.minus(share));
    let left = a.times(up).times(back).plus(b.times(down).times(back));
    left.plus(c.times(up).times(across)).plus(d.times(down).times(across))
}

pub(super) fn resize_bilinear(site: &Site<'_>, sampling: Sampling) -> Prepared {
    with_float!(site, |wide| T => bilinear(wide, |input, output| sampling.linear(input, output), blend::<T>))
}
