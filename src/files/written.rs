//! The record of what was written below an output folder, which tells an earlier output from the user's own file.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{digest, write_whole};
use crate::diagnostic::{Diagnostic, Result};

const FILE_NAME: &str = ".mpiweave-written";

/// A line for each file, with a digest of its name and its text.
pub struct WrittenCopies {
    folder: PathBuf,
    recorded: BTreeSet<String>,
    lines: BTreeSet<String>,
}

impl WrittenCopies {
    pub fn below(folder: &Path) -> WrittenCopies {
        let text = std::fs::read_to_string(folder.join(FILE_NAME)).unwrap_or_default();
        let recorded: BTreeSet<String> = text.lines().map(String::from).collect();
        WrittenCopies { folder: folder.into(), lines: recorded.clone(), recorded }
    }

    fn name(&self, path: &Path) -> String {
        digest(path.strip_prefix(&self.folder).unwrap_or(path).as_os_str().as_encoded_bytes())
    }

    fn line(&self, path: &Path, text: &[u8]) -> String {
        format!("{} {}", self.name(path), digest(text))
    }

    /// Refuses a file whose text is not an earlier output.
    pub fn require_own(&self, path: &Path, text: &[u8]) -> Result<()> {
        if self.recorded.contains(&self.line(path, text)) {
            return Ok(());
        }
        let message = format!("the output would overwrite {}, which is not as mpiweave wrote it", path.display());
        Err(Diagnostic::error(message).with_note("delete it if it is not needed, or choose another folder"))
    }

    /// Notes the texts that a file may hold from now on: until it is written, the old one is among them.
    pub fn note<'t>(&mut self, path: &Path, texts: impl IntoIterator<Item = &'t [u8]>) {
        let name = self.name(path);
        let lines: Vec<String> = texts.into_iter().map(|text| self.line(path, text)).collect();
        self.lines.retain(|line| !line.starts_with(&name));
        self.lines.extend(lines);
    }

    pub fn save(&self) -> Result<()> {
        if self.lines.is_subset(&self.recorded) {
            return Ok(());
        }
        std::fs::create_dir_all(&self.folder).map_err(|error| Diagnostic::io("create", &self.folder, &error))?;
        write_whole(&self.folder.join(FILE_NAME), |out| self.lines.iter().try_for_each(|line| writeln!(out, "{line}")))
    }
}
