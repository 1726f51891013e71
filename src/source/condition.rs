//! The condition of an `#if` as text: what it names, and how it is taken apart and turned round.

use super::{TokenKind, words};

pub fn tokens(condition: &str) -> Vec<(TokenKind, &str)> {
    let lexemes = words::lexemes(condition.as_bytes(), 0..condition.len());
    lexemes.into_iter().filter_map(|(kind, bytes)| Some((kind, condition.get(bytes)?))).collect()
}

pub fn names(condition: &str) -> Vec<String> {
    let names =
        tokens(condition).into_iter().filter(|&(kind, word)| kind == TokenKind::Identifier && word != "defined");
    names.map(|(_, word)| word.to_owned()).collect()
}

/// The names whose values it computes with.
pub fn values(condition: &str) -> Vec<String> {
    let all = tokens(condition);
    let is_value = |&(at, it): &(usize, &(TokenKind, &str))| {
        it.0 == TokenKind::Identifier
            && it.1 != "defined"
            && at.checked_sub(2).is_none_or(|before| all[before].1 != "defined")
    };
    all.iter().enumerate().filter(is_value).map(|(_, it)| it.1.to_owned()).collect()
}

/// Whether it could be an error to evaluate it where other conditions do not shield it, as `__has_feature(x)` is.
pub fn calls(condition: &str) -> bool {
    let is_call = |pair: &[(TokenKind, &str)]| (pair[0].0, pair[1].0) == (TokenKind::Identifier, TokenKind::OpenParen);
    tokens(condition).windows(2).any(|pair| is_call(pair) && pair[0].1 != "defined")
}

fn outer_marks(condition: &str) -> Vec<&str> {
    words::outer_tokens(condition.as_bytes(), 0..condition.len()).filter_map(|token| condition.get(token)).collect()
}

/// Conditions that `&&` may join, and that all hold just if this one does.
pub fn conjuncts(condition: &str) -> Vec<String> {
    if outer_marks(condition).iter().any(|mark| matches!(*mark, "||" | "?" | ",")) {
        return vec![format!("({condition})")];
    }
    let (mut parts, mut start) = (Vec::new(), 0);
    for token in words::outer_tokens(condition.as_bytes(), 0..condition.len()) {
        if condition.get(token.clone()) == Some("&&") {
            parts.push(condition[std::mem::replace(&mut start, token.end)..token.start].trim().to_owned());
        }
    }
    parts.push(condition[start..].trim().to_owned());
    parts
}

/// The condition that all of these hold. One with a bare macro is bracketed, as that may expand to `A || B`.
pub fn conjunction(conditions: &[impl AsRef<str>]) -> String {
    let is_bound = |it: &str| outer_marks(it).into_iter().all(|mark| names(mark).is_empty());
    let enclosed = |it: &str| match conditions.len() == 1 || is_bound(it) {
        true => it.to_owned(),
        false => format!("({it})"),
    };
    conditions.iter().map(|it| enclosed(it.as_ref())).collect::<Vec<_>>().join(" && ")
}

pub fn negation(condition: &str) -> String {
    // A bare name is none, since it may expand to `A || B`.
    let is_operand = |marks: &[&str]| matches!(marks, [] | ["defined"]);
    match &outer_marks(condition)[..] {
        ["!", rest @ ..] if is_operand(rest) => condition[1..].to_owned(),
        marks if is_operand(marks) => format!("!{condition}"),
        _ => format!("!({condition})"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_conjunction_brackets_what_a_macro_may_loosen() {
        assert_eq!(conjunction(&["A"]), "A");
        assert_eq!(conjunction(&["A", "!defined(B)", "(C || D)"]), "(A) && !defined(B) && (C || D)");
    }

    #[test]
    fn a_negation_covers_the_whole_condition() {
        assert_eq!(negation("!defined(A)"), "defined(A)");
        assert_eq!(negation("defined(A)"), "!defined(A)");
        assert_eq!(negation("A"), "!(A)");
        assert_eq!(negation("(A > 1)"), "!(A > 1)");
        assert_eq!(negation("(A > 1) || (B > 1)"), "!((A > 1) || (B > 1))");
        assert_eq!(negation("!(A > 1) && (B > 1)"), "!(!(A > 1) && (B > 1))");
    }
}
