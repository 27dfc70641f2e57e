//! The forms that XNNPACK takes, against the operators that they stand for.

use super::*;

const PICTURE: [usize; 4] = [1, 48, 48, 16];

fn average(window: usize, stride: usize, padding: Padding) -> Op {
    let activation = Activation::None;
    Op::Pool2D(Pooling { kind: PoolKind::Average, padding, window: [window; 2], strides: [stride; 2], activation })
}

/// The names of the operators, and the SQNR, of a chain whose operators read enough elements to be worth other forms.
fn quantized_chain(chain: &[Op], capabilities: Capabilities) -> (Vec<&'static str>, f64) {
    let mut net = Net::new(&PICTURE);
    let y = chain.iter().fold(net.x, |x, op| net.op(op.clone(), &[x]));
    let model = net.finish(y);
    let settings = Settings { capabilities, ..settings(&model, Recipe::new(Some(Mode::Int8))) };
    let picture = |seed| uniform(seed, &PICTURE, -5.0, 7.0);
    let (quantized, _) = quantize_with(&model, &settings, (0..4).map(picture)).unwrap();
    let names = quantized.signatures[0].graph.nodes.iter().map(|node| node.op.name()).collect();
    (names, sqnr(&quantized, &model, &picture(9)))
}

#[test]
fn the_default_target_gets_other_forms_that_are_as_accurate() {
    let slow = ["HARD_SWISH", "RELU", "RELU6", "AVERAGE_POOL_2D"];
    let chains = [
        [Unary::HardSwish.into(), Unary::HardSwish.into(), average(2, 2, Padding::Same)],
        [Unary::Relu6.into(), average(3, 1, Padding::Valid), Unary::Relu.into()],
        [Unary::Relu.into(), Unary::HardSwish.into(), average(48, 1, Padding::Valid)],
    ];
    for chain in chains {
        let (names, respelt) = quantized_chain(&chain, Capabilities::LITERT);
        let (on_micro, plain) = quantized_chain(&chain, Capabilities::MICRO);
        assert!(names.iter().all(|name| !slow.contains(name)), "{names:?}");
        assert_eq!(on_micro.iter().filter(|name| slow.contains(name)).count(), chain.len());
        assert!(respelt > plain - 1.0, "{names:?}: {respelt} {plain}");
    }
}

#[test]
fn an_average_that_reaches_past_the_edge_stays() {
    let chain = [Unary::Relu.into(), Unary::HardSwish.into(), average(3, 1, Padding::Same)];
    assert!(quantized_chain(&chain, Capabilities::LITERT).0.contains(&"AVERAGE_POOL_2D"));
}
