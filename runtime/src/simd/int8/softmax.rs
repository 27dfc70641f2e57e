//! Softmax from int8 to int8: exponentials from a table, then one division for each row.

use std::iter::zip;

use bytemuck::{cast_slice, cast_slice_mut};
use xconv_ir::Result;

use crate::kernel::{Buffers, Kernel};
use crate::reference::quantized::Affine;
use crate::reference::quantized::softmax::{Normalizer, exponentials};
use crate::simd::vector::{Clamp, Simd, compiled, quad};

/// Each pass takes several rows, so that the CPU works on one while it waits for the peak or the sum of another.
const BLOCK_ROWS: usize = 8;

pub(super) struct Softmax<S: Simd> {
    simd: S,
    length: usize,
    /// From 255 steps below the peak up to it. Zeros follow, so that any 256 entries from there on can be borrowed.
    exponentials: [i32; 512],
    clamp: Clamp<S>,
}

impl<S: Simd> Softmax<S> {
    pub fn new(simd: S, beta: f32, scale: f32, length: usize) -> Self {
        let below = exponentials(beta, scale);
        let exponentials = std::array::from_fn(|index| 255usize.checked_sub(index).map_or(0, |steps| below[steps]));
        let shares = Affine { scale: 1.0 / 256.0, zero_point: -128, low: -128, high: 127 };
        Self { simd, length, exponentials, clamp: Clamp::new(shares) }
    }

    /// The exponentials of a row, in whole vectors.
    fn pitch(&self) -> usize {
        self.length.next_multiple_of(S::BYTES)
    }

    #[inline(always)]
    fn block(&self, rows: &[i8], results: &mut [u8], scratch: &mut [i32]) {
        let s = self.simd;
        let length = self.length;
        let mut peaks = [0; BLOCK_ROWS];
        for (peak, row) in zip(&mut peaks, rows.chunks(length)) {
            *peak = self.peak(row);
        }
        for (peak, (row, exponentials)) in zip(peaks, zip(rows.chunks(length), scratch.chunks_mut(self.pitch()))) {
            let table = &self.exponentials[(127 - i32::from(peak)) as usize..][..256];
            look_up(table.first_chunk().expect("it has 256 entries"), row, exponentials);
        }
        let mut sums = [0; BLOCK_ROWS];
        for (sum, exponentials) in zip(&mut sums, scratch.chunks(self.pitch())).take(rows.len() / length) {
            // The reference's `summand`, in a form that vectorizes. 4096 of them fit 32 bits.
            for part in exponentials[..length].chunks(4096) {
                *sum += u64::from(
                    part.iter().fold(0u32, |sum, &exponential| sum.wrapping_add((exponential as u32 + 2048) >> 12)),
                );
            }
        }
        let mut normalizers = [Normalizer { reciprocal: 0, right_shift: 0 }; BLOCK_ROWS];
        for (normalizer, sum) in zip(&mut normalizers, sums).take(rows.len() / length) {
            *normalizer = Normalizer::new(sum, 8);
        }
        for (normalizer, (exponentials, results)) in
            zip(normalizers, zip(scratch.chunks(self.pitch()), results.chunks_mut(length)))
        {
            let Normalizer { reciprocal, right_shift } = normalizer;
            let (reciprocal, bits) = if right_shift > 31 { (0, 0) } else { (reciprocal, right_shift) };
            let reciprocal = s.splat(reciprocal);
            let half = s.splat((1u32 << bits >> 1) as i32);
            let bits = s.splat(bits);
            for (exponentials, results) in zip(exponentials.chunks_exact(S::BYTES), results.chunks_mut(S::BYTES)) {
                let shares = quad!(|part| {
                    let exponentials = s.load(cast_slice(&exponentials[part * S::LANES..]));
                    s.shift_right_rounding(s.mul_high(exponentials, reciprocal), bits, half)
                });
                s.store(results, s.unspread(s.narrow(shares, &self.clamp)));
            }
        }
    }

    #[inline(always)]
    fn peak(&self, row: &[i8]) -> i8 {
        let s = self.simd;
        let chunks = row.chunks_exact(S::BYTES);
        let rest = chunks.remainder();
        let mut peaks = s.splat(i32::from_ne_bytes([i8::MIN as u8; 4]));
        for chunk in chunks {
            peaks = s.max_bytes(peaks, s.load(cast_slice(chunk)));
        }
        let peak = cast_slice::<_, i8>(&[peaks]).iter().fold(i8::MIN, |peak, &x| peak.max(x));
        rest.iter().fold(peak, |peak, &x| peak.max(x))
    }
}

/// Out of line, or the compiler would make vectors of it, one lane at a time.
#[inline(never)]
fn look_up(table: &[i32; 256], row: &[i8], entries: &mut [i32]) {
    for (entry, &x) in zip(entries, row) {
        *entry = table[(i32::from(x) + 128) as usize];
    }
}

impl<S: Simd> Kernel for Softmax<S> {
    fn name(&self) -> &'static str {
        "int8 softmax"
    }

    fn thread_scratch_bytes(&self) -> usize {
        BLOCK_ROWS * self.pitch() * size_of::<i32>()
    }

    fn run(&self, Buffers { inputs, outputs, threads, .. }: Buffers<'_, '_>) -> Result<()> {
        let input: &[i8] = cast_slice(inputs[0]);
        let block = BLOCK_ROWS * self.length;
        threads.bands(outputs[0], self.length, 2 * input.len(), &|rows, band, scratch| {
            let scratch = cast_slice_mut(&mut scratch[..self.thread_scratch_bytes()]);
            let band_input = &input[rows.start * self.length..rows.end * self.length];
            for (results, rows) in zip(band.chunks_mut(block), band_input.chunks(block)) {
                compiled!(self.simd, self.block(rows, results, scratch));
            }
        });
        Ok(())
    }
}
