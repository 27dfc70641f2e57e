//! Rewrites that make a float graph lean: fewer operators, and the ones that quantize and run best.
//!
//! A rule looks back from one node, the root, and either has no match or builds the root's value another way. It never
//! edits the graph: a pass copies it, and drops whatever ends up unused.

mod arithmetic;
mod broadcast;
mod clamp;
mod layer;
mod layout;
mod normalization;
mod parts;
mod pass;
mod site;
mod smooth;
mod trained;
mod upsampling;
mod view;
mod window;

use site::{Root, Site};
use xconv_ir::{Graph, Model, Result, ValueId, verify};

type Rule = fn(&Site<'_>, &Root) -> Option<ValueId>;

/// The first rule that matches wins, so those that recognise a whole formula come before those that rearrange it.
const GENERAL: &[Rule] = &[
    broadcast::drop_operand_broadcasts,
    broadcast::compact_constants,
    broadcast::merge_broadcasts,
    arithmetic::neutral_operand,
    arithmetic::logic,
    arithmetic::cast_chain,
    smooth::recognise_activation,
    smooth::logistic,
    clamp::bounds,
    clamp::select_by_sign,
    clamp::larger_of_two_slopes,
    clamp::two_rectifiers,
    normalization::mean,
    normalization::softmax,
    normalization::log_softmax,
    normalization::drop_subtracted_maximum,
    normalization::l2_normalize,
    normalization::centre_before_scaling,
    normalization::gain_last,
    layer::fold_following_constant,
    layer::fold_preceding_constant,
    layer::dense_over_last_axis,
    layer::dense_after_transpose,
    layer::product_of_transposed,
    layer::step_before_reshape,
    window::same_padding,
    window::exact_window_sum,
    window::merge_pads,
    window::dilated_convolution,
    trained::rearrange_inside,
    arithmetic::power,
    arithmetic::negation,
    arithmetic::division,
    arithmetic::merge_constants,
    layout::reduce_into_shape,
    layout::only_reshapes,
    layout::drop_empty_parts,
    layout::element_of_joined,
    layout::known_size,
    parts::slice_of_joined,
    parts::merge_joins,
    parts::updates_as_join,
    upsampling::repeated_pixels,
];

/// These hide what the other rules look for, so they wait until those are done.
const CLOSING: &[Rule] = &[layer::fuse_activation, layout::transpose_of_unit_axes, arithmetic::square_as_product];

pub(crate) fn rewrite(model: &mut Model) -> Result<()> {
    model.signatures.iter_mut().try_for_each(|signature| rewrite_graph(&mut signature.graph))
}

fn rewrite_graph(graph: &mut Graph) -> Result<()> {
    graph.nodes.iter_mut().flat_map(|node| &mut node.regions).try_for_each(rewrite_graph)?;
    pass::settle(graph, GENERAL)?;
    for _ in 0..pass::MOST_ROUNDS {
        if !view::sink(graph)? {
            break;
        }
        pass::settle(graph, GENERAL)?;
    }
    pass::settle(graph, CLOSING)?;
    verify(graph)
}
