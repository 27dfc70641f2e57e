use xconv::runtime::Input;
use xconv::runtime::ndarray::{ArrayD, s};
use xconv::{Converted, Mode, NoteKind, Options, QuantizationReport};

use crate::support::{Folder, convert_text, first_output, module, uniform};

const X: &str = "tensor<4x8xf32>";
const INT8: &str = "convert @digits/saved_model --quantize int8 --calibration @digits/calibration.npz -o out.tflite";

/// `%y` is a dense layer of the input, with weights up to `reach`. `%out` is the result.
fn after_dense(reach: f32, lines: &str, result: &str) -> String {
    let weights = uniform(0, &[8, 8], reach);
    let hex: String = weights.iter().flat_map(|x| x.to_le_bytes()).map(|byte| format!("{byte:02X}")).collect();
    let lines = format!(
        "%w = stablehlo.constant dense<\"0x{hex}\"> : tensor<8x8xf32>
        %y = stablehlo.dot %x, %w : ({X}, tensor<8x8xf32>) -> {X}
        {lines}
        return %out : {result}"
    );
    module(&format!("%x: {X}"), &lines)
}

fn sample(seed: u64) -> ArrayD<f32> {
    uniform(seed, &[4, 8], 1.0)
}

fn int8(text: &str, adjust: impl FnOnce(&mut Options)) -> xconv::Result<Converted> {
    let mut options = Options::default();
    options.quantize.mode = Some(Mode::Int8);
    adjust(&mut options);
    let samples = (1..40).map(|seed| vec![Input::new("arg0", &sample(seed))]);
    xconv::convert_with_samples(Folder::new().write("model.mlir", text), &options, samples)
}

fn report(converted: &Converted) -> &QuantizationReport {
    converted.report().quantization.as_ref().unwrap()
}

/// Holds that the guard acted, and that the first eight columns are close to the float model's.
#[track_caller]
fn assert_guarded(text: &str, guard: NoteKind) {
    let quantized = int8(text, |_| ()).unwrap();
    assert!(report(&quantized).notes.iter().any(|note| note.kind == guard), "{}", report(&quantized));
    let [found, expected] = [&quantized, &convert_text(text, &Options::default()).unwrap()]
        .map(|converted| first_output(converted, &sample(1)).slice(s![.., ..8]).to_owned());
    let (noise, signal) = ((&found - &expected).pow2().sum(), expected.pow2().sum());
    assert!(noise <= 0.01 * signal, "{found}\nis not\n{expected}");
}

fn reduced(name: &str, operand: &str, kind: &str, start: &str) -> String {
    format!(
        "%{name}_start = stablehlo.constant dense<{start}> : tensor<f32>
        %{name}_row = stablehlo.reduce({operand} init: %{name}_start) applies stablehlo.{kind} across dimensions = [1]
            : ({X}, tensor<f32>) -> tensor<4xf32>
        %{name} = stablehlo.broadcast_in_dim %{name}_row, dims = [0] : (tensor<4xf32>) -> {X}\n"
    )
}

/// `%shifted`, `%powers` and `%sum`, of which a softmax is made.
fn softmax_parts(logits: &str) -> String {
    let powers =
        format!("%shifted = stablehlo.subtract {logits}, %max : {X}\n%powers = stablehlo.exponential %shifted : {X}\n");
    reduced("max", logits, "maximum", "0xFF800000") + &powers + &reduced("sum", "%powers", "add", "0.0")
}

#[test]
fn a_mask_does_not_stretch_a_range() {
    let lines = format!(
        "%low = stablehlo.constant dense<-1.0e9> : {X}
        %limit = stablehlo.constant dense<-0.5> : {X}
        %seen = stablehlo.compare GT, %x, %limit : ({X}, {X}) -> tensor<4x8xi1>
        %masked = stablehlo.select %seen, %y, %low : tensor<4x8xi1>, {X}
        {}%out = stablehlo.divide %powers, %sum : {X}",
        softmax_parts("%masked")
    );
    assert_guarded(&after_dense(1.0, &lines, X), NoteKind::Mask);
}

#[test]
fn a_log_softmax_does_not_clip() {
    let lines = format!("%log = stablehlo.log %sum : {X}\n%out = stablehlo.subtract %shifted, %log : {X}");
    assert_guarded(&after_dense(20.0, &(softmax_parts("%y") + &lines), X), NoteKind::FixedRange);
}

#[test]
fn a_bias_does_not_overflow() {
    let lines = format!("%b = stablehlo.constant dense<900.0> : {X}\n%out = stablehlo.add %y, %b : {X}");
    assert_guarded(&after_dense(1e-6, &lines, X), NoteKind::BiasOverflow);
}

#[test]
fn a_dead_layer_is_safe() {
    let lines = format!(
        "%b = stablehlo.constant dense<-50.0> : {X}\n%zero = stablehlo.constant dense<0.0> : {X}
        %low = stablehlo.add %y, %b : {X}\n%dead = stablehlo.maximum %low, %zero : {X}
        %out = stablehlo.add %dead, %x : {X}"
    );
    assert_guarded(&after_dense(1.0, &lines, X), NoteKind::ZeroRange);
}

#[test]
fn scores_survive_beside_coordinates() {
    let lines = format!(
        "%scores = stablehlo.logistic %x : {X}
        %out = stablehlo.concatenate %scores, %y, dim = 1 : ({X}, {X}) -> tensor<4x16xf32>"
    );
    assert_guarded(&after_dense(300.0, &lines, "tensor<4x16xf32>"), NoteKind::JoinedRanges);
}

#[test]
fn a_sum_that_always_saturates_stays_so() {
    let lines = format!(
        "%ten = stablehlo.constant dense<10.0> : {X}\n%high = stablehlo.add %y, %ten : {X}
        %power = stablehlo.exponential %x : {X}\n%other = stablehlo.add %power, %ten : {X}
        %sum = stablehlo.add %high, %other : {X}\n%out = stablehlo.tanh %sum : {X}"
    );
    assert!(!report(&int8(&after_dense(0.1, &lines, X), |_| ()).unwrap()).outputs[0].is_poor());
}

#[test]
fn float16_leaves_angles_alone() {
    let rates: Vec<String> = (0..64).map(|index| format!("{}.3", 2000 + index)).collect();
    let lines = format!(
        "%rates = stablehlo.constant dense<[{}]> : tensor<64xf32>
        %angles = stablehlo.multiply %x, %rates : tensor<64xf32>
        %out = stablehlo.sine %angles : tensor<64xf32>
        return %out : tensor<64xf32>",
        rates.join(", ")
    );
    let [whole, halved] = [None, Some(Mode::Float16)].map(|mode| {
        let mut options = Options::default();
        options.quantize.mode = mode;
        first_output(&convert_text(&module("%x: tensor<64xf32>", &lines), &options).unwrap(), &uniform(0, &[64], 1.0))
    });
    assert_eq!(whole, halved);
}

#[test]
fn strict_names_what_stays_in_float() {
    let text = after_dense(1.0, &format!("%out = stablehlo.sine %y : {X}"), X);
    assert_eq!(report(&int8(&text, |_| ()).unwrap()).operators.float, 1);
    let message = int8(&text, |options| options.quantize.strict = true).unwrap_err().to_string();
    assert!(message.contains("SIN"), "{message}");
}

#[test]
fn a_poor_result_warns_and_min_sqnr_mends_it() {
    // The input is a hundredth of the sum, and all of the result.
    let lines = format!(
        "%small = stablehlo.tanh %x : {X}\n%sum = stablehlo.add %y, %small : {X}\n%out = stablehlo.subtract %sum, %y : {X}"
    );
    let text = after_dense(60.0, &lines, X);
    let plain = int8(&text, |_| ()).unwrap();
    assert!(report(&plain).outputs[0].is_poor() && !report(&plain).worst_layers.is_empty());
    assert!(plain.report().warnings[0].contains("--min-sqnr"));
    let widened = int8(&text, |options| options.quantize.min_sqnr = Some(25.0)).unwrap();
    assert!(report(&widened).outputs[0].sqnr_db.unwrap() >= 25.0 && report(&widened).operators.int16 > 0);
    let message = int8(&text, |options| options.quantize.min_sqnr = Some(150.0)).unwrap_err().to_string();
    assert!(message.contains("150"), "{message}");
}

#[test]
fn keep_float_chooses_by_source_name() {
    let folder = Folder::new();
    let counts = &folder.json(&format!("{INT8} --keep-float depthwise* --json"))["quantization"]["operators"];
    assert_eq!(counts["float"], 1);
    folder.refuses(&format!("{INT8} --keep-float nothing"), "matches no layer");
}

#[test]
fn deleting_a_template_row_changes_the_model() {
    let folder = Folder::new();
    let graph = |flags: &str| {
        folder.succeeds(&format!("{INT8} {flags}"));
        folder.succeeds("inspect out.tflite --graph").out
    };
    let (_, layers) = xconv_templates::Library::FILES.iter().find(|(name, _)| *name == "layers.mlir").unwrap();
    let without =
        |word: &str| layers.lines().filter(|line| !line.trim().starts_with(word)).collect::<Vec<_>>().join("\n");
    folder.write("mine/layers.mlir", without("Relu6 "));
    assert!(!graph("").contains("RELU6") && graph("--templates mine").contains("RELU6"));
    assert!(!folder.succeeds("templates --templates mine").out.contains("quantized_conv2d_with_bias_and_relu6_fn"));

    folder.write("mine/layers.mlir", layers.replace("DepthwiseConv2D, ", ""));
    folder.refuses(&format!("{INT8} --templates mine --strict"), "no template function replaces `DepthwiseConv2D");
    folder.write("mine/layers.mlir", "// Mine\nfunc.func @${nothing}() {\n}");
    folder.refuses(&format!("{INT8} --templates mine"), "layers.mlir:2");
}
