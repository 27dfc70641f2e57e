//! Constant data: a type-tagged, shared, aligned buffer.

use std::fmt;

use crate::{Bytes, DType, Element, Result, Type, invalid, require, with_element};

struct Elements<T>(Vec<T>);

impl<T: Element> AsRef<[u8]> for Elements<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

/// Row-major, little-endian elements. Clones share the data.
#[derive(Clone)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    data: Bytes,
    /// Whether these are four-bit weights, held as int8.
    is_int4: bool,
}

fn element_count(shape: &[usize]) -> Option<usize> {
    shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size))
}

impl Tensor {
    /// The most bytes that one tensor may be asked to allocate.
    pub const MAX_BYTES: usize = u32::MAX as usize;

    /// # Panics
    /// If `values` does not fill `shape`.
    pub fn new<T: Element>(shape: &[usize], values: Vec<T>) -> Self {
        assert_eq!(element_count(shape), Some(values.len()), "the values must fill the shape {shape:?}");
        Self { dtype: T::DTYPE, shape: shape.to_vec(), data: Bytes::new(Elements(values)), is_int4: false }
    }

    /// Weights that every kernel sees as int8, and that a file holds in four bits each.
    pub fn int4(shape: &[usize], values: Vec<i8>) -> Result<Self> {
        require!(values.iter().all(|value| (-8..8).contains(value)), "a weight does not fit four bits");
        Ok(Self { is_int4: true, ..Self::new(shape, values) })
    }

    pub fn is_int4(&self) -> bool {
        self.is_int4
    }

    pub fn scalar<T: Element>(value: T) -> Self {
        Self::new(&[], vec![value])
    }

    pub fn vector<T: Element>(values: Vec<T>) -> Self {
        Self::new(&[values.len()], values)
    }

    /// Shares `data`, or copies it if it is not aligned for `dtype`.
    pub fn from_bytes(dtype: DType, shape: &[usize], data: Bytes) -> Result<Self> {
        let needed = element_count(shape).and_then(|count| count.checked_mul(dtype.size()));
        require!(needed == Some(data.len()), "{} bytes do not fill a {dtype}{shape:?} tensor", data.len());
        Ok(with_element!(dtype, T => match bytemuck::try_cast_slice::<u8, T>(&data) {
            Ok(_) => Self { dtype, shape: shape.to_vec(), data, is_int4: false },
            Err(_) => Self::new::<T>(shape, bytemuck::pod_collect_to_vec(&data)),
        }))
    }

    /// The number of elements in `shape`, if a tensor of that size may be allocated.
    pub fn allowed_len(dtype: DType, shape: &[usize]) -> Result<usize> {
        element_count(shape)
            .filter(|count| count.saturating_mul(dtype.size()) <= Self::MAX_BYTES)
            .ok_or_else(|| invalid!("a {dtype}{shape:?} tensor is over the limit of 4 GiB"))
    }

    /// Every element is `value`, converted to `dtype`.
    pub fn filled(dtype: DType, shape: &[usize], value: f64) -> Result<Self> {
        let count = Self::allowed_len(dtype, shape)?;
        Ok(with_element!(dtype, T => Self::new(shape, vec![<T as Element>::from_f64(value); count])))
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn ty(&self) -> Type {
        Type::fixed(self.dtype, &self.shape)
    }

    pub fn len(&self) -> usize {
        self.data.len() / self.dtype.size()
    }

    pub fn is_empty(&self) -> bool {
        self.data.is_empty()
    }

    pub fn bytes(&self) -> &Bytes {
        &self.data
    }

    /// The elements, if they are of type `T`.
    pub fn values<T: Element>(&self) -> Result<&[T]> {
        require!(self.dtype == T::DTYPE, "expected {} data, found {}", T::DTYPE, self.dtype);
        Ok(self.elements())
    }

    fn elements<T: Element>(&self) -> &[T] {
        bytemuck::cast_slice(&self.data)
    }

    pub fn to_i64s(&self) -> Vec<i64> {
        with_element!(self.dtype, T => self.elements::<T>().iter().map(|&x| Element::to_i64(x)).collect())
    }

    pub fn to_f64s(&self) -> Vec<f64> {
        with_element!(self.dtype, T => self.elements::<T>().iter().map(|&x| Element::to_f64(x)).collect())
    }

    /// The value of every element, if there are some and they are all the same bits.
    pub fn splat(&self) -> Option<f64> {
        let (data, size) = (&*self.data, self.dtype.size());
        let uniform = !data.is_empty() && data[size..] == data[..data.len() - size];
        uniform.then(|| with_element!(self.dtype, T => Element::to_f64(self.elements::<T>()[0])))
    }

    /// The same data in another shape.
    pub fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        require!(element_count(shape) == Some(self.len()), "{} cannot take the shape {shape:?}", self.ty());
        Ok(Self { shape: shape.to_vec(), ..self.clone() })
    }

    /// What `step` makes of this tensor: new data of the same type and size, in `shape`. It runs when that is first
    /// read, so weights that are transposed and then scaled are kept only once.
    pub fn deferred(&self, shape: &[usize], step: impl Fn(Self) -> Self + Send + Sync + 'static) -> Result<Self> {
        let (dtype, own) = (self.dtype, self.shape.clone());
        let data = self.data.then(move |data| step(Self { dtype, shape: own.clone(), data, is_int4: false }).data);
        Self { data, is_int4: false, ..self.clone() }.reshaped(shape)
    }

    /// Converts each element as [`Element`] does.
    #[must_use]
    pub fn cast(&self, dtype: DType) -> Self {
        if dtype == self.dtype {
            self.clone()
        } else if self.dtype.is_integer() && dtype.is_integer() {
            let values = self.to_i64s();
            with_element!(dtype, T => Self::new(&self.shape, values.into_iter().map(T::from_i64).collect()))
        } else {
            let values = self.to_f64s();
            with_element!(dtype, T => Self::new(&self.shape, values.into_iter().map(<T as Element>::from_f64).collect()))
        }
    }
}

/// Compares bits, so a NaN equals itself.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.dtype == other.dtype && self.shape == other.shape && *self.data == *other.data
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 16;
        let more = if self.len() > SHOWN { "…" } else { "" };
        with_element!(self.dtype, T => write!(f, "{} {:?}{more}", self.ty(), &self.elements::<T>()[..self.len().min(SHOWN)]))
    }
}
