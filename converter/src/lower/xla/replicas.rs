//! TPU clusters, sharding and collectives, for a graph that now runs on one device.

use xconv_ir::{Op, Result, ValueId, require, unsupported};

use crate::lower::hlo::require_lone_replicas;
use crate::lower::walk::{Call, Item, Row, Rule};

pub(super) const ROWS: &[Row] = &[
    ("XlaReplicaId TPUOrdinalSelector", Rule::One(|c| c.int(0))),
    ("XlaSharding", Rule::Items(unchanged)),
    ("XlaSpmdFullToShardShape XlaSpmdShardToFullShape", Rule::Items(unsplit)),
    ("XlaAllReduce XlaReduceScatter CrossReplicaSum", Rule::One(collective)),
    ("TPUReplicatedInput", Rule::Items(|c| require_lone_replicas(c.items.len()).and_then(|()| unchanged(c)))),
    ("TPUReplicatedOutput", Rule::Items(|c| require_lone_replicas(c.get("num_replicas")?).and_then(|()| unchanged(c)))),
    ("TPUPartitionedInput TPUPartitionedInputV2", Rule::Items(join_partitions)),
    ("TPUPartitionedOutput TPUPartitionedOutputV2", Rule::Handles(split_partitions)),
    ("TPUPartitionedCall", Rule::Items(partitioned_call)),
    ("TPUReplicateMetadata TPUCompilationResult", Rule::Items(|c| unchanged(c).map(|_| Vec::new()))),
];

fn unchanged(c: &Call<'_>) -> Result<Vec<Item>> {
    c.ignore_all();
    Ok(c.items.to_vec())
}

/// A sharding is a message whose first field is its kind. Only kind 3 splits a tensor into tiles.
fn unsplit(c: &Call<'_>) -> Result<Vec<Item>> {
    match c.get::<&[u8]>("manual_sharding")? {
        [8, 3, ..] => Err(unsupported!("it splits a tensor among devices, so its result needs other replicas' data")),
        _ => unchanged(c),
    }
}

fn collective(c: &Call<'_>) -> Result<ValueId> {
    let groups = c.known(c.input(1)?, "group assignment")?;
    require!(groups.shape().len() == 2, "its group assignment must be a matrix");
    let operation = c.get_or("reduce_op", "Add")?;
    require!(["Add", "Mul", "Min", "Max", "Mean"].contains(&operation), "{operation} is no reduction");
    c.ignore(&["mode"]);
    require_lone_replicas(groups.shape()[1]).and_then(|()| c.input(0))
}

/// The one axis that is partitioned, or `None` if every partition has the whole.
fn partitioned_axis(c: &Call<'_>, count: usize) -> Result<Option<usize>> {
    let (axis, counts): (i64, Option<Vec<usize>>) = (c.get_or("partition_dim", 0)?, c.optional("partition_dims")?);
    require!(!c.flag("is_packed")? || counts.iter().flatten().all(|&parts| parts == 1), "its partitions are packed");
    let Some(counts) = counts else { return Ok(usize::try_from(axis).ok().filter(|_| count > 1)) };
    match (0..counts.len()).filter(|&axis| counts[axis] > 1).collect::<Vec<_>>()[..] {
        [] => Ok(None),
        [axis] => Ok(Some(axis)),
        _ => Err(unsupported!("it is partitioned along several axes")),
    }
}

fn join_partitions(c: &Call<'_>) -> Result<Vec<Item>> {
    match partitioned_axis(c, c.items.len())? {
        Some(axis) => Ok(vec![Item::Value(c.concat(&c.inputs()?, axis)?)]),
        None => Ok(c.items.iter().take(1).cloned().collect()),
    }
}

fn split_partitions(c: &Call<'_>) -> Result<Vec<Item>> {
    let (x, count) = (c.input(0)?, c.get::<usize>("num_splits")?.min(1 << 16));
    let parts = partitioned_axis(c, count)?
        .map_or(Ok(vec![x; count]), |axis| c.node(Op::Split { axis, count }, &[x], Vec::new()));
    Ok(parts?.into_iter().map(Item::Value).collect())
}

/// The last operand chooses a core.
fn partitioned_call(c: &Call<'_>) -> Result<Vec<Item>> {
    c.ignore(&["autotuner_thresh"]);
    c.inline(c.function("f")?, &c.items[..c.items.len().saturating_sub(1)])
}
