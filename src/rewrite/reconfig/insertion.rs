//! Where text may be put before a statement, and the edits that put it there.

use std::ops::Range;
use std::sync::Arc;

use super::markers;
use crate::front::Standard;
use crate::ir::{RegionId, Statement};
use crate::rewrite::Context;
use crate::source::{
    DirectiveKind, Edit, SourceFile, indentation_at, indentation_step, line_start, next_line_start, starts_line,
};

/// A line of C, and how many levels it is indented.
pub type Line = (usize, String);

/// A statement before which a block may stand.
#[derive(Clone)]
pub struct Spot {
    pub statement: RegionId,
    pub file: Arc<SourceFile>,
    pub bytes: Range<usize>,
    needs_braces: bool,
}

impl Spot {
    /// Otherwise, why not.
    pub fn before(context: &Context, statement: RegionId) -> Result<Spot, &'static str> {
        let (program, region) = (context.program, &context.program[statement]);
        let location =
            context.loaded.locate(region.span).filter(|it| it.invocation.is_none() && region.statement.is_some());
        let location = location.ok_or("the statement is part of a macro")?;
        if !region.pragmas.is_empty() || follows_pragma(&location.file, location.bytes.start) {
            return Err("a pragma belongs to the statement");
        }
        if region.statement == Some(Statement::Declaration) && context.loaded.standard(region.span) == Standard::C89 {
            return Err("C89 allows no statement before a declaration");
        }
        let mut holders = context.flow.parents().ancestors(statement).skip(1).map(|it| program[it].statement);
        let needs_braces = holders.find(|&it| it != Some(Statement::Labelled)) != Some(Some(Statement::Compound));
        let is_labelled = context
            .flow
            .parents()
            .parent(statement)
            .is_some_and(|it| program[it].statement == Some(Statement::Labelled));
        let has_directives = !location.file.directives(location.bytes.clone()).is_empty();
        if needs_braces && (is_labelled || has_directives) {
            return Err("the statement cannot be put in braces");
        }
        Ok(Spot { statement, file: location.file, bytes: location.bytes, needs_braces })
    }

    /// The block goes above the comments that stand directly over the statement.
    fn offset(&self) -> usize {
        let (text, mut offset) = (&self.file.text[..], self.bytes.start);
        if self.needs_braces || !starts_line(text, offset) {
            return offset;
        }
        for token in markers::comments_and_braces(&text[..offset]).into_iter().rev() {
            let gap = &text[token.end..offset];
            let is_directly_over =
                gap.trim_ascii().is_empty() && gap.iter().filter(|&&byte| byte == b'\n').count() == 1;
            let is_aligned =
                starts_line(text, token.start) && indentation_at(text, token.start) == indentation_at(text, offset);
            if text[token.start] != b'/' || !is_directly_over || !is_aligned {
                break;
            }
            offset = token.start;
        }
        offset
    }

    pub fn edits(&self, lines: &[Line]) -> Vec<Edit> {
        let (text, step) = (&self.file.text[..], indentation_step(&self.file.text));
        let outer = indentation_at(text, self.bytes.start);
        let is_inline_body = self.needs_braces && !starts_line(text, self.bytes.start);
        let indentation = if is_inline_body { format!("{outer}{step}") } else { outer.to_owned() };
        let mut block =
            if self.needs_braces { format!("{}\n{indentation}", markers::opening_brace()) } else { String::new() };
        for (level, line) in lines {
            block += &format!("{}{line}\n{indentation}", step.repeat(*level));
        }
        let mut edits = vec![Edit::insert(&self.file, self.offset(), block)];
        if self.needs_braces {
            let closing = format!("\n{outer}{}", markers::closing_brace(&text[self.bytes.clone()]));
            edits.push(Edit::insert(&self.file, self.bytes.end, closing));
        }
        edits
    }

    /// The same code without a line break, so that every line of the file keeps its number.
    pub fn edits_in_line(&self, lines: &[Line]) -> Vec<Edit> {
        let (open, close) = if self.needs_braces { ("{", "}") } else { ("", "") };
        let code: String = lines.iter().map(|line| format!("{} ", line.1)).collect();
        vec![
            Edit::insert(&self.file, self.bytes.start, format!("{open}{code}")),
            Edit::insert(&self.file, self.bytes.end, close),
        ]
    }
}

/// Also a pragma that this build leaves out.
fn follows_pragma(file: &SourceFile, mut offset: usize) -> bool {
    for directive in file.directives(0..offset).iter().rev() {
        if !file.text[directive.bytes.end.min(offset)..offset].trim_ascii().is_empty() {
            break;
        }
        if directive.kind == DirectiveKind::Pragma {
            return true;
        }
        offset = directive.bytes.start;
    }
    false
}

/// Whether every build that compiles the text at `later` also compiles that at `earlier`.
pub fn is_compiled_with(file: &SourceFile, earlier: usize, later: usize) -> bool {
    let mut depth = 0;
    file.directives(earlier..later.max(earlier)).iter().all(|directive| {
        let stays_in_arm = depth > 0 || !matches!(directive.kind, DirectiveKind::Else | DirectiveKind::EndIf);
        depth += i32::from(directive.kind == DirectiveKind::If) - i32::from(directive.kind == DirectiveKind::EndIf);
        stays_in_arm
    })
}

/// Where the header is included for blocks at these offsets: after the file's own includes, so that its feature macros
/// come first, and outside any `#if` that a block is not in.
pub fn include_offset(file: &SourceFile, blocks: &[usize]) -> usize {
    let text = &file.text[..];
    let first = blocks.iter().copied().min().unwrap_or(0);
    let mut braces = markers::comments_and_braces(&text[..first]).into_iter().peekable();
    let (mut offset, mut depth, mut is_due) = (line_start(text, 0), 0, false);
    for directive in file.directives(0..first) {
        while let Some(token) = braces.next_if(|token| token.start < directive.bytes.start) {
            depth += i32::from(text[token.start] == b'{') - i32::from(text[token.start] == b'}');
        }
        is_due = depth == 0 && (is_due || directive.kind == DirectiveKind::Include);
        let after = next_line_start(text, directive.bytes.end.saturating_sub(1));
        if is_due && blocks.iter().all(|&block| is_compiled_with(file, after, block)) {
            (offset, is_due) = (after, false);
        }
    }
    offset
}
