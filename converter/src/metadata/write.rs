//! Describes a converted model, and stores the description.

use std::io::{Cursor, Write};

use flatbuffers::{FlatBufferBuilder, WIPOffset};
use xconv_ir::tflite::Metadata;
use xconv_ir::{Bytes, DType, Signature, Type, invalid};
use zip::result::ZipResult;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::{Description, ENTRY, FOLDED_ENTRY, Kind, Port, schema};
use crate::pixels::{Layout, Normalization, Pixels, picture_input};
use crate::read::Attachments;
use crate::read::tensorflow::proto::Mapped;
use crate::{Error, Result};

const LABELS_FILE: &str = "labels.txt";
/// Every field that xconv writes is in the schema's first version.
const LEAST_PARSER: &str = "1.0.0";

/// Puts a description of `signature` among the attachments, if there is anything to say. It returns warnings.
pub(crate) fn describe(
    signature: &Signature,
    pixels: &Pixels,
    labels: &[String],
    attachments: &mut Attachments,
) -> Result<Vec<String>> {
    if pixels.normalization.is_none() && labels.is_empty() {
        return Ok(Vec::new());
    }
    let mut warnings = Vec::new();
    let earlier = Description::of(attachments)?;
    if earlier.is_some() {
        warnings.push(format!("the source's {ENTRY} is written anew: only its labels, mean and std carry over"));
    }
    let earlier = earlier.unwrap_or_default();
    let pixels = pixels.or_stated(Some(&earlier))?;
    let labels = if labels.is_empty() { earlier.labels() } else { labels };
    let description =
        Description { inputs: inputs(signature, &pixels, &mut warnings), outputs: outputs(signature, labels)? };

    if !labels.is_empty() {
        warnings.extend(description.inputs.iter().find_map(mediapipe_refusal));
    }

    attachments.described = None;
    attachments.metadata.retain(|entry| entry.name != ENTRY && entry.name != FOLDED_ENTRY);
    attachments.metadata.push(Metadata { name: ENTRY.into(), data: Bytes::new(encode(&description)) });
    if let Some(Normalization { mean, std }) = pixels.folded() {
        let bytes: Vec<u8> = mean.iter().chain(std).flat_map(|number| number.to_le_bytes()).collect();
        attachments.metadata.push(Metadata { name: FOLDED_ENTRY.into(), data: Bytes::new(bytes) });
    }
    if !labels.is_empty() {
        let archive = with_labels(attachments.archive.take(), labels);
        attachments.archive = Some(archive.map_err(|cause| invalid!("the labels cannot be stored ({cause})"))?);
    }
    Ok(warnings)
}

fn mediapipe_refusal(input: &Port) -> Option<String> {
    let Normalization { mean, std } = input.normalization.as_ref().filter(|_| !input.folded)?;
    let varies = |numbers: &[f32]| numbers.iter().any(|&number| number != numbers[0]);
    (input.kind == Kind::RgbImage && (varies(mean) || varies(std))).then(|| {
        "MediaPipe refuses a mean or std that differs between channels. With --quantize int8 --input-type uint8 the \
         file applies them itself"
            .into()
    })
}

fn named(names: &[String]) -> Vec<Port> {
    names.iter().map(|name| Port { name: name.clone(), ..Port::default() }).collect()
}

fn inputs(signature: &Signature, pixels: &Pixels, warnings: &mut Vec<String>) -> Vec<Port> {
    let mut ports = named(&signature.input_names);
    let Some((position, layout)) = picture_input(signature) else { return ports };
    let ty = &signature.graph[signature.graph.inputs[position]].ty;
    let port = &mut ports[position];
    port.kind = image_kind(ty, &layout).unwrap_or_default();
    port.normalization = pixels.normalization.clone();
    port.folded = pixels.is_folded;
    if port.normalization.is_none() && port.kind != Kind::Features {
        let implied = Normalization::of_levels(ty).unwrap_or_default();
        if implied != Normalization::default() {
            warnings.push(format!(
                "an app will give `{}` raw pixels, which the file takes for (pixel - {}) / {}. If the model needs \
                 other numbers, give --input-mean and --input-std",
                port.name, implied.mean[0], implied.std[0]
            ));
        }
        port.normalization = Some(implied);
    }
    ports
}

/// Apps take an image to have a batch axis, and its channels last.
fn image_kind(ty: &Type, layout: &Layout) -> Option<Kind> {
    match (ty.rank(), layout.channel_axis, layout.channels) {
        _ if ty.dtype == DType::Bool => None,
        (4, Some(3), 1) => Some(Kind::GreyImage),
        (4, Some(3), 3) => Some(Kind::RgbImage),
        _ => None,
    }
}

fn outputs(Signature { output_names, graph, .. }: &Signature, labels: &[String]) -> Result<Vec<Port>> {
    if let Some(label) = labels.iter().find(|label| label.contains(['\n', '\r'])) {
        return Err(Error::Options(format!("the label {label:?} holds a line break")));
    }
    let mut ports = named(output_names);
    let types = graph.outputs.iter().map(|&id| &graph[id].ty);
    for (port, ty) in ports.iter_mut().zip(types.clone()) {
        if ty.shape.last().and_then(|dim| dim.fixed()) == Some(labels.len()) {
            port.labels = labels.to_vec();
        }
    }
    if !labels.is_empty() && ports.iter().all(|port| port.labels.is_empty()) {
        let found: Vec<String> = output_names.iter().zip(types).map(|(name, ty)| format!("`{name}` is {ty}")).collect();
        return Err(Error::Options(format!(
            "there are {} labels, but no output has as many classes on its last axis: {}",
            labels.len(),
            found.join(", ")
        )));
    }
    Ok(ports)
}

type Archive = ZipArchive<Cursor<Mapped>>;

fn with_labels(earlier: Option<Archive>, labels: &[String]) -> ZipResult<Archive> {
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    if let Some(mut earlier) = earlier {
        let replaced = earlier.index_for_name(LABELS_FILE);
        for index in (0..earlier.len()).filter(|&index| Some(index) != replaced) {
            writer.raw_copy_file(earlier.by_index_raw(index)?)?;
        }
    }
    // Apps use the file where it lies, so it cannot be compressed.
    writer.start_file(LABELS_FILE, SimpleFileOptions::DEFAULT.compression_method(CompressionMethod::Stored))?;
    labels.iter().try_for_each(|label| writeln!(writer, "{label}"))?;
    ZipArchive::new(Cursor::new(Mapped(Bytes::new(writer.finish()?.into_inner()))))
}

fn encode(description: &Description) -> Vec<u8> {
    let builder = &mut FlatBufferBuilder::new();
    let [inputs, outputs] = [&description.inputs, &description.outputs].map(|ports| {
        let ports: Vec<_> = ports.iter().map(|port| encode_port(builder, port)).collect();
        Some(builder.create_vector(&ports))
    });
    let graph = schema::Graph::create(builder, &schema::GraphArgs { name: None, inputs, outputs });
    let graphs = Some(builder.create_vector(&[graph]));
    let least_parser = Some(builder.create_string(LEAST_PARSER));
    let root = schema::Root::create(builder, &schema::RootArgs { graphs, least_parser });
    schema::finish_root_buffer(builder, root);
    builder.finished_data().to_vec()
}

fn encode_port<'a>(builder: &mut FlatBufferBuilder<'a>, port: &Port) -> WIPOffset<schema::Port<'a>> {
    let mut fields = schema::PortArgs {
        name: Some(builder.create_string(&port.name)),
        content: Some(encode_kind(builder, port.kind)),
        ..Default::default()
    };
    if let Some(own) = &port.normalization {
        let for_the_app = if port.folded { &Normalization::default() } else { own };
        let mean = Some(builder.create_vector(&for_the_app.mean));
        let deviation = Some(builder.create_vector(&for_the_app.std));
        let options = schema::Normalization::create(builder, &schema::NormalizationArgs { mean, deviation });
        let step = schema::StepArgs {
            options_type: schema::StepOptions::Normalization,
            options: Some(options.as_union_value()),
        };
        let step = schema::Step::create(builder, &step);
        fields.steps = Some(builder.create_vector(&[step]));
        if port.folded {
            fields.description = Some(builder.create_string(&format!("Raw pixels. The model itself computes {own}.")));
        }
    }
    if !port.labels.is_empty() {
        let name = Some(builder.create_string(LABELS_FILE));
        let file = schema::File::create(builder, &schema::FileArgs { name, kind: schema::FileKind::AxisLabels });
        fields.files = Some(builder.create_vector(&[file]));
    }
    schema::Port::create(builder, &fields)
}

fn encode_kind<'a>(builder: &mut FlatBufferBuilder<'a>, kind: Kind) -> WIPOffset<schema::Content<'a>> {
    let color_space = match kind {
        Kind::RgbImage => Some(schema::ColorSpace::Rgb),
        Kind::GreyImage => Some(schema::ColorSpace::Grey),
        Kind::Features | Kind::Boxes | Kind::Audio => None,
    };
    let (kind_type, table) = match color_space {
        Some(color_space) => {
            (schema::Kind::Image, schema::Image::create(builder, &schema::ImageArgs { color_space }).as_union_value())
        }
        None => (schema::Kind::Features, schema::Features::create(builder, &schema::FeaturesArgs {}).as_union_value()),
    };
    schema::Content::create(builder, &schema::ContentArgs { kind_type, kind: Some(table) })
}
