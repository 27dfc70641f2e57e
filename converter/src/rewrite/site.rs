//! What a rule can ask about the values before its root.

use std::cell::RefCell;
use std::ops::Deref;

use xconv_capabilities::Capabilities;
use xconv_ir::op::{Activation, Binary, Unary};
use xconv_ir::{DType, Dim, Location, Op, Result, Tensor, ValueId, unsupported};
use xconv_quant::Recipe;

use crate::lower::builder::{Builder, Producer};

/// What the rewritten graph is for.
#[derive(Clone, Copy)]
pub(super) struct Goal<'a> {
    pub capabilities: Capabilities,
    pub recipe: &'a Recipe,
    /// Whether the graph is a region whose results must keep their last bits.
    pub has_exact_outputs: bool,
}

/// The node that a rule may replace. For a node with several outputs, `value` is the first.
pub(super) struct Root {
    pub value: ValueId,
    pub op: Op,
    pub inputs: Vec<ValueId>,
    /// Whether the value must keep its last bit, which forbids regrouping the arithmetic.
    pub is_exact: bool,
}

/// How a value is used in the whole graph. The count may be too high until the next pass.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Usage {
    pub count: usize,
    /// Whether some user needs the axes in this very order.
    pub is_pinned: bool,
    /// Whether rows are looked up in it.
    pub is_table: bool,
}

/// It dereferences to the builder of the new graph. A step that the builder refuses means no match.
pub(super) struct Site<'a> {
    pub builder: &'a Builder,
    pub usage: &'a RefCell<Vec<Usage>>,
    pub goal: Goal<'a>,
}

impl Deref for Site<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        self.builder
    }
}

/// Whether the operator can work on the source of a transpose or a reshape, once its axes are renumbered.
pub(super) fn lets_views_pass(op: &Op) -> bool {
    op.traits().is_elementwise
        || matches!(op, Op::FakeQuant(_) | Op::Concat { .. } | Op::Split { .. } | Op::SplitSizes { .. } | Op::Slice)
        || matches!(op, Op::Pad | Op::MirrorPad { .. } | Op::StridedSlice { .. } | Op::Reduce { .. })
        || matches!(op, Op::Transpose { .. } | Op::Reshape | Op::Shape { .. })
}

impl Site<'_> {
    /// The builder's, but it refuses an operator that the target lacks, so that no rule creates one.
    pub fn op(&self, op: impl Into<Op>, inputs: &[ValueId]) -> Result<ValueId> {
        let op = op.into();
        if !self.goal.capabilities.has_operator(&op) {
            return Err(unsupported!("the target has no {}", op.name()));
        }
        self.builder.op(op, inputs)
    }

    /// Whether the node at `absorbing` may take over the work of the one at `absorbed`: not if the user keeps only
    /// that one in float.
    pub fn may_absorb(&self, absorbing: &Location, absorbed: &Location) -> bool {
        self.goal.recipe.keeps_float(absorbing) || !self.goal.recipe.keeps_float(absorbed)
    }

    pub fn root(&self, value: ValueId, is_exact: bool) -> Option<Root> {
        self.producer(value).map(|Producer { op, inputs, .. }| Root { value, op, inputs, is_exact })
    }

    pub fn add_usage(&self, value: ValueId, more: Usage) {
        let all = &mut *self.usage.borrow_mut();
        all.resize(all.len().max(value.0 + 1), Usage::default());
        all[value.0].count += more.count;
        all[value.0].is_pinned |= more.is_pinned;
        all[value.0].is_table |= more.is_table;
    }

    pub fn usage(&self, value: ValueId) -> Usage {
        self.usage.borrow().get(value.0).copied().unwrap_or_default()
    }

    /// The value, if it has one user. Absorbing it then saves its node, where otherwise it would be computed twice.
    pub fn sole(&self, value: ValueId) -> Option<ValueId> {
        (self.usage(value).count <= 1).then_some(value)
    }

    /// Whether `new` may stand for `old`: an operand that broadcasts can make a formula larger than its variable.
    pub fn fits(&self, new: ValueId, old: ValueId) -> bool {
        let (new, old) = (self.ty(new), self.ty(old));
        new.may_equal(&old) && new.shape.iter().zip(&old.shape).all(|(new, old)| new.fixed() == old.fixed())
    }

    /// The builder's, but not for a value of open size, whose broadcasting a rule would drop with it.
    pub fn splat(&self, value: ValueId) -> Option<f64> {
        self.builder.splat(value).filter(|_| self.ty(value).fixed_shape().is_some())
    }

    pub fn is_float(&self, value: ValueId) -> bool {
        self.dtype(value) == DType::F32
    }

    /// The operands of the node that computes `value`, if its operator is `op`.
    pub fn operands<const N: usize>(&self, value: ValueId, op: impl Into<Op>) -> Option<[ValueId; N]> {
        self.producer_if(value, |found| *found == op.into())?.inputs.try_into().ok()
    }

    pub fn unary(&self, value: ValueId, kind: Unary) -> Option<ValueId> {
        self.operands(value, kind).map(|[x]| x)
    }

    /// Tries `matcher` on the operands of a commutative operator, in both orders.
    pub fn either<T>(
        &self,
        value: ValueId,
        kind: Binary,
        matcher: impl Fn(ValueId, ValueId) -> Option<T>,
    ) -> Option<T> {
        let [x, y] = self.operands(value, kind)?;
        matcher(x, y).or_else(|| matcher(y, x))
    }

    /// The variable and the constant operand of a commutative operator, if the constant does not enlarge the result.
    pub fn with_constant(&self, value: ValueId, kind: Binary) -> Option<(ValueId, ValueId)> {
        self.either(value, kind, |x, y| self.tensor(y).filter(|_| self.shape(x) == self.shape(value)).map(|_| (x, y)))
    }

    /// The same for a constant that is one number.
    pub fn with_number(&self, value: ValueId, kind: Binary) -> Option<(ValueId, f64)> {
        self.with_constant(value, kind).and_then(|(x, constant)| Some((x, self.splat(constant)?)))
    }

    /// The value whose square this is.
    pub fn squared(&self, value: ValueId) -> Option<ValueId> {
        self.unary(value, Unary::Square).or_else(|| self.either(value, Binary::Mul, |x, y| (x == y).then_some(x)))
    }

    /// The largest magnitude in a float constant, which is infinite if the constant holds NaN.
    pub fn magnitude(&self, value: ValueId) -> Option<f32> {
        let size = |x: &f32| if x.is_nan() { f32::INFINITY } else { x.abs() };
        Some(self.tensor(value)?.values::<f32>().ok()?.iter().map(size).fold(0.0, f32::max))
    }

    /// The elements of a constant table of `[before, after]` pairs.
    pub fn pairs(&self, value: ValueId) -> Option<Vec<[usize; 2]>> {
        let sizes = self.sizes_in(&self.tensor(value)?)?;
        Some(sizes.as_chunks().0.to_vec())
    }

    pub fn sizes_in(&self, tensor: &Tensor) -> Option<Vec<usize>> {
        tensor.to_i64s().into_iter().map(|size| usize::try_from(size).ok()).collect()
    }

    /// Adds a node under another name than the root's, as a layer keeps its own when it absorbs what follows.
    pub fn op_at(&self, location: Location, op: Op, inputs: &[ValueId]) -> Option<ValueId> {
        let before = self.locate(location);
        let value = self.op(op, inputs).ok();
        self.locate(before);
        value
    }
}

impl Root {
    /// The kind and operands of a binary operator that has no activation.
    pub fn binary(&self) -> Option<(Binary, [ValueId; 2])> {
        let Op::Binary(kind, Activation::None) = self.op else { return None };
        Some((kind, self.inputs[..].try_into().ok()?))
    }
}

pub(super) fn is_unit(dim: &Dim) -> bool {
    *dim == Dim::Fixed(1)
}
