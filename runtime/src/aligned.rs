//! Byte buffers that start on a cache line, and slabs of huge pages to cut them from.

#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};

use bytes::{Buf, BytesMut};
use xconv_ir::{Result, unsupported};

/// The size of a cache line, and of the widest vector.
pub(crate) const ALIGNMENT: usize = 64;

const HUGE_PAGE: usize = 2 << 20;
/// Less would leave most of a huge page empty.
const MIN_HUGE_BYTES: usize = HUGE_PAGE / 4;

/// Zeroed bytes, aligned to [`ALIGNMENT`].
pub(crate) struct Aligned(BytesMut);

impl Aligned {
    pub fn zeroed(len: usize) -> Self {
        Self::at_multiple(len, ALIGNMENT)
    }

    /// Over-allocated rather than made of aligned blocks, so that untouched pages stay unmapped.
    fn at_multiple(len: usize, alignment: usize) -> Self {
        let mut bytes = BytesMut::zeroed(len + alignment);
        bytes.advance(bytes.as_ptr().addr().wrapping_neg() % alignment);
        bytes.truncate(len);
        Self(bytes)
    }

    /// [`Self::zeroed`], unless the system would refuse so much memory.
    pub fn try_zeroed(len: usize) -> Result<Self> {
        check_room(len)?;
        Ok(Self::zeroed(len))
    }

    /// [`Self::zeroed`] for whole huge pages. They spare the walks of page tables.
    fn on_huge_pages(len: usize) -> Self {
        let mut buffer = Self::at_multiple(len.next_multiple_of(HUGE_PAGE), HUGE_PAGE);
        ask_for_huge_pages(&mut buffer);
        buffer
    }

    /// Grows to at least `len` bytes. The contents are lost if it does.
    pub fn reserve(&mut self, len: usize) -> Result<()> {
        if len > self.len() {
            *self = Self::try_zeroed(len)?;
        }
        Ok(())
    }
}

fn check_room(len: usize) -> Result<()> {
    let refusal = |_| unsupported!("there is not enough memory for {} MiB of tensors", len >> 20);
    Vec::<u8>::new().try_reserve_exact(len.saturating_add(2 * HUGE_PAGE)).map_err(refusal)
}

#[cfg(target_os = "linux")]
fn ask_for_huge_pages(bytes: &mut [u8]) {
    // SAFETY: the pages are those of `bytes`, and this advice changes no content. A system may ignore it.
    unsafe { libc::madvise(bytes.as_mut_ptr().cast(), bytes.len(), libc::MADV_HUGEPAGE) };
}

#[cfg(not(target_os = "linux"))]
fn ask_for_huge_pages(_: &mut [u8]) {}

/// Cuts buffers from huge pages, one after another. A slab of pages is freed with the last of its buffers.
pub(crate) struct Slabs {
    /// Without them, each buffer is allocated by itself.
    has_huge_pages: bool,
    rest: BytesMut,
    /// The bytes of all its buffers so far.
    given: usize,
}

impl Slabs {
    const MAX_BYTES: usize = 16 * HUGE_PAGE;

    pub fn new(has_huge_pages: bool) -> Self {
        Self { has_huge_pages, rest: BytesMut::new(), given: 0 }
    }

    /// [`Self::take`], unless the system would refuse so much memory.
    pub fn try_take(&mut self, len: usize) -> Result<Aligned> {
        if len > self.rest.len() {
            check_room(self.given.min(Self::MAX_BYTES).saturating_add(len))?;
        }
        Ok(self.take(len))
    }

    pub fn take(&mut self, len: usize) -> Aligned {
        self.given = self.given.saturating_add(len);
        if !self.has_huge_pages || self.given < MIN_HUGE_BYTES {
            return Aligned::zeroed(len);
        }
        if len > self.rest.len() {
            self.rest = Aligned::on_huge_pages(self.given.min(Self::MAX_BYTES).max(len)).0;
        }
        let mut bytes = self.rest.split_to(len.next_multiple_of(ALIGNMENT));
        bytes.truncate(len);
        Aligned(bytes)
    }
}

impl Deref for Aligned {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Aligned {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

impl AsRef<[u8]> for Aligned {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_of_slabs_are_aligned_zeroed_and_apart() {
        let mut slabs = Slabs::new(true);
        let lens = [100, HUGE_PAGE / 2 + 1, 0, 7, HUGE_PAGE, 3 * HUGE_PAGE + 5, 64];
        let mut buffers = lens.map(|len| slabs.take(len));
        drop(slabs);
        for (mark, (buffer, len)) in (1..).zip(buffers.iter_mut().zip(lens)) {
            assert_eq!((buffer.len(), buffer.as_ptr().addr() % ALIGNMENT), (len, 0));
            assert!(buffer.iter().all(|&byte| byte == 0));
            buffer.fill(mark);
        }
        assert!((1..).zip(&buffers).all(|(mark, buffer)| buffer.iter().all(|&byte| byte == mark)));
    }

    #[test]
    fn more_than_any_system_has_is_refused() {
        assert!(Slabs::new(true).try_take(usize::MAX).is_err());
    }
}
