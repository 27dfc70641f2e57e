//! A quotient stays whole on its way to a floor, whatever lies between.

use xconv_ir::op::{Activation, Binary, Convolution, Interpolation, Padding, Reduction, Unary};
use xconv_ir::{DType, Op, Result, Tensor, Type, ValueId};

use super::run;
use super::sample::model_of;
use crate::lower::builder::Builder;
use crate::rewrite::rewrite;

type Move = fn(&Builder, ValueId) -> Result<ValueId>;

const NEAREST: Op = Op::Resize { method: Interpolation::Nearest, align_corners: false, half_pixel_centers: true };
const POINTWISE: Convolution<2> =
    Convolution { padding: Padding::Valid, strides: [1, 1], dilations: [1, 1], activation: Activation::None };

const MOVES: &[(&str, Move)] = &[
    ("depth to space", |b, x| b.op(Op::DepthToSpace { block: 2 }, &[x])),
    ("space to depth", |b, x| b.op(Op::SpaceToDepth { block: 2 }, &[x])),
    ("nearest resize", |b, x| b.op(NEAREST, &[x, b.ints(&[3, 5])?])),
    ("repeat", |b, x| b.op(Op::Gather { axis: 1, batch_dims: 0 }, &[x, b.ints(&[0, 0, 1, 1])?])),
    ("reversed sequence", |b, x| b.op(Op::ReverseSequence { sequence_axis: 1, batch_axis: 0 }, &[x, b.ints(&[2])?])),
    ("space to batch", |b, x| {
        b.op(Op::SpaceToBatch, &[x, b.ints(&[2, 2])?, b.constant(Tensor::new(&[2, 2], vec![0; 4]))])
    }),
    ("sum", |b, x| b.reduce(Reduction::Sum, x, &[0, 1], false)),
    ("a filter that picks", |b, x| {
        let filter = b.constant(Tensor::new(&[1, 1, 1, 4], vec![0.0f32, 1.0, 0.0, 0.0]));
        b.op(Op::Conv2D(POINTWISE), &[x, filter, b.constant(Tensor::vector(vec![0.0f32]))])
    }),
];

#[test]
fn no_move_hides_a_floor_from_the_rewrites() {
    let shape = [1, 2, 2, 4];
    // In float32, 41 times the reciprocal of 41 is under one.
    let inputs = [Tensor::filled(DType::F32, &shape, 41.0).unwrap()];
    for (name, moved) in MOVES {
        let b = Builder::default();
        let quotient = b.binary(Binary::Div, b.add_input(Type::fixed(DType::F32, &shape)), 41.0).unwrap();
        let floor = b.op(Unary::Floor, &[moved(&b, quotient).unwrap()]).unwrap();
        let mut model = model_of(b.finish(vec![floor]));
        let expected = run(&model, &inputs).unwrap();
        assert!(expected[0].splat() >= Some(1.0), "{name}");
        rewrite(&mut model, Default::default(), &Default::default()).unwrap();
        assert_eq!(run(&model, &inputs).unwrap(), expected, "{name}");
    }
}
