//! Operators that make a tensor from attributes or shapes, and those that pass one on untouched.

use xconv_ir::op::{Comparison, Unary};
use xconv_ir::{DType, Dim, Op, Result, Tensor, ValueId, invalid, require, unsupported};

use crate::lower::builder::inverse_permutation;
use crate::lower::walk::{Call, Row, Rule};
use crate::read::source::Attribute;

pub(super) const ROWS: &[Row] = &[
    ("Const HostConst", Rule::One(constant)),
    ("Placeholder PlaceholderV2", Rule::One(|_| Err(unsupported!("an output needs it, but --inputs leaves it out")))),
    ("CheckNumerics CheckNumericsV2", Rule::One(check_numerics)),
    ("DeepCopy GuaranteeConst PreventGradient Snapshot StopGradient", Rule::One(pass)),
    ("DebugIdentity PlaceholderWithDefault", Rule::One(pass)),
    ("EnsureShape", Rule::One(ensure_shape)),
    ("Shape", Rule::One(|c| shape(c, c.input(0)?))),
    ("ShapeN", Rule::Many(|c| c.inputs()?.into_iter().map(|x| shape(c, x)).collect())),
    ("Rank", Rule::One(|c| c.int(c.rank(c.input(0)?)))),
    ("Size", Rule::One(size)),
    ("BroadcastArgs", Rule::One(broadcast_sizes)),
    ("InvertPermutation", Rule::One(invert_permutation)),
    ("ListDiff", Rule::Many(difference)),
    ("Fill", Rule::One(fill)),
    ("Empty", Rule::One(empty)),
    ("ZerosLike", Rule::One(zeros_like)),
    ("OnesLike", Rule::One(|c| c.operands().and_then(|[x]| c.filled(c.dtype(x), &c.shape(x), 1.0)))),
    ("Range", Rule::One(|c| c.op(Op::Range, &c.inputs()?))),
    ("LinSpace", Rule::One(evenly_spaced)),
];

fn constant(c: &Call<'_>) -> Result<ValueId> {
    c.type_or("dtype", DType::F32)?;
    c.literal(c.get("value")?)
}

fn pass(c: &Call<'_>) -> Result<ValueId> {
    c.ignore(&["message", "dtype", "shape"]);
    c.ignore(&["device_name", "tensor_name", "debug_urls", "gated_grpc"]);
    c.input(0)
}

fn check_numerics(c: &Call<'_>) -> Result<ValueId> {
    c.warn("CheckNumerics is dropped, so the file passes on a NaN or an infinity where the source fails");
    pass(c)
}

/// The sizes that it promises are worth keeping: later lowerings may need them fixed.
fn ensure_shape(c: &Call<'_>) -> Result<ValueId> {
    let x = c.input(0)?;
    let Attribute::Shape(Some(promised)) = c.get::<&Attribute>("shape")? else { return Ok(x) };
    let shape = c.shape(x);
    let sizes: Vec<Dim> = shape.iter().zip(promised).map(|(&dim, size)| size.map_or(dim, Dim::Fixed)).collect();
    let agrees = promised.len() == shape.len() && sizes.iter().zip(&shape).all(|(a, &b)| a.may_equal(b));
    require!(agrees, "{} does not have the shape that it checks for", c.ty(x));
    c.reshape(x, &sizes)
}

fn shape(c: &Call<'_>, x: ValueId) -> Result<ValueId> {
    c.op(Op::Shape { to: c.type_or("out_type", DType::I32)? }, &[x])
}

fn size(c: &Call<'_>) -> Result<ValueId> {
    c.cast(c.size(c.product(&c.shape(c.input(0)?))?)?, c.type_or("out_type", DType::I32)?)
}

fn broadcast_sizes(c: &Call<'_>) -> Result<ValueId> {
    let [x, y] = c.operands()?;
    let rank = c.fixed_size(x, 0)?.max(c.fixed_size(y, 0)?);
    let lengthened = |sizes| {
        let ones = c.filled(c.dtype(sizes), &[(rank - c.fixed_size(sizes, 0)?).into()], 1.0)?;
        c.concat(&[ones, sizes], 0)
    };
    let (x, y) = (lengthened(x)?, lengthened(y)?);
    c.select(c.binary(Comparison::Equal, x, 1.0)?, y, x)
}

fn invert_permutation(c: &Call<'_>) -> Result<ValueId> {
    let x = c.input(0)?;
    if c.is_fed(0)? {
        let length = c.shape(x).first().copied().ok_or_else(|| invalid!("a scalar is no permutation"))?;
        let operands = [c.expand_dims(c.int32_input(0)?, &[1])?, c.iota(length)?, c.sizes(&[length])?];
        return c.cast(c.op(Op::ScatterNd, &operands)?, c.dtype(x));
    }
    let permutation: Vec<usize> = c.known_ints(x, "permutation")?.into_iter().map(|axis| axis as usize).collect();
    c.cast(c.ints(&inverse_permutation(&permutation))?, c.dtype(x))
}

fn difference(c: &Call<'_>) -> Result<Vec<ValueId>> {
    let [x, removed] = c.operands()?;
    let removed: std::collections::HashSet<i64> = c.known_ints(removed, "second list")?.into_iter().collect();
    let kept = (0i64..).zip(c.known_ints(x, "first list")?).filter(|(_, value)| !removed.contains(value));
    let (positions, values): (Vec<i64>, Vec<i64>) = kept.unzip();
    let typed = |numbers, dtype| c.constant(Tensor::vector(numbers).cast(dtype));
    Ok(vec![typed(values, c.dtype(x)), typed(positions, c.type_or("out_idx", DType::I32)?)])
}

fn fill(c: &Call<'_>) -> Result<ValueId> {
    c.ignore(&["index_type"]);
    c.op(Op::Fill, &[c.int32_input(0)?, c.reshape_fixed(c.input(1)?, &[])?])
}

fn empty(c: &Call<'_>) -> Result<ValueId> {
    c.ignore(&["init"]);
    c.op(Op::Fill, &[c.int32_input(0)?, c.scalar(c.type_or("dtype", DType::F32)?, 0.0)])
}

fn zeros_like(c: &Call<'_>) -> Result<ValueId> {
    let [x] = c.operands()?;
    let ty = c.ty(x);
    if ty.fixed_shape().is_some() { c.filled(ty.dtype, &ty.shape, 0.0) } else { c.op(Unary::ZerosLike, &[x]) }
}

fn evenly_spaced(c: &Call<'_>) -> Result<ValueId> {
    let [start, stop, count] = c.operands()?;
    let count = usize::try_from(c.known_int(count, "count")?).map_err(|_| invalid!("its count is negative"))?;
    let step = c.div(c.sub(stop, start)?, (count.max(2) - 1) as f64)?;
    c.add(start, c.mul(step, c.cast(c.iota(count.into())?, c.dtype(start))?)?)
}
