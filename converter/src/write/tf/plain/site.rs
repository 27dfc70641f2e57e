//! What the translation of one operator sees.

use xconv_ir::{DType, Result};

use crate::read::source::{ElementType, Id, Type};
use crate::write::tf::body::{Body, Named};

/// One core operator, with its operands and the types of its results.
pub(super) struct Site<'a> {
    pub body: &'a Body,
    pub operands: &'a [Id],
    pub types: Vec<Type>,
}

impl Site<'_> {
    /// The operator that gives the result.
    pub fn give(&self, op: &str, operands: &[Id], attributes: Named<'_>) -> Id {
        self.body.one(op, operands, attributes, self.types[0].clone())
    }

    /// The operator that gives the result from the core operator's own operands.
    pub fn direct(&self, op: &str, attributes: Named<'_>) -> Id {
        self.give(op, self.operands, attributes)
    }

    /// The operands, with those from `first` on as scalars.
    pub fn scalars_from(&self, first: usize) -> Result<Vec<Id>> {
        let operand = |(index, &id): (usize, &Id)| if index < first { Ok(id) } else { self.body.scalar(id) };
        self.operands.iter().enumerate().map(operand).collect()
    }

    pub fn shape(&self) -> Vec<Option<usize>> {
        self.types[0].shape.clone().unwrap_or_default()
    }

    /// Runs `compute` with the operands in `dtype`, for a TensorFlow kernel that lacks their own type.
    pub fn in_type(&self, dtype: DType, compute: impl FnOnce(&Site<'_>) -> Id) -> Id {
        let (body, own) = (self.body, self.body.dtype(self.operands[0]));
        let operands: Vec<Id> = self.operands.iter().map(|&id| body.cast(id, dtype)).collect();
        let types = vec![Type { element: ElementType::Plain(dtype), ..self.types[0].clone() }];
        body.cast(compute(&Site { body, operands: &operands, types }), own)
    }
}
