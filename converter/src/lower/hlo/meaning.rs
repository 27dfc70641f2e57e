//! What a reducer or a comparator computes, whatever its spelling.

use std::cmp::Ordering;

use xconv_ir::op::{Binary, Extreme, Reduction};
use xconv_ir::{DType, Tensor};

use super::body::Body;
use super::probe::{Place, Table, integer_range, places, seems_associative};

/// The reduction that a reducer of one lane is.
pub(super) fn plain_reduction(body: &Body) -> Option<Reduction> {
    let [dtype] = body.lane_types()[..] else { return None };
    match body.lone_operator() {
        Some(Binary::Add) if dtype != DType::C64 => return Some(Reduction::Sum),
        Some(Binary::Mul) if dtype != DType::C64 => return Some(Reduction::Prod),
        _ => {}
    }
    let table = Table::of(body)?;
    let (left, right, result) = (&table.arguments[0], &table.arguments[1], &table.results[0]);
    let picks = |extreme: Extreme| {
        table.rows().all(|row| match left[row].compare(right[row]) {
            Some(order) => result[row] == if order == better(extreme) { left[row] } else { right[row] },
            None => true,
        })
    };
    let extreme = [Extreme::Max, Extreme::Min].into_iter().find(|&extreme| picks(extreme))?;
    let nan_wins = table.rows().all(|row| left[row].compare(right[row]).is_some() || result[row].is_nan());
    let is_defined_otherwise = !nan_wins && seems_associative(body);
    (!is_defined_otherwise).then(|| extreme_reduction(extreme, dtype))
}

pub(super) fn extreme_reduction(extreme: Extreme, dtype: DType) -> Reduction {
    match (extreme, dtype) {
        (Extreme::Max, DType::Bool) => Reduction::Any,
        (Extreme::Min, DType::Bool) => Reduction::All,
        (Extreme::Max, _) => Reduction::Max,
        (Extreme::Min, _) => Reduction::Min,
    }
}

fn better(extreme: Extreme) -> Ordering {
    if extreme == Extreme::Max { Ordering::Greater } else { Ordering::Less }
}

/// Whether a start value leaves every result of the reduction as it is.
pub(super) fn is_neutral(kind: Reduction, start: &Tensor) -> bool {
    let is_end = |end: usize| match start.dtype() {
        DType::F32 => start.splat() == Some([f64::NEG_INFINITY, f64::INFINITY][end]),
        dtype => places(start).iter().all(|place| place.total == integer_range(dtype)[end]),
    };
    match kind {
        Reduction::Sum | Reduction::Mean => start.splat() == Some(0.0),
        Reduction::Prod => start.splat() == Some(1.0),
        Reduction::Max | Reduction::Any => is_end(0),
        Reduction::Min | Reduction::All => is_end(1),
    }
}

/// A reducer of values and their indices that keeps the best value with its index.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Search {
    pub extreme: Extreme,
    /// Whether the last of equal values is kept, not the first.
    pub finds_last: bool,
    /// Whether a NaN beats every number. If not, what NaN does depends on the order of evaluation.
    pub nan_wins: bool,
}

/// The ways to choose between equal values, from their indices: whether each keeps the left one.
const FIRST: [fn(Place, Place) -> bool; 2] = [|left, right| left.total <= right.total, |_, _| true];
const LAST: [fn(Place, Place) -> bool; 2] = [|left, right| left.total > right.total, |_, _| false];

/// The search that a reducer is, if its lanes are values and then indices.
pub(super) fn search(body: &Body) -> Option<Search> {
    let table = Table::of(body)?;
    let ([x, i, y, j], [value, index]) = (&table.arguments[..], &table.results[..]) else { return None };
    let keeps =
        |row: usize, left: bool| (value[row], index[row]) == if left { (x[row], i[row]) } else { (y[row], j[row]) };
    let ways = [Extreme::Max, Extreme::Min].into_iter().flat_map(|extreme| [(extreme, false), (extreme, true)]);
    let breaks_ties = |last: bool, is_tie: &dyn Fn(usize) -> bool| {
        let follows = |rule: &fn(Place, Place) -> bool| {
            table.rows().filter(|&row| is_tie(row)).all(|row| keeps(row, rule(i[row], j[row])))
        };
        if last { &LAST } else { &FIRST }.iter().any(follows)
    };
    let order = |row: usize| x[row].compare(y[row]);
    let (extreme, finds_last) = ways.into_iter().find(|&(extreme, last)| {
        let keeps_better = |row| order(row).is_none_or(|order| order.is_eq() || keeps(row, order == better(extreme)));
        table.rows().all(keeps_better) && breaks_ties(last, &|row| order(row) == Some(Ordering::Equal))
    })?;
    let nan_wins = table.rows().all(|row| x[row].is_nan() == y[row].is_nan() || keeps(row, x[row].is_nan()))
        && breaks_ties(finds_last, &|row| x[row].is_nan() && y[row].is_nan());
    (nan_wins || !seems_associative(body)).then_some(Search { extreme, finds_last, nan_wins })
}

/// Where a sort puts the floats that IEEE 754's comparisons do not order.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Collation {
    /// Nowhere in particular: NaN is neither before nor after anything.
    Numeric,
    NanGreatest,
    NanLeast,
    /// `-NaN < -∞ < -0 < 0 < ∞ < NaN`
    Total,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct SortKey {
    pub lane: usize,
    pub collation: Collation,
    pub descending: bool,
}

impl SortKey {
    fn order(self, left: Place, right: Place) -> Option<Ordering> {
        let with_nan_at = |end: i128| Some(left.numeric.unwrap_or(end).cmp(&right.numeric.unwrap_or(end)));
        let order = match self.collation {
            Collation::Numeric => left.compare(right),
            Collation::NanGreatest => with_nan_at(i128::MAX),
            Collation::NanLeast => with_nan_at(i128::MIN),
            Collation::Total => Some(left.total.cmp(&right.total)),
        };
        if self.descending { order.map(Ordering::reverse) } else { order }
    }
}

/// The keys that a comparator orders by, the most significant first.
pub(super) fn sort_keys(comparator: &Body) -> Option<Vec<SortKey>> {
    use Collation::*;
    let table = Table::of(comparator)?;
    let (left, right) = table.arguments.split_at(table.arguments.len() / 2);
    let is_before = |row: usize| table.results[0][row].total == 1;
    let order = |key: SortKey, row: usize| key.order(left[key.lane][row], right[key.lane][row]);
    let is_tie = |key: SortKey, row: usize| order(key, row) == Some(Ordering::Equal);
    let candidates = (0..left.len()).flat_map(|lane| {
        let both_ways = move |collation| [false, true].map(|descending| SortKey { lane, collation, descending });
        [Numeric, NanGreatest, NanLeast, Total].into_iter().flat_map(both_ways)
    });
    let (mut tied, mut keys) = (Vec::from_iter(table.rows()), Vec::new());
    while tied.iter().any(|&row| is_before(row)) {
        let key = candidates.clone().find(|&key| {
            let mut decided = tied.iter().filter(|&&row| !is_tie(key, row)).peekable();
            decided.peek().is_some() && decided.all(|&row| is_before(row) == (order(key, row) == Some(Ordering::Less)))
        })?;
        tied.retain(|&row| is_tie(key, row));
        keys.push(key);
    }
    Some(keys)
}
