//! The Cholesky factor of a layer's input moments.

use std::iter::zip;

use rayon::prelude::*;

/// The rows below a panel of columns are independent, and the panel's own rows stay in the cache for all of them.
const PANEL: usize = 32;

/// Overwrites the lower triangle of a symmetric matrix with `L`, where `L Lᵀ` is the matrix. Says whether there is one.
pub(super) fn factor(matrix: &mut [f32], size: usize) -> bool {
    for start in (0..size).step_by(PANEL) {
        let end = size.min(start + PANEL);
        let (panel, below) = matrix[start * size..].split_at_mut((end - start) * size);
        for index in start..end {
            let (earlier, rest) = panel.split_at_mut((index - start) * size);
            let row = &mut rest[..size];
            solve(row, earlier, start, size);
            let pivot = row[index] - dot(&row[..index], &row[..index]);
            if !pivot.is_normal() || pivot < 0.0 {
                return false;
            }
            row[index] = pivot.sqrt();
        }
        below.par_chunks_mut(size).with_min_len(PANEL).for_each(|row| solve(row, panel, start, size));
    }
    true
}

/// The entries of a row in the columns from `start` on, for each of the finished rows from `start` on.
fn solve(row: &mut [f32], finished: &[f32], start: usize, size: usize) {
    for (column, other) in (start..).zip(finished.chunks(size)) {
        row[column] = (row[column] - dot(&row[..column], &other[..column])) / other[column];
    }
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    const LANES: usize = 32;
    let (a, a_rest) = a.as_chunks::<LANES>();
    let (b, b_rest) = b.as_chunks::<LANES>();
    let mut sums = [0.0; LANES];
    for (a, b) in zip(a, b) {
        (0..LANES).for_each(|lane| sums[lane] += a[lane] * b[lane]);
    }
    sums.iter().sum::<f32>() + zip(a_rest, b_rest).map(|(a, b)| a * b).sum::<f32>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_factor_multiplies_back_across_panels() {
        let size = 70;
        let entry = |row: usize, column: usize| 0.9f32.powi(row.abs_diff(column) as i32);
        let mut matrix: Vec<f32> = (0..size * size).map(|index| entry(index / size, index % size)).collect();
        assert!(factor(&mut matrix, size));
        for (row, column) in (0..size).flat_map(|row| (0..=row).map(move |column| (row, column))) {
            let product = dot(&matrix[row * size..][..=column], &matrix[column * size..][..=column]);
            assert!((product - entry(row, column)).abs() < 1e-5, "{row} {column}");
        }
        assert!(!factor(&mut [1.0, 2.0, 2.0, 1.0], 2));
    }
}
