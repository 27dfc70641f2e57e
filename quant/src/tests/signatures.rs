//! Signatures that share weights, and state.

use super::*;
use crate::carrying;

fn twice(mut model: Model) -> Model {
    model.signatures.push(Signature { key: "other".into(), ..model.signatures[0].clone() });
    model
}

fn file_size(model: &Model) -> u64 {
    tflite::encode(model).unwrap().size()
}

#[test]
fn shared_weights_take_outliers_and_stay_shared() {
    for mode in [Mode::Int8, Mode::Dynamic, Mode::Int4] {
        let [(one, alone), (two, shared)] = [block_with_an_outlier(), twice(block_with_an_outlier())].map(|model| {
            let (quantized, _) = quantize(&model, mode, (0..40).map(with_an_outlier));
            (file_size(&quantized), sqnr(&quantized, &model, &with_an_outlier(99)))
        });
        assert!(shared > alone - 1.0, "{mode}: {alone} {shared}");
        let graph_alone = file_size(&twice(quantize(&block_with_an_outlier(), mode, (0..40).map(with_an_outlier)).0));
        assert!(two > one && two <= graph_alone + 64, "{mode}: {one} {two} {graph_alone}");
    }
}

/// A running sum of a layer's results, which the caller carries, and a layer that reads it.
fn accumulator() -> Model {
    let mut net = Net::new(&[16, 64]);
    let before = net.graph.add_input(Type::fixed(DType::F32, &[16, 64]));
    let fresh = net.dense("fresh", net.x, uniform(0, &[64, 64], -0.2, 0.2));
    let faded = net.with(Binary::Mul, before, &[0.9]);
    let after = net.op(Binary::Add, &[faded, fresh]);
    let y = net.dense("reader", after, uniform(1, &[32, 64], -1.0, 1.0));
    let mut model = net.finish(y);
    let signature = &mut model.signatures[0];
    signature.graph.outputs.push(after);
    signature.input_names.push("sum".into());
    signature.output_names.push("sum".into());
    model
}

#[test]
fn state_that_the_samples_leave_out_is_carried_between_them() {
    let model = twice(accumulator());
    let carried = crate::state_names(&model);
    assert_eq!(carried, ["sum"]);
    // The inputs have a mean, so the sum grows to ten times its first value.
    let sample = |seed| uniform(seed, &[16, 64], 0.0, 1.0);
    let last_answer = |model: &Model| {
        let program = Program::new(carrying(model, &carried).unwrap(), Options::default()).unwrap();
        let mut session = program.session().unwrap();
        (0..30).map(|call| session.run(call % 2, &[sample(100 + call as u64)]).unwrap().remove(0)).last().unwrap()
    };
    for (mode, least) in [(Mode::Int8, 22.0), (Mode::Int4, 30.0)] {
        let settings = Settings { carried: carried.clone(), ..settings(&model, Recipe::new(Some(mode))) };
        let (quantized, report) = quantize_with(&model, &settings, (0..24).map(sample)).unwrap();
        assert!(quantized.variables.is_empty() && quantized.signatures[1].input_names == ["x", "sum"]);
        assert_eq!((&report.carried_inputs, report.checked_on), (&carried, Some(CheckedOn::HeldOut)));
        let measured = Distance::between(&last_answer(&quantized), &last_answer(&model)).sqnr();
        assert!(measured > least, "{mode}: {measured}\n{report}");
    }
}

#[test]
fn a_layer_that_ends_one_signature_has_the_same_bits_in_all() {
    let mut model = twice(block_with_an_outlier());
    let prefill = &mut model.signatures[1].graph;
    prefill.outputs = prefill.nodes.pop().unwrap().inputs[..1].to_vec();
    let (quantized, _) = quantize(&model, Mode::Int4, []);
    let has_blocks = |own: &Signature| own.graph.nodes.iter().any(|node| matches!(node.op, Op::Blockwise(_)));
    assert!(quantized.signatures.iter().all(has_blocks), "{quantized}");
}

#[test]
fn the_angles_of_a_position_hold_past_those_of_the_samples() {
    let mut graph = Graph::default();
    let mut net = Net { x: graph.add_input(Type::fixed(DType::I32, &[1])), graph };
    let position = net.op(Op::Cast { to: DType::F32 }, &[net.x]);
    let angles = net.with(Binary::Mul, position, &[1.0, 0.3, 0.01]);
    let y = net.op(Unary::Sin, &[angles]);
    let model = net.finish(y);
    let (quantized, _) = quantize(&model, Mode::Int8, (0..16).map(|position| Tensor::vector(vec![position])));
    assert!(sqnr(&quantized, &model, &Tensor::vector(vec![500])) > 40.0);
}
