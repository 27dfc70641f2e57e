//! Dynamic-range convolutions, which have one grid for each image.

use std::iter::zip;

use bytemuck::{cast_slice, cast_slice_mut};
use xconv_ir::Result;

use super::{DynamicParameters, Quantizer, Scaled};
use crate::kernel::{Buffers, Kernel};
use crate::simd::epilogue::Epilogue;
use crate::simd::geometry::Geometry;
use crate::simd::product::{Band, Product};

pub(super) struct Convolution {
    quantizer: Quantizer,
    scaled: Scaled,
    epilogue: Epilogue<f32>,
}

impl Convolution {
    pub fn new(layer: &DynamicParameters<'_>, geometry: Geometry, epilogue: Epilogue<f32>) -> Option<Self> {
        let product = Product::new(layer.target, Geometry { images: 1, ..geometry }, &layer.filter)?;
        Some(Self { quantizer: layer.quantizer, scaled: Scaled::new(layer, product), epilogue })
    }
}

impl Kernel for Convolution {
    fn name(&self) -> &'static str {
        "dynamic convolution"
    }

    fn scratch_bytes(&self) -> usize {
        self.scaled.product.image_lens()[0]
    }

    fn thread_scratch_bytes(&self) -> usize {
        self.scaled.product.scratch_bytes()
    }

    fn run(&self, Buffers { inputs, outputs, scratch, threads }: Buffers<'_, '_>) -> Result<()> {
        let product = &self.scaled.product;
        let [image_len, output_len] = product.image_lens();
        let images = cast_slice::<u8, f32>(inputs[0]).chunks(image_len);
        let stored = &mut scratch[..image_len];
        for (index, (image, output)) in zip(images, cast_slice_mut(outputs[0]).chunks_mut(output_len)).enumerate() {
            let fit = self.quantizer.fit(image);
            let grid = fit.grid;
            threads.bands(stored, 1, image_len / 2, &|range, band, _| self.quantizer.store(fit, &image[range], band));
            product.share(threads, output, &|mut tile, scratch| {
                let band = Band::new(stored, grid.zero_point as i8, &[], &tile);
                self.scaled.compute(&band, &[grid], &mut tile, scratch);
                self.epilogue.finish_tile(&mut tile, index * output_len, inputs);
            });
        }
        Ok(())
    }
}
