//! Holds every SIMD kernel, alone and fused, against the reference kernels, on odd sizes and extreme values.

mod cases;
#[cfg(unix)]
mod guard;

use std::num::NonZeroUsize;

use xconv_ir::shape::{Operand, infer};
use xconv_ir::{DType, Graph, Location, Model, Op, Quantization, Signature, Tensor, Type, ValueId};

use crate::{Isa, Options, Program, Rounding, reference};

/// `XCONV_SEEDS`, or else fewer on other architectures, which are tested under emulation.
fn seeds() -> u64 {
    let usual = if cfg!(target_arch = "x86_64") { 300 } else { 32 };
    std::env::var("XCONV_SEEDS").map_or(usual, |count| count.parse().expect("XCONV_SEEDS is a number"))
}

/// The types of a layer.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Mode {
    Int8,
    Float,
    Dynamic,
    Int16,
}

/// A random graph, with the reference kernels' value for everything in it.
struct Case {
    random: fastrand::Rng,
    mode: Mode,
    is_float: bool,
    graph: Graph,
    values: Vec<Tensor>,
}

impl Case {
    /// Mostly small, but often enough over a vector or two.
    fn size(&mut self, most: usize) -> usize {
        let most = if self.random.bool() { most.min(5) } else { most };
        self.random.usize(1..=most)
    }

    fn quantization(&mut self, scale: f32) -> Option<Quantization> {
        let zero_point = [-128, 127, 0, self.random.i64(-128..128)][self.random.usize(..6).min(3)];
        let (scale, zero_point) = if self.mode == Mode::Int16 { (scale / 256.0, 0) } else { (scale, zero_point) };
        (!self.is_float).then(|| Quantization::per_tensor(scale * (0.5 + self.random.f32()), zero_point))
    }

    fn tensor(&mut self, dtype: DType, shape: &[usize]) -> Tensor {
        let count = shape.iter().product::<usize>();
        let is_extreme = self.random.u8(..4) == 0;
        let levels = (0..count)
            .map(|_| if is_extreme { [i16::MIN, i16::MAX][self.random.usize(..2)] } else { self.random.i16(..) });
        match dtype {
            DType::I16 => Tensor::new(shape, levels.collect()),
            DType::I8 => Tensor::new(shape, levels.map(|level| (level >> 8) as i8).collect()),
            _ => Tensor::new(shape, levels.map(|level| f32::from(level >> 8) / 61.0).collect()),
        }
    }

    fn constant(&mut self, tensor: Tensor, quantization: Option<Quantization>) -> ValueId {
        let id = self.graph.add_constant(tensor.clone());
        self.graph[id].ty.quantization = quantization;
        self.values.push(tensor);
        id
    }

    fn input(&mut self, shape: &[usize]) -> ValueId {
        let stored = if self.mode == Mode::Int16 { DType::I16 } else { DType::I8 };
        let tensor = self.tensor(if self.is_float { DType::F32 } else { stored }, shape);
        let quantization = self.quantization(0.02);
        self.values.push(tensor.clone());
        self.graph.add_input(Type { quantization, ..tensor.ty() })
    }

    fn operands(&self, ids: &[ValueId]) -> Vec<Operand<'_>> {
        ids.iter()
            .map(|&id| Operand { ty: &self.graph[id].ty, constant: Some(&self.values[id.0]), partial: None })
            .collect()
    }

    fn node(&mut self, op: impl Into<Op>, inputs: &[ValueId], quantization: Option<Quantization>) -> ValueId {
        let op = op.into();
        let operands = self.operands(inputs);
        let types = vec![Type { quantization, ..infer(&op, &operands, &[]).unwrap().remove(0) }];
        let results = reference::evaluate(&op, &operands, &types).unwrap();
        self.values.extend(results);
        self.graph.add_node(op, inputs, types, Location::default())[0]
    }

    fn shape(&self, id: ValueId) -> Vec<usize> {
        self.values[id.0].shape().to_vec()
    }

    fn new(seed: u64, mode: Mode) -> Self {
        let is_float = matches!(mode, Mode::Float | Mode::Dynamic);
        Self { random: fastrand::Rng::with_seed(seed), mode, is_float, graph: Graph::default(), values: Vec::new() }
    }

    /// With the graph as each of its signatures.
    fn program(&self, options: Options, signatures: usize) -> Program {
        let names = |ids: &[ValueId]| ids.iter().map(|id| id.0.to_string()).collect();
        let signature = |index| Signature {
            key: format!("main{index}"),
            input_names: names(&self.graph.inputs),
            output_names: names(&self.graph.outputs),
            graph: self.graph.clone(),
        };
        Program::new(Model { signatures: (0..signatures).map(signature).collect(), variables: Vec::new() }, options)
            .unwrap()
    }

    /// The result, and the kernel of each step.
    fn run(&self, options: Options) -> (Tensor, Vec<&'static str>) {
        let inputs: Vec<Tensor> = self.graph.inputs.iter().map(|id| self.values[id.0].clone()).collect();
        let program = self.program(options, 1);
        let mut session = program.session().unwrap();
        let kernels = session.profile(0, &inputs).unwrap().iter().map(|layer| layer.kernel).collect();
        (session.run(0, &inputs).unwrap().remove(0), kernels)
    }
}

/// `build` must give a graph that runs as one SIMD step.
fn hold_against_reference(build: fn(&mut Case) -> ValueId, modes: &[Mode]) {
    for (seed, &mode) in (0..seeds()).zip(modes.iter().cycle()) {
        let mut case = Case::new(seed, mode);
        let result = build(&mut case);
        case.graph.outputs = vec![result];
        let expected = case.values[result.0].to_f64s();
        let is_real = case.values[result.0].dtype() == DType::F32;
        let largest = expected.iter().fold(1.0, |largest: f64, x| largest.max(x.abs()));
        // Only int8 has a fast rounding.
        let roundings =
            if case.values[result.0].dtype() == DType::I8 { &Rounding::ALL[..] } else { &[Rounding::Reference] };
        for &rounding in roundings {
            let mut first = None;
            for (isa, threads) in Isa::available().into_iter().zip([1, 3].into_iter().cycle()).chain([(Isa::best(), 2)])
            {
                let options = Options::default().with_isa(isa).with_rounding(rounding);
                let (got, kernels) = case.run(options.with_threads(NonZeroUsize::new(threads).unwrap()));
                let context = format!("seed {seed}, {mode:?}, {isa}, {rounding}, {kernels:?}\n{}", case.graph);
                assert!(kernels.len() == 1 && kernels[0] != "reference", "{context}");
                assert!(*first.get_or_insert(got.bytes().to_vec()) == got.bytes()[..], "the bytes differ: {context}");
                let allowed = match (is_real, rounding, case.graph.nodes.len()) {
                    (true, _, 1) if mode == Mode::Dynamic => 0.0,
                    (true, ..) => 1e-4 * largest,
                    (false, Rounding::Reference, _) => 0.0,
                    (false, _, 1) => 1.0,
                    // What follows a layer may stretch its one step.
                    (false, ..) => 16.0,
                };
                let error =
                    got.to_f64s().iter().zip(&expected).fold(0.0, |error: f64, (a, b)| error.max((a - b).abs()));
                assert!(error <= allowed && !got.to_f64s().iter().any(|x| x.is_nan()), "off by {error}: {context}");
                #[cfg(unix)]
                guard::run_between_guard_pages(&case, &options);
            }
        }
    }
}

macro_rules! kernels {
    ($($modes:expr => $($name:ident),*;)*) => {$($(
        #[test]
        fn $name() {
            hold_against_reference(cases::$name, &$modes);
        }
    )*)*};
}
kernels! {
    [Mode::Int8, Mode::Float, Mode::Dynamic, Mode::Int16] => convolution, wide_convolution, depthwise, dense, fused_layer;
    [Mode::Int8, Mode::Float, Mode::Dynamic] => batch_product, mobile_layer;
    [Mode::Int8, Mode::Float] => arithmetic, pool, reduction, softmax, map, conversion, int16;
    [Mode::Float] => half_weights, blockwise, rows;
    [Mode::Dynamic] => unusual_values, int4;
}

/// The kernels of a case, whose result must be that of its operators one by one.
fn joined(mut case: Case, build: fn(&mut Case) -> ValueId, options: Options) -> Vec<&'static str> {
    case.graph.outputs = vec![build(&mut case)];
    let (result, kernels) = case.run(options);
    let inputs: Vec<Tensor> = case.graph.inputs.iter().map(|id| case.values[id.0].clone()).collect();
    let apart = Program::observable(case.program(options, 1).model().clone(), options).unwrap();
    assert!(apart.session().unwrap().run(0, &inputs).unwrap() == [result], "{options:?}\n{}", case.graph);
    kernels
}

#[test]
fn joining_layers_changes_no_result() {
    for seed in 0..seeds().div_ceil(12) {
        let mode = [Mode::Float, Mode::Int8][seed as usize % 2];
        let isas = Isa::available();
        let options = Options::default().with_isa(isas[seed as usize / 2 % isas.len()]);
        assert_eq!(joined(Case::new(seed, mode), cases::bottleneck, options), ["layers in bands"], "seed {seed}");
        assert_eq!(
            joined(Case::new(seed, Mode::Int8), cases::spelt_activation, options),
            ["int8 dense"],
            "seed {seed}"
        );
    }
}

#[test]
fn a_fast_dynamic_depthwise_layer_is_the_float_one() {
    for seed in 0..seeds().div_ceil(4) {
        let mut case = Case::new(seed, Mode::Dynamic);
        let result = cases::depthwise(&mut case);
        case.graph.outputs = vec![result];
        let node = case.graph.nodes[0].clone();
        if case.shape(node.inputs[0])[3] != case.shape(result)[3] {
            continue;
        }
        let (got, _) = case.run(Options::default().with_rounding(Rounding::Fast));
        let weights = case.node(Op::Dequantize, &node.inputs[1..2], None);
        let exact = case.node(node.op, &[node.inputs[0], weights, node.inputs[2]], None);
        let errors = got.to_f64s().into_iter().zip(case.values[exact.0].to_f64s()).map(|(a, b)| (a - b).abs());
        assert!(errors.fold(0.0, f64::max) < 1e-4, "seed {seed}");
    }
}

#[test]
fn a_fast_dynamic_pointwise_layer_is_a_dense_one() {
    for seed in 0..seeds().div_ceil(4) {
        let mut case = Case::new(seed, Mode::Dynamic);
        case.graph.outputs = vec![cases::pointwise(&mut case)];
        let (got, _) = case.run(Options::default().with_rounding(Rounding::Fast));
        let [x, filter, bias] = case.graph.nodes[0].inputs[..] else { panic!("the layer has a bias") };
        let shape = case.shape(filter);
        let weights = case.values[filter.0].reshaped(&[shape[0], shape[3]]).unwrap();
        let weights = case.constant(weights, case.graph[filter].ty.quantization.clone());
        let dense =
            Op::FullyConnected { activation: xconv_ir::op::Activation::None, keep_dims: true, asymmetric_inputs: true };
        let expected = case.node(dense, &[x, weights, bias], None);
        assert_eq!(got.to_f64s(), case.values[expected.0].to_f64s(), "seed {seed}");
    }
}

#[test]
fn plans_share_packed_weights() {
    for mode in [Mode::Int8, Mode::Float, Mode::Dynamic, Mode::Int16] {
        let mut case = Case::new(1, mode);
        let result = cases::dense(&mut case);
        let x = case.graph.inputs[0];
        let depth = case.shape(x)[1];
        case.graph.outputs = vec![result];
        for id in [x, result] {
            case.graph[id].ty.shape[0] = xconv_ir::Dim::open();
        }
        let program = case.program(Options::default(), 2);
        for (signature, rows) in (0..2).flat_map(|signature| (1..20).map(move |rows| (signature, rows))) {
            program.arena_bytes(signature, &[vec![rows, depth]]).unwrap();
            assert_eq!(program.target().cache.count(), 1, "{mode:?}");
        }
    }
}
