//! Arithmetic whose last bit shows in the result.

use xconv::runtime::ndarray::array;

use crate::support::{convert_text, first_output, module};

#[test]
fn a_quotient_stays_whole_on_its_way_to_a_floor() {
    let floor = "stablehlo.floor %quotient : tensor<2xf32>";
    let ends = [
        format!("%y = {floor}"),
        "%moved = stablehlo.reverse %quotient, dims = [0] : tensor<2xf32>
         %y = stablehlo.floor %moved : tensor<2xf32>"
            .to_owned(),
        format!(
            r#"%first = stablehlo.slice %x [0:1] : (tensor<2xf32>) -> tensor<1xf32>
            %scalar = stablehlo.reshape %first : (tensor<1xf32>) -> tensor<f32>
            %test = stablehlo.compare EQ, %scalar, %scalar : (tensor<f32>, tensor<f32>) -> tensor<i1>
            %y = "stablehlo.if"(%test) ({{
              %inner = {floor}
              stablehlo.return %inner : tensor<2xf32>
            }}, {{
              stablehlo.return %x : tensor<2xf32>
            }}) : (tensor<i1>) -> tensor<2xf32>"#
        ),
    ];
    for end in ends {
        // In float32, 41 times the reciprocal of 41 is under one.
        let lines = format!(
            "%divisor = stablehlo.constant dense<41.0> : tensor<2xf32>
             %quotient = stablehlo.divide %x, %divisor : tensor<2xf32>
             {end}
             return %y : tensor<2xf32>"
        );
        let converted = convert_text(&module("%x: tensor<2xf32>", &lines), &Default::default()).unwrap();
        assert_eq!(first_output(&converted, &array![41.0, 41.0].into_dyn()), array![1.0, 1.0].into_dyn(), "{end}");
    }
}

#[test]
fn the_bits_of_a_product_are_added_as_integers() {
    let lines = "%w = stablehlo.constant dense<[[1.0, 0.0], [0.0, 2.0]]> : tensor<2x2xf32>
        %y = stablehlo.dot %x, %w : (tensor<1x2xf32>, tensor<2x2xf32>) -> tensor<1x2xf32>
        %bits = stablehlo.bitcast_convert %y : (tensor<1x2xf32>) -> tensor<1x2xi32>
        %steps = stablehlo.convert %x : (tensor<1x2xf32>) -> tensor<1x2xi32>
        %next = stablehlo.add %steps, %bits : tensor<1x2xi32>
        %out = stablehlo.bitcast_convert %next : (tensor<1x2xi32>) -> tensor<1x2xf32>
        return %out : tensor<1x2xf32>";
    let converted = convert_text(&module("%x: tensor<1x2xf32>", lines), &Default::default()).unwrap();
    let expected = array![[1f32.next_up(), 2f32.next_up()]].into_dyn();
    assert_eq!(first_output(&converted, &array![[1.0, 1.0]].into_dyn()), expected);
}
