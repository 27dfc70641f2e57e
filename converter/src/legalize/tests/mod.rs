//! Every operator in many types and ranks: legalizing keeps its results, and real runtimes get the same ones.

mod cases;
mod control;
mod sample;

use std::io::Write;

use serde_json::json;
use xconv_ir::{DType, Model, Result, Tensor, tflite};
use xconv_runtime::{Options, Program};

use self::cases::Cases;
use self::sample::{Sample, Sizes, Variant};
use super::{legalize, separate_outputs};
use crate::Target;

const DTYPES: [DType; 13] = {
    use DType::*;
    [F32, I32, Bool, I8, I16, I64, U8, U16, U32, U64, F16, F64, C64]
};

fn variants() -> Vec<Variant> {
    let variant = |dtype, rank, sizes| Variant { dtype, rank, sizes };
    let mut variants = DTYPES.map(|dtype| variant(dtype, 3, Sizes::Fixed)).to_vec();
    for &dtype in &DTYPES[..3] {
        variants.extend([0, 1, 4, 5, 6, 7, 9].map(|rank| variant(dtype, rank, Sizes::Fixed)));
    }
    variants.extend([1, 3, 7].map(|rank| variant(DType::F32, rank, Sizes::Open)));
    variants.extend([Sizes::FirstEmpty, Sizes::LastEmpty].map(|sizes| variant(DType::F32, 3, sizes)));
    variants
}

fn run(model: &Model, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    Program::new(model.clone(), Options::default())?.session()?.run(0, inputs)
}

fn agree(a: &Tensor, b: &Tensor) -> bool {
    let close = |(a, b): (f64, f64)| a.is_nan() && b.is_nan() || a == b || (a - b).abs() <= 1e-2 * a.abs().max(1.0);
    let is_inexact = a.dtype().is_float() || a.dtype() == DType::C64;
    a == b || a.ty() == b.ty() && is_inexact && a.to_f64s().into_iter().zip(b.to_f64s()).all(close)
}

struct Legalized {
    name: String,
    file: Vec<u8>,
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
}

/// The cases that legalize, each held to the results that it had before, and the number that are refused.
fn sweep(target: Option<Target>) -> (Vec<Legalized>, usize) {
    let (mut legalized, mut refused, mut faults) = (Vec::new(), 0, Vec::new());
    for (name, build) in Cases::all().0 {
        for variant in variants() {
            let sample = Sample::new(variant);
            let Ok(outputs) = build(&sample) else { continue };
            let (mut model, inputs) = sample.finish(outputs);
            let Ok(outputs) = run(&model, &inputs) else { continue };
            let name = format!("{name} {} {} {:?}", variant.dtype, variant.rank, variant.sizes);
            if let Err(error) = legalize(&mut model, target) {
                println!("{name}: refused: {error}");
                refused += 1;
                continue;
            }
            separate_outputs(&mut model);
            let file = tflite::encode(&model).unwrap();
            let reread = tflite::read(xconv_ir::Bytes::new(file.to_vec())).and_then(|model| run(&model, &inputs));
            if !reread.as_ref().is_ok_and(|found| found.iter().zip(&outputs).all(|(a, b)| agree(a, b))) {
                faults.push(format!("{name}: {reread:?}, not {outputs:?}"));
            }
            if target.is_none_or(|target| target.check(&model, file.operators()).is_ok()) {
                legalized.push(Legalized { name, file: file.to_vec(), inputs, outputs });
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    (legalized, refused)
}

#[test]
fn legalizing_keeps_results() {
    let (legalized, refused) = sweep(None);
    assert!(legalized.len() > 7 * refused, "{} cases convert, and {refused} are refused", legalized.len());
}

/// Writes what `.ci/kernels.py` reads.
#[test]
#[ignore = "its files are for the real runtimes"]
fn write_sweeps() {
    let folder = std::path::PathBuf::from(std::env::var_os("XCONV_SWEEPS").expect("XCONV_SWEEPS names a folder"));
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let array = |tensor: &Tensor| json!([tensor.dtype().name(), tensor.shape(), hex(tensor.bytes())]);
    for runtime in ["litert", "2.14", "micro"] {
        let mut out = std::fs::File::create(folder.join(format!("{runtime}.jsonl"))).unwrap();
        for Legalized { name, file, inputs, outputs } in sweep(runtime.parse().ok()).0 {
            let [inputs, outputs] = [inputs, outputs].map(|tensors| tensors.iter().map(array).collect::<Vec<_>>());
            let line = json!({"name": name, "file": hex(&file), "inputs": inputs, "outputs": outputs}).to_string();
            writeln!(out, "{line}").unwrap();
        }
    }
}
