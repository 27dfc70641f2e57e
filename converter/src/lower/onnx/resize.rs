//! `Resize`: TFLite's own operator where it samples the same positions, and weighted lookups along each axis otherwise.

use xconv_ir::op::{Interpolation, Reduction};
use xconv_ir::{DType, Dim, Op, Result, Tensor, ValueId, invalid, require, unsupported};

use super::operands::{along_last, gather, on_axis, unknown_choice};
use crate::lower::tf::cubic;
use crate::lower::walk::{Call, Row, Rule};

pub(super) const ROWS: &[Row] = &[("Resize Upsample", Rule::One(resize))];

/// The most weights along one axis, which then take 64 MiB.
const MOST_WEIGHTS: usize = 1 << 24;

/// TFLite's `align_corners` and `half_pixel_centers`.
type Flags = (bool, bool);
const ASYMMETRIC: Flags = (false, false);
const CENTRES: Flags = (false, true);
const CORNERS: Flags = (true, false);

#[derive(Clone, Copy, PartialEq)]
enum Kernel {
    Nearest,
    Linear,
    Cubic,
}

struct Method<'a> {
    kernel: Kernel,
    coordinates: &'a str,
    rounding: &'a str,
    cubic_slope: f32,
    antialias: bool,
    excludes_outside: bool,
    /// The value of a position outside the region of `tf_crop_and_resize`.
    fill: f64,
}

/// What happens to one axis.
#[derive(Clone, Copy)]
struct Stretch {
    old: Dim,
    new: Dim,
    /// The stated scale, which the sizes may only come near.
    scale: Option<f64>,
    region: [f64; 2],
}

impl Stretch {
    fn is_idle(&self) -> bool {
        self.old == self.new && self.scale.is_none_or(|scale| scale == 1.0) && self.region == [0.0, 1.0]
    }

    fn sizes(&self) -> Option<[usize; 2]> {
        Some([self.old.fixed()?, self.new.fixed()?])
    }
}

impl<'a> Method<'a> {
    fn of(c: &Call<'a>) -> Result<Self> {
        let kernel = match c.get_or("mode", "nearest")? {
            "nearest" => Kernel::Nearest,
            "linear" | "bilinear" => Kernel::Linear,
            "cubic" => Kernel::Cubic,
            other => return Err(unknown_choice("mode", other)),
        };
        let is_old = c.opset()? < 11;
        Ok(Self {
            kernel,
            coordinates: c
                .get_or("coordinate_transformation_mode", if is_old { "asymmetric" } else { "half_pixel" })?,
            rounding: c.get_or("nearest_mode", if is_old { "outward" } else { "round_prefer_floor" })?,
            cubic_slope: c.get_or("cubic_coeff_a", -0.75)?,
            antialias: c.is_set("antialias", false)?,
            excludes_outside: c.is_set("exclude_outside", false)?,
            fill: c.get_or("extrapolation_value", 0.0)?,
        })
    }

    /// Where in the input each output lies.
    fn positions(&self, stretch: &Stretch, [old, new]: [usize; 2]) -> Result<Vec<f64>> {
        require!(old > 0 && new <= MOST_WEIGHTS, "it cannot resize {old} elements to {new}");
        let [old, new] = [old as f64, new as f64];
        let shrunk = |length: f64| stretch.scale.map_or(length * old / new, |scale| length / scale);
        let [start, end] = stretch.region;
        let position = |index: f64| match self.coordinates {
            "align_corners" | "pytorch_half_pixel" if new == 1.0 => Ok(0.0),
            "align_corners" => Ok(index * (old - 1.0) / (new - 1.0)),
            "asymmetric" => Ok(shrunk(index)),
            "half_pixel" | "pytorch_half_pixel" => Ok(shrunk(index + 0.5) - 0.5),
            "half_pixel_symmetric" => Ok((old - shrunk(new)) / 2.0 + shrunk(index + 0.5) - 0.5),
            "tf_half_pixel_for_nn" => Ok(shrunk(index + 0.5)),
            "tf_crop_and_resize" if new == 1.0 => Ok((start + end) / 2.0 * (old - 1.0)),
            "tf_crop_and_resize" => Ok(start * (old - 1.0) + index * (end - start) * (old - 1.0) / (new - 1.0)),
            other => Err(unknown_choice("coordinate_transformation_mode", other)),
        };
        (0..new as usize).map(|index| position(index as f64)).collect()
    }

    /// The element that each output copies.
    fn nearest(&self, stretch: &Stretch, sizes: [usize; 2]) -> Result<Vec<i32>> {
        let round: fn(f32) -> f32 = match self.rounding {
            "round_prefer_floor" => |position| (position - 0.5).ceil(),
            "round_prefer_ceil" => |position| (position + 0.5).floor(),
            // ONNX Runtime's choice before opset 11, which states none.
            "outward" if sizes[1] < sizes[0] => f32::ceil,
            "floor" | "outward" => f32::floor,
            "ceil" => f32::ceil,
            other => return Err(unknown_choice("nearest_mode", other)),
        };
        let index = |position: f64| round(position as f32).clamp(0.0, (sizes[0] - 1) as f32) as i32;
        Ok(self.positions(stretch, sizes)?.into_iter().map(index).collect())
    }

    /// How much wider the kernel is made, so that shrinking averages.
    fn blur(&self, stretch: &Stretch, [old, new]: [usize; 2]) -> f64 {
        let scale = stretch.scale.unwrap_or(new as f64 / old as f64);
        if self.antialias { scale.recip().max(1.0) } else { 1.0 }
    }

    /// Whether TFLite's operator with these flags gives the same along this axis.
    fn is_builtin(&self, stretch: &Stretch, flags: Flags) -> Result<bool> {
        if stretch.is_idle() {
            return Ok(true);
        }
        let Some(sizes @ [old, new]) = stretch.sizes() else { return Ok(self.is_builtin_at_any_size(stretch, flags)) };
        let step =
            if flags == CORNERS && new > 1 { (old as f32 - 1.0) / (new - 1) as f32 } else { old as f32 / new as f32 };
        let offset = if flags == CENTRES { 0.5 } else { 0.0 };
        let inside = |position: f32| position.clamp(0.0, old.saturating_sub(1) as f32);
        let theirs = (0..new).map(|index| (index as f32 + offset) * step);
        if self.kernel == Kernel::Nearest {
            let round = if flags == CORNERS { f32::round } else { f32::floor };
            return Ok(self.nearest(stretch, sizes)?.into_iter().eq(theirs.map(|at| inside(round(at)) as i32)));
        }
        let agrees =
            |(ours, theirs): (f64, f32)| (inside(ours as f32) - inside(theirs - offset)).abs() <= 1e-6 * old as f32;
        Ok(self.blur(stretch, sizes) == 1.0 && self.positions(stretch, sizes)?.into_iter().zip(theirs).all(agrees))
    }

    fn is_builtin_at_any_size(&self, stretch: &Stretch, flags: Flags) -> bool {
        let is_whole = stretch.scale.is_some();
        let is_exact = stretch.scale.is_some_and(|scale| (scale as usize).is_power_of_two());
        let is_centred = match self.coordinates {
            "half_pixel" | "half_pixel_symmetric" => true,
            "pytorch_half_pixel" => stretch.new != Dim::Fixed(1),
            _ => false,
        };
        let wanted = match (self.kernel, self.coordinates, self.rounding) {
            _ if self.antialias && !is_whole => return false,
            // A whole scale copies the same elements from their centres, where rounding the step cannot tip them over.
            (Kernel::Nearest, "asymmetric", "floor" | "outward") if is_whole && (!is_exact || flags == CENTRES) => {
                CENTRES
            }
            (Kernel::Linear, "asymmetric", _) | (Kernel::Nearest, "asymmetric", "floor") => ASYMMETRIC,
            (Kernel::Nearest, "asymmetric", "outward") if is_whole => ASYMMETRIC,
            (Kernel::Linear, "align_corners", _) | (Kernel::Nearest, "align_corners", "round_prefer_ceil") => CORNERS,
            (Kernel::Nearest, "tf_half_pixel_for_nn", "floor") => CENTRES,
            (Kernel::Linear, ..) | (Kernel::Nearest, _, "round_prefer_ceil") if is_centred => CENTRES,
            // A whole scale puts no position halfway between two elements.
            (Kernel::Nearest, _, "round_prefer_floor") if is_centred && is_whole => CENTRES,
            _ => return false,
        };
        flags == wanted
    }

    /// The elements that each output reads, and their weights, both `[outputs, taps]`.
    fn taps(&self, stretch: &Stretch, sizes: [usize; 2]) -> Result<[Tensor; 2]> {
        let blur = self.blur(stretch, sizes);
        let reach =
            (blur * if self.kernel == Kernel::Cubic { 2.0 } else { 1.0 }).ceil().min(MOST_WEIGHTS as f64) as i32;
        let shape = [sizes[1], 2 * reach as usize];
        require!(shape[0].saturating_mul(shape[1]) <= MOST_WEIGHTS, "it needs over {MOST_WEIGHTS} weights");
        let last = (sizes[0] as f64) - 1.0;
        let mut indices = Vec::new();
        let mut weights = Vec::new();
        for position in self.positions(stretch, sizes)? {
            let places = (1 - reach..=reach).map(|offset| position.floor() + f64::from(offset));
            let weight = |place: f64| match ((place - position).abs() / blur) as f32 {
                _ if self.excludes_outside && !(0.0..=last).contains(&place) => 0.0,
                distance if self.kernel == Kernel::Cubic => cubic(self.cubic_slope, distance),
                distance => (1.0 - distance).max(0.0),
            };
            let total: f32 = places.clone().map(weight).sum();
            weights.extend(places.clone().map(|place| if total == 0.0 { 0.0 } else { weight(place) / total }));
            indices.extend(places.map(|place| place.clamp(0.0, last) as i32));
        }
        Ok([Tensor::new(&shape, indices), Tensor::new(&shape, weights)])
    }

    fn along(&self, c: &Call<'_>, x: ValueId, axis: usize, stretch: &Stretch) -> Result<ValueId> {
        let needs_sizes = || unsupported!("this kind of resizing needs fixed sizes: pass --input-shape");
        let sizes = stretch.sizes().ok_or_else(needs_sizes)?;
        let resized = if self.kernel == Kernel::Nearest {
            gather(c, x, axis, c.constant(Tensor::vector(self.nearest(stretch, sizes)?)))?
        } else {
            let [indices, weights] = self.taps(stretch, sizes)?.map(|tensor| c.constant(tensor));
            let weights = c.expand_dims(weights, &(2..c.rank(x) + 1 - axis).collect::<Vec<_>>())?;
            c.reduce(Reduction::Sum, c.mul(gather(c, x, axis, indices)?, weights)?, &[axis + 1], false)?
        };
        if self.coordinates != "tf_crop_and_resize" {
            return Ok(resized);
        }
        let is_inside = |position: f64| (0.0..=(sizes[0] - 1) as f64).contains(&position).into();
        let is_inside: Vec<xconv_ir::Bool> = self.positions(stretch, sizes)?.into_iter().map(is_inside).collect();
        c.select(on_axis(c, c.constant(Tensor::vector(is_inside)), axis, c.rank(x))?, resized, self.fill)
    }
}

fn scaled(old: Dim, scale: f64) -> Result<Dim> {
    require!(scale > 0.0 && scale.is_finite(), "a scale cannot be {scale}");
    match old {
        // The product is float32, as in ONNX Runtime.
        Dim::Fixed(old) if scale.fract() != 0.0 => Ok(Dim::Fixed((old as f32 * scale as f32) as usize)),
        _ if scale.fract() == 0.0 => Ok(old.times((scale as usize).into())),
        _ => Err(unsupported!("a scale of {scale} needs fixed sizes: pass --input-shape")),
    }
}

fn stretches(c: &Call<'_>, x: ValueId, method: &Method<'_>) -> Result<Vec<Stretch>> {
    let idle = |old| Stretch { old, new: old, scale: None, region: [0.0, 1.0] };
    let mut all: Vec<Stretch> = c.shape(x).into_iter().map(idle).collect();
    let axes = c.axes_setting(usize::MAX, all.len())?.unwrap_or_else(|| (0..all.len()).collect());
    let numbers = |value: ValueId, what: &str, each: usize| {
        let numbers = c.known(value, what)?.to_f64s();
        require!(numbers.len() == each * axes.len(), "its {what} does not fit {} axes", axes.len());
        Ok::<_, xconv_ir::Error>(numbers)
    };
    if method.coordinates == "tf_crop_and_resize" {
        let region = numbers(c.input(1)?, "roi", 2)?;
        (0..axes.len()).for_each(|entry| all[axes[entry]].region = [region[entry], region[axes.len() + entry]]);
    }
    let policy = c.get_or("keep_aspect_ratio_policy", "stretch")?;
    let attribute = c.optional::<Vec<f32>>("scales")?.map(|scales| c.constant(Tensor::vector(scales)));
    let Some(sizes) = c.nonempty(3)? else {
        let scales = attribute.or(c.nonempty(if c.opset()? < 11 { 1 } else { 2 })?);
        let scales = scales.ok_or_else(|| invalid!("it has neither scales nor sizes"))?;
        for (&axis, scale) in axes.iter().zip(numbers(scales, "scales", 1)?) {
            all[axis] = Stretch { new: scaled(all[axis].old, scale)?, scale: Some(scale), ..all[axis] };
        }
        return Ok(all);
    };
    let sizes = c.dims_in(sizes)?;
    require!(sizes.len() == axes.len(), "it has {} sizes for {} axes", sizes.len(), axes.len());
    axes.iter().zip(sizes).for_each(|(&axis, new)| all[axis].new = new);
    let choose = match policy {
        "stretch" => return Ok(all),
        "not_larger" => f64::min,
        "not_smaller" => f64::max,
        other => return Err(unknown_choice("keep_aspect_ratio_policy", other)),
    };
    let sizes: Option<Vec<[usize; 2]>> = axes.iter().map(|&axis| all[axis].sizes()).collect();
    let sizes = sizes.ok_or_else(|| unsupported!("keeping the aspect ratio needs fixed sizes: pass --input-shape"))?;
    let scale = sizes.iter().map(|&[old, new]| new as f64 / old as f64).reduce(choose).unwrap_or(1.0);
    for (&axis, [old, _]) in axes.iter().zip(sizes) {
        all[axis] = Stretch { new: Dim::Fixed((scale * old as f64).round() as usize), scale: Some(scale), ..all[axis] };
    }
    Ok(all)
}

/// TFLite's operator on `[batch, height, width, channels]`, if it serves.
fn builtin(c: &Call<'_>, x: ValueId, method: &Method<'_>, plane: [Stretch; 2]) -> Result<Option<ValueId>> {
    let interpolation = match method.kernel {
        _ if method.coordinates == "tf_crop_and_resize" => return Ok(None),
        Kernel::Nearest => Interpolation::Nearest,
        Kernel::Linear => Interpolation::Bilinear,
        Kernel::Cubic => return Ok(None),
    };
    for flags @ (align_corners, half_pixel_centers) in [ASYMMETRIC, CENTRES, CORNERS] {
        if method.is_builtin(&plane[0], flags)? && method.is_builtin(&plane[1], flags)? {
            let op = Op::Resize { method: interpolation, align_corners, half_pixel_centers };
            return c.op(op, &[x, c.sizes(&plane.map(|stretch| stretch.new))?]).map(Some);
        }
    }
    Ok(None)
}

fn resize(c: &Call<'_>) -> Result<ValueId> {
    let x = c.input(0)?;
    let method = Method::of(c)?;
    if method.kernel != Kernel::Nearest && c.dtype(x) != DType::F32 {
        return Err(unsupported!("it interpolates {}, whose rounding runtimes disagree on", c.dtype(x)));
    }
    let all = stretches(c, x, &method)?;
    let by_axes = |x, all: &[Stretch]| {
        let mut changed = all.iter().enumerate().filter(|(_, stretch)| !stretch.is_idle());
        changed.try_fold(x, |x, (axis, stretch)| method.along(c, x, axis, stretch))
    };
    let image = |x, all: [Stretch; 4]| builtin(c, x, &method, [all[1], all[2]])?.map_or_else(|| by_axes(x, &all), Ok);
    match all[..] {
        _ if all.iter().all(Stretch::is_idle) => Ok(x),
        [batch, channels, height, width] if batch.is_idle() && channels.is_idle() => {
            along_last(c, x, 1, |x| image(x, [batch, height, width, channels]))
        }
        [batch, height, width, channels] if batch.is_idle() && channels.is_idle() => {
            image(x, [batch, height, width, channels])
        }
        [batch, channels, width] if batch.is_idle() && channels.is_idle() => along_last(c, x, 1, |x| {
            let height = Stretch { old: 1.into(), new: 1.into(), ..batch };
            c.squeeze(image(c.expand_dims(x, &[1])?, [batch, height, width, channels])?, &[1])
        }),
        _ => by_axes(x, &all),
    }
}
