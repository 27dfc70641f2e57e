//! The gradients of pools, and those of convolutions for their filters. That for a convolution's input is a transposed
//! convolution, which inference graphs have too.

use xconv_ir::op::{Extreme, Reduction};
use xconv_ir::shape::window_span;
use xconv_ir::{DType, Dim, Op, Result, ValueId, invalid, require, unsupported};

use super::spread::{Term, spread};
use crate::lower::builder::Span;
use crate::lower::compose::ROWS_OF;
use crate::lower::compose::contraction::{Factor, dot_general};
use crate::lower::compose::convolution::Sliding;
use crate::lower::tf::convolution::{own_sliding, sliding, spatial};
use crate::lower::walk::{Call, Row, Rule};

pub(in crate::lower::tf) const ROWS: &[Row] = &[
    ("Conv2DBackpropFilter Conv3DBackpropFilterV2", Rule::One(|c| filter(c, c.shape_input(1)?))),
    ("DepthwiseConv2dNativeBackpropFilter", Rule::One(|c| filter(c, c.shape_input(1)?))),
    ("Conv2DBackpropFilterV2 Conv3DBackpropFilter", Rule::One(|c| filter(c, c.shape(c.input(1)?)))),
    ("MaxPoolGrad MaxPoolGradV2 MaxPool3DGrad", Rule::One(max_pool)),
    ("MaxPoolGradWithArgmax", Rule::One(max_pool_by_places)),
    ("AvgPoolGrad AvgPool3DGrad", Rule::One(average_pool)),
];

/// Each tap along each axis takes a slice.
const MOST_SLICES: usize = 1024;

/// How a window moves along one spatial axis of a fixed size.
#[derive(Clone, Copy)]
struct Track {
    size: usize,
    margins: [usize; 2],
    taps: usize,
    dilation: usize,
    stride: usize,
    /// How many places the window takes.
    stops: usize,
}

impl Track {
    /// One for each spatial axis of an image of `shape`, whose channels are last.
    fn all(c: &Call<'_>, shape: &[Dim], taps: &[usize], sliding: &Sliding) -> Result<Vec<Self>> {
        let count = sliding.check(shape.len(), taps.len())?;
        let track = |axis: usize| {
            let size = c.fixed(shape[axis + 1])?;
            let Sliding { strides, dilations, .. } = sliding;
            let span = window_span(taps[axis], dilations[axis]);
            require!((1..1 << 31).contains(&span) && taps[axis] > 0, "the window {taps:?} is out of range");
            let margins = sliding.amounts(axis, size, taps[axis]);
            let room = (size + margins[0] + margins[1]).checked_sub(span);
            let stops =
                room.ok_or_else(|| invalid!("a window of {span} does not fit a size of {size}"))? / strides[axis] + 1;
            Ok(Self { size, margins, taps: taps[axis], dilation: dilations[axis], stride: strides[axis], stops })
        };
        (0..count).map(track).collect()
    }
}

fn padded(c: &Call<'_>, x: ValueId, tracks: &[Track], fill: f64) -> Result<ValueId> {
    let margins = tracks.iter().map(|track| track.margins);
    let amounts: Vec<[usize; 2]> = [[0, 0]].into_iter().chain(margins).chain([[0, 0]]).collect();
    c.pad(x, &amounts, Some(c.scalar(c.dtype(x), fill)))
}

/// `[taps * batch, stops…, channels]`: for each tap, the elements of a padded image that it meets.
fn under_taps(c: &Call<'_>, mut x: ValueId, tracks: &[Track]) -> Result<ValueId> {
    if tracks.iter().map(|track| track.taps).sum::<usize>() > MOST_SLICES {
        return Err(unsupported!("the sides of its window are over the limit of {MOST_SLICES} in all"));
    }
    for (axis, track) in tracks.iter().enumerate().rev() {
        let met = |tap: usize| {
            let first = tap * track.dilation;
            let span = Span::range(first, first + (track.stops - 1) * track.stride + 1);
            c.slice_axis(x, axis + 1, Span { step: track.stride as i64, ..span })
        };
        x = c.concat(&(0..track.taps).map(met).collect::<Result<Vec<_>>>()?, 0)?;
    }
    Ok(x)
}

/// Each tap's gradient is the product of what the tap meets with `dy`, summed over the batch and the image.
fn filter(c: &Call<'_>, shape: Vec<Dim>) -> Result<ValueId> {
    let x = c.channels_last(c.input(0)?)?;
    let dy = c.channels_last(c.input(2)?)?;
    let sizes = shape.iter().map(|&size| c.fixed(size)).collect::<Result<Vec<_>>>()?;
    let (taps, &[depth, _]) = sizes.split_last_chunk().ok_or_else(|| invalid!("{sizes:?} is no filter"))?;
    let tracks = Track::all(c, &c.shape(x), taps, &own_sliding(c)?)?;
    let channels = c.fixed_size(x, taps.len() + 1)?;
    let out = c.fixed_size(dy, taps.len() + 1)?;
    let group_depth = if c.name().starts_with("Depthwise") { 1 } else { depth };
    let groups = channels.checked_div(group_depth).filter(|&groups| groups > 0);
    let groups = groups.ok_or_else(|| invalid!("the filter {sizes:?} does not fit {}", c.ty(x)))?;

    let places = tracks.iter().fold(c.shape(x)[0], |places, track| places.times(track.stops.into()));
    let met = under_taps(c, padded(c, x, &tracks, 0.0)?, &tracks)?;
    let tap_count: usize = taps.iter().product();
    let met = c.reshape(met, &[tap_count.into(), places, groups.into(), group_depth.into()])?;
    let dy = c.reshape(dy, &[places, groups.into(), (out / groups).into()])?;
    let by_group = dot_general(
        c,
        Factor { value: met, batch: &[2], contracted: &[1] },
        Factor { value: dy, batch: &[1], contracted: &[0] },
    )?;
    c.reshape(c.move_axis(by_group, 0, 2)?, &shape)
}

fn max_pool(c: &Call<'_>) -> Result<ValueId> {
    let (window, sliding) = match c.items.len() {
        5 => (c.sizes_input::<4>(3, "window")?.to_vec(), sliding(c, &c.sizes_input::<4>(4, "strides")?)?),
        _ => (c.get("ksize")?, own_sliding(c)?),
    };
    let dy = c.channels_last(c.input(2)?)?;
    c.with_channels_last(c.input(0)?, |x| {
        let tracks = Track::all(c, &c.shape(x), &spatial(c, "window", &window, 1)?, &sliding)?;
        let padded = padded(c, x, &tracks, f64::NEG_INFINITY)?;
        let sums = sum_at(c, dy, places_of_maxima(c, padded, &tracks)?, &c.shape(padded))?;
        let inside = tracks.iter().map(|track| Span::range(track.margins[0], track.margins[0] + track.size));
        c.slice(sums, &[Span::ALL].into_iter().chain(inside).chain([Span::ALL]).collect::<Vec<_>>())
    })
}

/// For each window, where its first greatest element lies in the flattened image.
fn places_of_maxima(c: &Call<'_>, padded: ValueId, tracks: &[Track]) -> Result<ValueId> {
    let shape = c.shape(padded);
    let last = shape.len() - 1;
    let pitch = |axis: usize| c.fixed(Dim::product(&shape[axis + 1..]));
    let stops = tracks.iter().map(|track| Dim::Fixed(track.stops));
    let pooled: Vec<Dim> = [shape[0]].into_iter().chain(stops).chain([shape[last]]).collect();
    // `count` multiples of `step`, along the first of `rank` axes.
    let ramp = |count: Dim, step: usize, rank: usize| {
        c.expand_dims(c.mul(c.iota(count)?, c.int(step)?)?, &(1..rank).collect::<Vec<_>>())
    };

    let met = under_taps(c, padded, tracks)?;
    let mut tap_offsets = c.int(0)?;
    let mut window_offsets = vec![ramp(shape[0], pitch(0)?, last + 1)?, ramp(shape[last], 1, 1)?];
    for (axis, track) in (1..).zip(tracks) {
        tap_offsets = c.add(tap_offsets, ramp(track.taps.into(), pitch(axis)?, last - axis)?)?;
        window_offsets.push(ramp(track.stops.into(), track.stride.saturating_mul(pitch(axis)?), last + 1 - axis)?);
    }
    let tap_count = Dim::product(&c.shape(tap_offsets));
    let by_tap = c.reshape(met, &[tap_count, Dim::product(&pooled)])?;
    let best = c.op(Op::ArgReduce { extreme: Extreme::Max, axis: 0, to: DType::I32 }, &[by_tap])?;
    let within = c.reshape(c.op(ROWS_OF, &[c.reshape(tap_offsets, &[tap_count])?, best])?, &pooled)?;
    window_offsets.into_iter().try_fold(within, |places, offsets| c.add(places, offsets))
}

/// A tensor of `shape` in which each element of `dy` is added at its flat place.
fn sum_at(c: &Call<'_>, dy: ValueId, places: ValueId, shape: &[Dim]) -> Result<ValueId> {
    let flat = |x| c.reshape(x, &[c.product(&c.shape(x))?]);
    let count = c.size(c.product(shape)?)?;
    c.reshape(c.op(Op::SegmentReduce(Reduction::Sum), &[flat(dy)?, flat(places)?, count])?, shape)
}

fn max_pool_by_places(c: &Call<'_>) -> Result<ValueId> {
    c.ignore(&["ksize", "strides", "padding"]);
    let shape = c.shape(c.input(0)?);
    require!(shape.len() == 4, "{} is no batch of images", c.ty(c.input(0)?));
    let mut places = c.int32_input(2)?;
    if !c.flag("include_batch_in_index")? {
        let starts = c.mul(c.iota(shape[0])?, c.size(c.product(&shape[1..])?)?)?;
        places = c.add(places, c.expand_dims(starts, &[1, 2, 3])?)?;
    }
    sum_at(c, c.input(1)?, places, &shape)
}

/// An average over a box is one along each axis in turn. Padding does not count.
fn average_pool(c: &Call<'_>) -> Result<ValueId> {
    let mut shape = c.shape_input(0)?;
    if c.channels_first()? && shape.len() > 1 {
        shape[1..].rotate_left(1);
    }
    let window = spatial(c, "window", &c.get::<Vec<usize>>("ksize")?, 1)?;
    let tracks = Track::all(c, &shape, &window, &own_sliding(c)?)?;
    c.with_channels_last(c.input(1)?, |dy| {
        require!(c.rank(dy) == shape.len(), "the gradient {} does not fit the image", c.ty(dy));
        (1..).zip(tracks).try_fold(dy, |dy, (axis, track)| {
            let terms = |to: usize| {
                let [first, end] =
                    [0, track.taps].map(|tap| (to * track.stride + tap).saturating_sub(track.margins[0]));
                let covered = first..end.min(track.size);
                let weight = 1.0 / covered.len() as f32;
                covered.map(move |from| Term { from, to, weight })
            };
            spread(c, dy, axis, track.size, (0..track.stops).flat_map(terms))
        })
    })
}
