//! Where text may be put before a statement, and the edits that put it there.

use std::ops::Range;
use std::sync::Arc;

use super::markers;
use crate::ir::{RegionId, Statement};
use crate::rewrite::Context;
use crate::source::{Edit, Editor, SourceFile, TokenKind, starts_line, words};

/// A line of C, and how many levels it is indented.
pub type IndentedLine = (usize, String);

/// A statement before which a block may stand.
#[derive(Clone)]
pub struct BlockSpot {
    pub statement: RegionId,
    pub file: Arc<SourceFile>,
    pub bytes: Range<usize>,
    needs_braces: bool,
}

impl BlockSpot {
    /// Otherwise, why not.
    pub fn before(context: &Context, statement: RegionId) -> Result<BlockSpot, &'static str> {
        let (program, region) = (context.program, &context.program[statement]);
        let location =
            context.loaded.locate(region.span).filter(|it| it.invocation.is_none() && region.statement.is_some());
        let location = location.ok_or("the statement is part of a macro")?;
        if !region.pragmas.is_empty() || location.file.follows_pragma(location.bytes.start) {
            return Err("a pragma belongs to the statement");
        }
        if region.statement == Some(Statement::Declaration) && context.loaded.declares_first(region.span) {
            return Err("the file's flags allow no statement before a declaration");
        }
        let mut holders = context.flow.parents().ancestors(statement).skip(1).map(|it| program[it].statement);
        let needs_braces = holders.find(|&it| it != Some(Statement::Labelled)) != Some(Some(Statement::Compound));
        let is_labelled = context
            .flow
            .parents()
            .parent(statement)
            .is_some_and(|it| program[it].statement == Some(Statement::Labelled));
        let has_directives = !location.file.directives(location.bytes.clone()).is_empty();
        // In a build that has it, an `else` after the statement may belong to an `if` inside it.
        let next = location.file.tokens.get(location.file.tokens_in(&location.bytes).end);
        let may_meet_else = next.is_some_and(|it| {
            location.file.spelling(it) == b"else"
                && !location.file.directives(location.bytes.end..it.bytes.start).is_empty()
        });
        if needs_braces && (is_labelled || has_directives || may_meet_else) {
            return Err("the statement cannot be put in braces");
        }
        let previous = location.file.token_before(location.bytes.start);
        if !needs_braces
            && region.statement == Some(Statement::For)
            && previous.is_some_and(|it| it.kind == TokenKind::Identifier)
        {
            return Err("a macro before the loop may be a pragma in another build");
        }
        Ok(BlockSpot { statement, file: location.file, bytes: location.bytes, needs_braces })
    }

    /// Whether the text shows that a statement starts here. A macro before it might be a pragma or an `if` in some build.
    pub fn follows_no_macro(&self) -> bool {
        let previous = self.file.token_before(self.bytes.start).map(|it| it.kind);
        self.needs_braces
            || matches!(
                previous,
                Some(TokenKind::Semicolon | TokenKind::OpenBrace | TokenKind::CloseBrace | TokenKind::Colon)
            )
    }

    /// Unlike the editor's own braces, these change no byte around them, so that `strip` can give every byte back.
    pub fn edits(&self, lines: &[IndentedLine]) -> Vec<Edit> {
        let (editor, step, start) = (Editor::new(&self.file), self.file.indentation_step(), self.bytes.start);
        let text = |(level, line): &IndentedLine| step.repeat(*level) + &words::decode(line.as_bytes());
        let lines: Vec<String> = lines.iter().map(text).collect();
        if !self.needs_braces {
            return vec![editor.before(editor.above_comments(start), start, &lines)];
        }
        let outer = editor.indentation(start);
        let inner = if starts_line(&self.file.text, start) { outer.to_owned() } else { format!("{outer}{step}") };
        let opening = format!("{}\n{}{inner}", markers::opening_brace(), Editor::indented(&lines, &inner));
        let closing = format!("\n{outer}{}", markers::closing_brace(&self.file.text[self.bytes.clone()]));
        vec![editor.replace(start..start, &opening), editor.replace(self.bytes.end..self.bytes.end, &closing)]
    }

    /// The same code without a line break, so that every line of the file keeps its number.
    pub fn edits_in_line(&self, lines: &[IndentedLine]) -> Vec<Edit> {
        let (open, close) = if self.needs_braces { ("{", "}") } else { ("", "") };
        let code: String = lines.iter().map(|line| format!("{} ", line.1)).collect();
        vec![
            Edit::insert(&self.file, self.bytes.start, format!("{open}{code}")),
            Edit::insert(&self.file, self.bytes.end, close),
        ]
    }
}
