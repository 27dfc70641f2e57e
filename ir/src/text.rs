//! The text form of graphs and models, for golden files and debugging. Nothing parses it.

use std::fmt::{self, Debug, Display, Formatter};

use crate::op::{Activation, Blockwise, Convolution, Detection, FedAxes, Pooling, Unary};
use crate::{DType, Graph, Model, Op, Quantization, Tensor, Type, ValueId};

/// Constants with more elements are summarised.
const SHOWN_ELEMENTS: usize = 12;

/// The alternate form, `{:#}`, adds each node's location.
impl Display for Graph {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Printer::new(self, 0).graph(f, &[], &[])
    }
}

/// The alternate form, `{:#}`, adds each node's location.
impl Display for Model {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for variable in &self.variables {
            writeln!(f, "variable {:?}: {} = {}", variable.name, variable.initial.ty(), elements(&variable.initial))?;
        }
        self.signatures.iter().try_for_each(|signature| {
            writeln!(f, "signature {:?}", signature.key)?;
            Printer::new(&signature.graph, 1).graph(f, &signature.input_names, &signature.output_names)
        })
    }
}

/// Numbers values in order of appearance, so that the text does not depend on a graph's history.
struct Printer<'a> {
    graph: &'a Graph,
    depth: usize,
    numbers: Vec<Option<usize>>,
    next: usize,
}

impl<'a> Printer<'a> {
    fn new(graph: &'a Graph, depth: usize) -> Self {
        Self { graph, depth, numbers: vec![None; graph.values.len()], next: 0 }
    }

    fn graph(mut self, f: &mut Formatter<'_>, input_names: &[String], output_names: &[String]) -> fmt::Result {
        let (graph, indent) = (self.graph, "  ".repeat(self.depth));
        let label =
            |names: &[String], index: usize| names.get(index).map_or(String::new(), |name| format!(" {name:?}"));
        for (index, &id) in graph.inputs.iter().enumerate() {
            writeln!(f, "{indent}{} = input{}", self.define(id), label(input_names, index))?;
        }
        for node in &graph.nodes {
            let operands = self.uses(f, &node.inputs)?.join(", ");
            let results: Vec<String> = node.outputs.iter().map(|&id| self.define(id)).collect();
            let equals = if results.is_empty() { "" } else { " = " };
            write!(f, "{indent}{}{equals}{}({operands}){}", results.join(", "), node.op.name(), attributes(&node.op))?;
            if f.alternate() {
                write!(f, " @ {:?}", node.location.as_str())?;
            }
            writeln!(f)?;
            for (role, region) in node.op.region_roles().iter().zip(&node.regions) {
                writeln!(f, "{indent}{role}")?;
                Printer::new(region, self.depth + 1).graph(f, &[], &[])?;
            }
        }
        for (index, name) in self.uses(f, &graph.outputs)?.iter().enumerate() {
            writeln!(f, "{indent}output{} {name}", label(output_names, index))?;
        }
        Ok(())
    }

    fn define(&mut self, id: ValueId) -> String {
        self.numbers[id.0] = Some(self.next);
        self.next += 1;
        format!("%{}: {}", self.next - 1, type_text(&self.graph[id].ty))
    }

    /// The names of operands. Short integer constants stand in place; others get a line at their first use.
    fn uses(&mut self, f: &mut Formatter<'_>, ids: &[ValueId]) -> Result<Vec<String>, fmt::Error> {
        let mut names = Vec::new();
        for &id in ids {
            let value = &self.graph[id];
            if let (Some(tensor), None) = (&value.constant, self.numbers[id.0]) {
                let is_plain = tensor.dtype() == DType::I32 && value.ty.quantization.is_none();
                if is_plain && tensor.shape().len() <= 1 && tensor.len() <= SHOWN_ELEMENTS {
                    names.push(elements(tensor));
                    continue;
                }
                writeln!(f, "{}{} = {}", "  ".repeat(self.depth), self.define(id), elements(tensor))?;
            }
            names.push(self.numbers[id.0].map_or("undefined".into(), |number| format!("%{number}")));
        }
        Ok(names)
    }
}

/// Four significant digits, so that the last bits of a sum do not reach a golden file.
fn number(value: f64) -> String {
    let rounded = format!("{value:.3e}").parse::<f64>().unwrap_or(value);
    format!("{rounded:?}")
}

fn extremes(values: impl Iterator<Item = f64>) -> [f64; 2] {
    values.fold([f64::INFINITY, f64::NEG_INFINITY], |[low, high], value| [low.min(value), high.max(value)])
}

fn elements(tensor: &Tensor) -> String {
    let values = match tensor.values::<crate::Complex>() {
        Ok(pairs) => pairs.iter().flat_map(|pair| [pair.re.into(), pair.im.into()]).collect(),
        Err(_) => tensor.to_f64s(),
    };
    let is_exact = tensor.dtype().is_integer() || tensor.dtype() == DType::Bool;
    let show = |value: f64| if is_exact { value.to_string() } else { number(value) };
    match values[..] {
        [value] if tensor.shape().is_empty() => show(value),
        _ if values.len() <= SHOWN_ELEMENTS => {
            format!("[{}]", values.into_iter().map(show).collect::<Vec<_>>().join(", "))
        }
        _ => {
            let [low, high] = extremes(values.iter().copied()).map(show);
            let magnitude = values.iter().map(|value| value.abs()).sum::<f64>() / values.len() as f64;
            format!("<{low} to {high}, first {}, mean magnitude {}>", show(values[0]), number(magnitude))
        }
    }
}

fn type_text(ty: &Type) -> String {
    ty.quantization.as_ref().map_or(ty.to_string(), |quantization| format!("{ty}{{{quantization}}}"))
}

impl Display for Quantization {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let span = |[low, high]: [String; 2]| if low == high { low } else { format!("{low} to {high}") };
        let scales = span(extremes(self.scales.iter().map(|&scale| scale.into())).map(number));
        let zero_points = span(extremes(self.zero_points.iter().map(|&point| point as f64)).map(|x| x.to_string()));
        if self.is_per_axis() {
            write!(f, "axis {}, ", self.axis)?;
        }
        write!(f, "scale {scales}, zero {zero_points}")
    }
}

fn word(value: impl Debug) -> String {
    format!(" {value:?}").to_lowercase()
}

fn flag(name: &str, is_set: bool) -> String {
    if is_set { format!(" {name}") } else { String::new() }
}

fn fused(activation: Activation) -> String {
    if activation == Activation::None { String::new() } else { word(activation) }
}

fn convolution<const N: usize>(conv: &Convolution<N>) -> String {
    let strides = flag(&format!("strides={:?}", conv.strides), conv.strides != [1; N]);
    let dilations = flag(&format!("dilations={:?}", conv.dilations), conv.dilations != [1; N]);
    word(conv.padding) + &strides + &dilations + &fused(conv.activation)
}

/// The attributes that an operator's name and result types do not already tell.
fn attributes(op: &Op) -> String {
    match op {
        Op::Unary(kind) => flag("approximate", *kind == Unary::GeluTanh),
        Op::LeakyRelu { alpha } => format!(" alpha={alpha}"),
        Op::Binary(_, activation) => fused(*activation),
        Op::FakeQuant(grid) => format!(" {{{}}} levels={}..={}", grid.quantization, grid.lowest, grid.highest),
        Op::Conv2D(conv) | Op::DepthwiseConv2D(conv) | Op::TransposeConv2D(conv) => convolution(conv),
        Op::Conv3D(conv) | Op::TransposeConv3D(conv) => convolution(conv),
        Op::FullyConnected { activation, keep_dims, asymmetric_inputs } => {
            flag("keep_dims", *keep_dims) + &flag("asymmetric", *asymmetric_inputs) + &fused(*activation)
        }
        Op::Blockwise(Blockwise::Dense { activation, keep_dims }) => {
            flag("int4", true) + &flag("keep_dims", *keep_dims) + &fused(*activation)
        }
        Op::Blockwise(Blockwise::Lookup) => flag("int4", true),
        Op::BatchMatMul { transpose_x, transpose_y, asymmetric_inputs } => {
            flag("transpose_x", *transpose_x)
                + &flag("transpose_y", *transpose_y)
                + &flag("asymmetric", *asymmetric_inputs)
        }
        Op::Pool2D(Pooling { padding, window, strides, activation, .. }) => {
            format!("{} window={window:?} strides={strides:?}{}", word(padding), fused(*activation))
        }
        Op::Lstm(lstm) => {
            flag("time_major", lstm.time_major) + &flag(&format!("cell_clip={}", lstm.cell_clip), lstm.cell_clip > 0.0)
        }
        Op::Softmax { beta } => flag(&format!("beta={beta}"), *beta != 1.0),
        Op::LocalResponseNorm { radius, bias, alpha, beta } => {
            format!(" radius={radius} bias={bias} alpha={alpha} beta={beta}")
        }
        Op::Reduce { axes, .. } => format!(" axes={axes:?}"),
        Op::Cumsum { axis, exclusive, reverse } => {
            format!(" axis={axis}{}{}", flag("exclusive", *exclusive), flag("reverse", *reverse))
        }
        Op::Transpose { permutation } => format!(" permutation={permutation:?}"),
        Op::ArgReduce { axis, .. }
        | Op::Concat { axis }
        | Op::Pack { axis }
        | Op::Unpack { axis, .. }
        | Op::Split { axis, .. }
        | Op::SplitSizes { axis, .. }
        | Op::Reverse { axis }
        | Op::OneHot { axis } => format!(" axis={axis}"),
        Op::StridedSlice { begin_mask, end_mask, shrink_mask } => {
            let masks = [("begin", begin_mask), ("end", end_mask), ("shrink", shrink_mask)];
            masks.map(|(name, mask)| flag(&format!("{name}_mask={mask:#b}"), *mask != 0)).concat()
        }
        Op::MirrorPad { symmetric } => flag("symmetric", *symmetric),
        Op::ReverseSequence { sequence_axis, batch_axis } => {
            format!(" sequence_axis={sequence_axis} batch_axis={batch_axis}")
        }
        Op::DepthToSpace { block } | Op::SpaceToDepth { block } => format!(" block={block}"),
        Op::Resize { align_corners, half_pixel_centers, .. } => {
            flag("align_corners", *align_corners) + &flag("half_pixel_centers", *half_pixel_centers)
        }
        Op::Gather { axis, batch_dims } => {
            format!(" axis={axis}{}", flag(&format!("batch_dims={batch_dims}"), *batch_dims > 0))
        }
        Op::Detection(detection) => {
            let Detection { max_detections, classes, score_threshold, iou_threshold, scales, .. } = &**detection;
            let method = match detection.is_regular {
                true => format!("regular per_class={}", detection.detections_per_class),
                false => "fast".into(),
            };
            format!(
                " {method} most={max_detections} classes={classes} score={score_threshold} iou={iou_threshold} \
                 scales={scales:?}"
            )
        }
        Op::Composite(composite) => format!(" {:?}", composite.name),
        Op::FedAxes(FedAxes::Cumsum { exclusive, reverse }) => {
            flag("exclusive", *exclusive) + &flag("reverse", *reverse)
        }
        Op::Random(random) => flag(&format!("seeds={:?}", random.seeds), random.is_seeded()),
        Op::Custom(custom) => format!(" {:?} with {} bytes of options", custom.name, custom.options.len()),
        Op::ReadVariable { name, .. } | Op::AssignVariable { name } => format!(" {name:?}"),
        Op::Compare(..)
        | Op::Select
        | Op::Cast { .. }
        | Op::Bitcast { .. }
        | Op::Quantize { .. }
        | Op::Dequantize
        | Op::LogSoftmax
        | Op::L2Normalize
        | Op::TopK
        | Op::FedAxes(_)
        | Op::SetDiagonal
        | Op::Reshape
        | Op::Slice
        | Op::DynamicUpdateSlice
        | Op::Pad
        | Op::Tile
        | Op::BroadcastTo
        | Op::SpaceToBatch
        | Op::BatchToSpace
        | Op::GatherNd
        | Op::EmbeddingLookup { .. }
        | Op::ScatterNd
        | Op::SegmentReduce(..)
        | Op::Where
        | Op::Unique { .. }
        | Op::Shape { .. }
        | Op::Fill
        | Op::Range
        | Op::Rfft2D
        | Op::NonMaxSuppression { .. }
        | Op::If
        | Op::While => String::new(),
    }
}
