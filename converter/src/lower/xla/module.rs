//! `XlaCallModule`, which carries a whole StableHLO module.

use xconv_ir::{Bytes, Result, invalid, unsupported};

use crate::lower::walk::{Call, Item};
use crate::read::mlir;
use crate::read::source::{Attribute, Definition, ElementType};

pub(super) fn call(c: &Call<'_>) -> Result<Vec<Item>> {
    c.ignore(&[
        "version",
        "Sout",
        "disabled_checks",
        "function_list",
        "has_token_input_output",
        "use_shardy_partitioner",
    ]);
    let bytes = match c.get::<&Attribute>("module")? {
        Attribute::Binary(bytes) => bytes.clone(),
        _ => Bytes::new(c.get::<&[u8]>("module")?.to_vec()),
    };
    let module = match str::from_utf8(&bytes) {
        Ok(text) if !mlir::is_bytecode(&bytes) => mlir::parse_text("module", text).map_err(|cause| invalid!("{cause}")),
        _ => mlir::read_bytecode(bytes),
    };
    let module = module.map_err(|error| error.at("its module"))?;
    let main = &module.entries.first().ok_or_else(|| invalid!("its module has no function named main"))?.body;

    let mut arguments = Vec::new();
    let platforms: Vec<&str> = c.get_or("platforms", Vec::new())?;
    if platforms.len() > 1 {
        let index = c.int(platforms.iter().position(|name| name.eq_ignore_ascii_case("cpu")).unwrap_or(0))?;
        arguments.push(index);
    }
    // Old versions pass each open size as an argument, and name it as `operand.axis`.
    for spec in c.get_or::<Vec<&str>>("dim_args_spec", Vec::new())? {
        let place =
            spec.split_once('.').and_then(|(operand, axis)| Some((operand.parse().ok()?, axis.parse::<usize>().ok()?)));
        let (operand, axis) = place.ok_or_else(|| invalid!("`{spec}` names no size"))?;
        arguments
            .push(c.size(*c.shape(c.input(operand)?).get(axis).ok_or_else(|| invalid!("`{spec}` names no size"))?)?);
    }
    let is_token = |definition: &Definition| matches!(&definition.ty, Some(ty) if ty.element == ElementType::Other("token".into()));
    let mut given = arguments.into_iter().map(Item::Value).chain(c.items.iter().cloned());
    let mut items = Vec::new();
    for argument in &main.arguments {
        let item = if is_token(argument) { Some(Item::Token) } else { given.next() };
        items.push(match (item, argument.ty.as_ref().map(|ty| &ty.element)) {
            (Some(Item::Value(value)), Some(&ElementType::Plain(dtype))) if dtype.is_integer() => {
                Item::Value(c.cast(value, dtype)?)
            }
            (Some(Item::Value(_)), Some(ElementType::Uniform { .. })) => {
                return Err(unsupported!("its module takes quantized arguments"));
            }
            (item, _) => item.ok_or_else(|| invalid!("its module takes more arguments than it has operands"))?,
        });
    }
    let mut results = c.lowering.region(c.builder, &module, main, &items, None)?;
    results.retain(|item| *item != Item::Token);
    Ok(results)
}
