//! One operator as a node: its attributes from options and constant operands, and its operands in the core's order.

use super::derived;
use super::subgraph::{Operator, SubgraphReader, axis_of, single};
use crate::op::{Binary, Convolution, Extreme, Interpolation, PoolKind, Pooling, Reduction, Unary};
use crate::tflite::ABSENT;
use crate::tflite::builtin::{to_binary, to_comparison, to_reduction, to_unary};
use crate::tflite::schema::{self, Builtin};
use crate::{DType, Op, Quantization, Result, Tensor, ValueId, invalid, require, unsupported};

/// How a builtin is read.
enum Rule {
    /// It is one core operator, which has no attributes.
    Plain(Op),
    /// It is one core operator, with the attributes that the function finds.
    Attributed(fn(&mut SubgraphReader<'_, '_>, &Operator<'_>) -> Result<Op>),
    /// The function adds the nodes and binds the results.
    Whole(fn(&mut SubgraphReader<'_, '_>, &Operator<'_>) -> Result<()>),
}

pub(super) fn is_read(builtin: Builtin) -> bool {
    derived::rule(builtin).is_some() || rule(builtin).is_some()
}

fn rule(builtin: Builtin) -> Option<Rule> {
    use Builtin as B;
    use Rule::{Attributed, Plain, Whole};
    Some(match builtin {
        B::SELECT_V2 => Plain(Op::Select),
        B::DEQUANTIZE => Plain(Op::Dequantize),
        B::LOG_SOFTMAX => Plain(Op::LogSoftmax),
        B::TOPK_V2 => Plain(Op::TopK),
        B::SLICE => Plain(Op::Slice),
        B::DYNAMIC_UPDATE_SLICE => Plain(Op::DynamicUpdateSlice),
        B::PAD | B::PADV2 => Plain(Op::Pad),
        B::TILE => Plain(Op::Tile),
        B::BROADCAST_TO => Plain(Op::BroadcastTo),
        B::SPACE_TO_BATCH_ND => Plain(Op::SpaceToBatch),
        B::BATCH_TO_SPACE_ND => Plain(Op::BatchToSpace),
        B::GATHER_ND => Plain(Op::GatherNd),
        B::SCATTER_ND => Plain(Op::ScatterNd),
        B::UNSORTED_SEGMENT_SUM => Plain(Op::SegmentReduce(Reduction::Sum)),
        B::UNSORTED_SEGMENT_PROD => Plain(Op::SegmentReduce(Reduction::Prod)),
        B::UNSORTED_SEGMENT_MAX => Plain(Op::SegmentReduce(Reduction::Max)),
        B::UNSORTED_SEGMENT_MIN => Plain(Op::SegmentReduce(Reduction::Min)),
        B::WHERE => Plain(Op::Where),
        B::FILL => Plain(Op::Fill),
        B::RANGE => Plain(Op::Range),
        B::RFFT2D => Plain(Op::Rfft2D),
        B::NON_MAX_SUPPRESSION_V4 => Plain(Op::NonMaxSuppression { soft: false }),
        B::NON_MAX_SUPPRESSION_V5 => Plain(Op::NonMaxSuppression { soft: true }),

        B::ADD | B::SUB | B::MUL | B::DIV => Attributed(|_, o| arithmetic(o)),
        B::GELU => {
            Attributed(
                |_, o| Ok(if flags(o.table.options_as_gelu())[0] { Unary::GeluTanh } else { Unary::Gelu }.into()),
            )
        }
        B::LEAKY_RELU => {
            Attributed(|_, o| Ok(Op::LeakyRelu { alpha: options(o.table.options_as_leaky_relu())?.first() }))
        }
        B::SOFTMAX => Attributed(|_, o| Ok(Op::Softmax { beta: options(o.table.options_as_softmax())?.first() })),
        B::CAST => Attributed(|r, o| Ok(Op::Cast { to: r.result_dtype(o, 0)? })),
        B::BITCAST => Attributed(|r, o| Ok(Op::Bitcast { to: r.result_dtype(o, 0)? })),
        B::QUANTIZE => Attributed(|r, o| Ok(Op::Quantize { to: r.result_dtype(o, 0)? })),
        B::SHAPE => Attributed(|r, o| Ok(Op::Shape { to: r.result_dtype(o, 0)? })),
        B::UNIQUE => Attributed(|r, o| Ok(Op::Unique { index: r.result_dtype(o, 1)? })),
        B::CONV_2D | B::DEPTHWISE_CONV_2D | B::TRANSPOSE_CONV => Attributed(|_, o| conv_2d(o)),
        B::CONV_3D => Attributed(|_, o| conv_3d(o).map(Op::Conv3D)),
        B::CONV_3D_TRANSPOSE => Attributed(|_, o| conv_3d(o).map(Op::TransposeConv3D)),
        B::FULLY_CONNECTED => Attributed(|_, o| fully_connected(o)),
        B::BATCH_MATMUL => Attributed(|_, o| {
            let [transpose_x, transpose_y, asymmetric_inputs] = flags(o.table.options_as_mat_mul());
            Ok(Op::BatchMatMul { transpose_x, transpose_y, asymmetric_inputs })
        }),
        B::MAX_POOL_2D => {
            Attributed(|_, o| pooling(PoolKind::Max, options(o.table.options_as_pool())?).map(Op::Pool2D))
        }
        B::AVERAGE_POOL_2D => {
            Attributed(|_, o| pooling(PoolKind::Average, options(o.table.options_as_pool())?).map(Op::Pool2D))
        }
        B::L2_NORMALIZATION => Attributed(|_, o| {
            unfused(o.table.options_as_l2_norm().map(|table| table.activation())).map(|()| Op::L2Normalize)
        }),
        B::LOCAL_RESPONSE_NORMALIZATION => Attributed(|_, o| {
            let table = options(o.table.options_as_response_norm())?;
            let radius = count(table.radius())?;
            Ok(Op::LocalResponseNorm { radius, bias: table.bias(), alpha: table.alpha(), beta: table.beta() })
        }),
        B::MIRROR_PAD => Attributed(|_, o| Ok(Op::MirrorPad { symmetric: flags(o.table.options_as_mirror_pad())[0] })),
        B::DEPTH_TO_SPACE => {
            Attributed(|_, o| Ok(Op::DepthToSpace { block: count(pair(o.table.options_as_depth_to_space())[0])? }))
        }
        B::SPACE_TO_DEPTH => {
            Attributed(|_, o| Ok(Op::SpaceToDepth { block: count(pair(o.table.options_as_space_to_depth())[0])? }))
        }
        B::RESIZE_BILINEAR | B::RESIZE_NEAREST_NEIGHBOR => Attributed(|_, o| resize(o)),
        B::ARG_MAX
        | B::ARG_MIN
        | B::CUMSUM
        | B::TRANSPOSE
        | B::CONCATENATION
        | B::PACK
        | B::UNPACK
        | B::SPLIT
        | B::SPLIT_V
        | B::REVERSE_SEQUENCE
        | B::GATHER
        | B::ONE_HOT => Attributed(|r, o| r.along_axes(o)),
        B::READ_VARIABLE => {
            Attributed(|r, o| Ok(Op::ReadVariable { name: r.variable(o)?, ty: r.declared(o.output(0)?)? }))
        }
        B::ASSIGN_VARIABLE => Attributed(|r, o| Ok(Op::AssignVariable { name: r.variable(o)? })),

        B::IF => Whole(|r, o| r.branch(o)),
        B::WHILE => Whole(|r, o| r.repeat(o)),
        B::CALL_ONCE => Whole(|r, o| r.call_once(o)),
        B::VAR_HANDLE => Whole(|r, o| r.variable_handle(o)),
        _ if to_reduction(builtin).is_some() => Attributed(|r, o| r.along_axes(o)),
        _ => {
            let op = to_unary(builtin).map(Op::from).or(to_binary(builtin).map(Op::from));
            Plain(op.or(to_comparison(builtin).map(Op::from))?)
        }
    })
}

impl SubgraphReader<'_, '_> {
    pub(super) fn operator(&mut self, operator: &Operator<'_>) -> Result<()> {
        if let Some(derive) = derived::rule(operator.builtin) {
            let result = derive(self, operator)?;
            return self.bind(&operator.outputs, &[result]);
        }
        let op = match rule(operator.builtin).ok_or_else(|| unsupported!("the operator is not supported"))? {
            Rule::Plain(op) => op,
            Rule::Attributed(find) => find(self, operator)?,
            Rule::Whole(read) => return read(self, operator),
        };
        let inputs = self.operands(&op, operator)?;
        let results = self.node(op, &inputs, Vec::new())?;
        self.bind(&operator.outputs, &results)
    }

    fn operands(&mut self, op: &Op, operator: &Operator<'_>) -> Result<Vec<ValueId>> {
        let mut indices = operator.inputs.clone();
        indices.pop_if(|last| *last == ABSENT);
        match op {
            Op::TransposeConv2D(_) | Op::TransposeConv3D(_) if indices.len() > 2 => indices.swap(0, 2),
            Op::Reduce { .. } | Op::Transpose { .. } | Op::ArgReduce { .. } | Op::Cumsum { .. } => indices.truncate(1),
            Op::SplitSizes { .. } => indices.truncate(1),
            Op::Split { .. } | Op::ReadVariable { .. } | Op::AssignVariable { .. } => drop(indices.remove(0)),
            _ => {}
        }
        let mut inputs = self.values(&indices)?;
        if let (Op::Conv2D(_) | Op::DepthwiseConv2D(_) | Op::FullyConnected { .. }, &[x, weights, ..]) =
            (op, &inputs[..])
        {
            if self.graph[x].ty.dtype == DType::F32 {
                inputs[1] = self.signed_weights(weights)?;
            }
            match inputs.get(2) {
                Some(&bias) => inputs[2] = self.flat_bias(bias)?,
                None if matches!(op, Op::FullyConnected { .. }) => {}
                None => inputs.push(self.zero_bias(x, weights, if matches!(op, Op::Conv2D(_)) { 0 } else { 3 })?),
            }
        }
        Ok(inputs)
    }

    /// Early converters labelled the int8 weights of a float layer as uint8.
    pub(super) fn signed_weights(&mut self, weights: ValueId) -> Result<ValueId> {
        let value = self.graph[weights].clone();
        let Some(tensor) = value.constant.filter(|tensor| tensor.dtype() == DType::U8) else { return Ok(weights) };
        let id = self.graph.add_constant(Tensor::from_bytes(DType::I8, tensor.shape(), tensor.bytes().clone())?);
        self.graph[id].ty.quantization = value.ty.quantization;
        Ok(id)
    }

    /// The kernels count a bias's elements, whatever its shape.
    fn flat_bias(&mut self, bias: ValueId) -> Result<ValueId> {
        let value = self.graph[bias].clone();
        let Some(tensor) = value.constant.filter(|tensor| tensor.shape().len() != 1) else { return Ok(bias) };
        let id = self.graph.add_constant(tensor.reshaped(&[tensor.len()])?);
        self.graph[id].ty.quantization = value.ty.quantization.map(|scales| Quantization { axis: 0, ..scales });
        Ok(id)
    }

    fn zero_bias(&mut self, x: ValueId, filter: ValueId, axis: usize) -> Result<ValueId> {
        // A constant filter's sizes are backed by data, so the bias stays in proportion to the file.
        let channels = self.graph[filter].constant.as_ref().filter(|tensor| !tensor.is_empty());
        let channels = channels.and_then(|tensor| tensor.shape().get(axis).copied());
        let channels = channels.ok_or_else(|| unsupported!("a convolution without a bias needs a constant filter"))?;
        let (x, filter) = (&self.graph[x].ty, &self.graph[filter].ty);
        let dtype = match x.dtype {
            DType::I8 | DType::U8 => DType::I32,
            DType::I16 => DType::I64,
            other => other,
        };
        let quantization = x.quantization.as_ref().zip(filter.quantization.as_ref()).map(|(x, filter)| {
            let scales: Vec<f32> = filter.scales.iter().map(|scale| scale * x.scales[0]).collect();
            Quantization { zero_points: vec![0; scales.len()], scales, axis: 0 }
        });
        let id = self.graph.add_constant(Tensor::filled(dtype, &[channels], 0.0)?);
        self.graph[id].ty.quantization = quantization;
        Ok(id)
    }

    fn result_dtype(&self, operator: &Operator<'_>, position: usize) -> Result<DType> {
        Ok(self.declared(operator.output(position)?)?.dtype)
    }

    /// The operators whose attributes are axes, which a file may count from the end.
    fn along_axes(&mut self, operator: &Operator<'_>) -> Result<Op> {
        let (table, parts) = (operator.table, operator.outputs.len());
        let x = self.operand(operator, usize::from(operator.builtin == Builtin::SPLIT))?;
        let shape = self.graph[x].ty.shape.clone();
        let rank = shape.len();
        let axes = |values: Vec<i64>| values.into_iter().map(|axis| axis_of(axis, rank)).collect::<Result<Vec<_>>>();
        let mut axis = |position| axis_of(single(self.attribute(operator, position)?)?, rank);
        Ok(match operator.builtin {
            Builtin::ARG_MAX => {
                Op::ArgReduce { extreme: Extreme::Max, axis: axis(1)?, to: self.result_dtype(operator, 0)? }
            }
            Builtin::ARG_MIN => {
                Op::ArgReduce { extreme: Extreme::Min, axis: axis(1)?, to: self.result_dtype(operator, 0)? }
            }
            Builtin::CUMSUM => {
                let [exclusive, reverse, _] = flags(table.options_as_cumsum());
                Op::Cumsum { axis: axis(1)?, exclusive, reverse }
            }
            Builtin::SPLIT => Op::Split { axis: axis(0)?, count: parts },
            Builtin::SPLIT_V => {
                let axis = axis(2)?;
                Op::SplitSizes { axis, sizes: split_sizes(&self.attribute(operator, 1)?, shape[axis].fixed())? }
            }
            Builtin::TRANSPOSE => Op::Transpose { permutation: axes(self.attribute(operator, 1)?)? },
            Builtin::CONCATENATION => {
                let table = table.options_as_concat();
                unfused(table.map(|table| table.activation()))?;
                Op::Concat { axis: axis_of(table.map_or(0, |table| table.axis()), rank)? }
            }
            Builtin::PACK => Op::Pack { axis: axis_of(pair(table.options_as_pack())[1], rank + 1)? },
            Builtin::UNPACK => Op::Unpack { axis: axis_of(pair(table.options_as_unpack())[1], rank)?, count: parts },
            Builtin::ONE_HOT => Op::OneHot { axis: axis_of(pair(table.options_as_one_hot())[0], rank + 1)? },
            Builtin::REVERSE_SEQUENCE => {
                let [sequence_axis, batch_axis] = pair(table.options_as_reverse_sequence()).map(count);
                Op::ReverseSequence { sequence_axis: sequence_axis?, batch_axis: batch_axis? }
            }
            Builtin::GATHER => {
                let ([axis, batch_dims], indices) = (pair(table.options_as_gather()), self.operand(operator, 1)?);
                let from_end = if batch_dims < 0 { self.graph[indices].ty.rank() as i32 } else { 0 };
                Op::Gather { axis: axis_of(axis, rank)?, batch_dims: count(batch_dims + from_end)? }
            }
            reduction => {
                let kind = to_reduction(reduction).ok_or_else(|| unsupported!("the operator is not supported"))?;
                let mut axes = if rank == 0 { Vec::new() } else { axes(self.attribute(operator, 1)?)? };
                axes.sort_unstable();
                axes.dedup();
                Op::Reduce { kind, axes, keep_dims: flags(table.options_as_reduce())[0] }
            }
        })
    }
}

pub(super) fn options<T>(table: Option<T>) -> Result<T> {
    table.ok_or_else(|| invalid!("the options are missing"))
}

pub(super) fn pair(table: Option<schema::Ints<'_>>) -> [i32; 2] {
    table.map_or([0; 2], |table| [table.first(), table.second()])
}

fn flags(table: Option<schema::Flags<'_>>) -> [bool; 3] {
    table.map_or([false; 3], |table| [table.first(), table.second(), table.third()])
}

fn count(value: i32) -> Result<usize> {
    usize::try_from(value).map_err(|_| invalid!("an option of {value} cannot be negative"))
}

fn counts<const N: usize>(values: [i32; N]) -> Result<[usize; N]> {
    require!(values.iter().all(|&value| value > 0), "strides, dilations and windows must be positive: {values:?}");
    Ok(values.map(|value| value as usize))
}

fn unfused(activation: Option<schema::Activation>) -> Result<()> {
    match activation.unwrap_or_default() {
        schema::Activation::NONE => Ok(()),
        other => Err(unsupported!("the fused activation {other:?} is not supported")),
    }
}

/// One size may be -1, for the rest of the axis.
fn split_sizes(stated: &[i64], total: Option<usize>) -> Result<Vec<usize>> {
    let known = stated.iter().filter_map(|&size| usize::try_from(size).ok()).fold(0, usize::saturating_add);
    let rest = total.and_then(|total| total.checked_sub(known));
    let size = |&size: &i64| if size == -1 { rest } else { usize::try_from(size).ok() };
    stated.iter().map(size).collect::<Option<_>>().ok_or_else(|| unsupported!("a part's size is negative or open"))
}

fn arithmetic(operator: &Operator<'_>) -> Result<Op> {
    let table = operator.table;
    let (kind, table) = match operator.builtin {
        Builtin::ADD => (Binary::Add, table.options_as_add()),
        Builtin::SUB => (Binary::Sub, table.options_as_sub()),
        Builtin::MUL => (Binary::Mul, table.options_as_mul()),
        _ => (Binary::Div, table.options_as_div()),
    };
    Ok(Op::Binary(kind, table.map(|table| table.activation()).unwrap_or_default().try_into()?))
}

/// Reads a [`Convolution`] from any of the tables that hold one.
macro_rules! convolution {
    ($table:expr, [$($stride:ident),*], |$name:ident| $dilations:expr) => {{
        let $name = options($table)?;
        Convolution {
            padding: $name.padding().try_into()?,
            strides: counts([$($name.$stride()),*])?,
            dilations: counts($dilations)?,
            activation: $name.activation().try_into()?,
        }
    }};
}

fn conv_2d(operator: &Operator<'_>) -> Result<Op> {
    let table = operator.table;
    Ok(match operator.builtin {
        Builtin::CONV_2D => Op::Conv2D(convolution!(table.options_as_conv_2_d(), [stride_h, stride_w], |t| [
            t.dilation_h(),
            t.dilation_w()
        ])),
        Builtin::DEPTHWISE_CONV_2D => {
            Op::DepthwiseConv2D(convolution!(table.options_as_depthwise(), [stride_h, stride_w], |t| [
                t.dilation_h(),
                t.dilation_w()
            ]))
        }
        _ => Op::TransposeConv2D(convolution!(table.options_as_transpose_conv(), [stride_h, stride_w], |t| [1, 1])),
    })
}

fn conv_3d(operator: &Operator<'_>) -> Result<Convolution<3>> {
    let table = operator.table.options_as_conv_3_d();
    Ok(convolution!(table, [stride_d, stride_h, stride_w], |t| [t.dilation_d(), t.dilation_h(), t.dilation_w()]))
}

fn fully_connected(operator: &Operator<'_>) -> Result<Op> {
    let table = operator.table.options_as_dense();
    if table.is_some_and(|table| table.weights_format() != 0) {
        return Err(unsupported!("shuffled weights are not supported"));
    }
    Ok(Op::FullyConnected {
        activation: table.map(|table| table.activation()).unwrap_or_default().try_into()?,
        keep_dims: table.is_some_and(|table| table.keep_dims()),
        asymmetric_inputs: table.is_some_and(|table| table.asymmetric_inputs()),
    })
}

pub(super) fn pooling(kind: PoolKind, table: schema::Pool<'_>) -> Result<Pooling> {
    Ok(Pooling {
        kind,
        padding: table.padding().try_into()?,
        window: counts([table.window_h(), table.window_w()])?,
        strides: counts([table.stride_h(), table.stride_w()])?,
        activation: table.activation().try_into()?,
    })
}

fn resize(operator: &Operator<'_>) -> Result<Op> {
    let (method, [align_corners, half_pixel_centers, _]) = match operator.builtin {
        Builtin::RESIZE_BILINEAR => {
            let table = operator.table.options_as_bilinear();
            (Interpolation::Bilinear, table.map_or([false; 3], |t| [t.align_corners(), t.half_pixel_centers(), false]))
        }
        _ => (Interpolation::Nearest, flags(operator.table.options_as_nearest())),
    };
    Ok(Op::Resize { method, align_corners, half_pixel_centers })
}
