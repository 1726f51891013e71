//! What the last link of a program came to, so that linking the same objects again needs no analysis.
//!
//! It holds only for the same mpiweave, options, objects and sources, and while each file that the prediction looked at
//! is as it was.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::diagnostic::{Diagnostic, Result};
use crate::files::{self, digest, write_whole};

const FILE_NAME: &str = "memo.json";

#[derive(Serialize, Deserialize)]
pub struct LinkMemo {
    /// One that lacks either of these is never recalled.
    key: Option<String>,
    consulted: Option<Vec<(PathBuf, String)>>,
    /// The private objects, by the index of the object that each replaces.
    pub woven: Vec<(usize, PathBuf)>,
    pub warnings: Vec<Diagnostic>,
    /// As the user is shown it.
    pub diff: Vec<u8>,
}

/// Changes with all that a program can learn of the path. `None` for a pipe or a device, which cannot be read twice.
fn fingerprint(path: &Path) -> Option<String> {
    let facts = match fs::metadata(path) {
        Ok(facts) => facts,
        Err(error) => return Some(format!("{:?} {:?}", error.kind(), fs::read_link(path).ok())),
    };
    let content = if facts.is_dir() {
        let names = fs::read_dir(path).ok()?.map(|entry| Some(entry.ok()?.file_name()));
        format!("{:?}", names.collect::<Option<std::collections::BTreeSet<_>>>()?).into_bytes()
    } else {
        facts.is_file().then(|| fs::read(path).ok())??
    };
    Some(format!("{} {} {}", files::real_path(path).display(), facts.mode(), digest(&content)))
}

fn fingerprints(paths: Vec<PathBuf>) -> Option<Vec<(PathBuf, String)>> {
    paths.into_iter().map(|path| fingerprint(&path).map(|print| (path, print))).collect()
}

/// Names the command, the files that it has read so far, and `program`, which describes the objects.
pub fn key(program: &str) -> Option<String> {
    let own = std::env::current_exe().and_then(fs::metadata).ok()?;
    let version = (own.ino(), own.len(), own.modified().ok()?);
    let settings: Vec<_> = std::env::vars_os().filter(|it| it.0.as_encoded_bytes().starts_with(b"MPIWEAVE")).collect();
    let command = (std::env::current_dir().ok()?, std::env::args_os().collect::<Vec<_>>(), settings);
    Some(digest(format!("{version:?} {command:?} {:?} {program}", fingerprints(files::inputs())?).as_bytes()))
}

impl LinkMemo {
    pub fn new(woven: Vec<(usize, PathBuf)>, warnings: Vec<Diagnostic>, diff: Vec<u8>) -> LinkMemo {
        LinkMemo { key: None, consulted: fingerprints(files::consulted()), woven, warnings, diff }
    }

    pub fn recall(folder: &Path, key: &str) -> Option<LinkMemo> {
        let memo: LinkMemo = serde_json::from_slice(&fs::read(folder.join(FILE_NAME)).ok()?).ok()?;
        let is_current = memo.key.as_deref() == Some(key)
            && memo.consulted.as_ref()?.iter().all(|(path, print)| fingerprint(path).as_ref() == Some(print))
            && memo.woven.iter().all(|(_, object)| object.is_file());
        is_current.then_some(memo)
    }

    /// Deletes what earlier links have left in the folder, and writes this there.
    pub fn keep(&mut self, folder: &Path, key: Option<String>) -> Result<()> {
        let is_used = |path: &Path| self.woven.iter().any(|(_, object)| object.file_stem() == path.file_stem());
        let earlier = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        earlier.filter(|path| !is_used(path)).for_each(|path| _ = fs::remove_file(path));
        self.key = key;
        write_whole(&folder.join(FILE_NAME), |out| Ok(serde_json::to_writer(out, self)?))
    }
}
