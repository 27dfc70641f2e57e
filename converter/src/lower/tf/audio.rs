//! The front end of TensorFlow's speech models.

use std::f64::consts::{PI, TAU};

use xconv_ir::op::{Padding, Unary};
use xconv_ir::shape::convolved_size;
use xconv_ir::{Op, Result, Tensor, ValueId, require};

use crate::lower::compose::contraction::matmul;
use crate::lower::walk::{Call, Row, Rule};

pub(super) const ROWS: &[Row] = &[("AudioSpectrogram", Rule::One(spectrogram)), ("Mfcc", Rule::One(cepstrum))];

/// The longest window, and the most bins and bands.
const MOST_WIDTH: usize = 1 << 14;

fn spectrogram(c: &Call<'_>) -> Result<ValueId> {
    let ([x], width, stride): (_, usize, usize) = (c.operands()?, c.get("window_size")?, c.get("stride")?);
    require!((2..=MOST_WIDTH).contains(&width) && stride > 0, "it has a window of {width} and a stride of {stride}");
    let count = convolved_size(c.fixed_size(x, 0)?.into(), width, stride, Padding::Valid)?;
    let places = c.add(c.expand_dims(c.mul(c.iota(count)?, stride as f64)?, &[1])?, c.iota(width.into())?)?;
    let frames = c.op(Op::Gather { axis: 1, batch_dims: 0 }, &[c.transpose(x, &[1, 0])?, places])?;
    let hann = (0..width).map(|place| (0.5 - 0.5 * (TAU * place as f64 / width as f64).cos()) as f32);
    let faded = c.mul(frames, c.constant(Tensor::vector(hann.collect())))?;
    let sizes = c.op(Unary::ComplexAbs, &[c.fourier().real(faded, width.next_power_of_two())?])?;
    if c.flag("magnitude_squared")? { c.mul(sizes, sizes) } else { Ok(sizes) }
}

fn cepstrum(c: &Call<'_>) -> Result<ValueId> {
    let (x, rate) = (c.input(0)?, c.known_int(c.input(1)?, "sample rate")? as f64);
    let (low, high): (f64, f64) =
        (c.get_or("lower_frequency_limit", 20.0)?, c.get_or("upper_frequency_limit", 4000.0)?);
    let (bins, bands): (_, usize) = (c.fixed_size(x, 2)?, c.get_or("filterbank_channel_count", 40)?);
    let count: usize = c.get_or("dct_coefficient_count", 13)?;
    let fits = (2..=MOST_WIDTH).contains(&bins) && (count.max(1)..=1024).contains(&bands);
    require!(fits && (0.0..high).contains(&low) && high <= rate / 2.0, "its bands do not fit {}", c.ty(x));
    let (mel, spacing) = (|hertz: f64| (hertz / 700.0).ln_1p(), rate / 2.0 / (bins - 1) as f64);
    let used = (1.5 + low / spacing) as usize..=(high / spacing) as usize;
    let triangle = |band: usize, bin: usize| {
        let place = (mel(bin as f64 * spacing) - mel(low)) / (mel(high) - mel(low)) * (bands + 1) as f64;
        if used.contains(&bin) { (1.0 - (place - (band + 1) as f64).abs()).max(0.0) } else { 0.0 }
    };
    let cosine = |order: usize, band: usize| {
        (2.0 / bands as f64).sqrt() * (order as f64 * PI / bands as f64 * (band as f64 + 0.5)).cos()
    };
    let times = |x, rows: usize, columns: usize, entry: &dyn Fn(usize, usize) -> f64| {
        let entries = (0..rows * columns).map(|index| entry(index / columns, index % columns) as f32);
        matmul(c, x, c.constant(Tensor::new(&[rows, columns], entries.collect())), false, true)
    };
    let energies = times(c.op(Unary::Sqrt, &[x])?, bands, bins, &triangle)?;
    times(c.op(Unary::Log, &[c.maximum(energies, 1e-12)?])?, count, bands, &cosine)
}
