//! Asks for weights ahead of their use.
//!
//! A loop that reads each byte once runs at the speed of memory, and one core draws about a third more from several
//! distant streams than from one. So while it reads one window of memory in order, the next is fetched as if it were
//! [`STREAMS`] streams.

use super::vector::floats::FloatSimd;

pub(super) const CACHE_LINE: usize = 64;
const WINDOW: usize = 32 << 10;
const STREAMS: usize = 4;

/// Where the line lies in its window that is asked for at the `offset` of a window.
#[inline(always)]
fn in_streams(offset: usize) -> usize {
    let line = offset / CACHE_LINE;
    line % STREAMS * (WINDOW / STREAMS) + line / STREAMS * CACHE_LINE
}

/// For a loop that is at `read`, and goes on to the end of `all`.
#[inline(always)]
pub(super) fn next_window<S: FloatSimd>(s: S, read: &[u8], all: &[u8]) {
    for line in 0..read.len().div_ceil(CACHE_LINE) {
        let place = read.as_ptr().wrapping_add(line * CACHE_LINE);
        let offset = place.addr() % WINDOW;
        let wanted = place.wrapping_sub(offset).wrapping_add(WINDOW + in_streams(offset));
        if wanted < all.as_ptr_range().end {
            s.prefetch(wanted.cast());
        }
    }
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
    pub fn fetch<S: FloatSimd>(&mut self, s: S) {
        s.prefetch(self.place.cast());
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
