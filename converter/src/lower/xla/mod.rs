//! TensorFlow's own XLA operators. Each is restated as the HLO operator that it stands for.

mod module;
mod numbers;
mod replicas;

pub(super) use numbers::Schema;
use xconv_ir::{DType, Op, Result, invalid};

use super::control::branch;
use crate::lower::walk::{Call, Item, Row, Rule, Table};
use crate::read::source::{Attribute, Attributes};

pub(super) const TABLES: &[Table] = &[("tf", ROWS), ("tf", replicas::ROWS)];

const ROWS: &[Row] = &[
    ("XlaCallModule", Rule::Items(module::call)),
    ("XlaReduce XlaVariadicReduce XlaVariadicReduceV2", Rule::Handles(reduce)),
    ("XlaReduceWindow", Rule::Handles(reduce_window)),
    ("XlaSelectAndScatter", Rule::Handles(select_and_scatter)),
    ("XlaDot XlaDotV2", Rule::Handles(|c| Restated::new(c).numbers(&numbers::DOT)?.product("dot_general"))),
    ("XlaConv XlaConvV2", Rule::Handles(convolve)),
    ("XlaGather", Rule::Handles(gather)),
    ("XlaScatter", Rule::Handles(scatter)),
    ("XlaPad", Rule::Handles(|c| Restated::new(c).lower("dynamic_pad", c.items))),
    ("XlaDynamicSlice", Rule::Handles(dynamic_slice)),
    ("XlaDynamicUpdateSlice", Rule::One(update_slice)),
    ("XlaVariadicSort", Rule::Handles(sort)),
    ("XlaSort XlaKeyValueSort", Rule::Many(sort_by_first)),
    ("XlaReducePrecision", Rule::Handles(reduce_precision)),
    ("XlaEinsum", Rule::One(|c| c.as_operator("tf.Einsum", c.items))),
    ("XlaWhile", Rule::Items(while_loop)),
    ("XlaIf", Rule::Items(conditional)),
    ("XlaOptimizationBarrier", Rule::Items(|c| Ok(c.items.to_vec()))),
];

/// An HLO node as it is put together from a TensorFlow one.
struct Restated<'c, 'a> {
    c: &'c Call<'a>,
    attributes: Attributes,
    regions: Vec<crate::read::source::Region>,
}

impl<'c, 'a> Restated<'c, 'a> {
    fn new(c: &'c Call<'a>) -> Self {
        c.ignore(&["precision_config", "indices_are_sorted", "is_stable"]);
        Self { c, attributes: Attributes::new(), regions: Vec::new() }
    }

    fn numbers(mut self, schema: &Schema) -> Result<Self> {
        self.attributes.extend(schema.read(self.c)?);
        Ok(self)
    }

    /// Copies an attribute, if the node has it, under another name.
    fn attribute(mut self, from: &str, to: &str) -> Result<Self> {
        self.attributes.extend(self.c.optional::<&Attribute>(from)?.map(|value| (to.to_owned(), value.clone())));
        Ok(self)
    }

    /// Makes attributes of the constant operands from `first` on.
    fn operands(mut self, first: usize, names: &[&str]) -> Result<Self> {
        for (index, &name) in (first..).zip(names) {
            let tensor = self.c.known(self.c.input(index)?, name)?;
            let value = if tensor.shape().is_empty() {
                Attribute::Int(tensor.to_i64s()[0])
            } else {
                Attribute::of_integers(&tensor)
            };
            self.attributes.extend((!tensor.is_empty()).then(|| (name.to_owned(), value)));
        }
        Ok(self)
    }

    fn region(mut self, attribute: &str) -> Result<Self> {
        self.regions.push(self.c.function(attribute)?.clone());
        Ok(self)
    }

    fn lower(self, op: &str, items: &[Item]) -> Result<Vec<Item>> {
        self.c.stand_in(&format!("hlo.{op}"), self.attributes, self.regions, items)
    }

    /// Lowers `op` on the first two operands, in the type that the node prefers.
    fn product(self, op: &str) -> Result<Vec<Item>> {
        let c = self.c;
        c.ignore(&["LhsT", "RhsT"]);
        let dtype = c.type_or("preferred_element_type", c.dtype(c.input(0)?))?;
        self.lower(op, &[Item::Value(c.cast(c.input(0)?, dtype)?), Item::Value(c.cast(c.input(1)?, dtype)?)])
    }
}

fn reduce(c: &Call<'_>) -> Result<Vec<Item>> {
    Restated::new(c).attribute("dimensions_to_reduce", "dimensions")?.region("reducer")?.lower("reduce", c.items)
}

fn reduce_window(c: &Call<'_>) -> Result<Vec<Item>> {
    let names = ["window_dimensions", "window_strides", "base_dilations", "window_dilations", "padding"];
    Restated::new(c).operands(2, &names)?.region("computation")?.lower("reduce_window", &c.items[..2])
}

fn select_and_scatter(c: &Call<'_>) -> Result<Vec<Item>> {
    let restated = Restated::new(c).operands(1, &["window_dimensions", "window_strides", "padding"])?;
    let items = [c.input(0)?, c.input(4)?, c.input(5)?].map(Item::Value);
    restated.region("select")?.region("scatter")?.lower("select_and_scatter", &items)
}

fn convolve(c: &Call<'_>) -> Result<Vec<Item>> {
    let names = ["window_strides", "padding", "lhs_dilation", "rhs_dilation", "feature_group_count"];
    let restated = Restated::new(c).numbers(&numbers::CONVOLUTION)?.operands(2, &names)?;
    restated.attribute("batch_group_count", "batch_group_count")?.product("convolution")
}

fn gather(c: &Call<'_>) -> Result<Vec<Item>> {
    Restated::new(c).numbers(&numbers::GATHER)?.lower("dynamic_gather", c.items)
}

fn scatter(c: &Call<'_>) -> Result<Vec<Item>> {
    Restated::new(c).numbers(&numbers::SCATTER)?.region("update_computation")?.lower("scatter", c.items)
}

fn dynamic_slice(c: &Call<'_>) -> Result<Vec<Item>> {
    let [x, starts, _] = c.operands()?;
    let starts = (0..c.rank(x)).map(|axis| c.index(starts, 0, axis as i64));
    let items: Vec<Item> =
        [Ok(x)].into_iter().chain(starts).map(|value| value.map(Item::Value)).collect::<Result<_>>()?;
    Restated::new(c).operands(2, &["slice_sizes"])?.lower("dynamic_slice", &items)
}

fn update_slice(c: &Call<'_>) -> Result<xconv_ir::ValueId> {
    let [x, update, starts] = c.operands()?;
    c.op(Op::DynamicUpdateSlice, &[x, update, c.cast(starts, DType::I32)?])
}

fn sort(c: &Call<'_>) -> Result<Vec<Item>> {
    let count = c.items.len().saturating_sub(1);
    Restated::new(c).operands(count, &["dimension"])?.region("comparator")?.lower("sort", &c.items[..count])
}

/// Sorts the last axis of every operand by the first, ascending.
fn sort_by_first(c: &Call<'_>) -> Result<Vec<xconv_ir::ValueId>> {
    c.ignore(&["K", "V"]);
    let (keys, shape) = (c.input(0)?, c.shape(c.input(0)?));
    let (&length, last) = (shape.last().ok_or_else(|| invalid!("a scalar cannot be sorted"))?, shape.len() - 1);
    let attributes = Attributes::from([("largest".into(), Attribute::Bool(false))]);
    let top = c.stand_in("hlo.topk", attributes, Vec::new(), &[keys, c.size(length)?].map(Item::Value))?;
    c.inputs()?
        .into_iter()
        .map(|x| c.op(Op::Gather { axis: last, batch_dims: last }, &[x, c.value(&top[1])?]))
        .collect()
}

fn reduce_precision(c: &Call<'_>) -> Result<Vec<Item>> {
    let restated = Restated::new(c).attribute("exponent_bits", "exponent_bits")?;
    restated.attribute("mantissa_bits", "mantissa_bits")?.lower("reduce_precision", c.items)
}

fn while_loop(c: &Call<'_>) -> Result<Vec<Item>> {
    Restated::new(c).region("cond")?.region("body")?.lower("while", c.items)
}

fn conditional(c: &Call<'_>) -> Result<Vec<Item>> {
    let (predicate, arguments) = c.items.split_first().ok_or_else(|| invalid!("it has no operands"))?;
    let (then, otherwise) = (c.function("then_branch")?, c.function("else_branch")?);
    branch(
        c,
        predicate,
        arguments,
        [&|inner, items| inner.inline(then, items), &|inner, items| inner.inline(otherwise, items)],
    )
}
