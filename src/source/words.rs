//! Names, comments, commas and brackets in a piece of text that is not preprocessed.
//!
//! Text that is edited is held with one `char` for each byte of the file, so that any encoding passes through unchanged.

use std::ops::Range;

use super::splice::Unspliced;
use super::{Lexeme, Scanner, TokenKind};

pub fn decode(bytes: &[u8]) -> String {
    bytes.iter().map(|&byte| char::from(byte)).collect()
}

pub fn encode(text: &str) -> Vec<u8> {
    text.chars().map(|letter| letter as u8).collect()
}

/// A token or a comment, with its bytes in the text as it is written.
pub type PlacedToken = (TokenKind, Range<usize>);

/// The tokens and comments in `bytes`.
pub fn lexemes(text: &[u8], bytes: Range<usize>) -> Vec<PlacedToken> {
    let joined = Unspliced::new(&text[bytes.clone()]);
    let placed = |lexeme: Lexeme| {
        let within = joined.original(lexeme.start..lexeme.end);
        (lexeme.kind, bytes.start + within.start..bytes.start + within.end)
    };
    Scanner::with_comments(&joined.text).map(placed).collect()
}

fn of_kind(text: &[u8], bytes: Range<usize>, is_wanted: fn(TokenKind) -> bool) -> std::vec::IntoIter<Range<usize>> {
    let wanted = lexemes(text, bytes).into_iter().filter(|(kind, _)| is_wanted(*kind));
    wanted.map(|(_, bytes)| bytes).collect::<Vec<_>>().into_iter()
}

pub fn tokens(text: &[u8], bytes: Range<usize>) -> impl DoubleEndedIterator<Item = Range<usize>> + use<> {
    of_kind(text, bytes, |kind| kind != TokenKind::Comment)
}

pub fn comments(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    of_kind(text, 0..text.len(), |kind| kind == TokenKind::Comment).map(|comment| &text[comment])
}

/// Identifiers and keywords.
pub fn names(text: &[u8], bytes: Range<usize>) -> impl Iterator<Item = &str> {
    of_kind(text, bytes, |kind| kind == TokenKind::Identifier).filter_map(|name| std::str::from_utf8(&text[name]).ok())
}

/// The tokens on one line, with a space wherever anything stood between two.
pub fn on_one_line(text: &[u8]) -> Vec<u8> {
    let (joined, mut line, mut end) = (Unspliced::new(text).text, Vec::new(), None);
    for lexeme in Scanner::new(&joined) {
        line.extend(end.replace(lexeme.end).filter(|&end| end < lexeme.start).map(|_| b' '));
        line.extend(&joined[lexeme.start..lexeme.end]);
    }
    line
}

/// The parts between the commas that no bracket encloses.
pub fn split_list(text: &[u8]) -> Vec<&[u8]> {
    let (mut parts, mut start) = (Vec::new(), 0);
    for comma in outer_tokens(text, 0..text.len()).filter(|token| text[token.start] == b',') {
        parts.push(&text[std::mem::replace(&mut start, comma.end)..comma.start]);
    }
    parts.push(&text[start..]);
    parts
}

/// What stands between the first parenthesis in `bytes` and its partner.
pub struct List {
    /// Without the space and comments around each. An empty piece is an empty range.
    pub pieces: Vec<Range<usize>>,
    pub close: usize,
}

pub fn list(text: &[u8], bytes: Range<usize>, separator: u8) -> Option<List> {
    let (mut depth, mut pieces, mut piece) = (0, Vec::new(), None::<Range<usize>>);
    for token in tokens(text, bytes).skip_while(|token| text[token.start] != b'(') {
        let mark = text[token.start];
        depth -= i32::from(matches!(mark, b')' | b']' | b'}'));
        if (depth == 0 && mark == b')') || (depth == 1 && mark == separator) {
            pieces.push(piece.take().unwrap_or(token.start..token.start));
            if depth == 0 {
                return Some(List { pieces, close: token.start });
            }
        } else if depth > 0 {
            piece = Some(piece.map_or(token.start, |piece| piece.start)..token.end);
        }
        depth += i32::from(matches!(mark, b'(' | b'[' | b'{'));
    }
    None
}

/// The tokens that no bracket encloses.
pub fn outer_tokens(text: &[u8], bytes: Range<usize>) -> impl Iterator<Item = Range<usize>> + '_ {
    let mut depth = 0;
    tokens(text, bytes).filter(move |token| {
        let outside = depth == 0;
        depth += i32::from(matches!(text[token.start], b'(' | b'[' | b'{'));
        depth -= i32::from(matches!(text[token.start], b')' | b']' | b'}'));
        outside && depth == 0
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commas_in_brackets_strings_and_comments_separate_nothing() {
        let text = b"f( g(a, b)[1], /* x, */ \"\\\",)\" , ',' // ,\n)";
        let list = list(text, 0..text.len(), b',').unwrap();
        let pieces: Vec<String> = list.pieces.into_iter().map(|piece| decode(&text[piece])).collect();
        assert_eq!(pieces, ["g(a, b)[1]", "\"\\\",)\"", "','"]);
        assert_eq!(list.close, text.len() - 1);
    }

    #[test]
    fn a_backslash_continues_a_line_comment() {
        let text = b"a // b \\ \r\n c\r\n d\\\ne /* f */g";
        assert_eq!(comments(text).collect::<Vec<_>>(), [&b"// b \\ \r\n c"[..], b"/* f */"]);
        assert_eq!(on_one_line(text), b"a de g");
    }

    #[test]
    fn any_byte_survives_the_round_trip() {
        let bytes: Vec<u8> = (0..=255).collect();
        assert_eq!(encode(&decode(&bytes)), bytes);
    }
}
