//! Images whose pixels are repeated, as Keras and JAX spell nearest-neighbour upsampling.

use xconv_ir::op::Interpolation;
use xconv_ir::{Dim, Op, ValueId};

use super::site::{Root, Site};

/// Centres keep the kernel's float arithmetic away from the edges between pixels.
const NEAREST: Op = Op::Resize { method: Interpolation::Nearest, align_corners: false, half_pixel_centers: true };

pub(super) fn repeated_pixels(site: &Site<'_>, root: &Root) -> Option<ValueId> {
    let x = match root.op {
        Op::Reshape | Op::Gather { .. } if site.rank(root.value) != 4 || !site.is_float(root.value) => return None,
        Op::Reshape => stretched(site, root.inputs[0], &site.shape(root.value))?,
        Op::Gather { axis: axis @ (1 | 2), batch_dims: 0 } => {
            let places = site.tensor(root.inputs[1]).filter(|places| places.shape().len() == 1)?.to_i64s();
            let size = site.shape(root.inputs[0])[axis].fixed()?;
            let factor =
                places.len().checked_div(size).filter(|&factor| factor > 1 && factor * size == places.len())?;
            (0..places.len()).map(|place| (place / factor) as i64).eq(places).then_some(root.inputs[0])?
        }
        _ => return None,
    };
    let sizes = [site.shape(root.value)[1].fixed()?, site.shape(root.value)[2].fixed()?];
    let divides = |&[source, _]: &[ValueId; 2]| {
        [1, 2].iter().all(|&axis| Dim::quotient(&[site.shape(x)[axis]], &[site.shape(source)[axis]]).is_some())
    };
    let source = site.operands(x, NEAREST).filter(divides).map_or(x, |[source, _]| source);
    site.op(NEAREST, &[source, site.ints(&sizes).ok()?]).ok()
}

/// The image that `value` repeats along a new axis after its rows, its columns or both, if `result` merges those in.
fn stretched(site: &Site<'_>, value: ValueId, result: &[Dim]) -> Option<ValueId> {
    let x = site.producer_if(site.sole(value)?, |op| matches!(op, Op::Tile | Op::BroadcastTo))?.inputs[0];
    let (before, after) = (site.shape(x), site.shape(value));
    let layouts: [(&[usize], [&[usize]; 4]); 3] = [
        (&[2], [&[0], &[1, 2], &[3], &[4]]),
        (&[3], [&[0], &[1], &[2, 3], &[4]]),
        (&[2, 4], [&[0], &[1, 2], &[3, 4], &[5]]),
    ];
    let merged = |sizes: &[Dim], groups: [&[usize]; 4]| {
        groups.map(|axes| Dim::product(&axes.iter().map(|&axis| sizes[axis]).collect::<Vec<_>>()))
    };
    let (_, groups) = layouts.into_iter().find(|&(new, groups)| {
        let fits = |axis: usize| before[axis] == if new.contains(&axis) { Dim::Fixed(1) } else { after[axis] };
        [before.len(), after.len()] == [4 + new.len(); 2]
            && (0..after.len()).all(fits)
            && merged(&after, groups) == result
    })?;
    site.reshape(x, &merged(&before, groups)).ok()
}
