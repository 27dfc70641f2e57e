//! Raises StableHLO, mhlo and CHLO to core operators.

mod algebra;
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
mod stated;
mod window;

pub(super) use replicas::require_lone_replicas;
pub(super) use stated::conform;
use xconv_ir::op::Distribution;
use xconv_ir::{DType, Result, ValueId, invalid, require};

use crate::lower::compose::draws::{draw, integers};
use crate::lower::walk::{Call, Row, Rule, Table};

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
    ("cholesky", Rule::One(algebra::cholesky)),
    ("triangular_solve", Rule::One(algebra::triangular_solve)),
    ("rng", Rule::One(random)),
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

/// The first two operands are the ends of a uniform distribution, or the mean and the deviation of a normal one.
fn random(c: &Call<'_>) -> Result<ValueId> {
    let [first, second, _] = c.operands()?;
    let shape = c.int32_input(2)?;
    let standard = |distribution| draw(c, distribution, [0, 0], &[shape]);
    match c.get("rng_distribution")? {
        "UNIFORM" if c.dtype(first).is_integer() => integers(c, [0, 0], shape, [first, second]),
        "UNIFORM" => c.add(first, c.mul(standard(Distribution::Uniform)?, c.sub(second, first)?)?),
        "NORMAL" => c.add(first, c.mul(standard(Distribution::Normal)?, second)?),
        other => Err(invalid!("{other} is not a distribution")),
    }
}
