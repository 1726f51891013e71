//! One run of one pass: which of its transformations may be taken, and their places in the user's text.

use std::path::Path;

use super::context::enclosing_function;
use super::decision::{Decision, Ruling};
use super::draft::{Author, Draft, DraftFile, Provenance, Splice};
use super::select::{Selection, WrittenSite};
use super::sharing::is_same_file;
use super::{Obstacle, Pass, Refusal, Rule, Transformation, reconfig};
use crate::diagnostic::{Diagnostic, Position, Result};
use crate::front::Loaded;
use crate::ir::Span;
use crate::source::Edit;

/// A program, and the draft that it was loaded from.
#[derive(Clone, Copy)]
pub struct Round<'a> {
    pub loaded: &'a Loaded,
    pub draft: &'a Draft,
}

impl<'a> Round<'a> {
    /// The span's file, and the origins of its first and last bytes.
    fn origins(&self, span: Span) -> Option<(&'a DraftFile, Provenance, Provenance)> {
        let location = self.loaded.locate_enclosing(span)?;
        let file = self.draft.get(&location.file.path)?;
        Some((file, file.origin(location.bytes.start), file.origin(location.bytes.end.saturating_sub(1))))
    }

    fn function(&self, span: Span) -> Option<&'a crate::ir::Name> {
        let program = &self.loaded.program;
        enclosing_function(program, span).map(|function| &program[function].name)
    }

    pub fn site(&self, span: Span) -> Option<WrittenSite<'a>> {
        let (file, first, last) = self.origins(span)?;
        let bytes = first.offset()..last.offset().max(first.offset());
        Some(WrittenSite { file, bytes, function: self.function(span).map(|name| &**name) })
    }

    /// Whether the span starts in text that a transformation wrote.
    pub fn is_written(&self, span: Span) -> bool {
        self.origins(span).is_some_and(|(_, first, _)| matches!(first, Provenance::Written { .. }))
    }

    pub fn position(&self, span: Span) -> Position {
        match self.origins(span) {
            Some((file, first, _)) => file.position(first.offset()),
            None => self.loaded.position(span),
        }
    }

    pub fn decision(&self, pass: Option<Pass>, site: Span, verdict: Ruling) -> Decision {
        Decision { position: self.position(site), function: self.function(site).cloned(), pass, verdict }
    }

    pub fn refusal(&self, pass: Pass, refusal: &Refusal) -> Decision {
        let Obstacle { rule, reason, blocker } = refusal.obstacle.clone();
        let blocker = blocker.map(|statement| self.position(statement));
        self.decision(Some(pass), refusal.site, Ruling::Left { rule, reason, blocker })
    }

    pub fn exclusion(&self, selection: &Selection, span: Span) -> Option<Ruling> {
        let (rule, reason) = selection.exclusion(&self.site(span)?)?;
        Some(Ruling::left(rule, reason))
    }

    /// Why the transformation may not be taken, whatever the user selects.
    pub fn trespass(&self, selection: &Selection, transformation: &Transformation) -> Option<Ruling> {
        let edited = transformation.edits.iter().chain(&transformation.shared_edits).find_map(|edit| {
            let name = edit.file.display();
            match self.draft.get(&edit.file) {
                Some(file) if selection.protects(file) => {
                    Some(Ruling::left(Rule::NotSelected, format!("it would change {name}, which --skip names")))
                }
                Some(file) if file.has_bare_returns() => Some(Ruling::left(
                    Rule::LineEndings,
                    format!("lines of {name} end in CR alone, which diffs do not know: convert them to LF"),
                )),
                Some(file) if selection.is_in_project(&file.path) => None,
                _ => Some(Ruling::left(
                    Rule::OutsideProject,
                    format!("it would change {name}, which is outside the project"),
                )),
            }
        });
        edited.or_else(|| {
            let is_foreign = |path: &Path| reconfig::require_unedited_header(path).is_err();
            let taken = transformation.added_files.iter().find(|added| is_foreign(&added.path))?;
            Some(Ruling::left(
                Rule::NameTaken,
                format!("{} exists, and is not as mpiweave wrote it", taken.path.display()),
            ))
        })
    }

    /// The draft with transformations applied that do not conflict. They are numbered from `first`.
    pub fn apply(&self, transformations: &[&Transformation], first: Author) -> Result<Draft> {
        let mut edits: Vec<(&Edit, Option<(Author, &Transformation)>)> = Vec::new();
        for shared in transformations.iter().flat_map(|transformation| &transformation.shared_edits) {
            let is_same = |edit: &Edit| edit.bytes == shared.bytes && edit.text == shared.text;
            if !edits.iter().any(|(edit, _)| is_same(edit) && is_same_file(self.draft, edit, shared)) {
                edits.push((shared, None));
            }
        }
        for (author, &transformation) in (first..).zip(transformations) {
            edits.extend(transformation.edits.iter().map(|edit| (edit, Some((author, transformation)))));
        }
        let mut draft = self.draft.clone();
        for file in self.draft.files() {
            let own = edits.iter().filter(|(edit, _)| file.names.contains(&edit.file));
            let splices: Vec<Splice> = own.map(|&(edit, by)| self.splice(file, edit, by)).collect();
            if !splices.is_empty() {
                self.check(file, &splices)?;
                draft.open(&file.names[0])?.splice(splices);
            }
        }
        for added in transformations.iter().flat_map(|transformation| &transformation.added_files) {
            let file = draft.open(&added.path)?;
            // A checkout may have converted the line endings, which is no reason to write the file again.
            let text = crate::source::with_line_ending(&added.text, crate::source::line_ending(file.original()));
            file.replace(&text, None);
        }
        Ok(draft)
    }

    /// New text stands for what it replaces, or else for the transformation's first site in that file.
    fn splice<'e>(&self, file: &DraftFile, edit: &'e Edit, by: Option<(Author, &Transformation)>) -> Splice<'e> {
        let sites = by.iter().filter(|_| edit.bytes.is_empty()).flat_map(|(_, transformation)| &transformation.sites);
        let site = sites.filter_map(|&span| self.site(span)).find(|site| site.file.path == file.path);
        let anchor = site.map_or_else(|| file.origin(edit.bytes.start).offset(), |site| site.bytes.start);
        let origin = Provenance::Written { author: by.map(|(author, _)| author), anchor };
        Splice { bytes: edit.bytes.clone(), text: &edit.text, origin }
    }

    fn check(&self, file: &DraftFile, splices: &[Splice]) -> Result<()> {
        let mut ranges: Vec<(usize, usize)> =
            splices.iter().map(|splice| (splice.bytes.start, splice.bytes.end)).collect();
        ranges.sort_unstable();
        let bounds = ranges.into_iter().flat_map(|(start, end)| [start, end]).chain([file.text().len()]);
        if bounds.is_sorted() {
            return Ok(());
        }
        Err(Diagnostic::error(format!("edits of {} overlap each other", file.names[0].display())))
    }

    /// Edits are offsets into the text that was loaded, so that must be the draft's.
    pub fn require_current(&self, transformations: &[Transformation]) -> Result<()> {
        let is_stale = |edit: &&Edit| {
            self.loaded
                .file(&edit.file)
                .zip(self.draft.get(&edit.file))
                .is_some_and(|(read, held)| *read.text != *held.text())
        };
        match transformations.iter().flat_map(|transformation| &transformation.edits).find(is_stale) {
            Some(edit) => Err(Diagnostic::error(format!("{} changed since it was read", edit.file.display()))),
            None => Ok(()),
        }
    }
}
