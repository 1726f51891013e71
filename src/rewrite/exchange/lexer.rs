//! Just enough of C's lexical rules to find names, commas and brackets in text that is not preprocessed.
//!
//! Text is held with one `char` for each byte of the file, so that any encoding passes through unchanged.

use std::ops::Range;

pub fn decode(bytes: &[u8]) -> String {
    bytes.iter().map(|&byte| char::from(byte)).collect()
}

pub fn encode(text: &str) -> Vec<u8> {
    text.chars().map(|letter| letter as u8).collect()
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

/// Where a comment that starts at `start` ends. A line comment leaves its line's ending.
pub fn comment_end(text: &[u8], start: usize) -> Option<usize> {
    let is_spliced = |at: usize| text[..at].ends_with(b"\\") || text[..at].ends_with(b"\\\r");
    let end = match text.get(start..start + 2)? {
        b"/*" => (start + 2..text.len()).find(|&at| text[at..].starts_with(b"*/")).map(|at| at + 2),
        b"//" => (start..text.len()).find(|&at| text[at] == b'\n' && !is_spliced(at)),
        _ => return None,
    };
    Some(end.unwrap_or(text.len()))
}

/// Words, literals and single marks, without comments.
pub fn tokens(text: &[u8], bytes: Range<usize>) -> impl Iterator<Item = Range<usize>> + '_ {
    let (text, mut at) = (&text[..bytes.end], bytes.start);
    std::iter::from_fn(move || {
        while text.get(at)?.is_ascii_whitespace() || text[at] == b'\\' || comment_end(text, at).is_some() {
            at = comment_end(text, at).unwrap_or(at + 1);
        }
        let (start, first) = (at, text[at]);
        at += 1;
        if matches!(first, b'"' | b'\'') {
            while text.get(at).is_some_and(|&byte| byte != first && byte != b'\n') {
                at += if text[at] == b'\\' { 2 } else { 1 };
            }
            at = text.len().min(at + 1);
        } else if is_word(first) {
            at += text[at..].iter().take_while(|&&byte| is_word(byte)).count();
        }
        Some(start..at)
    })
}

pub fn names(text: &[u8], bytes: Range<usize>) -> impl Iterator<Item = &str> {
    let words = tokens(text, bytes).filter(|token| is_word(text[token.start]) && !text[token.start].is_ascii_digit());
    words.filter_map(|token| std::str::from_utf8(&text[token]).ok())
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
    fn any_byte_survives_the_round_trip() {
        let bytes: Vec<u8> = (0..=255).collect();
        assert_eq!(encode(&decode(&bytes)), bytes);
    }
}
