//! Class names as text, one on each line.

/// Editors may add a byte-order mark, carriage returns, and empty lines at the end.
pub(super) fn lines(text: &str) -> Vec<String> {
    let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    text.lines().map(str::to_owned).collect()
}

#[cfg(feature = "cli")]
pub(crate) fn read_labels(path: &std::path::Path) -> crate::Result<Vec<String>> {
    let labels = lines(&std::fs::read_to_string(path).map_err(|cause| crate::Error::io(path, cause))?);
    if labels.is_empty() { Err(crate::Error::file(path, "it holds no labels")) } else { Ok(labels) }
}
