//! A file that is being written, and that must not outlast a run which ends early.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempPath;

pub(super) struct Partial {
    pub file: File,
    folder: PathBuf,
    /// Linux keeps a file without a name, which then vanishes with the process, however that ends.
    name: Option<Name>,
}

impl Partial {
    /// It has the user's usual permissions, where a temporary file's are private.
    pub fn new(folder: &Path) -> io::Result<Self> {
        let folder = Path::new(".").join(folder);
        #[cfg(target_os = "linux")]
        if let Some(file) = unnamed::create(&folder) {
            return Ok(Self { file, folder, name: None });
        }
        let (file, name) = Name::make(&folder, |name| File::create_new(name))?;
        Ok(Self { file, folder, name: Some(name) })
    }

    pub fn rename_to(self, path: &Path) -> io::Result<()> {
        let name = match self.name {
            Some(name) => name,
            // A link cannot replace a file, as a rename can.
            None => Name::make(&self.folder, |name| unnamed::link(&self.file, name))?.1,
        };
        name.path.persist(path).map_err(|failure| failure.error)
    }
}

/// A hidden name, which is removed unless it is renamed.
struct Name {
    path: TempPath,
    #[cfg(all(unix, feature = "cli"))]
    _removal: super::signals::Removal,
}

impl Name {
    fn make<T>(folder: &Path, create: impl FnMut(&Path) -> io::Result<T>) -> io::Result<(T, Self)> {
        let (made, path) = tempfile::Builder::new().prefix(".xconv").make_in(folder, create)?.into_parts();
        let name = Self {
            #[cfg(all(unix, feature = "cli"))]
            _removal: super::signals::Removal::of(&path),
            path,
        };
        Ok((made, name))
    }
}

#[cfg(target_os = "linux")]
mod unnamed {
    use std::fs::File;
    use std::io;
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::OpenOptionsExt;
    use std::path::{Path, PathBuf};

    use rustix::fs::{AtFlags, CWD, linkat};

    fn descriptor_path(file: &File) -> PathBuf {
        format!("/proc/self/fd/{}", file.as_raw_fd()).into()
    }

    /// `None` if the file system has no such files, or the process no way to name one later.
    pub fn create(folder: &Path) -> Option<File> {
        let file = File::options().write(true).custom_flags(libc::O_TMPFILE).open(folder).ok()?;
        descriptor_path(&file).exists().then_some(file)
    }

    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        Ok(linkat(CWD, descriptor_path(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod unnamed {
    pub fn link(_: &std::fs::File, _: &std::path::Path) -> std::io::Result<()> {
        Err(std::io::ErrorKind::Unsupported.into())
    }
}
