//! Random numbers. With the same seeds they are LiteRT's, and in a first run TensorFlow's too.

use std::collections::HashMap;
use std::f32::consts::TAU;
use std::hash::{BuildHasher, RandomState};

use xconv_ir::op::{Distribution, Random};
use xconv_ir::shape::{Operand, infer};
use xconv_ir::{Location, Op, Result, Tensor, invalid};

/// The factors of a round of Philox, and what each round adds to the key.
pub const PHILOX_FACTORS: [u32; 2] = [0xD251_1F53, 0xCD9E_8D57];
pub const PHILOX_KEY_STEPS: [u32; 2] = [0x9E37_79B9, 0xBB67_AE85];
pub const PHILOX_ROUNDS: usize = 10;

/// The Philox 4x32 generator of Salmon, Moraes, Dror and Shaw: four words for each value of a counter.
#[derive(Clone)]
struct Philox {
    key: [u32; 2],
    counter: u128,
}

impl Philox {
    fn new([first, second]: [u64; 2]) -> Self {
        Self { key: [first as u32, (first >> 32) as u32], counter: u128::from(second) << 64 }
    }

    fn block(&mut self) -> [u32; 4] {
        let mut words = [0, 32, 64, 96].map(|shift| (self.counter >> shift) as u32);
        let mut key = self.key;
        for _ in 0..PHILOX_ROUNDS {
            let [first, second] = [0, 1].map(|pair| u64::from(words[2 * pair]) * u64::from(PHILOX_FACTORS[pair]));
            let high = |product: u64| (product >> 32) as u32;
            words = [high(second) ^ words[1] ^ key[0], second as u32, high(first) ^ words[3] ^ key[1], first as u32];
            key = [0, 1].map(|half| key[half].wrapping_add(PHILOX_KEY_STEPS[half]));
        }
        self.counter = self.counter.wrapping_add(1);
        words
    }

    fn pairs(&mut self) -> impl Iterator<Item = [u32; 2]> {
        std::iter::repeat_with(|| self.block()).flat_map(|[a, b, c, d]| [[a, b], [c, d]])
    }
}

/// The generators of one session, each of which goes on from run to run.
pub(crate) struct Streams {
    generators: HashMap<(Location, Random), Philox>,
    /// Stands in for the seeds of the operators that have none.
    entropy: u64,
}

impl Streams {
    /// Streams that `repeat` give the same numbers in every session, so that calibration gives the same file.
    pub fn new(repeat: bool) -> Self {
        Self { generators: HashMap::new(), entropy: if repeat { 0 } else { RandomState::new().hash_one(0) } }
    }

    pub fn draw(&mut self, random: Random, location: &Location, values: &[Tensor]) -> Result<Tensor> {
        let types: Vec<_> = values.iter().map(Tensor::ty).collect();
        let operand = |(ty, value)| Operand { ty, constant: Some(value), partial: None };
        let operands: Vec<_> = types.iter().zip(values).map(operand).collect();
        let ty = infer(&Op::Random(random), &operands, &[])?.remove(0);
        let shape = ty.fixed_shape().ok_or_else(|| invalid!("the size of a {ty} result is not known"))?;
        let count = Tensor::allowed_len(ty.dtype, &shape)?;

        let own_seeds = [self.entropy, self.generators.len() as u64];
        let seeds =
            if random.is_seeded() { random.seeds.map(|seed| i64::from(seed).cast_unsigned()) } else { own_seeds };
        let generator = self.generators.entry((location.clone(), random)).or_insert_with(|| Philox::new(seeds));
        Ok(match random.distribution {
            Distribution::Uniform => Tensor::new(&shape, generator.pairs().flatten().map(unit).take(count).collect()),
            Distribution::Normal => Tensor::new(&shape, generator.pairs().flat_map(normal).take(count).collect()),
            Distribution::Categorical { to } => {
                let classes = categorical(generator, values[0].values()?, values[0].shape()[1], shape[1]);
                Tensor::new(&shape, classes).cast(to)
            }
        })
    }
}

/// The low 23 bits as a fraction.
fn unit(word: u32) -> f32 {
    (word % (1 << 23)) as f32 / (1 << 23) as f32
}

/// Box and Muller's transform.
fn normal([first, second]: [u32; 2]) -> [f32; 2] {
    let radius = (-2.0 * unit(first).max(1e-7).ln()).sqrt();
    let (sine, cosine) = (TAU * unit(second)).sin_cos();
    [sine * radius, cosine * radius]
}

/// `count` draws for each row of logits. A class whose logit is not finite is never drawn.
fn categorical(generator: &mut Philox, logits: &[f32], classes: usize, count: usize) -> Vec<i64> {
    let rows = logits.chunks_exact(classes);
    // LiteRT sets aside far more of the stream than a run uses.
    let mut reserved = generator.clone();
    let blocks = rows.len() as u128 * count.next_multiple_of(4) as u128 * 512;
    generator.counter = generator.counter.wrapping_add(blocks);

    let fraction = |[high, low]: [u32; 2]| (u64::from(high % (1 << 20)) << 32 | u64::from(low)) as f64 / 2f64.powi(52);
    let mut fractions = reserved.pairs().map(fraction);
    let mut drawn = Vec::with_capacity(rows.len() * count);
    for row in rows {
        let top = row.iter().copied().filter(|logit| logit.is_finite()).fold(f32::MIN, f32::max);
        let mut total = 0.0;
        let running_total = |&logit: &f32| {
            total += if logit.is_finite() { (f64::from(logit) - f64::from(top)).exp() } else { 0.0 };
            total
        };
        let totals: Vec<f64> = row.iter().map(running_total).collect();
        let class = |fraction: f64| totals.partition_point(|&so_far| so_far <= fraction * total) as i64;
        drawn.extend(fractions.by_ref().take(count).map(class));
    }
    drawn
}
