//! A frame becomes a `tf.While`.
//!
//! Each loop variable is Enter -> Merge -> Switch, from there to an Exit or through the body to a NextIteration, and
//! back to the Merge. Any other Enter brings in a value that stays the same.

use std::collections::{HashMap, HashSet};

use xconv_ir::{Error, Result, unsupported};

use super::{Outlined, definitions, inputs, kind, needed, producers, sorted};
use crate::read::source::{Attribute, Id, Node, Region};

const ROOT: usize = 0;

#[derive(Default)]
struct Frame {
    parent: usize,
    depth: usize,
    nodes: Vec<Node>,
}

fn irregular(node: &Node) -> Error {
    unsupported!("node '{}' breaks the form of a `tf.while_loop`; cut the graph outside its loops", node.location)
}

pub(super) fn recover(region: &mut Region, outlined: &mut Outlined) -> Result<()> {
    if !region.nodes.iter().any(|node| kind(node) == "Enter") {
        return Ok(());
    }
    let mut frames = frames(region)?;
    // A frame comes after its parent, so the innermost loops are replaced first.
    while let Some(frame) = frames.pop_if(|frame| frame.depth > 0) {
        let parent = frame.parent;
        frames[parent].nodes.push(replace(frame, outlined)?);
    }
    region.nodes = sorted(&frames[ROOT].nodes)?;
    Ok(())
}

/// Moves each node to its frame. Enter and Exit belong to the inner one.
fn frames(region: &mut Region) -> Result<Vec<Frame>> {
    let mut frames = vec![Frame::default()];
    let mut by_name = HashMap::new();
    let mut homes: HashMap<Id, usize> = region.arguments.iter().map(|argument| (argument.id, ROOT)).collect();
    for node in std::mem::take(&mut region.nodes) {
        let mut frame = inputs(&node).find_map(|id| homes.get(&id).copied()).unwrap_or(ROOT);
        if inputs(&node).any(|id| homes.get(&id).is_some_and(|&home| home != frame)) {
            return Err(irregular(&node));
        }
        if let ("Enter", Some(Attribute::Text(name))) = (kind(&node), node.attributes.get("frame_name")) {
            frame = *by_name.entry((frame, name.clone())).or_insert_with(|| {
                frames.push(Frame { parent: frame, depth: frames[frame].depth + 1, nodes: Vec::new() });
                frames.len() - 1
            });
        }
        let home = if kind(&node) == "Exit" { frames[frame].parent } else { frame };
        if home != ROOT && node.results.iter().any(|result| region.results.contains(&result.id)) {
            return Err(irregular(&node));
        }
        homes.extend(node.results.iter().map(|result| (result.id, home)));
        frames[frame].nodes.push(node);
    }
    Ok(frames)
}

/// One operand of the `tf.While`.
struct Carried {
    initial: Id,
    /// Its name within the loop.
    argument: Id,
    next: Id,
}

fn replace(frame: Frame, outlined: &mut Outlined) -> Result<Node> {
    let producers = producers(&frame.nodes);
    let source = |node: &Node, operand: usize, wanted: &str| {
        let producer = &frame.nodes[*producers.get(node.operands.get(operand)?)?];
        (kind(producer) == wanted && !producer.operands.is_empty()).then_some(producer)
    };
    let (mut carried, mut controls, mut inner) = (Vec::new(), Vec::new(), Vec::new());
    // The loop variable that each Switch passes on, and the Exit of each loop variable.
    let (mut switched, mut exits) = (HashMap::new(), HashMap::new());
    let mut condition = None;
    for node in &frame.nodes {
        let id = node.results[0].id;
        let next = source(node, 0, "NextIteration").or(source(node, 1, "NextIteration"));
        match (kind(node), &node.operands[..], next) {
            ("Enter", &[initial], _) => {
                controls.extend(&node.controls);
                if matches!(node.attributes.get("is_constant"), Some(Attribute::Bool(true))) {
                    carried.push(Carried { initial, argument: id, next: id });
                }
            }
            ("Merge", [_, _], Some(next)) => {
                let enter = source(node, 0, "Enter").or(source(node, 1, "Enter")).ok_or_else(|| irregular(node))?;
                carried.push(Carried { initial: enter.operands[0], argument: id, next: next.results[0].id });
            }
            ("Switch", &[value, _], _) if source(node, 1, "LoopCond").is_some() => {
                switched.insert(id, value);
                let passed = node.results.get(1).map(|result| result.id);
                inner.extend(passed.map(|passed| identity(node, value, passed, Vec::new())));
            }
            ("Exit", [value], _) => {
                let variable = *switched.get(value).ok_or_else(|| irregular(node))?;
                if exits.insert(variable, id).is_some() {
                    return Err(irregular(node));
                }
            }
            ("LoopCond" | "NextIteration", &[value], _) => {
                if kind(node) == "LoopCond" && condition.replace(node).is_some() {
                    return Err(irregular(node));
                }
                inner.push(identity(node, value, id, node.controls.clone()));
            }
            _ => inner.push(node.clone()),
        }
    }
    let condition = condition.ok_or_else(|| irregular(&frame.nodes[0]))?;
    let arguments: Vec<Id> = carried.iter().map(|value| value.argument).collect();
    check_closed(&mut inner, &arguments)?;
    let mut function = |results: Vec<Id>| {
        let nodes = needed(&inner, results.iter().copied())?;
        let body = Region { arguments: definitions(arguments.iter().copied()), nodes, results };
        outlined.add(&condition.location, body, frame.depth)
    };
    let cond = function(vec![condition.results[0].id])?;
    let body = function(carried.iter().map(|value| value.next).collect())?;
    let results = definitions(arguments.iter().map(|id| exits.remove(id).unwrap_or_else(|| outlined.fresh_id())));
    if results.is_empty() || !exits.is_empty() {
        return Err(irregular(condition));
    }
    Ok(Node {
        op: "tf.While".to_owned(),
        operands: carried.iter().map(|value| value.initial).collect(),
        controls,
        results,
        attributes: [("cond".to_owned(), cond), ("body".to_owned(), body)].into(),
        regions: Vec::new(),
        location: condition.location.clone(),
    })
}

fn identity(like: &Node, from: Id, to: Id, controls: Vec<Id>) -> Node {
    Node { op: "tf.Identity".to_owned(), operands: vec![from], controls, results: definitions([to]), ..like.clone() }
}

/// Checks that the nodes use only each other and the arguments, and drops their control edges from anything else.
fn check_closed(nodes: &mut [Node], arguments: &[Id]) -> Result<()> {
    let defined: HashSet<Id> = producers(nodes).into_keys().chain(arguments.iter().copied()).collect();
    for node in nodes {
        node.controls.retain(|id| defined.contains(id));
        if !node.operands.iter().all(|id| defined.contains(id)) {
            return Err(irregular(node));
        }
    }
    Ok(())
}
