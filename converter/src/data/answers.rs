//! Runs a model on every sample, and joins the results the way that the samples were joined.

use xconv_ir::{Bytes, Model, Result as IrResult, Signature, Tensor, require};
use xconv_runtime::Program;

use super::{Data, Purpose};
use crate::metadata::Description;
use crate::pixels::Pixels;
use crate::read::Attachments;
use crate::{Error, Result};

impl Data {
    /// The same samples, with pixels prepared as `given` says, or else as the metadata in the `.tflite` file `bytes` does.
    pub(crate) fn for_file(&self, bytes: &Bytes, signature: &Signature, given: &Pixels) -> Result<Self> {
        let description = match Attachments::of(bytes, &Model::default()) {
            // Damaged metadata does not keep a model from running, and `inspect` reports it.
            Ok(attachments) => Description::of(&attachments).ok().flatten(),
            // A model that came through a pipe cannot be read a second time.
            Err(_) if !self.holds_pictures() => None,
            Err(_) => return Err(Error::Options("pictures need the model as a file, for its metadata".into())),
        };
        Ok(self.with_pixels(given.for_file(description.as_ref(), signature)?))
    }

    /// Each output of the signature at `index` by name, for all the samples. Variables carry over from one sample to
    /// the next, unless it `resets` them.
    pub(crate) fn run(&self, program: &Program, index: usize, resets: bool) -> Result<Vec<(String, Tensor)>> {
        let signature = &program.model().signatures[index];
        let stacked = self.is_stacked(signature)?;
        let mut session = program.session()?;
        let mut results = vec![Vec::new(); signature.output_names.len()];
        let mut count = 0;
        for sample in self.samples(signature, Purpose::Inference) {
            let outputs = session.run(index, &sample?).map_err(|error| error.at(format!("sample {count}")))?;
            results.iter_mut().zip(outputs).for_each(|(result, output)| result.push(output));
            count += 1;
            if resets {
                session.reset_variables();
            }
        }
        if count == 0 {
            return Err(Error::file(&self.files[0], "there is no sample"));
        }
        let named = |(name, parts): (&String, Vec<Tensor>)| {
            Ok((name.clone(), join(&parts, stacked).map_err(|error| error.at(format!("output `{name}`")))?))
        };
        signature.output_names.iter().zip(results).map(named).collect()
    }
}

/// Joins one or more tensors along a new first axis, or else along their own.
fn join(parts: &[Tensor], stacked: bool) -> IrResult<Tensor> {
    let first = &parts[0];
    if !stacked && parts.len() == 1 {
        return Ok(first.clone());
    }
    let joined_axes = usize::from(!stacked && !first.shape().is_empty());
    let rest = &first.shape()[joined_axes..];
    let mut rows = 0;
    for (index, part) in parts.iter().enumerate() {
        require!(
            part.shape().get(joined_axes..) == Some(rest),
            "it is {} for sample 0 and {} for sample {index}, which no array can hold: run one sample at a time",
            first.ty(),
            part.ty()
        );
        rows += part.shape()[..joined_axes].iter().product::<usize>();
    }
    let bytes = parts.iter().map(|part| &**part.bytes()).collect::<Vec<_>>().concat();
    Tensor::from_bytes(first.dtype(), &[&[rows], rest].concat(), Bytes::new(bytes))
}
