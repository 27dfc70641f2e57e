//! Ranges of real values, and the integer formats that cover them.

use rayon::prelude::*;
use xconv_ir::op::Grid;
use xconv_ir::{DType, Element, Quantization, Tensor, Type};

/// The scale of a tensor that was always zero: fine enough never to coarsen a neighbour.
const ZERO_RANGE_SCALE: f32 = 1e-6;
/// Elements in one parallel task.
pub(crate) const TASK_ELEMENTS: usize = 1 << 15;

/// An interval of real values. Either end may be infinite.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Range {
    pub low: f32,
    pub high: f32,
}

impl Range {
    pub const ALL: Self = Self::new(f32::NEG_INFINITY, f32::INFINITY);
    pub const EMPTY: Self = Self::new(f32::INFINITY, f32::NEG_INFINITY);

    pub const fn new(low: f32, high: f32) -> Self {
        Self { low, high }
    }

    /// The extremes of `values`, or [`Self::ALL`] if one is NaN.
    pub fn of(values: &[f32]) -> Self {
        const LANES: usize = 16;
        let part = |values: &[f32]| {
            let (mut low, mut high, mut ordered) = ([f32::INFINITY; LANES], [f32::NEG_INFINITY; LANES], true);
            for chunk in values.chunks(LANES) {
                for ((low, high), &x) in low.iter_mut().zip(&mut high).zip(chunk) {
                    (*low, *high) = (lesser(x, *low), greater(x, *high));
                    ordered &= !x.is_nan();
                }
            }
            let lanes = low.into_iter().zip(high).map(|(low, high)| Self::new(low, high));
            if ordered { lanes.fold(Self::EMPTY, Self::hull) } else { Self::ALL }
        };
        if values.len() <= TASK_ELEMENTS {
            return part(values);
        }
        values.par_chunks(TASK_ELEMENTS).map(part).reduce(|| Self::EMPTY, Self::hull)
    }

    #[must_use]
    pub fn hull(self, other: Self) -> Self {
        Self::new(self.low.min(other.low), self.high.max(other.high))
    }

    /// What remains of the range when its values are clamped to `bounds`.
    #[must_use]
    pub fn clamped(self, bounds: Self) -> Self {
        if self.is_empty() || bounds.is_empty() {
            return self;
        }
        Self::new(self.low.clamp(bounds.low, bounds.high), self.high.clamp(bounds.low, bounds.high))
    }

    #[must_use]
    pub fn times(self, factor: f32) -> Self {
        let (a, b) = (self.low * factor, self.high * factor);
        Self::new(a.min(b), a.max(b))
    }

    /// Every format holds zero exactly, so this is the range that a format must cover.
    #[must_use]
    pub fn with_zero(self) -> Self {
        self.hull(Self::new(0.0, 0.0))
    }

    /// The range whose int8 format has zero at level 0 and this magnitude at 127.
    #[must_use]
    pub fn symmetric(self) -> Self {
        Self::new(-self.magnitude() * 128.0 / 127.0, self.magnitude())
    }

    /// The range, stretched about zero if it spans less than `span`.
    #[must_use]
    pub fn at_least(self, span: f32) -> Self {
        match self.span() {
            own if own >= span => self,
            0.0 => Self::new(0.0, span),
            own => self.times(span / own),
        }
    }

    pub fn span(self) -> f32 {
        self.with_zero().high - self.with_zero().low
    }

    pub fn magnitude(self) -> f32 {
        self.with_zero().high.max(-self.with_zero().low)
    }

    pub fn is_empty(self) -> bool {
        self.low > self.high
    }

    pub fn is_finite(self) -> bool {
        self.span().is_finite()
    }

    pub fn covers(self, other: Self) -> bool {
        self.low <= other.low && other.high <= self.high
    }
}

impl From<(f32, f32)> for Range {
    fn from((low, high): (f32, f32)) -> Self {
        Self::new(low, high)
    }
}

/// Unlike `f32::min`, this is one vector instruction.
#[inline]
pub(crate) fn lesser(a: f32, b: f32) -> f32 {
    if a < b { a } else { b }
}

#[inline]
pub(crate) fn greater(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

/// The nearest whole number to an `x` under 2^22, with halves to even. Unlike `f32::round`, it vectorizes everywhere.
#[inline]
pub(crate) fn nearest(x: f32) -> f32 {
    const NO_FRACTION: f32 = 12_582_912.0;
    (x + NO_FRACTION) - NO_FRACTION
}

/// How an operator stores its real operands and results.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Precision {
    Int8,
    Int16,
    /// As in the float graph. Operators on integers and booleans have it too.
    Float,
}

impl Precision {
    pub fn storage(self) -> Option<DType> {
        match self {
            Self::Int8 => Some(DType::I8),
            Self::Int16 => Some(DType::I16),
            Self::Float => None,
        }
    }
}

/// One scale and zero point for a tensor of `I8`, `U8` or `I16`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Format {
    pub dtype: DType,
    pub scale: f32,
    pub zero_point: i32,
}

impl Format {
    /// The finest format for a finite range. int16 is symmetric.
    pub fn covering(range: Range, dtype: DType) -> Self {
        let range = range.with_zero();
        let (lowest, highest) = levels(dtype);
        let finest = match dtype {
            DType::I16 => f64::from(range.magnitude()) / f64::from(highest),
            _ => (f64::from(range.high) - f64::from(range.low)) / f64::from(highest - lowest),
        };
        let finest = if (finest as f32).is_normal() { finest } else { ZERO_RANGE_SCALE.into() };

        let zero_point = (f64::from(lowest) - f64::from(range.low) / finest).round() as i32;
        let zero_point = if dtype == DType::I16 { 0 } else { zero_point.clamp(lowest, highest) };
        Self { dtype, scale: finest as f32, zero_point }
    }

    /// The format that holds a per-tensor grid, and whether it holds every level of it.
    pub fn of_grid(grid: &Grid) -> (Self, bool) {
        let scale = grid.quantization.scales[0];
        let zero_point = grid.quantization.zero_points[0];
        let below = (zero_point - i64::from(grid.lowest)).max(0);
        let above = (i64::from(grid.highest) - zero_point).max(0);
        let exact = if below + above <= 255 {
            // A short grid starts at the lowest level, so that saturation gives one of its two clamps.
            let stays = below + above == 254 && grid.lowest == -127 && grid.highest == 127;
            Some((DType::I8, if stays { zero_point } else { below - 128 }))
        } else {
            (below <= 32768 && above <= 32768).then_some((DType::I16, 0))
        };
        match exact.filter(|_| scale.is_normal()) {
            Some((dtype, zero_point)) => (Self { dtype, scale, zero_point: zero_point as i32 }, true),
            None => (Self::covering(grid_range(grid, 0), DType::I16), false),
        }
    }

    /// The format of a quantized activation.
    pub fn of_type(ty: &Type) -> Option<Self> {
        let quantization = ty.quantization.as_ref().filter(|own| !own.is_per_axis() && ty.dtype.size() <= 2)?;
        Some(Self { dtype: ty.dtype, scale: quantization.scales[0], zero_point: quantization.zero_points[0] as i32 })
    }

    /// The least value that a kernel may round `x` to.
    pub fn round_down(self, x: f32) -> f32 {
        let range = self.range();
        if x.is_nan() { range.low } else { ((x / self.scale).floor() * self.scale).clamp(range.low, range.high) }
    }

    /// The same real values in another type: exactly, unless that type is narrower.
    #[must_use]
    pub fn stored_as(self, dtype: DType) -> Self {
        match (self.dtype, dtype) {
            _ if self.dtype == dtype => self,
            (DType::I16, _) => Self::covering(self.range(), dtype),
            (_, DType::I16) => Self { dtype, scale: self.scale / 128.0, zero_point: 0 },
            _ => Self { dtype, zero_point: self.zero_point - levels(self.dtype).0 + levels(dtype).0, ..self },
        }
    }

    pub fn precision(self) -> Precision {
        if self.dtype == DType::I16 { Precision::Int16 } else { Precision::Int8 }
    }

    pub fn range(self) -> Range {
        let (lowest, highest) = levels(self.dtype);
        Range::new((lowest - self.zero_point) as f32, (highest - self.zero_point) as f32).times(self.scale)
    }

    /// Whether `range` passes the format's own by no more than a level.
    pub fn holds(self, range: Range) -> bool {
        let own = self.range();
        let slack = 1.01 * self.scale;
        Range::new(own.low - slack, own.high + slack).covers(range)
    }

    pub fn quantization(self) -> Quantization {
        Quantization::per_tensor(self.scale, self.zero_point.into())
    }

    /// `like`, stored in this format.
    pub fn ty(self, like: &Type) -> Type {
        Type { dtype: self.dtype, shape: like.shape.clone(), quantization: Some(self.quantization()) }
    }

    pub fn quantize(self, shape: &[usize], values: &[f32]) -> Tensor {
        match self.dtype {
            DType::I16 => self.levels_of(shape, values, |level| level as i16),
            DType::U8 => self.levels_of(shape, values, |level| level as u8),
            _ => self.levels_of(shape, values, |level| level as i8),
        }
    }

    fn levels_of<T: Element>(self, shape: &[usize], values: &[f32], narrow: impl Fn(i32) -> T + Sync) -> Tensor {
        let (lowest, highest) = levels(self.dtype);
        let [low, high] = [lowest, highest].map(|level| (level - self.zero_point) as f32);
        let mut stored = vec![T::default(); values.len()];
        stored.par_chunks_mut(TASK_ELEMENTS).zip(values.par_chunks(TASK_ELEMENTS)).for_each(|(stored, values)| {
            for (stored, &x) in stored.iter_mut().zip(values) {
                *stored = narrow(nearest(lesser(greater(x / self.scale, low), high)) as i32 + self.zero_point);
            }
        });
        Tensor::new(shape, stored)
    }
}

fn levels(dtype: DType) -> (i32, i32) {
    match dtype {
        DType::I16 => (i16::MIN.into(), i16::MAX.into()),
        DType::U8 => (u8::MIN.into(), u8::MAX.into()),
        _ => (i8::MIN.into(), i8::MAX.into()),
    }
}

/// The real values of one channel of a grid.
pub(crate) fn grid_range(grid: &Grid, channel: usize) -> Range {
    let zero_point = grid.quantization.zero_points[channel];
    let [low, high] = [grid.lowest, grid.highest].map(|level| (i64::from(level) - zero_point) as f32);
    Range::new(low, high).times(grid.quantization.scales[channel])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_format_covers_its_range_and_holds_zero_exactly() {
        let format = Format::covering(Range::new(-1.0, 4.1), DType::I8);
        assert_eq!((format.scale, format.zero_point), (0.02, -78));
        assert_eq!(format.quantize(&[4], &[-9.0, 0.0, 0.031, 9.0]), Tensor::vector(vec![-128i8, -78, -76, 127]));
        assert_eq!(Format::covering(Range::new(2.0, 3.0), DType::I8).range().low, 0.0);
        assert_eq!(Format::covering(Range::new(-1.0, 4.0), DType::I16).zero_point, 0);
    }

    #[test]
    fn uint8_holds_the_same_values_as_int8() {
        let format = Format::covering(Range::new(-1.0, 4.1), DType::I8);
        assert_eq!(format.stored_as(DType::U8).range(), format.range());
        assert_eq!(format.stored_as(DType::U8).zero_point, 50);
    }

    #[test]
    fn a_short_grid_starts_at_the_lowest_level() {
        let grid = Grid { quantization: Quantization::per_tensor(0.5, 0), lowest: -8, highest: 7 };
        let (format, is_exact) = Format::of_grid(&grid);
        assert!(is_exact && format.scale == 0.5 && format.range().low == -4.0);
    }

    #[test]
    fn nan_spoils_a_range() {
        assert_eq!(Range::of(&[1.0, -2.0]), Range::new(-2.0, 1.0));
        assert!(!Range::of(&[1.0, f32::NAN]).is_finite());
    }
}
