//! Into, out of and between quantizations.

use std::iter::zip;

use bytemuck::Pod;
use xconv_ir::op::Grid;
use xconv_ir::{DType, Element, Quantization};

use super::affine::limits;
use super::unary::map_stored;
use super::{Affine, Multiplier};
use crate::reference::site::{Prepared, Site, checked, simple, volume};

/// Binds a type name to the integer that stores a quantized type.
macro_rules! with_stored {
    ($site:expr, $dtype:expr, $name:ident => $body:expr) => {
        with_stored!(@each $site, $dtype, $name, $body, I8: i8, U8: u8, I16: i16, I32: i32)
    };
    (@each $site:expr, $dtype:expr, $name:ident, $body:expr, $($variant:ident: $rust:ty),*) => {
        match $dtype {
            $(DType::$variant => {
                type $name = $rust;
                $body
            })*
            _ => Err($site.no_kernel()),
        }
    };
}

/// Maps each element with the scale of its channel.
fn by_channel<X: Pod, O: Pod>(
    site: &Site<'_>,
    quantization: Option<&Quantization>,
    (low, high): (i32, i32),
    function: impl Fn(Affine, X) -> O + Send + Sync + 'static,
) -> Prepared {
    let quantization = quantization.ok_or_else(|| site.no_kernel())?;
    let affine = |(&scale, &zero_point)| Affine { scale, zero_point: zero_point as i32, low, high };
    let channels: Vec<Affine> = zip(&quantization.scales, &quantization.zero_points).map(affine).collect();
    let run = if quantization.is_per_axis() { site.x().around(quantization.axis)[2] } else { site.x().len() };
    simple(move |x: &[X], out: &mut [O]| {
        for ((x, out), &channel) in zip(zip(x.chunks(run), out.chunks_mut(run)), channels.iter().cycle()) {
            zip(x, out).for_each(|(&x, out)| *out = function(channel, x));
        }
    })
}

pub(in crate::reference) fn quantize(site: &Site<'_>) -> Prepared {
    let out = site.out();
    with_stored!(site, out.dtype, T => {
        by_channel(site, out.quantization, limits(out.dtype), |out, x: f32| T::from_i64(out.quantize(x).into()))
    })
}

pub(in crate::reference) fn dequantize(site: &Site<'_>) -> Prepared {
    let x = site.x();
    with_stored!(site, x.dtype, T => {
        by_channel(site, x.quantization, limits(x.dtype), |x, stored: T| x.real(stored.to_i64() as i32))
    })
}

pub(in crate::reference) fn fake_quant(site: &Site<'_>, grid: &Grid) -> Prepared {
    if site.x().dtype != DType::F32 || grid.lowest > grid.highest {
        return Err(site.no_kernel());
    }
    by_channel(site, Some(&grid.quantization), (grid.lowest, grid.highest), |grid, x: f32| grid.real(grid.quantize(x)))
}

pub(in crate::reference) fn requantize(site: &Site<'_>) -> Prepared {
    let [x, out] = site.affines(&[DType::I8, DType::U8, DType::I16, DType::I32])?;
    let rescale = Multiplier::new(x.steps_of(1.0, out));
    map_stored(site, Box::new(move |stored| out.store(rescale.apply(x.centred(stored)))))
}

/// The concatenation of older uint8 models, whose operands may each have their own scale.
pub(in crate::reference) fn rescaling_concat(site: &Site<'_>, axis: usize) -> Prepared {
    let out = site.out().affine()?;
    let rows = volume(&site.out().shape[..axis]);
    let mut parts = Vec::new();
    for part in &site.inputs {
        let x = part.affine()?;
        let scale = if x == out { 1.0 } else { x.scale * (1.0 / out.scale) };
        let rescale = |stored: usize| out.store((stored as f32 * scale - x.zero_point as f32 * scale).round() as i32);
        parts.push((part.len() / rows, std::array::from_fn::<u8, 256, _>(|stored| rescale(stored) as u8)));
    }
    checked(move |inputs, out: &mut [u8]| {
        let pieces = (0..rows).flat_map(|row| zip(inputs, &parts).map(move |piece| (row, piece)));
        let bytes = pieces.flat_map(|(row, (x, (width, table)))| {
            x[row * width..][..*width].iter().map(|&stored| table[usize::from(stored)])
        });
        zip(out, bytes).for_each(|(out, byte)| *out = byte);
        Ok(())
    })
}
