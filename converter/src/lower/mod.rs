//! Lowers the source graph to the core graph, in one walk that inlines calls and raises HLO.
//!
//! A node that cannot be lowered does not stop the walk. Its results are *blocked*, and it is reported, with all the
//! others, only if an output needs it.

mod attribute;
pub(crate) mod builder;
mod call;
mod compose;
mod control;
mod entry;
mod hlo;
mod inlining;
mod obstacle;
mod quantized;
mod rules;
mod tf;
mod xla;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use call::Call;
pub(crate) use entry::{Settings, lower};
use obstacle::{Blockage, Ledger};
pub use obstacle::{Obstacle, Obstacles};
#[cfg(test)]
pub(crate) use rules::names as operator_names;
use rules::{Row, Rule};
use xconv_ir::{DType, Result, Tensor, ValueId, invalid, require, unsupported};

use crate::lower::builder::Builder;
use crate::read::source::{ElementType, Id, Module, Node, Region};

/// How deeply calls and regions may nest. It also ends recursive functions.
const MOST_DEPTH: usize = 64;
/// How many nodes one conversion may visit, counting each inlined copy.
const MOST_NODES: usize = 2_000_000;

/// What a source value has become.
#[derive(Debug, Clone, PartialEq)]
enum Item {
    Value(ValueId),
    /// A handle to an entry of `Module::variables`.
    Variable(Rc<str>),
    List(Rc<control::List>),
    Tuple(Vec<Item>),
    /// The result of a node that is run for its order alone.
    Token,
    /// On the branch of a `Switch` that is never taken.
    Dead,
    Blocked(Blockage),
}

/// The items of a region's values, and of the regions around it.
#[derive(Default)]
struct Scope<'a> {
    items: HashMap<Id, Item>,
    outer: Option<&'a Scope<'a>>,
    /// The branch or loop that lies between this scope and the outer one.
    frame: Option<&'a control::Frame<'a>>,
}

impl Scope<'_> {
    fn get(&self, id: Id) -> Result<Item> {
        match (self.items.get(&id), self.outer) {
            (Some(item), _) => Ok(item.clone()),
            (None, Some(outer)) => {
                outer.get(id).and_then(|item| self.frame.map_or(Ok(item.clone()), |f| f.import(&item)))
            }
            (None, None) => Err(invalid!("a value is used before it is defined")),
        }
    }

    fn all(&self, ids: &[Id]) -> Result<Vec<Item>> {
        ids.iter().map(|&id| self.get(id)).collect()
    }
}

/// What the whole walk shares.
struct Lowering<'a> {
    module: &'a Module,
    settings: &'a Settings,
    variables: control::Variables,
    ledger: Ledger,
    /// The float types that are computed as float32.
    widened: RefCell<BTreeSet<DType>>,
    depth: Cell<usize>,
    visited: Cell<usize>,
}

/// A point in the walk, to which a trial can be taken back.
#[derive(Clone, Copy)]
struct Mark {
    writes: usize,
    insisted: usize,
}

impl Lowering<'_> {
    fn spend(&self, nodes: usize) -> Result<()> {
        self.visited.set(self.visited.get() + nodes);
        require!(self.visited.get() <= MOST_NODES, "over the limit of {MOST_NODES} nodes once calls are inlined");
        Ok(())
    }

    fn mark(&self) -> Mark {
        Mark { writes: self.variables.write_count(), insisted: self.ledger.insisted_count() }
    }

    fn rewind(&self, mark: Mark) {
        self.variables.forget_writes_since(mark.writes);
        self.ledger.relent_since(mark.insisted);
    }

    /// Lowers a region into `builder`. `functions` is the module whose functions its nodes name.
    fn region(
        &self,
        builder: &Builder,
        functions: &Module,
        region: &Region,
        arguments: &[Item],
        outer: Option<&Scope<'_>>,
    ) -> Result<Vec<Item>> {
        let expected = region.arguments.len();
        require!(arguments.len() == expected, "{} arguments for a function of {expected}", arguments.len());
        if self.depth.get() == MOST_DEPTH {
            // Spending the whole budget keeps a function that calls itself twice from taking exponential time.
            self.visited.set(MOST_NODES);
            return Err(unsupported!("calls nest more than {MOST_DEPTH} deep; is a function recursive?"));
        }
        self.spend(region.nodes.len())?;

        let items = region.arguments.iter().map(|argument| argument.id).zip(arguments.iter().cloned()).collect();
        let mut scope = Scope { items, outer, frame: None };
        self.depth.set(self.depth.get() + 1);
        let walked: Result<()> = region.nodes.iter().try_for_each(|node| {
            let before = builder.locate(node.location.clone());
            let results = self.node(builder, functions, node, &scope)?;
            builder.locate(before);
            scope.items.extend(node.results.iter().map(|result| result.id).zip(results));
            Ok(())
        });
        self.depth.set(self.depth.get() - 1);
        walked?;
        scope.all(&region.results)
    }

    /// One item for each of the node's results.
    fn node(&self, builder: &Builder, functions: &Module, node: &Node, scope: &Scope<'_>) -> Result<Vec<Item>> {
        let (operands, rule) = (scope.all(&node.operands)?, rules::find(&node.op));
        let every = |item: Item| Ok(vec![item; node.results.len()]);
        let is_dead = |item: &Item| matches!(item, Item::Dead);
        if !control::joins_branches(node) && operands.iter().chain(&scope.all(&node.controls)?).any(is_dead) {
            return every(Item::Dead);
        }
        let causes = obstacle::blockages(&operands);
        let mut results = match rule {
            Some(rule) if causes.is_empty() || matches!(rule, Rule::Items(_)) => {
                let call = Call::new(self, builder, functions, node, &operands, scope);
                call.apply(rule).and_then(|mut items| {
                    if node.op.starts_with("hlo.") {
                        call.conform(&mut items)?;
                    }
                    Ok(items)
                })
            }
            Some(_) => return every(Item::Blocked(self.ledger.record(None, causes))),
            None if node.op.contains("Random") || node.op.starts_with("hlo.rng") => {
                Err(unsupported!("its result is random; was the model exported in training mode?"))
            }
            None => Err(unsupported!("xconv has no lowering for this operator")),
        };
        if let Ok(items) = &mut results {
            if items.is_empty() {
                items.push(Item::Token);
            }
            if items.len() < node.results.len() {
                let missing = Obstacle::new(node, format!("only its first {} outputs are supported", items.len()));
                items.resize(node.results.len(), Item::Blocked(self.ledger.record(Some(missing), Vec::new())));
            }
        }
        results.or_else(|error| {
            let blockage = self.ledger.record(Some(Obstacle::new(node, error.to_string())), causes);
            // It may have been meant to change the variable, which no use of its results would show.
            if rule.is_none_or(|rule| matches!(rule, Rule::Items(_)))
                && operands.iter().any(|item| matches!(item, Item::Variable(_)))
            {
                self.ledger.insist(blockage);
            }
            every(Item::Blocked(blockage))
        })
    }

    /// The type that values of `element` are computed in.
    fn computed_type(&self, element: &ElementType) -> Result<DType> {
        match *element {
            ElementType::Plain(dtype @ (DType::F16 | DType::BF16 | DType::F64)) => {
                self.widened.borrow_mut().insert(dtype);
                Ok(DType::F32)
            }
            ElementType::Plain(dtype) | ElementType::QuantizedStorage(dtype) => Ok(dtype),
            _ => Err(unsupported!("TFLite has no kernels for the type {element}")),
        }
    }

    /// A constant in the type that it is computed in.
    fn computed_tensor(&self, tensor: &Tensor) -> Result<Tensor> {
        Ok(tensor.cast(self.computed_type(&ElementType::Plain(tensor.dtype()))?))
    }
}
