//! TensorFlow's ordinary operators. Each file holds a table of operator names and the rules that it names.

mod audio;
mod colour;
mod convolution;
mod counting;
mod creation;
mod detection;
mod einsum;
mod elementwise;
mod image;
mod indexing;
mod layer;
mod layout;
mod matrix;
mod reduction;
mod resampling;
mod signal;
mod slicing;

use xconv_ir::{DType, Result, ValueId, invalid, unsupported};

use super::Call;
use super::call::resolve_axis;
use super::rules::Table;

pub(super) const TABLES: &[Table] = &[
    ("tf", audio::ROWS),
    ("tf", colour::ROWS),
    ("tf", convolution::ROWS),
    ("tf", counting::ROWS),
    ("tf", creation::ROWS),
    ("tf", detection::ROWS),
    ("tf", einsum::ROWS),
    ("tf", elementwise::ROWS),
    ("tf", image::ROWS),
    ("tf", indexing::ROWS),
    ("tf", layer::ROWS),
    ("tf", layout::ROWS),
    ("tf", matrix::ROWS),
    ("tf", reduction::ROWS),
    ("tf", resampling::ROWS),
    ("tf", signal::ROWS),
    ("tf", slicing::ROWS),
];

impl Call<'_> {
    /// An operand of sizes or indices, as the int32 that TFLite's kernels all take.
    fn int32_input(&self, index: usize) -> Result<ValueId> {
        self.cast(self.input(index)?, DType::I32)
    }

    /// A constant operand that names one axis among `rank`.
    fn axis_input(&self, index: usize, rank: usize) -> Result<usize> {
        resolve_axis(self.known_int(self.input(index)?, "axis")?, rank)
    }

    /// A constant operand that names any number of axes among `rank`.
    fn axes_input(&self, index: usize, rank: usize) -> Result<Vec<usize>> {
        self.known_ints(self.input(index)?, "axes")?.into_iter().map(|axis| resolve_axis(axis, rank)).collect()
    }

    /// A constant operand of `N` positive sizes.
    fn sizes_input<const N: usize>(&self, index: usize, what: &str) -> Result<[usize; N]> {
        let sizes = self.known_ints(self.input(index)?, what)?;
        let positive = |&size: &i64| (1..1 << 31).contains(&size).then_some(size as usize);
        let checked: Option<Vec<usize>> = sizes.iter().map(positive).collect();
        checked.and_then(|sizes| sizes.try_into().ok()).ok_or_else(|| invalid!("its {what} cannot be {sizes:?}"))
    }

    /// The size of an axis that the lowering cannot leave open.
    fn fixed_size(&self, x: ValueId, axis: usize) -> Result<usize> {
        let size = *self.shape(x).get(axis).ok_or_else(|| invalid!("{} has no axis {axis}", self.ty(x)))?;
        size.fixed().ok_or_else(|| unsupported!("axis {axis} of {} must be fixed: pass --input-shape", self.ty(x)))
    }

    /// Whether `data_format` puts the channels right after the batch.
    fn channels_first(&self) -> Result<bool> {
        match self.get_or("data_format", "NHWC")? {
            "NHWC" | "NDHWC" | "CHANNELS_LAST" => Ok(false),
            "NCHW" | "NCDHW" | "CHANNELS_FIRST" => Ok(true),
            other => Err(unsupported!("the data format {other} is not supported")),
        }
    }

    /// Applies `lower` to `x` with its channels last, and gives the result the node's own layout.
    fn with_channels_last(&self, x: ValueId, lower: impl FnOnce(ValueId) -> Result<ValueId>) -> Result<ValueId> {
        if !self.channels_first()? {
            return lower(x);
        }
        let last = self.rank(x).saturating_sub(1);
        self.move_axis(lower(self.move_axis(x, 1, last)?)?, last, 1)
    }
}
