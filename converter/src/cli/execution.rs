//! The flags that `run` and `bench` share.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use xconv_ir::tflite;
use xconv_runtime::{Isa, Options, Program, Rounding};

use super::console::warn;
use crate::read::attachments::unknown_versions;
use crate::read::map_model;

#[derive(clap::Args)]
pub(super) struct Execution {
    /// A .tflite file
    pub model: PathBuf,
    /// The signature to run [default: serving_default, or the only one]
    #[arg(long, value_name = "KEY")]
    signature: Option<String>,
    /// `reference` equals LiteRT's reference kernels bit for bit; `fast` requantizes in f32, as XNNPACK does
    #[arg(long, default_value_t, value_parser = rounding())]
    rounding: Rounding,
    /// The threads that share each inference
    #[arg(long, value_name = "N", default_value = "1")]
    threads: NonZeroUsize,
    /// The instruction set [default: the best of this CPU]
    #[arg(long, value_name = "NAME", value_parser = Isa::NAMES)]
    isa: Option<String>,
}

fn rounding() -> impl TypedValueParser<Value = Rounding> {
    PossibleValuesParser::new(Rounding::ALL.map(Rounding::name)).try_map(|name| name.parse())
}

impl Execution {
    /// The program, and the index of the chosen signature.
    pub fn load(&self) -> anyhow::Result<(Program, usize)> {
        let isa = self.isa.as_deref().map_or_else(|| Ok(Isa::best()), str::parse)?;
        let options = Options::default().with_rounding(self.rounding).with_threads(self.threads).with_isa(isa);
        let bytes = tflite_bytes(&self.model)?;
        let place = || self.model.display().to_string();
        unknown_versions(&bytes).with_context(place)?.iter().for_each(|warning| warn(warning));
        let program = tflite::read(bytes).and_then(|model| Program::new(model, options)).with_context(place)?;
        let signature = program.find_signature(self.signature.as_deref());
        let signature =
            signature.map_err(|error| anyhow::anyhow!("{}: {error}. Choose one with --signature", place()))?;
        Ok((program, signature))
    }
}

fn tflite_bytes(path: &Path) -> anyhow::Result<xconv_ir::Bytes> {
    let advice = || format!("{}: this is not a .tflite file. Make one with `xconv convert`", path.display());
    ensure!(!path.is_dir(), advice());
    let bytes = map_model(path)?;
    ensure!(tflite::is_tflite(&bytes), advice());
    Ok(bytes)
}
