//! The operands and attributes that many of TensorFlow's operators have.

use xconv_ir::shape::MAX_RANK;
use xconv_ir::{DType, Dim, Result, ValueId, invalid, require, unsupported};

use crate::lower::walk::{Call, resolve_axis};

impl Call<'_> {
    /// An operand of sizes or indices, as the int32 that TFLite's kernels all take.
    pub(in crate::lower) fn int32_input(&self, index: usize) -> Result<ValueId> {
        self.cast(self.input(index)?, DType::I32)
    }

    /// A constant operand that names one axis among `rank`.
    pub(in crate::lower) fn axis_input(&self, index: usize, rank: usize) -> Result<usize> {
        resolve_axis(self.known_int(self.input(index)?, "axis")?, rank)
    }

    /// A constant operand that names any number of axes among `rank`.
    pub(super) fn axes_input(&self, index: usize, rank: usize) -> Result<Vec<usize>> {
        self.known_ints(self.input(index)?, "axes")?.into_iter().map(|axis| resolve_axis(axis, rank)).collect()
    }

    /// A constant operand of `N` positive sizes.
    pub(super) fn sizes_input<const N: usize>(&self, index: usize, what: &str) -> Result<[usize; N]> {
        let sizes = self.known_ints(self.input(index)?, what)?;
        let positive = |&size: &i64| (1..1 << 31).contains(&size).then_some(size as usize);
        let checked: Option<Vec<usize>> = sizes.iter().map(positive).collect();
        checked.and_then(|sizes| sizes.try_into().ok()).ok_or_else(|| invalid!("its {what} cannot be {sizes:?}"))
    }

    /// The size of an axis that the lowering cannot leave open.
    pub(in crate::lower) fn fixed_size(&self, x: ValueId, axis: usize) -> Result<usize> {
        let size = *self.shape(x).get(axis).ok_or_else(|| invalid!("{} has no axis {axis}", self.ty(x)))?;
        size.fixed().ok_or_else(|| unsupported!("axis {axis} of {} must be fixed: pass --input-shape", self.ty(x)))
    }

    /// An operand that is a shape, whose sizes may be open.
    pub(super) fn shape_input(&self, index: usize) -> Result<Vec<Dim>> {
        let sizes = self.int32_input(index)?;
        let rank = self.fixed_size(sizes, 0)?;
        require!(rank <= MAX_RANK, "its shape has {rank} axes; the limit is {MAX_RANK}");
        (0..rank).map(|axis| self.dim_of(self.index(sizes, 0, axis as i64)?)).collect()
    }

    /// A size that the lowering cannot leave open.
    pub(super) fn fixed(&self, size: Dim) -> Result<usize> {
        size.fixed().ok_or_else(|| unsupported!("all sizes but the batch must be fixed: pass --input-shape"))
    }

    pub(super) fn channels_last(&self, x: ValueId) -> Result<ValueId> {
        if self.channels_first()? { self.move_axis(x, 1, self.rank(x).saturating_sub(1)) } else { Ok(x) }
    }

    /// Whether `data_format` puts the channels right after the batch.
    pub(super) fn channels_first(&self) -> Result<bool> {
        match self.get_or("data_format", "NHWC")? {
            "NHWC" | "NDHWC" | "CHANNELS_LAST" => Ok(false),
            "NCHW" | "NCDHW" | "CHANNELS_FIRST" => Ok(true),
            other => Err(unsupported!("the data format {other} is not supported")),
        }
    }

    /// Applies `lower` to `x` with its channels last, and gives the result the node's own layout.
    pub(super) fn with_channels_last(
        &self,
        x: ValueId,
        lower: impl FnOnce(ValueId) -> Result<ValueId>,
    ) -> Result<ValueId> {
        if !self.channels_first()? {
            return lower(x);
        }
        let last = self.rank(x).saturating_sub(1);
        self.move_axis(lower(self.move_axis(x, 1, last)?)?, last, 1)
    }
}
