module @jit_edge_values attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<1x9x9x2xf32>, %arg1: tensor<6xi32>) -> (tensor<1x5x5x2xi32> {jax.result_info = "result[0]"}, tensor<1x9x9x2xi32> {jax.result_info = "result[1]"}, tensor<9x2xf32> {jax.result_info = "result[2]"}, tensor<4xi1> {jax.result_info = "result[3]"}) {
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %0 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<1x9x9x2xf32>
    %1 = stablehlo.compare GT, %arg0, %0, FLOAT : (tensor<1x9x9x2xf32>, tensor<1x9x9x2xf32>) -> tensor<1x9x9x2xi1>
    %2 = stablehlo.convert %1 : (tensor<1x9x9x2xi1>) -> tensor<1x9x9x2xf32>
    %3 = stablehlo.slice %arg0 [0:1, 0:1, 0:9, 0:2] : (tensor<1x9x9x2xf32>) -> tensor<1x1x9x2xf32>
    %4 = stablehlo.reshape %3 : (tensor<1x1x9x2xf32>) -> tensor<9x2xf32>
    %cst_0 = stablehlo.constant dense<9.000000e+00> : tensor<f32>
    %5 = stablehlo.broadcast_in_dim %cst_0, dims = [] : (tensor<f32>) -> tensor<9x2xf32>
    %6 = stablehlo.subtract %4, %5 : tensor<9x2xf32>
    %cst_1 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %7 = stablehlo.broadcast_in_dim %cst_1, dims = [] : (tensor<f32>) -> tensor<9x2xf32>
    %8 = stablehlo.maximum %6, %7 : tensor<9x2xf32>
    %cst_2 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %9 = stablehlo.broadcast_in_dim %cst_2, dims = [] : (tensor<f32>) -> tensor<f32>
    %10 = "stablehlo.reduce_window"(%2, %9) <{base_dilations = array<i64: 1, 1, 1, 1>, padding = dense<0> : tensor<4x2xi64>, window_dilations = array<i64: 1, 1, 1, 1>, window_dimensions = array<i64: 1, 5, 5, 1>, window_strides = array<i64: 1, 1, 1, 1>}> ({
    ^bb0(%arg2: tensor<f32>, %arg3: tensor<f32>):
      %29 = stablehlo.add %arg2, %arg3 : tensor<f32>
      stablehlo.return %29 : tensor<f32>
    }) : (tensor<1x9x9x2xf32>, tensor<f32>) -> tensor<1x5x5x2xf32>
    %cst_3 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %11 = stablehlo.broadcast_in_dim %cst_3, dims = [] : (tensor<f32>) -> tensor<f32>
    %12 = "stablehlo.reduce_window"(%2, %11) <{base_dilations = array<i64: 1, 1, 1, 1>, padding = dense<[[0, 0], [2, 2], [2, 2], [0, 0]]> : tensor<4x2xi64>, window_dilations = array<i64: 1, 1, 1, 1>, window_dimensions = array<i64: 1, 5, 5, 1>, window_strides = array<i64: 1, 1, 1, 1>}> ({
    ^bb0(%arg2: tensor<f32>, %arg3: tensor<f32>):
      %29 = stablehlo.add %arg2, %arg3 : tensor<f32>
      stablehlo.return %29 : tensor<f32>
    }) : (tensor<1x9x9x2xf32>, tensor<f32>) -> tensor<1x9x9x2xf32>
    %c = stablehlo.constant dense<1> : tensor<i32>
    %13 = stablehlo.broadcast_in_dim %c, dims = [] : (tensor<i32>) -> tensor<6xi32>
    %14 = stablehlo.compare EQ, %arg1, %13, SIGNED : (tensor<6xi32>, tensor<6xi32>) -> tensor<6xi1>
    %15 = stablehlo.slice %arg0 [0:1, 0:1, 0:6, 0:1] : (tensor<1x9x9x2xf32>) -> tensor<1x1x6x1xf32>
    %16 = stablehlo.reshape %15 : (tensor<1x1x6x1xf32>) -> tensor<6xf32>
    %cst_4 = stablehlo.constant dense<-3.40282347E+38> : tensor<f32>
    %17 = call @_where(%14, %cst_4, %16) : (tensor<6xi1>, tensor<f32>, tensor<6xf32>) -> tensor<6xf32>
    %18 = stablehlo.convert %10 : (tensor<1x5x5x2xf32>) -> tensor<1x5x5x2xi32>
    %19 = stablehlo.convert %12 : (tensor<1x9x9x2xf32>) -> tensor<1x9x9x2xi32>
    %20 = stablehlo.sqrt %8 : tensor<9x2xf32>
    %cst_5 = stablehlo.constant dense<2.000000e+00> : tensor<f32>
    %21 = stablehlo.broadcast_in_dim %cst_5, dims = [] : (tensor<f32>) -> tensor<9x2xf32>
    %22 = stablehlo.divide %21, %20 : tensor<9x2xf32>
    %cst_6 = stablehlo.constant dense<3.000000e+00> : tensor<f32>
    %23 = stablehlo.broadcast_in_dim %cst_6, dims = [] : (tensor<f32>) -> tensor<9x2xf32>
    %24 = stablehlo.minimum %23, %22 : tensor<9x2xf32>
    %cst_7 = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %25 = stablehlo.broadcast_in_dim %cst_7, dims = [] : (tensor<f32>) -> tensor<4xf32>
    %26 = stablehlo.broadcast_in_dim %arg1, dims = [0] : (tensor<6xi32>) -> tensor<6x1xi32>
    %27 = "stablehlo.scatter"(%25, %26, %17) <{indices_are_sorted = false, scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>, unique_indices = false}> ({
    ^bb0(%arg2: tensor<f32>, %arg3: tensor<f32>):
      %29 = stablehlo.maximum %arg2, %arg3 : tensor<f32>
      stablehlo.return %29 : tensor<f32>
    }) : (tensor<4xf32>, tensor<6x1xi32>, tensor<6xf32>) -> tensor<4xf32>
    %28 = call @isinf(%27) : (tensor<4xf32>) -> tensor<4xi1>
    return %18, %19, %24, %28 : tensor<1x5x5x2xi32>, tensor<1x9x9x2xi32>, tensor<9x2xf32>, tensor<4xi1>
  }
  func.func private @_where(%arg0: tensor<6xi1>, %arg1: tensor<f32>, %arg2: tensor<6xf32>) -> tensor<6xf32> {
    %0 = stablehlo.broadcast_in_dim %arg1, dims = [] : (tensor<f32>) -> tensor<6xf32>
    %1 = stablehlo.select %arg0, %0, %arg2 : tensor<6xi1>, tensor<6xf32>
    return %1 : tensor<6xf32>
  }
  func.func private @isinf(%arg0: tensor<4xf32>) -> tensor<4xi1> {
    %0 = stablehlo.abs %arg0 : tensor<4xf32>
    %cst = stablehlo.constant dense<0x7F800000> : tensor<f32>
    %1 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<4xf32>
    %2 = stablehlo.compare EQ, %0, %1, FLOAT : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
    return %2 : tensor<4xi1>
  }
}
