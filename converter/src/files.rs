//! Reading by memory map, and writing whole or not at all.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use xconv_ir::{Bytes, Mapping};

use crate::{Data, Error, Result};

struct Map(memmap2::Mmap);

impl AsRef<[u8]> for Map {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Mapping for Map {
    #[allow(unsafe_code)]
    fn release(&self, range: Range<usize>) {
        // Each call interrupts the other threads, which a few pages are not worth.
        if range.len() < 1 << 20 {
            return;
        }
        // SAFETY: the map is shared and read-only, so a page that is dropped comes back from the file as it was.
        #[cfg(unix)]
        let _ = unsafe { self.0.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, range.start, range.len()) };
    }
}

#[allow(unsafe_code)]
pub(crate) fn map(path: &Path) -> Result<Bytes> {
    let file = File::open(path).map_err(|cause| Error::io(path, cause))?;
    // SAFETY: the map is only read. It is sound while no one rewrites the file in place, which xconv never does: it
    // replaces files by renaming, and the map keeps the old contents.
    let map = unsafe { memmap2::Mmap::map(&file) };
    map.map(Map).map(Bytes::mapped).map_err(|cause| Error::io(path, cause))
}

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

/// Fills a temporary file beside `path` and renames it, so that a failed run leaves `path` as it was.
pub(crate) fn replace(path: &Path, fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Result<()> {
    let existing = path.metadata().ok();
    if path == Path::new("-") || existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
        return Err(Error::file(path, "the output must be a regular file, not a folder, a device or a pipe"));
    }
    let write = || {
        let folder = path.parent().unwrap_or(Path::new(""));
        // `File::create_new` gives the user's usual permissions, where a temporary file's are private.
        let temporary = tempfile::Builder::new().prefix(".xconv").make_in(folder, |name| File::create_new(name))?;
        existing.map(|metadata| temporary.as_file().set_permissions(metadata.permissions())).transpose()?;
        let mut writer = BufWriter::new(temporary.as_file());
        fill(&mut writer)?;
        writer.flush()?;
        drop(writer);
        temporary.persist(path).map(drop).map_err(|failure| failure.error)
    };
    write().map_err(|cause| Error::io(path, cause))
}
