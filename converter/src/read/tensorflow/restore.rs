//! Finds each variable's value by following what the model's restore and init operators assign.
//!
//! Checkpoint keys need not resemble variable names, so nothing else tells which value belongs where.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use xconv_ir::{Tensor, require};

use super::checkpoint::Checkpoint;
use super::graph::{Cut, Graph};
use super::library::Library;
use super::proto::MetaGraphDef;
use crate::Result;
use crate::read::source::{Attribute, Elements, Id, Module, Node, Region, table_parts};

/// The most function calls that loading a model may make, and how deep they may nest.
const MAX_CALLS: usize = 1 << 12;
const MAX_DEPTH: usize = 32;
/// The longest range that is written out.
const MAX_COUNTED: u64 = 1 << 24;

/// What a tensor of the restore graph stands for.
#[derive(Clone, Copy)]
enum Traced<'a> {
    Variable(&'a str),
    Strings(&'a [Attribute]),
    /// A checkpoint's key, and the part of its tensor that is meant.
    Saved(&'a str, &'a str),
    Constant(&'a Elements),
    /// A tensor of the first's shape, filled with the second.
    Filled(&'a Elements, &'a Elements),
    /// The start, the limit and the step of a range of integers.
    Counted([i64; 3]),
    Unknown,
}

struct Tracer<'a> {
    functions: &'a BTreeMap<String, Region>,
    assigned: HashMap<&'a str, Traced<'a>>,
    /// The keys and the values of each hash table.
    tables: HashMap<&'a str, [Traced<'a>; 2]>,
    calls: usize,
}

/// Reads the variables that the module uses. One that has no value is left out, and is refused only if it is read.
pub(super) fn variables(
    module: &Module,
    meta: &MetaGraphDef,
    (graph, library): (&Graph, &Library),
    prefix: &Path,
) -> Result<BTreeMap<String, Tensor>> {
    let regions = module.entries.iter().map(|entry| &entry.body).chain(module.functions.values());
    let used: BTreeSet<&str> = regions.flat_map(|region| &region.nodes).filter_map(variable_name).collect();
    let mut values = BTreeMap::new();
    if used.is_empty() {
        return Ok(values);
    }
    // A frozen graph names no loading operator, and leaves it to its user to fill its tables.
    let fillers = (0..graph.nodes.len()).filter(|&node| super::ops::fills_a_table(&graph.nodes[node].op));
    let targets = fillers.chain(loading_ops(meta).filter_map(|name| graph.port(name)).map(|port| port.node)).collect();
    let loading = graph.region(&Cut { targets, ..Cut::default() })?;
    let functions = library.reached_from([&loading].into_iter())?;
    let mut tracer = Tracer { functions: &functions, assigned: HashMap::new(), tables: HashMap::new(), calls: 0 };
    tracer.run(&loading, Vec::new(), 0)?;

    let copying =
        if used.iter().all(|name| tracer.assigned.contains_key(name)) { Region::default() } else { copying(graph)? };
    let copies = copies(&copying);

    let mut checkpoint = None;
    for name in used {
        let assigned = tracer.assigned.get(name).or_else(|| tracer.assigned.get(copies.get(name)?.as_ref()?));
        let parts = tracer.tables.get(name).into_iter().flat_map(|parts| table_parts(name).into_iter().zip(parts));
        for (name, traced) in parts.chain(assigned.map(|traced| (name.to_owned(), traced))) {
            values.extend(traced.tensor(prefix, &mut checkpoint)?.map(|value| (name, value)));
        }
    }
    Ok(values)
}

impl Traced<'_> {
    /// The numbers, if they are known. The checkpoint at `prefix` is opened when it is first needed.
    fn tensor(self, prefix: &Path, checkpoint: &mut Option<Checkpoint>) -> Result<Option<Tensor>> {
        Ok(match self {
            Self::Saved(key, part) => match checkpoint {
                Some(checkpoint) => checkpoint,
                closed => closed.insert(Checkpoint::open(prefix)?),
            }
            .read(key, part)?,
            Self::Constant(elements) => Some(filled(&elements.shape, &elements.data)?),
            Self::Filled(shape, value) => {
                let sizes = filled(&shape.shape, &shape.data)?.to_i64s();
                Some(filled(&sizes.into_iter().map(|size| size as usize).collect::<Vec<_>>(), &value.data)?)
            }
            Self::Counted([start, limit, step @ (1..)]) if limit.abs_diff(start) <= MAX_COUNTED => {
                Some(Tensor::vector((start..limit).step_by(step as usize).collect()))
            }
            _ => None,
        })
    }
}

/// The assignments that start a variable as the value of another.
fn copying(graph: &Graph) -> Result<Region> {
    let reads = |name: &String| graph.port(name).is_some_and(|port| graph.nodes[port.node].op == "ReadVariableOp");
    let is_copy = |&index: &usize| {
        let node = &graph.nodes[index];
        node.op == "AssignVariableOp" && node.input.get(1).is_some_and(reads)
    };
    Ok(graph.region(&Cut { targets: (0..graph.nodes.len()).filter(is_copy).collect(), ..Cut::default() })?)
}

/// For each variable, its copy if it has just one. `tf.saved_model.save` of a Keras 3 model writes the copies to the
/// checkpoint, while the signatures read the originals.
fn copies(copying: &Region) -> HashMap<&str, Option<&str>> {
    let (mut names, mut copies) = (HashMap::new(), HashMap::new());
    for node in &copying.nodes {
        let operands: Vec<Option<&str>> = node.operands.iter().map(|id| names.get(id).copied()).collect();
        match (node.op.as_str(), &operands[..]) {
            ("tf.AssignVariableOp", &[copy, Some(original)]) => {
                copies.entry(original).and_modify(|several| *several = None).or_insert(copy);
            }
            ("tf.ReadVariableOp", &[name]) => names.extend(name.map(|name| (node.results[0].id, name))),
            _ => names.extend(variable_name(node).map(|name| (node.results[0].id, name))),
        }
    }
    copies
}

fn filled(shape: &[usize], data: &Tensor) -> xconv_ir::Result<Tensor> {
    match data.splat() {
        Some(value) if data.shape() != shape => Tensor::filled(data.dtype(), shape, value),
        _ => data.reshaped(shape),
    }
}

/// The nodes that TensorFlow runs when it loads the model, in order.
fn loading_ops(meta: &MetaGraphDef) -> impl Iterator<Item = &String> {
    let collections = ["saved_model_main_op", "legacy_init_op"].into_iter().filter_map(|k| meta.collection_def.get(k));
    let listed = collections.flat_map(|collection| &collection.node_list).flat_map(|list| &list.value);
    let signature = meta.signature_def.get("__saved_model_init_op").into_iter();
    let declared = signature.flat_map(|signature| signature.outputs.values()).map(|info| &info.name);
    meta.saver_def.iter().map(|saver| &saver.restore_op_name).chain(declared).chain(listed)
}

fn variable_name(node: &Node) -> Option<&str> {
    match node.attributes.get("name") {
        Some(Attribute::Text(name)) if node.op == "xconv.variable" => Some(name),
        _ => None,
    }
}

/// A constant lists its last string once, however often it repeats.
fn string_at(strings: &[Attribute], index: usize) -> &str {
    match strings.get(index).or(strings.last()) {
        Some(Attribute::Text(text)) => text,
        _ => "",
    }
}

impl<'a> Tracer<'a> {
    fn run(&mut self, region: &'a Region, arguments: Vec<Traced<'a>>, depth: usize) -> Result<Vec<Traced<'a>>> {
        self.calls += 1;
        require!(depth <= MAX_DEPTH && self.calls <= MAX_CALLS, "the model's restore function calls too many others");
        let mut traced: HashMap<Id, Traced> = region.arguments.iter().map(|a| a.id).zip(arguments).collect();
        let look_up = |traced: &HashMap<Id, Traced<'a>>, ids: &[Id]| -> Vec<Traced<'a>> {
            ids.iter().map(|id| traced.get(id).copied().unwrap_or(Traced::Unknown)).collect()
        };
        for node in &region.nodes {
            let results = self.step(node, look_up(&traced, &node.operands), depth)?;
            traced.extend(node.results.iter().map(|result| result.id).zip(results));
        }
        Ok(look_up(&traced, &region.results))
    }

    fn step(&mut self, node: &'a Node, operands: Vec<Traced<'a>>, depth: usize) -> Result<Vec<Traced<'a>>> {
        if let Some(name) = variable_name(node) {
            return Ok(vec![Traced::Variable(name)]);
        }
        if let Some(Attribute::Function(name)) = node.attributes.get("f") {
            return self.functions.get(name).map_or(Ok(Vec::new()), |body| self.run(body, operands, depth + 1));
        }
        Ok(match (node.op.as_str(), &operands[..]) {
            ("tf.Const", _) => match node.attributes.get("value") {
                Some(Attribute::List(strings)) => vec![Traced::Strings(strings)],
                Some(Attribute::Elements(elements)) => vec![Traced::Constant(elements)],
                _ => Vec::new(),
            },
            ("tf.Fill", [Traced::Constant(shape), Traced::Constant(value)]) => vec![Traced::Filled(shape, value)],
            ("tf.RestoreV2", [_, Traced::Strings(keys), Traced::Strings(parts)]) => {
                (0..node.results.len()).map(|i| Traced::Saved(string_at(keys, i), string_at(parts, i))).collect()
            }
            ("tf.Assign" | "tf.AssignVariableOp", [Traced::Variable(name), value]) => {
                let value = match value {
                    Traced::Variable(other) => self.assigned.get(other).copied().unwrap_or(Traced::Unknown),
                    value => *value,
                };
                // A range has lost its type, which a table states again and a variable does not.
                self.assigned.insert(name, if let Traced::Counted(_) = value { Traced::Unknown } else { value });
                operands
            }
            (op, &[Traced::Variable(name), keys, values])
                if super::ops::fills_a_table(op.trim_start_matches("tf.")) =>
            {
                self.tables.insert(name, [keys, values]);
                Vec::new()
            }
            ("tf.LookupTableInsertV2" | "tf.LookupTableRemoveV2", [Traced::Variable(name), ..]) => {
                self.tables.remove(name);
                Vec::new()
            }
            ("tf.Range", [Traced::Constant(start), Traced::Constant(limit), Traced::Constant(step)]) => {
                let bounds = [start, limit, step].map(|bound| &bound.data);
                let are_integers = bounds.iter().all(|bound| bound.dtype().is_integer() && bound.len() == 1);
                Vec::from_iter(are_integers.then(|| Traced::Counted(bounds.map(|bound| bound.to_i64s()[0]))))
            }
            ("tf.Identity" | "tf.IdentityN" | "tf.ReadVariableOp", _) => operands,
            (op, [Traced::Variable(name), ..]) if super::ops::writes_a_variable(op.trim_start_matches("tf.")) => {
                self.assigned.remove(name);
                Vec::new()
            }
            _ => Vec::new(),
        })
    }
}
