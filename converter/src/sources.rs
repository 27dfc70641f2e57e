//! Keeps a run from writing over its own inputs.

use std::path::{Path, PathBuf};

use crate::{Data, Error, Result};

/// What a run reads, and so what none of its outputs may replace.
pub(crate) struct Sources(Vec<PathBuf>);

impl Sources {
    /// A SavedModel's folder, or its graph, stands for all of its files.
    pub fn new<'a>(models: impl IntoIterator<Item = &'a Path>, data: Option<&Data>) -> Self {
        let mut paths = data.map(|data| data.files().to_vec()).unwrap_or_default();
        for model in models {
            let is_graph = model.file_stem().is_some_and(|stem| stem == "saved_model") && model.is_file();
            let folder = if is_graph { model.with_file_name(".") } else { model.to_owned() };
            paths.extend(folder.join("variables").read_dir().into_iter().flatten().flatten().map(|file| file.path()));
            paths.extend([folder.join("saved_model.pb"), folder.join("saved_model.pbtxt"), folder]);
        }
        Self(paths.iter().filter_map(|path| path.canonicalize().ok()).collect())
    }

    pub fn protect_from(&self, output: &Path) -> Result<()> {
        match output.canonicalize().is_ok_and(|output| self.0.contains(&output)) {
            true => Err(Error::file(output, "the output would replace a file that it is made from")),
            false => Ok(()),
        }
    }
}
