//! What is in a model: its signatures, operators, sizes and quantization.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use serde::Serialize;
use xconv_ir::{Bytes, Graph, Model, Op, Type, ValueId, tflite};
use xconv_runtime::Program;

use crate::metadata::{self, Description};
use crate::read::{Attachments, read_tflite, tflite_file};
use crate::target::arena::micro_arena_bytes;
use crate::{Error, Options, Result};

#[derive(Serialize)]
pub(crate) struct Inspection {
    /// Whether the figures are those of the file that the model would become.
    converted: bool,
    bytes: usize,
    operators: Vec<Operator>,
    /// The first release of TFLite that has every operator.
    oldest_runtime: Option<String>,
    /// The arena in which TFLite Micro allocates the file. It is unknown if an operator's needs are.
    micro_arena_bytes: Option<usize>,
    /// The elements of the constants, by type.
    parameters: BTreeMap<&'static str, usize>,
    signatures: Vec<Signature>,
    /// What TFLITE_METADATA tells an app.
    metadata: Option<Description>,
    pub warnings: Vec<String>,
    /// Why xconv cannot read the file's graphs, if it cannot.
    unreadable: Option<String>,
    #[serde(skip)]
    pub model: Model,
}

#[derive(Serialize)]
struct Operator {
    name: String,
    version: i32,
    count: usize,
}

/// The last two figures take each open size as 1.
#[derive(Serialize)]
struct Signature {
    key: String,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    multiply_adds: Option<u64>,
    arena_bytes: Option<usize>,
}

#[derive(Serialize)]
struct Port {
    name: String,
    dtype: &'static str,
    shape: Vec<Option<usize>>,
    scale: Option<f32>,
    zero_point: Option<i64>,
    #[serde(skip)]
    ty: Type,
}

pub(crate) fn inspect(path: &Path, options: &Options) -> Result<Inspection> {
    let file = tflite_file(path)?;
    let converted = file.is_none();
    let (bytes, model) = match file {
        Some(bytes) => (bytes.clone(), read_tflite(bytes, &options.selection()).map(|(model, _)| model)),
        None => crate::convert::convert_in_place(path, options)
            .and_then(|own| Ok((Bytes::new(own.to_bytes()?), Ok(own.model))))?,
    };
    let operators = tflite::operators(&bytes).map_err(|cause| Error::file(path, cause))?;
    let (model, unreadable) = match model {
        Ok(model) => (model, None),
        Err(Error::Graph(xconv_ir::Error::Unsupported(cause))) => (Model::default(), Some(cause)),
        Err(error) => return Err(error.in_file(path)),
    };
    let program = Program::brief(model.clone(), Default::default()).ok();
    let mut constants = BTreeMap::new();
    model.signatures.iter().for_each(|signature| gather_constants(&signature.graph, &mut constants));
    let mut parameters = BTreeMap::new();
    constants.into_values().for_each(|(dtype, count)| *parameters.entry(dtype).or_default() += count);
    let described = Attachments::of(&bytes, &model).and_then(|attachments| Description::of(&attachments));
    Ok(Inspection {
        warnings: Vec::from_iter(described.as_ref().err().map(|cause| format!("{}: {cause}", path.display()))),
        metadata: described.ok().flatten(),
        converted,
        bytes: bytes.len(),
        oldest_runtime: tflite::oldest_release(&operators).map(|release| release.to_string()),
        micro_arena_bytes: micro_arena_bytes(&bytes).map_err(|cause| Error::file(path, cause))?,
        operators: operators
            .into_iter()
            .map(|used| Operator { name: used.name, version: used.version, count: used.count })
            .collect(),
        parameters,
        signatures: model
            .signatures
            .iter()
            .enumerate()
            .map(|(index, own)| describe(own, index, program.as_ref()))
            .collect(),
        unreadable,
        model,
    })
}

/// Constants by their address, since graphs may share them. Sizes and indices are no parameters.
fn gather_constants(graph: &Graph, found: &mut BTreeMap<usize, (&'static str, usize)>) {
    for node in &graph.nodes {
        node.regions.iter().for_each(|region| gather_constants(region, found));
        for value in node.inputs.iter().map(|&id| &graph[id]).filter(|_| !matches!(node.op, Op::Reshape)) {
            if let Some(tensor) =
                value.constant.as_ref().filter(|_| value.ty.dtype.is_float() || value.ty.quantization.is_some())
            {
                found.insert(tensor.bytes().as_ptr().addr(), (tensor.dtype().name(), tensor.len()));
            }
        }
    }
}

fn describe(signature: &xconv_ir::Signature, index: usize, program: Option<&Program>) -> Signature {
    let graph = &signature.graph;
    let port = |(name, &id): (&String, &ValueId)| {
        let ty = graph[id].ty.clone();
        Port {
            name: name.clone(),
            dtype: ty.dtype.name(),
            shape: ty.shape.iter().map(|dim| dim.fixed()).collect(),
            scale: ty.quantization.as_ref().map(|own| own.scales[0]),
            zero_point: ty.quantization.as_ref().map(|own| own.zero_points[0]),
            ty,
        }
    };
    let inputs: Vec<Port> = signature.input_names.iter().zip(&graph.inputs).map(port).collect();
    let shapes: Vec<Vec<usize>> =
        inputs.iter().map(|input| input.shape.iter().map(|size| size.unwrap_or(1)).collect()).collect();
    let arena_bytes = program.and_then(|program| program.arena_bytes(index, &shapes).ok());
    Signature {
        key: signature.key.clone(),
        inputs,
        outputs: signature.output_names.iter().zip(&graph.outputs).map(port).collect(),
        multiply_adds: program
            .filter(|_| arena_bytes.is_some())
            .and_then(|program| program.multiply_adds(index, &shapes).ok()),
        arena_bytes,
    }
}

fn described(metadata::Port { name, kind, normalization, folded, labels }: &metadata::Port) -> String {
    const SHOWN_LABELS: usize = 5;
    let kind = match kind {
        metadata::Kind::Features => "features",
        metadata::Kind::RgbImage => "RGB image",
        metadata::Kind::GreyImage => "grey image",
        metadata::Kind::Boxes => "boxes",
        metadata::Kind::Audio => "audio",
    };
    let mut text = format!("{name}: {kind}");
    if let Some(own) = normalization {
        text += &if *folded { format!(", as raw pixels; the file computes {own}") } else { format!(", as {own}") };
    }
    if !labels.is_empty() {
        let shown: Vec<String> = labels.iter().take(SHOWN_LABELS).map(|label| format!("{label:?}")).collect();
        let more = if labels.len() > SHOWN_LABELS { ", …" } else { "" };
        text += &format!(", {} labels: {}{more}", labels.len(), shown.join(", "));
    }
    text
}

impl fmt::Display for Inspection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use indicatif::{HumanBytes, HumanCount};
        let origin = if self.converted { " once converted" } else { "" };
        writeln!(f, "size{origin}: {}", HumanBytes(self.bytes as u64))?;
        writeln!(
            f,
            "oldest runtime: {}",
            self.oldest_runtime.as_ref().map_or("unknown".into(), |release| format!("TFLite {release}"))
        )?;
        if let Some(bytes) = self.micro_arena_bytes {
            writeln!(f, "arena in TFLite Micro: {} bytes", HumanCount(bytes as u64))?;
        }
        self.parameters
            .iter()
            .try_for_each(|(dtype, &count)| writeln!(f, "parameters: {} {dtype}", HumanCount(count as u64)))?;
        self.unreadable.iter().try_for_each(|cause| writeln!(f, "xconv cannot run it: {cause}"))?;
        for Signature { key, inputs, outputs, multiply_adds, arena_bytes } in &self.signatures {
            writeln!(f, "signature {key}")?;
            for (role, port) in
                inputs.iter().map(|port| ("input ", port)).chain(outputs.iter().map(|port| ("output", port)))
            {
                let scale =
                    port.scale.zip(port.zero_point).map(|(scale, zero)| format!(", scale {scale}, zero point {zero}"));
                writeln!(f, "  {role} {}: {}{}", port.name, port.ty, scale.unwrap_or_default())?;
            }
            if let Some((count, bytes)) = multiply_adds.zip(*arena_bytes) {
                let open = if inputs.iter().any(|input| input.shape.contains(&None)) {
                    ", with 1 for each open size"
                } else {
                    ""
                };
                writeln!(
                    f,
                    "  {} multiply-adds, and {} for xconv's runtime{open}",
                    HumanCount(count),
                    HumanBytes(bytes as u64)
                )?;
            }
        }
        if let Some(Description { inputs, outputs }) = &self.metadata {
            writeln!(f, "metadata")?;
            inputs.iter().try_for_each(|port| writeln!(f, "  input  {}", described(port)))?;
            outputs.iter().try_for_each(|port| writeln!(f, "  output {}", described(port)))?;
        }
        write!(f, "operators")?;
        self.operators
            .iter()
            .try_for_each(|Operator { name, version, count }| write!(f, "\n  {count:>5} {name} v{version}"))
    }
}
