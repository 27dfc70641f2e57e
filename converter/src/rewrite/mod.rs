//! Float rewrites.

pub(crate) fn rewrite(_model: &mut xconv_ir::Model) -> xconv_ir::Result<()> {
    Ok(())
}
