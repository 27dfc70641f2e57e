//! The micro-kernels against plain sums.

use bytemuck::cast_slice_mut;

use super::instructions::Quads;
use super::micro::Tiled;
use super::*;
use crate::Isa;
use crate::aligned::Aligned;
use crate::simd::vector::with_simd;

/// Every instruction set has byte products, if only slow ones. So AVX2 also tests the unsigned activations of VNNI.
#[test]
fn micro_kernels_sum_products() {
    let mut random = fastrand::Rng::with_seed(1);
    let quads = |isa: Isa| with_simd!(isa, s => Box::new(Tiled(Quads(s))) as Box<dyn MicroKernel>);
    for kernel in Isa::available().into_iter().flat_map(|isa| [micro_kernel(isa), quads(isa)]) {
        let sizes = kernel.sizes();
        for (rows, columns) in (1..=11).flat_map(|rows| (1..=sizes.strip).map(move |columns| (rows, columns))) {
            let depth = random.usize(1..20);
            let order = if random.bool() { Order::Columns } else { Order::Rows(columns) };
            let [x, y] = [rows, columns].map(|count| (0..count * depth).map(|_| random.u8(..)).collect::<Vec<_>>());
            let matrix = Matrix { bytes: &y, order, depth, columns, run: depth };
            let in_bytes = |offset: usize| (offset * sizes.activation_bytes) as u32;
            let row_offsets: Vec<u32> = (0..x.len()).step_by(depth).map(in_bytes).collect();
            let offsets: Vec<u32> = (0..depth).step_by(STEP).map(in_bytes).collect();

            let mut staged = Aligned::zeroed((x.len() + STEP) * sizes.activation_bytes);
            let mut packed = vec![0x55; sizes.packed_bytes(offsets.len(), columns)];
            let mut sums = Aligned::zeroed(rows * sizes.strip * size_of::<i32>());
            let sums = cast_slice_mut(&mut sums);
            let starts = PerColumn(std::array::from_fn(|column| column as i32));
            kernel.pad(-3, &mut staged);
            kernel.stage(&x, &mut staged[..x.len() * sizes.activation_bytes]);
            kernel.pack(&matrix, &mut packed);
            let left = Rows { bytes: &staged, row_offsets: &row_offsets, offsets: &offsets };
            kernel.multiply(&left, &packed, columns, &starts.0, sums);

            for (row, column) in (0..rows).flat_map(|row| (0..columns).map(move |column| (row, column))) {
                let term =
                    |k| (i32::from(x[row * depth + k] as i8) + sizes.shift) * i32::from(matrix.at(k, column) as i8);
                let expected = column as i32 + (0..depth).map(term).sum::<i32>();
                assert_eq!(sums[row * sizes.strip + column], expected, "{sizes:?}, {rows}x{depth}x{columns}");
            }
        }
    }
}
