//! Damaged and mistaken files get an error that names the cause, and never a panic.

use std::fs;

use xconv::runtime::ndarray::{ArrayD, IxDyn};
use xconv::runtime::{Input, Model};
use xconv::{Mode, Options};

use crate::support::{Folder, testdata};

#[test]
fn mistaken_files_are_named() {
    let folder = Folder::new();
    let files: [(&str, &[u8], &str); 5] = [
        ("model.pb", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("model.h5", b"\x89HDF\r\n", "model.export"),
        ("model.keras", b"PK\x03\x04", "model.export"),
        ("empty.pb", b"", "empty"),
        ("model.mlir", b"func.func @main() {\n  %0 = stablehlo.add %1", "model.mlir:2"),
    ];
    for (name, contents, cause) in files {
        folder.write(name, contents);
        folder.refuses(&format!("convert {name} -o out.tflite"), cause);
    }
    folder.refuses("convert @operators/unary.pb -o out.tflite --outputs nothing", "nothing");
    assert!(!folder.path("out.tflite").exists());
}

#[test]
fn a_flipped_weight_is_found() {
    let (folder, shard) = (Folder::new(), "model/variables/variables.data-00000-of-00001");
    folder.copy(&testdata("digits/saved_model"), "model");
    let whole = folder.read(shard);
    folder.write(shard, whole.iter().enumerate().map(|(at, byte)| byte ^ u8::from(at % 999 == 0)).collect::<Vec<_>>());
    folder.refuses("convert model -o out.tflite", "checksum");
    folder.write(shard, &whole[..1000]);
    folder.refuses("convert model -o out.tflite", "variables.data-00000-of-00001");
}

/// Most changes keep the length, so that they get past a format's framing.
fn damaged(whole: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let mut bytes = whole.to_vec();
    for _ in 0..random.usize(1..3) {
        let (place, other) = (random.usize(..bytes.len()), whole[random.usize(..whole.len())]);
        match random.usize(..12) {
            0 => bytes.truncate(place + 1),
            1 => bytes.insert(place, other),
            2..5 => bytes[place] = other,
            5..8 => bytes[place] = [0, 1, 0x7f, 0xff][random.usize(..4)],
            _ => bytes[place] ^= 1 << random.usize(..8),
        }
    }
    bytes
}

/// Whether the file runs, on zeros.
fn runs(file: Vec<u8>) -> bool {
    let Ok(model) = Model::from_bytes(file, Default::default()) else { return false };
    let Some(signature) = model.signatures().into_iter().next() else { return false };
    let zeros = |input: &xconv::runtime::TensorInfo| {
        let shape = IxDyn(&input.shape.iter().map(|size| size.unwrap_or(1).min(64)).collect::<Vec<_>>());
        match input.dtype {
            "int32" => Input::new(&input.name, &ArrayD::<i32>::zeros(shape)),
            _ => Input::new(&input.name, &ArrayD::<f32>::zeros(shape)),
        }
    };
    let inputs: Vec<Input> = signature.inputs.iter().map(zeros).collect();
    model.interpreter().is_ok_and(|mut interpreter| interpreter.run(&inputs).is_ok())
}

const TRIES: usize = 150;

#[test]
fn damaged_sources_convert_or_are_refused() {
    let (folder, random, mut ran) = (Folder::new(), &mut fastrand::Rng::with_seed(1), 0);
    let files = [
        ("fusions/inverted_residual.pb", ""),
        ("operators/layout.pb", ""),
        ("operators/indexing.pb", ""),
        ("trained_ranges/fake_quant.pb", ""),
        ("control/scan_dataflow.pb", ""),
        ("hlo/open_batch.pb", ""),
        ("hlo/indexing.mlir", ""),
        ("hlo/channels_first_network.mlir", ""),
        ("mlir/forms.1.15.0.mlirbc", ""),
        ("networks/running_total.model", "/saved_model.pb"),
        ("networks/running_total.model", "/variables/variables.index"),
    ];
    for (model, part) in files {
        folder.copy(&testdata(model), model);
        let whole = folder.read(&format!("{model}{part}"));
        for _ in 0..TRIES {
            folder.write(&format!("{model}{part}"), damaged(&whole, random));
            let converted = xconv::convert(folder.path(model), &Options::default());
            ran += usize::from(converted.is_ok_and(|converted| runs(converted.to_bytes().unwrap())));
        }
    }
    assert!((TRIES..files.len() * TRIES * 3 / 4).contains(&ran), "{ran} ran");
}

#[test]
fn damaged_tflite_files_run_or_are_refused() {
    let (random, mut ran) = (&mut fastrand::Rng::with_seed(2), 0);
    let models = ["fusions/inverted_residual", "fusions/masked_attention", "fusions/decoder", "operators/layout"];
    for name in models {
        for mode in [None, Some(Mode::Int8)] {
            let mut options = Options::default();
            options.quantize.mode = mode;
            options.quantize.calibration = mode.map(|_| xconv::Data::open(testdata(&format!("{name}.npz"))).unwrap());
            let whole = xconv::convert(testdata(&format!("{name}.pb")), &options).unwrap().to_bytes().unwrap();
            ran += (0..TRIES).filter(|_| runs(damaged(&whole, random))).count();
        }
    }
    assert!((TRIES..2 * models.len() * TRIES * 3 / 4).contains(&ran), "{ran} ran");
}

#[test]
fn damaged_templates_and_samples_are_used_or_refused() {
    let (folder, random, mut converted) = (Folder::new(), &mut fastrand::Rng::with_seed(3), 0);
    let samples = fs::read(testdata("fusions/feed_forward.npz")).unwrap();
    for (name, text) in xconv_templates::Library::FILES {
        for turn in 0..8 {
            let [template, samples] = [(text.as_bytes(), 0), (&samples[..], 1)]
                .map(|(whole, parity)| if turn % 2 == parity { damaged(whole, random) } else { whole.to_vec() });
            folder.write(&format!("{name}.d/{name}"), template);
            let mut options = Options::default();
            (options.format, options.quantize.mode) = (xconv::Format::Mlir, Some(Mode::Int8));
            options.quantize.templates = Some(folder.path(&format!("{name}.d")));
            options.quantize.calibration = xconv::Data::open(folder.write("samples.npz", samples)).ok();
            converted += usize::from(xconv::convert(testdata("fusions/feed_forward.pb"), &options).is_ok());
        }
    }
    assert!((8..60).contains(&converted), "{converted} converted");
}
