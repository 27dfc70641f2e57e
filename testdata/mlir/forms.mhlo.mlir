module @forms attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 2 : i32} {
  func.func public @main(%arg0: tensor<2x3xf32> {mhlo.layout_mode = "default"}, %arg1: tensor<i32>) -> (tensor<2xf32>, tensor<2xi32> {jax.result_info = "index"}) {
    %0 = mhlo.constant dense<0xFF800000> : tensor<f32>
    %1 = "mhlo.iota"() <{iota_dimension = 1 : i64}> : () -> tensor<2x3xi32>
    %2:2 = mhlo.reduce(%arg0 init: %0), (%1 init: %arg1) across dimensions = [1] : (tensor<2x3xf32>, tensor<2x3xi32>, tensor<f32>, tensor<i32>) -> (tensor<2xf32>, tensor<2xi32>)
     reducer(%arg2: tensor<f32>, %arg4: tensor<f32>) (%arg3: tensor<i32>, %arg5: tensor<i32>)  {
      %4 = mhlo.compare GE, %arg2, %arg4, FLOAT : (tensor<f32>, tensor<f32>) -> tensor<i1>
      %5 = mhlo.select %4, %arg2, %arg4 : tensor<i1>, tensor<f32>
      %6 = mhlo.select %4, %arg3, %arg5 : tensor<i1>, tensor<i32>
      mhlo.return %5, %6 : tensor<f32>, tensor<i32>
    }
    %3 = call @control(%2#0, %arg1) : (tensor<2xf32>, tensor<i32>) -> tensor<2xf32>
    return %3, %2#1 : tensor<2xf32>, tensor<2xi32>
  }
  func.func private @control(%arg0: tensor<2xf32>, %arg1: tensor<i32>) -> tensor<2xf32> {
    %0 = mhlo.constant dense<1> : tensor<i32>
    %1:2 = mhlo.while(%iterArg = %0, %iterArg_0 = %arg0) : tensor<i32>, tensor<2xf32>
    cond {
      %8 = mhlo.compare LT, %iterArg, %arg1 : (tensor<i32>, tensor<i32>) -> tensor<i1>
      mhlo.return %8 : tensor<i1>
    } do {
      %8 = mhlo.add %iterArg, %0 : tensor<i32>
      %9 = mhlo.exponential %iterArg_0 : tensor<2xf32>
      mhlo.return %8, %9 : tensor<i32>, tensor<2xf32>
    }
    %2 = "mhlo.case"(%1#0) ({
      mhlo.return %1#1 : tensor<2xf32>
    }, {
      %8 = mhlo.negate %arg0 : tensor<2xf32>
      mhlo.return %8 : tensor<2xf32>
    }) : (tensor<i32>) -> tensor<2xf32>
    %3 = "mhlo.all_reduce"(%2) <{replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>}> ({
    ^bb0(%arg2: tensor<f32>, %arg3: tensor<f32>):
      %8 = mhlo.add %arg2, %arg3 : tensor<f32>
      mhlo.return %8 : tensor<f32>
    }) : (tensor<2xf32>) -> tensor<2xf32>
    %4 = mhlo.replica_id : tensor<ui32>
    %5 = mhlo.tuple %3, %4 : tuple<tensor<2xf32>, tensor<ui32>>
    %6 = mhlo.get_tuple_element %5[0] : (tuple<tensor<2xf32>, tensor<ui32>>) -> tensor<2xf32>
    %7:2 = mhlo.optimization_barrier %6, %1#0 : tensor<2xf32>, tensor<i32>
    mhlo.custom_call @inspect(%7#1) {called_computations = [@constants], has_side_effect = true, note = "caf\C3\A9 \22{0}\22\0A"} : (tensor<i32>) -> ()
    return %7#0 : tensor<2xf32>
  }
  func.func private @constants() {
    %0 = mhlo.constant dense<[true, false, true, true, false, false, false, false, true]> : tensor<9xi1>
    %1 = mhlo.constant dense<[true, false, false]> : tensor<3xi1>
    %2 = mhlo.constant dense<true> : tensor<3xi1>
    %3 = mhlo.constant dense<[[-128, 127], [0, -1]]> : tensor<2x2xi8>
    %4 = mhlo.constant dense<[18446744073709551615, 1]> : tensor<2xui64>
    %5 = mhlo.constant dense<[9.997550e-02, -6.550400e+04]> : tensor<2xf16>
    %6 = mhlo.constant dense<[1.000980e-01, 0x7FC0]> : tensor<2xbf16>
    %7 = mhlo.constant dense<[1.000000e+00, -2.000000e+00]> : tensor<2xf32>
    %8 = mhlo.constant dense<[(1.000000e+00,-2.000000e+00), (5.000000e-01,0.000000e+00)]> : tensor<2xcomplex<f32>>
    %9 = mhlo.constant dense<> : tensor<0x3xf64>
    %10 = mhlo.constant dense<[-8, 7, -1]> : tensor<3xi4>
    %11 = mhlo.constant dense<2.500000e+00> : tensor<1000x1000x1000xf32>
    return
  }
  func.func private @layers(%arg0: tensor<1x8x8x2xf32>, %arg1: tensor<4x1x3x3xf32>, %arg2: tensor<4xf32>, %arg3: tensor<f32>) {
    %0 = mhlo.convolution(%arg0, %arg1) dim_numbers = [b, 0, 1, f]x[o, i, 1, 0]->[b, f, 0, 1], window = {stride = [2, 1], pad = [[1, 0], [1, 1]], lhs_dilate = [1, 1], rhs_dilate = [1, 2], reverse = [0, 1]} {batch_group_count = 1 : i64, feature_group_count = 2 : i64} : (tensor<1x8x8x2xf32>, tensor<4x1x3x3xf32>) -> tensor<1x4x4x6xf32>
    %1 = "mhlo.batch_norm_inference"(%0, %arg2, %arg2, %arg2, %arg2) <{epsilon = 1.000000e-03 : f32, feature_index = 1 : i64}> : (tensor<1x4x4x6xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) -> tensor<1x4x4x6xf32>
    %2 = "mhlo.reduce_window"(%1, %arg3) <{window_dimensions = dense<[1, 1, 2, 2]> : tensor<4xi64>, window_strides = dense<[1, 1, 2, 2]> : tensor<4xi64>}> ({
    ^bb0(%arg4: tensor<f32>, %arg5: tensor<f32>):
      %11 = mhlo.maximum %arg4, %arg5 : tensor<f32>
      mhlo.return %11 : tensor<f32>
    }) : (tensor<1x4x4x6xf32>, tensor<f32>) -> tensor<1x4x2x3xf32>
    %3 = "mhlo.dot_general"(%2, %2) <{dot_dimension_numbers = #mhlo.dot<lhs_batching_dimensions = [0, 1], rhs_batching_dimensions = [0, 1], lhs_contracting_dimensions = [3], rhs_contracting_dimensions = [3]>, precision_config = [#mhlo<precision HIGHEST>, #mhlo<precision DEFAULT>]}> : (tensor<1x4x2x3xf32>, tensor<1x4x2x3xf32>) -> tensor<1x4x2x2xf32>
    %4 = mhlo.reduce(%3 init: %arg3) applies mhlo.add across dimensions = [0, 3] : (tensor<1x4x2x2xf32>, tensor<f32>) -> tensor<4x2xf32>
    %5 = "mhlo.dot"(%arg2, %4) : (tensor<4xf32>, tensor<4x2xf32>) -> tensor<2xf32>
    %6 = mhlo.reduce_precision %5, format = e5m10 : tensor<2xf32>
    %7 = mhlo.clamp %arg3, %6, %5 : (tensor<f32>, tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
    %8 = "mhlo.fft"(%arg2) <{fft_length = dense<4> : tensor<1xi64>, fft_type = #mhlo<fft_type RFFT>}> : (tensor<4xf32>) -> tensor<3xcomplex<f32>>
    %9 = mhlo.uniform_quantize %arg2 : (tensor<4xf32>) -> tensor<4x!quant.uniform<u8:f32, 1.000000e-01:128>>
    %10 = mhlo.uniform_quantize %arg2 : (tensor<4xf32>) -> tensor<4x!quant.uniform<i8<-127:127>:f32, 2.500000e-01>>
    return
  }
  func.func private @movement(%arg0: tensor<4x3xf32>, %arg1: tensor<i32>, %arg2: tensor<1x2xi32>, %arg3: tensor<f32>) {
    %0 = "mhlo.slice"(%arg0) <{limit_indices = dense<[4, 3]> : tensor<2xi64>, start_indices = dense<[0, 1]> : tensor<2xi64>, strides = dense<[2, 1]> : tensor<2xi64>}> : (tensor<4x3xf32>) -> tensor<2x2xf32>
    %1 = "mhlo.pad"(%0, %arg3) <{edge_padding_high = dense<[0, 2]> : tensor<2xi64>, edge_padding_low = dense<[1, -1]> : tensor<2xi64>, interior_padding = dense<[1, 0]> : tensor<2xi64>}> : (tensor<2x2xf32>, tensor<f32>) -> tensor<4x3xf32>
    %2 = "mhlo.concatenate"(%arg0, %1) <{dimension = 1 : i64}> : (tensor<4x3xf32>, tensor<4x3xf32>) -> tensor<4x6xf32>
    %3 = "mhlo.transpose"(%2) <{permutation = dense<[1, 0]> : tensor<2xi64>}> : (tensor<4x6xf32>) -> tensor<6x4xf32>
    %4 = "mhlo.reverse"(%3) <{dimensions = dense<1> : tensor<1xi64>}> : (tensor<6x4xf32>) -> tensor<6x4xf32>
    %5 = "mhlo.dynamic_slice"(%4, %arg1, %arg1) <{slice_sizes = dense<2> : tensor<2xi64>}> : (tensor<6x4xf32>, tensor<i32>, tensor<i32>) -> tensor<2x2xf32>
    %6 = "mhlo.broadcast_in_dim"(%arg3) <{broadcast_dimensions = dense<> : tensor<0xi64>}> : (tensor<f32>) -> tensor<2x3xf32>
    %7 = "mhlo.gather"(%arg0, %arg2) <{dimension_numbers = #mhlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0]>, slice_sizes = dense<[1, 3]> : tensor<2xi64>}> : (tensor<4x3xf32>, tensor<1x2xi32>) -> tensor<2x3xf32>
    %8 = "mhlo.scatter"(%arg0, %arg2, %7) <{scatter_dimension_numbers = #mhlo.scatter<update_window_dims = [1], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0]>, unique_indices = true}> ({
    ^bb0(%arg4: tensor<f32>, %arg5: tensor<f32>):
      mhlo.return %arg5 : tensor<f32>
    }) : (tensor<4x3xf32>, tensor<1x2xi32>, tensor<2x3xf32>) -> tensor<4x3xf32>
    %9 = "mhlo.sort"(%8) <{is_stable = true}> ({
    ^bb0(%arg4: tensor<f32>, %arg5: tensor<f32>):
      %10 = mhlo.compare LT, %arg4, %arg5, TOTALORDER : (tensor<f32>, tensor<f32>) -> tensor<i1>
      mhlo.return %10 : tensor<i1>
    }) : (tensor<4x3xf32>) -> tensor<4x3xf32>
    return
  }
  func.func private @open(%arg0: tensor<?xf32>) {
    %0 = "mhlo.get_dimension_size"(%arg0) <{dimension = 0 : i64}> : (tensor<?xf32>) -> tensor<i32>
    %1 = "mhlo.broadcast"(%0) <{broadcast_sizes = dense<2> : tensor<1xi64>}> : (tensor<i32>) -> tensor<2xi32>
    %2 = "mhlo.dynamic_broadcast_in_dim"(%arg0, %1) <{broadcast_dimensions = dense<1> : tensor<1xi64>}> : (tensor<?xf32>, tensor<2xi32>) -> tensor<?x?xf32>
    %3 = "mhlo.dynamic_iota"(%1) <{iota_dimension = 0 : i64}> : (tensor<2xi32>) -> tensor<?x?xi32>
    return
  }
}
