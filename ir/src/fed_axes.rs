//! Operators whose axes only a run tells. The number of axes is known, and so is the rank of each result.

use crate::op::{Extreme, Reduction};
use crate::{DType, Op, Result, invalid, require};

/// Each takes `(x, axes)`, where an axis may count from the end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum FedAxes {
    /// The axes must be distinct, unless their dimensions are kept.
    Reduce {
        kind: Reduction,
        keep_dims: bool,
    },
    ArgReduce {
        extreme: Extreme,
        to: DType,
    },
    Cumsum {
        exclusive: bool,
        reverse: bool,
    },
    Transpose,
    /// Inserts an axis of size one.
    ExpandDims,
    /// Of one axis.
    Reverse,
    Split {
        count: usize,
    },
}

impl FedAxes {
    /// The ordinary operator that does the same to an `x` of `rank`, once the axes are known.
    pub fn resolved(self, axes: &[i64], rank: usize) -> Result<Op> {
        let rank = rank + usize::from(self == Self::ExpandDims);
        let counted = |&axis: &i64| {
            let from_start = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis });
            from_start.ok().filter(|&axis| axis < rank).ok_or_else(|| invalid!("rank {rank} has no axis {axis}"))
        };
        let mut counted = axes.iter().map(counted).collect::<Result<Vec<_>>>()?;
        if let Self::Reduce { keep_dims, .. } = self {
            counted.sort_unstable();
            counted.dedup();
            require!(keep_dims || counted.len() == axes.len(), "the axes {axes:?} name one twice");
        }
        require!(self.takes_several() || axes.len() == 1, "expected one axis, found {}", axes.len());
        Ok(self.along(counted))
    }

    /// The ordinary operator along the first axis, which has the same types and options.
    pub fn ordinary(self) -> Op {
        self.along(vec![0])
    }

    pub fn takes_several(self) -> bool {
        matches!(self, Self::Reduce { .. } | Self::Transpose)
    }

    fn along(self, axes: Vec<usize>) -> Op {
        match self {
            Self::Reduce { kind, keep_dims } => Op::Reduce { kind, axes, keep_dims },
            Self::ArgReduce { extreme, to } => Op::ArgReduce { extreme, axis: axes[0], to },
            Self::Cumsum { exclusive, reverse } => Op::Cumsum { axis: axes[0], exclusive, reverse },
            Self::Transpose => Op::Transpose { permutation: axes },
            Self::ExpandDims => Op::Pack { axis: axes[0] },
            Self::Reverse => Op::Reverse { axis: axes[0] },
            Self::Split { count } => Op::Split { axis: axes[0], count },
        }
    }
}
