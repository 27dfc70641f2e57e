//! Axes that only a run tells.

use xconv_ir::op::{Binary, FedAxes};
use xconv_ir::{DType, Op, Result, ValueId};

use crate::lower::compose::ROWS_OF;
use crate::lower::control::case;
use crate::lower::walk::{Call, Item};

impl Call<'_> {
    /// Applies `op` to `x` along the axes in an operand, which need not be constant.
    pub(super) fn along_axes(&self, op: FedAxes, x: ValueId, position: usize) -> Result<Vec<ValueId>> {
        self.node(Op::FedAxes(op), &[x, self.int32_input(position)?], Vec::new())
    }

    pub(super) fn is_fed(&self, position: usize) -> Result<bool> {
        let operand = self.input(position)?;
        Ok(!self.is_input_free(operand) && self.ty(operand).element_count() != Some(0))
    }

    /// A fed axis as an int32 scalar that counts from the start.
    pub(super) fn counted_axis(&self, axis: ValueId, rank: usize) -> Result<ValueId> {
        self.binary(Binary::FloorMod, self.reshape_fixed(self.cast(axis, DType::I32)?, &[])?, rank as f64)
    }

    /// Lowers an operator whose axis TFLite needs ahead of a run. If the axis is fed, the file branches among all those
    /// that suit the operands. `data` is the position of an operand that has the axis.
    pub(super) fn on_any_axis(
        &self,
        [position, data]: [usize; 2],
        lower: impl Fn(&Call<'_>) -> Result<Vec<ValueId>>,
    ) -> Result<Vec<Item>> {
        if position >= self.items.len() || !self.is_fed(position)? {
            return Ok(lower(self)?.into_iter().map(Item::Value).collect());
        }
        self.ignore_all();
        let on_axis = |axis: usize, c: &Call<'_>, items: &[Item]| {
            let mut items = items.to_vec();
            items[position] = Item::Value(c.int(axis)?);
            c.stand_in(&self.node.op, self.node.attributes.clone(), Vec::new(), &items)
        };
        let rank = self.rank(self.input(data)?);
        let suited: Vec<usize> = (0..rank).filter(|&axis| on_axis(axis, self, self.items).is_ok()).collect();
        if suited.is_empty() {
            return on_axis(0, self, self.items);
        }
        let branches: Vec<usize> = (0..rank).map(|axis| suited.partition_point(|&own| own < axis)).collect();
        let branch = self.op(ROWS_OF, &[self.ints(&branches)?, self.counted_axis(self.input(position)?, rank)?])?;
        case(self, &Item::Value(branch), self.items, suited.len(), &|number, c, items| {
            on_axis(suited[number], c, items)
        })
    }
}
