//! Custom operators, with their options as the file holds them.

use std::sync::Arc;

use super::entry;
use super::subgraph::{Operator, SubgraphReader};
use crate::op::{Custom, Detection};
use crate::tflite::ABSENT;
use crate::{Op, Result, invalid, unsupported};

impl SubgraphReader<'_, '_> {
    pub(super) fn custom(&mut self, operator: &Operator<'_>) -> Result<()> {
        let code = entry(self.file.root.operator_codes(), operator.table.opcode_index(), "operator code")?;
        let name = code.custom_code().filter(|name| !name.is_empty()).ok_or_else(|| invalid!("it has no name"))?;
        let mut read = || {
            if operator.inputs.contains(&ABSENT) {
                return Err(unsupported!("xconv does not read a custom operator with an absent operand"));
            }
            let options = self.custom_options(operator)?;
            let op = if name == Detection::NAME {
                Op::Detection(Arc::new(Detection::from_bytes(options)?))
            } else {
                let results = operator.outputs.iter().map(|&index| self.declared(index)).collect::<Result<_>>()?;
                Op::Custom(Arc::new(Custom { name: name.to_owned(), version: code.version(), options, results }))
            };
            let inputs = self.values(&operator.inputs)?;
            let results = self.node(op, &inputs, Vec::new())?;
            self.bind(&operator.outputs, &results)
        };
        read().map_err(|error| error.at(name))
    }

    fn custom_options(&self, operator: &Operator<'_>) -> Result<Vec<u8>> {
        let table = operator.table;
        // An offset of 1 is a placeholder, as it is on a buffer.
        if table.large_custom_options_offset() <= 1 {
            return Ok(table.custom_options().map(|options| options.bytes().to_vec()).unwrap_or_default());
        }
        let span = [table.large_custom_options_offset(), table.large_custom_options_size()];
        let [offset, size] = span.map(|number| usize::try_from(number).unwrap_or(usize::MAX));
        let options = self.file.bytes.window(offset, size);
        options.map(|options| options.to_vec()).ok_or_else(|| invalid!("its options reach past the end of the file"))
    }
}
