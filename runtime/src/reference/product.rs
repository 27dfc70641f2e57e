//! Convolutions and matrix products: the sums of products, shared by the float, integer and quantized layers.

use std::iter::zip;

use xconv_ir::op::{Activation, Convolution};
use xconv_ir::traits::Role;
use xconv_ir::{Op, Result};

use super::number::{Number, with_number};
use super::site::{Prepared, Site, checked, view, volume};
use super::walk::Walk;
use super::window::Window;

/// A sum of products of `T`.
pub(super) trait Accumulator<T>: Copy + Default {
    fn add_product(self, x: T, weight: T) -> Self;
    fn dot(self, x: &[T], weights: &[T]) -> Self;
}

impl<T: Number> Accumulator<T> for T {
    fn add_product(self, x: T, weight: T) -> T {
        self.plus(x.times(weight))
    }

    /// Keeps partial sums, since the compiler may not reorder floats to vectorize.
    fn dot(self, x: &[T], weights: &[T]) -> T {
        let (x, x_rest) = x.as_chunks::<8>();
        let (weights, weights_rest) = weights.as_chunks::<8>();
        let add = |sums: [T; 8], (x, w): (&[T; 8], &[T; 8])| std::array::from_fn(|i| sums[i].add_product(x[i], w[i]));
        let sum = zip(x, weights).fold([T::ZERO; 8], add).into_iter().fold(self, T::plus);
        zip(x_rest, weights_rest).fold(sum, |sum, (&x, &weight)| sum.add_product(x, weight))
    }
}

/// Adds each of `x` times its row of `weights`.
fn add_rows<T: Copy, A: Accumulator<T>>(sums: &mut [A], x: impl Iterator<Item = T>, weights: &[T]) {
    for (x, row) in zip(x, weights.chunks_exact(sums.len())) {
        zip(&mut *sums, row).for_each(|(sum, &weight)| *sum = sum.add_product(x, weight));
    }
}

/// The order of a convolution's filter.
enum Filter {
    /// `[out, taps, in / groups]`
    OutTapsIn { group_depth: usize },
    /// `[taps, in * multiplier]`
    Depthwise,
    /// `[taps, in, out]`
    TapsInOut,
    /// `[taps, out, in]`
    TapsOutIn,
}

enum Form {
    Convolution {
        window: Window,
        filter: Filter,
    },
    Dense,
    /// `batches` visits the first row of each matrix of the operands and the result.
    Batched {
        batches: Walk<3>,
        rows: usize,
        transpose_x: bool,
        transpose_y: bool,
    },
}

impl Form {
    fn convolution<const N: usize>(
        site: &Site<'_>,
        layer: &Convolution<N>,
        taps: &[usize],
        filter: Filter,
        transposed: bool,
    ) -> Self {
        Self::Convolution { window: Window::new(layer, taps, &site.x().shape, &site.out().shape, transposed), filter }
    }
}

/// The shape of a layer's sums.
pub(super) struct Product {
    form: Form,
    /// The input channels, or the length of the contracted axis.
    pub depth: usize,
    /// The output channels.
    pub channels: usize,
    /// The axis of the weights that runs over the output channels.
    pub channel_axis: usize,
    pub activation: Activation,
    /// The bias's place among the operands.
    pub bias: Option<usize>,
}

impl Product {
    pub fn new(site: &Site<'_>) -> Result<Self> {
        let weights = &site.inputs[1].shape;
        let grouped = Filter::OutTapsIn { group_depth: site.inputs[1].depth() };
        let depth = site.x().depth();
        let (form, depth) = match *site.op {
            Op::Conv2D(layer) => (Form::convolution(site, &layer, &weights[1..], grouped, false), depth),
            Op::DepthwiseConv2D(layer) => {
                (Form::convolution(site, &layer, &weights[1..], Filter::Depthwise, false), depth)
            }
            Op::TransposeConv2D(layer) => (Form::convolution(site, &layer, &weights[1..], grouped, true), depth),
            Op::Conv3D(layer) => (Form::convolution(site, &layer, weights, Filter::TapsInOut, false), depth),
            Op::TransposeConv3D(layer) => (Form::convolution(site, &layer, weights, Filter::TapsOutIn, true), depth),
            Op::FullyConnected { .. } => (Form::Dense, site.inputs[1].depth()),
            Op::BatchMatMul { transpose_x, transpose_y, .. } => {
                return Ok(Self::batched(site, transpose_x, transpose_y));
            }
            _ => return Err(site.no_kernel()),
        };
        let traits = site.op.traits();
        Ok(Self {
            form,
            depth,
            channels: site.out().depth(),
            channel_axis: traits.channel_axis().ok_or_else(|| site.no_kernel())?,
            activation: site.op.activation(),
            bias: traits.position(Role::Bias).filter(|&place| place < site.inputs.len()),
        })
    }

    fn batched(site: &Site<'_>, transpose_x: bool, transpose_y: bool) -> Self {
        let shapes = [&site.x().shape, &site.inputs[1].shape, &site.out().shape];
        let leading = shapes.map(|shape| &shape[..shape.len() - 2]);
        let rows = shapes[2][leading[2].len()];
        let channels = site.out().depth();
        let depth = shapes[0][leading[0].len() + usize::from(!transpose_x)];
        let form = Form::Batched { batches: Walk::broadcast(leading[2], leading), rows, transpose_x, transpose_y };
        let channel_axis = leading[1].len() + usize::from(!transpose_y);
        Self { form, depth, channels, channel_axis, activation: Activation::None, bias: None }
    }

    /// Sets `sums`, which has the shape of the result, to the sums of products without the bias.
    pub fn accumulate<T: Copy, A: Accumulator<T>>(&self, x: &[T], weights: &[T], sums: &mut [A]) {
        let Self { depth, channels, .. } = *self;
        sums.fill(A::default());
        if x.is_empty() || weights.is_empty() {
            return;
        }
        match self.form {
            Form::Convolution { ref window, ref filter } => {
                let taps = window.taps();
                for (pixel, sums) in sums.chunks_exact_mut(channels).enumerate() {
                    window.each(pixel, &mut |tap, source| {
                        filter.add_tap(sums, &x[source * depth..][..depth], weights, [tap, taps]);
                    });
                }
            }
            Form::Dense => dense(x, weights, sums, depth, channels),
            Form::Batched { ref batches, rows, transpose_x, transpose_y } => batches.elements(|[i, j, k]| {
                let [x_size, y_size, size] = [[rows, depth], [depth, channels], [rows, channels]].map(|s| volume(&s));
                let x = &x[i * x_size..][..x_size];
                let y = &weights[j * y_size..][..y_size];
                let sums = &mut sums[k * size..][..size];
                if transpose_y && !transpose_x {
                    return dense(x, y, sums, depth, channels);
                }
                let [row_stride, step] = if transpose_x { [1, rows] } else { [depth, 1] };
                for (row, sums) in sums.chunks_exact_mut(channels).enumerate() {
                    let x = x[row * row_stride..].iter().step_by(step).take(depth).copied();
                    if transpose_y {
                        for (sum, y) in zip(sums, y.chunks_exact(depth)) {
                            *sum = zip(x.clone(), y).fold(*sum, |sum, (x, &y)| sum.add_product(x, y));
                        }
                    } else {
                        add_rows(sums, x, y);
                    }
                }
            }),
        }
    }
}

fn dense<T: Copy, A: Accumulator<T>>(x: &[T], weights: &[T], sums: &mut [A], depth: usize, channels: usize) {
    for (x, sums) in zip(x.chunks_exact(depth), sums.chunks_exact_mut(channels)) {
        zip(sums, weights.chunks_exact(depth)).for_each(|(sum, weights)| *sum = sum.dot(x, weights));
    }
}

impl Filter {
    /// Adds what one input pixel gives to one output pixel.
    fn add_tap<T: Copy, A: Accumulator<T>>(&self, sums: &mut [A], x: &[T], weights: &[T], [tap, taps]: [usize; 2]) {
        let depth = x.len();
        let channels = sums.len();
        match *self {
            Self::OutTapsIn { group_depth } => {
                let mut filters = weights.chunks_exact(taps * group_depth);
                for (x, sums) in zip(x.chunks_exact(group_depth), sums.chunks_exact_mut(channels * group_depth / depth))
                {
                    for (sum, filter) in zip(sums, &mut filters) {
                        *sum = sum.dot(x, &filter[tap * group_depth..][..group_depth]);
                    }
                }
            }
            Self::Depthwise if depth == channels => {
                let products = zip(x, &weights[tap * channels..]);
                zip(sums, products).for_each(|(sum, (&x, &weight))| *sum = sum.add_product(x, weight));
            }
            Self::Depthwise => {
                for (channel, (sum, &weight)) in zip(sums, &weights[tap * channels..]).enumerate() {
                    *sum = sum.add_product(x[channel / (channels / depth)], weight);
                }
            }
            Self::TapsInOut => add_rows(sums, x.iter().copied(), &weights[tap * depth * channels..]),
            Self::TapsOutIn => dense(x, &weights[tap * depth * channels..], sums, depth, channels),
        }
    }
}

/// Adds the bias to each row of `sums`, and clamps.
pub(super) fn finish<T: Number>(product: &Product, inputs: &[&[u8]], sums: &mut [T]) {
    let bias = product.bias.map_or(&[][..], |place| view::<T>(inputs[place]));
    let bounds = T::bounds(product.activation.bounds());
    for row in sums.chunks_exact_mut(product.channels) {
        zip(&mut *row, bias).for_each(|(sum, &bias)| *sum = sum.plus(bias));
        row.iter_mut().for_each(|sum| *sum = sum.within(bounds));
    }
}

pub(super) fn layer(site: &Site<'_>) -> Prepared {
    fn build<T: Number>(product: Product) -> Prepared {
        checked(move |inputs, out: &mut [T]| {
            product.accumulate::<T, T>(view(inputs[0]), view(inputs[1]), out);
            finish(&product, inputs, out);
            Ok(())
        })
    }
    with_number!(site, |wide| T => {
        if wide.inputs[1].dtype != wide.x().dtype || wide.out().dtype != wide.x().dtype {
            return Err(site.no_kernel());
        }
        build::<T>(Product::new(wide)?)
    })
}
