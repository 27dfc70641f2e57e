//! Reading by memory map, and writing whole or not at all.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::path::Path;

use xconv_ir::{Bytes, Mapping};

use crate::{Error, Result};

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
