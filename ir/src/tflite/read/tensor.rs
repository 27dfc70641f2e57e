//! A tensor's stated type and its constant data.

use super::{File, entry, ints, sparse};
use crate::shape::check_size;
use crate::tflite::{int4, schema};
use crate::{Bytes, DType, Dim, Quantization, Result, Tensor, Type, invalid, require, unsupported};

const FREE_UNSTORED_BYTES: usize = 256 << 20;
const MOST_GROWTH: usize = 256;

pub(super) fn declared_type(tensor: schema::Tensor<'_>) -> Result<Type> {
    let unread = [
        (tensor.sparsity().is_some() && is_packed(tensor), "sparse tensors of under 8 bits"),
        (tensor.external_buffer() != 0, "weights in other files"),
        (
            tensor.quantization().is_some_and(|table| table.details_type().0 != 0),
            "custom quantization, or blocks outside a dense layer or a lookup",
        ),
    ];
    if let Some((_, what)) = unread.iter().find(|(is_used, _)| *is_used) {
        return Err(unsupported!("xconv does not read {what}"));
    }
    let sizes = ints(tensor.shape());
    let open_sizes = ints(tensor.shape_signature());
    let dim = |(axis, &size): (usize, &i32)| match usize::try_from(size) {
        Ok(size) if open_sizes.len() != sizes.len() || open_sizes[axis] >= 0 => Dim::Fixed(size),
        _ => Dim::open(),
    };
    let dtype = match tensor.type_() {
        schema::TensorType::INT4 | schema::TensorType::INT2 => DType::I8,
        schema::TensorType::UINT4 => DType::U8,
        other => other.try_into()?,
    };
    let mut ty = Type::new(dtype, sizes.iter().enumerate().map(dim).collect());
    check_size(&ty)?;
    ty.quantization = tensor.quantization().and_then(|table| quantization(table, &ty));
    Ok(ty)
}

/// Whether several elements share a byte.
pub(super) fn is_packed(tensor: schema::Tensor<'_>) -> bool {
    [schema::TensorType::INT4, schema::TensorType::UINT4, schema::TensorType::INT2].contains(&tensor.type_())
}

pub(super) fn quantization(table: schema::QuantizationParameters<'_>, ty: &Type) -> Option<Quantization> {
    let scales: Vec<f32> = table.scale()?.iter().collect();
    // Some converters leave a table on every tensor, with no scale or a zero one where it means nothing.
    if !ty.dtype.is_integer() || scales.is_empty() || scales == [0.0] {
        return None;
    }
    let mut zero_points: Vec<i64> = table.zero_point().iter().flatten().collect();
    if let [shared] = zero_points[..] {
        zero_points.resize(scales.len(), shared);
    }
    // Early converters gave a bias the axis of its filter.
    let axis =
        if scales.len() == 1 || ty.rank() == 1 { 0 } else { table.quantized_dimension().cast_unsigned() as usize };
    Some(Quantization { scales, zero_points, axis })
}

impl File<'_> {
    /// Counts a state or a sparse tensor, since a few bytes of the file can describe any number of zeros.
    pub(super) fn allow_unstored(&mut self, dtype: DType, shape: &[usize]) -> Result<()> {
        self.unstored_bytes = self.unstored_bytes.saturating_add(Tensor::allowed_len(dtype, shape)? * dtype.size());
        if self.unstored_bytes > FREE_UNSTORED_BYTES.max(self.bytes.len().saturating_mul(MOST_GROWTH)) {
            return Err(unsupported!("states and sparse tensors are over the limit of {MOST_GROWTH} times the file"));
        }
        Ok(())
    }

    /// The data of a tensor that no operator computes.
    pub(super) fn constant(&mut self, tensor: schema::Tensor<'_>, dtype: DType) -> Result<Tensor> {
        let shape: Result<Vec<usize>, _> = ints(tensor.shape()).into_iter().map(usize::try_from).collect();
        let shape = shape.map_err(|_| invalid!("a constant has a negative size"))?;
        if tensor.type_() == schema::TensorType::INT4 {
            return int4::unpack(&buffer(self.root, self.bytes, tensor.buffer())?, &shape);
        }
        if tensor.type_() == schema::TensorType::INT2 {
            return int4::widen_int2(&buffer(self.root, self.bytes, tensor.buffer())?, &shape);
        }
        if tensor.type_() == schema::TensorType::UINT4 {
            return int4::unpack_unsigned(&buffer(self.root, self.bytes, tensor.buffer())?, &shape);
        }
        if let Some(sparsity) = tensor.sparsity() {
            self.allow_unstored(dtype, &shape)?;
            return sparse::densified(sparsity, dtype, &shape, &buffer(self.root, self.bytes, tensor.buffer())?);
        }
        let key = (tensor.buffer(), dtype);
        if let Some(known) = self.data.get(&key) {
            return known.reshaped(&shape);
        }
        let data = buffer(self.root, self.bytes, tensor.buffer())?;
        require!(!data.is_empty() || shape.contains(&0), "it has no data, and no earlier operator computes it");
        let constant = Tensor::from_bytes(dtype, &shape, data)?;
        self.data.insert(key, constant.clone());
        Ok(constant)
    }
}

pub(super) fn buffer(root: schema::Model<'_>, bytes: &Bytes, index: u32) -> Result<Bytes> {
    let buffer = entry(root.buffers(), index, "buffer")?;
    let (offset, size) = match buffer.data().map(|data| data.bytes()) {
        Some(data) if !data.is_empty() => (data.as_ptr().addr() - bytes.as_ptr().addr(), data.len()),
        // An offset of 1 is a placeholder that converters leave on empty buffers.
        _ if buffer.offset() <= 1 => (0, 0),
        _ => [buffer.offset(), buffer.size()].map(|number| usize::try_from(number).unwrap_or(usize::MAX)).into(),
    };
    bytes.window(offset, size).ok_or_else(|| invalid!("buffer {index} reaches past the end of the file"))
}
