// Products of two activations, as in attention.

let F = tensor<*xf32>
let I = tensor<*xi32>

parameters[
  opset   | Q8                       | Q32
  tf      | tensor<*xi8>             | tensor<*xi32>
  uniform | tensor<*x!tf_type.qint8> | tensor<*x!tf_type.qint32>
] {
  parameters[
    output  | finish     | Result
    int8    | requantize | ${Q8}
    float32 | dequantize | ${F}
  ] {
    func.func @${name}(
        %x: ${Q8}, %y: ${Q8}, %x_scale: ${F}, %x_zero: ${I}, %y_scale: ${F}, %y_zero: ${I},
        %output_scale: ${F}, %output_zero: ${I}) -> ${Result}
        attributes {opset = "${opset}", replaces = "BatchMatMul", output = "${output}",
                    becomes = "BATCH_MATMUL", operands = "activation activation"} {
      %left = func.call @internal_center_fn(%x, %x_zero) : (${Q8}, ${I}) -> ${I}
      %right = func.call @internal_center_fn(%y, %y_zero) : (${Q8}, ${I}) -> ${I}
      %products = "tf.BatchMatMulV2"(%left, %right) {adj_x = ${call.transpose_x}, adj_y = ${call.transpose_y}}
          : (${I}, ${I}) -> ${I}
      %sums = func.call @internal_as_sums_fn(%products) : (${I}) -> ${Q32}
      %scale = "tf.Mul"(%x_scale, %y_scale) : (${F}, ${F}) -> ${F}
      %low = "tf.Const"() {value = dense<-3.0e38> : tensor<f32>} : () -> ${F}
      %high = "tf.Const"() {value = dense<3.0e38> : tensor<f32>} : () -> ${F}
      %result = func.call @internal_${finish}_fn(%sums, %scale, %output_scale, %output_zero, %low, %high)
          : (${Q32}, ${F}, ${F}, ${I}, ${F}, ${F}) -> ${Result}
      func.return %result : ${Result}
    }
  }
}
