//! How one family of runtimes differs from LiteRT's builtin kernels.

use xconv_ir::traits::Role;
use xconv_ir::{DType, Graph, Node, Op, Type};

use crate::{Fault, Feature, Storage};

pub(crate) const F32: Storage = Storage::Plain(DType::F32);
pub(crate) const I32: Storage = Storage::Plain(DType::I32);
pub(crate) const I64: Storage = Storage::Plain(DType::I64);
pub(crate) const BOOL: Storage = Storage::Plain(DType::Bool);
pub(crate) const Q8: Storage = Storage::Quantized(DType::I8);
pub(crate) const Q16: Storage = Storage::Quantized(DType::I16);

pub(crate) trait Device: Sync {
    /// The name that `--target` takes.
    fn name(&self) -> &'static str;

    fn has(&self, feature: Feature) -> bool;

    /// What the operator's data may be. `None` is whatever LiteRT takes, and an empty list means no such operator.
    fn storages(&self, _op: &Op) -> Option<&'static [Storage]> {
        None
    }

    /// Whether the operator's integer kernel, if it has one, takes operands of these shapes.
    fn takes_levels(&self, _graph: &Graph, _node: &Node) -> bool {
        true
    }

    /// The most axes of any operand or result.
    fn most_axes(&self, _op: &Op) -> Option<usize> {
        None
    }

    /// Why it cannot run a node of an operator that it has, if it cannot.
    fn fault(&self, _graph: &Graph, _node: &Node) -> Option<Fault> {
        None
    }

    /// Why its compiler fails on a node of a finished file, rather than leave it to the CPU.
    fn compiler_fault(&self, _graph: &Graph, _node: &Node) -> Option<Fault> {
        None
    }

    /// Why its accelerator leaves a node to the CPU, even with integer data.
    fn fallback(&self, _graph: &Graph, _node: &Node) -> Option<Fault> {
        None
    }
}

/// The type of the first operand that holds data.
pub(crate) fn data_type<'a>(graph: &'a Graph, node: &Node) -> Option<&'a Type> {
    node.operands(Role::Data).next().map(|id| &graph[id].ty)
}

/// The limits of a device that plans its memory before the first run.
pub(crate) fn shape_fault(graph: &Graph, node: &Node, most_axes: Option<usize>) -> Option<Fault> {
    let mut types = node.inputs.iter().chain(&node.outputs).map(|&id| &graph[id].ty);
    if types.clone().any(|ty| ty.fixed_shape().is_none()) {
        Some(Fault::OpenSize)
    } else if types.clone().any(|ty| ty.element_count() == Some(0)) {
        Some(Fault::Empty)
    } else {
        most_axes.filter(|&most| types.any(|ty| ty.rank() > most)).map(Fault::ManyAxes)
    }
}

pub(crate) fn has_constant_indices(graph: &Graph, node: &Node) -> bool {
    node.operands(Role::Index).all(|id| graph[id].constant.is_some())
}

/// The sizes of a type, with 1 for one that is open.
pub(crate) fn sizes(ty: &Type) -> Vec<usize> {
    ty.shape.iter().map(|size| size.fixed().unwrap_or(1)).collect()
}
