//! Generated reducers, true ones and near misses: each raised graph gives what its body gives, element by element.

use xconv::runtime::Input;
use xconv::runtime::ndarray::Array2;
use xconv::{Format, Options};

use crate::support::{convert_text, load, module};

const ROWS: usize = 48;
const LENGTH: usize = 5;
const DIRECTIONS: [&str; 6] = ["GT", "GE", "LT", "LE", "EQ", "NE"];

type Pair = (f32, i32);

/// Whether the left pair is kept. A side is 0 for the left and 1 for the right.
#[derive(Debug, Clone)]
enum Test {
    Values(&'static str, [usize; 2]),
    Indices(&'static str, [usize; 2]),
    And(Box<Test>, Box<Test>),
    Or(Box<Test>, Box<Test>),
}

impl Test {
    fn holds(&self, pairs: [Pair; 2]) -> bool {
        let compare = |direction: &str, a: f32, b: f32| {
            [a > b, a >= b, a < b, a <= b, a == b, a != b][DIRECTIONS.iter().position(|own| *own == direction).unwrap()]
        };
        match self {
            &Self::Values(direction, [a, b]) => compare(direction, pairs[a].0, pairs[b].0),
            &Self::Indices(direction, [a, b]) => compare(direction, pairs[a].1 as f32, pairs[b].1 as f32),
            Self::And(a, b) => a.holds(pairs) && b.holds(pairs),
            Self::Or(a, b) => a.holds(pairs) || b.holds(pairs),
        }
    }

    /// Adds its operators to `lines`, and returns its value's name.
    fn print(&self, lines: &mut Vec<String>) -> String {
        let compare = |direction, name, [a, b]: [usize; 2], ty| {
            format!("compare {direction}, %{name}{a}, %{name}{b} : (tensor<{ty}>, tensor<{ty}>) -> tensor<i1>")
        };
        let operator = match self {
            &Self::Values(direction, sides) => compare(direction, "v", sides, "f32"),
            &Self::Indices(direction, sides) => compare(direction, "i", sides, "i32"),
            Self::And(a, b) => format!("and {}, {} : tensor<i1>", a.print(lines), b.print(lines)),
            Self::Or(a, b) => format!("or {}, {} : tensor<i1>", a.print(lines), b.print(lines)),
        };
        lines.push(format!("%t{} = stablehlo.{operator}", lines.len()));
        format!("%t{}", lines.len() - 1)
    }
}

#[derive(Debug)]
struct Reducer {
    keeps_value: Test,
    keeps_index: Test,
    start: Pair,
}

impl Reducer {
    /// JAX's argmax or argmin, with parts left out, commuted or changed.
    fn random(random: &mut fastrand::Rng) -> Self {
        let better = ["GT", "LT"][random.usize(..2)];
        let start = match random.usize(..4) {
            0 => (random.i32(-1..2) as f32, random.i32(-1..3)),
            _ => (if better == "GT" { f32::NEG_INFINITY } else { f32::INFINITY }, 0),
        };
        let [watches_nan, breaks_ties, shares_test] = [(); 3].map(|()| random.usize(..4) > 0);
        let mut varied = |direction: &'static str| match random.usize(..12) {
            0 => (DIRECTIONS[random.usize(..6)], [0, 1]),
            1 => (direction, [1, 0]),
            2..6 => {
                (DIRECTIONS[[2, 3, 0, 1, 4, 5][DIRECTIONS.iter().position(|own| *own == direction).unwrap()]], [1, 0])
            }
            _ => (direction, [0, 1]),
        };
        let [(wins, a), (ties, b), (is_earlier, c)] = [better, "EQ", "LT"].map(&mut varied);
        let mut keeps_value = Test::Values(wins, a);
        if watches_nan {
            keeps_value = Test::Or(keeps_value.into(), Test::Values("NE", [0, 0]).into());
        }
        let mut keeps_index = keeps_value.clone();
        if breaks_ties {
            let tie = Test::And(Test::Values(ties, b).into(), Test::Indices(is_earlier, c).into());
            keeps_index = Test::Or(tie.into(), keeps_index.into());
        }
        Self { keeps_value: if shares_test { keeps_index.clone() } else { keeps_value }, keeps_index, start }
    }

    fn combine(&self, left: Pair, right: Pair) -> Pair {
        let kept = |test: &Test| if test.holds([left, right]) { left } else { right };
        (kept(&self.keeps_value).0, kept(&self.keeps_index).1)
    }

    /// HLO fixes the order of the elements, and leaves their grouping open.
    fn allowed_results(&self, pairs: &[Pair]) -> Vec<Pair> {
        let mut results = if let [only] = pairs { vec![*only] } else { Vec::new() };
        for (left, right) in (1..pairs.len()).map(|middle| pairs.split_at(middle)) {
            let right = self.allowed_results(right);
            for left in self.allowed_results(left) {
                results.extend(right.iter().map(|&right| self.combine(left, right)));
            }
        }
        results
    }

    fn text(&self) -> String {
        let mut lines = Vec::new();
        let [value, index] = [&self.keeps_value, &self.keeps_index].map(|test| test.print(&mut lines));
        let (body, start, first, shape) =
            (lines.join("\n"), self.start.0.to_bits(), self.start.1, format!("{ROWS}x{LENGTH}"));
        let results = format!("tensor<{ROWS}xf32>, tensor<{ROWS}xi32>");
        let lines = format!(
            "%iota = stablehlo.iota dim = 1 : tensor<{shape}xi32>
            %start = stablehlo.constant dense<0x{start:08X}> : tensor<f32>
            %first = stablehlo.constant dense<{first}> : tensor<i32>
            %r:2 = stablehlo.reduce(%x init: %start), (%iota init: %first) across dimensions = [1]
                : (tensor<{shape}xf32>, tensor<{shape}xi32>, tensor<f32>, tensor<i32>) -> ({results})
            reducer(%v0: tensor<f32>, %v1: tensor<f32>) (%i0: tensor<i32>, %i1: tensor<i32>) {{
                {body}
                %v = stablehlo.select {value}, %v0, %v1 : tensor<i1>, tensor<f32>
                %i = stablehlo.select {index}, %i0, %i1 : tensor<i1>, tensor<i32>
                stablehlo.return %v, %i : tensor<f32>, tensor<i32>
            }}
            return %r#0, %r#1 : {results}"
        );
        module(&format!("%x: tensor<{shape}xf32>"), &lines)
    }
}

#[test]
fn raised_reducers_equal_direct_evaluation() {
    let mut as_text = Options::default();
    as_text.format = Format::Mlir;
    let mut raised = 0;
    for seed in 0..120 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let reducer = Reducer::random(random);
        let text = reducer.text();
        // Half of the rows may hold NaN, and nearly all hold ties.
        let draw = |(row, _)| [-2.0, -1.0, 0.0, 1.0, f32::NAN][random.usize(..4 + row % 2)];
        let x = Array2::from_shape_fn((ROWS, LENGTH), draw);
        let mut interpreter = load(&convert_text(&text, &Options::default()).unwrap()).interpreter().unwrap();
        let outputs = interpreter.run(&[Input::new("arg0", &x)]).unwrap();
        let (values, indices) = (outputs.get::<f32>("output_0").unwrap(), outputs.get::<i32>("output_1").unwrap());
        let allowed = |row: usize| {
            reducer.allowed_results(
                &[reducer.start].into_iter().chain(x.row(row).iter().copied().zip(0..)).collect::<Vec<_>>(),
            )
        };
        let same = |a: Pair, b: Pair| a.1 == b.1 && (a.0 == b.0 || a.0.is_nan() && b.0.is_nan());
        // A reducer whose result for NaN depends on the grouping gives NaN no meaning.
        let defines_nan = (0..ROWS).map(allowed).all(|results| results.iter().all(|&own| same(own, results[0])));
        for row in (0..ROWS).filter(|row| row % 2 == 0 || defines_nan) {
            let found = (values[row], indices[row]);
            assert!(allowed(row).into_iter().any(|own| same(own, found)), "{} gave {found:?}: {reducer:?}", x.row(row));
        }
        let printed = String::from_utf8(convert_text(&text, &as_text).unwrap().to_bytes().unwrap()).unwrap();
        raised += usize::from(printed.contains("tf.ArgM"));
    }
    assert!((50..115).contains(&raised), "{raised} became ArgMax or ArgMin");
}
