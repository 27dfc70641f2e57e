//! Runs kernels on buffers that adjoin an unreadable page, so that any access past an end is a crash.

#![allow(unsafe_code)]

use memmap2::MmapMut;
use xconv_ir::Type;

use super::Case;
use crate::Options;
use crate::kernel::{Buffers, Call};
use crate::simd::{Fusion, Target, WeightCache, prepare};
use crate::threads::Threads;

/// A multiple of the page size on every system.
const GUARD: usize = 1 << 16;

struct Guarded {
    map: MmapMut,
    start: usize,
    len: usize,
}

impl Guarded {
    fn new(bytes: &[u8], at_end: bool) -> Self {
        let readable = bytes.len().next_multiple_of(GUARD);
        let mut map = MmapMut::map_anon(readable + 2 * GUARD).unwrap();
        let start = if at_end { GUARD + readable - bytes.len() } else { GUARD };
        map[start..][..bytes.len()].copy_from_slice(bytes);
        for offset in [0, GUARD + readable] {
            // SAFETY: the pages lie in our own mapping, and `bytes` below never reaches them.
            assert_eq!(unsafe { libc::mprotect(map.as_mut_ptr().add(offset).cast(), GUARD, libc::PROT_NONE) }, 0);
        }
        Self { map, start, len: bytes.len() }
    }

    fn bytes(&mut self) -> &mut [u8] {
        &mut self.map[self.start..][..self.len]
    }
}

pub(super) fn run_between_guard_pages(case: &Case, options: &Options) {
    for (node, at_end) in case.graph.nodes.iter().flat_map(|node| [(node, false), (node, true)]) {
        let outputs: Vec<Type> = node.outputs.iter().map(|&id| case.graph[id].ty.clone()).collect();
        let call = Call { op: &node.op, inputs: &case.operands(&node.inputs), outputs: &outputs };
        let Some(kernel) = prepare(call, &Fusion::default(), Target::new(options, &WeightCache::default())) else {
            continue;
        };
        let mut inputs: Vec<Guarded> =
            node.inputs.iter().map(|id| Guarded::new(case.values[id.0].bytes(), at_end)).collect();
        let mut output = Guarded::new(case.values[node.outputs[0].0].bytes(), at_end);
        let mut scratch = Guarded::new(&vec![0; kernel.scratch_bytes().next_multiple_of(64)], at_end);
        let inputs: Vec<&[u8]> = inputs.iter_mut().map(|input| &*input.bytes()).collect();
        let mut threads = Threads::single();
        threads.reserve(kernel.thread_scratch_bytes()).unwrap();
        kernel
            .run(Buffers {
                inputs: &inputs,
                outputs: &mut [output.bytes()],
                scratch: scratch.bytes(),
                threads: &mut threads,
            })
            .unwrap();
    }
}
