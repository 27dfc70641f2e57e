//! Pictures as samples, the metadata that describes them, and accuracy against their classes.

use std::io::Cursor;

use image::codecs::jpeg::JpegEncoder;
use image::{DynamicImage, ImageEncoder, ImageFormat, Rgb, RgbImage};
use serde_json::json;

use crate::support::{Folder, module};

const NORMALIZATION: &str = "--input-mean 120,100,80 --input-std 60,50,40";
const COLOURS: [(&str, [u8; 3]); 3] = [("red", [250, 90, 70]), ("green", [110, 240, 70]), ("blue", [110, 90, 200])];

fn encoded(picture: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    picture.into().write_to(&mut file, format).unwrap();
    file.into_inner()
}

/// `colour.mlir` gives the greatest value of each channel, and `photos/` has a sub-folder for each.
fn colours() -> Folder {
    let folder = Folder::new();
    let lines = "%low = stablehlo.constant dense<0xFF800000> : tensor<f32>
        %0 = stablehlo.reduce(%arg0 init: %low) applies stablehlo.maximum across dimensions = [1, 2] \
            : (tensor<1x8x8x3xf32>, tensor<f32>) -> tensor<1x3xf32>
        return %0 : tensor<1x3xf32>";
    folder.write("colour.mlir", module("%arg0: tensor<1x8x8x3xf32>", lines));
    for (name, colour) in COLOURS {
        let plain = |width, height| RgbImage::from_pixel(width, height, Rgb(colour));
        folder.write(&format!("photos/{name}/a.JPG"), encoded(plain(40, 24), ImageFormat::Jpeg));
        folder.write(
            &format!("photos/{name}/b.png"),
            encoded(DynamicImage::from(plain(3, 5)).to_rgba16(), ImageFormat::Png),
        );
    }
    folder.write("labels.txt", "\u{feff}red\r\ngreen\r\nblue\r\n\r\n");
    folder
}

fn results(folder: &Folder, line: &str) -> Vec<f32> {
    folder.succeeds(&format!("run {line} -o out.npz"));
    let mut archive = zip::ZipArchive::new(Cursor::new(folder.read("out.npz"))).unwrap();
    npyz::NpyFile::new(archive.by_index(0).unwrap()).unwrap().into_vec().unwrap()
}

#[track_caller]
fn assert_near(got: &[f32], expected: &[f32], tolerance: f32) {
    let is_near = got.len() == expected.len() && got.iter().zip(expected).all(|(a, b)| (a - b).abs() <= tolerance);
    assert!(is_near, "{got:?} is not {expected:?}");
}

#[test]
fn pixels_are_normalized_by_the_flags_or_the_metadata_or_the_file_itself() {
    let folder = colours();
    let red = [130.0 / 60.0, -10.0 / 50.0, -10.0 / 40.0];
    folder.succeeds("convert colour.mlir -o plain.tflite");
    assert_near(&results(&folder, "plain.tflite -i photos/red/b.png"), &[250.0, 90.0, 70.0], 0.0);
    assert_near(&results(&folder, &format!("plain.tflite -i photos/red/b.png {NORMALIZATION}")), &red, 1e-6);
    folder.succeeds(&format!("convert colour.mlir -o stated.tflite {NORMALIZATION}"));
    assert_near(&results(&folder, "stated.tflite -i photos/red/b.png"), &red, 1e-6);

    let flags = format!("--quantize int8 --calibration photos --input-type uint8 {NORMALIZATION} --labels labels.txt");
    folder.succeeds(&format!("convert colour.mlir -o app.tflite {flags}"));
    assert_near(&results(&folder, "app.tflite -i photos/red/b.png"), &red, 0.04);
    let inspected = folder.json("inspect app.tflite --json");
    let input = &inspected["signatures"][0]["inputs"][0];
    assert_eq!([&input["dtype"], &input["scale"], &input["zero_point"]], [&json!("uint8"), &json!(1.0), &json!(0)]);
    let stated = json!({"name": "arg0", "kind": "rgb_image", "mean": [120.0, 100.0, 80.0], "std": [60.0, 50.0, 40.0], "folded": true});
    assert_eq!(inspected["metadata"]["inputs"][0], stated);
    assert_eq!(inspected["metadata"]["outputs"][0]["labels"], json!(["red", "green", "blue"]));
    folder.refuses("run app.tflite -i photos -o out.npz --input-mean 1", "the file takes raw pixels");

    // The source learns the mean and std from the file, and the sub-folders are its labels, not in sorted order.
    let output = &folder.json("compare colour.mlir app.tflite -i photos --min-sqnr 30 --json")["outputs"][0];
    assert_eq!(output["accuracy"], json!([1.0, 1.0]));
    let output = &folder.json("compare colour.mlir plain.tflite -i photos --json")["outputs"][0];
    assert_eq!(output["accuracy"], json!([1.0 / 3.0, 1.0 / 3.0]));
}

#[test]
fn a_picture_is_turned_upright() {
    let folder = Folder::new();
    let lines = "%0 = stablehlo.abs %arg0 : tensor<1x2x1x1xf32>\nreturn %0 : tensor<1x2x1x1xf32>";
    folder.write("same.mlir", module("%arg0: tensor<1x2x1x1xf32>", lines));
    folder.succeeds("convert same.mlir -o same.tflite");
    let white_on_the_left = RgbImage::from_fn(32, 16, |x, _| Rgb([if x < 16 { 255 } else { 0 }; 3]));
    let mut jpeg = Vec::new();
    let mut encoder = JpegEncoder::new(&mut jpeg);
    // One tag: the orientation 6, which is a quarter turn clockwise.
    encoder.set_exif_metadata(b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0".to_vec()).unwrap();
    encoder.encode_image(&white_on_the_left).unwrap();
    folder.write("turned.jpeg", jpeg);
    assert_near(&results(&folder, "same.tflite -i turned.jpeg"), &[255.0, 0.0], 45.0);
}

#[test]
fn other_files_are_noted_and_faults_are_named() {
    let folder = colours();
    folder.succeeds("convert colour.mlir -o plain.tflite");
    folder.write("photos/red/notes.txt", "");
    assert!(folder.succeeds("run plain.tflite -i photos -o out.npz").messages.contains("red/notes.txt"));
    for name in ["a.JPG", "b.png"] {
        let whole = folder.read(&format!("photos/red/{name}"));
        folder.write(&format!("cut/{name}"), &whole[..whole.len() - 24]);
        folder.refuses(&format!("run plain.tflite -i cut/{name} -o out.npz"), &format!("{name}: this picture cannot"));
    }
    folder.write("two.txt", "a\nb\n");
    folder.refuses("convert colour.mlir -o x.tflite --labels two.txt", "there are 2 labels");
    folder.refuses("convert colour.mlir -o x.tflite --input-mean 1,2", "for 2 channels");
    folder.refuses("convert colour.mlir -o x.tflite --input-std 0", "above zero");
    folder.refuses("convert colour.mlir -o labels.txt --labels labels.txt", "would replace");
}

#[test]
fn an_array_of_labels_gives_an_accuracy() {
    let folder = Folder::new();
    folder.succeeds("convert @digits/saved_model -o float.tflite");
    let comparison = folder.json("compare @digits/saved_model float.tflite -i @digits/test.npz --json");
    assert_eq!(comparison["labels_from"], "the array `label`");
    assert!(comparison["outputs"][0]["accuracy"][1].as_f64().unwrap() > 0.9);
    assert!(comparison["outputs"][0]["kl_divergence"].as_f64().unwrap().abs() < 1e-6);
    folder.refuses("compare float.tflite float.tflite -i @digits/test.npz --label-key y", "no array of labels `y`");
}
