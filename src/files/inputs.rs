//! Reading the user's files, and the list of them, so that no output takes the place of one.
//!
//! The list belongs to the process, since a command reads on many threads and far from where it writes.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use super::is_same_file;
use crate::memory;

/// A pipe or device tells no size in advance, and may never end.
const LONGEST_STREAM: u64 = 1 << 30;

static INPUTS: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
static CONSULTED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

pub fn inputs() -> Vec<PathBuf> {
    INPUTS.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned().collect()
}

/// For a path that a prediction depends on, whether or not anything is there.
pub fn note_consulted(path: &Path) {
    CONSULTED.lock().unwrap_or_else(PoisonError::into_inner).insert(path.to_path_buf());
}

pub fn consulted() -> Vec<PathBuf> {
    CONSULTED.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned().collect()
}

/// For a file that another process reads on our behalf, or that is not read whole.
pub fn note_input(path: &Path) {
    let mut inputs = INPUTS.lock().unwrap_or_else(PoisonError::into_inner);
    if !inputs.contains(path) {
        inputs.insert(path.to_path_buf());
    }
}

/// The name under which this file was read, by whichever link or spelling.
pub(super) fn name_of_input(file: &fs::Metadata) -> Option<PathBuf> {
    let inputs = INPUTS.lock().unwrap_or_else(PoisonError::into_inner);
    inputs.iter().find(|input| fs::metadata(input).is_ok_and(|found| is_same_file(&found, file))).cloned()
}

/// All of an input's bytes. One that leaves no memory to work on it is refused unread.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    note_input(path);
    read_to_update(path)
}

/// The same for a file that the command is meant to write again, with all that it held.
pub fn read_to_update(path: &Path) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    let found = file.metadata()?;
    let limit = if found.is_file() { memory::limit() / 2 } else { LONGEST_STREAM.min(memory::limit() / 8) };
    let mut bytes = Vec::new();
    if found.len() < limit {
        bytes.reserve_exact(found.len() as usize);
        if (file.take(limit).read_to_end(&mut bytes)? as u64) < limit {
            return Ok(bytes);
        }
    }
    let message = format!("it is larger than the limit of {} MB, which the memory here sets", limit / memory::MB);
    Err(io::Error::new(io::ErrorKind::FileTooLarge, message))
}
