//! An operand, and the checks that many rules make of one.

use super::MAX_RANK;
use crate::{DType, Dim, Graph, PartialInt, Result, Tensor, Type, ValueId, invalid, require, unsupported};

/// What is known of an operand before a run.
#[derive(Debug, Clone, Copy)]
pub struct Operand<'a> {
    pub ty: &'a Type,
    pub constant: Option<&'a Tensor>,
    /// The elements of a small integer tensor that is not wholly constant.
    pub partial: Option<&'a [PartialInt]>,
}

impl Graph {
    /// The types and constants of some values, as [`infer`](super::infer) takes them.
    pub fn operands(&self, ids: &[ValueId]) -> Vec<Operand<'_>> {
        ids.iter()
            .map(|&id| Operand { ty: &self[id].ty, constant: self[id].constant.as_ref(), partial: None })
            .collect()
    }
}

impl<'a> Operand<'a> {
    pub(super) fn dtype(self) -> DType {
        self.ty.dtype
    }

    pub(super) fn shape(self) -> &'a [Dim] {
        &self.ty.shape
    }

    pub(super) fn rank(self) -> usize {
        self.ty.rank()
    }

    pub(super) fn is_quantized(self) -> bool {
        self.ty.quantization.is_some()
    }

    /// Whether the elements stand for real numbers.
    pub(super) fn is_real(self) -> bool {
        self.dtype().is_float() || self.is_quantized()
    }

    /// The same element type in another shape.
    pub(super) fn shaped(self, shape: Vec<Dim>) -> Type {
        Type::new(self.dtype(), shape)
    }

    pub(super) fn plain_type(self) -> Type {
        self.shaped(self.shape().to_vec())
    }

    pub(super) fn dim(self, axis: usize) -> Result<Dim> {
        self.shape().get(axis).copied().ok_or_else(|| invalid!("{} has no axis {axis}", self.ty))
    }

    /// The shape, which must have rank `N`.
    pub(super) fn dims<const N: usize>(self, role: &str) -> Result<[Dim; N]> {
        self.shape().try_into().map_err(|_| invalid!("the {role} must have rank {N}"))
    }

    /// The last size, and those before it.
    pub(super) fn split_last(self, role: &str) -> Result<(Dim, &'a [Dim])> {
        let (last, leading) = self.shape().split_last().ok_or_else(|| invalid!("the {role} cannot be a scalar"))?;
        Ok((*last, leading))
    }

    pub(super) fn require_dtype(self, dtype: DType, role: &str) -> Result<()> {
        require!(self.dtype() == dtype, "the {role} must be {dtype}");
        Ok(())
    }

    pub(super) fn require_integer(self, role: &str) -> Result<()> {
        require!(self.dtype().is_integer(), "the {role} must be of an integer type");
        Ok(())
    }

    pub(super) fn require_single(self, dtype: DType, role: &str) -> Result<()> {
        require!(self.shape().iter().all(|dim| dim.may_equal(1.into())), "the {role} must be a single value");
        self.require_dtype(dtype, role)
    }

    /// What is known of the elements of an integer operand of the given small shape.
    pub(super) fn ints(self, shape: &[usize], role: &str) -> Result<Vec<PartialInt>> {
        require!(matches!(self.dtype(), DType::I32 | DType::I64), "the {role} must be int32 or int64");
        require!(self.ty.may_equal(&Type::fixed(self.dtype(), shape)), "the {role} must have the shape {shape:?}");
        let count = shape.iter().product();
        let ints = match (self.constant, self.partial) {
            (Some(tensor), _) => tensor.to_i64s().into_iter().map(PartialInt::Known).collect(),
            (None, Some(partial)) => partial.to_vec(),
            (None, None) => vec![PartialInt::Unknown; count],
        };
        require!(ints.len() == count, "the {role} must have {count} elements");
        Ok(ints)
    }

    /// The elements of a vector whose length sets a rank.
    pub(super) fn vector(self, role: &str) -> Result<Vec<PartialInt>> {
        match self.dims(role)? {
            [Dim::Fixed(length)] if length <= MAX_RANK => self.ints(&[length], role),
            [length] => {
                Err(unsupported!("the {role} has {length} elements; ranks must be known, and at most {MAX_RANK}"))
            }
        }
    }

    /// A vector of sizes.
    pub(super) fn sizes(self, role: &str) -> Result<Vec<Dim>> {
        self.vector(role)?.into_iter().map(|int| to_size(int, role)).collect()
    }

    /// A single size.
    pub(super) fn size(self, role: &str) -> Result<Dim> {
        to_size(self.ints(&vec![1; self.rank()], role)?[0], role)
    }

    /// A `[rows, 2]` table of sizes.
    pub(super) fn size_pairs(self, rows: usize, role: &str) -> Result<Vec<[Dim; 2]>> {
        let ints = self.ints(&[rows, 2], role)?;
        ints.chunks_exact(2).map(|pair| Ok([to_size(pair[0], role)?, to_size(pair[1], role)?])).collect()
    }
}

pub(super) fn to_size(int: PartialInt, role: &str) -> Result<Dim> {
    int.to_dim().ok_or_else(|| invalid!("the {role} cannot be negative"))
}

/// A source format may well define the operator for more types than the core graph does.
pub(super) fn require_defined(is_defined: bool, dtype: DType) -> Result<()> {
    if is_defined { Ok(()) } else { Err(unsupported!("not defined for {dtype}")) }
}

pub(super) fn index_type(dtype: DType) -> Result<DType> {
    require!(matches!(dtype, DType::I32 | DType::I64), "the result must be int32 or int64, not {dtype}");
    Ok(dtype)
}

pub(super) fn exactly<'a, const N: usize>(operands: &[Operand<'a>]) -> Result<[Operand<'a>; N]> {
    operands.try_into().map_err(|_| invalid!("expected {N} operands, found {}", operands.len()))
}

/// `N` operands, and an optional last one.
pub(super) type WithOptional<'a, const N: usize> = ([Operand<'a>; N], Option<Operand<'a>>);

pub(super) fn with_optional<'a, const N: usize>(operands: &[Operand<'a>]) -> Result<WithOptional<'a, N>> {
    match operands.split_last() {
        Some((last, required)) if required.len() == N => Ok((exactly(required)?, Some(*last))),
        _ => Ok((exactly(operands)?, None)),
    }
}
