//! What each of TFLite Micro's reference kernels takes of the arena.

use xconv_ir::DType;
use xconv_ir::op::Detection;
use xconv_ir::tflite::Builtin;
use xconv_ir::tflite::outline::{Outline, StoredOperator, StoredTensor};

use super::{aligned, byte_size, description_bytes};
use crate::read::ETHOS_U_OPERATOR;

/// The two tables of a 16-bit softmax, of 513 entries each.
const SOFTMAX_TABLES: usize = 2 * 1040;

#[derive(Default)]
pub(super) struct Needs {
    /// Its options and its own record, which it keeps from the start.
    pub initial: usize,
    /// What it keeps from when it is prepared.
    pub prepared: usize,
    /// What it holds only while it is prepared.
    pub passing: usize,
    /// The buffers that it holds while it runs.
    pub scratch: Vec<usize>,
}

/// `None` if there is no such kernel, or if the operator lacks an operand.
pub(super) fn needs(graph: &Outline, operator: &StoredOperator) -> Option<Needs> {
    use Builtin as B;
    let tensors = operator.inputs.iter().flatten().chain(&operator.outputs).map(|&index| &graph.tensors[index]);
    let input = |position: usize| Some(&graph.tensors[(*operator.inputs.get(position)?)?]);
    let output = || Some(&graph.tensors[*operator.outputs.first()?]);
    let size = |tensor: &StoredTensor, axis: usize| tensor.shape.get(axis).copied();
    let count = |tensor: &StoredTensor| tensor.shape.iter().product::<usize>();
    // A multiplier and a shift for each channel.
    let rescaling = |channels: usize| 2 * aligned(4 * channels);
    let unpacked = |weights: &StoredTensor| weights.dtype.is_none().then(|| count(weights));
    let is_float = |tensor: &StoredTensor| tensor.dtype == Some(DType::F32);

    let mut needs = Needs { initial: record_bytes(operator)?, ..Needs::default() };
    needs.passing = tensors.clone().map(description_bytes).sum();
    match operator.builtin {
        B::CONV_2D | B::DEPTHWISE_CONV_2D | B::TRANSPOSE_CONV => {
            needs.prepared = rescaling(size(output()?, 3)?);
            // All but the bias are described twice.
            needs.passing += [input(0)?, input(1)?, output()?].into_iter().map(description_bytes).sum::<usize>();
            needs.scratch.extend(unpacked(input(1)?));
            if operator.builtin == B::TRANSPOSE_CONV && !is_float(output()?) {
                // The sums are four times as wide as the results.
                needs.scratch.push(4 * byte_size(output()?)?);
                needs
                    .scratch
                    .extend(input(3).filter(|bias| bias.dtype == Some(DType::I16)).map(|bias| 8 * count(bias)));
            }
        }
        B::FULLY_CONNECTED => {
            needs.prepared = if input(1)?.scales > 1 { rescaling(input(1)?.scales) } else { 0 };
            needs.scratch.extend(unpacked(input(1)?));
        }
        B::BATCH_MATMUL => {
            // It keeps a transposed copy of each operand whose sums do not run along its last axis.
            let copies = [(input(0)?, operator.transposes[0]), (input(1)?, !operator.transposes[1])];
            for (operand, _) in copies.into_iter().filter(|&(_, is_copied)| is_copied) {
                needs.prepared += 64 + aligned(byte_size(operand)?);
            }
        }
        B::MEAN | B::SUM | B::REDUCE_MAX | B::REDUCE_MIN | B::REDUCE_ALL => {
            let sums_levels = matches!(operator.builtin, B::MEAN | B::SUM) && !is_float(output()?);
            needs.scratch.extend(sums_levels.then_some(4 * count(output()?)));
            needs.scratch.extend([4 * input(0)?.shape.len(), 4 * count(input(1)?)]);
            needs.passing *= 2;
        }
        B::SOFTMAX if input(0)?.dtype == Some(DType::I16) => needs.prepared = SOFTMAX_TABLES,
        B::MIRROR_PAD => needs.scratch = vec![4 * input(0)?.shape.len(); 2],
        B::ADD_N => needs.scratch.push(8 * operator.inputs.len()),
        B::CONCATENATION => needs.passing *= 2,
        // One buffer for each gate, of the size of the cell's state.
        B::UNIDIRECTIONAL_SEQUENCE_LSTM => needs.scratch = vec![byte_size(input(19)?)?; 4],
        B::SVDF => {
            needs.scratch.push(size(input(0)?, 0)?.checked_mul(size(input(1)?, 0)?)?.checked_mul(4)?.min(1 << 31));
            needs.scratch.extend((!is_float(output()?)).then_some(4 * count(output()?)));
        }
        B::WHILE | B::IF => needs.passing = tensors.take(2).map(description_bytes).sum(),
        B::CUSTOM if operator.name == ETHOS_U_OPERATOR => needs.scratch = vec![8 * tensors.count(); 2],
        B::CUSTOM if operator.name == Detection::NAME => {
            let detection = Detection::from_bytes(operator.custom_options.clone()).ok()?;
            needs.scratch = detection_scratch(&detection, size(input(0)?, 1)?, count(input(1)?))?;
        }
        _ => {}
    }
    Some(needs)
}

fn detection_scratch(detection: &Detection, boxes: usize, scores: usize) -> Option<Vec<usize>> {
    let Detection { max_detections: most, classes, .. } = *detection;
    let numbers_for_each_box = [4, 1, 1, most, most, 1, most, classes.max(most), boxes.min(most)];
    let bytes = |numbers: usize| numbers.checked_mul(4 * boxes).filter(|&bytes| i32::try_from(bytes).is_ok());
    [Some(boxes), Some(4 * scores)].into_iter().chain(numbers_for_each_box.map(bytes)).collect()
}

/// The parsed options and the kernel's record, each rounded up to the alignment. They were measured in the runtime.
fn record_bytes(operator: &StoredOperator) -> Option<usize> {
    use Builtin as B;
    Some(match operator.builtin {
        B::CEIL | B::COS | B::EXP | B::FLOOR | B::FLOOR_DIV | B::FLOOR_MOD | B::LOG | B::NEG | B::ROUND | B::SIN => 0,
        B::LOGICAL_AND | B::LOGICAL_NOT | B::LOGICAL_OR | B::MAXIMUM | B::MINIMUM | B::SQRT | B::SQUARE => 0,
        B::BATCH_TO_SPACE_ND | B::BROADCAST_ARGS | B::BROADCAST_TO | B::DYNAMIC_UPDATE_SLICE | B::EXPAND_DIMS => 0,
        B::FILL | B::READ_VARIABLE | B::REVERSE_V2 | B::SLICE | B::TRANSPOSE | B::ZEROS_LIKE => 0,
        B::ARG_MAX | B::ARG_MIN | B::CAST | B::PACK | B::SELECT_V2 | B::SHAPE | B::SPLIT | B::SPLIT_V | B::UNPACK => 16,
        B::ASSIGN_VARIABLE | B::LOGISTIC | B::RESIZE_BILINEAR | B::RESIZE_NEAREST_NEIGHBOR => 16,
        B::RELU6 | B::SPACE_TO_BATCH_ND | B::TANH | B::HARD_SWISH => 16,
        B::ABS | B::CALL_ONCE | B::DEQUANTIZE | B::IF | B::QUANTIZE | B::RELU | B::RSQRT | B::VAR_HANDLE | B::WHILE => {
            32
        }
        B::GATHER_ND | B::L2_NORMALIZATION | B::PRELU => 32,
        B::EQUAL | B::GREATER | B::GREATER_EQUAL | B::LESS | B::LESS_EQUAL | B::NOT_EQUAL | B::MIRROR_PAD => 48,
        B::DEPTH_TO_SPACE | B::EMBEDDING_LOOKUP | B::GATHER | B::LEAKY_RELU | B::RESHAPE | B::SPACE_TO_DEPTH => 48,
        B::LOG_SOFTMAX | B::SQUEEZE | B::ADD_N => 48,
        B::CONCATENATION | B::CUMSUM | B::DIV | B::MUL | B::PAD | B::PADV2 | B::SVDF => 64,
        B::MEAN | B::REDUCE_ALL | B::REDUCE_MAX | B::REDUCE_MIN | B::SUM => 64,
        B::ADD | B::AVERAGE_POOL_2D | B::L2_POOL_2D | B::MAX_POOL_2D | B::SUB => 80,
        B::BATCH_MATMUL | B::FULLY_CONNECTED => 112,
        B::CONV_2D | B::DEPTHWISE_CONV_2D | B::SOFTMAX | B::STRIDED_SLICE => 112,
        B::SQUARED_DIFFERENCE | B::TRANSPOSE_CONV => 144,
        B::ELU => 256,
        B::UNIDIRECTIONAL_SEQUENCE_LSTM => 864,
        B::CUSTOM if operator.name == ETHOS_U_OPERATOR => 16,
        B::CUSTOM if operator.name == Detection::NAME => 128,
        _ => return None,
    })
}
