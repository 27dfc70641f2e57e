//! `xconv._native`. Arrays cross as bytes with a type and a shape, so that nothing here depends on NumPy's ABI.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyIterator;
use xconv::Sample;
use xconv::runtime::{Input, Interpreter, Options};
use xconv_ir::{Bytes, DType, Tensor};

pyo3::create_exception!(xconv, Error, pyo3::exceptions::PyException, "Why a model could not be converted or run.");

fn error(cause: impl ToString) -> PyErr {
    Error::new_err(cause.to_string())
}

/// A name, NumPy's name for the element type, a shape and the elements.
type Array<B> = (String, String, Vec<usize>, B);

fn inputs(arrays: Vec<Array<PyBackedBytes>>) -> PyResult<Vec<Input>> {
    let input = |(name, dtype, shape, bytes): Array<PyBackedBytes>| {
        let found = DType::ALL.into_iter().find(|own| own.name() == dtype);
        let dtype = found.ok_or_else(|| error(format!("input `{name}` is {dtype}, which is no plain number")))?;
        Ok(Input::from_parts(name, Tensor::from_bytes(dtype, &shape, Bytes::new(bytes.to_vec())).map_err(error)?))
    };
    arrays.into_iter().map(input).collect()
}

#[pyclass(frozen)]
struct Converted(xconv::Converted);

#[pymethods]
impl Converted {
    fn report(&self) -> PyResult<String> {
        serde_json::to_string(self.0.report()).map_err(error)
    }

    fn to_bytes(&self) -> PyResult<Vec<u8>> {
        self.0.to_bytes().map_err(error)
    }

    fn to_c_source(&self, name: &str) -> PyResult<String> {
        self.0.to_c_source(name).map_err(error)
    }

    fn to_c_header(&self, name: &str) -> PyResult<String> {
        self.0.to_c_header(name).map_err(error)
    }

    fn save(&self, path: PathBuf) -> PyResult<()> {
        self.0.save(path).map_err(error)
    }
}

fn next_sample(samples: &Bound<'_, PyIterator>) -> PyResult<Option<Sample>> {
    samples.py().check_signals()?;
    let Some(item) = samples.clone().next() else { return Ok(None) };
    let (key, arrays): (Option<String>, _) = item?.extract()?;
    let inputs = inputs(arrays)?;
    Ok(Some(match key {
        Some(key) => Sample::for_signature(&key, inputs),
        None => inputs.into(),
    }))
}

#[pyfunction]
fn convert(py: Python<'_>, path: PathBuf, flags: Vec<String>, samples: Option<Py<PyIterator>>) -> PyResult<Converted> {
    let options = xconv::cli::parse_options(&flags, Path::new("")).map_err(error)?;
    let mut raised = None;
    let converted = py.detach(|| match &samples {
        None => xconv::convert(path, &options),
        Some(samples) => {
            let next = || Python::attach(|py| next_sample(samples.bind(py))).map_err(|own| raised = Some(own)).ok()?;
            xconv::convert_with_samples(path, &options, std::iter::from_fn(next))
        }
    });
    // The user's own exception ended the samples, so whatever came of them does not count.
    raised.map_or_else(|| converted.map(Converted).map_err(error), Err)
}

/// A name, an element type, a shape with `None` for open sizes, and a scale with its zero point.
type Port = (String, &'static str, Vec<Option<usize>>, Option<(f32, i64)>);

#[pyclass(frozen)]
struct Model(xconv::runtime::Model);

#[pymethods]
impl Model {
    #[new]
    fn new(content: PyBackedBytes, rounding: &str, threads: NonZeroUsize) -> PyResult<Self> {
        let options = Options::default().with_rounding(rounding.parse().map_err(error)?).with_threads(threads);
        xconv::runtime::Model::from_bytes(content.to_vec(), options).map(Self).map_err(error)
    }

    fn signatures(&self) -> Vec<(String, Vec<Port>, Vec<Port>)> {
        let ports = |own: Vec<xconv::runtime::TensorInfo>| {
            own.into_iter().map(|port| (port.name, port.dtype, port.shape, port.quantization)).collect()
        };
        self.0.signatures().into_iter().map(|own| (own.key, ports(own.inputs), ports(own.outputs))).collect()
    }

    fn session(&self) -> PyResult<Session> {
        Ok(Session { interpreter: Mutex::new(self.0.interpreter().map_err(error)?) })
    }
}

#[pyclass(frozen)]
struct Session {
    interpreter: Mutex<Interpreter>,
}

#[pymethods]
impl Session {
    fn run(&self, py: Python<'_>, key: &str, arrays: Vec<Array<PyBackedBytes>>) -> PyResult<Vec<Array<Vec<u8>>>> {
        let inputs = inputs(arrays)?;
        py.detach(|| {
            let mut interpreter = self.interpreter.lock().unwrap_or_else(PoisonError::into_inner);
            let outputs = interpreter.run_signature(key, &inputs).map_err(error)?;
            let array = |(name, view): (&String, xconv::runtime::View<'_>)| {
                (
                    name.clone(),
                    view.ty.dtype.name().to_owned(),
                    view.ty.fixed_shape().unwrap_or_default(),
                    view.bytes.to_vec(),
                )
            };
            Ok(outputs.views().map(array).collect())
        })
    }

    fn reset_variables(&self, py: Python<'_>) {
        py.detach(|| self.interpreter.lock().unwrap_or_else(PoisonError::into_inner).reset_variables());
    }
}

#[pyfunction]
fn main(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| xconv::cli::main(arguments))
}

#[pyfunction]
fn json(py: Python<'_>, arguments: Vec<OsString>) -> String {
    py.detach(|| xconv::cli::json(arguments))
}

#[pymodule(name = "_native")]
fn native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("Error", module.py().get_type::<Error>())?;
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<Converted>()?;
    module.add_class::<Model>()?;
    module.add_class::<Session>()?;
    module.add_function(wrap_pyfunction!(json, module)?)?;
    module.add_function(wrap_pyfunction!(convert, module)?)?;
    module.add_function(wrap_pyfunction!(main, module)?)
}
