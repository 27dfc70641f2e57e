//! The attributes of source nodes.

use std::collections::BTreeMap;

use xconv_ir::{Bytes, Tensor};

use super::{ElementType, Type};

pub(crate) type Attributes = BTreeMap<String, Attribute>;

#[derive(Debug, Clone)]
pub(crate) enum Attribute {
    Bool(bool),
    Int(i64),
    Float(f64),
    /// A string, or the name of an enumeration's case.
    Text(String),
    /// A string that is not UTF-8, such as a serialized module.
    Binary(Bytes),
    Element(ElementType),
    Type(Type),
    /// `None` for an unknown rank, and for each open size.
    Shape(Option<Vec<Option<usize>>>),
    Elements(Elements),
    /// A name in `Module::functions`.
    Function(String),
    List(Vec<Attribute>),
    Dictionary(Attributes),
    /// Something that was read past, with its description. Only a lowering that needs it fails.
    Opaque(String),
}

/// A constant tensor. A large one may repeat a single value, which is stored once.
#[derive(Debug, Clone)]
pub(crate) struct Elements {
    pub shape: Vec<usize>,
    /// Of `shape`, or a scalar that fills it.
    pub data: Tensor,
}

impl Attribute {
    pub fn integers(values: impl IntoIterator<Item = i64>) -> Self {
        Self::List(values.into_iter().map(Self::Int).collect())
    }

    /// A vector as a list, or a matrix as a list of rows.
    pub fn of_integers(tensor: &Tensor) -> Self {
        let values = tensor.to_i64s();
        match *tensor.shape() {
            [_, columns] if columns > 0 => {
                Self::List(values.chunks(columns).map(|row| Self::integers(row.to_vec())).collect())
            }
            _ => Self::integers(values),
        }
    }
}
