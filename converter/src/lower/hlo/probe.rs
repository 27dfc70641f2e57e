//! Finds out what a reducer or a comparator does by running it.
//!
//! A function made of comparisons, selections and logic sees nothing but how its arguments are ordered, among
//! themselves and against its constants. A few values between each two constants bring about every such ordering, so
//! its results on those are a proof of what it does on all.

use std::cmp::Ordering;

use xconv_ir::op::{Activation, Binary, Comparison, Unary};
use xconv_ir::{Bytes, DType, Graph, Node, Op, Tensor, ValueId};

use super::body::Body;

/// The most combinations of arguments that are tried.
const MOST_ROWS: usize = 1 << 19;
/// How many triples a reducer must combine alike in both orders to count as associative.
const TRIPLES: usize = 4096;

/// One element's place in the order of its type.
#[derive(Debug, Clone, Copy)]
pub(super) struct Place {
    /// `None` for NaN. The two zeros are equal.
    pub numeric: Option<i128>,
    /// In IEEE 754's total order.
    pub total: i128,
}

impl Place {
    /// `None` if either is NaN.
    pub fn compare(self, other: Self) -> Option<Ordering> {
        Some(self.numeric?.cmp(&other.numeric?))
    }

    pub fn is_nan(self) -> bool {
        self.numeric.is_none()
    }
}

/// Any two NaNs count as the same result.
impl PartialEq for Place {
    fn eq(&self, other: &Self) -> bool {
        self.numeric == other.numeric
    }
}

pub(super) fn places(tensor: &Tensor) -> Vec<Place> {
    if let Ok(floats) = tensor.values::<f32>() {
        let place = |x: &f32| {
            let size = i128::from(x.abs().to_bits());
            let (numeric, total) = if x.is_sign_negative() { (-size, -size - 1) } else { (size, size) };
            Place { numeric: (!x.is_nan()).then_some(numeric), total }
        };
        return floats.iter().map(place).collect();
    }
    let widen = |x: i64| if tensor.dtype() == DType::U64 { i128::from(x as u64) } else { i128::from(x) };
    tensor.to_i64s().into_iter().map(widen).map(|total| Place { numeric: Some(total), total }).collect()
}

/// A function's arguments and results in every ordering, as columns.
pub(super) struct Table {
    pub arguments: Vec<Vec<Place>>,
    pub results: Vec<Vec<Place>>,
}

impl Table {
    /// `None` unless the function does nothing but order its arguments.
    pub fn of(body: &Body) -> Option<Self> {
        let probes = ordering_probes(body)?;
        let sides: Vec<&Tensor> = probes.iter().chain(&probes).collect();
        let rows = sides.iter().try_fold(1usize, |rows, side| rows.checked_mul(side.len()))?;
        if rows > MOST_ROWS {
            return None;
        }
        let mut period = 1;
        let column = |side: &&Tensor| {
            let column = picked(side, (0..rows).map(|row| row / period));
            period *= side.len();
            column
        };
        let columns: Vec<Tensor> = sides.iter().map(column).collect::<Option<_>>()?;
        let results = body.evaluate(&columns)?;
        Some(Self { arguments: columns.iter().map(places).collect(), results: results.iter().map(places).collect() })
    }

    pub fn rows(&self) -> std::ops::Range<usize> {
        0..self.arguments[0].len()
    }
}

/// Whether a reducer gave the same for `(a, b), c` as for `a, (b, c)` on every sample. HLO lets a reduction combine in
/// either order, so a wrong yes still gives one of the results that the source allows.
pub(super) fn seems_associative(body: &Body) -> bool {
    let small_numbers = || {
        let numbers = Tensor::vector(vec![-3.0, -1.0, -0.5, 0.0, 1.0, 1.5, 2.0, 5.0]);
        body.lane_types().into_iter().map(|dtype| numbers.cast(dtype)).collect()
    };
    let probes = ordering_probes(body).unwrap_or_else(small_numbers);
    let mut state = 1u64;
    let mut random = move || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize
    };
    let mut draw =
        || probes.iter().map(|lane| picked(lane, (0..TRIPLES).map(|_| random()))).collect::<Option<Vec<_>>>();
    let combine = |left: &[Tensor], right: &[Tensor]| body.evaluate(&[left, right].concat());
    let mut both_ways = || {
        let (a, b, c) = (draw()?, draw()?, draw()?);
        Some((combine(&combine(&a, &b)?, &c)?, combine(&a, &combine(&b, &c)?)?))
    };
    both_ways().is_some_and(|(left, right)| left.iter().zip(&right).all(|(left, right)| is_close(left, right)))
}

fn is_close(left: &Tensor, right: &Tensor) -> bool {
    let (Ok(left), Ok(right)) = (left.values::<f32>(), right.values::<f32>()) else { return left == right };
    let is_rounding = |x: f32, y: f32| (x - y).abs() <= 1e-4 * x.abs().min(y.abs()).max(1e-2) && (x - y).is_finite();
    left.iter().zip(right).all(|(&x, &y)| x == y || x.is_nan() && y.is_nan() || is_rounding(x, y))
}

/// The elements of a vector at `positions`, which wrap around.
fn picked(values: &Tensor, positions: impl Iterator<Item = usize>) -> Option<Tensor> {
    let (bytes, size, count) = (&**values.bytes(), values.dtype().size(), values.len());
    let mut data = Vec::new();
    positions.for_each(|position| data.extend_from_slice(&bytes[position % count * size..][..size]));
    Tensor::from_bytes(values.dtype(), &[data.len() / size], Bytes::new(data)).ok()
}

/// What a value in a function that only orders can be.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Role {
    Flag,
    Constant,
    /// An argument of this lane, or a constant.
    Lane(usize),
    /// The integer that stands for such a value in a `TOTALORDER` comparison.
    Key(usize),
}

/// For each lane, values that bring about every ordering. `None` unless the function does nothing but order.
fn ordering_probes(body: &Body) -> Option<Vec<Tensor>> {
    let (graph, dtypes) = (&body.graph, body.lane_types());
    let producers = graph.producers();
    let mut roles: Vec<_> = graph.values.iter().map(|value| value.constant.as_ref().map(|_| Role::Constant)).collect();
    for (index, input) in graph.inputs.iter().enumerate() {
        roles[input.0] = Some(Role::Lane(index % dtypes.len()));
    }
    let role = |roles: &[Option<Role>], value: ValueId| match roles[value.0] {
        Some(_) if graph[value].ty.dtype == DType::Bool => Some(Role::Flag),
        role => role,
    };
    let mut landmarks = Vec::new();
    for node in &graph.nodes {
        let operands: Option<Vec<Role>> = node.inputs.iter().map(|&input| role(&roles, input)).collect();
        let result = match total_order_operand(graph, &producers, node).map(|operand| roles[operand.0]) {
            Some(Some(Role::Lane(lane))) => Some(Role::Key(lane)),
            _ => operands.and_then(|operands| result_role(&node.op, &operands)),
        };
        if result.is_some() {
            landmarks.extend(node.inputs.iter().filter_map(|&input| graph[input].constant.as_ref()));
        }
        node.outputs.iter().for_each(|output| roles[output.0] = result);
    }
    let is_ordered = |output: &ValueId| !matches!(roles[output.0], None | Some(Role::Key(_)));
    if !graph.outputs.iter().all(is_ordered) || dtypes.contains(&DType::C64) {
        return None;
    }
    let used = body.used_lanes();
    let probes = |(lane, &dtype): (usize, &DType)| {
        let all = values_around(dtype, landmarks.iter().copied().filter(|tensor| tensor.dtype() == dtype));
        if used.contains(&lane) { Some(all) } else { picked(&all, 0..1) }
    };
    dtypes.iter().enumerate().map(probes).collect()
}

fn result_role(op: &Op, operands: &[Role]) -> Option<Role> {
    let either = |x: Role, y: Role| match (x, y) {
        (Role::Constant, lane @ Role::Lane(_)) | (lane @ Role::Lane(_), Role::Constant) => Some(lane),
        _ => (x == y).then_some(x),
    };
    match (op, operands) {
        (Op::Unary(Unary::LogicalNot), _) | (Op::Binary(Binary::LogicalAnd | Binary::LogicalOr, _), _) => {
            Some(Role::Flag)
        }
        (Op::Compare(_), &[x, y]) => either(x, y).map(|_| Role::Flag),
        (Op::Select, &[_, x, y]) | (Op::Binary(Binary::Maximum | Binary::Minimum, Activation::None), &[x, y]) => {
            either(x, y)
        }
        _ => None,
    }
}

/// `x`, if the node ends what [`super::pointwise::total_order_key`] makes of `x`.
fn total_order_operand(graph: &Graph, producers: &[Option<usize>], node: &Node) -> Option<ValueId> {
    let (Op::Select, &[is_negative, flipped, bits]) = (&node.op, &node.inputs[..]) else { return None };
    let producer = |value: ValueId| producers[value.0].map(|index| &graph.nodes[index]);
    let is_bits_with = |value: ValueId, op: Op, number: i32| {
        producer(value).is_some_and(|node| {
            node.op == op && node.inputs[0] == bits && graph[node.inputs[1]].constant == Some(Tensor::scalar(number))
        })
    };
    let cast = producer(bits).filter(|cast| cast.op == Op::Bitcast { to: DType::I32 })?;
    let is_key = graph[cast.inputs[0]].ty.dtype == DType::F32
        && is_bits_with(is_negative, Comparison::Less.into(), 0)
        && is_bits_with(flipped, Binary::BitwiseXor.into(), i32::MAX);
    is_key.then_some(cast.inputs[0])
}

/// The least and the greatest value of an integer type or of bool.
pub(super) fn integer_range(dtype: DType) -> [i128; 2] {
    let bits = if dtype == DType::Bool { 1 } else { 8 * dtype.size() };
    let least = if dtype.is_unsigned() || dtype == DType::Bool { 0 } else { -(1 << (bits - 1)) };
    [least, least + (1 << bits) - 1]
}

/// Zero, the ends of the type and the landmarks, each with both its neighbours, and NaN.
fn values_around<'a>(dtype: DType, landmarks: impl Iterator<Item = &'a Tensor>) -> Tensor {
    let infinity = i128::from(f32::INFINITY.to_bits());
    let [least, greatest] = if dtype == DType::F32 { [-infinity, infinity] } else { integer_range(dtype) };
    let marks = landmarks.flat_map(places).filter_map(|place| place.numeric).chain([least, 0, greatest]);
    let around = marks.flat_map(|mark| [mark - 1, mark, mark + 1]).map(|value| value.clamp(least, greatest));
    let values = std::collections::BTreeSet::from_iter(around).into_iter();
    if dtype != DType::F32 {
        return Tensor::vector(values.map(|value| value as i64).collect()).cast(dtype);
    }
    let float = |place: i128| f32::from_bits(place.unsigned_abs() as u32).copysign(place as f32);
    Tensor::vector(values.map(float).chain([-0.0, f32::NAN, -f32::NAN]).collect())
}
