//! What a kernel is built from: the facts of one call, and typed views of its memory.

use bytemuck::Pod;
use xconv_ir::shape::Operand;
use xconv_ir::{DType, Element, Error, Op, Quantization, Result, Type, invalid, unsupported, with_element};

use crate::kernel::{Buffers, Call, Kernel};

/// An operand or result, with its shape fixed.
#[derive(Clone)]
pub(super) struct TensorSpec<'a> {
    pub ty: &'a Type,
    /// The type's own, or the wider one in which a kernel works.
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub quantization: Option<&'a Quantization>,
    operand: Option<Operand<'a>>,
}

impl<'a> TensorSpec<'a> {
    fn new(ty: &'a Type, operand: Option<Operand<'a>>) -> Result<Self> {
        let shape = ty.fixed_shape().ok_or_else(|| invalid!("a kernel needs fixed shapes, not {ty}"))?;
        Ok(Self { ty, dtype: ty.dtype, shape, quantization: ty.quantization.as_ref(), operand })
    }

    pub fn len(&self) -> usize {
        volume(&self.shape)
    }

    /// The size of the last axis; a scalar has one element.
    pub fn depth(&self) -> usize {
        self.shape.last().copied().unwrap_or(1)
    }

    /// The sizes before `axis`, of it, and after it.
    pub fn around(&self, axis: usize) -> [usize; 3] {
        [volume(&self.shape[..axis]), self.shape[axis], volume(&self.shape[axis + 1..])]
    }

    /// The elements of an integer operand that shapes the kernel itself.
    pub fn known(&self, role: &str) -> Result<Vec<i64>> {
        let partial = || self.operand?.partial?.iter().map(|element| element.known()).collect();
        let constant = self.operand.and_then(|operand| operand.constant);
        constant
            .map(|tensor| tensor.to_i64s())
            .or_else(partial)
            .ok_or_else(|| unsupported!("the {role} must be constant"))
    }

    pub fn known_sizes(&self, role: &str) -> Result<Vec<usize>> {
        let size =
            |value| usize::try_from(value).map_err(|_| invalid!("the {role} must not be negative, found {value}"));
        self.known(role)?.into_iter().map(size).collect()
    }

    /// Reads an element of an integer operand of any width.
    pub fn integer_reader(&self) -> fn(&[u8], usize) -> i64 {
        with_element!(self.dtype, T => |bytes, index| Element::to_i64(view::<T>(bytes)[index]))
    }

    /// The bytes of an element that means zero.
    pub fn zero(&self) -> Vec<u8> {
        let zero_point = self.quantization.and_then(|q| q.zero_points.first().copied()).unwrap_or(0);
        with_element!(self.dtype, T => bytemuck::bytes_of(&T::from_i64(zero_point)).to_vec())
    }
}

#[derive(Clone)]
pub(super) struct Site<'a> {
    pub op: &'a Op,
    pub inputs: Vec<TensorSpec<'a>>,
    pub outputs: Vec<TensorSpec<'a>>,
}

impl<'a> Site<'a> {
    pub fn new(call: Call<'a>) -> Result<Self> {
        let inputs =
            call.inputs.iter().map(|&operand| TensorSpec::new(operand.ty, Some(operand))).collect::<Result<_>>()?;
        let outputs = call.outputs.iter().map(|ty| TensorSpec::new(ty, None)).collect::<Result<_>>()?;
        Ok(Self { op: call.op, inputs, outputs })
    }

    pub fn x(&self) -> &TensorSpec<'a> {
        &self.inputs[0]
    }

    pub fn out(&self) -> &TensorSpec<'a> {
        &self.outputs[0]
    }

    pub fn rescales_uint8(&self) -> bool {
        let out = self.out();
        let differs = |x: &TensorSpec<'_>| x.quantization.zip(out.quantization).is_some_and(|(x, out)| x != out);
        out.dtype == DType::U8 && self.inputs.iter().any(differs)
    }

    pub fn no_kernel(&self) -> Error {
        let names = |tensors: &[TensorSpec<'_>]| {
            let name = |tensor: &TensorSpec<'_>| {
                format!("{}{}", tensor.quantization.map_or("", |_| "quantized "), tensor.dtype)
            };
            tensors.iter().map(name).collect::<Vec<_>>().join(", ")
        };
        unsupported!("no kernel for {:?} from ({}) to ({})", self.op, names(&self.inputs), names(&self.outputs))
    }
}

pub(super) type Prepared = Result<Box<dyn Kernel>>;

type Run = dyn Fn(Buffers<'_, '_>) -> Result<()> + Send + Sync;

struct Closure {
    scratch_bytes: usize,
    run: Box<Run>,
}

impl Kernel for Closure {
    fn name(&self) -> &'static str {
        "reference"
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    fn run(&self, buffers: Buffers<'_, '_>) -> Result<()> {
        (self.run)(buffers)
    }
}

/// A kernel with several results or with scratch memory.
pub(super) fn general(
    scratch_bytes: usize,
    run: impl Fn(Buffers<'_, '_>) -> Result<()> + Send + Sync + 'static,
) -> Prepared {
    /// Not generic, so that each of the many kernels adds little but its own loop to the build.
    #[inline(never)]
    fn boxed(scratch_bytes: usize, run: Box<Run>) -> Prepared {
        Ok(Box::new(Closure { scratch_bytes, run }))
    }
    boxed(scratch_bytes, Box::new(run))
}

/// A kernel with one result, which can fail on its data.
pub(super) fn checked<O: Pod>(run: impl Fn(&[&[u8]], &mut [O]) -> Result<()> + Send + Sync + 'static) -> Prepared {
    general(0, move |buffers| run(buffers.inputs, view_mut(buffers.outputs[0])))
}

/// A kernel from the first operand to the one result.
pub(super) fn simple<X: Pod, O: Pod>(run: impl Fn(&[X], &mut [O]) + Send + Sync + 'static) -> Prepared {
    checked(move |inputs, out| {
        run(view(inputs[0]), out);
        Ok(())
    })
}

pub(super) fn map<X: Pod, O: Pod>(function: impl Fn(X) -> O + Send + Sync + 'static) -> Prepared {
    simple(move |x: &[X], out: &mut [O]| out.iter_mut().zip(x).for_each(|(out, &x)| *out = function(x)))
}

pub(super) fn volume(shape: &[usize]) -> usize {
    shape.iter().fold(1, |product, &size| product.saturating_mul(size))
}

pub(super) fn view<T: Pod>(bytes: &[u8]) -> &[T] {
    // An empty slice need not be aligned.
    if bytes.is_empty() { &[] } else { bytemuck::cast_slice(bytes) }
}

pub(super) fn view_mut<T: Pod>(bytes: &mut [u8]) -> &mut [T] {
    if bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(bytes) }
}

/// The scratch bytes that [`take_scratch`] takes for `count` elements.
pub(super) fn scratch_size<T>(count: usize) -> usize {
    (count * size_of::<T>()).next_multiple_of(64)
}

/// Takes `count` elements from the front of `scratch`, which stays aligned.
pub(super) fn take_scratch<'s, T: Pod>(scratch: &mut &'s mut [u8], count: usize) -> &'s mut [T] {
    let (taken, rest) = std::mem::take(scratch).split_at_mut(scratch_size::<T>(count));
    *scratch = rest;
    view_mut(&mut taken[..count * size_of::<T>()])
}

/// Binds a type name to the unsigned integer as wide as an element, for kernels that only move data.
macro_rules! with_width {
    ($dtype:expr, $name:ident => $body:expr) => {
        with_width!(@each $dtype, $name, $body, 1: u8, 2: u16, 4: u32, _: [u32; 2])
    };
    (@each $dtype:expr, $name:ident, $body:expr, $($size:tt: $rust:ty),*) => {
        match $dtype.size() {
            $($size => {
                type $name = $rust;
                $body
            })*
        }
    };
}
pub(super) use with_width;
