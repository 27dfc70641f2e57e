//! Attention and rotary positions. Inside, the axes are `[batch, heads, steps, width]`.

use xconv_ir::op::{Comparison, Reduction, Unary};
use xconv_ir::{DType, Dim, Op, Result, ValueId, invalid, require};

use super::control::Scan;
use super::operands::{gather, on_axis, unknown_choice};
use crate::lower::builder::{Builder, Span};
use crate::lower::compose::contraction::matmul;
use crate::lower::walk::{Call, Row, Rule};

pub(super) const ROWS: &[Row] = &[
    ("Attention", Rule::Many(attention)),
    ("LinearAttention", Rule::Many(linear_attention)),
    ("RotaryEmbedding", Rule::One(rotate)),
];

/// `[batch, steps, heads * width]` with an axis for its heads.
fn split_heads(c: &Call<'_>, x: ValueId, heads: usize) -> Result<ValueId> {
    let [batch, steps, _] = c.dims_of(x)?;
    let total = c.fixed_size(x, 2)?;
    require!(heads > 0 && total.is_multiple_of(heads), "{} does not hold {heads} heads", c.ty(x));
    c.transpose(c.reshape(x, &[batch, steps, heads.into(), (total / heads).into()])?, &[0, 2, 1, 3])
}

fn merge_heads(c: &Call<'_>, x: ValueId) -> Result<ValueId> {
    let [batch, heads, steps, width] = c.dims_of(x)?;
    c.reshape(c.transpose(x, &[0, 2, 1, 3])?, &[batch, steps, c.product(&[heads, width])?])
}

/// An operand that has an axis for its heads already, or as many as the attribute says.
fn headed(c: &Call<'_>, index: usize, attribute: &'static str) -> Result<ValueId> {
    let x = c.input(index)?;
    c.ignore(&[attribute]);
    if c.rank(x) == 4 { Ok(x) } else { split_heads(c, x, c.get(attribute)?) }
}

/// Repeats each head, until there are `heads`.
fn repeat_heads(c: &Call<'_>, x: ValueId, heads: usize) -> Result<ValueId> {
    let own = c.fixed_size(x, 1)?;
    require!(own > 0 && heads >= own && heads.is_multiple_of(own), "{own} heads cannot serve {heads}");
    if own == heads { Ok(x) } else { gather(c, x, 1, c.div(c.iota(heads.into())?, (heads / own) as f64)?) }
}

fn attention(c: &Call<'_>) -> Result<Vec<ValueId>> {
    c.ignore(&["softmax_precision"]);
    let query = headed(c, 0, "q_num_heads")?;
    let remembered = |index, past| {
        let new = headed(c, index, "kv_num_heads")?;
        c.given(past)?.map_or(Ok(new), |past| c.concat(&[past, new], 2))
    };
    let keys = remembered(1, 4)?;
    let values = remembered(2, 5)?;
    let heads = c.fixed_size(query, 1)?;

    let scale =
        c.optional("scale")?.map_or_else(|| c.fixed_size(query, 3).map(|width| (width as f64).powf(-0.5)), Ok)?;
    let scores = matmul(c, c.mul(query, scale)?, repeat_heads(c, keys, heads)?, false, true)?;
    let cap = c.get_or("softcap", 0.0)?;
    let capped = if cap > 0.0 { c.mul(c.op(Unary::Tanh, &[c.div(scores, cap)?])?, cap)? } else { scores };
    let (masked, weights) = match mask(c, c.shape(query)[2], c.shape(keys)[2])? {
        Some(bias) => (c.add(capped, bias)?, masked_softmax(c, capped, bias)?),
        None => (capped, c.op(Op::Softmax { beta: 1.0 }, &[capped])?),
    };
    let mut result = matmul(c, weights, repeat_heads(c, values, heads)?, false, false)?;
    if c.rank(c.input(0)?) == 3 {
        result = merge_heads(c, result)?;
    }
    let stage: usize = c.get_or("qk_matmul_output_mode", 0)?;
    let shown = [scores, capped, masked, weights].get(stage).copied();
    Ok(vec![result, keys, values, shown.ok_or_else(|| unknown_choice("qk_matmul_output_mode", stage))?])
}

/// A query that may see no key gets zeros.
fn masked_softmax(b: &Builder, scores: ValueId, bias: ValueId) -> Result<ValueId> {
    let softmax = |bias| b.op(Op::Softmax { beta: 1.0 }, &[b.add(scores, bias)?]);
    let is_seen = b.cast(b.binary(Comparison::NotEqual, bias, f64::NEG_INFINITY)?, DType::F32)?;
    let sees_any = b.materialized(b.reduce(Reduction::Max, is_seen, &[b.rank(bias) - 1], true)?);
    if b.splat(sees_any) == Some(1.0) {
        return softmax(bias);
    }
    b.mul(softmax(b.select(b.binary(Comparison::Equal, sees_any, 0.0)?, 0.0, bias)?)?, sees_any)
}

/// What is added to the scores: the node's own mask, and minus infinity for each key that a query may not see.
fn mask(c: &Call<'_>, queries: Dim, keys: Dim) -> Result<Option<ValueId>> {
    let lengths = c.given(6)?.map(|lengths| on_axis(c, c.cast(lengths, DType::I32)?, 0, 4)).transpose()?;
    let offset = match (c.given(4)?, lengths) {
        (Some(past), _) => c.size(c.dims_of::<4>(past)?[2])?,
        (None, Some(lengths)) => c.sub(lengths, c.size(queries)?)?,
        (None, None) => c.int(0)?,
    };
    let ahead = c.sub(c.iota(keys)?, c.add(on_axis(c, c.iota(queries)?, 0, 2)?, offset)?)?;
    let left = c.get_or("left_window_size", -1i64)?;
    let right = c.get_or("right_window_size", -1i64)?;
    let right = if c.is_set("is_causal", false)? { 0 } else { right };

    let mut conditions = Vec::new();
    if left >= 0 {
        conditions.push(c.binary(Comparison::GreaterEqual, ahead, -left as f64)?);
    }
    if right >= 0 {
        conditions.push(c.binary(Comparison::LessEqual, ahead, right as f64)?);
    }
    if let Some(lengths) = lengths {
        conditions.push(c.binary(Comparison::Less, c.iota(keys)?, lengths)?);
    }
    let mut bias = c.given(3)?.map(|own| stated_mask(c, own, keys)).transpose()?;
    for is_seen in conditions {
        let seen = bias.unwrap_or_else(|| c.scalar(DType::F32, 0.0));
        bias = Some(c.select(is_seen, seen, f64::NEG_INFINITY)?);
    }
    Ok(bias)
}

/// As numbers to add. The keys past its end are hidden.
fn stated_mask(c: &Call<'_>, mut mask: ValueId, keys: Dim) -> Result<ValueId> {
    if c.dtype(mask) == DType::Bool {
        mask = c.select(mask, 0.0, f64::NEG_INFINITY)?;
    }
    mask = c.with_rank(c.cast(mask, DType::F32)?, 1)?;
    let last = c.rank(mask) - 1;
    let lacking = c.sub(c.size(keys)?, c.size(c.shape(mask)[last])?)?;
    if c.splat(lacking) == Some(0.0) {
        return Ok(mask);
    }
    let mut amounts = vec![c.int(0)?; 2 * last + 1];
    amounts.push(lacking);
    let amounts = c.reshape_fixed(c.pack(&amounts, 0)?, &[last + 1, 2])?;
    c.op(Op::Pad, &[mask, amounts, c.scalar(DType::F32, f64::NEG_INFINITY)])
}

/// Each head keeps a matrix, which every step decays, corrects toward its value, and reads with its query.
fn linear_attention(c: &Call<'_>) -> Result<Vec<ValueId>> {
    c.ignore(&["chunk_size"]);
    let (decays, corrects) = match c.get_or("update_rule", "gated_delta")? {
        "linear" => (false, false),
        "gated" => (true, false),
        "delta" => (false, true),
        "gated_delta" => (true, true),
        other => return Err(unknown_choice("update_rule", other)),
    };
    let key_heads: usize = c.get("kv_num_heads")?;
    let query_heads: usize = c.get("q_num_heads")?;
    let heads = Some(c.get_or("v_num_heads", 0usize)?).filter(|&heads| heads > 0).unwrap_or(key_heads);
    let values = split_heads(c, c.input(2)?, heads)?;
    let keys = repeat_heads(c, split_heads(c, c.input(1)?, key_heads)?, heads)?;
    let queries = repeat_heads(c, split_heads(c, c.input(0)?, query_heads)?, query_heads.max(heads))?;
    let [batch, result_heads, steps, key_width] = c.dims_of(queries)?;
    let value_width = c.shape(values)[3];
    let readers = Dim::quotient(&[result_heads], &[heads.into()]);
    let readers = readers.ok_or_else(|| invalid!("{heads} heads cannot serve {result_heads}"))?;

    // Each step is `[batch, heads, rows, columns]`, where the rows go with the keys and the columns with the values.
    let by_step = |x, axis| c.expand_dims(c.move_axis(x, 2, 0)?, &[axis]);
    let queries = c.reshape(c.move_axis(queries, 2, 0)?, &[steps, batch, heads.into(), readers, key_width])?;
    let mut sequences = vec![queries, by_step(keys, 4)?, by_step(values, 3)?];
    if decays {
        sequences.push(by_step(c.op(Unary::Exp, &[split_heads(c, c.input(4)?, heads)?])?, 4)?);
    }
    if corrects {
        let rates = c.input(5)?;
        sequences.push(by_step(split_heads(c, rates, c.fixed_size(rates, 2)?)?, 4)?);
    }
    let empty = || c.filled(DType::F32, &[batch, heads.into(), key_width, value_width], 0.0);
    let states = [c.given(3)?.map_or_else(empty, Ok)?];
    let keeps_states = c.node.results.len() > 2;
    let results = Scan { states: &states, sequences: &sequences, shared: &[] }.compute(c, |b, operands| {
        let [mut state, query, key, mut value] = [0, 1, 2, 3].map(|index| operands[index]);
        if decays {
            state = b.mul(state, operands[4])?;
        }
        if corrects {
            value = b.mul(b.sub(value, matmul(b, key, state, true, false)?)?, operands[operands.len() - 1])?;
        }
        state = b.reshape(b.add(state, b.mul(key, value)?)?, &b.shape(operands[0]))?;
        let read = matmul(b, query, state, false, false)?;
        Ok([state, read].into_iter().chain(keeps_states.then_some(state)).collect())
    })?;

    let scale = Some(c.get_or("scale", 0.0)?).filter(|&scale| scale != 0.0);
    let scale = scale.unwrap_or((c.fixed_size(keys, 3)? as f64).powf(-0.5));
    let read = c.reshape(results[1], &[steps, batch, result_heads.times(value_width)])?;
    let mut outputs = vec![c.mul(c.move_axis(read, 0, 1)?, scale)?, results[0]];
    outputs.extend(results.get(2).map(|&states| c.move_axis(states, 0, 1)).transpose()?);
    Ok(outputs)
}

/// Turns pairs of each head's first elements by the angle of their step.
fn rotate(c: &Call<'_>) -> Result<ValueId> {
    let x = headed(c, 0, "num_heads")?;
    let width = c.fixed_size(x, 3)?;
    let turned = Some(c.get_or("rotary_embedding_dim", 0usize)?).filter(|&turned| turned > 0).unwrap_or(width);
    require!(turned <= width && turned.is_multiple_of(2), "it cannot turn {turned} of {width} elements");
    let table = |index| {
        let cache = c.input(index)?;
        let rows = c.given(3)?.map_or(Ok(cache), |positions| gather(c, cache, 0, c.cast(positions, DType::I32)?))?;
        require!(c.dims_of::<3>(rows)?[2].may_equal((turned / 2).into()), "{} has the wrong width", c.ty(cache));
        c.expand_dims(rows, &[1])
    };
    let cosines = table(1)?;
    let sines = table(2)?;
    let is_interleaved = c.is_set("interleaved", false)?;
    let half = |number: usize| match is_interleaved {
        true => c.slice_axis(x, 3, Span { step: 2, ..Span::range(number, turned) }),
        false => c.slice_axis(x, 3, Span::range(number * turned / 2, (number + 1) * turned / 2)),
    };
    let real = c.sub(c.mul(half(0)?, cosines)?, c.mul(half(1)?, sines)?)?;
    let imaginary = c.add(c.mul(half(0)?, sines)?, c.mul(half(1)?, cosines)?)?;
    let mut parts = vec![real, imaginary];
    if is_interleaved {
        parts = vec![c.reshape(c.pack(&parts, 4)?, &[&c.shape(real)[..3], &[turned.into()]].concat())?];
    }
    if turned < width {
        parts.push(c.slice_axis(x, 3, Span::range(turned, width))?);
    }
    let result = c.concat(&parts, 3)?;
    if c.rank(c.input(0)?) == 3 { merge_heads(c, result) } else { Ok(result) }
}
