//! Dynamic-range layers: f32 in and out, int8 weights, and an input that is quantized as it comes.
//!
//! The sums are exact and the rest is done in the reference kernel's order, so the results are the same numbers.
//! The fast rounding differs, and is nearer to float: a pointwise convolution has a grid for each pixel, as in XNNPACK,
//! and a depthwise one does not round its input at all.

mod convolution;
mod dense;
mod depthwise;
mod int4;
mod quantizer;

use xconv_ir::Op;

use self::convolution::Convolution;
use self::dense::Dense;
use self::depthwise::Depthwise;
pub(super) use self::int4::Int4;
use self::quantizer::Quantizer;
use crate::kernel::Call;
use crate::reference::quantized::hybrid::{self, Grid};
use crate::simd::batch::Batch;
use crate::simd::epilogue::Epilogue;
use crate::simd::product::{Band, Block, Filter, Fused, PerColumn, Product, Sink, ToReals};
use crate::simd::vector::{compiled, with_simd};
use crate::simd::{Border, Choice, Shapes, Target, boxed};
use crate::threads::Tile;
use crate::{Isa, Rounding};

struct DynamicParameters<'a> {
    target: Target<'a>,
    filter: Filter,
    quantizer: Quantizer,
    /// For each column.
    scales: Vec<f32>,
    biases: Vec<f32>,
    bounds: (f32, f32),
}

pub(super) fn prepare(
    call: Call<'_>,
    shapes: &Shapes,
    border: Border,
    epilogue: Epilogue<f32>,
    target: Target<'_>,
) -> Choice {
    let filter = Filter::of(call)?;
    let (scales, asymmetric) = hybrid::parameters(call).ok()?;
    let biases = biases(call, filter.columns)?;
    let quantizer = Quantizer { isa: target.isa, asymmetric };
    let layer = DynamicParameters { target, filter, quantizer, scales, biases, bounds: call.op.activation().bounds() };
    if let Op::BatchMatMul { transpose_x, transpose_y, .. } = *call.op {
        let batch = Batch::new(shapes.operands(), &shapes.out, [transpose_x, transpose_y])?;
        return Dense::new(&layer, batch, shapes.x(), epilogue).map(boxed);
    }
    let geometry = shapes.geometry(call.op, border)?;
    let is_fast = target.rounding == Rounding::Fast;
    let is_pointwise = geometry.height.is_pointwise() && geometry.width.is_pointwise();
    let is_int4 = call.inputs[1].constant?.is_int4();
    match call.op {
        Op::FullyConnected { .. } if is_int4 && Int4::is_exact(geometry.channels) => {
            Int4::per_column(layer, geometry.height.input, epilogue).map(boxed)
        }
        Op::FullyConnected { .. } => {
            let batch = Batch::single(geometry.height.input, geometry.channels, layer.filter.columns);
            Dense::new(&layer, batch, shapes.x(), epilogue).map(boxed)
        }
        Op::Conv2D(_) if is_fast && is_pointwise && layer.filter.depth() == geometry.channels => {
            let batch = Batch::single(geometry.tall().height.input, geometry.channels, layer.filter.columns);
            let quantizer = Quantizer { asymmetric: true, ..quantizer };
            Dense::new(&DynamicParameters { quantizer, ..layer }, batch, shapes.x(), epilogue).map(boxed)
        }
        Op::DepthwiseConv2D(_) if is_fast && layer.filter.columns == geometry.channels => {
            depthwise::unrounded(&layer, geometry, epilogue).map(boxed)
        }
        Op::DepthwiseConv2D(_) if Depthwise::suits(&layer, &geometry) => {
            Depthwise::new(layer, geometry, epilogue).map(boxed)
        }
        _ => Convolution::new(&layer, geometry, epilogue).map(boxed),
    }
}

fn biases(call: Call<'_>, columns: usize) -> Option<Vec<f32>> {
    match super::bias(call)? {
        // Adding -0 changes no number.
        [] => Some(vec![-0.0; columns]),
        biases => (biases.len() == columns).then(|| biases.to_vec()),
    }
}

/// A product, and what turns its sums into real numbers.
struct Scaled {
    isa: Isa,
    product: Product,
    /// For each strip.
    totals: Vec<PerColumn<i32>>,
    scales: Vec<PerColumn<f32>>,
    biases: Vec<PerColumn<f32>>,
    bounds: (f32, f32),
}

impl Scaled {
    fn new(layer: &DynamicParameters<'_>, product: Product) -> Self {
        Self {
            isa: layer.target.isa,
            totals: product.per_column(&|_, total| total),
            scales: product.per_column(&|column, _| layer.scales[column]),
            biases: product.per_column(&|column, _| layer.biases[column]),
            bounds: layer.bounds,
            product,
        }
    }

    /// Fills `output`. `grids` has one for each of the band's rows, or one for all.
    fn compute(&self, band: &Band<'_>, grids: &[Grid], output: &mut Tile<'_, f32>, scratch: &mut [u8]) {
        let mut results = Results { layer: self, grids, top: band.pixels.start, output: output.reborrow() };
        self.product.compute(band, scratch, &mut results);
    }
}

struct Results<'a> {
    layer: &'a Scaled,
    grids: &'a [Grid],
    /// The band's first row.
    top: usize,
    output: Tile<'a, f32>,
}

impl Results<'_> {
    fn strip(&mut self, strip: usize) -> ToReals<'_> {
        let Scaled { product, totals, scales, biases, bounds, .. } = self.layer;
        ToReals {
            totals: &totals[strip],
            scales: &scales[strip],
            biases: &biases[strip],
            shift: product.sizes().shift,
            bounds: *bounds,
            grids: self.grids,
            output: self.output.reborrow(),
        }
    }
}

impl Sink for Results<'_> {
    fn take(&mut self, block: Block<'_>) {
        let isa = self.layer.isa;
        let top = block.rows.start - self.top;
        with_simd!(isa, s => compiled!(s, self.strip(block.strip).block(s, top, &block)));
    }

    fn fused(&mut self, strip: usize) -> Option<Fused<'_>> {
        Some(Fused::Reals(self.strip(strip)))
    }
}
