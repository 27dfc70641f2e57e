// What later versions of StableHLO added, with the sharding annotations that JAX leaves in.
module @recent {
  sdy.mesh @mesh = <["data"=1]>
  func.func public @predict(%x: tensor<2x4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"data"}, {}]>}, %at: tensor<2x1xi32>)
      -> tensor<2xf32> {
    %0 = sdy.sharding_constraint %x <@mesh, [{"data"}, {}]> : tensor<2x4xf32>
    %1 = stablehlo.composite "layers.activation" %0 {
      composite_attributes = {approximate = false, axes = array<i64: 1>, slope = 0.1 : f32},
      decomposition = @activation
    } : (tensor<2x4xf32>) -> tensor<2x4xf32> loc(#activation)
    %2 = "stablehlo.gather"(%1, %at) <{
      dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [1], operand_batching_dims = [0],
          start_indices_batching_dims = [0], start_index_map = [1], index_vector_dim = 1>,
      slice_sizes = array<i64: 1, 1>
    }> : (tensor<2x4xf32>, tensor<2x1xi32>) -> tensor<2xf32>
    %3 = stablehlo.constant() {value = dense<[[1, -2], [3, 4]]> : tensor<2x2xi8>}
        : () -> tensor<2x2x!quant.uniform<i8:f32:1, {0.5, 0.25:3}>>
    %4 = stablehlo.uniform_dequantize %3 : (tensor<2x2x!quant.uniform<i8:f32:1, {0.5, 0.25:3}>>) -> tensor<2x2xf32>
    %5 = stablehlo.dot_general %2, %4, contracting_dims = [0] x [0], precision = [DEFAULT, DEFAULT],
        algorithm = <lhs_precision_type = tf32, rhs_precision_type = tf32, accumulation_type = f32, lhs_component_count = 1,
            rhs_component_count = 1, num_primitive_operations = 3, allow_imprecise_accumulation = false>
        : (tensor<2xf32>, tensor<2x2xf32>) -> tensor<2xf32>
    return %5 : tensor<2xf32>
  }
  func.func private @activation(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
    %0 = stablehlo.tanh %x {result_accuracy = #stablehlo.result_accuracy<mode = #stablehlo.result_accuracy_mode<HIGHEST>>}
        : tensor<2x4xf32>
    return %0 : tensor<2x4xf32>
  }
}
#line = loc("network.py":12:8)
#activation = loc(callsite("block1/activation"(#line) at #line))
