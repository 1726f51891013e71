//! `__attribute__((...))`, `[[...]]` and `asm("name")`.

use super::ast::{Attribute, Expr};
use super::{Kind, Outcome, Parser, fail};
use crate::front::lex::literal::plain_string;
use crate::ir::Name;

impl<'a> Parser<'a> {
    /// The first token from `token` on that is not part of an attribute.
    pub(super) fn past_attributes(&self, mut token: u32) -> u32 {
        loop {
            token = match (self.tokens.kind(token), self.tokens.kind(token + 1)) {
                (Kind::Attribute, Kind::OpenParen) => self.tokens.partner(token + 1) + 1,
                (Kind::OpenBracket, Kind::OpenBracket) => self.tokens.partner(token) + 1,
                _ => return token,
            };
        }
    }

    pub(super) fn at_attribute(&self) -> bool {
        self.past_attributes(self.at) != self.at
    }

    pub(super) fn attributes(&mut self, found: &mut Vec<Attribute>) -> Outcome<()> {
        while self.at_attribute() {
            let (opener, closer) = match self.eat(Kind::Attribute) {
                true => (Kind::OpenParen, Kind::CloseParen),
                false => (Kind::OpenBracket, Kind::CloseBracket),
            };
            self.expect(opener)?;
            self.expect(opener)?;
            while !self.eat(closer) {
                if !self.eat(Kind::Comma) {
                    found.extend(self.attribute()?);
                }
            }
            self.expect(closer)?;
        }
        Ok(())
    }

    pub(super) fn skip_attributes(&mut self) {
        self.at = self.past_attributes(self.at);
    }

    /// A word, which may be a keyword, without the underscores that may stand around it.
    fn attribute_word(&mut self) -> Outcome<&'a str> {
        let tokens = self.tokens;
        let word = if self.peek() == Kind::End { "" } else { str::from_utf8(tokens.spelling(self.at)).unwrap_or("") };
        if !word.starts_with(|letter: char| letter == '_' || letter.is_alphabetic()) {
            return self.unexpected();
        }
        self.at += 1;
        Ok(word.trim_matches('_'))
    }

    fn attribute(&mut self) -> Outcome<Option<Attribute>> {
        let mut name = self.attribute_word()?;
        if self.eat(Kind::Colon) {
            self.expect(Kind::Colon)?;
            name = self.attribute_word()?;
        }
        let has_arguments = self.peek() == Kind::OpenParen;
        let plain = match name {
            "aligned" => return Ok(Some(Attribute::Aligned(self.optional_argument()?))),
            "constructor" => return Ok(Some(Attribute::Constructor(self.optional_argument()?))),
            "destructor" => return Ok(Some(Attribute::Destructor(self.optional_argument()?))),
            "cleanup" => return Ok(self.optional_argument()?.map(Attribute::Cleanup)),
            "vector_size" => return Ok(self.optional_argument()?.map(Attribute::VectorSize)),
            "mode" => return Ok(Some(Attribute::Mode(self.in_parentheses(Self::attribute_word)?.into()))),
            "alias" | "weakref" if has_arguments => {
                return Ok(Some(Attribute::Alias(self.in_parentheses(Self::strings)?)));
            }
            "overloadable" if self.skim.is_none() => return fail(self.at, "overloaded functions are not supported"),
            "packed" => Some(Attribute::Packed),
            "noreturn" | "Noreturn" => Some(Attribute::NoReturn),
            "weak" => Some(Attribute::Weak),
            _ => None,
        };
        if has_arguments {
            self.skip_group(Kind::OpenParen)?;
        }
        Ok(plain)
    }

    fn optional_argument(&mut self) -> Outcome<Option<Expr>> {
        if !self.eat(Kind::OpenParen) {
            return Ok(None);
        }
        Ok(self.list(Kind::CloseParen, Self::assignment)?.into_iter().next())
    }

    /// What may follow a declarator.
    pub(super) fn trailing_attributes(&mut self, found: &mut Vec<Attribute>) -> Outcome<()> {
        self.attributes(found)?;
        if self.eat(Kind::Asm) {
            found.push(Attribute::LinkName(self.in_parentheses(Self::strings)?));
        }
        self.attributes(found)
    }

    /// Adjacent string literals, joined.
    pub(super) fn strings(&mut self) -> Outcome<Name> {
        self.expect(Kind::String)?;
        let mut bytes = plain_string(self.tokens.spelling(self.at - 1));
        while self.eat(Kind::String) {
            bytes.extend(plain_string(self.tokens.spelling(self.at - 1)));
        }
        Ok(String::from_utf8_lossy(&bytes).into())
    }
}
