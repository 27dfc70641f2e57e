//! Layers from int16 to int16 with int8 weights. Both roundings are the reference's.
//!
//! An activation is `256 * high + low + 128` for two signed bytes, so a layer is two int8 products, whose sums are
//! joined in 64 bits.

use std::iter::zip;

use bytemuck::{cast_slice, cast_slice_mut};
use xconv_ir::traits::Role;
use xconv_ir::{DType, Op, Result};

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
    let mut stage = OutputStage::new(call, target.isa)?;
    let is_depthwise = matches!(call.op, Op::DepthwiseConv2D(_)) && filter.columns == geometry.channels;
    if is_depthwise && geometry.taps() <= MAX_DEPTHWISE_TAPS {
        let weights = filter.bytes.iter().map(|&byte| (byte as i8).into()).collect();
        return Some(boxed(Depthwise { geometry, weights, stage, epilogue }));
    }
    let product = Product::new(target, geometry, &filter)?;
    for (bias, total) in zip(&mut stage.biases, product.totals()) {
        *bias = bias.wrapping_add(128 * i64::from(total));
    }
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
}

impl OutputStage {
    fn new(call: Call<'_>, isa: Isa) -> Option<Self> {
        let requantization = Requantization::new(call).ok()?;
        let columns = requantization.factors.len();
        let biases = match call.operand(Role::Bias) {
            Some(bias) if [DType::I32, DType::I64].contains(&bias.ty.dtype) => bias.constant?.to_i64s(),
            Some(_) => return None,
            None => vec![0; columns],
        };
        let multipliers = requantization.factors.iter().map(|&factor| Multiplier::new(factor)).collect();
        (biases.len() == columns).then_some(Self { isa, biases, multipliers, requantization })
    }

    /// Fills `results`, which are the columns from `first` on.
    #[inline(always)]
    fn write(&self, first: usize, sums: impl Iterator<Item = i64>, results: &mut [i16]) {
        let Requantization { ref factors, dense, wide, zero_point, range: (low, high) } = self.requantization;
        let store = |steps: i32| steps.saturating_add(zero_point).max(low).min(high) as i16;
        let sums = zip(results, zip(sums, &self.biases[first..]).map(|(sum, &bias)| sum.wrapping_add(bias)));
        match (dense, wide) {
            (true, _) => {
                for ((result, sum), factor) in zip(sums, &factors[first..]) {
                    let sum = if wide { sum } else { (sum as i32).into() };
                    *result = store((sum as f64 * factor).round() as i32);
                }
            }
            (false, true) => {
                for ((result, sum), multiplier) in zip(sums, &self.multipliers[first..]) {
                    *result = store(multiplier.apply_wide(sum));
                }
            }
            (false, false) => {
                for ((result, sum), multiplier) in zip(sums, &self.multipliers[first..]) {
                    *result = store(multiplier.apply(sum as i32));
                }
            }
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
        self.product.compute(&Band::new(low, i8::MIN, &self.starts, tile), scratch, &mut |block| {
            let count = block.rows.len() * strip;
            kept[at..][..count].copy_from_slice(&block.sums[..count]);
            at += count;
        });
        let mut at = 0;
        self.product.compute(&Band::new(high, 0, &self.starts, tile), scratch, &mut |block| {
            self.join(&block, &kept[at..], tile);
            at += block.rows.len() * strip;
        });
    }

    fn join(&self, high: &Block<'_>, low: &[i32], tile: &mut Tile<'_, i16>) {
        let strip = self.product.sizes().strip;
        let first = tile.columns().start + high.columns.start;
        vectorized!(self.stage.isa, {
            for (row, (highs, lows)) in zip(high.rows.clone(), zip(high.sums.chunks(strip), low.chunks(strip))) {
                let sums = zip(highs, lows).map(|(&high, &low)| 256 * i64::from(high) + i64::from(low));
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
        let Geometry { height, width, channels, .. } = self.geometry;
        for (x, results) in line.chunks_exact_mut(channels).enumerate() {
            sums.fill(0);
            for tap_y in 0..height.taps {
                let Some(row) = height.source(y, tap_y) else { continue };
                for tap_x in 0..width.taps {
                    let Some(column) = width.source(x, tap_x) else { continue };
                    let pixel = &image[(row * width.input + column) * channels..][..channels];
                    let weights = &self.weights[(tap_y * width.taps + tap_x) * channels..][..channels];
                    for (sum, (&value, &weight)) in zip(&mut *sums, zip(pixel, weights)) {
                        *sum = sum.wrapping_add(i32::from(value) * i32::from(weight));
                    }
                }
            }
            self.stage.write(0, sums.iter().map(|&sum| sum.into()), results);
        }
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
