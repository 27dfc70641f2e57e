//! `xconv templates`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;
use xconv_templates::{Library, Step};

use super::console::Console;
use super::flags::OpsetName;
use crate::QuantizeOptions;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  xconv templates\n  xconv templates quantized_conv2d_with_bias_and_relu6_fn --opset uniform"
)]
pub(super) struct Args {
    /// The function to print
    name: Option<String>,
    #[arg(long, value_enum, default_value = "tf")]
    opset: OpsetName,
    /// A folder of templates that add or replace function families
    #[arg(long, value_name = "DIR")]
    templates: Option<PathBuf>,
}

pub(super) fn run(args: Args, console: &mut Console<'_>) -> anyhow::Result<()> {
    let (custom, warnings) = QuantizeOptions { templates: args.templates, ..Default::default() }.custom_library()?;
    warnings.iter().for_each(|warning| console.warn(warning));
    let library = custom.as_ref().unwrap_or_else(|| Library::builtin());
    let opset = args.opset.into();
    if let Some(name) = args.name {
        let function = library.find(name.trim_start_matches('@'), opset);
        let function = function
            .with_context(|| format!("the {opset} opset has no function {name}; `xconv templates` lists them"))?;
        return Ok(writeln!(console, "// {}\n{}", function.origin(), function.text().trim_end())?);
    }
    for function in library.functions().iter().filter(|function| function.opset() == opset) {
        match function.pattern() {
            Some(pattern) => {
                let steps: Vec<String> = pattern.replaces.iter().map(Step::to_string).collect();
                writeln!(console, "{:<76} {} -> {}", function.name(), steps.join(" + "), pattern.becomes)?
            }
            None => writeln!(console, "{}", function.name())?,
        }
    }
    Ok(())
}
