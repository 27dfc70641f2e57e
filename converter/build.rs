//! Compiles the protobuf declarations, with no `protoc`: to descriptors for the text format, and to Rust types.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use prost::Message;
use prost_types::field_descriptor_proto::Type;

/// Fields of these types keep their encoded bytes. Most of a SavedModel is never needed, and decoding it is slow.
const LEFT_ENCODED: [&str; 4] = [".tensorflow.unread.", ".google.", ".tensorflow.FunctionDef", ".tensorflow.OpList"];

fn is_left_encoded(name: &str) -> bool {
    LEFT_ENCODED.iter().any(|&listed| if listed.ends_with('.') { name.starts_with(listed) } else { name == listed })
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut set = protox::compile(["model.proto"], ["proto"])?;
    set.file.iter_mut().for_each(|file| file.source_code_info = None);
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"), set.encode_to_vec())?;

    set.file.retain(|file| file.package() == "tensorflow");
    for file in &mut set.file {
        file.message_type.retain(|message| message.name() != "OpList");
        for field in file.message_type.iter_mut().flat_map(|message| &mut message.field) {
            if is_left_encoded(field.type_name()) {
                field.set_type(Type::Bytes);
                field.type_name = None;
            }
        }
    }
    let mut config = prost_build::Config::new();
    // A tensor is several times the size of any other attribute.
    config.bytes(["."]).btree_map(["."]).boxed(".tensorflow.AttrValue.value.tensor");
    config.boxed(".tensorflow.AttrValue.value.list").compile_fds(set)?;

    prost_build::Config::new().bytes(["."]).compile_fds(protox::compile(["onnx.proto"], ["proto"])?)?;
    Ok(())
}
