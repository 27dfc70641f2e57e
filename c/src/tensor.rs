//! `xconv_tensor`, in both directions.

use std::ffi::{CString, c_char, c_void};

use xconv_runtime::ndarray::ArrayViewD;
use xconv_runtime::{InputView, TensorInfo};

use crate::pointers::{slice, text};
use crate::status::{Failure, Result, Status, c_text, misuse};

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Tensor {
    name: *const c_char,
    element: i32,
    rank: usize,
    shape: *const i64,
    data: *const c_void,
    bytes: usize,
    scale: f32,
    zero_point: i64,
}

/// Tensors as C sees them, with the names and shapes that they point at.
pub struct Tensors {
    pub list: Vec<Tensor>,
    shapes: Vec<Vec<i64>>,
    _names: Vec<CString>,
}

impl Tensors {
    pub fn new(infos: &[TensorInfo]) -> Self {
        let names: Vec<CString> = infos.iter().map(|info| c_text(&info.name)).collect();
        let size = |size: &Option<usize>| size.map_or(-1, |size| size as i64);
        let shapes: Vec<Vec<i64>> = infos.iter().map(|info| info.shape.iter().map(size).collect()).collect();
        let tensor = |((info, name), shape): ((&TensorInfo, &CString), &Vec<i64>)| {
            let (scale, zero_point) = info.quantization.unwrap_or_default();
            Tensor {
                name: name.as_ptr(),
                element: element_number(info.dtype),
                rank: shape.len(),
                shape: shape.as_ptr(),
                data: std::ptr::null(),
                bytes: 0,
                scale,
                zero_point,
            }
        };
        Self { list: infos.iter().zip(&names).zip(&shapes).map(tensor).collect(), shapes, _names: names }
    }

    /// Points the tensor at `index` at a result.
    pub fn set(&mut self, index: usize, sizes: impl Iterator<Item = usize>, bytes: &[u8]) {
        let shape = &mut self.shapes[index];
        shape.clear();
        shape.extend(sizes.map(|size| size as i64));
        let tensor = &mut self.list[index];
        tensor.rank = shape.len();
        tensor.shape = shape.as_ptr();
        tensor.data = bytes.as_ptr().cast();
        tensor.bytes = bytes.len();
    }
}

macro_rules! elements {
    ($($number:literal $name:literal $variant:ident $rust:ty),*) => {
        fn element_number(name: &str) -> i32 {
            match name {
                $($name => $number,)*
                _ => 0,
            }
        }

        enum Array<'a> {
            $($variant(ArrayViewD<'a, $rust>),)*
        }

        impl Lent<'_> {
            pub fn view(&self) -> Result<InputView<'_>> {
                Ok(match &self.array {
                    $(Array::$variant(array) => InputView::new(self.name, array)?,)*
                })
            }
        }

        /// # Safety
        /// As for [`Tensor::lend`], and the elements are valid for their type.
        unsafe fn array<'a>(tensor: &Tensor, name: &str, shape: &[usize]) -> Result<Array<'a>> {
            match tensor.element {
                // SAFETY: the caller vouches for it.
                $($number => unsafe { typed(tensor, name, shape) }.map(Array::$variant),)*
                other => Err(misuse(format!("input `{name}` has the type {other}, which no input can have"))),
            }
        }
    };
}
elements!(
    1 "float32" F32 f32, 2 "float16" F16 half::f16, 3 "float64" F64 f64,
    4 "int8" I8 i8, 5 "int16" I16 i16, 6 "int32" I32 i32, 7 "int64" I64 i64,
    8 "uint8" U8 u8, 9 "uint16" U16 u16, 10 "uint32" U32 u32, 11 "uint64" U64 u64,
    12 "bool" Bool bool
);

/// An input that stays in the caller's memory.
pub struct Lent<'a> {
    name: &'a str,
    array: Array<'a>,
}

impl Tensor {
    /// # Safety
    /// The tensor's pointers are null, or lead to what its fields say, which stays unchanged for `'a`.
    pub unsafe fn lend<'a>(&self) -> Result<Lent<'a>> {
        // SAFETY: the caller vouches for each pointer, and only a bool has invalid values, which are refused first.
        unsafe {
            let name = text(self.name, "an input's name")?;
            let sizes = slice(self.shape, self.rank, "an input's shape")?;
            let shape = sizes.iter().map(|&size| usize::try_from(size)).collect::<std::result::Result<Vec<_>, _>>();
            let shape =
                shape.map_err(|_| mismatch(format!("input `{name}` has the shape {sizes:?}: give every size")))?;
            let bytes = slice(self.data.cast::<u8>(), self.bytes, "an input's data")?;
            if self.element == element_number("bool") && bytes.iter().any(|&byte| byte > 1) {
                return Err(mismatch(format!("input `{name}` has a bool that is neither 0 nor 1")));
            }
            Ok(Lent { name, array: array(self, name, &shape)? })
        }
    }
}

fn mismatch(cause: String) -> Failure {
    Failure(Status::Mismatch, cause)
}

/// # Safety
/// As for [`Tensor::lend`], and the elements are valid values of `T`.
unsafe fn typed<'a, T>(tensor: &Tensor, name: &str, shape: &[usize]) -> Result<ArrayViewD<'a, T>> {
    let misfit = || mismatch(format!("input `{name}` has {} bytes, which do not fill {shape:?}", tensor.bytes));
    if shape.iter().try_fold(size_of::<T>(), |bytes, &size| bytes.checked_mul(size)) != Some(tensor.bytes) {
        return Err(misfit());
    }
    // SAFETY: the caller vouches for that many bytes.
    let elements = unsafe { slice(tensor.data.cast::<T>(), tensor.bytes / size_of::<T>(), "an input's data") }?;
    ArrayViewD::from_shape(shape, elements).map_err(|_| misfit())
}
