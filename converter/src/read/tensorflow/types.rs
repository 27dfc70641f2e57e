//! Element types, shapes, tensors and attributes, from protobuf to the source graph.

use prost::bytes::Bytes;
use xconv_ir::half::{bf16, f16};
use xconv_ir::{Bool, Complex, DType, Element, Result, Tensor, invalid, require, with_element};

use super::proto::attr_value::Value;
use super::proto::{AttrList, AttrValue, DataType, TensorProto, TensorShapeProto};
use crate::read::source::{Attribute, ElementType, Elements};

const PLAIN: [(DataType, DType); 14] = [
    (DataType::DtFloat, DType::F32),
    (DataType::DtDouble, DType::F64),
    (DataType::DtHalf, DType::F16),
    (DataType::DtBfloat16, DType::BF16),
    (DataType::DtComplex64, DType::C64),
    (DataType::DtBool, DType::Bool),
    (DataType::DtInt8, DType::I8),
    (DataType::DtInt16, DType::I16),
    (DataType::DtInt32, DType::I32),
    (DataType::DtInt64, DType::I64),
    (DataType::DtUint8, DType::U8),
    (DataType::DtUint16, DType::U16),
    (DataType::DtUint32, DType::U32),
    (DataType::DtUint64, DType::U64),
];

const QUANTIZED: [(DataType, DType); 5] = [
    (DataType::DtQint8, DType::I8),
    (DataType::DtQint16, DType::I16),
    (DataType::DtQint32, DType::I32),
    (DataType::DtQuint8, DType::U8),
    (DataType::DtQuint16, DType::U16),
];

/// A reference type's number is that of the type that it refers to, plus this.
const REFERENCE: i32 = 100;

/// The most that a constant may grow by repeating its last value, so that a small file cannot fill the memory.
const MAX_REPEATED_BYTES: usize = 1 << 28;

pub(super) fn element_type(number: i32) -> ElementType {
    let Ok(data_type) = DataType::try_from(if number > REFERENCE { number - REFERENCE } else { number }) else {
        return ElementType::Other(format!("type number {number}"));
    };
    let find = |table: &[(DataType, DType)]| table.iter().find(|row| row.0 == data_type).map(|row| row.1);
    let name = || ElementType::Other(data_type.as_str_name().trim_start_matches("DT_").to_lowercase());
    find(&PLAIN).map(ElementType::Plain).or(find(&QUANTIZED).map(ElementType::QuantizedStorage)).unwrap_or_else(name)
}

/// TensorFlow's name for a type, if it has one.
pub(crate) fn data_type(element: &ElementType) -> Option<DataType> {
    (1..REFERENCE).find(|&number| element_type(number) == *element).and_then(|number| number.try_into().ok())
}

/// The type that stores the elements, if they are numbers that a [`Tensor`] can hold.
pub(super) fn storage(number: i32) -> Option<DType> {
    match element_type(number) {
        ElementType::Plain(dtype) | ElementType::QuantizedStorage(dtype) => Some(dtype),
        _ => None,
    }
}

pub(super) fn shape(proto: &TensorShapeProto) -> Option<Vec<Option<usize>>> {
    (!proto.unknown_rank).then(|| proto.dim.iter().map(|dim| usize::try_from(dim.size).ok()).collect())
}

pub(super) fn fixed_shape(proto: Option<&TensorShapeProto>) -> Result<Vec<usize>> {
    let sizes = proto.map_or(Some(Vec::new()), shape).and_then(|sizes| sizes.into_iter().collect());
    sizes.ok_or_else(|| invalid!("a stored tensor's shape is not fully known"))
}

pub(super) fn attribute(proto: &AttrValue) -> Result<Attribute> {
    Ok(match &proto.value {
        None => Attribute::List(Vec::new()),
        Some(Value::List(items)) => Attribute::List(list(items)?),
        Some(Value::S(bytes)) => string(bytes),
        Some(Value::I(value)) => Attribute::Int(*value),
        Some(Value::F(value)) => Attribute::Float(f64::from(*value)),
        Some(Value::B(value)) => Attribute::Bool(*value),
        Some(Value::Type(number)) => Attribute::Element(element_type(*number)),
        Some(Value::Shape(proto)) => Attribute::Shape(shape(proto)),
        Some(Value::Tensor(proto)) => tensor(proto)?,
        Some(Value::Placeholder(name)) => Attribute::Opaque(format!("the function parameter ${name}")),
        Some(Value::Func(function)) => Attribute::Function(function.name.clone()),
    })
}

fn list(proto: &AttrList) -> Result<Vec<Attribute>> {
    let mut items = proto.tensor.iter().map(tensor).collect::<Result<Vec<_>>>()?;
    items.extend(proto.s.iter().map(string));
    items.extend(proto.i.iter().copied().map(Attribute::Int));
    items.extend(proto.f.iter().map(|&value| Attribute::Float(value.into())));
    items.extend(proto.b.iter().copied().map(Attribute::Bool));
    items.extend(proto.r#type.iter().map(|&number| Attribute::Element(element_type(number))));
    items.extend(proto.shape.iter().map(shape).map(Attribute::Shape));
    items.extend(proto.func.iter().map(|function| Attribute::Function(function.name.clone())));
    Ok(items)
}

fn string(bytes: &Bytes) -> Attribute {
    match str::from_utf8(bytes) {
        Ok(text) => Attribute::Text(text.to_owned()),
        Err(_) => Attribute::Binary(xconv_ir::Bytes::new(bytes.clone())),
    }
}

/// A tensor of strings becomes the list of those that are stored.
fn tensor(proto: &TensorProto) -> Result<Attribute> {
    if proto.dtype() == DataType::DtString {
        return Ok(Attribute::List(proto.string_val.iter().map(string).collect()));
    }
    let Some(dtype) = storage(proto.dtype) else {
        return Ok(Attribute::Opaque(format!("a {} tensor", element_type(proto.dtype))));
    };
    let shape = fixed_shape(proto.tensor_shape.as_ref())?;
    let data = if proto.tensor_content.is_empty() {
        let listed = listed_values(proto, dtype);
        with_element!(dtype, T => repeat_last::<T>(listed.values()?, &shape)?)
    } else {
        Tensor::from_bytes(dtype, &shape, xconv_ir::Bytes::new(proto.tensor_content.clone()))?
    };
    Ok(Attribute::Elements(Elements { shape, data }))
}

fn listed_values(proto: &TensorProto, dtype: DType) -> Tensor {
    let half_bits = proto.half_val.iter().map(|&bits| bits as u16);
    match dtype {
        DType::F32 => Tensor::vector(proto.float_val.clone()),
        DType::F64 => Tensor::vector(proto.double_val.clone()),
        DType::F16 => Tensor::vector(half_bits.map(f16::from_bits).collect()),
        DType::BF16 => Tensor::vector(half_bits.map(bf16::from_bits).collect()),
        DType::C64 => {
            Tensor::vector(proto.scomplex_val.as_chunks().0.iter().map(|&[re, im]| Complex { re, im }).collect())
        }
        DType::Bool => Tensor::vector(proto.bool_val.iter().copied().map(Bool::from).collect()),
        DType::I64 => Tensor::vector(proto.int64_val.clone()),
        DType::U32 => Tensor::vector(proto.uint32_val.clone()),
        DType::U64 => Tensor::vector(proto.uint64_val.clone()),
        DType::I8 | DType::I16 | DType::I32 | DType::U8 | DType::U16 => {
            Tensor::vector(proto.int_val.clone()).cast(dtype)
        }
    }
}

/// TensorFlow leaves off the values that repeat the last one, and all of them if they are zero.
fn repeat_last<T: Element>(listed: &[T], shape: &[usize]) -> Result<Tensor> {
    let count = Tensor::allowed_len(T::DTYPE, shape)?;
    require!(listed.len() <= count.max(1), "{} values are too many for the shape {shape:?}", listed.len());
    let last = listed.last().copied().unwrap_or_default();
    if listed.len() <= 1 && count > 1 {
        return Ok(Tensor::scalar(last));
    }
    let repeated = count.saturating_sub(listed.len()) * size_of::<T>();
    require!(repeated <= MAX_REPEATED_BYTES, "the last value repeats for more than the limit of 256 MiB");
    let mut values = listed.to_vec();
    values.resize(count, last);
    Ok(Tensor::new(shape, values))
}
