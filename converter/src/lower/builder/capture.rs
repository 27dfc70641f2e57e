//! Brings values of the graph around a region into the region, with what is known of them.

use xconv_ir::{Graph, Op, OpenDim, PartialInt, Result, ValueId};

use super::{Builder, SizeSource};

impl Builder {
    /// A copy of a value of `outer`, if it is a constant, a trained weight or a fill.
    pub fn copy_of(&self, outer: &Self, value: ValueId) -> Result<Option<ValueId>> {
        if let Some(tensor) = outer.tensor(value) {
            return Ok(Some(self.constant(tensor)));
        }
        let (ty, Some(producer)) = (outer.ty(value), outer.producer(value)) else { return Ok(None) };
        let weights = producer.inputs.first().and_then(|&input| outer.tensor(input));
        match (producer.op, weights, outer.splat(value)) {
            (op @ Op::FakeQuant(_), Some(weights), _) => self.op(op, &[self.constant(weights)]).map(Some),
            (_, _, Some(number)) if ty.dtype.is_float() && ty.fixed_shape().is_some() => {
                self.filled(ty.dtype, &ty.shape, number).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// A new input that will always be given this value of `outer`.
    pub fn input_for(&self, outer: &Self, value: ValueId) -> Result<ValueId> {
        let input = self.add_input(outer.ty(value));
        let Some(elements) = outer.0.borrow().partial.get(&value).cloned() else { return Ok(input) };
        for (position, element) in elements.iter().enumerate() {
            if let PartialInt::Size(OpenDim { symbol, factor: 1 }) = *element {
                let size = match self.rank(input) {
                    0 => input,
                    _ => self.index(self.reshape_fixed(input, &[elements.len()])?, 0, position as i64)?,
                };
                let size = self.cast(size, xconv_ir::DType::I32)?;
                self.0.borrow_mut().size_sources.entry(symbol).or_insert(SizeSource::Scalar(size));
            }
        }
        self.0.borrow_mut().partial.insert(input, elements);
        Ok(input)
    }

    /// As [`Self::finish`], with all the inputs in the given order.
    pub fn finish_region(self, inputs: Vec<ValueId>, outputs: Vec<ValueId>) -> Graph {
        self.0.borrow_mut().graph.inputs = inputs;
        self.finish(outputs)
    }
}
