//! Replicated programs on one device: it is replica 0, and a group of one has nothing to exchange.

use xconv_ir::{DType, Result, ValueId, unsupported};

use crate::lower::walk::{Call, Row, Rule};

pub(super) const ROWS: &[Row] = &[
    ("replica_id partition_id", Rule::One(|c| Ok(c.scalar(DType::U32, 0.0)))),
    ("all_reduce all_gather all_to_all reduce_scatter collective_broadcast cross-replica-sum", Rule::Many(collective)),
];

/// Refuses groups of `size` replicas, unless that is one.
pub(in crate::lower) fn require_lone_replicas(size: usize) -> Result<()> {
    match size {
        0 | 1 => Ok(()),
        _ => Err(unsupported!("it joins a group of {size} replicas, so its result needs other replicas' data")),
    }
}

fn collective(c: &Call<'_>) -> Result<Vec<ValueId>> {
    let groups: Vec<Vec<i64>> = c.get_or("replica_groups", Vec::new())?;
    let (replicas, partitions): (usize, usize) = (c.get_or("num_replicas", 1)?, c.get_or("num_partitions", 1)?);
    // Without groups, all take part. Without global numbers, so does every partition of a replica.
    let largest = groups.iter().map(|group| group.iter().filter(|&&member| member >= 0).count()).max();
    let spread = if c.flag("use_global_device_ids")? && largest.is_some() { 1 } else { partitions };
    require_lone_replicas(largest.unwrap_or(replicas).saturating_mul(spread))?;
    c.ignore_all();
    c.inputs()
}
