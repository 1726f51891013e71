//! The files that the run reads and changes. A file's content is known only if the run cannot change it.

use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Execution;
use super::session::{Halt, Modelled};

/// Larger input files are not read.
const LARGEST_FILE: u64 = 64 << 20;

/// A file under any of its names.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum FileIdentity {
    Present {
        device: u64,
        node: u64,
    },
    Absent(PathBuf),
    /// Stands for all that decides whether a file can be created.
    Folders,
}

impl FileIdentity {
    fn of(path: &Path) -> FileIdentity {
        std::fs::metadata(path).map_or_else(
            |_| FileIdentity::Absent(path.into()),
            |it| FileIdentity::Present { device: it.dev(), node: it.ino() },
        )
    }
}

fn real_path(path: &Path) -> PathBuf {
    let in_real_folder = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(in_real_folder).unwrap_or_else(|| path.into())
}

fn is_writable(path: &Path) -> bool {
    // SAFETY: the string ends in a NUL.
    CString::new(path.as_os_str().as_bytes()).is_ok_and(|path| unsafe { libc::access(path.as_ptr(), libc::W_OK) } == 0)
}

impl Execution<'_> {
    fn path_of(&self, path: &[u8]) -> PathBuf {
        self.setting.options.run_dir.clone().unwrap_or_default().join(OsStr::from_bytes(path))
    }

    /// The content of an input file, or `None` if there is no such file.
    pub fn read_file(&mut self, name: &[u8]) -> Modelled<Option<Arc<[u8]>>> {
        let written = self.path_of(name);
        let (path, shown) = (real_path(&written), String::from_utf8_lossy(name));
        if self.setting.options.run_dir.is_none() {
            return Err(Halt::Unmodelled { why: format!("reads `{shown}`"), remedy: Some("--run-dir DIR".into()) });
        }
        // A change to a folder on the way, or to a link, changes what the name means.
        let files: Vec<FileIdentity> =
            written.ancestors().chain([&*path]).map(|it| FileIdentity::of(&real_path(it))).collect();
        if self.lessons.changes_any_file || files.iter().any(|file| self.lessons.changed_files.contains(file)) {
            return Err(Halt::unmodelled(format!("reads `{shown}`, which the run may change")));
        }
        self.course.files_read.extend(files);
        let is_of_machine =
            ["/proc", "/sys", "/dev"].iter().any(|root| path.starts_with(root) && !path.starts_with("/dev/shm"));
        match std::fs::metadata(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound && !is_of_machine => Ok(None),
            Ok(facts) if facts.is_file() && facts.len() <= LARGEST_FILE && !is_of_machine => {
                let content =
                    crate::files::read(&path).map_err(|error| Halt::unmodelled(format!("reads `{shown}`: {error}")))?;
                Ok(Some(content.into()))
            }
            _ => Err(Halt::unmodelled(format!(
                "reads `{shown}`, which is not a plain file of at most {} MB",
                LARGEST_FILE >> 20
            ))),
        }
    }

    /// Halts unless a file of that name can surely be written in the working folder.
    pub fn require_writable(&mut self, name: &[u8]) -> Modelled<()> {
        let path = self.path_of(name);
        let why = format!("may or may not be able to write `{}`", String::from_utf8_lossy(name));
        let Some(folder) = &self.setting.options.run_dir else {
            return Err(Halt::Unmodelled { why, remedy: Some("--run-dir DIR".into()) });
        };
        let is_allowed = match std::fs::symlink_metadata(&path) {
            Ok(facts) => facts.is_file() && is_writable(&path),
            Err(error) => error.kind() == std::io::ErrorKind::NotFound && is_writable(folder),
        };
        if !is_allowed || self.lessons.changes_any_file || self.lessons.changed_files.contains(&FileIdentity::Folders) {
            return Err(Halt::unmodelled(why));
        }
        self.course.files_read.insert(FileIdentity::Folders);
        Ok(())
    }

    pub fn note_file_change(&mut self, path: Option<&[u8]>) {
        self.note_change(path.map(|path| FileIdentity::of(&real_path(&self.path_of(path)))));
    }

    /// The program makes, replaces or protects something other than a plain file.
    pub fn note_folder_change(&mut self) {
        self.note_change(Some(FileIdentity::Folders));
    }

    fn note_change(&mut self, file: Option<FileIdentity>) {
        let (lessons, read) = (&mut *self.lessons, &self.course.files_read);
        lessons.is_pass_void |= match file {
            Some(file) => lessons.changed_files.insert(file.clone()) && read.contains(&file),
            None => !std::mem::replace(&mut lessons.changes_any_file, true) && !read.is_empty(),
        };
    }
}
