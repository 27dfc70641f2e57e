// Embedding tables: the rows keep the table's scale.

let F = tensor<*xf32>
let I = tensor<*xi32>
let Indices = tensor<*x${call.index_type}>

parameters[
  opset   | Q8                       | Q32
  tf      | tensor<*xi8>             | tensor<*xi32>
  uniform | tensor<*x!tf_type.qint8> | tensor<*x!tf_type.qint32>
] {
  func.func @${name}(
      %table: ${Q8}, %indices: ${Indices}, %scale: ${F}, %zero: ${I}, %output_scale: ${F}, %output_zero: ${I}) -> ${Q8}
      attributes {opset = "${opset}", replaces = "Gather", output = "int8",
                  becomes = "GATHER", operands = "shared plain"} {
    %axis = "tf.Const"() {value = dense<${call.axis}> : tensor<i32>} : () -> ${I}
    %rows = "tf.GatherV2"(%table, %indices, %axis) {batch_dims = ${call.batch_dims} : i64}
        : (${Q8}, ${Indices}, ${I}) -> ${Q8}
    func.return %rows : ${Q8}
  }

  func.func @${name}(
      %table: ${Q8}, %indices: ${Indices}, %scale: ${F}, %zero: ${I}, %output_scale: ${F}, %output_zero: ${I}) -> ${F}
      attributes {opset = "${opset}", replaces = "Gather", output = "float32",
                  becomes = "GATHER", operands = "shared plain"} {
    %axis = "tf.Const"() {value = dense<${call.axis}> : tensor<i32>} : () -> ${I}
    %rows = "tf.GatherV2"(%table, %indices, %axis) {batch_dims = ${call.batch_dims} : i64}
        : (${Q8}, ${Indices}, ${I}) -> ${Q8}
    %result = func.call @dequantize_i8(%rows, %scale, %zero) : (${Q8}, ${F}, ${I}) -> ${F}
    func.return %result : ${F}
  }
}
