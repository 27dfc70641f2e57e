//! Samples in files: NumPy's arrays, or pictures.
//!
//! They are read as they are used, so memory does not grow with their number.

#[cfg(feature = "cli")]
mod answers;
mod array;
#[cfg(feature = "cli")]
mod classes;
mod folder;
mod part;
mod pictures;
mod sample;
pub(crate) mod state;
#[cfg(all(test, feature = "cli"))]
mod tests;
mod type_codes;
#[cfg(feature = "cli")]
mod write;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, slice};

use xconv_ir::{Signature, Tensor};

use self::array::Entry;
#[cfg(feature = "cli")]
pub(crate) use self::classes::Classes;
use self::folder::{has_extension, is_numpy, is_picture};
use self::part::Part;
pub(crate) use self::part::Purpose;
use self::pictures::Pictures;
pub use self::sample::Sample;
#[cfg(feature = "cli")]
pub(crate) use self::write::write_npz;
use crate::pixels::Pixels;
use crate::{Error, Result};

/// Files of samples: an `.npz` keyed by input name, an `.npy` for a single input, or a folder of such files.
///
/// An array with one axis more than its input holds whole samples along its first axis. An array of the input's own
/// rank is a batch, and is cut to the model's batch size.
///
/// JPEG and PNG pictures, in a folder and its sub-folders, are samples too. Each is resized to the input.
#[derive(Debug, Clone)]
pub struct Data {
    /// The file or folder that was opened.
    root: PathBuf,
    /// In natural order. They are all arrays or all pictures.
    files: Vec<PathBuf>,
    passed_over: Vec<PathBuf>,
    /// The array of each input that has none of its own name.
    keys: BTreeMap<String, String>,
    pixels: Pixels,
}

type Samples<'a> = Box<dyn Iterator<Item = Result<Vec<Tensor>>> + Send + 'a>;

impl Data {
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let (files, passed_over) = match fs::metadata(path).map_err(|cause| Error::io(path, cause))?.is_dir() {
            true => folder::list(path)?,
            false => [path.to_owned()].into_iter().partition(|path| is_numpy(path) || is_picture(path)),
        };
        if files.is_empty() {
            let cause = "no samples: give an .npz or .npy file, a folder of them, or a folder of JPEG or PNG pictures";
            return Err(Error::file(path, cause));
        }
        Ok(Self { root: path.to_owned(), files, passed_over, keys: BTreeMap::new(), pixels: Pixels::default() })
    }

    /// Feeds the input called `input` from the array called `key`.
    #[must_use]
    pub fn with_key(mut self, input: &str, key: &str) -> Self {
        self.keys.insert(input.to_owned(), key.to_owned());
        self
    }

    pub(crate) fn with_pixels(&self, pixels: Pixels) -> Self {
        Self { pixels, ..self.clone() }
    }

    pub(crate) fn files(&self) -> &[PathBuf] {
        &self.files
    }

    pub(crate) fn holds_pictures(&self) -> bool {
        is_picture(&self.files[0])
    }

    /// A sentence on the files of the folder that hold no samples, if there are any.
    #[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only the command prints"))]
    pub(crate) fn note(&self) -> Option<String> {
        let name = |path: &PathBuf| path.strip_prefix(&self.root).unwrap_or(path).display().to_string();
        let names: Vec<String> = self.passed_over.iter().map(name).collect();
        let wanted = if self.holds_pictures() { "JPEG or PNG" } else { ".npy or .npz" };
        (!names.is_empty())
            .then(|| format!("{}: passed over what is not {wanted}: {}", self.root.display(), listed(&names)))
    }

    /// Refuses a key for an input that none of the signatures has.
    pub(crate) fn check_keys(&self, signatures: &[Signature]) -> Result<()> {
        let inputs: Vec<String> = signatures.iter().flat_map(|signature| signature.input_names.clone()).collect();
        let is_of = |signature: &Signature, name: &str| {
            let input = name.strip_prefix(&signature.key).and_then(|rest| rest.strip_prefix('/'));
            input.is_some_and(|input| signature.input_names.iter().any(|own| own == input))
        };
        let is_known = |name: &&String| inputs.contains(name) || signatures.iter().any(|own| is_of(own, name));
        match self.keys.keys().find(|name| !is_known(name)) {
            Some(name) => {
                Err(Error::Options(format!("--data-key names `{name}`, but the inputs are {}", listed(&inputs))))
            }
            None => Ok(()),
        }
    }

    /// The number of samples. It checks the names, shapes and types in every file of arrays.
    pub(crate) fn count(&self, signature: &Signature, purpose: Purpose) -> Result<usize> {
        if self.holds_pictures() {
            return Ok(Pictures::new(&self.files, &self.pixels, signature, purpose)?.count());
        }
        self.parts(signature, purpose).map(|part| Ok(part?.count)).sum()
    }

    /// The inputs of one run after another, in the signature's order and with its element types.
    pub(crate) fn samples<'a>(&'a self, signature: &'a Signature, purpose: Purpose) -> Samples<'a> {
        let failed = |error| Box::new([Err(error)].into_iter()) as Samples<'a>;
        if self.holds_pictures() {
            let pictures = Pictures::new(&self.files, &self.pixels, signature, purpose);
            return pictures.map_or_else(failed, |pictures| Box::new(pictures.samples()));
        }
        Box::new(self.parts(signature, purpose).flat_map(move |part| part.map_or_else(failed, |part| Box::new(part))))
    }

    /// Whether the samples lie along an axis of their own, rather than along the batch axis.
    #[cfg(feature = "cli")]
    fn is_stacked(&self, signature: &Signature) -> Result<bool> {
        if self.holds_pictures() {
            return Ok(crate::pixels::picture_input(signature).is_some_and(|(_, layout)| !layout.has_batch));
        }
        self.parts(signature, Purpose::Inference).try_fold(false, |stacked, part| Ok(stacked | part?.is_stacked()))
    }

    /// The element type that the first file has for each input.
    #[cfg(feature = "cli")]
    pub(crate) fn dtypes(&self, signature: &Signature) -> Result<Vec<xconv_ir::DType>> {
        if self.holds_pictures() {
            return Ok(vec![xconv_ir::DType::U8; signature.input_names.len()]);
        }
        self.parts(signature, Purpose::Inference).next().map_or(Ok(Vec::new()), |part| Ok(part?.dtypes()))
    }

    fn keys_of(&self, signature: &Signature) -> Vec<[String; 2]> {
        signature.input_names.iter().map(|name| self.keys_for(signature, name)).collect()
    }

    /// The names that an input's array may have, of which the first that is there counts. Signatures whose inputs
    /// have the same names need an array each, called `SIGNATURE/INPUT`.
    fn keys_for(&self, signature: &Signature, input: &str) -> [String; 2] {
        let own = format!("{}/{input}", signature.key);
        match self.keys.get(&own).or_else(|| self.keys.get(input)) {
            Some(key) => [key.clone(), key.clone()],
            None => [own, input.to_owned()],
        }
    }

    /// The files, in sets that each hold an array for every key.
    fn groups(&self, keys: &[[String; 2]]) -> slice::Chunks<'_, PathBuf> {
        // The inputs can also come as a folder with an `.npy` named after each.
        let is_named = |file: &PathBuf| keys.iter().any(|[_, key]| file.file_stem().is_some_and(|stem| stem == &**key));
        let together = (keys.len() > 1 || self.files.iter().any(is_named))
            && self.files.iter().all(|file| has_extension(file, "npy"));
        self.files.chunks(if together { self.files.len() } else { 1 })
    }

    fn parts<'a>(
        &'a self,
        signature: &'a Signature,
        purpose: Purpose,
    ) -> impl Iterator<Item = Result<Part<'a>>> + Send {
        let keys = self.keys_of(signature);
        self.groups(&keys).map(move |files| Part::open(&entries(files, &keys)?, signature, &self.pixels, purpose))
    }
}

/// Every array of an `.npz` file, whole.
#[cfg(feature = "cli")]
pub(crate) fn read_npz(path: &Path) -> Result<Vec<(String, Tensor)>> {
    let entries = Entry::of_npz(path).map_err(|cause| Error::io(path, cause))?;
    entries.into_iter().map(|entry| Ok((entry.name.clone(), read_whole(&entry)?))).collect()
}

#[cfg(feature = "cli")]
fn read_whole(entry: &Entry) -> Result<Tensor> {
    let io = |cause| Error::io(&entry.path, cause);
    let mut array = array::Array::open(entry).map_err(io)?;
    Tensor::allowed_len(array.dtype, &array.shape)?;
    let bytes = xconv_ir::Bytes::new(array.read(array.rows()).map_err(io)?);
    Ok(Tensor::from_bytes(array.dtype, &array.shape, bytes)?)
}

fn all_entries(files: &[PathBuf]) -> Result<Vec<Entry>> {
    let mut found = Vec::new();
    for file in files {
        let entries =
            if has_extension(file, "npz") { Entry::of_npz(file) } else { Entry::of_npy(file).map(|one| vec![one]) };
        found.extend(entries.map_err(|cause| Error::io(file, cause))?);
    }
    Ok(found)
}

/// The array of each input. Other arrays, such as labels, are left alone.
fn entries(files: &[PathBuf], keys: &[[String; 2]]) -> Result<Vec<Entry>> {
    let found = all_entries(files)?;
    let names: &[String] = &keys.iter().map(|[_, plain]| plain.clone()).collect::<Vec<_>>();
    if let ([_], [lone]) = (names, &found[..])
        && (lone.name == "arr_0" || has_extension(&lone.path, "npy"))
    {
        return Ok(found);
    }
    let missing = |name| {
        let held: Vec<String> = found.iter().map(|entry| entry.name.clone()).collect();
        let (name, held, names) = (listed(slice::from_ref(name)), listed(&held), listed(names));
        let place = if files.len() > 1 { files[0].parent().unwrap_or(&files[0]) } else { &files[0] };
        let cause = format!(
            "no array for input {name} (found: {held}): save an .npz with the keys {names}, or give --data-key INPUT=KEY"
        );
        Error::file(place, cause)
    };
    let named = |name: &String| found.iter().find(|entry| entry.name == *name).cloned();
    keys.iter().map(|[own, plain]| named(own).or_else(|| named(plain)).ok_or_else(|| missing(plain))).collect()
}

fn listed(names: &[String]) -> String {
    const SHOWN: usize = 12;
    let quoted: Vec<String> = names.iter().take(SHOWN).map(|name| format!("`{name}`")).collect();
    let more = if names.len() > SHOWN { ", …" } else { "" };
    if names.is_empty() { "none".to_owned() } else { quoted.join(", ") + more }
}
