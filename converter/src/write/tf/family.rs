//! Calls to the functions of the template library.

use std::collections::BTreeMap;

use xconv_ir::op::Convolution;
use xconv_ir::{DType, Graph, Node, Op, Quantization, Tensor, Type, invalid};
use xconv_templates::{Function, Instances, Library, Operand, Opset, Output, Pattern};

use super::Program;
use super::body::{Body, Sizes, stored_type};
use super::levels::real_range;
use super::plain::{padding_name, undilated};
use super::scope::Scope;
use crate::read::mlir::{parse_functions, spelling};
use crate::read::source::{self, Attribute, ElementType, Entry, Id, Module, Region};
use crate::{Error, Result};

/// The values of a template's `${call.*}` keys.
type Keys = Vec<(&'static str, String)>;

pub(super) struct Families<'l> {
    library: &'l Library,
    opset: Opset,
    chains: xconv_quant::Families<'l>,
    instances: Instances<'l>,
    functions: BTreeMap<String, Region>,
}

impl<'l> Families<'l> {
    pub fn new(library: &'l Library, opset: Opset) -> Self {
        let chains = xconv_quant::Families::new(library, opset);
        Self { library, opset, chains, instances: Instances::new(library), functions: BTreeMap::new() }
    }

    /// The functions that were called, and those that they call.
    pub fn finish(self) -> BTreeMap<String, Region> {
        self.functions
    }

    /// Calls the function that stands for `node`, if there is one. A `real` result is float32.
    pub fn call(&mut self, scope: &mut Scope<'_>, node: &Node, real: bool) -> Result<Option<Id>> {
        let graph = scope.graph;
        if !node.outputs.first().is_some_and(|&id| is_int8(&graph[id].ty, false)) {
            return Ok(None);
        }
        let output = if real { Output::Float32 } else { Output::Int8 };
        let function = self.chains.function(graph, node, output);
        let fitting = function.and_then(Function::pattern).filter(|pattern| fits(pattern, graph, node));
        let Some((function, pattern)) = function.zip(fitting) else { return Ok(None) };

        // A bias of zeros may have been left out.
        let operands = node.inputs[..pattern.operands.len()].iter().map(|&id| scope.value(id)).collect();
        self.call_with(&scope.body, function, pattern, graph, node, operands).map(Some)
    }

    /// Calls `function` in place of `node`. `arguments` holds the operands, and their scales are added here.
    fn call_with(
        &mut self,
        body: &Body,
        function: &'l Function,
        pattern: &Pattern,
        graph: &Graph,
        node: &Node,
        mut arguments: Vec<Id>,
    ) -> Result<Id> {
        let result = &graph[node.outputs[0]].ty;
        if let Op::Conv3D(conv) = &node.op {
            arguments[1] = undilated(body, arguments[1], conv.dilations)?;
        }
        let scaled_operands = node.inputs.iter().zip(&pattern.operands).filter(|(_, kind)| kind.has_scale());
        for (&id, kind) in scaled_operands {
            let channels = last_size(result).filter(|_| *kind == Operand::PerChannel);
            let scales = &graph[id].ty.quantization;
            arguments.extend(scales.iter().flat_map(|scales| scale_and_zero(body, scales, channels)));
        }
        arguments.extend(result.quantization.iter().flat_map(|scales| scale_and_zero(body, scales, None)));
        let value = self.invoke(body, function, &keys(graph, node, pattern), &arguments, stored_type(result).shape)?;
        // A trained range may stand for an activation, so a float result keeps to it too.
        let range = real_range(result).filter(|_| pattern.output == Output::Float32);
        Ok(range.map_or(value, |[low, high]| body.clamp(value, low, high)))
    }

    /// Calls `quantize_i8` or `dequantize_i8`.
    pub fn convert(&mut self, body: &Body, name: &str, x: Id, quantization: &Quantization) -> Result<Id> {
        let function = self.library.find(name, self.opset);
        let function = function.ok_or_else(|| invalid!("the {} opset has no function @{name}", self.opset))?;
        let [scale, zero] = scale_and_zero(body, quantization, None);
        self.invoke(body, function, &Keys::new(), &[x, scale, zero], Some(body.shape(x)))
    }

    fn invoke(
        &mut self,
        body: &Body,
        function: &'l Function,
        keys: &Keys,
        arguments: &[Id],
        shape: Option<Sizes>,
    ) -> Result<Id> {
        let symbol = self.instances.symbol(function, keys)?;
        for instance in &self.instances.made()[self.functions.len()..] {
            self.functions.extend(parse_functions(&instance.origin.file, instance.origin.line, &instance.text)?);
        }
        let misfit = |cause: String| Error::from(function.origin().error(format!("@{} {cause}", function.name())));
        let callee = self.functions.get(&symbol).ok_or_else(|| misfit("has no body".to_owned()))?;
        let defined = || callee.arguments.iter().chain(callee.nodes.iter().flat_map(|node| &node.results));
        let element = |id: Id| Some(defined().find(|value| value.id == id)?.ty.clone()?.element);
        let (&[result], true) = (&callee.results[..], callee.arguments.len() == arguments.len()) else {
            return Err(misfit(format!("must take {} arguments and give one result", arguments.len())));
        };
        let pass = |(&argument, parameter): (&Id, &source::Definition)| match element(parameter.id) {
            Some(wanted @ (ElementType::Plain(dtype) | ElementType::QuantizedStorage(dtype)))
                if dtype == body.dtype(argument) =>
            {
                Ok(body.viewed(argument, wanted))
            }
            _ => Err(misfit(format!("must take {} as argument {}", body.dtype(argument), parameter.id + 1))),
        };
        let arguments = arguments.iter().zip(&callee.arguments).map(pass).collect::<Result<Vec<_>>>()?;
        let is_real = function.pattern().map_or(function.name() == "dequantize_i8", |p| p.output == Output::Float32);
        let wanted = if is_real { DType::F32 } else { DType::I8 };
        let element = element(result)
            .filter(|element| [ElementType::Plain(wanted), ElementType::QuantizedStorage(wanted)].contains(element))
            .ok_or_else(|| misfit(format!("must give {wanted}")))?;
        let callee = [("callee", Attribute::Function(symbol))];
        Ok(body.one("func.call", &arguments, &callee, source::Type { element, shape }))
    }
}

impl Program {
    /// The call that a program would make to `function` in place of `node`, as a module without inputs. The node's
    /// operands are constants. A function without a pattern is `quantize_i8` or `dequantize_i8`.
    pub fn single_call(library: &Library, function: &Function, graph: &Graph, node: &Node) -> Result<Module> {
        let mut families = Families::new(library, function.opset());
        let body = Body::default();
        let constants = node.inputs.iter().filter_map(|&id| graph[id].constant.clone());
        let mut operands: Vec<Id> = constants.map(|tensor| body.constant(tensor)).collect();
        let result = match function.pattern() {
            Some(pattern) => {
                operands.truncate(pattern.operands.len());
                families.call_with(&body, function, pattern, graph, node, operands)?
            }
            None => {
                let scales = node.inputs.iter().chain(&node.outputs).find_map(|&id| graph[id].ty.quantization.as_ref());
                let scales = scales.ok_or_else(|| invalid!("{} has no scale", node.op.name()))?;
                families.convert(&body, function.name(), operands[0], scales)?
            }
        };
        let entry = Entry {
            key: function.name().to_owned(),
            input_names: Vec::new(),
            output_names: vec!["result".to_owned()],
            output_types: Vec::new(),
            body: body.finish(vec![result]),
        };
        Ok(Module { entries: vec![entry], functions: families.finish(), ..Module::default() })
    }
}

fn last_size(ty: &Type) -> Option<usize> {
    ty.shape.last()?.fixed()
}

pub(super) fn is_int8(ty: &Type, may_be_per_axis: bool) -> bool {
    ty.dtype == DType::I8 && ty.quantization.as_ref().is_some_and(|scales| may_be_per_axis || !scales.is_per_axis())
}

/// Scalars, or vectors with an entry for each of the `channels`.
fn scale_and_zero(body: &Body, quantization: &Quantization, channels: Option<usize>) -> [Id; 2] {
    let shape = channels.as_slice();
    let count = channels.unwrap_or(1);
    let scales = quantization.scales.iter().copied().cycle().take(count).collect();
    let zeros = quantization.zero_points.iter().map(|&zero| zero as i32).cycle().take(count).collect();
    [body.constant(Tensor::new(shape, scales)), body.constant(Tensor::new(shape, zeros))]
}

/// Whether the operands are quantized as the function expects.
fn fits(pattern: &Pattern, graph: &Graph, node: &Node) -> bool {
    let result = &graph[node.outputs[0]].ty;
    let operand_fits = |(&id, kind): (&xconv_ir::ValueId, &Operand)| {
        let ty = &graph[id].ty;
        let is_symmetric = ty.quantization.iter().flat_map(|scales| &scales.zero_points).all(|&zero| zero == 0);
        match kind {
            Operand::Activation => is_int8(ty, false),
            Operand::PerChannel => is_int8(ty, true) && is_symmetric,
            Operand::PerTensor => is_int8(ty, false) && is_symmetric,
            Operand::Shared => is_int8(ty, false) && ty.quantization == result.quantization,
            Operand::Bias => ty.dtype == DType::I32,
            _ => ty.quantization.is_none(),
        }
    };
    node.inputs.iter().zip(&pattern.operands).all(operand_fits)
}

fn keys(graph: &Graph, node: &Node, pattern: &Pattern) -> Keys {
    fn window<const N: usize>(conv: &Convolution<N>, dilations: [usize; N]) -> Keys {
        let list = |values: [usize; N]| values.map(|value| value.to_string()).join(", ");
        let padding = padding_name(conv.padding).to_owned();
        vec![("strides", list(conv.strides)), ("dilations", list(dilations)), ("padding", padding)]
    }
    let operand_depth = |position: usize| last_size(&graph[*node.inputs.get(position)?].ty);
    let depth = operand_depth(0);
    let weights_depth = operand_depth(1);
    let last_axis = graph[node.outputs[0]].ty.rank().checked_sub(1);
    let mut numbers = vec![("channels", last_size(&graph[node.outputs[0]].ty)), ("last_axis", last_axis)];
    let mut keys = match &node.op {
        Op::Conv2D(conv) | Op::TransposeConv2D(conv) => {
            numbers.push(("groups", depth.zip(weights_depth).and_then(|(all, each)| all.checked_div(each))));
            window(conv, conv.dilations)
        }
        Op::DepthwiseConv2D(conv) => {
            numbers.push(("groups", depth));
            window(conv, conv.dilations)
        }
        Op::Conv3D(conv) => window(conv, [1; 3]),
        Op::FullyConnected { .. } => {
            numbers.push(("depth", weights_depth));
            Keys::new()
        }
        Op::BatchMatMul { transpose_x, transpose_y, .. } => {
            vec![("transpose_x", transpose_x.to_string()), ("transpose_y", transpose_y.to_string())]
        }
        &Op::Gather { axis, batch_dims } => {
            numbers.extend([("axis", Some(axis)), ("batch_dims", Some(batch_dims))]);
            vec![("index_type", spelling(&ElementType::Plain(graph[node.inputs[1]].ty.dtype)))]
        }
        _ => Keys::new(),
    };
    let scale_axis = last_axis.filter(|_| pattern.operands.contains(&Operand::PerChannel));
    keys.push(("scale_axis", scale_axis.map_or("-1".into(), |axis| axis.to_string())));
    keys.extend(numbers.into_iter().filter_map(|(key, number)| Some((key, number?.to_string()))));
    keys
}
