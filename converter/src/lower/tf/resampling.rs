//! The resizing methods that TFLite lacks. Each is linear and separable: one matrix for the rows, one for the columns.

use std::f32::consts::PI;

use xconv_ir::{DType, Result, Tensor, ValueId, invalid, require, unsupported};

use crate::lower::compose::contraction::matmul;
use crate::lower::walk::{Call, Row, Rule};

pub(super) const ROWS: &[Row] = &[
    ("ResizeBicubic", Rule::One(bicubic)),
    ("ResizeArea", Rule::One(area)),
    ("ScaleAndTranslate", Rule::One(scale_and_translate)),
];

/// The most entries of one matrix, which then takes 64 MiB.
const MOST_WEIGHTS: usize = 1 << 24;
/// TensorFlow rounds a bicubic position to a table with this many steps between two pixels.
const CUBIC_STEPS: f32 = 1024.0;

/// One output row or column: its axis (0 or 1), its position, and how many there are.
#[derive(Clone, Copy)]
struct Target {
    axis: usize,
    position: f32,
    count: usize,
}

/// `weigh` fills in the weight of each input row or column.
fn resample(c: &Call<'_>, weigh: impl Fn(Target, &mut [f32])) -> Result<ValueId> {
    let mut x = c.cast(c.input(0)?, DType::F32)?;
    require!(c.rank(x) == 4, "{} is no batch of images", c.ty(x));
    x = c.move_axis(x, 3, 1)?;
    for (axis, count) in c.sizes_input::<2>(1, "size")?.into_iter().enumerate().rev() {
        let size = c.fixed_size(x, 3)?;
        if !(1..=MOST_WEIGHTS).contains(&(size * count)) {
            return Err(unsupported!("resizing {size} to {count} needs over {MOST_WEIGHTS} weights, or has no pixels"));
        }
        let mut weights = vec![0.0; size * count];
        for (position, row) in weights.chunks_exact_mut(size).enumerate() {
            weigh(Target { axis, position: position as f32, count }, row);
        }
        let resized = matmul(c, x, c.constant(Tensor::new(&[count, size], weights)), false, true)?;
        x = c.move_axis(resized, 3, 2)?;
    }
    c.move_axis(x, 1, 3)
}

pub(super) fn step(size: usize, count: usize, align_corners: bool) -> f32 {
    if align_corners && count > 1 { (size - 1) as f32 / (count - 1) as f32 } else { size as f32 / count as f32 }
}

fn normalize(weights: &mut [f32]) {
    let total: f32 = weights.iter().sum();
    if total.abs() >= 1000.0 * f32::MIN_POSITIVE {
        weights.iter_mut().for_each(|weight| *weight /= total);
    }
}

/// Keys' kernel with the slope `a` at a distance of one.
pub(in crate::lower) fn cubic(a: f32, x: f32) -> f32 {
    match x {
        ..=1.0 => ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
        ..2.0 => ((x - 5.0) * x + 8.0) * x * a - 4.0 * a,
        _ => 0.0,
    }
}

/// With half-pixel centres the pixels outside the image drop out; without, the edge stands in for them.
fn bicubic(c: &Call<'_>) -> Result<ValueId> {
    let (align_corners, centred) = (c.flag("align_corners")?, c.flag("half_pixel_centers")?);
    resample(c, |target, weights| {
        let (step, last) = (step(weights.len(), target.count, align_corners), (weights.len() - 1) as f32);
        let at = if centred { (target.position + 0.5) * step - 0.5 } else { target.position * step };
        let fraction = ((at - at.floor()) * CUBIC_STEPS).round_ties_even() / CUBIC_STEPS;
        for offset in [-1.0, 0.0, 1.0, 2.0] {
            let (pixel, weight) =
                (at.floor() + offset, cubic(if centred { -0.5 } else { -0.75 }, (offset - fraction).abs()));
            if !centred || (0.0..=last).contains(&pixel) {
                weights[pixel.clamp(0.0, last) as usize] += weight;
            }
        }
        normalize(weights);
    })
}

fn area(c: &Call<'_>) -> Result<ValueId> {
    let align_corners = c.flag("align_corners")?;
    resample(c, |target, weights| {
        let (step, last) = (step(weights.len(), target.count, align_corners), weights.len() - 1);
        let (start, end) = (target.position * step, (target.position + 1.0) * step);
        for pixel in start as usize..end.ceil() as usize {
            weights[pixel.min(last)] += (end.min(pixel as f32 + 1.0) - start.max(pixel as f32)) / step;
        }
    })
}

fn lanczos(radius: f32, x: f32) -> f32 {
    match x {
        ..=1e-3 => 1.0,
        _ if x > radius => 0.0,
        _ => radius * (PI * x).sin() * (PI * x / radius).sin() / (PI * PI * x * x),
    }
}

fn mitchell(x: f32) -> f32 {
    match x {
        ..1.0 => (7.0 / 6.0 * x - 2.0) * x * x + 8.0 / 9.0,
        ..2.0 => ((-7.0 / 18.0 * x + 2.0) * x - 10.0 / 3.0) * x + 16.0 / 9.0,
        _ => 0.0,
    }
}

/// A function of the distance, and how far it is sampled.
type Kernel = (fn(f32) -> f32, f32);

fn kernel(name: &str) -> Result<Kernel> {
    Ok(match name.to_lowercase().as_str() {
        "lanczos1" => (|x| lanczos(1.0, x), 1.0),
        "lanczos3" => (|x| lanczos(3.0, x), 3.0),
        "lanczos5" => (|x| lanczos(5.0, x), 5.0),
        "gaussian" => (|x| if x < 1.5 { (-2.0 * x * x).exp() } else { 0.0 }, 1.5),
        "box" => (|x| if x < 0.5 { 1.0 } else { f32::from(x == 0.5) / 2.0 }, 1.0),
        "triangle" => (|x| (1.0 - x).max(0.0), 1.0),
        "keyscubic" => (|x| cubic(-0.5, x), 2.0),
        "mitchellcubic" => (mitchell, 2.0),
        _ => return Err(unsupported!("its kernel {name} is not supported")),
    })
}

fn scale_and_translate(c: &Call<'_>) -> Result<ValueId> {
    let pair = |index, what| {
        let numbers = c.known(c.input(index)?, what)?.to_f64s();
        <[f64; 2]>::try_from(numbers).map(|pair| pair.map(|x| x as f32)).map_err(|_| invalid!("its {what} is no pair"))
    };
    let (scales, shifts) = (pair(2, "scale")?, pair(3, "translation")?);
    require!(scales.iter().all(|&scale| scale > 0.0), "its scale must be positive");
    let ((weight_at, radius), antialias) =
        (kernel(c.get_or("kernel_type", "lanczos3")?)?, c.get_or("antialias", true)?);
    resample(c, |target, weights| {
        let step = 1.0 / scales[target.axis];
        let centre = (target.position + 0.5) * step - step * shifts[target.axis];
        let stretch = if antialias { step.max(1.0) } else { 1.0 };
        if !(0.0..=weights.len() as f32).contains(&centre) {
            return;
        }
        let reach = [(centre - radius * stretch - 0.5).ceil(), (centre + radius * stretch - 0.5).floor()];
        let [first, last] = reach.map(|pixel| (pixel as usize).min(weights.len() - 1));
        for (pixel, weight) in weights.iter_mut().enumerate().take(last + 1).skip(first) {
            *weight = weight_at(((pixel as f32 + 0.5 - centre) * (1.0 / stretch)).abs());
        }
        normalize(weights);
    })
}
