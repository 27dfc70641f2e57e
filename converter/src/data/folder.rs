//! Finds the files of samples in a folder.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::read::tensorflow::natural_order;
use crate::{Error, Result};

pub(super) fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension))
}

pub(super) fn is_numpy(path: &Path) -> bool {
    has_extension(path, "npy") || has_extension(path, "npz")
}

pub(super) fn is_picture(path: &Path) -> bool {
    ["jpg", "jpeg", "jpe", "jfif", "png"].iter().any(|extension| has_extension(path, extension))
}

/// The files of samples, and the others, in natural order. A folder with no NumPy file is searched for pictures.
pub(super) fn list(folder: &Path) -> Result<(Vec<PathBuf>, Vec<PathBuf>)> {
    let own = visible(folder)?;
    if own.iter().any(|path| is_numpy(path)) {
        return Ok(own.into_iter().partition(|path| is_numpy(path)));
    }
    let mut files = Vec::new();
    gather(own, &mut HashSet::from_iter(folder.canonicalize()), &mut files)?;
    Ok(files.into_iter().partition(|path| is_picture(path)))
}

/// `visited` keeps links from leading in a circle.
fn gather(paths: Vec<PathBuf>, visited: &mut HashSet<PathBuf>, files: &mut Vec<PathBuf>) -> Result<()> {
    for path in paths {
        if !path.is_dir() {
            files.push(path);
        } else if visited.insert(path.canonicalize().map_err(|cause| Error::io(&path, cause))?) {
            gather(visible(&path)?, visited, files)?;
        }
    }
    Ok(())
}

/// macOS leaves a hidden `._x.npy` beside each `x.npy`, and a folder `__MACOSX` in an archive.
pub(super) fn visible(folder: &Path) -> Result<Vec<PathBuf>> {
    let io = |cause| Error::io(folder, cause);
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder).map_err(io)? {
        let name = entry.map_err(io)?.file_name();
        if !name.as_encoded_bytes().starts_with(b".") && name != "__MACOSX" {
            paths.push(folder.join(name));
        }
    }
    paths.sort_by(|a, b| natural_order(&a.to_string_lossy(), &b.to_string_lossy()));
    Ok(paths)
}
