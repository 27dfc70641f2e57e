//! The spellings that let a cell which stays a loop run well on integers.

use xconv_ir::op::{Activation, Binary};
use xconv_ir::{DType, Graph, Node, Op, Result, ValueId};

use crate::lower::builder::{Builder, Span, rebuild};

pub(super) fn respell(body: &Graph) -> Result<Graph> {
    rebuild(body, |b, node, inputs| match (&node.op, parts(b, node, inputs)) {
        (_, Some(parts)) => Ok(vec![sum_of_products(b, node, inputs, parts)?]),
        (&Op::Gather { axis, batch_dims: 0 }, _) if b.rank(inputs[1]) == 0 && body.inputs.contains(&node.inputs[0]) => {
            Ok(vec![sliced_row(b, inputs[0], axis, inputs[1])?])
        }
        _ => b.node(node.op.clone(), inputs, node.regions.clone()),
    })
}

/// TFLite Micro gathers neither 16-bit values nor a mask's booleans, and an NPU gathers nothing. Both have slices.
fn sliced_row(b: &Builder, sequence: ValueId, axis: usize, index: ValueId) -> Result<ValueId> {
    let mut begin = vec![b.int(0)?; b.rank(sequence)];
    begin[axis] = b.cast(index, DType::I32)?;
    let mut sizes = b.shape(sequence);
    sizes[axis] = 1.into();
    b.squeeze(b.op(Op::Slice, &[sequence, b.pack(&begin, 0)?, b.sizes(&sizes)?])?, &[axis])
}

/// The two values that a dense layer reads side by side, as TensorFlow 1's cells do their input and their state. As
/// integers the two would share a scale, and an input of tens would leave the state a level or two.
fn parts(b: &Builder, node: &Node, inputs: &[ValueId]) -> Option<[ValueId; 2]> {
    let Op::FullyConnected { .. } = node.op else { return None };
    let shape = b.shape(inputs[0]);
    let join = b.producer_if(inputs[0], |op| matches!(op, Op::Concat { axis } if axis + 1 == shape.len()))?;
    let has_whole_rows = shape.last() == b.tensor(inputs[1])?.ty().shape.last();
    join.inputs.try_into().ok().filter(|_| has_whole_rows)
}

fn sum_of_products(b: &Builder, node: &Node, inputs: &[ValueId], [first, second]: [ValueId; 2]) -> Result<ValueId> {
    let mut linear = node.op.clone();
    linear.activation_mut().into_iter().for_each(|own| *own = Activation::None);
    let cut = b.shape(first).last().and_then(|size| size.fixed()).map(|size| size as i64);
    let left = b.slice_axis(inputs[1], 1, Span { end: cut, ..Span::ALL })?;
    let right = b.slice_axis(inputs[1], 1, Span { start: cut, ..Span::ALL })?;
    let products = [b.op(linear.clone(), &[&[first, left], &inputs[2..]].concat())?, b.op(linear, &[second, right])?];
    b.op(Op::Binary(Binary::Add, node.op.activation()), &products)
}
