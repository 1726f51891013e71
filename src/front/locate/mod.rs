//! The way back from preprocessed tokens to the bytes of the user's files. Nothing is computed until it is asked for.

mod align;
pub(super) mod expand;

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use rustc_hash::FxHashMap;

use super::Input;
use super::preprocess::Unit;
use crate::files::real_path;
use crate::ir::Span;
use crate::source::{DirectiveKind, SourceFile};
use align::{TokenAlignment, TokenExtent};
use expand::MacroIndex;

/// The bytes that expand to exactly the tokens of a span. They may hold whole macro invocations.
#[derive(Clone, Debug)]
pub struct Location {
    pub file: Arc<SourceFile>,
    pub bytes: Range<usize>,
    /// If the bytes lie in an argument of a macro, as the call in `CHECK(MPI_Recv(...))` does: the outermost
    /// invocation, from the macro's name to its closing parenthesis.
    pub invocation: Option<Range<usize>>,
}

impl Location {
    pub fn text(&self) -> &[u8] {
        &self.file.text[self.bytes.clone()]
    }
}

type AlignedFile = (Arc<SourceFile>, TokenAlignment);

pub struct Locator {
    input: Input,
    pub units: Vec<Arc<Unit>>,
    files: Mutex<FxHashMap<Arc<Path>, Option<Arc<SourceFile>>>>,
    /// By unit.
    macros: Vec<OnceLock<MacroIndex>>,
    /// By unit and inclusion.
    alignments: Vec<Vec<OnceLock<Option<AlignedFile>>>>,
}

impl Locator {
    pub fn new(input: &Input, units: Vec<Arc<Unit>>) -> Locator {
        let macros = units.iter().map(|_| OnceLock::new()).collect();
        let alignments = units.iter().map(|unit| unit.tokens.inclusions.iter().map(|_| OnceLock::new()).collect());
        Locator { input: input.clone(), files: Mutex::default(), macros, alignments: alignments.collect(), units }
    }

    pub fn file(&self, path: &Path) -> Option<Arc<SourceFile>> {
        let mut files = self.files.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(file) = files.get(path) {
            return file.clone();
        }
        let own = self.units.iter().find(|unit| **unit.path() == *path).map(|unit| unit.source.clone());
        let file = own.or_else(|| self.input.read(path).ok()).map(|text| Arc::new(SourceFile::new(path.into(), text)));
        files.entry(path.into()).or_insert(file).clone()
    }

    pub fn is_macro(&self, unit: u32, name: &str) -> bool {
        self.macros(unit as usize).contains(name)
    }

    /// Whether a macro would replace the name, written alone just before the span.
    pub fn is_replaced(&self, name: &str, before: Span) -> bool {
        self.macros(before.unit as usize).replaces(&self.units[before.unit as usize].tokens, name, before.first)
    }

    pub fn macros(&self, unit: usize) -> &MacroIndex {
        self.macros[unit].get_or_init(|| MacroIndex::new(&self.units[unit].tokens))
    }

    fn alignment(&self, unit: usize, inclusion: u32) -> Option<&AlignedFile> {
        let tokens = &self.units[unit].tokens;
        let read = Some(&tokens.inclusions[inclusion as usize]).filter(|read| !read.system)?;
        let align = || {
            let file = self.file(&read.path)?;
            let alignment = TokenAlignment::new(tokens, self.macros(unit), inclusion, &file);
            Some((file, alignment))
        };
        self.alignments[unit][inclusion as usize].get_or_init(align).as_ref()
    }

    /// The least bytes whose expansion holds the span, and whether they expand to nothing else.
    pub fn locate(&self, span: Span) -> Option<(Location, bool)> {
        let tokens = &self.units.get(span.unit as usize)?.tokens;
        let (file, alignment) =
            self.alignment(span.unit as usize, tokens.line_inclusions[tokens.line_index(span.first)])?;
        let TokenExtent { bytes, is_exact, invocation } = alignment.extent(span.first, span.last)?;
        Some((Location { file: file.clone(), bytes, invocation }, is_exact))
    }

    /// The tokens of a unit that hold the number of their line in this file, each with the offset at which its use ends.
    pub fn line_numbers(&self, unit: usize, file: &Path) -> Vec<(u32, usize)> {
        let inclusions = (0..).zip(&self.units[unit].tokens.inclusions).filter(|(_, read)| *read.path == *file);
        inclusions
            .filter_map(|(inclusion, _)| self.alignment(unit, inclusion))
            .flat_map(|it| it.1.line_numbers.clone())
            .collect()
    }

    /// The arms of a file that overlap `bytes` and that any of these units leaves out.
    pub fn inactive(
        &self,
        file: &SourceFile,
        bytes: Range<usize>,
        units: impl Iterator<Item = u32>,
    ) -> Vec<Range<usize>> {
        let overlaps = |arm: &Range<usize>| arm.start < bytes.end && bytes.start < arm.end;
        if !file.arms.iter().any(|arm| overlaps(&arm.bytes)) {
            return Vec::new();
        }
        let (real, mut arms) = (real_path(&file.path), Vec::new());
        for unit in units.map(|unit| unit as usize) {
            let inclusions = (0..).zip(&self.units[unit].tokens.inclusions).filter(|(_, read)| !read.system);
            let own = inclusions.filter(|(_, read)| read.path == file.path || real_path(&read.path) == real);
            let alignments = own.filter_map(|(inclusion, _)| self.alignment(unit, inclusion));
            // A header that its guard skipped whole was not compiled a second time.
            let compiled = alignments.filter(|(_, alignment)| !alignment.is_empty());
            arms.extend(
                compiled.flat_map(|(_, alignment)| alignment.inactive.iter().filter(|arm| overlaps(arm)).cloned()),
            );
        }
        arms.sort_by_key(|arm| (arm.start, arm.end));
        arms.dedup();
        arms
    }
}
