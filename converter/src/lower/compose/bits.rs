//! Bitwise operators, from the only two that TFLite has: exclusive or, and a right shift.

use xconv_ir::op::{Binary, Comparison, Reduction, Unary};
use xconv_ir::{DType, Op, Result, Tensor, ValueId, require, unsupported};

use crate::lower::builder::Builder;
use crate::lower::compose::ROWS_OF;

/// Applies a function of each bit alone to int32 words.
fn in_words(
    b: &Builder,
    x: ValueId,
    y: ValueId,
    function: impl Fn(ValueId, ValueId) -> Result<ValueId>,
) -> Result<ValueId> {
    let dtype = b.dtype(x);
    require!(dtype.is_integer(), "it takes integers or booleans, not {dtype}");
    let convert = |x, to| if dtype.size() == 8 { b.op(Op::Bitcast { to }, &[x]) } else { b.cast(x, to) };
    convert(function(convert(x, DType::I32)?, convert(y, DType::I32)?)?, dtype)
}

pub fn xor(b: &Builder, x: ValueId, y: ValueId) -> Result<ValueId> {
    match b.dtype(x) {
        DType::Bool => b.binary(Comparison::NotEqual, x, y),
        DType::I64 | DType::U64 => in_words(b, x, y, |x, y| b.binary(Binary::BitwiseXor, x, y)),
        _ => b.binary(Binary::BitwiseXor, x, y),
    }
}

/// `x + y - (x ^ y)` is twice the common bits. Halving first keeps the top one, and the lowest is found apart.
fn common_bits(b: &Builder, x: ValueId, y: ValueId) -> Result<ValueId> {
    let (half, last) = (|x| b.binary(Binary::RightShift, x, 1.0), |x| b.binary(Binary::FloorMod, x, 2.0));
    let upper = b.sub(b.add(half(x)?, half(y)?)?, half(b.binary(Binary::BitwiseXor, x, y)?)?)?;
    b.add(upper, b.mul(last(x)?, last(y)?)?)
}

pub fn and(b: &Builder, x: ValueId, y: ValueId) -> Result<ValueId> {
    if b.dtype(x) == DType::Bool { b.and(x, y) } else { in_words(b, x, y, |x, y| common_bits(b, x, y)) }
}

pub fn or(b: &Builder, x: ValueId, y: ValueId) -> Result<ValueId> {
    if b.dtype(x) == DType::Bool {
        b.or(x, y)
    } else {
        in_words(b, x, y, |x, y| b.add(b.binary(Binary::BitwiseXor, x, y)?, common_bits(b, x, y)?))
    }
}

pub fn not(b: &Builder, x: ValueId) -> Result<ValueId> {
    if b.dtype(x) == DType::Bool { b.op(Unary::LogicalNot, &[x]) } else { in_words(b, x, x, |x, _| b.sub(-1.0, x)) }
}

/// The width of an integer that is shifted, and the signed and unsigned types of that width.
fn width(dtype: DType) -> Result<(usize, [DType; 2])> {
    match dtype {
        DType::I8 | DType::U8 => Ok((8, [DType::I8, DType::U8])),
        DType::I16 | DType::U16 => Ok((16, [DType::I16, DType::U16])),
        DType::I32 | DType::U32 => Ok((32, [DType::I32, DType::U32])),
        _ => Err(unsupported!("TFLite cannot shift {dtype}")),
    }
}

/// A shift's amount as int32, where all that are negative or too large have become `bits`.
fn amount(b: &Builder, by: ValueId, bits: usize) -> Result<ValueId> {
    let by = b.cast(by, DType::I32)?;
    b.select(b.binary(Comparison::Less, by, 0.0)?, bits as f64, b.minimum(by, bits as f64)?)
}

/// The low and high words of a 64-bit integer, and the amount of its shift.
fn long_operands(b: &Builder, x: ValueId, by: ValueId) -> Result<[ValueId; 3]> {
    let words = |x| {
        let pairs = b.op(Op::Bitcast { to: DType::I32 }, &[x])?;
        Ok::<_, xconv_ir::Error>([b.index(pairs, b.rank(x), 0)?, b.index(pairs, b.rank(x), 1)?])
    };
    let ([low, high], [by, excess]) = (words(x)?, words(by)?);
    Ok([low, high, b.select(b.binary(Comparison::Equal, excess, 0.0)?, amount(b, by, 64)?, 64.0)?])
}

fn long_of(b: &Builder, words: [ValueId; 2], to: DType) -> Result<ValueId> {
    b.op(Op::Bitcast { to }, &[b.pack(&words, b.rank(words[0]))?])
}

pub fn shift_left(b: &Builder, x: ValueId, by: ValueId) -> Result<ValueId> {
    if b.dtype(x).size() == 8 {
        let [low, high, by] = long_operands(b, x, by)?;
        let near = b.add(shift_left(b, high, by)?, shift_right(b, low, b.sub(32.0, by)?, false)?)?;
        let high = b.select(b.binary(Comparison::Less, by, 32.0)?, near, shift_left(b, low, b.sub(by, 32.0)?)?)?;
        return long_of(b, [shift_left(b, low, by)?, high], b.dtype(x));
    }
    let bits = width(b.dtype(x))?.0;
    let powers = b.constant(Tensor::vector((0..=bits).map(|bit| (1u64 << bit) as i32).collect()));
    let factor = b.op(ROWS_OF, &[powers, amount(b, by, bits)?])?;
    b.cast(b.mul(b.cast(x, DType::I32)?, factor)?, b.dtype(x))
}

/// `copies_sign` fills from the left with the top bit rather than with zeros.
pub fn shift_right(b: &Builder, x: ValueId, by: ValueId, copies_sign: bool) -> Result<ValueId> {
    if b.dtype(x).size() == 8 {
        let [low, high, by] = long_operands(b, x, by)?;
        let near = b.add(shift_right(b, low, by, false)?, shift_left(b, high, b.sub(32.0, by)?)?)?;
        let far = shift_right(b, high, b.sub(by, 32.0)?, copies_sign)?;
        let low = b.select(b.binary(Comparison::Less, by, 32.0)?, near, far)?;
        return long_of(b, [low, shift_right(b, high, by, copies_sign)?], b.dtype(x));
    }
    let (bits, types) = width(b.dtype(x))?;
    let (by, dtype) = (amount(b, by, bits)?, types[usize::from(!copies_sign)]);
    let shifted = b.binary(Binary::RightShift, b.cast(x, dtype)?, b.cast(b.minimum(by, bits as f64 - 1.0)?, dtype)?)?;
    let shifted = b.cast(shifted, b.dtype(x))?;
    if copies_sign { Ok(shifted) } else { b.select(b.binary(Comparison::Less, by, bits as f64)?, shifted, 0.0) }
}

/// Sums a function of `x` shifted right by every amount.
fn over_shifts(b: &Builder, x: ValueId, function: impl Fn(ValueId) -> Result<ValueId>) -> Result<ValueId> {
    let ((bits, _), rank) = (width(b.dtype(x))?, b.rank(x));
    let shifted = shift_right(b, b.expand_dims(x, &[rank])?, b.iota(bits.into())?, false)?;
    let terms = b.cast(function(b.cast(shifted, DType::I32)?)?, DType::I32)?;
    b.cast(b.reduce(Reduction::Sum, terms, &[rank], false)?, b.dtype(x))
}

pub fn count_ones(b: &Builder, x: ValueId) -> Result<ValueId> {
    over_shifts(b, x, |shifted| b.binary(Binary::FloorMod, shifted, 2.0))
}

pub fn leading_zeros(b: &Builder, x: ValueId) -> Result<ValueId> {
    over_shifts(b, x, |shifted| b.binary(Comparison::Equal, shifted, 0.0))
}
