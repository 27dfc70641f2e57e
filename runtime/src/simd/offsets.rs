//! Places in the left operand of a product, whose rows may overlap and have gaps.

use std::ops::Deref;

/// With the greatest at hand, one comparison checks the bounds of all.
pub(super) struct Offsets {
    values: Vec<u32>,
    greatest: usize,
}

impl Offsets {
    /// There are none if one needs more than 32 bits.
    pub fn new(offsets: impl Iterator<Item = usize>) -> Option<Self> {
        let values: Vec<u32> = offsets.map(|offset| offset.try_into().ok()).collect::<Option<_>>()?;
        Some(Self { greatest: values.iter().copied().max().unwrap_or(0) as usize, values })
    }

    /// `count` of them, from zero on.
    pub fn spaced(count: usize, step: usize) -> Option<Self> {
        Self::new((0..count).map(|index| index * step))
    }

    #[inline(always)]
    pub fn greatest(&self) -> usize {
        self.greatest
    }
}

impl Deref for Offsets {
    type Target = [u32];

    #[inline(always)]
    fn deref(&self) -> &[u32] {
        &self.values
    }
}
