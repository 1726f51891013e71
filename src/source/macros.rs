//! The definition of a macro, as it is written.

use super::{Scanner, SourceFile, TokenKind};

pub struct MacroDefinition<'a> {
    pub name: &'a [u8],
    /// `...` alone is listed as `__VA_ARGS__`.
    pub parameters: Option<Vec<&'a [u8]>>,
    pub is_variadic: bool,
    pub body: Vec<(TokenKind, &'a [u8])>,
    /// The body as written.
    pub text: &'a [u8],
}

/// A decimal constant, of any integer type.
pub(super) fn integer(word: &[u8]) -> Option<i128> {
    let digits = str::from_utf8(word).ok()?.trim_end_matches(['u', 'U', 'l', 'L']);
    digits.parse().ok().filter(|_| digits == "0" || !digits.starts_with('0'))
}

impl<'a> MacroDefinition<'a> {
    /// `text` runs from the macro's name on, and has no line splices.
    pub fn parse(text: &'a [u8]) -> MacroDefinition<'a> {
        let mut lexemes = Scanner::new(text).peekable();
        let name = lexemes.next().map_or(0..0, |name| name.start..name.end);
        let (mut parameters, mut is_variadic, mut head) = (None, false, name.end);
        if lexemes.next_if(|next| next.kind == TokenKind::OpenParen && next.start == name.end).is_some() {
            let (list, mut previous) = (parameters.insert(Vec::new()), TokenKind::Comma);
            for lexeme in lexemes.by_ref() {
                head = lexeme.end;
                match (lexeme.kind, previous) {
                    (TokenKind::CloseParen, _) => break,
                    (TokenKind::Identifier, _) => list.push(&text[lexeme.start..lexeme.end]),
                    (TokenKind::Ellipsis, TokenKind::Comma) => list.push(b"__VA_ARGS__"),
                    _ => {}
                }
                is_variadic |= lexeme.kind == TokenKind::Ellipsis;
                previous = lexeme.kind;
            }
        }
        let body = lexemes.map(|lexeme| (lexeme.kind, &text[lexeme.start..lexeme.end])).collect();
        MacroDefinition { name: &text[name], parameters, is_variadic, body, text: text[head..].trim_ascii() }
    }

    /// The position of a parameter.
    pub fn parameter(&self, name: &[u8]) -> Option<usize> {
        self.parameters.as_ref()?.iter().position(|parameter| *parameter == name)
    }

    /// The identifiers of the body that are no parameters.
    pub fn names(&self) -> impl Iterator<Item = &'a str> {
        let free =
            self.body.iter().filter(|(kind, word)| *kind == TokenKind::Identifier && self.parameter(word).is_none());
        free.filter_map(|&(_, word)| str::from_utf8(word).ok())
    }

    /// Of a macro that stands for an integer. The model of `mpi.h` writes one as `(NAME ? NAME : 3)`.
    pub fn integer(&self) -> Option<i128> {
        let words = self.body.iter().filter(|word| !matches!(word.0, TokenKind::OpenParen | TokenKind::CloseParen));
        match words.map(|word| word.1).collect::<Vec<_>>()[..] {
            _ if self.parameters.is_some() => None,
            [number] => integer(number),
            [own, b"?", _, b":", number] if own == self.name => integer(number),
            _ => None,
        }
        .filter(|&value| value <= i128::from(i64::MAX))
    }

    /// Whether `#if` can compute the body, if it can compute the names in it.
    pub fn is_arithmetic(&self) -> bool {
        let fits = |&(kind, word): &(TokenKind, &[u8])| match kind {
            TokenKind::Number => word.starts_with(b"0x") || !word.iter().any(|byte| b".eE".contains(byte)),
            _ => kind == TokenKind::Identifier || kind.is_pure_operator(),
        };
        self.parameters.is_none() && !self.body.is_empty() && self.body.iter().all(fits)
    }
}

impl SourceFile {
    /// Those of all arms.
    pub fn macro_definitions(&self) -> impl Iterator<Item = MacroDefinition<'_>> {
        let defining = self.directives.iter().map(|it| self.parts(it)).filter(|(keyword, _)| *keyword == b"define");
        defining.map(|(_, text)| MacroDefinition::parse(text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_parenthesis_that_touches_the_name_opens_parameters() {
        let call = MacroDefinition::parse(b"LOG(level, ...) /* c */ put(level, __VA_ARGS__, sink) ");
        assert_eq!(call.parameters, Some(vec![&b"level"[..], b"__VA_ARGS__"]));
        assert_eq!(call.names().collect::<Vec<_>>(), ["put", "sink"]);
        assert!(call.is_variadic && call.text.starts_with(b"/* c */ put") && call.integer().is_none());
        let values = [&b"N (12u)"[..], b"N (N ? N : 3)", b"N 010", b"N (1 + 2)"];
        assert_eq!(values.map(|text| MacroDefinition::parse(text).integer()), [Some(12), Some(3), None, None]);
    }
}
