//! Asks for memory ahead of its use.

#![allow(unsafe_code)]

use super::vector::Simd;

pub(super) const CACHE_LINE: usize = 64;
const WINDOW: usize = 32 << 10;
const STREAMS: usize = 4;
const DISTANCE: usize = 4 << 10;

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn hint<const LEVEL: i32>(line: *const u8) {
    // SAFETY: every x86-64 has the instruction, and its address need not be valid.
    unsafe { std::arch::x86_64::_mm_prefetch::<LEVEL>(line.cast()) }
}

#[cfg(not(target_arch = "x86_64"))]
fn hint<const LEVEL: i32>(_: *const u8) {}

/// Asks for a line, into the first-level cache.
#[inline(always)]
fn near(line: *const u8) {
    hint::<3>(line);
}

/// Asks for a line, into the second-level cache.
#[inline(always)]
fn far(line: *const u8) {
    hint::<2>(line);
}

/// Where the line lies in its window that is asked for at the `offset` of a window.
#[inline(always)]
fn in_streams(offset: usize) -> usize {
    let line = offset / CACHE_LINE;
    line % STREAMS * (WINDOW / STREAMS) + line / STREAMS * CACHE_LINE
}

/// For a loop that reads each byte once, and so runs at the speed of memory. It is at `read`, and goes on to the end of
/// `all`.
///
/// A Zen 3 draws about a third more from several distant streams than from one. So while one window is read in order,
/// the next is fetched as if it were [`STREAMS`] streams. A Zen 5, whose vectors are whole cache lines, loses a fifth
/// by that. There the fetches keep a [`DISTANCE`] ahead.
#[inline(always)]
pub(super) fn stream<S: Simd>(_: S, read: &[u8], all: &[u8]) {
    for line in 0..read.len().div_ceil(CACHE_LINE) {
        let place = read.as_ptr().wrapping_add(line * CACHE_LINE);
        if S::BYTES == CACHE_LINE {
            near(place.wrapping_add(DISTANCE));
            continue;
        }
        let offset = place.addr() % WINDOW;
        let wanted = place.wrapping_sub(offset).wrapping_add(WINDOW + in_streams(offset));
        if wanted < all.as_ptr_range().end {
            far(wanted);
        }
    }
}

/// For a loop that takes one vector from each pixel, and then comes back for the next. A CPU does not foresee that.
#[inline(always)]
pub(super) fn next_line<T>(place: *const T) {
    near(place.wrapping_byte_add(CACHE_LINE).cast());
}

/// Asks for all of a small `value`.
#[inline(always)]
pub(crate) fn whole<T: ?Sized>(value: &T) {
    for offset in (0..size_of_val(value)).step_by(CACHE_LINE) {
        near(std::ptr::from_ref(value).cast::<u8>().wrapping_add(offset));
    }
}

/// Asks for the start of a slice. The CPU foresees the rest.
#[inline(always)]
pub(super) fn start<T>(values: &[T]) {
    whole(&values[..values.len().min(16 * CACHE_LINE / size_of::<T>())]);
}

/// Fetches the next panel while several tiles multiply by this one. Each takes its share, so none waits for memory.
pub(super) struct Ahead {
    /// It need not be valid.
    place: *const u8,
    /// The bytes for each line of a panel that a tile reads.
    pace: usize,
}

impl Ahead {
    /// `next` starts with the panel, unless it is empty.
    #[inline(always)]
    pub fn new(next: &[u8], line_bytes: usize, tiles: usize) -> Self {
        // A power of two spares a division. A prefetch of an address that is not mapped can be slow.
        let pace = (line_bytes >> (tiles | 1).ilog2()).clamp(1, CACHE_LINE);
        if next.is_empty() { Self { place: &raw const IDLE, pace: 0 } } else { Self { place: next.as_ptr(), pace } }
    }

    #[inline(always)]
    pub fn skip(&mut self, lines: usize) {
        self.place = self.place.wrapping_add(lines * self.pace);
    }

    #[inline(always)]
    pub fn fetch(&mut self) {
        far(self.place);
        self.skip(1);
    }
}

static IDLE: u8 = 0;

/// Loads the start of `bytes`, as much as a second-level cache surely keeps. Most of a burst of prefetches would be
/// dropped.
pub(super) fn load(bytes: &[u8]) {
    let stream = bytes.len().min(4 * WINDOW) / STREAMS;
    let mut sum = 0;
    for offset in (0..stream).step_by(CACHE_LINE) {
        for index in 0..STREAMS {
            sum ^= bytes[index * stream + offset];
        }
    }
    std::hint::black_box(sum);
}
