//! Legalizing keeps each case's results, and real runtimes get the same ones.

use std::io::Write;
use std::iter::repeat;

use rayon::prelude::*;
use serde_json::json;
use xconv_capabilities::{Capabilities, Feature};
use xconv_ir::{Bytes, DType, Graph, Model, Node, Op, Tensor, ValueId, tflite};
use xconv_quant::Distance;
use xconv_runtime::Input;
use xconv_templates::Library;

use super::cases::Cases;
use super::sample::{Sample, Sizes, Variant};
use super::{agree, devices, random, run, run_file, run_file_as_swept};
use crate::quantize::quantize;
use crate::target::arena::micro_arena_bytes;
use crate::target::finish;
use crate::target::legalize::{Integers, legalize};
use crate::{Error, IoType, Mode, Options, Target};

pub const DTYPES: [DType; 13] = {
    use DType::*;
    [F32, I32, Bool, I8, I16, I64, U8, U16, U32, U64, F16, F64, C64]
};

fn variants() -> Vec<Variant> {
    let variant = |dtype, rank, sizes| Variant { dtype, rank, sizes };
    let mut variants = DTYPES.map(|dtype| variant(dtype, 3, Sizes::Fixed)).to_vec();
    for &dtype in &DTYPES[..3] {
        variants.extend([0, 1, 4, 5, 6, 7, 9].map(|rank| variant(dtype, rank, Sizes::Fixed)));
    }
    variants.extend([1, 3, 7].map(|rank| variant(DType::F32, rank, Sizes::Open)));
    variants.extend([Sizes::FirstEmpty, Sizes::LastEmpty].map(|sizes| variant(DType::F32, 3, sizes)));
    variants
}

pub struct Case {
    pub name: String,
    pub model: Model,
    pub inputs: Vec<Tensor>,
    /// Whether it is tried in the quantized modes too.
    pub is_real: bool,
}

/// The cases that legalize, each held to the results that it had before, and the number that are refused.
pub fn legalized(target: Option<Target>) -> (Vec<Case>, usize) {
    legalized_among(Cases::all(), &variants(), target)
}

pub fn legalized_among(cases: Cases, variants: &[Variant], target: Option<Target>) -> (Vec<Case>, usize) {
    let (mut legalized, mut refused, mut faults) = (Vec::new(), 0, Vec::new());
    for (name, build) in cases.0 {
        for &variant in variants {
            let sample = Sample::new(variant);
            let Ok(outputs) = build(&sample) else { continue };
            let (mut model, inputs) = sample.finish(outputs);
            let Ok(outputs) = run(&model, &inputs) else { continue };
            let name = format!("{name} {} {} {:?}", variant.dtype, variant.rank, variant.sizes);
            if let Err(error) = legalize(&mut model, Target::capabilities(target), Integers::Required) {
                // Spellings that lead to each other end in another error.
                if !matches!(error, Error::Obstacles(_)) && !Target::capabilities(target).has(Feature::OpenSizes) {
                    faults.push(format!("{name}: {error}"));
                }
                refused += 1;
                continue;
            }
            let reread = run_file(&encode(model.clone(), None).unwrap(), &inputs);
            if !reread.as_ref().is_ok_and(|found| agree(found, &outputs, 1e-2)) {
                faults.push(format!("{name}: {reread:?}, not {outputs:?}"));
            }
            let is_real = variant.dtype == DType::F32 && variant.sizes == Sizes::Fixed && variant.rank >= 3;
            legalized.push(Case { name, model, inputs, is_real });
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    (legalized, refused)
}

/// The file, unless the target refuses it.
pub fn encode(mut model: Model, target: Option<Target>) -> Option<Vec<u8>> {
    finish(&mut model, Target::capabilities(target));
    let file = tflite::encode(&model).unwrap();
    target.is_none_or(|target| target.check(&model, file.operators()).is_ok()).then(|| file.to_vec())
}

impl Case {
    /// The model, calibrated on its own inputs.
    pub fn quantized(&self, (mode, input_type): (Mode, IoType), target: Option<Target>) -> Model {
        let mut options = Options { target, ..Options::default() };
        (options.quantize.mode, options.quantize.input_type) = (Some(mode), input_type);
        let inputs = self.inputs.iter().map(|tensor| Input::from_parts(String::new(), tensor.clone()));
        let mut samples = [inputs.collect::<Vec<_>>().into()].into_iter();
        let quantized = quantize(self.model.clone(), Vec::new(), &options, Library::builtin, Some(&mut samples));
        quantized.unwrap_or_else(|error| panic!("{} {mode}: {error}", self.name)).0
    }
}

#[test]
fn legalizing_keeps_results() {
    let (legalized, refused) = legalized(None);
    assert!(legalized.len() > 7 * refused, "{} cases convert, and {refused} are refused", legalized.len());
}

/// A kernel that is broken, or formats that do not suit it, would show here.
#[test]
fn every_quantized_operator_stays_close_to_float() {
    let cases: Vec<Case> = legalized(None).0.into_iter().filter(|case| case.is_real).collect();
    let faults = |case: &Case| {
        let exact = run(&case.model, &case.inputs).unwrap();
        let fault = |(mode, least): (Mode, f64)| {
            let found = run(&case.quantized((mode, IoType::Float32), None), &case.inputs).unwrap();
            let real = found.iter().zip(&exact).filter(|(_, exact)| exact.dtype() == DType::F32);
            let worst = real.map(|(found, exact)| Distance::between(found, exact).sqnr()).fold(f64::INFINITY, f64::min);
            (worst < least).then(|| format!("{} {mode}: {worst:.1} dB", case.name))
        };
        [(Mode::Int8, 25.0), (Mode::Int16x8, 35.0)].into_iter().filter_map(fault).collect::<Vec<_>>()
    };
    let faults: Vec<String> = cases.par_iter().flat_map(faults).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// Writes what `.ci/kernels.py` reads. XCONV_RUNTIMES names some of the runtimes, and XCONV_WHOLE asks for all of the
/// cases of a GPU and an NPU, where each takes a compiler's time.
#[test]
#[ignore = "its files are for the real runtimes"]
fn write_sweeps() {
    let folder = std::path::PathBuf::from(std::env::var_os("XCONV_SWEEPS").expect("XCONV_SWEEPS names a folder"));
    let runtimes = std::env::var("XCONV_RUNTIMES").unwrap_or_else(|_| "litert,2.14,micro,gpu,ethos-u".into());
    let is_whole = std::env::var_os("XCONV_WHOLE").is_some();
    runtimes.par_split(',').for_each(|runtime| {
        let target = runtime.parse().ok();
        let mut out = std::fs::File::create(folder.join(format!("{runtime}.jsonl"))).unwrap();
        let modes: &[Mode] = match runtime {
            "gpu" => &[Mode::Int8, Mode::Float16, Mode::Dynamic],
            "ethos-u" if !is_whole => &[Mode::Int8],
            _ => &[Mode::Int8, Mode::Int16x8],
        };
        for (case, input_type) in swept(target, is_whole) {
            // The other modes change nothing in a graph without weights.
            let has_weights = case.model.signatures[0].graph.values.iter().any(|value| {
                value.constant.as_ref().is_some_and(|tensor| tensor.dtype() == DType::F32 && tensor.len() >= 64)
            });
            let modes = modes.iter().copied().filter(|mode| case.is_real && (mode.is_integer() || has_weights));
            let quantized = modes.map(|mode| (Some(mode), case.quantized((mode, input_type), target)));
            let in_float = (target != Some(Target::ETHOS_U)).then(|| (None, case.model.clone()));
            for (mode, model) in in_float.into_iter().chain(quantized) {
                sweep_line(&case, mode, model, target).into_iter().for_each(|line| writeln!(out, "{line}").unwrap());
            }
        }
    });
}

/// The cases for a runtime, each with the type of its inputs once it is quantized.
fn swept(target: Option<Target>, is_whole: bool) -> Vec<(Case, IoType)> {
    let with_floats = |cases: Vec<Case>| cases.into_iter().zip(repeat(IoType::Float32));
    if let Some(device) = target.filter(|own| [Target::GPU, Target::ETHOS_U].contains(own)) {
        let ranks: &[usize] = if is_whole { &[0, 1, 2, 3, 4] } else { &[3] };
        let networks = random::converted(0..if is_whole { 100 } else { 4 }, target);
        let operators = with_floats(devices::legalized(device, ranks)).step_by(if is_whole { 1 } else { 13 });
        return operators.chain(with_floats(networks)).chain(with_floats(devices::models(device))).collect();
    }
    let forms = if target == Some(Target::MICRO) {
        devices::legalized_forms(Target::MICRO).into_iter().chain(devices::models(Target::MICRO)).collect()
    } else {
        Vec::new()
    };
    // The networks meet every conversion between integer types too, at their inputs.
    let input_types = [IoType::Float32, IoType::Int8, IoType::Uint8, IoType::Int16];
    let networks = random::converted(0..100, target).into_iter().zip(input_types.into_iter().cycle());
    with_floats(legalized(target).0).chain(with_floats(forms)).chain(networks).collect()
}

/// A file with its inputs and our answers, unless the target refuses it.
fn sweep_line(case: &Case, mode: Option<Mode>, model: Model, target: Option<Target>) -> Option<serde_json::Value> {
    let digits = |byte: &u8| [byte >> 4, byte & 15].map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)]));
    let hex = |bytes: &[u8]| bytes.iter().flat_map(digits).collect::<String>();
    let array = |tensor: &Tensor| json!([tensor.dtype().name(), tensor.shape(), hex(tensor.bytes())]);
    let arrays = |tensors: &[Tensor]| tensors.iter().map(array).collect::<Vec<_>>();

    let graph = &model.signatures[0].graph;
    let stored = |(tensor, &id): (_, &ValueId)| Distance::stored(tensor, &graph[id].ty).unwrap();
    let inputs: Vec<Tensor> = case.inputs.iter().zip(&graph.inputs).map(stored).collect();
    let computes_in_float = |node: &Node| {
        let has_float_result = node.outputs.iter().any(|&id| graph[id].ty.dtype.is_float());
        has_float_result && node.op != Op::Dequantize && !node.op.traits().moves_data()
    };
    let is_all_integer = mode.is_some() && !graph.nodes.iter().any(computes_in_float);
    let steps: Vec<f32> = graph.outputs.iter().map(|&id| step_of(graph, id)).collect();

    let falls_back = Target::capabilities(target).has(Feature::Npu) && {
        let mut finished = model.clone();
        finish(&mut finished, Capabilities::ETHOS_U);
        Target::ETHOS_U.fallback_warning(&finished, true).is_some()
    };
    let file = encode(model, target)?;
    let arena = Target::capabilities(target)
        .has(Feature::FixedArena)
        .then(|| micro_arena_bytes(&Bytes::new(file.clone())).unwrap());
    let outputs = run_file_as_swept(&file, &inputs).unwrap_or_else(|error| panic!("{}: {error}", case.name));
    let in_float = mode.map(|_| arrays(&run(&case.model, &case.inputs).unwrap()));
    Some(json!({
        "name": case.name, "mode": mode, "file": hex(&file), "inputs": arrays(&inputs), "outputs": arrays(&outputs),
        "in_float": in_float, "steps": steps, "is_all_integer": is_all_integer, "arena": arena,
        "falls_back": falls_back,
    }))
}

/// The step of the format that an output is dequantized from, or zero.
fn step_of(graph: &Graph, output: ValueId) -> f32 {
    let conversion = graph.nodes.iter().find(|node| node.op == Op::Dequantize && node.outputs == [output]);
    conversion.and_then(|node| graph[node.inputs[0]].ty.quantization.as_ref()).map_or(0.0, |own| own.scales[0])
}
