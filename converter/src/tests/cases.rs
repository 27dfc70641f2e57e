//! Every operator, in the forms that kernels treat differently.

use xconv_ir::op::{Activation, Binary, Comparison, Convolution, Extreme, Interpolation, Padding};
use xconv_ir::op::{PoolKind, Pooling, Reduction, Unary};
use xconv_ir::{DType, Dim, Op, Result, Tensor, ValueId, require};

use super::sample::Sample;
use crate::lower::builder::Span;

pub type Build = Box<dyn Fn(&Sample) -> Result<Vec<ValueId>>>;

#[derive(Default)]
pub struct Cases(pub Vec<(String, Build)>);

impl Cases {
    pub fn many(&mut self, name: impl Into<String>, build: impl Fn(&Sample) -> Result<Vec<ValueId>> + 'static) {
        self.0.push((name.into(), Box::new(build)));
    }

    pub fn one(&mut self, name: impl Into<String>, build: impl Fn(&Sample) -> Result<ValueId> + 'static) {
        self.many(name, move |s| Ok(vec![build(s)?]));
    }

    pub fn all() -> Self {
        let mut cases = Self::default();
        for add in
            [elementwise, reductions, layout, slices, indexing, network, super::control::cases, super::fed::cases]
        {
            add(&mut cases);
        }
        cases
    }
}

fn elementwise(cases: &mut Cases) {
    use {Binary::*, Comparison::*, Unary::*};
    let signed = [Abs, Ceil, ComplexAbs, Cos, Elu, Exp, Floor, Gelu, GeluTanh, HardSwish, Imag, LogicalNot, Logistic];
    for kind in signed
        .into_iter()
        .chain([Neg, Real, Relu, Relu0To1, Relu6, ReluN1To1, Round, Sign, Sin, Square, Tanh, ZerosLike])
    {
        cases.one(format!("{kind:?}"), move |s| s.b.op(kind, &[s.x()]));
    }
    for kind in [Log, Rsqrt, Sqrt] {
        cases.one(format!("{kind:?}"), move |s| s.b.op(kind, &[s.positive(&s.shape)]));
    }
    let binary = [Add, Atan2, BitwiseXor, Div, FloorDiv, FloorMod, LogicalAnd, LogicalOr, Maximum, Minimum, Mul, Prelu];
    let comparisons = [Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual].map(Op::from);
    let mut pairs: Vec<Op> =
        binary.into_iter().chain([SquaredDifference, Sub, Pow, RightShift]).map(Op::from).chain(comparisons).collect();
    pairs.push(Op::Binary(Add, Activation::Relu6));
    for op in pairs {
        let name = if matches!(op, Op::Binary(_, Activation::Relu6)) { "fused" } else { op.name() };
        for (form, stripes) in [("", [None, None]), ("_crossed", [Some(0), Some(1)]), ("_by_part", [None, Some(1)])] {
            let op = op.clone();
            cases.one(format!("{name}{form}"), move |s| {
                let [x, y] = stripes.map(|parity| parity.map_or(s.shape.clone(), |parity| s.striped(parity)));
                s.b.op(
                    op.clone(),
                    &match op {
                        Op::Binary(Pow, _) | Op::Binary(_, Activation::Relu6) => [s.positive(&x), s.positive(&y)],
                        Op::Binary(RightShift, _) => {
                            [s.shaped(&x), s.within(s.dtype, &y, 0.0, 8.0 * s.dtype.size() as f64)]
                        }
                        _ => [s.shaped(&x), s.shaped(&y)],
                    },
                )
            });
        }
    }
    cases.one("cube", |s| s.b.binary(Pow, s.x(), 3.0));
    cases.one("leaky", |s| s.b.op(Op::LeakyRelu { alpha: 0.2 }, &[s.x()]));
    cases.one("mirrored_leaky", |s| s.b.op(Op::LeakyRelu { alpha: -2.0 }, &[s.x()]));
    cases.one("steep_leaky", |s| s.b.op(Op::LeakyRelu { alpha: 1.7 }, &[s.x()]));
    cases.one("prelu_by_channel", |s| s.b.op(Prelu, &[s.x(), s.weights(&s.sizes[s.last()?..])]));
    cases.one("prelu_by_scalar", |s| s.b.op(Prelu, &[s.x(), s.weights(&[])]));
    cases.one("prelu_by_weights", |s| s.b.op(Prelu, &[s.x(), s.weights(&s.sizes[s.rank.min(1)..])]));
    cases.one("select", |s| s.b.select(s.within(DType::Bool, &s.shape, 0.0, 2.0), s.x(), s.x()));
    cases.one("select_crossed", |s| {
        s.b.select(s.within(DType::Bool, &s.striped(0), 0.0, 2.0), s.shaped(&s.striped(1)), s.shaped(&[]))
    });
    cases.one("select_by_a_row", |s| s.b.select(s.within(DType::Bool, &s.shape[s.last()?..], 0.0, 2.0), s.x(), s.x()));
    cases.one("select_units", |s| {
        s.b.select(s.within(DType::Bool, &vec![1.into(); s.rank], 0.0, 2.0), s.shaped(&[]), s.shaped(&[]))
    });
    for to in super::sweep::DTYPES {
        cases.one(format!("cast_{to}"), move |s| {
            require!(s.rank == 3 || to == DType::F32, "one type is enough for the other ranks");
            s.b.cast(if s.dtype.is_float() || s.dtype == DType::C64 { s.positive(&s.shape) } else { s.x() }, to)
        });
    }
    cases.one("bitcast", |s| s.b.op(Op::Bitcast { to: DType::U8 }, &[s.x()]));
}

fn reductions(cases: &mut Cases) {
    use Reduction::*;
    for kind in [Sum, Prod, Max, Min, Mean, Any, All] {
        let x = move |s: &Sample| if kind == Mean { s.positive(&s.shape) } else { s.x() };
        cases.one(format!("{kind:?}_last"), move |s| s.b.reduce(kind, x(s), &[s.last()?], true));
        cases.one(format!("{kind:?}_striped"), move |s| {
            s.b.reduce(kind, x(s), &(0..s.rank).step_by(2).collect::<Vec<_>>(), false)
        });
    }
    for extreme in [Extreme::Max, Extreme::Min] {
        cases.one(format!("arg_{extreme:?}"), move |s| {
            s.b.op(Op::ArgReduce { extreme, axis: s.last()? / 2, to: DType::I64 }, &[s.x()])
        });
        cases.one(format!("arg_{extreme:?}_last"), move |s| {
            s.b.op(Op::ArgReduce { extreme, axis: s.last()?, to: DType::I32 }, &[s.x()])
        });
    }
    cases.one("cumsum", |s| s.b.op(Op::Cumsum { axis: s.last()? / 2, exclusive: true, reverse: true }, &[s.x()]));
    cases.many("top_k", |s| s.b.node(Op::TopK, &[s.x(), s.b.int(2)?], Vec::new()));
    cases.one("softmax", |s| s.b.op(Op::Softmax { beta: 0.5 }, &[s.x()]));
    cases.one("log_softmax", |s| s.b.op(Op::LogSoftmax, &[s.x()]));
    cases.one("l2_normalize", |s| s.b.op(Op::L2Normalize, &[s.x()]));
    cases.one("response_norm", |s| {
        s.b.op(Op::LocalResponseNorm { radius: 1, bias: 1.0, alpha: 0.5, beta: 0.7 }, &[s.x()])
    });
}

/// An index operand that the model cannot fold, of the type that fewer kernels take.
fn computed(s: &Sample, shape: &[usize], values: impl IntoIterator<Item = usize>) -> ValueId {
    s.given(Tensor::new(shape, values.into_iter().map(|value| value as i64).collect()))
}

fn layout(cases: &mut Cases) {
    cases.one("reshape", |s| s.b.op(Op::Reshape, &[s.x(), s.b.ints(&[1, -1])?]));
    cases.one("expand", |s| s.b.expand_dims(s.x(), &[0]));
    cases.one("reshape_computed", |s| {
        s.b.op(Op::Reshape, &[s.x(), computed(s, &[s.rank], s.sizes.iter().rev().copied())])
    });
    cases.one("transpose", |s| s.b.transpose(s.x(), &(0..s.rank).rev().collect::<Vec<_>>()));
    cases.one("rotate", |s| s.b.move_axis(s.x(), s.last()?, 0));
    cases.one("concat", |s| s.b.concat(&[s.x(), s.x()], s.last()?));
    cases.one("concat_one_more", |s| {
        s.b.concat(&[s.x(), s.shaped(&[&s.shape[..s.last()?], &[1.into()]].concat())], s.last()?)
    });
    cases.one("pack", |s| s.b.pack(&[s.x(), s.x()], s.rank / 2));
    cases.many("unpack", |s| s.b.node(Op::Unpack { axis: 0, count: 2 }, &[s.x()], Vec::new()));
    cases.many("split", |s| s.b.node(Op::Split { axis: 0, count: 2 }, &[s.x()], Vec::new()));
    cases.many("split_sizes", |s| s.b.node(Op::SplitSizes { axis: 1, sizes: vec![1, 0, 3] }, &[s.x()], Vec::new()));
    let ends = |s: &Sample| {
        (0..s.rank).map(|axis| [usize::from(axis == 0), usize::from(axis + 1 == s.rank)]).collect::<Vec<_>>()
    };
    cases.one("pad", move |s| s.b.pad(s.x(), &ends(s), None));
    cases.one("pad_with", move |s| s.b.pad(s.x(), &ends(s), Some(s.shaped(&[]))));
    cases.one("pad_computed", move |s| s.b.op(Op::Pad, &[s.x(), computed(s, &[s.rank, 2], ends(s).concat())]));
    cases.one("mirror_pad", move |s| {
        s.b.op(Op::MirrorPad { symmetric: false }, &[s.x(), computed(s, &[s.rank, 2], ends(s).concat())])
    });
    cases.one("reverse", |s| s.b.op(Op::Reverse { axis: s.last()? / 2 }, &[s.x()]));
    cases.one("reverse_sequence", |s| {
        let lengths = s.within(DType::I64, &s.shape[..s.rank.min(1)], 0.0, 5.0);
        s.b.op(Op::ReverseSequence { sequence_axis: 1, batch_axis: 0 }, &[s.x(), lengths])
    });
    cases.one("tile", |s| {
        s.b.op(Op::Tile, &[s.x(), computed(s, &[s.rank], (0..s.rank).map(|axis| 1 + usize::from(axis % 4 == 0)))])
    });
    cases.one("broadcast", |s| {
        let _sizes_come_from = s.x();
        s.b.broadcast_to(s.shaped(&s.striped(1)), &s.shape)
    });
    cases.one("fill", |s| s.b.op(Op::Fill, &[computed(s, &[s.rank], s.sizes.clone()), s.shaped(&[])]));
    cases.one("shape", |s| s.b.op(Op::Shape { to: DType::I64 }, &[s.x()]));
    cases.one("depth_to_space", |s| s.b.op(Op::DepthToSpace { block: 2 }, &[s.image(&[2, 3, 8])?]));
    cases.one("space_to_depth", |s| s.b.op(Op::SpaceToDepth { block: 2 }, &[s.image(&[2, 4, 3])?]));
    for count in 1..=3 {
        let operands = move |s: &Sample, margin: i64| -> Result<[ValueId; 3]> {
            let margins = Tensor::new(&[count, 2], [margin, margin, 0, 0, 0, 0][..2 * count].to_vec());
            Ok([s.x(), s.b.ints(&[2, 1, 1][..count])?, s.b.constant(margins)])
        };
        cases.one(format!("space_to_batch_{count}"), move |s| s.b.op(Op::SpaceToBatch, &operands(s, 1)?));
        cases.one(format!("batch_to_space_{count}"), move |s| s.b.op(Op::BatchToSpace, &operands(s, 1)?));
    }
}

fn slices(cases: &mut Cases) {
    let first = |s: &Sample| (0..s.rank).map(|axis| usize::from(axis % 3 == 0)).collect::<Vec<_>>();
    cases.one("slice", move |s| s.b.op(Op::Slice, &[s.x(), s.b.ints(&first(s))?, s.b.ints(&vec![-1; s.rank])?]));
    cases.one("slice_computed", move |s| {
        s.b.op(Op::Slice, &[s.x(), computed(s, &[s.rank], first(s)), s.b.ints(&vec![1; s.rank])?])
    });
    cases.one("strided", |s| {
        let spans =
            [Span { start: None, end: None, step: -1 }, Span { start: Some(1), end: Some(99), step: 2 }, Span::ALL];
        s.b.slice(s.x(), &spans.into_iter().cycle().take(s.rank).collect::<Vec<_>>())
    });
    cases.one("strided_from_end", |s| {
        s.b.slice_axis(s.x(), s.last()?, Span { start: Some(-9), end: Some(-1), step: 1 })
    });
    cases.one("index", |s| s.b.index(s.x(), s.last()? / 2, -1));
    cases.one("strided_computed", move |s| {
        let [begin, end] = [first(s), vec![1 << 40; s.rank]].map(|bounds| computed(s, &[s.rank], bounds));
        let op = Op::StridedSlice { begin_mask: 0, end_mask: 0, shrink_mask: 0 };
        s.b.op(op, &[s.x(), begin, end, s.b.ints(&vec![1; s.rank])?])
    });
    cases.one("update", move |s| {
        let start = computed(s, &[s.rank], first(s).into_iter().map(|start| start * 9));
        s.b.op(Op::DynamicUpdateSlice, &[s.x(), s.shaped(&s.striped(1)), start])
    });
}

fn indexing(cases: &mut Cases) {
    let picks = |s: &Sample, dtype, shape: &[Dim]| s.within(dtype, shape, 0.0, 2.0);
    cases.one("gather", move |s| {
        s.b.op(Op::Gather { axis: s.last()? / 2, batch_dims: 0 }, &[s.x(), picks(s, DType::I64, &[3.into()])])
    });
    cases.one("gather_one", move |s| s.b.op(Op::Gather { axis: 0, batch_dims: 0 }, &[s.x(), picks(s, DType::U8, &[])]));
    cases.one("gather_batched", move |s| {
        s.b.op(Op::Gather { axis: s.last()?, batch_dims: s.last()? }, &[s.x(), picks(s, DType::I32, &s.shape)])
    });
    for depth in [0, 1, 2] {
        let coordinates = move |s: &Sample| picks(s, DType::I64, &[3.into(), depth.into()]);
        cases.one(format!("gather_nd_{depth}"), move |s| s.b.op(Op::GatherNd, &[s.x(), coordinates(s)]));
        cases.one(format!("scatter_nd_{depth}"), move |s| {
            require!(depth <= s.rank, "too few axes");
            let updates = s.shaped(&[&[3.into()], &s.shape[depth..]].concat());
            s.b.op(Op::ScatterNd, &[coordinates(s), updates, s.b.ints(&s.sizes)?])
        });
    }
    cases.one("one_hot", |s| {
        let indices = s.within(DType::I64, &s.shape, -1.0, 4.0);
        s.b.op(Op::OneHot { axis: s.rank / 2 }, &[indices, s.b.int(3)?, s.shaped(&[]), s.shaped(&[])])
    });
    for kind in [Reduction::Sum, Reduction::Prod, Reduction::Max, Reduction::Min] {
        cases.one(format!("segment_{kind:?}"), move |s| {
            let ids = s.within(DType::I64, &s.shape[..s.rank.min(2)], -1.0, 2.0);
            s.b.op(Op::SegmentReduce(kind), &[s.x(), ids, s.b.int(3)?])
        });
    }
    cases.one("where", |s| s.b.op(Op::Where, &[s.within(s.dtype, &s.shape, 0.0, 2.0)]));
    cases.many("unique", |s| {
        let flat = s.b.op(Op::Reshape, &[s.positive(&s.shape), s.b.ints(&[-1])?])?;
        s.b.node(Op::Unique { index: DType::I64 }, &[flat], Vec::new())
    });
    cases.one("range", |s| {
        s.b.op(Op::Range, &[1.0, 9.0, 3.0].map(|bound| s.given(Tensor::scalar(bound).cast(s.dtype))))
    });
}

fn convolution<const N: usize>(stride: usize, dilation: usize) -> Convolution<N> {
    Convolution {
        padding: Padding::Same,
        strides: [stride; N],
        dilations: [dilation; N],
        activation: Activation::Relu6,
    }
}

fn network(cases: &mut Cases) {
    for (stride, dilation) in [(1, 1), (2, 1), (1, 2), (2, 2), (4, 1)] {
        let name = |stem: &str| format!("{stem}_stride_{stride}_dilation_{dilation}");
        let (flat, solid) = (convolution::<2>(stride, dilation), convolution::<3>(stride, dilation));
        for (stem, depth) in [("conv", 4), ("grouped", 2)] {
            cases.one(name(stem), move |s| {
                s.b.op(Op::Conv2D(flat), &[s.image(&[5, 6, 4])?, s.weights(&[6, 3, 2, depth]), s.weights(&[6])])
            });
        }
        cases.one(name("computed_filter"), move |s| {
            s.b.op(
                Op::Conv2D(flat),
                &[s.image(&[5, 6, 4])?, s.shaped(&[6, 3, 2, 4].map(Dim::Fixed)), s.shaped(&[6.into()])],
            )
        });
        cases.one(name("depthwise"), move |s| {
            s.b.op(Op::DepthwiseConv2D(flat), &[s.image(&[5, 6, 2])?, s.weights(&[1, 3, 2, 4]), s.weights(&[4])])
        });
        cases.one(name("conv_3d"), move |s| {
            s.b.op(Op::Conv3D(solid), &[s.image(&[4, 5, 6, 2])?, s.weights(&[2, 3, 2, 2, 3]), s.weights(&[3])])
        });
        cases.one(name("transposed"), move |s| {
            let x = s.image(&[2, 3, 2])?;
            let shape = s.b.sizes(&[s.shape[0], (2 * stride).into(), (3 * stride - stride / 2).into(), 4.into()])?;
            s.b.op(Op::TransposeConv2D(flat), &[x, s.weights(&[4, 3, 2, 2]), shape, s.weights(&[4])])
        });
        cases.one(name("transposed_3d"), move |s| {
            let x = s.image(&[2, 2, 3, 2])?;
            let shape =
                s.b.sizes(&[s.shape[0], (2 * stride).into(), (2 * stride).into(), (3 * stride).into(), 3.into()])?;
            s.b.op(Op::TransposeConv3D(solid), &[x, s.weights(&[2, 3, 2, 3, 2]), shape, s.weights(&[3])])
        });
    }
    for kind in [PoolKind::Max, PoolKind::Average] {
        for (padding, window, stride) in
            [(Padding::Same, [3, 2], 2), (Padding::Valid, [2, 2], 3), (Padding::Same, [1, 1], 2)]
        {
            let pooling = Pooling { kind, padding, window, strides: [stride; 2], activation: Activation::None };
            cases.one(format!("{kind:?}_pool_{}", window[0]), move |s| {
                s.b.op(Op::Pool2D(pooling), &[s.image(&[5, 6, 2])?])
            });
        }
    }
    for keep_dims in [false, true] {
        let dense = Op::FullyConnected { activation: Activation::None, keep_dims, asymmetric_inputs: false };
        cases.one(format!("dense_{keep_dims}"), move |s| {
            s.b.op(dense.clone(), &[s.x(), s.weights(&[3, s.sizes[s.last()?]]), s.weights(&[3])])
        });
    }
    for (transpose_x, transpose_y) in [(false, false), (true, true)] {
        cases.one(format!("matmul_{transpose_x}"), move |s| {
            let (depth, batch) = (s.shape[s.last()?], s.rank.saturating_sub(2));
            let matrices = if transpose_x {
                [[depth, 3.into()], [2.into(), depth]]
            } else {
                [[3.into(), depth], [depth, 2.into()]]
            };
            let [x, y] = [0, 1].map(|side| s.shaped(&[&s.striped(side)[..batch], &matrices[side]].concat()));
            s.b.op(Op::BatchMatMul { transpose_x, transpose_y, asymmetric_inputs: false }, &[x, y])
        });
    }
    for method in [Interpolation::Bilinear, Interpolation::Nearest] {
        for (align_corners, half_pixel_centers) in [(false, false), (true, false), (false, true)] {
            cases.one(format!("{method:?}_{align_corners}_{half_pixel_centers}"), move |s| {
                s.b.op(
                    Op::Resize { method, align_corners, half_pixel_centers },
                    &[s.image(&[3, 4, 2])?, s.b.ints(&[5, 7])?],
                )
            });
        }
    }
    // A kernel that steps in fixed point picks another pixel at some of these places.
    cases.one("nearest_by_an_odd_ratio", |s| {
        let op = Op::Resize { method: Interpolation::Nearest, align_corners: false, half_pixel_centers: false };
        s.b.op(op, &[s.image(&[2, 480, 1])?, s.b.ints(&[2, 224])?])
    });
    cases.one("rfft", |s| s.b.op(Op::Rfft2D, &[s.x(), s.b.ints(&[2, 4])?]));
}
