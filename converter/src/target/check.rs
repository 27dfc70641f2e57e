//! The last check: every node of a finished model that its target would not run.

use std::collections::BTreeSet;

use xconv_capabilities::{Fault, Feature};
use xconv_ir::tflite::{OperatorUse, least_version};
use xconv_ir::{Graph, Model, Node, Signature, Type, unsupported};

use super::Target;
use crate::{Error, Obstacle, Obstacles, Result};

const ADVICE: &str = "Change these nodes in the source, cut them off with --inputs or --outputs, or choose another \
    --target or --quantize.";

impl Target {
    /// Refuses a model that the runtime would not run, or would run wrongly.
    pub(crate) fn check(self, model: &Model, operators: &[OperatorUse]) -> Result<()> {
        let mut obstacles = self.obstacles(model);
        for signature in &model.signatures {
            visit(&signature.graph, &mut |graph, node| {
                obstacles.extend(self.0.compiler_fault(graph, node).map(|fault| self.obstacle(node, fault)));
            });
        }
        for operator in operators.iter().filter(|operator| operator.version > 1) {
            obstacles.extend(self.version_obstacles(model, operator));
        }
        // The parts of one source node share its name.
        let mut seen = BTreeSet::new();
        obstacles.retain(|obstacle| seen.insert(obstacle.clone()));
        if obstacles.is_empty() { Ok(()) } else { Err(Error::Obstacles(Obstacles::new(obstacles, ADVICE))) }
    }

    /// The library reports a refusal of the last check as [`Error::Options`], and programs match on that.
    pub(crate) fn library_error(error: Error) -> Error {
        match error {
            Error::Obstacles(obstacles) if obstacles.advises(ADVICE) => Error::Options(format!("{obstacles:#}")),
            other => other,
        }
    }

    /// Legalizing stops a conversion before the last check. Its list gains what that check would have found.
    pub(crate) fn with_other_obstacles(target: Option<Self>, error: Error, model: &Model) -> Error {
        match (target, error) {
            (Some(target), Error::Obstacles(found)) => Error::Obstacles(found.joined(target.obstacles(model))),
            (_, error) => error,
        }
    }

    fn obstacles(self, model: &Model) -> Vec<Obstacle> {
        let mut obstacles = Vec::new();
        for signature in &model.signatures {
            let open: Vec<&String> = open_inputs(signature).filter(|_| !self.0.has(Feature::OpenSizes)).collect();
            let cause = unsupported!("on {self}, an input has no open size; convert the file's source");
            obstacles.extend(open.iter().map(|name| Obstacle::new("input", name, &cause)));
            // With an open input, every node would be listed for it.
            if open.is_empty() {
                visit(&signature.graph, &mut |graph, node| {
                    obstacles.extend(self.0.fault(graph, node).map(|fault| self.obstacle(node, fault)));
                });
            }
        }
        obstacles
    }

    fn obstacle(self, node: &Node, fault: Fault) -> Obstacle {
        Obstacle::new(node.op.name(), &node.location, &unsupported!("on {self}, {fault}"))
    }

    /// The nodes that need this version of an operator, if the target is too old for it.
    fn version_obstacles(self, model: &Model, operator: &OperatorUse) -> Vec<Obstacle> {
        let Some(first) = operator.release().filter(|&first| self.0.precedes(first)) else { return Vec::new() };
        let cause = unsupported!("its version {} needs TFLite {first}", operator.version);
        let mut obstacles = Vec::new();
        for signature in &model.signatures {
            visit(&signature.graph, &mut |graph, node| {
                if node.op.builtin() == operator.builtin && version(graph, node) == Some(operator.version) {
                    obstacles.push(Obstacle::new(&operator.name, &node.location, &cause));
                }
            });
        }
        // Some versions follow from how the file stores an operand.
        if obstacles.is_empty() {
            obstacles.push(Obstacle::new(&operator.name, &model.signatures[0].key, &cause));
        }
        obstacles
    }
}

/// Every node, with those of regions.
pub(super) fn visit(graph: &Graph, visitor: &mut impl FnMut(&Graph, &Node)) {
    for node in &graph.nodes {
        visitor(graph, node);
        node.regions.iter().for_each(|region| visit(region, visitor));
    }
}

fn version(graph: &Graph, node: &Node) -> Option<i32> {
    let inputs: Vec<&Type> = node.inputs.iter().map(|&id| &graph[id].ty).collect();
    Some(least_version(&node.op, &inputs, &graph[*node.outputs.first()?].ty))
}

fn open_inputs(Signature { graph, input_names, .. }: &Signature) -> impl Iterator<Item = &String> {
    let inputs = input_names.iter().zip(&graph.inputs);
    inputs.filter(|&(_, &id)| graph[id].ty.fixed_shape().is_none()).map(|(name, _)| name)
}
