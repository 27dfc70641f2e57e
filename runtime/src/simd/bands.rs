//! Runs a chain of convolutions a few lines at a time, so that what passes between them stays in the cache.
//!
//! Each layer has ordinary kernels, which are prepared for a band as if it were an image. The lines that the next band's
//! windows share with this one's are kept, so nothing is computed twice, and the results are those of the whole image.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::LazyLock;

use xconv_ir::op::{Convolution, Padding};
use xconv_ir::{DType, Dim, Op, Result, Type};

use super::geometry::Geometry;
use super::{Fusion, Shapes, Target};
use crate::aligned::ALIGNMENT;
use crate::kernel::{Buffers, Call, Kernel};

/// A smaller image stays in the second-level cache anyway.
const MIN_IMAGE_BYTES: usize = 400 << 10;
/// Every band reads all the weights.
const MAX_WEIGHT_BYTES: usize = 64 << 10;
/// A wider filter may run by Winograd's method, whose rounding depends on where its patches lie.
const MAX_FILTER_CHANNELS: usize = 16;

/// The size of a core's second-level cache, within what the bands were tuned for.
static SECOND_LEVEL_BYTES: LazyLock<usize> = LazyLock::new(|| {
    #[cfg(target_arch = "x86_64")]
    let kibibytes = std::arch::x86_64::__cpuid(0x8000_0006).ecx as usize >> 16;
    #[cfg(not(target_arch = "x86_64"))]
    let kibibytes = 0usize;
    kibibytes.clamp(512, 1024) << 10
});

/// A layer whose lines can be computed apart.
pub(crate) struct Stage<'a> {
    call: Call<'a>,
    fusion: &'a Fusion,
    geometry: Geometry,
    /// The bytes in a line of its input, and in one of its result.
    line_bytes: [usize; 2],
}

impl<'a> Stage<'a> {
    pub fn new(call: Call<'a>, fusion: &'a Fusion) -> Option<Self> {
        let shapes = Shapes::new(call)?;
        let geometry = shapes.geometry(call.op, fusion.border)?;
        let is_light = match call.op {
            Op::Conv2D(_) => geometry.taps() == 1 || geometry.channels <= MAX_FILTER_CHANNELS,
            op => matches!(op, Op::DepthwiseConv2D(_)),
        };
        let [x, weights] = [0, 1].map(|place| call.inputs[place].ty);
        // A dynamic-range layer needs the range of its whole input.
        let is_static =
            matches!((x.dtype, weights.dtype), (DType::F32, DType::F32 | DType::F16) | (DType::I8, DType::I8));
        let line_bytes =
            [geometry.line_bytes(), geometry.width.output * shapes.channels()].map(|len| len * x.dtype.size());
        let suits = is_light && is_static && geometry.images == 1 && weights.byte_size()? <= MAX_WEIGHT_BYTES;
        suits.then_some(Self { call, fusion, geometry, line_bytes })
    }

    /// Whether its result is so large that the next layer would find it gone from the cache.
    pub fn outgrows_cache(&self) -> bool {
        self.geometry.height.output * self.line_bytes[1] >= MIN_IMAGE_BYTES
    }

    /// The input lines under some output lines.
    fn needs(&self, lines: &Range<usize>) -> Range<usize> {
        let height = &self.geometry.height;
        height.covered(lines.start).start..height.covered(lines.end - 1).end
    }

    /// The lines of padding above the input of `lines`, the lines of that input, and their own count.
    fn band(&self, lines: &Range<usize>) -> [usize; 3] {
        let height = &self.geometry.height;
        [height.before.saturating_sub(lines.start * height.stride), self.needs(lines).len(), lines.len()]
    }

    fn prepare(&self, [above, inputs, outputs]: [usize; 3], target: Target<'_>) -> Option<Box<dyn Kernel>> {
        let unpadded = |layer: &Convolution<2>| Convolution { padding: Padding::Valid, ..*layer };
        let op = match self.call.op {
            Op::Conv2D(layer) => Op::Conv2D(unpadded(layer)),
            Op::DepthwiseConv2D(layer) => Op::DepthwiseConv2D(unpadded(layer)),
            _ => return None,
        };
        let with_height = |ty: &Type, lines: usize| {
            let mut ty = ty.clone();
            ty.shape[1] = Dim::from(lines);
            ty
        };
        let x = with_height(self.call.inputs[0].ty, inputs);
        let mut operands = self.call.inputs.to_vec();
        operands[0].ty = &x;
        let call = Call { op: &op, inputs: &operands, outputs: &[with_height(&self.call.outputs[0], outputs)] };
        // What the windows cover below and to the right is padding without being named.
        let border = [[above, 0], [self.geometry.width.before, 0]];
        super::prepare(call, &Fusion { border, ..self.fusion.clone() }, target)
    }
}

/// How many lines of a chain's result fit in a band. None do if the chain is too long.
pub(crate) fn band_lines(stages: &[Stage<'_>]) -> usize {
    let mut lines = 1usize;
    let mut bytes = 0usize;
    for stage in stages[1..].iter().rev() {
        lines = lines.saturating_mul(stage.geometry.height.stride);
        bytes = bytes.saturating_add(lines.saturating_mul(stage.line_bytes[0]));
    }
    // The new lines take half of the cache. The lines that are kept and the weights need room too.
    *SECOND_LEVEL_BYTES / 2 / bytes.max(1)
}

/// One layer's part in one band. Its ranges count bytes.
struct Pass {
    stage: usize,
    kernel: usize,
    /// In the buffer of the stage before, or in the chain's input.
    input: Range<usize>,
    /// What is still needed of its own buffer. It moves to the front, and the new lines follow it.
    kept: Range<usize>,
    /// Where the new lines lie in the layer's whole result.
    lines: Range<usize>,
}

pub(crate) struct Bands {
    passes: Vec<Pass>,
    kernels: Vec<Box<dyn Kernel>>,
    /// For each stage, where its buffer starts in the scratch memory. The last has none, and there the kernels' own is.
    starts: Vec<usize>,
    /// For each stage, which of the inputs its residual is.
    residuals: Vec<Option<usize>>,
}

impl Bands {
    /// The kernel's inputs are the first stage's, and then those that `residuals` name.
    pub fn new(stages: &[Stage<'_>], residuals: Vec<Option<usize>>, target: Target<'_>) -> Option<Self> {
        let last = stages.len() - 1;
        let height = stages[last].geometry.height.output;
        let lines = height.div_ceil(height.div_ceil(band_lines(stages).max(1)));
        let mut passes = Vec::new();
        let mut kernels = Vec::new();
        let mut known = HashMap::new();
        // For each stage, the lines in its buffer, and the most bytes that those have taken.
        let mut held = vec![0..0; stages.len()];
        let mut sizes = vec![0; stages.len()];
        for top in (0..height).step_by(lines) {
            let mut ends = vec![height.min(top + lines); stages.len()];
            for index in (0..last).rev() {
                ends[index] = stages[index + 1].needs(&(0..ends[index + 1].max(1))).end;
            }
            for (index, stage) in stages.iter().enumerate() {
                let old = held[index].clone();
                let new = old.end..ends[index];
                if new.is_empty() {
                    continue;
                }
                let first_kept = match stages.get(index + 1) {
                    Some(next) => next.geometry.height.covered(held[index + 1].end).start.min(old.end),
                    None => old.end,
                };
                let key = (index, stage.band(&new));
                let kernel = *known.entry(key).or_insert(kernels.len());
                if kernel == kernels.len() {
                    kernels.push(stage.prepare(key.1, target)?);
                }
                let bytes = |lines: Range<usize>, origin: usize, side: usize| {
                    (lines.start - origin) * stage.line_bytes[side]..(lines.end - origin) * stage.line_bytes[side]
                };
                let input = bytes(stage.needs(&new), index.checked_sub(1).map_or(0, |before| held[before].start), 0);
                let kept = bytes(first_kept..old.end, old.start, 1);
                held[index] = first_kept..new.end;
                sizes[index] = sizes[index].max(held[index].len() * stage.line_bytes[1]);
                passes.push(Pass { stage: index, kernel, input, kept, lines: bytes(new, 0, 1) });
            }
        }
        let start = |index: usize| sizes[..index].iter().map(|size| size.next_multiple_of(ALIGNMENT)).sum();
        Some(Self { passes, kernels, starts: (0..=last).map(start).collect(), residuals })
    }
}

impl Kernel for Bands {
    fn name(&self) -> &'static str {
        "layers in bands"
    }

    fn scratch_bytes(&self) -> usize {
        self.starts[self.starts.len() - 1]
            + self.kernels.iter().map(|kernel| kernel.scratch_bytes()).fold(0, usize::max)
    }

    fn thread_scratch_bytes(&self) -> usize {
        self.kernels.iter().map(|kernel| kernel.thread_scratch_bytes()).fold(0, usize::max)
    }

    fn run(&self, Buffers { inputs, outputs, scratch, threads }: Buffers<'_, '_>) -> Result<()> {
        let last = self.starts.len() - 1;
        let (buffers, scratch) = scratch.split_at_mut(self.starts[last]);
        for Pass { stage, kernel, input, kept, lines } in &self.passes {
            let (earlier, own) = buffers.split_at_mut(self.starts[*stage]);
            let source = stage.checked_sub(1).map_or(inputs[0], |before| &earlier[self.starts[before]..]);
            let residual = self.residuals[*stage].map_or(&[][..], |place| &inputs[place][lines.clone()]);
            let output = if *stage == last {
                &mut outputs[0][lines.clone()]
            } else {
                own.copy_within(kept.clone(), 0);
                &mut own[kept.len()..][..lines.len()]
            };
            let inputs = &[&source[input.clone()], residual];
            self.kernels[*kernel].run(Buffers { inputs, outputs: &mut [output], scratch, threads })?;
        }
        Ok(())
    }
}
