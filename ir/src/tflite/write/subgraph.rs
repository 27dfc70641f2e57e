//! One graph as a subgraph: its tensors, their names, and its list of operators.

use std::collections::HashMap;

use flatbuffers::{ForwardsUOffset, Vector, WIPOffset};

use super::Writer;
use super::options::{self, Attached};
use crate::op::Composite;
use crate::tflite::schema::{self, BuiltinOptions, TensorType};
use crate::tflite::{ABSENT, Builtin, int4};
use crate::{DType, Dim, Graph, Node, Quantization, Result, Tensor, Type, ValueId};

type Table = WIPOffset<schema::QuantizationParameters<'static>>;

/// A longer location keeps its end, which tells the most.
const NAME_LIMIT: usize = 120;

/// What a tensor's name keeps of a location. Of such a name, it is all but the number that makes it unique.
pub fn name_stem(location: &str) -> &str {
    let stem = location
        .rsplit_once('#')
        .filter(|(_, number)| number.parse::<u32>().is_ok())
        .map_or(location, |(stem, _)| stem);
    &stem[stem.ceil_char_boundary(stem.len().saturating_sub(NAME_LIMIT))..]
}

pub(super) struct SubgraphWriter<'a> {
    pub file: &'a mut Writer,
    pub graph: &'a Graph,
    /// For each value, whether it is written in four bits.
    pub is_packed: Vec<bool>,
    tensors: Vec<WIPOffset<schema::Tensor<'static>>>,
    operators: Vec<WIPOffset<schema::Operator<'static>>>,
    /// The tensor of each value that has one so far.
    indices: Vec<Option<i32>>,
    /// Unquantized constants by buffer, type and shape.
    constants: HashMap<(u32, DType, Vec<usize>), i32>,
    /// Vectors of zero points that are all zero, by their length.
    zeros: HashMap<usize, WIPOffset<Vector<'static, i64>>>,
    /// Blockwise weights by their levels and scales.
    blocks: HashMap<[ValueId; 2], i32>,
    handles: HashMap<String, i32>,
    /// How many tensors asked for each name.
    names: HashMap<String, usize>,
}

impl<'a> SubgraphWriter<'a> {
    pub fn new(file: &'a mut Writer, graph: &'a Graph) -> Self {
        Self {
            file,
            graph,
            is_packed: int4::packed_values(graph),
            tensors: Vec::new(),
            operators: Vec::new(),
            indices: vec![None; graph.values.len()],
            constants: HashMap::new(),
            zeros: HashMap::new(),
            blocks: HashMap::new(),
            handles: HashMap::new(),
            names: HashMap::new(),
        }
    }

    /// Makes the tensors of a signature's inputs or outputs, named by their keys.
    pub fn name_ports(
        &mut self,
        ids: &[ValueId],
        keys: &[String],
    ) -> WIPOffset<Vector<'static, ForwardsUOffset<schema::TensorMap<'static>>>> {
        let port = |(&id, key): (&ValueId, &String)| {
            self.names.insert(key.clone(), 1);
            let tensor_index = self.indices[id.0].unwrap_or_else(|| self.define(id, key)) as u32;
            let name = Some(self.file.builder.create_shared_string(key));
            schema::TensorMap::create(&mut self.file.builder, &schema::TensorMapArgs { name, tensor_index })
        };
        let ports: Vec<_> = ids.iter().zip(keys).map(port).collect();
        self.file.builder.create_vector(&ports)
    }

    pub fn call_once(&mut self, subgraph: i32) {
        let options = options::call_once(&mut self.file.builder, subgraph);
        self.operator(Builtin::CALL_ONCE, 1, &[], &[], options);
    }

    pub fn finish(mut self, name: &str) -> Result<WIPOffset<schema::SubGraph<'static>>> {
        let graph = self.graph;
        let inputs = self.values(&graph.inputs, "input");
        graph.nodes.iter().try_for_each(|node| self.node(node).map_err(|error| error.at(&node.location)))?;
        let outputs = self.values(&graph.outputs, "output");
        let builder = &mut self.file.builder;
        let args = schema::SubGraphArgs {
            tensors: Some(builder.create_vector(&self.tensors)),
            inputs: Some(builder.create_vector(&inputs)),
            outputs: Some(builder.create_vector(&outputs)),
            operators: Some(builder.create_vector(&self.operators)),
            name: Some(builder.create_shared_string(name)),
        };
        Ok(schema::SubGraph::create(builder, &args))
    }

    pub fn operator(&mut self, builtin: Builtin, version: i32, inputs: &[i32], outputs: &[i32], options: Attached) {
        let args = self.builtin_args(builtin, version, options);
        self.push_operator(args, inputs, outputs);
    }

    pub fn builtin_args(&mut self, builtin: Builtin, version: i32, options: Attached) -> schema::OperatorArgs<'static> {
        schema::OperatorArgs {
            opcode_index: self.file.code(builtin, builtin.name(), version),
            builtin_options_type: options.map_or(BuiltinOptions::NONE, |(kind, _)| kind),
            builtin_options: options.map(|(_, table)| table),
            ..Default::default()
        }
    }

    pub fn custom(&mut self, name: &str, version: i32, inputs: &[i32], outputs: &[i32], options: &[u8]) {
        let args = schema::OperatorArgs {
            opcode_index: self.file.code(Builtin::CUSTOM, name, version),
            custom_options: Some(self.file.builder.create_vector(options)),
            ..Default::default()
        };
        self.push_operator(args, inputs, outputs);
    }

    pub fn composite(&mut self, composite: &Composite, decomposition: i32, inputs: &[i32], outputs: &[i32]) {
        let builder = &mut self.file.builder;
        let options = schema::StableHLOCompositeOptionsArgs {
            name: Some(builder.create_shared_string(&composite.name)),
            decomposition_subgraph_index: decomposition,
            composite_attributes: Some(builder.create_vector(&composite.attributes)),
            version: composite.version,
        };
        let options = schema::StableHLOCompositeOptions::create(builder, &options);
        let builtin = Builtin::STABLEHLO_COMPOSITE;
        let args = schema::OperatorArgs {
            opcode_index: self.file.code(builtin, builtin.name(), 1),
            builtin_options_2_type: schema::BuiltinOptions2::StableHLOCompositeOptions,
            builtin_options_2: Some(options.as_union_value()),
            ..Default::default()
        };
        self.push_operator(args, inputs, outputs);
    }

    pub fn push_operator(&mut self, mut args: schema::OperatorArgs<'static>, inputs: &[i32], outputs: &[i32]) {
        args.inputs = Some(self.file.builder.create_vector(inputs));
        args.outputs = Some(self.file.builder.create_vector(outputs));
        self.operators.push(schema::Operator::create(&mut self.file.builder, &args));
    }

    pub fn results(&mut self, node: &Node) -> Vec<i32> {
        let stem = name_stem(node.location.as_str());
        self.values(&node.outputs, if stem.is_empty() { node.op.name() } else { stem })
    }

    /// The tensors of values. Those that have none yet get one, named after `stem`.
    pub fn values(&mut self, ids: &[ValueId], stem: &str) -> Vec<i32> {
        let tensor = |&id: &ValueId| match (self.indices[id.0], &self.graph[id].constant) {
            (Some(index), _) => index,
            (None, Some(constant)) if self.graph[id].ty.quantization.is_none() => self.constant(constant),
            (None, _) => {
                let name = self.unique_name(stem);
                self.define(id, &name)
            }
        };
        ids.iter().map(tensor).collect()
    }

    pub fn constant(&mut self, tensor: &Tensor) -> i32 {
        let buffer = self.file.buffers.add(tensor.bytes());
        let key = (buffer, tensor.dtype(), tensor.shape().to_vec());
        self.constants.get(&key).copied().unwrap_or_else(|| {
            let name = self.unique_name("const");
            let index = self.tensor(&name, tensor.dtype().into(), &tensor.ty(), buffer);
            self.constants.insert(key, index);
            index
        })
    }

    /// One int4 tensor for the levels, which names the tensor of their scales. The shape rule has checked both.
    pub fn blockwise(&mut self, levels: ValueId, scales: ValueId) -> i32 {
        if let Some(&index) = self.blocks.get(&[levels, scales]) {
            return index;
        }
        let graph = self.graph;
        let size = |id: ValueId, axis: usize| graph[id].ty.shape[axis].fixed().unwrap_or(1);
        let depth = 2 * size(levels, 1);
        let block_size = (depth / size(scales, 1)) as i32;
        let args = schema::BlockwiseQuantizationArgs {
            scales: self.values(&[scales], "scales")[0],
            zero_points: ABSENT,
            block_size,
        };
        let args = schema::QuantizationParametersArgs {
            details_type: schema::QuantizationDetails::BlockwiseQuantization,
            details: Some(schema::BlockwiseQuantization::create(&mut self.file.builder, &args).as_union_value()),
            ..Default::default()
        };
        let quantization = schema::QuantizationParameters::create(&mut self.file.builder, &args);
        let buffer = graph[levels].constant.as_ref().map_or(0, |tensor| self.file.buffers.add(tensor.bytes()));
        let name = self.unique_name("const");
        let ty = Type::fixed(DType::I8, &[size(levels, 0), depth]);
        let index = self.tensor_with(&name, TensorType::INT4, &ty, buffer, Some(quantization), false);
        self.blocks.insert([levels, scales], index);
        index
    }

    /// The resource tensor of a variable, made at its first use.
    pub fn handle(&mut self, variable: &str) -> i32 {
        if let Some(&index) = self.handles.get(variable) {
            return index;
        }
        let name = self.unique_name(variable);
        let index = self.tensor(&name, TensorType::RESOURCE, &Type::fixed(DType::I32, &[]), 0);
        let options = options::var_handle(&mut self.file.builder, variable);
        self.operator(Builtin::VAR_HANDLE, 1, &[], &[index], options);
        self.handles.insert(variable.into(), index);
        index
    }

    /// Tools that read a file often key its tensors by name.
    fn unique_name(&mut self, stem: &str) -> String {
        let mut name = stem.to_owned();
        while self.names.contains_key(&name) {
            let count = self.names.entry(stem.to_owned()).or_default();
            name = format!("{stem}#{count}");
            *count += 1;
        }
        self.names.insert(name.clone(), 1);
        name
    }

    fn define(&mut self, id: ValueId, name: &str) -> i32 {
        let value = &self.graph[id];
        let (element, buffer) = match &value.constant {
            // LiteRT's Python interface refuses to return an empty tensor that points at a buffer.
            Some(tensor) if tensor.is_empty() && self.graph.outputs.contains(&id) => (value.ty.dtype.into(), 0),
            Some(tensor) if self.is_packed[id.0] => (TensorType::INT4, self.file.buffers.add(&int4::pack(tensor))),
            Some(tensor) => (value.ty.dtype.into(), self.file.buffers.add(tensor.bytes())),
            None => (value.ty.dtype.into(), 0),
        };
        let index = self.tensor(name, element, &value.ty, buffer);
        self.indices[id.0] = Some(index);
        index
    }

    fn tensor(&mut self, name: &str, element: TensorType, ty: &Type, buffer: u32) -> i32 {
        let quantization = ty.quantization.as_ref().map(|parameters| self.quantization(parameters));
        self.tensor_with(name, element, ty, buffer, quantization, false)
    }

    /// A tensor that has no data, and is no operator's result.
    pub fn unfilled(&mut self, stem: &str, ty: &Type, is_variable: bool) -> i32 {
        let name = self.unique_name(stem);
        let quantization = ty.quantization.as_ref().map(|parameters| self.quantization(parameters));
        self.tensor_with(&name, ty.dtype.into(), ty, 0, quantization, is_variable)
    }

    fn quantization(&mut self, parameters: &Quantization) -> Table {
        let Self { file, zeros, .. } = self;
        let Quantization { scales, zero_points, axis } = parameters;
        // A large model's zero points would take twice the space of its scales, so layers of one size share them.
        let zero_point = match zero_points.iter().all(|&point| point == 0) {
            true => *zeros.entry(zero_points.len()).or_insert_with(|| file.builder.create_vector(zero_points)),
            false => file.builder.create_vector(zero_points),
        };
        let args = schema::QuantizationParametersArgs {
            scale: Some(file.builder.create_vector(scales)),
            zero_point: Some(zero_point),
            quantized_dimension: if parameters.is_per_axis() { *axis as i32 } else { 0 },
            ..Default::default()
        };
        schema::QuantizationParameters::create(&mut file.builder, &args)
    }

    fn tensor_with(
        &mut self,
        name: &str,
        element: TensorType,
        ty: &Type,
        buffer: u32,
        quantization: Option<Table>,
        is_variable: bool,
    ) -> i32 {
        let builder = &mut self.file.builder;
        let sizes = |open: i32| ty.shape.iter().map(move |dim| dim.fixed().map_or(open, |size| size as i32));
        let is_open = ty.shape.iter().copied().any(Dim::is_open);
        let args = schema::TensorArgs {
            shape: Some(builder.create_vector_from_iter(sizes(1))),
            shape_signature: is_open.then(|| builder.create_vector_from_iter(sizes(-1))),
            name: Some(builder.create_string(name)),
            quantization,
            type_: element,
            buffer,
            is_variable,
            has_rank: true,
            ..Default::default()
        };
        self.tensors.push(schema::Tensor::create(builder, &args));
        self.tensors.len() as i32 - 1
    }
}
