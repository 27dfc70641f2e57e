//! The arena in which TFLite Micro allocates a file, on a 64-bit machine with the reference kernels.
//!
//! Whatever lasts grows down from the arena's end. Its start serves three things in turn: the descriptions of a node's
//! tensors while that node is prepared, the planner's tables, and the planned buffers. Any of them can set the size.

mod kernels;
pub(super) mod planner;

use std::collections::BTreeSet;

use xconv_ir::tflite::outline::{Outline, StoredOperator, StoredTensor, outline};
use xconv_ir::tflite::{self, Builtin};
use xconv_ir::{Bytes, MAX_NESTING, Result};

use self::kernels::Needs;
use self::planner::{ALIGNMENT, Buffer, MOST_BUFFERS, planned_bytes};

/// The metadata in which a compiler places tensors: three numbers, and then an offset or -1 for each tensor.
const OFFLINE_PLAN: &str = "OfflineMemoryAllocation";

// The sizes of the runtime's own records.
const ALLOCATORS: usize = 480;
const SUBGRAPH: usize = 32;
const TENSOR: usize = 24;
const NODE: usize = 64;
const VARIABLE: usize = 48;
const SCRATCH_HANDLE: usize = 8;
const SCRATCH_REQUEST: usize = 16;
/// The list of requests keeps room for this many more.
const SPARE_REQUESTS: usize = 12;
const LIFETIME: usize = 32;
const PLANNER_ENTRY: usize = 40;

/// For the arena's own alignment, and for records that another release has made a little larger.
const SLACK: usize = 256;

/// `None` if TFLite Micro lacks an operator, or a size is unknown or absurd.
pub(crate) fn micro_arena_bytes(file: &Bytes) -> Result<Option<usize>> {
    let graphs = outline(file)?;
    let plan = tflite::metadata(file)?.into_iter().find(|entry| entry.name == OFFLINE_PLAN);
    let numbers = plan.iter().flat_map(|entry| entry.data.as_chunks().0).map(|&bytes| i32::from_le_bytes(bytes));
    let offsets: Vec<Option<usize>> = numbers.skip(3).map(|offset| offset.try_into().ok()).collect();
    Ok(Allocation::new(&graphs, &offsets).and_then(|allocation| allocation.bytes()))
}

/// The resource variables, each once.
pub(crate) fn variable_names(graphs: &[Outline]) -> BTreeSet<&str> {
    let handles = graphs.iter().flat_map(|graph| &graph.operators).filter(|own| own.builtin == Builtin::VAR_HANDLE);
    handles.map(|handle| handle.name.as_str()).collect()
}

fn aligned(bytes: usize) -> usize {
    bytes.next_multiple_of(ALIGNMENT)
}

/// TFLite Micro counts a buffer's bytes in 32 bits. Elements of under a byte take a whole one.
fn byte_size(tensor: &StoredTensor) -> Option<usize> {
    let element = tensor.dtype.map_or(if tensor.is_resource { 4 } else { 1 }, |dtype| dtype.size());
    let bytes = tensor.shape.iter().try_fold(element, |bytes, &size| bytes.checked_mul(size));
    bytes.filter(|&bytes| i32::try_from(bytes).is_ok())
}

/// A tensor's full description, which holds a zero point for each scale.
fn description_bytes(tensor: &StoredTensor) -> usize {
    const PLAIN: usize = 64;
    const QUANTIZATION: usize = 32;
    PLAIN + if tensor.scales > 0 { QUANTIZATION + 4 * tensor.scales } else { 0 }
}

struct Allocation<'a> {
    graphs: &'a [Outline],
    /// For each operator of each graph.
    needs: Vec<Vec<Needs>>,
    /// For each tensor of each graph, its buffer if it is planned.
    tensors: Vec<Vec<Option<Buffer>>>,
    scratch: Vec<Buffer>,
    /// The bytes of the state tensors that are not planned.
    state: usize,
    step: usize,
}

const UNUSED: usize = usize::MAX;

impl<'a> Allocation<'a> {
    fn new(graphs: &'a [Outline], offsets: &[Option<usize>]) -> Option<Self> {
        if graphs.is_empty() || graphs.iter().map(|graph| graph.tensors.len()).sum::<usize>() > MOST_BUFFERS {
            return None;
        }
        let mut offsets = offsets.iter().copied();
        let mut allocation =
            Self { graphs, needs: Vec::new(), tensors: Vec::new(), scratch: Vec::new(), state: 0, step: 0 };
        for graph in graphs {
            let mut buffers = Vec::new();
            for tensor in &graph.tensors {
                let (bytes, offset) = (byte_size(tensor)?, offsets.next().flatten());
                let is_state = tensor.is_variable && offset.is_none();
                allocation.state += if is_state { aligned(bytes) } else { 0 };
                let is_planned = !tensor.is_constant && !is_state && bytes > 0;
                buffers.push(is_planned.then_some(Buffer { bytes, first: UNUSED, last: UNUSED, offset }));
            }
            allocation.tensors.push(buffers);
            let needs = graph.operators.iter().map(|operator| kernels::needs(graph, operator));
            allocation.needs.push(needs.collect::<Option<_>>()?);
        }
        allocation.follow(0, 0)?;
        Some(allocation)
    }

    /// Notes when each buffer is in use. The steps of a subgraph lie within the step of the operator that runs it.
    fn follow(&mut self, index: usize, depth: usize) -> Option<()> {
        let graph = &self.graphs[index];
        self.touch(index, graph.inputs.iter().copied());
        for (place, operator) in graph.operators.iter().enumerate() {
            self.step += 1;
            // Subgraphs that run each other would never end.
            if depth > MAX_NESTING || self.step > 4 * MOST_BUFFERS {
                return None;
            }
            let first = self.step;
            self.touch(index, operator.outputs.iter().copied());
            for &called in &operator.subgraphs {
                self.step += 1;
                self.follow(called, depth + 1)?;
            }
            self.touch(index, operator.inputs.iter().flatten().chain(&operator.outputs).copied());
            let buffer = |&bytes: &usize| Buffer { bytes, first, last: self.step, offset: None };
            self.scratch.extend(self.needs[index][place].scratch.iter().map(buffer));
        }
        self.touch(index, graph.outputs.iter().copied());
        Some(())
    }

    fn touch(&mut self, graph: usize, tensors: impl Iterator<Item = usize>) {
        for tensor in tensors {
            let Some(buffer) = &mut self.tensors[graph][tensor] else { continue };
            buffer.first = buffer.first.min(self.step);
            buffer.last = self.step;
        }
    }

    fn bytes(&self) -> Option<usize> {
        let buffers: Vec<Buffer> = self.tensors.iter().flatten().flatten().chain(&self.scratch).copied().collect();
        if buffers.len() > MOST_BUFFERS {
            return None;
        }
        let tensors: usize = self.tensors.iter().map(Vec::len).sum();
        let requests = SCRATCH_REQUEST * (self.scratch.len() + SPARE_REQUESTS);

        let mut lasting = self.records() + self.needs.iter().flatten().map(|needs| needs.initial).sum::<usize>();
        let mut preparing = 0;
        for needs in self.needs.iter().flatten() {
            lasting += needs.prepared;
            preparing = preparing.max(lasting + requests + needs.passing);
        }
        lasting += self.variables() + self.state + SCRATCH_HANDLE * self.scratch.len();
        let tables = SUBGRAPH * self.graphs.len() + LIFETIME * (tensors + self.scratch.len());
        let planning = lasting + requests + tables + PLANNER_ENTRY * buffers.len();
        let running = lasting + self.ports() + planned_bytes(&buffers);
        Some(aligned(preparing.max(planning).max(running) + SLACK))
    }

    fn records(&self) -> usize {
        let of_graph = |graph: &Outline| SUBGRAPH + TENSOR * graph.tensors.len() + NODE * graph.operators.len();
        ALLOCATORS + self.graphs.iter().map(of_graph).sum::<usize>()
    }

    fn ports(&self) -> usize {
        let main = &self.graphs[0];
        let of_port = |&tensor: &usize| ALIGNMENT + description_bytes(&main.tensors[tensor]);
        main.inputs.iter().chain(&main.outputs).map(of_port).sum()
    }

    /// A resource variable takes the size of what is assigned to it.
    fn variables(&self) -> usize {
        let assigned = |graph: &Outline, name: &str| {
            let is_handle = |own: &&StoredOperator| own.builtin == Builtin::VAR_HANDLE && own.name == name;
            let handles: Vec<usize> =
                graph.operators.iter().filter(is_handle).flat_map(|own| own.outputs.clone()).collect();
            let value = |own: &StoredOperator| match (own.builtin, &own.inputs[..]) {
                (Builtin::ASSIGN_VARIABLE, &[Some(handle), value]) if handles.contains(&handle) => value,
                _ => None,
            };
            graph.operators.iter().find_map(value).and_then(|value| byte_size(&graph.tensors[value]))
        };
        let of_variable = |name| self.graphs.iter().find_map(|graph| assigned(graph, name)).unwrap_or(0);
        variable_names(self.graphs).into_iter().map(|name| VARIABLE + aligned(of_variable(name))).sum()
    }
}
