//! What to load: the files of one program, each with the flags that it is compiled with.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use super::limits::SOURCE_BYTES;
use super::preprocess::UnitCache;
use crate::diagnostic::{Diagnostic, Result};
use crate::files::real_path;
use crate::mpi::{Installed, Vendor};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CompileCommand {
    /// Where the compiler runs. Relative paths in `file` and `flags` start here.
    pub directory: PathBuf,
    pub file: PathBuf,
    /// The compiler as the build names it. `None` stands for `$CC`, or else the first of `cc`, `gcc` and `clang`.
    /// So does one that is not installed.
    pub compiler: Option<String>,
    /// Any flags of a compile or link line, and those that stand for the include paths of its environment.
    pub flags: Vec<String>,
}

impl CompileCommand {
    /// The file as positions and [`Overlay`] name it.
    pub fn path(&self) -> PathBuf {
        resolve(&self.directory, &self.file)
    }
}

/// Content that stands in for files, sources and headers alike, keyed by the paths that positions give. A file
/// need not exist on the disk.
pub type Overlay = BTreeMap<PathBuf, Arc<[u8]>>;

#[derive(Clone, Debug)]
pub struct Input {
    pub units: Vec<CompileCommand>,
    pub vendor: Vendor,
    /// The build's own `mpi.h`, if it is installed.
    pub installed: Option<Arc<Installed>>,
    /// Flags, pragmas and missing compilers that the user knows to change nothing.
    pub harmless: Vec<String>,
    /// Whether an edit must build under the warning flags of its units. One that only `cc` compiles need not.
    pub minds_warnings: bool,
    /// The file whose `main` is meant, where the units hold several programs.
    pub main: Option<PathBuf>,
    /// Whether it is an error that no file defines `main`.
    pub needs_main: bool,
    /// Preprocessed C, linked in for the functions and variables that the program uses and does not define.
    pub library: Option<&'static str>,
    pub overlay: Overlay,
    pub cache: UnitCache,
}

impl Input {
    pub fn new(units: Vec<CompileCommand>, vendor: Vendor) -> Input {
        Input {
            units,
            vendor,
            installed: None,
            harmless: Vec::new(),
            minds_warnings: true,
            main: None,
            needs_main: true,
            library: None,
            overlay: Overlay::new(),
            cache: UnitCache::default(),
        }
    }

    /// The word may be named without what follows its `=`.
    pub(super) fn is_harmless(&self, word: &str) -> bool {
        self.harmless.iter().any(|named| named == word || Some(named.as_str()) == word.split('=').next())
    }

    /// The overlay's text for a file, under any of the file's names.
    pub(super) fn overlay_of(&self, path: &Path) -> Option<&Arc<[u8]>> {
        self.overlay.get(path).or_else(|| {
            let real = (!self.overlay.is_empty()).then(|| real_path(path))?;
            self.overlay.iter().find(|(other, _)| real_path(other) == real).map(|(_, text)| text)
        })
    }

    /// A file's text, through the overlay.
    pub(super) fn read(&self, path: &Path) -> Result<Arc<[u8]>> {
        if let Some(text) = self.overlay_of(path) {
            return Ok(text.clone());
        }
        let unreadable = |error| Diagnostic::io("read", path, &error);
        let found = std::fs::metadata(path).map_err(unreadable)?;
        if !found.is_file() {
            return Err(Diagnostic::error(format!("{} is not a regular file", path.display())));
        }
        if found.len() > SOURCE_BYTES {
            return Err(Diagnostic::error(format!("{} is larger than {} MB", path.display(), SOURCE_BYTES >> 20)));
        }
        crate::files::read(path).map(Arc::from).map_err(unreadable)
    }
}

/// `path` as seen from `directory`, without `.`, and without `..` wherever dropping it names the same file.
pub fn resolve(directory: &Path, path: &Path) -> PathBuf {
    let mut resolved = PathBuf::new();
    for component in directory.join(path).components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if resolved.file_name().is_some() && !resolved.is_symlink() => {
                resolved.pop();
            }
            other => resolved.push(other),
        }
    }
    resolved
}
