//! Convolutions and dense layers from int8 to int8.

use xconv_ir::Result;

use super::parameters::Int8Parameters;
use super::requantize::{Requantizer, requantizer};
use super::rescale::Method;
use crate::kernel::{Buffers, Kernel};
use crate::reference::quantized::Affine;
use crate::simd::epilogue::Epilogue;
use crate::simd::product::{Band, Block, Fused, PerColumn, Product, Sink, ToBytes};
use crate::simd::vector::Simd;
use crate::threads::Tile;

pub(super) struct Convolution {
    product: Product,
    input_zero_point: i8,
    /// For each strip, with the input's zero point folded in.
    biases: Vec<PerColumn<i32>>,
    requantizer: Box<dyn Requantizer>,
    /// For each strip, if the rounding is the fast one.
    fast_factors: Vec<PerColumn<f32>>,
    out: Affine,
    epilogue: Epilogue<u8>,
}

impl Convolution {
    pub fn new<S: Simd>(
        s: S,
        product: Product,
        layer: &Int8Parameters<'_>,
        method: Method,
        epilogue: Epilogue<u8>,
    ) -> Self {
        let shift = product.sizes().shift;
        let factors = product.per_column(&|column, _| layer.factors[column]);
        Self {
            input_zero_point: layer.input_zero_point,
            biases: product.per_column(&|column, total| layer.folded_bias(column, total, shift)),
            requantizer: requantizer(s, method, &factors, layer.output),
            fast_factors: match method {
                Method::Float => product.per_column(&|column, _| layer.factors[column] as f32),
                _ => Vec::new(),
            },
            out: layer.output,
            product,
            epilogue,
        }
    }
}

struct Results<'a> {
    layer: &'a Convolution,
    output: Tile<'a, u8>,
}

impl Sink for Results<'_> {
    fn take(&mut self, block: Block<'_>) {
        self.layer.requantizer.write(&block, &[], &mut self.output);
    }

    fn fused(&mut self, strip: usize) -> Option<Fused<'_>> {
        let factors = self.layer.fast_factors.get(strip)?;
        Some(Fused::Bytes(ToBytes { factors, out: self.layer.out, output: self.output.reborrow() }))
    }
}

impl Kernel for Convolution {
    fn name(&self) -> &'static str {
        if self.product.is_dense() { "int8 dense" } else { "int8 convolution" }
    }

    fn thread_scratch_bytes(&self) -> usize {
        self.product.scratch_bytes()
    }

    fn run(&self, Buffers { inputs, outputs, threads, .. }: Buffers<'_, '_>) -> Result<()> {
        self.product.prefetch();
        let [image_len, output_len] = self.product.image_lens();
        for (index, (image, output)) in inputs[0].chunks(image_len).zip(outputs[0].chunks_mut(output_len)).enumerate() {
            self.product.share(threads, output, &|mut tile, scratch| {
                let band = Band::new(image, self.input_zero_point, &self.biases, &tile);
                self.product.compute(&band, scratch, &mut Results { layer: self, output: tile.reborrow() });
                self.epilogue.finish_tile(&mut tile, index * output_len, inputs);
            });
        }
        Ok(())
    }
}
