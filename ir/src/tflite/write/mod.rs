//! Laying out a model as a file: a flatbuffer that describes it, and then its constants.

mod buffers;
mod lstm;
mod operator;
mod options;
mod subgraph;

pub use lstm::without_state_variables;
pub use subgraph::name_stem;

use std::io::{self, Write};

use flatbuffers::{FlatBufferBuilder, WIPOffset};

use self::buffers::{Buffers, Chunk};
use self::subgraph::SubgraphWriter;
use super::{Builtin, FORMAT_VERSION, Metadata, OperatorUse, RELEASE_ENTRY, oldest_release, schema};
use crate::{Bytes, Graph, Location, Model, Op, Result, Signature, Variable, require, verify_model};

/// A file that is ready to write. It shares the model's constants.
#[derive(Debug, Clone)]
pub struct Encoded {
    header: Vec<u8>,
    chunks: Vec<Chunk>,
    appendix: Vec<u8>,
    operators: Vec<OperatorUse>,
}

impl Encoded {
    /// The size of the file in bytes.
    pub fn size(&self) -> u64 {
        self.chunks.last().map_or(self.header.len() as u64, Chunk::end) + self.appendix.len() as u64
    }

    /// The operators in the file, sorted by name.
    pub fn operators(&self) -> &[OperatorUse] {
        &self.operators
    }

    pub fn write_to(&self, out: &mut impl Write) -> io::Result<()> {
        out.write_all(&self.header)?;
        self.chunks.iter().try_fold(self.header.len() as u64, |position, chunk| chunk.write_after(position, out))?;
        out.write_all(&self.appendix)
    }

    /// Copies the constants, so that the file no longer depends on where they came from.
    pub fn detach(&mut self) {
        self.chunks.iter_mut().for_each(Chunk::detach);
    }

    /// Puts bytes after the end of the file, where a runtime does not look.
    pub fn append(&mut self, bytes: Vec<u8>) {
        self.appendix.extend(bytes);
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.size() as usize);
        self.write_to(&mut bytes).expect("a vector takes every write");
        bytes
    }
}

/// Verifies a model and lays it out. The same model always gives the same bytes.
pub fn encode(model: &Model) -> Result<Encoded> {
    encode_with(model, &[])
}

/// [`encode`], with metadata.
pub fn encode_with(model: &Model, metadata: &[Metadata]) -> Result<Encoded> {
    verify_model(model)?;
    let model = &without_state_variables(model);
    require!(!model.signatures.is_empty(), "the model has no signature");
    let mut writer = Writer::default();
    // Signatures take the first subgraphs, since a runtime that ignores them runs subgraph 0.
    writer.subgraphs.resize(model.signatures.len(), None);
    let initializer = match model.variables[..] {
        [] => None,
        _ => Some(writer.region(&initializer(&model.variables), "initialize")?),
    };
    let signatures = model.signatures.iter().enumerate();
    let signatures = signatures.map(|(index, signature)| writer.signature(index, signature, initializer));
    let signatures = signatures.collect::<Result<Vec<_>>>()?;
    Ok(writer.finish(&signatures, metadata))
}

/// The graph that gives each variable its first value.
fn initializer(variables: &[Variable]) -> Graph {
    let mut graph = Graph::default();
    for Variable { name, initial } in variables {
        let value = graph.add_constant(initial.clone());
        graph.add_node(Op::AssignVariable { name: name.clone() }, &[value], Vec::new(), Location::new(name));
    }
    graph
}

type Builder = FlatBufferBuilder<'static>;

#[derive(Default)]
struct Writer {
    builder: Builder,
    buffers: Buffers,
    /// The file's operator codes, in order of first use.
    codes: Vec<OperatorUse>,
    subgraphs: Vec<Option<WIPOffset<schema::SubGraph<'static>>>>,
}

impl Writer {
    fn signature(
        &mut self,
        index: usize,
        signature: &Signature,
        initializer: Option<i32>,
    ) -> Result<WIPOffset<schema::SignatureDef<'static>>> {
        let mut subgraph = SubgraphWriter::new(self, &signature.graph);
        let inputs = subgraph.name_ports(&signature.graph.inputs, &signature.input_names);
        let outputs = subgraph.name_ports(&signature.graph.outputs, &signature.output_names);
        if let Some(initializer) = initializer {
            subgraph.call_once(initializer);
        }
        self.subgraphs[index] = Some(subgraph.finish(&signature.key)?);
        let signature_key = Some(self.builder.create_shared_string(&signature.key));
        let args = schema::SignatureDefArgs {
            inputs: Some(inputs),
            outputs: Some(outputs),
            signature_key,
            subgraph_index: index as u32,
        };
        Ok(schema::SignatureDef::create(&mut self.builder, &args))
    }

    /// Adds a subgraph, and returns its index.
    fn region(&mut self, graph: &Graph, role: &str) -> Result<i32> {
        let index = self.subgraphs.len();
        self.subgraphs.push(None);
        self.subgraphs[index] = Some(SubgraphWriter::new(self, graph).finish(&format!("{role}_{index}"))?);
        Ok(index as i32)
    }

    /// Counts a use of an operator, and returns the index of its code.
    fn code(&mut self, builtin: Builtin, name: &str, version: i32) -> u32 {
        let is_same = |code: &OperatorUse| code.builtin == builtin && code.name == name && code.version == version;
        let index = self.codes.iter().position(is_same).unwrap_or_else(|| {
            self.codes.push(OperatorUse { builtin, name: name.into(), version, count: 0 });
            self.codes.len() - 1
        });
        self.codes[index].count += 1;
        index as u32
    }

    fn release_metadata(&self) -> Option<Metadata> {
        let text = format!("{:\0<16}", format!("{}.0", oldest_release(&self.codes)?));
        Some(Metadata { name: RELEASE_ENTRY.into(), data: Bytes::new(text) })
    }

    fn metadata(&mut self, entry: &Metadata) -> WIPOffset<schema::Metadata<'static>> {
        let buffer = self.buffers.add(&entry.data);
        let name = Some(self.builder.create_string(&entry.name));
        schema::Metadata::create(&mut self.builder, &schema::MetadataArgs { name, buffer })
    }

    fn finish(mut self, signatures: &[WIPOffset<schema::SignatureDef<'static>>], metadata: &[Metadata]) -> Encoded {
        let release = self.release_metadata();
        let metadata: Vec<_> = release.iter().chain(metadata).map(|entry| self.metadata(entry)).collect();
        let builder = &mut self.builder;
        let code = |&OperatorUse { builtin, ref name, version, .. }: &OperatorUse| {
            let deprecated_builtin_code = builtin.min(Builtin::PLACEHOLDER_FOR_GREATER_OP_CODES).0 as i8;
            let custom_code = (builtin == Builtin::CUSTOM).then(|| builder.create_string(name));
            let args =
                schema::OperatorCodeArgs { deprecated_builtin_code, custom_code, version, builtin_code: builtin };
            schema::OperatorCode::create(builder, &args)
        };
        let codes: Vec<_> = self.codes.iter().map(code).collect();
        let subgraphs: Vec<_> = self.subgraphs.into_iter().flatten().collect();
        let mut args = schema::ModelArgs {
            version: FORMAT_VERSION,
            operator_codes: Some(builder.create_vector(&codes)),
            subgraphs: Some(builder.create_vector(&subgraphs)),
            description: Some(builder.create_string("xconv")),
            buffers: None,
            metadata: Some(builder.create_vector(metadata.as_slice())),
            signature_defs: Some(builder.create_vector(signatures)),
        };
        let (tables, layout) = self.buffers.describe(builder, flatbuffers::FLATBUFFERS_MAX_BUFFER_SIZE as u64);
        args.buffers = Some(builder.create_vector(&tables));
        let root = schema::Model::create(builder, &args);
        schema::finish_model_buffer(builder, root);

        let mut header = builder.finished_data().to_vec();
        let chunks = layout.place(&mut header);
        Encoded { header, chunks, appendix: Vec::new(), operators: OperatorUse::merged(self.codes) }
    }
}
