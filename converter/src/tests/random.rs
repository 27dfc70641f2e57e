//! Seeded random networks, made of what the rewrites look for and of near misses.

use std::cell::RefCell;

use xconv_ir::op::{Activation, Binary, Comparison, Convolution, Padding, PoolKind, Pooling, Reduction, Unary};
use xconv_ir::{DType, Dim, Model, Op, Result, Tensor, ValueId, invalid};
use xconv_quant::Distance;

use super::sample::{Sample, Sizes, Variant};
use super::sweep::{Case, encode};
use super::{agree, run, run_file};
use crate::lower::builder::Span;
use crate::rewrite::rewrite;
use crate::target::legalize::{Integers, legalize};
use crate::{Mode, Target};

struct Network {
    sample: Sample,
    random: RefCell<fastrand::Rng>,
    values: Vec<ValueId>,
}

impl Network {
    fn below(&self, end: usize) -> usize {
        self.random.borrow_mut().usize(..end.max(1))
    }

    fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn weights(&self, shape: &[usize]) -> ValueId {
        self.sample.b.constant(self.sample.uniform(DType::F32, shape, -0.7, 0.7))
    }

    fn size(&self, x: ValueId, axis: usize) -> Result<usize> {
        self.sample.b.shape(x).get(axis).and_then(|size| size.fixed()).ok_or_else(|| invalid!("no fixed size"))
    }

    /// A number that rules watch for, or values along one axis of `x`.
    fn constant_for(&self, x: ValueId) -> Result<ValueId> {
        let (b, axis) = (&self.sample.b, self.below(self.sample.b.rank(x) + 1));
        if self.below(2) == 0 {
            return Ok(b.scalar(DType::F32, self.pick(&[0.0, 1.0, -1.0, 6.0, 3.0, 0.5, 2.0, -0.25])));
        }
        let axis = axis.min(b.rank(x).saturating_sub(1));
        Ok(self.weights(&[vec![self.size(x, axis)?], vec![1; b.rank(x) - axis - 1]].concat()))
    }

    fn elementwise(&self, x: ValueId) -> Result<ValueId> {
        use {Binary::*, Unary::*};
        let (b, kind) = (&self.sample.b, self.pick(&[Add, Add, Sub, Mul, Mul, Maximum, Minimum, SquaredDifference]));
        match self.below(9) {
            0 => b.op(self.pick(&[Relu, Relu6, ReluN1To1, Neg, Abs, Tanh, Logistic, Square]), &[x]),
            1 => b.op(kind, &[x, self.pick(&self.values)]),
            2 => b.op(kind, &[self.constant_for(x)?, x]),
            3 => b.div(x, self.pick(&[2.0, 6.0, -1.0])),
            4 => b.binary(self.pick(&[Maximum, Minimum]), x, b.mul(x, self.constant_for(x)?)?),
            5 => b.mul(x, b.div(b.op(Relu6, &[b.add(x, self.pick(&[3.0, 3.0, 2.0]))?])?, 6.0)?),
            6 => {
                let test = b.binary(self.pick(&[Comparison::Greater, Comparison::LessEqual]), x, 0.0)?;
                b.select(test, x, b.mul(x, self.constant_for(x)?)?)
            }
            _ => b.op(kind, &[x, self.constant_for(x)?]),
        }
    }

    fn layout(&self, x: ValueId) -> Result<ValueId> {
        let (b, rank) = (&self.sample.b, self.sample.b.rank(x));
        let axis = self.below(rank);
        match self.below(8) {
            0 | 1 => {
                let mut order: Vec<usize> = (0..rank).collect();
                self.random.borrow_mut().shuffle(&mut order);
                b.transpose(x, &order)
            }
            2 => b.expand_dims(x, &[axis]),
            3 => {
                let (mut shape, merged) = (b.shape(x), self.size(x, axis)? * self.size(x, axis + 1)?);
                shape.splice(axis..axis + 2, [merged.into()]);
                b.reshape(x, &shape)
            }
            4 => {
                let margin = |axis| if axis == 0 || axis + 1 == rank { [0, 0] } else { [self.below(2), self.below(2)] };
                b.pad(x, &(0..rank).map(margin).collect::<Vec<_>>(), None)
            }
            5 => b.slice_axis(x, axis, Span::range(self.below(self.size(x, axis)?), self.size(x, axis)?)),
            6 => b.concat(&[x, self.pick(&self.values)], axis),
            _ => b.broadcast_to(x, &b.shape(self.pick(&self.values))),
        }
    }

    fn reduction(&self, x: ValueId) -> Result<ValueId> {
        let (b, axes) = (&self.sample.b, [self.below(self.sample.b.rank(x))]);
        let over = |kind, x| b.reduce(kind, x, &axes, true);
        match self.below(5) {
            0 => {
                let powers = b.op(Unary::Exp, &[b.sub(x, over(Reduction::Max, x)?)?])?;
                b.div(powers, over(Reduction::Sum, powers)?)
            }
            1 => {
                let centred = b.sub(x, over(Reduction::Mean, x)?)?;
                let spread =
                    b.add(over(self.pick(&[Reduction::Mean, Reduction::Sum]), b.mul(centred, centred)?)?, 0.1)?;
                b.mul(centred, b.op(Unary::Rsqrt, &[spread])?)
            }
            2 => b.div(over(Reduction::Sum, x)?, (self.size(x, axes[0])? + self.below(2)) as f64),
            _ => b.reduce(self.pick(&[Reduction::Sum, Reduction::Mean, Reduction::Max]), x, &axes, self.below(2) == 0),
        }
    }

    fn layer(&self, x: ValueId) -> Result<ValueId> {
        let (b, units, side) = (&self.sample.b, 1 + self.below(5), 1 + self.below(3));
        let depth = self.size(x, b.rank(x).wrapping_sub(1))?;
        let (padding, strides) = (self.pick(&[Padding::Same, Padding::Valid]), [1 + self.below(2); 2]);
        let activation = Activation::None;
        let conv = Convolution { padding, strides, dilations: [1; 2], activation };
        match self.below(5) {
            0 => b.op(Op::Conv2D(conv), &[x, self.weights(&[units, side, side, depth]), self.weights(&[units])]),
            1 => b.op(Op::DepthwiseConv2D(conv), &[x, self.weights(&[1, side, side, depth]), self.weights(&[depth])]),
            2 => {
                let kind = self.pick(&[PoolKind::Max, PoolKind::Average]);
                b.op(Op::Pool2D(Pooling { kind, padding, window: [side; 2], strides, activation }), &[x])
            }
            3 => b.op(Op::BatchMatMul { transpose_x: false, transpose_y: true, asymmetric_inputs: false }, &[x, x]),
            _ => {
                let dense = Op::FullyConnected { activation, keep_dims: self.below(2) == 0, asymmetric_inputs: false };
                b.op(dense, &[x, self.weights(&[units, depth])])
            }
        }
    }
}

fn network(seed: u64) -> (Model, Vec<Tensor>) {
    let sizes = if seed.is_multiple_of(3) { Sizes::Open } else { Sizes::Fixed };
    let sample = Sample::new(Variant { dtype: DType::F32, rank: 3, sizes });
    let image = sample.image(&[6, 6, 3]).unwrap();
    let mut net = Network { sample, random: fastrand::Rng::with_seed(seed).into(), values: vec![image] };
    while net.values.len() < 14 {
        let x = if net.below(6) == 0 { net.pick(&net.values) } else { net.values[net.values.len() - 1] };
        let step = net.pick(&[
            Network::elementwise,
            Network::elementwise,
            Network::elementwise,
            Network::layout,
            Network::layout,
            Network::layer,
            Network::layer,
            Network::reduction,
        ]);
        let is_modest = |&y: &ValueId| {
            let shape = net.sample.b.shape(y);
            let open = shape.iter().filter(|size| size.fixed().is_none()).count();
            let count = shape.iter().filter_map(|size| size.fixed()).product::<usize>();
            (1..6).contains(&shape.len()) && open < 2 && (1..2000).contains(&count) && !shape.contains(&Dim::Fixed(0))
        };
        net.values.extend(step(&net, x).ok().filter(is_modest));
    }
    let outputs = vec![net.values[net.values.len() - 1], net.pick(&net.values)];
    net.sample.finish(outputs)
}

/// The networks that run, rewritten and legalized, each held to the results that it had before.
pub fn converted(seeds: std::ops::Range<u64>, target: Option<Target>) -> Vec<Case> {
    let capabilities = Target::capabilities(target);
    let convert = |seed| {
        let (source, inputs) = network(seed);
        let expected = run(&source, &inputs).ok().filter(|outputs| !outputs.iter().any(Tensor::is_empty))?;
        let mut model = source.clone();
        rewrite(&mut model, capabilities, &Default::default())
            .unwrap_or_else(|error| panic!("seed {seed}: {error}\n{source}"));
        legalize(&mut model, capabilities, Integers::Required)
            .unwrap_or_else(|error| panic!("seed {seed}: {error}\n{source}"));
        let found = run_file(&encode(model.clone(), None).unwrap(), &inputs).unwrap();
        assert!(agree(&found, &expected, 1e-3), "seed {seed}:\n{source}\nbecame\n{model}");
        Some(Case { name: format!("random network {seed}"), model, inputs, is_real: true })
    };
    seeds.filter_map(convert).collect()
}

#[test]
fn rewriting_keeps_results() {
    assert!(converted(0..1500, None).len() > 1300);
}

#[test]
fn quantizing_stays_close() {
    let cases = converted(0..200, None);
    for (mode, least) in [(Mode::Int8, 15.0), (Mode::Int16x8, 25.0)] {
        let is_far = |case: &&Case| {
            let found =
                run_file(&encode(case.quantized((mode, Default::default()), None), None).unwrap(), &case.inputs)
                    .unwrap();
            let expected = run(&case.model, &case.inputs).unwrap();
            found.iter().zip(&expected).any(|(found, expected)| Distance::between(found, expected).sqnr() < least)
        };
        // Some networks subtract nearly equal values, which no quantization survives.
        let far: Vec<&str> = cases.iter().filter(is_far).map(|case| case.name.as_str()).collect();
        assert!(far.len() * 20 < cases.len(), "{mode}: {far:?}");
    }
}
