//! What the importer must know of particular operators, since a GraphDef does not declare them.

use xconv_ir::DType;
use xconv_ir::op::Detection;

use super::proto::NodeDef;
use super::proto::attr_value::Value;
use super::types;
use crate::read::source::{ElementType, Type};

/// A function's body refers to an operator's outputs by name. These are the operators that have several, each a
/// single tensor. Any operator that gets a lowering and has several outputs needs a row.
const OUTPUT_NAMES: &[(&[&str], &[&str])] = &[
    (&["ApproxTopK", "TopK", "TopKV2"], &["values", "indices"]),
    (&["BlockLSTM", "BlockLSTMV2", "LSTMBlockCell"], &["i", "cs", "f", "o", "ci", "co", "h"]),
    (&["BroadcastGradientArgs"], &["r0", "r1"]),
    (&["CTCGreedyDecoder"], &["decoded_indices", "decoded_values", "decoded_shape", "log_probability"]),
    (&["CombinedNonMaxSuppression"], &["nmsed_boxes", "nmsed_scores", "nmsed_classes", "valid_detections"]),
    (
        &["FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"],
        &["y", "batch_mean", "batch_variance", "reserve_space_1", "reserve_space_2", "reserve_space_3"],
    ),
    (
        &["FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3"],
        &["x_backprop", "scale_backprop", "offset_backprop", "reserve_space_3", "reserve_space_4", "reserve_space_5"],
    ),
    (&["GRUBlockCell"], &["r", "u", "c", "h"]),
    (&["ListDiff"], &["out", "idx"]),
    (&["LogMatrixDeterminant"], &["sign", "log_abs_determinant"]),
    (&["MaxPoolWithArgmax"], &["output", "argmax"]),
    (&["Merge", "RefMerge"], &["output", "value_index"]),
    (&["NonMaxSuppressionV4"], &["selected_indices", "valid_outputs"]),
    (&["NonMaxSuppressionV5"], &["selected_indices", "selected_scores", "valid_outputs"]),
    (&["Qr"], &["q", "r"]),
    (
        &["QuantizeV2", "QuantizeDownAndShrinkRange", "QuantizedConcat", "QuantizedReshape", "Requantize"],
        &["output", "output_min", "output_max"],
    ),
    (&["QuantizedAdd", "QuantizedMul"], &["z", "min_z", "max_z"]),
    (
        &["QuantizedAvgPool", "QuantizedConv2D", "QuantizedDepthwiseConv2D", "QuantizedMaxPool"],
        &["output", "min_output", "max_output"],
    ),
    (&["QuantizedBatchNormWithGlobalNormalization"], &["result", "result_min", "result_max"]),
    (&["QuantizedBiasAdd"], &["output", "min_out", "max_out"]),
    (&["QuantizedInstanceNorm"], &["y", "y_min", "y_max"]),
    (&["QuantizedMatMul"], &["out", "min_out", "max_out"]),
    (&["QuantizedRelu", "QuantizedRelu6", "QuantizedReluX"], &["activations", "min_activations", "max_activations"]),
    (&["QuantizedResizeBilinear"], &["resized_images", "out_min", "out_max"]),
    (&["RequantizationRange"], &["output_min", "output_max"]),
    (&["SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits"], &["loss", "backprop"]),
    (&["StatelessRandomGetKeyCounter", "StatelessRandomGetKeyCounterAlg"], &["key", "counter", "alg"]),
    (&["Switch", "RefSwitch"], &["output_false", "output_true"]),
    (&["TensorArrayConcat", "TensorArrayConcatV2", "TensorArrayConcatV3"], &["value", "lengths"]),
    (&["TensorArrayV3"], &["handle", "flow"]),
    (&["TensorListConcat", "TensorListConcatV2"], &["tensor", "lengths"]),
    (&["TensorListPopBack"], &["output_handle", "tensor"]),
    (&["Unique", "UniqueV2", "UniqueWithCounts", "UniqueWithCountsV2"], &["y", "idx", "count"]),
    (&["XlaBroadcastHelper"], &["lhs_output", "rhs_output"]),
    (&["XlaKeyValueSort"], &["sorted_keys", "sorted_values"]),
    (&["XlaRngBitGenerator"], &["output_key", "output"]),
];

const BOOLEAN: &[&str] = &[
    "All",
    "Any",
    "Equal",
    "Greater",
    "GreaterEqual",
    "IsFinite",
    "IsInf",
    "IsNan",
    "Less",
    "LessEqual",
    "LogicalAnd",
    "LogicalNot",
    "LogicalOr",
    "NotEqual",
];

/// The position of the output called `name`.
pub(super) fn output_position(op: &str, name: &str) -> Option<usize> {
    match OUTPUT_NAMES.iter().find(|(ops, _)| ops.contains(&op)) {
        Some((_, names)) => names.iter().position(|&listed| listed == name),
        None => Some(0),
    }
}

/// How many of the outputs of a node that nothing uses are results of the model.
pub(super) fn result_count(op: &str) -> usize {
    if op == Detection::NAME { 4 } else { 1 }
}

pub(super) fn is_placeholder(op: &str) -> bool {
    matches!(op, "Placeholder" | "PlaceholderV2")
}

/// A hash table counts, since a node stands for it by name too.
pub(super) fn is_variable(op: &str) -> bool {
    let is_table = matches!(op, "HashTable" | "HashTableV2" | "MutableHashTable" | "MutableHashTableV2");
    is_table || matches!(op, "VarHandleOp" | "Variable" | "VariableV2")
}

/// Operators that give a hash table all its keys and values.
pub(super) fn fills_a_table(op: &str) -> bool {
    matches!(op, "InitializeTable" | "InitializeTableV2" | "LookupTableImport" | "LookupTableImportV2")
}

/// Operators that only check or print, which a converted model leaves out.
pub(super) fn is_diagnostic(op: &str) -> bool {
    matches!(op, "Assert" | "PrintV2")
}

pub(super) fn writes_a_variable(op: &str) -> bool {
    let prefixes = ["Assign", "Apply", "SparseApply", "ResourceApply", "ResourceSparseApply", "ResourceScatter"];
    prefixes.iter().any(|prefix| op.starts_with(prefix))
        || matches!(op, "ResourceStridedSliceAssign" | "RngReadAndSkip")
}

/// Whether a node that nothing uses is likely to be a result of the model.
pub(super) fn may_be_output(op: &str) -> bool {
    let bookkeeping = ["NoOp", "Const", "PlaceholderWithDefault", "IsVariableInitialized", "VarIsInitializedOp"];
    let families = ["Save", "Restore", "MergeV2Checkpoints", "Switch", "Exit", "ReadVariableOp"];
    !(bookkeeping.contains(&op)
        || families.iter().any(|family| op.starts_with(family))
        || op.ends_with("Summary")
        || is_placeholder(op)
        || is_variable(op)
        || is_diagnostic(op)
        || fills_a_table(op)
        || writes_a_variable(op))
}

pub(super) fn attribute<'a>(node: &'a NodeDef, name: &str) -> Option<&'a Value> {
    node.attr.get(name)?.value.as_ref()
}

/// The type of a node's output, as far as the node's attributes state it.
pub(super) fn output_type(node: &NodeDef, port: usize) -> Type {
    let shape_in = |name: &str| match attribute(node, name)? {
        Value::Shape(shape) => types::shape(shape),
        Value::List(list) => types::shape(list.shape.get(port)?),
        _ => None,
    };
    let declared = node.op.starts_with("Placeholder").then(|| shape_in("shape")).flatten();
    let shape = declared.or_else(|| ["_output_shapes", "output_shapes"].into_iter().find_map(shape_in));
    Type { element: output_element(node, port), shape }
}

fn output_element(node: &NodeDef, port: usize) -> ElementType {
    let stated = |names: &[&str], default: DType| {
        let number = names.iter().find_map(|name| match attribute(node, name)? {
            Value::Type(number) => Some(*number),
            Value::List(list) => list.r#type.get(port).copied(),
            _ => None,
        });
        number.map_or(ElementType::Plain(default), types::element_type)
    };
    match (node.op.as_str(), port) {
        (op, _) if BOOLEAN.contains(&op) => ElementType::Plain(DType::Bool),
        ("ArgMax" | "ArgMin" | "Where", _) => stated(&["output_type"], DType::I64),
        ("Shape" | "ShapeN" | "Size" | "Rank", _) => stated(&["out_type"], DType::I32),
        ("TopK" | "TopKV2" | "Unique" | "UniqueV2" | "DecodeWav", 1) => stated(&["index_type", "out_idx"], DType::I32),
        (op, 0) if op.starts_with("NonMaxSuppression") => ElementType::Plain(DType::I32),
        ("DecodeJpeg" | "DecodePng" | "DecodeGif" | "DecodeBmp" | "DecodeImage", _) => stated(&["dtype"], DType::U8),
        ("ResizeBilinear" | "ResizeBicubic" | "ResizeArea" | "CropAndResize" | "ScaleAndTranslate", _) => {
            ElementType::Plain(DType::F32)
        }
        (op, 1..) if op.starts_with("FusedBatchNorm") => stated(&["U"], DType::F32),
        (op, _) if op.starts_with("IRFFT") => stated(&["Treal"], DType::F32),
        (op, _) if op.starts_with("TensorList") => stated(&["element_dtype"], DType::F32),
        ("Bitcast", _) => stated(&["type"], DType::F32),
        ("Range", _) => stated(&["Tidx"], DType::I32),
        _ => {
            let names =
                ["output_types", "component_types", "dtypes", "Tout", "DstT", "out_type", "dtype", "Tparams", "T"];
            stated(&names, DType::F32)
        }
    }
}
