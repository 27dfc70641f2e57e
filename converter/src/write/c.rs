//! A `.tflite` file as C source, for a microcontroller.

use std::fmt::Write;

use xconv_ir::op::Detection;
use xconv_ir::tflite::{Builtin, OperatorUse};

use super::tflite::Encoded;
use crate::{Error, Result};

/// The call on a `MicroMutableOpResolver` that registers an operator.
fn registration(operator: &OperatorUse) -> String {
    match operator.name.as_str() {
        Detection::NAME => "AddDetectionPostprocess()".into(),
        // Quoting keeps a name from the file within its comment.
        name if operator.builtin == Builtin::CUSTOM => format!("AddCustom({name:?}, &your_registration)"),
        name => builtin_registration(name),
    }
}

fn builtin_registration(operator: &str) -> String {
    let word = |word: &str| match word {
        "MATMUL" => "MatMul".to_owned(),
        "CUMSUM" => "CumSum".to_owned(),
        "PADV2" => "PadV2".to_owned(),
        "2D" => word.to_owned(),
        _ => word[..1].to_owned() + &word[1..].to_lowercase(),
    };
    format!("Add{}()", operator.split('_').map(word).collect::<String>())
}

pub(crate) fn c_source(name: &str, encoded: &Encoded) -> Result<String> {
    let is_identifier = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !is_identifier || name.chars().next().is_none_or(|first| first.is_ascii_digit()) {
        return Err(Error::Options(format!("`{name}` cannot name a C array: use letters, digits and underscores")));
    }
    let mut operators: Vec<String> = encoded.operators().iter().map(registration).collect();
    operators.dedup();
    let mut text =
        format!("// The operators to register:\n//   tflite::MicroMutableOpResolver<{}> resolver;\n", operators.len());
    text.extend(operators.iter().map(|method| format!("//   resolver.{method};\n")));
    let bytes = encoded.to_vec();
    let _ = write!(
        text,
        "\n#include <stdalign.h>\n\nextern const unsigned int {name}_len;\nconst unsigned int {name}_len = {};\n\n\
         alignas(16) extern const unsigned char {name}[];\nalignas(16) const unsigned char {name}[] = {{",
        bytes.len()
    );
    for (index, byte) in bytes.iter().enumerate() {
        let _ = write!(text, "{}0x{byte:02x},", if index % 16 == 0 { "\n    " } else { " " });
    }
    Ok(text + "\n};\n")
}
