//! The walk itself: regions, nodes, and what they all share.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use xconv_ir::{DType, Result, Tensor, require, unsupported};

use super::call::Call;
use super::caveats::Caveats;
use super::inlining::{MOST_DEPTH, MOST_NODES};
use super::item::{Item, blockages};
use super::ledger::Ledger;
use super::rule::{Rule, Rules};
use super::scope::Scope;
use super::variables::Variables;
use crate::lower::builder::Builder;
use crate::obstacle::Obstacle;
use crate::read::source::{Attribute, ElementType, Module, Node, Region};

#[derive(Debug, Clone, Default)]
pub(crate) struct Settings {
    /// Shapes for some inputs, by name. `None` leaves a size as the model has it.
    pub input_shapes: BTreeMap<String, Vec<Option<usize>>>,
    /// Whether the model will compute on integers. They have no NaN, and gain from loops that are unrolled.
    pub is_integer: bool,
    /// Whether an open batch size becomes 1, for a runtime that cannot resize its inputs.
    pub closes_sizes: bool,
    /// The runtime, if recurrent cells stay loops although they will compute on integers.
    pub rolls_cells: Option<xconv_capabilities::Capabilities>,
    /// Whether the runtime has `RFFT2D`, and the file may compute in float.
    pub has_fourier_kernel: bool,
    /// Whether the target has no loops, so that each is unrolled if it can be.
    pub unrolls_loops: bool,
}

/// What the whole walk shares.
pub(in crate::lower) struct Lowering<'a> {
    pub module: &'a Module,
    pub settings: &'a Settings,
    pub rules: &'a Rules,
    pub variables: Variables,
    pub ledger: Ledger,
    /// The float types that are computed as float32.
    pub widened: RefCell<BTreeSet<DType>>,
    pub caveats: Caveats,
    /// Whether an input of unknown rank is taken for a vector, and whether a node has been met that could tell.
    pub assumes_rank: Cell<bool>,
    pub needs_rank: Cell<bool>,
    /// What is wrong with the first input that has an open size which the target cannot take.
    pub open_input: RefCell<Option<String>>,
    depth: Cell<usize>,
    pub visited: Cell<usize>,
}

/// A point in the walk, to which a trial can be taken back.
#[derive(Clone, Copy)]
pub(in crate::lower) struct Mark {
    pub writes: usize,
    insisted: usize,
}

impl<'a> Lowering<'a> {
    pub fn new(module: &'a Module, settings: &'a Settings, rules: &'a Rules) -> Self {
        Self {
            module,
            settings,
            rules,
            variables: Variables::default(),
            ledger: Ledger::default(),
            widened: RefCell::default(),
            caveats: Caveats::default(),
            assumes_rank: Cell::new(false),
            needs_rank: Cell::new(false),
            open_input: RefCell::default(),
            depth: Cell::new(0),
            visited: Cell::new(0),
        }
    }

    pub fn spend(&self, nodes: usize) -> Result<()> {
        self.visited.set(self.visited.get() + nodes);
        match self.visited.get() {
            0..=MOST_NODES => Ok(()),
            _ => Err(unsupported!("over the limit of {MOST_NODES} nodes once calls are inlined")),
        }
    }

    pub fn mark(&self) -> Mark {
        Mark { writes: self.variables.write_count(), insisted: self.ledger.insisted_count() }
    }

    pub fn rewind(&self, mark: Mark) {
        self.variables.forget_writes_since(mark.writes);
        self.ledger.relent_since(mark.insisted);
    }

    /// Lowers a region into `builder`. `functions` is the module whose functions its nodes name.
    pub fn region(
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
        let operands = scope.all(&node.operands)?;
        let rule = self.rules.find(&node.op);
        let every = |item: Item| Ok(vec![item; node.results.len()]);
        let is_dead = |item: &Item| matches!(item, Item::Dead);
        if !joins_branches(node) && operands.iter().chain(&scope.all(&node.controls)?).any(is_dead) {
            return every(Item::Dead);
        }
        if let Some(caveat) = node.caveat() {
            self.caveats.add(caveat, &node.location);
        }
        let causes = blockages(&operands);
        let mut results = match rule {
            Some(rule) if causes.is_empty() || matches!(rule, Rule::Items(_)) => {
                self.watch_rank(builder, node, rule, &operands);
                let call = Call::new(self, builder, functions, node, &operands, scope);
                call.apply(rule).and_then(|mut items| {
                    if let Some(check) = self.rules.result_check(&node.op) {
                        check(&call, &mut items)?;
                    }
                    Ok(items)
                })
            }
            Some(_) => return every(Item::Blocked(self.ledger.record(None, causes))),
            None if uses_strings(node) => Err(unsupported!("it works on strings, which xconv does not convert")),
            None => Err(unsupported!("xconv has no lowering for this operator")),
        };
        if let Ok(items) = &mut results {
            if items.is_empty() {
                items.push(Item::Token);
            }
            if items.len() < node.results.len() {
                let missing = Obstacle::at(node, &unsupported!("only its first {} outputs are supported", items.len()));
                items.resize(node.results.len(), Item::Blocked(self.ledger.record(Some(missing), Vec::new())));
            }
        }
        results.or_else(|error| {
            let obstacle = Obstacle { is_lasting: rule.is_none() || uses_strings(node), ..Obstacle::at(node, &error) };
            let blockage = self.ledger.record(Some(obstacle), causes);
            // It may have been meant to change the variable, which no use of its results would show.
            if rule.is_none_or(|rule| matches!(rule, Rule::Items(_)))
                && operands.iter().any(|item| matches!(item, Item::Variable(_)))
            {
                self.ledger.insist(blockage);
            }
            every(Item::Blocked(blockage))
        })
    }

    /// The numbers that the model stores for a variable, in the type that it is computed in.
    pub fn stored_variable(&self, name: &str) -> Result<Tensor> {
        self.variables.stored(name, || match self.module.variables.get(name) {
            Some(stored) => self.computed_tensor(stored),
            None => Err(unsupported!(
                "a variable has no stored numbers: convert a SavedModel, a frozen graph, or a checkpoint's .meta"
            )),
        })
    }

    /// The type that values of `element` are computed in.
    pub fn computed_type(&self, element: &ElementType) -> Result<DType> {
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
    pub fn computed_tensor(&self, tensor: &Tensor) -> Result<Tensor> {
        Ok(tensor.cast(self.computed_type(&ElementType::Plain(tensor.dtype()))?))
    }
}

/// Whether a node runs although some of its operands are dead.
fn joins_branches(node: &Node) -> bool {
    matches!(node.op.as_str(), "tf.Merge" | "tf.RefMerge")
}

/// Whether the node's name or its types tell of strings.
fn uses_strings(node: &Node) -> bool {
    let is_string =
        |attribute: &Attribute| matches!(attribute, Attribute::Element(ElementType::Other(name)) if name == "string");
    ["String", "Regex", "Unicode", "Substr"].iter().any(|word| node.op.contains(word))
        || node.attributes.values().any(is_string)
}
