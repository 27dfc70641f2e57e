//! Rounds one matrix to four bits: each weight to its nearest level, or with its error fed forward.

use std::iter::zip;

use rayon::prelude::*;
use xconv_ir::Tensor;
use xconv_ir::half::{bf16, f16};
use xconv_ir::op::Blockwise;

use super::{BLOCK, cholesky};
use crate::format::{greater, lesser, nearest};

const LOWEST: f32 = -8.0;
const HIGHEST: f32 = 7.0;
/// The shares of a block's full scale that are tried. A smaller one clips a weight or two, and rounds the rest finer.
const SHARES: [f32; 12] = [1.08, 1.04, 1.0, 0.975, 0.95, 0.925, 0.9, 0.87, 0.84, 0.81, 0.77, 0.73];
/// This share of the mean energy is added to each input's, so that the samples' chance correlations are not relied on.
const DAMPING: f32 = 0.04;
/// Rows that are rounded side by side, so that the feedback vectorizes.
const LANES: usize = 32;

/// The operands of a blockwise operator.
#[derive(Debug, Clone)]
pub(crate) struct Blocks {
    /// uint8 `[rows, depth / 2]`.
    pub levels: Tensor,
    /// float16 `[rows, depth / BLOCK]`.
    pub scales: Tensor,
}

impl Blocks {
    fn new(levels: &[i8], scales: Vec<f16>, depth: usize) -> Self {
        let rows = levels.len() / depth;
        let bytes = levels.as_chunks().0.iter().map(|&pair| Blockwise::pack(pair)).collect();
        Self {
            levels: Tensor::new::<u8>(&[rows, depth / 2], bytes),
            scales: Tensor::new(&[rows, depth / BLOCK], scales),
        }
    }

    /// The weights that the levels stand for.
    pub fn dequantized(&self) -> Tensor {
        let blocks = zip(self.levels.bytes().chunks(BLOCK / 2), self.scales.to_f64s());
        let of_block = |(bytes, scale): (&[u8], f64)| {
            let mut weights = [0.0; BLOCK];
            let levels = bytes.iter().flat_map(|&byte| Blockwise::unpack(byte));
            zip(&mut weights, levels).for_each(|(weight, level)| *weight = f32::from(level) * scale as f32);
            weights
        };
        let shape = [self.levels.shape()[0], 2 * self.levels.shape()[1]];
        Tensor::new::<f32>(&shape, blocks.map(of_block).collect::<Vec<_>>().into_flattened())
    }
}

#[inline]
fn level_of(weight: f32, inverse_scale: f32) -> f32 {
    nearest(lesser(greater(weight * inverse_scale, LOWEST), HIGHEST))
}

/// XNNPACK keeps the scales as bfloat16, so they are chosen among the numbers that both types hold.
fn storable(scale: f32) -> f16 {
    f16::from_f32(bf16::from_f32(scale).to_f32()).max(f16::MIN_POSITIVE_SUBNORMAL)
}

/// The scale with the least squared error, where each column counts by its importance.
fn best_scale(weights: &[f32; BLOCK], importance: &[f32; BLOCK]) -> f16 {
    let full = weights.iter().fold(0.0, |full, &weight| greater(greater(weight / LOWEST, weight / HIGHEST), full));
    let error = |scale: f32| {
        let inverse = scale.recip();
        let mut sums = [0.0; 8];
        for (weights, importance) in zip(weights.as_chunks::<8>().0, importance.as_chunks::<8>().0) {
            for lane in 0..8 {
                let error = level_of(weights[lane], inverse) * scale - weights[lane];
                sums[lane] += importance[lane] * error * error;
            }
        }
        sums.iter().sum::<f32>()
    };
    let tried = SHARES.map(|share| storable(full * share)).map(|scale| (scale, error(scale.to_f32())));
    tried.into_iter().min_by(|a, b| a.1.total_cmp(&b.1)).map_or(f16::ONE, |(scale, _)| scale)
}

fn best_scales(weights: &[f32], importance: &[f32]) -> Vec<f16> {
    let importance = importance.as_chunks::<BLOCK>().0;
    let blocks = weights.as_chunks::<BLOCK>().0.par_iter().enumerate();
    blocks.map(|(index, block)| best_scale(block, &importance[index % importance.len()])).collect()
}

/// `importance` has the mean square of each column's input, or ones where that is not known.
pub(crate) fn round_to_nearest(weights: &[f32], importance: &[f32]) -> Blocks {
    let scales = best_scales(weights, importance);
    let of_block = |(block, scale): (&[f32; BLOCK], &f16)| {
        let inverse = scale.to_f32().recip();
        block.map(|weight| level_of(weight, inverse) as i8)
    };
    let levels: Vec<[i8; BLOCK]> = weights.as_chunks().0.par_iter().zip(&scales).map(of_block).collect();
    Blocks::new(levels.as_flattened(), scales, importance.len())
}

/// How the columns of the weights can make up for each other's rounding, given the inputs that they multiply (GPTQ).
///
/// With the inputs' moments factored as `L Lᵀ`, errors `e` in a row of weights cost `|e L|²`. Term `j` of that holds only
/// the errors from column `j` on. So the columns are rounded from the last, each toward the value that cancels its term.
pub(super) struct Feedback {
    /// The columns by rising energy, so that the strongest is rounded first and all the others make up for it.
    order: Vec<usize>,
    /// Row `j` is column `j` of `L`, over its diagonal entry.
    shares: Vec<f32>,
    /// For each column, the energy of its input that those rounded after it cannot stand in for.
    importance: Vec<f32>,
}

impl Feedback {
    /// `moments` is `XᵀX`, for `depth` columns.
    pub fn new(moments: &[f32], depth: usize) -> Option<Self> {
        let energy = |column: usize| moments[column * depth + column];
        let mut order: Vec<usize> = (0..depth).collect();
        order.sort_by(|&a, &b| energy(a).total_cmp(&energy(b)));
        let damping = DAMPING * (0..depth).map(energy).sum::<f32>() / depth as f32;
        let reordered = |&row: &usize| order.iter().map(move |&column| moments[row * depth + column]);
        let mut matrix: Vec<f32> = order.iter().flat_map(reordered).collect();
        matrix.iter_mut().step_by(depth + 1).for_each(|diagonal| *diagonal += damping);
        if !cholesky::factor(&mut matrix, depth) {
            return None;
        }
        let mut importance = vec![0.0; depth];
        for (place, &column) in order.iter().enumerate() {
            let diagonal = matrix[place * depth + place];
            importance[column] = diagonal * diagonal;
            (place + 1..depth)
                .for_each(|later| matrix[place * depth + later] = matrix[later * depth + place] / diagonal);
        }
        Some(Self { order, shares: matrix, importance })
    }

    pub fn round(&self, weights: &[f32]) -> Blocks {
        let depth = self.order.len();
        let scales = best_scales(weights, &self.importance);
        let mut levels = vec![0; weights.len()];
        let tiles = (
            levels.par_chunks_mut(LANES * depth),
            weights.par_chunks(LANES * depth),
            scales.par_chunks(LANES * depth / BLOCK),
        );
        tiles.into_par_iter().for_each(|(levels, weights, scales)| self.round_rows(weights, scales, levels));
        Blocks::new(&levels, scales, depth)
    }

    /// Rounds up to `LANES` rows.
    fn round_rows(&self, weights: &[f32], scales: &[f16], levels: &mut [i8]) {
        let depth = self.order.len();
        let mut errors = vec![[0.0f32; LANES]; depth];
        for (place, &column) in self.order.iter().enumerate().rev() {
            let mut corrections = [0.0; LANES];
            for (errors, share) in zip(&errors[place + 1..], &self.shares[place * depth + place + 1..]) {
                (0..LANES).for_each(|lane| corrections[lane] += errors[lane] * share);
            }
            for (lane, index) in (column..weights.len()).step_by(depth).enumerate() {
                let scale = scales[index / BLOCK].to_f32();
                let level = level_of(weights[index] + corrections[lane], scale.recip());
                levels[index] = level as i8;
                errors[place][lane] = weights[index] - level * scale;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEPTH: usize = 64;

    fn noise(seed: u64, count: usize) -> Vec<f32> {
        let mut random = fastrand::Rng::with_seed(seed);
        (0..count).map(|_| (0..4).map(|_| random.f32() - 0.5).sum()).collect()
    }

    /// The energy of the layer's error over the inputs.
    fn cost(weights: &[f32], rounded: &Blocks, inputs: &[f32]) -> f32 {
        let errors: Vec<f32> =
            zip(rounded.dequantized().values::<f32>().unwrap(), weights).map(|(a, b)| a - b).collect();
        let product = |row: &[f32], x: &[f32]| zip(row, x).map(|(a, b)| a * b).sum::<f32>().powi(2);
        errors.chunks(DEPTH).flat_map(|row| inputs.chunks(DEPTH).map(move |x| product(row, x))).sum()
    }

    #[test]
    fn weights_on_the_grid_are_kept_exactly() {
        let weights: Vec<f32> = (0..2 * DEPTH).map(|index| (index % 16) as f32 * 0.25 - 2.0).collect();
        assert_eq!(round_to_nearest(&weights, &[1.0; DEPTH]).dequantized().values::<f32>().unwrap(), weights);
        assert_eq!(round_to_nearest(&[0.0; DEPTH], &[1.0; DEPTH]).dequantized().splat(), Some(0.0));
    }

    #[test]
    fn feedback_beats_the_nearest_level_on_inputs_that_it_did_not_see() {
        // Neighbouring inputs are much alike, as real ones are.
        let inputs =
            |seed| noise(seed, 500 * DEPTH + 7).windows(8).map(|window| window.iter().sum()).collect::<Vec<f32>>();
        let seen = inputs(1);
        let moment = |index: usize| seen.chunks(DEPTH).map(|x| x[index / DEPTH] * x[index % DEPTH]).sum();
        let feedback = Feedback::new(&(0..DEPTH * DEPTH).map(moment).collect::<Vec<f32>>(), DEPTH).unwrap();
        let weights = noise(0, 40 * DEPTH);
        let [fed, plain] = [feedback.round(&weights), round_to_nearest(&weights, &[1.0; DEPTH])];
        assert!(2.0 * cost(&weights, &fed, &inputs(2)) < cost(&weights, &plain, &inputs(2)));
    }
}
