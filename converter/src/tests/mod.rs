//! Tests on core graphs that are built here: every operator in many types and ranks, and random networks.

mod cases;
mod control;
mod devices;
mod disputed;
mod exactness;
mod fed;
mod random;
mod sample;
mod sweep;
mod tables;

use xconv_ir::{Bytes, DType, Model, Result, Tensor, tflite};
use xconv_runtime::{Options, Program};

fn run(model: &Model, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    Program::new(model.clone(), Options::default())?.session()?.run(0, inputs)
}

fn run_file(file: &[u8], inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    run(&tflite::read(Bytes::new(file.to_vec()))?, inputs)
}

/// `.ci/kernels.py` looks at the second call, which draws other random numbers than the first.
fn run_file_as_swept(file: &[u8], inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let model = tflite::read(Bytes::new(file.to_vec()))?;
    let draws = model.random_outputs()[0].contains(&true);
    let mut session = Program::new(model, Options::default())?.session()?;
    if draws {
        session.run(0, inputs)?;
    }
    session.run(0, inputs)
}

fn agree(a: &[Tensor], b: &[Tensor], tolerance: f64) -> bool {
    let close =
        |(a, b): (f64, f64)| a.is_nan() && b.is_nan() || a == b || (a - b).abs() <= tolerance * a.abs().max(1.0);
    a.iter().zip(b).all(|(a, b)| {
        let is_inexact = a.dtype().is_float() || a.dtype() == DType::C64;
        a == b || a.ty() == b.ty() && is_inexact && a.to_f64s().into_iter().zip(b.to_f64s()).all(close)
    })
}
