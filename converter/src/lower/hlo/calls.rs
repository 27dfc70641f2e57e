//! Control flow, tuples, and the operators that name what they do: composites and custom calls.

use xconv_ir::{Result, ValueId, invalid, require, unsupported};

use super::pad::pad_at_run_time;
use super::shapes::all_of;
use super::{algebra, sort, window};
use crate::lower::control::{branch, case, repeat};
use crate::lower::walk::{Call, Item, Row, Rule};
use crate::read::source::{Attribute, Attributes, Node, Region};

pub(super) const ROWS: &[Row] = &[
    ("while", Rule::Items(while_loop)),
    ("if", Rule::Items(conditional)),
    ("case", Rule::Items(indexed)),
    ("tuple", Rule::Items(|c| Ok(vec![Item::Tuple(c.items.to_vec())]))),
    ("get_tuple_element", Rule::Items(element)),
    ("optimization_barrier", Rule::Items(|c| Ok(c.items.to_vec()))),
    ("after_all create_token", Rule::Items(|_| Ok(vec![Item::Token]))),
    ("composite", Rule::Items(composite)),
    ("custom_call", Rule::Handles(custom_call)),
];

fn regions<'a, const N: usize>(c: &Call<'a>) -> Result<&'a [Region; N]> {
    c.node.regions.as_slice().try_into().map_err(|_| invalid!("it needs {N} regions"))
}

fn selector<'a>(c: &Call<'a>) -> Result<&'a Item> {
    c.items.first().ok_or_else(|| invalid!("it has no operands"))
}

fn while_loop(c: &Call<'_>) -> Result<Vec<Item>> {
    let [condition, body] = regions(c)?;
    repeat(c, c.items, &|inner, items| inner.inline(condition, items), &|inner, items| inner.inline(body, items))
}

fn conditional(c: &Call<'_>) -> Result<Vec<Item>> {
    let [then, otherwise] = regions(c)?;
    branch(c, selector(c)?, &[], [&|inner, _| inner.inline(then, &[]), &|inner, _| inner.inline(otherwise, &[])])
}

fn indexed(c: &Call<'_>) -> Result<Vec<Item>> {
    case(c, selector(c)?, &[], c.node.regions.len(), &|number, inner, _| inner.inline(&c.node.regions[number], &[]))
}

fn element(c: &Call<'_>) -> Result<Vec<Item>> {
    let index: usize = c.get("index")?;
    match selector(c)? {
        Item::Tuple(items) if index < items.len() => Ok(vec![items[index].clone()]),
        blocked @ Item::Blocked(_) => Ok(vec![blocked.clone()]),
        _ => Err(invalid!("its operand is no tuple with an element {index}")),
    }
}

/// The rule for an operator that travels under its old name, such as `mhlo.topk` or `chlo.erf`.
fn known_operator(c: &Call<'_>, name: &str) -> Option<String> {
    let bare = name.strip_prefix("mhlo.").or(name.strip_prefix("chlo."))?;
    ["chlo", "hlo"]
        .into_iter()
        .map(|dialect| format!("{dialect}.{bare}"))
        .find(|op| c.lowering.rules.find(op).is_some())
}

fn composite(c: &Call<'_>) -> Result<Vec<Item>> {
    c.ignore(&["version"]);
    let (attributes, decomposition) =
        (c.optional::<&Attributes>("composite_attributes")?, c.function("decomposition")?);
    match known_operator(c, c.get("name")?).filter(|_| c.items.iter().all(|item| matches!(item, Item::Value(_)))) {
        Some(op) => c.stand_in(&op, attributes.cloned().unwrap_or_default(), Vec::new(), c.items),
        None => c.inline(decomposition, c.items),
    }
}

fn custom_call(c: &Call<'_>) -> Result<Vec<Item>> {
    let target: &str = c.get("call_target_name")?;
    let called: Vec<&str> = c.get_or("called_computations", Vec::new())?;
    let regions = called.iter().map(|name| c.named(name).cloned()).collect::<Result<Vec<_>>>()?;
    let settings = |name| Ok::<_, xconv_ir::Error>(c.optional::<&Attributes>(name)?.cloned().unwrap_or_default());
    c.ignore_all();
    if let Some(op) = known_operator(c, target) {
        return c.stand_in(&op, settings("mhlo.attributes")?, regions, c.items);
    }
    // The rules find a reducer or a comparator among the node's regions.
    let has_options = target.contains("pprox") || target.starts_with("lapack_");
    let attributes = if has_options { settings("mhlo.backend_config")? } else { Attributes::new() };
    let node =
        Node { regions, attributes, results: c.node.results.clone(), ..Node::named(target, c.node.location.clone()) };
    let inner = Call::new(c.lowering, c.builder, c.functions, &node, c.items, c.scope);
    match target {
        "Sharding" | "LayoutConstraint" | "annotate_device_placement" | "xla.sdy.FuncResultSharding" => {
            Ok(c.items.to_vec())
        }
        // Where the tensor is really split, the result's stated type refuses it.
        "SPMDFullToShardShape" | "SPMDShardToFullShape" => Ok(c.items.to_vec()),
        "lapack_sgetrf_ffi" | "lapack_dgetrf_ffi" => algebra::lapack_lu(&inner).map(items),
        "lapack_spotrf_ffi" | "lapack_dpotrf_ffi" => algebra::lapack_cholesky(&inner).map(items),
        "lapack_strsm_ffi" | "lapack_dtrsm_ffi" => algebra::lapack_triangular_solve(&inner).map(items),
        "shape_assertion" => assert_shape(c),
        "stablehlo.dynamic_top_k" => c.stand_in("chlo.top_k", Attributes::new(), Vec::new(), c.items),
        "stablehlo.dynamic_reduce_window" => open_window(&inner),
        "ApproxTopK" | "stablehlo.dynamic_approx_top_k" => {
            let count = if c.items.len() > 4 { c.input(4)? } else { c.int(inner.get::<i64>("top_k")?)? };
            sort::approximate_top_k(&inner, [c.input(0)?, c.input(1)?], inner.get("reduction_dim")?, count).map(items)
        }
        _ => Err(unsupported!("xconv has no lowering for the custom call {target}")),
    }
}

fn items(values: Vec<ValueId>) -> Vec<Item> {
    values.into_iter().map(Item::Value).collect()
}

/// TFLite has no assertions, so only one that is known to fail has an effect.
fn assert_shape(c: &Call<'_>) -> Result<Vec<Item>> {
    if c.splat(c.input(0)?) == Some(0.0) {
        let message = c.get_or("error_message", "")?.split(". ").next().unwrap_or_default();
        c.lowering.ledger.insist(c.block(&invalid!("the shapes of the inputs break an assertion: {message}")));
    }
    Ok(Vec::new())
}

/// A `reduce_window` whose window is given by its last five operands.
fn open_window(c: &Call<'_>) -> Result<Vec<Item>> {
    let operands = c.inputs()?;
    let (reduced, &[sizes, strides, gaps, dilations, padding]) =
        operands.split_last_chunk().ok_or_else(|| invalid!("it has too few operands"))?;
    let named = [
        ("window_dimensions", sizes),
        ("window_strides", strides),
        ("base_dilations", gaps),
        ("window_dilations", dilations),
        ("padding", padding),
    ];
    let known = |(name, value): (&str, ValueId)| Some((name.to_owned(), Attribute::of_integers(&c.evaluated(value)?)));
    if let Some(attributes) = named.into_iter().map(known).collect() {
        return c.stand_in("hlo.reduce_window", attributes, c.node.regions.clone(), &c.items[..reduced.len()]);
    }
    // The `SAME` padding of a strided pool depends on the size of the image.
    if let (Some(attributes), Some(1.0)) = (named.into_iter().take(4).map(known).collect(), c.splat(gaps)) {
        let (inputs, init_values) = reduced.split_at(reduced.len() / 2);
        let padded = all_of(inputs.iter().zip(init_values), |(&x, &init)| pad_at_run_time(c, x, init, padding))?;
        return c.stand_in(
            "hlo.reduce_window",
            attributes,
            c.node.regions.clone(),
            &items([&padded, init_values].concat()),
        );
    }
    let are_plain = [strides, gaps, dilations].iter().all(|&steps| c.splat(steps) == Some(1.0));
    require!(are_plain, "its window depends on an open size, and has strides or dilations; pass --input-shape");
    window::open_running_sum(c, reduced, sizes, padding).map(items)
}
