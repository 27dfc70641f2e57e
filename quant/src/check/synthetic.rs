//! Made-up inputs, on which a model whose weights alone are rounded can be checked without samples.

use xconv_ir::traits::Role;
use xconv_ir::{DType, Graph, Model, Op, Tensor, ValueId};
use xconv_runtime::{Options, Program};

use super::Example;
use crate::facts::readers;

const EXAMPLES: usize = 2;
/// The sizes that are tried for the open axes after the first: a network may need room for its strides.
const OPEN_SIZES: [usize; 3] = [32, 224, 1];
/// The most elements of one made-up input.
const MOST_ELEMENTS: usize = 1 << 24;

/// The examples of each signature that runs on such inputs and gives finite results.
pub(crate) fn synthetic_examples(model: &Model) -> Vec<Example> {
    let Ok(mut session) = Program::brief(model.clone(), Options::default()).and_then(|program| program.session())
    else {
        return Vec::new();
    };
    let mut random = fastrand::Rng::with_seed(0);
    let mut examples = Vec::new();
    let has_state = !model.variables.is_empty();
    for (signature, entry) in model.signatures.iter().enumerate() {
        let mut example = |call: usize, open_size: usize| {
            let inputs = made_up_inputs(&entry.graph, open_size, has_state.then_some(call), &mut random)?;
            let outputs = session.run(signature, &inputs).ok()?;
            Some(Example { signature, inputs, outputs, counts: true })
        };
        examples.extend((0..EXAMPLES).map_while(|call| OPEN_SIZES.into_iter().find_map(|size| example(call, size))));
    }
    let is_finite = |tensor: &Tensor| tensor.values::<f32>().is_err() || tensor.to_f64s().iter().all(|x| x.is_finite());
    examples.iter_mut().for_each(|example| example.counts = example.outputs.iter().all(is_finite));
    examples
}

/// `call` counts the calls of a model with state. Its indices count up too, since one may be a position in a cache, and
/// what was never written there gives results that no real call has.
fn made_up_inputs(
    graph: &Graph,
    open_size: usize,
    call: Option<usize>,
    random: &mut fastrand::Rng,
) -> Option<Vec<Tensor>> {
    let readers = readers(graph);
    let input = |&id: &ValueId| {
        let ty = &graph[id].ty;
        let size = |axis: usize| ty.shape[axis].fixed().unwrap_or(if axis == 0 { 1 } else { open_size });
        let shape: Vec<usize> = (0..ty.rank()).map(size).collect();
        let count = Tensor::allowed_len(ty.dtype, &shape).ok().filter(|&count| count <= MOST_ELEMENTS)?;
        let values: Vec<f32> = match (ty.dtype, table_rows(graph, &readers, id)) {
            (_, Some(rows)) => {
                let index = |place| call.map_or_else(|| random.usize(..rows), |call| (call * count + place) % rows);
                (0..count).map(index).map(|row| row as f32).collect()
            }
            (DType::U8, None) => (0..count).map(|_| f32::from(random.u8(..))).collect(),
            (dtype, None) if dtype.is_float() => (0..count).map(|_| random.f32()).collect(),
            // One is a mask that hides nothing, a length, and an index into all but the least of tables.
            _ => vec![1.0; count],
        };
        Some(Tensor::new(&shape, values).cast(ty.dtype))
    };
    graph.inputs.iter().map(input).collect()
}

/// The rows of the shortest table that the value is an index into, once it is cast or rearranged.
fn table_rows(graph: &Graph, readers: &[Vec<usize>], input: ValueId) -> Option<usize> {
    let mut pending = vec![input];
    let mut seen = std::collections::HashSet::new();
    let mut rows = Vec::new();
    while let Some(id) = pending.pop() {
        for node in readers[id.0].iter().filter(|&&index| seen.insert(index)).map(|&index| &graph.nodes[index]) {
            let hands_on = node.op.traits().moves_data() || matches!(node.op, Op::Cast { .. });
            match node.op {
                Op::Gather { axis, .. } if node.inputs[1] == id => {
                    rows.extend(graph[node.inputs[0]].ty.shape[axis].fixed())
                }
                _ if hands_on && node.operands(Role::Data).any(|data| data == id) => pending.extend(&node.outputs),
                _ => {}
            }
        }
    }
    rows.into_iter().min().filter(|&rows| rows > 0)
}
