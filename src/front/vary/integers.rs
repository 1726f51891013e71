//! The macros that no build can define as floating-point numbers, since the text would then not compile.

use rustc_hash::FxHashSet;

use super::survey::{SurveyedPart, UnitSurvey};
use crate::source::{Scanner, TokenKind, condition};

type DemandedNames = FxHashSet<Vec<u8>>;

/// Adds the names that stand in a subscript or length, beside an operator on integers, or after `case`.
fn add_demanded(words: &[(TokenKind, &[u8])], names: &mut DemandedNames) {
    use TokenKind::*;
    // For each open bracket, whether what stands in it must be an integer.
    let mut open: Vec<bool> = Vec::new();
    let kind = |at: Option<usize>| at.and_then(|at| words.get(at)).map_or(End, |it| it.0);
    for (at, &(own, text)) in words.iter().enumerate() {
        let (before, after) = (kind(at.checked_sub(1)), kind(Some(at + 1)));
        match own {
            OpenBracket => open.push(true),
            OpenParen | OpenBrace => open.push(open.last() == Some(&true) && before != Identifier),
            // A cast makes an integer of anything.
            CloseParen if matches!(after, OpenParen | Identifier | Number) => {
                open.pop();
                open.last_mut().into_iter().for_each(|it| *it = false);
            }
            CloseParen | CloseBracket | CloseBrace => _ = open.pop(),
            Question | Less | Greater | LessEqual | GreaterEqual | Equal | NotEqual => {
                open.last_mut().into_iter().for_each(|it| *it = false);
            }
            Identifier => {
                let is_operand =
                    [before, after].iter().any(|it| matches!(it, Percent | ShiftLeft | ShiftRight | Bar | Caret));
                let is_compared =
                    matches!(after, Question | Less | Greater | LessEqual | GreaterEqual | Equal | NotEqual);
                let is_case = at > 0 && words[at - 1].1 == b"case";
                if is_case || is_operand && before != CloseParen || open.last() == Some(&true) && !is_compared {
                    names.insert(text.to_vec());
                }
            }
            _ => {}
        }
    }
}

fn add_from_parts(parts: &[SurveyedPart], survey: &UnitSurvey, names: &mut DemandedNames) {
    for part in parts {
        match part {
            SurveyedPart::Text(text) => {
                let tokens = text.file.tokens[text.written.clone()].iter();
                add_demanded(&tokens.map(|it| (it.kind, text.file.spelling(it))).collect::<Vec<_>>(), names);
            }
            SurveyedPart::Group(group, arms) => add_from_parts(&arms[survey.groups[*group].taken], survey, names),
            _ => {}
        }
    }
}

/// The names whose values some `#if` computes with, and those that the code needs to be integers.
pub fn demanded(survey: &UnitSurvey) -> (DemandedNames, DemandedNames) {
    let conditions = survey.groups.iter().flat_map(|group| group.conditions.iter().flatten());
    let computed: DemandedNames = conditions.flat_map(|it| condition::values(it)).map(String::into_bytes).collect();
    let mut names = computed.clone();
    add_from_parts(&survey.parts, survey, &mut names);
    let bodies = survey.definitions.iter().filter(|it| it.number.is_some()).filter_map(|it| it.text.as_deref());
    let bodies: Vec<Vec<(TokenKind, &[u8])>> =
        bodies.map(|text| Scanner::new(text).map(|it| (it.kind, &text[it.start..it.end])).collect()).collect();
    loop {
        let known = names.len();
        for body in bodies.iter().filter(|it| !it.is_empty()) {
            // The body of an integer is read as if it stood in a subscript.
            let opening = names.contains(body[0].1).then_some((TokenKind::OpenBracket, &b"["[..]));
            add_demanded(&opening.into_iter().chain(body[1..].iter().copied()).collect::<Vec<_>>(), &mut names);
        }
        if names.len() == known {
            return (computed, names);
        }
    }
}
