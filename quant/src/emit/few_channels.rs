//! Speeds up a strided int8 convolution over few channels, such as the first one of a picture.
//!
//! XNNPACK multiplies eight channels at a time, so three use under half of its work. Here the pixels of one stride along
//! a row become the channels of one wider pixel. That is a reshape, and the sums stay exactly as they were.

use xconv_ir::op::{Convolution, Padding};
use xconv_ir::{DType, Dim, Graph, Node, Op, Tensor, Type};

const CHANNELS_AT_ONCE: usize = 8;
/// A smaller layer takes some microseconds, and does not repay an operator more.
const LEAST_MULTIPLY_ADDS: usize = 1 << 18;
/// The new layer may take this share of the old one's work at most.
const MOST_WORK: f32 = 0.8;

/// How a filter's columns lie among the wide pixels.
struct Folding {
    layer: Convolution<2>,
    /// The zero columns before the filter's own.
    lead: usize,
    /// In wide pixels.
    width: usize,
}

pub(super) fn fold_rows(graph: &mut Graph) {
    for node in std::mem::take(&mut graph.nodes) {
        let folded = Folding::of(graph, &node).and_then(|folding| folding.write(graph, &node));
        graph.nodes.push(folded.unwrap_or(node));
    }
}

impl Folding {
    fn of(graph: &Graph, node: &Node) -> Option<Self> {
        let Op::Conv2D(layer @ Convolution { strides: [_, stride @ (2..)], dilations: [_, 1], .. }) = node.op else {
            return None;
        };
        let x = &graph[node.inputs[0]].ty;
        let [_, Dim::Fixed(rows), Dim::Fixed(columns), Dim::Fixed(channels)] = x.shape[..] else { return None };
        let [filters, height, width, depth] = graph[node.inputs[1]].ty.fixed_shape()?[..] else { return None };
        let places = rows / layer.strides[0] * (columns / stride);
        let is_large = places.saturating_mul(filters * height * width * depth) >= LEAST_MULTIPLY_ADDS;
        if x.dtype != DType::I8 || depth != channels || !columns.is_multiple_of(stride) || !is_large {
            return None;
        }
        let folding = Self::aligned(layer, width, layer.padding.amounts(columns, width, stride)[0]);
        let work = |width: usize, channels: usize| (width * channels.next_multiple_of(CHANNELS_AT_ONCE)) as f32;
        (work(folding.width, stride * channels) <= MOST_WORK * work(width, channels)).then_some(folding)
    }

    /// The narrowest filter of wide pixels that holds one of `width` columns, which starts `before` the picture.
    fn aligned(layer: Convolution<2>, width: usize, before: usize) -> Self {
        let stride = layer.strides[1];
        let mut wide_before = before.div_ceil(stride);
        let mut wide_after = (width - before).div_ceil(stride) - 1;
        if layer.padding == Padding::Same {
            // It pads as much after the picture as before it, or one more.
            wide_after = wide_after.max(wide_before);
            wide_before = wide_before.max(wide_after.saturating_sub(1));
        }
        Self { layer, lead: wide_before * stride - before, width: wide_before + 1 + wide_after }
    }

    /// Adds the reshape, and returns the new layer.
    fn write(&self, graph: &mut Graph, node: &Node) -> Option<Node> {
        let stride = self.layer.strides[1];
        let filter = self.filter(graph[node.inputs[1]].constant.as_ref()?)?;
        let filter = graph.add_constant(filter);
        graph[filter].ty.quantization = graph[node.inputs[1]].ty.quantization.clone();

        let ty = graph[node.inputs[0]].ty.clone();
        let sizes = [ty.shape[1].fixed()?, ty.shape[2].fixed()? / stride, ty.shape[3].fixed()? * stride];
        let batch = ty.shape[0].fixed().map_or(-1, |size| size as i32);
        let shape = graph.add_constant(Tensor::vector([&[batch][..], &sizes.map(|size| size as i32)].concat()));
        let wide = Type { shape: [&ty.shape[..1], &sizes.map(Dim::Fixed)].concat(), ..ty };
        let x = graph.add_node(Op::Reshape, &[node.inputs[0], shape], vec![wide], node.location.clone())[0];

        let op = Op::Conv2D(Convolution { strides: [self.layer.strides[0], 1], ..self.layer });
        Some(Node { op, inputs: [&[x, filter], &node.inputs[2..]].concat(), ..node.clone() })
    }

    fn filter(&self, narrow: &Tensor) -> Option<Tensor> {
        let &[filters, height, width, channels] = narrow.shape() else { return None };
        let shape = [filters, height, self.width, channels * self.layer.strides[1]];
        let mut levels = vec![0i8; shape.iter().product()];
        for (row, own) in levels.chunks_mut(shape[2] * shape[3]).zip(narrow.values().ok()?.chunks(width * channels)) {
            row[self.lead * channels..][..own.len()].copy_from_slice(own);
        }
        Some(Tensor::new(&shape, levels))
    }
}
