//! The parts of a declaration, told from its words alone. A wrong reading gives C that the parser then refuses.

use std::ops::Range;

use crate::front::lex::RebuiltWord;
use crate::source::TokenKind;

/// All places are indices into the declaration's words.
pub struct DeclarationWords {
    pub specifiers: Range<usize>,
    pub declarators: Vec<DeclaratorWords>,
    /// The tags and enumerators that the specifiers define.
    pub defined: Vec<usize>,
}

pub struct DeclaratorWords {
    pub name: usize,
    pub words: Range<usize>,
    pub value: Option<Range<usize>>,
    pub is_function: bool,
}

/// The brackets with which the words start, and all between them.
pub fn group(words: &[RebuiltWord]) -> Option<&[RebuiltWord]> {
    words.first()?.kind.closer()?;
    let mut depth = 0;
    let last = words.iter().position(|word| {
        depth += i32::from(word.kind.closer().is_some()) - i32::from(word.kind.is_closer());
        depth == 0
    });
    Some(&words[..=last?])
}

/// The places from `start` on that no bracket encloses, opening brackets included.
fn outer(words: &[RebuiltWord], start: usize) -> impl Iterator<Item = usize> + '_ {
    let next = move |&at: &usize| Some(at + group(words.get(at..)?).map_or(1, <[RebuiltWord]>::len));
    std::iter::successors(Some(start), next).take_while(move |&at| at < words.len())
}

fn split(words: &[RebuiltWord], start: usize) -> Vec<Range<usize>> {
    let ends = outer(words, start).filter(|&at| matches!(words[at].kind, TokenKind::Comma | TokenKind::Semicolon));
    let mut start = start;
    ends.chain([words.len()]).map(|end| std::mem::replace(&mut start, end + 1).min(end)..end).collect()
}

pub fn read(words: &[RebuiltWord]) -> DeclarationWords {
    let kind = |at: usize| words.get(at).map_or(TokenKind::End, |word| word.kind);
    let past_group = |at: usize| at + words.get(at..).and_then(group).map_or(0, <[RebuiltWord]>::len);
    let (mut at, mut has_type, mut defined) = (0, false, Vec::new());
    loop {
        let own = kind(at);
        at = match own {
            TokenKind::Attribute | TokenKind::Alignas => past_group(at + 1),
            TokenKind::Typeof | TokenKind::TypeofUnqual | TokenKind::Atomic if kind(at + 1) == TokenKind::OpenParen => {
                has_type = true;
                past_group(at + 1)
            }
            TokenKind::Struct | TokenKind::Union | TokenKind::Enum => {
                has_type = true;
                let mut tag = at + 1;
                while kind(tag) == TokenKind::Attribute {
                    tag = past_group(tag + 1);
                }
                let body = tag + usize::from(kind(tag) == TokenKind::Identifier);
                let end = if kind(body) == TokenKind::OpenBrace { past_group(body) } else { body };
                defined.extend((tag..body).filter(|_| end > body));
                if own == TokenKind::Enum && end > body {
                    let enumerators = split(&words[..end - 1], body + 1).into_iter().filter(|it| !it.is_empty());
                    defined.extend(enumerators.map(|it| it.start));
                }
                end
            }
            TokenKind::Identifier
                if !has_type && (kind(at + 1) != TokenKind::OpenParen || kind(at + 2) == TokenKind::Star) =>
            {
                has_type = true;
                at + 1
            }
            TokenKind::Hash | TokenKind::Extension => at + 1,
            _ if own.starts_declaration() => {
                has_type |= own.is_basic_type();
                at + 1
            }
            _ => break,
        };
    }
    let declarator = |piece: Range<usize>| {
        let equals = outer(&words[..piece.end], piece.start).find(|&it| words[it].kind == TokenKind::Assign);
        let own = piece.start..equals.unwrap_or(piece.end);
        let mut name = own.start;
        while name < own.end && kind(name) != TokenKind::Identifier {
            name = if kind(name) == TokenKind::Attribute { past_group(name + 1) } else { name + 1 };
        }
        let (value, is_function) = (equals.map(|equals| equals + 1..piece.end), kind(name + 1) == TokenKind::OpenParen);
        (name < own.end).then_some(DeclaratorWords { name, words: own, value, is_function })
    };
    let declarators = split(words, at).into_iter().filter_map(declarator).collect();
    DeclarationWords { specifiers: 0..at.min(words.len()), declarators, defined }
}

impl DeclarationWords {
    pub fn has(&self, words: &[RebuiltWord], kind: TokenKind) -> bool {
        outer(&words[self.specifiers.clone()], 0).any(|at| words[at].kind == kind)
    }

    pub fn names(&self) -> impl Iterator<Item = usize> {
        self.defined.iter().copied().chain(self.declarators.iter().map(|it| it.name))
    }

    /// All that makes the type of one name.
    pub fn type_words(&self, words: &[RebuiltWord], declarator: &DeclaratorWords) -> Vec<RebuiltWord> {
        let own = words[self.specifiers.clone()].iter().chain(&words[declarator.words.clone()]);
        let mut own = Vec::from_iter(own.cloned());
        own.retain(|it| !matches!(it.kind, TokenKind::Extern | TokenKind::Register | TokenKind::Hash));
        own
    }
}

/// The names of a function's parameters, given the place of its own name. `None` if it takes any number.
pub fn parameters(head: &[RebuiltWord], name: usize) -> Option<Vec<RebuiltWord>> {
    let list = group(head.get(name + 1..)?)?;
    let list = &list[1..list.len() - 1];
    let named = |piece: Range<usize>| match &list[piece] {
        [only] if only.kind == TokenKind::Identifier => Some(only.clone()),
        piece => read(piece).declarators.first().map(|it| piece[it.name].clone()),
    };
    match list {
        [] | [RebuiltWord { kind: TokenKind::Void, .. }] => Some(Vec::new()),
        _ => split(list, 0).into_iter().map(named).collect(),
    }
}

/// Whether the words end in the identifier list of an old-style definition.
pub fn ends_in_names(words: &[RebuiltWord]) -> bool {
    let Some((RebuiltWord { kind: TokenKind::CloseParen, .. }, rest)) = words.split_last() else { return false };
    let list = rest.iter().rev().take_while(|it| matches!(it.kind, TokenKind::Identifier | TokenKind::Comma)).count();
    let before = &rest[..rest.len() - list];
    list > 0
        && matches!(
            before,
            [.., RebuiltWord { kind: TokenKind::Identifier, .. }, RebuiltWord { kind: TokenKind::OpenParen, .. }]
        )
}

/// Which of `struct`, `union` and `enum` a brace after these words would give its body.
pub fn awaited_body(words: &[RebuiltWord]) -> Option<TokenKind> {
    let keyword =
        words.iter().rposition(|it| matches!(it.kind, TokenKind::Struct | TokenKind::Union | TokenKind::Enum))?;
    let mut rest = &words[keyword + 1..];
    while let [RebuiltWord { kind: TokenKind::Attribute, .. }, after @ ..] = rest {
        rest = &after[group(after)?.len()..];
    }
    matches!(rest, [] | [RebuiltWord { kind: TokenKind::Identifier, .. }]).then_some(words[keyword].kind)
}
