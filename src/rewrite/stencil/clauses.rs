//! The start, test and step of a counted loop. A `for` has them in its head; a `while` starts its index in the statement
//! before it, and steps it in the last of its body.

use std::ops::Range;

use crate::ir::*;
use crate::rewrite::scene::FunctionEditor;
use crate::source::words;

pub struct LoopClauses {
    /// The first statement: the `for` itself, or the one before the `while`.
    pub opening: RegionId,
    pub start: RegionId,
    pub repeated: RegionId,
    pub step: RegionId,
    pub start_bytes: Range<usize>,
    pub test_bytes: Range<usize>,
}

impl LoopClauses {
    pub fn read(editor: &FunctionEditor, statement: RegionId) -> Option<LoopClauses> {
        let (program, text, bytes) = (editor.context.program, &editor.file.text, editor.statement(statement)?);
        let keyword = words::names(text, bytes.clone()).next().filter(|word| matches!(*word, "for" | "while"))?;
        match (program[statement].statement?, keyword, &words::list(text, bytes, b';')?.pieces[..]) {
            (Statement::For, "for", [start_bytes, test_bytes, _]) => {
                let [start, repeated] = program[statement].children()[..] else { return None };
                let RegionKind::Loop(Loop { step: Some(step), .. }) = program[repeated].kind else { return None };
                let (start_bytes, test_bytes) = (start_bytes.clone(), test_bytes.clone());
                Some(LoopClauses { opening: statement, start, repeated, step, start_bytes, test_bytes })
            }
            (Statement::While, "while", [test_bytes]) => LoopClauses::of_while(editor, statement, test_bytes.clone()),
            _ => None,
        }
    }

    fn of_while(editor: &FunctionEditor, repeated: RegionId, test_bytes: Range<usize>) -> Option<LoopClauses> {
        let (program, text) = (editor.context.program, &editor.file.text);
        let RegionKind::Loop(Loop { body, .. }) = program[repeated].kind else { return None };
        let start = editor.items_from(repeated)?.with_previous()?[0];
        let step = *editor.block(body).map(|_| editor.items(body))?.last()?;
        let bytes = editor.statement(start)?;
        let tokens: Vec<Range<usize>> = words::tokens(text, bytes.clone()).collect();
        let [.., last, semicolon] = &tokens[..] else { return None };
        let is_plain = matches!(program[start].statement, Some(Statement::Declaration | Statement::Expression))
            && program[step].statement == Some(Statement::Expression)
            && [start, repeated, step].iter().all(|&it| program[it].pragmas.is_empty())
            && text[semicolon.start] == b';'
            && words::outer_tokens(text, bytes.clone()).all(|token| text[token.start] != b',')
            && editor.file.directives(bytes.start..test_bytes.end).is_empty();
        let always_steps =
            editor.context.flow.paths().escapes(body).all(|it| !matches!(program[it].kind, RegionKind::Continue));
        let start_bytes = bytes.start..last.end;
        (is_plain && always_steps).then_some(LoopClauses {
            opening: start,
            start,
            repeated,
            step,
            start_bytes,
            test_bytes,
        })
    }
}
