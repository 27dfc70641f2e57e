use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use xconv_ir::{Bytes, DType, Location, Quantization, Tensor};

use super::{is_bytecode, parse_text, read_bytecode};
use crate::read::source::{Attribute, ElementType, Module, Node, Region};

const FORMS: [&str; 9] = [
    "forms.generic.mlir",
    "forms.mhlo.mlir",
    "forms.0.9.0.mlirbc",
    "forms.0.10.0.mlirbc",
    "forms.0.12.0.mlirbc",
    "forms.0.14.0.mlirbc",
    "forms.1.0.0.mlirbc",
    "forms.1.8.0.mlirbc",
    "forms.1.15.0.mlirbc",
];

fn file(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/../testdata/mlir/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn read(bytes: Vec<u8>) -> crate::Result<Module> {
    if is_bytecode(&bytes) {
        Ok(read_bytecode(Bytes::new(bytes))?)
    } else {
        parse_text("test.mlir", &String::from_utf8_lossy(&bytes))
    }
}

fn load(name: &str) -> Module {
    read(file(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
}

/// Everything but the locations, a line for each node.
fn lines(module: &Module) -> Vec<String> {
    fn walk(region: &Region, lines: &mut Vec<String>) {
        lines.push(format!("{:?} -> {:?}", region.arguments, region.results));
        for node in &region.nodes {
            lines.push(format!("{:?}", Node { regions: Vec::new(), location: Location::default(), ..node.clone() }));
            node.regions.iter().for_each(|region| walk(region, lines));
        }
    }
    let mut lines = Vec::new();
    for (name, body) in &module.functions {
        lines.push(name.clone());
        walk(body, &mut lines);
    }
    lines
}

#[track_caller]
fn assert_same(found: &Module, expected: &Module, name: &str) {
    let (found, expected) = (lines(found), lines(expected));
    found.iter().zip(&expected).for_each(|(found, expected)| assert_eq!(found, expected, "{name}"));
    assert_eq!(found.len(), expected.len(), "{name}");
}

fn in_main(body: &str) -> String {
    format!("func.func @main(%x: tensor<f32>) {{\n{body}\nreturn\n}}")
}

fn refusal(text: &str) -> String {
    parse_text("test.mlir", text).expect_err(text).to_string()
}

fn constant(node: &Node) -> &Tensor {
    let Attribute::Elements(elements) = &node.attributes["value"] else { panic!("{node:?}") };
    &elements.data
}

#[test]
fn every_form_gives_the_same_module() {
    let expected = load("forms.mlir");
    for name in FORMS {
        assert_same(&load(name), &expected, name);
    }
    assert_same(&load("recent.1.15.0.mlirbc"), &load("recent.mlir"), "recent");
}

#[test]
fn a_reducers_pairs_become_block_order() {
    let module = load("forms.mlir");
    let body = &module.entries[0].body.nodes[2].regions[0];
    let ids: Vec<_> = body.arguments.iter().map(|argument| argument.id).collect();
    assert_eq!(body.nodes[0].operands, [ids[0], ids[2]]);
    assert_eq!(body.nodes[2].operands[1..], [ids[1], ids[3]]);
}

#[test]
fn structs_are_flattened_and_defaults_dropped() {
    let module = load("forms.1.0.0.mlirbc");
    let attributes = &module.functions["layers"].nodes[0].attributes;
    let shown = |name: &str| format!("{:?}", attributes.get(name));
    assert_eq!(shown("kernel_spatial_dimensions"), "Some(List([Int(3), Int(2)]))");
    assert_eq!(shown("output_feature_dimension"), "Some(Int(1))");
    assert_eq!(shown("padding"), "Some(List([List([Int(1), Int(0)]), List([Int(1), Int(1)])]))");
    assert_eq!(shown("lhs_dilation"), "None");
    let collective = &module.functions["control"].nodes[3];
    assert!(matches!(collective.attributes["num_replicas"], Attribute::Int(2)));
}

#[test]
fn constants_keep_their_bits() {
    let module = load("forms.mlir");
    let values: Vec<&Tensor> = module.functions["constants"].nodes.iter().map(constant).collect();
    assert_eq!(values[0].to_i64s(), [1, 0, 1, 1, 0, 0, 0, 0, 1]);
    assert_eq!(values[3], &Tensor::new::<i8>(&[2, 2], vec![-128, 127, 0, -1]));
    assert_eq!(values[4], &Tensor::vector(vec![u64::MAX, 1]));
    assert_eq!(values[7], &Tensor::vector(vec![1f32, -2.0]));
    assert_eq!(values[10], &Tensor::vector(vec![-8i8, 7, -1]));
    assert_eq!(values[11], &Tensor::scalar(2.5f32));
    assert_eq!(constant(&module.entries[0].body.nodes[0]), &Tensor::scalar(f32::NEG_INFINITY));
}

#[test]
fn the_only_public_function_is_the_entry_and_names_survive() {
    for name in ["recent.mlir", "recent.1.15.0.mlirbc"] {
        let entry = &load(name).entries[0];
        assert_eq!(
            (entry.input_names.join(","), entry.output_names.join(",")),
            ("arg0,arg1".into(), "output_0".into())
        );
        assert_eq!(entry.body.nodes[0].operands, [entry.body.arguments[0].id], "the sharding hint leaves no node");
        assert!(entry.body.nodes[0].location.as_str().starts_with("block1/activation"));
        let quantization = Quantization { scales: vec![0.5, 0.25], zero_points: vec![0, 3], axis: 1 };
        let weights = ElementType::Uniform { storage: DType::I8, lowest: -128, highest: 127, quantization };
        assert_eq!(entry.body.nodes[2].results[0].ty.as_ref().unwrap().element, weights);
    }
    assert_eq!(load("recent.mlir").entries[0].body.nodes[1].location.as_str(), "test.mlir:11:5");
    assert!(parse_text("", "func.func @a() { return } func.func @b() { return }").unwrap().entries.is_empty());
}

#[test]
fn aliases_and_resources_may_follow_their_use() {
    let text = in_main("%0 = stablehlo.constant dense_resource<w> : !pair\n%1 = stablehlo.constant #values")
        + "!pair = tensor<2xi16>\n#values = dense<[1, -2]> : !pair\n"
        + r#"{-# dialect_resources: { builtin: { w: "0x020000000100FEFF" } } #-}"#;
    for node in &parse_text("", &text).unwrap().entries[0].body.nodes {
        assert_eq!(constant(node), &Tensor::vector(vec![1i16, -2]));
    }
}

#[test]
fn chlo_and_tensorflow_operators_keep_their_names() {
    let body = r#"%0 = chlo.erf %x : tensor<f32> -> tensor<f32>
        %1:2 = chlo.top_k(%0, k = 2) : tensor<4xf32> -> (tensor<2xf32>, tensor<2xi32>)
        %2 = "tf.Cast"(%1#1) {DstT = !tf_type.qint8, flag = false, shape = #tf_type.shape<?x3>}
            : (tensor<2xi32>) -> tensor<*x!tf_type.qint8>"#;
    let module = parse_text("", &in_main(body)).unwrap();
    let shown = module.entries[0].body.nodes.iter().map(|node| format!("{} {:?}", node.op, node.attributes));
    let cast = r#"tf.Cast {"DstT": Element(QuantizedStorage(I8)), "flag": Bool(false), "shape": Shape(Some([None, Some(3)]))}"#;
    assert_eq!(shown.collect::<Vec<_>>(), ["chlo.erf {}", r#"chlo.top_k {"k": Int(2)}"#, cast]);
}

#[test]
fn line_endings_marks_and_comments_change_nothing() {
    let text = String::from_utf8(file("forms.mlir")).unwrap();
    let saved = format!("\u{feff}{}", text.replace('\n', " // naïve \"remark {\r\n"));
    assert_same(&parse_text("", &saved).unwrap(), &load("forms.mlir"), "as an editor saved it");
}

#[test]
fn an_error_shows_its_place_and_line() {
    let expected = "\
test.mlir:2:22: %nowhere is not defined
  |
2 | %0 = stablehlo.floor %nowhere : tensor<f32>
  |                      ^^^^^^^^";
    assert_eq!(refusal(&in_main("%0 = stablehlo.floor %nowhere : tensor<f32>")), expected);
}

#[test]
fn faults_are_named() {
    let cases = [
        ("%x = stablehlo.abs %x : tensor<f32>", "%x is defined twice"),
        ("%0:2 = stablehlo.abs %x : (tensor<f32>) -> tensor<f32>", "has 1 results for 2 names"),
        ("%0 = stablehlo.add %x : (tensor<f32>, tensor<f32>) -> tensor<f32>", "2 types for 1 operands"),
        ("%0 = stablehlo.reverse %x, axes = [0] : tensor<f32>", "`axes` does not belong here"),
        ("%0 = stablehlo.constant dense<[1, 2, 3]> : tensor<2xi32>", "has 3 elements, but its type calls for 2"),
        ("%0 = stablehlo.constant dense<256> : tensor<i8>", "`256` is not a value of type int8"),
        ("%0 = stablehlo.constant dense<1.5> : tensor<i32>", "`1.5` is not a value of type int32"),
        ("%0 = stablehlo.constant dense<\"0x0000\"> : tensor<2xf32>", "2 bytes do not fill"),
        ("%0 = stablehlo.constant dense<1> : tensor<?xi32>", "must state every size"),
        ("%0 = stablehlo.constant dense_resource<__elided__> : tensor<2xf32>", "without eliding constants"),
        ("%0 = stablehlo.convert %x : tensor<!quant.uniform<i8:f32, 0.0>>", "a scale must be a positive"),
        ("%0 = stablehlo.convert %x : tensor<3x!quant.uniform<i8:f32:0, {1.0, 2.0}>>", "2 scales do not fit"),
        ("%0 = scf.for %x to %x { }", "`scf.for` is not an operation whose custom form"),
        ("return %x : tensor<f32>", "follows its region's return"),
        ("func.func @inner() { return }", "is a `}` missing?"),
        ("\"tf.NoOp\"() {a = 1, a = 2} : () -> ()", "`a` is given twice"),
        ("^bb0:\n^bb1:", "several blocks"),
    ];
    for (body, cause) in cases {
        let message = refusal(&in_main(body));
        assert!(message.contains(cause), "{message}");
    }
    assert!(refusal("func.func @main() {\n").contains("test.mlir:1:20: expected `}`, but the file ends"));
}

#[test]
fn nesting_and_expansion_are_limited() {
    for opening in ["\"a.b\"() ({", "#a = [", "#a = tensor<", "#a = {b = "] {
        let (prefix, repeated) = opening.split_at(if opening.starts_with('#') { 5 } else { 0 });
        assert!(refusal(&format!("{prefix}{}", repeated.repeat(10_000))).contains("more than 64 deep"), "{opening}");
    }
    assert!(refusal("#a = #a").contains("more than 64 deep"));
    let doubling: String = (0..12).map(|n| format!("#a{n} = [{}]\n", format!("#a{},", n + 1).repeat(8))).collect();
    assert!(refusal(&format!("{doubling}#a12 = \"{}\"", "x".repeat(1000))).contains("expand to over 64 times"));
}

#[test]
fn bytecode_from_the_future_is_not_guessed_at() {
    let mut bytes = file("forms.1.0.0.mlirbc");
    let name = bytes.windows(9).position(|window| window == b"negate_v1").unwrap();
    bytes[name + 8] = b'2';
    assert!(lines(&read(bytes.clone()).unwrap()).iter().any(|line| line.contains("\"vhlo.negate_v2\"")));
    bytes[4] = 7 << 1 | 1;
    assert!(read(bytes).unwrap_err().to_string().contains("version 7"));
}

#[test]
fn every_cut_of_bytecode_is_refused() {
    let bytes = file("recent.1.15.0.mlirbc");
    for length in 0..bytes.len() {
        assert!(read_bytecode(Bytes::new(bytes[..length].to_vec())).is_err(), "{length}");
    }
}

/// Whether each operand is defined ahead of its use.
fn is_well_formed(region: &Region, mut defined: Vec<usize>) -> bool {
    defined.extend(region.arguments.iter().map(|argument| argument.id));
    region.nodes.iter().all(|node| {
        let sound = node.operands.iter().all(|id| defined.contains(id))
            && node.regions.iter().all(|inner| is_well_formed(inner, defined.clone()));
        defined.extend(node.results.iter().map(|result| result.id));
        sound
    }) && region.results.iter().all(|id| defined.contains(id))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn damage_gives_an_error_or_a_well_formed_module(
        name in select([&FORMS[..3], &["forms.mlir", "recent.mlir", "recent.1.15.0.mlirbc"]].concat()),
        edits in prop::collection::vec((any::<Index>(), any::<Index>(), 0..4), 1..4),
    ) {
        let mut bytes = file(name);
        for (place, other, kind) in edits {
            let (place, byte) = (place.index(bytes.len()), *other.get(&bytes));
            match kind {
                0 => bytes[place] = byte,
                1 => bytes[place] ^= 1 << other.index(8),
                2 => bytes.insert(place, byte),
                _ => drop(bytes.remove(place)),
            }
        }
        if let Ok(module) = read(bytes) {
            prop_assert!(module.functions.values().all(|body| is_well_formed(body, Vec::new())));
        }
    }
}
