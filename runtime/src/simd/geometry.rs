//! Where the window of a convolution or a pooling lies on its image.

use std::ops::Range;

use xconv_ir::op::{Convolution, Pooling};

use super::Border;

/// Windows and padded axes longer than this are left to the reference kernels, which store no padding.
const MAX_SPAN: usize = 1 << 30;

/// One spatial axis. Output `o` reads the inputs `o * stride + tap * dilation - before`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Axis {
    pub input: usize,
    pub output: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: usize,
}

impl Axis {
    /// `size` positions that each read their own input.
    pub fn pointwise(size: usize) -> Self {
        Self { input: size, output: size, taps: 1, stride: 1, dilation: 1, before: 0 }
    }

    pub fn is_pointwise(&self) -> bool {
        *self == Self::pointwise(self.input)
    }

    /// How many padded positions `outputs` adjacent windows cover.
    pub fn span(&self, outputs: usize) -> usize {
        (outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1
    }

    /// The input at a padded position, unless it is padding.
    #[inline]
    pub fn unpadded(&self, position: usize) -> Option<usize> {
        position.checked_sub(self.before).filter(|&input| input < self.input)
    }

    /// The input under a tap, unless it is padding.
    #[inline]
    pub fn source(&self, output: usize, tap: usize) -> Option<usize> {
        self.unpadded(output * self.stride + tap * self.dilation)
    }

    /// The inputs between the first and the last tap of a window.
    #[inline]
    pub fn covered(&self, output: usize) -> Range<usize> {
        let clip = |position: usize| position.saturating_sub(self.before).min(self.input);
        clip(output * self.stride)..clip(self.span(output + 1))
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Geometry {
    pub images: usize,
    pub height: Axis,
    pub width: Axis,
    /// Of the input.
    pub channels: usize,
}

impl Geometry {
    /// `x` and `out` are whole shapes. `border` surrounds `x` before the layer's own padding does.
    pub fn new(layer: &Convolution<2>, taps: [usize; 2], x: &[usize], out: &[usize], border: Border) -> Option<Self> {
        let axis = |axis: usize| {
            let input = x[axis + 1];
            let output = out[axis + 1];
            let taps = taps[axis];
            let stride = layer.strides[axis];
            let dilation = layer.dilations[axis];
            let [first, last] = border[axis];
            let span = taps.checked_sub(1)?.checked_mul(dilation).filter(|&span| span < MAX_SPAN)? + 1;
            output.checked_mul(stride).filter(|&length| length < MAX_SPAN)?;
            let before = first + layer.padding.amounts(first + input + last, span, stride)[0];
            Some(Axis { input, output, taps, stride, dilation, before })
        };
        Some(Self { images: x[0], height: axis(0)?, width: axis(1)?, channels: x[3] })
    }

    /// The windows of a pooling.
    pub fn of_pool(pooling: &Pooling, x: &[usize], out: &[usize], border: Border) -> Option<Self> {
        let &Pooling { padding, window, strides, activation, .. } = pooling;
        Self::new(&Convolution { padding, strides, dilations: [1, 1], activation }, window, x, out, border)
    }

    /// A reduction of adjacent `axes` as one window over each image.
    pub fn of_reduction(x: &[usize], axes: &[usize]) -> Option<Self> {
        let first = *axes.first()?;
        let last = *axes.last()?;
        (first..=last).all(|axis| axes.contains(&axis) || x[axis] == 1).then(|| {
            let [images, input, channels] =
                [&x[..first], &x[first..=last], &x[last + 1..]].map(|sizes| sizes.iter().product());
            let width = Axis { input, output: 1, taps: input, ..Axis::pointwise(1) };
            Self { images, height: Axis::pointwise(1), width, channels }
        })
    }

    /// `rows` pixels that each read their own `channels`.
    pub fn dense(rows: usize, channels: usize) -> Self {
        Self { images: 1, height: Axis::pointwise(rows), width: Axis::pointwise(1), channels }
    }

    /// The same work in as many lines as possible, since lines are what caches and threads share out.
    pub fn tall(self) -> Self {
        let Self { images, height, width, channels } = self;
        if height.is_pointwise() && width.is_pointwise() {
            Self::dense(images * height.input * width.input, channels)
        } else if height == Axis::pointwise(1) {
            Self { height: width, width: height, ..self }
        } else {
            self
        }
    }

    pub fn taps(&self) -> usize {
        self.height.taps * self.width.taps
    }

    /// The bytes in one line of the input.
    pub fn line_bytes(&self) -> usize {
        self.width.input * self.channels
    }

    pub fn image_bytes(&self) -> usize {
        self.height.input * self.line_bytes()
    }
}
