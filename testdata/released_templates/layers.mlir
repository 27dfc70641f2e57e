// Convolutions and dense layers: accumulate, add the bias, requantize or dequantize, clamp.

let F = tensor<*xf32>
let I = tensor<*xi32>

let becomes.Conv2D = CONV_2D
let becomes.DepthwiseConv2D = DEPTHWISE_CONV_2D
let becomes.Conv3D = CONV_3D
let becomes.MatMul = FULLY_CONNECTED
let becomes.Einsum = FULLY_CONNECTED keep_num_dims

parameters[
  opset   | Q8                       | Q32
  tf      | tensor<*xi8>             | tensor<*xi32>
  uniform | tensor<*x!tf_type.qint8> | tensor<*x!tf_type.qint32>
] {
  for main_op in [Conv2D, DepthwiseConv2D, Conv3D, MatMul, Einsum] {
    parameters[
      activation | low     | high
                 | -3.0e38 | 3.0e38
      Relu       | 0.0     | 3.0e38
      Relu6      | 0.0     | 6.0
      ReluN1To1  | -1.0    | 1.0
    ] {
      parameters[
        output  | finish     | Result
        int8    | requantize | ${Q8}
        float32 | dequantize | ${F}
      ] {
        func.func @${name}(
            %input: ${Q8}, %weights: ${Q8}, %input_scale: ${F}, %input_zero: ${I},
            %weights_scale: ${F}, %weights_zero: ${I}, %output_scale: ${F}, %output_zero: ${I}) -> ${Result}
            attributes {opset = "${opset}", replaces = "${main_op} ${activation}", output = "${output}",
                        becomes = "${becomes.${main_op}}", operands = "activation per_channel"} {
          %sums = func.call @internal_${main_op}_fn(
              %input, %weights, %input_scale, %input_zero, %weights_scale, %weights_zero)
              : (${Q8}, ${Q8}, ${F}, ${I}, ${F}, ${I}) -> ${Q32}
          %scale = "tf.Mul"(%input_scale, %weights_scale) : (${F}, ${F}) -> ${F}
          %low = "tf.Const"() {value = dense<${low}> : tensor<f32>} : () -> ${F}
          %high = "tf.Const"() {value = dense<${high}> : tensor<f32>} : () -> ${F}
          %result = func.call @internal_${finish}_fn(%sums, %scale, %output_scale, %output_zero, %low, %high)
              : (${Q32}, ${F}, ${F}, ${I}, ${F}, ${F}) -> ${Result}
          func.return %result : ${Result}
        }

        func.func @${name}(
            %input: ${Q8}, %weights: ${Q8}, %bias: ${Q32}, %input_scale: ${F}, %input_zero: ${I},
            %weights_scale: ${F}, %weights_zero: ${I}, %output_scale: ${F}, %output_zero: ${I}) -> ${Result}
            attributes {opset = "${opset}", replaces = "${main_op} BiasAdd ${activation}", output = "${output}",
                        becomes = "${becomes.${main_op}}", operands = "activation per_channel bias"} {
          %sums = func.call @internal_${main_op}_fn(
              %input, %weights, %input_scale, %input_zero, %weights_scale, %weights_zero)
              : (${Q8}, ${Q8}, ${F}, ${I}, ${F}, ${I}) -> ${Q32}
          %scale = "tf.Mul"(%input_scale, %weights_scale) : (${F}, ${F}) -> ${F}
          %biased = func.call @internal_add_bias_fn(%sums, %bias, %scale, %weights_zero)
              : (${Q32}, ${Q32}, ${F}, ${I}) -> ${Q32}
          %low = "tf.Const"() {value = dense<${low}> : tensor<f32>} : () -> ${F}
          %high = "tf.Const"() {value = dense<${high}> : tensor<f32>} : () -> ${F}
          %result = func.call @internal_${finish}_fn(%biased, %scale, %output_scale, %output_zero, %low, %high)
              : (${Q32}, ${F}, ${F}, ${I}, ${F}, ${F}) -> ${Result}
          func.return %result : ${Result}
        }
      }
    }
  }
}
