//! Samples that a program hands over in memory.

use xconv_ir::{Signature, Tensor, Type};
use xconv_runtime::Input;

use super::listed;
use super::part::convert;
use crate::pixels::{Pixels, picture_input};

/// The inputs of one run. If none has a name, they are in the signature's order.
#[derive(Debug, Clone)]
pub struct Sample {
    signature: Option<String>,
    inputs: Vec<Input>,
}

impl Sample {
    /// A sample for one signature of several. A plain `Vec<Input>` serves every signature that has its inputs.
    pub fn for_signature(key: &str, inputs: Vec<Input>) -> Self {
        Self { signature: Some(key.to_owned()), inputs }
    }

    /// Whether one of its inputs has this name.
    pub(super) fn names(&self, name: &str) -> bool {
        self.inputs.iter().any(|input| input.parts().0 == name)
    }

    /// Each signature that the sample is for, with its tensors in that signature's order and types.
    pub(crate) fn arrange(
        &self,
        signatures: &[Signature],
        pixels: &Pixels,
    ) -> Result<Vec<(usize, Vec<Tensor>)>, String> {
        let given: Vec<(&str, &Tensor)> = self.inputs.iter().map(Input::parts).collect();
        let is_positional = given.iter().all(|(name, _)| name.is_empty());
        let mut arranged = Vec::new();
        for (index, signature) in signatures.iter().enumerate() {
            let Signature { key, input_names, graph, .. } = signature;
            let find = |(position, name): (usize, &String)| match is_positional {
                true => given.get(position),
                false => given.iter().find(|(own, _)| own == name),
            };
            let found: Option<Vec<_>> = input_names.iter().enumerate().map(find).collect();
            let is_meant = given.len() == input_names.len() && self.signature.as_ref().is_none_or(|own| own == key);
            if let Some(found) = found.filter(|_| is_meant) {
                let picture = picture_input(signature);
                let typed = found.iter().enumerate().map(|(position, (_, tensor))| {
                    let ty = &graph[graph.inputs[position]].ty;
                    let tensor = batched(tensor, ty);
                    let prepared = match picture {
                        Some((own, layout)) if own == position => pixels.prepare(&tensor, ty, &layout),
                        _ => Ok(tensor),
                    };
                    let typed = prepared.and_then(|tensor| convert(&tensor, ty.dtype));
                    typed.map_err(|cause| format!("input `{}`: {cause}", input_names[position]))
                });
                arranged.push((index, typed.collect::<Result<_, _>>()?));
            }
        }
        if arranged.is_empty() {
            let wanted = signatures
                .iter()
                .map(|signature| format!("{} takes {}", signature.key, listed(&signature.input_names)));
            return Err(format!(
                "its {} inputs fit no signature: {}",
                given.len(),
                wanted.collect::<Vec<_>>().join("; ")
            ));
        }
        Ok(arranged)
    }
}

/// A sample may leave out its batch axis.
fn batched(tensor: &Tensor, ty: &Type) -> Tensor {
    let is_bare = tensor.shape().len() + 1 == ty.rank() && ty.shape[0].may_equal(1.into());
    let whole = is_bare.then(|| tensor.reshaped(&[&[1], tensor.shape()].concat()).ok());
    whole.flatten().unwrap_or_else(|| tensor.clone())
}

impl From<Vec<Input>> for Sample {
    fn from(inputs: Vec<Input>) -> Self {
        Self { signature: None, inputs }
    }
}
