//! Workers that spin briefly, then sleep.
//!
//! The caller never waits for a worker to wake: it takes every task that is left, and waits only for those begun.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::{io, mem};

use super::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use super::sync::thread::{self, JoinHandle};
use super::sync::{UnsafeCell, spin_until};

// The gate holds, from its low bits up: the workers inside the job, whether more may enter, and the job's number.
const INSIDE: u64 = OPEN - 1;
const OPEN: u64 = 1 << 16;
const STOP: u64 = 1 << 17;
const NEXT_JOB: u64 = 1 << 18;

/// Called with the task and the thread that runs it. The caller is thread 0.
type Task<'a> = dyn Fn(usize, usize) + Sync + 'a;

#[derive(Clone, Copy)]
struct Job {
    task: &'static Task<'static>,
    count: usize,
}

#[repr(align(128))]
struct Padded<T>(T);

struct Shared {
    gate: Padded<AtomicU64>,
    job: UnsafeCell<Option<Job>>,
    /// How many tasks are taken from each thread's share. A thread starts on its own share, so that it meets the same
    /// rows in one layer after another, and finds them in its cache.
    taken: Vec<Padded<AtomicUsize>>,
    panicked: AtomicBool,
}

// SAFETY: `job` is written only while the gate is closed and empty, and read only from inside it.
unsafe impl Sync for Shared {}

pub(super) struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
}

impl Pool {
    /// The most threads that the gate can count.
    pub const MAX_THREADS: usize = 1024;

    pub fn new(threads: usize) -> io::Result<Self> {
        assert!(threads <= Self::MAX_THREADS);
        let shared = Arc::new(Shared {
            gate: Padded(AtomicU64::new(0)),
            job: UnsafeCell::new(None),
            taken: (0..threads).map(|_| Padded(AtomicUsize::new(0))).collect(),
            panicked: AtomicBool::new(false),
        });
        let mut pool = Self { shared, workers: Vec::new() };
        for index in 1..threads {
            let shared = Arc::clone(&pool.shared);
            pool.workers
                .push(thread::Builder::new().name(format!("xconv-{index}")).spawn(move || shared.serve(index))?);
        }
        Ok(pool)
    }

    /// Runs each task below `count` exactly once. No two threads are given the same thread index.
    pub fn run(&mut self, count: usize, task: &Task<'_>) {
        let shared = &*self.shared;
        // SAFETY: only the lifetime changes. `drain` does not unwind, and every worker has left before this returns.
        let job = Job { task: unsafe { mem::transmute::<&Task<'_>, &'static Task<'static>>(task) }, count };
        // SAFETY: the gate is closed and empty, and `&mut self` rules out another caller.
        shared.job.with_mut(|slot| unsafe { *slot = Some(job) });
        shared.taken.iter().for_each(|taken| taken.0.store(0, Relaxed));
        shared.gate.0.fetch_add(NEXT_JOB | OPEN, Release);
        self.workers.iter().for_each(|worker| worker.thread().unpark());

        shared.drain(job, 0);
        shared.gate.0.fetch_and(!OPEN, AcqRel);
        spin_until(|| (shared.gate.0.load(Acquire) & INSIDE == 0).then_some(()), thread::yield_now);
        assert!(!shared.panicked.swap(false, Relaxed), "a kernel panicked");
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.gate.0.fetch_or(STOP, Release);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            // Workers catch their tasks' panics, so joining cannot fail.
            let _ = worker.join();
        }
    }
}

impl Shared {
    fn serve(&self, thread: usize) {
        let gate = &self.gate.0;
        let mut served = 0;
        loop {
            let is_news = |state: &u64| state & STOP != 0 || state / NEXT_JOB != served;
            let state = spin_until(|| Some(gate.load(Relaxed)).filter(is_news), thread::park);
            if state & STOP != 0 {
                return;
            }
            let entry = gate.fetch_update(Acquire, Relaxed, |state| (state & OPEN != 0).then_some(state + 1));
            served = entry.unwrap_or_else(|closed| closed) / NEXT_JOB;
            if entry.is_ok() {
                // SAFETY: this worker is inside the gate.
                if let Some(job) = self.job.with(|slot| unsafe { *slot }) {
                    self.drain(job, thread);
                }
                gate.fetch_sub(1, Release);
            }
        }
    }

    fn drain(&self, job: Job, thread: usize) {
        let threads = self.taken.len();
        let work = || {
            for owner in (thread..threads).chain(0..thread) {
                let [start, end] = [owner, owner + 1].map(|edge| (edge * job.count).div_ceil(threads));
                let take = || Some(start + self.taken[owner].0.fetch_add(1, Relaxed)).filter(|&task| task < end);
                while let Some(task) = take() {
                    (job.task)(task, thread);
                }
            }
        };
        if catch_unwind(AssertUnwindSafe(work)).is_err() {
            self.panicked.store(true, Relaxed);
        }
    }
}
