//! Text that is compiled more than once: a header in several units, or a file in several programs.
//!
//! Each compilation is a function of its own in the IR, with its own macros and callers, and a pass judges each
//! alone. An edit is right for all only if the pass proposes the same for every copy that is used.

use rustc_hash::FxHashSet;

use super::draft::Draft;
use super::pending::Pending;
use super::{Edit, Transformation};
use crate::front::Loaded;
use crate::ir::{ExprKind, FunctionId};

pub fn has_same_edits(draft: &Draft, one: &Transformation, other: &Transformation) -> bool {
    let is_same = |(one, other): (&Edit, &Edit)| {
        one.bytes == other.bytes && one.text == other.text && is_same_file(draft, one, other)
    };
    one.edits.len() == other.edits.len() && one.edits.iter().zip(&other.edits).all(is_same)
}

pub fn is_same_file(draft: &Draft, one: &Edit, other: &Edit) -> bool {
    one.file == other.file || draft.get(&one.file).zip(draft.get(&other.file)).is_some_and(|(a, b)| a.path == b.path)
}

/// The units of the program that read the file of this name.
pub fn readers(draft: &Draft, loaded: &Loaded, name: &std::path::Path) -> Vec<u32> {
    let names = draft.get(name).map_or(&[][..], |file| &file.names);
    let units = 0..loaded.program.sources.units.len() as u32;
    units.filter(|&unit| loaded.files_of(unit).iter().any(|read| names.contains(read))).collect()
}

/// How many used copies the program has of the most copied function that the transformation edits.
pub fn copies(draft: &Draft, loaded: &Loaded, transformation: &Transformation) -> usize {
    let program = &loaded.program;
    let referenced = program.exprs.values().filter_map(|expr| match expr.kind {
        ExprKind::Function(function) => Some(function),
        _ => None,
    });
    let used: FxHashSet<FunctionId> =
        referenced.chain(program.main).chain(program.constructors.iter().copied()).collect();
    let copies_at = |edit: &Edit| {
        let readers = readers(draft, loaded, &edit.file);
        let names = draft.get(&edit.file).map_or(&[][..], |file| &file.names);
        let candidates = used
            .iter()
            .map(|&function| &program[function])
            .filter(|function| readers.contains(&function.span.unit) && !program.sources.is_system(function.span));
        let holds_edit = |function: &&crate::ir::Function| match &function.body {
            crate::ir::Body::External => false,
            // Its extent is not known, so it may be a copy.
            crate::ir::Body::Opaque { .. } => names.contains(&program.sources.position(function.span).file),
            crate::ir::Body::Defined(definition) => {
                loaded.locate_enclosing(program[definition.root].span).is_some_and(|body| {
                    names.contains(&body.file.path)
                        && body.bytes.start <= edit.bytes.end
                        && edit.bytes.start < body.bytes.end
                })
            }
        };
        candidates.filter(holds_edit).map(|function| function.span.unit).collect::<FxHashSet<u32>>().len()
    };
    transformation.edits.iter().map(copies_at).max().unwrap_or(0)
}

/// Whether the pass, whose proposals for this program are `proposed`, wants the same of every copy.
pub fn suits_all(draft: &Draft, loaded: &Loaded, proposed: &[Transformation], transformation: &Transformation) -> bool {
    let twins = proposed.iter().filter(|other| has_same_edits(draft, transformation, other)).count();
    let most_readers = transformation.edits.iter().map(|edit| readers(draft, loaded, &edit.file).len()).max();
    most_readers.is_none_or(|readers| readers <= twins) || copies(draft, loaded, transformation) <= twins
}
