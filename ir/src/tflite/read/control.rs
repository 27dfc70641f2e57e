//! Operators that run other subgraphs, and those on variables.

use super::ints;
use super::operator::{options, pair};
use super::subgraph::{Operator, Slot, SubgraphReader};
use crate::tflite::schema::ElementType;
use crate::{Dim, Graph, MAX_NESTING, Op, Result, Type, ValueId, invalid, require, unsupported};

/// What a region is given for one input. Handles on variables are resolved here, and are not values of the graph.
enum Argument {
    Value(Type),
    Variable(String),
}

/// A region, and the variable that each of its results is a handle on, if any.
type Region = (Graph, Vec<Option<String>>);

impl SubgraphReader<'_, '_> {
    pub(super) fn branch(&mut self, operator: &Operator<'_>) -> Result<()> {
        let condition = self.operand(operator, 0)?;
        let (values, arguments) = self.arguments(&operator.inputs[1..])?;
        let [then, otherwise] = pair(operator.table.options_as_branch());
        let (then, otherwise) = (self.region(then, &arguments, false)?, self.region(otherwise, &arguments, false)?);
        require!(then.1 == otherwise.1, "the branches give different results");
        let results = self.node(Op::If, &[&[condition], &values[..]].concat(), vec![then.0, otherwise.0])?;
        self.bind_region(operator, &results, then.1)
    }

    pub(super) fn repeat(&mut self, operator: &Operator<'_>) -> Result<()> {
        let (values, arguments) = self.arguments(&operator.inputs)?;
        let [condition, body] = pair(operator.table.options_as_repeat());
        let (condition, body) = (self.region(condition, &arguments, true)?, self.region(body, &arguments, true)?);
        let handles = arguments.iter().map(|argument| match argument {
            Argument::Value(_) => None,
            Argument::Variable(name) => Some(name),
        });
        require!(handles.eq(body.1.iter().map(Option::as_ref)), "the body's results differ from its inputs");
        let results = self.node(Op::While, &values, vec![condition.0, body.0])?;
        self.bind_region(operator, &results, body.1)
    }

    /// Takes the variables' first values from the subgraph that assigns them.
    pub(super) fn call_once(&mut self, operator: &Operator<'_>) -> Result<()> {
        let [index, _] = pair(operator.table.options_as_call_once());
        // Every signature calls the same one.
        if self.file.uses.contains_key(&index.into()) {
            return Ok(());
        }
        let (graph, _) = self.region(index, &[], false)?;
        for node in &graph.nodes {
            let constant = node.inputs.first().and_then(|&id| graph[id].constant.clone());
            let (Op::AssignVariable { name }, Some(initial)) = (&node.op, constant) else {
                return Err(unsupported!("a variable's first value must be constant, not from {}", node.op.name()));
            };
            self.file.variables.insert(name.clone(), initial);
        }
        Ok(())
    }

    pub(super) fn variable_handle(&mut self, operator: &Operator<'_>) -> Result<()> {
        let table = options(operator.table.options_as_var_handle())?;
        let (container, name) = (table.container().unwrap_or_default(), table.name().unwrap_or_default());
        let name = if container.is_empty() { name.into() } else { format!("{container}/{name}") };
        self.slots.insert(operator.output(0)?, Slot::Variable(name));
        Ok(())
    }

    /// The variable that an operator's first operand is a handle on.
    pub(super) fn variable(&mut self, operator: &Operator<'_>) -> Result<String> {
        match self.slot(operator.input(0)?)? {
            Slot::Variable(name) => Ok(name),
            Slot::Value(_) => Err(unsupported!("the variable must come from a VAR_HANDLE")),
        }
    }

    fn arguments(&mut self, indices: &[i32]) -> Result<(Vec<ValueId>, Vec<Argument>)> {
        let mut values = Vec::new();
        let argument = |&index: &i32| {
            Ok(match self.slot(index)? {
                Slot::Value(id) => {
                    values.push(id);
                    Argument::Value(self.graph[id].ty.clone())
                }
                Slot::Variable(name) => Argument::Variable(name),
            })
        };
        let arguments = indices.iter().map(argument).collect::<Result<_>>()?;
        Ok((values, arguments))
    }

    /// In a loop, only the sizes that the subgraph states as well are sure to last.
    fn region(&mut self, index: i32, arguments: &[Argument], is_loop: bool) -> Result<Region> {
        if self.depth >= MAX_NESTING {
            return Err(unsupported!("subgraph {index} calls itself, or nests deeper than the limit of {MAX_NESTING}"));
        }
        let table = self.file.subgraph(index.into())?;
        let mut reader = SubgraphReader::new(self.file, table, self.depth + 1);
        let inputs = ints(table.inputs());
        require!(
            inputs.len() == arguments.len(),
            "subgraph {index} has {} inputs, not {}",
            inputs.len(),
            arguments.len()
        );
        for (input, argument) in inputs.into_iter().zip(arguments) {
            match argument {
                Argument::Variable(name) => drop(reader.slots.insert(input, Slot::Variable(name.clone()))),
                Argument::Value(given) => {
                    let (mut ty, stated) = (given.clone(), reader.declared(input)?);
                    for (axis, dim) in ty.shape.iter_mut().enumerate() {
                        if dim.is_open() || (is_loop && stated.shape.get(axis) != Some(dim)) {
                            *dim = Dim::open();
                        }
                    }
                    reader.add_input(input, ty);
                }
            }
        }
        reader.read_operators()?;
        let (mut outputs, mut handles) = (Vec::new(), Vec::new());
        for output in ints(table.outputs()) {
            match reader.slot(output)? {
                Slot::Variable(name) => handles.push(Some(name)),
                Slot::Value(_) => {
                    outputs.push(output);
                    handles.push(None);
                }
            }
        }
        Ok((reader.finish(&outputs)?, handles))
    }

    fn bind_region(
        &mut self,
        operator: &Operator<'_>,
        results: &[ValueId],
        handles: Vec<Option<String>>,
    ) -> Result<()> {
        let mut values = Vec::new();
        for (position, handle) in handles.into_iter().enumerate() {
            let index = operator.output(position)?;
            match (handle, self.tensor(index)?.element() == ElementType::RESOURCE) {
                (Some(name), true) => drop(self.slots.insert(index, Slot::Variable(name))),
                (None, false) => values.push(index),
                _ => return Err(invalid!("result {position} mixes a value with a variable's handle")),
            }
        }
        self.bind(&values, results)
    }
}
