//! The random operators whose numbers follow from a seed, as those of Keras 3 do. The file computes the very numbers
//! that TensorFlow does on a CPU.

use std::f64::consts::TAU;

use xconv_ir::op::{Binary, Comparison, Reduction, Unary};
use xconv_ir::{DType, Dim, Op, Result, Tensor, ValueId, invalid, unsupported};

use crate::lower::builder::Span;
use crate::lower::compose::draws::{integer_count, truncated_normal};
use crate::lower::compose::math::is_finite;
use crate::lower::compose::philox::{Philox, unsigned, words_of};
use crate::lower::control::assign;
use crate::lower::walk::{Call, Item, Row, Rule};
use crate::read::source::ElementType;

pub(super) const ROWS: &[Row] = &[
    ("StatelessRandomGetAlg", Rule::One(|c| c.int(PHILOX))),
    ("StatelessRandomGetKeyCounter StatelessRandomGetKeyCounterAlg", Rule::Many(key_and_counter)),
    ("StatelessRandomUniform StatelessRandomUniformV2", Rule::One(uniform)),
    ("StatelessRandomNormal StatelessRandomNormalV2", Rule::One(normal)),
    ("StatelessTruncatedNormal StatelessTruncatedNormalV2", Rule::One(truncated)),
    ("StatelessRandomUniformFullInt StatelessRandomUniformFullIntV2", Rule::One(all_bits)),
    ("StatelessRandomUniformInt StatelessRandomUniformIntV2", Rule::One(integers)),
    ("StatelessMultinomial", Rule::One(categorical)),
    ("RngReadAndSkip", Rule::Items(read_and_skip)),
];

/// TensorFlow's numbers for the algorithm, and for leaving the choice to the device.
const PHILOX: i64 = 1;
const AUTOMATIC: i64 = 3;
/// The key with which a seed is scrambled.
const SEED_KEY: [i32; 2] = [0x3ec8_f720, 0x0246_1e29];
/// A `tf.random.Generator` sets aside this many blocks for each number that it draws.
const BLOCKS_FOR_EACH: f64 = 256.0;

const OTHER_NUMBERS: &str = "for a given seed, the file draws from the source's distribution, but other numbers";

fn scrambled(c: &Call<'_>, seed: ValueId) -> Result<Philox> {
    let counter = c.reshape_fixed(words_of(c, c.cast(seed, DType::I64)?)?, &[4])?;
    let mixed = Philox { key: c.ints(&SEED_KEY)?, counter }.words(c, 4.into())?;
    let half = |start| c.slice_axis(mixed, 0, Span::range(start, start + 2));
    Ok(Philox { key: half(0)?, counter: c.pad(half(2)?, &[[2, 0]], None)? })
}

fn key_and_counter(c: &Call<'_>) -> Result<Vec<ValueId>> {
    let Philox { key, counter } = scrambled(c, c.input(0)?)?;
    let longs = |words, count| c.op(Op::Bitcast { to: DType::U64 }, &[c.reshape_fixed(words, &[count, 2])?]);
    Ok(vec![longs(key, 1)?, longs(counter, 2)?, c.int(PHILOX)?])
}

fn require_philox(c: &Call<'_>, position: usize) -> Result<()> {
    match c.known_int(c.input(position)?, "algorithm")? {
        PHILOX | AUTOMATIC => Ok(()),
        _ => Err(unsupported!("its algorithm must be Philox")),
    }
}

/// The second version takes a key and a counter, where the first takes a seed.
fn generator(c: &Call<'_>) -> Result<Philox> {
    if !c.name().ends_with("V2") {
        return scrambled(c, c.input(1)?);
    }
    require_philox(c, 3)?;
    let words = |position, count| c.reshape_fixed(words_of(c, c.input(position)?)?, &[count]);
    Ok(Philox { key: words(1, 2)?, counter: words(2, 4)? })
}

/// The number of elements that the node draws.
fn count(c: &Call<'_>) -> Result<Dim> {
    c.product(&c.shape_input(0)?)
}

fn shaped(c: &Call<'_>, numbers: ValueId) -> Result<ValueId> {
    c.op(Op::Reshape, &[numbers, c.int32_input(0)?])
}

/// The low `bits` of each word as a fraction.
fn fractions(c: &Call<'_>, words: ValueId, bits: i32) -> Result<ValueId> {
    c.mul(c.cast(c.binary(Binary::FloorMod, words, 2f64.powi(bits))?, DType::F32)?, 2f64.powi(-bits))
}

fn floats(c: &Call<'_>, count: Dim) -> Result<ValueId> {
    match c.optional::<&ElementType>("dtype")? {
        None | Some(ElementType::Plain(DType::F32)) => fractions(c, generator(c)?.words(c, count)?, 23),
        Some(other) => Err(unsupported!("its attribute dtype must be float32, not {other}")),
    }
}

fn uniform(c: &Call<'_>) -> Result<ValueId> {
    shaped(c, floats(c, count(c)?)?)
}

fn truncated(c: &Call<'_>) -> Result<ValueId> {
    c.warn(OTHER_NUMBERS);
    truncated_normal(c, uniform(c)?)
}

/// Box and Muller's transform, of each pair.
fn normal(c: &Call<'_>) -> Result<ValueId> {
    let count = count(c)?;
    let pair_count = c.dim_of(c.div(c.add(c.size(count)?, 1.0)?, 2.0)?)?;
    let even_count = pair_count.times(2.into());
    let pairs = c.reshape(floats(c, even_count)?, &[pair_count, 2.into()])?;
    let logarithm = c.op(Unary::Log, &[c.maximum(c.index(pairs, 1, 0)?, 1e-7)?])?;
    let radius = c.op(Unary::Sqrt, &[c.mul(logarithm, -2.0)?])?;
    let angle = c.mul(c.index(pairs, 1, 1)?, TAU)?;
    let along = |wave: Unary| c.mul(c.op(wave, &[angle])?, radius);
    let numbers = c.reshape(c.pack(&[along(Unary::Sin)?, along(Unary::Cos)?], 1)?, &[even_count])?;
    shaped(c, c.op(Op::Slice, &[numbers, c.ints(&[0])?, c.sizes(&[count])?])?)
}

/// One word for each int32 element, and two for each int64 one.
fn bits(c: &Call<'_>, dtype: DType) -> Result<ValueId> {
    let count = count(c)?;
    if dtype.size() == 4 {
        return generator(c)?.words(c, count);
    }
    let pairs = c.reshape(generator(c)?.words(c, count.times(2.into()))?, &[count, 2.into()])?;
    c.op(Op::Bitcast { to: DType::I64 }, &[pairs])
}

fn all_bits(c: &Call<'_>) -> Result<ValueId> {
    let dtype = c.type_or("dtype", DType::U64)?;
    shaped(c, c.cast(bits(c, dtype)?, dtype)?)
}

/// The bits, taken without a sign, modulo the number of choices.
fn integers(c: &Call<'_>) -> Result<ValueId> {
    let dtype = c.type_or("dtype", DType::I32)?;
    let [low, high] = *c.inputs()?.last_chunk().ok_or_else(|| invalid!("it lacks its range"))?;
    let choices = integer_count(c, [low, high])?;
    let modulo = |x| c.binary(Binary::FloorMod, x, choices);
    let bits = bits(c, dtype)?;
    let offsets = if dtype.size() == 4 {
        modulo(unsigned(c, bits)?)?
    } else {
        // A negative int64 is short of its unsigned value by twice 2^63. No step here may overflow.
        let sum = |x, y| modulo(c.add(c.sub(x, choices)?, y)?);
        let top_bit = modulo(c.add(modulo(c.constant(Tensor::scalar(i64::MAX)))?, 1.0)?)?;
        let shortfall = c.select(c.binary(Comparison::Less, bits, 0.0)?, sum(top_bit, top_bit)?, 0.0)?;
        sum(modulo(bits)?, shortfall)?
    };
    shaped(c, c.cast(c.add(offsets, c.cast(low, DType::I64)?)?, dtype)?)
}

/// Finds a uniform number among the running totals of each row's weights. TensorFlow's own draws depend on its threads.
fn categorical(c: &Call<'_>) -> Result<ValueId> {
    c.warn(OTHER_NUMBERS);
    let logits = c.cast(c.input(0)?, DType::F32)?;
    let [rows, _] = c.shape(logits)[..] else { return Err(invalid!("{} is no matrix of logits", c.ty(logits))) };
    let draws = c.dim_of(c.int32_input(1)?)?;
    let words = scrambled(c, c.input(2)?)?.words(c, c.product(&[rows, draws])?)?;
    let shares = c.reshape(fractions(c, words, 23)?, &[rows, draws, 1.into()])?;

    let finite = c.select(is_finite(c, logits)?, logits, f64::from(f32::MIN))?;
    let weights = c.op(Op::Softmax { beta: 1.0 }, &[finite])?;
    let totals = c.expand_dims(c.op(Op::Cumsum { axis: 1, exclusive: false, reverse: false }, &[weights])?, &[1])?;
    let targets = c.mul(shares, c.reduce(Reduction::Max, totals, &[2], true)?)?;
    let passed = c.cast(c.binary(Comparison::LessEqual, totals, targets)?, DType::I32)?;
    c.cast(c.reduce(Reduction::Sum, passed, &[2], false)?, c.type_or("output_dtype", DType::I64)?)
}

/// Gives a generator's state, and moves its counter on. The counter's low half is the state's first element.
fn read_and_skip(c: &Call<'_>) -> Result<Vec<Item>> {
    let state = require_philox(c, 1).and_then(|()| c.input(0))?;
    assign(c, |c| {
        let state = c.input(0)?;
        let blocks = c.mul(c.cast(c.reshape_fixed(c.input(2)?, &[1])?, DType::I64)?, BLOCKS_FOR_EACH)?;
        c.add(state, c.pad(blocks, &[[0, c.fixed_size(state, 0)?.saturating_sub(1)]], None)?)
    })?;
    Ok(vec![Item::Value(state)])
}
