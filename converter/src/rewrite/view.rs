//! Moves transposes and reshapes down the graph, until they meet their inverses. A channels-first network is left with
//! one transpose at each end, and a 1-D one with one reshape.

use xconv_ir::op::Reduction;
use xconv_ir::{Dim, Graph, Op, Result, ValueId};

use super::pass::once;
use super::site::{Goal, Root, Site, is_unit, lets_views_pass};

/// TFLite's kernels are at their best up to this rank, so no operator is moved to a higher one.
const USUAL_RANK: usize = 4;

/// A transpose, or a reshape that only adds and drops axes of size one.
pub(super) struct View {
    source: ValueId,
    /// For each axis of the view, that of the source. A new axis has none.
    axes: Vec<Option<usize>>,
    source_rank: usize,
}

impl View {
    pub fn of(site: &Site<'_>, value: ValueId) -> Option<Self> {
        let producer = site.producer_if(value, |op| matches!(op, Op::Transpose { .. } | Op::Reshape))?;
        let (source, inner) = (producer.inputs[0], site.shape(producer.inputs[0]));
        if let Op::Transpose { permutation } = producer.op {
            return Some(Self { source, axes: permutation.into_iter().map(Some).collect(), source_rank: inner.len() });
        }
        let mut long = (0..inner.len()).filter(|&axis| !is_unit(&inner[axis]));
        let origin = |dim: &Dim| {
            if is_unit(dim) { Some(None) } else { long.next().filter(|&axis| inner[axis] == *dim).map(Some) }
        };
        let axes = site.shape(value).iter().map(origin).collect::<Option<_>>()?;
        long.next().is_none().then_some(Self { source, axes, source_rank: inner.len() })
    }

    /// Views a value that has the source's rank.
    pub fn apply(&self, site: &Site<'_>, x: ValueId) -> Option<ValueId> {
        rearranged(site, x, &self.axes)
    }

    /// The value that `x` would be the view of.
    fn undo(&self, site: &Site<'_>, x: ValueId) -> Option<ValueId> {
        let place = |inner| self.axes.iter().position(|&axis| axis == Some(inner));
        rearranged(
            site,
            site.with_rank(x, self.axes.len()).ok()?,
            &(0..self.source_rank).map(place).collect::<Vec<_>>(),
        )
    }

    /// One entry for each axis of the source, from one for each axis of the view. The others must be `neutral`.
    fn entries<T: Copy + PartialEq>(&self, outer: &[T], neutral: T) -> Option<Vec<T>> {
        let mut inner = vec![neutral; self.source_rank];
        for (axis, &entry) in self.axes.iter().zip(outer) {
            match axis {
                Some(axis) => inner[*axis] = entry,
                None => (entry == neutral).then_some(())?,
            }
        }
        Some(inner)
    }
}

fn rearranged(site: &Site<'_>, x: ValueId, axes: &[Option<usize>]) -> Option<ValueId> {
    let (shape, kept): (_, Vec<usize>) = (site.shape(x), axes.iter().flatten().copied().collect());
    let dropped: Vec<usize> = (0..shape.len()).filter(|axis| !kept.contains(axis)).collect();
    dropped.iter().all(|&axis| is_unit(&shape[axis])).then_some(())?;
    let ordered = if kept.is_sorted() { x } else { site.transpose(x, &[kept, dropped].concat()).ok()? };
    site.reshape(ordered, &axes.iter().map(|axis| axis.map_or(1.into(), |axis| shape[axis])).collect::<Vec<_>>()).ok()
}

/// Says whether it changed the graph.
///
/// Passing a view to several users makes several views, which usually join or cancel further down. Whether they do
/// is seen by trying.
pub(super) fn sink(graph: &mut Graph, goal: Goal<'_>) -> Result<bool> {
    for is_bold in [true, false] {
        let Some(mut next) = once(graph, goal, |site, root| past_view(site, root, is_bold))? else { return Ok(false) };
        next = once(&next, goal, |_, _| None)?.unwrap_or(next);
        if next.nodes.len() <= graph.nodes.len() {
            *graph = next;
            return Ok(true);
        }
    }
    Ok(false)
}

fn past_view(site: &Site<'_>, root: &Root, is_bold: bool) -> Option<Vec<ValueId>> {
    if !lets_views_pass(&root.op) {
        return None;
    }
    let joins = root.op.traits().is_elementwise || matches!(root.op, Op::Concat { .. });
    let data = if joins { &root.inputs[..] } else { &root.inputs[..1] };
    let rank = data.iter().map(|&x| site.rank(x)).max()?;
    let may_go = |&&x: &&ValueId| {
        let usage = site.usage(x);
        site.rank(x) == rank && !site.is_weight(x) && (usage.count <= 1 || is_bold && !usage.is_pinned)
    };
    let views = data.iter().filter(may_go).filter_map(|&x| View::of(site, x));
    views
        .filter(|view| view.source_rank <= rank.max(USUAL_RANK))
        .take(2)
        .find_map(|view| moved(site, root, &view, data))
}

/// The operand as the source of `view` would see it, unless that takes one more operator.
fn inner_operand(site: &Site<'_>, view: &View, x: ValueId) -> Option<ValueId> {
    if site.rank(x) == 0 {
        return Some(x);
    }
    let inner = view.undo(site, x)?;
    let replaces_view = site.sole(x).and_then(|x| View::of(site, x)).is_some();
    (inner <= x || site.is_weight(x) || replaces_view).then_some(inner)
}

fn moved(site: &Site<'_>, root: &Root, view: &View, data: &[ValueId]) -> Option<Vec<ValueId>> {
    let mut operands = data.iter().map(|&x| inner_operand(site, view, x)).collect::<Option<Vec<_>>>()?;
    let vector = |position: usize, neutral| {
        site.ints(&view.entries(&site.tensor(root.inputs[position])?.to_i64s(), neutral)?).ok()
    };
    let mut op = root.op.clone();
    match &mut op {
        Op::Concat { axis } | Op::Split { axis, .. } | Op::SplitSizes { axis, .. } => *axis = view.axes[*axis]?,
        Op::Pad | Op::MirrorPad { .. } => {
            let amounts = view.entries(&site.pairs(root.inputs[1])?, [0, 0])?;
            operands.push(site.reshape_fixed(site.ints(amounts.as_flattened()).ok()?, &[amounts.len(), 2]).ok()?);
            operands.extend(root.inputs.get(2));
        }
        Op::Slice => operands.extend([vector(1, 0)?, vector(2, -1)?]),
        Op::StridedSlice { begin_mask, end_mask, shrink_mask: 0 } => {
            for mask in [begin_mask, end_mask] {
                let bits: Vec<u32> = (0..view.axes.len()).map(|axis| *mask >> axis & 1).collect();
                *mask = view.entries(&bits, 1)?.iter().rev().fold(0, |mask, bit| mask << 1 | bit);
            }
            operands.extend([vector(1, 0)?, vector(2, 0)?, vector(3, 1)?]);
        }
        Op::Reduce { kind, axes, keep_dims } => return reduced(site, view, *kind, axes, *keep_dims).map(|x| vec![x]),
        Op::FakeQuant(grid) if !grid.quantization.is_per_axis() => {}
        op if op.traits().is_elementwise => {}
        _ => return None,
    }
    site.node(op, &operands, Vec::new()).ok()?.into_iter().map(|inner| view.apply(site, inner)).collect()
}

fn reduced(site: &Site<'_>, view: &View, kind: Reduction, axes: &[usize], keep_dims: bool) -> Option<ValueId> {
    let inner: Vec<usize> = axes.iter().filter_map(|&axis| view.axes[axis]).collect();
    if keep_dims {
        return view.apply(site, site.reduce(kind, view.source, &inner, true).ok()?);
    }
    let renumbered = |axis: usize| axis - inner.iter().filter(|&&gone| gone < axis).count();
    let rest = (0..view.axes.len()).filter(|axis| !axes.contains(axis)).map(|axis| view.axes[axis].map(renumbered));
    rearranged(site, site.reduce(kind, view.source, &inner, false).ok()?, &rest.collect::<Vec<_>>())
}
