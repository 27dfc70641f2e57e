//! What an HLO node states: its axes, its steps and the types of its results.

use xconv_ir::op::Grid;
use xconv_ir::{DType, Result, ValueId, require};

use super::shapes;
use crate::lower::quantized;
use crate::lower::walk::{Call, Item};
use crate::read::source::ElementType;

/// A list of distinct axes below `rank`, which is empty if the attribute is absent.
pub(super) fn axes_attribute(c: &Call<'_>, name: &str, rank: usize) -> Result<Vec<usize>> {
    let axes: Vec<usize> = c.get_or(name, Vec::new())?;
    shapes::check_axes(&axes, rank, name)?;
    Ok(axes)
}

/// `count` strides or dilations, which are 1 if the attribute is absent.
pub(super) fn steps_attribute(c: &Call<'_>, name: &str, count: usize) -> Result<Vec<usize>> {
    let steps: Vec<usize> = c.get_or(name, vec![1; count])?;
    let fit = steps.len() == count && steps.iter().all(|step| (1..1 << 31).contains(step));
    require!(fit, "its {name} must be {count} positive numbers, not {steps:?}");
    Ok(steps)
}

/// The type that a result is computed in, if the source states one. A quantized result is a float on a grid.
pub(super) fn declared_dtype(c: &Call<'_>, index: usize) -> Result<Option<DType>> {
    let declared = c.node.results.get(index).and_then(|result| result.ty.as_ref());
    let computed = |element: &ElementType| match element {
        ElementType::Uniform { .. } => Ok(DType::F32),
        _ => c.lowering.computed_type(element),
    };
    declared.map(|ty| computed(&ty.element)).transpose()
}

/// Whether operators must be spent on giving NaN its meaning. An integer model has none.
pub(super) fn watches_nan(c: &Call<'_>, x: ValueId) -> bool {
    c.dtype(x) == DType::F32 && !c.lowering.settings.is_integer
}

/// Holds the results of an HLO node against their stated types, and puts the quantized ones on their grids.
pub(in crate::lower) fn conform(c: &Call<'_>, items: &mut [Item]) -> Result<()> {
    for (index, (item, result)) in items.iter_mut().zip(&c.node.results).enumerate() {
        let (Item::Value(value), Some(ty)) = (item, &result.ty) else { continue };
        let (own, dtype) = (c.ty(*value), declared_dtype(c, index)?);
        let has_shape = |sizes: &Vec<Option<usize>>| {
            sizes.len() == own.rank()
                && sizes.iter().zip(&own.shape).all(|(size, dim)| size.zip(dim.fixed()).is_none_or(|(a, b)| a == b))
        };
        let agrees = dtype == Some(own.dtype) && ty.shape.as_ref().is_none_or(has_shape);
        require!(agrees, "its operands give a result of {own}, which is not the type that it states");
        if let ElementType::Uniform { storage, lowest, highest, quantization } = &ty.element
            && storage.size() <= 2
        {
            let grid = Grid { quantization: quantization.clone(), lowest: *lowest as i32, highest: *highest as i32 };
            *value = quantized::on_grid(c, *value, grid)?;
        }
    }
    Ok(())
}
