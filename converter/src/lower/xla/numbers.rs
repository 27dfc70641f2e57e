//! The dimension numbers that TensorFlow stores as serialized messages, as the attributes of an HLO node.

use prost::Message;
use xconv_ir::{Result, invalid, require};

use crate::lower::walk::Call;
use crate::read::source::{Attribute, Attributes};

/// Each field of such a message is an integer or a list of them, and a list reads either.
#[derive(Message)]
struct Fields {
    #[prost(int64, repeated, tag = 1)]
    field_1: Vec<i64>,
    #[prost(int64, repeated, tag = 2)]
    field_2: Vec<i64>,
    #[prost(int64, repeated, tag = 3)]
    field_3: Vec<i64>,
    #[prost(int64, repeated, tag = 4)]
    field_4: Vec<i64>,
    #[prost(int64, repeated, tag = 5)]
    field_5: Vec<i64>,
    #[prost(int64, repeated, tag = 6)]
    field_6: Vec<i64>,
    #[prost(int64, repeated, tag = 7)]
    field_7: Vec<i64>,
    #[prost(int64, repeated, tag = 8)]
    field_8: Vec<i64>,
    #[prost(int64, repeated, tag = 9)]
    field_9: Vec<i64>,
    #[prost(int64, repeated, tag = 10)]
    field_10: Vec<i64>,
    #[prost(int64, repeated, tag = 11)]
    field_11: Vec<i64>,
    #[prost(int64, repeated, tag = 12)]
    field_12: Vec<i64>,
}

/// The names of a message's fields in the order of their numbers, with `-` for a number that has none.
pub(in crate::lower) struct Schema(pub &'static str);

pub(super) const DOT: Schema =
    Schema("lhs_contracting_dimensions rhs_contracting_dimensions lhs_batching_dimensions rhs_batching_dimensions");
pub(super) const CONVOLUTION: Schema = Schema(
    "- - kernel_input_feature_dimension kernel_output_feature_dimension - kernel_spatial_dimensions \
     input_batch_dimension input_feature_dimension output_batch_dimension output_feature_dimension \
     input_spatial_dimensions output_spatial_dimensions",
);
pub(super) const GATHER: Schema = Schema(
    "offset_dims collapsed_slice_dims start_index_map index_vector_dim operand_batching_dims \
     start_indices_batching_dims",
);
pub(super) const SCATTER: Schema = Schema(
    "update_window_dims inserted_window_dims scatter_dims_to_operand_dims index_vector_dim input_batching_dims \
     scatter_indices_batching_dims",
);

impl Schema {
    pub fn read(&self, c: &Call<'_>) -> Result<Attributes> {
        let encoded: &[u8] = c.get_or("dimension_numbers", &[][..])?;
        let m = Fields::decode(encoded).map_err(|cause| invalid!("its dimension_numbers are damaged: {cause}"))?;
        let fields = [
            m.field_1, m.field_2, m.field_3, m.field_4, m.field_5, m.field_6, m.field_7, m.field_8, m.field_9,
            m.field_10, m.field_11, m.field_12,
        ];
        let (mut attributes, mut names) = (Attributes::new(), self.0.split_whitespace());
        for values in fields {
            let name = names.next().unwrap_or("-");
            require!(name != "-" || values.is_empty(), "its dimension_numbers have an unknown field");
            if name.ends_with("_dimension") || name.ends_with("_dim") {
                attributes.insert(name.into(), Attribute::Int(values.last().copied().unwrap_or(0)));
            } else if !values.is_empty() {
                attributes.insert(name.into(), Attribute::integers(values));
            }
        }
        Ok(attributes)
    }
}
