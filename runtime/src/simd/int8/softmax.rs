//! Softmax from int8 to int8: exponentials from a table, then one division for each row.

use bytemuck::{cast_slice, cast_slice_mut};
use xconv_ir::Result;

use crate::kernel::{Buffers, Kernel};
use crate::reference::quantized::softmax::{Normalizer, exponentials};
use crate::simd::vector::{Clamp, Simd, compiled, quad};

pub(super) struct Softmax<S: Simd> {
    simd: S,
    length: usize,
    exponentials: [i32; 256],
    clamp: Clamp<S>,
}

impl<S: Simd> Softmax<S> {
    pub fn new(simd: S, beta: f32, scale: f32, length: usize) -> Self {
        Self { simd, length, exponentials: exponentials(beta, scale), clamp: Clamp::new(i8::MIN, [i8::MIN, i8::MAX]) }
    }

    #[inline(always)]
    fn row(&self, row: &[i8], results: &mut [u8], scratch: &mut [i32]) {
        let s = self.simd;
        let peak = row.iter().fold(i8::MIN, |peak, &x| peak.max(x));
        for (exponential, &x) in scratch.iter_mut().zip(row) {
            *exponential = self.exponentials[usize::from(peak.wrapping_sub(x) as u8)];
        }
        // The reference's `summand`, in a form that vectorizes.
        let sum = scratch[..row.len()].iter().map(|&exponential| u64::from((exponential as u32 + 2048) >> 12)).sum();
        let Normalizer { reciprocal, right_shift } = Normalizer::new(sum, 8);
        let (reciprocal, bits) = if right_shift > 31 { (0, 0) } else { (reciprocal, right_shift) };
        let reciprocal = s.splat(reciprocal);
        let half = s.splat((1u32 << bits >> 1) as i32);
        let bits = s.splat(bits);
        for (exponentials, results) in scratch.chunks_exact(S::BYTES).zip(results.chunks_mut(S::BYTES)) {
            let shares = quad!(|part| {
                let exponentials = s.load(cast_slice(&exponentials[part * S::LANES..]));
                s.shift_right_rounding(s.mul_high(exponentials, reciprocal), bits, half)
            });
            s.store(results, s.unspread(s.narrow(shares, &self.clamp)));
        }
    }
}

impl<S: Simd> Kernel for Softmax<S> {
    fn name(&self) -> &'static str {
        "int8 softmax"
    }

    fn thread_scratch_bytes(&self) -> usize {
        self.length.next_multiple_of(S::BYTES) * size_of::<i32>()
    }

    fn run(&self, Buffers { inputs, outputs, threads, .. }: Buffers<'_, '_>) -> Result<()> {
        let input: &[i8] = cast_slice(inputs[0]);
        threads.bands(outputs[0], self.length, 2 * input.len(), &|rows, band, scratch| {
            let scratch = cast_slice_mut(&mut scratch[..self.thread_scratch_bytes()]);
            for (results, row) in
                band.chunks_mut(self.length).zip(input[rows.start * self.length..].chunks(self.length))
            {
                compiled!(self.simd, self.row(row, results, scratch));
            }
        });
        Ok(())
    }
}
