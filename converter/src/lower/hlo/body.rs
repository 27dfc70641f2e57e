//! The scalar function in the region of a `reduce`, `scatter`, `sort` or `map`, as a core graph.

use std::collections::BTreeSet;

use xconv_ir::op::{Activation, Binary};
use xconv_ir::{DType, Graph, Op, Result, Tensor, Type, ValueId, invalid, require, unsupported};

use crate::lower::builder::Builder;
use crate::lower::walk::{Call, Item, Scope, blockages};
use crate::read::source::{Id, Region};

/// A reducer's arguments are its accumulators and then the new elements. Those at one position are a *lane*.
#[derive(Debug, Clone)]
pub(super) struct Body {
    pub graph: Graph,
}

impl Body {
    /// Lowers the node's region number `index` for scalar arguments of `dtypes`.
    pub fn lower(c: &Call<'_>, index: usize, dtypes: &[DType]) -> Result<Self> {
        let region = c.node.regions.get(index).ok_or_else(|| invalid!("it has no region"))?;
        let b = Builder::default();
        b.locate(c.node.location.clone());
        let arguments: Vec<Item> =
            dtypes.iter().map(|&dtype| Item::Value(b.add_input(Type::fixed(dtype, &[])))).collect();
        let mut outer = Scope::default();
        for id in free_values(region) {
            let constant = c.known(c.value(&c.scope.get(id)?)?, "region's outer value")?;
            outer.items.insert(id, Item::Value(b.constant(constant)));
        }
        let results = c.lowering.region(&b, c.functions, region, &arguments, Some(&outer))?;
        blockages(&results).into_iter().for_each(|blockage| c.lowering.ledger.insist(blockage));
        let results = if let [Item::Tuple(items)] = &results[..] { items } else { &results };
        let scalar = |item: &Item| match *item {
            Item::Value(value) if b.rank(value) == 0 => Ok(value),
            Item::Blocked(_) => Err(unsupported!("its region cannot be converted")),
            _ => Err(invalid!("its region must give scalars")),
        };
        let outputs = results.iter().map(scalar).collect::<Result<_>>()?;
        Ok(Self { graph: b.finish(outputs) })
    }

    /// A region that combines two values of each of `dtypes` into one.
    pub fn reducer(c: &Call<'_>, index: usize, dtypes: &[DType]) -> Result<Self> {
        let body = Self::lower(c, index, &dtypes.repeat(2))?;
        let given = body.dtypes(&body.graph.outputs);
        require!(given == dtypes, "its reducer turns {dtypes:?} into {given:?}");
        Ok(body)
    }

    /// A region that compares two values of each of `dtypes`, which it takes side by side.
    pub fn comparator(c: &Call<'_>, index: usize, dtypes: &[DType]) -> Result<Self> {
        let mut body = Self::lower(c, index, &dtypes.iter().flat_map(|&dtype| [dtype; 2]).collect::<Vec<_>>())?;
        require!(body.dtypes(&body.graph.outputs) == [DType::Bool], "its comparator must give one boolean");
        let side = |first| body.graph.inputs.iter().copied().skip(first).step_by(2);
        body.graph.inputs = side(0).chain(side(1)).collect();
        Ok(body)
    }

    fn dtypes(&self, values: &[ValueId]) -> Vec<DType> {
        values.iter().map(|&value| self.graph[value].ty.dtype).collect()
    }

    pub fn lane_types(&self) -> Vec<DType> {
        self.dtypes(&self.graph.inputs[..self.graph.inputs.len() / 2])
    }

    /// Applies the function to every element of tensors that broadcast together.
    pub fn apply(&self, b: &Builder, arguments: &[ValueId]) -> Result<Vec<ValueId>> {
        let graph = &self.graph;
        let constant = |value: &xconv_ir::Value| value.constant.clone().map_or(ValueId(0), |data| b.constant(data));
        let mut copies: Vec<ValueId> = graph.values.iter().map(constant).collect();
        for (input, &argument) in graph.inputs.iter().zip(arguments) {
            copies[input.0] = argument;
        }
        for node in &graph.nodes {
            let is_elementwise = match node.op {
                Op::Unary(_) | Op::Binary(..) | Op::Compare(_) | Op::Select | Op::Cast { .. } => true,
                Op::Bitcast { .. } | Op::FakeQuant(_) => true,
                Op::Gather { .. } => graph[node.inputs[0]].constant.is_some(),
                _ => false,
            };
            if !is_elementwise || graph[node.outputs[0]].ty.rank() > 0 {
                return Err(unsupported!("its region does more than arithmetic on scalars"));
            }
            let inputs: Vec<ValueId> = node.inputs.iter().map(|input| copies[input.0]).collect();
            copies[node.outputs[0].0] = b.op(node.op.clone(), &inputs)?;
        }
        let shape = super::shapes::common_shape(b, arguments);
        graph.outputs.iter().map(|output| b.broadcast_to(copies[output.0], &shape)).collect()
    }

    /// Applies a reducer or a comparator.
    pub fn combine(&self, b: &Builder, left: &[ValueId], right: &[ValueId]) -> Result<Vec<ValueId>> {
        self.apply(b, &[left, right].concat())
    }

    /// Runs the function on the reference kernels.
    pub fn evaluate(&self, arguments: &[Tensor]) -> Option<Vec<Tensor>> {
        let b = Builder::default();
        let arguments: Vec<ValueId> = arguments.iter().map(|tensor| b.constant(tensor.clone())).collect();
        self.apply(&b, &arguments).ok()?.into_iter().map(|result| b.evaluated(result)).collect()
    }

    /// The operator, if the function is nothing but one binary operator on its two arguments, in either order.
    pub fn lone_operator(&self) -> Option<Binary> {
        let Graph { nodes, inputs, outputs, .. } = &self.graph;
        let [node] = &nodes[..] else { return None };
        let Op::Binary(kind, Activation::None) = node.op else { return None };
        let takes_both = inputs.len() == 2 && inputs.iter().all(|input| node.inputs.contains(input));
        (takes_both && node.outputs == *outputs).then_some(kind)
    }

    /// Whether a reducer always gives the new elements.
    pub fn replaces(&self) -> bool {
        self.graph.outputs == self.graph.inputs[self.graph.outputs.len()..]
    }

    /// Splits a reducer into those that share nothing, each with the lanes that it has.
    pub fn independent_parts(&self) -> Vec<(Vec<usize>, Self)> {
        let count = self.graph.outputs.len();
        let mut groups: Vec<BTreeSet<usize>> = Vec::new();
        for lane in 0..count {
            let mut group = self.only(&(0..count).collect::<Vec<_>>(), &[lane]).used_lanes();
            group.insert(lane);
            let (touching, apart): (Vec<_>, Vec<_>) = groups.into_iter().partition(|other| !other.is_disjoint(&group));
            group.extend(touching.into_iter().flatten());
            groups = apart;
            groups.push(group);
        }
        let part = |group: BTreeSet<usize>| {
            let lanes = Vec::from_iter(group);
            let body = self.only(&lanes, &lanes);
            (lanes, body)
        };
        groups.into_iter().map(part).collect()
    }

    /// The function with some of its lanes and some of its outputs, in the order given.
    pub fn only(&self, lanes: &[usize], outputs: &[usize]) -> Self {
        let mut graph = self.graph.clone();
        let (left, right) = self.graph.inputs.split_at(self.graph.inputs.len() / 2);
        graph.inputs = [left, right].iter().flat_map(|side| lanes.iter().map(|&lane| side[lane])).collect();
        graph.outputs = outputs.iter().map(|&output| self.graph.outputs[output]).collect();
        graph.prune();
        Self { graph }
    }

    /// The lanes that the results depend on.
    pub fn used_lanes(&self) -> BTreeSet<usize> {
        let (inputs, uses) = (&self.graph.inputs, self.graph.use_counts());
        (0..inputs.len()).filter(|&index| uses[inputs[index].0] > 0).map(|index| index % (inputs.len() / 2)).collect()
    }
}

/// The values that a region takes from around it.
fn free_values(region: &Region) -> BTreeSet<Id> {
    let mut used: BTreeSet<Id> = region.results.iter().copied().collect();
    for node in &region.nodes {
        used.extend(node.operands.iter().copied().chain(node.regions.iter().flat_map(free_values)));
    }
    for defined in region.arguments.iter().chain(region.nodes.iter().flat_map(|node| &node.results)) {
        used.remove(&defined.id);
    }
    used
}
