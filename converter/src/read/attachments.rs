//! What a `.tflite` file holds beside its graphs: named metadata, and a zip archive of files such as labels.

use std::io::Cursor;

use xconv_ir::tflite::{self, Builtin, Metadata};
use xconv_ir::{Bytes, Model, Result, Signature};
use zip::ZipArchive;

use super::tensorflow::proto::Mapped;

/// Entries that number the source file's tensors. In another file they would mislead a runtime.
const BY_TENSOR: &[&str] = &["COMPRESSION_METADATA", "OfflineMemoryAllocation"];

/// Entries on the source file's own layout and order of operators, which a new file needs none of.
const BY_LAYOUT: &[&str] = &["buffer_location", "debug_metadata", "model_control_dependencies"];

/// A zip archive ends in a record of 22 bytes, which starts with this mark, and a comment.
const ARCHIVE_END: &[u8] = b"PK\x05\x06";
const ARCHIVE_END_REACH: usize = 22 + u16::MAX as usize;

#[derive(Default)]
pub(crate) struct Attachments {
    pub metadata: Vec<Metadata>,
    pub archive: Option<ZipArchive<Cursor<Mapped>>>,
    /// The first signature as the file had it, which is what its metadata describes.
    pub described: Option<Signature>,
    /// What could not be kept, or not be understood.
    pub warnings: Vec<String>,
}

impl Attachments {
    /// `model` is all of the file that `bytes` hold.
    pub fn of(bytes: &Bytes, model: &Model) -> Result<Self> {
        let mut warnings = unknown_versions(bytes)?;
        let mut metadata = tflite::metadata(bytes)?;
        metadata.retain(|entry| !BY_LAYOUT.contains(&entry.name.as_str()));
        for Metadata { name, .. } in metadata.extract_if(.., |entry| BY_TENSOR.contains(&entry.name.as_str())) {
            warnings.push(format!("the metadata `{name}` is dropped, since it numbers the tensors of the source file"));
        }
        let tail = &bytes[bytes.len().saturating_sub(ARCHIVE_END_REACH)..];
        let has_archive = tail.windows(ARCHIVE_END.len()).any(|window| window == ARCHIVE_END);
        let archive = has_archive.then(|| ZipArchive::new(Cursor::new(Mapped(bytes.clone())))).transpose();
        let archive = archive.unwrap_or_else(|cause| {
            warnings.push(format!("the archive at the end of the file is dropped, since it is damaged ({cause})"));
            None
        });
        Ok(Self { metadata, archive, described: model.signatures.first().cloned(), warnings })
    }
}

/// A warning for each operator of a file whose version is newer than xconv.
pub(crate) fn unknown_versions(bytes: &[u8]) -> Result<Vec<String>> {
    let mut operators = tflite::operators(bytes)?;
    operators.retain(|used| used.builtin != Builtin::CUSTOM && used.version > 1 && used.release().is_none());
    // The int16 LSTM is in no release of LiteRT, since only TFLite Micro has it.
    operators.retain(|used| (used.builtin, used.version) != (Builtin::UNIDIRECTIONAL_SEQUENCE_LSTM, 5));
    let warning = |used: &tflite::OperatorUse| {
        format!("xconv does not know version {} of {}, and takes it for an older one", used.version, used.name)
    };
    Ok(operators.iter().map(warning).collect())
}
