//! Byte buffers that start on a cache line.

use std::ops::{Deref, DerefMut};

use xconv_ir::{Result, unsupported};

/// The size of a cache line, and of the widest vector.
pub(crate) const ALIGNMENT: usize = 64;

/// Zeroed bytes, aligned to [`ALIGNMENT`].
pub(crate) struct Aligned {
    // Over-allocated rather than made of aligned blocks, so that untouched pages stay unmapped.
    storage: Vec<u8>,
    start: usize,
    len: usize,
}

impl Aligned {
    pub fn zeroed(len: usize) -> Self {
        let storage = vec![0; len + ALIGNMENT];
        Self { start: storage.as_ptr().addr().wrapping_neg() % ALIGNMENT, storage, len }
    }

    /// [`Self::zeroed`], unless the system would refuse so much memory.
    pub fn try_zeroed(len: usize) -> Result<Self> {
        let refusal = |_| unsupported!("there is not enough memory for {} MiB of tensors", len >> 20);
        Vec::<u8>::new().try_reserve_exact(len.saturating_add(ALIGNMENT)).map_err(refusal)?;
        Ok(Self::zeroed(len))
    }

    /// Grows to at least `len` bytes. The contents are lost if it does.
    pub fn reserve(&mut self, len: usize) -> Result<()> {
        if len > self.len {
            *self = Self::try_zeroed(len)?;
        }
        Ok(())
    }
}

impl Deref for Aligned {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.storage[self.start..][..self.len]
    }
}

impl DerefMut for Aligned {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.storage[self.start..][..self.len]
    }
}

impl AsRef<[u8]> for Aligned {
    fn as_ref(&self) -> &[u8] {
        self
    }
}
