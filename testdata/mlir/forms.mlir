// Each custom form and each kind of attribute, in the operators that StableHLO 0.9.0 already had.
module @forms attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 2 : i32} {
  func.func public @main(%x: tensor<2x3xf32> {mhlo.layout_mode = "default"}, %i: tensor<i32>)
      -> (tensor<2xf32>, tensor<2xi32> {jax.result_info = "index"}) {
    %low = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %iota = stablehlo.iota dim = 1 : tensor<2x3xi32>
    %best:2 = stablehlo.reduce(%x init: %low), (%iota init: %i) across dimensions = [1]
        : (tensor<2x3xf32>, tensor<2x3xi32>, tensor<f32>, tensor<i32>) -> (tensor<2xf32>, tensor<2xi32>)
      reducer(%a: tensor<f32>, %b: tensor<f32>) (%j: tensor<i32>, %k: tensor<i32>) {
        %keep = stablehlo.compare GE, %a, %b, FLOAT : (tensor<f32>, tensor<f32>) -> tensor<i1>
        %value = stablehlo.select %keep, %a, %b : tensor<i1>, tensor<f32>
        %index = stablehlo.select %keep, %j, %k : tensor<i1>, tensor<i32>
        stablehlo.return %value, %index : tensor<f32>, tensor<i32>
      }
    %looped = call @control(%best#0, %i) : (tensor<2xf32>, tensor<i32>) -> tensor<2xf32>
    return %looped, %best#1 : tensor<2xf32>, tensor<2xi32>
  }

  func.func private @control(%x: tensor<2xf32>, %limit: tensor<i32>) -> tensor<2xf32> {
    %one = stablehlo.constant dense<1> : tensor<i32>
    %count, %grown = stablehlo.while(%i = %one, %y = %x) : tensor<i32>, tensor<2xf32> cond {
      %more = stablehlo.compare LT, %i, %limit : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    } do {
      %next = stablehlo.add %i, %one : tensor<i32>
      %z = stablehlo.exponential %y : tensor<2xf32>
      stablehlo.return %next, %z : tensor<i32>, tensor<2xf32>
    }
    %chosen = "stablehlo.case"(%count) ({
      stablehlo.return %grown : tensor<2xf32>
    }, {
      %negated = stablehlo.negate %x : tensor<2xf32>
      stablehlo.return %negated : tensor<2xf32>
    }) : (tensor<i32>) -> tensor<2xf32>
    %summed = "stablehlo.all_reduce"(%chosen) ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %sum = stablehlo.add %a, %b : tensor<f32>
      stablehlo.return %sum : tensor<f32>
    }) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : (tensor<2xf32>) -> tensor<2xf32>
    %replica = stablehlo.replica_id : tensor<ui32>
    %pair = stablehlo.tuple %summed, %replica : tuple<tensor<2xf32>, tensor<ui32>>
    %first = stablehlo.get_tuple_element %pair[0] : (tuple<tensor<2xf32>, tensor<ui32>>) -> tensor<2xf32>
    %held:2 = stablehlo.optimization_barrier %first, %count : tensor<2xf32>, tensor<i32>
    stablehlo.custom_call @inspect(%held#1) {has_side_effect = true, note = "caf\C3\A9 \"{0}\"\0A", called_computations = [@constants]}
        : (tensor<i32>) -> ()
    return %held#0 : tensor<2xf32>
  }

  func.func private @constants() {
    %0 = stablehlo.constant dense<[true, false, true, true, false, false, false, false, true]> : tensor<9xi1>
    %1 = stablehlo.constant dense<[true, false, false]> : tensor<3xi1>
    %2 = stablehlo.constant dense<true> : tensor<3xi1>
    %3 = stablehlo.constant dense<[[-128, 127], [0, -1]]> : tensor<2x2xi8>
    %4 = stablehlo.constant dense<[18446744073709551615, 1]> : tensor<2xui64>
    %5 = stablehlo.constant dense<[1.0e-01, -6.5504e+04]> : tensor<2xf16>
    %6 = stablehlo.constant dense<[1.0e-01, 0x7FC0]> : tensor<2xbf16>
    %7 = stablehlo.constant dense<"0x0000803F000000C0"> : tensor<2xf32>
    %8 = stablehlo.constant dense<[(1.0, -2.0), (0.5, 0.0)]> : tensor<2xcomplex<f32>>
    %9 = stablehlo.constant dense<> : tensor<0x3xf64>
    %10 = stablehlo.constant dense<[-8, 7, -1]> : tensor<3xi4>
    %11 = stablehlo.constant dense<2.5> : tensor<1000x1000x1000xf32>
    return
  }

  func.func private @layers(%x: tensor<1x8x8x2xf32>, %w: tensor<4x1x3x3xf32>, %c: tensor<4xf32>, %zero: tensor<f32>) {
    %0 = stablehlo.convolution(%x, %w) dim_numbers = [b, 0, 1, f]x[o, i, 1, 0]->[b, f, 0, 1],
        window = {stride = [2, 1], pad = [[1, 0], [1, 1]], lhs_dilate = [1, 1], rhs_dilate = [1, 2], reverse = [false, true]}
        {batch_group_count = 1 : i64, feature_group_count = 2 : i64}
        : (tensor<1x8x8x2xf32>, tensor<4x1x3x3xf32>) -> tensor<1x4x4x6xf32>
    %1 = "stablehlo.batch_norm_inference"(%0, %c, %c, %c, %c) {epsilon = 1.0e-03 : f32, feature_index = 1 : i64}
        : (tensor<1x4x4x6xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) -> tensor<1x4x4x6xf32>
    %2 = "stablehlo.reduce_window"(%1, %zero) ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %most = stablehlo.maximum %a, %b : tensor<f32>
      stablehlo.return %most : tensor<f32>
    }) {window_dimensions = array<i64: 1, 1, 2, 2>, window_strides = array<i64: 1, 1, 2, 2>}
        : (tensor<1x4x4x6xf32>, tensor<f32>) -> tensor<1x4x2x3xf32>
    %3 = stablehlo.dot_general %2, %2, batching_dims = [0, 1] x [0, 1], contracting_dims = [3] x [3], precision = [HIGHEST, DEFAULT]
        : (tensor<1x4x2x3xf32>, tensor<1x4x2x3xf32>) -> tensor<1x4x2x2xf32>
    %4 = stablehlo.reduce(%3 init: %zero) applies stablehlo.add across dimensions = [0, 3]
        : (tensor<1x4x2x2xf32>, tensor<f32>) -> tensor<4x2xf32>
    %5 = stablehlo.dot %c, %4 : (tensor<4xf32>, tensor<4x2xf32>) -> tensor<2xf32>
    %6 = stablehlo.reduce_precision %5, format = e5m10 : tensor<2xf32>
    %7 = stablehlo.clamp %zero, %6, %5 : (tensor<f32>, tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
    %8 = stablehlo.fft %c, type = RFFT, length = [4] : (tensor<4xf32>) -> tensor<3xcomplex<f32>>
    %9 = stablehlo.uniform_quantize %c : (tensor<4xf32>) -> tensor<4x!quant.uniform<u8:f32, 1.0e-01:128>>
    %10 = stablehlo.uniform_quantize %c : (tensor<4xf32>) -> tensor<4x!quant.uniform<i8<-127:127>:f32, 0.25>>
    return
  }

  func.func private @movement(%x: tensor<4x3xf32>, %i: tensor<i32>, %at: tensor<1x2xi32>, %zero: tensor<f32>) {
    %0 = stablehlo.slice %x [0:4:2, 1:3] : (tensor<4x3xf32>) -> tensor<2x2xf32>
    %1 = stablehlo.pad %0, %zero, low = [1, -1], high = [0, 2], interior = [1, 0] : (tensor<2x2xf32>, tensor<f32>) -> tensor<4x3xf32>
    %2 = stablehlo.concatenate %x, %1, dim = 1 : (tensor<4x3xf32>, tensor<4x3xf32>) -> tensor<4x6xf32>
    %3 = stablehlo.transpose %2, dims = [1, 0] : (tensor<4x6xf32>) -> tensor<6x4xf32>
    %4 = stablehlo.reverse %3, dims = [1] : tensor<6x4xf32>
    %5 = stablehlo.dynamic_slice %4, %i, %i, sizes = [2, 2] : (tensor<6x4xf32>, tensor<i32>, tensor<i32>) -> tensor<2x2xf32>
    %6 = stablehlo.broadcast_in_dim %zero, dims = [] : (tensor<f32>) -> tensor<2x3xf32>
    %7 = "stablehlo.gather"(%x, %at) {
      dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0]>,
      slice_sizes = array<i64: 1, 3>
    } : (tensor<4x3xf32>, tensor<1x2xi32>) -> tensor<2x3xf32>
    %8 = "stablehlo.scatter"(%x, %at, %7) ({
    ^bb0(%old: tensor<f32>, %new: tensor<f32>):
      stablehlo.return %new : tensor<f32>
    }) {
      scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0]>,
      unique_indices = true
    } : (tensor<4x3xf32>, tensor<1x2xi32>, tensor<2x3xf32>) -> tensor<4x3xf32>
    %9 = "stablehlo.sort"(%8) ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %before = stablehlo.compare LT, %a, %b, TOTALORDER : (tensor<f32>, tensor<f32>) -> tensor<i1>
      stablehlo.return %before : tensor<i1>
    }) {is_stable = true} : (tensor<4x3xf32>) -> tensor<4x3xf32>
    return
  }

  func.func private @open(%x: tensor<?xf32>) {
    %0 = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?xf32>) -> tensor<i32>
    %1 = stablehlo.broadcast %0, sizes = [2] : (tensor<i32>) -> tensor<2xi32>
    %2 = stablehlo.dynamic_broadcast_in_dim %x, %1, dims = [1] : (tensor<?xf32>, tensor<2xi32>) -> tensor<?x?xf32>
    %3 = stablehlo.dynamic_iota %1, dim = 0 : (tensor<2xi32>) -> tensor<?x?xi32>
    return
  }
}
