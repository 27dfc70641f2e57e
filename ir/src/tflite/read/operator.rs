//! The table that says how each builtin is read.

use super::subgraph::{Operator, SubgraphReader};
use super::{axes, derived, fed, options, recurrent};
use crate::op::{Extreme, PoolKind, Reduction};
use crate::tflite::Builtin;
use crate::tflite::builtin::{to_binary, to_comparison, to_reduction, to_unary};
use crate::{Op, Result, unsupported};

/// How a builtin is read.
enum Rule {
    /// It is one core operator, which has no attributes.
    Plain(Op),
    /// It is one core operator, whose attributes are all in its options.
    Options(fn(&Operator<'_>) -> Result<Op>),
    /// It is one core operator, whose attributes depend on its operands or results.
    Attributed(fn(&mut SubgraphReader<'_, '_>, &Operator<'_>) -> Result<Op>),
    /// The function adds the nodes and binds the results.
    Whole(fn(&mut SubgraphReader<'_, '_>, &Operator<'_>) -> Result<()>),
}

pub(super) fn is_read(builtin: Builtin) -> bool {
    derived::rule(builtin).is_some() || rule(builtin).is_some()
}

fn rule(builtin: Builtin) -> Option<Rule> {
    use Builtin as B;
    use Rule::{Attributed, Options, Plain, Whole};
    Some(match builtin {
        B::SELECT_V2 => Plain(Op::Select),
        B::DEQUANTIZE => Plain(Op::Dequantize),
        B::LOG_SOFTMAX => Plain(Op::LogSoftmax),
        B::MATRIX_SET_DIAG => Plain(Op::SetDiagonal),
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

        B::ADD => Options(options::add),
        B::SUB => Options(options::sub),
        B::MUL => Options(options::mul),
        B::DIV => Options(options::div),
        B::GELU => Options(options::gelu),
        B::LEAKY_RELU => Options(options::leaky_relu),
        B::SOFTMAX => Options(options::softmax),
        B::CONV_2D => Options(options::conv_2d),
        B::DEPTHWISE_CONV_2D => Options(options::depthwise_conv_2d),
        B::TRANSPOSE_CONV => Options(options::transpose_conv),
        B::CONV_3D => Options(|o| options::conv_3d(o).map(Op::Conv3D)),
        B::CONV_3D_TRANSPOSE => Options(|o| options::conv_3d(o).map(Op::TransposeConv3D)),
        B::FULLY_CONNECTED => Options(options::fully_connected),
        B::BATCH_MATMUL => Options(options::batch_matmul),
        B::MAX_POOL_2D => Options(|o| options::pooling(PoolKind::Max, o).map(Op::Pool2D)),
        B::AVERAGE_POOL_2D => Options(|o| options::pooling(PoolKind::Average, o).map(Op::Pool2D)),
        B::L2_NORMALIZATION => Options(options::l2_normalization),
        B::LOCAL_RESPONSE_NORMALIZATION => Options(options::local_response_normalization),
        B::MIRROR_PAD => Options(options::mirror_pad),
        B::DEPTH_TO_SPACE => Options(options::depth_to_space),
        B::SPACE_TO_DEPTH => Options(options::space_to_depth),
        B::RESIZE_BILINEAR => Options(options::resize_bilinear),
        B::RESIZE_NEAREST_NEIGHBOR => Options(options::resize_nearest_neighbor),
        B::REVERSE_SEQUENCE => Options(options::reverse_sequence),

        B::ARG_MAX => Attributed(|r, o| axes::arg_reduce(r, o, Extreme::Max)),
        B::ARG_MIN => Attributed(|r, o| axes::arg_reduce(r, o, Extreme::Min)),
        B::CUMSUM => Attributed(axes::cumsum),
        B::TRANSPOSE => Attributed(axes::transpose),
        B::CONCATENATION => Attributed(axes::concatenation),
        B::PACK => Attributed(axes::pack),
        B::UNPACK => Attributed(axes::unpack),
        B::SPLIT => Attributed(axes::split),
        B::SPLIT_V => Attributed(axes::split_v),
        B::GATHER => Attributed(axes::gather),
        B::ONE_HOT => Attributed(axes::one_hot),
        B::CAST => Attributed(|r, o| Ok(Op::Cast { to: r.result_dtype(o, 0)? })),
        B::BITCAST => Attributed(|r, o| Ok(Op::Bitcast { to: r.result_dtype(o, 0)? })),
        B::SHAPE => Attributed(|r, o| Ok(Op::Shape { to: r.result_dtype(o, 0)? })),
        B::UNIQUE => Attributed(|r, o| Ok(Op::Unique { index: r.result_dtype(o, 1)? })),
        B::RANDOM_UNIFORM | B::RANDOM_STANDARD_NORMAL | B::MULTINOMIAL => Attributed(fed::random),
        B::READ_VARIABLE => {
            Attributed(|r, o| Ok(Op::ReadVariable { name: r.variable(o)?, ty: r.declared(o.output(0)?)? }))
        }
        B::ASSIGN_VARIABLE => Attributed(|r, o| Ok(Op::AssignVariable { name: r.variable(o)? })),

        B::EMBEDDING_LOOKUP => Whole(|r, o| r.embedding_lookup(o)),
        B::QUANTIZE => Whole(|r, o| r.quantize(o)),
        B::TOPK_V2 => Whole(|r, o| r.top_k(o)),
        B::CUSTOM => Whole(|r, o| r.custom(o)),
        B::IF => Whole(|r, o| r.branch(o)),
        B::WHILE => Whole(|r, o| r.repeat(o)),
        B::STABLEHLO_COMPOSITE => Whole(|r, o| r.composite(o)),
        B::CALL_ONCE => Whole(|r, o| r.call_once(o)),
        B::VAR_HANDLE => Whole(|r, o| r.variable_handle(o)),
        _ if recurrent::rule(builtin).is_some() => Whole(recurrent::rule(builtin)?),
        _ if to_reduction(builtin).is_some() => Attributed(axes::reduce),
        _ => {
            let op = to_unary(builtin).map(Op::from).or(to_binary(builtin).map(Op::from));
            Plain(op.or(to_comparison(builtin).map(Op::from))?)
        }
    })
}

impl SubgraphReader<'_, '_> {
    pub(super) fn operator(&mut self, operator: &Operator<'_>) -> Result<()> {
        if let Some(blocks) = self.blocks(operator) {
            return self.blockwise(operator, blocks);
        }
        if self.splits_at_run_time(operator) {
            return self.split_by_slices(operator);
        }
        if let Some(results) = self.with_fed_axes(operator)? {
            return self.bind(&operator.outputs, &results);
        }
        if let Some(derive) = derived::rule(operator.builtin) {
            let result = derive(self, operator)?;
            return self.bind(&operator.outputs, &[result]);
        }
        let op = match rule(operator.builtin).ok_or_else(|| unsupported!("the operator is not supported"))? {
            Rule::Plain(op) => op,
            Rule::Options(find) => find(operator)?,
            Rule::Attributed(find) => find(self, operator)?,
            Rule::Whole(read) => return read(self, operator),
        };
        let inputs = self.operands(&op, operator)?;
        let results = self.node(op, &inputs, Vec::new())?;
        self.bind(&operator.outputs, &results)
    }
}
