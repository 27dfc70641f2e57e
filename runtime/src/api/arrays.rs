//! The arrays that go into an inference and come out of it.

use std::fmt;
use std::sync::Arc;

use ndarray::{ArrayRef, ArrayViewD, Dimension, IxDyn};
use xconv_ir::{Bytes, DType, Tensor};

use super::error::{Error, Result};
use crate::program::position;
use crate::session::Given;

mod sealed {
    pub trait Stored: bytemuck::CheckedBitPattern + bytemuck::NoUninit + Send + Sync {
        const DTYPE: xconv_ir::DType;
    }
}

/// The element type of an input or an output: `bool`, an integer of 8 to 64 bits, `half::f16`, `f32` or `f64`.
pub trait Element: sealed::Stored {}

macro_rules! elements {
    ($($rust:ty: $dtype:ident),*) => {$(
        impl sealed::Stored for $rust {
            const DTYPE: DType = DType::$dtype;
        }
        impl Element for $rust {}
    )*};
}
elements!(bool: Bool, half::f16: F16, f32: F32, f64: F64);
elements!(i8: I8, i16: I16, i32: I32, i64: I64, u8: U8, u16: U16, u32: U32, u64: U64);

/// An array for the input of some name. It can be used in any number of runs.
#[derive(Debug, Clone)]
pub struct Input {
    pub(super) name: String,
    /// Shared, since a clone of a tensor allocates its shape.
    pub(super) tensor: Arc<Tensor>,
}

struct Values<T>(Vec<T>);

impl<T: Element> AsRef<[u8]> for Values<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

impl Input {
    /// Copies `array`, which may have any memory layout.
    pub fn new<T: Element, D: Dimension>(name: &str, array: &ArrayRef<T, D>) -> Self {
        let values = array.as_slice().map_or_else(|| array.iter().copied().collect(), <[T]>::to_vec);
        let tensor = Tensor::from_bytes(T::DTYPE, array.shape(), Bytes::new(Values(values)));
        Self { name: name.to_owned(), tensor: Arc::new(tensor.expect("an array fills its shape")) }
    }

    #[doc(hidden)]
    pub fn from_parts(name: String, tensor: Tensor) -> Self {
        Self { name, tensor: Arc::new(tensor) }
    }

    #[doc(hidden)]
    pub fn parts(&self) -> (&str, &Tensor) {
        (&self.name, &self.tensor)
    }
}

/// An array that is lent to a run, for the input of some name.
#[derive(Clone, Copy)]
pub struct InputView<'a> {
    pub(super) name: &'a str,
    pub(crate) given: Given<'a>,
}

impl<'a> InputView<'a> {
    /// Borrows `array`, whose elements must adjoin in row-major order. [`Input::new`] copies any other.
    pub fn new<T: Element, D: Dimension>(name: &'a str, array: &'a ArrayRef<T, D>) -> Result<Self> {
        let refusal = || Error::Mismatch(format!("input `{name}` cannot be borrowed: it is not in row-major order"));
        let bytes = bytemuck::cast_slice(array.as_slice().ok_or_else(refusal)?);
        Ok(Self { name, given: Given { dtype: T::DTYPE, shape: array.shape(), bytes, owner: None } })
    }
}

impl fmt::Debug for InputView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Given { dtype, shape, .. } = self.given;
        f.debug_struct("InputView").field("name", &self.name).field("dtype", &dtype).field("shape", &shape).finish()
    }
}

/// The results of a run, which stay in the interpreter's memory.
pub struct Outputs<'a> {
    pub(super) names: &'a [String],
    pub(super) results: crate::Results<'a>,
}

impl<'a> Outputs<'a> {
    #[doc(hidden)]
    pub fn views(&self) -> impl Iterator<Item = (&'a String, crate::View<'a>)> + use<'a> {
        self.names.iter().zip(self.results.iter())
    }

    /// The output called `name`, whose elements must be of type `T`.
    pub fn get<T: Element>(&self, name: &str) -> Result<ArrayViewD<'a, T>> {
        let index = position("output", self.names.iter().map(String::as_str), name).map_err(Error::Mismatch)?;
        let view = self.results.iter().nth(index).expect("each name has a result");
        if view.ty.dtype != T::DTYPE {
            return Err(Error::Mismatch(format!("output `{name}` is {}, not {}", view.ty.dtype, T::DTYPE)));
        }
        let failed = |cause: &dyn fmt::Display| Error::Failed(format!("output `{name}`: {cause}"));
        let values = match view.bytes {
            // An empty slice need not be aligned.
            [] => &[],
            bytes => bytemuck::checked::try_cast_slice(bytes).map_err(|_| failed(&"a bool is neither 0 nor 1"))?,
        };
        // Up to four axes, this takes no allocation.
        let mut shape = IxDyn::zeros(view.ty.rank());
        for (axis, size) in view.ty.shape.iter().enumerate() {
            shape[axis] = size.fixed().expect("a view's shape is fixed");
        }
        ArrayViewD::from_shape(shape, values).map_err(|cause| failed(&cause))
    }
}

impl fmt::Debug for Outputs<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.names.iter().zip(self.results.iter().map(|view| view.ty.to_string()))).finish()
    }
}
