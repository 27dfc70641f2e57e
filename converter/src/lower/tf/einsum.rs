//! `Einsum`, as sums, one contraction and a transpose.

use xconv_ir::op::{Comparison, Reduction};
use xconv_ir::{Result, ValueId, invalid, require};

use crate::lower::compose::contraction::{Factor, dot_general};
use crate::lower::walk::{Call, Row, Rule};

pub(super) const ROWS: &[Row] = &[("Einsum", Rule::One(einsum))];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Label {
    Letter(char),
    /// One of the axes under the ellipsis, counted from the last, as broadcasting aligns them.
    Elided(usize),
}

struct Labelled {
    value: ValueId,
    labels: Vec<Label>,
}

impl Labelled {
    fn axes(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect()
    }

    fn labels_where(&self, holds: impl Fn(&Label) -> bool) -> Vec<Label> {
        self.labels.iter().copied().filter(holds).collect()
    }
}

fn labels(subscripts: &str, elided: usize) -> Vec<Label> {
    let letters = |text: &str| text.chars().map(Label::Letter).collect::<Vec<_>>();
    match subscripts.split_once("...") {
        Some((before, after)) => {
            [letters(before), (0..elided).rev().map(Label::Elided).collect(), letters(after)].concat()
        }
        None => letters(subscripts),
    }
}

fn einsum(c: &Call<'_>) -> Result<ValueId> {
    let equation: String = c.get::<&str>("equation")?.split_whitespace().collect();
    let malformed = || invalid!("the equation {equation} does not fit its operands");
    let (sides, result) = equation.split_once("->").ok_or_else(malformed)?;
    let (values, mut operands, mut most_elided) = (c.inputs()?, Vec::new(), 0);
    if sides.split(',').count() != values.len() {
        return Err(malformed());
    }
    for (subscripts, value) in sides.split(',').zip(values) {
        let elided = c.rank(value).saturating_sub(labels(subscripts, 0).len());
        let labels = labels(subscripts, elided);
        if labels.len() != c.rank(value) {
            return Err(malformed());
        }
        most_elided = most_elided.max(elided);
        operands.push(diagonals(c, Labelled { value, labels })?);
    }
    let wanted = labels(result, most_elided);
    let joined = match &operands[..] {
        [x] => summed(c, x, &wanted)?,
        [x, y] => {
            let [for_x, for_y] = [y, x].map(|other| [&wanted[..], &other.labels].concat());
            contracted(c, &summed(c, x, &for_x)?, &summed(c, y, &for_y)?, &wanted)?
        }
        _ => return Err(malformed()),
    };
    require!(joined.labels.len() == wanted.len(), "the result of {equation} repeats a label, or has a new one");
    c.transpose(joined.value, &joined.axes(&wanted))
}

/// Keeps one axis of each label, by taking the diagonal where a label is repeated.
fn diagonals(c: &Call<'_>, mut x: Labelled) -> Result<Labelled> {
    while let Some((first, second)) = (0..x.labels.len())
        .find_map(|second| Some((x.labels[..second].iter().position(|&label| label == x.labels[second])?, second)))
    {
        let rank = x.labels.len();
        let steps = |axis: usize| c.expand_dims(c.iota(c.shape(x.value)[axis])?, &(1..rank - axis).collect::<Vec<_>>());
        let kept = c.select(c.binary(Comparison::Equal, steps(first)?, steps(second)?)?, x.value, 0.0)?;
        x.value = c.reduce(Reduction::Sum, kept, &[second], false)?;
        x.labels.remove(second);
    }
    Ok(x)
}

fn summed(c: &Call<'_>, x: &Labelled, kept: &[Label]) -> Result<Labelled> {
    let axes = x.axes(&x.labels_where(|label| !kept.contains(label)));
    let value = c.reduce(Reduction::Sum, x.value, &axes, false)?;
    Ok(Labelled { value, labels: x.labels_where(|label| kept.contains(label)) })
}

fn contracted(c: &Call<'_>, x: &Labelled, y: &Labelled, wanted: &[Label]) -> Result<Labelled> {
    let shared = x.labels_where(|label| y.labels.contains(label));
    let batch: Vec<Label> = wanted.iter().copied().filter(|label| shared.contains(label)).collect();
    let summed: Vec<Label> = shared.iter().copied().filter(|label| !wanted.contains(label)).collect();
    let value = dot_general(
        c,
        Factor { value: x.value, batch: &x.axes(&batch), contracted: &x.axes(&summed) },
        Factor { value: y.value, batch: &y.axes(&batch), contracted: &y.axes(&summed) },
    )?;
    let [x_own, y_own] = [x, y].map(|side| side.labels_where(|label| !shared.contains(label)));
    Ok(Labelled { value, labels: [batch, x_own, y_own].concat() })
}
