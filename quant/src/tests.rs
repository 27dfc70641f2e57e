//! Small graphs through the whole quantizer, each on inputs that calibration did not see.

mod delegated;
mod search;
mod signatures;

use xconv_capabilities::Capabilities;
use xconv_ir::op::{Activation, Binary, Comparison, Padding, PoolKind, Pooling, Reduction, Unary};
use xconv_ir::shape::infer;
use xconv_ir::{Bytes, DType, Graph, Location, Model, Op, Signature, Tensor, Type, ValueId, tflite};
use xconv_runtime::{Options, Program};
use xconv_templates::Library;

use crate::{CheckedOn, Distance, IoType, Mode, NoteKind, Quantizer, Recipe, Report, Settings, expectations};

const DENSE: Op = Op::FullyConnected { activation: Activation::None, keep_dims: false, asymmetric_inputs: false };

/// A graph of one input.
struct Net {
    graph: Graph,
    x: ValueId,
}

impl Net {
    fn new(shape: &[usize]) -> Self {
        let mut graph = Graph::default();
        let x = graph.add_input(Type::fixed(DType::F32, shape));
        Self { graph, x }
    }

    fn named(&mut self, name: &str, op: impl Into<Op>, inputs: &[ValueId]) -> ValueId {
        let op = op.into();
        let types = infer(&op, &self.graph.operands(inputs), &[]).unwrap();
        self.graph.add_node(op, inputs, types, Location::new(name))[0]
    }

    fn op(&mut self, op: impl Into<Op>, inputs: &[ValueId]) -> ValueId {
        self.named(&format!("node{}", self.graph.nodes.len()), op, inputs)
    }

    fn with(&mut self, kind: Binary, x: ValueId, values: &[f32]) -> ValueId {
        let constant = self.graph.add_constant(Tensor::vector(values.to_vec()));
        self.op(kind, &[x, constant])
    }

    fn rows(&mut self, kind: Reduction, x: ValueId) -> ValueId {
        self.op(Op::Reduce { kind, axes: vec![1], keep_dims: true }, &[x])
    }

    fn dense(&mut self, name: &str, x: ValueId, weights: Tensor) -> ValueId {
        let weights = self.graph.add_constant(weights);
        self.named(name, DENSE, &[x, weights])
    }

    fn finish(mut self, output: ValueId) -> Model {
        self.graph.outputs.push(output);
        let (input_names, output_names) = (vec!["x".into()], vec!["y".into()]);
        let signature = Signature { key: "serving_default".into(), input_names, output_names, graph: self.graph };
        Model { signatures: vec![signature], ..Model::default() }
    }
}

fn uniform(seed: u64, shape: &[usize], low: f32, high: f32) -> Tensor {
    let mut random = fastrand::Rng::with_seed(seed);
    Tensor::new(shape, (0..shape.iter().product()).map(|_| low + (high - low) * random.f32()).collect())
}

fn settings(model: &Model, recipe: Recipe) -> Settings<'static> {
    Settings {
        recipe,
        capabilities: Capabilities::LITERT,
        input_type: IoType::Float32,
        output_type: IoType::Float32,
        input_ranges: Default::default(),
        default_range: None,
        strict: false,
        min_sqnr: None,
        expectations: expectations(model),
        library: Library::builtin(),
        opset: None,
        carried: Vec::new(),
        progress: None,
    }
}

/// Each sample serves every signature.
fn quantize_with(
    model: &Model,
    settings: &Settings<'_>,
    samples: impl IntoIterator<Item = Tensor>,
) -> crate::Result<(Model, Report)> {
    let mut quantizer = Quantizer::new(model.clone(), settings)?;
    for sample in samples {
        (0..model.signatures.len()).try_for_each(|signature| quantizer.push(signature, vec![sample.clone()]))?;
    }
    quantizer.finish()
}

fn quantize_by(model: &Model, recipe: Recipe, samples: impl IntoIterator<Item = Tensor>) -> (Model, Report) {
    quantize_with(model, &settings(model, recipe), samples).unwrap()
}

fn quantize(model: &Model, mode: Mode, samples: impl IntoIterator<Item = Tensor>) -> (Model, Report) {
    quantize_by(model, Recipe::new(Some(mode)), samples)
}

fn run(model: &Model, x: &Tensor) -> Tensor {
    let mut session = Program::new(model.clone(), Options::default()).unwrap().session().unwrap();
    session.run(0, std::slice::from_ref(x)).unwrap().remove(0)
}

fn sqnr(quantized: &Model, float: &Model, x: &Tensor) -> f64 {
    Distance::between(&run(quantized, x), &run(float, x)).sqnr()
}

fn has_note(report: &Report, kind: NoteKind) -> bool {
    report.notes.iter().any(|note| note.kind == kind)
}

const CENTRES: [f32; 4] = [50.0, 4e4, 0.5, 1013.0];
const SPREADS: [f32; 4] = [18.0, 2e4, 0.3, 8.0];

/// Rows whose columns have units of their own.
fn table(seed: u64) -> Tensor {
    let unit = uniform(seed, &[16, 4], -2.0, 2.0);
    let values = unit.values::<f32>().unwrap().iter().enumerate();
    Tensor::new(&[16, 4], values.map(|(index, x)| CENTRES[index % 4] + SPREADS[index % 4] * x).collect())
}

#[test]
fn columns_are_normalized_before_they_are_rounded() {
    let mut net = Net::new(&[16, 4]);
    let centred = net.with(Binary::Sub, net.x, &CENTRES);
    let normalized = net.with(Binary::Div, centred, &SPREADS);
    let y = net.dense("first", normalized, uniform(0, &[8, 4], -1.0, 1.0));
    let model = net.finish(y);
    let (quantized, report) = quantize(&model, Mode::Int8, (1..40).map(table));
    assert!(has_note(&report, NoteKind::Unnormalized) && report.operators.int8 == 1, "{report}");
    assert!(sqnr(&quantized, &model, &table(99)) > 35.0);
    assert_eq!(report.warnings, [""; 0]);
}

#[test]
fn a_float_layers_result_gets_its_own_range() {
    let mut net = Net::new(&[16, 4]);
    let weights = Tensor::new(&[2, 4], vec![0.0f32, 5e-5, 3.0, 0.0, 0.02, 0.0, -3.0, 0.0]);
    let hidden = net.dense("first", net.x, weights);
    let y = net.dense("second", hidden, uniform(0, &[3, 2], -1.0, 1.0));
    let model = net.finish(y);
    let mut recipe = Recipe::new(Some(Mode::Int8));
    recipe.keep_float("first");
    let (quantized, _) = quantize_by(&model, recipe, (1..40).map(table));
    assert!(sqnr(&quantized, &model, &table(99)) > 35.0);
}

#[test]
fn a_deep_16_bit_layer_gets_the_bias_that_widens_its_sums() {
    for (depth, bias) in [(500, None), (600, Some(DType::I64))] {
        let mut net = Net::new(&[1, depth]);
        let y = net.dense("deep", net.x, Tensor::filled(DType::F32, &[2, depth], 1.0).unwrap());
        let (quantized, _) =
            quantize(&net.finish(y), Mode::Int16x8, (0..8).map(|seed| uniform(seed, &[1, depth], 0.9, 1.0)));
        let graph = &quantized.signatures[0].graph;
        assert_eq!(graph.nodes.iter().find_map(|node| node.bias()).map(|id| graph[id].ty.dtype), bias);
    }
}

#[test]
fn a_16_bit_mean_that_could_overflow_runs_in_float() {
    for (length, in_float) in [(60_000, 0), (70_000, 1)] {
        let mut net = Net::new(&[1, length]);
        let y = net.rows(Reduction::Mean, net.x);
        let model = net.finish(y);
        let (quantized, report) =
            quantize(&model, Mode::Int16x8, (0..4).map(|seed| uniform(seed, &[1, length], 0.99, 1.0)));
        assert_eq!(report.operators.float, in_float);
        assert!(sqnr(&quantized, &model, &uniform(9, &[1, length], 0.99, 1.0)) > 60.0);
    }
}

/// Each takes rows of positive numbers, and is finite on a row of zeros.
fn formulas_with_an_epsilon() -> Vec<(&'static str, Model)> {
    let formula = |last: fn(&mut Net, ValueId) -> ValueId| {
        let mut net = Net::new(&[4, 8]);
        let sum = net.rows(Reduction::Sum, net.x);
        let positive = net.with(Binary::Add, sum, &[1e-6]);
        let y = last(&mut net, positive);
        net.finish(y)
    };
    vec![
        ("share", formula(|net, sum| net.op(Binary::Div, &[net.x, sum]))),
        ("whole shares", formula(|net, sum| net.op(Binary::FloorDiv, &[net.x, sum]))),
        (
            "inverse root",
            formula(|net, sum| {
                let factor = net.op(Unary::Rsqrt, &[sum]);
                net.op(Binary::Mul, &[net.x, factor])
            }),
        ),
        (
            "negative power",
            formula(|net, sum| {
                let factor = net.with(Binary::Pow, sum, &[-0.75]);
                net.op(Binary::Mul, &[net.x, factor])
            }),
        ),
        (
            "entropy",
            formula(|net, sum| {
                let logarithm = net.op(Unary::Log, &[sum]);
                net.op(Binary::Mul, &[net.x, logarithm])
            }),
        ),
    ]
}

#[test]
fn a_row_of_zeros_stays_finite() {
    let zeros = Tensor::filled(DType::F32, &[4, 8], 0.0).unwrap();
    for (name, model) in formulas_with_an_epsilon() {
        for mode in [Mode::Int8, Mode::Int16x8] {
            // Sums that stay far from zero allow the integer kernels.
            for low in [-0.0, 0.5] {
                let (quantized, _) = quantize(&model, mode, (0..20).map(|seed| uniform(seed, &[4, 8], low, 1.0)));
                let found = run(&quantized, &zeros);
                assert!(found.to_f64s().iter().all(|&y| y == 0.0), "{name} {mode}: {found:?}\n{quantized}");
            }
        }
    }
}

#[test]
fn a_divisor_of_either_sign_never_rounds_to_zero() {
    let mut net = Net::new(&[4, 8]);
    let sum = net.rows(Reduction::Sum, net.x);
    let y = net.op(Binary::Div, &[net.x, sum]);
    let (quantized, _) = quantize(&net.finish(y), Mode::Int8, (0..20).map(|seed| uniform(seed, &[4, 8], -1.0, 1.0)));
    let found = run(&quantized, &Tensor::filled(DType::F32, &[4, 8], 1e-5).unwrap());
    assert!(found.to_f64s().iter().all(|y| y.is_finite()), "{found:?}");
}

fn one_layer(depth: usize) -> Model {
    let mut net = Net::new(&[1, depth]);
    let y = net.dense("layer", net.x, uniform(0, &[32, depth], -1.0, 1.0));
    net.finish(y)
}

#[test]
fn the_figure_comes_from_samples_that_set_no_range() {
    // Only one sample is loud. It is held out, and a model that never saw it clips it.
    let sample = |seed: u64| uniform(seed, &[1, 8], 0.0, if seed == 6 { 9.0 } else { 1.0 });
    let model = one_layer(8);
    let (quantized, report) = quantize(&model, Mode::Int8, (0..16).map(sample));
    assert_eq!(
        (report.checked_on, report.checked_samples, report.calibration_samples),
        (Some(CheckedOn::HeldOut), 4, 16)
    );
    assert!(report.outputs[0].is_poor(), "{report}");
    assert!(sqnr(&quantized, &model, &sample(6)) > 30.0, "the result itself is made from every sample");
    assert!(report.inputs[0].high > 5.0);
}

#[test]
fn too_few_samples_still_give_a_figure_and_draw_a_warning() {
    let (_, report) = quantize(&one_layer(8), Mode::Int8, (0..3).map(|seed| uniform(seed, &[1, 8], 0.0, 1.0)));
    assert_eq!((report.checked_on, report.checked_samples), (Some(CheckedOn::Calibration), 3));
    assert!(report.outputs[0].sqnr_db > Some(30.0) && report.warnings[0].contains("too few samples"));
}

#[test]
fn rounded_weights_are_checked_without_samples() {
    for (mode, expected) in [(Mode::Dynamic, 35.0..55.0), (Mode::Float16, 65.0..85.0)] {
        let (_, report) = quantize(&one_layer(64), mode, []);
        assert_eq!(report.checked_on, Some(CheckedOn::Synthetic));
        assert!(expected.contains(&report.outputs[0].sqnr_db.unwrap()), "{report}");
    }
}

#[test]
fn samples_in_the_wrong_unit_draw_a_warning() {
    let rescaling = |net: &mut Net| {
        let unit = net.with(Binary::Mul, net.x, &[1.0 / 255.0]);
        net.dense("first", unit, uniform(0, &[8, 3], -1.0, 1.0))
    };
    // Pixels deviate by 74, so these factors give each channel a deviation of about one.
    let batch_norm = |net: &mut Net| {
        let sums = net.dense("first", net.x, uniform(0, &[8, 3], -1.0, 1.0));
        net.with(Binary::Mul, sums, &[1.0 / 74.0; 8])
    };
    let builds: [fn(&mut Net) -> ValueId; 2] = [rescaling, batch_norm];
    for build in builds {
        let mut net = Net::new(&[64, 3]);
        let y = build(&mut net);
        let model = net.finish(y);
        let warnings =
            |most| quantize(&model, Mode::Int8, (0..8).map(|seed| uniform(seed, &[64, 3], 0.0, most))).1.warnings;
        assert_eq!(warnings(255.0), [""; 0]);
        assert!(warnings(1.0)[0].contains("far larger"));
    }
}

#[test]
fn a_mask_of_the_least_float_leaves_16_bits_no_worse_than_8() {
    let mut net = Net::new(&[2, 8]);
    let [limit, zero, least] = [-0.9, 0.0, f32::MIN].map(|number| net.graph.add_constant(Tensor::scalar(number)));
    let is_seen = net.op(Comparison::Greater, &[net.x, limit]);
    let mask = net.op(Op::Select, &[is_seen, zero, least]);
    let scores = net.dense("scores", net.x, uniform(0, &[8, 8], -1.0, 1.0));
    let masked = net.op(Binary::Add, &[scores, mask]);
    let y = net.op(Op::Softmax { beta: 1.0 }, &[masked]);
    let model = net.finish(y);
    // The last column is masked in all samples but one.
    let sample = |seed: u64| {
        let mut values = uniform(seed, &[2, 8], -0.8, 1.0).values::<f32>().unwrap().to_vec();
        values.iter_mut().skip(7).step_by(8).for_each(|x| *x = if seed == 0 { 0.5 } else { -1.0 });
        Tensor::new(&[2, 8], values)
    };
    let [narrow, wide] =
        [Mode::Int8, Mode::Int16x8].map(|mode| quantize(&model, mode, (0..20).map(sample)).1.outputs[0].sqnr_db);
    assert!(narrow > Some(20.0) && wide > narrow, "{narrow:?} {wide:?}");
}

#[test]
fn a_quotient_stays_whole_on_its_way_to_a_floor() {
    let mut net = Net::new(&[2]);
    let quotient = net.with(Binary::Div, net.x, &[41.0]);
    let y = net.op(Unary::Floor, &[quotient]);
    let (quantized, _) = quantize(&net.finish(y), Mode::Int8, (0..8).map(|seed| uniform(seed, &[2], 0.0, 255.0)));
    assert_eq!(run(&quantized, &Tensor::vector(vec![41.0f32, 82.0])), Tensor::vector(vec![1.0f32, 2.0]));
}

/// LiteRT aborts on a `SQUARED_DIFFERENCE` whose result's scale is under a 4096th of its operands' squared.
#[test]
fn a_result_suits_the_format_that_its_operand_shares() {
    let mut net = Net::new(&[1, 16, 16, 1]);
    let (padding, activation) = (Padding::Valid, Activation::None);
    let pooling = Pooling { kind: PoolKind::Average, padding, window: [16, 16], strides: [1, 1], activation };
    let mean = net.op(Op::Pool2D(pooling), &[net.x]);
    let y = net.op(Binary::SquaredDifference, &[mean, mean]);
    let (quantized, _) =
        quantize(&net.finish(y), Mode::Int8, (0..8).map(|seed| uniform(seed, &[1, 16, 16, 1], -3.0, 3.0)));
    let graph = &quantized.signatures[0].graph;
    let node = graph.nodes.iter().find(|node| node.op == Binary::SquaredDifference.into()).unwrap();
    let [operand, result] =
        [node.inputs[0], node.outputs[0]].map(|id| graph[id].ty.quantization.as_ref().unwrap().scales[0]);
    assert!(result > operand * operand / 4096.0, "{quantized}");
}

/// Two layers of 64 inputs, behind an RMS norm. One channel of the input is 200 times the others.
fn block_with_an_outlier() -> Model {
    let mut net = Net::new(&[16, 64]);
    let squares = net.op(Binary::Mul, &[net.x, net.x]);
    let mean = net.rows(Reduction::Mean, squares);
    let inverse = net.op(Unary::Rsqrt, &[mean]);
    let normalized = net.op(Binary::Mul, &[net.x, inverse]);
    let gained = net.with(Binary::Mul, normalized, &[1.5; 64]);
    // As in a trained model, the weights all but ignore the outlier.
    let mut weights = uniform(0, &[64, 64], -1.0, 1.0).values::<f32>().unwrap().to_vec();
    weights.iter_mut().step_by(64).for_each(|weight| *weight /= 200.0);
    let hidden = net.dense("first", gained, Tensor::new(&[64, 64], weights));
    let y = net.dense("last", hidden, uniform(1, &[32, 64], -1.0, 1.0));
    net.finish(y)
}

fn with_an_outlier(seed: u64) -> Tensor {
    let mut values = uniform(seed, &[16, 64], -1.0, 1.0).values::<f32>().unwrap().to_vec();
    values.iter_mut().step_by(64).for_each(|x| *x = 200.0 + 20.0 * *x);
    Tensor::new(&[16, 64], values)
}

#[test]
fn outliers_move_into_the_weights() {
    let model = block_with_an_outlier();
    for mode in [Mode::Int8, Mode::Dynamic] {
        let [plain, refined] = [true, false].map(|min_max| {
            let mut recipe = Recipe::new(Some(mode));
            recipe.min_max = min_max;
            sqnr(&quantize_by(&model, recipe, (0..40).map(with_an_outlier)).0, &model, &with_an_outlier(99))
        });
        assert!(refined > 25.0 && refined > plain + 12.0, "{mode}: {plain} {refined}");
    }
}

#[test]
fn all_but_the_last_layer_get_four_bits() {
    let model = block_with_an_outlier();
    for count in [0, 40] {
        let (quantized, report) = quantize(&model, Mode::Int4, (0..count).map(with_an_outlier));
        let nodes = &quantized.signatures[0].graph.nodes;
        let blockwise: Vec<&str> = nodes
            .iter()
            .filter(|node| matches!(node.op, Op::Blockwise(_)))
            .map(|node| node.location.as_str())
            .collect();
        assert_eq!(blockwise, ["first"]);
        assert!(report.notes.iter().any(|note| note.kind == NoteKind::KeptInt8 && note.nodes == ["last"]), "{report}");
        let file = tflite::encode(&quantized).unwrap().to_vec();
        let x = with_an_outlier(99);
        assert_eq!(run(&tflite::read(Bytes::new(file)).unwrap(), &x), run(&quantized, &x));
        assert!(count == 0 || sqnr(&quantized, &model, &x) > 15.0);
    }
}

#[test]
fn a_layer_that_fills_a_cache_is_not_the_last() {
    let mut net = Net::new(&[1, 64]);
    let keys = net.dense("keys", net.x, uniform(0, &[64, 64], -1.0, 1.0));
    net.graph.add_node(Op::AssignVariable { name: "cache".into() }, &[keys], Vec::new(), Location::new("store"));
    let y = net.dense("last", net.x, uniform(1, &[64, 64], -1.0, 1.0));
    let is_last = crate::flow::values_past_the_last_layer(&net.finish(y).signatures[0].graph);
    assert_eq!([is_last[keys.0], is_last[y.0]], [false, true]);
}

/// The rows of a table of very different lengths, and perhaps their products with that table.
fn lookup(is_tied: bool) -> Model {
    let mut graph = Graph::default();
    let x = graph.add_input(Type::fixed(DType::I64, &[2, 3]));
    let mut net = Net { graph, x };
    let mut values = uniform(0, &[40, 256], -1.0, 1.0).values::<f32>().unwrap().to_vec();
    values[..256].iter_mut().for_each(|x| *x *= 100.0);
    let table = net.graph.add_constant(Tensor::new(&[40, 256], values));
    let rows = net.op(Op::Gather { axis: 0, batch_dims: 0 }, &[table, x]);
    let y = if is_tied { net.op(DENSE, &[rows, table]) } else { rows };
    net.finish(y)
}

#[test]
fn a_table_has_a_scale_for_each_row_and_is_stored_once() {
    let ids = Tensor::new(&[2, 3], vec![1i64, 39, 7, 7, 20, 3]);
    let expected = [(Mode::Dynamic, false, 1.05, 45.0), (Mode::Int4, false, 0.6, 20.0), (Mode::Int4, true, 1.05, 35.0)];
    for (mode, is_tied, bytes_for_each, least) in expected {
        let model = lookup(is_tied);
        let (quantized, report) = quantize(&model, mode, []);
        assert!((report.weight_bytes as f32) < bytes_for_each * 40.0 * 256.0, "{report}");
        let reread = tflite::read(Bytes::new(tflite::encode(&quantized).unwrap().to_vec())).unwrap();
        assert!(sqnr(&reread, &model, &ids) > least, "{mode} {is_tied}");
    }
}
