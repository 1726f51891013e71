//! A file as a tree of `#if` groups, with the text and the other directives at its leaves.

use std::ops::Range;

use super::file::PreprocessorLine;
use super::words::decode;
use super::{DirectiveKind, Scanner, SourceFile, TokenKind};

/// Groups that nest more deeply are not read.
const DEEPEST: usize = 200;

pub enum FileSection<'f> {
    /// Indices of the tokens between two directives.
    Text(Range<usize>),
    Directive(&'f PreprocessorLine),
    Group(Vec<Branch<'f>>),
}

/// One arm of a group.
pub struct Branch<'f> {
    /// In one spelling: `#ifndef A` and `#if ! defined A` both give `!defined(A)`. `None` for `#else`.
    pub condition: Option<String>,
    pub bytes: Range<usize>,
    pub sections: Vec<FileSection<'f>>,
}

fn condition(keyword: &[u8], rest: &[u8]) -> Option<String> {
    let mut words = Scanner::new(rest).map(|it| (it.kind, decode(&rest[it.start..it.end]))).peekable();
    match keyword {
        b"ifdef" | b"elifdef" => return Some(format!("defined({})", words.next()?.1)),
        b"ifndef" | b"elifndef" => return Some(format!("!defined({})", words.next()?.1)),
        b"else" => return None,
        _ => {}
    }
    let (mut text, mut previous) = (String::new(), TokenKind::OpenParen);
    while let Some((kind, word)) = words.next() {
        let is_tight = matches!(previous, TokenKind::OpenParen | TokenKind::Bang)
            || matches!((previous, kind), (_, TokenKind::CloseParen) | (TokenKind::Identifier, TokenKind::OpenParen));
        text += if is_tight { "" } else { " " };
        text += &word;
        previous = kind;
        if let Some((_, name)) = words.next_if(|next| word == "defined" && next.0 == TokenKind::Identifier) {
            text += &format!("({name})");
            previous = TokenKind::CloseParen;
        }
    }
    Some(text)
}

impl SourceFile {
    /// `None` if the conditional directives do not pair up, or nest too deeply.
    pub fn sections(&self) -> Option<Vec<FileSection<'_>>> {
        let (mut sections, mut done) = (Vec::new(), 0);
        // For each open group: the sections before it, and its arms so far.
        let mut open: Vec<(Vec<FileSection>, Vec<Branch>)> = Vec::new();
        let text =
            |bytes: Range<usize>| Some(self.tokens_in(&bytes)).filter(|it| !it.is_empty()).map(FileSection::Text);
        for directive in &self.directives {
            sections.extend(text(done..directive.bytes.start));
            done = directive.bytes.end;
            match directive.kind {
                DirectiveKind::If if open.len() == DEEPEST => return None,
                DirectiveKind::If => open.push((std::mem::take(&mut sections), Vec::new())),
                DirectiveKind::Else | DirectiveKind::EndIf => {
                    let arm = open.last_mut()?.1.last_mut()?;
                    (arm.sections, arm.bytes.end) = (std::mem::take(&mut sections), directive.bytes.start);
                }
                _ => {
                    sections.push(FileSection::Directive(directive));
                    continue;
                }
            }
            if directive.kind == DirectiveKind::EndIf {
                let arms;
                (sections, arms) = open.pop()?;
                sections.push(FileSection::Group(arms));
            } else {
                let (keyword, rest) = self.parts(directive);
                let arm = Branch { condition: condition(keyword, rest), bytes: done..done, sections: Vec::new() };
                open.last_mut()?.1.push(arm);
            }
        }
        sections.extend(text(done..self.text.len()));
        open.is_empty().then_some(sections)
    }

    /// Whether a group only keeps its text from being read twice. `is_whole` tells that the file has nothing else.
    pub fn is_guard(&self, arms: &[Branch], is_whole: bool) -> bool {
        let [Branch { condition: Some(condition), sections, .. }] = arms else { return false };
        let defines = |section: &FileSection| {
            let FileSection::Directive(directive) = section else { return false };
            let (keyword, rest) = self.parts(directive);
            let words: Vec<&[u8]> = Scanner::new(rest).map(|it| &rest[it.start..it.end]).collect();
            let has_text = sections.len() > 2 || sections.iter().any(|it| matches!(it, FileSection::Text(_)));
            let is_plain = match words[..] {
                [_] => is_whole || sections.len() > 1,
                [_, b"1"] => is_whole && has_text,
                _ => false,
            };
            keyword == b"define" && is_plain && *condition == format!("!defined({})", decode(words[0]))
        };
        sections.first().is_some_and(defines) || is_whole && sections.last().is_some_and(defines)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(text: &str) -> SourceFile {
        SourceFile::new(std::path::Path::new("a.h").into(), text.as_bytes().into())
    }

    #[test]
    fn conditions_have_one_spelling() {
        let file = file("#ifndef A\n#elif ! defined A /* c */\n#elif (N>1)&&\\\n!defined ( B )\n#else\n#endif\n");
        let Some([FileSection::Group(arms)]) = &file.sections().and_then(|it| <[_; 1]>::try_from(it).ok()) else {
            panic!()
        };
        let conditions: Vec<_> = arms.iter().map(|arm| arm.condition.as_deref()).collect();
        assert_eq!(conditions, [Some("!defined(A)"), Some("!defined(A)"), Some("(N > 1) && !defined(B)"), None]);
    }

    #[test]
    fn a_default_is_no_guard() {
        let is_guard = |text: &str| {
            let file = file(text);
            let sections = file.sections().unwrap();
            matches!(&sections[0], FileSection::Group(arms) if file.is_guard(arms, sections.len() == 1))
        };
        assert!(is_guard("#ifndef A_H\n#define A_H\nint a;\n#endif\n"));
        assert!(is_guard("#if !defined A_H\n#define A_H 1\nint a;\n#endif\n"));
        assert!(!is_guard("#ifndef RADIUS\n#define RADIUS 1\n#endif\n"));
        assert!(!is_guard("#ifndef HOOK\n#define HOOK\n#endif\nint a;"));
    }

    #[test]
    fn directives_that_do_not_pair_up_give_no_tree() {
        assert!(file("#if A\n").sections().is_none());
        assert!(file("#else\n").sections().is_none());
    }
}
