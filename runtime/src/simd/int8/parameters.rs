//! The constants of a convolution or a dense layer, before they are packed.

use xconv_ir::traits::Role;

use super::affine;
use super::rescale::fits;
use crate::kernel::Call;
use crate::reference::quantized::Affine;
use crate::reference::quantized::layer::Requantization;

pub(super) struct Int8Parameters<'a> {
    /// Their zero point is 0.
    pub weights: &'a [i8],
    /// Empty if there is none.
    bias: &'a [i32],
    /// For each column, the steps of the result in one step of the sum.
    pub factors: Vec<f64>,
    pub input_zero_point: i8,
    pub output: Affine,
}

impl<'a> Int8Parameters<'a> {
    pub fn new(call: Call<'a>) -> Option<Self> {
        let Requantization { factors, range: (low, high), .. } = Requantization::new(call).ok()?;
        let filter = call.operand(Role::Weights)?;
        let symmetric = filter.ty.quantization.as_ref()?.zero_points.iter().all(|&point| point == 0);
        let weights = filter.constant?.values::<i8>().ok()?;
        let bias = call.operand(Role::Bias).map_or(Some(&[][..]), |bias| bias.constant?.values::<i32>().ok())?;
        let in_range = |(column, &factor): (usize, &f64)| {
            fits(weights.len() / factors.len(), bias.get(column).copied().unwrap_or(0), factor)
        };
        let usable = symmetric && [0, factors.len()].contains(&bias.len()) && factors.iter().enumerate().all(in_range);
        let input_zero_point = affine(call.inputs[0].ty)?.zero_point as i8;
        let output = Affine { low, high, ..affine(&call.outputs[0])? };
        usable.then_some(Self { weights, bias, factors, input_zero_point, output })
    }

    pub fn columns(&self) -> usize {
        self.factors.len()
    }

    /// Whether [`Rectified`](super::rescale::Rectified) gives the reference's bytes.
    pub fn is_rectified(&self) -> bool {
        self.output.low >= self.output.zero_point && self.factors.iter().all(|&factor| factor < 0.24)
    }

    /// A column's bias with the input's zero point folded in, for weights that sum to `total` and activations that
    /// have gained `shift`.
    pub fn folded_bias(&self, column: usize, total: i32, shift: i32) -> i32 {
        let bias = self.bias.get(column).copied().unwrap_or(0);
        bias.wrapping_sub(total.wrapping_mul(i32::from(self.input_zero_point) + shift))
    }
}
