//! A file's tensors and operators as they are stored, whatever they compute.

use super::{builtin, entry, ints, root, tensor};
use crate::tflite::schema::{self, TensorType};
use crate::tflite::{ABSENT, Builtin};
use crate::{Bytes, DType, Result, invalid};

/// One subgraph. Every index in it has been checked.
#[derive(Debug, Clone)]
pub struct Outline {
    pub tensors: Vec<StoredTensor>,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    pub operators: Vec<StoredOperator>,
}

#[derive(Debug, Clone)]
pub struct StoredTensor {
    pub shape: Vec<usize>,
    /// `None` for a resource, a string, or elements of less than a byte.
    pub dtype: Option<DType>,
    pub is_resource: bool,
    pub is_constant: bool,
    /// Whether it keeps its contents from one run to the next, as an LSTM's state does.
    pub is_variable: bool,
    /// How many quantization scales it has.
    pub scales: usize,
}

#[derive(Debug, Clone)]
pub struct StoredOperator {
    pub builtin: Builtin,
    /// A custom operator's name, or that of the variable that a `VAR_HANDLE` stands for.
    pub name: String,
    pub custom_options: Vec<u8>,
    /// `None` for an operand that is left out.
    pub inputs: Vec<Option<usize>>,
    pub outputs: Vec<usize>,
    /// The subgraphs that it runs.
    pub subgraphs: Vec<usize>,
    /// Whether a `BATCH_MATMUL` reads each of its operands transposed.
    pub transposes: [bool; 2],
}

/// The subgraphs of a file, whether or not [`read`](super::read) takes it.
pub fn outline(bytes: &Bytes) -> Result<Vec<Outline>> {
    let root = root(bytes)?;
    let subgraph = |table: schema::SubGraph<'_>| {
        let tensors = table.tensors().into_iter().flatten().map(|own| stored_tensor(root, bytes, own));
        let tensors = tensors.collect::<Result<Vec<_>>>()?;
        let operators = table.operators().into_iter().flatten().map(|own| stored_operator(root, own, tensors.len()));
        Ok(Outline {
            operators: operators.collect::<Result<_>>()?,
            inputs: checked(ints(table.inputs()), tensors.len(), "tensor")?,
            outputs: checked(ints(table.outputs()), tensors.len(), "tensor")?,
            tensors,
        })
    };
    root.subgraphs().iter().flatten().map(subgraph).collect()
}

fn checked(indices: Vec<i32>, count: usize, what: &str) -> Result<Vec<usize>> {
    indices.into_iter().map(|index| checked_index(index, count, what)).collect()
}

fn checked_index(index: i32, count: usize, what: &str) -> Result<usize> {
    usize::try_from(index).ok().filter(|&own| own < count).ok_or_else(|| invalid!("the file has no {what} {index}"))
}

fn stored_tensor(root: schema::Model<'_>, bytes: &Bytes, table: schema::Tensor<'_>) -> Result<StoredTensor> {
    Ok(StoredTensor {
        shape: ints(table.shape()).into_iter().map(|size| size.unsigned_abs() as usize).collect(),
        dtype: table.type_().try_into().ok(),
        is_resource: table.type_() == TensorType::RESOURCE,
        is_constant: table.buffer() != 0 && !tensor::buffer(root, bytes, table.buffer())?.is_empty(),
        is_variable: table.is_variable(),
        scales: table.quantization().and_then(|own| own.scale()).map_or(0, |scales| scales.len()),
    })
}

fn stored_operator(root: schema::Model<'_>, table: schema::Operator<'_>, tensors: usize) -> Result<StoredOperator> {
    let code = entry(root.operator_codes(), table.opcode_index(), "operator code")?;
    let variable = table.builtin_options_as_var_handle_options().and_then(|own| own.shared_name());
    let operand = |index: i32| (index != ABSENT).then(|| checked_index(index, tensors, "tensor")).transpose();
    let product = table.builtin_options_as_batch_mat_mul_options();
    Ok(StoredOperator {
        builtin: builtin(code),
        name: variable.or(code.custom_code()).unwrap_or_default().to_owned(),
        custom_options: table.custom_options().map(|own| own.bytes().to_vec()).unwrap_or_default(),
        inputs: ints(table.inputs()).into_iter().map(operand).collect::<Result<_>>()?,
        outputs: checked(ints(table.outputs()), tensors, "tensor")?,
        subgraphs: checked(called_subgraphs(table), root.subgraphs().map_or(0, |all| all.len()), "subgraph")?,
        transposes: product.map_or([false; 2], |own| [own.adj_x(), own.adj_y()]),
    })
}

fn called_subgraphs(table: schema::Operator<'_>) -> Vec<i32> {
    let of_if = table.builtin_options_as_if_options().map(|own| [own.then_subgraph_index(), own.else_subgraph_index()]);
    let of_while =
        table.builtin_options_as_while_options().map(|own| [own.cond_subgraph_index(), own.body_subgraph_index()]);
    let of_call = table.builtin_options_as_call_once_options().map(|own| own.init_subgraph_index());
    of_if.or(of_while).into_iter().flatten().chain(of_call).collect()
}
