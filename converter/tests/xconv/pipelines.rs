//! What scripts rely on: recipes, denied warnings, and JSON whatever happens.

use serde_json::{Value, json};

use crate::support::{Folder, testdata};

fn failure(folder: &Folder, line: &str) -> (Option<i32>, Value) {
    let outcome = folder.run(line);
    let printed: Value = serde_json::from_str(&outcome.out).unwrap();
    assert!(printed["error"].is_string(), "{line}");
    (outcome.status, printed["kind"].clone())
}

#[test]
fn a_failure_has_its_kind_in_json() {
    let folder = Folder::new();
    folder.succeeds("convert @digits/saved_model -o half.tflite --quantize float16");
    let compare = "compare @digits/saved_model half.tflite -i @digits/test.npz --json";
    for (line, status, kind) in [
        ("convert absent.pb -o x.tflite --json", 1, "io"),
        ("convert @digits/saved_model -o x.tflite --json --quantize int8", 1, "options"),
        ("convert @digits/saved_model --json", 2, "usage"),
        (
            "convert @digits/saved_model -o x.tflite --json --quantize int8 --default-range 0,6 --deny-warnings",
            1,
            "warnings",
        ),
        (&format!("{compare} --min-sqnr 199"), 1, "mismatch"),
        (&format!("{compare} --min-agreement 99"), 1, "options"),
    ] {
        assert_eq!(failure(&folder, line), (Some(status), json!(kind)), "{line}");
    }
    assert!(!folder.path("x.tflite").exists());
}

#[test]
fn golden_filters_its_models_and_names_the_layers_that_differ() {
    let folder = Folder::new();
    folder.copy(&testdata("digits/saved_model"), "model");
    let manifest = |args: &str| {
        let other = "[[model]]\nname = 'other'\npath = 'absent'";
        folder.write(
            "golden.toml",
            format!("format = 1\n[[model]]\nname = 'digits'\npath = 'model'\nargs = [{args}]\n{other}"),
        )
    };
    manifest("");
    let models = &folder.json("golden . --update --filter dig --json")["models"];
    assert_eq!(*models, json!([{"name": "digits", "status": "ok", "differences": [], "warnings": []}]));
    folder.refuses("golden . --filter nothing", "matches no model");
    manifest("'--input-shape=image=1,20,20,1'");
    let diff = folder.refuses("golden . --filter dig", "1 of 1").out;
    let softmax = diff.lines().find(|line| line.starts_with('+') && line.contains("SOFTMAX")).unwrap();
    assert!(softmax.ends_with("@ \"functional/dense_1/Softmax\""), "{diff}");
}

#[test]
fn a_key_feeds_an_input_of_another_name() {
    let folder = Folder::new();
    folder.succeeds("convert @digits/saved_model -o head.tflite --inputs functional/dense_1/BiasAdd");
    folder.refuses("run head.tflite -i @digits/test.npz -o out.npz", "--data-key");
    folder.succeeds("run head.tflite -i @digits/test.npz -o out.npz --data-key functional/dense_1/BiasAdd=digit");
    folder.refuses("run head.tflite -i @digits/test.npz -o out.npz --data-key other=digit", "names `other`");
}

#[test]
fn a_loops_body_gets_rows() {
    let folder = Folder::new();
    folder.succeeds("convert @networks/lstm.model -o lstm.tflite");
    let comparison = folder.json("compare @networks/lstm.model lstm.tflite -i @networks/lstm.npz --json");
    let is_inner_layer = |row: &&Value| row["within"].is_string() && row["operator"] == "FULLY_CONNECTED";
    let row = comparison["layers"].as_array().unwrap().iter().find(is_inner_layer).unwrap();
    assert_eq!(row["within"], "functional/lstm/while");
    assert!(row["accumulated_sqnr_db"].as_f64().unwrap() > 100.0 && row["used"][1].as_f64().unwrap() > 0.0, "{row}");
}

#[test]
fn a_recipe_stands_for_its_flags() {
    let folder = Folder::new();
    folder.copy(&testdata("digits/calibration.npz"), "project/data.npz");
    let keys = "quantize = 'int8'\ncalibration = 'data.npz'\nper_tensor = true\nkeep-float = ['dense_1']\n\
        input-shape = { image = [1, 20, 20, 1] }\noutput = 'a.tflite'";
    folder.write("project/xconv.toml", format!("\u{feff}format = 1\r\n{keys}"));
    folder.succeeds("convert @digits/saved_model --recipe project/xconv.toml");
    folder.succeeds("check @digits/saved_model --recipe project/xconv.toml");
    let flags = "--quantize int8 --calibration project/data.npz --per-tensor --input-shape image=1,20,20,1";
    folder.succeeds(&format!("convert @digits/saved_model -o b.tflite {flags} --keep-float dense_1"));
    assert!(folder.read("project/a.tflite") == folder.read("b.tflite"));
    folder.refuses(
        "check @digits/saved_model --recipe project/xconv.toml --keep-float absent",
        "absent matches no layer",
    );
    for (text, cause) in [
        ("quantize = 'int8'", "format = 1"),
        ("format = 2", "its format is 2"),
        ("format = 1\nquantise = 'int8'", "`quantise` is no key"),
        ("format = 1\nquantize = 'int7'", "bad.toml: invalid value 'int7'"),
        ("format = 1\nstrict = 'yes'", "`strict` takes true or false"),
    ] {
        folder.write("bad.toml", text);
        folder.refuses("convert @digits/saved_model -o x.tflite --recipe bad.toml", cause);
    }
}

/// The types of the first two operands of the digits' two dense layers.
fn dense_operands(folder: &Folder, flags: &str) -> Vec<String> {
    folder.succeeds(&format!("convert @digits/saved_model -o x.tflite {flags}"));
    let graph = &folder.json("inspect x.tflite --graph --json")["graphs"][0];
    let nodes = graph["nodes"].as_array().unwrap();
    let dtype = |place: &Value| {
        let is_expanded = |node: &&Value| node["outputs"][0] == *place && node["operator"] == "DEQUANTIZE";
        let source = nodes.iter().find(is_expanded).map(|node| &node["inputs"][0]);
        let value = |place: &Value| &graph["values"][place.as_u64().unwrap() as usize];
        source.map(value).filter(|own| own["constant"] == true).unwrap_or(value(place))["dtype"].as_str().unwrap()
    };
    let dense = nodes.iter().filter(|node| node["operator"] == "FULLY_CONNECTED");
    dense.map(|node| format!("{} {}", dtype(&node["inputs"][0]), dtype(&node["inputs"][1]))).collect()
}

#[test]
fn a_layers_mode_takes_effect_or_is_refused() {
    let folder = Folder::new();
    let samples = "--calibration @digits/calibration.npz";
    folder.write("wide.toml", "format = 1\n[[layer]]\npattern = 'dense/'\nmode = 'int16x8'");
    for (flags, expected) in [
        (format!("--quantize int8 {samples} --recipe wide.toml"), ["int16 int8", "int8 int8"]),
        (format!("--quantize int16x8 {samples} --layer-mode dense/=int8"), ["int8 int8", "int16 int8"]),
        (format!("--quantize int8 {samples} --layer-mode dense/=float32"), ["float32 float32", "int8 int8"]),
        ("--quantize dynamic --layer-mode dense/=float16".into(), ["float32 float16", "float32 float32"]),
    ] {
        assert_eq!(dense_operands(&folder, &flags), expected, "{flags}");
    }
    for (flags, cause) in [
        ("--quantize dynamic --layer-mode dense=int8", "dense=int8 does not go with"),
        ("--quantize float16 --layer-mode dense=dynamic", "dense=dynamic does not go with"),
        ("--quantize dynamic --layer-mode absent=float16", "absent=float16 matches no layer"),
        ("--quantize dynamic --keep-float dense --layer-mode dense_1=float16", "decides no layer"),
    ] {
        folder.refuses(&format!("check @digits/saved_model {flags}"), cause);
    }
}

#[test]
fn the_recipe_of_a_search_gives_its_bytes_again() {
    let folder = Folder::new();
    folder.copy(&testdata("digits/calibration.npz"), "data.npz");
    folder.write("ci/keep", "");
    let flags = "--quantize int8 --calibration data.npz --min-sqnr 37";
    folder.succeeds(&format!("convert @digits/saved_model -o a.tflite {flags} --write-recipe ci/found.toml"));
    let recipe = folder.text("ci/found.toml");
    assert!(recipe.contains("calibration = \"../data.npz\"") && recipe.contains("widened = ["), "{recipe}");
    folder.succeeds("convert @digits/saved_model -o b.tflite --recipe ci/found.toml");
    assert!(folder.read("a.tflite") == folder.read("b.tflite"));

    // Another choice that suffices is kept, which shows that there is no search.
    folder.write("ci/other.toml", recipe.replace("widened = [", "widened = [\"functional/add/Add=int16x8\","));
    folder.succeeds("convert @digits/saved_model -o c.tflite --recipe ci/other.toml");
    assert!(folder.read("a.tflite") != folder.read("c.tflite"));
}
