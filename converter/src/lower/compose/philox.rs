//! The Philox generator as integer arithmetic, for random operators whose numbers follow from their operands.

use xconv_ir::op::Binary;
use xconv_ir::{DType, Dim, Op, Result, Tensor, ValueId};
use xconv_runtime::random::{PHILOX_FACTORS, PHILOX_KEY_STEPS, PHILOX_ROUNDS};

use crate::lower::builder::{Builder, Span};

/// Two and four int32 words, the lowest first.
#[derive(Clone, Copy)]
pub struct Philox {
    pub key: ValueId,
    pub counter: ValueId,
}

/// The words of 64-bit integers, along a new last axis.
pub fn words_of(b: &Builder, longs: ValueId) -> Result<ValueId> {
    b.op(Op::Bitcast { to: DType::I32 }, &[longs])
}

/// The numbers that words stand for when they have no sign, as int64.
pub fn unsigned(b: &Builder, words: ValueId) -> Result<ValueId> {
    b.cast(b.cast(words, DType::U32)?, DType::I64)
}

impl Philox {
    /// The first `count` words of the stream.
    pub fn words(self, b: &Builder, count: Dim) -> Result<ValueId> {
        let blocks = b.dim_of(b.div(b.add(b.size(count)?, 3.0)?, 4.0)?)?;
        let stream = b.reshape(self.blocks(b, blocks)?, &[blocks.times(4.into())])?;
        b.op(Op::Slice, &[stream, b.ints(&[0])?, b.sizes(&[count])?])
    }

    /// `[count, 2, 2]`: four words for each value of the counter.
    fn blocks(self, b: &Builder, count: Dim) -> Result<ValueId> {
        let half = |start| b.slice_axis(self.counter, 0, Span::range(start, start + 2));
        let steps = b.cast(b.op(Op::Range, &[b.int(0)?, b.size(count)?, b.int(1)?])?, DType::I64)?;
        let low = words_of(b, b.add(b.op(Op::Bitcast { to: DType::I64 }, &[half(0)?])?, steps)?)?;
        let counters = b.pack(&[low, b.broadcast_to(half(2)?, &b.shape(low))?], 1)?;

        let parted = |pairs| b.node(Op::Unpack { axis: 2, count: 2 }, &[pairs], Vec::new()).map(|two| [two[0], two[1]]);
        let factors = b.constant(Tensor::vector(PHILOX_FACTORS.map(i64::from).to_vec()));
        let key_steps = b.constant(Tensor::vector(PHILOX_KEY_STEPS.map(u32::cast_signed).to_vec()));
        let [mut even, mut odd] = parted(counters)?;
        let mut key = self.key;
        for _ in 0..PHILOX_ROUNDS {
            let products = words_of(b, b.mul(unsigned(b, even)?, factors)?)?;
            let [low, high] = parted(b.op(Op::Reverse { axis: 1 }, &[products])?)?;
            even = b.binary(Binary::BitwiseXor, b.binary(Binary::BitwiseXor, high, odd)?, key)?;
            odd = low;
            key = b.add(key, key_steps)?;
        }
        b.pack(&[even, odd], 2)
    }
}
