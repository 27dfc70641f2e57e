//! Reads each sample once, and gives it to both models as `xconv run` would.

use xconv_ir::{DType, Signature, Tensor, Type};
use xconv_quant::Distance;

use super::side::{Side, partners};
use crate::pixels::{Normalization, Pixels, picture_input};
use crate::{Data, Error, Result};

pub(super) struct Inputs<'a> {
    sides: &'a [Side; 2],
    /// What the data is read as: the inputs of one side, each with the type that the data's numbers have.
    pub signature: Signature,
    /// For each side, the place of each of its inputs in `signature`.
    places: [Vec<usize>; 2],
    pixels: [Pixels; 2],
}

impl<'a> Inputs<'a> {
    pub fn new(sides: &'a [Side; 2], data: &Data) -> Result<Self> {
        let takes_reals = |side: &&Side| side.types(|graph| &graph.inputs).all(|ty| ty.quantization.is_none());
        let mut signature = sides.iter().find(takes_reals).unwrap_or(&sides[0]).signature().clone();
        data.check_keys(std::slice::from_ref(&signature))?;
        let [first, second] =
            sides.each_ref().map(|side| partners(&side.signature().input_names, &signature.input_names, "input"));
        let places = [first?, second?];
        let picture = picture_input(&signature).map(|(position, _)| position);
        for (position, dtype) in data.dtypes(&signature)?.into_iter().enumerate().take(signature.input_names.len()) {
            let types = sides.iter().zip(&places).flat_map(|(side, own)| own.iter().zip(side.types(|own| &own.inputs)));
            let mut types = types.filter(|&(&place, _)| place == position).map(|(_, ty)| ty);
            let id = signature.graph.inputs[position];
            let ty = &mut signature.graph[id].ty;
            if dtype == DType::U8 && picture == Some(position) {
                *ty = Type::new(DType::U8, ty.shape.clone());
            } else if let Some(stored) = types.find(|own| own.dtype == dtype && own.quantization.is_some()) {
                // An array of a quantized input's own type holds its levels.
                *ty = Type { shape: ty.shape.clone(), ..stored.clone() };
            } else if dtype.is_float() && ty.quantization.is_some() && sides.iter().any(|side| side.pixels.is_folded) {
                *ty = Type::new(DType::F32, ty.shape.clone());
            }
        }
        let pixels = [pixels_beside(&sides[0], &sides[1]), pixels_beside(&sides[1], &sides[0])];
        Ok(Self { sides, signature, places, pixels })
    }

    /// The sample as each side takes it.
    pub fn of(&self, sample: &[Tensor]) -> Result<[Vec<Tensor>; 2]> {
        Ok([self.for_side(0, sample)?, self.for_side(1, sample)?])
    }

    fn for_side(&self, index: usize, sample: &[Tensor]) -> Result<Vec<Tensor>> {
        let side = &self.sides[index];
        let graph = &self.signature.graph;
        let picture = picture_input(side.signature());
        let input = |(position, (&place, ty)): (usize, (&usize, &Type))| {
            let mut tensor = Distance::real(&sample[place], &graph[graph.inputs[place]].ty)?;
            if let Some((_, layout)) = picture.filter(|&(own, _)| own == position) {
                let name = &side.signature().input_names[position];
                let refused = |cause| Error::Options(format!("input `{name}`: {cause}"));
                tensor = self.pixels[index].prepare(&tensor, ty, &layout).map_err(refused)?;
                if tensor.dtype() == DType::U8 {
                    tensor = tensor.cast(ty.dtype);
                }
            }
            Ok(Distance::stored(&tensor, ty)?)
        };
        self.places[index].iter().zip(side.types(|graph| &graph.inputs)).enumerate().map(input).collect()
    }
}

/// A source model has no metadata, so it learns from the other side what pixels stand for.
fn pixels_beside(side: &Side, other: &Side) -> Pixels {
    let takes_bytes = side.picture_type().is_some_and(|ty| ty.dtype == DType::U8);
    if takes_bytes || side.pixels.normalization.is_some() {
        return side.pixels.clone();
    }
    let of_levels = || other.picture_type().and_then(Normalization::of_levels);
    Pixels { normalization: other.pixels.normalization.clone().or_else(of_levels), is_folded: false }
}
