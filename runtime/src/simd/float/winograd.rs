//! 3x3 convolutions of stride 1 by Winograd's minimal filtering (Lavin and Gray, 2015).
//!
//! A patch of `P`x`P` pixels gives `P - 2` squared results for one multiplication at each of its points, where the
//! plain sum takes nine for each result. The multiplications of all the points are one grouped matrix product.

#![allow(unsafe_code)]

use bytemuck::{Zeroable, cast_slice, cast_slice_mut};
use xconv_ir::Result;

use super::FloatParameters;
use super::gemm::{Gemm, Method, RowLayout, Weights};
use super::panels::Panels;
use crate::Isa;
use crate::kernel::{Buffers, Kernel};
use crate::simd::epilogue::Epilogue;
use crate::simd::geometry::Geometry;
use crate::simd::vector::floats::FloatSimd;
use crate::simd::vector::{unroll, with_simd};

/// With fewer channels, the transforms cost more than they save.
const MIN_CHANNELS: usize = 32;

/// The transformed weights are `P * P / 9` times the size, and each must be used this often to be worth its fetch.
const MIN_PATCHES: [usize; 2] = [16, 36];

/// The transforms of about this many patches are in memory at once. Few stay in the cache beside the weights of a
/// narrow layer, and many repay fetching those of a wide one.
fn patches_at_once(channels: usize) -> usize {
    (channels * 3 / 8).clamp(24, 64)
}

/// The transforms along one axis, for patches of 4 or 6. Only their first `P` rows and columns are used.
struct Transforms {
    input: [[f32; 6]; 6],
    filter: [[f32; 3]; 6],
    output: [[f32; 6]; 4],
}

/// Interpolates at 0, 1, -1 and infinity.
const SMALL: Transforms = Transforms {
    input: [
        [1.0, 0.0, -1.0, 0.0, 0.0, 0.0],
        [0.0, 1.0, 1.0, 0.0, 0.0, 0.0],
        [0.0, -1.0, 1.0, 0.0, 0.0, 0.0],
        [0.0, -1.0, 0.0, 1.0, 0.0, 0.0],
        [0.0; 6],
        [0.0; 6],
    ],
    filter: [[1.0, 0.0, 0.0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0.0, 0.0, 1.0], [0.0; 3], [0.0; 3]],
    output: [[1.0, 1.0, 1.0, 0.0, 0.0, 0.0], [0.0, 1.0, -1.0, 1.0, 0.0, 0.0], [0.0; 6], [0.0; 6]],
};

/// Interpolates at 0, ±a, ±b and infinity. Points on both sides of 1 round less than the usual 1 and 2.
const LARGE: Transforms = {
    let a = 0.625;
    let b = 1.5;
    let aa = a * a;
    let bb = b * b;
    let p = 0.5 / (aa * (aa - bb));
    let q = 0.5 / (bb * (bb - aa));
    Transforms {
        input: [
            [aa * bb, 0.0, -aa - bb, 0.0, 1.0, 0.0],
            [0.0, -a * bb, -bb, a, 1.0, 0.0],
            [0.0, a * bb, -bb, -a, 1.0, 0.0],
            [0.0, -b * aa, -aa, b, 1.0, 0.0],
            [0.0, b * aa, -aa, -b, 1.0, 0.0],
            [0.0, aa * bb, 0.0, -aa - bb, 0.0, 1.0],
        ],
        filter: [
            [1.0 / (aa * bb), 0.0, 0.0],
            [p, p * a, p * aa],
            [p, -p * a, p * aa],
            [q, q * b, q * bb],
            [q, -q * b, q * bb],
            [0.0, 0.0, 1.0],
        ],
        output: [
            [1.0, 1.0, 1.0, 1.0, 1.0, 0.0],
            [0.0, a, -a, b, -b, 0.0],
            [0.0, aa, aa, bb, bb, 0.0],
            [0.0, aa * a, -aa * a, bb * b, -bb * b, 1.0],
        ],
    }
};

/// `P` is the side of a patch, and `R` that of its results.
pub(super) struct Winograd<const P: usize, const R: usize> {
    isa: Isa,
    geometry: Geometry,
    gemm: Gemm,
    bias: Vec<f32>,
    bounds: (f32, f32),
    epilogue: Epilogue<f32>,
    /// The patches in a line, and the lines of them that are in memory at once.
    across: usize,
    down: usize,
}

/// The side of the patches that suit a layer, if any do.
pub(super) fn patch_side(layer: &FloatParameters<'_>) -> Option<usize> {
    let Geometry { height, width, channels, .. } = layer.geometry;
    let plain = [height, width].iter().all(|axis| (axis.taps, axis.stride, axis.dilation) == (3, 1, 1));
    let wide = channels.min(layer.outputs) >= MIN_CHANNELS && layer.weights.len() == layer.outputs * 9 * channels;
    let gains = |&(side, least): &(usize, usize)| {
        let patches = height.output.div_ceil(side - 2) * width.output.div_ceil(side - 2);
        patches >= least && patches * side * side <= 6 * height.output * width.output
    };
    [(6, MIN_PATCHES[1]), (4, MIN_PATCHES[0])].into_iter().find(gains).filter(|_| plain && wide).map(|(side, _)| side)
}

/// The sum of `vectors` times `factors`. The factors are constants, so the tests on them fold away.
#[inline(always)]
fn mix<S: FloatSimd, const P: usize>(s: S, factors: &[f32; 6], vectors: &[S::Floats; P]) -> S::Floats {
    let mut sum = None;
    unroll!(for i in 0..P {
        if factors[i] != 0.0 {
            sum = Some(match sum {
                None if factors[i] == 1.0 => vectors[i],
                None => s.mul_floats(s.broadcast(factors[i]), vectors[i]),
                Some(sum) if factors[i] == 1.0 => s.add_floats(vectors[i], sum),
                Some(sum) => s.fma(s.broadcast(factors[i]), vectors[i], sum),
            });
        }
    });
    sum.unwrap_or(Zeroable::zeroed())
}

impl<const P: usize, const R: usize> Winograd<P, R> {
    const TRANSFORMS: Transforms = if P == 4 { SMALL } else { LARGE };

    pub fn new(
        FloatParameters { target, geometry, weights, bias, outputs, bounds, epilogue }: FloatParameters<'_>,
    ) -> Option<Self> {
        let isa = target.isa;
        let channels = geometry.channels;
        let panels = Panels::new(isa, P * P, channels, outputs);
        let lines = geometry.height.output.div_ceil(R);
        let across = geometry.width.output.div_ceil(R);
        let down = lines.div_ceil((lines * across / patches_at_once(channels)).clamp(1, lines));
        let layout = RowLayout::matrix(down * across, Self::patch_len(channels), channels)?;
        let pack = |weights: &[f32], packed: &mut [f32]| Self::pack(isa, panels, weights, packed);
        let weights = Weights::new(target, weights, panels, Method::Winograd, &pack)?;
        let gemm = Gemm::new(weights, layout, &[], super::UNBOUNDED);
        (bias.len() == outputs).then(|| Self {
            isa,
            geometry,
            gemm,
            bias: bias.to_vec(),
            bounds,
            epilogue,
            across,
            down,
        })
    }

    /// A cache line over, since rows that are a multiple of 4 KiB apart compete for the same set of the cache.
    fn patch_len(channels: usize) -> usize {
        P * P * channels + 16
    }

    fn pack(isa: Isa, panels: Panels, weights: &[f32], packed: &mut [f32]) {
        let Panels { depth: channels, columns, width, .. } = panels;
        let plain = Panels::new(isa, 1, 9 * channels, columns);
        let mut taps = vec![0.0; plain.narrowed(width).len()];
        for panel in plain.each(0..columns) {
            plain.narrowed(panel.count).pack(&mut taps, weights, |i| (panel.column + i) * 9 * channels, 1);
            let len = channels * panel.stride;
            let taps: [&[f32]; 9] = std::array::from_fn(|tap| &taps[tap * len..][..len]);
            for point in 0..P * P {
                let [down, across] = [point / P, point % P].map(|side| Self::TRANSFORMS.filter[side]);
                let factors: [f32; 9] = std::array::from_fn(|tap| down[tap / 3] * across[tap % 3]);
                let first = point * columns + panel.column;
                let start = panels.each(first..first + 1).map(|target| target.start).sum::<usize>();
                super::vectorized!(isa, weigh(&factors, &taps, &mut packed[start..][..len]));
            }
        }
    }

    /// Transforms the patch whose first result is at `[top, left]`.
    #[inline(always)]
    fn transform_input<S: FloatSimd>(&self, s: S, image: &[f32], [top, left]: [usize; 2], patch: &mut [f32]) {
        let Geometry { height, width, channels, .. } = self.geometry;
        assert!(image.len() == height.input * width.input * channels && patch.len() >= P * P * channels);
        let rows: [Option<usize>; P] = std::array::from_fn(|y| height.unpadded(top + y));
        let columns: [Option<usize>; P] = std::array::from_fn(|x| width.unpadded(left + x));
        for channel in (0..channels).step_by(S::LANES) {
            let count = S::LANES.min(channels - channel);
            // Transposed by the first pass.
            let mut halfway = [[S::Floats::zeroed(); P]; P];
            for (y, row) in rows.iter().enumerate() {
                let Some(row) = row else { continue };
                let mut pixels = [S::Floats::zeroed(); P];
                unroll!(for x in 0..P {
                    if let Some(column) = columns[x] {
                        let at = (row * width.input + column) * channels + channel;
                        // SAFETY: the pixel lies in the image, and has `count` channels from `channel` on.
                        pixels[x] = unsafe { s.read(image.as_ptr().add(at), count) };
                    }
                });
                unroll!(for x in 0..P {
                    halfway[x][y] = mix(s, &Self::TRANSFORMS.input[x], &pixels);
                });
            }
            for (x, column) in halfway.iter().enumerate() {
                unroll!(for y in 0..P {
                    let point = mix(s, &Self::TRANSFORMS.input[y], column);
                    // SAFETY: the patch has `channels` floats for each point.
                    unsafe { s.write(patch.as_mut_ptr().add((y * P + x) * channels + channel), count, point) };
                });
            }
        }
    }

    /// Turns the products of a patch into the results from column `left` on, in as many `lines` as there are.
    #[inline(always)]
    fn transform_output<S: FloatSimd>(&self, s: S, products: &[f32], left: usize, lines: &mut [f32]) {
        let channels = self.bias.len();
        let width = self.geometry.width.output;
        assert!(products.len() == P * P * channels);
        let height = lines.len() / (width * channels);
        let low = s.broadcast(self.bounds.0);
        let high = s.broadcast(self.bounds.1);
        for channel in (0..channels).step_by(S::LANES) {
            let count = S::LANES.min(channels - channel);
            let mut halfway = [[S::Floats::zeroed(); P]; R];
            unroll!(for x in 0..P {
                let mut column = [S::Floats::zeroed(); P];
                unroll!(for y in 0..P {
                    // SAFETY: there are `channels` products for each point, so `count` from `channel` on.
                    column[y] = unsafe { s.read(products.as_ptr().add((y * P + x) * channels + channel), count) };
                });
                unroll!(for y in 0..R {
                    halfway[y][x] = mix(s, &Self::TRANSFORMS.output[y], &column);
                });
            });
            // SAFETY: there is a bias for each channel.
            let bias = unsafe { s.read(self.bias.as_ptr().add(channel), count) };
            for (y, row) in halfway.iter().enumerate().take(height) {
                unroll!(for x in 0..R {
                    if left + x < width {
                        let result = s.within(s.add_floats(mix(s, &Self::TRANSFORMS.output[x], row), bias), low, high);
                        let at = (y * width + left + x) * channels + channel;
                        // SAFETY: the pixel lies in `lines`.
                        unsafe { s.write(lines.as_mut_ptr().add(at), count, result) };
                    }
                });
            }
        }
    }
}

#[inline(always)]
fn weigh(factors: &[f32; 9], taps: &[&[f32]; 9], sums: &mut [f32]) {
    for (factor, tap) in factors.iter().zip(taps).filter(|(factor, _)| **factor != 0.0) {
        for (sum, weight) in sums.iter_mut().zip(*tap) {
            *sum += factor * weight;
        }
    }
}

impl<const P: usize, const R: usize> Kernel for Winograd<P, R> {
    fn name(&self) -> &'static str {
        if P == 4 { "f32 winograd 2x2" } else { "f32 winograd 4x4" }
    }

    fn scratch_bytes(&self) -> usize {
        self.down * self.across * (Self::patch_len(self.geometry.channels) + self.gemm.row_len()) * size_of::<f32>()
    }

    fn run(&self, Buffers { inputs, outputs, scratch, threads }: Buffers<'_, '_>) -> Result<()> {
        let Geometry { images, height, width, channels } = self.geometry;
        let input: &[f32] = cast_slice(inputs[0]);
        let output: &mut [f32] = cast_slice_mut(outputs[0]);
        let scratch: &mut [f32] = cast_slice_mut(&mut scratch[..self.scratch_bytes()]);
        let patch_len = Self::patch_len(channels);
        let product_len = self.gemm.row_len();
        let line_len = width.output * self.bias.len();
        for (index, image) in input.chunks(input.len() / images).enumerate() {
            for top in (0..height.output).step_by(self.down * R) {
                let lines = (self.down * R).min(height.output - top);
                let count = lines.div_ceil(R) * self.across;
                let (patches, rest) = scratch.split_at_mut(count * patch_len);
                let products = &mut rest[..count * product_len];
                threads.bands(patches, patch_len, patches.len() / 2, &|numbers, band, _| {
                    for (number, patch) in numbers.zip(band.chunks_exact_mut(patch_len)) {
                        let corner = [top + number / self.across * R, number % self.across * R];
                        with_simd!(self.isa, s => super::compiled!(s, self.transform_input(s, image, corner, patch)));
                    }
                });
                self.gemm.run(threads, patches, products, |_| {});
                let start = (index * height.output + top) * line_len;
                let output = &mut output[start..][..lines * line_len];
                threads.tiles(output, line_len, [R, line_len], products.len() / 2, &|mut tile, _| {
                    let first = tile.rows().start;
                    let lines = tile.whole_rows().expect("the tile is as wide as the output");
                    for (x, products) in
                        products.chunks(product_len).skip(first / R * self.across).take(self.across).enumerate()
                    {
                        with_simd!(self.isa, s => super::compiled!(s, self.transform_output(s, products, x * R, lines)));
                    }
                    self.epilogue.finish(lines, start + first * line_len, inputs);
                });
            }
        }
        Ok(())
    }
}
