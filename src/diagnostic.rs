//! What any module has to say about the user's input. Only `cli` prints it.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A place in one of the user's files.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "StoredPosition", into = "StoredPosition")]
pub struct Position {
    pub file: Arc<Path>,
    /// From 1.
    pub line: u32,
    /// In bytes from 1, where it is known.
    pub column: Option<u32>,
}

impl Position {
    pub fn line_of(file: &Path, line: u32) -> Position {
        Position { file: file.into(), line, column: None }
    }
}

type StoredPosition = (PathBuf, u32, Option<u32>);

impl From<StoredPosition> for Position {
    fn from((file, line, column): StoredPosition) -> Position {
        Position { file: file.into(), line, column }
    }
}

impl From<Position> for StoredPosition {
    fn from(Position { file, line, column }: Position) -> StoredPosition {
        (file.to_path_buf(), line, column)
    }
}

impl fmt::Display for Position {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.file.display(), self.line)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Severity {
    Note,
    Warning,
    Error,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[error("{}{message}", .position.as_ref().map(|position| format!("{position}: ")).unwrap_or_default())]
pub struct Diagnostic {
    pub severity: Severity,
    pub message: String,
    pub position: Option<Position>,
    /// Further lines: the cause, or what the user can do about it.
    pub notes: Vec<String>,
}

impl Diagnostic {
    fn new(severity: Severity, message: String) -> Diagnostic {
        Diagnostic { severity, message, position: None, notes: Vec::new() }
    }

    pub fn error(message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(Severity::Error, message.into())
    }

    pub fn warning(message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(Severity::Warning, message.into())
    }

    pub fn note(message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(Severity::Note, message.into())
    }

    /// A failed operation on a file, as in `Diagnostic::io("read", path, &error)`.
    pub fn io(verb: &str, path: &Path, error: &std::io::Error) -> Diagnostic {
        Diagnostic::error(format!("cannot {verb} {}: {error}", path.display()))
    }

    pub fn at(mut self, position: Position) -> Diagnostic {
        self.position = Some(position);
        self
    }

    pub fn with_note(mut self, note: impl Into<String>) -> Diagnostic {
        self.notes.push(note.into());
        self
    }
}

pub type Result<T> = std::result::Result<T, Diagnostic>;
