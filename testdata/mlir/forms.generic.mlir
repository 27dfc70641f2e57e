"builtin.module"() <{sym_name = "forms"}> ({
  "func.func"() <{arg_attrs = [{mhlo.layout_mode = "default"}, {}], function_type = (tensor<2x3xf32>, tensor<i32>) -> (tensor<2xf32>, tensor<2xi32>), res_attrs = [{}, {jax.result_info = "index"}], sym_name = "main", sym_visibility = "public"}> ({
  ^bb0(%arg25: tensor<2x3xf32>, %arg26: tensor<i32>):
    %53 = "stablehlo.constant"() <{value = dense<0xFF800000> : tensor<f32>}> : () -> tensor<f32>
    %54 = "stablehlo.iota"() <{iota_dimension = 1 : i64}> : () -> tensor<2x3xi32>
    %55:2 = "stablehlo.reduce"(%arg25, %54, %53, %arg26) <{dimensions = array<i64: 1>}> ({
    ^bb0(%arg27: tensor<f32>, %arg28: tensor<i32>, %arg29: tensor<f32>, %arg30: tensor<i32>):
      %57 = "stablehlo.compare"(%arg27, %arg29) <{compare_type = #stablehlo<comparison_type FLOAT>, comparison_direction = #stablehlo<comparison_direction GE>}> : (tensor<f32>, tensor<f32>) -> tensor<i1>
      %58 = "stablehlo.select"(%57, %arg27, %arg29) : (tensor<i1>, tensor<f32>, tensor<f32>) -> tensor<f32>
      %59 = "stablehlo.select"(%57, %arg28, %arg30) : (tensor<i1>, tensor<i32>, tensor<i32>) -> tensor<i32>
      "stablehlo.return"(%58, %59) : (tensor<f32>, tensor<i32>) -> ()
    }) : (tensor<2x3xf32>, tensor<2x3xi32>, tensor<f32>, tensor<i32>) -> (tensor<2xf32>, tensor<2xi32>)
    %56 = "func.call"(%55#0, %arg26) <{callee = @control}> : (tensor<2xf32>, tensor<i32>) -> tensor<2xf32>
    "func.return"(%56, %55#1) : (tensor<2xf32>, tensor<2xi32>) -> ()
  }) : () -> ()
  "func.func"() <{function_type = (tensor<2xf32>, tensor<i32>) -> tensor<2xf32>, sym_name = "control", sym_visibility = "private"}> ({
  ^bb0(%arg17: tensor<2xf32>, %arg18: tensor<i32>):
    %40 = "stablehlo.constant"() <{value = dense<1> : tensor<i32>}> : () -> tensor<i32>
    %41:2 = "stablehlo.while"(%40, %arg17) ({
    ^bb0(%arg23: tensor<i32>, %arg24: tensor<2xf32>):
      %52 = "stablehlo.compare"(%arg23, %arg18) <{comparison_direction = #stablehlo<comparison_direction LT>}> : (tensor<i32>, tensor<i32>) -> tensor<i1>
      "stablehlo.return"(%52) : (tensor<i1>) -> ()
    }, {
    ^bb0(%arg21: tensor<i32>, %arg22: tensor<2xf32>):
      %50 = "stablehlo.add"(%arg21, %40) : (tensor<i32>, tensor<i32>) -> tensor<i32>
      %51 = "stablehlo.exponential"(%arg22) : (tensor<2xf32>) -> tensor<2xf32>
      "stablehlo.return"(%50, %51) : (tensor<i32>, tensor<2xf32>) -> ()
    }) : (tensor<i32>, tensor<2xf32>) -> (tensor<i32>, tensor<2xf32>)
    %42 = "stablehlo.case"(%41#0) ({
      "stablehlo.return"(%41#1) : (tensor<2xf32>) -> ()
    }, {
      %49 = "stablehlo.negate"(%arg17) : (tensor<2xf32>) -> tensor<2xf32>
      "stablehlo.return"(%49) : (tensor<2xf32>) -> ()
    }) : (tensor<i32>) -> tensor<2xf32>
    %43 = "stablehlo.all_reduce"(%42) <{replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>}> ({
    ^bb0(%arg19: tensor<f32>, %arg20: tensor<f32>):
      %48 = "stablehlo.add"(%arg19, %arg20) : (tensor<f32>, tensor<f32>) -> tensor<f32>
      "stablehlo.return"(%48) : (tensor<f32>) -> ()
    }) : (tensor<2xf32>) -> tensor<2xf32>
    %44 = "stablehlo.replica_id"() : () -> tensor<ui32>
    %45 = "stablehlo.tuple"(%43, %44) : (tensor<2xf32>, tensor<ui32>) -> tuple<tensor<2xf32>, tensor<ui32>>
    %46 = "stablehlo.get_tuple_element"(%45) <{index = 0 : i32}> : (tuple<tensor<2xf32>, tensor<ui32>>) -> tensor<2xf32>
    %47:2 = "stablehlo.optimization_barrier"(%46, %41#0) : (tensor<2xf32>, tensor<i32>) -> (tensor<2xf32>, tensor<i32>)
    "stablehlo.custom_call"(%47#1) <{call_target_name = "inspect", called_computations = [@constants], has_side_effect = true}> {note = "caf\C3\A9 \22{0}\22\0A"} : (tensor<i32>) -> ()
    "func.return"(%47#0) : (tensor<2xf32>) -> ()
  }) : () -> ()
  "func.func"() <{function_type = () -> (), sym_name = "constants", sym_visibility = "private"}> ({
    %28 = "stablehlo.constant"() <{value = dense<[true, false, true, true, false, false, false, false, true]> : tensor<9xi1>}> : () -> tensor<9xi1>
    %29 = "stablehlo.constant"() <{value = dense<[true, false, false]> : tensor<3xi1>}> : () -> tensor<3xi1>
    %30 = "stablehlo.constant"() <{value = dense<true> : tensor<3xi1>}> : () -> tensor<3xi1>
    %31 = "stablehlo.constant"() <{value = dense<[[-128, 127], [0, -1]]> : tensor<2x2xi8>}> : () -> tensor<2x2xi8>
    %32 = "stablehlo.constant"() <{value = dense<[18446744073709551615, 1]> : tensor<2xui64>}> : () -> tensor<2xui64>
    %33 = "stablehlo.constant"() <{value = dense<[9.997550e-02, -6.550400e+04]> : tensor<2xf16>}> : () -> tensor<2xf16>
    %34 = "stablehlo.constant"() <{value = dense<[1.000980e-01, 0x7FC0]> : tensor<2xbf16>}> : () -> tensor<2xbf16>
    %35 = "stablehlo.constant"() <{value = dense<[1.000000e+00, -2.000000e+00]> : tensor<2xf32>}> : () -> tensor<2xf32>
    %36 = "stablehlo.constant"() <{value = dense<[(1.000000e+00,-2.000000e+00), (5.000000e-01,0.000000e+00)]> : tensor<2xcomplex<f32>>}> : () -> tensor<2xcomplex<f32>>
    %37 = "stablehlo.constant"() <{value = dense<> : tensor<0x3xf64>}> : () -> tensor<0x3xf64>
    %38 = "stablehlo.constant"() <{value = dense<[-8, 7, -1]> : tensor<3xi4>}> : () -> tensor<3xi4>
    %39 = "stablehlo.constant"() <{value = dense<2.500000e+00> : tensor<1000x1000x1000xf32>}> : () -> tensor<1000x1000x1000xf32>
    "func.return"() : () -> ()
  }) : () -> ()
  "func.func"() <{function_type = (tensor<1x8x8x2xf32>, tensor<4x1x3x3xf32>, tensor<4xf32>, tensor<f32>) -> (), sym_name = "layers", sym_visibility = "private"}> ({
  ^bb0(%arg9: tensor<1x8x8x2xf32>, %arg10: tensor<4x1x3x3xf32>, %arg11: tensor<4xf32>, %arg12: tensor<f32>):
    %15 = "stablehlo.convolution"(%arg9, %arg10) <{batch_group_count = 1 : i64, dimension_numbers = #stablehlo.conv<[b, 0, 1, f]x[o, i, 1, 0]->[b, f, 0, 1]>, feature_group_count = 2 : i64, lhs_dilation = array<i64: 1, 1>, padding = dense<[[1, 0], [1, 1]]> : tensor<2x2xi64>, rhs_dilation = array<i64: 1, 2>, window_reversal = array<i1: false, true>, window_strides = array<i64: 2, 1>}> : (tensor<1x8x8x2xf32>, tensor<4x1x3x3xf32>) -> tensor<1x4x4x6xf32>
    %16 = "stablehlo.batch_norm_inference"(%15, %arg11, %arg11, %arg11, %arg11) <{epsilon = 1.000000e-03 : f32, feature_index = 1 : i64}> : (tensor<1x4x4x6xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) -> tensor<1x4x4x6xf32>
    %17 = "stablehlo.reduce_window"(%16, %arg12) <{window_dimensions = array<i64: 1, 1, 2, 2>, window_strides = array<i64: 1, 1, 2, 2>}> ({
    ^bb0(%arg15: tensor<f32>, %arg16: tensor<f32>):
      %27 = "stablehlo.maximum"(%arg15, %arg16) : (tensor<f32>, tensor<f32>) -> tensor<f32>
      "stablehlo.return"(%27) : (tensor<f32>) -> ()
    }) : (tensor<1x4x4x6xf32>, tensor<f32>) -> tensor<1x4x2x3xf32>
    %18 = "stablehlo.dot_general"(%17, %17) <{dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = [0, 1], rhs_batching_dimensions = [0, 1], lhs_contracting_dimensions = [3], rhs_contracting_dimensions = [3]>, precision_config = [#stablehlo<precision HIGHEST>, #stablehlo<precision DEFAULT>]}> : (tensor<1x4x2x3xf32>, tensor<1x4x2x3xf32>) -> tensor<1x4x2x2xf32>
    %19 = "stablehlo.reduce"(%18, %arg12) <{dimensions = array<i64: 0, 3>}> ({
    ^bb0(%arg13: tensor<f32>, %arg14: tensor<f32>):
      %26 = "stablehlo.add"(%arg13, %arg14) : (tensor<f32>, tensor<f32>) -> tensor<f32>
      "stablehlo.return"(%26) : (tensor<f32>) -> ()
    }) : (tensor<1x4x2x2xf32>, tensor<f32>) -> tensor<4x2xf32>
    %20 = "stablehlo.dot"(%arg11, %19) : (tensor<4xf32>, tensor<4x2xf32>) -> tensor<2xf32>
    %21 = "stablehlo.reduce_precision"(%20) <{exponent_bits = 5 : i32, mantissa_bits = 10 : i32}> : (tensor<2xf32>) -> tensor<2xf32>
    %22 = "stablehlo.clamp"(%arg12, %21, %20) : (tensor<f32>, tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
    %23 = "stablehlo.fft"(%arg11) <{fft_length = array<i64: 4>, fft_type = #stablehlo<fft_type RFFT>}> : (tensor<4xf32>) -> tensor<3xcomplex<f32>>
    %24 = "stablehlo.uniform_quantize"(%arg11) : (tensor<4xf32>) -> tensor<4x!quant.uniform<u8:f32, 1.000000e-01:128>>
    %25 = "stablehlo.uniform_quantize"(%arg11) : (tensor<4xf32>) -> tensor<4x!quant.uniform<i8<-127:127>:f32, 2.500000e-01>>
    "func.return"() : () -> ()
  }) : () -> ()
  "func.func"() <{function_type = (tensor<4x3xf32>, tensor<i32>, tensor<1x2xi32>, tensor<f32>) -> (), sym_name = "movement", sym_visibility = "private"}> ({
  ^bb0(%arg1: tensor<4x3xf32>, %arg2: tensor<i32>, %arg3: tensor<1x2xi32>, %arg4: tensor<f32>):
    %4 = "stablehlo.slice"(%arg1) <{limit_indices = array<i64: 4, 3>, start_indices = array<i64: 0, 1>, strides = array<i64: 2, 1>}> : (tensor<4x3xf32>) -> tensor<2x2xf32>
    %5 = "stablehlo.pad"(%4, %arg4) <{edge_padding_high = array<i64: 0, 2>, edge_padding_low = array<i64: 1, -1>, interior_padding = array<i64: 1, 0>}> : (tensor<2x2xf32>, tensor<f32>) -> tensor<4x3xf32>
    %6 = "stablehlo.concatenate"(%arg1, %5) <{dimension = 1 : i64}> : (tensor<4x3xf32>, tensor<4x3xf32>) -> tensor<4x6xf32>
    %7 = "stablehlo.transpose"(%6) <{permutation = array<i64: 1, 0>}> : (tensor<4x6xf32>) -> tensor<6x4xf32>
    %8 = "stablehlo.reverse"(%7) <{dimensions = array<i64: 1>}> : (tensor<6x4xf32>) -> tensor<6x4xf32>
    %9 = "stablehlo.dynamic_slice"(%8, %arg2, %arg2) <{slice_sizes = array<i64: 2, 2>}> : (tensor<6x4xf32>, tensor<i32>, tensor<i32>) -> tensor<2x2xf32>
    %10 = "stablehlo.broadcast_in_dim"(%arg4) <{broadcast_dimensions = array<i64>}> : (tensor<f32>) -> tensor<2x3xf32>
    %11 = "stablehlo.gather"(%arg1, %arg3) <{dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0]>, slice_sizes = array<i64: 1, 3>}> : (tensor<4x3xf32>, tensor<1x2xi32>) -> tensor<2x3xf32>
    %12 = "stablehlo.scatter"(%arg1, %arg3, %11) <{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0]>, unique_indices = true}> ({
    ^bb0(%arg7: tensor<f32>, %arg8: tensor<f32>):
      "stablehlo.return"(%arg8) : (tensor<f32>) -> ()
    }) : (tensor<4x3xf32>, tensor<1x2xi32>, tensor<2x3xf32>) -> tensor<4x3xf32>
    %13 = "stablehlo.sort"(%12) <{is_stable = true}> ({
    ^bb0(%arg5: tensor<f32>, %arg6: tensor<f32>):
      %14 = "stablehlo.compare"(%arg5, %arg6) <{compare_type = #stablehlo<comparison_type TOTALORDER>, comparison_direction = #stablehlo<comparison_direction LT>}> : (tensor<f32>, tensor<f32>) -> tensor<i1>
      "stablehlo.return"(%14) : (tensor<i1>) -> ()
    }) : (tensor<4x3xf32>) -> tensor<4x3xf32>
    "func.return"() : () -> ()
  }) : () -> ()
  "func.func"() <{function_type = (tensor<?xf32>) -> (), sym_name = "open", sym_visibility = "private"}> ({
  ^bb0(%arg0: tensor<?xf32>):
    %0 = "stablehlo.get_dimension_size"(%arg0) <{dimension = 0 : i64}> : (tensor<?xf32>) -> tensor<i32>
    %1 = "stablehlo.broadcast"(%0) <{broadcast_sizes = array<i64: 2>}> : (tensor<i32>) -> tensor<2xi32>
    %2 = "stablehlo.dynamic_broadcast_in_dim"(%arg0, %1) <{broadcast_dimensions = array<i64: 1>}> : (tensor<?xf32>, tensor<2xi32>) -> tensor<?x?xf32>
    %3 = "stablehlo.dynamic_iota"(%1) <{iota_dimension = 0 : i64}> : (tensor<2xi32>) -> tensor<?x?xi32>
    "func.return"() : () -> ()
  }) : () -> ()
}) {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 2 : i32} : () -> ()
