//! What earlier loads of one input have learnt, so that loading it with another overlay repeats only the units that
//! the overlay changes. The disk is assumed not to change meanwhile.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;

use super::Unit;
use crate::front::{CompileCommand, Input};
use crate::mpi::Vendor;

/// Clones share their content.
#[derive(Clone, Default)]
pub struct Cache(Arc<Mutex<Content>>);

#[derive(Default)]
struct Content {
    units: FxHashMap<(CompileCommand, Vendor), Entry>,
    adds_pthread: bool,
}

#[derive(Clone)]
struct Entry {
    unit: Arc<Unit>,
    overlay: Vec<(PathBuf, Arc<[u8]>)>,
}

/// The overlay's entries that may be a file that the unit read, or hide one: by having its name, or through a link.
fn overlay_near(input: &Input, unit: &Unit) -> Vec<(PathBuf, Arc<[u8]>)> {
    let read = &unit.tokens.inclusions;
    let reads_link = !input.overlay.is_empty() && read.iter().any(|read| !read.system && read.path.is_symlink());
    let near = input.overlay.iter().filter(|(path, _)| {
        reads_link || path.is_symlink() || read.iter().any(|read| read.path.file_name() == path.file_name())
    });
    near.map(|(path, text)| (path.clone(), text.clone())).collect()
}

impl Cache {
    fn content(&self) -> MutexGuard<'_, Content> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn get(&self, input: &Input, command: &CompileCommand) -> Option<Arc<Unit>> {
        let entry = self.content().units.get(&(command.clone(), input.vendor))?.clone();
        (entry.overlay == overlay_near(input, &entry.unit)).then_some(entry.unit)
    }

    pub(super) fn insert(&self, input: &Input, command: &CompileCommand, unit: Arc<Unit>) {
        let entry = Entry { overlay: overlay_near(input, &unit), unit };
        self.content().units.insert((command.clone(), input.vendor), entry);
    }

    /// Whether the program has been found to compile only with `-pthread`.
    pub(super) fn adds_pthread(&self) -> bool {
        self.content().adds_pthread
    }

    pub(in crate::front) fn with_pthread() -> Cache {
        Cache(Arc::new(Mutex::new(Content { adds_pthread: true, ..Content::default() })))
    }

    pub(in crate::front) fn is_empty(&self) -> bool {
        self.content().units.is_empty()
    }

    pub(in crate::front) fn take_over(&self, other: &Cache) {
        *self.content() = std::mem::take(&mut *other.content());
    }
}

impl std::fmt::Debug for Cache {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("Cache")
    }
}
