//! The `.tflite` file. Its encoding lives in `xconv_ir`, beside the reader that the runtime needs.

use std::io::{Cursor, Read, Seek};

pub(crate) use xconv_ir::tflite::Encoded;
use xconv_ir::tflite::encode_with;
use xconv_ir::{Model, Signature, Type, ValueId, invalid};
use zip::result::ZipResult;
use zip::{ZipArchive, ZipWriter};

use crate::read::Attachments;
use crate::{Result, metadata};

/// The file with all that its source had attached, and a warning for each fact there that no longer holds.
pub(crate) fn encode(model: &Model, attachments: Attachments) -> Result<(Encoded, Vec<String>)> {
    let mut encoded = encode_with(model, &attachments.metadata)?;
    if let Some(archive) = attachments.archive {
        let moved = moved_to(encoded.size(), archive);
        encoded.append(moved.map_err(|cause| invalid!("the archive at the end of the source is damaged ({cause})"))?);
    }
    let is_described = attachments.metadata.iter().any(|entry| entry.name == metadata::ENTRY);
    let described = attachments.described.filter(|_| is_described);
    Ok((encoded, described.map(|before| stale_facts(&before, &model.signatures[0])).unwrap_or_default()))
}

/// The archive as it must be at `position` in a file, since it counts its offsets from the start of that.
fn moved_to(position: u64, mut archive: ZipArchive<impl Read + Seek>) -> ZipResult<Vec<u8>> {
    let mut file = Cursor::new(Vec::new());
    file.set_position(position);
    let mut writer = ZipWriter::new(file);
    for index in 0..archive.len() {
        writer.raw_copy_file(archive.by_index_raw(index)?)?;
    }
    Ok(writer.finish()?.into_inner().split_off(position as usize))
}

fn stale_facts(before: &Signature, after: &Signature) -> Vec<String> {
    if before.key != after.key {
        return vec![format!("the metadata describes the signature {}, which is no longer the first", before.key)];
    }
    let changed = ports(before).zip(ports(after)).filter(|((_, old), (_, new))| storage(old) != storage(new));
    let warning = |((name, old), (_, new))| {
        format!(
            "the metadata was written for `{name}` as {}, and it is now {}: check its normalization and statistics",
            storage(old),
            storage(new)
        )
    };
    changed.map(warning).collect()
}

fn ports(signature: &Signature) -> impl Iterator<Item = (&String, &Type)> {
    let Signature { input_names, output_names, graph, .. } = signature;
    let types = graph.inputs.iter().chain(&graph.outputs).map(|&id: &ValueId| &graph[id].ty);
    input_names.iter().chain(output_names).zip(types)
}

fn storage(ty: &Type) -> String {
    ty.quantization.as_ref().map_or(ty.dtype.to_string(), |levels| format!("{} ({levels})", ty.dtype))
}
