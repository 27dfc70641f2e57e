//! Finds the values that are a function of each element of one earlier value, and computes each in a single step.
//!
//! On bytes, the reference kernels turn any such group of operators into a table. `x * logistic(x)` is one.

use std::collections::HashMap;

use xconv_ir::op::{Activation, Binary};
use xconv_ir::shape::Operand;
use xconv_ir::{Bytes, DType, Op, Tensor};

use super::{Action, Slot, Step, Storage, readers, with_shape};
use crate::reference;
use crate::simd::{Function, Map};

/// How a value follows from `source`.
#[derive(Clone)]
struct Derived {
    source: Slot,
    map: Map,
    operators: String,
}

/// By buffer.
type Known = HashMap<usize, Derived>;

pub(super) fn find(steps: &mut Vec<Step>, outputs: &[Slot]) {
    let mut known = Known::new();
    for step in steps.iter_mut() {
        if step.is_barrier() {
            known.clear();
        } else if let Some(derived) = table(step, &known).or_else(|| function(step, &known))
            && let Some(buffer) = step.outputs[0].buffer()
        {
            step.action = Action::Map(derived.map.clone(), derived.operators.clone());
            step.inputs = vec![derived.source.clone()];
            known.insert(buffer, derived);
        }
    }
    let read = readers(steps, outputs);
    let is_read = |step: &Step| step.outputs[0].buffer().is_some_and(|buffer| read.contains_key(&buffer));
    steps.retain(|step| !matches!(step.action, Action::Map(..)) || is_read(step));
}

/// A table may stand for any number of operators, and each step of the chain holds a label of its own.
fn shortened(operators: &str) -> String {
    const MOST_NAMED: usize = 6;
    match operators.match_indices('+').nth(MOST_NAMED - 1) {
        Some((end, _)) => format!("{}+…", &operators[..end]),
        None => operators.to_owned(),
    }
}

fn same_place(a: &Slot, b: &Slot) -> bool {
    match (&a.storage, &b.storage) {
        (Storage::Arena(a), Storage::Arena(b)) | (Storage::Input(a), Storage::Input(b)) => a == b,
        _ => false,
    }
}

fn table(step: &Step, known: &Known) -> Option<Derived> {
    // With one scale on each side, a requantization is elementwise too.
    let op = step.planned().filter(|op| op.traits().is_elementwise || matches!(op, Op::Quantize { .. }))?;
    // A table holds every byte, and a quotient has no value for one of them.
    if matches!(op, Op::Binary(Binary::Div, _)) {
        return None;
    }
    let is_byte = |slot: &Slot| matches!(slot.ty.dtype, DType::I8 | DType::U8);
    let has_one_scale = |slot: &Slot| slot.ty.quantization.as_ref().is_some_and(|own| !own.is_per_axis());
    if !step.inputs.iter().chain(&step.outputs).all(|slot| is_byte(slot) && has_one_scale(slot)) {
        return None;
    }
    let out = &step.outputs[0];
    let mut source: Option<&Slot> = None;
    let mut operators = String::new();
    let mut columns = Vec::new();
    for slot in &step.inputs {
        let entries: Vec<u8> = if let Some(constant) = slot.constant() {
            vec![constant.splat().map(|_| constant.bytes()[0])?; 256]
        } else {
            let derived = slot.buffer().and_then(|buffer| known.get(&buffer));
            let own = derived.map_or(slot, |derived| &derived.source);
            if !same_place(source.get_or_insert(own), own) || slot.ty.shape != out.ty.shape {
                return None;
            }
            match derived {
                Some(Derived { map: Map::Table(entries), operators: before, .. }) => {
                    operators = format!("{}+", shortened(before));
                    entries.to_vec()
                }
                _ => (0..=255).collect(),
            }
        };
        columns
            .push((with_shape(&slot.ty, &[256]), Tensor::from_bytes(slot.ty.dtype, &[256], Bytes::new(entries)).ok()?));
    }
    let operands: Vec<Operand<'_>> =
        columns.iter().map(|(ty, tensor)| Operand { ty, constant: Some(tensor), partial: None }).collect();
    let results = reference::evaluate(op, &operands, &[with_shape(&out.ty, &[256])]).ok()?;
    let entries = Box::new(results[0].bytes()[..].try_into().ok()?);
    Some(Derived { source: source?.clone(), map: Map::Table(entries), operators: operators + op.name() })
}

fn function(step: &Step, known: &Known) -> Option<Derived> {
    let op = step.planned().filter(|_| step.inputs.iter().all(|slot| slot.ty.dtype == DType::F32))?;
    let derived = |source: &Slot, function, operators| Derived {
        source: source.clone(),
        map: Map::Function(function),
        operators,
    };
    let swish = |x: &Slot, gate: &Slot| {
        let Derived { source, map, operators } = known.get(&gate.buffer()?)?;
        let matches = *map == Map::Function(Function::Logistic) && same_place(source, x) && x.ty == gate.ty;
        matches.then(|| derived(x, Function::Swish, format!("{operators}+{}", op.name())))
    };
    match (op, &step.inputs[..]) {
        (Op::Binary(Binary::Mul, Activation::None), [x, y]) => swish(x, y).or_else(|| swish(y, x)),
        (_, [x]) => Some(derived(x, Function::of(op)?, op.name().to_owned())),
        _ => None,
    }
}
