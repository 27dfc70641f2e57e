//! The file's codes for element types, paddings and activations.

use super::schema::{self, TensorType};
use crate::op::{Activation, Padding};
use crate::{DType, Error, Result, unsupported};

/// Declares the conversions between one of our enums and the file's.
macro_rules! codes {
    ($what:literal, $ours:ty, $theirs:ty: $($variant:ident = $code:ident),* $(,)?) => {
        impl From<$ours> for $theirs {
            fn from(value: $ours) -> Self {
                match value {
                    $(<$ours>::$variant => Self::$code,)*
                }
            }
        }

        impl TryFrom<$theirs> for $ours {
            type Error = Error;

            fn try_from(code: $theirs) -> Result<Self> {
                match code {
                    $(<$theirs>::$code => Ok(Self::$variant),)*
                    _ => Err(unsupported!("the {} {code:?} is not supported", $what)),
                }
            }
        }
    };
}

codes! { "element type", DType, TensorType:
    Bool = BOOL, I8 = INT8, I16 = INT16, I32 = INT32, I64 = INT64, U8 = UINT8, U16 = UINT16, U32 = UINT32, U64 = UINT64,
    F16 = FLOAT16, BF16 = BFLOAT16, F32 = FLOAT32, F64 = FLOAT64, C64 = COMPLEX64,
}

codes! { "padding", Padding, schema::Padding: Same = SAME, Valid = VALID }

codes! { "fused activation", Activation, schema::ActivationFunctionType:
    None = NONE, Relu = RELU, Relu6 = RELU6, ReluN1To1 = RELU_N1_TO_1,
}
