//! Between f32 and int8.

use bytemuck::{cast, cast_slice, cast_slice_mut};
use xconv_ir::Result;

use crate::kernel::{Buffers, Kernel};
use crate::reference::quantized::Affine;
use crate::simd::boxed;
use crate::simd::vector::{Clamp, Simd, build, compiled, quad};

struct Quantize<S: Simd> {
    simd: S,
    scale: S::Floats,
    clamp: Clamp<S>,
}

pub(super) fn quantize<S: Simd>(simd: S, out: Affine) -> Box<dyn Kernel> {
    boxed(Quantize { simd, scale: build(&|_| out.scale), clamp: Clamp::new(out) })
}

impl<S: Simd> Quantize<S> {
    #[inline(always)]
    fn each(&self, input: &[u8], output: &mut [u8]) {
        let s = self.simd;
        for (reals, output) in input.chunks(4 * S::BYTES).zip(output.chunks_mut(S::BYTES)) {
            let steps = quad!(|part| {
                let reals = s.load(reals.get(part * S::BYTES..).unwrap_or_default());
                s.round_away(s.div_floats(cast(reals), self.scale))
            });
            s.store(output, s.unspread(s.narrow(steps, &self.clamp)));
        }
    }
}

impl<S: Simd> Kernel for Quantize<S> {
    fn name(&self) -> &'static str {
        "int8 quantize"
    }

    fn run(&self, Buffers { inputs, outputs, threads, .. }: Buffers<'_, '_>) -> Result<()> {
        threads.bands(outputs[0], 1, inputs[0].len() / 8, &|range, band, _| {
            compiled!(self.simd, self.each(&inputs[0][4 * range.start..4 * range.end], band));
        });
        Ok(())
    }
}

struct Dequantize<S> {
    simd: S,
    x: Affine,
}

pub(super) fn dequantize<S: Simd>(simd: S, x: Affine) -> Box<dyn Kernel> {
    boxed(Dequantize { simd, x })
}

impl<S: Simd> Kernel for Dequantize<S> {
    fn name(&self) -> &'static str {
        "int8 dequantize"
    }

    fn run(&self, Buffers { inputs, outputs, threads, .. }: Buffers<'_, '_>) -> Result<()> {
        let input: &[i8] = cast_slice(inputs[0]);
        let x = self.x;
        threads.bands(cast_slice_mut::<u8, f32>(outputs[0]), 1, input.len() / 4, &|range, band, _| {
            compiled!(
                self.simd,
                for (real, &stored) in band.iter_mut().zip(&input[range]) {
                    *real = x.real(stored.into());
                }
            );
        });
        Ok(())
    }
}
