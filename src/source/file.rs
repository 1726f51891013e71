//! One of the user's files as it is written: its tokens, directives and `#if` arms, at their byte offsets.

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

use super::splice::Unspliced;
use super::{Scanner, TokenKind, words};
use crate::diagnostic::Position;

/// One of the user's files as it was loaded, the overlay applied.
#[derive(Debug)]
pub struct SourceFile {
    pub path: Arc<Path>,
    pub text: Arc<[u8]>,
    /// The text without line splices.
    joined: Vec<u8>,
    /// Those outside directives.
    pub tokens: Vec<RawToken>,
    pub directives: Vec<PreprocessorLine>,
    pub renumberings: Vec<Renumbering>,
    /// In the order of their starts, so an arm comes before those inside it.
    pub arms: Vec<Arm>,
    line_starts: Vec<usize>,
    step: OnceLock<String>,
    occurrences: OnceLock<FxHashMap<String, Vec<Occurrence>>>,
    pub(super) statements: OnceLock<super::grammar::Statements>,
    pub(super) defined_functions: OnceLock<Vec<Range<usize>>>,
}

#[derive(Clone, Debug)]
pub struct RawToken {
    pub kind: TokenKind,
    pub bytes: Range<usize>,
    joined: Range<usize>,
    pub starts_line: bool,
}

/// A preprocessor directive, from its `#` to its last token.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PreprocessorLine {
    pub kind: DirectiveKind,
    pub bytes: Range<usize>,
    /// Without line splices: the word after the `#`, and all that follows it.
    keyword: Range<usize>,
    rest: Range<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DirectiveKind {
    /// `#if`, `#ifdef` and `#ifndef`.
    If,
    /// `#elif` and `#else`.
    Else,
    EndIf,
    /// `#define` and `#undef`.
    Define,
    Include,
    Pragma,
    Other,
}

/// A `#line` directive.
#[derive(Debug)]
pub struct Renumbering {
    /// Where the directive ends.
    pub offset: usize,
    /// The number of the next line. `None` if a macro gives it.
    pub line: Option<u32>,
}

/// The text between a conditional directive and the next of the same `#if`.
#[derive(Debug)]
pub struct Arm {
    pub bytes: Range<usize>,
    /// Where its `#if` starts.
    pub group: usize,
}

/// A word, between the tokens before and after it.
pub type Occurrence = [Range<usize>; 3];

/// A call as it is written.
pub struct CallText {
    /// From its name to its closing parenthesis.
    pub bytes: Range<usize>,
    pub name: Range<usize>,
    pub arguments: Vec<Range<usize>>,
}

impl SourceFile {
    pub fn new(path: Arc<Path>, text: Arc<[u8]>) -> SourceFile {
        let joined = Unspliced::new(&text);
        let all: Vec<RawToken> = Scanner::new(&joined.text)
            .map(|lexeme| RawToken {
                kind: lexeme.kind,
                bytes: joined.original(lexeme.start..lexeme.end),
                joined: lexeme.start..lexeme.end,
                starts_line: lexeme.starts_line,
            })
            .collect();
        let line_ends = memchr::memchr2_iter(b'\n', b'\r', &text).filter(|&at| !text[at..].starts_with(b"\r\n"));
        let line_starts = [0].into_iter().chain(line_ends.map(|at| at + 1)).collect();
        let (tokens, directives, renumberings, arms, step, occurrences, statements, defined_functions) =
            Default::default();
        let joined = joined.text;
        let mut file = SourceFile {
            path,
            text,
            joined,
            tokens,
            directives,
            renumberings,
            arms,
            line_starts,
            step,
            occurrences,
            statements,
            defined_functions,
        };
        for line in all.chunk_by(|_, next| !next.starts_line) {
            match line[0].kind {
                TokenKind::Hash => file.add_directive(line),
                _ => file.tokens.extend_from_slice(line),
            }
        }
        file.find_arms();
        file
    }

    fn add_directive(&mut self, line: &[RawToken]) {
        let bytes = line[0].bytes.start..line[line.len() - 1].bytes.end;
        let word = |index: usize| line.get(index).map_or(&[][..], |token| self.spelling(token));
        let kind = match word(1) {
            b"if" | b"ifdef" | b"ifndef" => DirectiveKind::If,
            b"else" | b"elif" | b"elifdef" | b"elifndef" => DirectiveKind::Else,
            b"endif" => DirectiveKind::EndIf,
            b"define" | b"undef" => DirectiveKind::Define,
            b"include" | b"include_next" | b"import" | b"embed" => DirectiveKind::Include,
            b"pragma" => DirectiveKind::Pragma,
            _ => DirectiveKind::Other,
        };
        let number = |index: usize| str::from_utf8(word(index)).ok()?.parse().ok();
        if word(1) == b"line" || number(1).is_some() {
            let line = number(1).or(number(2));
            self.renumberings.push(Renumbering { offset: bytes.end, line });
        }
        let end = line[line.len() - 1].joined.end;
        let keyword = line.get(1).map_or(end..end, |token| token.joined.clone());
        let rest = line.get(2).map_or(end, |token| token.joined.start)..end;
        self.directives.push(PreprocessorLine { kind, bytes, keyword, rest });
    }

    fn find_arms(&mut self) {
        let mut open: Vec<usize> = Vec::new();
        for PreprocessorLine { kind, bytes, .. } in &self.directives {
            let mut group = bytes.start;
            if matches!(kind, DirectiveKind::Else | DirectiveKind::EndIf)
                && let Some(arm) = open.pop()
            {
                self.arms[arm].bytes.end = bytes.start;
                group = self.arms[arm].group;
            }
            if matches!(kind, DirectiveKind::If | DirectiveKind::Else) {
                open.push(self.arms.len());
                self.arms.push(Arm { bytes: bytes.end..self.text.len(), group });
            }
        }
    }

    pub fn spelling(&self, token: &RawToken) -> &[u8] {
        &self.joined[token.joined.clone()]
    }

    /// The word that names a directive, and the text after it.
    pub fn parts(&self, directive: &PreprocessorLine) -> (&[u8], &[u8]) {
        (&self.joined[directive.keyword.clone()], &self.joined[directive.rest.clone()])
    }

    /// The indices of the tokens that start in `bytes`.
    pub fn tokens_in(&self, bytes: &Range<usize>) -> Range<usize> {
        let index = |offset: usize| self.tokens.partition_point(|token| token.bytes.start < offset);
        index(bytes.start)..index(bytes.end)
    }

    /// Where the first token or directive from `offset` on starts, or else the end of the text.
    pub fn next_token(&self, offset: usize) -> usize {
        let rest = offset..self.text.len();
        let token = self.tokens[self.tokens_in(&rest)].first().map_or(rest.end, |token| token.bytes.start);
        self.directives(offset..token).first().map_or(token, |directive| directive.bytes.start)
    }

    /// The last token outside directives that starts before `offset`.
    pub fn token_before(&self, offset: usize) -> Option<&RawToken> {
        self.tokens[self.tokens_in(&(0..offset))].last()
    }

    /// The call that the bytes hold, if no directive stands in it.
    pub fn call(&self, bytes: Range<usize>) -> Option<CallText> {
        let (name, list) =
            (words::tokens(&self.text, bytes.clone()).next()?, words::list(&self.text, bytes.clone(), b',')?);
        let is_whole = list.close + 1 == bytes.end && self.directives(bytes.clone()).is_empty();
        let arguments = list.pieces.into_iter().filter(|piece| !piece.is_empty()).collect();
        is_whole.then_some(CallText { bytes, name, arguments })
    }

    /// Where a word stands, in directives and inactive text too.
    pub fn occurrences(&self, name: &str) -> &[Occurrence] {
        let by_word = self.occurrences.get_or_init(|| {
            let tokens: Vec<Range<usize>> = words::tokens(&self.text, 0..self.text.len()).collect();
            let mut by_word = FxHashMap::<String, Vec<Occurrence>>::default();
            for around in tokens.windows(3) {
                for word in words::names(&self.text, around[1].clone()) {
                    by_word.entry(word.to_owned()).or_default().push([0, 1, 2].map(|at| around[at].clone()));
                }
            }
            by_word
        });
        by_word.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn indentation_step(&self) -> &str {
        self.step.get_or_init(|| super::indentation_step(&self.text))
    }

    /// Whether an identifier occurs anywhere, in directives and inactive text too.
    pub fn mentions(&self, name: &str) -> bool {
        let is_in_word = |at: Option<usize>| {
            at.and_then(|at| self.joined.get(at)).is_some_and(|&byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        let mut places = memchr::memmem::find_iter(&self.joined, name);
        places.any(|at| !is_in_word(at.checked_sub(1)) && !is_in_word(Some(at + name.len())))
            && Scanner::new(&self.joined).any(|lexeme| &self.joined[lexeme.start..lexeme.end] == name.as_bytes())
    }

    /// The directives that start in `bytes`, active or not, in order.
    pub fn directives(&self, bytes: Range<usize>) -> &[PreprocessorLine] {
        let index = |offset: usize| self.directives.partition_point(|directive| directive.bytes.start < offset);
        &self.directives[index(bytes.start)..index(bytes.end.max(bytes.start))]
    }

    pub fn line(&self, offset: usize) -> u32 {
        self.line_starts.partition_point(|&start| start <= offset) as u32
    }

    /// The line and column of a byte, as an editor counts them, whatever `#line` says.
    pub fn position(&self, offset: usize) -> Position {
        let line = self.line(offset);
        let column = offset - self.line_starts[line as usize - 1] + 1;
        Position { file: self.path.clone(), line, column: Some(column as u32) }
    }
}
