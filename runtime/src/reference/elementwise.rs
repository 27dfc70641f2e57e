//! Unary and broadcast binary operators on plain numbers.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use bytemuck::Pod;
use xconv_ir::op::{Activation, Binary, Comparison, Unary};
use xconv_ir::{Bool, Complex, DType, Op, Tensor, require};

use super::number::{Number, with_float, with_number};
use super::site::{Prepared, Site, checked, general, map, simple, view, view_mut, with_width};
use super::walk::Walk;
use crate::kernel::Buffers;

/// The functions that are worked out in `f64` for every float type, so that `f32` results are correctly rounded.
fn real_function(kind: Unary) -> Option<fn(f64) -> f64> {
    Some(match kind {
        Unary::Ceil => f64::ceil,
        Unary::Cos => f64::cos,
        Unary::Elu => |x| if x < 0.0 { x.exp_m1() } else { x },
        Unary::Exp => f64::exp,
        Unary::Floor => f64::floor,
        Unary::Gelu => |x| 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2),
        Unary::GeluTanh => |x| 0.5 * x * (1.0 + (FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (x + 0.044715 * x * x * x)).tanh()),
        Unary::Log => f64::ln,
        Unary::Logistic => |x| 1.0 / (1.0 + (-x).exp()),
        Unary::Round => f64::round_ties_even,
        Unary::Rsqrt => |x| 1.0 / x.sqrt(),
        Unary::Sin => f64::sin,
        Unary::Sqrt => f64::sqrt,
        Unary::Tanh => f64::tanh,
        Unary::Abs
        | Unary::ComplexAbs
        | Unary::HardSwish
        | Unary::Imag
        | Unary::LogicalNot
        | Unary::Neg
        | Unary::Real
        | Unary::Relu
        | Unary::Relu0To1
        | Unary::Relu6
        | Unary::ReluN1To1
        | Unary::Sign
        | Unary::Square
        | Unary::ZerosLike => return None,
    })
}

pub(super) fn unary(site: &Site<'_>, kind: Unary) -> Prepared {
    match (kind, site.x().dtype) {
        (Unary::LogicalNot, DType::Bool) => map(|x: Bool| Bool::from(!x.get())),
        (Unary::Real, DType::C64) => map(|x: Complex| x.re),
        (Unary::Imag, DType::C64) => map(|x: Complex| x.im),
        (Unary::ComplexAbs, DType::C64) => map(|x: Complex| x.re.hypot(x.im)),
        (Unary::Neg, DType::C64) => map(|x: Complex| Complex { re: -x.re, im: -x.im }),
        (Unary::Ceil | Unary::Floor | Unary::Round, dtype) if dtype.is_integer() => super::layout::same_bytes(),
        _ => match real_function(kind) {
            Some(function) => with_float!(site, |wide| T => through_f64::<T>(function)),
            None => with_number!(site, |wide| T => arithmetic::<T>(kind).unwrap_or_else(|| Err(site.no_kernel()))),
        },
    }
}

fn through_f64<T: Number>(function: fn(f64) -> f64) -> Prepared {
    map(move |x: T| T::from_f64(function(x.to_f64())))
}

fn arithmetic<T: Number>(kind: Unary) -> Option<Prepared> {
    let [three, six] = [3.0, 6.0].map(T::from_f64);
    Some(match kind {
        Unary::Abs => map(T::magnitude),
        Unary::Neg => map(T::negated),
        Unary::Square => map(|x: T| x.times(x)),
        Unary::Sign => map(|x: T| match x {
            _ if x > T::ZERO => T::ONE,
            _ if x < T::ZERO => T::ONE.negated(),
            _ => x,
        }),
        Unary::HardSwish if T::DTYPE.is_float() => {
            map(move |x: T| x.times(x.plus(three).within((T::ZERO, six))).over(six))
        }
        _ => {
            let bounds = T::bounds(Op::Unary(kind).clamp_bounds()?);
            map(move |x: T| x.within(bounds))
        }
    })
}

pub(super) fn leaky_relu(site: &Site<'_>, alpha: f32) -> Prepared {
    with_float!(site, |wide| T => map(move |x: T| if x > 0.0 { x } else { x * T::from(alpha) }))
}

/// Each operand of a row is as long as the result, or is one element that stands for all.
type Row<X, O> = dyn Fn(&[X], &[X], &mut [O]) + Send + Sync;

fn broadcast_rows<X: Pod, O: Pod>(site: &Site<'_>, row: Box<Row<X, O>>) -> Prepared {
    let out = &site.out().shape;
    let walk = Walk::broadcast(out, [&site.x().shape, &site.inputs[1].shape, out]);
    let [x_len, y_len, len] = walk.row.strides.map(|stride| if stride == 0 { 1 } else { walk.row.size });
    checked(move |inputs, out: &mut [O]| {
        let x = view(inputs[0]);
        let y = view(inputs[1]);
        walk.rows([0; 3], &mut |[i, j, k]| row(&x[i..][..x_len], &y[j..][..y_len], &mut out[k..][..len]));
        Ok(())
    })
}

/// A broadcast operator with a loop for each kind of row, so that all of them vectorize.
fn fast<X: Pod, O: Pod>(site: &Site<'_>, function: impl Fn(X, X) -> O + Send + Sync + 'static) -> Prepared {
    let row = move |x: &[X], y: &[X], out: &mut [O]| match (x, y) {
        (&[x], y) => out.iter_mut().zip(y).for_each(|(out, &y)| *out = function(x, y)),
        (x, &[y]) => out.iter_mut().zip(x).for_each(|(out, &x)| *out = function(x, y)),
        (x, y) => out.iter_mut().zip(x).zip(y).for_each(|((out, &x), &y)| *out = function(x, y)),
    };
    broadcast_rows(site, Box::new(row))
}

pub(super) type Pairwise<X, O> = Box<dyn Fn(X, X) -> O + Send + Sync>;

/// A broadcast operator that is rare or costly, and so shares its loops with the others of its types.
pub(super) fn broadcast<X: Pod, O: Pod>(site: &Site<'_>, function: Pairwise<X, O>) -> Prepared {
    fast(site, function)
}

/// [`fast`] for `f32`, which holds the weights and activations, and [`broadcast`] for the other types.
fn common<T: Number, O: Pod>(site: &Site<'_>, function: impl Fn(T, T) -> O + Send + Sync + 'static) -> Prepared {
    if const { matches!(T::DTYPE, DType::F32) } { fast(site, function) } else { broadcast(site, Box::new(function)) }
}

pub(super) fn binary(site: &Site<'_>, kind: Binary, activation: Activation) -> Prepared {
    let dtype = site.x().dtype;
    match (kind, dtype) {
        (Binary::LogicalAnd, DType::Bool) => fast(site, |x: Bool, y: Bool| Bool::from(x.get() & y.get())),
        (Binary::LogicalOr, DType::Bool) => fast(site, |x: Bool, y: Bool| Bool::from(x.get() | y.get())),
        (_, DType::C64) => broadcast(site, complex(kind).ok_or_else(|| site.no_kernel())?),
        _ => with_number!(site, |wide| T => {
            guarded::<T>(numeric::<T>(wide, kind, dtype), kind, activation)
        }),
    }
}

fn complex(kind: Binary) -> Option<Pairwise<Complex, Complex>> {
    Some(match kind {
        Binary::Add => Box::new(|x, y| Complex { re: x.re + y.re, im: x.im + y.im }),
        Binary::Sub => Box::new(|x, y| Complex { re: x.re - y.re, im: x.im - y.im }),
        Binary::Mul => Box::new(|x, y| Complex { re: x.re * y.re - x.im * y.im, im: x.re * y.im + x.im * y.re }),
        _ => return None,
    })
}

/// `dtype` is the operands' type before widening.
fn numeric<T: Number>(site: &Site<'_>, kind: Binary, dtype: DType) -> Prepared {
    let widest_shift = T::from_i64(8 * dtype.size() as i64 - 1);
    let function: Pairwise<T, T> = match kind {
        Binary::Add => return common(site, T::plus),
        Binary::Sub => return common(site, T::minus),
        Binary::Mul => return common(site, T::times),
        Binary::Div => return common(site, T::over),
        Binary::Maximum => return common(site, T::greatest),
        Binary::Minimum => return common(site, T::least),
        Binary::SquaredDifference => return common(site, |x: T, y: T| x.minus(y).times(x.minus(y))),
        Binary::Prelu => return common(site, |x: T, slope: T| if x >= T::ZERO { x } else { x.times(slope) }),
        Binary::FloorDiv => Box::new(T::floor_div),
        Binary::FloorMod => Box::new(T::floor_mod),
        Binary::Pow => Box::new(T::power),
        Binary::Atan2 if dtype.is_float() => Box::new(|y, x| T::from_f64(y.to_f64().atan2(x.to_f64()))),
        Binary::BitwiseXor if !dtype.is_float() => Box::new(|x, y| T::from_i64(x.to_i64() ^ y.to_i64())),
        Binary::RightShift if dtype.is_integer() => Box::new(move |x, by| {
            let bits = x.to_i64();
            let by = by.within((T::ZERO, widest_shift)).to_i64();
            T::from_i64(if dtype.is_unsigned() { (bits as u64 >> by) as i64 } else { bits >> by })
        }),
        Binary::Atan2 | Binary::BitwiseXor | Binary::LogicalAnd | Binary::LogicalOr | Binary::RightShift => {
            return Err(site.no_kernel());
        }
    };
    broadcast(site, function)
}

/// Refuses the integer operands that have no answer, and applies the activation.
fn guarded<T: Number>(kernel: Prepared, kind: Binary, activation: Activation) -> Prepared {
    let integer = T::DTYPE.is_integer();
    let divides = integer && matches!(kind, Binary::Div | Binary::FloorDiv | Binary::FloorMod);
    let raises = integer && kind == Binary::Pow;
    let kernel = kernel?;
    let bounds = T::bounds(activation.bounds());
    general(0, move |Buffers { inputs, outputs, scratch, threads }| {
        let y = view::<T>(inputs[1]);
        require!(!(divides && y.contains(&T::ZERO)), "integer division by zero");
        require!(!(raises && y.iter().any(|&y| y < T::ZERO)), "an integer cannot be raised to a negative power");
        kernel.run(Buffers { inputs, outputs, scratch, threads })?;
        if activation != Activation::None {
            view_mut::<T>(outputs[0]).iter_mut().for_each(|out| *out = out.within(bounds));
        }
        Ok(())
    })
}

/// Whether `comparison` holds, without a branch on it.
pub(super) fn comparator<T: PartialOrd>(comparison: Comparison) -> impl Fn(T, T) -> Bool + Copy + Send + Sync {
    let [less, equal, greater, negate] = match comparison {
        Comparison::Equal => [false, true, false, false],
        Comparison::NotEqual => [false, true, false, true],
        Comparison::Less => [true, false, false, false],
        Comparison::LessEqual => [true, true, false, false],
        Comparison::Greater => [false, false, true, false],
        Comparison::GreaterEqual => [false, true, true, false],
    };
    move |x, y| Bool::from(((less & (x < y)) | (equal & (x == y)) | (greater & (x > y))) ^ negate)
}

pub(super) fn compare(site: &Site<'_>, comparison: Comparison) -> Prepared {
    if site.x().dtype == DType::C64 && matches!(comparison, Comparison::Equal | Comparison::NotEqual) {
        return broadcast::<Complex, _>(site, Box::new(comparator(comparison)));
    }
    with_number!(site, |wide| T => common::<T, _>(wide, comparator(comparison)))
}

pub(super) fn select(site: &Site<'_>) -> Prepared {
    let out = &site.out().shape;
    let walk = Walk::broadcast(out, [&site.x().shape, &site.inputs[1].shape, &site.inputs[2].shape, out]);
    with_width!(site.out().dtype, T => checked(move |inputs, out: &mut [T]| {
        let condition = inputs[0];
        let x = view::<T>(inputs[1]);
        let y = view::<T>(inputs[2]);
        walk.elements(|[c, i, j, k]| out[k] = std::hint::select_unpredictable(condition[c] != 0, x[i], y[j]));
        Ok(())
    }))
}

pub(super) fn shape(site: &Site<'_>) -> Prepared {
    let sizes = Tensor::vector(site.x().shape.iter().map(|&size| size as i64).collect());
    let sizes = sizes.cast(site.out().dtype);
    simple(move |_: &[u8], out: &mut [u8]| out.copy_from_slice(sizes.bytes()))
}

pub(super) fn range(site: &Site<'_>) -> Prepared {
    fn build<T: Number>() -> Prepared {
        checked(|inputs, out: &mut [T]| {
            let start = view::<T>(inputs[0])[0];
            let delta = view::<T>(inputs[2])[0];
            out.iter_mut().zip(0..).for_each(|(out, step)| *out = start.plus(T::from_i64(step).times(delta)));
            Ok(())
        })
    }
    with_number!(site, |wide| T => build::<T>())
}
