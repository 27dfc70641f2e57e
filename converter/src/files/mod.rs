//! Reading by memory map, and writing whole or not at all.

mod partial;
#[cfg(all(unix, feature = "cli"))]
pub(crate) mod signals;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use xconv_ir::{Bytes, Mapping};

use self::partial::Partial;
use crate::{Error, Result};

const TRUNCATED: &str = "a source file was truncated or changed while xconv was reading it; run again once it is whole";

/// As many as Linux follows.
const MOST_LINKS: usize = 40;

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

/// Where `path` leads if it is a symbolic link, even to nothing yet.
pub(crate) fn link_target(path: &Path) -> Result<PathBuf> {
    let mut target = path.to_owned();
    for _ in 0..=MOST_LINKS {
        let Ok(next) = target.read_link() else { return Ok(target) };
        target.pop();
        target.push(next);
    }
    Err(Error::file(path, "its symbolic links go in a circle"))
}

/// Fills a temporary file and renames it, so that a failed run leaves `path` as it was. A symbolic link stays, and the
/// file that it leads to is replaced.
pub(crate) fn replace(path: &Path, fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Result<()> {
    require_regular(path)?;
    replace_entry(&link_target(path)?, fill)
}

fn require_regular(path: &Path) -> Result<()> {
    match path == Path::new("-") || path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        true => Err(Error::file(path, "the output must be a regular file, not a folder, a device or a pipe")),
        false => Ok(()),
    }
}

/// [`replace`], but a symbolic link is itself replaced.
pub(crate) fn replace_entry(path: &Path, fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Result<()> {
    require_regular(path)?;
    let write = || {
        let partial = Partial::new(path.parent().unwrap_or(Path::new("")))?;
        if let Ok(existing) = path.metadata() {
            partial.file.set_permissions(existing.permissions())?;
        }
        let mut writer = BufWriter::new(&partial.file);
        fill(&mut writer)?;
        writer.flush()?;
        drop(writer);
        partial.rename_to(path)
    };
    write().map_err(|cause| match cause.raw_os_error() {
        // The system, too, finds the mapped weights gone when it is asked to write them.
        #[cfg(unix)]
        Some(libc::EFAULT) => Error::io(path, io::Error::other(TRUNCATED)),
        _ => Error::io(path, cause),
    })
}
