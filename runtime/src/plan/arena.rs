//! Places buffers in the arena, so that those which are alive together do not overlap.

use std::cmp::Reverse;
use std::ops::Range;

use xconv_ir::{Result, require};

use super::{Action, Slot, Step, Storage};
use crate::aligned::ALIGNMENT;

/// A fuzzer learns nothing more from a larger model.
const MAX_ARENA_BYTES: usize = if cfg!(fuzzing) { 16 << 20 } else { 8 << 30 };

/// The steps in a period of [`place`].
const PERIOD: usize = 256;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Purpose {
    Input(usize),
    Output(usize),
    Scratch,
}

/// Two accesses of a step are disjoint, or are inputs with the same bytes.
#[derive(Debug, Clone)]
pub(crate) struct Access {
    pub bytes: Range<usize>,
    pub purpose: Purpose,
}

pub(super) struct Layout {
    pub buffers: Vec<Range<usize>>,
    pub accesses: Vec<Vec<Access>>,
    pub expired: Vec<Vec<usize>>,
    pub bytes: usize,
}

/// The first and last steps that need a buffer.
#[derive(Debug, Clone, Copy)]
struct Lifetime {
    first: usize,
    last: usize,
}

pub(super) fn lay_out(steps: &[Step], outputs: &[Slot], sizes: &[Option<usize>], labels: &[usize]) -> Result<Layout> {
    let lifetimes = lifetimes(steps, outputs, sizes.len(), labels);
    let mut expired = vec![Vec::new(); steps.len() + 2];
    let mut requests = Vec::new();
    for (buffer, (size, lifetime)) in sizes.iter().zip(lifetimes).enumerate() {
        if let (None, Some(lifetime)) = (size, lifetime) {
            expired[lifetime.last + 1].push(buffer);
        }
        requests.push(size.zip(lifetime).unwrap_or((0, Lifetime { first: 0, last: 0 })));
    }
    for (index, step) in steps.iter().enumerate() {
        let scratch = if let Action::Kernel(prepared) = &step.action { prepared.kernel.scratch_bytes() } else { 0 };
        requests.push((scratch, Lifetime { first: index, last: index }));
    }

    let mut buffers = place(&requests)?;
    let bytes = buffers.iter().map(|buffer| buffer.end).max().unwrap_or(0);
    let scratch = buffers.split_off(sizes.len());
    let accesses = steps.iter().zip(scratch).map(|(step, scratch)| accesses(step, &buffers, scratch)).collect();
    Ok(Layout { buffers, accesses, expired, bytes })
}

fn lifetimes(steps: &[Step], outputs: &[Slot], buffer_count: usize, labels: &[usize]) -> Vec<Option<Lifetime>> {
    let mut lifetimes: Vec<Option<Lifetime>> = vec![None; buffer_count];
    let touch =
        |lifetime: &mut Option<Lifetime>, at| lifetime.get_or_insert(Lifetime { first: at, last: at }).last = at;
    for (index, step) in steps.iter().enumerate() {
        step.inputs
            .iter()
            .chain(&step.outputs)
            .filter_map(Slot::buffer)
            .for_each(|buffer| touch(&mut lifetimes[buffer], index));
        if let Action::Jump(label) = step.action {
            // What a loop takes from before it is needed again in its next iteration.
            let top = labels[label];
            let entering =
                lifetimes.iter_mut().flatten().filter(|lifetime| lifetime.first < top && top < lifetime.last);
            entering.for_each(|lifetime| lifetime.last = index);
        }
    }
    outputs.iter().filter_map(Slot::buffer).for_each(|buffer| touch(&mut lifetimes[buffer], steps.len()));
    lifetimes
}

/// Puts each request, largest first, in the lowest gap that is free for its whole lifetime.
fn place(requests: &[(usize, Lifetime)]) -> Result<Vec<Range<usize>>> {
    let mut order: Vec<usize> = (0..requests.len()).filter(|&index| requests[index].0 > 0).collect();
    order.sort_by_key(|&index| Reverse(requests[index].0));
    let mut ranges = vec![0..0; requests.len()];
    // The requests that are placed, under each period that they live in, so that a long plan takes linear time.
    let periods = |lifetime: Lifetime| lifetime.first / PERIOD..=lifetime.last / PERIOD;
    let mut placed =
        vec![Vec::new(); requests.iter().map(|(_, lifetime)| lifetime.last / PERIOD + 1).max().unwrap_or(0)];
    for index in order {
        let (size, lifetime) = requests[index];
        let mut neighbours: Vec<&Range<usize>> = Vec::new();
        for period in periods(lifetime) {
            // Each is met once, in the period where the two lives begin to overlap.
            let meets = |other: Lifetime| {
                let first = other.first.max(lifetime.first);
                first <= other.last.min(lifetime.last) && first / PERIOD == period
            };
            let others = placed[period].iter().filter(|&&other: &&usize| meets(requests[other].1));
            neighbours.extend(others.map(|&other| &ranges[other]));
        }
        neighbours.sort_by_key(|taken| taken.start);
        let mut start = 0usize;
        for taken in neighbours {
            if start.saturating_add(size) <= taken.start {
                break;
            }
            start = start.max(taken.end.next_multiple_of(ALIGNMENT));
        }
        require!(start.saturating_add(size) <= MAX_ARENA_BYTES, "the activations are over the limit of 8 GiB");
        ranges[index] = start..start + size;
        placed[periods(lifetime)].iter_mut().for_each(|period| period.push(index));
    }
    Ok(ranges)
}

fn accesses(step: &Step, buffers: &[Range<usize>], scratch: Range<usize>) -> Vec<Access> {
    let mut accesses = vec![Access { bytes: scratch, purpose: Purpose::Scratch }];
    let inputs = step.inputs.iter().zip((0..).map(Purpose::Input));
    for (slot, purpose) in inputs.chain(step.outputs.iter().zip((0..).map(Purpose::Output))) {
        if let Storage::Arena(buffer) = slot.storage {
            accesses.push(Access { bytes: buffers[buffer].clone(), purpose });
        }
    }
    accesses.sort_by_key(|access| (access.bytes.start, access.bytes.end));
    accesses
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_alive_together_are_disjoint() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..256 {
            let draw = |random: &mut fastrand::Rng| {
                let first = random.usize(..20) * PERIOD / 4;
                (random.usize(..500), Lifetime { first, last: first + random.usize(..8) * PERIOD / 4 })
            };
            let requests: Vec<_> = (0..random.usize(..40)).map(|_| draw(&mut random)).collect();
            let ranges = place(&requests).unwrap();
            for (i, (a, (size, lifetime))) in ranges.iter().zip(&requests).enumerate() {
                assert!(a.len() == *size && a.start % ALIGNMENT == 0);
                for (b, (_, other)) in ranges.iter().zip(&requests).take(i) {
                    let together = lifetime.first <= other.last && other.first <= lifetime.last;
                    assert!(!together || a.end <= b.start || b.end <= a.start);
                }
            }
        }
    }

    #[test]
    fn a_chain_needs_two_buffers() {
        let requests: Vec<_> = (0..10).map(|first| (640, Lifetime { first, last: first + 1 })).collect();
        assert_eq!(place(&requests).unwrap().iter().map(|range| range.end).max(), Some(1280));
    }
}
