//! A user's folder of templates.

use xconv::Options;

use crate::support::{Folder, testdata};

fn released_layers() -> String {
    std::fs::read_to_string(testdata("released_templates/layers.mlir")).unwrap()
}

#[test]
fn the_released_library_and_the_manuals_example_draw_no_word() {
    let folder = Folder::new();
    let convert = "convert @digits/saved_model --quantize int8 --calibration @digits/calibration.npz";
    folder.succeeds(&format!("{convert} -o builtin.tflite"));
    folder.succeeds(&format!("{convert} -o released.tflite --templates @released_templates"));
    assert_eq!(folder.read("builtin.tflite"), folder.read("released.tflite"));

    let layers = released_layers();
    let kept: Vec<&str> = layers.lines().filter(|line| !line.trim_start().starts_with("Relu6 ")).collect();
    folder.write("mine/layers.mlir", kept.join("\n"));
    assert_eq!(folder.succeeds("templates --templates mine").messages, "");
}

#[test]
fn a_false_function_is_refused_whatever_the_format() {
    let folder = Folder::new();
    let faults = [
        ("| 6.0", "| 3.0", "layers.mlir:30: @quantized_conv2d_with_relu6_fn of the tf opset does not compute CONV_2D"),
        ("tf.Mul", "tf.Nonsense", "layers.mlir:38: TensorFlow has no operator tf.Nonsense"),
        ("Relu6 ", "Banana ", "layers.mlir:30: `replaces` cannot be `Banana`"),
    ];
    for (from, to, cause) in faults {
        folder.write("mine/layers.mlir", released_layers().replace(from, to));
        folder.refuses("templates --templates mine", cause);
        for format in ["tflite", "mlir", "saved-model"] {
            folder.refuses(&format!("convert @digits/saved_model -o out --to {format} --templates mine"), cause);
            assert!(!folder.path("out").exists());
        }
    }
}

#[test]
fn an_empty_file_that_replaces_a_built_in_one_draws_a_warning() {
    let folder = Folder::new();
    folder.write("mine/gather.mlir", "// Nothing yet\n");
    folder.write("mine/notes.mlir", "");
    let warning = "gather.mlir defines no function";
    assert!(folder.succeeds("templates --templates mine").messages.contains(warning));

    let mut options = Options::default();
    options.quantize.templates = Some(folder.path("mine"));
    let converted = xconv::convert(testdata("digits/saved_model"), &options).unwrap();
    assert!(matches!(&converted.report().warnings[..], [only] if only.contains(warning)));
}
