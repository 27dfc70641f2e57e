//! Restates the flags of TensorFlow's `tflite_convert` as those of `xconv convert`.

use std::collections::BTreeMap;
use std::ffi::OsString;

/// Flags that xconv has under another name. The empty one is the model itself.
const RENAMED: &[(&str, &str)] = &[
    ("saved_model_dir", ""),
    ("graph_def_file", ""),
    ("output_file", "--output"),
    ("input_arrays", "--inputs"),
    ("output_arrays", "--outputs"),
    ("saved_model_tag_set", "--tags"),
    ("saved_model_signature_key", "--signature"),
];
const COMBINED: &[&str] = &[
    "input_shapes",
    "inference_type",
    "inference_input_type",
    "mean_values",
    "std_dev_values",
    "default_ranges_min",
    "default_ranges_max",
];
/// `allow_custom_ops` permits what needs no permission here.
const SWITCHES: &[&str] = &["allow_custom_ops", "post_training_quantize", "quantize_to_float16"];

/// The other flags, and what to do without them.
const ADVICE: &[(&str, &str)] = &[
    ("keras_model_file", "call model.export(\"folder\") in Keras, and convert that folder"),
    ("output_format", "use --to tflite, saved-model, mlir or c"),
    ("quantize_weights", "use --quantize dynamic"),
    (
        "target_ops custom_opdefs experimental_select_user_tf_ops",
        "xconv writes builtin operators and TFLite_Detection_PostProcess; `xconv check` lists what has neither",
    ),
    (
        "dump_graphviz_dir dump_graphviz_video conversion_summary_dir",
        "use `xconv inspect --graph`, --to mlir or --json",
    ),
    (
        "enable_v1_converter experimental_new_converter experimental_new_quantizer",
        "leave it out: xconv has one converter for every version",
    ),
    (
        "drop_control_dependency reorder_across_fake_quant change_concat_input_ranges",
        "leave it out: xconv does what keeps the model's results",
    ),
];

type Given = BTreeMap<String, String>;

/// `arguments` are those after `convert`. Any that are not `tflite_convert`'s pass unchanged.
pub(super) fn restate(arguments: Vec<OsString>) -> Result<Vec<OsString>, String> {
    let (mut restated, mut given, mut arguments) = (Vec::new(), Given::new(), arguments.into_iter());
    while let Some(argument) = arguments.next() {
        let flag = argument.to_str().and_then(|text| text.strip_prefix("--")).unwrap_or_default();
        let (name, attached) = flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value)));
        let new_name = RENAMED.iter().find(|(own, _)| *own == name).map(|(_, new_name)| *new_name);
        if let Some((_, advice)) = ADVICE.iter().find(|(names, _)| names.split(' ').any(|own| own == name)) {
            return Err(format!("xconv has no --{name}: {advice}"));
        } else if SWITCHES.contains(&name) {
            match &*attached.unwrap_or("true").to_lowercase() {
                "true" | "1" => drop(given.insert(name.into(), String::new())),
                "false" | "0" => {}
                other => return Err(format!("--{name} takes true or false, not {other}")),
            }
        } else if new_name.is_some() || COMBINED.contains(&name) {
            let value =
                attached.map(OsString::from).or_else(|| arguments.next()).ok_or(format!("--{name} needs a value"))?;
            given.insert(name.into(), value.to_string_lossy().into());
            restated.extend(new_name.into_iter().flat_map(|new_name| {
                (!new_name.is_empty()).then(|| new_name.into()).into_iter().chain([value.clone()])
            }));
        } else {
            restated.push(argument);
        }
    }
    let has = |name: &str| restated.iter().any(|flag| flag.to_string_lossy().split('=').next() == Some(name));
    let has_own_mode = has("--quantize");
    // TensorFlow converts every signature unless it is told which.
    if given.contains_key("saved_model_dir") && !["--signature", "--inputs", "--outputs"].into_iter().any(has) {
        restated.push("--signature=*".into());
    }
    restated.extend(combine(&given, has_own_mode)?.into_iter().map(OsString::from));
    Ok(restated)
}

fn combine(given: &Given, has_own_mode: bool) -> Result<Vec<String>, String> {
    let mut flags = Vec::new();
    flags.extend(
        for_each_input(given, "input_shapes", ':')?.iter().map(|(name, shape)| format!("--input-shape={name}={shape}")),
    );
    let [output, input] = ["inference_type", "inference_input_type"].map(|flag| io_type(given, flag));
    let (output, input) = (output?, input?);
    let input = input.or(output);
    flags.extend(input.map(|name| format!("--input-type={name}")));
    flags.extend(output.map(|name| format!("--output-type={name}")));

    let (means, deviations) =
        (for_each_input(given, "mean_values", ',')?, for_each_input(given, "std_dev_values", ',')?);
    if means.len() != deviations.len() {
        return Err("--mean_values and --std_dev_values go together".into());
    }
    for ((name, mean), (_, deviation)) in
        means.into_iter().zip(deviations).filter(|_| input.is_some_and(|own| own != "float32"))
    {
        let number = |text: &str| text.parse::<f32>().map_err(|_| format!("`{text}` is not a number"));
        let (mean, deviation, lowest) =
            (number(mean)?, number(deviation)?, if input == Some("int8") { -128.0 } else { 0.0 });
        if !(lowest..=lowest + 255.0).contains(&mean) {
            return Err(format!(
                "--mean_values is the level of zero, so it must lie between {lowest} and {}",
                lowest + 255.0
            ));
        }
        let [low, high] = [lowest, lowest + 255.0].map(|level| (level - mean.round()) / deviation);
        flags.push(format!("--input-range={name}={low},{high}"));
    }
    match ["default_ranges_min", "default_ranges_max"].map(|flag| given.get(flag)) {
        [Some(low), Some(high)] => flags.push(format!("--default-range={low},{high}")),
        [None, None] => {}
        _ => return Err("--default_ranges_min and --default_ranges_max go together".into()),
    }
    let weights_mode = match () {
        () if given.contains_key("quantize_to_float16") => Some("float16"),
        () if given.contains_key("post_training_quantize") => Some("dynamic"),
        () => None,
    };
    flags.extend(weights_mode.map(|_| "--unless-trained".into()));
    let mode = weights_mode.or(output.filter(|own| *own != "float32" && !has_own_mode).map(|_| "int8"));
    flags.extend(mode.map(|mode| format!("--quantize={mode}")));
    Ok(flags)
}

fn io_type(given: &Given, flag: &str) -> Result<Option<&'static str>, String> {
    let name = |value: &String| match &*value.to_uppercase() {
        "FLOAT" => Ok("float32"),
        "INT8" => Ok("int8"),
        "UINT8" | "QUANTIZED_UINT8" => Ok("uint8"),
        _ => Err(format!("--{flag} takes FLOAT, INT8 or UINT8, not {value}")),
    };
    given.get(flag).map(name).transpose()
}

/// The items of a flag's list, each with the name of its input.
fn for_each_input<'a>(given: &'a Given, flag: &str, separator: char) -> Result<Vec<(&'a str, &'a str)>, String> {
    let Some(items) = given.get(flag).map(|list| list.split(separator).map(str::trim)) else { return Ok(Vec::new()) };
    let names = given.get("input_arrays").ok_or(format!("--{flag} needs --input_arrays"))?.split(',').map(str::trim);
    match names.clone().count() == items.clone().count() {
        true => Ok(names.zip(items).collect()),
        false => Err(format!("--{flag} needs one entry for each of --input_arrays")),
    }
}
