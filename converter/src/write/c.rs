//! A `.tflite` file as C source, for a microcontroller.

use std::fmt::Write;

use xconv_ir::Bytes;
use xconv_ir::op::Detection;
use xconv_ir::tflite::{self, Builtin, OperatorUse};

use crate::read::ETHOS_U_OPERATOR;
use crate::target::arena::{micro_arena_bytes, variable_names};
use crate::{Error, Result};

/// The call on a `MicroMutableOpResolver` that registers an operator.
fn registration(operator: &OperatorUse) -> String {
    match operator.name.as_str() {
        Detection::NAME => "AddDetectionPostprocess()".into(),
        ETHOS_U_OPERATOR => "AddEthosU()".into(),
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
        "2D" | "LSTM" => word.to_owned(),
        _ => word[..1].to_owned() + &word[1..].to_lowercase(),
    };
    format!("Add{}()", operator.split('_').map(word).collect::<String>())
}

/// How a header that xconv wrote begins.
pub(crate) const HEADER_MARK: &str = "// Written by xconv, which replaces this header along with its source.";

const BEGIN_C: &str = "#ifdef __cplusplus\nextern \"C\" {\n#endif\n";
const END_C: &str = "#ifdef __cplusplus\n}\n#endif\n";

/// Any `.tflite` file, whether or not xconv can read its graphs.
pub(crate) struct CArray {
    name: String,
    file: Bytes,
    /// What the firmware must do to run the file, as a comment.
    usage: String,
    arena_bytes: Option<usize>,
}

impl CArray {
    pub fn new(name: &str, file: Bytes) -> Result<Self> {
        let is_identifier = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_identifier || name.chars().next().is_none_or(|first| first.is_ascii_digit()) {
            return Err(Error::Options(format!("`{name}` cannot name a C array: use letters, digits and underscores")));
        }
        Ok(Self { name: name.to_owned(), usage: usage(&file)?, arena_bytes: micro_arena_bytes(&file)?, file })
    }

    /// It needs no header, and compiles as C or as C++.
    pub fn source(&self) -> String {
        let Self { name, file, usage, .. } = self;
        let mut text = format!(
            "{usage}\n#include <stdalign.h>\n\n{}\nconst unsigned int {name}_len = {};\n\n\
             alignas(16) const unsigned char {name}[] = {{",
            self.declarations(),
            file.len()
        );
        for (index, byte) in file.iter().enumerate() {
            let _ = write!(text, "{}0x{byte:02x},", if index % 16 == 0 { "\n    " } else { " " });
        }
        text + "\n};\n"
    }

    pub fn header(&self) -> String {
        let prefix = self.name.to_uppercase();
        let arena = self.arena_bytes.map(|bytes| {
            format!(
                "// Enough for TFLite Micro's reference kernels. Optimized kernels may ask for scratch memory beyond it.\n\
                 #define {prefix}_ARENA_BYTES {bytes}\n\n"
            )
        });
        format!(
            "{HEADER_MARK}\n//\n{}\n#ifndef {prefix}_H_\n#define {prefix}_H_\n\n#include <stdalign.h>\n\n{}{}\n#endif\n",
            self.usage,
            arena.unwrap_or_default(),
            self.declarations()
        )
    }

    fn declarations(&self) -> String {
        let name = &self.name;
        format!(
            "{BEGIN_C}alignas(16) extern const unsigned char {name}[];\nextern const unsigned int {name}_len;\n{END_C}"
        )
    }
}

fn usage(file: &Bytes) -> Result<String> {
    let mut operators: Vec<String> = tflite::operators(file)?.iter().map(registration).collect();
    operators.dedup();
    let mut text =
        format!("// The operators to register:\n//   tflite::MicroMutableOpResolver<{}> resolver;\n", operators.len());
    text.extend(operators.iter().map(|method| format!("//   resolver.{method};\n")));
    let graphs = tflite::outline::outline(file)?;
    if graphs.iter().flat_map(|graph| &graph.tensors).any(|tensor| tensor.is_variable) {
        text += "// The model keeps a state between runs. Call interpreter.Reset() before each new sequence.\n";
    }
    let variables = variable_names(&graphs).len();
    if variables > 0 {
        let _ = writeln!(text, "// Give the interpreter a tflite::MicroResourceVariables for {variables} variables.");
    }
    Ok(text)
}
