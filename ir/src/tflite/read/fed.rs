//! The builtins whose axes, counts or elements are chosen during a run.

use super::axes;
use super::options::field;
use super::subgraph::{Operator, SubgraphReader};
use crate::op::{Distribution, Extreme, FedAxes, Random};
use crate::tflite::Builtin;
use crate::tflite::builtin::to_reduction;
use crate::{DType, Op, Result, ValueId};

impl SubgraphReader<'_, '_> {
    /// The results of an operator whose axes are no constant, or `None` for any other.
    pub(super) fn with_fed_axes(&mut self, operator: &Operator<'_>) -> Result<Option<Vec<ValueId>>> {
        let Some(op) = self.fed_form(operator)? else { return Ok(None) };
        let axes_position = usize::from(operator.builtin != Builtin::SPLIT);
        let axes = self.operand(operator, axes_position)?;
        let x = self.operand(operator, 1 - axes_position)?;
        let reduces_scalar = matches!(op, FedAxes::Reduce { .. }) && self.graph[x].ty.rank() == 0;
        if self.graph[axes].constant.is_some() || reduces_scalar {
            return Ok(None);
        }
        self.node(Op::FedAxes(op), &[x, axes], Vec::new()).map(Some)
    }

    fn fed_form(&self, operator: &Operator<'_>) -> Result<Option<FedAxes>> {
        Ok(match operator.builtin {
            Builtin::ARG_MAX => Some(FedAxes::ArgReduce { extreme: Extreme::Max, to: self.result_dtype(operator, 0)? }),
            Builtin::ARG_MIN => Some(FedAxes::ArgReduce { extreme: Extreme::Min, to: self.result_dtype(operator, 0)? }),
            Builtin::CUMSUM => {
                let [exclusive, reverse] = axes::cumsum_flags(operator);
                Some(FedAxes::Cumsum { exclusive, reverse })
            }
            Builtin::TRANSPOSE => Some(FedAxes::Transpose),
            Builtin::EXPAND_DIMS => Some(FedAxes::ExpandDims),
            Builtin::REVERSE_V2 => Some(FedAxes::Reverse),
            Builtin::SPLIT => Some(FedAxes::Split { count: operator.outputs.len() }),
            other => to_reduction(other).map(|kind| FedAxes::Reduce { kind, keep_dims: axes::keeps_dims(operator) }),
        })
    }

    /// A file may hold the count and the indices as int16.
    pub(super) fn top_k(&mut self, operator: &Operator<'_>) -> Result<()> {
        let x = self.operand(operator, 0)?;
        let mut count = self.operand(operator, 1)?;
        if self.graph[count].ty.dtype == DType::I16 {
            count = match self.graph[count].constant.clone() {
                Some(known) => self.graph.add_constant(known.cast(DType::I32)),
                None => self.step(Op::Cast { to: DType::I32 }, &[count])?,
            };
        }
        let mut results = self.node(Op::TopK, &[x, count], Vec::new())?;
        if self.result_dtype(operator, 1)? == DType::I16 {
            results[1] = self.step(Op::Cast { to: DType::I16 }, &[results[1]])?;
        }
        self.bind(&operator.outputs, &results)
    }
}

pub(super) fn random(reader: &mut SubgraphReader<'_, '_>, operator: &Operator<'_>) -> Result<Op> {
    let distribution = match operator.builtin {
        Builtin::RANDOM_UNIFORM => Distribution::Uniform,
        Builtin::RANDOM_STANDARD_NORMAL => Distribution::Normal,
        _ => Distribution::Categorical { to: reader.result_dtype(operator, 0)? },
    };
    let stated = field(operator.table.builtin_options_as_random_options(), |table| [table.seed(), table.seed2()]);
    // LiteRT keeps the low half of each.
    let seeds = stated.map(|seed| seed as i32);
    Ok(Op::Random(Random { distribution, seeds }))
}
