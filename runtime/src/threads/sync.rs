//! All that the pool synchronizes with. `tests/pool.rs` gives it loom's models of these instead.

use std::hint;
pub(super) use std::sync::atomic;
pub(super) use std::thread;
use std::time::{Duration, Instant};

/// Longer than the gap between two layers, and short enough that an idle session costs nothing.
const SPIN: Duration = Duration::from_micros(500);

/// The standard cell, with the methods of loom's.
pub(super) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub fn new(value: T) -> Self {
        Self(value.into())
    }

    pub fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        read(self.0.get())
    }

    pub fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
        write(self.0.get())
    }
}

/// Polls until there is an answer, with a call of `rest` between polls once [`SPIN`] has passed.
pub(super) fn spin_until<T>(poll: impl Fn() -> Option<T>, rest: impl Fn()) -> T {
    let mut start = None;
    loop {
        for _ in 0..256 {
            if let Some(answer) = poll() {
                return answer;
            }
            hint::spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() > SPIN {
            rest();
        }
    }
}
