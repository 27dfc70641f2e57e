//! Holds every SIMD kernel, alone and fused, against the reference kernels, on odd sizes and extreme values.

mod cases;
#[cfg(unix)]
mod guard;

use std::num::NonZeroUsize;

use xconv_ir::shape::{Operand, infer};
use xconv_ir::{DType, Graph, Location, Model, Op, Quantization, Signature, Tensor, Type, ValueId};

use crate::{Isa, Options, Program, Rounding, reference};

/// Other architectures are tested under emulation, which is slow.
const SEEDS: u64 = if cfg!(target_arch = "x86_64") { 150 } else { 20 };

/// A random graph, with the reference kernels' value for everything in it.
struct Case {
    random: fastrand::Rng,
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
        (!self.is_float).then(|| Quantization::per_tensor(scale * (0.5 + self.random.f32()), zero_point))
    }

    fn tensor(&mut self, shape: &[usize]) -> Tensor {
        let count = shape.iter().product::<usize>();
        let is_extreme = self.random.u8(..4) == 0;
        let mut level = |_| if is_extreme { [-128, 127][self.random.usize(..2)] } else { self.random.i8(..) };
        match self.is_float {
            true => Tensor::new(shape, (0..count).map(|index| f32::from(level(index)) / 61.0).collect()),
            false => Tensor::new(shape, (0..count).map(level).collect()),
        }
    }

    fn constant(&mut self, tensor: Tensor, quantization: Option<Quantization>) -> ValueId {
        let id = self.graph.add_constant(tensor.clone());
        self.graph[id].ty.quantization = quantization;
        self.values.push(tensor);
        id
    }

    fn input(&mut self, shape: &[usize]) -> ValueId {
        let tensor = self.tensor(shape);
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

    /// The result, and the kernel of each step.
    fn run(&self, options: Options) -> (Tensor, Vec<&'static str>) {
        let names = |ids: &[ValueId]| ids.iter().map(|id| id.0.to_string()).collect();
        let graph = self.graph.clone();
        let key = "main".into();
        let signature =
            Signature { key, input_names: names(&graph.inputs), output_names: names(&graph.outputs), graph };
        let inputs: Vec<Tensor> = self.graph.inputs.iter().map(|id| self.values[id.0].clone()).collect();
        let program = Program::new(Model { signatures: vec![signature], variables: Vec::new() }, options).unwrap();
        let mut session = program.session().unwrap();
        let kernels = session.profile(0, &inputs).unwrap().iter().map(|layer| layer.kernel).collect();
        (session.run(0, &inputs).unwrap().remove(0), kernels)
    }
}

/// `build` must give a graph that runs as one SIMD step.
fn hold_against_reference(build: fn(&mut Case) -> ValueId) {
    for (seed, is_float) in (0..SEEDS).flat_map(|seed| [(seed, false), (seed, true)]) {
        let mut case =
            Case { random: fastrand::Rng::with_seed(seed), is_float, graph: Graph::default(), values: Vec::new() };
        let result = build(&mut case);
        case.graph.outputs = vec![result];
        let expected = case.values[result.0].to_f64s();
        let is_real = case.values[result.0].dtype() == DType::F32;
        let largest = expected.iter().fold(1.0, |largest: f64, x| largest.max(x.abs()));
        for rounding in Rounding::ALL {
            let mut first = None;
            for (isa, threads) in Isa::available().into_iter().zip([1, 3].into_iter().cycle()).chain([(Isa::best(), 2)])
            {
                let options = Options::default().with_isa(isa).with_rounding(rounding);
                let (got, kernels) = case.run(options.with_threads(NonZeroUsize::new(threads).unwrap()));
                let context = format!("seed {seed}, {isa}, {rounding}, {kernels:?}\n{}", case.graph);
                assert!(kernels.len() == 1 && kernels[0] != "reference", "{context}");
                assert!(*first.get_or_insert(got.bytes().to_vec()) == got.bytes()[..], "the bytes differ: {context}");
                let allowed = match (is_real, rounding, case.graph.nodes.len()) {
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
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            hold_against_reference(cases::$name);
        }
    )*};
}
kernels!(
    convolution,
    wide_convolution,
    depthwise,
    dense,
    fused_layer,
    batch_product,
    arithmetic,
    pool,
    reduction,
    softmax,
    map,
    conversion,
    int16
);
