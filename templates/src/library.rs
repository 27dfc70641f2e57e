//! The built-in families, and a user's folder laid over them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::sync::LazyLock;

use crate::expand::{MAX_FILE_BYTES, expand};
use crate::{Error, Function, Opset, Origin, Result};

const MAX_CALL_DEPTH: usize = 16;

macro_rules! files {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../library/", $name)))),*] };
}

/// Expanded functions. Where two fit one chain, the earlier is used.
#[derive(Debug, Clone)]
pub struct Library {
    functions: Vec<Function>,
    positions: BTreeMap<Opset, BTreeMap<String, usize>>,
    warnings: Vec<String>,
}

impl Library {
    /// The name and text of each built-in template.
    pub const FILES: &[(&str, &str)] = files![
        "matmul_reshape.mlir",
        "layers.mlir",
        "conv_transpose.mlir",
        "batch_matmul.mlir",
        "gather.mlir",
        "helpers.mlir",
        "helpers_tf.mlir",
        "helpers_uniform.mlir"
    ];

    pub fn builtin() -> &'static Self {
        static BUILTIN: LazyLock<Library> =
            LazyLock::new(|| Library::with_files(&[]).expect("the built-in templates are sound"));
        &BUILTIN
    }

    /// The built-in families and the `*.mlir` files of `folder`, as [`Self::with_files`] joins them.
    pub fn with_folder(folder: &Path) -> Result<Self> {
        let failed = |cause| Error::Io { path: folder.to_owned(), cause };
        let mut paths = Vec::new();
        for entry in fs::read_dir(folder).map_err(failed)? {
            let entry = entry.map_err(failed)?;
            let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
            if entry.path().extension().is_some_and(|extension| extension == "mlir") && !is_hidden {
                paths.push(entry.path());
            }
        }
        if paths.is_empty() {
            return Err(failed(std::io::Error::other("the folder holds no .mlir template")));
        }
        paths.sort();
        let files =
            paths.iter().map(|path| Ok((path.display().to_string(), read(path)?))).collect::<Result<Vec<_>>>()?;
        Self::with_files(&files.iter().map(|(path, text)| (path.as_str(), text.as_str())).collect::<Vec<_>>())
    }

    /// The built-in families and some more templates, each a path and its text. A file replaces the built-in file of its
    /// name, and a function replaces the built-in function of its name and opset.
    pub fn with_files(files: &[(&str, &str)]) -> Result<Self> {
        let mut library = Self { functions: Vec::new(), positions: BTreeMap::new(), warnings: Vec::new() };
        for (path, text) in files {
            let before = library.functions.len();
            library.add_file(path, text, 0)?;
            let replaced = Self::FILES.iter().find(|(name, _)| replaces_file(path, name));
            if let Some((name, _)) = replaced.filter(|_| library.functions.len() == before) {
                let warning = format!("{path} defines no function, so it only removes those of the built-in {name}");
                library.warnings.push(warning);
            }
        }
        let overriding = library.functions.len();
        for (name, text) in Self::FILES {
            if !files.iter().any(|(path, _)| replaces_file(path, name)) {
                library.add_file(name, text, overriding)?;
            }
        }
        let mut depths = vec![None; library.functions.len()];
        for position in 0..library.functions.len() {
            library.call_depth(position, 0, &mut depths)?;
        }
        Ok(library)
    }

    pub fn functions(&self) -> &[Function] {
        &self.functions
    }

    pub fn find(&self, name: &str, opset: Opset) -> Option<&Function> {
        self.position(name, opset).map(|position| &self.functions[position])
    }

    /// What is odd in the user's files, one sentence each.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// `function`, then every function that it calls, directly or not, each once.
    pub fn with_callees<'l>(&'l self, function: &'l Function) -> Vec<&'l Function> {
        let mut reached = vec![function];
        let mut names = BTreeSet::from([function.name()]);
        let mut visited = 0;
        while let Some(&caller) = reached.get(visited) {
            let new_names = caller.callees().map(|(_, name)| name).filter(|name| names.insert(name));
            reached.extend(new_names.filter_map(|name| self.find(name, function.opset())));
            visited += 1;
        }
        reached
    }

    fn position(&self, name: &str, opset: Opset) -> Option<usize> {
        self.positions.get(&opset)?.get(name).copied()
    }

    /// The first `overriding` functions of the library take the place of their namesakes in this file.
    fn add_file(&mut self, path: &str, text: &str, overriding: usize) -> Result<()> {
        if text.len() > MAX_FILE_BYTES {
            return Err(too_large(path));
        }
        for expanded in expand(path, text)? {
            let function = Function::parse(expanded)?;
            let name = function.name();
            let opset = function.opset();
            match self.position(name, opset) {
                Some(earlier) if earlier < overriding => {}
                Some(earlier) => {
                    let first = self.functions[earlier].origin();
                    let cause = format!("{name} is defined for the {opset} opset at {first} too");
                    return Err(function.origin().error(cause));
                }
                None => {
                    self.positions.entry(opset).or_default().insert(name.to_owned(), self.functions.len());
                    self.functions.push(function);
                }
            }
        }
        Ok(())
    }

    /// The longest chain of calls from a function, which is itself `above` calls deep. Every callee must exist.
    fn call_depth(&self, position: usize, above: usize, depths: &mut [Option<usize>]) -> Result<usize> {
        let function = &self.functions[position];
        if above + depths[position].unwrap_or(0) > MAX_CALL_DEPTH {
            let cause = format!("{} calls itself, or calls nest deeper than {MAX_CALL_DEPTH}", function.name());
            return Err(function.origin().error(cause));
        }
        if let Some(depth) = depths[position] {
            return Ok(depth);
        }
        let mut depth = 0;
        for (origin, name) in function.callees() {
            let opset = function.opset();
            let callee = self.position(name, opset);
            let callee = callee.ok_or_else(|| origin.error(format!("the {opset} opset has no function @{name}")))?;
            depth = depth.max(1 + self.call_depth(callee, above + 1, depths)?);
        }
        depths[position] = Some(depth);
        Ok(depth)
    }
}

fn replaces_file(path: &str, builtin_name: &str) -> bool {
    Path::new(path).ends_with(builtin_name)
}

fn too_large(path: &str) -> Error {
    Origin { file: path.into(), line: 1 }.error(format!("the file is over the limit of {} MiB", MAX_FILE_BYTES >> 20))
}

fn read(path: &Path) -> Result<String> {
    let failed = |cause| Error::Io { path: path.to_owned(), cause };
    let file = File::open(path).map_err(failed)?;
    if file.metadata().map_err(failed)?.len() > MAX_FILE_BYTES as u64 {
        return Err(too_large(&path.display().to_string()));
    }
    std::io::read_to_string(file.take(MAX_FILE_BYTES as u64 + 1)).map_err(failed)
}
