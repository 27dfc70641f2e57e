//! The micro-kernels against plain sums.

use super::amx::{Amx, ROW_BYTES, SIDE, TileUnit};
use super::check::Trial;
use super::instructions::Quads;
use super::micro::{STEP, Tiled};
use super::*;
use crate::Isa;
use crate::simd::vector::with_simd;

fn hold_against_plain_sums(kernel: &dyn MicroKernel, rows: &[usize], longest_run: usize) {
    let mut random = fastrand::Rng::with_seed(1);
    let sizes = kernel.sizes();
    for (&rows, columns) in rows.iter().flat_map(|rows| (1..=sizes.strip).map(move |columns| (rows, columns))) {
        let order = if random.bool() { Order::Columns } else { Order::Rows(columns) };
        let [runs, run] = [3, longest_run].map(|most| random.usize(1..=most));
        let trial = Trial { rows, columns, runs, run, order, sampling: 1 };
        assert!(trial.passes(kernel), "{sizes:?}, {trial:?}");
    }
}

/// Every instruction set has byte products, if only slow ones. So AVX2 also tests the unsigned activations of VNNI.
#[test]
fn micro_kernels_sum_products() {
    let quads = |isa: Isa| with_simd!(isa, s => Box::new(Tiled(Quads(s))) as Box<dyn MicroKernel>);
    for kernel in Isa::available().into_iter().flat_map(|isa| [micro_kernel(isa), quads(isa)]) {
        hold_against_plain_sums(&*kernel, &[1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 17, 50], 30);
    }
}

/// AMX as Intel's manual defines it. One that is not sound takes the activations for signed.
#[derive(Clone, Copy)]
struct Model<const IS_SOUND: bool>;

impl<const IS_SOUND: bool> TileUnit for Model<IS_SOUND> {
    type Tiles = [[[u8; ROW_BYTES]; SIDE]; 8];

    fn configure(self) -> Self::Tiles {
        [[[0x55; ROW_BYTES]; SIDE]; 8]
    }

    fn load<const TILE: usize>(tiles: &mut Self::Tiles, bytes: &[u8], stride: usize) {
        for (index, row) in tiles[TILE].iter_mut().enumerate() {
            row.copy_from_slice(&bytes[index * stride..][..ROW_BYTES]);
        }
    }

    fn store<const TILE: usize>(tiles: &mut Self::Tiles, bytes: &mut [u8], stride: usize) {
        for (index, row) in tiles[TILE].iter().enumerate() {
            bytes[index * stride..][..ROW_BYTES].copy_from_slice(row);
        }
    }

    fn dot<const SUMS: usize, const ACTIVATIONS: usize, const WEIGHTS: usize>(tiles: &mut Self::Tiles) {
        let [activations, weights] = [tiles[ACTIVATIONS], tiles[WEIGHTS]];
        let activation = |byte: u8| if IS_SOUND { i32::from(byte) } else { i32::from(byte as i8) };
        for (row, sums) in tiles[SUMS].iter_mut().enumerate() {
            for (column, sum) in sums.as_chunks_mut::<4>().0.iter_mut().enumerate() {
                let term =
                    |k: usize| activation(activations[row][k]) * i32::from(weights[k / 4][4 * column + k % 4] as i8);
                *sum = (0..ROW_BYTES).map(term).fold(i32::from_ne_bytes(*sum), i32::wrapping_add).to_ne_bytes();
            }
        }
    }
}

/// The staging and the packing of VNNI on 512 bits, on any CPU.
struct PlainVnni;

impl MicroKernel for PlainVnni {
    fn sizes(&self) -> Sizes {
        Sizes { strip: 64, lanes: 16, step: STEP, activation_bytes: 1, weight_bytes: 1, shift: 128 }
    }

    fn stage(&self, activations: &[u8], staged: &mut [u8]) {
        staged.iter_mut().zip(activations).for_each(|(staged, byte)| *staged = byte ^ 0x80);
    }

    fn pad(&self, activation: i8, staged: &mut [u8]) {
        staged.fill(activation as u8 ^ 0x80);
    }

    fn pack(&self, weights: &Matrix<'_>, packed: &mut [u8]) {
        weights.interleave::<STEP>(weights.columns.next_multiple_of(16), STEP, packed);
    }

    fn multiply(&self, rows: &Rows<'_>, packed: &[u8], columns: usize, starts: &[i32], sums: &mut [i32]) {
        for (row, sums) in sums.chunks_mut(64).enumerate().take(rows.len()) {
            sums.copy_from_slice(starts);
            for (&step, line) in rows.steps().iter().zip(packed.chunks(STEP * columns.next_multiple_of(16))) {
                for (index, &weight) in line.iter().enumerate() {
                    sums[index / STEP] +=
                        i32::from(rows.row(row)[step as usize + index % STEP]) * i32::from(weight as i8);
                }
            }
        }
    }
}

fn on_tiles(unit: impl TileUnit) -> Box<dyn MicroKernel> {
    with_simd!(Isa::best(), simd => Box::new(Amx { simd, unit, vectors: Box::new(PlainVnni) }) as Box<dyn MicroKernel>)
}

#[test]
fn tiles_sum_products() {
    hold_against_plain_sums(&*on_tiles(Model::<true>), &[7, 16, 17, 49], 80);
}

#[test]
fn the_self_check_finds_a_faulty_instruction() {
    assert!(check::is_right(&*on_tiles(Model::<true>)));
    assert!(!check::is_right(&*on_tiles(Model::<false>)));
}
