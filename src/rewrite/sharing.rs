//! Text that is compiled more than once: a header in several units, or a file in several programs.
//!
//! Each compilation is a function of its own in the IR, with its own macros and callers, and a pass judges each
//! alone. An edit is right for all only if the pass proposes the same for every copy that is used.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use rustc_hash::FxHashSet;

use super::Transformation;
use super::draft::Draft;
use crate::files::real_path;
use crate::front::{self, CompileCommand, Loaded};
use crate::ir::{Body, ExprKind, Function, FunctionId};
use crate::source::Edit;

pub fn has_same_edits(draft: &Draft, one: &Transformation, other: &Transformation) -> bool {
    let is_same = |(one, other): (&Edit, &Edit)| {
        one.bytes == other.bytes && one.text == other.text && is_same_file(draft, one, other)
    };
    one.edits.len() == other.edits.len() && one.edits.iter().zip(&other.edits).all(is_same)
}

pub fn is_same_file(draft: &Draft, one: &Edit, other: &Edit) -> bool {
    is_file(draft, &one.file, &other.file)
}

/// Every other program that the units make: each other `main`, and each with a file's later commands ahead of its
/// first, since a build that compiles a file twice may give it other macros.
pub fn other_inputs(input: &front::Input, loaded: &Loaded) -> Vec<front::Input> {
    let mut commands: IndexMap<PathBuf, Vec<&CompileCommand>> = IndexMap::new();
    input.units.iter().for_each(|unit| commands.entry(real_path(&unit.path())).or_default().push(unit));
    let variants = commands.values().map(Vec::len).max().unwrap_or(0);
    let units_of = |variant: usize| {
        let rotated = commands.values().flat_map(|own| own.iter().cycle().skip(variant).take(own.len()));
        rotated.map(|&unit| unit.clone()).collect()
    };
    let mains = [input.main.clone()].into_iter().chain(loaded.other_mains().into_iter().map(Some));
    let all = mains.flat_map(|main| (0..variants).map(move |variant| (main.clone(), variant)));
    all.skip(1).map(|(main, variant)| front::Input { main, units: units_of(variant), ..input.clone() }).collect()
}

fn is_file(draft: &Draft, name: &Path, other: &Path) -> bool {
    name == other || draft.get(name).zip(draft.get(other)).is_some_and(|(one, other)| one.path == other.path)
}

/// The units of the program that read the file of this name.
pub fn readers(draft: &Draft, loaded: &Loaded, name: &Path) -> Vec<u32> {
    let (units, file) = (loaded.commands().map(|(unit, _)| unit), draft.get(name));
    let is_it = |read: &Path| read == name || file.is_some_and(|file| draft.is_named(file, read));
    units.filter(|&unit| loaded.files_of(unit).iter().any(|read| is_it(read))).collect()
}

/// How many used copies the program has of the most copied function that the transformation edits.
fn copies(draft: &Draft, loaded: &Loaded, transformation: &Transformation) -> usize {
    let program = &loaded.program;
    let referenced = program.exprs.values().filter_map(|expr| match expr.kind {
        ExprKind::Function(function) => Some(function),
        _ => None,
    });
    let used: FxHashSet<FunctionId> =
        referenced.chain(program.main).chain(program.constructors.iter().copied()).collect();
    let copies_at = |edit: &Edit| {
        let readers = readers(draft, loaded, &edit.file);
        // A function's own span may be that of a prototype in another unit.
        let unit_of_copy = |function: &Function| match &function.body {
            Body::External => None,
            // Its extent is not known, so it may be a copy.
            Body::Opaque { .. } => Some(function.span.unit).filter(|unit| readers.contains(unit)),
            Body::Defined(definition) => {
                let span = Some(program[definition.root].span).filter(|span| readers.contains(&span.unit))?;
                let body = loaded.locate_enclosing(span)?;
                let overlaps = body.bytes.start <= edit.bytes.end && edit.bytes.start < body.bytes.end;
                (overlaps && is_file(draft, &body.file.path, &edit.file)).then_some(span.unit)
            }
        };
        used.iter().filter_map(|&function| unit_of_copy(&program[function])).collect::<FxHashSet<u32>>().len()
    };
    transformation.edits.iter().map(copies_at).max().unwrap_or(0)
}

/// Whether the pass, whose proposals for this program are `proposed`, wants the same of every copy.
pub fn suits_all(draft: &Draft, loaded: &Loaded, proposed: &[Transformation], transformation: &Transformation) -> bool {
    let most_readers = transformation.edits.iter().map(|edit| readers(draft, loaded, &edit.file).len()).max();
    let Some(readers) = most_readers else { return true };
    if readers == 1 && proposed.as_ptr_range().contains(&std::ptr::from_ref(transformation)) {
        return true;
    }
    let twins = proposed.iter().filter(|other| has_same_edits(draft, transformation, other)).count();
    readers <= twins || copies(draft, loaded, transformation) <= twins
}
