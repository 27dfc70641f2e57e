//! Tensors that are marked as variables. They start as zeros, and keep their values from one run to the next.

use super::ints;
use super::subgraph::{Slot, SubgraphReader};
use crate::{DType, Op, Result, Tensor, Type, ValueId, invalid};

impl SubgraphReader<'_, '_> {
    /// What the tensor holds when a run starts.
    pub(super) fn read_state(&mut self, index: i32) -> Result<ValueId> {
        let (name, ty) = self.state_variable(index)?;
        let id = self.node(Op::ReadVariable { name, ty: ty.clone() }, &[], Vec::new())?[0];
        self.graph[id].ty = ty;
        Ok(id)
    }

    /// Overwrites an operand with as many elements of its type.
    pub(super) fn overwrite(&mut self, index: i32, value: ValueId) -> Result<()> {
        let old = self.value(index)?;
        let shape = match self.graph[old].ty.fixed_shape() {
            Some(sizes) => self.int32s(sizes.into_iter().map(|size| size as i32)),
            None => self.node(Op::Shape { to: DType::I32 }, &[old], Vec::new())?[0],
        };
        let new = self.step(Op::Reshape, &[value, shape])?;
        self.graph[new].ty.quantization = self.graph[old].ty.quantization.clone();
        self.slots.insert(index, Slot::Value(new));
        self.keep_state(index, new)
    }

    /// Stores a tensor's new value for the next run, if it is a variable.
    pub(super) fn keep_state(&mut self, index: i32, value: ValueId) -> Result<()> {
        if self.tensor(index)?.is_variable() {
            let (name, _) = self.state_variable(index)?;
            self.node(Op::AssignVariable { name }, &[value], Vec::new())?;
        }
        Ok(())
    }

    /// No runtime resizes a state, so it has its stored sizes even where the file calls them open.
    fn state_variable(&mut self, index: i32) -> Result<(String, Type)> {
        let sizes: Result<Vec<usize>, _> = ints(self.tensor(index)?.shape()).into_iter().map(usize::try_from).collect();
        let sizes = sizes.map_err(|_| invalid!("a state has a negative size"))?;
        let Type { dtype, quantization, .. } = self.declared(index)?;
        let ty = Type { quantization, ..Type::fixed(dtype, &sizes) };

        let fresh_name = format!("state {}", self.file.variables.len());
        let name = self.file.states.entry((self.table._tab.loc(), index)).or_insert(fresh_name).clone();
        if !self.file.variables.contains_key(&name) {
            self.file.allow_unstored(dtype, &sizes)?;
            // LiteRT fills every other type with zero bytes, whatever its zero point.
            let levels = ty.quantization.as_ref().filter(|_| dtype == DType::I8);
            let zero = levels.and_then(|levels| levels.zero_points.first()).map_or(0.0, |&point| point as f64);
            self.file.variables.insert(name.clone(), Tensor::filled(dtype, &sizes, zero)?);
        }
        Ok((name, ty))
    }
}
