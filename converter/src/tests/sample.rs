//! One small model and seeded inputs for it.

use std::cell::{Cell, RefCell};

use xconv_ir::{Complex, DType, Dim, Graph, Model, Result, Signature, Tensor, Type, ValueId, invalid};

use crate::lower::builder::Builder;

/// The element type and shape that a case is tried with.
#[derive(Debug, Clone, Copy)]
pub struct Variant {
    pub dtype: DType,
    pub rank: usize,
    pub sizes: Sizes,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Sizes {
    Fixed,
    Open,
    FirstEmpty,
    LastEmpty,
}

pub struct Sample {
    pub b: Builder,
    pub dtype: DType,
    pub rank: usize,
    pub shape: Vec<Dim>,
    /// The sizes of `shape` in the run.
    pub sizes: Vec<usize>,
    inputs: RefCell<Vec<Tensor>>,
    seed: Cell<u64>,
}

impl Sample {
    pub fn new(variant: Variant) -> Self {
        let Variant { dtype, rank, .. } = variant;
        let mut sizes = [2, 4, 6, 2, 3, 2, 2, 2, 2][..rank].to_vec();
        match variant.sizes {
            Sizes::FirstEmpty => sizes[0] = 0,
            Sizes::LastEmpty => sizes[rank - 1] = 0,
            _ => {}
        }
        let shape =
            sizes.iter().map(|&size| if variant.sizes == Sizes::Open { Dim::open() } else { size.into() }).collect();
        Self { b: Builder::default(), dtype, rank, shape, sizes, inputs: RefCell::default(), seed: Cell::new(1) }
    }

    fn random(&self) -> u64 {
        self.seed.set(self.seed.get().wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407));
        self.seed.get() ^ self.seed.get() >> 32
    }

    fn concrete(&self, shape: &[Dim]) -> Vec<usize> {
        let open = |dim| self.shape.iter().position(|&own| own == dim).map(|axis| self.sizes[axis]);
        shape.iter().map(|&dim| dim.fixed().or_else(|| open(dim)).unwrap()).collect()
    }

    /// Values from `low` up to `high`. Integers never reach `high`.
    pub fn uniform(&self, dtype: DType, shape: &[usize], low: f64, high: f64) -> Tensor {
        let draw = || low + (high - low) * ((self.random() % 4096) as f64 + 0.25) / 4096.0;
        let count = shape.iter().product();
        match dtype {
            DType::C64 => {
                Tensor::new(shape, (0..count).map(|_| Complex { re: draw() as f32, im: draw() as f32 }).collect())
            }
            _ if dtype.is_float() => Tensor::new(shape, (0..count).map(|_| draw()).collect()).cast(dtype),
            _ => Tensor::new(shape, (0..count).map(|_| draw().floor() as i64).collect()).cast(dtype),
        }
    }

    fn feed(&self, shape: &[Dim], data: Tensor) -> ValueId {
        let value = self.b.add_input(Type::new(data.dtype(), shape.to_vec()));
        self.inputs.borrow_mut().push(data);
        value
    }

    /// An input that the model cannot fold.
    pub fn given(&self, data: Tensor) -> ValueId {
        self.feed(&data.ty().shape, data)
    }

    pub fn within(&self, dtype: DType, shape: &[Dim], low: f64, high: f64) -> ValueId {
        self.feed(shape, self.uniform(dtype, &self.concrete(shape), low, high))
    }

    /// Integers are of every magnitude, so that sums wrap. They are odd, so that they can divide.
    pub fn shaped(&self, shape: &[Dim]) -> ValueId {
        let sizes = self.concrete(shape);
        let bits = 8 * self.dtype.size() as u64;
        let draw = |_| (self.random().cast_signed() >> (64 - bits + self.random() % 3 * (bits / 2 - 2))) | 1;
        match self.dtype {
            DType::Bool => self.within(self.dtype, shape, 0.0, 2.0),
            dtype if dtype.is_integer() => {
                self.feed(shape, Tensor::new(&sizes, (0..sizes.iter().product()).map(draw).collect()).cast(dtype))
            }
            dtype => self.within(dtype, shape, -3.0, 3.0),
        }
    }

    pub fn x(&self) -> ValueId {
        self.shaped(&self.shape)
    }

    pub fn positive(&self, shape: &[Dim]) -> ValueId {
        self.within(self.dtype, shape, 1.0, 4.0)
    }

    pub fn weights(&self, shape: &[usize]) -> ValueId {
        self.b.constant(self.uniform(self.dtype, shape, -2.0, 3.0))
    }

    /// The shape with every other size 1, which no merging of axes can shorten.
    pub fn striped(&self, parity: usize) -> Vec<Dim> {
        self.shape.iter().enumerate().map(|(axis, &dim)| if axis % 2 == parity { dim } else { 1.into() }).collect()
    }

    pub fn last(&self) -> Result<usize> {
        self.rank.checked_sub(1).ok_or_else(|| invalid!("a scalar has no axis"))
    }

    /// An image of the variant's batch size, or a volume.
    pub fn image(&self, sizes: &[usize]) -> Result<ValueId> {
        xconv_ir::require!(self.rank == 3, "images have a rank of their own");
        Ok(self.shaped(&[self.shape[0]].into_iter().chain(sizes.iter().map(|&size| size.into())).collect::<Vec<_>>()))
    }

    pub fn finish(self, outputs: Vec<ValueId>) -> (Model, Vec<Tensor>) {
        (model_of(self.b.finish(outputs)), self.inputs.into_inner())
    }
}

pub fn model_of(graph: Graph) -> Model {
    let names = |stem: &str, ids: &[ValueId]| (0..ids.len()).map(|index| format!("{stem}{index}")).collect();
    let (input_names, output_names) = (names("x", &graph.inputs), names("y", &graph.outputs));
    let signature = Signature { key: "serving_default".into(), input_names, output_names, graph };
    Model { signatures: vec![signature], variables: Vec::new() }
}
