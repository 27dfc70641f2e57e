//! The forms that GPUs, microcontrollers and NPUs treat in ways of their own.

use std::path::Path;

use xconv_ir::op::{Activation, Binary, Comparison, Convolution, Extreme, Interpolation, Padding};
use xconv_ir::op::{PoolKind, Pooling, Reduction, Unary};
use xconv_ir::{DType, Dim, Op, Tensor, ValueId, require};

use super::cases::Cases;
use super::sample::{Sample, Sizes, Variant, model_of};
use super::sweep::{Case, encode, legalized_among};
use super::{agree, run};
use crate::convert::import;
use crate::lower::builder::Span;
use crate::target::legalize::{Integers, legalize};
use crate::{IoType, Mode, Options, Target};

/// Every operator and these forms, in the types and ranks that devices take.
pub fn legalized(target: Target, ranks: &[usize]) -> Vec<Case> {
    with_forms(Cases::all(), target, ranks)
}

pub fn legalized_forms(target: Target) -> Vec<Case> {
    with_forms(Cases::default(), target, &[3])
}

/// Small models of the test data, on random inputs.
pub fn models(target: Target) -> Vec<Case> {
    let fusions = ["decoder", "embedding", "feed_forward", "masked_attention", "squeeze_and_excite"];
    let names = fusions.map(|name| format!("fusions/{name}.pb")).into_iter().chain(["digits/saved_model".into()]);
    let plain = Options { target: Some(target), ..Options::default() };
    // Cells are fused, or kept rolled, only for a model that will be quantized.
    let mut recurrent =
        Options { input_shapes: [("x".into(), vec![Some(2), Some(2), Some(3)])].into(), ..plain.clone() };
    recurrent.quantize.mode = Some(crate::Mode::Int8);
    let cells: &[&str] = match target {
        _ if target == Target::MICRO => &["lstm", "gru_both_ways"],
        _ if target == Target::ETHOS_U => &["lstm"],
        _ => &[],
    };
    let cells = cells.iter().map(|name| (format!("networks/{name}.model"), &recurrent));
    let convert = |(name, options): (String, &Options)| {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../testdata").join(&name);
        let mut model = import(&path, options).unwrap().model;
        legalize(&mut model, Target::capabilities(Some(target)), Integers::Required).unwrap();
        let graph = model.signatures.remove(0).graph;
        let sample = Sample::new(Variant { dtype: DType::F32, rank: 0, sizes: Sizes::Fixed });
        let input = |&id: &ValueId| sample.uniform(graph[id].ty.dtype, &graph[id].ty.fixed_shape().unwrap(), 0.0, 2.0);
        Case { name, inputs: graph.inputs.iter().map(input).collect(), model: model_of(graph), is_real: true }
    };
    names.map(|name| (name, &plain)).chain(cells).map(convert).collect()
}

fn with_forms(mut cases: Cases, target: Target, ranks: &[usize]) -> Vec<Case> {
    [constants, functions, moves, layers].into_iter().for_each(|add| add(&mut cases));
    let variant = |dtype, rank| Variant { dtype, rank, sizes: Sizes::Fixed };
    let floats = ranks.iter().map(|&rank| variant(DType::F32, rank));
    let variants: Vec<Variant> = floats.chain([variant(DType::I32, 3), variant(DType::Bool, 3)]).collect();
    legalized_among(cases, &variants, Some(target)).0
}

type ConstantShape = fn(&Sample) -> Vec<usize>;

fn striped(s: &Sample) -> Vec<usize> {
    s.striped(0).iter().filter_map(|size| size.fixed()).collect()
}

fn constants(cases: &mut Cases) {
    for op in [Op::from(Binary::Sub), Op::from(Comparison::Less), Op::from(Binary::LogicalAnd)] {
        let forms: [(&str, ConstantShape); 4] = [
            ("scalar", |_| Vec::new()),
            ("row", |s| s.sizes[s.rank.saturating_sub(1)..].to_vec()),
            ("stripes", striped),
            ("whole", |s| s.sizes.clone()),
        ];
        for (form, shape) in forms {
            let own = op.clone();
            cases.one(format!("{}_from_constant_{form}", op.name()), move |s| {
                s.b.op(own.clone(), &[s.weights(&shape(s)), s.x()])
            });
        }
        let own = op.clone();
        cases.one(format!("{}_twice", op.name()), move |s| s.b.op(own.clone(), &[s.x(); 2]));
        cases.one(format!("{}_grown_by_constant", op.name()), move |s| {
            s.b.op(op.clone(), &[s.shaped(&s.striped(1)), s.weights(&s.sizes)])
        });
    }
    cases.one("masked", |s| {
        let mask = s.b.constant(s.uniform(DType::Bool, &s.sizes[s.rank.saturating_sub(2)..], 0.0, 2.0));
        s.b.select(mask, s.x(), -2.0)
    });
    cases.one("select_of_constants", move |s| {
        s.b.select(s.within(DType::Bool, &s.shape, 0.0, 2.0), s.weights(&striped(s)), s.weights(&s.sizes))
    });
    cases.one("wrapped_index", |s| {
        let x = s.within(s.dtype, &s.shape, -9.0, 9.0);
        s.b.select(s.b.binary(Comparison::Less, x, 0.0)?, s.b.add(x, 9.0)?, x)
    });
    cases.one("joined_with_constant", |s| s.b.concat(&[s.weights(&s.sizes), s.x()], s.last()? / 2));
    cases.one("large_fill", |s| {
        require!(s.rank == 3, "one rank is enough");
        let zeros = s.b.filled(s.dtype, &[Dim::Fixed(17_000)], 1.0)?;
        s.b.concat(&[s.shaped(&[3.into()]), zeros], 0)
    });
}

fn functions(cases: &mut Cases) {
    for exponent in [0.0, 5.0, -2.0] {
        cases.one(format!("power_{exponent}"), move |s| {
            require!(s.dtype == DType::F32, "integers have powers of their own");
            s.b.binary(Binary::Pow, s.within(s.dtype, &s.shape, -3.0, -1.0), exponent)
        });
    }
    for exponent in [0.5, 1.5, -0.5, -0.75] {
        cases.one(format!("power_{exponent}"), move |s| {
            require!(s.dtype == DType::F32, "integers have powers of their own");
            s.b.binary(Binary::Pow, s.positive(&s.shape), exponent)
        });
    }
    cases.one("power_of_two", |s| s.b.binary(Binary::Pow, 2.0, s.positive(&s.shape)));
    cases.one("whole_powers", |s| {
        let exponents = s.b.op(Unary::Floor, &[s.within(s.dtype, &s.shape, 0.0, 4.0)])?;
        s.b.binary(Binary::Pow, s.x(), exponents)
    });
    cases.one("magnitude", |s| {
        let pairs = s.b.pack(&[s.x(), s.x()], s.rank)?;
        require!(s.dtype == DType::F32, "complex numbers have float parts");
        let numbers = s.b.op(Op::Bitcast { to: DType::C64 }, &[pairs])?;
        s.b.op(Unary::ComplexAbs, &[s.b.slice_axis(numbers, 0, Span::range(0, 1))?])
    });
    cases.one("by_a_constant", |s| s.b.div(s.x(), 3.0));
    cases.one("remainder_of_constant", |s| s.b.binary(Binary::FloorMod, s.x(), 7.0));
    // A GPU pads the channels to four, and the padding must not leak.
    cases.one("sum_of_logarithms", |s| {
        s.b.reduce(Reduction::Sum, s.b.op(Unary::Log, &[s.positive(&s.shape)])?, &[s.last()?], false)
    });
    cases.one("dense_of_inverses", |s| {
        let dense = Op::FullyConnected { activation: Activation::None, keep_dims: true, asymmetric_inputs: false };
        s.b.op(dense, &[s.b.div(1.0, s.positive(&s.shape))?, s.weights(&[3, s.sizes[s.last()?]])])
    });
    cases.one("softmax_of_roots", |s| {
        let roots = s.b.op(Unary::Sqrt, &[s.b.sub(s.positive(&s.shape), 0.5)?])?;
        s.b.op(Op::Softmax { beta: 1.0 }, &[s.b.move_axis(roots, 0, s.last()? / 2)?])
    });
    cases.one("mean_of_reshaped_logarithms", |s| {
        let logarithms = s.b.op(Unary::Log, &[s.positive(&[2.into(), 5.into(), 3.into()])])?;
        require!(s.rank == 3, "one rank is enough");
        s.b.reduce(Reduction::Mean, s.b.reshape_fixed(logarithms, &[3, 10])?, &[1], true)
    });
    cases.one("arg_max_of_negatives", |s| {
        let op = Op::ArgReduce { extreme: Extreme::Max, axis: s.last()?, to: DType::I64 };
        s.b.cast(s.b.op(op, &[s.within(s.dtype, &s.shape, -9.0, -1.0)])?, DType::I32)
    });
    for (exclusive, reverse) in [(false, false), (true, false), (false, true)] {
        cases.one(format!("cumsum_{exclusive}_{reverse}"), move |s| {
            s.b.op(Op::Cumsum { axis: s.last()?, exclusive, reverse }, &[s.x()])
        });
    }
    cases.one("plain_softmax", |s| s.b.op(Op::Softmax { beta: 1.0 }, &[s.x()]));
}

fn moves(cases: &mut Cases) {
    cases.one("tiled", |s| s.b.op(Op::Tile, &[s.x(), s.b.ints(&[11, 1, 2, 1, 1, 1, 1][..s.rank])?]));
    cases.one("many_joined", |s| s.b.concat(&[[s.x(), s.x()]; 6].concat(), s.last()?));
    cases.one("packed_twice", |s| s.b.pack(&[s.x(); 2], s.rank));
    cases.many("split_unevenly", |s| s.b.node(Op::SplitSizes { axis: 1, sizes: vec![1, 3] }, &[s.x()], Vec::new()));
    cases.one("reverse_last", |s| s.b.op(Op::Reverse { axis: s.last()? }, &[s.x()]));
    cases.one("every_other_last", |s| s.b.slice_axis(s.x(), s.last()?, Span { step: 2, ..Span::ALL }));
    cases.one("pad_with_constant", |s| s.b.pad(s.x(), &vec![[1, 0]; s.rank], Some(s.b.scalar(s.dtype, 1.0))));
    for symmetric in [false, true] {
        cases.one(format!("mirrored_{symmetric}"), move |s| {
            let mut amounts = vec![0; 2 * s.rank];
            amounts[2 * s.last()?..].copy_from_slice(&[1, 1 + i32::from(symmetric)]);
            amounts[0] = 1;
            s.b.op(Op::MirrorPad { symmetric }, &[s.x(), s.b.constant(Tensor::new(&[s.rank, 2], amounts))])
        });
    }
    cases.one("update_at_constant", |s| {
        s.b.op(Op::DynamicUpdateSlice, &[s.x(), s.shaped(&s.striped(1)), s.b.ints(&vec![3; s.rank])?])
    });
    cases.one("update_outside", |s| {
        let start = s.given(Tensor::vector([-1, 9, 9, -1, 1, 1, 1][..s.rank].to_vec()));
        s.b.op(Op::DynamicUpdateSlice, &[s.x(), s.shaped(&vec![1.into(); s.rank]), start])
    });
    cases.one("window", |s| {
        s.b.op(Op::Slice, &[s.x(), s.given(Tensor::vector(vec![1; s.rank])), s.b.ints(&vec![1; s.rank])?])
    });
    cases.one("embedding", |s| {
        let rows = s.within(DType::I32, &s.shape[..s.rank.min(2)], 0.0, 9.0);
        s.b.op(Op::Gather { axis: 0, batch_dims: 0 }, &[s.weights(&[9, 5]), rows])
    });
    for (name, places) in [("picked", [1, 0, 1, 1]), ("repeated", [0, 0, 1, 1])] {
        cases.one(name, move |s| s.b.op(Op::Gather { axis: 0, batch_dims: 0 }, &[s.x(), s.b.ints(&places)?]));
    }
    cases.one("coordinates", |s| s.b.op(Op::GatherNd, &[s.x(), s.within(DType::I32, &[3.into(), 2.into()], 0.0, 2.0)]));
    cases.one("one_hot_of_constants", |s| {
        let [on, off] = [3.0, -1.0].map(|number| s.b.scalar(s.dtype, number));
        s.b.op(Op::OneHot { axis: s.rank }, &[s.within(DType::I32, &s.shape, -1.0, 4.0), s.b.int(3)?, on, off])
    });
    for (method, size) in [Interpolation::Nearest, Interpolation::Bilinear].map(|m| [(m, [6, 8]), (m, [9, 4])]).concat()
    {
        cases.one(format!("{method:?}_to_{}", size[0]), move |s| {
            let op = Op::Resize { method, align_corners: false, half_pixel_centers: true };
            s.b.op(op, &[s.image(&[3, 4, 2])?, s.b.ints(&size)?])
        });
    }
}

fn layers(cases: &mut Cases) {
    for (padding, taps, size) in [(Padding::Same, 3, 6), (Padding::Same, 4, 6), (Padding::Valid, 3, 7)] {
        cases.one(format!("doubling_{padding:?}_{taps}"), move |s| {
            let layer = Convolution { padding, strides: [2; 2], dilations: [1; 2], activation: Activation::Relu };
            let shape = s.b.ints(&[2, size, size, 4])?;
            s.b.op(
                Op::TransposeConv2D(layer),
                &[s.image(&[3, 3, 2])?, s.weights(&[4, taps, taps, 2]), shape, s.weights(&[4])],
            )
        });
    }
    for (kind, window, stride) in [(PoolKind::Average, 4, 4), (PoolKind::Max, 5, 5), (PoolKind::Average, 9, 1)] {
        let pool = Pooling {
            kind,
            padding: Padding::Same,
            window: [window; 2],
            strides: [stride; 2],
            activation: Activation::None,
        };
        cases.one(format!("{kind:?}_wide_pool_{window}"), move |s| s.b.op(Op::Pool2D(pool), &[s.image(&[12, 12, 2])?]));
    }
    // A GPU folds a padding into the window after it.
    for (name, kind) in [("max", PoolKind::Max), ("mean", PoolKind::Average)] {
        let pool =
            Pooling { kind, padding: Padding::Valid, window: [2; 2], strides: [1; 2], activation: Activation::None };
        cases.one(format!("padded_{name}"), move |s| {
            s.b.op(Op::Pool2D(pool), &[s.b.pad(s.image(&[4, 4, 2])?, &[[0, 0], [1, 1], [1, 1], [0, 0]], None)?])
        });
    }
    let plain =
        Convolution { padding: Padding::Valid, strides: [1; 2], dilations: [1; 2], activation: Activation::None };
    for fill in [0.0, 2.0] {
        cases.many(format!("padded_with_{fill}"), move |s| {
            let padded =
                s.b.pad(s.image(&[4, 4, 2])?, &[[0, 0], [1, 1], [1, 1], [0, 0]], Some(s.b.scalar(s.dtype, fill)))?;
            let y = s.b.op(Op::Conv2D(plain), &[padded, s.weights(&[3, 3, 3, 2]), s.weights(&[3])])?;
            Ok(if fill == 0.0 { vec![padded, y] } else { vec![y] })
        });
    }
    for (taps, stride, depth) in [(1, 2, 36), (4, 4, 3)] {
        cases.one(format!("patches_of_{taps}"), move |s| {
            let layer = Op::Conv2D(Convolution { strides: [stride; 2], ..plain });
            s.b.op(layer, &[s.image(&[8, 8, depth])?, s.weights(&[32, taps, taps, depth]), s.weights(&[32])])
        });
    }
    let dense = Op::FullyConnected { activation: Activation::Relu, keep_dims: false, asymmetric_inputs: false };
    let own = dense.clone();
    cases.one("dense_of_all", move |s| s.b.op(own.clone(), &[s.x(), s.weights(&[40, s.sizes.iter().product()])]));
    cases.one("dense_supplied", move |s| {
        s.b.op(dense.clone(), &[s.x(), s.shaped(&[3.into(), s.shape[s.last()?]]), s.shaped(&[3.into()])])
    });
    cases.one("gram", |s| {
        s.b.op(Op::BatchMatMul { transpose_x: false, transpose_y: true, asymmetric_inputs: false }, &[s.x(); 2])
    });
}

fn is_refused(case: &Case, target: Target) -> bool {
    encode(case.model.clone(), Some(target)).is_none()
}

/// [`legalized`] holds each spelling to the results of its operator. This holds that there are spellings.
#[test]
fn each_device_takes_what_it_has_a_spelling_for() {
    let everywhere =
        ["Gelu", "Relu0To1", "Sign", "broadcast", "tiled", "index", "embedding", "power_5", "magnitude", "log_softmax"];
    for (target, lacking) in [(Target::GPU, "top_k"), (Target::MICRO, "strided_computed")] {
        let cases = legalized(target, &[3]);
        let named = |name: &str| cases.iter().find(|case| case.name == format!("{name} float32 3 Fixed")).unwrap();
        for name in everywhere {
            assert!(!is_refused(named(name), target), "{target} refuses {name}");
        }
        assert!(is_refused(named(lacking), target), "{target} takes {lacking}");
    }
}

#[test]
fn an_npu_gets_what_has_a_spelling_and_a_warning_for_the_rest() {
    let cases = legalized(Target::ETHOS_U, &[3]);
    let warning = |name: &str| {
        let case = cases.iter().find(|case| case.name == format!("{name} float32 3 Fixed")).unwrap();
        let model = case.quantized((Mode::Int8, IoType::Float32), Some(Target::ETHOS_U));
        assert!(agree(&run(&model, &case.inputs).unwrap(), &run(&case.model, &case.inputs).unwrap(), 0.1), "{name}");
        Target::ETHOS_U.fallback_warning(&model, true)
    };
    for name in ["Gelu", "Neg", "tiled", "picked", "masked", "strided", "depth_to_space", "Nearest_to_9"] {
        assert_eq!(warning(name), None, "{name}");
    }
    assert!(warning("Sin").unwrap().contains("SIN"));
    assert!(warning("Bilinear_to_9").unwrap().contains("RESIZE_BILINEAR"));
}
