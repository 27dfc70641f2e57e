//! One spelling for each operator and its attributes, whichever dialect or version wrote them.

use xconv_ir::{DType, Result, require};

use crate::read::source::{Attribute, Attributes, Elements};

/// Structs whose fields become attributes of the node.
const STRUCTS: [&str; 3] = ["dimension_numbers", "dot_dimension_numbers", "scatter_dimension_numbers"];

/// Attributes that steer a compiler, or permit an error that xconv does not make.
const HINTS: [&str; 21] = [
    "accumulation_type",
    "algorithm",
    "allow_imprecise_accumulation",
    "api_version",
    "channel_handle",
    "channel_id",
    "custom_call_schedule",
    "known_expanding_dimensions",
    "known_nonexpanding_dimensions",
    "lhs_component_count",
    "lhs_precision_type",
    "num_primitive_operations",
    "operand_layouts",
    "output_operand_aliases",
    "precision_config",
    "result_accuracy",
    "result_layouts",
    "result_tilings",
    "rhs_component_count",
    "rhs_precision_type",
    "sdy.sharding",
];

const FALSE_BY_DEFAULT: [&str; 9] = [
    "has_dynamic_root",
    "has_side_effect",
    "indices_are_sorted",
    "is_host_transfer",
    "is_stable",
    "lower",
    "unique_indices",
    "use_global_device_ids",
    "window_reversal",
];

const ONE_BY_DEFAULT: [&str; 5] =
    ["base_dilations", "lhs_dilation", "rhs_dilation", "window_dilations", "window_strides"];

/// Integers that text may leave out.
const IMPLIED: [(&str, &str, i64); 5] = [
    ("hlo.composite", "version", 0),
    ("hlo.dynamic_gather", "index_vector_dim", 0),
    ("hlo.gather", "index_vector_dim", 0),
    ("hlo.scatter", "index_vector_dim", 0),
    ("hlo.sort", "dimension", -1),
];

/// Attributes that VHLO stores as strings, and text as symbols.
const SYMBOLS: [&str; 3] = ["callee", "called_computations", "decomposition"];

/// The most integers in a tensor that stands for a list.
const MAX_LIST: usize = 1 << 12;

/// The name of the operator that is written `name`. VHLO's names come without their version.
pub(super) fn operator(name: &str) -> String {
    match name.split_once('.') {
        Some(("vhlo", bare @ ("func" | "call" | "return"))) => format!("func.{bare}"),
        Some(("stablehlo" | "mhlo" | "vhlo", bare)) => format!("hlo.{bare}"),
        None if name == "module" => "builtin.module".to_owned(),
        None => format!("func.{name}"),
        Some(_) => name.to_owned(),
    }
}

pub(super) fn attributes(op: &str, written: Attributes) -> Result<Attributes> {
    if !matches!(op.split_once('.'), Some(("hlo" | "chlo" | "func", _))) {
        return Ok(written);
    }
    let mut flat = Vec::new();
    for (name, value) in written {
        match value {
            Attribute::Dictionary(fields) if STRUCTS.contains(&name.as_str()) => flat.extend(fields),
            _ => flat.push((name, value)),
        }
    }
    let mut attributes = Attributes::new();
    for (name, value) in flat.into_iter().filter(|(name, _)| !HINTS.contains(&name.as_str())) {
        let value = match name.as_str() {
            "value" => value,
            "window_reversal" => flags(lists(value)),
            name if SYMBOLS.contains(&name) => symbols(value),
            _ => lists(value),
        };
        require!(!attributes.contains_key(&name), "the attribute `{name}` is given twice");
        if !(op.starts_with("hlo.") && is_default(&name, &value)) {
            attributes.insert(name, value);
        }
    }
    for &(_, name, value) in IMPLIED.iter().filter(|(owner, ..)| *owner == op) {
        attributes.entry(name.to_owned()).or_insert(Attribute::Int(value));
    }
    Ok(attributes)
}

fn symbols(value: Attribute) -> Attribute {
    match value {
        Attribute::Text(name) => Attribute::Function(name),
        Attribute::List(items) => Attribute::List(items.into_iter().map(symbols).collect()),
        other => other,
    }
}

/// mhlo prints booleans as 0 and 1.
fn flags(value: Attribute) -> Attribute {
    match value {
        Attribute::Int(flag) => Attribute::Bool(flag != 0),
        Attribute::List(items) => Attribute::List(items.into_iter().map(flags).collect()),
        other => other,
    }
}

fn lists(value: Attribute) -> Attribute {
    match value {
        Attribute::Elements(elements) => as_list(&elements).unwrap_or(Attribute::Elements(elements)),
        Attribute::Dictionary(fields) => {
            Attribute::Dictionary(fields.into_iter().map(|(name, value)| (name, lists(value))).collect())
        }
        other => other,
    }
}

/// A small vector or matrix of integers or booleans, as a list or a list of rows.
fn as_list(Elements { shape, data }: &Elements) -> Option<Attribute> {
    let small = shape.len() <= 2 && shape.iter().all(|&size| size <= MAX_LIST);
    let count = small.then(|| shape.iter().product()).filter(|&count| count <= MAX_LIST)?;
    let item: fn(i64) -> Attribute = match data.dtype() {
        DType::Bool => |value| Attribute::Bool(value != 0),
        dtype if dtype.is_integer() => Attribute::Int,
        _ => return None,
    };
    let items: Vec<Attribute> = data.to_i64s().into_iter().cycle().take(count).map(item).collect();
    Some(Attribute::List(match shape[..] {
        [_, columns @ 1..=MAX_LIST] => items.chunks(columns).map(|row| Attribute::List(row.to_vec())).collect(),
        _ => items,
    }))
}

fn is_default(name: &str, value: &Attribute) -> bool {
    match value {
        Attribute::Bool(false) => FALSE_BY_DEFAULT.contains(&name),
        Attribute::Int(0) => name == "padding",
        Attribute::Int(1) => ONE_BY_DEFAULT.contains(&name),
        Attribute::Text(text) => text.is_empty() || (name == "compare_type" && text == "NOTYPE"),
        Attribute::List(items) => items.iter().all(|item| is_default(name, item)),
        Attribute::Dictionary(fields) => fields.is_empty(),
        _ => false,
    }
}
