//! Matches the arrays of one file to a signature's inputs, and cuts them into samples.

use xconv_ir::{Bytes, DType, Dim, Signature, Tensor, Type};

use super::array::{Array, Entry};
use crate::pixels::{Layout, Pixels, picture_input};
use crate::{Error, Result};

const MOST_EMPTY_SAMPLES: usize = 1024;

/// What samples are for. It decides how a batch is cut.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Every row must get its answer. An input with an open batch size takes a file's rows at once.
    Inference,
    /// A last partial batch is left out. An input with an open batch size takes one row at a time.
    Calibration,
}

/// How an array relates to its input.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Form {
    /// One axis more: whole samples along it.
    Stacked,
    /// The same rank: batches one after another.
    Batched,
    /// One sample, without its batch axis.
    Bare,
}

struct Input<'a> {
    name: &'a str,
    ty: &'a Type,
    array: Array,
    form: Form,
    /// For the input that takes pictures.
    pixels: Option<(&'a Pixels, Layout)>,
}

/// One array for each input, and the samples that they hold.
pub(super) struct Part<'a> {
    inputs: Vec<Input<'a>>,
    pub count: usize,
    next: usize,
}

impl<'a> Part<'a> {
    /// `entries` run parallel to the signature's inputs.
    pub fn open(entries: &[Entry], signature: &'a Signature, pixels: &'a Pixels, purpose: Purpose) -> Result<Self> {
        let types = signature.graph.inputs.iter().map(|&id| &signature.graph[id].ty);
        let named = entries.iter().zip(&signature.input_names).zip(types);
        let mut inputs = named.map(|((entry, name), ty)| Input::open(entry, name, ty)).collect::<Result<Vec<_>>>()?;
        if let Some((position, layout)) = picture_input(signature) {
            inputs[position].pixels = Some((pixels, layout));
        }

        let counts = inputs.iter().map(|input| input.count(purpose)).collect::<Result<Vec<_>>>()?;
        let settled = counts.iter().zip(&inputs).find_map(|(count, input)| Some(((*count)?, input.name)));
        let count = settled.map_or_else(|| open_batch_count(&inputs, purpose), |(count, _)| count);
        for (input, own) in inputs.iter().zip(counts) {
            let agrees = own.map_or(input.array.rows().is_multiple_of(count), |own| own == count);
            if let (false, Some((_, other))) = (agrees, settled) {
                let own = own.unwrap_or(input.array.rows());
                return Err(input.error(format!("it has {own} samples, but input `{other}` has {count}")));
            }
        }
        // Such a file is tiny however many samples it claims.
        if let Some(input) = inputs
            .first()
            .filter(|_| count > MOST_EMPTY_SAMPLES && inputs.iter().all(|own| own.array.shape.contains(&0)))
        {
            return Err(input
                .error(format!("its {count} samples have no elements; the limit for such is {MOST_EMPTY_SAMPLES}")));
        }
        Ok(Self { inputs, count, next: 0 })
    }

    #[cfg(feature = "cli")]
    pub fn dtypes(&self) -> Vec<DType> {
        self.inputs.iter().map(|input| input.array.dtype).collect()
    }

    /// Whether the samples lie along an axis of their own.
    #[cfg(feature = "cli")]
    pub fn is_stacked(&self) -> bool {
        self.inputs.iter().any(|input| input.form == Form::Stacked)
    }
}

/// The samples where every input takes a batch of any size. Calibration wants many small ones.
fn open_batch_count(inputs: &[Input<'_>], purpose: Purpose) -> usize {
    let rows = inputs.first().map_or(1, |input| input.array.rows());
    let is_batch =
        |input: &Input<'_>| input.array.rows() == rows && (input.ty.rank() > 1 || inputs.len() > 1 || rows == 0);
    if purpose == Purpose::Calibration && inputs.iter().all(is_batch) { rows } else { 1 }
}

impl Iterator for Part<'_> {
    type Item = Result<Vec<Tensor>>;

    fn next(&mut self) -> Option<Self::Item> {
        let (index, count) = (self.next, self.count);
        self.next += 1;
        (index < count).then(|| self.inputs.iter_mut().map(|input| input.read(index, count)).collect())
    }
}

impl<'a> Input<'a> {
    fn open(entry: &Entry, name: &'a str, ty: &'a Type) -> Result<Self> {
        let array = Array::open(entry).map_err(|cause| Error::file(&entry.path, format!("input `{name}`: {cause}")))?;
        let fit = |dims: &[Dim], sizes: &[usize]| {
            dims.len() == sizes.len() && dims.iter().zip(sizes).all(|(dim, &size)| dim.may_equal(size.into()))
        };
        let form = match (&ty.shape[..], &array.shape[..]) {
            (dims, [_, sizes @ ..]) if fit(dims, sizes) => Form::Stacked,
            ([_, dims @ ..], [_, sizes @ ..]) if fit(dims, sizes) => Form::Batched,
            ([batch, dims @ ..], sizes) if batch.may_equal(Dim::Fixed(1)) && fit(dims, sizes) => Form::Bare,
            ([], []) => Form::Bare,
            (_, shape) => {
                let cause = format!(
                    "input `{name}` is {ty}, but its array has the shape {shape:?}: \
                     give a batch of that shape, or whole samples along a new first axis"
                );
                return Err(Error::file(&entry.path, cause));
            }
        };
        Ok(Self { name, ty, array, form, pixels: None })
    }

    /// The number of samples, unless the batch size is open.
    fn count(&self, purpose: Purpose) -> Result<Option<usize>> {
        let rows = self.array.rows();
        Ok(match (self.form, self.ty.shape.first()) {
            (Form::Stacked, _) => Some(rows),
            (Form::Batched, Some(&Dim::Fixed(batch))) => {
                // Calibration can do without a last partial batch, where a run would lose answers.
                if !rows.is_multiple_of(batch) && (purpose == Purpose::Inference || rows < batch || batch == 0) {
                    return Err(self.error(format!("{rows} rows do not make whole batches for {}", self.ty)));
                }
                Some(rows.checked_div(batch).unwrap_or(1))
            }
            (Form::Batched, _) => None,
            (Form::Bare, _) => Some(1),
        })
    }

    fn read(&mut self, index: usize, count: usize) -> Result<Tensor> {
        let mut shape = self.array.shape.clone();
        let rows = match self.form {
            Form::Stacked => {
                shape.remove(0);
                1
            }
            Form::Batched => {
                shape[0] = self.ty.shape[0].fixed().unwrap_or(shape[0] / count);
                shape[0]
            }
            Form::Bare => {
                shape.splice(..0, (self.ty.rank() > 0).then_some(1));
                self.array.rows()
            }
        };
        let dtype = self.array.dtype;
        let mut read = || -> Result<Tensor, Box<dyn std::error::Error>> {
            Tensor::allowed_len(dtype, &shape)?;
            let mut tensor = Tensor::from_bytes(dtype, &shape, Bytes::new(self.array.read(rows)?))?;
            if let Some((pixels, layout)) = &self.pixels {
                tensor = pixels.prepare(&tensor, self.ty, layout)?;
            }
            Ok(convert(&tensor, self.ty.dtype)?)
        };
        read().map_err(|cause| {
            let advice = self.ty.quantization.as_ref().filter(|_| dtype.is_float()).map(|quantization| {
                let (scale, zero_point) = (quantization.scales[0], quantization.zero_points[0]);
                format!("; the model takes round(real / {scale}) + {zero_point}")
            });
            self.error(format!("sample {index}: {cause}{}", advice.unwrap_or_default()))
        })
    }

    fn error(&self, cause: String) -> Error {
        Error::file(&self.array.entry.path, format!("input `{}`: {cause}", self.name))
    }
}

/// Floats may be rounded to a narrower float. Any other change of value is refused.
pub(super) fn convert(given: &Tensor, dtype: DType) -> Result<Tensor, String> {
    let converted = given.cast(dtype);
    if given.dtype() == DType::C64 && dtype != DType::C64 {
        return Err(format!("the array is complex, but the input is {dtype}"));
    }
    if given.dtype() != dtype && !dtype.is_float() && dtype != DType::C64 {
        let changed = given.to_f64s().into_iter().zip(converted.to_f64s()).find(|(before, after)| before != after);
        if let Some((value, _)) = changed {
            return Err(format!("{value} is not a value of {dtype}, the input's type"));
        }
    }
    Ok(converted)
}
