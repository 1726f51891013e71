//! What earlier loads of one input have learnt, so that loading it with another overlay repeats only the units that
//! the overlay changes. The disk is assumed not to change meanwhile.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;

use super::Unit;
use super::compiler::{Compiler, CompilerOutput};
use crate::diagnostic::Result;
use crate::front::{CompileCommand, Input};
use crate::mpi::Vendor;

/// Clones share their content.
#[derive(Clone, Default)]
pub struct UnitCache(Arc<Mutex<CachedUnits>>);

#[derive(Clone, Default)]
struct CachedUnits {
    units: FxHashMap<(CompileCommand, Vendor), CachedUnit>,
    adds_pthread: bool,
    headers: FxHashMap<Vendor, Arc<str>>,
    /// What each compiler gave when it was run with these arguments and no source.
    answers: FxHashMap<(PathBuf, Vec<String>), Arc<CompilerOutput>>,
}

#[derive(Clone)]
struct CachedUnit {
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

impl UnitCache {
    fn content(&self) -> MutexGuard<'_, CachedUnits> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn get(&self, input: &Input, command: &CompileCommand) -> Option<Arc<Unit>> {
        let entry = self.content().units.get(&(command.clone(), input.vendor))?.clone();
        (entry.overlay == overlay_near(input, &entry.unit)).then_some(entry.unit)
    }

    pub(super) fn insert(&self, input: &Input, command: &CompileCommand, unit: Arc<Unit>) {
        let entry = CachedUnit { overlay: overlay_near(input, &unit), unit };
        self.content().units.insert((command.clone(), input.vendor), entry);
    }

    /// What the latest load made of a command.
    pub(super) fn unit(&self, command: &CompileCommand, vendor: Vendor) -> Option<Arc<Unit>> {
        self.content().units.get(&(command.clone(), vendor)).map(|entry| entry.unit.clone())
    }

    /// The user's files that the latest load read for a command.
    pub fn files_read(&self, command: &CompileCommand, vendor: Vendor) -> Vec<Arc<Path>> {
        let unit = self.unit(command, vendor);
        let read = unit.iter().flat_map(|unit| &unit.tokens.inclusions);
        read.filter(|read| !read.system).map(|read| read.path.clone()).collect()
    }

    /// The text of our `mpi.h`.
    pub(super) fn header(&self, input: &Input) -> Arc<str> {
        let header = || crate::mpi::header(input.vendor, input.installed.as_deref()).into();
        self.content().headers.entry(input.vendor).or_insert_with(header).clone()
    }

    /// Runs a compiler on an empty file, once for each set of flags.
    pub(super) fn ask(&self, compiler: &Compiler, flags: &[String]) -> Result<Arc<CompilerOutput>> {
        let key = (compiler.path.clone(), flags.to_vec());
        if let Some(answer) = self.content().answers.get(&key) {
            return Ok(answer.clone());
        }
        let arguments: Vec<&str> = flags.iter().map(String::as_str).chain(["-E", "-x", "c", "/dev/null"]).collect();
        let answer = Arc::new(compiler.run(&std::env::temp_dir(), &arguments)?);
        self.content().answers.insert(key, answer.clone());
        Ok(answer)
    }

    /// Whether the program has been found to compile only with `-pthread`.
    pub(super) fn adds_pthread(&self) -> bool {
        self.content().adds_pthread
    }

    pub(in crate::front) fn with_pthread() -> UnitCache {
        UnitCache(Arc::new(Mutex::new(CachedUnits { adds_pthread: true, ..CachedUnits::default() })))
    }

    pub(in crate::front) fn is_empty(&self) -> bool {
        self.content().units.is_empty()
    }

    /// One that starts with the same content, and does not share it.
    pub fn fork(&self) -> UnitCache {
        UnitCache(Arc::new(Mutex::new(self.content().clone())))
    }

    pub fn take_over(&self, other: &UnitCache) {
        *self.content() = std::mem::take(&mut *other.content());
    }
}

impl std::fmt::Debug for UnitCache {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("Cache")
    }
}
