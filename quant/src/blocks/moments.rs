//! The second moments of a layer's input.

use std::iter::zip;

use rayon::prelude::*;
use xconv_ir::shape::infer;
use xconv_ir::{DType, Dim, Graph, Location, Op, Result, Tensor, Type, ValueId};

use super::frontier::program;

/// The rows that one product takes: enough to run at full speed, and few enough to stay small.
const ROWS_AT_ONCE: usize = 1024;
/// The matrix is symmetric, so it is computed in this many bands of rows, each only as far as the diagonal.
const BANDS: usize = 4;

/// `XᵀX` over the rows of all the tensors, summed in an order that does not depend on the threads.
pub(super) fn moments(tensors: &[&Tensor], depth: usize) -> Result<Vec<f32>> {
    let program = program(bands(depth)?)?;
    let rows_of_one = tensors.iter().map(|tensor| tensor.len() / depth).max().unwrap_or(1).max(1);
    let batches: Vec<&[&Tensor]> = tensors.chunks(ROWS_AT_ONCE.div_ceil(rows_of_one)).collect();
    let mut sessions = (0..rayon::current_num_threads()).map(|_| program.session()).collect::<Result<Vec<_>>>()?;
    let mut sums = vec![0.0; depth * depth];
    for round in batches.chunks(sessions.len()) {
        let products = sessions.par_iter_mut().zip(round).map(|(session, batch)| {
            let rows = batch.iter().map(|tensor| tensor.values::<f32>()).collect::<Result<Vec<_>>>()?.concat();
            session.run(0, &[Tensor::new(&[rows.len() / depth, depth], rows)])
        });
        for bands in products.collect::<Result<Vec<Vec<Tensor>>>>()? {
            let mut rows = sums.chunks_mut(depth);
            for band in bands {
                for (terms, row) in zip(band.values::<f32>()?.chunks(band.shape()[1]), &mut rows) {
                    zip(row, terms).for_each(|(sum, term)| *sum += term);
                }
            }
        }
    }
    for row in 0..depth {
        (0..row).for_each(|column| sums[column * depth + row] = sums[row * depth + column]);
    }
    Ok(sums)
}

/// A graph that gives the bands for one batch of rows.
fn bands(depth: usize) -> Result<Graph> {
    let mut graph = Graph::default();
    let x = graph.add_input(Type::new(DType::F32, vec![Dim::open(), depth.into()]));
    let height = depth.div_ceil(BANDS);
    for start in (0..depth).step_by(height) {
        let end = depth.min(start + height);
        let factors = [columns(&mut graph, x, start, end)?, columns(&mut graph, x, 0, end)?];
        let product = Op::BatchMatMul { transpose_x: true, transpose_y: false, asymmetric_inputs: false };
        let band = add(&mut graph, product, &factors)?;
        graph.outputs.push(band);
    }
    Ok(graph)
}

fn columns(graph: &mut Graph, x: ValueId, start: usize, end: usize) -> Result<ValueId> {
    let begin = graph.add_constant(Tensor::vector(vec![0, start as i32]));
    let size = graph.add_constant(Tensor::vector(vec![-1, (end - start) as i32]));
    add(graph, Op::Slice, &[x, begin, size])
}

fn add(graph: &mut Graph, op: Op, inputs: &[ValueId]) -> Result<ValueId> {
    let types = infer(&op, &graph.operands(inputs), &[])?;
    Ok(graph.add_node(op, inputs, types, Location::default())[0])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bands_make_the_whole_matrix() {
        let depth = 10;
        let values: Vec<f32> = (0..700 * depth).map(|index| (index * index % 7) as f32 - 3.0).collect();
        let tensor = Tensor::new(&[700, depth], values.clone());
        let entry = |index: usize| values.chunks(depth).map(|x| 3.0 * x[index / depth] * x[index % depth]).sum();
        assert_eq!(moments(&[&tensor; 3], depth).unwrap(), (0..depth * depth).map(entry).collect::<Vec<f32>>());
    }
}
