//! What a rule sees of the node that it lowers.

use std::cell::RefCell;
use std::ops::Deref;

use xconv_ir::{Error, Op, Result, Tensor, ValueId, invalid, require, unsupported};

use super::item::{Item, blockages};
use super::ledger::Blockage;
use super::lowering::Lowering;
use super::rule::Rule;
use super::scope::Scope;
use crate::lower::builder::Builder;
use crate::lower::compose::fourier::Fourier;
use crate::obstacle::Obstacle;
use crate::read::source::{Attributes, Elements, Module, Node, Region};

/// One source node with its lowered operands. It dereferences to the builder that the rule adds to.
pub(in crate::lower) struct Call<'a> {
    pub lowering: &'a Lowering<'a>,
    pub builder: &'a Builder,
    /// The module whose functions the node names.
    pub functions: &'a Module,
    pub node: &'a Node,
    /// The operator that the node is lowered as.
    op: &'a str,
    pub items: &'a [Item],
    pub scope: &'a Scope<'a>,
    /// The attributes that the rule has read or dismissed.
    pub(super) handled: RefCell<Vec<&'a str>>,
}

impl Deref for Call<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        self.builder
    }
}

impl<'a> Call<'a> {
    pub fn new(
        lowering: &'a Lowering<'a>,
        builder: &'a Builder,
        functions: &'a Module,
        node: &'a Node,
        items: &'a [Item],
        scope: &'a Scope<'a>,
    ) -> Self {
        Self { lowering, builder, functions, node, op: &node.op, items, scope, handled: RefCell::default() }
    }

    pub fn apply(&self, rule: Rule) -> Result<Vec<Item>> {
        let items = self.follow(rule)?;
        self.refuse_unhandled_attributes()?;
        Ok(items)
    }

    /// Lowers the node, with its attributes, as another operator on other operands.
    pub fn as_operator(&self, op: &str, items: &[Item]) -> Result<ValueId> {
        let other = Call { op, items, handled: RefCell::default(), ..*self };
        let results = other.follow(self.lowering.rules.find(op).ok_or_else(|| invalid!("{op} has no lowering"))?)?;
        let handled = other.handled.into_inner();
        let names = self.node.attributes.keys().map(String::as_str);
        self.handled.borrow_mut().extend(names.filter(|name| handled.contains(name)));
        self.value(&results[0])
    }

    /// Lowers another operator in this node's place.
    pub fn stand_in(
        &self,
        op: &str,
        attributes: Attributes,
        regions: Vec<Region>,
        items: &[Item],
    ) -> Result<Vec<Item>> {
        let node = Node { attributes, regions, ..Node::named(op, self.node.location.clone()) };
        let rule = self.lowering.rules.find(op).ok_or_else(|| invalid!("{op} has no lowering"))?;
        Call::new(self.lowering, self.builder, self.functions, &node, items, self.scope).apply(rule)
    }

    fn follow(&self, rule: Rule) -> Result<Vec<Item>> {
        let one = |value: ValueId| vec![Item::Value(value)];
        Ok(match rule {
            Rule::Unary(kind) => one(self.op(kind, &self.inputs()?)?),
            Rule::Binary(kind) => one(self.op(kind, &self.inputs()?)?),
            Rule::Compare(kind) => one(self.op(kind, &self.inputs()?)?),
            Rule::Formula(formula) => one(self.operands().and_then(|[x]| formula(self, x))?),
            Rule::Formula2(formula) => one(self.operands().and_then(|[x, y]| formula(self, x, y))?),
            Rule::One(lower) => one(lower(self)?),
            Rule::Many(lower) => lower(self)?.into_iter().map(Item::Value).collect(),
            Rule::Handles(lower) | Rule::Items(lower) => lower(self)?,
        })
    }

    /// Notes a fault of this node that stops only some of its results.
    pub fn block(&self, error: &Error) -> Blockage {
        self.lowering.ledger.record(Some(Obstacle::at(self.node, error)), Vec::new())
    }

    /// Tells the user how the converted node will differ from its source.
    pub fn warn(&self, caveat: &str) {
        self.lowering.caveats.add(caveat, &self.node.location);
    }

    /// A result that is blocked because some of `items` are.
    pub fn blocked_by(&self, items: &[Item]) -> Item {
        Item::Blocked(self.lowering.ledger.record(None, blockages(items)))
    }

    pub fn blocked_operands(&self) -> Option<Blockage> {
        let causes = blockages(self.items);
        (!causes.is_empty()).then(|| self.lowering.ledger.record(None, causes))
    }

    /// The operator's name without its dialect.
    pub fn name(&self) -> &'a str {
        self.op.split_once('.').map_or(self.op, |(_, name)| name)
    }

    /// An item as a tensor. A variable is read, as TensorFlow 1 reads one wherever it is used.
    pub fn value(&self, item: &Item) -> Result<ValueId> {
        match item {
            Item::Value(value) => Ok(*value),
            Item::Variable(name) => self.read_variable(name),
            Item::List(_) => Err(unsupported!("a tensor list (a variant) is used where a tensor is needed")),
            Item::Tuple(_) | Item::Token | Item::Dead => Err(invalid!("an operand is not a tensor")),
            Item::Blocked(_) => Err(unsupported!("an operand could not be converted")),
        }
    }

    fn read_variable(&self, name: &str) -> Result<ValueId> {
        let value = self.lowering.stored_variable(name)?;
        if !self.lowering.variables.is_assigned(name) {
            return Ok(self.constant(value));
        }
        self.op(Op::ReadVariable { name: name.to_owned(), ty: value.ty() }, &[])
    }

    pub fn input(&self, index: usize) -> Result<ValueId> {
        self.value(self.items.get(index).ok_or_else(|| invalid!("operand {index} is missing"))?)
    }

    pub fn inputs(&self) -> Result<Vec<ValueId>> {
        self.items.iter().map(|item| self.value(item)).collect()
    }

    /// All the operands, which must be `N`.
    pub fn operands<const N: usize>(&self) -> Result<[ValueId; N]> {
        self.inputs()?.try_into().map_err(|found: Vec<_>| invalid!("it has {} operands, not {N}", found.len()))
    }

    /// The data of an operand that TFLite needs to know ahead of a run. `what` names it in the refusal.
    pub fn known(&self, value: ValueId, what: &str) -> Result<Tensor> {
        self.evaluated(value).ok_or_else(|| unsupported!("its {what} must be constant"))
    }

    pub fn known_ints(&self, value: ValueId, what: &str) -> Result<Vec<i64>> {
        let tensor = self.known(value, what)?;
        require!(tensor.dtype().is_integer(), "its {what} is {}, not an integer type", tensor.dtype());
        Ok(tensor.to_i64s())
    }

    pub fn known_int(&self, value: ValueId, what: &str) -> Result<i64> {
        match self.known_ints(value, what)?[..] {
            [only] => Ok(only),
            ref several => Err(invalid!("its {what} has {} elements, not one", several.len())),
        }
    }

    /// A constant attribute as a value, in the type that it is computed in.
    pub fn literal(&self, elements: &Elements) -> Result<ValueId> {
        let data = self.constant(self.lowering.computed_tensor(&elements.data)?);
        if elements.data.shape() == elements.shape {
            return Ok(data);
        }
        self.op(Op::Fill, &[self.ints(&elements.shape)?, data])
    }

    pub fn fourier(&self) -> Fourier<'a> {
        Fourier { builder: self.builder, has_kernel: self.lowering.settings.has_fourier_kernel }
    }

    /// The function that an attribute names.
    pub fn function(&self, attribute: &str) -> Result<&'a Region> {
        self.named(self.get(attribute)?)
    }

    pub fn named(&self, name: &str) -> Result<&'a Region> {
        self.functions.functions.get(name).ok_or_else(|| invalid!("the function {name} is missing"))
    }

    /// Lowers a function or one of the node's regions into this graph.
    pub fn inline(&self, region: &Region, arguments: &[Item]) -> Result<Vec<Item>> {
        self.lowering.region(self.builder, self.functions, region, arguments, Some(self.scope))
    }
}

/// An axis that may count from the end.
pub(in crate::lower) fn resolve_axis(axis: i64, rank: usize) -> Result<usize> {
    let resolved = if axis < 0 { axis + rank as i64 } else { axis };
    usize::try_from(resolved).ok().filter(|&axis| axis < rank).ok_or_else(|| invalid!("no axis {axis} in rank {rank}"))
}
