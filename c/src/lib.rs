//! The C interface to the runtime. `include/xconv.h` documents it, and `c/test` holds the two against each other.

#![allow(unsafe_code, reason = "C hands over pointers")]
#![allow(clippy::missing_safety_doc, reason = "the header states what each function needs")]

mod pointers;
mod status;
mod tensor;

use std::ffi::{CString, c_char, c_void};
use std::num::NonZeroUsize;

use xconv_runtime::{Options, Rounding};

use self::pointers::{checked, slice, text};
use self::status::{Result, Status, c_text, guarded, misuse};
use self::tensor::{Lent, Tensor, Tensors};

#[repr(C)]
pub struct Signature {
    key: *const c_char,
    inputs: *const Tensor,
    input_count: usize,
    outputs: *const Tensor,
    output_count: usize,
}

pub struct Model {
    inner: xconv_runtime::Model,
    signatures: Vec<Signature>,
    /// What `signatures` point at.
    _parts: Vec<(CString, Tensors, Tensors)>,
}

impl Model {
    fn boxed(inner: xconv_runtime::Model) -> *mut Self {
        let described = inner.signatures().into_iter();
        let parts: Vec<_> =
            described.map(|own| (c_text(&own.key), Tensors::new(&own.inputs), Tensors::new(&own.outputs))).collect();
        let signatures = parts.iter().map(|(key, inputs, outputs)| Signature {
            key: key.as_ptr(),
            inputs: inputs.list.as_ptr(),
            input_count: inputs.list.len(),
            outputs: outputs.list.as_ptr(),
            output_count: outputs.list.len(),
        });
        Box::into_raw(Box::new(Self { inner, signatures: signatures.collect(), _parts: parts }))
    }
}

pub struct Interpreter {
    inner: xconv_runtime::Interpreter,
    /// For each signature, its key and its outputs.
    outputs: Vec<(String, Tensors)>,
}

impl Interpreter {
    fn run(&mut self, key: Option<&str>, inputs: &[Lent<'_>]) -> Result<&[Tensor]> {
        let key = match (key, &self.outputs[..]) {
            (Some(key), _) => key,
            (None, [(only, _)]) => only,
            (None, _) => "serving_default",
        };
        let views = inputs.iter().map(Lent::view).collect::<Result<Vec<_>>>()?;
        let results = self.inner.run_signature_borrowed(key, &views)?;
        let index = self.outputs.iter().position(|(own, _)| own == key).expect("the signature has just run");
        let tensors = &mut self.outputs[index].1;
        for (position, (_, view)) in results.views().enumerate() {
            tensors.set(position, view.ty.shape.iter().filter_map(|dim| dim.fixed()), view.bytes);
        }
        Ok(&tensors.list)
    }
}

fn options(rounding: i32, threads: usize) -> Result<Options> {
    let rounding = match rounding {
        0 => Rounding::Reference,
        1 => Rounding::Fast,
        other => return Err(misuse(format!("{other} is no rounding"))),
    };
    let threads = NonZeroUsize::new(threads).ok_or_else(|| misuse("there must be at least one thread"))?;
    Ok(Options::default().with_rounding(rounding).with_threads(threads))
}

#[unsafe(no_mangle)]
pub extern "C" fn xconv_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[unsafe(no_mangle)]
pub extern "C" fn xconv_last_error() -> *const c_char {
    status::last_error()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn xconv_model_open(
    path: *const c_char,
    rounding: i32,
    threads: usize,
    model: *mut *mut Model,
) -> Status {
    // SAFETY: the header asks for a text, and for a place for the result.
    guarded(|| unsafe {
        let place = checked(model, "model")?;
        place.write(Model::boxed(xconv_runtime::Model::open(text(path, "path")?, options(rounding, threads)?)?));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn xconv_model_from_bytes(
    data: *const c_void,
    bytes: usize,
    rounding: i32,
    threads: usize,
    model: *mut *mut Model,
) -> Status {
    // SAFETY: the header asks that the bytes outlast the model and its interpreters, and for a place for the result.
    guarded(|| unsafe {
        let place = checked(model, "model")?;
        let content: &'static [u8] = slice(data.cast(), bytes, "data")?;
        place.write(Model::boxed(xconv_runtime::Model::from_bytes(content, options(rounding, threads)?)?));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn xconv_model_signatures(
    model: *const Model,
    signatures: *mut *const Signature,
    count: *mut usize,
) -> Status {
    // SAFETY: the header asks for a living model, and for places for the results.
    guarded(|| unsafe {
        let own = &checked(model, "model")?.as_ref().signatures;
        let count = checked(count, "count")?;
        checked(signatures, "signatures")?.write(own.as_ptr());
        count.write(own.len());
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn xconv_model_free(model: *mut Model) {
    // SAFETY: the header asks for a model that `Model::boxed` made, or null.
    unsafe { free(model) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn xconv_interpreter_new(model: *const Model, interpreter: *mut *mut Interpreter) -> Status {
    // SAFETY: the header asks for a living model, and for a place for the result.
    guarded(|| unsafe {
        let place = checked(interpreter, "interpreter")?;
        let model = &checked(model, "model")?.as_ref().inner;
        let outputs = model.signatures().into_iter().map(|own| (own.key, Tensors::new(&own.outputs))).collect();
        place.write(Box::into_raw(Box::new(Interpreter { inner: model.interpreter()?, outputs })));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn xconv_interpreter_run(
    interpreter: *mut Interpreter,
    key: *const c_char,
    inputs: *const Tensor,
    input_count: usize,
    outputs: *mut *const Tensor,
    output_count: *mut usize,
) -> Status {
    // SAFETY: the header asks for an interpreter that no other thread uses, for inputs that outlast the outputs and are
    // none of its own results, and for places for the results.
    guarded(|| unsafe {
        let outputs = checked(outputs, "outputs")?;
        let output_count = checked(output_count, "output_count")?;
        let key = if key.is_null() { None } else { Some(text(key, "key")?) };
        let lent =
            slice(inputs, input_count, "inputs")?.iter().map(|input| input.lend()).collect::<Result<Vec<_>>>()?;
        let results = checked(interpreter, "interpreter")?.as_mut().run(key, &lent)?;
        outputs.write(results.as_ptr());
        output_count.write(results.len());
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn xconv_interpreter_reset_variables(interpreter: *mut Interpreter) -> Status {
    guarded(|| {
        // SAFETY: the header asks for an interpreter that no other thread uses.
        unsafe { checked(interpreter, "interpreter")?.as_mut() }.inner.reset_variables();
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn xconv_interpreter_free(interpreter: *mut Interpreter) {
    // SAFETY: the header asks for an interpreter that `xconv_interpreter_new` made, or null.
    unsafe { free(interpreter) }
}

/// `pointer` is null, or came from a box that nothing uses any more.
unsafe fn free<T>(pointer: *mut T) {
    if !pointer.is_null() {
        guarded(|| {
            // SAFETY: the caller vouches for it.
            drop(unsafe { Box::from_raw(pointer) });
            Ok(())
        });
    }
}
