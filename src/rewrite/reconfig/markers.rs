//! The marks on inserted text, and how it is taken out again. This works on tokens alone, so it needs no parse.
//!
//! | Inserted | Recognised by |
//! |---|---|
//! | `#include "mpiweave.h" /* mpiweave v1: … */` | its line; with a checksum, also the `#if` and `#endif` around it |
//! | `/* mpiweave v1: … [CHECKSUM] */ if (mpiweave_active…) { … }`, perhaps under `#if` | its comment and balanced braces |
//! | `{ /* mpiweave v1: begin */` and `} /* mpiweave v1: end CHECKSUM */` | their comments |
//!
//! Braces are added around a statement that was the whole body of another. They are taken out only while the checksum
//! shows that they still hold just that statement.
//!
//! Invariant: text that a user added to any of these is kept, or is an error that quotes it.

use std::ops::Range;
use std::path::Path;

use super::HEADER_NAME;
use super::authorship::{
    block_checksum, checksum, directive_length, edited_lines, essence, lines_of, refusal, visible,
};
use crate::diagnostic::{Diagnostic, Position, Result};
use crate::source::words::{self, PlacedToken};
use crate::source::{TokenKind, indentation_at, line_at, line_start, next_line_start};

const MARK: &str = "/* mpiweave v";
const VERSION: &str = "1: ";
const INCLUDE: &str = "for the blocks that ask for circuits";
const BEGIN: &str = "begin";
const END: &str = "end";
const CHECKSUM_DIGITS: usize = 8;

fn comment(text: &str) -> String {
    format!("{MARK}{VERSION}{text} */")
}

/// What stands above a block with this code, directives included.
pub fn block_comment(title: &str, code: &str) -> String {
    let sum = block_checksum(title.as_bytes(), code.as_bytes(), &words::lexemes(code.as_bytes(), 0..code.len()));
    comment(&format!("{title} [{sum}]"))
}

pub fn include_line() -> String {
    format!("#include \"{HEADER_NAME}\" {}\n", comment(INCLUDE))
}

/// The same under `#if`, for a program that some builds compile without MPI.
pub fn include_lines(condition: &str) -> String {
    format!("#if {condition}\n#include \"{HEADER_NAME}\" {}\n#endif\n", block_comment(INCLUDE, condition))
}

pub fn opening_brace() -> String {
    format!("{{ {}", comment(BEGIN))
}

pub fn closing_brace(statement: &[u8]) -> String {
    format!("}} {}", comment(&format!("{END} {}", checksum(statement.iter().copied()))))
}

/// One of our comments.
struct BlockMark<'a> {
    path: &'a Path,
    text: &'a [u8],
    /// The comment, and the rest of the file.
    lexemes: &'a [PlacedToken],
    is_current: bool,
    /// What follows the version, without layout.
    says: Vec<u8>,
}

fn marks<'a>(path: &'a Path, text: &'a [u8], lexemes: &'a [PlacedToken]) -> impl Iterator<Item = BlockMark<'a>> {
    lexemes.iter().enumerate().filter_map(move |(index, (_, bytes))| {
        let rest = text[bytes.clone()].strip_prefix(MARK.as_bytes())?;
        let (version, rest) = rest.split_at(rest.iter().take_while(|it| it.is_ascii_digit()).count());
        let rest = rest.strip_prefix(b":").filter(|_| !version.is_empty())?;
        let says = visible(rest, &(TokenKind::Comment, 0..rest.len() - 1.min(rest.len()))).collect();
        let is_current = VERSION.as_bytes().strip_suffix(b": ") == Some(version);
        Some(BlockMark { path, text, lexemes: &lexemes[index..], is_current, says })
    })
}

impl<'a> BlockMark<'a> {
    fn bytes(&self) -> Range<usize> {
        self.lexemes[0].1.clone()
    }

    fn error(&self, why: &str) -> Diagnostic {
        let position = Position::line_of(self.path, line_at(self.text, self.bytes().start));
        Diagnostic::error(why)
            .at(position)
            .with_note("delete the comment and the code that it marks by hand, or restore them")
    }

    fn damaged(&self) -> Diagnostic {
        self.error("this block of mpiweave's has been changed, so its end is not known")
    }

    /// A block's title and checksum. Version 0.1.0 wrote no checksum.
    fn title(&self) -> (&[u8], Option<&[u8]>) {
        let sum = self.says.strip_suffix(b"]").and_then(|rest| {
            let (title, sum) = rest.split_at_checked(rest.len().checked_sub(CHECKSUM_DIGITS)?)?;
            Some((title.strip_suffix(b"[")?, Some(sum)))
        });
        sum.unwrap_or((&self.says, None))
    }

    /// The block that follows the comment, with the `#endif` of each `#if` that it starts with.
    fn block(&self) -> Option<&'a [PlacedToken]> {
        let (text, code) = (self.text, &self.lexemes[1..]);
        let is = |index: usize, start: &[u8]| code.get(index).is_some_and(|it| text[it.1.clone()].starts_with(start));
        let mut parentheses = 0;
        let open = code.iter().position(|(kind, _)| {
            parentheses += i32::from(*kind == TokenKind::OpenParen) - i32::from(*kind == TokenKind::CloseParen);
            *kind == TokenKind::OpenBrace && parentheses == 0
        })?;
        (0..open).find(|&index| is(index, b"mpiweave_active"))?;
        let mut depth = 0;
        let inside = code[open..].iter().position(|(kind, _)| {
            depth += i32::from(*kind == TokenKind::OpenBrace) - i32::from(*kind == TokenKind::CloseBrace);
            depth == 0
        })?;
        let mut end = open + inside + 1;
        for _ in (0..open).filter(|&index| is(index, b"#") && is(index + 1, b"if")) {
            if is(end, b"#") && is(end + 1, b"endif") {
                end += directive_length(text, &code[end..]);
            }
        }
        let next = code[end..].iter().find(|(kind, _)| *kind != TokenKind::Comment);
        next.is_none_or(|(_, bytes)| &text[bytes.clone()] != b"else").then_some(&code[..end])
    }

    /// Just past the block, if it holds nothing of the user's.
    fn end_of_block(&self) -> Result<usize> {
        let (code, (title, sum)) = (self.block().ok_or_else(|| self.damaged())?, self.title());
        let is_one_sentence = title.rsplit(|&byte| byte == b':').next().and_then(|purpose| purpose.strip_suffix(b"."));
        let has_our_title = title.starts_with(b"phase") && is_one_sentence.is_some_and(|it| !it.contains(&b'.'));
        let lines = match edited_lines(self.text, title, sum, code) {
            edited if !has_our_title && (edited.is_some() || sum.is_none()) => lines_of(self.text, &self.lexemes[..1]),
            Some(lines) if lines.is_empty() => lines_of(self.text, &self.lexemes[..=code.len()]),
            Some(lines) => lines,
            None => {
                let calls = |(_, bytes): &PlacedToken| &self.text[bytes.clone()] == b"reconfigNetwork";
                let is_whole = code.iter().any(calls);
                return code.last().filter(|_| is_whole).map(|(_, bytes)| bytes.end).ok_or_else(|| self.damaged());
            }
        };
        let message = "this block of mpiweave's has been edited, and a rewrite would lose that";
        Err(refusal(message.into(), self.path, self.text, &lines)
            .with_note("move what is yours out of the block, or delete the block with its comment"))
    }

    /// The lines of the marked `#include`, if they hold nothing of the user's.
    fn include(&self) -> Result<Range<usize>> {
        let mut lines = line_start(self.text, self.bytes().start)..next_line_start(self.text, self.bytes().end - 1);
        let mut ours = include_line();
        if self.title().1.is_some() && lines.start > line_start(self.text, 0) {
            let above = line_start(self.text, lines.start - 1)..lines.start;
            let condition = words::tokens(self.text, above.clone()).nth(2).map_or(above.end, |first| first.start);
            ours = include_lines(String::from_utf8_lossy(&self.text[condition..above.end]).trim());
            lines = above.start..next_line_start(self.text, lines.end);
        }
        if essence(self.text, lines.clone()) == essence(ours.as_bytes(), 0..ours.len()) {
            return Ok(lines);
        }
        let message = "this line of mpiweave's has been edited, and a rewrite would lose that";
        Err(refusal(message.into(), self.path, self.text, &lines_of(self.text, &self.lexemes[..1]))
            .with_note("move what is yours to a line of its own"))
    }
}

fn lexemes_if_marked(text: &[u8]) -> Vec<PlacedToken> {
    memchr::memmem::find(text, MARK.as_bytes()).map(|_| words::lexemes(text, 0..text.len())).unwrap_or_default()
}

/// The text without what the pass has inserted. A mark that is damaged, edited or of another version is an error.
pub fn strip(path: &Path, text: &[u8]) -> Result<Vec<u8>> {
    let lexemes = lexemes_if_marked(text);
    let (mut kept, mut copied, mut open_braces) = (Vec::with_capacity(text.len()), 0, Vec::new());
    for mark in marks(path, text, &lexemes) {
        let comment = mark.bytes();
        if comment.start < copied {
            continue;
        }
        if !mark.is_current {
            return Err(mark.error("another version of mpiweave wrote this block"));
        }
        let before = text[copied..comment.start].trim_ascii_end();
        let on_its_line = &text[line_start(text, comment.start)..comment.start];
        if memchr::memmem::find(on_its_line, format!("\"{HEADER_NAME}\"").as_bytes()).is_some() {
            let lines = mark.include()?;
            kept.extend(&text[copied..lines.start.max(copied)]);
            copied = lines.end;
        } else if mark.says == BEGIN.as_bytes() {
            kept.extend(before.strip_suffix(b"{").ok_or_else(|| mark.damaged())?);
            open_braces.push(kept.len());
            copied = next_code(text, comment.end);
        } else if let Some(sum) = mark.says.strip_prefix(END.as_bytes()) {
            let closed = open_braces.pop().zip(before.strip_suffix(b"}")).filter(|_| sum.len() == CHECKSUM_DIGITS);
            let (start, inside) = closed.ok_or_else(|| mark.damaged())?;
            kept.extend(inside.trim_ascii_end());
            if sum != checksum(kept[start..].iter().copied()).as_bytes() {
                kept.splice(start..start, *b"{ ");
                kept.extend(&before[inside.trim_ascii_end().len()..]);
            }
            copied = comment.end;
        } else {
            kept.extend(&text[copied..comment.start]);
            copied = next_code(text, mark.end_of_block()?);
        }
    }
    if !open_braces.is_empty() {
        return Err(Diagnostic::error(format!(
            "{}: a brace that mpiweave added has lost its closing mark",
            path.display()
        )));
    }
    kept.extend(&text[copied..]);
    Ok(kept)
}

/// Without a checksum, a user's call of the header's functions looks like the pass's own. This quotes each line with
/// such a call that is in `before` and no longer in `after`.
pub fn unchecked_losses(path: &Path, before: &[u8], after: &[u8]) -> Option<Diagnostic> {
    let lexemes = lexemes_if_marked(before);
    let unchecked =
        marks(path, before, &lexemes).filter(|mark| mark.says.starts_with(b"phase") && mark.title().1.is_none());
    let is_gone = |(_, bytes): &&PlacedToken| {
        let line = before[bytes.start..next_line_start(before, bytes.start)].trim_ascii_end();
        &before[bytes.clone()] == b"mpiweave_peer" && memchr::memmem::find(after, line).is_none()
    };
    let lines = lines_of(before, unchecked.filter_map(|mark| mark.block()).flatten().filter(is_gone));
    let message = format!("blocks of {} had no checksum; if you wrote one of these lines, it is gone", path.display());
    let notes = refusal(String::new(), path, before, &lines).notes;
    (!lines.is_empty()).then(|| Diagnostic { notes, ..Diagnostic::note(message) })
}

/// Past the rest of the line and the next one's indentation, if nothing else stands on the line.
fn next_code(text: &[u8], at: usize) -> usize {
    let next = next_line_start(text, at);
    if next < text.len() && text[at..next].trim_ascii().is_empty() {
        next + indentation_at(text, next).len()
    } else {
        at
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CODE: &str =
        "if (mpiweave_active()) {\n    if (a) { mpiweave_peer(c, b, 8.0); }\n    reconfigNetwork(1, 4);\n  }";

    const PEER: &str = "mpiweave_peer(c, 0, 1024);";

    fn block() -> String {
        format!("{}\n  {CODE}\n  ", block_comment("phase 1.", CODE))
    }

    fn without_checksum() -> String {
        format!("{}\n  {CODE}\n  ", comment("phase 1."))
    }

    /// The lines that the refusal quotes.
    fn named(block: &str) -> Vec<String> {
        let notes = strip(Path::new("f"), block.as_bytes()).unwrap_err().notes;
        notes.iter().filter_map(|note| Some(note.strip_prefix("f:")?.to_owned())).collect()
    }

    fn stripped(text: &str) -> std::result::Result<String, String> {
        let result = strip(Path::new("main.c"), text.as_bytes());
        result.map(|text| String::from_utf8(text).unwrap()).map_err(|error| error.to_string())
    }

    #[test]
    fn every_byte_comes_back_under_both_line_endings() {
        let (open, close, block) = (opening_brace(), closing_brace(b"g(1'0);"), block());
        let marked = format!(
            "{}f() {{\n  /* x */ {block}h();\n  if (a) {open}\n  {block}g(1'0);\n  {close} // y\n}}",
            include_line()
        );
        let original = "f() {\n  /* x */ h();\n  if (a) g(1'0); // y\n}";
        assert_eq!(stripped(&marked).unwrap(), original);
        assert_eq!(stripped(&marked.replace('\n', "\r\n")).unwrap(), original.replace('\n', "\r\n"));
    }

    #[test]
    fn marks_in_literals_and_comments_are_text() {
        let text = format!("char *s = \"{0}\"; // {0}\n/* mpiweave verifies */", comment("phase 1."));
        assert_eq!(stripped(&text).unwrap(), text);
    }

    #[test]
    fn braces_that_hold_more_than_they_did_stay() {
        let marked = format!("if (a) {}\n  {}g(); h();\n  {}\n", opening_brace(), block(), closing_brace(b"g();"));
        assert_eq!(stripped(&marked).unwrap(), "if (a) { g(); h();\n  }\n");
    }

    #[test]
    fn damage_is_an_error_at_its_line() {
        for (from, to) in [("4);\n  }", "4);"), ("if (mpiweave_active())", "if (on)"), ("\n  }", "} else{}")] {
            let error = stripped(&format!("{}h();", block().replace(from, to))).unwrap_err();
            assert!(error.starts_with("main.c:1: this block"), "{error}");
        }
        assert!(stripped(&block().replace("v1", "v2")).unwrap_err().contains("another version"));
    }

    #[test]
    fn a_line_of_the_users_is_named_with_or_without_a_checksum() {
        for block in [block(), without_checksum()] {
            for line in ["log(mw_i);", "// why", "count++;", "#pragma x", "if (v) puts(\"}\");", "int n = mw_i;", PEER]
            {
                for (before, number) in [("  if (mpiweave", 2), ("    reconfig", 4), ("  }\n", 5)] {
                    let edited = block.replace(&format!("\n{before}"), &format!("\n{line}\n{before}"));
                    assert_eq!(named(&edited), [format!("{number}: {line}")]);
                }
            }
            assert_eq!(named(&block.replace("phase 1.", "phase 1. Ask Ada.")).len(), 1);
        }
        assert_eq!(named(&include_line().replace('\n', " // keep\n")).len(), 1);
    }

    #[test]
    fn the_checksum_shows_edits_in_our_own_forms_and_not_those_of_a_formatter() {
        let added = block().replace("    reconfig", "mpiweave_peer(c, 0, 1.0);\nreconfig");
        assert_eq!(named(&added), ["4: mpiweave_peer(c, 0, 1.0);"]);
        assert_eq!(named(&block().replace("1, 4", "1, 8")).len(), 5);
        let formatted = block().replace("{ mpiweave_peer(c, b, 8.0); }", "\nmpiweave_peer (c,\n b, 8.0);");
        assert_eq!(stripped(&(formatted.replace("1. [", "1.\n * [") + "h();")).unwrap(), "h();");
    }

    #[test]
    fn a_guard_goes_with_its_block() {
        let code = format!("#if N == 1 && \\\n M\n{CODE}\n#endif");
        let guarded = format!("#if A\n{}\n{code}\n#endif\n", block_comment("phase 1.", &code));
        assert_eq!(stripped(&guarded).unwrap(), "#if A\n#endif\n");
    }
}
