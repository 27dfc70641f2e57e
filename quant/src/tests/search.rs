//! `--min-sqnr` in each mode.

use super::*;
use crate::Error;

const LOUD: usize = 3;

/// The sum of six branches of two layers. One is 30 times as loud as the others, by a factor that comes last.
fn branches() -> Model {
    let mut net = Net::new(&[16, 64]);
    let branch = |net: &mut Net, number: usize| {
        let seed = 2 * number as u64;
        let hidden = net.dense(&format!("inner{number}"), net.x, uniform(seed, &[64, 64], -0.2, 0.2));
        let bent = net.op(Unary::Tanh, &[hidden]);
        let result = net.dense(&format!("outer{number}"), bent, uniform(seed + 1, &[32, 64], -1.0, 1.0));
        net.with(Binary::Mul, result, &[if number == LOUD { 30.0 } else { 1.0 }])
    };
    let first = branch(&mut net, 0);
    let sum = (1..6).fold(first, |sum, number| {
        let own = branch(&mut net, number);
        net.op(Binary::Add, &[sum, own])
    });
    net.finish(sum)
}

fn sample(seed: u64) -> Tensor {
    uniform(100 + seed, &[16, 64], -1.0, 1.0)
}

/// The layers that were widened, after a check that the result holds on another sample.
fn widened_layers(mode: Mode, asked: f64) -> crate::Result<Vec<String>> {
    let model = branches();
    let settings = Settings { min_sqnr: Some(asked), ..settings(&model, Recipe::new(Some(mode))) };
    let (quantized, mut report) = quantize_with(&model, &settings, (0..16).map(sample))?;
    assert!(sqnr(&quantized, &model, &sample(99)) > asked - 1.0, "{report}");
    assert!(has_note(&report, NoteKind::Widened), "{report}");
    report.widened.retain(|name| !name.starts_with("node"));
    Ok(report.widened)
}

#[test]
fn only_the_layers_that_matter_get_more_bits() {
    assert_eq!(widened_layers(Mode::Int4, 30.0).unwrap(), ["inner3=dynamic"]);
    assert_eq!(widened_layers(Mode::Dynamic, 55.0).unwrap(), ["inner3=float16", "outer3=float16"]);
}

#[test]
fn a_search_goes_on_to_the_next_width() {
    let from_four_bits = widened_layers(Mode::Int4, 55.0).unwrap();
    assert!(from_four_bits.contains(&"outer3=float16".into()) && from_four_bits.contains(&"inner0=dynamic".into()));
    let mut from_integers = widened_layers(Mode::Int8, 55.0).unwrap();
    from_integers.retain(|name| !name.ends_with("=int16x8"));
    assert_eq!(from_integers, ["inner3=float32", "outer3=float32"]);
}

#[test]
fn what_only_a_float_model_reaches_is_refused() {
    for mode in [Mode::Int8, Mode::Dynamic] {
        assert!(matches!(widened_layers(mode, 160.0), Err(Error::OutOfReach { best: 50.0..160.0, .. })));
    }
}
