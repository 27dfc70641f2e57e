//! The type of a value: element type, shape and quantization.

use std::fmt;

use crate::{DType, Dim};

/// The rank is always known; sizes may be open.
#[derive(Debug, Clone, PartialEq)]
pub struct Type {
    pub dtype: DType,
    pub shape: Vec<Dim>,
    pub quantization: Option<Quantization>,
}

/// `real = scale * (stored - zero_point)`, with one pair for the tensor or one for each index of `axis`.
#[derive(Debug, Clone, PartialEq)]
pub struct Quantization {
    pub scales: Vec<f32>,
    pub zero_points: Vec<i64>,
    pub axis: usize,
}

impl Quantization {
    pub fn per_tensor(scale: f32, zero_point: i64) -> Self {
        Self { scales: vec![scale], zero_points: vec![zero_point], axis: 0 }
    }

    pub fn is_per_axis(&self) -> bool {
        self.scales.len() > 1
    }
}

impl Type {
    pub fn new(dtype: DType, shape: Vec<Dim>) -> Self {
        Self { dtype, shape, quantization: None }
    }

    pub fn fixed(dtype: DType, shape: &[usize]) -> Self {
        Self::new(dtype, shape.iter().copied().map(Dim::Fixed).collect())
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The sizes, unless one is open.
    pub fn fixed_shape(&self) -> Option<Vec<usize>> {
        self.shape.iter().map(|dim| dim.fixed()).collect()
    }

    pub fn element_count(&self) -> Option<usize> {
        Dim::product(&self.shape).fixed()
    }

    pub fn byte_size(&self) -> Option<usize> {
        self.element_count().map(|count| count.saturating_mul(self.dtype.size()))
    }

    /// Whether some run could give the two the same element type and shape.
    pub fn may_equal(&self, other: &Self) -> bool {
        self.dtype == other.dtype
            && self.rank() == other.rank()
            && self.shape.iter().zip(&other.shape).all(|(a, &b)| a.may_equal(b))
    }
}

/// Prints as `float32[?,8]`, without the quantization.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes: Vec<String> = self.shape.iter().map(Dim::to_string).collect();
        write!(f, "{}[{}]", self.dtype, sizes.join(","))
    }
}
