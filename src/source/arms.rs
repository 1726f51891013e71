//! What the directives of a file mean for code that is put between them, or moved over them.

use std::ops::Range;

use super::file::Arm;
use super::{DirectiveKind, PreprocessorLine, SourceFile, line_start, next_line_start, words};

impl SourceFile {
    /// Whether both offsets lie in the same arm of the same `#if`, or both outside any.
    pub fn in_same_arm(&self, first: usize, second: usize) -> bool {
        let innermost =
            |offset: usize| self.arms.iter().rposition(|arm| (arm.bytes.start..=arm.bytes.end).contains(&offset));
        innermost(first) == innermost(second)
    }

    /// Whether each `#if` around `offset` is the file's include guard, or lies around `reader` too.
    pub fn is_always_read(&self, offset: usize, reader: Option<usize>) -> bool {
        let is_guard = |arm: &Arm| match &self.directives[..] {
            [test, define, ..] if test.bytes.start == arm.group && self.token_before(arm.bytes.start).is_none() => {
                let name = words::names(self.parts(define).1, 0..self.parts(define).1.len()).next();
                let (keyword, rest) = self.parts(test);
                (keyword, self.parts(define).0) == (b"ifndef", b"define")
                    && words::names(rest, 0..rest.len()).next() == name
                    && arm.bytes.contains(&define.bytes.start)
            }
            _ => false,
        };
        let mut around = self.arms.iter().filter(|arm| arm.bytes.contains(&offset));
        around.all(|arm| is_guard(arm) || reader.is_some_and(|it| arm.bytes.contains(&it)))
    }

    /// How many `#if`s the bytes leave open. `None` if they leave the arm in which they start.
    fn groups_opened(&self, bytes: Range<usize>) -> Option<u32> {
        let step = |depth: u32, kind: DirectiveKind| match kind {
            DirectiveKind::If => Some(depth + 1),
            DirectiveKind::Else => Some(depth).filter(|&it| it > 0),
            DirectiveKind::EndIf => depth.checked_sub(1),
            _ => Some(depth),
        };
        self.directives(bytes).iter().map(|it| it.kind).try_fold(0, step)
    }

    /// Whether the bytes hold whole `#if` groups only.
    pub(super) fn is_balanced(&self, bytes: Range<usize>) -> bool {
        self.groups_opened(bytes) == Some(0)
    }

    /// Whether a name may mean something else at the end of the bytes than at their start, in any build.
    pub fn changes_macros(&self, bytes: Range<usize>) -> bool {
        self.directives(bytes).iter().any(|it| matches!(it.kind, DirectiveKind::Define | DirectiveKind::Include))
    }

    /// Also a pragma that this build leaves out.
    pub fn follows_pragma(&self, mut offset: usize) -> bool {
        for directive in self.directives(0..offset).iter().rev() {
            if !self.text[directive.bytes.end.min(offset)..offset].trim_ascii().is_empty() {
                break;
            }
            if directive.kind == DirectiveKind::Pragma {
                return true;
            }
            offset = directive.bytes.start;
        }
        false
    }

    /// Where a header that any build may read is included for code at these offsets: after the file's own includes,
    /// so that its feature macros come first, and outside any `#if` that some of the code is not in.
    pub fn after_own_includes(&self, users: &[usize]) -> usize {
        let mut tokens = self.tokens.iter().peekable();
        let (mut offset, mut depth, mut is_due) = (line_start(&self.text, 0), 0, false);
        for directive in self.directives(0..users.iter().copied().min().unwrap_or(0)) {
            while let Some(token) = tokens.next_if(|token| token.bytes.start < directive.bytes.start) {
                depth += i32::from(self.spelling(token) == b"{") - i32::from(self.spelling(token) == b"}");
            }
            is_due = depth == 0 && (is_due || directive.kind == DirectiveKind::Include);
            let after = next_line_start(&self.text, directive.bytes.end.saturating_sub(1));
            if is_due && users.iter().all(|&user| self.groups_opened(after..user).is_some()) {
                (offset, is_due) = (after, false);
            }
        }
        offset
    }

    /// Where a header is included that only the builds which compile `offset` may read: after the last `#include`
    /// before it in the same arm, or else where that arm starts.
    pub fn after_includes_of_arm(&self, offset: usize) -> usize {
        let earlier = self.directives(0..offset).iter().rev().filter(|it| self.in_same_arm(it.bytes.end, offset));
        let last_of = |kind| earlier.clone().find(|it| it.kind == kind);
        // One between braces brings a table or some statements.
        let is_header = |line: &&PreprocessorLine| {
            let before = &self.tokens[self.tokens_in(&(0..line.bytes.start))];
            let count = |brace: &[u8]| before.iter().filter(|it| self.spelling(it) == brace).count();
            line.kind == DirectiveKind::Include && count(b"{") <= count(b"}")
        };
        let header = earlier.clone().find(is_header).or_else(|| last_of(DirectiveKind::Include));
        let Some(last) = header.or_else(|| last_of(DirectiveKind::If)) else {
            return line_start(&self.text, words::tokens(&self.text, 0..offset).next().map_or(offset, |it| it.start));
        };
        let next = self.directives(last.bytes.end..offset).first();
        let guard = next.filter(|next| last.kind == DirectiveKind::If && next.kind == DirectiveKind::Define);
        next_line_start(&self.text, guard.unwrap_or(last).bytes.end.saturating_sub(1))
    }
}
