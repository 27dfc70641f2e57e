//! `Dequantize`, with which TensorFlow 1's tools stored a frozen graph's weights as bytes.

use xconv_ir::{DType, Result, ValueId, invalid, require, unsupported};

use crate::lower::walk::Call;

pub(super) fn dequantize(c: &Call<'_>) -> Result<ValueId> {
    c.type_or("dtype", DType::F32)?;
    let ([x, low, high], is_narrow) = (c.operands()?, c.flag("narrow_range")?);
    require!(c.dtype(x).is_integer() && c.dtype(x).size() <= 2, "it takes 8 or 16 bits, not {}", c.dtype(x));
    let end = |end| c.splat(end).filter(|_| c.ty(end).element_count() == Some(1)).map(|end| end as f32);
    let (Some(low), Some(high), -1) = (end(low), end(high), c.get_or("axis", -1i64)?) else {
        return Err(unsupported!("its range must be one pair of constants"));
    };
    let steps = ((1 << (8 * c.dtype(x).size())) - 1) as f32;
    let lowest = if c.dtype(x).is_unsigned() { 0.0 } else { -(steps + 1.0) / 2.0 };
    let step = (high - low) / steps;
    let (step, zero) = match c.get_or("mode", "MIN_COMBINED")? {
        "MIN_FIRST" if step > 0.0 => (step, ((low / step).round() - lowest) * step),
        "MIN_COMBINED" | "MIN_FIRST" => (step, low - lowest * step),
        "SCALED" if lowest == 0.0 => (high / steps, 0.0),
        "SCALED" => ((low / (lowest + f32::from(is_narrow))).max(high / (lowest + steps)), 0.0),
        other => return Err(invalid!("{other} is not a mode")),
    };
    let real = c.add(c.mul(c.cast(x, DType::F32)?, f64::from(step))?, f64::from(zero))?;
    Ok(c.materialized(real))
}
