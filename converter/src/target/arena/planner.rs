//! TFLite Micro's placement of the buffers that share its arena.

/// Every buffer starts at a multiple of this.
pub(crate) const ALIGNMENT: usize = 16;

/// Placing takes time in the square of their number, and no microcontroller has the memory to plan this many.
pub(crate) const MOST_BUFFERS: usize = 1 << 14;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Buffer {
    pub bytes: usize,
    /// The steps at which it is written first and read last.
    pub first: usize,
    pub last: usize,
    /// Where a compiler has placed it already.
    pub offset: Option<usize>,
}

/// The largest buffer goes first, and each takes the lowest gap among those that are in use at the same time.
pub(crate) fn planned_bytes(buffers: &[Buffer]) -> usize {
    let size = |buffer: &Buffer| buffer.bytes.next_multiple_of(ALIGNMENT);
    // Of equal ones, the later goes first.
    let mut queue: Vec<&Buffer> = buffers.iter().rev().collect();
    queue.sort_by_key(|buffer| (buffer.offset.is_none(), std::cmp::Reverse(size(buffer))));

    let mut by_offset: Vec<(usize, &Buffer)> = Vec::new();
    for buffer in queue {
        let mut lowest = 0;
        for &(offset, other) in by_offset.iter().filter(|(_, own)| own.first <= buffer.last && buffer.first <= own.last)
        {
            if offset >= lowest + size(buffer) {
                break;
            }
            lowest = lowest.max(offset + size(other));
        }
        let offset = buffer.offset.unwrap_or(lowest);
        by_offset.insert(by_offset.partition_point(|&(other, _)| other <= offset), (offset, buffer));
    }
    by_offset.iter().map(|&(offset, buffer)| offset + size(buffer)).max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn buffer(bytes: usize, first: usize, last: usize) -> Buffer {
        Buffer { bytes, first, last, offset: None }
    }

    #[test]
    fn buffers_share_memory_only_at_different_times() {
        assert_eq!(planned_bytes(&[buffer(100, 0, 1), buffer(50, 1, 2), buffer(90, 2, 3)]), 112 + 64);
        assert_eq!(planned_bytes(&[buffer(100, 0, 2), buffer(50, 1, 2), buffer(90, 2, 3)]), 112 + 64 + 96);
    }

    #[test]
    fn a_placed_buffer_stays_where_it_is() {
        let placed = Buffer { offset: Some(32), ..buffer(16, 0, 1) };
        assert_eq!(planned_bytes(&[buffer(64, 0, 1), placed, buffer(32, 0, 1)]), 48 + 64);
    }
}
