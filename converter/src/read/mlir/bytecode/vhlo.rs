//! What VHLO's files leave unsaid: the versions of each operator, its attributes, and the cases of enumerations.

/// The attributes of the operators that have some, or that have several versions: the operator, then for each version
/// those that it adds, or drops (`-name`). A file stores them in alphabetical order, without their names.
const OPERATORS: &[(&str, &[&str])] = &[
    ("all_gather", &["all_gather_dim channel_id replica_groups use_global_device_ids", ""]),
    ("all_reduce", &["channel_id replica_groups use_global_device_ids", ""]),
    ("all_to_all", &["channel_id concat_dimension replica_groups split_count split_dimension", ""]),
    ("batch_norm_grad", &["epsilon feature_index"]),
    ("batch_norm_inference", &["epsilon feature_index"]),
    ("batch_norm_training", &["epsilon feature_index"]),
    ("broadcast", &["broadcast_sizes"]),
    ("broadcast_in_dim", &["broadcast_dimensions"]),
    ("call", &["callee"]),
    ("cbrt", WITH_ACCURACY),
    ("cholesky", &["lower"]),
    ("collective_broadcast", &["channel_id replica_groups", "has_dynamic_root"]),
    ("collective_permute", &["channel_id source_target_pairs"]),
    ("collective_reduce", &["channel_id has_dynamic_root replica_groups use_global_device_ids"]),
    ("compare", &["compare_type comparison_direction"]),
    ("composite", &["composite_attributes decomposition name version", ""]),
    ("concatenate", &["dimension"]),
    ("constant", &["value"]),
    ("convolution", &[CONVOLUTION]),
    ("cosine", WITH_ACCURACY),
    ("custom_call", &[CUSTOM_CALL, "result_tilings"]),
    ("dot", &["precision_config"]),
    ("dot_general", &[DOT_GENERAL, DOT_ALGORITHM]),
    ("dynamic_broadcast_in_dim", &["broadcast_dimensions known_expanding_dimensions known_nonexpanding_dimensions"]),
    ("dynamic_conv", &[CONVOLUTION, "-padding"]),
    (
        "dynamic_gather",
        &["collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims start_index_map", BATCHED],
    ),
    ("dynamic_iota", &["iota_dimension"]),
    ("dynamic_slice", &["slice_sizes"]),
    ("einsum", &["einsum_config"]),
    ("exponential", WITH_ACCURACY),
    ("exponential_minus_one", WITH_ACCURACY),
    ("fft", &["fft_length fft_type"]),
    ("func", &["arg_attrs function_type res_attrs sym_name sym_visibility"]),
    ("gather", &[GATHER, BATCHED]),
    ("get_dimension_size", &["dimension"]),
    ("get_tuple_element", &["index"]),
    ("infeed", &["infeed_config layout"]),
    ("iota", &["iota_dimension"]),
    ("log", WITH_ACCURACY),
    ("log_plus_one", WITH_ACCURACY),
    ("logistic", WITH_ACCURACY),
    ("map", &["dimensions"]),
    ("outfeed", &["outfeed_config"]),
    ("pad", &["edge_padding_high edge_padding_low interior_padding"]),
    ("recv", &["channel_id channel_type is_host_transfer", "source_target_pairs"]),
    ("reduce", &["dimensions"]),
    ("reduce_precision", &["exponent_bits mantissa_bits"]),
    ("reduce_scatter", &["channel_id replica_groups scatter_dimension use_global_device_ids"]),
    ("reduce_window", &["base_dilations padding window_dilations window_dimensions window_strides"]),
    ("reverse", &["dimensions"]),
    ("rng", &["rng_distribution"]),
    ("rng_bit_generator", &["rng_algorithm"]),
    ("rsqrt", WITH_ACCURACY),
    ("scatter", &[SCATTER, "input_batching_dims scatter_indices_batching_dims"]),
    ("select_and_scatter", &["padding window_dimensions window_strides"]),
    ("send", &["channel_id channel_type is_host_transfer", "source_target_pairs"]),
    ("set_dimension_size", &["dimension"]),
    ("sine", WITH_ACCURACY),
    ("slice", &["limit_indices start_indices strides"]),
    ("sort", &["dimension is_stable"]),
    ("sqrt", WITH_ACCURACY),
    ("tan", WITH_ACCURACY),
    ("tanh", WITH_ACCURACY),
    ("torch_index_select", &["batch_dims dim"]),
    ("transpose", &["permutation"]),
    ("triangular_solve", &["left_side lower transpose_a unit_diagonal"]),
    ("unary_einsum", &["einsum_config"]),
];

const WITH_ACCURACY: &[&str] = &["", "result_accuracy"];
const BATCHED: &str = "operand_batching_dims start_indices_batching_dims";
const CONVOLUTION: &str = "batch_group_count feature_group_count input_batch_dimension input_feature_dimension \
    input_spatial_dimensions kernel_input_feature_dimension kernel_output_feature_dimension kernel_spatial_dimensions \
    lhs_dilation output_batch_dimension output_feature_dimension output_spatial_dimensions padding precision_config \
    rhs_dilation window_reversal window_strides";
const CUSTOM_CALL: &str = "api_version backend_config call_target_name called_computations has_side_effect \
    operand_layouts output_operand_aliases result_layouts";
const DOT_GENERAL: &str = "lhs_batching_dimensions lhs_contracting_dimensions precision_config \
    rhs_batching_dimensions rhs_contracting_dimensions";
const DOT_ALGORITHM: &str = "accumulation_type allow_imprecise_accumulation lhs_component_count lhs_precision_type \
    num_primitive_operations rhs_component_count rhs_precision_type";
const GATHER: &str = "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims slice_sizes start_index_map";
const SCATTER: &str = "index_vector_dim indices_are_sorted inserted_window_dims scatter_dims_to_operand_dims \
    unique_indices update_window_dims";

/// For a name such as `gather_v2`, the operator and its attributes in stored order. `None` for a version from the
/// future, whose meaning may differ.
pub(super) fn operator(versioned: &str) -> Option<(&str, Vec<&'static str>)> {
    let (name, version) = versioned.rsplit_once("_v")?;
    let versions = OPERATORS.iter().find(|(known, _)| *known == name).map_or(&[""][..], |(_, versions)| versions);
    let mut attributes = Vec::new();
    for change in versions.get(..version.parse().ok()?)?.iter().flat_map(|changes| changes.split_whitespace()) {
        match change.strip_prefix('-') {
            Some(dropped) => attributes.retain(|&attribute| attribute != dropped),
            None => attributes.push(change),
        }
    }
    attributes.sort_unstable();
    Some((name, attributes))
}

/// The cases of the enumeration whose attribute has this code.
pub(super) fn cases(code: u64) -> Option<&'static [&'static str]> {
    Some(match code {
        3 => &["EQ", "NE", "GE", "GT", "LE", "LT"],
        4 => &["NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"],
        7 => &["FFT", "IFFT", "RFFT", "IRFFT"],
        12 => &["DEFAULT", "THREE_FRY", "PHILOX"],
        13 => &["", "UNIFORM", "NORMAL"],
        16 => &["TRANSPOSE_INVALID", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"],
        _ => return None,
    })
}

/// The text form of each type that is nothing but its code.
pub(super) const SCALAR_TYPES: [(u64, &str); 30] = [
    (0, "i1"),
    (2, "bf16"),
    (3, "f16"),
    (4, "f32"),
    (5, "f64"),
    (6, "f8E4M3FN"),
    (7, "f8E5M2"),
    (9, "index"),
    (10, "i4"),
    (11, "i8"),
    (12, "i16"),
    (13, "i32"),
    (14, "i64"),
    (15, "ui4"),
    (16, "ui8"),
    (17, "ui16"),
    (18, "ui32"),
    (19, "ui64"),
    (27, "f8E4M3FNUZ"),
    (28, "f8E5M2FNUZ"),
    (29, "f8E4M3B11FNUZ"),
    (31, "i2"),
    (32, "ui2"),
    (34, "tf32"),
    (35, "f8E4M3"),
    (36, "f8E3M4"),
    (37, "f4E2M1FN"),
    (38, "f6E2M3FN"),
    (39, "f6E3M2FN"),
    (40, "f8E8M0FNU"),
];
