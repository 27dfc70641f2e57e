//! Which input pixels a sliding window reads for each output pixel.

use xconv_ir::op::{Convolution, Pooling};

use super::site::volume;

/// One spatial axis of a window.
struct Line {
    input: usize,
    output: usize,
    taps: usize,
    stride: usize,
    dilation: usize,
    before: usize,
    transposed: bool,
}

impl Line {
    const SINGLE: Self = Self { input: 1, output: 1, taps: 1, stride: 1, dilation: 1, before: 0, transposed: false };

    /// Calls `visit` with each tap and the input position under it, leaving out padding.
    #[inline]
    fn each(&self, position: usize, mut visit: impl FnMut(usize, usize)) {
        if self.transposed {
            for tap in 0..self.taps {
                let spread = (position + self.before).checked_sub(tap * self.dilation);
                let source = spread.filter(|spread| spread % self.stride == 0).map(|spread| spread / self.stride);
                source.filter(|&source| source < self.input).into_iter().for_each(|source| visit(tap, source));
            }
        } else {
            let origin = position * self.stride;
            let [first, end] =
                [0, self.input].map(|edge| (edge + self.before).saturating_sub(origin).div_ceil(self.dilation));
            (first..end.min(self.taps)).for_each(|tap| visit(tap, origin + tap * self.dilation - self.before));
        }
    }
}

/// A window over depth, height and width. An image has a depth of one.
pub(super) struct Window([Line; 3]);

impl Window {
    /// `x` and `out` are whole shapes, batch and channels included.
    pub fn new<const N: usize>(
        layer: &Convolution<N>,
        taps: &[usize],
        x: &[usize],
        out: &[usize],
        transposed: bool,
    ) -> Self {
        let mut lines = [Line::SINGLE; 3];
        for (axis, line) in lines[3 - N..].iter_mut().enumerate() {
            let input = x[axis + 1];
            let output = out[axis + 1];
            let taps = taps[axis];
            let stride = layer.strides[axis];
            let dilation = layer.dilations[axis];
            let span = taps.saturating_sub(1) * dilation + 1;
            let [before, _] = layer.padding.amounts(if transposed { output } else { input }, span, stride);
            *line = Line { input, output, taps, stride, dilation, before, transposed };
        }
        Self(lines)
    }

    pub fn pooling(pooling: &Pooling, x: &[usize], out: &[usize]) -> Self {
        let Pooling { padding, strides, activation, window, .. } = *pooling;
        Self::new(&Convolution { padding, strides, dilations: [1, 1], activation }, &window, x, out, false)
    }

    pub fn taps(&self) -> usize {
        volume(&self.0.each_ref().map(|line| line.taps))
    }

    /// Calls `visit` with each tap and the input pixel under it. Pixels are numbered through the whole batch.
    pub fn each(&self, pixel: usize, visit: &mut dyn FnMut(usize, usize)) {
        let [depth, height, width] = &self.0;
        let rest = pixel / width.output;
        let x = pixel % width.output;
        let y = rest % height.output;
        let rest = rest / height.output;
        let image = rest / depth.output;
        let z = rest % depth.output;
        depth.each(z, |tap, plane| {
            let plane = image * depth.input + plane;
            height.each(y, |tap_y, row| {
                let tap = tap * height.taps + tap_y;
                let row = plane * height.input + row;
                width.each(x, |tap_x, column| visit(tap * width.taps + tap_x, row * width.input + column));
            });
        });
    }
}
