//! `SVDF`: each filter weighs the features of a step, remembers its last results, and weighs those over time.

use crate::op::{Binary, Reduction};
use crate::tflite::read::options::{count, required};
use crate::tflite::read::subgraph::{Operator, SubgraphReader};
use crate::{DType, Op, Quantization, Result, Type, ValueId, invalid, require, unsupported};

const BIAS: usize = 3;
const STATE: usize = 4;

pub(super) fn read(reader: &mut SubgraphReader<'_, '_>, operator: &Operator<'_>) -> Result<()> {
    let table = required(operator.table.builtin_options_as_svdfoptions())?;
    let [x, feature_weights, time_weights] = [0, 1, 2].map(|place| reader.operand(operator, place));
    let (x, feature_weights, time_weights) = (x?, feature_weights?, time_weights?);
    let Some(&[filters, memory]) = reader.graph[time_weights].ty.fixed_shape().as_deref() else {
        return Err(invalid!("its weights over time must be a matrix of known sizes"));
    };
    let rank = count(table.rank())?;
    require!(filters > 0 && filters.is_multiple_of(rank), "its rank of {rank} does not divide its {filters} filters");
    let layer = Layer { operator, filters: filters as i32, memory: memory as i32, rank: rank as i32 };

    let output = if reader.graph[x].ty.dtype == DType::F32 {
        let newest = reader.dense(x, feature_weights, None, table.asymmetric_quantize_inputs())?;
        let remembered = layer.remember(reader, newest)?;
        let time_weights = reader.real(time_weights)?;
        let bias = reader.optional(operator, BIAS)?;
        let sums = layer.over_time(reader, remembered, time_weights, bias)?;
        reader.activated(sums, table.fused_activation_function())?
    } else {
        layer.integer(reader, x, feature_weights, time_weights)?
    };
    reader.bind(&operator.outputs, &[output])
}

struct Layer<'o> {
    operator: &'o Operator<'o>,
    filters: i32,
    memory: i32,
    /// The filters of one output.
    rank: i32,
}

impl Layer<'_> {
    /// Moves the newest results into the state, and returns that as `[batch, filters, memory]`.
    fn remember(&self, reader: &mut SubgraphReader<'_, '_>, newest: ValueId) -> Result<ValueId> {
        let state = reader.operand(self.operator, STATE)?;
        let state = reader.reshaped(state, &[-1, self.filters, self.memory])?;
        let newest = reader.reshaped(newest, &[-1, self.filters, 1])?;
        reader.graph[newest].ty.quantization = reader.graph[state].ty.quantization.clone();
        let joined = reader.step(Op::Concat { axis: 2 }, &[state, newest])?;
        let bounds = [reader.int32s([0, 0, 1]), reader.int32s([-1; 3])];
        let remembered = reader.step(Op::Slice, &[joined, bounds[0], bounds[1]])?;
        reader.overwrite(self.operator.input(STATE)?, remembered)?;
        Ok(remembered)
    }

    fn over_time(
        &self,
        reader: &mut SubgraphReader<'_, '_>,
        remembered: ValueId,
        weights: ValueId,
        bias: Option<ValueId>,
    ) -> Result<ValueId> {
        let products = reader.step(Binary::Mul, &[remembered, weights])?;
        let by_output = reader.reshaped(products, &[-1, self.filters / self.rank, self.rank, self.memory])?;
        let sums =
            reader.step(Op::Reduce { kind: Reduction::Sum, axes: vec![2, 3], keep_dims: false }, &[by_output])?;
        bias.map_or(Ok(sums), |bias| reader.step(Binary::Add, &[sums, bias]))
    }

    /// Both sums are plain int32 arithmetic. The kernels apply no activation: the result's range stands for it.
    fn integer(
        &self,
        reader: &mut SubgraphReader<'_, '_>,
        x: ValueId,
        feature_weights: ValueId,
        time_weights: ValueId,
    ) -> Result<ValueId> {
        let state = reader.operand(self.operator, STATE)?;
        let result = reader.declared(self.operator.output(0)?)?;
        let type_of = |id: ValueId| reader.graph[id].ty.clone();
        let [input, features, time, state] = [x, feature_weights, time_weights, state].map(type_of);
        if [input.dtype, features.dtype, time.dtype, state.dtype] != [DType::I8, DType::I8, DType::I16, DType::I16] {
            return Err(unsupported!("xconv runs it on int8, with a state and weights over time of int16"));
        }
        let levels = reader.int32(x)?;
        let centred = reader.with_number(Binary::Sub, levels, affine(&input)?.1 as f64)?;
        let operands = [reader.expand(centred, 1)?, reader.int32(feature_weights)?];
        let products = reader.step(Binary::Mul, &operands)?;
        let sums = reader.step(Op::Reduce { kind: Reduction::Sum, axes: vec![2], keep_dims: false }, &[products])?;
        let newest = rescaled(reader, sums, [&input, &features], &state)?;

        let remembered = self.remember(reader, newest)?;
        let (remembered, time_weights) = (reader.int32(remembered)?, reader.int32(time_weights)?);
        let bias = reader.optional(self.operator, BIAS)?.map(|bias| reader.int32(bias)).transpose()?;
        let sums = self.over_time(reader, remembered, time_weights, bias)?;
        let output = rescaled(reader, sums, [&state, &time], &result)?;
        reader.reshaped(output, &[-1, self.filters / self.rank])
    }
}

fn affine(ty: &Type) -> Result<(f32, i64)> {
    let levels = ty.quantization.as_ref().and_then(|levels| levels.scales.first().zip(levels.zero_points.first()));
    levels.map(|(&scale, &zero_point)| (scale, zero_point)).ok_or_else(|| invalid!("a {ty} operand has no scale"))
}

/// Sums of products as levels of `result`. LiteRT finds the factor in float32, so it stands as the sums' scale, and
/// the result has a scale of 1 until the caller reshapes it.
fn rescaled(reader: &mut SubgraphReader<'_, '_>, sums: ValueId, factors: [&Type; 2], result: &Type) -> Result<ValueId> {
    let (scale, zero_point) = affine(result)?;
    let factor = affine(factors[0])?.0 * affine(factors[1])?.0 / scale;
    let labelled = reader.expand(sums, 0)?;
    reader.graph[labelled].ty.quantization = Some(Quantization::per_tensor(factor, 0));
    let levels = reader.step(Op::Quantize { to: result.dtype }, &[labelled])?;
    reader.graph[levels].ty.quantization = Some(Quantization::per_tensor(1.0, zero_point));
    Ok(levels)
}
