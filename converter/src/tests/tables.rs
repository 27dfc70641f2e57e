//! `docs/operators.md` is written from the code. `UPDATE_DOCS=1 cargo test tables` rewrites it.

use std::collections::{BTreeMap, BTreeSet};

use xconv_ir::{DType, Model};

use super::sweep::legalized;
use crate::Mode;
use crate::lower::operator_names;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/operators.md");
const MARK: &str = "<!-- A test writes the rest: UPDATE_DOCS=1 cargo test tables -->\n";

fn source_operators(title: &str, dialect: &str) -> String {
    let mut rows: BTreeMap<char, Vec<String>> = BTreeMap::new();
    for name in operator_names().filter_map(|name| name.strip_prefix(dialect)) {
        let initial = name.chars().find(char::is_ascii_alphabetic).unwrap().to_ascii_uppercase();
        rows.entry(initial).or_default().push(format!("`{name}`"));
    }
    let rows = rows.iter().map(|(initial, names)| format!("| {initial} | {} |\n", names.join(" ")));
    format!("\n## {title}\n\n| | Operators |\n|---|---|\n{}", rows.collect::<String>())
}

/// The types that each operator was written with, over the whole sweep.
fn written_operators() -> String {
    let mut types: BTreeMap<&str, BTreeSet<(bool, DType)>> = BTreeMap::new();
    let mut note = |model: &Model| {
        let graph = &model.signatures[0].graph;
        for node in &graph.nodes {
            let is_data = |id: &&xconv_ir::ValueId| graph[**id].constant.is_none();
            let place = usize::from(matches!(node.op, xconv_ir::Op::Select | xconv_ir::Op::If));
            let ty = node.inputs.iter().skip(place).find(is_data).or(node.outputs.first()).map(|&id| &graph[id].ty);
            types.entry(node.op.name()).or_default().extend(ty.map(|ty| (ty.quantization.is_some(), ty.dtype)));
        }
    };
    for case in legalized(None).0 {
        note(&case.model);
        if case.is_real && case.name.ends_with("3 Fixed") {
            [Mode::Int8, Mode::Int16x8]
                .into_iter()
                .for_each(|mode| note(&case.quantized((mode, Default::default()), None)));
        }
    }
    let row = |(name, types): (&&str, &BTreeSet<(bool, DType)>)| {
        let has = |ty| if types.contains(&ty) { "yes" } else { "" };
        let others = types.iter().filter(|&&(is_quantized, dtype)| !is_quantized && dtype != DType::F32);
        let others: Vec<&str> = others.map(|(_, dtype)| dtype.name()).collect();
        let [float, int8, int16] = [(false, DType::F32), (true, DType::I8), (true, DType::I16)].map(has);
        format!("| `{name}` | {float} | {int8} | {int16} | {} |\n", others.join(", "))
    };
    format!(
        "\n## TFLite operators written\n\n| Operator | float32 | int8 | int16x8 | Plain types |\n|---|---|---|---|---|\n{}",
        types.iter().map(row).collect::<String>()
    )
}

#[test]
fn the_docs_list_every_operator() {
    let page = std::fs::read_to_string(PAGE).unwrap().replace("\r\n", "\n");
    let (prose, listed) = page.split_once(MARK).unwrap();
    let dialects = [("TensorFlow", "tf."), ("StableHLO and mhlo", "hlo."), ("CHLO", "chlo."), ("ONNX", "onnx.")];
    let tables = dialects.map(|(title, dialect)| source_operators(title, dialect)).concat() + &written_operators();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PAGE, [prose, MARK, &tables].concat()).unwrap();
    } else {
        assert_eq!(listed, tables, "run UPDATE_DOCS=1 cargo test tables");
    }
}
