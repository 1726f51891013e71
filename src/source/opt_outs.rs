//! Comments that address this program: `mpiweave: skip`, `off` and `on` for rewrites, and `ignore RULE` for `check`.

use std::ops::Range;

use super::{TokenKind, line_start, next_line_start, words};

const MARK: &[u8] = b"mpiweave:";

#[derive(Debug, Default)]
pub struct OptOuts {
    /// The lines that each `skip` speaks for.
    skipped: Vec<Range<usize>>,
    /// Where each `on` and `off` stands, and whether it is `off`.
    switches: Vec<(usize, bool)>,
    /// The lines that each `ignore` speaks for, and the words that follow it.
    ignored: Vec<(Range<usize>, String)>,
}

impl OptOuts {
    pub fn of(text: &[u8]) -> OptOuts {
        let mut found = OptOuts::default();
        let lexemes = memchr::memmem::find(text, MARK).map(|_| words::lexemes(text, 0..text.len())).unwrap_or_default();
        for (index, (_, comment)) in lexemes.iter().enumerate().filter(|(_, it)| it.0 == TokenKind::Comment) {
            for at in memchr::memmem::find_iter(&text[comment.clone()], MARK).map(|at| comment.start + at) {
                let rest = text[at + MARK.len()..comment.end].trim_ascii_start();
                match &rest[..rest.iter().take_while(|it| it.is_ascii_alphabetic()).count()] {
                    b"skip" => found.skipped.push(skipped_lines(text, &lexemes, index)),
                    word @ b"ignore" => {
                        let words = String::from_utf8_lossy(&rest[word.len()..]).to_ascii_lowercase();
                        found.ignored.push((skipped_lines(text, &lexemes, index), words))
                    }
                    word @ (b"on" | b"off") => found.switches.push((at, word == b"off")),
                    _ => {}
                }
            }
        }
        found
    }

    /// Whether an `ignore` that names the rule stands on the line of this offset, or in the comment lines just above.
    pub fn ignore(&self, offset: usize, rule: &str) -> bool {
        // A colon or a dash ends the rules, and a reason may follow.
        let names = |words: &str| {
            let words =
                words.split([':', '(']).next().unwrap_or_default().split(|it: char| !it.is_alphanumeric() && it != '-');
            words.take_while(|word| !word.starts_with('-')).any(|word| word == rule)
        };
        self.ignored.iter().any(|(lines, words)| lines.contains(&offset) && names(words))
    }

    /// `skip` on one of the lines of these bytes or in the comment lines just above, or `off` with no `on` since.
    pub fn cover(&self, text: &[u8], bytes: Range<usize>) -> bool {
        let start = line_start(text, bytes.start);
        let last_switch = self.switches[..self.switches.partition_point(|it| it.0 < start)].last();
        self.skipped.iter().any(|lines| lines.start <= bytes.end && bytes.start < lines.end)
            || last_switch.is_some_and(|it| it.1)
    }
}

/// The lines of a comment. If it has them to itself, also those down to the first with code, or to a blank one.
fn skipped_lines(text: &[u8], lexemes: &[words::PlacedToken], index: usize) -> Range<usize> {
    let (comment, is_code) = (&lexemes[index].1, |it: &&words::PlacedToken| it.0 != TokenKind::Comment);
    let mut lines = line_start(text, comment.start)..next_line_start(text, comment.end);
    if lexemes[..index].iter().rfind(is_code).is_none_or(|(_, code)| code.end <= lines.start) {
        for next in &lexemes[index + 1..] {
            if next.1.start >= next_line_start(text, lines.end) {
                break;
            }
            lines.end = next_line_start(text, next.1.end);
            if is_code(&next) {
                break;
            }
        }
    }
    lines
}
