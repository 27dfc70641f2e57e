//! Which release of TFLite first ran each version of each operator.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use super::Builtin;
use crate::{Error, Result, invalid};

/// A release of TFLite, such as 2.14. LiteRT continues the numbers of TensorFlow's releases.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release {
    pub major: u16,
    pub minor: u16,
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// Parses `2.14` or `2.14.0`.
impl FromStr for Release {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split('.').map(str::parse).collect::<Result<Vec<u16>, _>>().as_deref() {
            Ok(&[major, minor] | &[major, minor, _]) => Ok(Self { major, minor }),
            _ => Err(invalid!("{text:?} is not a release such as 2.14")),
        }
    }
}

/// How often a file uses one version of one operator.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct OperatorUse {
    pub builtin: Builtin,
    /// The builtin's name, or a custom operator's own.
    pub name: String,
    pub version: i32,
    pub count: usize,
}

impl OperatorUse {
    /// The first release that has it, or `None` if it is custom or newer than xconv.
    pub fn release(&self) -> Option<Release> {
        first_release(self.builtin, self.version)
    }

    /// Adds up the counts of each operator and version, and sorts them by name.
    pub(super) fn merged(uses: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut merged = BTreeMap::new();
        for one in uses.into_iter().filter(|one| one.count > 0) {
            let count = one.count;
            merged.entry((one.name.clone(), one.version)).or_insert(Self { count: 0, ..one }).count += count;
        }
        merged.into_values().collect()
    }
}

/// The first release that has this version of a builtin, or `None` if it is newer than xconv.
pub fn first_release(builtin: Builtin, version: i32) -> Option<Release> {
    let code = releases(builtin).get(usize::try_from(version).ok()?.checked_sub(1)?)?;
    Some(Release { major: code / 100, minor: code % 100 })
}

/// The oldest release that has all the operators, if each one's is known. Custom ones come from the user.
pub fn oldest_release(operators: &[OperatorUse]) -> Option<Release> {
    let mut builtins = operators.iter().filter(|operator| operator.builtin != Builtin::CUSTOM);
    builtins.try_fold(Release { major: 1, minor: 5 }, |oldest, operator| Some(oldest.max(operator.release()?)))
}

/// The release of each version from 1 on, as `100 * major + minor`.
fn releases(builtin: Builtin) -> &'static [u16] {
    use Builtin as B;
    match builtin {
        B::EMBEDDING_LOOKUP_SPARSE | B::HASHTABLE_LOOKUP | B::L2_POOL_2D => &[105],
        B::LOCAL_RESPONSE_NORMALIZATION | B::LSH_PROJECTION | B::RELU_N1_TO_1 | B::RESHAPE => &[105],
        B::SKIP_GRAM => &[105],
        B::FAKE_QUANT => &[105, 110],
        B::FULLY_CONNECTED => &[105, 110, 114, 114, 200, 201, 203, 203, 203, 211, 215, 217, 218, 221],
        B::DEPTHWISE_CONV_2D => &[105, 112, 114, 202, 203, 203, 211],
        B::L2_NORMALIZATION | B::SPACE_TO_DEPTH => &[105, 114],
        B::CONV_2D => &[105, 114, 114, 203, 204, 209, 211, 215],
        B::SPLIT => &[105, 114, 114, 203, 223],
        B::MUL => &[105, 114, 115, 203, 206, 211, 213, 223],
        B::SVDF => &[105, 114, 202, 203],
        B::AVERAGE_POOL_2D | B::MAX_POOL_2D | B::RNN => &[105, 114, 203],
        B::CONCATENATION => &[105, 114, 203, 214, 221, 223, 223],
        B::SOFTMAX => &[105, 114, 203, 223],
        B::ADD => &[105, 114, 204, 206, 213, 223],
        B::PAD => &[105, 114, 204, 206, 220, 223],
        B::RELU6 => &[105, 114, 205],
        B::RELU => &[105, 201, 205],
        B::CAST => &[105, 207, 208, 209, 212, 215, 217, 221, 223],
        B::TRANSPOSE => &[106, 114, 115, 203, 204, 212, 215, 222, 223],
        B::GATHER => &[106, 114, 115, 204, 205, 213, 215, 223],
        B::STRIDED_SLICE => &[106, 114, 201, 202, 205, 206, 214, 214],
        B::SUB => &[106, 114, 203, 204, 204],
        B::BATCH_TO_SPACE_ND | B::SPACE_TO_BATCH_ND => &[106, 114, 203, 212],
        B::MEAN => &[106, 114, 204],
        B::DIV => &[106, 203],
        B::SQUEEZE => &[106, 205],
        B::LSTM => &[107, 110, 114, 203],
        B::RESIZE_BILINEAR => &[107, 114, 202, 205],
        B::TOPK_V2 => &[107, 114, 213],
        B::EXP => &[107, 212],
        B::PRELU => &[108],
        B::FLOOR | B::NEG => &[109],
        B::SPARSE_TO_DENSE => &[109, 114, 115],
        B::PADV2 => &[109, 114, 204, 206, 220, 223],
        B::ARG_MAX | B::ARG_MIN => &[109, 114, 209],
        B::TRANSPOSE_CONV => &[109, 202, 203, 213, 215],
        B::SIN => &[109, 223],
        B::EXPAND_DIMS | B::POW | B::SHAPE => &[110],
        B::SUM => &[110, 115],
        B::RSQRT => &[110, 205, 215],
        B::SQRT => &[110, 221],
        B::LOGICAL_AND | B::LOGICAL_NOT | B::LOGICAL_OR | B::ONE_HOT | B::REDUCE_ANY => &[111],
        B::UNPACK => &[111, 114, 202, 203, 222, 223],
        B::PACK => &[111, 114, 203, 213, 223],
        B::REDUCE_MAX | B::REDUCE_MIN => &[111, 114, 205],
        B::TILE => &[111, 202, 208],
        B::REDUCE_PROD => &[111, 206],
        B::SQUARE | B::ZEROS_LIKE => &[112],
        B::EMBEDDING_LOOKUP => &[113, 114, 114, 218, 221],
        B::DEQUANTIZE => &[113, 114, 115, 202, 207, 218, 221, 222, 223],
        B::RESIZE_NEAREST_NEIGHBOR => &[113, 114, 203, 204],
        B::UNIDIRECTIONAL_SEQUENCE_LSTM => &[113, 114, 203, 212],
        B::LEAKY_RELU => &[113, 203],
        B::FILL => &[113, 203, 205, 212, 223],
        B::MIRROR_PAD => &[113, 203, 212],
        B::SPLIT_V => &[113, 203, 223],
        B::ABS => &[113, 204, 205, 206, 212],
        B::SQUARED_DIFFERENCE => &[113, 205],
        B::FLOOR_MOD => &[113, 213],
        B::RANGE => &[113, 214],
        B::ADD_N | B::CEIL | B::ELU | B::MATRIX_DIAG | B::MATRIX_SET_DIAG | B::RANK => &[114],
        B::REVERSE_SEQUENCE | B::ROUND | B::UNIQUE => &[114],
        B::GREATER | B::LESS_EQUAL | B::LOG_SOFTMAX => &[114, 114],
        B::BIDIRECTIONAL_SEQUENCE_LSTM => &[114, 114, 114],
        B::SLICE => &[114, 114, 114, 204, 205, 214, 221, 223],
        B::BIDIRECTIONAL_SEQUENCE_RNN | B::LOGISTIC | B::TANH => &[114, 114, 203],
        B::UNIDIRECTIONAL_SEQUENCE_RNN => &[114, 114, 203],
        B::MAXIMUM | B::MINIMUM => &[114, 114, 203, 203],
        B::EQUAL => &[114, 114, 203, 213, 221],
        B::NOT_EQUAL => &[114, 114, 203, 221],
        B::SELECT => &[114, 114, 212, 212],
        B::FLOOR_DIV | B::GREATER_EQUAL | B::LESS => &[114, 114, 213],
        B::QUANTIZE => &[114, 115, 207, 221, 221, 221],
        B::REVERSE_V2 => &[114, 202, 205, 223],
        B::GATHER_ND => &[114, 203, 205, 213, 216, 223],
        B::WHERE => &[114, 208],
        B::LOG => &[114, 215],
        B::COS => &[114, 223],
        B::HARD_SWISH | B::IF | B::WHILE => &[115],
        B::NON_MAX_SUPPRESSION_V4 | B::NON_MAX_SUPPRESSION_V5 | B::SCATTER_ND => &[201],
        B::DEPTH_TO_SPACE => &[201, 205],
        B::DENSIFY | B::SEGMENT_SUM => &[202],
        B::SELECT_V2 => &[202, 212],
        B::BATCH_MATMUL => &[203, 203, 204, 205],
        B::CUMSUM => &[204],
        B::CALL_ONCE | B::COMPLEX_ABS | B::CONV_3D | B::HASHTABLE | B::HASHTABLE_FIND => &[205],
        B::HASHTABLE_IMPORT | B::HASHTABLE_SIZE | B::IMAG | B::REAL | B::RFFT2D => &[205],
        B::BROADCAST_TO => &[205, 205, 205, 223],
        B::ASSIGN_VARIABLE | B::BROADCAST_ARGS | B::CONV_3D_TRANSPOSE | B::READ_VARIABLE => &[206],
        B::REDUCE_ALL | B::VAR_HANDLE => &[206],
        B::BUCKETIZE | B::MULTINOMIAL | B::RANDOM_STANDARD_NORMAL | B::RANDOM_UNIFORM => &[208],
        B::GELU => &[209, 209, 223],
        B::DYNAMIC_UPDATE_SLICE => &[209, 217, 219, 220, 221, 222],
        B::ATAN2 | B::RELU_0_TO_1 | B::UNSORTED_SEGMENT_MAX | B::UNSORTED_SEGMENT_PROD => &[210],
        B::UNSORTED_SEGMENT_SUM => &[210],
        B::UNSORTED_SEGMENT_MIN => &[211],
        B::SIGN => &[211, 212],
        B::BITCAST | B::BITWISE_XOR | B::RIGHT_SHIFT => &[213],
        B::DILATE | B::REDUCE_WINDOW => &[215],
        B::STABLEHLO_COMPOSITE => &[217],
        _ => &[],
    }
}
