//! The true class of each sample: from an array beside the inputs, or from the sub-folder that a picture lies in.

use std::path::Path;

use xconv_ir::{Signature, Tensor};

use super::array::Entry;
use super::{Data, folder, listed, read_whole};
use crate::{Error, Result};

/// The arrays that hold classes, unless the user names one.
const USUAL_KEYS: &[&str] = &["labels", "label", "y"];

pub(crate) struct Classes {
    /// In the order of the samples.
    pub numbers: Vec<i64>,
    /// How many classes an output must have, where the numbers are only a guess without that.
    pub count: Option<usize>,
    /// Where the numbers came from, in words.
    pub origin: String,
}

impl Data {
    /// `key` names the array, and `names` are the model's own for its classes.
    pub(crate) fn classes(
        &self,
        signature: &Signature,
        key: Option<&str>,
        names: &[String],
    ) -> Result<Option<Classes>> {
        match key {
            Some(_) if self.holds_pictures() => Err(Error::Options("--label-key names an array, not pictures".into())),
            None if self.holds_pictures() => self.classes_of_folders(names),
            _ => self.classes_of_arrays(signature, key),
        }
    }

    fn classes_of_arrays(&self, signature: &Signature, key: Option<&str>) -> Result<Option<Classes>> {
        let inputs = self.keys_of(signature);
        let is_free = |key: &&str| inputs.iter().all(|[_, input]| input != key);
        let keys = key.map_or_else(|| USUAL_KEYS.iter().copied().filter(is_free).collect(), |key| vec![key]);
        let mut classes = Classes { numbers: Vec::new(), count: None, origin: String::new() };
        for files in self.groups(&inputs) {
            let entries = super::all_entries(files)?;
            let named = |key: &&str| entries.iter().find(|entry| entry.name == *key);
            // A lone array is the input, whatever it is called.
            let Some(entry) = keys.iter().find_map(named).filter(|_| entries.len() > 1) else {
                let held = listed(&entries.iter().map(|entry| entry.name.clone()).collect::<Vec<_>>());
                let missing = |key| Err(Error::file(&files[0], format!("no array of labels `{key}` (found: {held})")));
                return key.map_or(Ok(None), missing);
            };
            classes.numbers.extend(numbers(entry)?);
            classes.origin = format!("the array `{}`", entry.name);
        }
        Ok(Some(classes))
    }

    fn classes_of_folders(&self, names: &[String]) -> Result<Option<Classes>> {
        let own: Vec<Option<String>> = self.files.iter().map(|file| sub_folder(&self.root, file)).collect();
        if own.iter().all(Option::is_none) {
            return Ok(None);
        }
        if let Some(loose) = own.iter().position(Option::is_none) {
            return Err(Error::file(&self.files[loose], "it lies in no sub-folder, so its class is unknown"));
        }
        let numbered = |number_of: &dyn Fn(&str) -> Option<usize>, count, origin: &str| {
            let numbers = own.iter().flatten().map(|folder| Some(number_of(folder)? as i64)).collect::<Option<_>>()?;
            Some(Classes { numbers, count, origin: origin.to_owned() })
        };
        let place = |names: &[String], folder: &str| names.iter().position(|name| name.trim() == folder);
        // Keras and torchvision number the classes in this order.
        let folders = folder::visible(&self.root)?.into_iter().filter(|path| path.is_dir());
        let mut sorted: Vec<String> =
            folders.filter_map(|path| Some(path.file_name()?.display().to_string())).collect();
        sorted.sort();
        let by_label = || numbered(&|folder| place(names, folder), None, "the sub-folders, as labels");
        let by_number = || numbered(&|folder| folder.parse().ok(), None, "the sub-folders, as class numbers");
        let by_order = || numbered(&|folder| place(&sorted, folder), Some(sorted.len()), "the sub-folders' order");
        if let Some(classes) = by_label().or_else(by_number) {
            return Ok(Some(classes));
        }
        // Where only some folders are labels, their order would contradict those.
        let (known, unknown): (Vec<_>, Vec<_>) = own.iter().flatten().partition(|own| place(names, own).is_some());
        match unknown.first().filter(|_| !known.is_empty()) {
            Some(folder) => Err(Error::file(&self.root.join(folder), "the folder's name is none of the labels")),
            None => Ok(by_order()),
        }
    }
}

fn sub_folder(root: &Path, file: &Path) -> Option<String> {
    Some(file.parent()?.strip_prefix(root).ok()?.iter().next()?.display().to_string())
}

/// Class numbers, or the places of the ones in one-hot rows.
fn numbers(entry: &Entry) -> Result<Vec<i64>> {
    let tensor = read_whole(entry)?;
    let values = tensor.to_f64s();
    if let Some(value) = values.iter().find(|value| value.fract() != 0.0) {
        return Err(Error::file(&entry.path, format!("`{}` holds {value}, which is no class number", entry.name)));
    }
    Ok(one_hot_places(&tensor, &values).unwrap_or_else(|| values.iter().map(|&value| value as i64).collect()))
}

fn one_hot_places(tensor: &Tensor, values: &[f64]) -> Option<Vec<i64>> {
    let length = *tensor.shape().last().filter(|&&length| length > 1 && tensor.shape().len() > 1)?;
    let place = |row: &[f64]| {
        let is_alone = row.iter().filter(|&&value| value != 0.0).count() == 1;
        Some(row.iter().position(|&value| value == 1.0 && is_alone)? as i64)
    };
    values.chunks(length).map(place).collect()
}
