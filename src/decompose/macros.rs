//! Expands the macros in directives, which a C preprocessor leaves as they are.
//!
//! The preprocessed text keeps each `#define` and `#undef` in place. Those lines and the directives, now as ordinary
//! text, go through the user's preprocessor once more, so each directive sees the macros of its own place.

use std::ops::Range;

use super::compiler::HostCompiler;
use crate::diagnostic::Result;
use crate::front::Loaded;
use crate::ir::{Pragma, Span};

const MARKER: &str = "__mpiweave_directive";

pub fn is_directive(text: &str) -> bool {
    matches!(text.split_whitespace().next(), Some("xmp" | "mpiweave"))
}

/// The lines of preprocessed text that start with `#`, each with what follows that sign.
pub fn hash_lines(text: &[u8]) -> impl Iterator<Item = (Range<usize>, &[u8])> {
    let lines = text.split(|&byte| byte == b'\n').scan(0, |start, line| {
        let bytes = *start..*start + line.len();
        *start = bytes.end + 1;
        Some((bytes, line))
    });
    lines.filter_map(|(bytes, line)| Some((bytes, line.trim_ascii_start().strip_prefix(b"#")?.trim_ascii())))
}

struct DirectiveLine {
    offset: usize,
    written: String,
    expanded: String,
}

/// The directives of one translation unit, in order.
pub struct ExpandedDirectives(Vec<DirectiveLine>);

impl ExpandedDirectives {
    /// For the translation unit that holds `span`.
    pub fn of(loaded: &Loaded, span: Span) -> Result<ExpandedDirectives> {
        let (mut lines, mut script) = (Vec::new(), Vec::new());
        for (bytes, rest) in hash_lines(loaded.preprocessed(span.unit)) {
            let pragma = rest.strip_prefix(b"pragma").map(|text| String::from_utf8_lossy(text).trim().to_owned());
            if rest.starts_with(b"define") || rest.starts_with(b"undef") {
                script.extend([b"#", rest, b"\n"].concat());
            } else if let Some(written) = pragma.filter(|text| is_directive(text)) {
                // The two keywords are kept from expansion, and a section's name is no C.
                let start = written.match_indices(|character: char| !character.is_alphabetic() && character != '_');
                let start =
                    start.map(|(index, _)| index).find(|&index| written[..index].split_whitespace().count() == 2);
                let (keywords, operands) = written.split_at(start.unwrap_or(written.len()));
                let is_balanced = operands.matches('(').count() == operands.matches(')').count();
                let (kept, operands) =
                    if is_balanced && !keywords.ends_with("section") { (keywords, operands) } else { (&*written, "") };
                script.extend(format!("{MARKER} {operands}\n").bytes());
                lines.push(DirectiveLine { offset: bytes.start, expanded: kept.to_owned(), written });
            }
        }
        let output = HostCompiler::of(loaded, span)?.preprocess(&script)?;
        for (line, operands) in lines.iter_mut().zip(output.split(MARKER).skip(1)) {
            line.expanded += operands;
        }
        Ok(ExpandedDirectives(lines))
    }

    pub fn text<'a>(&'a self, loaded: &Loaded, pragma: &'a Pragma) -> &'a str {
        let end = loaded.preprocessed_bytes(pragma.span).end;
        let line = self.0.iter().rfind(|line| line.offset <= end && line.written == pragma.text.trim());
        line.map_or(&pragma.text, |line| &line.expanded)
    }
}
