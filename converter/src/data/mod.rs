//! Samples in NumPy's files: an `.npz` keyed by input name, an `.npy` for a single input, or a folder of them.
//!
//! They are read as they are used, so memory does not grow with their number.

#[cfg(feature = "cli")]
mod answers;
mod array;
mod part;
mod sample;
#[cfg(all(test, feature = "cli"))]
mod tests;
mod type_codes;
#[cfg(feature = "cli")]
mod write;

use std::path::{Path, PathBuf};
use std::{fs, slice};

use xconv_ir::{Signature, Tensor};

use self::array::Entry;
use self::part::Part;
pub(crate) use self::part::Purpose;
pub use self::sample::Sample;
#[cfg(feature = "cli")]
pub(crate) use self::write::write_npz;
use crate::read::tensorflow::natural_order;
use crate::{Error, Result};

/// Files of samples: an `.npz` keyed by input name, an `.npy` for a single input, or a folder of such files.
///
/// An array with one axis more than its input holds whole samples along its first axis. An array of the input's own
/// rank is a batch, and is cut to the model's batch size.
#[derive(Debug, Clone)]
pub struct Data {
    /// In natural order.
    files: Vec<PathBuf>,
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension))
}

fn is_numpy(path: &Path) -> bool {
    has_extension(path, "npy") || has_extension(path, "npz")
}

impl Data {
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let io = |cause| Error::io(path, cause);
        let mut files = Vec::new();
        if fs::metadata(path).map_err(io)?.is_dir() {
            for entry in fs::read_dir(path).map_err(io)? {
                let entry = entry.map_err(io)?;
                // macOS leaves a hidden `._x.npy` beside each `x.npy`.
                if is_numpy(&entry.path()) && !entry.file_name().as_encoded_bytes().starts_with(b".") {
                    files.push(entry.path());
                }
            }
            files.sort_by(|a, b| natural_order(&a.to_string_lossy(), &b.to_string_lossy()));
        } else if is_numpy(path) {
            files.push(path.to_owned());
        }
        if files.is_empty() {
            return Err(Error::file(path, "no samples: give an .npz or .npy file, or a folder of them"));
        }
        Ok(Self { files })
    }

    pub(crate) fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// The number of samples. It checks the names, shapes and types in every file.
    pub(crate) fn count(&self, signature: &Signature, purpose: Purpose) -> Result<usize> {
        self.parts(signature, purpose).map(|part| Ok(part?.count)).sum()
    }

    /// The inputs of one run after another, in the signature's order and with its element types.
    pub(crate) fn samples<'a>(
        &'a self,
        signature: &'a Signature,
        purpose: Purpose,
    ) -> impl Iterator<Item = Result<Vec<Tensor>>> + Send + 'a {
        self.parts(signature, purpose).flat_map(|part| {
            let (part, error) = part.map_or_else(|error| (None, Some(Err(error))), |part| (Some(part), None));
            part.into_iter().flatten().chain(error)
        })
    }

    /// Whether the samples lie along an axis of their own, rather than along the batch axis.
    #[cfg(feature = "cli")]
    fn is_stacked(&self, signature: &Signature) -> Result<bool> {
        self.parts(signature, Purpose::Inference).try_fold(false, |stacked, part| Ok(stacked | part?.is_stacked()))
    }

    fn parts<'a>(
        &'a self,
        signature: &'a Signature,
        purpose: Purpose,
    ) -> impl Iterator<Item = Result<Part<'a>>> + Send {
        let names = &signature.input_names;
        // The inputs can also come as a folder with an `.npy` named after each.
        let is_named = |file: &PathBuf| names.iter().any(|name| file.file_stem().is_some_and(|stem| stem == &**name));
        let together = (names.len() > 1 || self.files.iter().any(is_named))
            && self.files.iter().all(|file| has_extension(file, "npy"));
        let groups = self.files.chunks(if together { self.files.len() } else { 1 });
        groups.map(move |files| Part::open(&entries(files, names)?, signature, purpose))
    }
}

/// Every array of an `.npz` file, whole.
#[cfg(feature = "cli")]
pub(crate) fn read_npz(path: &Path) -> Result<Vec<(String, Tensor)>> {
    let io = |cause| Error::io(path, cause);
    let read = |entry: Entry| {
        let mut array = array::Array::open(&entry).map_err(io)?;
        Tensor::allowed_len(array.dtype, &array.shape)?;
        let bytes = xconv_ir::Bytes::new(array.read(array.rows()).map_err(io)?);
        Ok((entry.name, Tensor::from_bytes(array.dtype, &array.shape, bytes)?))
    };
    Entry::of_npz(path).map_err(io)?.into_iter().map(read).collect()
}

/// The array of each input. Other arrays, such as labels, are left alone.
fn entries(files: &[PathBuf], names: &[String]) -> Result<Vec<Entry>> {
    let mut found = Vec::new();
    for file in files {
        let entries =
            if has_extension(file, "npz") { Entry::of_npz(file) } else { Entry::of_npy(file).map(|one| vec![one]) };
        found.extend(entries.map_err(|cause| Error::io(file, cause))?);
    }
    if let ([_], [lone]) = (names, &found[..])
        && (lone.name == "arr_0" || has_extension(&lone.path, "npy"))
    {
        return Ok(found);
    }
    let missing = |name| {
        let held: Vec<String> = found.iter().map(|entry| entry.name.clone()).collect();
        let (name, held, names) = (listed(slice::from_ref(name)), listed(&held), listed(names));
        let place = if files.len() > 1 { files[0].parent().unwrap_or(&files[0]) } else { &files[0] };
        let cause = format!("no array for input {name} (found: {held}): save an .npz with the keys {names}");
        Error::file(place, cause)
    };
    let entry = |name| found.iter().find(|entry| &entry.name == name).cloned().ok_or_else(|| missing(name));
    names.iter().map(entry).collect()
}

fn listed(names: &[String]) -> String {
    const SHOWN: usize = 12;
    let quoted: Vec<String> = names.iter().take(SHOWN).map(|name| format!("`{name}`")).collect();
    let more = if names.len() > SHOWN { ", …" } else { "" };
    if names.is_empty() { "none".to_owned() } else { quoted.join(", ") + more }
}
