//! Rewrites that keep a graph within the types, ranks and forms that its runtime computes rightly.

mod arithmetic;
mod barriers;
mod complex;
mod device;
mod kernels;
mod merging;
mod operands;
mod outputs;
mod ranks;
mod spellings;
mod volumes;

pub(super) use barriers::insert_barriers;
pub(crate) use outputs::separate_outputs;
use xconv_capabilities::{Capabilities, Fault};
use xconv_ir::traits::Role;
use xconv_ir::{DType, Graph, Model, Node, Op, Result, Tensor, ValueId, unsupported};

use crate::lower::builder::{Builder, rebuild};
use crate::{Error, Obstacle, Obstacles};

/// A replacement may need legalizing itself, but each round leaves simpler operators.
const MOST_ROUNDS: usize = 24;
/// The longest spelling, of a power of integers, takes about half as many nodes.
const MOST_GROWTH: usize = 2048;

const ADVICE: &str =
    "Change the types or ranks of these nodes in the source, or cut them off with --inputs or --outputs.";

/// The outputs of other operators that do the node's work, or `None` if the node may stay.
type Step = fn(&Site<'_>) -> Result<Option<Vec<ValueId>>>;

const STEPS: &[Step] = &[
    fold_empty,
    operands::narrow_indices,
    complex::by_parts,
    arithmetic::compose,
    kernels::carry,
    operands::conform,
    spellings::respell,
    volumes::as_planes,
    device::fit,
    ranks::lower,
];

/// One node, with its operands as values of the new graph. It dereferences to that graph's builder.
struct Site<'a> {
    builder: &'a Builder,
    op: &'a Op,
    inputs: &'a [ValueId],
    capabilities: Capabilities,
    /// Why the target would not run the node, or would not run it on its accelerator.
    fault: Option<Fault>,
    integers: Integers,
}

/// Whether the graph will be quantized to integer operators.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Integers {
    Unwanted,
    Preferred,
    Required,
}

impl std::ops::Deref for Site<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        self.builder
    }
}

impl Site<'_> {
    fn stays_float(&self) -> bool {
        self.integers == Integers::Unwanted
    }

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

/// The margins of a `SpaceToBatch`, or the crops of its inverse, as amounts for each of `rank` axes.
fn margin_amounts(margins: &Tensor, rank: usize) -> Vec<[usize; 2]> {
    let sizes: Vec<usize> = margins.to_i64s().into_iter().map(|size| size as usize).collect();
    let mut amounts = [&[[0, 0]], sizes.as_chunks().0].concat();
    amounts.resize(rank, [0, 0]);
    amounts
}

/// The graphs must not be quantized yet.
pub(crate) fn legalize(model: &mut Model, capabilities: Capabilities, integers: Integers) -> crate::Result<()> {
    let mut legalizer = Legalizer { capabilities, integers, obstacles: Vec::new() };
    model.signatures.iter_mut().try_for_each(|signature| legalizer.graph(&mut signature.graph))?;
    if legalizer.obstacles.is_empty() {
        return Ok(());
    }
    Err(Error::Obstacles(Obstacles::new(legalizer.obstacles, ADVICE)))
}

struct Legalizer {
    capabilities: Capabilities,
    integers: Integers,
    obstacles: Vec<Obstacle>,
}

impl Legalizer {
    fn graph(&mut self, graph: &mut Graph) -> Result<()> {
        graph.nodes.iter_mut().flat_map(|node| &mut node.regions).try_for_each(|region| self.graph(region))?;
        let most_nodes = MOST_GROWTH * graph.nodes.len();
        for round in 1.. {
            let mut unsettled = None;
            *graph = rebuild(graph, |builder, node, inputs| match self.replacement(builder, graph, node, inputs) {
                Some(outputs) => {
                    let types: Vec<String> = inputs.iter().map(|&x| builder.ty(x).to_string()).collect();
                    unsettled = Some((node.location.clone(), node.op.name(), types));
                    Ok(outputs)
                }
                None => builder.node(node.op.clone(), inputs, node.regions.clone()),
            })?;
            match unsettled {
                None => break,
                Some((location, name, types)) if round == MOST_ROUNDS || graph.nodes.len() > most_nodes => {
                    return Err(unsupported!("{location}: TFLite's {name} cannot take {}", types.join(", ")));
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    /// What the first step that applies makes of the node. One that fails is noted, and the node stays.
    fn replacement(
        &mut self,
        builder: &Builder,
        graph: &Graph,
        node: &Node,
        inputs: &[ValueId],
    ) -> Option<Vec<ValueId>> {
        let Node { op, location, .. } = node;
        if !op.traits().is_pure {
            return None;
        }
        let Self { capabilities, integers, .. } = *self;
        // Only real numbers are quantized, and so only they can get onto an NPU.
        let is_real = node.operands(Role::Data).any(|id| graph[id].ty.dtype == DType::F32);
        let fault = capabilities.fault(graph, node).or_else(|| capabilities.fallback(graph, node).filter(|_| is_real));
        let site = Site { builder, op, inputs, capabilities, fault, integers };
        let cause = match STEPS.iter().find_map(|step| step(&site).transpose())? {
            Ok(outputs) => return Some(outputs),
            Err(cause) => cause,
        };
        let obstacle = Obstacle::new(op.name(), location, &cause);
        if !self.obstacles.contains(&obstacle) {
            self.obstacles.push(obstacle);
        }
        None
    }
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
