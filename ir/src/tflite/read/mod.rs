//! Reading a file from any converter into a verified model.

mod axes;
mod blockwise;
mod control;
mod custom;
mod derived;
mod fed;
mod operands;
mod operator;
mod options;
pub mod outline;
mod recurrent;
mod slice;
mod sparse;
mod split;
mod state;
mod steps;
mod subgraph;
mod tensor;

use std::collections::{BTreeMap, HashMap, HashSet};

use flatbuffers::{Follow, Vector, VerifierOptions};

use self::subgraph::SubgraphReader;
use super::{Builtin, FORMAT_VERSION, Metadata, OperatorUse, RELEASE_ENTRY, schema};
use crate::{Bytes, DType, Model, Result, Signature, Tensor, Variable, invalid, require, unsupported, verify_model};

/// Each use of a subgraph becomes a copy, so nested sharing could otherwise fill the memory.
const MAX_SUBGRAPH_USES: usize = 64;
/// The operators of all further copies together. Every norm of a language model may share one small decomposition.
const MAX_FURTHER_OPERATORS: usize = 100_000;

/// Whether the bytes start as a `.tflite` file does.
pub fn is_tflite(bytes: &[u8]) -> bool {
    bytes.get(4..8) == Some(schema::MODEL_IDENTIFIER.as_bytes())
}

/// Reads and verifies a model. Its constants share `bytes`.
///
/// A file without signatures gets one, `serving_default`, keyed by tensor names. As in TFLite, shapes follow from the
/// inputs, and those that the file states for other tensors only fill in what that leaves open.
pub fn read(bytes: Bytes) -> Result<Model> {
    let root = root(&bytes)?;
    if let Some(names) = unsupported_names(root)? {
        return Err(unsupported!("the file uses operators that xconv does not read: {names}"));
    }
    let mut file = File {
        root,
        bytes: &bytes,
        uses: HashMap::new(),
        data: HashMap::new(),
        variables: BTreeMap::new(),
        states: HashMap::new(),
        unstored_bytes: 0,
        further_operators: 0,
    };
    let mut stated: Vec<_> = root.signature_defs().iter().flatten().collect();
    // Metadata, and runtimes that ignore signatures, go by the order of the subgraphs.
    stated.sort_by_key(|signature| signature.subgraph_index());
    let signatures = match stated.len() {
        0 => vec![file.signature(None)?],
        _ => stated.into_iter().map(|signature| file.signature(Some(signature))).collect::<Result<_>>()?,
    };
    let variables = file.variables.into_iter().map(|(name, initial)| Variable { name, initial }).collect();
    let model = Model { signatures, variables };
    verify_model(&model)?;
    Ok(model)
}

/// The operators in a file, sorted by name, whether or not [`read`] takes them.
pub fn operators(bytes: &[u8]) -> Result<Vec<OperatorUse>> {
    count_operators(root(bytes)?)
}

/// The metadata of a file, but for the entry that every writer works out anew.
pub fn metadata(bytes: &Bytes) -> Result<Vec<Metadata>> {
    let root = root(bytes)?;
    let entries = root.metadata().into_iter().flatten().filter(|entry| entry.name() != Some(RELEASE_ENTRY));
    let read = |entry: schema::Metadata<'_>| {
        let name = entry.name().unwrap_or_default().to_owned();
        Ok(Metadata { name, data: tensor::buffer(root, bytes, entry.buffer())? })
    };
    entries.map(read).collect()
}

fn root(bytes: &[u8]) -> Result<schema::Model<'_>> {
    require!(is_tflite(bytes), "not a .tflite file: it lacks the identifier TFL3");
    // Tables may share parts. These limits keep the work of following them in proportion to the file.
    let max_apparent_size = bytes.len().saturating_mul(16);
    let limits = VerifierOptions { max_tables: bytes.len(), max_apparent_size, ..Default::default() };
    let root = schema::root_as_model_with_opts(&limits, bytes).map_err(|cause| {
        invalid!("the .tflite file is cut short or damaged: {}", cause.to_string().lines().next().unwrap_or_default())
    })?;
    require!(
        root.version() == FORMAT_VERSION,
        "the .tflite format is version {}, not {FORMAT_VERSION}",
        root.version()
    );
    Ok(root)
}

fn builtin(code: schema::OperatorCode<'_>) -> Builtin {
    code.builtin_code().max(Builtin(code.deprecated_builtin_code().into()))
}

fn count_operators(root: schema::Model<'_>) -> Result<Vec<OperatorUse>> {
    let unused = |code: schema::OperatorCode<'_>| {
        let builtin = builtin(code);
        let name = match (builtin, code.custom_code()) {
            (Builtin::CUSTOM, Some(name)) => name.into(),
            _ => builtin.variant_name().map_or_else(|| format!("builtin {}", builtin.0), String::from),
        };
        OperatorUse { builtin, name, version: code.version(), count: 0 }
    };
    let mut uses: Vec<OperatorUse> = root.operator_codes().iter().flatten().map(unused).collect();
    for operator in root.subgraphs().iter().flatten().flat_map(|graph| graph.operators()).flatten() {
        let index = operator.opcode_index();
        uses.get_mut(index as usize).ok_or_else(|| invalid!("the file has no operator code {index}"))?.count += 1;
    }
    Ok(OperatorUse::merged(uses))
}

/// Names all the operators that stop a file at once.
fn unsupported_names(root: schema::Model<'_>) -> Result<Option<String>> {
    let mut names = count_operators(root)?;
    names.retain(|operator| !operator::is_read(operator.builtin));
    let mut names: Vec<String> = names.into_iter().map(|operator| operator.name).collect();
    names.dedup();
    Ok((!names.is_empty()).then(|| names.join(", ")))
}

/// An entry of one of the file's lists.
fn entry<'a, T: Follow<'a> + 'a>(list: Option<Vector<'a, T>>, index: impl Into<i64>, what: &str) -> Result<T::Inner> {
    let index = index.into();
    let found = list.zip(usize::try_from(index).ok()).filter(|(list, index)| *index < list.len());
    found.map(|(list, index)| list.get(index)).ok_or_else(|| invalid!("the file has no {what} {index}"))
}

fn ints(list: Option<Vector<'_, i32>>) -> Vec<i32> {
    list.iter().flatten().collect()
}

struct File<'a> {
    root: schema::Model<'a>,
    bytes: &'a Bytes,
    /// How often each subgraph has been read.
    uses: HashMap<i64, usize>,
    further_operators: usize,
    /// Each buffer as a vector, so that one which needs aligning is copied once.
    data: HashMap<(u32, DType), Tensor>,
    variables: BTreeMap<String, Tensor>,
    /// The variable of each state tensor, by its subgraph's position in the file and its own index.
    states: HashMap<(usize, i32), String>,
    /// Those of the states and the sparse tensors so far.
    unstored_bytes: usize,
}

impl<'a> File<'a> {
    fn subgraph(&mut self, index: i64) -> Result<schema::SubGraph<'a>> {
        let uses = self.uses.entry(index).or_default();
        *uses += 1;
        let subgraph = entry(self.root.subgraphs(), index, "subgraph")?;
        if *uses > MAX_SUBGRAPH_USES {
            self.further_operators += 1 + subgraph.operators().map_or(0, |operators| operators.len());
        }
        if self.further_operators > MAX_FURTHER_OPERATORS {
            return Err(unsupported!(
                "subgraph {index} is used over {MAX_SUBGRAPH_USES} times, and such copies pass the limit of \
                 {MAX_FURTHER_OPERATORS} operators"
            ));
        }
        Ok(subgraph)
    }

    fn signature(&mut self, stated: Option<schema::SignatureDef<'a>>) -> Result<Signature> {
        let table = self.subgraph(stated.map_or(0, |signature| signature.subgraph_index().into()))?;
        let ports = |tensors, ports| named_ports(table, &ints(tensors), ports);
        let (inputs, input_names) = ports(table.inputs(), stated.and_then(|signature| signature.inputs()))?;
        let (outputs, output_names) = ports(table.outputs(), stated.and_then(|signature| signature.outputs()))?;
        let mut reader = SubgraphReader::new(self, table, 0);
        for index in inputs {
            let ty = reader.declared(index)?;
            reader.add_input(index, ty);
        }
        reader.read_operators()?;
        let key = stated.and_then(|signature| signature.signature_key()).unwrap_or("serving_default").into();
        Ok(Signature { key, input_names, output_names, graph: reader.finish(&outputs)? })
    }
}

type Ports<'a> = Vector<'a, flatbuffers::ForwardsUOffset<schema::TensorMap<'a>>>;

/// The tensors and keys of a signature's inputs or outputs, in the subgraph's order.
fn named_ports(
    table: schema::SubGraph<'_>,
    tensors: &[i32],
    ports: Option<Ports<'_>>,
) -> Result<(Vec<i32>, Vec<String>)> {
    if let Some(ports) = ports {
        let positions: HashMap<i32, usize> = tensors.iter().copied().zip(0..).collect();
        let port = |port: schema::TensorMap<'_>| {
            (port.tensor_index().cast_signed(), port.name().unwrap_or_default().to_owned())
        };
        let mut ports: Vec<_> = ports.iter().map(port).collect();
        ports.sort_by_key(|(tensor, _)| positions.get(tensor));
        return Ok(ports.into_iter().unzip());
    }
    let mut seen = HashSet::new();
    let name = |(position, &index): (usize, &i32)| {
        let name = entry(table.tensors(), index, "tensor")?.name().unwrap_or_default();
        Ok(if !name.is_empty() && seen.insert(name) { name.to_owned() } else { format!("{name}#{position}") })
    };
    Ok((tensors.to_vec(), tensors.iter().enumerate().map(name).collect::<Result<_>>()?))
}
