//! What the targets share: a file goes through conversion, quantization and inference. Only an error may stop it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use xconv::runtime::{Input, Model, TensorInfo};
use xconv::{Format, Mode, Options};
use xconv_ir::{DType, Tensor};

pub const TESTDATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../testdata");
const MOST_ELEMENTS: usize = 4096;

/// Writes a file in this process's own folder.
pub fn write(name: &str, contents: &[u8]) -> PathBuf {
    static FOLDER: LazyLock<tempfile::TempDir> = LazyLock::new(|| tempfile::tempdir().expect("a temporary folder"));
    let path = FOLDER.path().join(name);
    path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&path, contents)).expect("a file");
    path
}

fn made_up(input: &TensorInfo) -> Option<Input> {
    let shape: Vec<usize> = input.shape.iter().map(|size| size.unwrap_or(2)).collect();
    let count = Tensor::allowed_len(DType::F32, &shape).ok().filter(|&count| count <= MOST_ELEMENTS)?;
    let dtype = DType::ALL.into_iter().find(|dtype| dtype.name() == input.dtype)?;
    let values = Tensor::new(&shape, (0..count).map(|index| (index % 5) as f32 * 0.4).collect());
    Some(Input::from_parts(input.name.clone(), values.cast(dtype)))
}

/// The inputs that the file ran on, if it did.
pub fn run(file: Vec<u8>) -> Option<Vec<Input>> {
    let model = Model::from_bytes(file, Default::default()).ok()?;
    let inputs = model.signatures().first()?.inputs.iter().map(made_up).collect::<Option<Vec<_>>>()?;
    model.interpreter().ok()?.run(&inputs).ok()?;
    Some(inputs)
}

pub fn convert(path: &Path) -> Option<()> {
    let mut options = Options::default();
    let inputs = run(xconv::convert(path, &options).ok()?.to_bytes().ok()?)?;
    options.quantize.mode = Some(Mode::Int8);
    run(xconv::convert_with_samples(path, &options, [inputs.clone()]).ok()?.to_bytes().ok()?);
    options.format = Format::Mlir;
    xconv::convert_with_samples(path, &options, [inputs]).ok().map(drop)
}
