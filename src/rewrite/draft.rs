//! The user's files with the edits so far, and the way back from any byte to the text that the user wrote.
//!
//! A file is a run of pieces, each kept from the original or written by a transformation. A piece stays when all
//! its bytes are deleted, so every difference from the original has its authors.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

use crate::diagnostic::{Diagnostic, Position, Result};
use crate::files::real_path;
use crate::front::Overlay;
use crate::source::{OptOuts, has_bare_returns, line_at, line_ending, line_start, offset_of, with_line_ending};

/// A transformation, numbered in the order in which they were taken.
pub type Author = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provenance {
    /// From this offset of the original.
    Kept(usize),
    /// `anchor` is the offset in the original of what the text stands for.
    Written { author: Option<Author>, anchor: usize },
}

impl Provenance {
    pub fn offset(self) -> usize {
        match self {
            Provenance::Kept(offset) | Provenance::Written { anchor: offset, .. } => offset,
        }
    }

    fn advanced(self, bytes: usize) -> Provenance {
        if let Provenance::Kept(offset) = self { Provenance::Kept(offset + bytes) } else { self }
    }
}

#[derive(Clone, Copy, Debug)]
struct DraftPiece {
    length: usize,
    origin: Provenance,
}

/// An edit of the current text, with the origin that its new bytes will have.
pub struct Splice<'a> {
    pub bytes: Range<usize>,
    pub text: &'a [u8],
    pub origin: Provenance,
}

/// A greatest run of the original that differs, and what stands there now.
#[derive(Debug, PartialEq, Eq)]
pub struct ChangedRun<'a> {
    pub bytes: Range<usize>,
    pub text: &'a [u8],
    pub authors: Vec<Author>,
}

#[derive(Clone, Debug)]
pub struct DraftFile {
    /// Absolute, and without links.
    pub path: PathBuf,
    /// What the compiler calls it. There is at least one.
    pub names: Vec<Arc<Path>>,
    /// `None` if the file is new.
    pub before: Option<Arc<[u8]>>,
    /// `None` if the file is to be deleted.
    pub after: Option<Arc<[u8]>>,
    pieces: Vec<DraftPiece>,
    /// Where each piece ends in the current text, once that is asked for.
    ends: OnceLock<Vec<usize>>,
    landmarks: Arc<OnceLock<Landmarks>>,
}

/// Of the original text.
#[derive(Debug)]
struct Landmarks {
    newlines: Vec<usize>,
    opt_outs: OptOuts,
    has_bare_returns: bool,
}

impl DraftFile {
    fn new(path: PathBuf, before: Option<Arc<[u8]>>) -> DraftFile {
        let whole = before.iter().filter(|text| !text.is_empty());
        let pieces = whole.map(|text| DraftPiece { length: text.len(), origin: Provenance::Kept(0) }).collect();
        let (names, ends, landmarks) = Default::default();
        DraftFile { path, names, after: before.clone(), before, pieces, ends, landmarks }
    }

    fn landmarks(&self) -> &Landmarks {
        self.landmarks.get_or_init(|| Landmarks {
            newlines: memchr::memchr_iter(b'\n', self.original()).collect(),
            opt_outs: OptOuts::of(self.original()),
            has_bare_returns: has_bare_returns(self.original()),
        })
    }

    /// Whether a comment asks to leave these bytes of the original alone.
    pub fn is_opted_out(&self, bytes: Range<usize>) -> bool {
        self.landmarks().opt_outs.cover(self.original(), bytes)
    }

    /// Whether lines of the original end in CR alone.
    pub fn has_bare_returns(&self) -> bool {
        self.landmarks().has_bare_returns
    }

    /// A line of the original, counted from 1, without its LF.
    pub fn line(&self, line: u32) -> Option<&[u8]> {
        let (newlines, index) = (&self.landmarks().newlines, (line as usize).checked_sub(1)?);
        let start = if index == 0 { 0 } else { newlines.get(index - 1)? + 1 };
        Some(&self.original()[start..newlines.get(index).copied().unwrap_or(self.original().len())])
    }

    pub fn original(&self) -> &[u8] {
        self.before.as_deref().unwrap_or_default()
    }

    pub fn text(&self) -> &[u8] {
        self.after.as_deref().unwrap_or_default()
    }

    pub fn is_changed(&self) -> bool {
        self.before != self.after
    }

    /// Where a byte of the current text comes from.
    pub fn origin(&self, offset: usize) -> Provenance {
        let advance = |end: &mut usize, piece: &DraftPiece| {
            *end += piece.length;
            Some(*end)
        };
        let ends = self.ends.get_or_init(|| self.pieces.iter().scan(0, advance).collect());
        let index = ends.partition_point(|&end| end <= offset);
        match self.pieces.get(index) {
            Some(piece) => piece.origin.advanced(offset + piece.length - ends[index]),
            None => Provenance::Kept(self.original().len()),
        }
    }

    /// The pieces, last first, for an edit to put back.
    fn take_reversed(&mut self) -> Vec<DraftPiece> {
        self.ends.take();
        self.pieces.drain(..).rev().collect()
    }

    /// The position of a byte of the original.
    pub fn position(&self, offset: usize) -> Position {
        let text = self.original();
        let column = offset.saturating_sub(line_start(text, offset)) as u32 + 1;
        let line = self.landmarks().newlines.partition_point(|&newline| newline < offset) as u32 + 1;
        Position { file: self.names[0].clone(), line, column: Some(column) }
    }

    /// The line of the current text on which a line of the original now stands.
    pub fn current_line(&self, line: u32) -> u32 {
        let original = offset_of(self.original(), line, None);
        let (mut offset, mut nearest) = (0, 0);
        for piece in &self.pieces {
            match piece.origin {
                Provenance::Kept(start) if start <= original => nearest = offset + piece.length.min(original - start),
                _ => {}
            }
            offset += piece.length;
        }
        line_at(self.text(), nearest)
    }

    /// Makes edits that do not overlap. Insertions at one offset keep their order, ahead of a replacement there.
    pub fn splice(&mut self, mut splices: Vec<Splice>) {
        splices.sort_by_key(|splice| (splice.bytes.start, splice.bytes.end));
        let old = self.after.take().unwrap_or_default();
        let ending = line_ending(&old);
        let mut remaining = self.take_reversed();
        let (mut text, mut done) = (Vec::with_capacity(old.len()), 0);
        for splice in splices {
            text.extend(&old[done..splice.bytes.start]);
            self.pieces.extend(take_pieces(&mut remaining, splice.bytes.start - done));
            let deleted = take_pieces(&mut remaining, splice.bytes.len()).into_iter();
            let written = deleted.filter(|piece| matches!(piece.origin, Provenance::Written { .. }));
            self.pieces.extend(written.map(|piece| DraftPiece { length: 0, ..piece }));
            let inserted = with_line_ending(splice.text, ending);
            self.pieces.push(DraftPiece { length: inserted.len(), origin: splice.origin });
            text.extend(inserted);
            done = splice.bytes.end;
        }
        text.extend(&old[done..]);
        self.pieces.extend(remaining.into_iter().rev());
        self.after = Some(text.into());
    }

    /// Replaces the text by one that shares most of its lines, exactly as given.
    pub fn replace(&mut self, text: &[u8], author: Option<Author>) {
        let old = self.after.clone().unwrap_or_default();
        let mut remaining = self.take_reversed();
        for (tag, before, after) in super::diff::byte_ranges(&old, text) {
            let taken = take_pieces(&mut remaining, before.len());
            if tag == similar::DiffTag::Equal {
                self.pieces.extend(taken);
            } else {
                let anchor = taken.first().or(remaining.last()).map_or(0, |piece| piece.origin.offset());
                let written = taken.into_iter().filter(|piece| matches!(piece.origin, Provenance::Written { .. }));
                self.pieces.extend(written.map(|piece| DraftPiece { length: 0, ..piece }));
                self.pieces.push(DraftPiece { length: after.len(), origin: Provenance::Written { author, anchor } });
            }
        }
        self.pieces.extend(remaining.into_iter().rev());
        self.after = Some(text.into());
    }

    /// All the edits so far, as edits of the original.
    pub fn differences(&self) -> Vec<ChangedRun<'_>> {
        let end = DraftPiece { length: 0, origin: Provenance::Kept(self.original().len()) };
        let (mut found, mut authors) = (Vec::new(), Vec::new());
        let (mut kept_until, mut written_from, mut offset) = (0, 0, 0);
        for piece in self.pieces.iter().chain([&end]) {
            match piece.origin {
                Provenance::Written { author, .. } => authors.extend(author),
                Provenance::Kept(start) => {
                    let (bytes, text) = (kept_until..start, &self.text()[written_from..offset]);
                    let authors = std::mem::take(&mut authors);
                    if self.original()[bytes.clone()] != *text {
                        found.push(ChangedRun { bytes, text, authors });
                    }
                    (kept_until, written_from) = (start + piece.length, offset + piece.length);
                }
            }
            offset += piece.length;
        }
        found
    }
}

/// Takes the pieces of the next `length` bytes off a reversed list, splitting the last if need be.
fn take_pieces(reversed: &mut Vec<DraftPiece>, mut length: usize) -> Vec<DraftPiece> {
    let mut taken = Vec::new();
    while length > 0
        && let Some(piece) = reversed.pop()
    {
        let part = piece.length.min(length);
        if part < piece.length {
            reversed.push(DraftPiece { length: piece.length - part, origin: piece.origin.advanced(part) });
        }
        taken.push(DraftPiece { length: part, ..piece });
        length -= part;
    }
    taken
}

/// Every file of the user's that the program was read from, changed or not, and those that are added.
#[derive(Clone, Debug, Default)]
pub struct Draft {
    files: BTreeMap<PathBuf, DraftFile>,
    real_paths: FxHashMap<Arc<Path>, PathBuf>,
}

impl Draft {
    /// The file of this name, read now if it is new to the draft. One that does not exist has no text.
    pub fn open(&mut self, name: &Path) -> Result<&mut DraftFile> {
        let path = self.real_paths.entry(name.into()).or_insert_with(|| real_path(name)).clone();
        let file = match self.files.entry(path.clone()) {
            std::collections::btree_map::Entry::Occupied(known) => known.into_mut(),
            std::collections::btree_map::Entry::Vacant(vacant) => {
                let before =
                    crate::files::read_if_present(name).map_err(|error| Diagnostic::io("read", name, &error))?;
                vacant.insert(DraftFile::new(path, before.map(Arc::from)))
            }
        };
        if file.names.iter().all(|known| **known != *name) {
            file.names.push(name.into());
        }
        Ok(file)
    }

    /// Forgets all files but these, which are absolute and without links.
    pub fn retain(&mut self, paths: &BTreeSet<PathBuf>) {
        self.files.retain(|path, _| paths.contains(path));
    }

    pub fn get(&self, name: &Path) -> Option<&DraftFile> {
        match self.real_paths.get(name) {
            Some(path) => self.files.get(path),
            None => self.files.get(&real_path(name)),
        }
    }

    /// Whether [`Draft::get`] gives that file for the name.
    pub fn is_named(&self, file: &DraftFile, name: &Path) -> bool {
        self.real_paths.get(name).map_or_else(|| real_path(name) == file.path, |path| *path == file.path)
    }

    pub fn files(&self) -> impl Iterator<Item = &DraftFile> {
        self.files.values()
    }

    pub fn changed(&self) -> impl Iterator<Item = &DraftFile> {
        self.files().filter(|file| file.is_changed())
    }

    /// The files whose text differs from that in an earlier state of this draft.
    pub fn changed_since<'a>(&'a self, earlier: &'a Draft) -> impl Iterator<Item = &'a DraftFile> {
        self.files()
            .filter(|file| file.after != earlier.files.get(&file.path).map_or(&file.before, |old| &old.after).clone())
    }

    /// A diagnostic about the current text, moved to the line that the user can see.
    pub fn restore(&self, mut diagnostic: Diagnostic) -> Diagnostic {
        if let Some(at) = &mut diagnostic.position
            && let Some(file) = self.get(&at.file).filter(|file| file.is_changed() && file.before.is_some())
        {
            let restored = file.position(file.origin(offset_of(file.text(), at.line, at.column)).offset());
            (at.line, at.column) = (restored.line, at.column.and(restored.column));
        }
        diagnostic
    }

    pub fn overlay(&self) -> Overlay {
        let names = self.changed().flat_map(|file| file.names.iter().map(move |name| (name, file)));
        names.filter_map(|(name, file)| Some((name.to_path_buf(), file.after.clone()?))).collect()
    }
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::prelude::*;

    use super::*;

    pub fn file_of(text: &[u8]) -> DraftFile {
        DraftFile { names: vec![Path::new("main.c").into()], ..DraftFile::new("/main.c".into(), Some(text.into())) }
    }

    pub fn splice(bytes: Range<usize>, text: &str, author: Author, anchor: usize) -> Splice<'_> {
        Splice { bytes, text: text.as_bytes(), origin: Provenance::Written { author: Some(author), anchor } }
    }

    #[test]
    fn bytes_keep_their_origin_across_rounds() {
        let mut file = file_of(b"one\r\ntwo\r\nthree\r\n");
        file.splice(vec![splice(5..8, "2\n2", 0, 5), splice(0..0, "zero\n", 1, 10)]);
        assert_eq!(file.text(), b"zero\r\none\r\n2\r\n2\r\nthree\r\n");
        file.splice(vec![splice(11..15, "", 2, 5)]);
        assert_eq!(file.origin(1), Provenance::Written { author: Some(1), anchor: 10 });
        assert_eq!(file.position(file.origin(14).offset()).line, 3);
        assert_eq!([1, 3].map(|line| file.current_line(line)), [2, 4]);
        assert_eq!(file.differences()[1], ChangedRun { bytes: 5..8, text: b"", authors: vec![0, 2] });
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_differences_turn_the_original_into_the_text(
            original in "[ab\n]{1,30}",
            rounds in prop::collection::vec((0..40usize, 0..6usize, "[bc\n]{0,5}", any::<bool>()), 1..8),
        ) {
            let mut file = file_of(original.as_bytes());
            let mut expected = original.clone();
            for (author, (start, length, text, as_a_whole)) in rounds.iter().enumerate() {
                let bytes = *start.min(&expected.len())..(start + length).min(expected.len());
                expected.replace_range(bytes.clone(), text);
                match as_a_whole {
                    true => file.replace(expected.as_bytes(), Some(author)),
                    false => file.splice(vec![splice(bytes, text, author, 0)]),
                }
            }
            prop_assert_eq!(file.text(), expected.as_bytes());
            let mut rebuilt = original.into_bytes();
            for difference in file.differences().into_iter().rev() {
                rebuilt.splice(difference.bytes, difference.text.iter().copied());
            }
            prop_assert_eq!(rebuilt, expected.into_bytes());
        }
    }
}
