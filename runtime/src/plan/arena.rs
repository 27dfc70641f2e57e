//! Places cells in the arena, so that those which are alive together do not overlap.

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
pub(crate) enum Role {
    Input(usize),
    Output(usize),
    Scratch,
}

/// Two accesses of a step are disjoint, or are inputs with the same bytes.
#[derive(Debug, Clone)]
pub(crate) struct Access {
    pub bytes: Range<usize>,
    pub role: Role,
}

pub(super) struct Layout {
    pub cells: Vec<Range<usize>>,
    pub accesses: Vec<Vec<Access>>,
    pub expired: Vec<Vec<usize>>,
    pub bytes: usize,
}

/// The first and last steps that need a cell.
#[derive(Debug, Clone, Copy)]
struct Life {
    first: usize,
    last: usize,
}

pub(super) fn lay_out(steps: &[Step], outputs: &[Slot], sizes: &[Option<usize>], labels: &[usize]) -> Result<Layout> {
    let lives = lives(steps, outputs, sizes.len(), labels);
    let mut expired = vec![Vec::new(); steps.len() + 2];
    let mut requests = Vec::new();
    for (cell, (size, life)) in sizes.iter().zip(lives).enumerate() {
        if let (None, Some(life)) = (size, life) {
            expired[life.last + 1].push(cell);
        }
        requests.push(size.zip(life).unwrap_or((0, Life { first: 0, last: 0 })));
    }
    for (index, step) in steps.iter().enumerate() {
        let scratch = if let Action::Kernel(prepared) = &step.action { prepared.kernel.scratch_bytes() } else { 0 };
        requests.push((scratch, Life { first: index, last: index }));
    }

    let mut cells = place(&requests)?;
    let bytes = cells.iter().map(|cell| cell.end).max().unwrap_or(0);
    let scratch = cells.split_off(sizes.len());
    let accesses = steps.iter().zip(scratch).map(|(step, scratch)| accesses(step, &cells, scratch)).collect();
    Ok(Layout { cells, accesses, expired, bytes })
}

fn lives(steps: &[Step], outputs: &[Slot], cell_count: usize, labels: &[usize]) -> Vec<Option<Life>> {
    let mut lives: Vec<Option<Life>> = vec![None; cell_count];
    let touch = |life: &mut Option<Life>, at| life.get_or_insert(Life { first: at, last: at }).last = at;
    for (index, step) in steps.iter().enumerate() {
        step.inputs.iter().chain(&step.outputs).filter_map(Slot::cell).for_each(|cell| touch(&mut lives[cell], index));
        if let Action::Jump(label) = step.action {
            // What a loop takes from before it is needed again in its next turn.
            let top = labels[label];
            let entering = lives.iter_mut().flatten().filter(|life| life.first < top && top < life.last);
            entering.for_each(|life| life.last = index);
        }
    }
    outputs.iter().filter_map(Slot::cell).for_each(|cell| touch(&mut lives[cell], steps.len()));
    lives
}

/// Puts each request, largest first, in the lowest gap that is free for its whole life.
fn place(requests: &[(usize, Life)]) -> Result<Vec<Range<usize>>> {
    let mut order: Vec<usize> = (0..requests.len()).filter(|&index| requests[index].0 > 0).collect();
    order.sort_by_key(|&index| Reverse(requests[index].0));
    let mut ranges = vec![0..0; requests.len()];
    // The requests that are placed, under each period that they live in, so that a long plan takes linear time.
    let periods = |life: Life| life.first / PERIOD..=life.last / PERIOD;
    let mut placed = vec![Vec::new(); requests.iter().map(|(_, life)| life.last / PERIOD + 1).max().unwrap_or(0)];
    for index in order {
        let (size, life) = requests[index];
        let mut neighbours: Vec<&Range<usize>> = Vec::new();
        for period in periods(life) {
            // Each is met once, in the period where the two lives begin to overlap.
            let meets = |other: Life| {
                let first = other.first.max(life.first);
                first <= other.last.min(life.last) && first / PERIOD == period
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
        placed[periods(life)].iter_mut().for_each(|period| period.push(index));
    }
    Ok(ranges)
}

fn accesses(step: &Step, cells: &[Range<usize>], scratch: Range<usize>) -> Vec<Access> {
    let mut accesses = vec![Access { bytes: scratch, role: Role::Scratch }];
    let inputs = step.inputs.iter().zip((0..).map(Role::Input));
    for (slot, role) in inputs.chain(step.outputs.iter().zip((0..).map(Role::Output))) {
        if let Storage::Arena(cell) = slot.storage {
            accesses.push(Access { bytes: cells[cell].clone(), role });
        }
    }
    accesses.sort_by_key(|access| (access.bytes.start, access.bytes.end));
    accesses
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_alive_together_are_disjoint() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..256 {
            let draw = |random: &mut fastrand::Rng| {
                let first = random.usize(..20) * PERIOD / 4;
                (random.usize(..500), Life { first, last: first + random.usize(..8) * PERIOD / 4 })
            };
            let requests: Vec<_> = (0..random.usize(..40)).map(|_| draw(&mut random)).collect();
            let ranges = place(&requests).unwrap();
            for (i, (a, (size, life))) in ranges.iter().zip(&requests).enumerate() {
                assert!(a.len() == *size && a.start % ALIGNMENT == 0);
                for (b, (_, other)) in ranges.iter().zip(&requests).take(i) {
                    let together = life.first <= other.last && other.first <= life.last;
                    assert!(!together || a.end <= b.start || b.end <= a.start);
                }
            }
        }
    }

    #[test]
    fn a_chain_needs_two_cells() {
        let requests: Vec<_> = (0..10).map(|first| (640, Life { first, last: first + 1 })).collect();
        assert_eq!(place(&requests).unwrap().iter().map(|range| range.end).max(), Some(1280));
    }
}
