//! Shares packed weights among a program's plans, whatever their signature and input shapes.

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use xconv_ir::Bytes;

/// The name of a way to pack, and every size that its result depends on.
pub(super) type Layout = (&'static str, [usize; 4]);

/// The address and length of the stored weights, and how they are packed.
type Key = (usize, usize, Layout);

/// Serves one instruction set. Packed weights live as long as a kernel uses them.
#[derive(Default)]
pub(crate) struct WeightCache(Mutex<HashMap<Key, Weak<dyn Any + Send + Sync>>>);

pub(super) struct Cached<T> {
    pub packed: T,
    /// Keeps other weights from taking the address in the key.
    _source: Bytes,
}

impl WeightCache {
    /// What `pack` makes of `source`, unless a kernel already has it.
    pub(super) fn get<T: Any + Send + Sync>(
        &self,
        source: &Bytes,
        layout: Layout,
        pack: &dyn Fn() -> Option<T>,
    ) -> Option<Arc<Cached<T>>> {
        let key = (source.as_ptr().addr(), source.len(), layout);
        // The lock is held while packing, so that threads which start together pack once.
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(found) = entries.get(&key).and_then(Weak::upgrade) {
            return found.downcast().ok();
        }
        if entries.len() == entries.capacity() {
            entries.retain(|_, entry| entry.strong_count() > 0);
        }
        let cached = Arc::new(Cached { packed: pack()?, _source: source.clone() });
        source.release();
        entries.insert(key, Arc::downgrade(&cached) as Weak<_>);
        Some(cached)
    }

    /// How many packed forms are in use.
    #[cfg(test)]
    pub fn count(&self) -> usize {
        self.0.lock().unwrap().values().filter(|entry| entry.strong_count() > 0).count()
    }
}
