//! Checks that a graph or a model keeps every rule that its users rely on.

use std::collections::BTreeSet;

use crate::shape::{check_size, infer};
use crate::{DType, Dim, Element, Graph, Model, Node, Op, Quantization, Result, Value, ValueId, Variable};
use crate::{invalid, require, unsupported, with_element};

/// How deep regions may nest.
pub const MAX_NESTING: usize = 32;

/// Checks that each value is defined once and before its uses, and that each node keeps its shape rule.
pub fn verify(graph: &Graph) -> Result<()> {
    verify_nested(graph, 0)
}

/// Checks each signature's graph and names, and each use of a variable.
pub fn verify_model(model: &Model) -> Result<()> {
    require_distinct(model.signatures.iter().map(|signature| &signature.key), "signatures")?;
    require_distinct(model.variables.iter().map(|variable| &variable.name), "variables")?;
    model.signatures.iter().try_for_each(|signature| {
        let (graph, inputs, outputs) = (&signature.graph, &signature.input_names, &signature.output_names);
        let is_named = inputs.len() == graph.inputs.len() && outputs.len() == graph.outputs.len();
        require!(is_named, "signature {:?} must name each input and output", signature.key);
        require_distinct(inputs, "inputs")?;
        require_distinct(outputs, "outputs")?;
        verify(graph)?;
        check_variables(graph, &model.variables)
    })
}

fn require_distinct<'a>(names: impl IntoIterator<Item = &'a String>, things: &str) -> Result<()> {
    let mut seen = BTreeSet::new();
    names
        .into_iter()
        .find(|&name| !seen.insert(name))
        .map_or(Ok(()), |name| Err(invalid!("two {things} are named {name:?}")))
}

fn verify_nested(graph: &Graph, depth: usize) -> Result<()> {
    if depth > MAX_NESTING {
        return Err(unsupported!("control flow nests deeper than the limit of {MAX_NESTING}"));
    }
    for (index, value) in graph.values.iter().enumerate() {
        check_value(value).map_err(|error| error.at(format_args!("value {index}")))?;
    }
    let mut defined = Defined(graph.values.iter().map(|value| value.constant.is_some()).collect());
    defined.add(&graph.inputs)?;
    for node in &graph.nodes {
        let mut check = || {
            defined.require(&node.inputs)?;
            defined.add(&node.outputs)?;
            node.regions.iter().try_for_each(|region| verify_nested(region, depth + 1))?;
            check_results(graph, node)
        };
        check().map_err(|error| error.at(&node.location))?;
    }
    defined.require(&graph.outputs)
}

struct Defined(Vec<bool>);

impl Defined {
    fn add(&mut self, ids: &[ValueId]) -> Result<()> {
        for id in ids {
            require!(self.0.get(id.0) == Some(&false), "value {} is defined twice, or has no type", id.0);
            self.0[id.0] = true;
        }
        Ok(())
    }

    fn require(&self, ids: &[ValueId]) -> Result<()> {
        let missing = ids.iter().find(|id| self.0.get(id.0) != Some(&true));
        missing.map_or(Ok(()), |id| Err(invalid!("value {} is used before it is defined", id.0)))
    }
}

fn check_results(graph: &Graph, node: &Node) -> Result<()> {
    let (name, types) = (node.op.name(), infer(&node.op, &graph.operands(&node.inputs), &node.regions)?);
    require!(types.len() == node.outputs.len(), "{name} gives {} results, not {}", types.len(), node.outputs.len());
    for (ty, &id) in types.iter().zip(&node.outputs) {
        let declared = &graph[id].ty;
        require!(ty.may_equal(declared), "{name} gives {ty}, not {declared}");
        require!(declared.quantization.is_some() || !matches!(node.op, Op::Quantize { .. }), "{name} has no scale");
    }
    Ok(())
}

fn check_value(Value { ty, constant }: &Value) -> Result<()> {
    check_size(ty)?;
    if let Some(tensor) = constant {
        require!(tensor.dtype() == ty.dtype && tensor.ty().shape == ty.shape, "a {ty} holds {} data", tensor.ty());
    }
    let Some(quantization) = &ty.quantization else { return Ok(()) };
    require!(matches!(ty.dtype, DType::I8 | DType::U8 | DType::I16 | DType::I32 | DType::I64), "a {ty} is quantized");
    check_scales(quantization, &ty.shape)?;
    let fits = |point: i64| with_element!(ty.dtype, T => Element::to_i64(T::from_i64(point)) == point);
    require!(quantization.zero_points.iter().all(|&point| fits(point)), "a zero point is outside {}", ty.dtype);
    Ok(())
}

pub(crate) fn check_scales(quantization: &Quantization, shape: &[Dim]) -> Result<()> {
    let Quantization { scales, zero_points, axis } = quantization;
    let count = scales.len();
    require!(count > 0 && count == zero_points.len(), "{count} scales for {} zero points", zero_points.len());
    // Converters give a zero scale to a channel whose weights are all zero.
    require!(scales.iter().all(|scale| scale.is_finite() && *scale >= 0.0), "a scale is negative or not finite");
    let fits = count == 1 || shape.get(*axis).is_some_and(|dim| dim.may_equal(count.into()));
    require!(fits, "{count} scales do not match the size of axis {axis}");
    Ok(())
}

fn check_variables(graph: &Graph, variables: &[Variable]) -> Result<()> {
    for node in &graph.nodes {
        node.regions.iter().try_for_each(|region| check_variables(region, variables))?;
        let (name, ty) = match &node.op {
            Op::ReadVariable { name, ty } => (name, ty),
            Op::AssignVariable { name } => (name, &graph[node.inputs[0]].ty),
            _ => continue,
        };
        let variable = variables.iter().find(|variable| variable.name == *name);
        let held = variable.ok_or_else(|| invalid!("{}: no variable is named {name:?}", node.location))?.initial.ty();
        require!(held.may_equal(ty), "{}: the variable {name:?} holds {held}, not {ty}", node.location);
    }
    Ok(())
}
