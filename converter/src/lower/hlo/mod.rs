//! Raises StableHLO, mhlo and CHLO to core operators.

mod body;
mod calls;
mod contraction;
mod gather;
mod layout;
mod meaning;
mod pad;
mod pointwise;
mod probe;
mod reduce;
mod repeat;
mod replicas;
mod scatter;
mod shapes;
mod sort;
mod window;

pub(super) use replicas::require_lone_replicas;
use xconv_ir::op::Grid;
use xconv_ir::{DType, Result, ValueId, invalid, require};

use super::rules::{self, Row, Rule, Table};
use super::{Call, Item, quantized};
use crate::read::source::{Attributes, ElementType, Node, Region};

pub(super) const TABLES: &[Table] = &[
    ("hlo", ROWS),
    ("hlo", calls::ROWS),
    ("hlo", layout::ROWS),
    ("hlo", pointwise::ROWS),
    ("hlo", replicas::ROWS),
    ("chlo", pointwise::COMPOSITE_ROWS),
    ("chlo", &[("top_k", Rule::Many(top_k))]),
    ("func", &[("call", Rule::Items(|c| c.inline(c.function("callee")?, c.items)))]),
];

const ROWS: &[Row] = &[
    ("reduce", Rule::Many(reduce::reduce)),
    ("reduce_window", Rule::Many(window::reduce_window)),
    ("select_and_scatter", Rule::One(window::select_and_scatter)),
    ("convolution dynamic_conv", Rule::One(contraction::convolve)),
    ("dot", Rule::One(contraction::dot)),
    ("dot_general", Rule::One(contraction::general_dot)),
    ("fft", Rule::One(contraction::fourier)),
    ("gather dynamic_gather", Rule::One(gather::gather)),
    ("dynamic_slice", Rule::One(gather::dynamic_slice)),
    ("dynamic_update_slice", Rule::One(gather::dynamic_update_slice)),
    ("scatter", Rule::Many(scatter::scatter)),
    ("pad", Rule::One(pad::static_pad)),
    ("dynamic_pad", Rule::One(pad::dynamic_pad)),
    ("sort", Rule::Many(sort::sort)),
    ("topk", Rule::Many(top_k)),
];

fn top_k(c: &Call<'_>) -> Result<Vec<ValueId>> {
    c.ignore(&["is_stable"]);
    let x = c.input(0)?;
    require!(c.rank(x) > 0, "a scalar has no greatest elements");
    let count = if c.items.len() > 1 { c.cast(c.input(1)?, DType::I32)? } else { c.int(c.get::<i64>("k")?)? };
    sort::top_k(c, x, count, c.get_or("largest", true)?)
}

/// A list of distinct axes below `rank`, which is empty if the attribute is absent.
fn axes_attribute(c: &Call<'_>, name: &str, rank: usize) -> Result<Vec<usize>> {
    let axes: Vec<usize> = c.get_or(name, Vec::new())?;
    shapes::check_axes(&axes, rank, name)?;
    Ok(axes)
}

/// `count` strides or dilations, which are 1 if the attribute is absent.
fn steps_attribute(c: &Call<'_>, name: &str, count: usize) -> Result<Vec<usize>> {
    let steps: Vec<usize> = c.get_or(name, vec![1; count])?;
    let fit = steps.len() == count && steps.iter().all(|step| (1..1 << 31).contains(step));
    require!(fit, "its {name} must be {count} positive numbers, not {steps:?}");
    Ok(steps)
}

/// The type that a result is computed in, if the source states one. A quantized result is a float on a grid.
fn declared_dtype(c: &Call<'_>, index: usize) -> Result<Option<DType>> {
    let declared = c.node.results.get(index).and_then(|result| result.ty.as_ref());
    let computed = |element: &ElementType| match element {
        ElementType::Uniform { .. } => Ok(DType::F32),
        _ => c.lowering.computed_type(element),
    };
    declared.map(|ty| computed(&ty.element)).transpose()
}

/// Whether operators must be spent on giving NaN its meaning. An integer model has none.
fn watches_nan(c: &Call<'_>, x: ValueId) -> bool {
    c.dtype(x) == DType::F32 && !c.lowering.settings.is_integer
}

impl Call<'_> {
    /// Lowers another operator in this node's place.
    pub(super) fn stand_in(
        &self,
        op: &str,
        attributes: Attributes,
        regions: Vec<Region>,
        items: &[Item],
    ) -> Result<Vec<Item>> {
        let node = Node { attributes, regions, ..Node::named(op, self.node.location.clone()) };
        let rule = rules::find(op).ok_or_else(|| invalid!("{op} has no lowering"))?;
        Call::new(self.lowering, self.builder, self.functions, &node, items, self.scope).apply(rule)
    }

    /// Holds the results of an HLO node against their stated types, and puts the quantized ones on their grids.
    pub(super) fn conform(&self, items: &mut [Item]) -> Result<()> {
        for (index, (item, result)) in items.iter_mut().zip(&self.node.results).enumerate() {
            let (Item::Value(value), Some(ty)) = (item, &result.ty) else { continue };
            let (own, dtype) = (self.ty(*value), declared_dtype(self, index)?);
            let has_shape = |sizes: &Vec<Option<usize>>| {
                sizes.len() == own.rank()
                    && sizes.iter().zip(&own.shape).all(|(size, dim)| size.zip(dim.fixed()).is_none_or(|(a, b)| a == b))
            };
            let agrees = dtype == Some(own.dtype) && ty.shape.as_ref().is_none_or(has_shape);
            require!(agrees, "its operands give a result of {own}, which is not the type that it states");
            if let ElementType::Uniform { storage, lowest, highest, quantization } = &ty.element
                && storage.size() <= 2
            {
                let grid =
                    Grid { quantization: quantization.clone(), lowest: *lowest as i32, highest: *highest as i32 };
                *value = quantized::on_grid(self, *value, grid)?;
            }
        }
        Ok(())
    }
}
