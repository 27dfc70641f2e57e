//! TensorList operators, and TensorFlow 1's TensorArray.
//!
//! A TensorArray is a handle and a "flow", a number that each write passes on to order the next use. Here the flow is
//! the list itself, and the handle means nothing.

use std::rc::Rc;

use xconv_ir::op::Reduction;
use xconv_ir::{DType, Dim, Result, ValueId, invalid, require, unsupported};

use crate::lower::builder::Span;
use crate::lower::walk::{Call, Hint, Item, List, Row, Rule, hint_of};
use crate::read::source::Attribute;

pub(super) const ROWS: &[Row] = &[
    ("TensorListReserve", Rule::Handles(|c| one(new_list(c, 0, c.input(1)?)?))),
    ("EmptyTensorList", Rule::Handles(|c| one(new_list(c, 0, c.int(0)?)?))),
    ("TensorListFromTensor", Rule::Handles(|c| one(List::of_rows(c, untyped(c).input(0)?)?))),
    ("TensorListGetItem", Rule::One(|c| hinted(c, 2)?.get(c, c.input(1)?))),
    ("TensorListSetItem", Rule::Handles(set_item)),
    ("TensorListPushBack", Rule::Handles(|c| one(list(c, 0)?.push(c, c.input(1)?)?))),
    ("TensorListPopBack", Rule::Handles(pop_back)),
    ("TensorListStack", Rule::One(stack)),
    ("TensorListGather", Rule::One(|c| hinted(c, 2)?.gather(c, c.input(1)?))),
    ("TensorListScatter TensorListScatterV2", Rule::Handles(scatter)),
    ("TensorListScatterIntoExistingList", Rule::Handles(scatter_into)),
    ("TensorListConcat TensorListConcatV2", Rule::Many(|c| concatenate(c, 0))),
    ("TensorListSplit", Rule::Handles(|c| one(split(c, &new_list(c, 1, c.int(0)?)?, c.input(0)?)?))),
    ("TensorListResize", Rule::Handles(|c| one(list(c, 0)?.resized(c, c.input(1)?)?))),
    ("TensorListLength", Rule::One(|c| c.size(list(c, 0)?.length(c)?))),
    ("TensorListElementShape", Rule::One(element_shape)),
    ("TensorArrayV3", Rule::Handles(new_array)),
    ("TensorArrayReadV3", Rule::One(|c| list(c, 2)?.get(c, c.input(1)?))),
    ("TensorArrayWriteV3", Rule::Handles(|c| one(list(c, 3)?.set(c, c.input(1)?, c.input(2)?)?))),
    ("TensorArrayGatherV3", Rule::One(|c| list(c, 2)?.hinted(stated_shape(c)?).gather(c, c.input(1)?))),
    ("TensorArrayScatterV3", Rule::Handles(|c| one(list(c, 3)?.scatter(c, c.input(1)?, c.input(2)?)?))),
    ("TensorArrayConcatV3", Rule::Many(|c| concatenate(c, 1))),
    ("TensorArraySplitV3", Rule::Handles(|c| one(split(c, list(c, 3)?, c.input(1)?)?))),
    ("TensorArraySizeV3", Rule::One(|c| c.size(list(c, 1)?.length(c)?))),
    ("TensorArrayCloseV3", Rule::Handles(|_| Ok(Vec::new()))),
];

fn one(list: List) -> Result<Vec<Item>> {
    Ok(vec![Item::List(Rc::new(list))])
}

/// Dismisses the attributes that repeat the types of the operands and the elements.
fn untyped<'c, 'a>(c: &'c Call<'a>) -> &'c Call<'a> {
    c.ignore(&["dtype", "element_dtype", "shape_type"]);
    c
}

fn list<'a>(c: &Call<'a>, operand: usize) -> Result<&'a List> {
    match untyped(c).items.get(operand) {
        Some(Item::List(list)) => Ok(list),
        _ => Err(unsupported!("operand {operand} is not a list that the graph itself makes")),
    }
}

/// The first operand, with the element shape that another operand states.
fn hinted(c: &Call<'_>, shape_operand: usize) -> Result<List> {
    Ok(list(c, 0)?.hinted(hint_of(c, c.input(shape_operand)?)))
}

fn new_list(c: &Call<'_>, shape_operand: usize, length: ValueId) -> Result<List> {
    let dtype = c.lowering.computed_type(untyped(c).get("element_dtype")?)?;
    List::blank(c, dtype, hint_of(c, c.input(shape_operand)?), length)
}

fn growing(list: &List) -> List {
    let mut list = list.clone();
    list.grows = true;
    list
}

/// Only the one operator that asks for it makes a TensorList grow.
fn settled(mut list: List) -> Result<Vec<Item>> {
    list.grows = false;
    one(list)
}

fn set_item(c: &Call<'_>) -> Result<Vec<Item>> {
    let mut list = list(c, 0)?.clone();
    list.grows = c.flag("resize_if_index_out_of_bounds")?;
    settled(list.set(c, c.input(1)?, c.input(2)?)?)
}

fn pop_back(c: &Call<'_>) -> Result<Vec<Item>> {
    let (rest, last) = hinted(c, 1)?.pop(c)?;
    Ok(vec![Item::List(Rc::new(rest)), Item::Value(last)])
}

fn stack(c: &Call<'_>) -> Result<ValueId> {
    let stacked = hinted(c, 1)?.stacked(c, None)?;
    let Ok(count) = usize::try_from(c.get_or::<i64>("num_elements", -1)?) else { return Ok(stacked) };
    c.reshape(stacked, &[&[Dim::Fixed(count)], &c.shape(stacked)[1..]].concat())
}

fn scatter(c: &Call<'_>) -> Result<Vec<Item>> {
    let (rows, indices) = (c.input(0)?, c.input(1)?);
    let empty = growing(&new_list(c, 2, c.int(0)?)?);
    let asked = if c.items.len() > 3 { c.input(3)? } else { c.int(-1)? };
    if c.splat(asked) == Some(-1.0)
        && let Ok(list) = empty.scatter(c, indices, rows)
    {
        return settled(list);
    }
    let length = c.maximum(asked, c.add(c.reduce(Reduction::Max, indices, &[0], false)?, 1.0)?)?;
    one(new_list(c, 2, length)?.scatter(c, indices, rows)?)
}

fn scatter_into(c: &Call<'_>) -> Result<Vec<Item>> {
    let (list, rows, indices) = (list(c, 0)?, c.input(1)?, c.input(2)?);
    // Indices that are known only in a run are taken to be within the list, and fail that run if they are not.
    settled(growing(list).scatter(c, indices, rows).or_else(|_| list.scatter(c, indices, rows))?)
}

fn concatenate(c: &Call<'_>, operand: usize) -> Result<Vec<ValueId>> {
    c.ignore(&["element_shape", "element_shape_except0"]);
    list(c, operand)?.concatenated(c).map(Vec::from)
}

/// Fills `list` with runs of the rows of `x`, whose lengths are the third operand.
fn split(c: &Call<'_>, list: &List, x: ValueId) -> Result<List> {
    let (mut filled, mut start) = (growing(list), 0i64);
    for (index, length) in c.known_ints(c.input(2)?, "lengths")?.into_iter().enumerate() {
        require!(length >= 0, "a length is negative");
        let span = Span { start: Some(start), end: Some(start.saturating_add(length)), step: 1 };
        filled = filled.set(c, c.int(index)?, c.slice_axis(x, 0, span)?)?;
        start = start.saturating_add(length);
    }
    filled.grows = list.grows;
    Ok(filled)
}

fn element_shape(c: &Call<'_>) -> Result<ValueId> {
    let shape = c.sizes(&list(c, 0)?.unwritten_shape(c, None)?)?;
    c.cast(shape, c.type_or("shape_type", DType::I32)?)
}

fn stated_shape(c: &Call<'_>) -> Result<Hint> {
    match c.optional::<&Attribute>("element_shape")? {
        None | Some(Attribute::Shape(None)) => Ok(None),
        Some(Attribute::Shape(Some(sizes))) => Ok(Some(sizes.iter().map(|size| size.map(Dim::Fixed)).collect())),
        Some(_) => Err(invalid!("its element_shape is not a shape")),
    }
}

fn new_array(c: &Call<'_>) -> Result<Vec<Item>> {
    c.ignore(&["clear_after_read", "identical_element_shapes", "tensor_array_name"]);
    let mut list = List::blank(c, c.lowering.computed_type(c.get("dtype")?)?, stated_shape(c)?, c.input(0)?)?;
    list.grows = c.flag("dynamic_size")?;
    Ok(vec![Item::Token, Item::List(Rc::new(list))])
}
