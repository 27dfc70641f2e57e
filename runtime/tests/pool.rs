//! Runs the thread pool under loom, which tries the interleavings and the stale reads that the memory model allows.

#![allow(unsafe_code)]

#[path = "../src/threads/pool.rs"]
mod pool;

mod sync {
    pub use loom::cell::UnsafeCell;
    pub use loom::sync::atomic;
    pub use loom::thread;

    /// Rests at once, since a model has no clock.
    pub fn spin_until<T>(poll: impl Fn() -> Option<T>, rest: impl Fn()) -> T {
        loop {
            match poll() {
                Some(answer) => return answer,
                None => rest(),
            }
        }
    }
}

/// Loom fails any two accesses to it that the pool does not order.
struct Counter(sync::UnsafeCell<usize>);

// SAFETY: this is the claim under test, and loom stops the test where it is false.
unsafe impl Sync for Counter {}

impl Counter {
    fn increment(&self) -> usize {
        // SAFETY: as above.
        self.0.with_mut(|count| unsafe {
            *count += 1;
            *count
        })
    }
}

fn check(threads: usize, jobs: usize, preemptions: usize) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(preemptions);
    model.check(move || {
        let counters = || (0..threads).map(|_| Counter(sync::UnsafeCell::new(0))).collect::<Vec<_>>();
        let results = counters();
        let scratch = counters();
        let mut pool = pool::Pool::new(threads).unwrap();
        for job in 0..jobs {
            pool.run(threads, &|task, thread| {
                results[task].increment();
                scratch[thread].increment();
            });
            // Each task has run once, and the caller sees what it wrote.
            assert!(results.iter().all(|result| result.increment() == 2 * (job + 1)));
        }
    });
}

#[test]
fn a_late_worker_does_not_mix_two_jobs() {
    check(2, 2, 3);
}

#[test]
fn workers_take_each_task_once() {
    check(3, 1, 2);
}
