//! Checks that the names of MPI in new code mean what MPI means by them. A program may define them itself.

use indexmap::IndexSet;

use super::decision::Ruling;
use super::round::Round;
use super::sharing::readers;
use super::{Rule, Transformation};
use crate::front::Loaded;
use crate::ir::{Body, Span};
use crate::source::{Edit, words};

/// Whether any arm of any of the program's files defines a function of this name.
fn is_defined(loaded: &Loaded, name: &str) -> bool {
    let program = &loaded.program;
    let is_own = |it: &crate::ir::Function| {
        *it.name == *name && !matches!(it.body, Body::External) && !program.sources.is_system(it.span)
    };
    let may_define = |file: &crate::source::SourceFile| {
        let is_head = |pair: &[_]| file.spelling(&pair[0]) == b"int" && file.spelling(&pair[1]) == name.as_bytes();
        file.tokens.windows(2).any(is_head)
    };
    program.functions.values().any(is_own) || loaded.files().any(|file| may_define(&file) && file.defines(name))
}

fn edit_objection(round: Round, transformation: &Transformation, edit: &Edit) -> Option<String> {
    let (loaded, old) = (round.loaded, round.loaded.file(&edit.file)?);
    let kept: Vec<&str> = words::names(&old.text, edit.bytes.clone()).collect();
    let names = words::names(&edit.text, 0..edit.text.len()).filter(|name| name.starts_with("MPI_"));
    let names: IndexSet<&str> = names.collect();
    if let Some(name) = kept.iter().find(|it| it.starts_with("MPI_") && !names.contains(*it) && is_defined(loaded, it))
    {
        return Some(format!(
            "the edit drops a call of `{name}`, which the program defines itself in another configuration"
        ));
    }
    let gets_header = transformation.shared_edits.iter().any(|it| it.file == edit.file);
    let units = readers(round.draft, loaded, &edit.file);
    names.into_iter().find_map(|name| {
        let lacks_header = |&unit: &u32| {
            let place = loaded.token_by(unit, &old, edit.bytes.start);
            !loaded.is_macro("MPI_COMM_WORLD", Span { unit, first: place, last: place })
        };
        let is_copied =
            kept.contains(&name) && words::names(&edit.text, 0..edit.text.len()).filter(|it| *it == name).count() <= 1;
        if !is_copied && units.iter().any(|&unit| loaded.is_users_macro(name, unit)) {
            Some(format!("the new code needs `{name}`, which the program defines as a macro"))
        } else if !is_copied && is_defined(loaded, name) {
            Some(format!("the new code needs `{name}`, which the program defines itself"))
        } else {
            (!gets_header && units.iter().any(lacks_header))
                .then(|| format!("the new code needs `{name}`, and {} does not include mpi.h", edit.file.display()))
        }
    })
}

pub fn objection(round: Round, transformation: &Transformation) -> Option<Ruling> {
    let reason = transformation.edits.iter().find_map(|edit| edit_objection(round, transformation, edit))?;
    Some(Ruling::left(Rule::MpiName, reason))
}
