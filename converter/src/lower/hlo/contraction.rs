//! Convolutions in any layout, dot products and Fourier transforms.

use xconv_ir::shape::window_span;
use xconv_ir::{Dim, Op, Result, ValueId, invalid, require, unsupported};

use super::pad::{Margin, pad, pad_at_run_time};
use super::shapes::{all_of, check_axes};
use super::stated::{axes_attribute, declared_dtype};
use super::window::{Window, margins};
use crate::lower::builder::inverse_permutation;
use crate::lower::compose::contraction::{Factor, dot_general};
use crate::lower::compose::convolution::{Sliding, convolution, transposed_convolution};
use crate::lower::walk::Call;

/// The two operands, in the type of the result.
fn promoted(c: &Call<'_>) -> Result<[ValueId; 2]> {
    let dtype = declared_dtype(c, 0)?.unwrap_or(c.dtype(c.input(0)?));
    Ok([c.cast(c.input(0)?, dtype)?, c.cast(c.input(1)?, dtype)?])
}

pub(super) fn dot(c: &Call<'_>) -> Result<ValueId> {
    let [x, y] = promoted(c)?;
    let contracted = &[c.rank(x).saturating_sub(1)];
    dot_general(c, Factor { value: x, batch: &[], contracted }, Factor { value: y, batch: &[], contracted: &[0] })
}

pub(super) fn general_dot(c: &Call<'_>) -> Result<ValueId> {
    let [x, y] = promoted(c)?;
    let axes = |side: &str, role: &str, value| axes_attribute(c, &format!("{side}_{role}_dimensions"), c.rank(value));
    let left = Factor { value: x, batch: &axes("lhs", "batching", x)?, contracted: &axes("lhs", "contracting", x)? };
    dot_general(
        c,
        left,
        Factor { value: y, batch: &axes("rhs", "batching", y)?, contracted: &axes("rhs", "contracting", y)? },
    )
}

/// The axes of an operand or the result: `before`, the spatial ones, then `after`.
fn order(c: &Call<'_>, side: &str, before: &[&str], after: &[&str], rank: usize) -> Result<Vec<usize>> {
    let named = |roles: &[&str]| all_of(roles, |role| c.get_or(&format!("{side}_{role}_dimension"), 0));
    let axes = [named(before)?, c.get_or(&format!("{side}_spatial_dimensions"), Vec::new())?, named(after)?].concat();
    require!(axes.len() == rank, "its {side} dimensions do not fit a rank of {rank}");
    check_axes(&axes, rank, "dimension numbers").map(|()| axes)
}

pub(super) fn convolve(c: &Call<'_>) -> Result<ValueId> {
    let [x, filter] = promoted(c)?;
    let rank = c.rank(x);
    let mut x = c.transpose(x, &order(c, "input", &["batch"], &["feature"], rank)?)?;
    let mut filter = c.transpose(filter, &order(c, "kernel", &[], &["input_feature", "output_feature"], rank)?)?;
    let sizes = c.ty(filter).fixed_shape().ok_or_else(|| unsupported!("its filter must have a fixed shape"))?;
    let (groups, batch_groups): (usize, usize) =
        (c.get_or("feature_group_count", 1)?, c.get_or("batch_group_count", 1)?);
    let has_channels = c.shape(x)[rank - 1].may_equal(sizes[rank - 2].saturating_mul(groups).into());
    require!(has_channels && groups > 0 && batch_groups > 0, "its filter and its groups do not fit {}", c.ty(x));
    let reversed: Vec<bool> = c.get_or("window_reversal", Vec::new())?;
    for axis in (0..reversed.len().min(rank - 2)).filter(|&axis| reversed[axis]) {
        filter = c.op(Op::Reverse { axis }, &[filter])?;
    }
    let given = c.items.get(2).map(|item| c.value(item)).transpose()?;
    let padding = match given.map(|amounts| c.evaluated(amounts)) {
        Some(known) => known.map(|amounts| amounts.to_i64s().as_chunks().0.to_vec()),
        None => c.optional("padding")?,
    };
    let is_open = given.filter(|_| padding.is_none());
    let mut windows = Window::read(c, &sizes[..rank - 2], ["window_strides", "rhs_dilation", "lhs_dilation"], padding)?;
    if let Some(amounts) = is_open {
        let zero = c.scalar(c.dtype(x), 0.0);
        x = pad_at_run_time(c, padded(c, x, &mut windows)?, zero, c.pad(amounts, &[[1, 1], [0, 0]], None)?)?;
    }
    let result = match batch_groups {
        1 => slide(c, x, filter, windows, groups)?,
        count => {
            let split = |value, axis| c.node(Op::Split { axis, count }, &[value], Vec::new());
            let pairs = split(x, 0)?.into_iter().zip(split(filter, rank - 1)?);
            c.concat(&all_of(pairs, |(x, filter)| slide(c, x, filter, windows.clone(), groups))?, rank - 1)?
        }
    };
    c.transpose(result, &inverse_permutation(&order(c, "output", &["batch"], &["feature"], rank)?))
}

/// Writes the windows' margins out, and takes them off the windows.
fn padded(c: &Call<'_>, x: ValueId, windows: &mut [Window]) -> Result<ValueId> {
    let all = [&[Margin::NONE], &margins(windows)[..], &[Margin::NONE]].concat();
    windows.iter_mut().for_each(|window| window.margin = Margin::NONE);
    pad(c, x, c.scalar(c.dtype(x), 0.0), &all)
}

/// `x` has its channels last, and `filter` is `[spatial…, in, out]`.
fn slide(c: &Call<'_>, mut x: ValueId, filter: ValueId, mut windows: Vec<Window>, groups: usize) -> Result<ValueId> {
    if windows.is_empty() {
        let window = Window { size: 1, stride: 1, dilation: 1, margin: Margin::NONE };
        return c.squeeze(slide(c, c.expand_dims(x, &[1])?, c.expand_dims(filter, &[0])?, vec![window], groups)?, &[1]);
    }
    if groups == 1
        && let Some(result) = spread(c, x, filter, &windows)
    {
        return result;
    }
    if windows.iter().any(|window| window.margin.added().is_none()) {
        x = padded(c, x, &mut windows)?;
    }
    let sliding = Sliding {
        strides: windows.iter().map(|window| window.stride).collect(),
        dilations: windows.iter().map(|window| window.dilation).collect(),
        padding: windows.iter().map(|window| window.margin.added()).collect(),
    };
    convolution(c, x, filter, &sliding)
}

/// A convolution over an input with gaps, as the transposed convolution that it is.
fn spread(c: &Call<'_>, x: ValueId, filter: ValueId, windows: &[Window]) -> Option<Result<ValueId>> {
    let (spatial, shape) = (windows.len(), c.shape(x));
    let crop = |window: &Window| {
        let Margin { low, high, interior } = window.margin;
        let [before, after] = [low, high].map(|amount| window_span(window.size, window.dilation) as i64 - 1 - amount);
        (window.stride == 1 && before >= 0 && after + interior as i64 >= 0)
            .then_some([before as usize, after.max(0) as usize])
    };
    let padding = Some(windows.iter().map(crop).collect::<Option<Vec<_>>>()?);
    let sizes: Vec<Dim> = windows
        .iter()
        .zip(&shape[1..])
        .map(|(window, size)| Some(window.count(size.fixed()?).into()))
        .collect::<Option<_>>()?;
    let sliding = Sliding {
        strides: windows.iter().map(|window| window.margin.interior + 1).collect(),
        dilations: windows.iter().map(|window| window.dilation).collect(),
        padding,
    };
    windows.iter().any(|window| window.margin.interior > 0).then(|| {
        let flipped = (0..spatial).try_fold(filter, |filter, axis| c.op(Op::Reverse { axis }, &[filter]))?;
        transposed_convolution(c, x, c.move_axis(flipped, spatial, spatial + 1)?, &sizes, 1, &sliding)
    })
}

pub(super) fn fourier(c: &Call<'_>) -> Result<ValueId> {
    let (x, lengths): (_, Vec<usize>) = (c.input(0)?, c.get("fft_length")?);
    let (rank, &length) = (c.rank(x), lengths.last().ok_or_else(|| invalid!("it has no fft_length"))?);
    require!(lengths.len() <= rank, "its fft_length does not fit {}", c.ty(x));
    let along = |z, end: usize, inverse| {
        (rank - lengths.len()..end).try_fold(z, |z, axis| c.fourier().complex(z, axis, inverse))
    };
    match c.get("fft_type")? {
        "FFT" => along(x, rank, false),
        "IFFT" => along(x, rank, true),
        "RFFT" => along(c.fourier().real(x, length)?, rank - 1, false),
        "IRFFT" => c.fourier().inverse_real(along(x, rank - 1, true)?, length),
        other => Err(invalid!("{other} is no kind of transform")),
    }
}
