//! The preprocessor's output as tokens, with what its directives say: lines, inclusions, macros and pragmas.
//!
//! Invariants: the last token is `End`; an opening bracket knows its partner; every side table is in token order.

mod dialect;
mod keyword;
pub mod literal;
mod rebuild;

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

pub use crate::source::{Lexeme, Scanner, TokenKind, identifier_text};
pub use dialect::{Dialect, Standard};
pub use rebuild::{ConfigurationDoubt, RebuiltWord, Spelling, StandIn, WordMark};

use super::input::resolve;
use super::limits::BRACKET_DEPTH;
use crate::ir::{Line, Name};

/// An identifier of one translation unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Symbol(pub u32);

#[derive(Clone, Copy, Debug)]
pub struct Token {
    pub kind: TokenKind,
    start: u32,
    end: u32,
    /// A word's symbol, or the index of the token that closes an opening bracket.
    link: u32,
}

/// One entry into a file. The first is the unit's own file.
#[derive(Clone, Debug)]
pub struct Inclusion {
    pub path: Arc<Path>,
    /// The path as the preprocessor wrote it, for a file of the user's that it included.
    pub spelling: Option<PathBuf>,
    pub system: bool,
    /// How many inclusions are around it.
    pub depth: usize,
    pub parent: u32,
    /// Where its `#include` ends in the parent, or 0 if a flag asks for it.
    pub line: u32,
    /// The first token from its start on.
    pub token: u32,
    /// The macro directives in it, and in all that it holds.
    pub directives: Range<u32>,
}

impl Inclusion {
    fn first(path: Arc<Path>, system: bool) -> Inclusion {
        Inclusion { path, spelling: None, system, depth: 0, parent: 0, line: 0, token: 0, directives: 0..0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MacroOrigin {
    File,
    Flag,
    /// The compiler, or one of our own headers.
    Predefined,
}

/// A `#define` or `#undef`.
#[derive(Debug)]
pub struct MacroDirective {
    /// The token that follows it.
    pub token: u32,
    pub inclusion: u32,
    /// As `#line` names it. Flags and the compiler's own macros have names in angle brackets.
    pub file: Arc<Path>,
    pub line: u32,
    pub defines: bool,
    pub origin: MacroOrigin,
    /// In [`Tokens::text`], from the macro's name on.
    pub bytes: Range<usize>,
}

#[derive(Clone, Debug)]
pub struct PragmaDirective {
    /// The token that follows it.
    pub token: u32,
    pub system: bool,
    pub text: String,
    pub position: crate::diagnostic::Position,
}

impl PragmaDirective {
    /// Without brackets, commas and quotes.
    pub fn words(&self) -> Vec<&str> {
        self.text.split(|it: char| " \t(),\"".contains(it)).filter(|word| !word.is_empty()).collect()
    }
}

#[derive(Debug)]
pub struct Tokens {
    pub text: Vec<u8>,
    pub tokens: Vec<Token>,
    pub names: IndexSet<Name, FxBuildHasher>,
    pub lines: Arc<[Line]>,
    /// For each of `lines`, an index into `inclusions`.
    pub line_inclusions: Vec<u32>,
    pub inclusions: Vec<Inclusion>,
    pub macros: Vec<MacroDirective>,
    pub pragmas: Vec<PragmaDirective>,
    pub dialect: Dialect,
    /// The first bracket that is nested past the limit.
    pub too_deep: Option<u32>,
    /// For each token, if they are [`Tokens::rebuilt`], and otherwise empty.
    pub marks: Vec<WordMark>,
    /// Likewise: the first of the old tokens from there on, and whether it is that one.
    pub origins: Vec<(u32, bool)>,
    /// For each setting that is all of a macro: its name, and the first of the old tokens that it is defined for.
    pub setting_names: FxHashMap<u32, (Name, u32)>,
}

/// Where preprocessed text comes from.
pub struct TextOrigin<'a> {
    /// Where the preprocessor ran.
    pub directory: &'a Path,
    pub file: &'a Path,
    /// Whether all of it counts as a system header.
    pub system: bool,
}

impl Tokens {
    pub fn new(text: Vec<u8>, origin: &TextOrigin) -> Tokens {
        let file: Arc<Path> = origin.file.into();
        let mut reader = TokenReader {
            text: &text,
            origin,
            tokens: Vec::with_capacity(text.len() / 8),
            words: IndexSet::default(),
            lines: Vec::new(),
            line_inclusions: Vec::new(),
            inclusions: vec![Inclusion::first(file.clone(), origin.system)],
            macros: Vec::new(),
            pragmas: Vec::new(),
            predefined: FxHashMap::default(),
            paths: FxHashMap::default(),
            open: Vec::new(),
            inclusion: 0,
            file,
            line_offset: 1,
        };
        reader.read();
        let TokenReader { mut tokens, words, lines, line_inclusions, inclusions, macros, pragmas, predefined, .. } =
            reader;
        let dialect = Dialect::new(|name| predefined.get(name).copied());
        let mut names = IndexSet::with_capacity_and_hasher(words.len(), FxBuildHasher);
        let classify = |word: &&[u8]| {
            let name = identifier_text(word);
            (keyword::kind_of_word(&name, &dialect), names.insert_full(Name::from(name)).0 as u32)
        };
        let words: Vec<(TokenKind, u32)> = words.iter().map(classify).collect();
        for token in tokens.iter_mut().filter(|token| token.kind == TokenKind::Identifier) {
            (token.kind, token.link) = words[token.link as usize];
        }
        let too_deep = pair_brackets(&mut tokens);
        let (marks, origins, setting_names) = Default::default();
        Tokens {
            text,
            tokens,
            names,
            lines: lines.into(),
            line_inclusions,
            inclusions,
            macros,
            pragmas,
            dialect,
            too_deep,
            marks,
            origins,
            setting_names,
        }
    }

    /// The index of the `End` token.
    pub fn end(&self) -> u32 {
        self.tokens.len() as u32 - 1
    }

    /// `End` for any index past the end.
    pub fn kind(&self, token: u32) -> TokenKind {
        if (token as usize) < self.tokens.len() { self.tokens[token as usize].kind } else { TokenKind::End }
    }

    /// Where a token lies in `text`.
    pub fn bytes(&self, token: u32) -> Range<usize> {
        let token = &self.tokens[token as usize];
        token.start as usize..token.end as usize
    }

    pub fn spelling(&self, token: u32) -> &[u8] {
        &self.text[self.bytes(token)]
    }

    /// The tokens outside system headers.
    pub fn user_spellings(&self) -> impl Iterator<Item = &[u8]> {
        let lines = self.lines.windows(2).filter(|pair| !pair[0].system);
        lines.flat_map(|pair| pair[0].first_token..pair[1].first_token).map(|token| self.spelling(token))
    }

    /// The indices of an inclusion and of all that it holds.
    pub fn within(&self, inclusion: usize) -> Range<usize> {
        let depth = self.inclusions[inclusion].depth;
        inclusion..inclusion + 1 + self.inclusions[inclusion + 1..].iter().take_while(|it| it.depth > depth).count()
    }

    /// The name of the macro that a directive defines or removes.
    pub fn macro_name(&self, directive: &MacroDirective) -> &str {
        let name = self.text[directive.bytes.clone()].split(|byte| matches!(byte, b' ' | b'(')).next();
        name.and_then(|name| str::from_utf8(name).ok()).unwrap_or_default()
    }

    /// The symbol of an identifier or keyword.
    pub fn symbol(&self, word: u32) -> Symbol {
        Symbol(self.tokens[word as usize].link)
    }

    /// The token that closes an opening bracket, or `End` if none does.
    pub fn partner(&self, opener: u32) -> u32 {
        self.tokens[opener as usize].link
    }

    pub fn name(&self, symbol: Symbol) -> &Name {
        &self.names[symbol.0 as usize]
    }

    pub fn find(&self, name: &str) -> Option<Symbol> {
        self.names.get_index_of(name).map(|index| Symbol(index as u32))
    }

    /// The index in `lines` of a token's line.
    pub fn line_index(&self, token: u32) -> usize {
        self.lines.partition_point(|line| line.first_token <= token).saturating_sub(1)
    }

    pub fn line(&self, token: u32) -> &Line {
        &self.lines[self.line_index(token)]
    }

    /// Those that stand just before a token.
    pub fn pragmas_before(&self, token: u32) -> &[PragmaDirective] {
        let rest = &self.pragmas[self.pragmas.partition_point(|pragma| pragma.token < token)..];
        &rest[..rest.partition_point(|pragma| pragma.token == token)]
    }
}

/// Links each opening bracket to its partner, and finds the first that is nested too deeply.
fn pair_brackets(tokens: &mut [Token]) -> Option<u32> {
    let end = tokens.len() as u32 - 1;
    let mut open: Vec<usize> = Vec::new();
    for index in 0..tokens.len() {
        let kind = tokens[index].kind;
        if kind.closer().is_some() {
            tokens[index].link = end;
            open.push(index);
            if open.len() > BRACKET_DEPTH {
                return Some(index as u32);
            }
        } else if kind.is_closer()
            && let Some(depth) = open.iter().rposition(|&opener| tokens[opener].kind.closer() == Some(kind))
        {
            tokens[open[depth]].link = index as u32;
            open.truncate(depth);
        }
    }
    None
}

struct TokenReader<'a> {
    text: &'a [u8],
    origin: &'a TextOrigin<'a>,
    tokens: Vec<Token>,
    words: IndexSet<&'a [u8], FxBuildHasher>,
    lines: Vec<Line>,
    line_inclusions: Vec<u32>,
    inclusions: Vec<Inclusion>,
    macros: Vec<MacroDirective>,
    pragmas: Vec<PragmaDirective>,
    predefined: FxHashMap<&'a str, &'a str>,
    paths: FxHashMap<&'a [u8], Arc<Path>>,
    /// The inclusions around the current one.
    open: Vec<u32>,
    inclusion: u32,
    /// The current file as `#line` names it.
    file: Arc<Path>,
    /// Added to the scanner's count of line ends, it gives the current line.
    line_offset: u32,
}

impl<'a> TokenReader<'a> {
    fn read(&mut self) {
        let mut scanner = Scanner::new(self.text);
        while let Some(Lexeme { kind, start, end, starts_line }) = scanner.next() {
            if starts_line && kind == TokenKind::Hash {
                self.directive(end..scanner.skip_line(), scanner.lines);
                continue;
            }
            if starts_line {
                self.start_line(scanner.lines);
            }
            let link = if kind == TokenKind::Identifier { self.words.insert_full(&self.text[start..end]).0 } else { 0 };
            self.tokens.push(Token { kind, start: start as u32, end: end as u32, link: link as u32 });
        }
        self.start_line(scanner.lines.saturating_sub(1));
        let end = self.text.len() as u32;
        self.tokens.push(Token { kind: TokenKind::End, start: end, end, link: 0 });
    }

    fn in_system(&self) -> bool {
        self.inclusions[self.inclusion as usize].system
    }

    /// In `<built-in>`, `<command-line>`, or one of our own headers.
    fn in_pseudo_file(&self) -> bool {
        self.file.as_os_str().as_bytes().starts_with(b"<")
    }

    fn start_line(&mut self, line_ends: u32) {
        let (first_token, number) = (self.tokens.len() as u32, line_ends.wrapping_add(self.line_offset));
        self.lines.push(Line { first_token, file: self.file.clone(), number, system: self.in_system() });
        self.line_inclusions.push(self.inclusion);
    }

    fn directive(&mut self, bytes: Range<usize>, line_ends: u32) {
        let text = self.text[bytes.clone()].trim_ascii_start();
        let token = self.tokens.len() as u32;
        if let Some(rest) = text.strip_prefix(b"define ").or_else(|| text.strip_prefix(b"undef ")) {
            let (line, bytes) = (line_ends.wrapping_add(self.line_offset), bytes.end - rest.len()..bytes.end);
            self.macros.push(MacroDirective {
                token,
                inclusion: self.inclusion,
                file: self.file.clone(),
                line,
                defines: text[0] == b'd',
                origin: match self.file.as_os_str().as_bytes() {
                    b"<command-line>" | b"<command line>" => MacroOrigin::Flag,
                    _ if self.in_pseudo_file() => MacroOrigin::Predefined,
                    _ => MacroOrigin::File,
                },
                bytes,
            });
            if self.in_pseudo_file()
                && let Some((name, value)) = str::from_utf8(rest).ok().and_then(|rest| rest.split_once(' '))
            {
                self.predefined.insert(name, value.trim());
            }
        } else if let Some(rest) = text.strip_prefix(b"pragma") {
            let text = String::from_utf8_lossy(rest.trim_ascii()).into_owned();
            let position = crate::diagnostic::Position::line_of(&self.file, line_ends.wrapping_add(self.line_offset));
            self.pragmas.push(PragmaDirective { token, system: self.in_system(), text, position });
        } else if text.starts_with(b"embed") {
            // The data is not read, so the declaration that holds it must not parse.
            self.tokens.push(Token {
                kind: TokenKind::Stray,
                start: bytes.start as u32,
                end: bytes.end as u32,
                link: 0,
            });
        } else {
            self.line_marker(text, line_ends);
        }
    }

    /// `# LINE "FILE" FLAGS`, where flag 1 enters a file, 2 returns to one, and 3 marks a system header.
    fn line_marker(&mut self, text: &'a [u8], line_ends: u32) -> Option<()> {
        let mut words = Scanner::new(text).map(|lexeme| &text[lexeme.start..lexeme.end]);
        let line: u32 = str::from_utf8(words.next()?).ok()?.parse().ok()?;
        self.line_offset = line.wrapping_sub(line_ends + 1);
        let quoted = words.next()?;
        self.file = self.path(quoted);
        match words.next()? {
            b"1" => {
                // Flag 3 counts only here: gcc also sets it on the user's lines, wherever a system macro expands.
                let system = self.origin.system || self.in_pseudo_file() || words.next() == Some(b"3");
                let parent = std::mem::replace(&mut self.inclusion, self.inclusions.len() as u32);
                self.open.push(parent);
                let spelling = (!system).then(|| OsStr::from_bytes(&literal::plain_string(quoted)).into());
                let (depth, token, first) = (self.open.len(), self.tokens.len() as u32, self.macros.len() as u32);
                let (path, directives) = (self.file.clone(), first..first);
                self.inclusions.push(Inclusion { path, spelling, system, depth, parent, line: 0, token, directives });
            }
            b"2" => {
                let line = if self.in_pseudo_file() { 0 } else { line.saturating_sub(1) };
                let left = &mut self.inclusions[std::mem::replace(&mut self.inclusion, self.open.pop()?) as usize];
                (left.line, left.directives.end) = (line, self.macros.len() as u32);
            }
            _ => {}
        }
        Some(())
    }

    fn path(&mut self, quoted: &'a [u8]) -> Arc<Path> {
        let directory = self.origin.directory;
        let unquote = || {
            let name = literal::plain_string(quoted);
            let path = Path::new(OsStr::from_bytes(&name));
            if name.starts_with(b"<") { path.into() } else { resolve(directory, path).into() }
        };
        self.paths.entry(quoted).or_insert_with(unquote).clone()
    }
}
