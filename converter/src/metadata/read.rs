//! Reads the description in a `.tflite` file.

use std::io::Read;

use xconv_ir::{Result, invalid};

use super::{Description, ENTRY, FOLDED_ENTRY, Kind, Port, labels, schema};
use crate::pixels::Normalization;
use crate::read::Attachments;

/// A compressed file of labels is read no further.
const MOST_LABEL_BYTES: u64 = 64 << 20;

impl Description {
    pub fn of(attachments: &Attachments) -> Result<Option<Self>> {
        let entry = |name: &str| attachments.metadata.iter().find(|entry| entry.name == name);
        // A copy, since floats must be aligned.
        let Some(bytes) = entry(ENTRY).map(|entry| entry.data.to_vec()) else { return Ok(None) };
        let root = schema::root_as_root(&bytes).map_err(|_| invalid!("its {ENTRY} is damaged"))?;
        let Some(graph) = root.graphs().and_then(|graphs| graphs.iter().next()) else { return Ok(None) };
        let mut description = Self {
            inputs: graph.inputs().iter().flatten().map(|own| port(own, attachments)).collect::<Result<_>>()?,
            outputs: graph.outputs().iter().flatten().map(|own| port(own, attachments)).collect::<Result<_>>()?,
        };
        let normalized = description.inputs.iter_mut().find(|input| input.normalization.is_some());
        if let Some((input, folded)) = normalized.zip(entry(FOLDED_ENTRY)) {
            let numbers: Vec<f32> = folded.data.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect();
            let (mean, std) = numbers.split_at(numbers.len() / 2);
            input.normalization = normalization(mean, std)?;
            input.folded = true;
        }
        Ok(Some(description))
    }
}

fn normalization(mean: &[f32], std: &[f32]) -> Result<Option<Normalization>> {
    Normalization::new(mean, std).map_err(|_| invalid!("its {ENTRY} has the mean {mean:?} and the std {std:?}"))
}

fn port(stored: schema::Port<'_>, attachments: &Attachments) -> Result<Port> {
    let mut port = Port {
        name: stored.name().unwrap_or_default().to_owned(),
        kind: stored.content().map(kind).unwrap_or_default(),
        ..Port::default()
    };
    if let Some(step) = stored.steps().iter().flatten().find_map(|step| step.options_as_normalization()) {
        let [mean, std] = [step.mean(), step.deviation()].map(|numbers| Vec::from_iter(numbers.iter().flatten()));
        port.normalization = normalization(&mean, &std)?;
    }
    let file = stored.files().iter().flatten().find(|file| file.kind() == schema::FileKind::AxisLabels);
    if let Some((name, mut archive)) = file.and_then(|file| file.name()).zip(attachments.archive.clone()) {
        let mut text = String::new();
        let read = archive.by_name(name).and_then(|file| Ok(file.take(MOST_LABEL_BYTES).read_to_string(&mut text)?));
        read.map_err(|cause| invalid!("its labels, {name}, cannot be read ({cause})"))?;
        port.labels = labels::lines(&text);
    }
    Ok(port)
}

fn kind(content: schema::Content<'_>) -> Kind {
    match content.kind_as_image().map(|image| image.color_space()) {
        Some(schema::ColorSpace::Grey) => Kind::GreyImage,
        Some(_) => Kind::RgbImage,
        None if content.kind_type() == schema::Kind::Boxes => Kind::Boxes,
        None if content.kind_type() == schema::Kind::Audio => Kind::Audio,
        None => Kind::Features,
    }
}
