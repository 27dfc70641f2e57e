//! Operators that run other subgraphs, and those on variables.

use super::ints;
use super::options::{field, required};
use super::subgraph::{Operator, Slot, SubgraphReader};
use crate::op::Composite;
use crate::tflite::schema::TensorType;
use crate::{Dim, Graph, MAX_NESTING, Op, Result, Type, ValueId, invalid, require, unsupported};

/// What a region is given for one input. Handles on variables are resolved here, and are not values of the graph.
enum Argument {
    Value(Type),
    Variable(String),
}

struct Region {
    graph: Graph,
    /// For each result, the variable that it is a handle on, if any.
    handles: Vec<Option<String>>,
}

impl SubgraphReader<'_, '_> {
    pub(super) fn branch(&mut self, operator: &Operator<'_>) -> Result<()> {
        let condition = self.operand(operator, 0)?;
        let (values, arguments) = self.arguments(&operator.inputs[1..])?;
        let table = operator.table.builtin_options_as_if_options();
        let then = self.region(field(table, |table| table.then_subgraph_index()), &arguments, false)?;
        let otherwise = self.region(field(table, |table| table.else_subgraph_index()), &arguments, false)?;
        require!(then.handles == otherwise.handles, "the branches give different results");
        let results = self.node(Op::If, &[&[condition], &values[..]].concat(), vec![then.graph, otherwise.graph])?;
        self.bind_region(operator, &results, then.handles)
    }

    pub(super) fn repeat(&mut self, operator: &Operator<'_>) -> Result<()> {
        let (values, arguments) = self.arguments(&operator.inputs)?;
        let table = operator.table.builtin_options_as_while_options();
        let condition = self.region(field(table, |table| table.cond_subgraph_index()), &arguments, true)?;
        let body = self.region(field(table, |table| table.body_subgraph_index()), &arguments, true)?;
        let handles = arguments.iter().map(|argument| match argument {
            Argument::Value(_) => None,
            Argument::Variable(name) => Some(name),
        });
        require!(handles.eq(body.handles.iter().map(Option::as_ref)), "the body's results differ from its inputs");
        let results = self.node(Op::While, &values, vec![condition.graph, body.graph])?;
        self.bind_region(operator, &results, body.handles)
    }

    pub(super) fn composite(&mut self, operator: &Operator<'_>) -> Result<()> {
        let table = required(operator.table.builtin_options_2_as_stable_hlocomposite_options())?;
        let composite = Composite {
            name: table.name().unwrap_or_default().into(),
            version: table.version(),
            attributes: table.composite_attributes().iter().flatten().collect(),
        };
        let (values, arguments) = self.arguments(&operator.inputs)?;
        if values.len() < arguments.len() {
            return Err(unsupported!("the composite {:?} takes a variable's handle", composite.name));
        }
        let decomposition = self.region(table.decomposition_subgraph_index(), &arguments, false)?;
        let results = self.node(Op::Composite(composite.into()), &values, vec![decomposition.graph])?;
        self.bind_region(operator, &results, decomposition.handles)
    }

    /// Takes the variables' first values from the subgraph that assigns them.
    pub(super) fn call_once(&mut self, operator: &Operator<'_>) -> Result<()> {
        let index = field(operator.table.builtin_options_as_call_once_options(), |table| table.init_subgraph_index());
        // Every signature calls the same one.
        if self.file.uses.contains_key(&index.into()) {
            return Ok(());
        }
        let graph = self.region(index, &[], false)?.graph;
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
        let table = required(operator.table.builtin_options_as_var_handle_options())?;
        let container = table.container().unwrap_or_default();
        let name = table.shared_name().unwrap_or_default();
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
        Ok(Region { graph: reader.finish(&outputs)?, handles })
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
            match (handle, self.tensor(index)?.type_() == TensorType::RESOURCE) {
                (Some(name), true) => drop(self.slots.insert(index, Slot::Variable(name))),
                (None, false) => values.push(index),
                _ => return Err(invalid!("result {position} mixes a value with a variable's handle")),
            }
        }
        self.bind(&values, results)
    }
}
