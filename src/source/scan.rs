//! Cuts text without line splices into preprocessing tokens. It never fails: what is not C becomes `Stray`.

use std::borrow::Cow;

use super::TokenKind;

#[derive(Clone, Copy, Debug)]
pub struct Lexeme {
    /// Keywords are still identifiers.
    pub kind: TokenKind,
    pub start: usize,
    pub end: usize,
    pub starts_line: bool,
}

pub struct Scanner<'a> {
    text: &'a [u8],
    at: usize,
    at_line_start: bool,
    /// Line ends passed so far.
    pub lines: u32,
    gives_comments: bool,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a [u8]) -> Scanner<'a> {
        let at = if text.starts_with(b"\xef\xbb\xbf") { 3 } else { 0 };
        Scanner { text, at, at_line_start: true, lines: 0, gives_comments: false }
    }

    pub fn with_comments(text: &'a [u8]) -> Scanner<'a> {
        Scanner { gives_comments: true, ..Scanner::new(text) }
    }

    fn byte(&self, ahead: usize) -> u8 {
        if self.at + ahead < self.text.len() { self.text[self.at + ahead] } else { 0 }
    }

    /// Moves to the end of the line, and gives its offset.
    pub fn skip_line(&mut self) -> usize {
        while self.at < self.text.len() && self.text[self.at] != b'\n' {
            self.at += 1;
        }
        self.at
    }

    fn skip_blanks(&mut self) {
        while self.at < self.text.len() {
            match self.text[self.at] {
                b'\n' => {
                    self.lines += 1;
                    self.at_line_start = true;
                    self.at += 1;
                }
                b' ' | b'\t' | b'\r' | 0x0b | 0x0c | 0 => self.at += 1,
                b'/' if !self.gives_comments && matches!(self.byte(1), b'/' | b'*') => self.skip_comment(),
                _ => break,
            }
        }
    }

    fn skip_comment(&mut self) {
        if self.byte(1) == b'/' {
            let end = self.skip_line();
            self.at -= usize::from(self.text[end - 1] == b'\r');
            return;
        }
        self.at += 2;
        while self.at < self.text.len() && !(self.text[self.at] == b'*' && self.byte(1) == b'/') {
            self.lines += u32::from(self.text[self.at] == b'\n');
            self.at += 1;
        }
        self.at = (self.at + 2).min(self.text.len());
    }

    fn word(&mut self) -> TokenKind {
        let start = self.at;
        while self.at < self.text.len() {
            match self.text[self.at] {
                b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'_' | b'$' | 0x80.. => self.at += 1,
                b'\\' if matches!(self.byte(1), b'u' | b'U') => self.at += 2,
                b'"' | b'\'' if matches!(&self.text[start..self.at], b"L" | b"u" | b"U" | b"u8") => {
                    return self.quoted();
                }
                _ => break,
            }
        }
        TokenKind::Identifier
    }

    fn number(&mut self) -> TokenKind {
        loop {
            match (self.byte(0), self.byte(1)) {
                (b'e' | b'E' | b'p' | b'P', b'+' | b'-') => self.at += 2,
                (b'\'', next) if next.is_ascii_alphanumeric() => self.at += 2,
                (b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'_' | b'.', _) => self.at += 1,
                _ => return TokenKind::Number,
            }
        }
    }

    fn quoted(&mut self) -> TokenKind {
        let quote = self.text[self.at];
        self.at += 1;
        while self.at < self.text.len() && self.text[self.at] != b'\n' {
            let byte = self.text[self.at];
            let escapes = byte == b'\\' && !matches!(self.byte(1), b'\n' | 0);
            self.at += if escapes { 2 } else { 1 };
            if byte == quote {
                return if quote == b'"' { TokenKind::String } else { TokenKind::Character };
            }
        }
        TokenKind::Stray
    }

    fn punctuator(&mut self) -> TokenKind {
        let (kind, length) = match (self.byte(0), self.byte(1), self.byte(2)) {
            (b'(', ..) => (TokenKind::OpenParen, 1),
            (b')', ..) => (TokenKind::CloseParen, 1),
            (b',', ..) => (TokenKind::Comma, 1),
            (b';', ..) => (TokenKind::Semicolon, 1),
            (b'[', ..) => (TokenKind::OpenBracket, 1),
            (b']', ..) => (TokenKind::CloseBracket, 1),
            (b'{', ..) => (TokenKind::OpenBrace, 1),
            (b'}', ..) => (TokenKind::CloseBrace, 1),
            (b'.', b'.', b'.') => (TokenKind::Ellipsis, 3),
            (b'<', b'<', b'=') => (TokenKind::ShiftLeftAssign, 3),
            (b'>', b'>', b'=') => (TokenKind::ShiftRightAssign, 3),
            (b'<', b':', _) => (TokenKind::OpenBracket, 2),
            (b':', b'>', _) => (TokenKind::CloseBracket, 2),
            (b'<', b'%', _) => (TokenKind::OpenBrace, 2),
            (b'%', b'>', _) => (TokenKind::CloseBrace, 2),
            (b'%', b':', _) => (TokenKind::Hash, 2),
            (b'#', b'#', _) => (TokenKind::HashHash, 2),
            (b'-', b'>', _) => (TokenKind::Arrow, 2),
            (b'+', b'+', _) => (TokenKind::Increment, 2),
            (b'-', b'-', _) => (TokenKind::Decrement, 2),
            (b'<', b'<', _) => (TokenKind::ShiftLeft, 2),
            (b'>', b'>', _) => (TokenKind::ShiftRight, 2),
            (b'&', b'&', _) => (TokenKind::And, 2),
            (b'|', b'|', _) => (TokenKind::Or, 2),
            (first, second, _) => match operator(first) {
                (_, Some(with_equals)) if second == b'=' => (with_equals, 2),
                (alone, _) => (alone, 1),
            },
        };
        self.at += length;
        kind
    }
}

/// What a byte is alone, and what it is before `=`.
fn operator(byte: u8) -> (TokenKind, Option<TokenKind>) {
    match byte {
        b'=' => (TokenKind::Assign, Some(TokenKind::Equal)),
        b'!' => (TokenKind::Bang, Some(TokenKind::NotEqual)),
        b'<' => (TokenKind::Less, Some(TokenKind::LessEqual)),
        b'>' => (TokenKind::Greater, Some(TokenKind::GreaterEqual)),
        b'+' => (TokenKind::Plus, Some(TokenKind::PlusAssign)),
        b'-' => (TokenKind::Minus, Some(TokenKind::MinusAssign)),
        b'*' => (TokenKind::Star, Some(TokenKind::StarAssign)),
        b'/' => (TokenKind::Slash, Some(TokenKind::SlashAssign)),
        b'%' => (TokenKind::Percent, Some(TokenKind::PercentAssign)),
        b'&' => (TokenKind::Ampersand, Some(TokenKind::AmpersandAssign)),
        b'|' => (TokenKind::Bar, Some(TokenKind::BarAssign)),
        b'^' => (TokenKind::Caret, Some(TokenKind::CaretAssign)),
        b'.' => (TokenKind::Dot, None),
        b':' => (TokenKind::Colon, None),
        b'?' => (TokenKind::Question, None),
        b'~' => (TokenKind::Tilde, None),
        b'#' => (TokenKind::Hash, None),
        _ => (TokenKind::Stray, None),
    }
}

impl Iterator for Scanner<'_> {
    type Item = Lexeme;

    fn next(&mut self) -> Option<Lexeme> {
        self.skip_blanks();
        if self.at == self.text.len() {
            return None;
        }
        let start = self.at;
        let kind = match self.text[start] {
            b'a'..=b'z' | b'A'..=b'Z' | b'_' | b'$' | 0x80.. => self.word(),
            b'\\' if matches!(self.byte(1), b'u' | b'U') => self.word(),
            b'0'..=b'9' => self.number(),
            b'.' if self.byte(1).is_ascii_digit() => self.number(),
            b'"' | b'\'' => self.quoted(),
            b'/' if matches!(self.byte(1), b'/' | b'*') => {
                self.skip_comment();
                return Some(Lexeme { kind: TokenKind::Comment, start, end: self.at, starts_line: false });
            }
            _ => self.punctuator(),
        };
        Some(Lexeme { kind, start, end: self.at, starts_line: std::mem::take(&mut self.at_line_start) })
    }
}

/// An identifier in UTF-8. The preprocessor may have spelled its letters as `\u00e9`.
pub fn identifier_text(spelling: &[u8]) -> Cow<'_, str> {
    let text = String::from_utf8_lossy(spelling);
    if !spelling.contains(&b'\\') {
        return text;
    }
    let mut pieces = text.split('\\');
    let mut decoded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let end = if piece.starts_with('u') { 5 } else { 9 };
        let letter = piece.get(1..end).and_then(|digits| char::from_u32(u32::from_str_radix(digits, 16).ok()?));
        decoded.extend(letter);
        decoded.push_str(if letter.is_some() { &piece[end..] } else { piece });
    }
    decoded.into()
}
