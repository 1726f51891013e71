//! What to load: the files of one program, each with the flags that it is compiled with.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use crate::mpi::Vendor;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CompileCommand {
    /// Where the compiler runs. Relative paths in `file` and `flags` start here.
    pub directory: PathBuf,
    pub file: PathBuf,
    /// The compiler as the build names it. `None` stands for `$CC`, or else the first of `cc`, `gcc` and `clang`.
    /// An MPI wrapper stands for the same, so it need not exist.
    pub compiler: Option<String>,
    /// Any flags of a compile or link line. Those that do not bear on the meaning of the source are ignored.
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
    /// The file whose `main` is meant, where the units hold several programs.
    pub main: Option<PathBuf>,
    /// Whether it is an error that no file defines `main`.
    pub needs_main: bool,
    /// Preprocessed C, linked in for the functions and variables that the program uses and does not define.
    pub library: Option<&'static str>,
    pub overlay: Overlay,
}

impl Input {
    pub fn new(units: Vec<CompileCommand>, vendor: Vendor) -> Input {
        Input { units, vendor, main: None, needs_main: true, library: None, overlay: Overlay::new() }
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
