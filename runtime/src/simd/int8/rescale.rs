//! The ways to multiply sums by a real factor and round them.

use crate::reference::quantized::Multiplier;
use crate::simd::vector::{Simd, build};

/// A factor for each lane.
pub(super) trait Rescale<S: Simd>: Copy + Send + Sync + 'static {
    fn new(factor: &dyn Fn(usize) -> f64) -> Self;
    fn apply(&self, s: S, sums: S::Vector) -> S::Vector;
}

/// Names a [`Rescale`].
#[derive(Debug, Clone, Copy)]
pub(super) enum Method {
    Fixed,
    Rectified,
    Float,
    Double,
}

/// Whether `bias` and any `terms` products of bytes still fit a lane once they are rescaled.
pub(super) fn fits(terms: usize, bias: i32, factor: f64) -> bool {
    let largest = (terms as f64 * 255.0 * 255.0 + f64::from(bias).abs()).min(2f64.powi(31));
    factor >= 0.0 && largest * factor < 2f64.powi(30)
}

/// Past 31 bits nothing is left, which a multiplier of zero says as well.
fn shiftable(multiplier: Multiplier) -> Multiplier {
    if multiplier.shift >= -31 { multiplier } else { Multiplier::new(0.0) }
}

/// A [`Multiplier`] in each lane.
#[derive(Clone, Copy)]
pub(super) struct Fixed<S: Simd> {
    left: S::Vector,
    multiplier: S::Vector,
    right: S::Vector,
    half: S::Vector,
}

impl<S: Simd> Fixed<S> {
    /// The same multiplier in every lane.
    pub fn uniform(multiplier: Multiplier) -> Self {
        Self::of(&|_| multiplier)
    }

    fn of(each: &dyn Fn(usize) -> Multiplier) -> Self {
        let each = |lane| shiftable(each(lane));
        let right = |lane| -each(lane).shift.min(0);
        Self {
            left: build(&|lane| each(lane).shift.max(0) % 32),
            multiplier: build(&|lane| each(lane).multiplier),
            right: build(&right),
            half: build(&|lane| 1u32 << right(lane) >> 1),
        }
    }

    /// For factors under one, on values that gain `bits` first.
    pub fn after_shift(self, bits: i32) -> Self {
        Self { left: build(&|_| bits), ..self }
    }
}

impl<S: Simd> Rescale<S> for Fixed<S> {
    fn new(factor: &dyn Fn(usize) -> f64) -> Self {
        let multipliers: Vec<Multiplier> = (0..S::LANES).map(|lane| Multiplier::new(factor(lane))).collect();
        Self::of(&|lane| multipliers[lane])
    }

    #[inline(always)]
    fn apply(&self, s: S, sums: S::Vector) -> S::Vector {
        s.shift_right_rounding(s.mul_high(s.shift_left(sums, self.left), self.multiplier), self.right, self.half)
    }
}

/// [`Fixed`] in half the instructions, for a layer that clamps its negative results away. How those round is then
/// of no account, so the second rounding is a sum and a shift.
#[derive(Clone, Copy)]
pub(super) struct Rectified<S: Simd> {
    multiplier: S::Vector,
    right: S::Vector,
    half: S::Vector,
}

impl<S: Simd> Rescale<S> for Rectified<S> {
    fn new(factor: &dyn Fn(usize) -> f64) -> Self {
        let multipliers: Vec<Multiplier> = (0..S::LANES).map(|lane| shiftable(Multiplier::new(factor(lane)))).collect();
        // `mul_upper` shifts by one bit. A factor under 1/4 has at least one more to go, unless it is zero.
        let right = |lane: usize| (-multipliers[lane].shift - 1).max(1);
        Self {
            multiplier: build(&|lane| multipliers[lane].multiplier),
            right: build(&right),
            half: build(&|lane| 1 << (right(lane) - 1)),
        }
    }

    #[inline(always)]
    fn apply(&self, s: S, sums: S::Vector) -> S::Vector {
        s.shift_right(s.add(s.mul_upper(sums, self.multiplier), self.half), self.right)
    }
}

/// [The fast rounding](Simd::scaled).
#[derive(Clone, Copy)]
pub(super) struct Float<S: Simd>(S::Floats);

impl<S: Simd> Rescale<S> for Float<S> {
    fn new(factor: &dyn Fn(usize) -> f64) -> Self {
        Self(build(&|lane| factor(lane) as f32))
    }

    #[inline(always)]
    fn apply(&self, s: S, sums: S::Vector) -> S::Vector {
        s.scaled(sums, self.0)
    }
}

/// The reference rounding of dense layers: one product in f64, with halves away from zero.
#[derive(Clone, Copy)]
pub(super) struct Double<S: Simd>(S::Doubles);

impl<S: Simd> Rescale<S> for Double<S> {
    fn new(factor: &dyn Fn(usize) -> f64) -> Self {
        Self(build(factor))
    }

    #[inline(always)]
    fn apply(&self, s: S, sums: S::Vector) -> S::Vector {
        s.mul_doubles(sums, self.0)
    }
}
