//! The operands and attributes that many of ONNX's operators have.

use xconv_ir::op::Comparison;
use xconv_ir::{DType, Dim, Error, PartialInt, Result, Tensor, ValueId, invalid, require, unsupported};

use crate::lower::builder::Builder;
use crate::lower::walk::{Call, Item, resolve_axis};
use crate::read::onnx::{OPSET, element_type};

/// The most entries of a list of sizes, bounds or paddings.
pub(super) const MOST_ENTRIES: usize = 1 << 16;

pub(super) fn unknown_choice(attribute: &str, value: impl std::fmt::Display) -> Error {
    unsupported!("its attribute {attribute} is {value}, which is not supported")
}

impl Call<'_> {
    pub(super) fn opset(&self) -> Result<i64> {
        self.get(OPSET)
    }

    /// Refuses the versions of the operator that meant something else.
    pub(super) fn require_opset(&self, first: i64) -> Result<()> {
        match self.opset()? {
            opset if opset < first => {
                Err(unsupported!("its form of opset {opset} is not supported; {first} is the first"))
            }
            _ => Ok(()),
        }
    }

    /// An optional operand.
    pub(super) fn given(&self, index: usize) -> Result<Option<ValueId>> {
        self.items.get(index).filter(|item| **item != Item::Token).map(|item| self.value(item)).transpose()
    }

    /// An optional operand, which exporters also leave out by making it empty.
    pub(super) fn nonempty(&self, index: usize) -> Result<Option<ValueId>> {
        Ok(self.given(index)?.filter(|&x| self.ty(x).element_count() != Some(0)))
    }

    /// An optional operand of one element, as a scalar.
    pub(super) fn given_scalar(&self, index: usize) -> Result<Option<ValueId>> {
        self.nonempty(index)?.map(|x| self.reshape(x, &[])).transpose()
    }

    /// An integer attribute that stands for a boolean.
    pub(super) fn is_set(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.get_or(name, i64::from(default))? != 0)
    }

    pub(super) fn axis_or(&self, default: i64, rank: usize) -> Result<usize> {
        resolve_axis(self.get_or("axis", default)?, rank)
    }

    /// An attribute that numbers a type, as the type that it is computed in.
    pub(super) fn numbered_type(&self, name: &str) -> Result<Option<DType>> {
        let code = self.optional::<i64>(name)?.filter(|&code| code != 0);
        code.map(|code| self.lowering.computed_type(&element_type(code))).transpose()
    }

    /// Integers that early versions of an operator take as an attribute, and later ones as an operand.
    pub(super) fn setting(&self, name: &str, index: usize) -> Result<Option<ValueId>> {
        match self.optional::<Vec<i64>>(name)? {
            Some(values) => Ok(Some(self.constant(Tensor::vector(values)))),
            None => self.given(index),
        }
    }

    /// Such a list of distinct axes among `rank`.
    pub(super) fn axes_setting(&self, index: usize, rank: usize) -> Result<Option<Vec<usize>>> {
        let Some(named) = self.setting("axes", index)? else { return Ok(None) };
        let named = match self.ty(named).element_count() {
            Some(0) => Vec::new(),
            _ => self.known_ints(named, "axes")?,
        };
        require!(named.len() <= rank, "it names {} axes among {rank}", named.len());
        let axes = named.iter().map(|&axis| resolve_axis(axis, rank)).collect::<Result<Vec<_>>>()?;
        require!((0..axes.len()).all(|at| !axes[..at].contains(&axes[at])), "its axes {named:?} repeat");
        Ok(Some(axes))
    }

    /// The elements of a vector of sizes or bounds, as int32 scalars. Those beyond int32 are clamped.
    pub(super) fn entries(&self, vector: ValueId) -> Result<Vec<ValueId>> {
        require!(self.dtype(vector).is_integer(), "{} cannot hold sizes or bounds", self.ty(vector));
        let vector = self.with_rank(vector, 1)?;
        let count = self.fixed_size(vector, 0)?;
        require!(self.rank(vector) == 1 && count <= MOST_ENTRIES, "{} is no list of sizes or bounds", self.ty(vector));
        let elements = match self.evaluated(vector) {
            Some(tensor) => tensor.to_i64s().into_iter().map(PartialInt::Known).collect(),
            None => self.elements(vector).unwrap_or_else(|| vec![PartialInt::Unknown; count]),
        };
        let most = i64::from(i32::MAX);
        let at_run_time = |position| {
            let clamped = self.minimum(self.maximum(vector, -most as f64)?, most as f64)?;
            self.index(self.cast(clamped, DType::I32)?, 0, position)
        };
        let entry = |(position, element)| match element {
            PartialInt::Known(number) => self.int(number.clamp(-most, most)),
            PartialInt::Size(size) => self.size(Dim::Open(size)).or_else(|_| at_run_time(position)),
            PartialInt::Unknown => at_run_time(position),
        };
        (0..).zip(elements).map(entry).collect()
    }

    /// A vector of sizes as dimensions.
    pub(super) fn dims_in(&self, vector: ValueId) -> Result<Vec<Dim>> {
        self.entries(vector)?.into_iter().map(|size| self.dim_of(size)).collect()
    }

    /// The shape of an operand that must have `N` axes.
    pub(super) fn dims_of<const N: usize>(&self, x: ValueId) -> Result<[Dim; N]> {
        self.shape(x).try_into().map_err(|_| invalid!("{} must have {N} axes", self.ty(x)))
    }

    /// The number of axes after the batch and the channels.
    pub(super) fn spatial_rank(&self, x: ValueId) -> Result<usize> {
        self.rank(x).checked_sub(2).ok_or_else(|| invalid!("{} has no batch and channels", self.ty(x)))
    }
}

/// The number in a constant scalar.
pub(super) fn known_number(b: &Builder, scalar: ValueId) -> Option<i64> {
    b.tensor(scalar)?.to_i64s().first().copied()
}

/// Applies `work` to `x` with `axis` last, and moves that axis back.
pub(super) fn along_last(
    b: &Builder,
    x: ValueId,
    axis: usize,
    work: impl FnOnce(ValueId) -> Result<ValueId>,
) -> Result<ValueId> {
    let last = b.rank(x).saturating_sub(1);
    b.move_axis(work(b.move_axis(x, axis, last)?)?, last, axis)
}

/// A vector, shaped to broadcast along `axis` of `rank`.
pub(super) fn on_axis(b: &Builder, vector: ValueId, axis: usize, rank: usize) -> Result<ValueId> {
    require!(b.rank(vector) == 1, "{} is no vector", b.ty(vector));
    b.expand_dims(vector, &(1..rank.saturating_sub(axis)).collect::<Vec<_>>())
}

/// Indices as int32, where a negative one has counted back from `size`.
pub(super) fn from_start(b: &Builder, indices: ValueId, size: ValueId) -> Result<ValueId> {
    require!(b.dtype(indices).is_integer(), "{} cannot hold indices", b.ty(indices));
    let indices = b.cast(indices, DType::I32)?;
    if b.evaluated(indices).is_some_and(|known| known.to_i64s().iter().all(|&index| index >= 0)) {
        return Ok(indices);
    }
    b.select(b.binary(Comparison::Less, indices, 0.0)?, b.add(indices, size)?, indices)
}

pub(super) fn clamp(b: &Builder, x: ValueId, low: f64, high: f64) -> Result<ValueId> {
    b.minimum(b.maximum(x, low)?, high)
}

pub(super) fn gather(b: &Builder, x: ValueId, axis: usize, indices: ValueId) -> Result<ValueId> {
    b.op(xconv_ir::Op::Gather { axis, batch_dims: 0 }, &[x, indices])
}

/// `x + bias`, if there is one.
pub(super) fn biased(b: &Builder, x: ValueId, bias: Option<ValueId>) -> Result<ValueId> {
    bias.map_or(Ok(x), |bias| b.add(x, bias))
}
