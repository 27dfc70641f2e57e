use std::fs::File;
use std::io::Write;

use tempfile::TempDir;
use xconv_ir::DType;
use xconv_ir::{Dim, Graph, Type};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::write::write_npy;
use super::*;

/// A size of 0 stands for an open one.
fn signature(inputs: &[(&str, DType, &[usize])]) -> Signature {
    let mut graph = Graph::default();
    for (_, dtype, shape) in inputs {
        graph
            .add_input(Type::new(*dtype, shape.iter().map(|&n| if n == 0 { Dim::open() } else { n.into() }).collect()));
    }
    let input_names = inputs.iter().map(|input| input.0.to_owned()).collect();
    Signature { key: "main".into(), input_names, output_names: Vec::new(), graph }
}

fn ramp(shape: &[usize]) -> Tensor {
    Tensor::new(shape, (0..shape.iter().product()).map(|i: usize| i as f32).collect())
}

fn read(path: &Path, signature: &Signature, purpose: Purpose) -> Result<Vec<Vec<Tensor>>> {
    let data = Data::open(path)?;
    let samples: Vec<_> = data.samples(signature, purpose).collect::<Result<_>>()?;
    assert_eq!(data.count(signature, purpose)?, samples.len());
    Ok(samples)
}

fn through_npz(arrays: &[(&str, Tensor)], signature: &Signature, purpose: Purpose) -> Result<Vec<Vec<Tensor>>> {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("données.npz");
    write_npz(&path, &arrays.iter().map(|(name, tensor)| (name.to_string(), tensor.clone())).collect::<Vec<_>>())?;
    read(&path, signature, purpose)
}

fn raw_npy(header: &str, data: &[u8]) -> Vec<u8> {
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, words: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}

#[test]
fn arrays_are_cut_by_their_rank() {
    use Purpose::{Calibration, Inference};
    type Shape = &'static [usize];
    let cases: [(Shape, Shape, Purpose, usize, Shape); 9] = [
        (&[1, 3], &[4, 1, 3], Inference, 4, &[1, 3]),
        (&[0, 3], &[4, 2, 3], Inference, 4, &[2, 3]),
        (&[2, 3], &[6, 3], Inference, 3, &[2, 3]),
        (&[2, 3], &[7, 3], Calibration, 3, &[2, 3]),
        (&[0, 3], &[5, 3], Inference, 1, &[5, 3]),
        (&[0, 3], &[5, 3], Calibration, 5, &[1, 3]),
        (&[1, 2, 3], &[2, 3], Inference, 1, &[1, 2, 3]),
        (&[], &[4], Inference, 4, &[]),
        (&[], &[], Inference, 1, &[]),
    ];
    for (input, array, purpose, count, sample) in cases {
        let samples = through_npz(&[("x", ramp(array))], &signature(&[("x", DType::F32, input)]), purpose).unwrap();
        assert_eq!((samples.len(), samples[0][0].shape()), (count, sample));
        let values: Vec<f64> = samples.iter().flat_map(|sample| sample[0].to_f64s()).collect();
        assert_eq!(values, ramp(array).to_f64s()[..values.len()]);
    }
}

#[test]
fn types_convert_only_without_loss() {
    let ids = signature(&[("ids", DType::U8, &[1])]);
    let samples = through_npz(&[("arr_0", Tensor::vector(vec![7.0f64, 255.0]))], &ids, Purpose::Inference).unwrap();
    assert_eq!(samples[1], [Tensor::vector(vec![255u8])]);
    for bad in [Tensor::vector(vec![1i64, 256]), Tensor::vector(vec![1.0f32, 0.5]), Tensor::vector(vec![0.0, f64::NAN])]
    {
        assert_refused(through_npz(&[("ids", bad)], &ids, Purpose::Inference), &["`ids`", "sample 1", "uint8"]);
    }
}

#[test]
fn mistakes_are_named() {
    let two = signature(&[("a", DType::F32, &[1, 64]), ("b", DType::F32, &[2])]);
    let refused = |a: (&str, &[usize]), b: &[usize], words| {
        assert_refused(through_npz(&[(a.0, ramp(a.1)), ("b", ramp(b))], &two, Purpose::Inference), words);
    };
    refused(("a", &[5, 63]), &[5, 2], &["`a`", "63", "64"]);
    refused(("c", &[5, 64]), &[5, 2], &["input `a`", "`c`"]);
    refused(("a", &[5, 64]), &[4, 2], &["`b`", "4 samples", "5"]);
    refused(("a", &[1, 64]), &[3], &["`b`", "whole batches"]);
}

#[test]
fn a_compressed_big_endian_fortran_array_reads_like_a_plain_one() {
    let columns = (0..4).flat_map(|k| (0..3).flat_map(move |j| (0..2).map(move |i| f64::from(i * 12 + j * 4 + k))));
    let data: Vec<u8> = columns.flat_map(f64::to_be_bytes).collect();
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("data.npz");
    let mut archive = ZipWriter::new(File::create(&path).unwrap());
    archive.start_file("x.npy", SimpleFileOptions::DEFAULT.compression_method(CompressionMethod::Deflated)).unwrap();
    archive.write_all(&raw_npy("{'descr': '>f8', 'fortran_order': True, 'shape': (2, 3, 4)}", &data)).unwrap();
    archive.finish().unwrap();
    let x = signature(&[("x", DType::F32, &[3, 4])]);
    let plain = through_npz(&[("x", ramp(&[2, 3, 4]))], &x, Purpose::Inference).unwrap();
    assert_eq!(read(&path, &x, Purpose::Inference).unwrap(), plain);
}

#[test]
fn a_folder_gives_its_files_in_natural_order_or_by_input() {
    let folder = TempDir::new().unwrap();
    for (name, value) in [("s10.npy", 10.0f32), ("s2.npy", 2.0), ("._s2.npy", 0.0), ("notes.txt", 0.0)] {
        write_npy(&mut File::create(folder.path().join(name)).unwrap(), &Tensor::scalar(value)).unwrap();
    }
    let [two, ten] = [2.0f32, 10.0].map(Tensor::scalar);
    let one_input = read(folder.path(), &signature(&[("x", DType::F32, &[])]), Purpose::Inference);
    assert_eq!(one_input.unwrap(), [[two.clone()], [ten.clone()]]);
    let by_name = signature(&[("s10", DType::F32, &[]), ("s2", DType::F32, &[])]);
    assert_eq!(read(folder.path(), &by_name, Purpose::Inference).unwrap(), [[ten, two]]);
}

#[test]
fn damaged_files_are_refused() {
    let folder = TempDir::new().unwrap();
    let x = signature(&[("x", DType::F32, &[8])]);
    let refused = |name: &str, bytes: &[u8], word| {
        fs::write(folder.path().join(name), bytes).unwrap();
        assert_refused(read(&folder.path().join(name), &x, Purpose::Inference), &[name, word]);
    };
    let header = |descr, shape| format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': {shape}}}");
    refused("short.npy", &raw_npy(&header("<f4", "(1000000000, 8)"), &[0; 32]), "cut short");
    refused("objects.npy", &raw_npy(&header("|O", "(1,)"), &[0; 32]), "astype");
    refused("text.csv", b"1,2,3", ".npz");
    refused("empty.npz", b"", "");

    let path = folder.path().join("whole.npz");
    write_npz(&path, &[("x".into(), ramp(&[20, 8]))]).unwrap();
    let mut bytes = fs::read(&path).unwrap();
    bytes[400] ^= 1;
    refused("flipped.npz", &bytes, "checksum");
}
