//! Appends TensorFlow operators to one function.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use xconv_ir::{DType, Dim, Location, Result, Tensor};

use crate::read::source::{Attribute, Definition, ElementType, Elements, Id, Node, Region, Type};

pub(super) type Sizes = Vec<Option<usize>>;
pub(super) type Named<'a> = &'a [(&'a str, Attribute)];

/// Equal constants of up to this many bytes share one node.
const SHARED_BYTES: usize = 64;

pub(super) fn tensor_type(dtype: DType, shape: Sizes) -> Type {
    Type { element: ElementType::Plain(dtype), shape: Some(shape) }
}

/// The type of a core value's stored elements.
pub(super) fn stored_type(ty: &xconv_ir::Type) -> Type {
    tensor_type(ty.dtype, ty.shape.iter().copied().map(Dim::fixed).collect())
}

pub(in crate::write) fn resource_type() -> Type {
    Type { element: ElementType::Other("resource".to_owned()), shape: Some(Vec::new()) }
}

pub(super) fn int(value: usize) -> Attribute {
    Attribute::Int(value as i64)
}

pub(super) fn text(value: &str) -> Attribute {
    Attribute::Text(value.to_owned())
}

/// It is shared, not borrowed mutably, so that calls can nest as the formula does.
#[derive(Default)]
pub(super) struct Body(RefCell<State>);

#[derive(Default)]
struct State {
    region: Region,
    types: Vec<Type>,
    constants: BTreeMap<Id, Tensor>,
    shared: BTreeMap<(String, Vec<usize>, Vec<u8>), Id>,
    location: Location,
}

impl State {
    fn define(&mut self, ty: Type) -> Definition {
        self.types.push(ty.clone());
        Definition { id: self.types.len() - 1, ty: Some(ty) }
    }
}

impl Body {
    /// Sets the location of the nodes that follow.
    pub fn locate(&self, location: &Location) {
        self.0.borrow_mut().location = location.clone();
    }

    pub fn argument(&self, ty: Type) -> Id {
        let mut state = self.0.borrow_mut();
        let argument = state.define(ty);
        state.region.arguments.push(argument);
        state.types.len() - 1
    }

    /// `op` is a name in the `tf` dialect, unless it has a dialect of its own.
    pub fn many(&self, op: &str, operands: &[Id], attributes: Named<'_>, types: Vec<Type>) -> Vec<Id> {
        let mut state = self.0.borrow_mut();
        let results: Vec<Definition> = types.into_iter().map(|ty| state.define(ty)).collect();
        let ids = results.iter().map(|result| result.id).collect();
        let op = if op.contains('.') { op.to_owned() } else { format!("tf.{op}") };
        let attributes = attributes.iter().map(|(name, value)| ((*name).to_owned(), value.clone())).collect();
        let node =
            Node { operands: operands.to_vec(), results, attributes, ..Node::named(&op, state.location.clone()) };
        state.region.nodes.push(node);
        ids
    }

    pub fn one(&self, op: &str, operands: &[Id], attributes: Named<'_>, ty: Type) -> Id {
        self.many(op, operands, attributes, vec![ty])[0]
    }

    /// An operator whose result has the type of its first operand.
    pub fn alike(&self, op: &str, operands: &[Id]) -> Id {
        self.one(op, operands, &[], self.ty(operands[0]))
    }

    /// An operator whose result has the elements of its first operand, in another shape.
    pub fn shaped(&self, op: &str, operands: &[Id], shape: Sizes) -> Id {
        self.one(op, operands, &[], Type { shape: Some(shape), ..self.ty(operands[0]) })
    }

    /// An operator of `x` and a number.
    pub fn with_number(&self, op: &str, x: Id, value: f64) -> Id {
        self.alike(op, &[x, self.number(self.dtype(x), value)])
    }

    pub fn clamp(&self, x: Id, low: f64, high: f64) -> Id {
        self.with_number("Minimum", self.with_number("Maximum", x, low), high)
    }

    pub fn ty(&self, id: Id) -> Type {
        self.0.borrow().types[id].clone()
    }

    /// # Panics
    /// For a variable's handle, which no operator of the core graph takes.
    pub fn dtype(&self, id: Id) -> DType {
        match self.ty(id).element {
            ElementType::Plain(dtype) | ElementType::QuantizedStorage(dtype) => dtype,
            other => unreachable!("a {other} is used as a tensor"),
        }
    }

    pub fn shape(&self, id: Id) -> Sizes {
        self.ty(id).shape.unwrap_or_default()
    }

    /// The data of a constant.
    pub fn tensor(&self, id: Id) -> Option<Tensor> {
        self.0.borrow().constants.get(&id).cloned()
    }

    pub fn is_zero(&self, id: Id) -> bool {
        self.tensor(id).is_some_and(|tensor| tensor.bytes().iter().all(|&byte| byte == 0))
    }

    pub fn constant(&self, tensor: Tensor) -> Id {
        self.constant_of(ElementType::Plain(tensor.dtype()), tensor)
    }

    fn constant_of(&self, element: ElementType, tensor: Tensor) -> Id {
        let shape = tensor.shape().to_vec();
        let is_small = tensor.bytes().len() <= SHARED_BYTES;
        let key = is_small.then(|| (element.to_string(), shape.clone(), tensor.bytes().to_vec()));
        if let Some(&id) = key.as_ref().and_then(|key| self.0.borrow().shared.get(key).copied()).as_ref() {
            return id;
        }
        let ty = Type { element, ..stored_type(&tensor.ty()) };
        let id =
            self.one("Const", &[], &[("value", Attribute::Elements(Elements { shape, data: tensor.clone() }))], ty);
        let mut state = self.0.borrow_mut();
        state.constants.insert(id, tensor);
        state.shared.extend(key.map(|key| (key, id)));
        id
    }

    pub fn number(&self, dtype: DType, value: f64) -> Id {
        self.constant(Tensor::scalar(value).cast(dtype))
    }

    pub fn index(&self, value: usize) -> Id {
        self.constant(Tensor::scalar(value as i32))
    }

    pub fn indices(&self, values: &[usize]) -> Id {
        self.constant(Tensor::vector(values.iter().map(|&value| value as i32).collect()))
    }

    pub fn cast(&self, x: Id, to: DType) -> Id {
        if self.dtype(x) == to { x } else { self.one("Cast", &[x], &[], tensor_type(to, self.shape(x))) }
    }

    /// The same bits under another name of their type, such as `qint8` for `int8`.
    pub fn viewed(&self, x: Id, element: ElementType) -> Id {
        match self.tensor(x) {
            _ if self.ty(x).element == element => x,
            Some(tensor) => self.constant_of(element, tensor),
            None => self.one("Bitcast", &[x], &[], Type { element, ..self.ty(x) }),
        }
    }

    /// At most one size is open.
    pub fn reshape(&self, x: Id, shape: Sizes) -> Result<Id> {
        if self.shape(x) == shape {
            return Ok(x);
        }
        if let (Some(tensor), Some(fixed)) = (self.tensor(x), shape.iter().copied().collect::<Option<Vec<_>>>()) {
            return Ok(self.constant(tensor.reshaped(&fixed)?));
        }
        let sizes = Tensor::vector(shape.iter().map(|size| size.map_or(-1, |size| size as i32)).collect());
        Ok(self.shaped("Reshape", &[x, self.constant(sizes)], shape))
    }

    /// TFLite takes any tensor of one element where TensorFlow wants a scalar.
    pub fn scalar(&self, x: Id) -> Result<Id> {
        self.reshape(x, Vec::new())
    }

    pub fn transpose(&self, x: Id, permutation: &[usize]) -> Result<Id> {
        let Some(tensor) = self.tensor(x) else {
            let shape = self.shape(x);
            let moved = permutation.iter().map(|&axis| shape[axis]).collect();
            return Ok(self.shaped("Transpose", &[x, self.indices(permutation)], moved));
        };
        let op = xconv_ir::Op::Transpose { permutation: permutation.to_vec() };
        let operand = xconv_ir::shape::Operand { ty: &tensor.ty(), constant: Some(&tensor), partial: None };
        Ok(self.constant(xconv_runtime::reference::evaluate(&op, &[operand], &[])?.remove(0)))
    }

    /// The function, without the constants that folding left unused.
    pub fn finish(self, results: Vec<Id>) -> Region {
        let mut region = Region { results, ..self.0.into_inner().region };
        let operands = region.nodes.iter().flat_map(|node| &node.operands);
        let used: BTreeSet<Id> = operands.chain(&region.results).copied().collect();
        region.nodes.retain(|node| node.op != "tf.Const" || used.contains(&node.results[0].id));
        region
    }
}
