//! The operators that read and assign variables.

use xconv_ir::{DType, Op, Result, ValueId, invalid, require, unsupported};

use crate::lower::walk::{Call, Item, Row, Rule};

pub(super) const HANDLES: &[Row] = &[("variable", Rule::Items(handle))];

pub(super) const ROWS: &[Row] = &[
    ("ReadVariableOp", Rule::One(read)),
    ("VariableShape", Rule::One(|c| c.as_operator("tf.Shape", c.items))),
    ("VarIsInitializedOp IsVariableInitialized", Rule::One(is_initialized)),
    ("ResourceGather", Rule::One(gather)),
    ("ResourceGatherNd", Rule::One(|c| c.as_operator("tf.GatherNd", untyped(c)))),
    ("Assign AssignVariableOp", Rule::Items(|c| assign(c, |c| c.input(1)))),
    ("AssignAdd AssignAddVariableOp", Rule::Items(|c| assign(c, |c| c.add(c.input(0)?, c.input(1)?)))),
    ("AssignSub AssignSubVariableOp", Rule::Items(|c| assign(c, |c| c.sub(c.input(0)?, c.input(1)?)))),
    (
        "StridedSliceAssign ResourceStridedSliceAssign",
        Rule::Items(|c| assign(c, |c| c.as_operator("tf.TensorStridedSliceUpdate", c.items))),
    ),
    (
        "ScatterUpdate ScatterAdd ScatterSub ScatterNdUpdate ScatterNdAdd ScatterNdSub ResourceScatterUpdate \
         ResourceScatterAdd ResourceScatterSub ResourceScatterNdUpdate ResourceScatterNdAdd ResourceScatterNdSub",
        Rule::Items(|c| assign(c, scatter)),
    ),
];

fn handle(c: &Call<'_>) -> Result<Vec<Item>> {
    c.ignore(&["allowed_devices", "container", "debug_name", "dtype", "shape", "shared_name"]);
    c.ignore(&["key_dtype", "use_node_name_sharing", "value_dtype"]);
    Ok(vec![Item::Variable(c.get::<&str>("name")?.into())])
}

/// The operands, once the attribute that repeats the variable's type is dismissed.
fn untyped<'a>(c: &Call<'a>) -> &'a [Item] {
    c.ignore(&["dtype"]);
    c.items
}

fn read(c: &Call<'_>) -> Result<ValueId> {
    untyped(c);
    c.input(0)
}

fn is_initialized(c: &Call<'_>) -> Result<ValueId> {
    read(c).map(|_| c.scalar(DType::Bool, 1.0))
}

fn gather(c: &Call<'_>) -> Result<ValueId> {
    c.ignore(&["validate_indices"]);
    let [variable, indices] = untyped(c) else { return Err(invalid!("it needs two operands")) };
    let batch_dims: i64 = c.get_or("batch_dims", 0)?;
    let axis = if batch_dims < 0 { batch_dims + c.rank(c.value(indices)?) as i64 } else { batch_dims };
    c.as_operator("tf.GatherV2", &[variable.clone(), indices.clone(), Item::Value(c.int(axis)?)])
}

fn scatter(c: &Call<'_>) -> Result<ValueId> {
    let [x, mut indices, mut updates] = c.operands()?;
    let kind = c.name().trim_start_matches("Resource").trim_start_matches("Scatter");
    if !kind.starts_with("Nd") {
        // Each index names a row, and a scalar update stands for all of them.
        updates = c.broadcast_to(updates, &[&c.shape(indices), c.shape(x).get(1..).unwrap_or_default()].concat())?;
        indices = c.expand_dims(indices, &[c.rank(indices)])?;
    }
    let operator = format!("tf.TensorScatter{}", kind.trim_start_matches("Nd"));
    c.as_operator(&operator, &[x, indices, updates].map(Item::Value))
}

/// Gives the first operand the value that `compute` makes.
pub(in crate::lower) fn assign(c: &Call<'_>, compute: fn(&Call<'_>) -> Result<ValueId>) -> Result<Vec<Item>> {
    assign_all(c, 1, &|c| Ok(vec![compute(c)?]))
}

/// The same for the first `count` operands. If `compute` fails, only a needed read of one of them is an obstacle.
pub(super) fn assign_all(
    c: &Call<'_>,
    count: usize,
    compute: &dyn Fn(&Call<'_>) -> Result<Vec<ValueId>>,
) -> Result<Vec<Item>> {
    c.ignore(&["dtype", "use_locking", "validate_shape"]);
    let name = |position: usize| if let Some(Item::Variable(name)) = c.items.get(position) { Some(name) } else { None };
    let Some(names) = (0..count).map(name).collect::<Option<Vec<_>>>() else {
        let blockage = c.block(&unsupported!("the variable that it assigns is not known ahead of a run"));
        c.lowering.ledger.insist(blockage);
        return Ok(vec![Item::Blocked(blockage)]);
    };
    let write_all = |values: Vec<ValueId>| names.iter().zip(values).try_for_each(|(name, value)| write(c, name, value));
    let fault = match c.blocked_operands() {
        Some(blockage) => Some(blockage),
        None => compute(c).and_then(write_all).err().map(|error| c.block(&error)),
    };
    if fault.is_some() {
        c.ignore_all();
    }
    names.into_iter().for_each(|name| c.lowering.variables.note_write(name, fault));
    Ok(vec![c.items[0].clone()])
}

fn write(c: &Call<'_>, name: &str, value: ValueId) -> Result<()> {
    let (held, given) = (c.lowering.stored_variable(name)?.ty(), c.ty(value));
    require!(held.may_equal(&given), "it gives a {held} variable a {given} value, and TFLite's keep their shape");
    // TFLite would read back only a part of a larger value. Reshaping makes that an error.
    let value = c.reshape(value, &held.shape)?;
    c.node(Op::AssignVariable { name: name.to_owned() }, &[value], Vec::new()).map(drop)
}
