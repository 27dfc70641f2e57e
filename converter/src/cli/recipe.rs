//! Recipes: the flags of `xconv convert` in a TOML file. The command's own definition says which keys there are.

use std::any::TypeId;
use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command};
use toml::{Table, Value};

use crate::{Error, Result, files};

const FORMAT: i64 = 1;

/// Flags that are about recipes, and so are in none.
const NOT_KEYS: &[&str] = &["recipe", "write-recipe"];
/// The flag that a `[[layer]]` table stands for.
const LAYER_FLAG: &str = "layer-mode";
const WIDENED_FLAG: &str = "widened";

/// `xconv convert`, with nothing required.
fn definition() -> Command {
    let command = super::convert::Args::augment_args(Command::new("convert").no_binary_name(true));
    let mut command = command.mut_args(|arg| arg.required(false)).disable_help_flag(true);
    command.build();
    command
}

fn is_path(arg: &Arg) -> bool {
    arg.get_value_parser().type_id() == TypeId::of::<PathBuf>()
}

fn is_given(arg: &Arg, matches: &ArgMatches) -> bool {
    matches.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine)
}

/// Arguments that do not parse match nothing, and the command itself reports them.
fn matched(arguments: &[OsString]) -> Option<ArgMatches> {
    let own = arguments.iter().filter(|argument| *argument != "-q" && *argument != "--quiet");
    definition().try_get_matches_from(own).ok()
}

/// `arguments` of `command`, after those of the recipe that they name. A flag among them replaces the recipe's.
///
/// The recipe's own path starts at `folder`.
pub(super) fn expand(arguments: Vec<OsString>, command: &Command, folder: &Path) -> Result<Vec<OsString>> {
    let Some(given) = matched(&arguments) else { return Ok(arguments) };
    let Some(name) = given.get_one::<PathBuf>("recipe") else { return Ok(arguments) };
    let path = &folder.join(name);
    let fault = |cause: String| Error::file(path, cause);
    let definition = definition();
    let mut flags = Vec::new();
    for (key, value) in read(path)? {
        let long = key.replace('_', "-");
        let is_named = |arg: &&Arg| arg.get_long() == Some(&long) && !NOT_KEYS.contains(&&*long);
        let unknown = || fault(format!("`{key}` is no key: the keys are the flags of `xconv convert`"));
        let arg = definition.get_arguments().find(is_named).ok_or_else(unknown)?;
        let own =
            spelled(arg, &value, name.parent().unwrap_or(name)).map_err(|cause| fault(format!("`{key}` {cause}")))?;
        definition.clone().try_get_matches_from(&own).map_err(|error| fault(super::flags::first_paragraph(&error)))?;
        // `check` writes nothing, and so leaves out the output.
        if !is_given(arg, &given) && command.get_arguments().any(|arg| is_named(&arg)) {
            flags.extend(own);
        }
    }
    Ok([flags, arguments].concat())
}

fn read(path: &Path) -> Result<Table> {
    let text = std::fs::read_to_string(path).map_err(|cause| Error::io(path, cause))?;
    let mut table: Table = toml::from_str(&text).map_err(|cause| Error::file(path, cause))?;
    match table.remove("format") {
        Some(Value::Integer(FORMAT)) => {}
        Some(other) => return Err(Error::file(path, format!("its format is {other}, and this xconv reads {FORMAT}"))),
        None => return Err(Error::file(path, format!("a recipe starts with `format = {FORMAT}`"))),
    }
    if let Some(layers) = table.remove("layer") {
        #[derive(serde::Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Layer {
            pattern: String,
            mode: String,
        }
        let layers: Vec<Layer> = layers.try_into().map_err(|cause| Error::file(path, format!("[[layer]]: {cause}")))?;
        let rules: Vec<String> = layers.iter().map(|layer| format!("{}={}", layer.pattern, layer.mode)).collect();
        if table.insert(LAYER_FLAG.into(), rules.into()).is_some() {
            return Err(Error::file(path, format!("use [[layer]] or `{LAYER_FLAG}`, not both")));
        }
    }
    Ok(table)
}

/// The flag for each of a key's values. Paths start at `folder`.
fn spelled(arg: &Arg, value: &Value, folder: &Path) -> Result<Vec<OsString>, &'static str> {
    let flag = format!("--{}", arg.get_long().unwrap_or_default());
    if !arg.get_action().takes_values() {
        let is_on = value.as_bool().ok_or("takes true or false")?;
        return Ok(Vec::from_iter(is_on.then(|| flag.into())));
    }
    let texts: Vec<String> = match value {
        Value::Table(named) => named.iter().map(|(name, own)| Ok(format!("{name}={}", text(own)?))).collect(),
        Value::Array(items) if matches!(arg.get_action(), ArgAction::Append) => items.iter().map(text).collect(),
        single => text(single).map(|text| vec![text]),
    }?;
    let attached = |text: String| {
        let mut argument = OsString::from(format!("{flag}="));
        argument.push(if is_path(arg) { folder.join(text) } else { text.into() });
        argument
    };
    Ok(texts.into_iter().map(attached).collect())
}

fn text(value: &Value) -> Result<String, &'static str> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Integer(_) | Value::Float(_) => Ok(value.to_string()),
        Value::Array(items) => Ok(items.iter().map(text).collect::<Result<Vec<_>, _>>()?.join(",")),
        _ => Err("takes text, a number or a list of them"),
    }
}

/// Writes the recipe of `arguments`, with the layers that `--min-sqnr` widened.
pub(super) fn write(path: &Path, arguments: &[OsString], widened: &[String]) -> Result<()> {
    const LEFT_OUT: &[&str] = &["output", "json", WIDENED_FLAG];
    let given = matched(arguments).ok_or_else(|| Error::Options("the flags make no recipe".into()))?;
    let mut table = Table::new();
    for arg in definition().get_arguments().filter(|arg| is_given(arg, &given)) {
        let Some(key) = arg.get_long().filter(|key| !NOT_KEYS.contains(key) && !LEFT_OUT.contains(key)) else {
            continue;
        };
        let stored = |raw: &std::ffi::OsStr| {
            let own = if is_path(arg) { seen_from(path, raw.as_ref())? } else { raw.into() };
            own.into_os_string().into_string().map_err(|own| Error::file(own.as_ref(), "a recipe holds only UTF-8"))
        };
        let mut texts =
            given.get_raw(arg.get_id().as_str()).into_iter().flatten().map(stored).collect::<Result<Vec<_>>>()?;
        let value = match arg.get_action() {
            ArgAction::Append => texts.into(),
            ArgAction::Set => texts.remove(0).into(),
            _ => true.into(),
        };
        table.insert(key.into(), value);
    }
    if !widened.is_empty() {
        table.insert(WIDENED_FLAG.into(), widened.to_vec().into());
    }
    let text = toml::to_string_pretty(&table).map_err(|cause| Error::file(path, cause))?;
    files::replace(path, |file| write!(file, "format = {FORMAT}\n\n{text}"))
}

/// The way to `target` from the folder of the file `recipe`.
fn seen_from(recipe: &Path, target: &Path) -> Result<PathBuf> {
    let real = |path: &Path| path.canonicalize().map_err(|cause| Error::io(path, cause));
    let folder = real(&recipe.with_file_name("."))?;
    Ok(pathdiff::diff_paths(real(target)?, folder).unwrap_or_else(|| target.to_owned()))
}
