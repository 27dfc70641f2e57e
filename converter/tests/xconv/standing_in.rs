//! Where the command stands in for `tflite_convert`, and where it reads what it wrote.

use xconv::runtime::{Input, Model};

use crate::support::{Folder, load, testdata, uniform};

#[test]
fn a_saved_model_keeps_every_signature_unless_one_is_named() {
    let folder = Folder::new();
    let count = |flags: &str| {
        folder.succeeds(&format!("convert --saved_model_dir @digits/saved_model --output_file out.tflite {flags}"));
        folder.json("inspect out.tflite --json")["signatures"].as_array().unwrap().len()
    };
    assert_eq!([count(""), count("--saved_model_signature_key serve")], [2, 1]);
}

#[test]
fn trained_ranges_come_before_post_training_quantization() {
    let folder = Folder::new();
    folder.succeeds("convert @trained_ranges/fake_quant.pb -o trained.tflite");
    for flag in ["--post_training_quantize", "--quantize_to_float16"] {
        folder.succeeds(&format!("convert --graph_def_file @trained_ranges/fake_quant.pb -o out.tflite {flag}"));
        assert_eq!(folder.read("out.tflite"), folder.read("trained.tflite"));
    }
}

#[test]
fn quantized_mlir_text_reads_back() {
    let folder = Folder::new();
    let export =
        "convert @digits/saved_model -o q.mlir --to mlir --quantize int8 --calibration @digits/calibration.npz";
    // The plain opset convolves in int32, which TensorFlow can and TFLite cannot.
    folder.succeeds(export);
    folder.succeeds("check q.mlir --to saved-model");
    folder.refuses("check q.mlir", "CONV_2D has no kernel for int32");

    folder.succeeds(&format!("{export} --opset uniform"));
    folder.succeeds("convert q.mlir -o q.tflite");
    let mut interpreter = Model::open(folder.path("q.tflite"), Default::default()).unwrap().interpreter().unwrap();
    let image = uniform(0, &[1, 20, 20, 1], 127.0) + 127.0;
    let outputs = interpreter.run(&[Input::new("arg0", &image)]).unwrap();
    let got = outputs.get::<f32>("output_0").unwrap();

    let float = xconv::convert(testdata("digits/saved_model"), &Default::default()).unwrap();
    let mut interpreter = load(&float).interpreter().unwrap();
    let outputs = interpreter.run(&[Input::new("image", &image)]).unwrap();
    assert!((&got - &outputs.get::<f32>("digit").unwrap()).iter().all(|error| error.abs() < 0.1));
}
