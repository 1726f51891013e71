//! A unit's tokens with the user's part replaced by other words, which may carry marks for the lowering.

use std::sync::Arc;

use super::{PragmaDirective, Token, TokenKind, Tokens, identifier_text, keyword, pair_brackets};
use crate::diagnostic::Position;
use crate::ir::{Line, Name};

/// What other configurations may change about something that is declared or mentioned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ConfigurationDoubt {
    #[default]
    None,
    /// Its value if it is a constant, or else its length.
    Size,
    Type,
}

/// What stands in for a constant wherever C does not demand one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StandIn {
    /// One value for each build, which all tokens of this number share.
    Setting(u32),
    Any,
    /// What `__LINE__` gives in text that was not compiled.
    Line,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WordMark {
    pub value: Option<StandIn>,
    pub doubt: ConfigurationDoubt,
    /// On the name in a declaration that only some configurations have.
    pub is_optional: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Spelling {
    Token(u32),
    Own(Arc<[u8]>),
}

/// A token, or a pragma if its kind is `Hash`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RebuiltWord {
    pub kind: TokenKind,
    pub spelling: Spelling,
    /// It is the token that it is spelled as, and no copy.
    pub is_live: bool,
    pub mark: WordMark,
}

impl RebuiltWord {
    pub fn live(&self) -> Option<u32> {
        match self.spelling {
            Spelling::Token(token) if self.is_live => Some(token),
            _ => None,
        }
    }
}

impl Tokens {
    pub fn word(&self, token: u32) -> RebuiltWord {
        RebuiltWord {
            kind: self.kind(token),
            spelling: Spelling::Token(token),
            is_live: true,
            mark: WordMark::default(),
        }
    }

    /// `kind` is the scanner's, which knows no keywords.
    pub fn new_word(&self, kind: TokenKind, text: &[u8]) -> RebuiltWord {
        let kind = match kind {
            TokenKind::Identifier => keyword::kind_of_word(&identifier_text(text), &self.dialect),
            _ => kind,
        };
        RebuiltWord { kind, spelling: Spelling::Own(text.into()), is_live: false, mark: WordMark::default() }
    }

    pub fn text_of<'a>(&'a self, word: &'a RebuiltWord) -> &'a [u8] {
        match &word.spelling {
            Spelling::Token(token) => self.spelling(*token),
            Spelling::Own(text) => text,
        }
    }

    pub fn mark(&self, token: u32) -> WordMark {
        self.marks.get(token as usize).copied().unwrap_or_default()
    }

    /// The live words must be in order. System headers keep their places among them, and macros are left out.
    pub fn rebuilt(&self, words: &[RebuiltWord]) -> Tokens {
        let mut new = Tokens {
            text: self.text.clone(),
            tokens: Vec::with_capacity(self.tokens.len()),
            names: self.names.clone(),
            lines: Default::default(),
            line_inclusions: Vec::new(),
            inclusions: self.inclusions.clone(),
            macros: Vec::new(),
            pragmas: Vec::new(),
            marks: Vec::with_capacity(self.tokens.len()),
            origins: Vec::with_capacity(self.tokens.len()),
            setting_names: Default::default(),
            dialect: self.dialect.clone(),
            too_deep: None,
        };
        let (mut lines, mut next_line) = (Vec::new(), 0);
        let mut start_line = |new: &mut Tokens, line: usize, system: bool| {
            lines.push(Line { first_token: new.tokens.len() as u32, system, ..self.lines[line].clone() });
            new.line_inclusions.push(self.line_inclusions[line]);
        };
        for run in words.split_inclusive(|word| word.is_live).chain([&[][..]]) {
            let anchor = run.last().and_then(RebuiltWord::live).unwrap_or(self.end());
            let line = self.line_index(anchor);
            for passed in (next_line..line).filter(|&it| self.lines[it].system) {
                start_line(&mut new, passed, true);
                for token in self.lines[passed].first_token..self.lines[passed + 1].first_token {
                    let pragmas = self.pragmas_before(token).iter().cloned();
                    new.pragmas.extend(pragmas.map(|it| PragmaDirective { token: new.tokens.len() as u32, ..it }));
                    new.push(self, &self.word(token), token);
                }
            }
            if line >= next_line {
                start_line(&mut new, line, false);
            }
            next_line = next_line.max(line + 1);
            run.iter().for_each(|word| new.push(self, word, anchor));
        }
        new.push(self, &self.word(self.end()), self.end());
        new.lines = lines.into();
        new.too_deep = pair_brackets(&mut new.tokens);
        new
    }

    fn push(&mut self, old: &Tokens, word: &RebuiltWord, anchor: u32) {
        let token = match &word.spelling {
            Spelling::Token(token) => Token { kind: word.kind, ..old.tokens[*token as usize] },
            Spelling::Own(text) if word.kind == TokenKind::Hash => {
                let (line, text) = (old.line(anchor), String::from_utf8_lossy(text).into_owned());
                let (token, position) = (self.tokens.len() as u32, Position::line_of(&line.file, line.number));
                return self.pragmas.push(PragmaDirective { token, system: false, text, position });
            }
            Spelling::Own(text) => {
                let is_word = word.kind == TokenKind::Identifier || word.kind.is_keyword();
                let link = if is_word { self.names.insert_full(Name::from(identifier_text(text))).0 } else { 0 };
                let start = self.text.len() as u32;
                self.text.extend_from_slice(text);
                Token { kind: word.kind, start, end: self.text.len() as u32, link: link as u32 }
            }
        };
        self.tokens.push(token);
        self.marks.push(word.mark);
        self.origins.push((anchor, word.is_live));
    }
}
