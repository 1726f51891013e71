//! A recursive-descent parser for C89 to C23 and GNU C, which reads one external declaration at a time.
//!
//! A unit is first skimmed into an [`Outline`], passing over parameters, initialisers and function bodies. Any
//! declaration can then be parsed alone, so a system header costs little and one odd function sinks no other.

pub mod ast;
mod attribute;
mod declaration;
mod expression;
mod outline;
mod specifiers;
mod statement;

pub use attribute::{attribute_names, is_understood_attribute};
pub use outline::{Outline, OutlineEntry, Strength};

use super::lex::{Symbol, TokenKind, Tokens};
use super::limits::TREE_DEPTH;
use crate::ir::Span;

/// Why a declaration was not understood. Whether it is wrong is for the compiler to say.
#[derive(Debug)]
pub struct NotUnderstood {
    pub token: u32,
    pub message: String,
    /// Past one of our limits, so the compiler is not asked.
    pub past_limit: bool,
}

pub type Understood<T> = Result<T, Box<NotUnderstood>>;

pub fn fail<T>(token: u32, message: impl Into<String>) -> Understood<T> {
    Err(Box::new(NotUnderstood { token, message: message.into(), past_limit: false }))
}

pub fn refuse<T>(token: u32, message: String) -> Understood<T> {
    Err(Box::new(NotUnderstood { token, message, past_limit: true }))
}

/// Parses the external declaration that starts at a token.
pub fn parse(tokens: &Tokens, outline: &Outline, unit: u32, first: u32, bodies: Bodies) -> Understood<ast::External> {
    Parser { bodies, ..Parser::new(tokens, &outline.typedefs, unit, first) }.external()
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Bodies {
    Read,
    /// A function's body is given as empty.
    Skip,
}

struct Parser<'a> {
    tokens: &'a Tokens,
    /// For each symbol, the token from which it is a typedef name at file scope.
    typedefs: &'a [u32],
    unit: u32,
    at: u32,
    depth: u32,
    /// Block-scope names that are typedefs (true) or hide one (false), innermost last.
    local_names: Vec<(Symbol, bool)>,
    labels: statement::Labels,
    bodies: Bodies,
    /// Present while skimming: the tags and enumerators that the declaration defines.
    skim: Option<outline::Nested>,
}

impl<'a> Parser<'a> {
    fn new(tokens: &'a Tokens, typedefs: &'a [u32], unit: u32, at: u32) -> Parser<'a> {
        Parser {
            tokens,
            typedefs,
            unit,
            at,
            depth: 0,
            local_names: Vec::new(),
            labels: Default::default(),
            bodies: Bodies::Skip,
            skim: None,
        }
    }

    fn peek(&self) -> TokenKind {
        self.tokens.kind(self.at)
    }

    fn peek_ahead(&self, distance: u32) -> TokenKind {
        self.tokens.kind(self.at + distance)
    }

    fn eat(&mut self, kind: TokenKind) -> bool {
        let found = self.peek() == kind;
        self.at += u32::from(found);
        found
    }

    fn expect(&mut self, kind: TokenKind) -> Understood<()> {
        if self.eat(kind) { Ok(()) } else { self.unexpected() }
    }

    fn unexpected<T>(&self) -> Understood<T> {
        if self.peek() == TokenKind::End {
            return fail(self.tokens.end(), "unexpected end of the file");
        }
        let spelling: String = String::from_utf8_lossy(self.tokens.spelling(self.at)).chars().take(40).collect();
        fail(self.at, format!("unexpected `{spelling}`"))
    }

    fn optional_identifier(&mut self) -> Option<Symbol> {
        self.eat(TokenKind::Identifier).then(|| self.tokens.symbol(self.at - 1))
    }

    fn identifier(&mut self) -> Understood<Symbol> {
        self.optional_identifier().map_or_else(|| self.unexpected(), Ok)
    }

    /// From a token to the last one that was taken.
    fn span_from(&self, first: u32) -> Span {
        Span { unit: self.unit, first, last: self.at.saturating_sub(1).max(first) }
    }

    /// Passes an opening bracket of that kind, and all up to its partner.
    fn skip_group(&mut self, opener: TokenKind) -> Understood<()> {
        self.expect(opener)?;
        self.at = self.tokens.partner(self.at - 1);
        if self.peek() == TokenKind::End {
            return self.unexpected();
        }
        self.at += 1;
        Ok(())
    }

    fn in_parentheses<T>(&mut self, parse: impl FnOnce(&mut Self) -> Understood<T>) -> Understood<T> {
        self.expect(TokenKind::OpenParen)?;
        let parsed = parse(self)?;
        self.expect(TokenKind::CloseParen)?;
        Ok(parsed)
    }

    /// Items with commas between them, up to and including `closer`. A comma may also end a list in braces.
    fn list<T>(&mut self, closer: TokenKind, mut item: impl FnMut(&mut Self) -> Understood<T>) -> Understood<Vec<T>> {
        let mut items = Vec::new();
        while !((items.is_empty() || closer == TokenKind::CloseBrace) && self.eat(closer)) {
            items.push(item(self)?);
            if !self.eat(TokenKind::Comma) {
                self.expect(closer)?;
                break;
            }
        }
        Ok(items)
    }

    fn check_depth(&self, depth: u32) -> Understood<()> {
        if depth > TREE_DEPTH {
            let message = format!("operators or statements are nested more than {TREE_DEPTH} levels deep");
            return refuse(self.at.min(self.tokens.end()), message);
        }
        Ok(())
    }

    /// Every recursion that no bracket bounds goes through here.
    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Understood<T>) -> Understood<T> {
        self.check_depth(self.depth + 1)?;
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    fn scoped<T>(&mut self, parse: impl FnOnce(&mut Self) -> Understood<T>) -> Understood<T> {
        let outer = self.local_names.len();
        let parsed = parse(self);
        self.local_names.truncate(outer);
        parsed
    }

    fn is_typedef(&self, name: Symbol) -> bool {
        match self.local_names.iter().rfind(|(local, _)| *local == name) {
            Some(&(_, is_typedef)) => is_typedef,
            None => self.typedefs[name.0 as usize] <= self.at,
        }
    }

    fn is_typedef_at(&self, token: u32) -> bool {
        self.tokens.kind(token) == TokenKind::Identifier && self.is_typedef(self.tokens.symbol(token))
    }

    fn declare(&mut self, name: Option<Symbol>, is_typedef: bool) {
        if let Some(name) = name.filter(|&name| is_typedef != self.is_typedef(name)) {
            self.local_names.push((name, is_typedef));
        }
    }
}
