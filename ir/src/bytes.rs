//! Shared bytes that may lie in a mapped file, or be yet to be computed.

use std::fmt;
use std::ops::{Deref, Range};
use std::sync::{Arc, OnceLock};

/// A longer chain of deferred steps is computed, which bounds both the recursion and the work that is done twice.
const MOST_STEPS: usize = 4;

/// A cheaply cloned window on memory that something else owns.
#[derive(Clone)]
pub struct Bytes {
    owner: Arc<Owner>,
    range: Range<usize>,
}

/// A file's contents, which the system can read again.
pub trait Mapping: AsRef<[u8]> + Send + Sync {
    /// Gives back the memory under `range`, until it is next read.
    fn release(&self, range: Range<usize>);
}

enum Owner {
    Memory(Box<dyn AsRef<[u8]> + Send + Sync>),
    File(Box<dyn Mapping>),
    Deferred(Deferred),
}

struct Deferred {
    source: Bytes,
    step: Box<dyn Fn(Bytes) -> Bytes + Send + Sync>,
    result: OnceLock<Bytes>,
}

impl Deferred {
    /// Keeps nothing on the way, so that a chain of steps leaves one copy.
    fn compute(&self) -> Bytes {
        let source = match self.source.pending() {
            Some(earlier) => Bytes { range: self.source.range.clone(), ..earlier.compute() },
            None => self.source.clone(),
        };
        let result = (self.step)(source);
        self.source.release();
        assert_eq!(result.range, 0..self.source.len(), "a deferred step makes new bytes of the same length");
        result
    }
}

impl Bytes {
    pub fn new(owner: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        Self { range: 0..owner.as_ref().len(), owner: Arc::new(Owner::Memory(Box::new(owner))) }
    }

    pub fn mapped(mapping: impl Mapping + 'static) -> Self {
        Self { range: 0..mapping.as_ref().len(), owner: Arc::new(Owner::File(Box::new(mapping))) }
    }

    /// What `step` makes of these bytes, computed when it is first read. It must make as many.
    pub(crate) fn then(&self, step: impl Fn(Bytes) -> Bytes + Send + Sync + 'static) -> Self {
        if std::iter::successors(self.pending(), |step| step.source.pending()).count() >= MOST_STEPS {
            return step(self.clone());
        }
        // A step that is done need not be kept alive, with all those before it.
        let done = if let Owner::Deferred(earlier) = &*self.owner { earlier.result.get() } else { None };
        let source = Self { range: self.range.clone(), ..done.unwrap_or(self).clone() };
        let deferred = Deferred { source, step: Box::new(step), result: OnceLock::new() };
        Self { range: 0..self.len(), owner: Arc::new(Owner::Deferred(deferred)) }
    }

    fn pending(&self) -> Option<&Deferred> {
        match &*self.owner {
            Owner::Deferred(deferred) if deferred.result.get().is_none() => Some(deferred),
            _ => None,
        }
    }

    /// For whoever has made a copy to use instead: bytes in a mapped file take no memory until they are next read.
    pub fn release(&self) {
        if let Owner::File(mapping) = &*self.owner {
            mapping.release(self.range.clone());
        }
    }

    /// Whether the next read has work to do.
    pub fn is_pending(&self) -> bool {
        self.pending().is_some()
    }

    /// Reads nothing, unlike the slice's.
    pub fn len(&self) -> usize {
        self.range.len()
    }

    pub fn is_empty(&self) -> bool {
        self.range.is_empty()
    }

    /// `length` bytes from `offset`, or `None` if they reach past the end.
    pub fn window(&self, offset: usize, length: usize) -> Option<Self> {
        let start = self.range.start.checked_add(offset)?;
        let end = start.checked_add(length).filter(|&end| end <= self.range.end)?;
        Some(Self { owner: Arc::clone(&self.owner), range: start..end })
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        let whole: &[u8] = match &*self.owner {
            Owner::Memory(memory) => (**memory).as_ref(),
            Owner::File(mapping) => (**mapping).as_ref(),
            Owner::Deferred(deferred) => deferred.result.get_or_init(|| deferred.compute()),
        };
        &whole[self.range.clone()]
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn incremented(bytes: &Bytes) -> Bytes {
        bytes.then(|bytes| Bytes::new(bytes.iter().map(|byte| byte.wrapping_add(1)).collect::<Vec<_>>()))
    }

    #[test]
    fn a_chain_keeps_only_what_is_read() {
        let first = incremented(&Bytes::new([1, 2, 3]));
        let second = incremented(&first.window(1, 2).unwrap());
        assert!(second.len() == 2 && second.is_pending());
        assert_eq!(*second, [4, 5]);
        assert!(first.is_pending() && !second.is_pending());
        assert_eq!(*first, [2, 3, 4]);
    }

    #[test]
    fn a_long_chain_needs_no_deep_stack() {
        assert_eq!(*(0..256_003).fold(Bytes::new([0]), |bytes, _| incremented(&bytes)), [3]);
        let read_on_the_way = |bytes, _| Some(incremented(&bytes)).filter(|next| next[0] != bytes[0]).unwrap();
        assert_eq!(*(0..256_003).fold(Bytes::new([0]), read_on_the_way), [3]);
    }
}
