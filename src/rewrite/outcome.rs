//! What a pass returns: edits as data, and the reasons for what it left alone.

use std::path::PathBuf;
use std::sync::Arc;

use super::{Refusal, Saving};
use crate::diagnostic::Diagnostic;
use crate::ir::Span;
use crate::source::Edit;

/// A file that a transformation needs beside the sources. Several may name the same one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AddedFile {
    pub path: PathBuf,
    pub text: Arc<[u8]>,
}

/// Edits that are right only together, and right whichever other transformations are dropped.
#[derive(Clone, Debug, Default)]
pub struct Transformation {
    /// What is done, as in "post the receive into `halo` before the loop that fills `grid`".
    pub title: String,
    /// The calls that it concerns, or else the statement before which it inserts. The first is its position.
    pub sites: Vec<Span>,
    /// Other calls that it is made for, and that stay as they are.
    pub served: Vec<Span>,
    /// They must not overlap each other.
    pub edits: Vec<Edit>,
    /// Insertions that several transformations may need, such as an `#include`. Each is made once.
    pub shared_edits: Vec<Edit>,
    pub added_files: Vec<AddedFile>,
    /// The version of MPI that the new calls need, if some library in use may lack them.
    pub mpi_version: Option<u32>,
    pub saving: Option<Saving>,
}

impl Transformation {
    pub fn new(title: impl Into<String>, sites: Vec<Span>, edits: Vec<Edit>) -> Transformation {
        Transformation { title: title.into(), sites, edits, ..Transformation::default() }
    }
}

#[derive(Debug, Default)]
pub struct PassOutcome {
    pub transformations: Vec<Transformation>,
    pub refusals: Vec<Refusal>,
    /// Printed whether or not the user asks for explanations.
    pub findings: Vec<Diagnostic>,
}
