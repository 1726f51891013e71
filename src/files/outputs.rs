//! Writing a file so that no reader ever sees a part of it, and so that nothing of the user's is lost.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use tempfile::TempDir;

use super::{folder_of, inputs, is_same_file, real_path};
use crate::diagnostic::{Diagnostic, Result};

/// Their owners delete them, except where the process ends without unwinding. The names are never used twice.
static TEMPORARIES: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn note_temporary(path: &Path) {
    let mut temporaries = TEMPORARIES.lock().unwrap_or_else(PoisonError::into_inner);
    if temporaries.len() == temporaries.capacity() {
        temporaries.retain(|path| path.exists());
    }
    temporaries.push(path.to_path_buf());
}

/// For a process that must end at once, perhaps while this very thread holds the list.
pub fn discard_temporaries() {
    for path in TEMPORARIES.try_lock().iter().flat_map(|temporaries| temporaries.iter()) {
        _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
    }
}

/// A folder for temporary files inside `folder`.
pub fn scratch_in(folder: &Path) -> io::Result<TempDir> {
    tempfile::Builder::new().prefix("mpiweave").tempdir_in(folder).inspect(|scratch| note_temporary(scratch.path()))
}

const REMEDY: &str = "give the output another name";

/// Refuses a place for output that holds one of this command's inputs, or a file that may not be written.
pub fn require_replaceable(path: &Path) -> Result<()> {
    require_no_input(path)?;
    if fs::metadata(path).is_ok_and(|found| found.is_file() && found.permissions().readonly()) {
        return Err(Diagnostic::error(format!("{} is read-only", path.display())).with_note(REMEDY));
    }
    Ok(())
}

/// For an output that another program writes, by its own rules.
pub fn require_no_input(path: &Path) -> Result<()> {
    let Some(existing) = fs::metadata(path).ok().filter(fs::Metadata::is_file) else { return Ok(()) };
    let message = match inputs::name_of_input(&existing) {
        Some(input) if input == path => format!("the output would overwrite the input {}", path.display()),
        Some(input) => format!("the output {} would overwrite the input {}", path.display(), input.display()),
        None => return Ok(()),
    };
    Err(Diagnostic::error(message).with_note(REMEDY))
}

/// Standard output or error, if it goes to this file. A rename would take away what `>>` was to keep.
fn standard_stream_to(file: &fs::Metadata) -> Option<File> {
    let streams = [io::stdout().as_fd().try_clone_to_owned(), io::stderr().as_fd().try_clone_to_owned()];
    let mut streams = streams.into_iter().flatten().map(File::from);
    streams.find(|stream| stream.metadata().is_ok_and(|found| is_same_file(&found, file)))
}

/// Replaces the file by renaming a finished one over it. A link is followed, and a device or pipe is written as it is.
pub fn write_whole(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let fill = |file: &File| {
        let mut out = io::BufWriter::with_capacity(1 << 16, file);
        write(&mut out).and_then(|()| out.flush())
    };
    let attempt = || {
        let existing = fs::metadata(path).ok();
        if let Some(stream) = existing.as_ref().and_then(standard_stream_to) {
            return fill(&stream);
        }
        if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
            return fill(&File::create(path)?);
        }
        let (target, anyone) = (real_path(path), fs::Permissions::from_mode(0o666));
        let mut builder = tempfile::Builder::new();
        let draft = builder.prefix(".mpiweave").permissions(anyone).tempfile_in(folder_of(&target))?;
        note_temporary(draft.path());
        // A file system without modes refuses this, and has nothing to keep.
        _ = existing.map(|existing| draft.as_file().set_permissions(existing.permissions()));
        fill(draft.as_file())?;
        // Network file systems report a full disk only when a descriptor is closed, where dropping it would not tell.
        close(draft.as_file().try_clone()?)?;
        draft.persist(target).map(drop).map_err(|error| error.error)
    };
    attempt().map_err(|error| Diagnostic::io("write", path, &error))
}

fn close(file: File) -> io::Result<()> {
    // SAFETY: the descriptor is open, and nothing else owns it.
    match unsafe { libc::close(std::os::fd::IntoRawFd::into_raw_fd(file)) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Makes a write past `ulimit -f` fail as one to a full disk does. Programs that we start inherit no handler.
pub fn survive_file_size_limit() {
    extern "C" fn carry_on(_: libc::c_int) {}
    // SAFETY: the handler does nothing.
    unsafe { libc::signal(libc::SIGXFSZ, carry_on as extern "C" fn(libc::c_int) as libc::sighandler_t) };
}
