//! The bytes that a round's transformations edit, so that one which touches another is found without trying them all.

use std::collections::BTreeMap;
use std::path::Path;

use super::Transformation;
use super::draft::Draft;
use crate::source::Edit;

pub struct Claims<'a> {
    draft: &'a Draft,
    /// By file, start and end. The edits do not overlap, so their ends are in order too.
    edits: BTreeMap<(&'a Path, usize, usize), (usize, &'a Transformation)>,
}

impl<'a> Claims<'a> {
    pub fn new(draft: &'a Draft) -> Claims<'a> {
        Claims { draft, edits: BTreeMap::new() }
    }

    fn file(&self, edit: &'a Edit) -> &'a Path {
        self.draft.get(&edit.file).map_or(&*edit.file, |file| &file.path)
    }

    pub fn add(&mut self, transformation: &'a Transformation) {
        let order = self.edits.len();
        for edit in &transformation.edits {
            self.edits.insert((self.file(edit), edit.bytes.start, edit.bytes.end), (order, transformation));
        }
    }

    /// The earliest transformation that cannot be applied to the same text as this one.
    pub fn rival(&self, transformation: &'a Transformation) -> Option<&'a Transformation> {
        let touched = transformation.edits.iter().flat_map(|edit| {
            let file = self.file(edit);
            let earlier = self.edits.range((file, 0, 0)..=(file, edit.bytes.end, usize::MAX)).rev();
            earlier.take_while(|((_, _, end), _)| *end >= edit.bytes.start).map(|(_, &claim)| claim)
        });
        touched.min_by_key(|&(order, _)| order).map(|(_, rival)| rival)
    }
}
