//! Tells what a user wrote in a block from what the pass wrote there.
//!
//! A block's checksum shows whether anything but its layout has changed. The forms of statement that the pass writes
//! show which lines are new, and are all that there is to go by in a block without a checksum.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;

use crate::diagnostic::{Diagnostic, Position};
use crate::source::words::{self, PlacedToken};
use crate::source::{TokenKind, line_at, logical_line_end};

const MOST_NAMED_LINES: usize = 20;
const LONGEST_QUOTE: usize = 100;
/// Each part is tried as the one that was added, in a block of at most this many.
const MOST_TRIED_PARTS: usize = 300;

/// Without what formatters and checkouts change: space, splices, the stars at the margin of a comment, and the quotes
/// at which a long string is broken.
pub fn visible<'a>(text: &'a [u8], (kind, bytes): &PlacedToken) -> impl Iterator<Item = u8> + use<'a> {
    let own = match kind {
        TokenKind::Comment => b'*',
        TokenKind::String => b'"',
        _ => b' ',
    };
    let is_layout = move |byte: &u8| byte.is_ascii_whitespace() || *byte == b'\\' || *byte == own;
    text[bytes.clone()].iter().copied().filter(move |byte| !is_layout(byte))
}

/// All that is [`visible`] of these bytes.
pub fn essence(text: &[u8], bytes: Range<usize>) -> Vec<u8> {
    words::lexemes(text, bytes).iter().flat_map(|lexeme| visible(text, lexeme)).collect()
}

/// FNV-1a of all but the white space.
pub fn checksum(text: impl IntoIterator<Item = u8>) -> String {
    let visible = text.into_iter().filter(|byte| !byte.is_ascii_whitespace());
    format!("{:08x}", visible.fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)))
}

/// Of a block's title and code. Formatters add braces too.
pub fn block_checksum<'a>(title: &[u8], text: &[u8], code: impl IntoIterator<Item = &'a PlacedToken>) -> String {
    let code = code.into_iter().filter(|(kind, _)| !matches!(kind, TokenKind::OpenBrace | TokenKind::CloseBrace));
    let title = visible(title, &(TokenKind::Comment, 0..title.len()));
    checksum(title.chain(code.flat_map(|lexeme| visible(text, lexeme))))
}

/// An error that quotes those lines of the file.
pub fn refusal(message: String, path: &Path, text: &[u8], lines: &BTreeSet<u32>) -> Diagnostic {
    let all: Vec<&[u8]> = text.split(|&byte| byte == b'\n').collect();
    let quote = |&line: &u32| {
        let written = String::from_utf8_lossy(all[line as usize - 1].trim_ascii());
        let shown: String = written.chars().filter(|it| !it.is_control()).take(LONGEST_QUOTE).collect();
        format!("{}:{line}: {shown}", path.display())
    };
    let more = (lines.len() > MOST_NAMED_LINES).then(|| format!("and {} more lines", lines.len() - MOST_NAMED_LINES));
    let notes = lines.iter().take(MOST_NAMED_LINES).map(quote).chain(more).collect();
    let position = lines.first().map(|&line| Position::line_of(path, line));
    Diagnostic { position, notes, ..Diagnostic::error(message) }
}

pub fn lines_of<'a>(text: &[u8], lexemes: impl IntoIterator<Item = &'a PlacedToken>) -> BTreeSet<u32> {
    let mut lexemes = lexemes.into_iter().peekable();
    let mut at = lexemes.peek().map_or(0, |(_, bytes)| bytes.start);
    let mut line = line_at(text, at);
    let mut advance = |to: usize| {
        line += memchr::memchr_iter(b'\n', &text[std::mem::replace(&mut at, to)..to]).count() as u32;
        line
    };
    lexemes.flat_map(|(_, bytes)| advance(bytes.start)..=advance(bytes.end - 1)).collect()
}

/// How many lexemes the directive at the start has.
pub fn directive_length(text: &[u8], lexemes: &[PlacedToken]) -> usize {
    let end = logical_line_end(text, lexemes[0].1.start);
    lexemes.iter().take_while(|(_, bytes)| bytes.start < end).count()
}

/// Directives, comments, braces, the heads of `if` and `for`, `else`, and simple statements.
fn parts<'a>(text: &[u8], mut code: &'a [PlacedToken]) -> Vec<&'a [PlacedToken]> {
    let mut parts = Vec::new();
    while let Some((kind, bytes)) = code.first() {
        let (mut depth, is_head) = (0, matches!(&text[bytes.clone()], b"if" | b"for"));
        let mut is_last = |index: &usize| {
            let kind = code[*index].0;
            depth += i32::from(kind == TokenKind::OpenParen) - i32::from(kind == TokenKind::CloseParen);
            let meets_brace =
                matches!(code.get(index + 1), None | Some((TokenKind::OpenBrace | TokenKind::CloseBrace, _)));
            depth == 0 && (kind == TokenKind::Semicolon || (is_head && kind == TokenKind::CloseParen) || meets_brace)
        };
        let length = match kind {
            TokenKind::Hash => directive_length(text, code),
            TokenKind::Comment | TokenKind::OpenBrace | TokenKind::CloseBrace => 1,
            _ if &text[bytes.clone()] == b"else" => 1,
            _ => (0..code.len()).find(&mut is_last).map_or(code.len(), |last| last + 1),
        };
        let (part, rest) = code.split_at(length);
        parts.push(part);
        code = rest;
    }
    parts
}

/// Whether the pass writes parts of this form. Its own variables start with `mw_`.
fn has_our_form(text: &[u8], part: &[PlacedToken]) -> bool {
    let is_own_variable = |(_, bytes): &PlacedToken| text[bytes.clone()].starts_with(b"mw_");
    let leads_to_declared_name = |pair: &[PlacedToken]| match pair[0].0 {
        TokenKind::OpenParen => pair[1].0 == TokenKind::Star,
        kind => matches!(kind, TokenKind::Identifier | TokenKind::Star),
    };
    let is_in_a_row = |(kind, _): &PlacedToken| matches!(kind, TokenKind::Number | TokenKind::Comma | TokenKind::Minus);
    match &text[part[0].1.clone()] {
        _ if part.iter().any(|(kind, _)| matches!(kind, TokenKind::Comment | TokenKind::Hash)) => false,
        b"{" | b"}" | b";" | b"if" | b"else" | b"break" => true,
        b"for" => part.get(2).is_some_and(|first| is_own_variable(first) || first.0 == TokenKind::Semicolon),
        b"mpiweave_peer" => has_our_volume(text, part[0].1.start..part[part.len() - 1].1.end),
        b"mpiweave_table" | b"reconfigNetwork" => true,
        word if word.starts_with(b"MPIWEAVE_") => true,
        _ => match part.iter().position(is_own_variable) {
            Some(name) => part[..=name].windows(2).all(leads_to_declared_name),
            None => part.iter().all(is_in_a_row),
        },
    }
}

/// A volume of the pass's starts with a `double`, such as `8.0`, or with one of the header's macros.
fn has_our_volume(text: &[u8], call: Range<usize>) -> bool {
    let volume = words::list(text, call, b',').and_then(|list| list.pieces.get(2).cloned());
    volume.and_then(|volume| words::tokens(text, volume).next()).is_some_and(|first| {
        let first = &text[first];
        let is_as_printed = |word: &str| word.parse::<f64>().is_ok_and(|number| format!("{number:?}") == word);
        first.starts_with(b"MPIWEAVE_") || str::from_utf8(first).is_ok_and(is_as_printed)
    })
}

/// `None` for a block as the pass wrote it. Otherwise the user's lines, or none where they cannot be told.
pub fn edited_lines(text: &[u8], title: &[u8], sum: Option<&[u8]>, code: &[PlacedToken]) -> Option<BTreeSet<u32>> {
    let parts = parts(text, code);
    let fits_without = |is_left_out: &dyn Fn(usize) -> bool| {
        let kept = parts.iter().enumerate().filter(|(index, _)| !is_left_out(*index)).flat_map(|(_, part)| *part);
        sum == Some(block_checksum(title, text, kept).as_bytes())
    };
    if fits_without(&|_| false) {
        return None;
    }
    let mut tried = (0..parts.len()).filter(|_| sum.is_some() && parts.len() <= MOST_TRIED_PARTS);
    if let Some(added) = tried.find(|&added| fits_without(&|index| index == added)) {
        return Some(lines_of(text, parts[added]));
    }
    let is_request = |part: &[PlacedToken]| &text[part[0].1.clone()] == b"reconfigNetwork";
    let request = parts.iter().rposition(|part| is_request(part)).unwrap_or(parts.len());
    let is_ours = |index: usize, part: &[PlacedToken]| match index.cmp(&request) {
        Ordering::Less => has_our_form(text, part) && !is_request(part),
        Ordering::Equal => has_our_form(text, part),
        Ordering::Greater => part[0].0 == TokenKind::CloseBrace,
    };
    let foreign = parts.iter().enumerate().filter(|(index, part)| !is_ours(*index, part));
    let foreign = lines_of(text, foreign.flat_map(|(_, part)| *part));
    (sum.is_some() || !foreign.is_empty()).then_some(foreign)
}
