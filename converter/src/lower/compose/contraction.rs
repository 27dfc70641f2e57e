//! Matrix products and general contractions.

use xconv_ir::op::Activation;
use xconv_ir::{DType, Dim, Op, Result, ValueId, require};

use crate::lower::builder::Builder;

/// `x @ y` over the last two axes, either of which may be transposed. Against weights it is a dense layer.
pub fn matmul(b: &Builder, x: ValueId, y: ValueId, transpose_x: bool, transpose_y: bool) -> Result<ValueId> {
    let (x_rank, y_shape) = (b.rank(x), b.shape(y));
    require!(x_rank >= 2 && y_shape.len() >= 2, "a matrix product needs two axes, not {} and {}", b.ty(x), b.ty(y));
    let (batch, matrix) = y_shape.split_at(y_shape.len() - 2);
    if !(b.is_weight(y) && b.dtype(y) == DType::F32 && batch.iter().all(|&size| size == Dim::Fixed(1))) {
        return b.op(Op::BatchMatMul { transpose_x, transpose_y, asymmetric_inputs: false }, &[x, y]);
    }
    let weights = b.reshape(b.materialized(y), matrix)?;
    let weights = if transpose_y { weights } else { b.transpose(weights, &[1, 0])? };
    let x = if transpose_x { b.move_axis(x, x_rank - 1, x_rank - 2)? } else { x };
    b.with_rank(dense(b, x, weights)?, y_shape.len())
}

/// The last axis of `x` against `weights [out, in]`.
fn dense(b: &Builder, x: ValueId, weights: ValueId) -> Result<ValueId> {
    let (depth, expected) = (b.shape(x)[b.rank(x) - 1], b.shape(weights)[1]);
    require!(depth.may_equal(expected), "cannot multiply {} by a matrix of {expected} rows", b.ty(x));
    let op = Op::FullyConnected { activation: Activation::None, keep_dims: b.rank(x) > 2, asymmetric_inputs: false };
    b.op(op, &[x, weights])
}

/// One side of a contraction.
#[derive(Debug, Clone, Copy)]
pub struct Factor<'a> {
    pub value: ValueId,
    pub batch: &'a [usize],
    pub contracted: &'a [usize],
}

impl Factor<'_> {
    fn free(&self, b: &Builder) -> Result<Vec<usize>> {
        let named = [self.batch, self.contracted].concat();
        let free: Vec<usize> = (0..b.rank(self.value)).filter(|axis| !named.contains(axis)).collect();
        require!(free.len() + named.len() == b.rank(self.value), "{named:?} are not axes of {}", b.ty(self.value));
        Ok(free)
    }

    fn sizes(&self, b: &Builder, axes: &[usize]) -> Vec<Dim> {
        let shape = b.shape(self.value);
        axes.iter().map(|&axis| shape[axis]).collect()
    }

    /// The batch axes, then `rows` and `columns` merged into one axis each. The flag says that those two are swapped,
    /// which is chosen where it spares moving the innermost axis.
    fn as_matrices(&self, b: &Builder, rows: &[usize], columns: &[usize]) -> Result<(ValueId, bool)> {
        let swapped = rows.iter().max() > columns.iter().max() && !columns.is_empty();
        let (outer, inner) = if swapped { (columns, rows) } else { (rows, columns) };
        let ordered = b.transpose(self.value, &[self.batch, outer, inner].concat())?;
        let matrix = [b.product(&self.sizes(b, outer))?, b.product(&self.sizes(b, inner))?];
        Ok((b.reshape(ordered, &[&self.sizes(b, self.batch)[..], &matrix].concat())?, swapped))
    }
}

/// HLO's `dot_general`. The result has the batch axes, then the other axes of `x`, then those of `y`.
pub fn dot_general(b: &Builder, x: Factor<'_>, y: Factor<'_>) -> Result<ValueId> {
    require!(
        (x.batch.len(), x.contracted.len()) == (y.batch.len(), y.contracted.len()),
        "the operands name different numbers of batch or contracted axes"
    );
    let (x_free, y_free) = (x.free(b)?, y.free(b)?);
    let (batch, x_count, y_count) = (x.batch.len(), x_free.len(), y_free.len());
    if b.is_weight(x.value) && !b.is_weight(y.value) && batch == 0 {
        let back: Vec<usize> = (y_count..y_count + x_count).chain(0..y_count).collect();
        return b.transpose(dot_general(b, y, x)?, &back);
    }
    let (x_sizes, y_sizes) = (x.sizes(b, &x_free), y.sizes(b, &y_free));
    if x.contracted.is_empty() {
        let left = b.transpose(x.value, &[x.batch, &x_free].concat())?;
        let right = b.transpose(y.value, &[y.batch, &y_free].concat())?;
        let left = b.expand_dims(left, &(batch + x_count..batch + x_count + y_count).collect::<Vec<_>>())?;
        return b.mul(left, b.expand_dims(right, &(batch..batch + x_count).collect::<Vec<_>>())?);
    }
    // Any order of the contracted pairs gives the same sum, so take the one that leaves `x` as it lies.
    let mut pairs: Vec<(usize, usize)> = x.contracted.iter().copied().zip(y.contracted.iter().copied()).collect();
    pairs.sort_unstable();
    let (x_contracted, y_contracted): (Vec<usize>, Vec<usize>) = pairs.into_iter().unzip();
    let (right, transpose_y) = y.as_matrices(b, &y_contracted, &y_free)?;
    if batch == 0 && b.is_weight(y.value) {
        let rows = if x_sizes.is_empty() { &[Dim::Fixed(1)] } else { &x_sizes[..] };
        let depth = b.product(&y.sizes(b, &y_contracted))?;
        let left =
            b.reshape(b.transpose(x.value, &[&x_free[..], &x_contracted].concat())?, &[rows, &[depth]].concat())?;
        return b.reshape(matmul(b, left, right, false, transpose_y)?, &[x_sizes, y_sizes].concat());
    }
    let (left, transpose_x) = x.as_matrices(b, &x_free, &x_contracted)?;
    let product = matmul(b, left, right, transpose_x, transpose_y)?;
    b.reshape(product, &[&b.shape(product)[..batch], &x_sizes, &y_sizes].concat())
}
