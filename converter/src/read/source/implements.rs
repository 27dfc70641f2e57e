//! Functions that carry `_implements`. Their body may be a mere stand-in for an operator that a converter is to write.

use std::collections::HashSet;

use xconv_ir::Location;
use xconv_ir::op::Detection;

use super::{Attribute, Attributes, Definition, Id, Node, Region};

/// The names under which TensorFlow and its add-ons mark functions that do compute their result.
const REAL: &[&str] = &[
    "LSTMCellSimple",
    "LayerNormalizedLstmCellSimple",
    "addons:DenseImageWarp",
    "addons:MaxUnpooling2D",
    "embedding_lookup",
    "embedding_matmul",
];

/// A function whose body is real too, and whose work one operator can often do.
const PADDED_SUPPRESSION: &str = "non_max_suppression_padded_v2";

/// Operators whose results tell nothing of their operands' elements.
const SHAPE_READERS: &[&str] = &["OnesLike", "Rank", "Shape", "ShapeN", "Size", "ZerosLike"];

/// Whether a TensorFlow operator, named without its dialect, reads nothing but shapes.
pub(crate) fn reads_only_shapes(op: &str) -> bool {
    SHAPE_READERS.contains(&op)
}

/// The body to convert for `function`, which says that it implements `name` with these options.
pub(crate) fn implementation(function: &str, mut body: Region, name: &str, options: Attributes) -> Region {
    if name == Detection::NAME {
        return replaced(function, body, &format!("tf.{name}"), options);
    }
    if name == PADDED_SUPPRESSION {
        let mut outer = replaced(function, body.clone(), "xconv.padded_suppression", Attributes::new());
        outer.nodes[0].regions.push(body);
        return outer;
    }
    if REAL.contains(&name) {
        return body;
    }
    // TensorFlow's converter discards the body of such a function, whatever it holds.
    let is_fused = matches!(options.get("tfl_fusable_op"), Some(Attribute::Bool(true)));
    if is_fused || !computes_its_results(&body) {
        let attributes = [("implements".to_owned(), Attribute::Text(name.to_owned()))].into();
        return replaced(function, body, "xconv.stand_in", attributes);
    }
    if let Some(first) = body.nodes.first_mut() {
        first.add_caveat(format!("a function says that it implements `{name}`, and xconv converts its body instead"));
    }
    body
}

/// A body of one node, from all the arguments to all the results.
fn replaced(function: &str, body: Region, op: &str, attributes: Attributes) -> Region {
    let operands: Vec<Id> = body.arguments.iter().map(|argument| argument.id).collect();
    let first = operands.iter().max().map_or(0, |last| last + 1);
    let results: Vec<Id> = (first..first + body.results.len()).collect();
    let definitions = (first..first + results.len().max(1)).map(|id| Definition { id, ty: None }).collect();
    let node = Node { operands, results: definitions, attributes, ..Node::named(op, Location::new(function)) };
    Region { arguments: body.arguments, nodes: vec![node], results }
}

/// Whether every result depends on the elements of the arguments, and some result is more than one of them.
fn computes_its_results(body: &Region) -> bool {
    let mut dependent: HashSet<Id> = body.arguments.iter().map(|argument| argument.id).collect();
    let mut unchanged = dependent.clone();
    for node in &body.nodes {
        let op = node.op.trim_start_matches("tf.");
        let results = node.results.iter().map(|result| result.id);
        if matches!(op, "Identity" | "IdentityN") && node.operands.iter().all(|id| unchanged.contains(id)) {
            unchanged.extend(results.clone());
        }
        if !reads_only_shapes(op) && node.operands.iter().any(|id| dependent.contains(id)) {
            dependent.extend(results);
        }
    }
    body.results.iter().all(|id| dependent.contains(id)) && !body.results.iter().all(|id| unchanged.contains(id))
}
