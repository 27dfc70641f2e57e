use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use xconv::runtime::ndarray::{ArrayD, IxDyn};
use xconv::runtime::{Input, Model};
use xconv::{Converted, Options};

pub const TESTDATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../testdata");

pub fn testdata(name: &str) -> PathBuf {
    Path::new(TESTDATA).join(name)
}

/// A temporary folder that commands run in.
pub struct Folder(tempfile::TempDir);

pub struct Outcome {
    pub status: Option<i32>,
    pub out: String,
    pub messages: String,
}

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8(self.read(name)).unwrap()
    }

    pub fn copy(&self, from: &Path, to: &str) {
        if !from.is_dir() {
            self.write(to, fs::read(from).unwrap());
            return;
        }
        for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
            self.copy(&entry.path(), &format!("{to}/{}", entry.file_name().display()));
        }
    }

    /// In `line`, `@` stands for testdata/, and `~` for a space within an argument.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_xconv"));
        let argument = |word: &str| word.replace('~', " ").replace('@', &format!("{TESTDATA}/"));
        command.args(line.split_whitespace().map(argument)).current_dir(self.0.path());
        command
    }

    pub fn run(&self, line: &str) -> Outcome {
        let output = self.command(line).output().unwrap();
        let [out, messages] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Outcome { status: output.status.code(), out, messages }
    }

    #[track_caller]
    pub fn succeeds(&self, line: &str) -> Outcome {
        let outcome = self.run(line);
        assert_eq!(outcome.status, Some(0), "{line}\n{}{}", outcome.out, outcome.messages);
        outcome
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> serde_json::Value {
        serde_json::from_str(&self.succeeds(line).out).unwrap()
    }

    #[track_caller]
    pub fn refuses(&self, line: &str, cause: &str) -> Outcome {
        let outcome = self.run(line);
        assert_eq!(outcome.status, Some(1), "{line}\n{}", outcome.messages);
        assert!(outcome.messages.contains(cause), "{line}\n{}", outcome.messages);
        outcome
    }
}

/// A module whose `main` has these arguments and lines. The last line returns.
pub fn module(arguments: &str, lines: &str) -> String {
    let results = lines.rsplit_once(" : ").unwrap().1;
    format!("func.func @main({arguments}) -> ({results}) {{\n{lines}\n}}\n")
}

pub fn convert_text(text: &str, options: &Options) -> xconv::Result<Converted> {
    xconv::convert(Folder::new().write("model.mlir", text), options)
}

pub fn load(converted: &Converted) -> Model {
    Model::from_bytes(converted.to_bytes().unwrap(), Default::default()).unwrap()
}

/// Values from `-reach` to `reach`.
pub fn uniform(seed: u64, shape: &[usize], reach: f32) -> ArrayD<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    ArrayD::from_shape_simple_fn(IxDyn(shape), || (2.0 * random.f32() - 1.0) * reach)
}

pub fn first_output(converted: &Converted, x: &ArrayD<f32>) -> ArrayD<f32> {
    let mut interpreter = load(converted).interpreter().unwrap();
    interpreter.run(&[Input::new("arg0", x)]).unwrap().get::<f32>("output_0").unwrap().to_owned()
}
