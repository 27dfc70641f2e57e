//! Quantizes a model on samples from an iterator, and refuses a poor result.
//!
//! `cargo run --example quantize -- testdata/digits/saved_model digits.tflite`

use xconv::runtime::Input;
use xconv::runtime::ndarray::Array4;
use xconv::{Mode, Options};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, model, output] = &std::env::args().collect::<Vec<_>>()[..] else { return Err("give MODEL and OUT".into()) };
    let mut options = Options::default();
    options.quantize.mode = Some(Mode::Int8);

    // Bars of ink stand in for your own images.
    let bar = |column| Array4::from_shape_fn((1, 20, 20, 1), |(_, _, x, _)| if x / 2 == column { 255f32 } else { 0.0 });
    let samples = (0..10).map(|column| vec![Input::new("image", &bar(column))]);
    let converted = xconv::convert_with_samples(model, &options, samples)?;

    let report = converted.report().quantization.as_ref().ok_or("nothing was quantized")?;
    println!("{report}");
    if report.outputs.iter().any(|output| output.is_poor()) {
        return Err(format!("the worst layers are {:?}", report.worst_layers).into());
    }
    Ok(converted.save(output)?)
}
