//! Files as people save them give what clean ones give.

use crate::support::{Folder, testdata};

pub const GRAPH: &str = r#"node { name: "größe" op: "Placeholder"
  attr { key: "dtype" value { type: DT_FLOAT } }
  attr { key: "shape" value { shape { dim { size: 2 } } } }
}
node { name: "y" op: "Relu" input: "größe" attr { key: "T" value { type: DT_FLOAT } } }
"#;

/// The text with a comment, CRLF, a byte-order mark, and no last line break. Each line keeps its number.
fn as_windows_saves(text: &str, comment: &str) -> String {
    format!("\u{feff}{}", text.replacen('\n', &format!(" {comment} für später\n"), 1).trim_end().replace('\n', "\r\n"))
}

#[test]
fn text_models() {
    let mlir = std::fs::read_to_string(testdata("hlo/attention.mlir")).unwrap();
    for (name, text, comment) in [("model.pbtxt", GRAPH, "#"), ("model.mlir", &mlir, "//")] {
        let folder = Folder::new();
        folder.write(name, text);
        folder.write(&format!("my modèles/{name}"), as_windows_saves(text, comment));
        folder.succeeds(&format!("convert {name} -o a.tflite"));
        folder.succeeds(&format!("convert my~modèles/{name} -o b.tflite"));
        assert_eq!(folder.read("a.tflite"), folder.read("b.tflite"));
    }
}

#[test]
fn templates() {
    let folder = Folder::new();
    for (name, text) in xconv_templates::Library::FILES {
        folder.write(&format!("mine/{name}"), as_windows_saves(text, "//"));
    }
    let convert = "convert @digits/saved_model --quantize int8 --calibration @digits/calibration.npz --to mlir";
    folder.succeeds(&format!("{convert} -o a.mlir"));
    folder.succeeds(&format!("{convert} -o b.mlir --templates mine/"));
    let functions = |name| folder.text(name).lines().map(String::from).collect::<std::collections::BTreeSet<_>>();
    assert_eq!(functions("a.mlir"), functions("b.mlir"));
}

#[test]
fn paths_to_a_saved_model() {
    let folder = Folder::new();
    folder.copy(&testdata("digits/saved_model"), "my model [v2]");
    folder.succeeds("convert @digits/saved_model -o a.tflite");
    for path in ["my~model~[v2]/", "./my~model~[v2]/saved_model.pb"] {
        folder.succeeds(&format!("convert {path} -o b.tflite"));
        assert_eq!(folder.read("a.tflite"), folder.read("b.tflite"));
    }
}
