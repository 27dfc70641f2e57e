//! Input past a limit of docs/limits.md is refused by name.

use xconv::Options;

use crate::ordinary_files::GRAPH;
use crate::support::{Folder, convert_text, module};

const X: &str = "tensor<2xf32>";

#[track_caller]
fn assert_refused(text: &str, cause: &str) {
    let message = convert_text(text, &Options::default()).unwrap_err().to_string();
    assert!(message.contains(cause), "{}", &message[..message.len().min(600)]);
}

/// Each of `depth` functions calls the next one `calls` times.
fn call_tree(depth: usize, calls: usize) -> String {
    let function = |level: usize| {
        let step = |call: usize| match level < depth {
            true => format!("%v{} = call @f{}(%v{call}) : ({X}) -> {X}\n", call + 1, level + 1),
            false => format!("%v{} = stablehlo.sine %v{call} : {X}\n", call + 1),
        };
        let name = if level == 0 { "main".to_owned() } else { format!("f{level}") };
        let body: String = (0..calls).map(step).collect();
        format!("func.func @{name}(%v0: {X}) -> {X} {{\n{body}return %v{calls} : {X}\n}}\n")
    };
    (0..=depth).map(function).collect()
}

#[test]
fn calls() {
    assert_refused(&call_tree(100, 1), "deep");
    assert_refused(&call_tree(1, 1).replace("@f1(%v0) ", "@main(%v0) "), "recursi");
    assert_refused(&call_tree(40, 2), "limit");
}

#[test]
fn nesting() {
    let nested = format!("{}1.0{}", "[".repeat(100_000), "]".repeat(100_000));
    assert_refused(
        &module("", &format!("%0 = stablehlo.constant dense<{nested}> : {X}\nreturn %0 : {X}")),
        "expected a number",
    );
    let folder = Folder::new();
    folder.write("deep.pbtxt", "node { attr { value { ".to_owned() + &"func { attr { value { ".repeat(100_000));
    folder.refuses("check deep.pbtxt", "nest");
}

#[test]
fn a_cycle() {
    let folder = Folder::new();
    folder.write("cycle.pbtxt", GRAPH.replace("input: \"größe\"", "input: \"y\""));
    folder.refuses("check cycle.pbtxt --outputs y", "cycle");
}

#[test]
fn a_huge_constant_is_not_folded() {
    let huge = "tensor<30000x30000xf32>";
    let lines = format!("%0 = stablehlo.iota dim = 0 : {huge}\n%1 = stablehlo.sine %0 : {huge}\nreturn %1 : {huge}");
    assert!(convert_text(&module("", &lines), &Options::default()).unwrap().report().bytes.unwrap() < 1 << 20);
    assert_refused(&module("", &lines.replace("30000x", "3000000000x")), "does not fit");
}

#[test]
fn a_long_chain_needs_no_deep_stack() {
    let steps = 20_000;
    let step = |at: usize| format!("%v{} = stablehlo.{} %v{at} : {X}\n", at + 1, ["sine", "tanh"][at % 2]);
    let lines = (0..steps).map(step).collect::<String>() + &format!("return %v{steps} : {X}");
    let converted = convert_text(&module(&format!("%v0: {X}"), &lines), &Options::default()).unwrap();
    assert_eq!(converted.report().operators, steps);
}
