//! Runs files that TensorFlow's converter wrote, against the answers of LiteRT's reference kernels.
//!
//! `testdata/make/converted.py` writes both, and describes the layout of the answers.

use std::fmt::Debug;
use std::fs;
use std::num::NonZeroUsize;

use bytemuck::{Pod, pod_read_unaligned};
use xconv_runtime::ndarray::ArrayD;
use xconv_runtime::{Element, Input, Isa, Model, Options, TensorInfo};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../testdata/converted");
/// Those that were converted in every mode.
const MODELS: [&str; 3] = ["attention", "convolutions", "resampling"];

/// Takes the next tensor from the front of a recording.
fn take<T: Pod>(recording: &mut &[u8], tensor: &TensorInfo) -> ArrayD<T> {
    let shape: Vec<usize> = tensor.shape.iter().map(|size| size.unwrap()).collect();
    let bytes = recording.split_off(..shape.iter().product::<usize>() * size_of::<T>()).unwrap();
    ArrayD::from_shape_vec(shape, bytes.chunks(size_of::<T>()).map(pod_read_unaligned).collect()).unwrap()
}

fn replay<T: Element + Pod + Debug>(name: &str, options: Options, agree: fn(T, T) -> bool) {
    let model = Model::open(format!("{FOLDER}/{name}.tflite"), options).unwrap();
    let mut signature = model.signatures().remove(0);
    signature.outputs.sort_by(|a, b| a.name.cmp(&b.name));
    let mut interpreter = model.interpreter().unwrap();

    let recording = fs::read(format!("{FOLDER}/{name}.bin")).unwrap();
    assert!(!recording.is_empty());
    let mut recording = &recording[..];
    while !recording.is_empty() {
        let input = Input::new("x", &take::<T>(&mut recording, &signature.inputs[0]));
        let outputs = interpreter.run(&[input]).unwrap();
        for output in &signature.outputs {
            let expected = take::<T>(&mut recording, output);
            let found = outputs.get::<T>(&output.name).unwrap();
            assert_eq!(found.shape(), expected.shape());
            for (&found, &expected) in found.iter().zip(&expected) {
                assert!(agree(found, expected), "{name}, `{}`, {options:?}: {found:?}, not {expected:?}", output.name);
            }
        }
    }
}

fn replay_everywhere<T: Element + Pod + Debug>(models: &[&str], mode: &str, agree: fn(T, T) -> bool) {
    for model in models {
        for isa in Isa::available() {
            for threads in [1, 2] {
                let options = Options::default().with_isa(isa).with_threads(NonZeroUsize::new(threads).unwrap());
                replay(&format!("{model}.{mode}"), options, agree);
            }
        }
    }
}

/// Floats are summed in another order than LiteRT's.
fn close(found: f32, expected: f32) -> bool {
    (found - expected).abs() <= 1e-5 * expected.abs().max(1.0)
}

#[test]
fn float_files_give_close_answers() {
    replay_everywhere(&MODELS, "float", close);
    replay_everywhere(&["recurrence"], "float", close);
}

#[test]
fn dynamic_range_files_give_close_answers() {
    replay_everywhere(&MODELS, "dynamic", close);
}

#[test]
fn int8_files_give_the_same_bits() {
    replay_everywhere::<i8>(&MODELS, "int8", |found, expected| found == expected);
}

#[test]
fn int16x8_files_give_the_same_bits() {
    replay_everywhere::<i16>(&MODELS, "int16x8", |found, expected| found == expected);
}
