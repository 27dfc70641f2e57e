//! TensorFlow's protobuf messages, and their decoding from binary and text files.
//!
//! `FunctionDefLibrary::function` and the parts of a model that xconv does not read hold encoded bytes.

use std::path::Path;

use miette::Diagnostic;
use prost::Message;
use prost::bytes::Bytes;
use prost_reflect::{DescriptorPool, DynamicMessage};

use crate::{Error, Result, files};

include!(concat!(env!("OUT_DIR"), "/tensorflow.rs"));

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The text parser recurses, so deeper text is refused before it starts. The binary decoder has the same limit.
const MAX_NESTING: usize = 100;

#[derive(Clone)]
pub(crate) struct Mapped(pub xconv_ir::Bytes);

impl AsRef<[u8]> for Mapped {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// Reads the message called `name`. The tensors of a binary file stay in its memory map.
pub(super) fn read<M: Message + Default>(path: &Path, name: &str, text: bool) -> Result<M> {
    let content = files::map(path)?;
    let encoded = if text { encode_text(path, name, &content)? } else { Bytes::from_owner(Mapped(content)) };
    M::decode(encoded).map_err(|cause| Error::file(path, format!("damaged, cut short or not a {name} ({cause})")))
}

fn encode_text(path: &Path, name: &str, content: &[u8]) -> Result<Bytes> {
    let text = str::from_utf8(content).map_err(|cause| Error::file(path, format!("not UTF-8 text ({cause})")))?;
    let text = text.trim_start_matches('\u{feff}');
    if let Some(offset) = too_deep(text) {
        return Err(syntax_error(path, text, offset, &format!("messages nest more than {MAX_NESTING} deep")));
    }
    let pool = DescriptorPool::decode(DESCRIPTORS).expect("the build script wrote the descriptors");
    let descriptor = pool.get_message_by_name(&format!("tensorflow.{name}")).expect("the message is declared");
    let message = DynamicMessage::parse_text_format(descriptor, text).map_err(|error| {
        let offset = error.labels().and_then(|labels| labels.map(|label| label.offset()).max());
        syntax_error(path, text, offset.unwrap_or(text.trim_end().len()), &error.to_string())
    })?;
    Ok(message.encode_to_vec().into())
}

/// The offset of the first bracket past the nesting limit.
fn too_deep(text: &str) -> Option<usize> {
    let mut depth = 0usize;
    // The byte that ends the string or comment being read.
    let mut closer = None;
    let mut bytes = text.bytes().enumerate();
    while let Some((offset, byte)) = bytes.next() {
        match (closer, byte) {
            (Some(b'"' | b'\''), b'\\') => drop(bytes.next()),
            (Some(end), _) if byte == end || byte == b'\n' => closer = None,
            (None, b'"' | b'\'') => closer = Some(byte),
            (None, b'#') => closer = Some(b'\n'),
            (None, b'{' | b'<') if depth == MAX_NESTING => return Some(offset),
            (None, b'{' | b'<') => depth += 1,
            (None, b'}' | b'>') => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    None
}

fn syntax_error(path: &Path, text: &str, offset: usize, cause: &str) -> Error {
    const SHOWN: usize = 120;
    let before = &text[..text.floor_char_boundary(offset)];
    let start = before.rfind('\n').map_or(0, |newline| newline + 1);
    let (line, column) = (before.matches('\n').count() + 1, before[start..].chars().count() + 1);
    let shown: String = text[start..].lines().next().unwrap_or("").chars().take(SHOWN).collect();
    let cause: String = cause.chars().take(SHOWN).collect();
    Error::Syntax(format!("{}:{line}:{column}: {cause}\n  {shown}", path.display()))
}
