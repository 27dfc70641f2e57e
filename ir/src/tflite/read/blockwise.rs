//! Dense layers and lookups whose weights have a scale for each block of a row.

use super::subgraph::{Operator, SubgraphReader};
use super::tensor::buffer;
use super::{ints, options};
use crate::op::Blockwise;
use crate::tflite::schema::{BlockwiseQuantization, TensorType};
use crate::tflite::{ABSENT, Builtin, int4};
use crate::{DType, Op, Result, Tensor, ValueId, invalid, require, unsupported};

/// The place of the weights among the file's operands, in both operators.
const WEIGHTS: usize = 1;

impl<'a> SubgraphReader<'a, '_> {
    /// The blocks of an operator that can have them, if it does.
    pub(super) fn blocks(&self, operator: &Operator<'_>) -> Option<BlockwiseQuantization<'a>> {
        let weights = operator.inputs.get(WEIGHTS)?;
        let blocks = self.tensor(*weights).ok()?.quantization()?.details_as_blockwise_quantization();
        blocks.filter(|_| [Builtin::FULLY_CONNECTED, Builtin::EMBEDDING_LOOKUP].contains(&operator.builtin))
    }

    pub(super) fn blockwise(&mut self, operator: &Operator<'_>, blocks: BlockwiseQuantization<'_>) -> Result<()> {
        if blocks.zero_points() != ABSENT {
            return Err(unsupported!("xconv does not read blocks with zero points"));
        }
        let kind = match operator.builtin == Builtin::FULLY_CONNECTED {
            true => match options::fully_connected(operator)? {
                Op::FullyConnected { activation, keep_dims, .. } => Blockwise::Dense { activation, keep_dims },
                _ => return Err(invalid!("its options are not a dense layer's")),
            },
            false => Blockwise::Lookup,
        };
        let levels = self.levels(operator.input(WEIGHTS)?)?;
        let [rows, bytes] = [0, 1].map(|axis| levels.shape()[axis]);
        let block =
            usize::try_from(blocks.block_size()).ok().filter(|&size| size > 0 && (2 * bytes).is_multiple_of(size));
        let block =
            block.ok_or_else(|| invalid!("blocks of {} do not part rows of {}", blocks.block_size(), 2 * bytes))?;
        let scales = self.scales(blocks.scales(), [rows, 2 * bytes / block])?;

        let mut inputs = vec![self.operand(operator, 0)?, self.graph.add_constant(levels), scales];
        if let Some(&bias) = operator.inputs.get(WEIGHTS + 1).filter(|&&bias| bias != ABSENT) {
            inputs.push(self.value(bias)?);
        }
        let results = self.node(Op::Blockwise(kind), &inputs, Vec::new())?;
        self.bind(&operator.outputs, &results)
    }

    /// Two in each byte.
    fn levels(&self, index: i32) -> Result<Tensor> {
        let tensor = self.tensor(index)?;
        let shape: Vec<usize> = ints(tensor.shape()).into_iter().filter_map(|size| size.try_into().ok()).collect();
        require!(
            matches!(shape[..], [_, depth] if depth.is_multiple_of(2)),
            "blockwise weights must be a matrix of even rows"
        );
        let data = buffer(self.file.root, self.file.bytes, tensor.buffer())?;
        let packed = match tensor.type_() {
            TensorType::INT4 => data,
            TensorType::INT2 => int4::pack(&int4::widen_int2(&data, &shape)?),
            other => return Err(unsupported!("xconv does not read blocks of {other:?}")),
        };
        Tensor::from_bytes(DType::U8, &[shape[0], shape[1] / 2], packed)
    }

    fn scales(&mut self, index: i32, shape: [usize; 2]) -> Result<ValueId> {
        let id = self.value(index)?;
        let scales =
            self.graph[id].constant.as_ref().ok_or_else(|| invalid!("the scales of blocks must be constant"))?;
        Ok(self.graph.add_constant(scales.reshaped(&shape)?))
    }
}
