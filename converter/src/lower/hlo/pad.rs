//! HLO's padding, which may also crop and put elements between neighbours.

use xconv_ir::{Dim, Op, Result, ValueId, require};

use super::shapes::all_of;
use crate::lower::builder::{Builder, Span};
use crate::lower::walk::Call;

/// The padding of one axis. A negative amount at an edge crops.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Margin {
    pub low: i64,
    pub high: i64,
    pub interior: usize,
}

impl Margin {
    pub const NONE: Self = Self { low: 0, high: 0, interior: 0 };

    pub fn new(low: i64, high: i64, interior: i64) -> Result<Self> {
        let fits = [low, high, interior].into_iter().all(|amount| i32::try_from(amount).is_ok());
        require!(fits && interior >= 0, "the padding {low}, {high}, {interior} is out of range");
        Ok(Self { low, high, interior: interior as usize })
    }

    /// The amounts before and after, if it does nothing but add those.
    pub fn added(self) -> Option<[usize; 2]> {
        Some([usize::try_from(self.low).ok()?, usize::try_from(self.high).ok()?]).filter(|_| self.interior == 0)
    }

    pub fn padded_size(self, size: usize) -> usize {
        let spread = size.saturating_add(size.saturating_sub(1).saturating_mul(self.interior));
        spread.saturating_add_signed((self.low + self.high) as isize)
    }
}

pub(super) fn pad(b: &Builder, mut x: ValueId, value: ValueId, margins: &[Margin]) -> Result<ValueId> {
    require!(margins.len() == b.rank(x) && b.rank(value) == 0, "the padding does not fit {}", b.ty(x));
    let mut edges = Vec::new();
    for (axis, &Margin { low, mut high, interior }) in margins.iter().enumerate() {
        let mut shape = b.shape(x);
        if interior > 0 && !matches!(shape[axis], Dim::Fixed(0 | 1)) {
            // The last element gets a gap too, which counts toward the high edge.
            let mut gaps = vec![[0, 0]; shape.len() + 1];
            gaps[axis + 1][1] = interior;
            shape[axis] = shape[axis].times((interior + 1).into());
            x = b.reshape(b.pad(b.expand_dims(x, &[axis + 1])?, &gaps, Some(value))?, &shape)?;
            high -= interior as i64;
        }
        edges.push([low, high]);
    }
    let added: Vec<[usize; 2]> = edges.iter().map(|pair| pair.map(|amount| amount.max(0) as usize)).collect();
    let kept = |&[low, high]: &[i64; 2]| Span { start: Some((-low).max(0)), end: (high < 0).then_some(high), step: 1 };
    b.slice(b.pad(x, &added, Some(value))?, &edges.iter().map(kept).collect::<Vec<_>>())
}

fn margins(low: &[i64], high: &[i64], interior: &[i64]) -> Result<Vec<Margin>> {
    require!(low.len() == high.len() && low.len() == interior.len(), "its paddings differ in length");
    all_of(0..low.len(), |axis| Margin::new(low[axis], high[axis], interior[axis]))
}

pub(super) fn static_pad(c: &Call<'_>) -> Result<ValueId> {
    let [x, value] = c.operands()?;
    let amounts = |name| c.get_or(name, vec![0i64; c.rank(x)]);
    pad(
        c,
        x,
        value,
        &margins(&amounts("edge_padding_low")?, &amounts("edge_padding_high")?, &amounts("interior_padding")?)?,
    )
}

pub(super) fn dynamic_pad(c: &Call<'_>) -> Result<ValueId> {
    let [x, value, low, high, interior] = c.operands()?;
    let interior = c.known_ints(interior, "interior padding")?;
    if let (Some(low), Some(high)) = (c.evaluated(low), c.evaluated(high)) {
        return pad(c, x, value, &margins(&low.to_i64s(), &high.to_i64s(), &interior)?);
    }
    let none = vec![0; interior.len()];
    let x = pad(c, x, value, &margins(&none, &none, &interior)?)?;
    pad_at_run_time(c, x, value, c.pack(&[low, high], 1)?)
}

/// Pads by `amounts [rank, 2]`, which only a run will tell and which may be negative.
pub(super) fn pad_at_run_time(b: &Builder, x: ValueId, value: ValueId, amounts: ValueId) -> Result<ValueId> {
    let amounts = b.cast(amounts, xconv_ir::DType::I32)?;
    let added = b.maximum(amounts, 0.0)?;
    let (padded, cropped) = (b.op(Op::Pad, &[x, added, value])?, b.sub(added, amounts)?);
    let (front, back) = (b.index(cropped, 1, 0)?, b.index(cropped, 1, 1)?);
    b.op(Op::Slice, &[padded, front, b.sub(b.sub(b.shape_of(padded)?, front)?, back)?])
}
