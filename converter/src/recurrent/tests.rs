//! Loops of cells in many spellings, held against what becomes of them.

use xconv_ir::op::{Activation, Binary, Comparison, Unary};
use xconv_ir::{DType, Graph, Signature, Tensor, Type, ValueId};
use xconv_runtime::Program;

use super::*;
use crate::lower::builder::{Builder, Span};

const STEPS: usize = 12;
const BATCH: usize = 2;
const UNITS: usize = 3;
const DENSE: Op = Op::FullyConnected { activation: Activation::None, keep_dims: false, asymmetric_inputs: false };

/// How a loop differs from the plainest LSTM.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Trait {
    OneMatrix,
    SlicedGates,
    Coupled,
    Clipped,
    Backward,
    Stacked,
    Peephole,
    LopsidedClip,
    WarmStart,
    ReturnsCell,
    SwapsBatch,
    RepeatsRows,
}

fn waves(shape: &[usize], seed: usize) -> Tensor {
    let count: usize = shape.iter().product();
    Tensor::new(shape, (0..count).map(|index| ((index * index + 7 * seed) as f32).sin()).collect())
}

/// The next output and cell.
fn step(b: &Builder, traits: &[Trait], x: ValueId, [output, cell]: [ValueId; 2], seed: usize) -> Result<[ValueId; 2]> {
    let has = |own| traits.contains(&own);
    let weights = |shape: &[usize], own: usize| b.constant(waves(shape, seed + own));
    let output = if has(Trait::SwapsBatch) { b.op(Op::Reverse { axis: 0 }, &[output])? } else { output };
    let bias = weights(&[4 * UNITS], 0);
    let sums = if has(Trait::OneMatrix) {
        b.op(DENSE, &[b.concat(&[x, output], 1)?, weights(&[4 * UNITS, 2 * UNITS], 1), bias])?
    } else {
        let fresh = b.op(DENSE, &[x, weights(&[4 * UNITS, UNITS], 1)])?;
        let recurrent = b.op(DENSE, &[output, weights(&[4 * UNITS, UNITS], 2)])?;
        b.sub(b.add(bias, b.mul(fresh, 1.5)?)?, recurrent)?
    };
    let gates = if has(Trait::SlicedGates) {
        let every_fourth = |first| b.slice_axis(sums, 1, Span { start: Some(first), end: None, step: 4 });
        (0..4).map(every_fourth).collect::<Result<_>>()?
    } else {
        b.node(Op::Split { axis: 1, count: 4 }, &[sums], Vec::new())?
    };
    let logistic = |sums| b.op(Unary::Logistic, &[sums]);
    let seen = if has(Trait::Peephole) { b.add(gates[2], cell)? } else { b.add(gates[2], 1.0)? };
    let forget_gate = logistic(seen)?;
    let input_gate = if has(Trait::Coupled) { b.sub(1.0, forget_gate)? } else { logistic(gates[0])? };
    let mut cell = b.add(b.mul(b.op(Unary::Tanh, &[gates[1]])?, input_gate)?, b.mul(forget_gate, cell)?)?;
    if has(Trait::Clipped) || has(Trait::LopsidedClip) {
        cell = b.minimum(b.maximum(cell, -0.5)?, if has(Trait::Clipped) { 0.5 } else { 0.25 })?;
    }
    Ok([b.mul(logistic(gates[3])?, b.op(Unary::Tanh, &[cell])?)?, cell])
}

/// The loop carries its counter, the sequence, the list of outputs, and the states of two cells.
fn region(part: impl Fn(&Builder, &[ValueId]) -> Result<Vec<ValueId>>) -> Result<Graph> {
    let b = Builder::default();
    let mut inputs = vec![b.add_input(Type::fixed(DType::I32, &[]))];
    inputs.extend([(); 2].map(|()| b.add_input(Type::fixed(DType::F32, &[STEPS, BATCH, UNITS]))));
    inputs.extend([(); 4].map(|()| b.add_input(Type::fixed(DType::F32, &[BATCH, UNITS]))));
    let outputs = part(&b, &inputs)?;
    Ok(b.finish(outputs))
}

fn model(traits: &[Trait]) -> Result<Model> {
    let has = |own| traits.contains(&own);
    let condition = region(|b, values| Ok(vec![b.binary(Comparison::Less, values[0], STEPS as f64)?]))?;
    let body = region(|b, values| {
        let time = if has(Trait::Backward) { b.sub(STEPS as f64 - 1.0, values[0])? } else { values[0] };
        let read = if has(Trait::RepeatsRows) { b.binary(Binary::FloorDiv, time, 2.0)? } else { time };
        let x = b.op(Op::Gather { axis: 0, batch_dims: 0 }, &[values[1], read])?;
        let first = step(b, traits, x, [values[3], values[4]], 0)?;
        let mut second = [values[5], values[6]];
        let mut output = first[0];
        if has(Trait::Stacked) {
            second = step(b, traits, output, second, 3)?;
            output = second[0];
        }
        let start = b.pack(&[time, b.int(0)?, b.int(0)?], 0)?;
        let list = b.op(Op::DynamicUpdateSlice, &[values[2], b.expand_dims(output, &[0])?, start])?;
        Ok([&[b.add(values[0], 1.0)?, values[1], list][..], &first, &second].concat())
    })?;

    let b = Builder::default();
    let x = b.add_input(Type::fixed(DType::F32, &[BATCH, STEPS, UNITS]));
    let filled = |shape: &[usize], number| Tensor::filled(DType::F32, shape, number).map(|tensor| b.constant(tensor));
    let mut operands = vec![b.int(0)?, b.transpose(x, &[1, 0, 2])?, filled(&[STEPS, BATCH, UNITS], 0.0)?];
    operands.extend([filled(&[BATCH, UNITS], if has(Trait::WarmStart) { 0.5 } else { 0.0 })?; 4]);
    let results = b.node(Op::While, &operands, vec![condition, body])?;
    let outputs = vec![b.transpose(results[2], &[1, 0, 2])?, results[if has(Trait::ReturnsCell) { 4 } else { 3 }]];
    let [input_names, output_names] = [vec!["x".into()], vec!["all".into(), "last".into()]];
    let signature = Signature { key: "run".into(), input_names, output_names, graph: b.finish(outputs) };
    Ok(Model { signatures: vec![signature], variables: Vec::new() })
}

/// The operators that `change` leaves, which must compute what the loop did.
fn changed(traits: &[Trait], change: impl Fn(&mut Model)) -> Vec<&'static str> {
    let answers = |model: &Model| {
        xconv_ir::verify_model(model).unwrap();
        let mut session = Program::new(model.clone(), Default::default()).unwrap().session().unwrap();
        let outputs = session.run(0, &[waves(&[BATCH, STEPS, UNITS], 9)]).unwrap();
        outputs.iter().flat_map(Tensor::to_f64s).collect::<Vec<f64>>()
    };
    let mut model = model(traits).unwrap();
    let expected = answers(&model);
    change(&mut model);
    let found = answers(&model);
    assert_eq!(found.len(), expected.len());
    assert!(found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 1e-5), "{traits:?}");
    model.signatures[0].graph.nodes.iter().map(|node| node.op.name()).collect()
}

fn fused(traits: &[Trait]) -> Vec<&'static str> {
    changed(traits, |model| fuse(model, Capabilities::MICRO, &Recipe::new(Some(crate::Mode::Int8))).unwrap())
}

fn count(names: &[&str], wanted: &str) -> usize {
    names.iter().filter(|&&name| name == wanted).count()
}

const LSTM: &str = "UNIDIRECTIONAL_SEQUENCE_LSTM";

#[test]
fn every_spelling_of_an_lstm_is_fused() {
    use Trait::*;
    for traits in [&[][..], &[OneMatrix], &[SlicedGates], &[Coupled], &[Clipped]] {
        assert_eq!(fused(traits), [LSTM, "STRIDED_SLICE"], "{traits:?}");
    }
    let names = fused(&[Backward, Stacked, OneMatrix]);
    assert_eq!([LSTM, "REVERSE_V2", "WHILE"].map(|name| count(&names, name)), [2, 2, 0]);
}

#[test]
fn what_the_operator_cannot_hold_stays_a_loop() {
    use Trait::*;
    for own in [Peephole, LopsidedClip, WarmStart, ReturnsCell, SwapsBatch, RepeatsRows] {
        let names = fused(&[own, OneMatrix]);
        assert_eq!([LSTM, "WHILE"].map(|name| count(&names, name)), [0, 1], "{own:?}");
    }
}

#[test]
fn an_unrolled_loop_slices_its_sequence_and_joins_its_outputs() {
    for traits in [&[Trait::Peephole][..], &[Trait::Backward, Trait::WarmStart]] {
        let names = changed(traits, |model| {
            fuse(model, Capabilities::ETHOS_U, &Recipe::new(Some(crate::Mode::Int8))).unwrap();
            unroll(model);
        });
        let counts = ["WHILE", "GATHER", "DYNAMIC_UPDATE_SLICE", "SLICE", "CONCATENATION"];
        assert_eq!(counts.map(|name| count(&names, name)), [0, 0, 0, STEPS, 3], "{traits:?}");
    }
}
