//! Paths, reading inputs, and writing outputs that never replace them.

mod inputs;
mod outputs;
mod written;

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

pub use inputs::{consulted, inputs, note_consulted, note_input, read, read_to_update};
pub use outputs::{
    discard_temporaries, require_no_input, require_replaceable, scratch_in, survive_file_size_limit, write_whole,
};
pub use written::WrittenCopies;

/// The file that a shell in `directory` would run for this name.
pub fn find_program(name: &str, directory: &Path) -> Option<PathBuf> {
    let found = match name.contains('/') {
        true => Some(directory.join(name)).filter(|path| path.is_file()),
        false => {
            let folders = std::env::var_os("PATH")?;
            std::env::split_paths(&folders).map(|folder| folder.join(name)).find(|path| path.is_file())
        }
    };
    std::path::absolute(found?).ok()
}

/// The folder that holds `path`, in a form that can be opened.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The one absolute name of a file, without links. The file itself need not exist.
pub fn real_path(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| match path.file_name() {
        Some(name) => real_path(folder_of(path)).join(name),
        None => path.to_path_buf(),
    })
}

/// The way from the folder `base` to `path`, both absolute and without links.
pub fn relative_to(path: &Path, base: &Path) -> PathBuf {
    let shared = path.components().zip(base.components()).take_while(|(one, other)| one == other).count();
    base.components().skip(shared).map(|_| Component::ParentDir).chain(path.components().skip(shared)).collect()
}

fn is_same_file(one: &fs::Metadata, other: &fs::Metadata) -> bool {
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}

/// The file's bytes, or `None` if there is no such file.
pub fn read_if_present(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// The deepest folder that is or holds `folder` and holds all of `files`, which are absolute and without links.
pub fn common_folder<'a>(folder: &Path, files: impl IntoIterator<Item = &'a Path>) -> PathBuf {
    let mut common = folder.to_path_buf();
    for file in files {
        while !file.starts_with(&common) && common.pop() {}
    }
    common
}

/// A name for these bytes, the same in every version of mpiweave.
pub fn digest(bytes: &[u8]) -> String {
    format!("{:032x}", xxhash_rust::xxh3::xxh3_128(bytes))
}
