//! Why a device does not run a node.

use std::fmt;

use xconv_ir::DType;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// It has no such operator.
    Operator,
    /// It has no kernel for data of this type.
    Type(DType),
    Conversion {
        from: DType,
        to: DType,
    },
    /// Only a run tells the size of an operand or a result.
    OpenSize,
    /// An operand or a result has no elements.
    Empty,
    /// An operand or a result has more axes than this.
    ManyAxes(usize),
    /// It is sure to be right only on the four axes of an image.
    FewAxes,
    /// There are more operands than this.
    ManyOperands(usize),
    FusedActivation,
    /// It takes no value as two of its operands.
    Twins,
    /// It takes a first axis of size one only.
    Batch,
    /// Any other limit, as a phrase that follows "it".
    Form(&'static str),
}

impl Fault {
    /// [`Self::Form`], unless the node `is_within` the limit.
    pub(crate) fn unless(is_within: bool, limit: &'static str) -> Option<Self> {
        (!is_within).then_some(Self::Form(limit))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Operator => f.write_str("there is no such operator"),
            Self::Type(dtype) => write!(f, "it has no kernel for {dtype}"),
            Self::Conversion { from, to } => write!(f, "it has no kernel from {from} to {to}"),
            Self::OpenSize => f.write_str("it takes no size that depends on data"),
            Self::Empty => f.write_str("it takes no empty tensor"),
            Self::ManyAxes(most) => write!(f, "it takes at most {most} axes"),
            Self::FewAxes => f.write_str("it needs four axes for these operands"),
            Self::ManyOperands(most) => write!(f, "it takes at most {most} operands"),
            Self::FusedActivation => f.write_str("it takes no fused activation"),
            Self::Twins => f.write_str("it takes no operand twice"),
            Self::Batch => f.write_str("it takes no batch"),
            Self::Form(limit) => write!(f, "it {limit}"),
        }
    }
}
