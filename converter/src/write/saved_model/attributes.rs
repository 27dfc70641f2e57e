//! Types, shapes, tensors and attributes, from the source graph to protobuf.

use prost::bytes::Bytes;
use xconv_ir::{Result, Tensor, unsupported};

use crate::read::source::{Attribute, ElementType, Elements};
use crate::read::tensorflow::data_type;
use crate::read::tensorflow::proto::attr_value::Value;
use crate::read::tensorflow::proto::{
    AttrList, AttrValue, Dimension, Mapped, NameAttrList, TensorProto, TensorShapeProto,
};

pub(super) fn type_number(element: &ElementType) -> Result<i32> {
    data_type(element).map(i32::from).ok_or_else(|| unsupported!("TensorFlow has no type {element}"))
}

pub(super) fn shape(sizes: Option<&[Option<usize>]>) -> TensorShapeProto {
    let dimension = |size: &Option<usize>| Dimension { size: size.map_or(-1, |size| size as i64), name: String::new() };
    TensorShapeProto { dim: sizes.unwrap_or_default().iter().map(dimension).collect(), unknown_rank: sizes.is_none() }
}

/// `element` may be the quantized name of the data's type.
pub(super) fn tensor(Elements { shape: sizes, data }: &Elements, element: &ElementType) -> Result<AttrValue> {
    let content = if data.shape() == sizes {
        Bytes::from_owner(Mapped(data.bytes().clone()))
    } else {
        data.bytes().repeat(Tensor::allowed_len(data.dtype(), sizes)?).into()
    };
    let sizes: Vec<Option<usize>> = sizes.iter().copied().map(Some).collect();
    let tensor = TensorProto {
        dtype: type_number(element)?,
        tensor_shape: Some(shape(Some(&sizes))),
        tensor_content: content,
        ..TensorProto::default()
    };
    Ok(AttrValue { value: Some(Value::Tensor(tensor.into())) })
}

pub(super) fn attribute(attribute: &Attribute) -> Result<AttrValue> {
    let value = match attribute {
        Attribute::Bool(value) => Value::B(*value),
        Attribute::Int(value) => Value::I(*value),
        Attribute::Float(value) => Value::F(*value as f32),
        Attribute::Text(text) => Value::S(text.clone().into()),
        Attribute::Binary(bytes) => Value::S(bytes.to_vec().into()),
        Attribute::Element(element) => Value::Type(type_number(element)?),
        Attribute::Shape(sizes) => Value::Shape(shape(sizes.as_deref())),
        Attribute::Elements(elements) => return tensor(elements, &ElementType::Plain(elements.data.dtype())),
        Attribute::Function(name) => Value::Func(NameAttrList { name: name.clone(), ..NameAttrList::default() }),
        Attribute::List(items) => Value::List(list(items)?.into()),
        Attribute::Opaque(description) => return Err(unsupported!("a GraphDef cannot hold {description}")),
        Attribute::Type(_) | Attribute::Dictionary(_) => {
            return Err(unsupported!("a GraphDef cannot hold a tensor type or a dictionary"));
        }
    };
    Ok(AttrValue { value: Some(value) })
}

fn list(items: &[Attribute]) -> Result<AttrList> {
    let mut list = AttrList::default();
    for item in items {
        match attribute(item)?.value {
            Some(Value::B(value)) => list.b.push(value),
            Some(Value::I(value)) => list.i.push(value),
            Some(Value::F(value)) => list.f.push(value),
            Some(Value::S(value)) => list.s.push(value),
            Some(Value::Type(value)) => list.r#type.push(value),
            Some(Value::Shape(value)) => list.shape.push(value),
            Some(Value::Tensor(value)) => list.tensor.push(*value),
            Some(Value::Func(value)) => list.func.push(value),
            _ => return Err(unsupported!("a GraphDef cannot hold a list of lists")),
        }
    }
    Ok(list)
}
