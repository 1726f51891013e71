//! The marks on inserted text, and how it is taken out again. This works on bytes alone, so it needs no parse.
//!
//! | Inserted | Recognised by |
//! |---|---|
//! | `#include "mpiweave.h" /* mpiweave v1: … */` | its line |
//! | `/* mpiweave v1: … */ if (mpiweave_active…) { … reconfigNetwork(…); }` | its comment and balanced braces |
//! | `{ /* mpiweave v1: begin */` and `} /* mpiweave v1: end CHECKSUM */` | their comments |
//!
//! Braces are added around a statement that was the whole body of another. They are taken out only while the checksum
//! shows that they still hold just that statement.

use std::ops::Range;
use std::path::Path;

use super::HEADER_NAME;
use crate::diagnostic::{Diagnostic, Position, Result};
use crate::source::{indentation_at, line_start, next_line_start};

const MARK: &str = "/* mpiweave v";
const VERSION: &str = "1: ";
const BEGIN: &str = "begin */";
const END: &str = "end ";

pub fn comment(text: &str) -> String {
    format!("{MARK}{VERSION}{text} */")
}

pub fn include_line() -> String {
    format!("#include \"{HEADER_NAME}\" {}\n", comment("for the blocks that ask for circuits"))
}

pub fn opening_brace() -> String {
    format!("{{ {MARK}{VERSION}{BEGIN}")
}

pub fn closing_brace(statement: &[u8]) -> String {
    format!("}} {}", comment(&format!("{END}{}", checksum(statement))))
}

/// FNV-1a of all but the white space, which formatters and checkouts change.
fn checksum(text: &[u8]) -> String {
    let visible = text.iter().filter(|byte| !byte.is_ascii_whitespace());
    format!("{:08x}", visible.fold(0x811c_9dc5_u32, |hash, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)))
}

/// The comments and braces of a file, in order. Those inside literals do not count.
pub fn comments_and_braces(text: &[u8]) -> Vec<Range<usize>> {
    let find = |from: usize, end: &[u8]| {
        text[from..].windows(end.len()).position(|it| it == end).map(|at| from + at + end.len())
    };
    // A backslash hides the next character, and with it the end of a line.
    let until = |mut at: usize, end: u8| {
        while at < text.len() && text[at] != end && text[at] != b'\n' {
            at += if text[at..].starts_with(b"\\\r\n") { 3 } else { 1 + usize::from(text[at] == b'\\') };
        }
        at.min(text.len())
    };
    let (mut found, mut at) = (Vec::new(), 0);
    while at < text.len() {
        let end = match text[at..] {
            [b'/', b'*', ..] => find(at + 2, b"*/").unwrap_or(text.len()),
            [b'/', b'/', ..] => until(at, b'\n'),
            [quote @ (b'"' | b'\''), ..] => until(at + 1, quote) + 1,
            [first, ..] if first.is_ascii_alphanumeric() || first == b'_' => {
                let is_part = |byte: &&u8| {
                    byte.is_ascii_alphanumeric() || **byte == b'_' || (**byte == b'\'' && first.is_ascii_digit())
                };
                at + text[at..].iter().take_while(is_part).count()
            }
            _ => at + 1,
        };
        if matches!(text[at..], [b'/', b'*' | b'/', ..] | [b'{' | b'}', ..]) {
            found.push(at..end);
        }
        at = end;
    }
    found
}

/// The text without what the pass has inserted. A mark that is damaged, or of another version, is an error.
pub fn strip(path: &Path, text: &[u8]) -> Result<Vec<u8>> {
    if !text.windows(MARK.len()).any(|it| it == MARK.as_bytes()) {
        return Ok(text.to_vec());
    }
    let tokens = comments_and_braces(text);
    let (mut kept, mut copied, mut open_braces) = (Vec::with_capacity(text.len()), 0, Vec::new());
    for (index, token) in tokens.iter().enumerate() {
        let Some(rest) = text[token.clone()].strip_prefix(MARK.as_bytes()).filter(|_| token.start >= copied) else {
            continue;
        };
        if !rest.first().is_some_and(u8::is_ascii_digit)
            || !rest.iter().skip_while(|it| it.is_ascii_digit()).take(1).eq(b":")
        {
            continue;
        }
        let fail = |why: &str| {
            let line = 1 + text[..token.start].iter().filter(|&&byte| byte == b'\n').count();
            let note = "delete the comment and the code that it marks by hand, or restore them";
            Diagnostic::error(why).at(Position::line_of(path, line as u32)).with_note(note)
        };
        let rest = rest
            .strip_prefix(VERSION.as_bytes())
            .ok_or_else(|| fail("another version of mpiweave wrote this block"))?;
        let damaged = || fail("this block of mpiweave's has been changed, so its end is not known");
        let before = text[copied..token.start].trim_ascii_end();
        if before.ends_with(format!("\"{HEADER_NAME}\"").as_bytes())
            && copied + before.len() > line_start(text, token.start)
        {
            kept.extend(&text[copied..line_start(text, token.start).max(copied)]);
            copied = next_line_start(text, token.end - 1);
        } else if rest == BEGIN.as_bytes() {
            kept.extend(before.strip_suffix(b"{").ok_or_else(damaged)?);
            open_braces.push(kept.len());
            copied = next_code(text, token.end);
        } else if let Some(sum) = rest.strip_prefix(END.as_bytes()) {
            let (start, inside) =
                (open_braces.pop().ok_or_else(damaged)?, before.strip_suffix(b"}").ok_or_else(damaged)?);
            kept.extend(inside.trim_ascii_end());
            if !sum.starts_with(checksum(&kept[start..]).as_bytes()) {
                kept.splice(start..start, *b"{ ");
                kept.extend(&before[inside.trim_ascii_end().len()..]);
            }
            copied = token.end;
        } else {
            kept.extend(&text[copied..token.start]);
            copied = next_code(text, block_end(text, token.end, &tokens[index + 1..]).ok_or_else(damaged)?);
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

/// Past the rest of the line and the next one's indentation, if nothing else stands on the line.
fn next_code(text: &[u8], at: usize) -> usize {
    let next = next_line_start(text, at);
    if next < text.len() && text[at..next].trim_ascii().is_empty() {
        next + indentation_at(text, next).len()
    } else {
        at
    }
}

/// Just past the brace that closes the block which starts at `start`.
fn block_end(text: &[u8], start: usize, tokens: &[Range<usize>]) -> Option<usize> {
    let mut depth = 0usize;
    let closing = tokens.iter().find(|token| {
        depth = match text[token.start] {
            b'{' => depth + 1,
            b'}' => depth.saturating_sub(1),
            _ => return false,
        };
        depth == 0
    })?;
    let code: Vec<u8> = text[start..closing.end].iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect();
    let last = code.strip_suffix(b");}")?.rsplit(|byte| b";{}".contains(byte)).next()?;
    let is_whole = code.starts_with(b"if(mpiweave_active") && last.starts_with(b"reconfigNetwork(");
    (is_whole && !text[closing.end..].trim_ascii_start().starts_with(b"else ")).then_some(closing.end)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn block() -> String {
        format!(
            "{}\n  if (mpiweave_active()) {{\n    if (a) {{ b; }}\n    reconfigNetwork(1, 4);\n  }}\n  ",
            comment("phase 1.")
        )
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
        for (from, to) in [("4);\n  }", "4);"), ("4);", "4); mine();"), ("if (mpiweave", "mine(); if (mpiweave")] {
            let error = stripped(&format!("f() {{\n{}h();\n}}", block().replace(from, to))).unwrap_err();
            assert!(error.starts_with("main.c:2: this block"), "{error}");
        }
        assert!(stripped(&block().replace("v1", "v2")).unwrap_err().contains("another version"));
    }
}
