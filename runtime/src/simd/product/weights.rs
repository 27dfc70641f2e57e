//! The constant weights of a layer, before and after they are packed.

use std::ops::Range;
use std::sync::Arc;

use xconv_ir::traits::Role;
use xconv_ir::{Bytes, DType, Op};

use super::matrix::{Matrix, Order};
use super::micro::MicroKernel;
use super::{PerColumn, ZEROS};
use crate::aligned::Aligned;
use crate::kernel::Call;
use crate::simd::cache::{Cached, Layout};
use crate::simd::vector::vectorized;
use crate::simd::{Target, prefetch};

/// A matrix of int8 whose zero point is 0.
#[derive(Clone)]
pub(in crate::simd) struct Filter {
    pub bytes: Bytes,
    pub columns: usize,
    pub order: Order,
}

/// Adjacent columns of one group.
pub(super) struct Strip {
    pub columns: Range<usize>,
    /// The first input channel of the group.
    pub channel: usize,
    /// Where it lies among the packed bytes.
    pub start: usize,
    /// The sum of each column's weights.
    pub totals: PerColumn<i32>,
}

pub(super) struct Strips {
    pub strips: Vec<Strip>,
    pub bytes: Aligned,
}

impl Strips {
    /// Asks for the description of a strip, if there is such a one.
    pub fn prefetch_strip(&self, index: usize) {
        if let Some(strip) = self.strips.get(index) {
            prefetch::whole(&strip.columns);
        }
    }
}

pub(super) type Packed = Arc<Cached<Strips>>;

impl Filter {
    /// The weights of a layer, if they are such a matrix. Those of a batched product are one after another.
    pub fn of(call: Call<'_>) -> Option<Self> {
        let operand = call.operand(Role::Weights).or(call.inputs.get(1).copied())?;
        let is_symmetric = operand.ty.quantization.as_ref()?.zero_points.iter().all(|&point| point == 0);
        let columns = call.outputs[0].shape.last()?.fixed()?;
        let order = match call.op {
            Op::DepthwiseConv2D(_) | Op::BatchMatMul { transpose_y: false, .. } => Order::Rows(columns),
            _ => Order::Columns,
        };
        let bytes = operand.constant?.bytes().clone();
        (is_symmetric && operand.ty.dtype == DType::I8).then_some(Self { bytes, columns, order })
    }

    /// The length of a column.
    pub fn depth(&self) -> usize {
        self.bytes.len() / self.columns
    }

    pub(super) fn packed(
        &self,
        target: Target<'_>,
        kernel: &dyn MicroKernel,
        groups: usize,
        run: usize,
    ) -> Option<Packed> {
        let sizes = kernel.sizes();
        let steps = self.depth() / run * run.div_ceil(sizes.step);
        let layout = ("integer", [self.columns, usize::from(matches!(self.order, Order::Columns)), groups, run]);
        let size = |columns| sizes.packed_bytes(steps, columns);
        self.strips(target, layout, [groups, sizes.strip, run], &size, &|strip, packed| kernel.pack(strip, packed))
    }

    /// Cuts each group into strips of `width` columns, and packs each into the `size` that its columns take.
    pub(super) fn strips(
        &self,
        target: Target<'_>,
        layout: Layout,
        [groups, width, run]: [usize; 3],
        size: &dyn Fn(usize) -> usize,
        pack: &dyn Fn(&Matrix<'_>, &mut [u8]),
    ) -> Option<Packed> {
        target.cache.get(&self.bytes, layout, &|| {
            let matrix =
                Matrix { bytes: &self.bytes, order: self.order, depth: self.depth(), columns: self.columns, run };
            let group_columns = self.columns / groups;
            let mut strips = Vec::new();
            let mut length = 0;
            for group in 0..groups {
                let end = (group + 1) * group_columns;
                for first in (group * group_columns..end).step_by(width) {
                    let columns = first..end.min(first + width);
                    let start = length;
                    length += size(columns.len());
                    // The run of a grouped layer is one tap.
                    strips.push(Strip { columns, channel: group * run, start, totals: ZEROS });
                }
            }
            let mut bytes = target.room(length)?;
            for strip in &mut strips {
                let part = matrix.part(strip.columns.clone());
                vectorized!(target.isa, part.totals(&mut strip.totals.0));
                pack(&part, &mut bytes[strip.start..][..size(part.columns)]);
            }
            Some(Strips { strips, bytes })
        })
    }
}
