//! The source graph: operators by name, as GraphDef, MLIR text, VHLO bytecode and ONNX state them.
//!
//! It holds any operator, so that those without a lowering can be listed together.

mod attribute;
mod implements;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub(crate) use attribute::{Attribute, Attributes, Elements};
pub(crate) use implements::{implementation, reads_only_shapes};
use xconv_ir::{DType, Location, Quantization, Tensor};

#[derive(Debug, Clone, Default)]
pub(crate) struct Module {
    /// The signatures to convert.
    pub entries: Vec<Entry>,
    /// The functions that attributes and calls name.
    pub functions: BTreeMap<String, Region>,
    /// Checkpointed values, by the name that `xconv.variable` nodes give.
    pub variables: BTreeMap<String, Tensor>,
    /// The files that an ONNX model names for its weights.
    pub weight_files: Vec<PathBuf>,
}

/// The names under which `Module::variables` holds the keys and the values of a hash table.
pub(crate) fn table_parts(table: &str) -> [String; 2] {
    ["keys", "values"].map(|part| format!("{table}:{part}"))
}

/// A signature. The names run parallel to the body's arguments and results, in the order that the output keeps.
#[derive(Debug, Clone)]
pub(crate) struct Entry {
    pub key: String,
    pub input_names: Vec<String>,
    pub output_names: Vec<String>,
    /// The declared element type of each result, where the source states it.
    pub output_types: Vec<Option<ElementType>>,
    pub body: Region,
}

/// A value's number, unique within a function or an entry, nested regions included.
pub(crate) type Id = usize;

/// Nodes in an order that honours data and control edges. A nested region may use the values around it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Region {
    pub arguments: Vec<Definition>,
    pub nodes: Vec<Node>,
    pub results: Vec<Id>,
}

#[derive(Debug, Clone)]
pub(crate) struct Definition {
    pub id: Id,
    /// MLIR states every type; a GraphDef states few.
    pub ty: Option<Type>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Node {
    /// `tf.Conv2D`, `hlo.reduce` (StableHLO, VHLO and mhlo alike), `chlo.top_k`, `func.call`.
    pub op: String,
    pub operands: Vec<Id>,
    /// The first result of each node that a control edge comes from. If one is on a dead branch, so is this node.
    pub controls: Vec<Id>,
    /// A GraphDef does not count a node's outputs, so there these reach to the last one in use, and are at least one.
    pub results: Vec<Definition>,
    pub attributes: Attributes,
    pub regions: Vec<Region>,
    pub location: Location,
}

/// The attribute that holds a node's caveat. Like every annotation, it is no business of the node's rule.
const CAVEAT: &str = "xconv.caveat";

impl Node {
    /// A node that has nothing yet but its operator and location.
    pub fn named(op: &str, location: Location) -> Self {
        Self { op: op.to_owned(), location, ..Self::default() }
    }

    /// Notes how a converted model will differ from its source, if this node is part of it.
    pub fn add_caveat(&mut self, caveat: String) {
        self.attributes.insert(CAVEAT.to_owned(), Attribute::Text(caveat));
    }

    pub fn caveat(&self) -> Option<&str> {
        if let Some(Attribute::Text(caveat)) = self.attributes.get(CAVEAT) { Some(caveat) } else { None }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Type {
    pub element: ElementType,
    /// `None` for an unknown rank, and for each open size.
    pub shape: Option<Vec<Option<usize>>>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum ElementType {
    Plain(DType),
    /// TensorFlow's `qint8` and its kin, whose scales are operands.
    QuantizedStorage(DType),
    /// MLIR's `!quant.uniform`, with the range of stored values.
    Uniform {
        storage: DType,
        lowest: i64,
        highest: i64,
        quantization: Quantization,
    },
    /// A type that the core graph lacks, by name: `string`, `resource`, `variant`, `complex128`, `token`, `tuple`.
    Other(String),
}

impl std::fmt::Display for ElementType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Plain(dtype) => dtype.fmt(f),
            Self::QuantizedStorage(storage) | Self::Uniform { storage, .. } => write!(f, "q{storage}"),
            Self::Other(name) => f.write_str(name),
        }
    }
}
