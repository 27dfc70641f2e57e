// Helpers that are the same in both opsets, since no UniformQuantized operator does their work.

let F = tensor<*xf32>
let I = tensor<*xi32>
let Doubles = tensor<*xf64>

parameters[
  opset   | Q8                       | Q32
  tf      | tensor<*xi8>             | tensor<*xi32>
  uniform | tensor<*x!tf_type.qint8> | tensor<*x!tf_type.qint32>
] {
  func.func @internal_center_fn(%levels: ${Q8}, %zero: ${I}) -> ${I} attributes {opset = "${opset}"} {
    %wide = func.call @internal_widen_fn(%levels) : (${Q8}) -> ${I}
    %centered = "tf.Sub"(%wide, %zero) : (${I}, ${I}) -> ${I}
    func.return %centered : ${I}
  }

  // The level nearest to each real value, within int8.
  func.func @internal_level_fn(%real: ${F}, %scale: ${F}, %zero: ${I}) -> tensor<*xi8> attributes {opset = "${opset}"} {
    %steps = "tf.RealDiv"(%real, %scale) : (${F}, ${F}) -> ${F}
    %whole = "tf.Round"(%steps) : (${F}) -> ${F}
    %offset = "tf.Cast"(%zero) : (${I}) -> ${F}
    %level = "tf.AddV2"(%whole, %offset) : (${F}, ${F}) -> ${F}
    %lowest = "tf.Const"() {value = dense<-128.0> : tensor<f32>} : () -> ${F}
    %highest = "tf.Const"() {value = dense<127.0> : tensor<f32>} : () -> ${F}
    %clamped = "tf.ClipByValue"(%level, %lowest, %highest) : (${F}, ${F}, ${F}) -> ${F}
    %narrow = "tf.Cast"(%clamped) : (${F}) -> tensor<*xi8>
    func.return %narrow : tensor<*xi8>
  }

  // Gives the rows of a dense layer's result the leading axes of its input.
  func.func @internal_restore_axes_fn(%rows: ${Q32}, %input: ${Q8}) -> ${Q32} attributes {opset = "${opset}"} {
    %input_shape = "tf.Shape"(%input) : (${Q8}) -> ${I}
    %begin = "tf.Const"() {value = dense<[0]> : tensor<1xi32>} : () -> ${I}
    %count = "tf.Const"() {value = dense<[${call.last_axis}]> : tensor<1xi32>} : () -> ${I}
    %leading = "tf.Slice"(%input_shape, %begin, %count) : (${I}, ${I}, ${I}) -> ${I}
    %units = "tf.Const"() {value = dense<[${call.channels}]> : tensor<1xi32>} : () -> ${I}
    %axis = "tf.Const"() {value = dense<0> : tensor<i32>} : () -> ${I}
    %shape = "tf.ConcatV2"(%leading, %units, %axis) : (${I}, ${I}, ${I}) -> ${I}
    %sums = "tf.Reshape"(%rows, %shape) : (${Q32}, ${I}) -> ${Q32}
    func.return %sums : ${Q32}
  }

  // TensorFlow has no integer Conv3D. Doubles hold every int32 sum exactly.
  func.func @internal_Conv3D_fn(
      %input: ${Q8}, %weights: ${Q8}, %input_scale: ${F}, %input_zero: ${I}, %weights_scale: ${F}, %weights_zero: ${I})
      -> ${Q32} attributes {opset = "${opset}"} {
    %centered = func.call @internal_center_fn(%input, %input_zero) : (${Q8}, ${I}) -> ${I}
    %wide = func.call @internal_widen_fn(%weights) : (${Q8}) -> ${I}
    %x = "tf.Cast"(%centered) : (${I}) -> ${Doubles}
    %filter = "tf.Cast"(%wide) : (${I}) -> ${Doubles}
    %exact = "tf.Conv3D"(%x, %filter)
        {strides = [1, ${call.strides}, 1], dilations = [1, ${call.dilations}, 1], padding = "${call.padding}"}
        : (${Doubles}, ${Doubles}) -> ${Doubles}
    %products = "tf.Cast"(%exact) : (${Doubles}) -> ${I}
    %sums = func.call @internal_as_sums_fn(%products) : (${I}) -> ${Q32}
    func.return %sums : ${Q32}
  }

  func.func @internal_Conv2DTranspose_fn(%input: ${Q8}, %weights: ${Q8}, %shape: ${I}, %input_zero: ${I}) -> ${Q32}
      attributes {opset = "${opset}"} {
    %centered = func.call @internal_center_fn(%input, %input_zero) : (${Q8}, ${I}) -> ${I}
    %wide = func.call @internal_widen_fn(%weights) : (${Q8}) -> ${I}
    %order = "tf.Const"() {value = dense<[1, 2, 0, 3]> : tensor<4xi32>} : () -> ${I}
    %filter = "tf.Transpose"(%wide, %order) : (${I}, ${I}) -> ${I}
    %products = "tf.Conv2DBackpropInput"(%shape, %filter, %centered)
        {strides = [1, ${call.strides}, 1], padding = "${call.padding}"} : (${I}, ${I}, ${I}) -> ${I}
    %sums = func.call @internal_as_sums_fn(%products) : (${I}) -> ${Q32}
    func.return %sums : ${Q32}
  }
}
