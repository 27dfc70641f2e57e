use xconv_templates::Library;

use super::{check, check_changed, site};
use crate::Error;

fn builtin(name: &str) -> &'static str {
    Library::FILES.iter().find(|(known, _)| *known == name).unwrap().1
}

/// Checks a user's copy of a built-in file, in which `from` has become `to`.
fn check_edit(name: &str, from: &str, to: &str) -> crate::Result<Vec<String>> {
    assert!(builtin(name).contains(from), "{name} lacks {from}");
    check(&Library::with_files(&[(&format!("mine/{name}"), &builtin(name).replace(from, to))])?)
}

#[test]
fn every_built_in_body_computes_its_operator() {
    let library = Library::builtin();
    for function in library.functions().iter().filter(|function| !function.name().starts_with("internal_")) {
        assert!(!site::sites(function).unwrap().is_empty(), "{}", function.name());
    }
    // A body that could not be evaluated would draw a warning.
    assert_eq!(check_changed(library, |_| true).unwrap(), [""; 0]);
}

#[test]
fn the_released_library_loads_as_a_users_folder() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../testdata/released_templates");
    let library = Library::with_folder(folder.as_ref()).unwrap();
    assert_eq!(library.functions().iter().filter(|function| function.origin().file.starts_with(folder)).count(), 250);
    assert_eq!(check(&library).unwrap(), [""; 0]);
}

#[test]
fn a_wrong_body_is_refused_at_the_users_line() {
    let strides = "strides = [1, ${call.strides}, 1]";
    let padding = r#"padding = "${call.padding}""#;
    // The file, the edit, the function that is cited, and the cause.
    let cases = [
        ("layers.mlir", "| 6.0", "| 3.0", "func.func @${name}", "relu6_fn of the tf opset does not compute CONV_2D"),
        ("layers.mlir", "| 6.0", "| 6.3", "func.func @${name}", "where CONV_2D gives"),
        ("layers.mlir", "| -1.0 ", "| -1.1 ", "func.func @${name}", "relu_n1_to1_fn"),
        ("layers.mlir", "| 0.0     | 3.0e38", "| 0.0 | 1000.0", "func.func @${name}", "with_relu_fn"),
        (
            "layers.mlir",
            "_fn(%biased,",
            "_fn(%sums,",
            "func.func @${name}(\n            %input: ${Q8}, %weights: ${Q8}, %bias",
            "with_bias_fn",
        ),
        ("layers.mlir", "@internal_${main_op}_fn", "@internal_Conv2D_fn", "func.func @${name}", "DEPTHWISE_CONV_2D"),
        ("matmul_reshape.mlir", "%biased, %scale,", "%biased, %weights_scale,", "func.func", "keep_num_dims"),
        ("conv_transpose.mlir", "%shape, %input_zero)", "%shape, %output_zero)", "func.func", "TRANSPOSE_CONV"),
        ("batch_matmul.mlir", "(%y, %y_zero)", "(%y, %x_zero)", "func.func", "levels apart"),
        ("batch_matmul.mlir", "${call.transpose_x}", "false", "func.func", "transpose_x true"),
        ("gather.mlir", "${call.axis}", "0", "func.func", "axis 1"),
        ("gather.mlir", "${call.batch_dims}", "0", "func.func", "batch_dims 1"),
        ("helpers_tf.mlir", strides, "strides = [1, 1, 1, 1]", "func.func @internal_${main_op}", "strides [2, 1]"),
        ("helpers_tf.mlir", padding, r#"padding = "SAME""#, "func.func @internal_${main_op}", "Valid padding"),
        ("helpers_tf.mlir", "${call.dilations}", "1, 1", "func.func @internal_${main_op}", "dilations [2, 3]"),
        ("helpers_tf.mlir", "tf.AddV2", "tf.Sub", "func.func @internal_add_bias", "It calls @internal_add_bias_fn"),
        ("helpers_tf.mlir", "transpose_b = true", "transpose_b = false", "func.func @internal_MatMul", "MatMul: "),
        (
            "helpers_tf.mlir",
            "(%steps, %scale) : (${F}, ${F}) -> ${F}\n  func",
            "(%steps, %steps) : (${F}, ${F}) -> ${F}\n  func",
            "func.func @dequantize_i8",
            "compute DEQUANTIZE",
        ),
        ("helpers_uniform.mlir", "${call.groups}", "1", "func.func @internal_${main_op}", "uniform opset"),
        (
            "helpers_uniform.mlir",
            "(%real, %scale, %zero) {quantization_axis = -1, ${int8}}",
            "(%real, %scale, %zero) {quantization_min_val = -100, quantization_max_val = 127}",
            "func.func @quantize_i8",
            "compute QUANTIZE",
        ),
        ("helpers.mlir", r#""tf.Sub"(%wide"#, r#""tf.AddV2"(%wide"#, "func.func @internal_center", "levels apart"),
        (
            "helpers.mlir",
            r#""tf.Round""#,
            r#""tf.Nonsense""#,
            r#""tf.Round""#,
            "TensorFlow has no operator tf.Nonsense",
        ),
        (
            "helpers.mlir",
            r#""tf.Round""#,
            r#""my.Round""#,
            "func.func @internal_level",
            "my.Round: xconv has no lowering",
        ),
    ];
    for (name, from, to, cited, cause) in cases {
        let Err(Error::Template(refusal)) = check_edit(name, from, to) else { panic!("{name}: {to} is not refused") };
        let line = builtin(name).split_once(cited).unwrap().0.matches('\n').count() + 1;
        let message = refusal.to_string();
        assert!(message.starts_with(&format!("mine/{name}:{line}: ")) && message.contains(cause), "{to}: {message}");
    }
}

#[test]
fn a_helper_in_a_file_of_its_own_is_checked_through_its_callers() {
    let helper = r#"let I = tensor<*xi32>
func.func @internal_add_bias_fn(%sums: ${I}, %bias: ${I}, %scale: tensor<*xf32>, %zero: ${I}) -> ${I}
    attributes {opset = "tf"} {
  %biased = "tf.AddV2"(%bias, %sums) : (${I}, ${I}) -> ${I}
  func.return %biased : ${I}
}"#;
    let check_file = |text: &str| check(&Library::with_files(&[("bias.mlir", text)]).unwrap());
    assert_eq!(check_file(helper).unwrap(), [""; 0]);
    let message = check_file(&helper.replace("return %biased", "return %sums")).unwrap_err().to_string();
    assert!(message.starts_with("bias.mlir:2: @quantized_matmul_with_reshape_and_bias_fn"), "{message}");
    let unused = helper.replace("internal_add_bias_fn", "unused").replace("AddV2", "Nonsense");
    assert_eq!(check_file(&unused).unwrap_err().to_string(), "bias.mlir:4: TensorFlow has no operator tf.Nonsense");
}

#[test]
fn a_right_body_in_other_words_is_accepted() {
    let cases = [
        ("conv_transpose.mlir", "per_channel", "per_tensor"),
        ("matmul_reshape.mlir", "per_channel", "per_tensor"),
        ("matmul_reshape.mlir", "3.0e38", "1.0e30"),
        (
            "helpers_tf.mlir",
            r#""tf.MatMul"(%rows, %wide) {transpose_a = false, transpose_b = true}"#,
            r#""tf.BatchMatMulV2"(%rows, %wide) {adj_y = true}"#,
        ),
    ];
    for (name, from, to) in cases {
        assert_eq!(check_edit(name, from, to).unwrap(), [""; 0], "{to}");
    }
}

#[test]
fn sound_tensorflow_that_cannot_be_evaluated_draws_one_warning() {
    let identity = r#""tf.Identity"(%products)"#;
    let cases = [
        (r#""tf.DebugGradientIdentity"(%products)"#, "DebugGradientIdentity: xconv has no lowering"),
        (r#""tf.Identity"(%products) {note = 1}"#, "its attribute note is not supported"),
    ];
    for (to, reason) in cases {
        let warnings = check_edit("helpers_tf.mlir", identity, to).unwrap();
        let is_telling = |warning: &str| {
            ["used unchecked", "mine/helpers_tf.mlir:25", reason].iter().all(|part| warning.contains(part))
        };
        assert!(matches!(&warnings[..], [only] if is_telling(only)), "{warnings:?}");
    }
}
