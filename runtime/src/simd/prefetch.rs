//! Asks for memory ahead of a loop that reads each byte once, and so runs at the speed of memory.
//!
//! One core draws about a third more from several distant streams than from one. So while a loop reads one window of
//! memory in order, the next is fetched as if it were [`STREAMS`] streams.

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

/// For a loop that is at `read` among `all` its bytes.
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
