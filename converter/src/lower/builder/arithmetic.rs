//! Elementwise operators and reductions, with plain numbers as operands.

use xconv_ir::op::{Binary, Reduction};
use xconv_ir::{DType, Dim, Op, Result, Tensor, ValueId};

use super::Builder;

/// A value, or a number that takes the element type of the operand beside it.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Term {
    Value(ValueId),
    Number(f64),
}

impl From<ValueId> for Term {
    fn from(value: ValueId) -> Self {
        Self::Value(value)
    }
}

impl From<f64> for Term {
    fn from(number: f64) -> Self {
        Self::Number(number)
    }
}

macro_rules! binary_methods {
    ($($name:ident: $kind:ident),*) => {
        $(pub fn $name(&self, x: impl Into<Term>, y: impl Into<Term>) -> Result<ValueId> {
            self.binary(Binary::$kind, x, y)
        })*
    };
}

impl Builder {
    pub fn scalar(&self, dtype: DType, number: f64) -> ValueId {
        self.constant(Tensor::scalar(number).cast(dtype))
    }

    pub fn filled(&self, dtype: DType, shape: &[Dim], number: f64) -> Result<ValueId> {
        self.op(Op::Fill, &[self.sizes(shape)?, self.scalar(dtype, number)])
    }

    fn pair(&self, x: Term, y: Term) -> [ValueId; 2] {
        let dtype = match (x, y) {
            (Term::Value(value), _) | (_, Term::Value(value)) => self.dtype(value),
            _ => DType::F32,
        };
        [x, y].map(|term| match term {
            Term::Value(value) => value,
            Term::Number(number) => self.scalar(dtype, number),
        })
    }

    /// Adds a `Binary` or a `Comparison`.
    pub fn binary(&self, op: impl Into<Op>, x: impl Into<Term>, y: impl Into<Term>) -> Result<ValueId> {
        self.op(op, &self.pair(x.into(), y.into()))
    }

    binary_methods!(add: Add, sub: Sub, mul: Mul, div: Div, maximum: Maximum, minimum: Minimum);
    binary_methods!(and: LogicalAnd, or: LogicalOr);

    pub fn select(&self, condition: ValueId, x: impl Into<Term>, y: impl Into<Term>) -> Result<ValueId> {
        let [x, y] = self.pair(x.into(), y.into());
        self.op(Op::Select, &[condition, x, y])
    }

    pub fn cast(&self, x: ValueId, to: DType) -> Result<ValueId> {
        if self.dtype(x) == to { Ok(x) } else { self.op(Op::Cast { to }, &[x]) }
    }

    /// The axes may come in any order, and may be none.
    pub fn reduce(&self, kind: Reduction, x: ValueId, axes: &[usize], keep_dims: bool) -> Result<ValueId> {
        let mut axes = axes.to_vec();
        axes.sort_unstable();
        axes.dedup();
        if axes.is_empty() { Ok(x) } else { self.op(Op::Reduce { kind, axes, keep_dims }, &[x]) }
    }

    /// `0, 1, …` up to `length`, as int32.
    pub fn iota(&self, length: Dim) -> Result<ValueId> {
        let range = self.op(Op::Range, &[self.int(0)?, self.size(length)?, self.int(1)?])?;
        Ok(self.materialized(range))
    }
}
