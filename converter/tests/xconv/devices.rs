//! Files for GPUs, microcontrollers and NPUs. `.ci/kernels.py` runs such files on the real things.

use crate::support::{Folder, module, testdata};

const INT8: &str = "convert @digits/saved_model --quantize int8 --calibration @digits/calibration.npz";

/// The bytes of the array in a C source.
fn array_in(source: &str) -> Vec<u8> {
    let bytes = source.split_once("[] = {").unwrap().1.split("0x").skip(1);
    bytes.map(|digits| u8::from_str_radix(&digits[..2], 16).unwrap()).collect()
}

#[test]
fn check_lists_every_node_that_a_target_would_not_run() {
    let folder = Folder::new();
    let lines = "%0 = stablehlo.atan2 %x, %y : tensor<4xf32>\n%1 = stablehlo.atan2 %0, %y : tensor<4xf32>\n\
        %2 = stablehlo.convert %1 : (tensor<4xf32>) -> tensor<4xi64>\nreturn %2 : tensor<4xi64>";
    folder.write("model.mlir", module("%x: tensor<4xf32>, %y: tensor<4xf32>", lines));
    folder.succeeds("check model.mlir");
    for (target, expected) in [("micro", &["ATAN2", "ATAN2", "CAST"][..]), ("gpu", &["CAST"])] {
        let outcome = folder.refuses(&format!("check model.mlir --target {target} --json"), "int64");
        let json: serde_json::Value = serde_json::from_str(&outcome.out).unwrap();
        let obstacles = json["obstacles"].as_array().unwrap();
        assert_eq!(obstacles.iter().map(|own| own["operator"].as_str().unwrap()).collect::<Vec<_>>(), expected);
        assert!(obstacles.iter().all(|own| own["node"].as_str().unwrap().starts_with("model.mlir:")));
    }
}

#[test]
fn an_npu_warns_of_just_what_its_cpu_would_run() {
    let folder = Folder::new();
    folder.succeeds(&format!("{INT8} -o npu.tflite --target ethos-u --deny-warnings"));
    let in_float = folder.succeeds("convert @digits/saved_model -o npu.tflite --target ethos-u").messages;
    assert!(in_float.contains("CONV_2D") && in_float.contains("--quantize int8"), "{in_float}");
}

#[test]
fn c_source_gets_a_header_that_replaces_no_other() {
    let folder = Folder::new();
    folder.succeeds(&format!("{INT8} -o model.tflite --target micro"));
    let arena = &folder.json("inspect model.tflite --json")["micro_arena_bytes"];
    for _ in 0..2 {
        folder.succeeds("convert model.tflite -o model.cc --to c --deny-warnings");
    }
    let header = folder.text("model.h");
    assert!(header.contains("g_model[];") && header.contains(&format!("#define G_MODEL_ARENA_BYTES {arena}\n")));

    folder.write("model.h", "mine");
    assert!(folder.succeeds("convert model.tflite -o model.cc --to c").messages.contains("model.h is left as it is"));
    assert_eq!(folder.text("model.h"), "mine");
    folder.succeeds("convert model.tflite -o alone.h --to c");
    assert_eq!(array_in(&folder.text("alone.h")), folder.read("model.tflite"));
}

#[test]
fn c_source_holds_another_converters_file_as_it_is() {
    let folder = Folder::new();
    folder.succeeds("convert @converted/recurrence.float.tflite -o model.c --to c");
    let file = std::fs::read(testdata("converted/recurrence.float.tflite")).unwrap();
    assert_eq!(array_in(&folder.text("model.c")), file);
    folder.write("short.tflite", &file[..200]);
    folder.refuses("convert short.tflite -o short.c --to c", "damaged");
    assert!(!folder.path("short.c").exists() && !folder.path("short.h").exists());
}

#[test]
fn a_file_that_vela_compiled_is_described_and_embedded_but_not_changed() {
    let folder = Folder::new();
    assert!(folder.json("inspect @digits/compiled_by_vela.tflite --json")["micro_arena_bytes"].as_u64() > Some(4000));
    folder.succeeds("convert @digits/compiled_by_vela.tflite -o model.cc --to c --target ethos-u");
    let source = folder.text("model.cc");
    assert!(source.contains("resolver.AddEthosU();"));
    assert_eq!(array_in(&source), std::fs::read(testdata("digits/compiled_by_vela.tflite")).unwrap());
    folder.refuses("convert @digits/compiled_by_vela.tflite -o model.cc --to c --quantize dynamic", "Vela");
}

#[test]
fn a_binary_file_named_like_c_source_draws_a_warning() {
    let folder = Folder::new();
    folder.refuses("convert @digits/saved_model -o model.cc --deny-warnings", "--to c");
    assert!(!folder.path("model.cc").exists());
    let report = folder.json("convert @digits/saved_model -o model.cc --json");
    assert!(report["warnings"][0].as_str().unwrap().contains("--to c"));
}

#[test]
fn a_form_that_the_gpu_gets_wrong_is_noted_without_its_target() {
    let folder = Folder::new();
    let ty = "tensor<1x2x2x4xf32>";
    for (name, outputs, types) in
        [("plain.mlir", "%1", ty.to_owned()), ("shared.mlir", "%0, %1", format!("{ty}, {ty}"))]
    {
        let lines = format!("%0 = stablehlo.tanh %x : {ty}\n%1 = stablehlo.sine %0 : {ty}\nreturn {outputs} : {types}");
        folder.write(name, module(&format!("%x: {ty}"), &lines));
    }
    let is_noted =
        |arguments: &str| folder.succeeds(&format!("convert {arguments} -o a.tflite")).messages.contains("GPU");
    assert!(is_noted("shared.mlir") && !is_noted("shared.mlir --target gpu") && !is_noted("plain.mlir"));
}

#[test]
fn the_library_reports_a_targets_refusal_as_one_of_the_options() {
    let folder = Folder::new();
    let lines = "%0 = stablehlo.atan2 %x, %y : tensor<4xf32>\nreturn %0 : tensor<4xf32>";
    folder.write("model.mlir", module("%x: tensor<4xf32>, %y: tensor<4xf32>", lines));
    let mut options = xconv::Options::default();
    options.target = Some(xconv::Target::MICRO);
    let refusal = xconv::convert(folder.path("model.mlir"), &options).unwrap_err();
    assert!(matches!(&refusal, xconv::Error::Options(message) if message.contains("ATAN2")), "{refusal}");
}

#[test]
fn a_mask_that_may_hide_an_infinity_is_no_product_on_an_npu() {
    let folder = Folder::new();
    let ty = "tensor<1x4xf32>";
    for (function, stays_a_selection) in [("log %x", true), ("add %x, %x", false)] {
        let lines = format!(
            "%mask = stablehlo.constant dense<[[false, true, true, true]]> : tensor<1x4xi1>\n\
             %other = stablehlo.constant dense<0.5> : {ty}\n%0 = stablehlo.{function} : {ty}\n\
             %1 = stablehlo.select %mask, %0, %other : tensor<1x4xi1>, {ty}\nreturn %1 : {ty}"
        );
        folder.write("model.mlir", module(&format!("%x: {ty}"), &lines));
        let outcome = folder.succeeds("check model.mlir --target ethos-u --quantize int8 --default-range 0,4");
        assert_eq!(outcome.messages.contains("SELECT"), stays_a_selection, "{}", outcome.messages);
    }
}
