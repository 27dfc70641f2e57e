use crate::{Instances, Library, Operand, Operator, Opset, Output, Step};

const FAMILY: &str = r#"// Größen: a comment with ${no.key} and a "quote
let T = tensor<*xf32>
for main_op in ["Left", Right] {
  parameters[
    suffix | op
    a      | tf.Neg // a comment after a row
    b      | tf.${main_op}
  ] {
    func.func @${main_op}_${suffix}(%x: ${T}) -> ${T} attributes {opset = "tf"} {
      %y = "${op}"(%x) {url = "a//b", size = ${call.size}} : (${T}) -> ${T}
      return %y : ${T}
    }
  }
}
"#;

fn load(text: &str) -> Library {
    Library::with_files(&[("mine.mlir", text)]).unwrap()
}

fn failure(text: &str) -> String {
    Library::with_files(&[("mine.mlir", text)]).unwrap_err().to_string()
}

fn helper(name: &str, body: &str) -> String {
    format!("func.func @{name}(%x: f32) -> f32 attributes {{opset = \"tf\"}} {{\n{body}\nreturn %x : f32\n}}\n")
}

#[test]
fn loops_and_tables_multiply() {
    let library = load(FAMILY);
    let names: Vec<&str> = library.functions()[..4].iter().map(|function| function.name()).collect();
    assert_eq!(names, ["Left_a", "Left_b", "Right_a", "Right_b"]);
    let function = library.find("Right_b", Opset::Tf).unwrap();
    assert_eq!(function.origin().to_string(), "mine.mlir:9");
    assert!(function.text().contains(r#""tf.Right"(%x) {url = "a//b", size = ${call.size}} : (tensor<*xf32>)"#));
}

#[test]
fn line_endings_and_a_byte_order_mark_change_nothing() {
    for ending in ["\r\n", "\r"] {
        let saved = format!("\u{feff}{}", FAMILY.replace('\n', ending));
        assert_eq!(load(&saved).functions()[3].text(), load(FAMILY).functions()[3].text());
    }
}

#[test]
fn names_are_generated_from_the_chain() {
    let pattern = |name| Library::builtin().find(name, Opset::Uniform).unwrap().pattern().unwrap();
    let depthwise = pattern("quantized_depthwise_conv2d_with_bias_and_relu6_fn");
    assert_eq!(depthwise.replaces, [Step::DepthwiseConv2D, Step::BiasAdd, Step::Relu6]);
    assert_eq!(depthwise.operands, [Operand::Activation, Operand::PerChannel, Operand::Bias]);
    assert_eq!(pattern("quantized_matmul_with_reshape_and_bias_float_output_fn").output, Output::Float32);
    assert_eq!(pattern("quantized_conv2d_transpose_with_relu_n1_to1_fn").becomes, Operator::TransposeConv);
}

#[test]
fn both_opsets_have_every_family() {
    let library = Library::builtin();
    for function in library.functions().iter().filter(|function| function.pattern().is_some()) {
        for opset in [Opset::Tf, Opset::Uniform] {
            assert_eq!(library.find(function.name(), opset).unwrap().pattern(), function.pattern());
        }
    }
}

#[test]
fn a_file_or_a_function_replaces_its_namesake() {
    let library =
        Library::with_files(&[("some/where/gather.mlir", ""), ("x.mlir", &helper("quantize_i8", ""))]).unwrap();
    assert!(library.find("quantized_gather_fn", Opset::Tf).is_none());
    assert!(matches!(library.warnings(), [only] if only.starts_with("some/where/gather.mlir defines no function")));
    assert_eq!(&*library.find("quantize_i8", Opset::Tf).unwrap().origin().file, "x.mlir");
    assert_eq!(&*library.find("quantize_i8", Opset::Uniform).unwrap().origin().file, "helpers_uniform.mlir");
}

#[test]
fn a_function_is_copied_for_each_set_of_call_keys() {
    let library = load(&(FAMILY.to_owned() + &helper("outer", "%y = func.call @Left_a(%x) : (f32) -> f32")));
    let outer = library.find("outer", Opset::Tf).unwrap();
    let mut instances = Instances::new(&library);
    let symbols = ["1", "2", "1"].map(|size| instances.symbol(outer, &[("size", size.to_owned())]).unwrap());
    assert_eq!(symbols, ["outer", "outer_1", "outer"]);
    let missing = instances.symbol(outer, &[("axis", String::new())]).unwrap_err().to_string();
    assert_eq!(missing, "mine.mlir:10: this call has no `call.size`; it has [axis]");

    let copies = instances.made();
    assert_eq!(copies.len(), 4);
    assert!(copies[2].text.starts_with("func.func @Left_a_1(") && copies[2].text.contains("size = 2"));
    assert!(copies[3].text.contains("@Left_a_1(%x)") && !copies[3].text.contains("attributes"));
}

#[test]
fn faults_name_the_line_and_the_cause() {
    let pattern = r#"opset = "tf", replaces = "MatMul", becomes = "FULLY_CONNECTED", operands = "activation per_tensor", output = "int8""#;
    let with_pattern = |from, to| helper("f", "").replace(r#"opset = "tf""#, &pattern.replace(from, to));
    let cases = [
        (FAMILY.replace("${op}", "${opp}"), ":10: no `let`, `for` or `parameters` defines the key `opp`"),
        (FAMILY.replace("| tf.Neg", ""), ":6: this row has 1 cells, but the table has 2 keys"),
        (FAMILY.replace("Right]", "Right"), ":3: expected `for KEY in [A, B] {`"),
        (FAMILY.replace("  }\n}\n", "  }\n"), ":3: this block has no closing `}`"),
        (FAMILY.replace("return %y", "return %z"), ":11: %z is not defined"),
        (FAMILY.replace("_${suffix}", ""), ":9: Left is defined for the tf opset at mine.mlir:9 too"),
        (FAMILY.replace(r#""tf"}"#, r#""xla"}"#), ":9: `opset` cannot be `xla`: it takes tf, uniform"),
        (FAMILY.replace("let T", "let name"), ":2: the key `name` is reserved"),
        ("let a = ${b".to_owned(), ":1: a `${` has no closing `}`"),
        ("\n}".to_owned(), ":2: expected `let`, `for`, `parameters[` or `func.func`, found `}`"),
        (helper("f", "func.call @g()"), ":2: the tf opset has no function @g"),
        (helper("f", "func.call @f()"), ":1: f calls itself"),
        (helper("${name}", ""), ":1: `${name}` needs a `replaces` attribute"),
        (with_pattern("int8", "int8"), ":1: f takes 1 arguments, but a call passes 8"),
        (
            with_pattern("MatMul", "MatMul BiasAdd"),
            ":1: for `MatMul BiasAdd`, FULLY_CONNECTED takes the operands `activation per_channel bias` or",
        ),
        (with_pattern("per_tensor", "shared"), ":1: for `MatMul`, FULLY_CONNECTED takes the operands"),
        (with_pattern("MatMul", "MatMul Banana"), ":1: `replaces` cannot be `Banana`: it takes Conv2D, "),
        (with_pattern("MatMul", "Banana"), ":1: `replaces` cannot be `Banana`"),
        (with_pattern("MatMul", ""), ":1: FULLY_CONNECTED cannot hold the chain ``"),
        (
            with_pattern("MatMul", "Conv2D"),
            ":1: FULLY_CONNECTED cannot hold the chain `Conv2D`: it holds `MatMul`, then",
        ),
        (with_pattern("MatMul", "MatMul Reshape"), ":1: FULLY_CONNECTED cannot hold the chain"),
        (with_pattern("MatMul", "MatMul Relu BiasAdd"), ":1: FULLY_CONNECTED cannot hold the chain"),
        (with_pattern("MatMul", "MatMul Relu Relu6"), ":1: FULLY_CONNECTED cannot hold the chain"),
        (with_pattern("FULLY_CONNECTED", "BANANA"), ":1: `becomes` cannot be `BANANA`"),
        (
            with_pattern("FULLY_CONNECTED", "BATCH_MATMUL").replace("MatMul", "BatchMatMul Relu"),
            ":1: BATCH_MATMUL cannot hold the chain `BatchMatMul Relu`: it holds `BatchMatMul` alone",
        ),
        (with_pattern("becomes", "become"), ":1: a function states all of"),
    ];
    for (text, expected) in cases {
        let message = failure(&text);
        assert!(message.starts_with(&format!("mine.mlir{expected}")), "{message}");
    }
}

#[test]
fn expansion_is_bounded() {
    let nested =
        |depth: usize, body: &str| "for k in [a, b, c, d, e, f] {\n".repeat(depth) + body + &"}\n".repeat(depth);
    assert!(failure(&nested(20, "")).contains("nest deeper than the limit"));
    assert!(failure(&nested(15, "")).contains("binds keys more than the limit"));
    assert!(failure(&nested(5, &helper("f", ""))).contains("limit of 4096 functions"));
    assert!(failure(&("let a = xx\n".to_owned() + &"let a = ${a}${a}\n".repeat(40))).contains("line expands past"));
    assert!(failure(&"\n".repeat(2 << 20)).contains("over the limit of 1 MiB"));
}

#[test]
fn a_template_that_is_cut_short_is_refused() {
    let loops = FAMILY.find("for main_op").unwrap() + 1..FAMILY.rfind('}').unwrap();
    for (end, _) in FAMILY.char_indices().filter(|(end, _)| loops.contains(end)) {
        assert!(crate::expand::expand("cut.mlir", &FAMILY[..end]).is_err(), "{}", &FAMILY[..end]);
    }
}
