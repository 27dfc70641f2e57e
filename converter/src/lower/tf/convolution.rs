//! Convolutions and pools, in either layout.

use xconv_ir::op::PoolKind;
use xconv_ir::{Dim, Result, ValueId, invalid, require, unsupported};

use crate::lower::compose::convolution::{Sliding, convolution, pool, transposed_convolution};
use crate::lower::walk::{Call, Row, Rule};

pub(super) const ROWS: &[Row] = &[
    ("Conv Conv2D Conv3D", Rule::One(convolve)),
    ("DepthwiseConv2dNative", Rule::One(convolve_depthwise)),
    ("Conv2DBackpropInput Conv3DBackpropInputV2", Rule::One(|c| spread(c, c.shape_input(0)?, c.input(1)?))),
    ("Conv2DBackpropInputV2 Conv3DBackpropInput", Rule::One(|c| spread(c, c.shape(c.input(0)?), c.input(1)?))),
    ("DepthwiseConv2dNativeBackpropInput", Rule::One(|c| spread(c, c.shape_input(0)?, grouped_filter(c)?))),
    ("MaxPool MaxPoolV2 MaxPool3D", Rule::One(max_pool)),
    ("AvgPool AvgPool3D", Rule::One(average_pool)),
];

/// The entries for the spatial axes, out of one for each axis. Those of the batch and channels must be `neutral`.
pub(super) fn spatial<T: Copy + PartialEq>(c: &Call<'_>, what: &str, entries: &[T], neutral: T) -> Result<Vec<T>> {
    let (others, kept) = match (entries, c.channels_first()?) {
        ([batch, channels, kept @ ..], true) | ([batch, kept @ .., channels], false) => ([*batch, *channels], kept),
        _ => return Err(invalid!("its {what} has {} entries", entries.len())),
    };
    if others != [neutral; 2] {
        return Err(unsupported!("its {what} acts on the batch or the channels"));
    }
    Ok(kept.to_vec())
}

pub(super) fn sliding(c: &Call<'_>, strides: &[usize]) -> Result<Sliding> {
    c.ignore(&["use_cudnn_on_gpu"]);
    let strides = spatial(c, "stride", strides, 1)?;
    let dilations = match c.optional::<Vec<usize>>("dilations")?.filter(|dilations| !dilations.is_empty()) {
        Some(dilations) => spatial(c, "dilation", &dilations, 1)?,
        None => vec![1; strides.len()],
    };
    let explicit: Vec<usize> = c.get_or("explicit_paddings", Vec::new())?;
    let padding = match c.get("padding")? {
        "SAME" => None,
        "VALID" => Some(vec![[0, 0]; strides.len()]),
        "EXPLICIT" => Some(spatial(c, "padding", explicit.as_chunks().0, [0, 0])?),
        other => return Err(invalid!("{other} is not a padding")),
    };
    Ok(Sliding { strides, dilations, padding })
}

pub(super) fn own_sliding(c: &Call<'_>) -> Result<Sliding> {
    sliding(c, &c.get::<Vec<usize>>("strides")?)
}

fn convolve_with(c: &Call<'_>, filter: ValueId) -> Result<ValueId> {
    c.with_channels_last(c.input(0)?, |x| convolution(c, x, filter, &own_sliding(c)?))
}

pub(super) fn convolve(c: &Call<'_>) -> Result<ValueId> {
    // The operands' shapes state the number of groups again.
    c.ignore(&["groups"]);
    if c.get_or("batch_dims", 1usize)? != 1 {
        return Err(unsupported!("its attribute batch_dims must be 1"));
    }
    convolve_with(c, c.input(1)?)
}

pub(super) fn convolve_depthwise(c: &Call<'_>) -> Result<ValueId> {
    convolve_with(c, grouped_filter(c)?)
}

/// A depthwise filter as that of a convolution with one group for each channel.
fn grouped_filter(c: &Call<'_>) -> Result<ValueId> {
    let filter = c.input(1)?;
    let [height, width, channels, multiplier] = c.shape(filter)[..] else {
        return Err(invalid!("{} is no depthwise filter", c.ty(filter)));
    };
    c.reshape(filter, &[height, width, 1.into(), channels.times(multiplier)])
}

fn spread(c: &Call<'_>, sizes: Vec<Dim>, filter: ValueId) -> Result<ValueId> {
    let sliding = own_sliding(c)?;
    // The sizes may be those of the spatial axes alone.
    let (channels, sizes) = match (&sizes[..], c.channels_first()?) {
        _ if sizes.len() == sliding.strides.len() => (None, &sizes[..]),
        ([_, channels, sizes @ ..], true) | ([_, sizes @ .., channels], false) => (channels.fixed(), sizes),
        _ => return Err(invalid!("it has {} output sizes", sizes.len())),
    };
    let group_depth = c.fixed_size(filter, sliding.strides.len())?;
    let groups = channels.and_then(|channels| channels.checked_div(group_depth)).unwrap_or(1);
    c.with_channels_last(c.input(2)?, |x| transposed_convolution(c, x, filter, sizes, groups, &sliding))
}

fn pool_with(c: &Call<'_>, kind: PoolKind, window: &[usize], sliding: &Sliding) -> Result<ValueId> {
    c.with_channels_last(c.input(0)?, |x| pool(c, x, kind, &spatial(c, "window", window, 1)?, sliding))
}

fn max_pool(c: &Call<'_>) -> Result<ValueId> {
    if c.items.len() == 3 {
        let [window, strides] = [c.sizes_input::<4>(1, "window")?, c.sizes_input(2, "strides")?];
        return pool_with(c, PoolKind::Max, &window, &sliding(c, &strides)?);
    }
    pool_with(c, PoolKind::Max, &c.get::<Vec<usize>>("ksize")?, &own_sliding(c)?)
}

fn average_pool(c: &Call<'_>) -> Result<ValueId> {
    require!(c.get::<&str>("padding")? != "EXPLICIT", "an average has no explicit padding");
    pool_with(c, PoolKind::Average, &c.get::<Vec<usize>>("ksize")?, &own_sliding(c)?)
}
