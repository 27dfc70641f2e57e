//! Evaluates a function's body at one call site, beside the reference kernel of the operator that it becomes.

use xconv_ir::{DType, Graph, Tensor};
use xconv_runtime::reference::evaluate;
use xconv_templates::{Function, Library};

use super::site::Site;
use super::tensorflow;
use crate::lower::{Settings, lower};
use crate::read::mlir::state_result_types;
use crate::write::Program;
use crate::{Error, GraphError, Obstacle, Result};

pub(super) enum Verdict {
    Right,
    /// With the cause.
    Wrong(String),
    /// The body may be sound TensorFlow, but xconv cannot evaluate it. With the place and the reason.
    Unknown(String),
}

pub(super) fn try_at(library: &Library, function: &Function, site: &Site) -> Result<Verdict> {
    let mut module = Program::single_call(library, function, &site.graph, site.node())?;
    state_result_types(&mut module);
    let body = match lower(&module, &Settings::default()) {
        Ok((mut model, _)) => model.signatures.remove(0).graph,
        Err(Error::Obstacles(obstacles)) => return Ok(judge_obstacles(obstacles.list())),
        Err(other) => return Ok(Verdict::Wrong(other.to_string())),
    };
    if body.nodes.iter().any(|node| !node.regions.is_empty()) {
        return Ok(Verdict::Unknown(format!("{}: a loop or a branch", function.origin())));
    }
    Ok(match result_of(body) {
        Ok(found) => compare(&found, &result_of(site.graph.clone())?, site),
        Err(GraphError::Unsupported(reason)) => Verdict::Unknown(reason),
        Err(fault) => Verdict::Wrong(fault.to_string()),
    })
}

fn judge_obstacles(obstacles: &[Obstacle]) -> Verdict {
    let is_limitation = |obstacle: &&Obstacle| obstacle.is_limitation && tensorflow::has_operator(&obstacle.operator);
    let describe = |Obstacle { operator, node, reason, .. }: &Obstacle| format!("{node}: {operator}: {reason}");
    match obstacles.iter().find(|obstacle| !is_limitation(obstacle)) {
        Some(fault) => Verdict::Wrong(describe(fault)),
        None => Verdict::Unknown(obstacles.iter().map(describe).collect::<Vec<_>>().join("; ")),
    }
}

/// Runs a graph without inputs on the reference kernels.
fn result_of(mut graph: Graph) -> xconv_ir::Result<Tensor> {
    for node in std::mem::take(&mut graph.nodes) {
        let types: Vec<_> = node.outputs.iter().map(|&id| graph[id].ty.clone()).collect();
        let results = evaluate(&node.op, &graph.operands(&node.inputs), &types);
        for (&id, tensor) in node.outputs.iter().zip(results.map_err(|cause| cause.at(&node.location))?) {
            // A size that depends on data is known by now.
            graph[id].ty.shape = tensor.ty().shape;
            graph[id].constant = Some(tensor);
        }
    }
    graph[graph.outputs[0]].constant.clone().ok_or_else(|| xconv_ir::invalid!("it has no result"))
}

fn compare(found: &Tensor, expected: &Tensor, site: &Site) -> Verdict {
    let operator = &site.operator;
    if found.shape() != expected.shape() {
        return Verdict::Wrong(format!(
            "its result is {:?}, and {operator}'s is {:?}",
            found.shape(),
            expected.shape()
        ));
    }
    let pairs = real_values(found, site).into_iter().zip(real_values(expected, site));
    let distance = |(found, expected): &(f64, f64)| (found - expected).abs() / site.scale;
    // `total_cmp` puts NaN above every distance.
    match pairs.max_by(|a, b| distance(a).total_cmp(&distance(b))) {
        Some(worst @ (found, expected)) if distance(&worst).is_nan() || distance(&worst) > site.tolerance => {
            let levels = distance(&worst);
            Verdict::Wrong(format!(
                "it gives {found:.2} where {operator} gives {expected:.2}, {levels:.1} levels apart"
            ))
        }
        _ => Verdict::Right,
    }
}

/// What a result stands for, whether it ends in int8 or in float32.
fn real_values(result: &Tensor, site: &Site) -> Vec<f64> {
    let values = result.to_f64s();
    match &site.graph[site.graph.outputs[0]].ty.quantization {
        Some(quantization) if result.dtype() != DType::F32 => {
            let zero_point = quantization.zero_points[0] as f64;
            values.iter().map(|level| (level - zero_point) * site.scale).collect()
        }
        _ => values,
    }
}
