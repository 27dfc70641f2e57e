//! Quantized functions of one value.

use std::f32::consts::FRAC_1_SQRT_2;
use std::f64::consts as double;

use xconv_ir::op::Unary;
use xconv_ir::{DType, Result, require};

use super::affine::{ACTIVATIONS, BYTES, SIGNED};
use super::fixed::shift_right;
use super::table::{Function, sigmoid_of_int16, tabulated};
use super::{Affine, Multiplier};
use crate::reference::cast::widened;
use crate::reference::site::{Prepared, Site, general, map};

/// Applies `function` to each stored value.
pub(super) fn map_stored(site: &Site<'_>, function: Function) -> Prepared {
    if site.x().dtype.size() == 1 && site.out().dtype.size() == 1 {
        let signed = site.x().dtype == DType::I8;
        let table: [u8; 256] =
            std::array::from_fn(|byte| function(if signed { (byte as i8).into() } else { byte as i32 }) as u8);
        return map(move |x: u8| table[usize::from(x)]);
    }
    if site.x().dtype == DType::I16 && site.out().dtype == DType::I16 {
        return map(move |x: i16| function(x.into()) as i16);
    }
    widened(site, |_| map(move |x: i64| i64::from(function(x as i32))))
}

/// An `f32` function that is correctly rounded, and so the same on every platform.
fn rounded(function: fn(f64) -> f64, x: f32) -> f32 {
    function(x.into()) as f32
}

pub(in crate::reference) fn unary(site: &Site<'_>, kind: Unary) -> Prepared {
    let dtypes = match kind {
        Unary::HardSwish | Unary::Elu => BYTES,
        Unary::Abs | Unary::Exp | Unary::Log | Unary::Rsqrt | Unary::Sqrt => SIGNED,
        _ => ACTIVATIONS,
    };
    let scales @ [x, out] = site.affines(dtypes)?;
    let wide = site.x().dtype == DType::I16;
    let rescale = Multiplier::new(x.steps_of(1.0, out));
    let function: Function = match kind {
        Unary::Abs => Box::new(move |stored| out.store(rescale.apply(x.centred(stored).abs()))),
        Unary::HardSwish => hard_swish(scales)?,
        Unary::Logistic | Unary::Tanh if wide => {
            require!((out.scale * 32768.0 - 1.0).abs() < 1e-3, "the scale of an int16 {kind:?} must be 1/32768");
            sigmoid_of_int16(x.scale, kind == Unary::Tanh)
        }
        Unary::Logistic => tabulated(scales, |x| 1.0 / (1.0 + rounded(f64::exp, -x))),
        Unary::Tanh => tabulated(scales, |x| rounded(f64::tanh, x)),
        Unary::Exp => tabulated(scales, |x| rounded(f64::exp, x)),
        Unary::Elu => tabulated(scales, |x| if x < 0.0 { rounded(f64::exp_m1, x) } else { x }),
        Unary::Log => tabulated(scales, move |x| if x > 0.0 { rounded(f64::ln, x) } else { out.real(out.low) }),
        Unary::Gelu => tabulated(scales, |x| 0.5 * x * libm::erfcf(x * -FRAC_1_SQRT_2)),
        Unary::GeluTanh => tabulated(scales, |x| {
            let slope = (double::FRAC_2_SQRT_PI * double::FRAC_1_SQRT_2) as f32;
            0.5 * x * (1.0 + rounded(f64::tanh, slope * (x + 0.044715 * x * x * x)))
        }),
        Unary::Rsqrt if wide => tabulated(scales, move |x| if x > 0.0 { 1.0 / x.sqrt() } else { out.real(out.high) }),
        Unary::Rsqrt => inverse_sqrt(scales),
        // LiteRT truncates this one.
        Unary::Sqrt => Box::new(move |stored| out.store((x.real(stored).sqrt() / out.scale) as i32)),
        Unary::Relu | Unary::Relu0To1 | Unary::Relu6 | Unary::ReluN1To1 => {
            let out = out.within(site.op.clamp_bounds().ok_or_else(|| site.no_kernel())?);
            Box::new(move |stored| out.store(rescale.apply(x.centred(stored))))
        }
        Unary::Ceil
        | Unary::ComplexAbs
        | Unary::Cos
        | Unary::Floor
        | Unary::Imag
        | Unary::LogicalNot
        | Unary::Neg
        | Unary::Real
        | Unary::Round
        | Unary::Sign
        | Unary::Sin
        | Unary::Square
        | Unary::ZerosLike => return Err(site.no_kernel()),
    };
    let kernel = map_stored(site, function)?;
    if !matches!(kind, Unary::Sqrt | Unary::Rsqrt) || x.zero_point == x.low {
        return Ok(kernel);
    }
    let read = site.x().integer_reader();
    let count = site.x().len();
    general(kernel.scratch_bytes(), move |buffers| {
        let negative = (0..count).any(|index| read(buffers.inputs[0], index) < x.zero_point.into());
        require!(!negative, "a quantized {kind:?} has no result for a negative value");
        kernel.run(buffers)
    })
}

pub(in crate::reference) fn leaky_relu(site: &Site<'_>, alpha: f32) -> Prepared {
    let [x, out] = site.affines(ACTIVATIONS)?;
    let [above, below] = [1.0, alpha.abs()].map(|slope| Multiplier::new(x.steps_of(slope, out)));
    let function = move |stored| match x.centred(stored) {
        steps @ 0.. => out.store(above.apply(steps)),
        steps if alpha < 0.0 => out.store(below.apply(steps).wrapping_neg()),
        steps => out.store(below.apply(steps)),
    };
    map_stored(site, Box::new(function))
}

fn inverse_sqrt([x, out]: [Affine; 2]) -> Function {
    const BITS: i32 = 20;
    let rescale = Multiplier::new(1.0 / f64::from(x.scale.sqrt() * out.scale)).shifted(-BITS);
    Box::new(move |stored| match x.centred(stored) {
        ..=0 => out.high,
        steps => out.store(rescale.apply(Multiplier::inverse_sqrt(steps).shifted(BITS).apply(1))),
    })
}

/// `x * gate`, both in 16 bits, where the gate runs from 0 to 1 as `x` runs from -3 to 3.
fn hard_swish([x, out]: [Affine; 2]) -> Result<Function> {
    let [to_output, to_gate] =
        [out.scale, 3.0 / 32768.0].map(|scale| Multiplier::new((x.scale / 128.0 / scale).into()));
    require!(to_output.shift <= 0, "the output scale of a hard swish must be over 1/128 of its input scale");
    let saturate = |x: i64| x.clamp(i16::MIN.into(), i16::MAX.into()) as i32;
    let times = move |x: i32, by: Multiplier| saturate((i64::from(x * by.short()) + (1 << 14)) >> 15);
    Ok(Box::new(move |stored| {
        let fine = x.centred(stored) << 7;
        let gate = match to_gate.shift {
            bits @ 1.. => saturate(i64::from(times(saturate(i64::from(fine) << (bits - 1).min(32)), to_gate)) << 1),
            bits => shift_right(times(fine, to_gate), -bits),
        };
        let product = ((gate + (1 << 15)) >> 1) * times(fine, to_output) / (1 << 15);
        out.store(shift_right(product, -to_output.shift))
    }))
}
