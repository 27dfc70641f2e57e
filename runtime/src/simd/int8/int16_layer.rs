//! Layers from int16 to int16 with int8 weights. Both roundings are the reference's.
//!
//! An activation is `256 * high + low + 128` for two signed bytes, so a layer is two int8 products, whose sums are
//! joined in 64 bits.

use std::iter::zip;

use bytemuck::{cast_slice, cast_slice_mut};
use xconv_ir::traits::Role;
use xconv_ir::{Op, Result};

use crate::Isa;
use crate::kernel::{Buffers, Call, Kernel};
use crate::reference::quantized::layer::Requantization;
use crate::reference::quantized::{Affine, Multiplier};
use crate::simd::epilogue::Epilogue;
use crate::simd::geometry::Geometry;
use crate::simd::product::{Band, Block, Filter, PerColumn, Product};
use crate::simd::vector::vectorized;
use crate::simd::{Choice, Target, boxed, split_scratch, total_scratch};
use crate::threads::Tile;

/// The most products of two bytes, and of a byte and an int16, whose sum surely fits 32 bits.
const MAX_DEPTH: usize = (1 << 17) - 1;
const MAX_DEPTHWISE_TAPS: usize = (1 << 9) - 1;

pub(super) fn prepare(call: Call<'_>, geometry: Geometry, epilogue: Epilogue<i16>, target: Target<'_>) -> Choice {
    let filter = Filter::of(call).filter(|filter| filter.depth() <= MAX_DEPTH)?;
    Affine::of(call.inputs[0].ty).ok().filter(|x| x.zero_point == 0)?;
    let is_depthwise = matches!(call.op, Op::DepthwiseConv2D(_)) && filter.columns == geometry.channels;
    if is_depthwise && geometry.taps() <= MAX_DEPTHWISE_TAPS {
        let stage = OutputStage::new(call, target.isa, filter.depth(), &[])?;
        let weights = filter.bytes.iter().map(|&byte| (byte as i8).into()).collect();
        return Some(boxed(Depthwise { geometry, weights, stage, epilogue }));
    }
    let product = Product::new(target, geometry, &filter)?;
    let offsets: Vec<i64> = product.totals().map(|total| 128 * i64::from(total)).collect();
    let stage = OutputStage::new(call, target.isa, filter.depth(), &offsets)?;
    let shift = product.sizes().shift;
    let starts = product.per_column(&|_, total| total.wrapping_mul(-shift));
    Some(boxed(Convolution { product, starts, stage, epilogue }))
}

/// From sums to stored results.
struct OutputStage {
    isa: Isa,
    biases: Vec<i64>,
    multipliers: Vec<Multiplier>,
    requantization: Requantization,
    /// The biases and factors in f64, which vectors multiply far faster than i64, if no result changes by that.
    doubles: Option<[Vec<f64>; 2]>,
}

impl OutputStage {
    /// `offsets` are added to the biases, and `depth` is the length of a sum.
    fn new(call: Call<'_>, isa: Isa, depth: usize, offsets: &[i64]) -> Option<Self> {
        let requantization = Requantization::new(call).ok()?;
        let Requantization { ref factors, dense, wide, zero_point, .. } = requantization;
        let mut biases = match call.operand(Role::Bias) {
            Some(bias) => bias.constant?.to_i64s(),
            None => vec![0; factors.len()],
        };
        zip(&mut biases, offsets).for_each(|(bias, &offset)| *bias = bias.wrapping_add(offset));
        let multipliers: Vec<Multiplier> = factors.iter().map(|&factor| Multiplier::new(factor)).collect();

        let short = |multiplier: &Multiplier| f64::from(multiplier.short()) / 2f64.powi(multiplier.wide_shift());
        let factors = if dense { factors.clone() } else { multipliers.iter().map(short).collect() };
        let doubles: Vec<f64> = biases.iter().map(|&bias| bias as f64).collect();
        // A sum of 37 bits times a multiplier of 15 is exact, and the result must not wrap in the reference kernel.
        let is_exact = |(bias, factor): (&f64, &f64)| {
            let largest = depth as f64 * 129.0 * 32768.0 + bias.abs();
            largest < 2f64.powi(if dense { 52 } else { 37 }) && largest * factor.abs() < 2f64.powi(30)
        };
        let doubles = (wide && zero_point == 0 && zip(&doubles, &factors).all(is_exact)).then_some([doubles, factors]);
        (biases.len() == multipliers.len()).then_some(Self { isa, biases, multipliers, requantization, doubles })
    }

    /// Fills `results`, which are the columns from `first` on. The sums are whole numbers.
    #[inline(always)]
    fn write(&self, first: usize, sums: impl Iterator<Item = f64>, results: &mut [i16]) {
        /// Added to a whole number, it leaves that number in the lowest bits. A cast would not be vectorized.
        const LOW_BITS: f64 = (3u64 << 51) as f64;
        let Requantization { ref factors, dense, zero_point, range: (low, high), .. } = self.requantization;
        let Some([biases, factors]) = &self.doubles else {
            for (column, (result, sum)) in zip(first.., zip(results, sums)) {
                let sum = self.biases[column].wrapping_add(sum as i64);
                let steps = self.requantization.steps(sum, factors[column], self.multipliers[column]);
                *result = steps.saturating_add(zero_point).clamp(low, high) as i16;
            }
            return;
        };
        for ((result, sum), (bias, factor)) in zip(zip(results, sums), zip(&biases[first..], &factors[first..])) {
            let real = (sum + bias) * factor;
            let steps = if dense { real.round() } else { (real + 0.5).floor() };
            *result = ((steps + LOW_BITS).to_bits() as i32).max(low).min(high) as i16;
        }
    }
}

struct Convolution {
    product: Product,
    /// For each strip, what undoes the shift of staged activations.
    starts: Vec<PerColumn<i32>>,
    stage: OutputStage,
    epilogue: Epilogue<i16>,
}

impl Convolution {
    /// The bytes of a product, and of the sums of the low bytes.
    fn scratch_parts(&self) -> [usize; 2] {
        [self.product.scratch_bytes(), self.product.task_sums() * size_of::<i32>()]
    }

    fn compute(&self, [low, high]: [&[u8]; 2], tile: &mut Tile<'_, i16>, scratch: &mut [u8]) {
        let [scratch, kept] = split_scratch(scratch, self.scratch_parts());
        let kept: &mut [i32] = cast_slice_mut(kept);
        let strip = self.product.sizes().strip;
        let mut at = 0;
        self.product.compute(&Band::new(low, i8::MIN, &self.starts, tile), scratch, &mut |block: Block<'_>| {
            let count = block.rows.len() * strip;
            kept[at..][..count].copy_from_slice(&block.sums[..count]);
            at += count;
        });
        let mut at = 0;
        self.product.compute(&Band::new(high, 0, &self.starts, tile), scratch, &mut |block: Block<'_>| {
            self.join(&block, &kept[at..], tile);
            at += block.rows.len() * strip;
        });
    }

    fn join(&self, high: &Block<'_>, low: &[i32], tile: &mut Tile<'_, i16>) {
        let strip = self.product.sizes().strip;
        let first = tile.columns().start + high.columns.start;
        vectorized!(self.stage.isa, {
            for (row, (highs, lows)) in zip(high.rows.clone(), zip(high.sums.chunks(strip), low.chunks(strip))) {
                let sums = zip(highs, lows).map(|(&high, &low)| 256.0 * f64::from(high) + f64::from(low));
                self.stage.write(first, sums, &mut tile.row(row)[high.columns.clone()]);
            }
        });
    }
}

impl Kernel for Convolution {
    fn name(&self) -> &'static str {
        if self.product.is_dense() { "int16 dense" } else { "int16 convolution" }
    }

    fn scratch_bytes(&self) -> usize {
        2 * self.product.image_lens()[0]
    }

    fn thread_scratch_bytes(&self) -> usize {
        total_scratch(&self.scratch_parts())
    }

    fn run(&self, Buffers { inputs, outputs, scratch, threads }: Buffers<'_, '_>) -> Result<()> {
        let [image_len, output_len] = self.product.image_lens();
        let images = cast_slice::<u8, i16>(inputs[0]).chunks(image_len);
        let (low, high) = scratch.split_at_mut(image_len);
        for (index, (image, output)) in zip(images, cast_slice_mut(outputs[0]).chunks_mut(output_len)).enumerate() {
            for (&value, (low, high)) in zip(image, zip(&mut *low, &mut *high)) {
                *low = value as u8 ^ 0x80;
                *high = (value >> 8) as u8;
            }
            self.product.share(threads, output, &|mut tile, scratch| {
                self.compute([low, high], &mut tile, scratch);
                self.epilogue.finish_tile(&mut tile, index * output_len, inputs);
            });
        }
        Ok(())
    }
}

/// For one output channel for each input channel.
struct Depthwise {
    geometry: Geometry,
    weights: Vec<i16>,
    stage: OutputStage,
    epilogue: Epilogue<i16>,
}

impl Depthwise {
    #[inline(always)]
    fn line(&self, image: &[i16], y: usize, sums: &mut [i32], line: &mut [i16]) {
        for (x, results) in line.chunks_exact_mut(self.geometry.channels).enumerate() {
            let done = self.window::<32>(image, [y, x], 0, sums);
            let done = self.window::<8>(image, [y, x], done, sums);
            self.window::<1>(image, [y, x], done, sums);
            self.stage.write(0, sums.iter().map(|&sum| sum.into()), results);
        }
    }

    /// Sums one window, `N` channels at a time from `first` on, and returns the channel after the last whole `N`.
    #[inline(always)]
    fn window<const N: usize>(&self, image: &[i16], [y, x]: [usize; 2], mut first: usize, sums: &mut [i32]) -> usize {
        let Geometry { height, width, channels, .. } = self.geometry;
        for results in sums[first..].as_chunks_mut::<N>().0 {
            let mut sums = [0i32; N];
            for tap_y in 0..height.taps {
                let Some(row) = height.source(y, tap_y) else { continue };
                for tap_x in 0..width.taps {
                    let Some(column) = width.source(x, tap_x) else { continue };
                    let pixel = &image[(row * width.input + column) * channels + first..][..N];
                    let weights = &self.weights[(tap_y * width.taps + tap_x) * channels + first..][..N];
                    for lane in 0..N {
                        sums[lane] = sums[lane].wrapping_add(i32::from(pixel[lane]) * i32::from(weights[lane]));
                    }
                }
            }
            *results = sums;
            first += N;
        }
        first
    }
}

impl Kernel for Depthwise {
    fn name(&self) -> &'static str {
        "int16 depthwise"
    }

    fn thread_scratch_bytes(&self) -> usize {
        self.geometry.channels * size_of::<i32>()
    }

    fn run(&self, Buffers { inputs, outputs, threads, .. }: Buffers<'_, '_>) -> Result<()> {
        let Geometry { images, height, width, channels } = self.geometry;
        let input: &[i16] = cast_slice(inputs[0]);
        let output: &mut [i16] = cast_slice_mut(outputs[0]);
        let image_len = input.len() / images;
        let line_len = width.output * channels;
        let cycles = output.len().saturating_mul(self.geometry.taps()) / 4;
        threads.bands(output, line_len, cycles, &|rows, band, scratch| {
            let sums = cast_slice_mut(&mut scratch[..self.thread_scratch_bytes()]);
            for (row, line) in rows.zip(band.chunks_exact_mut(line_len)) {
                let image = &input[row / height.output * image_len..][..image_len];
                vectorized!(self.stage.isa, self.line(image, row % height.output, sums, line));
                self.epilogue.finish(line, row * line_len, inputs);
            }
        });
        Ok(())
    }
}
