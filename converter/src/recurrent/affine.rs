//! Finds the matrices and the bias that make a value out of others, however the graph spells the products and sums.
//!
//! Every value counts as `[batch, width]`. The search goes backward, with the matrix that turns the value at hand into
//! its share of the result.

use std::collections::BTreeMap;

use xconv_ir::op::{Activation, Binary};
use xconv_ir::shape::Operand;
use xconv_ir::traits::{Origin, Role};
use xconv_ir::{Node, Op, Tensor, Type, ValueId};
use xconv_runtime::ndarray::{Array1, Array2, ArrayView2, Axis};
use xconv_runtime::reference::evaluate;

use super::body::Body;

/// A gate is a handful of operators. Sums that share their terms could otherwise take exponential time.
const MOST_VISITS: usize = 64;
/// Up to here a float counts exactly.
const MOST_MOVED: usize = 1 << 24;

/// The sum of the bias and of each term's matrix, `[units, width]`, times its value.
#[derive(Clone)]
pub(super) struct Affine {
    pub terms: BTreeMap<ValueId, Array2<f32>>,
    pub bias: Array1<f32>,
}

impl Affine {
    /// `value` has `units` columns. What is no linear function of other values becomes a term.
    pub fn of(body: &Body<'_>, value: ValueId, batch: usize, units: usize) -> Option<Self> {
        let found = Self { terms: BTreeMap::new(), bias: Array1::zeros(units) };
        let mut search = Search { body, batch, found, visits: 0 };
        search.add(value, Array2::eye(units))?;
        let Self { terms, bias } = &search.found;
        terms.values().flatten().chain(bias).all(|x| x.is_finite()).then_some(search.found)
    }

    pub fn negated(mut self) -> Self {
        self.terms.values_mut().flatten().chain(&mut self.bias).for_each(|x| *x = -*x);
        self
    }
}

/// A constant matrix.
pub(super) fn matrix(tensor: &Tensor) -> Option<ArrayView2<'_, f32>> {
    let &[rows, columns] = tensor.shape() else { return None };
    ArrayView2::from_shape((rows, columns), tensor.values().ok()?).ok()
}

struct Search<'a> {
    body: &'a Body<'a>,
    batch: usize,
    found: Affine,
    visits: usize,
}

impl Search<'_> {
    fn width(&self, id: ValueId) -> Option<usize> {
        let count = self.body.graph[id].ty.element_count().filter(|count| count.is_multiple_of(self.batch))?;
        Some(count / self.batch).filter(|&width| width > 0)
    }

    /// A constant that is broadcast to the batch, as its one row.
    fn row(&self, id: ValueId, width: usize) -> Option<Array1<f32>> {
        let tensor = self.body.invariant(id)?;
        let values: &[f32] = tensor.values().ok()?;
        let first = values.get(..width).filter(|first| values.chunks(width).all(|row| row == *first));
        let is_row = tensor.shape().last() == Some(&width);
        match values {
            [number] => Some(Array1::from_elem(width, *number)),
            _ => first.filter(|_| is_row).map(|row| row.iter().copied().collect()),
        }
    }

    /// Adds `factor` times the value to the result.
    fn add(&mut self, id: ValueId, factor: Array2<f32>) -> Option<()> {
        self.visits += 1;
        if self.body.invariant(id).is_some() {
            self.found.bias += &factor.dot(&self.row(id, factor.ncols())?);
            return Some(());
        }
        if self.visits > MOST_VISITS || self.width(id)? != factor.ncols() {
            return None;
        }
        let id = self.body.origin(id);
        match self.body.producer(id).and_then(|node| self.shares(node, id, &factor)) {
            Some(shares) => shares.into_iter().try_for_each(|(operand, factor)| self.add(operand, factor)),
            None => {
                *self.found.terms.entry(id).or_insert_with(|| Array2::zeros(factor.dim())) += &factor;
                Some(())
            }
        }
    }

    /// The factor of each operand, if the node is linear in them.
    fn shares(&self, node: &Node, result: ValueId, factor: &Array2<f32>) -> Option<Vec<(ValueId, Array2<f32>)>> {
        if node.op.traits().origin == Origin::Copied {
            return self.moved(node, result, factor);
        }
        let has_whole_rows = self.body.graph[result].ty.shape.last() == Some(&factor.ncols().into());
        if node.op.activation() != Activation::None || !has_whole_rows {
            return None;
        }
        let operands = &node.inputs;
        Some(match node.op {
            Op::Binary(Binary::Add, _) => vec![(operands[0], factor.clone()), (operands[1], factor.clone())],
            Op::Binary(Binary::Sub, _) => vec![(operands[0], factor.clone()), (operands[1], -factor)],
            Op::Binary(Binary::Mul, _) => {
                let scaled = |own: usize| Some((operands[own], factor * self.row(operands[1 - own], factor.ncols())?));
                vec![scaled(0).or_else(|| scaled(1))?]
            }
            Op::FullyConnected { .. } => {
                let through_weights = factor.dot(&matrix(self.body.invariant(operands[1])?)?);
                [(operands[0], through_weights)].into_iter().chain(node.bias().map(|id| (id, factor.clone()))).collect()
            }
            _ => return None,
        })
    }

    /// Runs a split, a slice or a join on numbered elements, to see which column each of the result's is.
    fn moved(&self, node: &Node, result: ValueId, factor: &Array2<f32>) -> Option<Vec<(ValueId, Array2<f32>)>> {
        let traits = node.op.traits();
        let mut shares: Vec<(ValueId, Array2<f32>)> = Vec::new();
        // For each number, the share, the row and the column of its element. 0 stands for a zero that the node makes.
        let mut places = vec![None];
        let mut tensors = Vec::new();
        for (position, &id) in node.inputs.iter().enumerate() {
            if traits.role(position) != Role::Data {
                tensors.push(self.body.invariant(id)?.clone());
                continue;
            }
            let width = self.width(id).filter(|width| places.len() + width * self.batch < MOST_MOVED)?;
            let first = places.len();
            places.extend((0..width * self.batch).map(|index| Some((shares.len(), index / width, index % width))));
            let numbers = (first..places.len()).map(|number| number as f32).collect();
            tensors.push(Tensor::new(&self.body.graph[id].ty.fixed_shape()?, numbers));
            shares.push((id, Array2::zeros((factor.nrows(), width))));
        }
        let types: Vec<Type> = tensors.iter().map(Tensor::ty).collect();
        let operand = |(ty, tensor)| Operand { ty, constant: Some(tensor), partial: None };
        let results = evaluate(&node.op, &types.iter().zip(&tensors).map(operand).collect::<Vec<_>>(), &[]).ok()?;
        let numbers = results[node.outputs.iter().position(|&id| id == result)?].to_i64s();

        let width = factor.ncols();
        for (column, own) in factor.axis_iter(Axis(1)).enumerate() {
            let place = |row: usize| places[numbers[row * width + column] as usize];
            let (share, _, source) = place(0)?;
            if !(0..self.batch).all(|row| place(row) == Some((share, row, source))) {
                return None;
            }
            shares[share].1.column_mut(source).scaled_add(1.0, &own);
        }
        Some(shares)
    }
}
