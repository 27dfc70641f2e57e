//! Rewrites that keep a graph within the types and ranks that TFLite has kernels for.
//!
//! The limits here were found by running every operator in real runtimes, as `.ci/kernels.py` still does.

mod arithmetic;
mod kernels;
mod operands;
mod outputs;
mod ranks;

pub(crate) use outputs::separate_outputs;
use xconv_ir::{Graph, Model, Node, Op, Result, Tensor, ValueId, unsupported};

use crate::lower::builder::{Builder, rebuild};
use crate::{Error, Obstacle, Obstacles, Target};

/// A replacement may need legalizing itself, but each round leaves simpler operators.
const MOST_ROUNDS: usize = 8;

const ADVICE: &str =
    "Change the types or ranks of these nodes in the source, or cut them off with --inputs or --outputs.";

/// The outputs of other operators that do the node's work, or `None` if the node may stay.
type Step = fn(&Site<'_>) -> Result<Option<Vec<ValueId>>>;

const STEPS: &[Step] =
    &[fold_empty, operands::narrow_indices, arithmetic::compose, kernels::carry, operands::conform, ranks::lower];

/// One node, with its operands as values of the new graph. It dereferences to that graph's builder.
struct Site<'a> {
    builder: &'a Builder,
    op: &'a Op,
    inputs: &'a [ValueId],
    /// Whether the runtime may be older than LiteRT, and so take fewer axes.
    is_old: bool,
    /// Whether the graph will run in float.
    stays_float: bool,
}

impl std::ops::Deref for Site<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        self.builder
    }
}

impl Site<'_> {
    /// The same operator on other operands.
    fn again(&self, inputs: &[ValueId]) -> Result<Vec<ValueId>> {
        self.node(self.op.clone(), inputs, Vec::new())
    }

    /// The same with only the first operand changed.
    fn again_on(&self, x: ValueId) -> Result<Vec<ValueId>> {
        self.again(&[&[x], &self.inputs[1..]].concat())
    }
}

fn one(value: Result<ValueId>) -> Result<Option<Vec<ValueId>>> {
    value.map(|value| Some(vec![value]))
}

/// The graphs must not be quantized yet.
pub(crate) fn legalize(model: &mut Model, target: Option<Target>, stays_float: bool) -> crate::Result<()> {
    let (is_old, mut obstacles) = (target.is_some_and(Target::has_low_ranks), Vec::new());
    model
        .signatures
        .iter_mut()
        .try_for_each(|signature| legalize_graph(&mut signature.graph, [is_old, stays_float], &mut obstacles))?;
    if obstacles.is_empty() { Ok(()) } else { Err(Error::Obstacles(Obstacles::new(obstacles, ADVICE))) }
}

fn legalize_graph(graph: &mut Graph, [is_old, stays_float]: [bool; 2], obstacles: &mut Vec<Obstacle>) -> Result<()> {
    let mut regions = graph.nodes.iter_mut().flat_map(|node| &mut node.regions);
    regions.try_for_each(|region| legalize_graph(region, [is_old, stays_float], obstacles))?;
    for round in 1.. {
        let mut changed = None;
        *graph = rebuild(graph, |builder, Node { op, regions, location, .. }, inputs| {
            let site = Site { builder, op, inputs, is_old, stays_float };
            let is_plain = regions.is_empty() && !matches!(op, Op::ReadVariable { .. } | Op::AssignVariable { .. });
            let steps = if is_plain { STEPS } else { &[] };
            match steps.iter().find_map(|step| step(&site).transpose()) {
                Some(Ok(outputs)) => {
                    changed = Some((location.clone(), op.name()));
                    return Ok(outputs);
                }
                Some(Err(cause)) => {
                    let obstacle =
                        Obstacle { operator: op.name().into(), node: location.to_string(), reason: cause.to_string() };
                    if !obstacles.contains(&obstacle) {
                        obstacles.push(obstacle);
                    }
                }
                None => {}
            }
            builder.node(op.clone(), inputs, regions.clone())
        })?;
        match changed {
            None => break,
            Some((location, name)) if round == MOST_ROUNDS => {
                return Err(unsupported!("{location}: TFLite's {name} cannot take these types and ranks"));
            }
            Some(_) => {}
        }
    }
    Ok(())
}

/// Many kernels crash on a tensor without elements, or leave their result unwritten.
fn fold_empty(site: &Site<'_>) -> Result<Option<Vec<ValueId>>> {
    let is_empty = |&x: &ValueId| site.ty(x).element_count() == Some(0);
    let emptied = |x: ValueId| match site.ty(x).fixed_shape().filter(|_| is_empty(&x)) {
        Some(shape) => Ok(site.constant(Tensor::filled(site.dtype(x), &shape, 0.0)?)),
        None => Ok(site.materialized(x)),
    };
    if !site.inputs.iter().any(is_empty) && !site.again(site.inputs)?.iter().all(is_empty) {
        return Ok(None);
    }
    let inputs = site.inputs.iter().map(|&x| emptied(x)).collect::<Result<Vec<_>>>()?;
    let outputs = site.again(&inputs)?.into_iter().map(emptied).collect::<Result<Vec<_>>>()?;
    Ok(outputs.iter().all(|&y| site.tensor(y).is_some()).then_some(outputs))
}
