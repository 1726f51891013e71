//! A nest whose outer loop is shared among threads by `omp parallel for`. Its interior gets a copy of the directive.

use std::ops::Range;

use super::nest::NestLevel;
use crate::ir::*;
use crate::rewrite::scene::FunctionEditor;
use crate::rewrite::{Obstacle, Rule};
use crate::source::DirectiveKind;

/// With these, no result depends on which thread runs a turn, and the loop may name further variables.
const WORDS: [&str; 9] =
    ["omp", "parallel", "for", "private", "firstprivate", "shared", "schedule", "num_threads", "proc_bind"];

/// The bytes of a statement's only pragma, if that is written on the lines directly above it.
pub fn directive(editor: &FunctionEditor, statement: RegionId) -> Option<Range<usize>> {
    let ([_], start) = (&editor.context.program[statement].pragmas[..], editor.statement(statement)?.start) else {
        return None;
    };
    let last = editor.file.directives(0..start).last().filter(|it| it.kind == DirectiveKind::Pragma)?;
    editor.file.text[last.bytes.end.min(start)..start].trim_ascii().is_empty().then(|| last.bytes.clone())
}

/// Checks that the levels have no pragma, but for an `omp parallel for` on the first that can be copied.
pub fn allows_split(editor: &FunctionEditor, levels: &[NestLevel]) -> Result<(), Obstacle> {
    let program = editor.context.program;
    let is_plain = |words: &PragmaWords| {
        let mut operands = levels.iter().flat_map(|it| &it.operands).filter_map(|&it| program[it].name.as_deref());
        words.construct() == Construct::Team(Some(WorkSharing::Loop))
            && words.has_only(&WORDS)
            && !operands.any(|name| words.listed("private").any(|it| it.0 == name))
    };
    // OpenMP does not allow the condition `i + 1 < n` that an unsigned index gets.
    let is_shared = !levels[0].is_unsigned
        && directive(editor, levels[0].statement).is_some()
        && matches!(&program.directives(levels[0].statement)[..], [words] if is_plain(words));
    match levels[usize::from(is_shared)..].iter().find_map(|level| program[level.statement].pragmas.first()) {
        Some(pragma) => Err(Obstacle::new(Rule::Pragma, "the loop is governed by a pragma", pragma.span)),
        None => Ok(()),
    }
}
