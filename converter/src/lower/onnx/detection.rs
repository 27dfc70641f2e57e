//! Non-maximum suppression.

use xconv_ir::op::Comparison;
use xconv_ir::{DType, Op, Result, ValueId, require};

use super::indexing::true_places;
use super::operands::{gather, on_axis};
use crate::lower::builder::Span;
use crate::lower::tf::{just_above, with_area};
use crate::lower::walk::{Call, Row, Rule};

pub(super) const ROWS: &[Row] = &[("NonMaxSuppression", Rule::One(suppress))];

/// The most pairs of a sample and a class. Each is an operator of its own.
const MOST_SEARCHES: usize = 4096;

/// A row of sample, class and box for each box that is kept.
fn suppress(c: &Call<'_>) -> Result<ValueId> {
    let mut boxes = c.input(0)?;
    let scores = c.input(1)?;
    let [_, box_count, _] = c.dims_of(boxes)?;
    let samples = c.fixed_size(scores, 0)?;
    let classes = c.fixed_size(scores, 1)?;
    let searches = samples.saturating_mul(classes);
    require!(
        searches <= MOST_SEARCHES,
        "it has {searches} pairs of a sample and a class; the limit is {MOST_SEARCHES}"
    );
    if c.is_set("center_point_box", false)? {
        let centres = c.slice_axis(boxes, 2, Span::range(0, 2))?;
        let reach = c.mul(c.slice_axis(boxes, 2, Span::range(2, 4))?, 0.5)?;
        boxes = c.concat(&[c.sub(centres, reach)?, c.add(centres, reach)?], 2)?;
    }
    let boxes = with_area(c, c.move_axis(boxes, 0, 1)?)?;
    let asked = c.given_scalar(2)?.map_or_else(|| c.int(0), |count| Ok(c.entries(count)?[0]))?;
    let most = c.minimum(c.maximum(asked, 0.0)?, c.size(box_count)?)?;
    let slots = c.dim_of(most)?;
    let overlap = just_above(c, c.given_scalar(3)?.unwrap_or_else(|| c.scalar(DType::F32, 0.0)))?;
    let least_score = c.given_scalar(4)?.unwrap_or_else(|| c.scalar(DType::F32, f64::NEG_INFINITY));

    let mut kept = Vec::new();
    let mut counts = Vec::new();
    for search in 0..searches {
        let sample = (search / classes) as i64;
        let own_scores = c.index(c.index(scores, 0, sample)?, 0, (search % classes) as i64)?;
        let operands = [c.index(boxes, 1, sample)?, own_scores, most, overlap, least_score];
        let found = c.node(Op::NonMaxSuppression { soft: false }, &operands, Vec::new())?;
        kept.push(found[0]);
        counts.push(found[1]);
    }
    let shape = [searches.into(), slots];
    let search = on_axis(c, c.iota(searches.into())?, 0, 2)?;
    let sample = c.div(search, classes as f64)?;
    let class = c.sub(search, c.mul(sample, classes as f64)?)?;
    let rows = c.pack(&[c.broadcast_to(sample, &shape)?, c.broadcast_to(class, &shape)?, c.pack(&kept, 0)?], 2)?;
    let is_filled = c.binary(Comparison::Less, c.iota(slots)?, on_axis(c, c.pack(&counts, 0)?, 0, 2)?)?;
    let total = c.product(&shape)?;
    let filled = true_places(c, c.reshape(is_filled, &[total])?)?;
    c.cast(gather(c, c.reshape(rows, &[total, 3.into()])?, 0, filled)?, DType::I64)
}
