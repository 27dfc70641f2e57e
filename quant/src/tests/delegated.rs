//! The forms that XNNPACK takes, against the operators that they stand for.

use xconv_ir::op::Convolution;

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

#[test]
fn a_first_convolution_on_wide_pixels_gives_the_same_bytes() {
    let shapes = [(3, 2, 3), (7, 2, 3), (4, 2, 1), (6, 2, 3), (5, 3, 2), (4, 4, 3), (2, 4, 1), (11, 4, 3)];
    for (window, stride, channels) in shapes {
        for padding in [Padding::Same, Padding::Valid] {
            let shape = [1, 84, 96, channels];
            let mut net = Net::new(&shape);
            let filter = net.graph.add_constant(uniform(0, &[136, window, window, channels], -1.0, 1.0));
            let bias = net.graph.add_constant(uniform(1, &[136], -1.0, 1.0));
            let layer = Convolution { padding, strides: [stride; 2], dilations: [1, 1], activation: Activation::None };
            let y = net.op(Op::Conv2D(layer), &[net.x, filter, bias]);
            let model = net.finish(y);
            let picture = uniform(2, &shape, -1.0, 3.0);
            let [wide, plain] = [Capabilities::LITERT, Capabilities::MICRO].map(|capabilities| {
                let settings = Settings {
                    capabilities,
                    default_range: Some([-4.0, 8.0]),
                    ..settings(&model, Recipe::new(Some(Mode::Int8)))
                };
                quantize_with(&model, &settings, []).unwrap().0
            });
            let count = |model: &Model| model.signatures[0].graph.nodes.len();
            assert_eq!(count(&wide), count(&plain) + 1, "{layer:?} {window}");
            assert!(run(&wide, &picture) == run(&plain, &picture), "{layer:?} {window}");
        }
    }
}
