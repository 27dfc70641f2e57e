//! The fused recurrent cells of TensorFlow 1.

use xconv_ir::op::{Comparison, Unary};
use xconv_ir::{DType, Dim, Op, Result, ValueId, invalid};

use super::loops::repeat;
use super::region::Body;
use crate::lower::builder::Builder;
use crate::lower::walk::{Call, Item, List, Row, Rule};

pub(super) const ROWS: &[Row] = &[
    ("LSTMBlockCell", Rule::Many(|c| Lstm::of(c)?.step(c, c.operands()?))),
    ("BlockLSTM BlockLSTMV2", Rule::Handles(block_lstm)),
    ("GRUBlockCell", Rule::Many(gru_cell)),
];

/// `[x, h] · weights + bias`.
fn gates(b: &Builder, x: ValueId, h: ValueId, weights: ValueId, bias: ValueId) -> Result<ValueId> {
    let dense = Op::FullyConnected { activation: Default::default(), keep_dims: false, asymmetric_inputs: false };
    b.op(dense, &[b.concat(&[x, h], 1)?, b.transpose(weights, &[1, 0])?, bias])
}

fn split<const N: usize>(b: &Builder, x: ValueId) -> Result<[ValueId; N]> {
    b.node(Op::Split { axis: 1, count: N }, &[x], Vec::new())?.try_into().map_err(|_| invalid!("a gate is missing"))
}

fn gru_cell(c: &Call<'_>) -> Result<Vec<ValueId>> {
    let [x, h, gate_weights, cell_weights, gate_bias, cell_bias] = c.operands()?;
    let [reset, update] = split(c, c.op(Unary::Logistic, &[gates(c, x, h, gate_weights, gate_bias)?])?)?;
    let candidate = c.op(Unary::Tanh, &[gates(c, x, c.mul(h, reset)?, cell_weights, cell_bias)?])?;
    Ok(vec![reset, update, candidate, c.add(c.mul(update, c.sub(h, candidate)?)?, candidate)?])
}

#[derive(Clone, Copy)]
struct Lstm {
    forget_bias: f64,
    /// No clipping unless it is positive.
    cell_clip: f64,
    has_peepholes: bool,
    /// Whether the gates are ordered input, forget, cell, output. Otherwise the middle two swap.
    forgets_second: bool,
}

impl Lstm {
    fn of(c: &Call<'_>) -> Result<Self> {
        let is_second_version = c.name().ends_with("V2");
        let (forget_bias, cell_clip) = if is_second_version { (0.0, 0.0) } else { (1.0, 3.0) };
        Ok(Self {
            forget_bias: c.get_or("forget_bias", forget_bias)?,
            cell_clip: c.get_or("cell_clip", cell_clip)?,
            has_peepholes: c.flag("use_peephole")?,
            forgets_second: is_second_version,
        })
    }

    /// The input gate, cell state, forget gate, output gate, cell input, squashed state and output.
    fn step(self, b: &Builder, operands: [ValueId; 8]) -> Result<Vec<ValueId>> {
        let [x, state, h, weights, input_peephole, forget_peephole, output_peephole, bias] = operands;
        let [input, second, third, output] = split(b, gates(b, x, h, weights, bias)?)?;
        let (forget, candidate) = if self.forgets_second { (second, third) } else { (third, second) };
        let gate = |sum: ValueId, state: ValueId, peephole: ValueId| {
            b.op(Unary::Logistic, &[if self.has_peepholes { b.add(sum, b.mul(state, peephole)?)? } else { sum }])
        };
        let forget = if self.forget_bias == 0.0 { forget } else { b.add(forget, self.forget_bias)? };
        let (input, forget) = (gate(input, state, input_peephole)?, gate(forget, state, forget_peephole)?);
        let candidate = b.op(Unary::Tanh, &[candidate])?;
        let mut state = b.add(b.mul(candidate, input)?, b.mul(state, forget)?)?;
        if self.cell_clip > 0.0 {
            state = b.minimum(b.maximum(state, -self.cell_clip)?, self.cell_clip)?;
        }
        let (output, squashed) = (gate(output, state, output_peephole)?, b.op(Unary::Tanh, &[state])?);
        Ok(vec![input, state, forget, output, candidate, squashed, b.mul(squashed, output)?])
    }
}

/// A cell's seven results for each step up to a given one, and zeros after it.
fn block_lstm(c: &Call<'_>) -> Result<Vec<Item>> {
    /// The items of the loop are the step, the operands, and then a list for each result.
    const LISTS: usize = 10;
    let (cell, operands) = (Lstm::of(c)?, c.operands::<9>()?);
    let (&[steps, batch, _], &[_, units]) = (&c.shape(operands[1])[..], &c.shape(operands[2])[..]) else {
        return Err(invalid!("it needs an input of three axes and a state of two"));
    };
    let hint: Vec<Option<Dim>> = vec![Some(batch), Some(units)];
    let blank = Item::List(List::blank(c, c.dtype(operands[1]), Some(hint), c.size(steps)?)?.into());
    let mut items = vec![Item::Value(c.int(0)?), Item::Value(c.cast(operands[0], DType::I32)?)];
    items.extend(operands[1..].iter().copied().map(Item::Value));
    items.resize(LISTS + 7, blank);

    let condition: Body<'_> = &|inner, items| {
        Ok(vec![Item::Value(inner.binary(Comparison::Less, inner.value(&items[0])?, inner.value(&items[1])?)?)])
    };
    let body: Body<'_> = &|inner, items| {
        let values = items[..LISTS].iter().map(|item| inner.value(item)).collect::<Result<Vec<_>>>()?;
        let mut operands: [ValueId; 8] = std::array::from_fn(|index| values[index + 2]);
        operands[0] = List::of_rows(inner, operands[0])?.get(inner, values[0])?;
        let (results, mut next) = (cell.step(inner, operands)?, items.to_vec());
        [next[0], next[3], next[4]] = [inner.add(values[0], 1.0)?, results[1], results[6]].map(Item::Value);
        for (item, result) in next[LISTS..].iter_mut().zip(results) {
            if let Item::List(list) = item {
                *list = list.set(inner, values[0], result)?.into();
            }
        }
        Ok(next)
    };
    let stack = |item: &Item| match item {
        Item::List(list) => list.stacked(c, None).map(Item::Value),
        blocked => Ok(blocked.clone()),
    };
    repeat(c, &items, condition, body)?[LISTS..].iter().map(stack).collect()
}
