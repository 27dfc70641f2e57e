//! The sweep's cases whose axes or elements are chosen during a run, and what keeps random numbers random.

use xconv_capabilities::Capabilities;
use xconv_ir::op::{Distribution, Extreme, FedAxes, Random, Reduction};
use xconv_ir::{DType, Dim, Op, Tensor, Type, require};
use xconv_quant::Recipe;
use xconv_runtime::{Options, Program};

use super::cases::Cases;
use super::sample::model_of;
use crate::lower::builder::Builder;
use crate::rewrite::rewrite;

pub fn cases(cases: &mut Cases) {
    let on_last_axis = [
        ("sum", FedAxes::Reduce { kind: Reduction::Sum, keep_dims: false }),
        ("arg_max", FedAxes::ArgReduce { extreme: Extreme::Max, to: DType::I32 }),
        ("expand_dims", FedAxes::ExpandDims),
    ];
    for (name, op) in on_last_axis {
        cases.one(format!("fed_{name}"), move |s| {
            require!(s.rank == 3 && !s.sizes.contains(&0), "the ordinary operator covers the other shapes");
            s.b.op(Op::FedAxes(op), &[s.x(), s.given(Tensor::vector(vec![-1]))])
        });
    }
    cases.one("set_diagonal", |s| {
        require!(s.rank == 3, "one rank shows the types");
        let length = s.sizes[1].min(s.sizes[2]);
        let entries = s.given(s.uniform(s.dtype, &[s.sizes[0], length], 0.0, 5.0));
        s.b.op(Op::SetDiagonal, &[s.x(), entries])
    });
    cases.many("seeded_draws", |s| {
        require!(s.rank == 1 && s.dtype == DType::F32, "a draw has no type of its own to vary");
        let draw = |distribution, operands: &[_]| s.b.op(Op::Random(Random { distribution, seeds: [3, -5] }), operands);
        let shape = s.b.ints(&[2, 6])?;
        let logits = s.b.expand_dims(s.x(), &[0])?;
        Ok(vec![
            draw(Distribution::Uniform, &[shape])?,
            draw(Distribution::Normal, &[shape])?,
            draw(Distribution::Categorical { to: DType::I64 }, &[logits, s.b.int(9)?])?,
        ])
    });
}

#[test]
fn equal_draws_are_neither_folded_nor_merged() {
    let b = Builder::default();
    let uniform = Op::Random(Random { distribution: Distribution::Uniform, seeds: [0, 0] });
    let [first, second] = [(); 2].map(|()| b.op(uniform.clone(), &[b.ints(&[64]).unwrap()]).unwrap());
    let outputs = vec![b.sub(first, second).unwrap(), b.ints(&[1]).unwrap()];
    let mut model = model_of(b.finish(outputs));
    rewrite(&mut model, Capabilities::LITERT, &Recipe::new(None)).unwrap();
    assert_eq!(model.random_outputs(), [[true, false]]);

    let program = Program::new(model, Options::default()).unwrap();
    let mut sessions = [program.session().unwrap(), program.session().unwrap()];
    let [once, again, elsewhere] = [0, 0, 1].map(|session| sessions[session].run(0, &[]).unwrap().remove(0));
    assert!(once.splat().is_none() && once != again && once != elsewhere);
}

#[test]
fn a_faulty_fed_axis_fails_the_run() {
    let b = Builder::default();
    let x = b.add_input(Type::fixed(DType::F32, &[2, 2, 2]));
    let axes = b.add_input(Type::new(DType::I32, vec![Dim::Fixed(2)]));
    let sum = b.op(Op::FedAxes(FedAxes::Reduce { kind: Reduction::Sum, keep_dims: false }), &[x, axes]).unwrap();
    let model = model_of(b.finish(vec![sum]));
    let ones = Tensor::filled(DType::F32, &[2, 2, 2], 1.0).unwrap();
    let run = |axes: [i32; 2]| super::run(&model, &[ones.clone(), Tensor::vector(axes.to_vec())]);
    assert_eq!(run([0, -1]).unwrap(), [Tensor::vector(vec![4f32; 2])]);
    assert!(run([2, -1]).unwrap_err().to_string().contains("twice"));
    assert!(run([0, 3]).unwrap_err().to_string().contains("no axis 3"));
}
