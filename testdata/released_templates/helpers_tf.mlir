// The tf opset: int8 tensors, and int32 arithmetic in ordinary operators.

let F = tensor<*xf32>
let I = tensor<*xi32>
let Q8 = tensor<*xi8>

func.func @quantize_i8(%real: ${F}, %scale: ${F}, %zero: ${I}) -> ${Q8} attributes {opset = "tf"} {
  %levels = func.call @internal_level_fn(%real, %scale, %zero) : (${F}, ${F}, ${I}) -> ${Q8}
  func.return %levels : ${Q8}
}

func.func @dequantize_i8(%levels: ${Q8}, %scale: ${F}, %zero: ${I}) -> ${F} attributes {opset = "tf"} {
  %centered = func.call @internal_center_fn(%levels, %zero) : (${Q8}, ${I}) -> ${I}
  %steps = "tf.Cast"(%centered) : (${I}) -> ${F}
  %real = "tf.Mul"(%steps, %scale) : (${F}, ${F}) -> ${F}
  func.return %real : ${F}
}

func.func @internal_widen_fn(%levels: ${Q8}) -> ${I} attributes {opset = "tf"} {
  %wide = "tf.Cast"(%levels) : (${Q8}) -> ${I}
  func.return %wide : ${I}
}

func.func @internal_as_sums_fn(%products: ${I}) -> ${I} attributes {opset = "tf"} {
  %sums = "tf.Identity"(%products) : (${I}) -> ${I}
  func.return %sums : ${I}
}

// Weights arrive in TFLite's layout. A depthwise convolution is one with a group for each input channel.
parameters[
  main_op         | order
  Conv2D          | 1, 2, 3, 0
  DepthwiseConv2D | 1, 2, 0, 3
] {
  func.func @internal_${main_op}_fn(
      %input: ${Q8}, %weights: ${Q8}, %input_scale: ${F}, %input_zero: ${I}, %weights_scale: ${F}, %weights_zero: ${I})
      -> ${I} attributes {opset = "tf"} {
    %centered = func.call @internal_center_fn(%input, %input_zero) : (${Q8}, ${I}) -> ${I}
    %wide = "tf.Cast"(%weights) : (${Q8}) -> ${I}
    %order = "tf.Const"() {value = dense<[${order}]> : tensor<4xi32>} : () -> ${I}
    %filter = "tf.Transpose"(%wide, %order) : (${I}, ${I}) -> ${I}
    %sums = "tf.Conv2D"(%centered, %filter)
        {strides = [1, ${call.strides}, 1], dilations = [1, ${call.dilations}, 1], padding = "${call.padding}"}
        : (${I}, ${I}) -> ${I}
    func.return %sums : ${I}
  }
}

func.func @internal_MatMul_fn(
    %input: ${Q8}, %weights: ${Q8}, %input_scale: ${F}, %input_zero: ${I}, %weights_scale: ${F}, %weights_zero: ${I})
    -> ${I} attributes {opset = "tf"} {
  %centered = func.call @internal_center_fn(%input, %input_zero) : (${Q8}, ${I}) -> ${I}
  %shape = "tf.Const"() {value = dense<[-1, ${call.depth}]> : tensor<2xi32>} : () -> ${I}
  %rows = "tf.Reshape"(%centered, %shape) : (${I}, ${I}) -> ${I}
  %wide = "tf.Cast"(%weights) : (${Q8}) -> ${I}
  %sums = "tf.MatMul"(%rows, %wide) {transpose_a = false, transpose_b = true} : (${I}, ${I}) -> ${I}
  func.return %sums : ${I}
}

func.func @internal_Einsum_fn(
    %input: ${Q8}, %weights: ${Q8}, %input_scale: ${F}, %input_zero: ${I}, %weights_scale: ${F}, %weights_zero: ${I})
    -> ${I} attributes {opset = "tf"} {
  %centered = func.call @internal_center_fn(%input, %input_zero) : (${Q8}, ${I}) -> ${I}
  %wide = "tf.Cast"(%weights) : (${Q8}) -> ${I}
  %sums = "tf.Einsum"(%centered, %wide) {equation = "...i,oi->...o"} : (${I}, ${I}) -> ${I}
  func.return %sums : ${I}
}

func.func @internal_add_bias_fn(%sums: ${I}, %bias: ${I}, %scale: ${F}, %zero: ${I}) -> ${I} attributes {opset = "tf"} {
  %biased = "tf.AddV2"(%sums, %bias) : (${I}, ${I}) -> ${I}
  func.return %biased : ${I}
}

func.func @internal_dequantize_fn(
    %sums: ${I}, %scale: ${F}, %output_scale: ${F}, %output_zero: ${I}, %low: ${F}, %high: ${F}) -> ${F}
    attributes {opset = "tf"} {
  %steps = "tf.Cast"(%sums) : (${I}) -> ${F}
  %real = "tf.Mul"(%steps, %scale) : (${F}, ${F}) -> ${F}
  %clamped = "tf.ClipByValue"(%real, %low, %high) : (${F}, ${F}, ${F}) -> ${F}
  func.return %clamped : ${F}
}

func.func @internal_requantize_fn(
    %sums: ${I}, %scale: ${F}, %output_scale: ${F}, %output_zero: ${I}, %low: ${F}, %high: ${F}) -> ${Q8}
    attributes {opset = "tf"} {
  %real = func.call @internal_dequantize_fn(%sums, %scale, %output_scale, %output_zero, %low, %high)
      : (${I}, ${F}, ${F}, ${I}, ${F}, ${F}) -> ${F}
  %levels = func.call @internal_level_fn(%real, %output_scale, %output_zero) : (${F}, ${F}, ${I}) -> ${Q8}
  func.return %levels : ${Q8}
}
