// The uniform opset: qint8 and qint32 tensors, and the UniformQuantized operators.

let F = tensor<*xf32>
let I = tensor<*xi32>
let I8 = tensor<*xi8>
let Q8 = tensor<*x!tf_type.qint8>
let Q32 = tensor<*x!tf_type.qint32>

let int8 = quantization_min_val = -128, quantization_max_val = 127
let int32 = quantization_min_val = -2147483648, quantization_max_val = 2147483647
let lhs.int8 = lhs_quantization_min_val = -128, lhs_quantization_max_val = 127
let rhs.int8 = rhs_quantization_min_val = -128, rhs_quantization_max_val = 127
let output.int8 = output_quantization_min_val = -128, output_quantization_max_val = 127
let lhs.int32 = lhs_quantization_min_val = -2147483648, lhs_quantization_max_val = 2147483647
let rhs.int32 = rhs_quantization_min_val = -2147483648, rhs_quantization_max_val = 2147483647
let input.int32 = input_quantization_min_val = -2147483648, input_quantization_max_val = 2147483647
let output.int32 = output_quantization_min_val = -2147483648, output_quantization_max_val = 2147483647

func.func @quantize_i8(%real: ${F}, %scale: ${F}, %zero: ${I}) -> ${Q8} attributes {opset = "uniform"} {
  %levels = "tf.UniformQuantize"(%real, %scale, %zero) {quantization_axis = -1, ${int8}} : (${F}, ${F}, ${I}) -> ${Q8}
  func.return %levels : ${Q8}
}

func.func @dequantize_i8(%levels: ${Q8}, %scale: ${F}, %zero: ${I}) -> ${F} attributes {opset = "uniform"} {
  %real = "tf.UniformDequantize"(%levels, %scale, %zero) {quantization_axis = -1, ${int8}} : (${Q8}, ${F}, ${I}) -> ${F}
  func.return %real : ${F}
}

func.func @internal_widen_fn(%levels: ${Q8}) -> ${I} attributes {opset = "uniform"} {
  %plain = "tf.Bitcast"(%levels) : (${Q8}) -> ${I8}
  %wide = "tf.Cast"(%plain) : (${I8}) -> ${I}
  func.return %wide : ${I}
}

func.func @internal_as_sums_fn(%products: ${I}) -> ${Q32} attributes {opset = "uniform"} {
  %sums = "tf.Bitcast"(%products) : (${I}) -> ${Q32}
  func.return %sums : ${Q32}
}

parameters[
  kind | Quantized | Plain
  i8   | ${Q8}     | ${I8}
  i32  | ${Q32}    | ${I}
] {
  func.func @internal_transpose_${kind}_fn(%x: ${Quantized}, %order: ${I}) -> ${Quantized} attributes {opset = "uniform"} {
    %plain = "tf.Bitcast"(%x) : (${Quantized}) -> ${Plain}
    %moved = "tf.Transpose"(%plain, %order) : (${Plain}, ${I}) -> ${Plain}
    %result = "tf.Bitcast"(%moved) : (${Plain}) -> ${Quantized}
    func.return %result : ${Quantized}
  }
}

// The operator's default layout has the channels first, in images and in weights.
parameters[
  main_op         | order
  Conv2D          | 0, 3, 1, 2
  DepthwiseConv2D | 3, 0, 1, 2
] {
  func.func @internal_${main_op}_fn(
      %input: ${Q8}, %weights: ${Q8}, %input_scale: ${F}, %input_zero: ${I}, %weights_scale: ${F}, %weights_zero: ${I})
      -> ${Q32} attributes {opset = "uniform"} {
    %channels_first = "tf.Const"() {value = dense<[0, 3, 1, 2]> : tensor<4xi32>} : () -> ${I}
    %channels_last = "tf.Const"() {value = dense<[0, 2, 3, 1]> : tensor<4xi32>} : () -> ${I}
    %order = "tf.Const"() {value = dense<[${order}]> : tensor<4xi32>} : () -> ${I}
    %x = func.call @internal_transpose_i8_fn(%input, %channels_first) : (${Q8}, ${I}) -> ${Q8}
    %filter = func.call @internal_transpose_i8_fn(%weights, %order) : (${Q8}, ${I}) -> ${Q8}
    %scale = "tf.Mul"(%input_scale, %weights_scale) : (${F}, ${F}) -> ${F}
    %planes = "tf.UniformQuantizedConvolution"(
        %x, %filter, %input_scale, %input_zero, %weights_scale, %weights_zero, %scale, %weights_zero)
        {window_strides = [${call.strides}], rhs_dilation = [${call.dilations}], padding = "${call.padding}",
         feature_group_count = ${call.groups},
         lhs_quantization_axis = -1, ${lhs.int8},
         rhs_quantization_axis = 0, ${rhs.int8},
         output_quantization_axis = 1, ${output.int32}}
        : (${Q8}, ${Q8}, ${F}, ${I}, ${F}, ${I}, ${F}, ${I}) -> ${Q32}
    %sums = func.call @internal_transpose_i32_fn(%planes, %channels_last) : (${Q32}, ${I}) -> ${Q32}
    func.return %sums : ${Q32}
  }
}

func.func @internal_MatMul_fn(
    %input: ${Q8}, %weights: ${Q8}, %input_scale: ${F}, %input_zero: ${I}, %weights_scale: ${F}, %weights_zero: ${I})
    -> ${Q32} attributes {opset = "uniform"} {
  %shape = "tf.Const"() {value = dense<[-1, ${call.depth}]> : tensor<2xi32>} : () -> ${I}
  %rows = "tf.Reshape"(%input, %shape) : (${Q8}, ${I}) -> ${Q8}
  %order = "tf.Const"() {value = dense<[1, 0]> : tensor<2xi32>} : () -> ${I}
  %columns = func.call @internal_transpose_i8_fn(%weights, %order) : (${Q8}, ${I}) -> ${Q8}
  %scale = "tf.Mul"(%input_scale, %weights_scale) : (${F}, ${F}) -> ${F}
  %sums = "tf.UniformQuantizedDot"(
      %rows, %columns, %input_scale, %input_zero, %weights_scale, %weights_zero, %scale, %weights_zero)
      {lhs_quantization_axis = -1, ${lhs.int8},
       rhs_quantization_axis = 1, ${rhs.int8},
       output_quantization_axis = 1, ${output.int32}}
      : (${Q8}, ${Q8}, ${F}, ${I}, ${F}, ${I}, ${F}, ${I}) -> ${Q32}
  func.return %sums : ${Q32}
}

func.func @internal_Einsum_fn(
    %input: ${Q8}, %weights: ${Q8}, %input_scale: ${F}, %input_zero: ${I}, %weights_scale: ${F}, %weights_zero: ${I})
    -> ${Q32} attributes {opset = "uniform"} {
  %rows = func.call @internal_MatMul_fn(%input, %weights, %input_scale, %input_zero, %weights_scale, %weights_zero)
      : (${Q8}, ${Q8}, ${F}, ${I}, ${F}, ${I}) -> ${Q32}
  %sums = func.call @internal_restore_axes_fn(%rows, %input) : (${Q32}, ${Q8}) -> ${Q32}
  func.return %sums : ${Q32}
}

func.func @internal_add_bias_fn(%sums: ${Q32}, %bias: ${Q32}, %scale: ${F}, %zero: ${I}) -> ${Q32}
    attributes {opset = "uniform"} {
  %biased = "tf.UniformQuantizedAdd"(%sums, %bias, %scale, %zero, %scale, %zero, %scale, %zero)
      {lhs_quantization_axis = ${call.scale_axis}, ${lhs.int32},
       rhs_quantization_axis = 0, ${rhs.int32},
       output_quantization_axis = ${call.scale_axis}, ${output.int32}}
      : (${Q32}, ${Q32}, ${F}, ${I}, ${F}, ${I}, ${F}, ${I}) -> ${Q32}
  func.return %biased : ${Q32}
}

func.func @internal_dequantize_fn(
    %sums: ${Q32}, %scale: ${F}, %output_scale: ${F}, %output_zero: ${I}, %low: ${F}, %high: ${F}) -> ${F}
    attributes {opset = "uniform"} {
  %zeros = "tf.ZerosLike"(%scale) : (${F}) -> ${F}
  %zero = "tf.Cast"(%zeros) : (${F}) -> ${I}
  %real = "tf.UniformDequantize"(%sums, %scale, %zero) {quantization_axis = ${call.scale_axis}, ${int32}}
      : (${Q32}, ${F}, ${I}) -> ${F}
  %clamped = "tf.ClipByValue"(%real, %low, %high) : (${F}, ${F}, ${F}) -> ${F}
  func.return %clamped : ${F}
}

func.func @internal_requantize_fn(
    %sums: ${Q32}, %scale: ${F}, %output_scale: ${F}, %output_zero: ${I}, %low: ${F}, %high: ${F}) -> ${Q8}
    attributes {opset = "uniform"} {
  %zeros = "tf.ZerosLike"(%scale) : (${F}) -> ${F}
  %zero = "tf.Cast"(%zeros) : (${F}) -> ${I}
  %levels = "tf.UniformRequantize"(%sums, %scale, %zero, %output_scale, %output_zero)
      {input_quantization_axis = ${call.scale_axis}, ${input.int32},
       output_quantization_axis = -1, ${output.int8}}
      : (${Q32}, ${F}, ${I}, ${F}, ${I}) -> ${Q8}
  %plain = "tf.Bitcast"(%levels) : (${Q8}) -> ${I8}
  %lowest = func.call @internal_level_fn(%low, %output_scale, %output_zero) : (${F}, ${F}, ${I}) -> ${I8}
  %highest = func.call @internal_level_fn(%high, %output_scale, %output_zero) : (${F}, ${F}, ${I}) -> ${I8}
  %clamped = "tf.ClipByValue"(%plain, %lowest, %highest) : (${I8}, ${I8}, ${I8}) -> ${I8}
  %result = "tf.Bitcast"(%clamped) : (${I8}) -> ${Q8}
  func.return %result : ${Q8}
}
