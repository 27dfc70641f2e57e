pub(crate) fn fault(_: &xconv_ir::Graph, _: &xconv_ir::Node) -> Option<String> {
    None
}
