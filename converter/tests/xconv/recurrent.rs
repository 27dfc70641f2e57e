//! Keras's recurrent layers, as integer files for microcontrollers and NPUs.

use xconv::runtime::Input;
use xconv::{Mode, NoteKind, Options};
use xconv_ir::{Bytes, DType, Graph, Op, tflite};

use crate::support::{Folder, load, testdata, uniform};

const STEPS: usize = 2;

/// The file, and the SQNR that the converter measured.
fn converted(model: &str, target: &str, mode: Mode) -> (xconv::Converted, f64) {
    let mut options = Options::default();
    options.target = Some(target.parse().unwrap());
    options.input_shapes.insert("x".into(), vec![Some(1), Some(STEPS), Some(3)]);
    options.quantize.mode = Some(mode);
    let samples = (0..64).map(|seed| vec![Input::new("x", &uniform(seed, &[1, STEPS, 3], 2.0))]);
    let converted = xconv::convert_with_samples(testdata(model), &options, samples).unwrap();
    let sqnr = converted.report().quantization.as_ref().unwrap().outputs[0].sqnr_db.unwrap();
    (converted, sqnr)
}

fn graph(converted: &xconv::Converted) -> Graph {
    tflite::read(Bytes::new(converted.to_bytes().unwrap())).unwrap().signatures.remove(0).graph
}

fn operators(converted: &xconv::Converted) -> Vec<String> {
    tflite::operators(&converted.to_bytes().unwrap()).unwrap().into_iter().map(|own| own.name).collect()
}

#[test]
fn an_lstm_becomes_the_fused_operator_and_asks_for_a_reset() {
    for (target, mode, least) in [("micro", Mode::Int8, 25.0), ("ethos-u", Mode::Int16x8, 35.0)] {
        let (converted, sqnr) = converted("networks/lstm.model", target, mode);
        let expected = ["DEQUANTIZE", "FULLY_CONNECTED", "QUANTIZE", "STRIDED_SLICE", "UNIDIRECTIONAL_SEQUENCE_LSTM"];
        assert_eq!(operators(&converted), expected);
        assert!(sqnr > least, "{target}: {sqnr}");
        let notes = &converted.report().quantization.as_ref().unwrap().notes;
        assert!(notes.iter().any(|note| note.kind == NoteKind::State && note.message.contains("Reset")));
        assert!(converted.report().warnings.iter().any(|warning| warning.contains("reset")));
    }
}

#[test]
fn a_comparison_resets_a_state_that_the_source_lacks() {
    let folder = Folder::new();
    let shape = "--input-shape x=2,2,3";
    let flags = "--target micro --quantize int8 --calibration @networks/lstm.npz";
    folder.succeeds(&format!("convert @networks/lstm.model -o lstm.tflite {shape} {flags}"));
    folder.succeeds(&format!("compare @networks/lstm.model lstm.tflite -i @networks/lstm.npz {shape} --min-sqnr 30"));
}

#[test]
fn a_gru_stays_a_loop_with_no_float_in_it() {
    let (converted, sqnr) = converted("networks/gru_both_ways.model", "micro", Mode::Int8);
    let loops: Vec<_> = graph(&converted).nodes.into_iter().filter(|node| node.op == Op::While).collect();
    assert_eq!(loops.len(), 2);
    let mut values = loops.iter().flat_map(|node| &node.regions).flat_map(|region| &region.values);
    assert!(values.all(|value| value.ty.dtype != DType::F32));
    assert!(sqnr > 28.0, "{sqnr}");
}

#[test]
fn for_an_npu_its_steps_share_their_constants() {
    let model = "networks/gru_both_ways.model";
    let [(rolled, _), (unrolled, _)] = ["micro", "ethos-u"].map(|target| converted(model, target, Mode::Int8));
    assert!(!operators(&unrolled).iter().any(|name| ["WHILE", "GATHER", "REVERSE_V2"].contains(&name.as_str())));
    let mut weights: Vec<_> = graph(&unrolled).nodes.iter().filter_map(|node| node.weights()).collect();
    weights.sort_unstable();
    weights.dedup();
    assert_eq!(weights.len(), 4, "two matrices for each direction");

    let inputs = [Input::new("x", &uniform(99, &[1, STEPS, 3], 2.0))];
    let answer = |converted| {
        let mut interpreter = load(converted).interpreter().unwrap();
        interpreter.run(&inputs).unwrap().get::<f32>("y").unwrap().into_owned()
    };
    assert_eq!(answer(&unrolled), answer(&rolled));
}
