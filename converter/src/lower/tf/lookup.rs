//! Hash tables whose keys are integers. Their entries are known once the model is loaded, so they become constants.

use xconv_ir::op::Comparison;
use xconv_ir::{DType, Op, Result, Tensor, ValueId, require, unsupported};

use crate::lower::compose::ROWS_OF;
use crate::lower::walk::{Call, Item, Row, Rule};
use crate::read::source::table_parts;

pub(super) const ROWS: &[Row] = &[
    ("LookupTableFind LookupTableFindV2", Rule::One(find)),
    (
        "LookupTableSize LookupTableSizeV2",
        Rule::One(|c| Ok(c.constant(Tensor::scalar(Table::of(c)?.keys.len() as i64)))),
    ),
];

/// A table gets a slot for every number between its least and greatest key, if that takes no more slots than this or
/// than a few for each key.
const FREE_SLOTS: usize = 256;
const SLOTS_FOR_EACH_KEY: usize = 4;

struct Table {
    /// Distinct, and ascending.
    keys: Vec<i64>,
    values: ValueId,
}

impl Table {
    fn of(c: &Call<'_>) -> Result<Self> {
        let stored = |name: String| c.lowering.module.variables.get(&name);
        let parts =
            if let Some(Item::Variable(name)) = c.items.first() { table_parts(name).map(stored) } else { [None; 2] };
        let [Some(keys), Some(values)] = parts else {
            return Err(unsupported!(
                "the table must hold numbers, from constants or the checkpoint and not from a file"
            ));
        };
        require!(keys.dtype().is_integer(), "the table's keys are {}", keys.dtype());
        require!(keys.shape() == values.shape(), "the table has {} keys for {} values", keys.ty(), values.ty());
        let values = c.reshape_fixed(c.constant(c.lowering.computed_tensor(values)?), &[keys.len()])?;
        let mut entries: Vec<(i64, usize)> = keys.to_i64s().into_iter().zip(0..).collect();
        entries.sort_unstable();
        entries.dedup_by_key(|(key, _)| *key);
        let (keys, places): (Vec<i64>, Vec<usize>) = entries.into_iter().unzip();
        Ok(Self { keys, values: c.op(ROWS_OF, &[values, c.ints(&places)?])? })
    }
}

fn find(c: &Call<'_>) -> Result<ValueId> {
    let Table { keys, values } = Table::of(c)?;
    let wanted = c.input(1)?;
    let default = c.input(2)?;
    let values = c.cast(values, c.dtype(default))?;
    let (Some(&least), Some(&greatest)) = (keys.first(), keys.last()) else {
        return c.broadcast_to(default, &c.shape(wanted));
    };
    let is_dense = greatest.abs_diff(least) < FREE_SLOTS.max(SLOTS_FOR_EACH_KEY * keys.len()) as u64;
    // One slot on either side stands for all the numbers beyond.
    let margins = least.checked_sub(1).zip(greatest.checked_add(1));
    let wanted = c.cast(wanted, DType::I64)?;
    if let Some((below, above)) = margins.filter(|_| is_dense && c.rank(default) == 0) {
        let mut entries = vec![keys.len(); above.abs_diff(below) as usize + 1];
        keys.iter().enumerate().for_each(|(entry, key)| entries[key.abs_diff(below) as usize] = entry);
        let with_default = c.concat(&[values, c.reshape_fixed(default, &[1])?], 0)?;
        let slots = c.materialized(c.op(ROWS_OF, &[with_default, c.ints(&entries)?])?);
        let [below, above] = [below, above].map(|key| c.constant(Tensor::scalar(key)));
        return c.op(ROWS_OF, &[slots, c.sub(c.minimum(c.maximum(wanted, below)?, above)?, below)?]);
    }
    let count = keys.len();
    let keys = c.constant(Tensor::vector(keys));
    let place = search(c, keys, count, wanted)?;
    let is_found = c.binary(Comparison::Equal, c.op(ROWS_OF, &[keys, place])?, wanted)?;
    c.op(Op::Select, &[is_found, c.op(ROWS_OF, &[values, place])?, default])
}

/// The place of the last key that is not over the wanted one, or zero, by halving.
fn search(c: &Call<'_>, keys: ValueId, count: usize, wanted: ValueId) -> Result<ValueId> {
    let mut first = c.int(0)?;
    let mut candidates = count;
    while candidates > 1 {
        let half = candidates / 2;
        let middle = c.add(first, half as f64)?;
        first = c.select(c.binary(Comparison::LessEqual, c.op(ROWS_OF, &[keys, middle])?, wanted)?, middle, first)?;
        candidates -= half;
    }
    Ok(first)
}
