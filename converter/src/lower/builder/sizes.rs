//! Turns dimensions back into run-time values, so that lowerings can treat open and fixed sizes alike.

use xconv_ir::op::Binary;
use xconv_ir::{DType, Dim, Op, OpenDim, PartialInt, Result, Tensor, ValueId, invalid, unsupported};

use super::{Builder, SizeSource, State};

impl State {
    pub(super) fn note_sizes(&mut self, value: ValueId) {
        for (axis, dim) in self.graph[value].ty.shape.iter().enumerate() {
            if let Dim::Open(OpenDim { symbol, factor }) = *dim {
                self.size_sources.entry(symbol).or_insert(SizeSource::Axis { value, axis, factor });
            }
        }
    }
}

impl Builder {
    /// An int32 vector.
    pub fn ints<T: TryInto<i32> + Copy + std::fmt::Debug>(&self, values: &[T]) -> Result<ValueId> {
        let narrow: Option<Vec<i32>> = values.iter().map(|&value| value.try_into().ok()).collect();
        Ok(self.constant(Tensor::vector(narrow.ok_or_else(|| invalid!("{values:?} does not fit in int32"))?)))
    }

    /// An int32 scalar.
    pub fn int<T: TryInto<i32> + Copy + std::fmt::Debug>(&self, value: T) -> Result<ValueId> {
        let narrow = value.try_into().map_err(|_| invalid!("{value:?} does not fit in int32"))?;
        Ok(self.constant(Tensor::scalar::<i32>(narrow)))
    }

    pub fn shape_of(&self, x: ValueId) -> Result<ValueId> {
        self.op(Op::Shape { to: DType::I32 }, &[x])
    }

    /// A size as an int32 scalar. An open one must belong to some value of this graph.
    pub fn size(&self, dim: Dim) -> Result<ValueId> {
        let wanted = match dim {
            Dim::Fixed(size) => return self.int(size),
            Dim::Open(open) => open,
        };
        let source = self.0.borrow().size_sources.get(&wanted.symbol).copied();
        let (mut size, factor) = match source.ok_or_else(|| unsupported!("an open size cannot be computed here"))? {
            SizeSource::Axis { value, axis, factor } => (self.index(self.shape_of(value)?, 0, axis as i64)?, factor),
            SizeSource::Scalar(value) => (value, 1),
        };
        let mut multiple = wanted.factor;
        if multiple.is_multiple_of(factor) {
            multiple /= factor;
        } else {
            size = self.op(Binary::FloorDiv, &[size, self.int(factor)?])?;
        }
        if multiple == 1 { Ok(size) } else { self.mul(size, self.int(multiple)?) }
    }

    /// Sizes as an int32 vector.
    pub fn sizes(&self, dims: &[Dim]) -> Result<ValueId> {
        if let Some(fixed) = dims.iter().map(|dim| dim.fixed()).collect::<Option<Vec<_>>>() {
            return self.ints(&fixed);
        }
        let owner = dims.iter().find_map(|dim| match (dim, &self.0.borrow().size_sources) {
            (Dim::Open(open), sources) => sources.get(&open.symbol).copied(),
            _ => None,
        });
        match owner {
            Some(SizeSource::Axis { value, .. }) if self.shape(value) == dims => self.shape_of(value),
            _ => self.pack(&dims.iter().map(|&dim| self.size(dim)).collect::<Result<Vec<_>>>()?, 0),
        }
    }

    /// The product of sizes, as a dimension that [`Self::size`] can compute.
    pub fn product(&self, dims: &[Dim]) -> Result<Dim> {
        dims.iter().try_fold(Dim::Fixed(1), |product, &dim| match product.is_open() && dim.is_open() {
            true => self.dim_of(self.mul(self.size(product)?, self.size(dim)?)?),
            false => Ok(product.times(dim)),
        })
    }

    /// The dimension whose size is the int32 scalar `size`, which must not be negative.
    pub fn dim_of(&self, size: ValueId) -> Result<Dim> {
        let element = self.elements(size).and_then(|elements| elements.first().copied());
        let dim = element.and_then(PartialInt::to_dim).ok_or_else(|| invalid!("{} is not a size", self.ty(size)))?;
        if let (Some(PartialInt::Unknown), Dim::Open(open)) = (element, dim) {
            let state = &mut *self.0.borrow_mut();
            state.partial.insert(size, vec![PartialInt::Size(open)]);
            state.size_sources.insert(open.symbol, SizeSource::Scalar(size));
        }
        Ok(dim)
    }
}
