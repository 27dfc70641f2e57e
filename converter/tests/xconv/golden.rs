use crate::support::{Folder, testdata};

#[test]
fn testdata_matches_its_goldens_and_recorded_answers() {
    Folder::new().succeeds("golden @");
}

const MANIFEST: &str = r#"format = 1
[[model]]
name = "digits"
path = "digits/saved_model"
args = ["--quantize", "int8", "--calibration", "digits/calibration.npz"]
input = "digits/test.npz"
"#;

fn stored() -> Folder {
    let folder = Folder::new();
    folder.copy(&testdata("digits"), "digits");
    folder.write("golden.toml", MANIFEST);
    folder.refuses("golden .", "--update");
    folder.succeeds("golden . --update");
    folder.succeeds("golden .");
    folder
}

#[test]
fn a_change_is_shown_until_it_is_stored() {
    let folder = stored();
    folder.write("golden.toml", MANIFEST.replace("\"int8\"", "\"int16x8\""));
    let out = folder.refuses("golden .", "1 of 1").out;
    assert!(out.contains("\n-") && out.contains("\n+") && out.contains("output `digit` is off by"), "{out}");
    folder.succeeds("golden . --update");
    folder.succeeds("golden .");
}

#[test]
fn a_poor_model_is_not_called_ok() {
    let folder = stored();
    assert!(folder.succeeds("golden .").messages.contains("ok digits"));
    folder.write("golden.toml", MANIFEST.replace("\"int8\"", "\"int8\", \"--input-range\", \"image=0,100000\""));
    for line in ["golden . --update", "golden ."] {
        let messages = folder.succeeds(line).messages;
        assert!(messages.contains("warning: digits: ") && messages.contains("poor digits"), "{messages}");
    }
}

#[test]
fn files_from_windows_and_from_the_future() {
    let folder = stored();
    for name in ["golden.toml", "expected/digits.txt"] {
        folder.write(name, format!("\u{feff}{}", folder.text(name).replace('\n', "\r\n")));
    }
    folder.succeeds("golden .");
    folder.write("expected/digits.txt", "xconv golden format 2\n");
    assert!(folder.refuses("golden . --update", "failed").out.contains("its format is 2"));
    folder.write("golden.toml", MANIFEST.replace("format = 1", "format = 2"));
    folder.refuses("golden .", "its format is 2");
    folder.write("golden.toml", MANIFEST.replace("name = \"digits", "name = \"../digits"));
    folder.refuses("golden . --update", "plain relative path");
}
