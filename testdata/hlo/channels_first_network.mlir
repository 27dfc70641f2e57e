module @jit_channels_first_network attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<1x2x8x8xf32>) -> (tensor<1x3xf32> {jax.result_info = "result[0]"}) {
    %cst = stablehlo.constant dense<[[[[0.705620944, 0.160062879, 0.391495198], [0.896357298, 0.747023225, -0.390911162], [0.380035371, -0.0605428815, -0.0412875414]], [[0.164239407, 0.0576174296, 0.581709385], [0.304415077, 0.0486700051, 0.177545294], [0.133469731, 0.597631633, -8.206330e-02]]], [[[0.125227079, -0.341638297, -1.02119589], [0.26144743, 0.345774472, -2.968660e-01], [0.907901823, -0.58174628, 0.0183034074]], [[-0.0748735368, 0.613111674, 0.587743521], [0.0619789697, 0.15126501, -0.355114311], [-0.792318583, -0.139164865, 0.0625395849]]], [[[0.492116272, 0.480951935, -0.154930726], [-0.120921098, -0.419421196, -0.568007171], [-0.682508051, 0.780310153, -0.203860879]], [[-0.175229713, -0.501118124, 0.310996145], [-0.645559132, -0.0850961133, -0.358186632], [1.547610e-01, -0.204322055, -0.472252876]]], [[[-0.0112728914, 0.171332747, 0.0266068894], [0.120988756, -0.253728837, -0.145096466], [-0.268984169, -0.143821269, -0.325258523]], [[-6.905130e-01, 0.0709704533, -0.160712376], [-0.652079344, 0.185112908, -0.36291936], [0.0207781587, 0.291636229, 0.0515931658]]]]> : tensor<4x2x3x3xf32>
    %cst_0 = stablehlo.constant dense<[[[0.45576027]], [[-0.49393034]], [[0.160936654]], [[-0.273924023]]]> : tensor<4x1x1xf32>
    %cst_1 = stablehlo.constant dense<[[[[-0.348318845, -0.23153986, -0.124621011], [0.0224661361, -0.466059923, 0.360330582], [0.186264977, -0.614497482, 0.595300853]]], [[[0.758355677, 0.471511841, -0.0719699338], [-0.428301036, 0.421780705, -0.161270782], [0.488978028, 0.0833099931, 0.390655607]]], [[[0.142546564, 0.282629281, 0.00420000823], [0.714348197, 0.0507648364, 0.160795748], [0.753260255, -0.539103627, -0.50819397]]], [[[0.387758672, -0.469249368, 0.777448475], [-0.165447593, -0.298981935, 0.769176781], [0.592205942, 0.747023582, 0.362417877]]]]> : tensor<4x1x3x3xf32>
    %cst_2 = stablehlo.constant dense<[[-0.34449026, 0.764025986, -0.107201345], [0.320982546, 0.378900796, -0.0620040372], [0.245631754, 0.368882656, 0.150570214], [-0.439760327, 0.119295269, 0.530554354]]> : tensor<4x3xf32>
    %cst_3 = stablehlo.constant dense<[-0.277827144, -0.0598538145, -0.174061418]> : tensor<3xf32>
    %0 = stablehlo.convolution(%arg0, %cst) dim_numbers = [b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1], window = {stride = [1, 1], pad = [[1, 1], [1, 1]], lhs_dilate = [1, 1], rhs_dilate = [1, 1], reverse = [false, false]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64, precision_config = [#stablehlo<precision DEFAULT>, #stablehlo<precision DEFAULT>]} : (tensor<1x2x8x8xf32>, tensor<4x2x3x3xf32>) -> tensor<1x4x8x8xf32>
    %1 = stablehlo.broadcast_in_dim %cst_0, dims = [1, 2, 3] : (tensor<4x1x1xf32>) -> tensor<1x4x1x1xf32>
    %2 = stablehlo.broadcast_in_dim %1, dims = [0, 1, 2, 3] : (tensor<1x4x1x1xf32>) -> tensor<1x4x8x8xf32>
    %3 = stablehlo.add %0, %2 : tensor<1x4x8x8xf32>
    %4 = call @relu6(%3) : (tensor<1x4x8x8xf32>) -> tensor<1x4x8x8xf32>
    %cst_4 = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %5 = stablehlo.broadcast_in_dim %cst_4, dims = [] : (tensor<f32>) -> tensor<f32>
    %6 = "stablehlo.reduce_window"(%4, %5) <{base_dilations = array<i64: 1, 1, 1, 1>, padding = dense<0> : tensor<4x2xi64>, window_dilations = array<i64: 1, 1, 1, 1>, window_dimensions = array<i64: 1, 1, 2, 2>, window_strides = array<i64: 1, 1, 2, 2>}> ({
    ^bb0(%arg1: tensor<f32>, %arg2: tensor<f32>):
      %30 = stablehlo.maximum %arg1, %arg2 : tensor<f32>
      stablehlo.return %30 : tensor<f32>
    }) : (tensor<1x4x8x8xf32>, tensor<f32>) -> tensor<1x4x4x4xf32>
    %7 = stablehlo.convolution(%6, %cst_1) dim_numbers = [b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1], window = {stride = [1, 1], pad = [[1, 1], [1, 1]], lhs_dilate = [1, 1], rhs_dilate = [1, 1], reverse = [false, false]} {batch_group_count = 1 : i64, feature_group_count = 4 : i64, precision_config = [#stablehlo<precision DEFAULT>, #stablehlo<precision DEFAULT>]} : (tensor<1x4x4x4xf32>, tensor<4x1x3x3xf32>) -> tensor<1x4x4x4xf32>
    %8 = call @relu(%7) : (tensor<1x4x4x4xf32>) -> tensor<1x4x4x4xf32>
    %cst_5 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %9 = stablehlo.broadcast_in_dim %cst_5, dims = [] : (tensor<f32>) -> tensor<f32>
    %10 = "stablehlo.reduce_window"(%8, %9) <{base_dilations = array<i64: 1, 1, 1, 1>, padding = dense<0> : tensor<4x2xi64>, window_dilations = array<i64: 1, 1, 1, 1>, window_dimensions = array<i64: 1, 1, 2, 2>, window_strides = array<i64: 1, 1, 2, 2>}> ({
    ^bb0(%arg1: tensor<f32>, %arg2: tensor<f32>):
      %30 = stablehlo.add %arg1, %arg2 : tensor<f32>
      stablehlo.return %30 : tensor<f32>
    }) : (tensor<1x4x4x4xf32>, tensor<f32>) -> tensor<1x4x2x2xf32>
    %cst_6 = stablehlo.constant dense<4.000000e+00> : tensor<f32>
    %11 = stablehlo.broadcast_in_dim %cst_6, dims = [] : (tensor<f32>) -> tensor<1x4x2x2xf32>
    %12 = stablehlo.divide %10, %11 : tensor<1x4x2x2xf32>
    %cst_7 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %13 = stablehlo.reduce(%12 init: %cst_7) applies stablehlo.add across dimensions = [2, 3] : (tensor<1x4x2x2xf32>, tensor<f32>) -> tensor<1x4xf32>
    %cst_8 = stablehlo.constant dense<4.000000e+00> : tensor<f32>
    %14 = stablehlo.broadcast_in_dim %cst_8, dims = [] : (tensor<f32>) -> tensor<1x4xf32>
    %15 = stablehlo.divide %13, %14 : tensor<1x4xf32>
    %16 = stablehlo.dot_general %15, %cst_2, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<1x4xf32>, tensor<4x3xf32>) -> tensor<1x3xf32>
    %17 = stablehlo.broadcast_in_dim %cst_3, dims = [1] : (tensor<3xf32>) -> tensor<1x3xf32>
    %18 = stablehlo.add %16, %17 : tensor<1x3xf32>
    %cst_9 = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %19 = stablehlo.reduce(%18 init: %cst_9) applies stablehlo.maximum across dimensions = [1] : (tensor<1x3xf32>, tensor<f32>) -> tensor<1xf32>
    %cst_10 = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %20 = stablehlo.broadcast_in_dim %cst_10, dims = [] : (tensor<f32>) -> tensor<1xf32>
    %21 = stablehlo.maximum %20, %19 : tensor<1xf32>
    %22 = stablehlo.broadcast_in_dim %21, dims = [0] : (tensor<1xf32>) -> tensor<1x1xf32>
    %23 = stablehlo.broadcast_in_dim %22, dims = [0, 1] : (tensor<1x1xf32>) -> tensor<1x3xf32>
    %24 = stablehlo.subtract %18, %23 : tensor<1x3xf32>
    %25 = stablehlo.exponential %24 : tensor<1x3xf32>
    %cst_11 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %26 = stablehlo.reduce(%25 init: %cst_11) applies stablehlo.add across dimensions = [1] : (tensor<1x3xf32>, tensor<f32>) -> tensor<1xf32>
    %27 = stablehlo.broadcast_in_dim %26, dims = [0] : (tensor<1xf32>) -> tensor<1x1xf32>
    %28 = stablehlo.broadcast_in_dim %27, dims = [0, 1] : (tensor<1x1xf32>) -> tensor<1x3xf32>
    %29 = stablehlo.divide %25, %28 : tensor<1x3xf32>
    return %29 : tensor<1x3xf32>
  }
  func.func private @relu6(%arg0: tensor<1x4x8x8xf32>) -> tensor<1x4x8x8xf32> {
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %0 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<1x4x8x8xf32>
    %1 = stablehlo.maximum %arg0, %0 : tensor<1x4x8x8xf32>
    %cst_0 = stablehlo.constant dense<6.000000e+00> : tensor<f32>
    %2 = stablehlo.broadcast_in_dim %cst_0, dims = [] : (tensor<f32>) -> tensor<1x4x8x8xf32>
    %3 = stablehlo.minimum %1, %2 : tensor<1x4x8x8xf32>
    return %3 : tensor<1x4x8x8xf32>
  }
  func.func private @relu(%arg0: tensor<1x4x4x4xf32>) -> tensor<1x4x4x4xf32> {
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %0 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<1x4x4x4xf32>
    %1 = stablehlo.maximum %arg0, %0 : tensor<1x4x4x4xf32>
    return %1 : tensor<1x4x4x4xf32>
  }
}
