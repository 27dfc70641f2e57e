use std::process::Stdio;

use crate::support::{Folder, module, testdata};

const INT8: &str = "convert @digits/saved_model --quantize int8 --calibration @digits/calibration.npz";

#[test]
fn every_run_writes_the_same_bytes() {
    let folder = Folder::new();
    assert!(folder.succeeds(&format!("{INT8} -o a.tflite")).messages.contains("digit: SQNR"));
    let mut alone = folder.command(&format!("{INT8} -o b.tflite --quiet"));
    assert_eq!(alone.env("RAYON_NUM_THREADS", "1").output().unwrap().stderr, b"");
    assert_eq!(folder.read("a.tflite"), folder.read("b.tflite"));
    for rounding in ["reference", "fast"] {
        let run = format!("run a.tflite --input @digits/test.npz --rounding {rounding}");
        folder.succeeds(&format!("{run} -o a.npz --threads 3"));
        folder.succeeds(&format!("{run} -o b.npz --isa portable"));
        assert_eq!(folder.read("a.npz"), folder.read("b.npz"));
    }
}

#[test]
fn a_float_file_quantizes_as_its_source_does() {
    let folder = Folder::new();
    folder.succeeds("convert @digits/saved_model -o float.tflite");
    folder.succeeds(&format!("{INT8} -o a.tflite"));
    folder.succeeds(&format!("{} -o b.tflite", INT8.replace("@digits/saved_model", "float.tflite")));
    let comparison = folder.json("compare a.tflite b.tflite --input @digits/test.npz --json");
    assert!(comparison["outputs"][0]["sqnr_db"].as_f64().unwrap() > 100.0);
    folder.refuses("convert a.tflite -o c.tflite --quantize dynamic", "quantized already");
}

#[test]
fn inspect_and_bench_describe_a_file() {
    let folder = Folder::new();
    folder.succeeds(&format!("{INT8} -o model.tflite --io-type uint8"));
    let text = folder.succeeds("inspect model.tflite").out;
    assert!(["image", "uint8", "DEPTHWISE_CONV_2D"].iter().all(|word| text.contains(word)), "{text}");
    let [file, source] =
        ["model.tflite", "@digits/saved_model"].map(|own| folder.json(&format!("inspect {own} --json")));
    assert_eq!(file["signatures"][0]["multiply_adds"], source["signatures"][0]["multiply_adds"]);
    assert!(file["signatures"][0]["multiply_adds"].as_u64().unwrap() > 300_000);
    assert!(folder.json("bench model.tflite --seconds 0.05 --json")["median_ms"].as_f64().unwrap() > 0.0);
    assert!(folder.succeeds("bench model.tflite --seconds 0.05 --profile").out.contains("GMAC/s"));
}

#[test]
fn compare_sets_its_status_by_a_threshold() {
    let folder = Folder::new();
    folder.succeeds(&format!("{INT8} -o model.tflite"));
    let compare = "compare @digits/saved_model model.tflite --input @digits/test.npz";
    assert!(folder.succeeds(&format!("{compare} --min-sqnr 25 --min-agreement 0.98")).out.contains("conv2d"));
    folder.refuses(&format!("{compare} --min-sqnr 90"), "under --min-sqnr 90");
}

#[test]
fn check_lists_every_obstacle() {
    let folder = Folder::new();
    let lines = r#"%0 = "stablehlo.infeed"(%x) : (tensor<2xf32>) -> tensor<2xf32>
        %1 = "stablehlo.custom_call"(%x) {call_target_name = "mine"} : (tensor<2xf32>) -> tensor<2xf32>
        return %0, %1 : tensor<2xf32>, tensor<2xf32>"#;
    folder.write("model.mlir", module("%x: tensor<2xf32>", lines));
    for command in ["check model.mlir", "convert model.mlir -o out.tflite"] {
        let messages = folder.refuses(command, "2 nodes").messages;
        assert!(["infeed", "mine", "model.mlir:3"].iter().all(|word| messages.contains(word)), "{messages}");
    }
    assert!(!folder.path("out.tflite").exists());
    let listed: serde_json::Value = serde_json::from_str(&folder.run("check model.mlir --json").out).unwrap();
    assert_eq!(listed["obstacles"].as_array().unwrap().len(), 2);
}

#[test]
fn the_flags_of_tflite_convert_work() {
    let folder = Folder::new();
    folder.succeeds("convert --saved_model_dir=@digits/saved_model --output_file a.tflite --quantize_to_float16");
    folder.succeeds("convert @digits/saved_model -o b.tflite --quantize float16 --signature *");
    assert_eq!(folder.read("a.tflite"), folder.read("b.tflite"));
    folder.succeeds(
        "convert --graph_def_file @trained_ranges/quantize_and_dequantize.pb --output_file c.tflite --input_arrays x \
         --output_arrays y --input_shapes 3,8 --inference_type QUANTIZED_UINT8 --mean_values 128 --std_dev_values 64",
    );
    let input = &folder.json("inspect c.tflite --json")["signatures"][0]["inputs"][0];
    assert_eq!(
        (&input["dtype"], &input["scale"], &input["zero_point"]),
        (&"uint8".into(), &0.015625.into(), &128.into())
    );
    let outcome = folder.run("convert --keras_model_file model.h5 --output_file d.tflite");
    assert!(outcome.status == Some(2) && outcome.messages.contains("model.export"));
}

#[test]
fn a_target_gets_a_file_or_the_name_of_what_it_lacks() {
    let folder = Folder::new();
    folder.succeeds(&format!("{INT8} -o my~model.c --to c --target micro"));
    let source = folder.text("my model.c");
    assert!(source.contains("resolver.AddDepthwiseConv2D();") && source.contains("g_my_model[]"));
    folder.refuses("convert @operators/indexing.pb -o out.tflite --target micro", "there is no");
    folder.succeeds("convert @fusions/feed_forward.pb -o gelu.tflite");
    for model in ["gelu.tflite", "@fusions/feed_forward.pb"] {
        folder.succeeds(&format!("convert {model} -o out.tflite --target 2.4"));
        assert!(!folder.succeeds("inspect out.tflite").out.contains("GELU"));
    }
    folder.succeeds(&format!("{INT8} -o wide.tflite --output-type int16"));
    folder.refuses("convert wide.tflite -o out.tflite --target 2.14", "from 8 to 16 bits");
}

#[test]
fn a_failed_run_leaves_what_was_there() {
    let folder = Folder::new();
    folder.write("out.tflite", "mine");
    folder.write("notes/todo.txt", "mine");
    folder.refuses("convert @digits/saved_model -o out.tflite --signature other", "serving_default");
    folder.refuses("convert @digits/saved_model -o notes --to saved-model", "notes");
    assert_eq!([folder.text("out.tflite"), folder.text("notes/todo.txt")], ["mine"; 2]);
    assert_eq!(std::fs::read_dir(folder.path("")).unwrap().count(), 2);
}

#[test]
fn no_output_replaces_an_input() {
    let folder = Folder::new();
    folder.copy(&testdata("digits"), ".");
    folder.succeeds("convert saved_model -o saved_model/own.tflite");
    for line in [
        "convert saved_model/saved_model.pb -o saved_model/ --to saved-model",
        "convert saved_model -o saved_model/variables/variables.index --to c",
        "convert saved_model -o calibration.npz --quantize int8 --calibration calibration.npz",
        "run saved_model/own.tflite -i test.npz -o ./test.npz",
        "compare saved_model saved_model/own.tflite -i test.npz --report saved_model/own.tflite",
    ] {
        folder.refuses(line, "would replace");
    }
    folder.refuses("convert saved_model -o -", "regular file");
}

#[test]
fn no_flag_is_quietly_ignored() {
    let folder = Folder::new();
    let whole = folder.json("convert @digits/saved_model -o a.tflite --json")["bytes"].clone();
    let kept = folder.json("convert @digits/saved_model -o b.tflite --json --quantize float16 --keep-float *");
    assert_eq!(kept["bytes"], whole);
    folder.refuses("convert @digits/saved_model -o c.tflite --opset uniform", "--opset needs");
    folder.refuses(&format!("{INT8} -o c --to saved-model --strict"), "--strict needs");
    folder.refuses("inspect a.tflite --signature other", "serving_default");
    folder.refuses("compare a.tflite b.tflite -i @digits/test.npz --outputs other", "no tensor 'other'");
    let guessed = folder.succeeds("convert a.tflite -o c.tflite --quantize int8 --default-range 0,6 --quiet");
    assert!(guessed.messages.contains("is a guess"));
    assert!(folder.succeeds(&format!("{INT8} -o c.tflite --input-range image=0,1")).messages.contains("far past"));
}

#[cfg(unix)]
#[test]
fn a_write_that_is_cut_short_leaves_what_was_there() {
    let folder = Folder::new();
    folder.write("out.tflite", "mine");
    let convert = folder.command("convert @digits/saved_model -o out.tflite");
    // With the signal ignored, the size limit fails the write as a full disk does. Without, it kills the run.
    for (trap, status) in [("trap '' XFSZ;", Some(1)), ("", None)] {
        let mut shell = std::process::Command::new("sh");
        shell.arg("-c").arg(format!("{trap} ulimit -c 0; ulimit -f 16; exec \"$0\" \"$@\""));
        let output = shell.arg(convert.get_program()).args(convert.get_args()).current_dir(folder.path("")).output();
        assert_eq!((output.unwrap().status.code(), folder.text("out.tflite").as_str()), (status, "mine"));
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = Folder::new().command("templates").stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty());
}

#[test]
fn a_saved_model_that_we_write_converts_again() {
    let folder = Folder::new();
    folder.succeeds("convert @hlo/channels_first_network.mlir -o raised --to saved-model");
    let inputs = "--input @hlo/channels_first_network.npz";
    folder.succeeds(&format!("compare @hlo/channels_first_network.mlir raised {inputs} --min-sqnr 100"));
}
