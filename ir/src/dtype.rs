//! Element types, and the Rust types that store them.

use std::fmt;

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum DType {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    BF16,
    F32,
    F64,
    C64,
}

impl DType {
    pub const ALL: [Self; 14] = {
        use DType::*;
        [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64, C64]
    };

    /// Bytes in one element.
    pub fn size(self) -> usize {
        crate::with_element!(self, T => size_of::<T>())
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    pub fn is_integer(self) -> bool {
        self.is_unsigned() || matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    pub fn is_unsigned(self) -> bool {
        matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    /// NumPy's name for the type.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::I8 => "int8",
            Self::I16 => "int16",
            Self::I32 => "int32",
            Self::I64 => "int64",
            Self::U8 => "uint8",
            Self::U16 => "uint16",
            Self::U32 => "uint32",
            Self::U64 => "uint64",
            Self::F16 => "float16",
            Self::BF16 => "bfloat16",
            Self::F32 => "float32",
            Self::F64 => "float64",
            Self::C64 => "complex64",
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A stored boolean. Unlike `bool`, every byte is a valid one, so files can be viewed without checking.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub struct Bool(u8);

impl Bool {
    #[inline]
    pub fn get(self) -> bool {
        self.0 != 0
    }
}

impl From<bool> for Bool {
    #[inline]
    fn from(value: bool) -> Self {
        Self(value.into())
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, PartialOrd, Pod, Zeroable)]
#[repr(C)]
pub struct Complex {
    pub re: f32,
    pub im: f32,
}

/// A Rust type that stores one [`DType`]. Conversions follow Rust's `as`: integers wrap, floats saturate.
pub trait Element: Pod + Default + PartialOrd + fmt::Debug + Send + Sync {
    const DTYPE: DType;
    fn to_f64(self) -> f64;
    fn from_f64(value: f64) -> Self;
    fn to_i64(self) -> i64;
    fn from_i64(value: i64) -> Self;
}

macro_rules! element {
    ($rust:ty, $dtype:ident) => {
        element!($rust, $dtype, |x| x as f64, |x| x as $rust, |x| x as i64, |x| x as $rust);
    };
    ($rust:ty, $dtype:ident, |$a:ident| $to_f64:expr, |$b:ident| $from_f64:expr) => {
        element!($rust, $dtype, |$a| $to_f64, |$b| $from_f64, |x| Element::to_f64(x) as i64, |x| {
            <$rust as Element>::from_f64(x as f64)
        });
    };
    ($rust:ty, $dtype:ident, |$a:ident| $to_f64:expr, |$b:ident| $from_f64:expr,
     |$c:ident| $to_i64:expr, |$d:ident| $from_i64:expr) => {
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
            #[inline]
            fn to_f64(self) -> f64 {
                let $a = self;
                $to_f64
            }
            #[inline]
            fn from_f64($b: f64) -> Self {
                $from_f64
            }
            #[inline]
            fn to_i64(self) -> i64 {
                let $c = self;
                $to_i64
            }
            #[inline]
            fn from_i64($d: i64) -> Self {
                $from_i64
            }
        }
    };
}

element!(i8, I8);
element!(i16, I16);
element!(i32, I32);
element!(i64, I64);
element!(u8, U8);
element!(u16, U16);
element!(u32, U32);
element!(u64, U64);
element!(f32, F32);
element!(f64, F64);
element!(f16, F16, |x| f64::from(x), |x| f16::from_f64(x));
element!(bf16, BF16, |x| f64::from(x), |x| bf16::from_f64(x));
element!(Bool, Bool, |x| f64::from(u8::from(x.get())), |x| Bool::from(x != 0.0));
element!(Complex, C64, |x| f64::from(x.re), |x| Complex { re: x as f32, im: 0.0 });

/// Evaluates an expression with a type name bound to the [`Element`] that stores a [`DType`].
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $name:ident => $body:expr) => {
        $crate::with_element!(@each $dtype, $name, $body,
            Bool: $crate::Bool, I8: i8, I16: i16, I32: i32, I64: i64, U8: u8, U16: u16, U32: u32, U64: u64,
            F16: $crate::half::f16, BF16: $crate::half::bf16, F32: f32, F64: f64, C64: $crate::Complex)
    };
    (@each $dtype:expr, $name:ident, $body:expr, $($variant:ident: $rust:ty),*) => {
        match $dtype {
            $($crate::DType::$variant => {
                type $name = $rust;
                $body
            })*
        }
    };
}
