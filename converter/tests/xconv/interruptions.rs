//! Signals, links, and sources that change under a run.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use crate::support::{Folder, testdata};

fn names_in(folder: &Folder) -> Vec<String> {
    fs::read_dir(folder.path("")).unwrap().map(|entry| entry.unwrap().file_name().display().to_string()).collect()
}

#[test]
fn a_signal_during_the_write_leaves_no_partial_file() {
    let folder = Folder::new();
    folder.write("model.tflite", "earlier");
    // The limit on a file's size raises its signal in the middle of the write.
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"ulimit -c 0; ulimit -f 4; exec "$0" convert "$1" -o model.tflite"#]);
    shell.arg(env!("CARGO_BIN_EXE_xconv")).arg(testdata("digits/saved_model")).current_dir(folder.path(""));
    assert_eq!(shell.status().unwrap().signal(), Some(libc::SIGXFSZ));
    assert_eq!(names_in(&folder), ["model.tflite"]);
    assert_eq!(folder.text("model.tflite"), "earlier");
}

#[test]
fn an_output_is_written_through_a_link() {
    let folder = Folder::new();
    folder.write("versions/old.tflite", "earlier");
    folder.succeeds("convert @digits/saved_model -o plain.tflite");
    for target in ["old.tflite", "new.tflite"] {
        let link = format!("versions/to_{target}");
        symlink(target, folder.path(&link)).unwrap();
        folder.succeeds(&format!("convert @digits/saved_model -o {link}"));
        assert!(folder.path(&link).is_symlink());
        assert_eq!(folder.read(&format!("versions/{target}")), folder.read("plain.tflite"));
    }
    symlink("plain.tflite", folder.path("source")).unwrap();
    folder.refuses("convert plain.tflite -o source", "made from");
    symlink("circle", folder.path("circle")).unwrap();
    folder.refuses("convert plain.tflite -o circle", "circle");
}

#[test]
fn a_converted_model_outlives_its_source() {
    let folder = Folder::new();
    folder.succeeds("convert @digits/saved_model -o source.tflite");
    let converted = xconv::convert(folder.path("source.tflite"), &Default::default()).unwrap();
    let before = converted.to_bytes().unwrap();
    File::create(folder.path("source.tflite")).unwrap();
    assert_eq!(converted.to_bytes().unwrap(), before);
}

/// Opening a pipe waits for its other end, which holds the command between mapping its model and running it.
#[test]
fn a_source_that_is_truncated_meanwhile_is_reported() {
    let folder = Folder::new();
    folder.succeeds("convert @digits/saved_model -o source.tflite");
    folder.write("golden.toml", "format = 1\n[[model]]\nname = 'digits'\npath = 'source.tflite'\n");
    folder.succeeds("golden . --update");
    let stored = folder.read("expected/digits.txt");
    fs::remove_file(folder.path("expected/digits.txt")).unwrap();
    assert!(Command::new("mkfifo").arg(folder.path("expected/digits.txt")).status().unwrap().success());
    let manifest = folder.text("golden.toml") + &format!("input = '{}'\n", testdata("digits/test.npz").display());
    folder.write("golden.toml", manifest);

    let command = folder.command("golden .").stderr(Stdio::piped()).spawn().unwrap();
    let mut pipe = File::create(folder.path("expected/digits.txt")).unwrap();
    File::create(folder.path("source.tflite")).unwrap();
    std::io::Write::write_all(&mut pipe, &stored).unwrap();
    drop(pipe);
    let output = command.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("truncated"));
}
