//! ONNX files that are odd or wrong, and the operators that whole networks come to. `golden` checks the results.

use prost::encoding::{WireType, encode_key, encode_varint};

use crate::support::{Folder, testdata};

type Message = Vec<u8>;

fn field(tag: u32, contents: impl AsRef<[u8]>) -> Message {
    let mut message = Vec::new();
    encode_key(tag, WireType::LengthDelimited, &mut message);
    encode_varint(contents.as_ref().len() as u64, &mut message);
    [&message, contents.as_ref()].concat()
}

fn number(tag: u32, value: u64) -> Message {
    let mut message = Vec::new();
    encode_key(tag, WireType::Varint, &mut message);
    encode_varint(value, &mut message);
    message
}

/// A node from `output = domain:Operator input…`, with more fields.
fn node(line: &str, more: &[Message]) -> Message {
    let words: Vec<&str> = line.split_whitespace().collect();
    let (domain, operator) = words[2].split_once(':').unwrap_or(("", words[2]));
    let inputs: Vec<Message> = words[3..].iter().map(|name| field(1, name)).collect();
    [inputs.concat(), field(2, words[0]), field(4, operator), field(7, domain), more.concat()].concat()
}

/// A model from the float vector `x` of two elements to `y`.
fn model(opset: u64, nodes: &[Message], initializers: &[Message]) -> Message {
    let vector = field(2, field(1, [number(1, 1), field(2, field(1, number(1, 2)))].concat()));
    let mut graph = [field(11, [field(1, "x"), vector].concat()), field(12, field(1, "y"))].concat();
    graph.extend(nodes.iter().flat_map(|node| field(1, node)));
    graph.extend(initializers.iter().flat_map(|tensor| field(5, tensor)));
    [field(7, graph), field(8, number(2, opset))].concat()
}

/// Adds two floats that lie four bytes into the file `location`.
fn with_weights_in(location: &str) -> Message {
    let pair = |key, value| field(13, [field(1, key), field(2, value)].concat());
    let place = [pair("location", location), pair("offset", "4"), pair("length", "8"), number(14, 1)].concat();
    model(17, &[node("y = Add x w", &[])], &[[number(1, 2), number(2, 1), field(8, "w"), place].concat()])
}

/// A function of the domain `own`, from `x` to `y`.
fn function(name: &str, nodes: &[Message]) -> Message {
    let nodes: Vec<Message> = nodes.iter().map(|node| field(7, node)).collect();
    field(25, [field(1, name), field(4, "x"), field(5, "y"), field(10, "own"), nodes.concat()].concat())
}

#[track_caller]
fn refused(model: &[u8], cause: &str) -> String {
    let folder = Folder::new();
    folder.write("model.onnx", model);
    let messages = folder.refuses("convert model.onnx -o out.tflite", cause).messages;
    assert!(!folder.path("out.tflite").exists());
    messages
}

#[test]
fn weights_come_from_the_models_folder_alone() {
    let folder = Folder::new();
    let weights = [9f32, 1.5, -2.5].map(f32::to_le_bytes).concat();
    let outside = folder.write("outside.bin", &weights);
    folder.write("model/data/inside.bin", &weights);
    folder.write("model/short.bin", &weights[..8]);
    let naming = |location: &str| drop(folder.write("model/model.onnx", with_weights_in(location)));
    const LINE: &str = "convert model/model.onnx -o out.tflite";

    naming("./data/inside.bin");
    folder.succeeds(LINE);
    assert!(folder.read("out.tflite").windows(8).any(|bytes| bytes == &weights[4..]));
    folder.refuses("convert model/model.onnx -o model/data/inside.bin", "would replace a file that it is made from");
    assert_eq!(folder.read("model/data/inside.bin"), weights);
    for location in ["../outside.bin", "data/../../outside.bin", outside.to_str().unwrap()] {
        naming(location);
        folder.refuses(LINE, "outside the model's folder");
    }
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(&outside, folder.path("model/link.bin")).unwrap();
        naming("link.bin");
        folder.refuses(LINE, "outside the model's folder");
        let beside_weights = folder.write("cached.onnx", with_weights_in("link.bin"));
        std::os::unix::fs::symlink(beside_weights, folder.path("model/cached.onnx")).unwrap();
        folder.succeeds("convert model/cached.onnx -o out.tflite");
    }
    naming("short.bin");
    folder.refuses(LINE, "short.bin is cut short");
    naming("missing.bin");
    folder.refuses(LINE, "missing.bin, which must lie beside the model");
}

#[test]
fn all_that_is_unknown_is_named_at_once() {
    let attribute = field(5, [field(1, "leak"), number(3, 1), number(20, 2)].concat());
    let nodes = [node("a = Relu x", &[attribute]), node("b = TfIdfVectorizer a", &[]), node("y = tf:Relu b", &[])];
    let messages = refused(&model(17, &nodes, &[]), "its attribute leak is not supported");
    assert!(messages.contains("onnx.TfIdfVectorizer") && messages.contains("onnx.tf.Relu"), "{messages}");
}

#[test]
fn damaged_and_unknown_files() {
    let relu = [node("y = Relu x", &[])];
    refused(&model(6, &[node("y = PRelu x x", &[])], &[]), "its form of opset 6");
    refused(&model(99, &relu, &[]), "its opset is 99");
    refused(&model(17, &[node("y = Relu z", &[])], &[]), "the value z is used before");
    refused(&model(17, &[], &[]), "no node computes the output y");
    refused(&model(17, &relu, &[[number(1, 1 << 40), number(2, 1), field(8, "w")].concat()]), "tensor w");
    let whole = std::fs::read(testdata("onnx/network.onnx")).unwrap();
    refused(&whole[..whole.len() / 2], "cut short");
}

#[test]
fn functions_cannot_run_away() {
    let main = model(17, &[node("y = own:F0 x", &[])], &[]);
    refused(&[main.clone(), function("F0", &[node("y = own:F0 x", &[])])].concat(), "recursive");
    let doubling = (0..40).flat_map(|level| {
        let calls =
            ["a = own:F? x", "y = own:F? a"].map(|line| node(&line.replace('?', &(level + 1).to_string()), &[]));
        function(&format!("F{level}"), &calls)
    });
    refused(&[main, doubling.collect()].concat(), "over the limit");
}

/// The names of the operators that a model of testdata/onnx comes to.
fn operators(arguments: &str) -> Vec<String> {
    let folder = Folder::new();
    folder.succeeds(&format!("convert @onnx/{arguments} -o out.tflite"));
    let model = xconv_ir::tflite::read(xconv_ir::Bytes::new(folder.read("out.tflite"))).unwrap();
    model.signatures[0].graph.nodes.iter().map(|node| node.op.name().to_owned()).collect()
}

fn count(operators: &[String], name: &str) -> usize {
    operators.iter().filter(|own| *own == name).count()
}

#[test]
fn a_channels_first_network_is_transposed_only_at_its_ends() {
    assert_eq!(count(&operators("network.onnx"), "TRANSPOSE"), 2);
    assert_eq!(count(&operators("network.onnx --channels-last x"), "TRANSPOSE"), 1);
    assert_eq!(count(&operators("network.onnx --channels-last x --channels-last mask"), "TRANSPOSE"), 0);
    let folder = Folder::new();
    folder.refuses("convert @onnx/network.onnx -o out.tflite --channels-last image", "x, mask, logits");
    folder.refuses("convert @onnx/network.onnx -o out.tflite --channels-last logits", "no spatial axes");
}

#[test]
fn formulas_and_quantization_are_recognised() {
    let transformer = operators("transformer.onnx");
    assert_eq!(["GELU", "SQUARED_DIFFERENCE", "RSQRT", "SOFTMAX"].map(|name| count(&transformer, name)), [1; 4]);
    for name in ["quantized_pairs.onnx", "quantized_operators.onnx"] {
        let quantized = operators(name);
        let counts = ["QUANTIZE", "DEQUANTIZE", "TRANSPOSE", "ROUND"].map(|name| count(&quantized, name));
        assert_eq!(counts, [1, 1, 1, 0], "{quantized:?}");
    }
}
