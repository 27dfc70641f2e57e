//! Rewrites that make a float graph lean: fewer operators, and the ones that quantize and run best.
//!
//! A rule looks back from one node, the root, and either has no match or builds the root's value another way. It never
//! edits the graph: a pass copies it, and drops whatever ends up unused.

mod arithmetic;
mod axis_order;
mod boundary;
mod broadcast;
mod clamp;
mod cut;
mod exact;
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

pub(crate) use boundary::put_channels_last;
use pass::Rule;
use site::Goal;
use xconv_capabilities::Capabilities;
use xconv_ir::{Graph, Model, Result, verify};
use xconv_quant::Recipe;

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

pub(crate) fn rewrite(model: &mut Model, capabilities: Capabilities, recipe: &Recipe) -> Result<()> {
    let goal = Goal { capabilities, recipe, has_exact_outputs: false };
    model.signatures.iter_mut().try_for_each(|signature| rewrite_graph(&mut signature.graph, goal))
}

fn rewrite_graph(graph: &mut Graph, goal: Goal<'_>) -> Result<()> {
    let exact = exact::values(graph, goal.has_exact_outputs);
    for node in graph.nodes.iter_mut().filter(|node| !node.regions.is_empty()) {
        // A loop hands its results back to itself, so an exact operand counts as much as an exact result.
        let has_exact_outputs = node.inputs.iter().chain(&node.outputs).any(|id| exact[id.0]);
        node.regions.iter_mut().try_for_each(|region| rewrite_graph(region, Goal { has_exact_outputs, ..goal }))?;
    }
    pass::settle(graph, goal, GENERAL)?;
    for _ in 0..pass::MOST_ROUNDS {
        if !view::sink(graph, goal)? {
            break;
        }
        pass::settle(graph, goal, GENERAL)?;
    }
    if axis_order::choose(graph)? {
        pass::settle(graph, goal, GENERAL)?;
    }
    pass::settle(graph, goal, CLOSING)?;
    verify(graph)
}
