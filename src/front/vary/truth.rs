//! The values that the conditions of `#if` have in this build, and may have in others.

use crate::front::lex::literal::{self, NumberLiteral};
use crate::front::locate::expand::{ExpandingToken, MacroExpander};
use crate::source::TokenKind;
use crate::source::condition::{conjuncts, names, tokens};

/// No C compiler defines these.
const OF_OTHER_LANGUAGES: [&str; 3] = ["__cplusplus", "c_plusplus", "__OBJC__"];
/// A longer condition is not evaluated, which bounds the recursion.
const LONGEST: usize = 1000;

/// The value of a condition, or of the body of a macro. `None` unless it is surely the preprocessor's.
pub fn value(condition: &str, expander: &mut MacroExpander) -> Option<i64> {
    let (mut text, all) = (String::new(), tokens(condition));
    let mut rest = &all[..];
    while let Some((&(_, word), after)) = rest.split_first() {
        match (word, after) {
            ("defined", [(_, "("), (_, name), (_, ")"), more @ ..]) => {
                text += if expander.is_defined(name.as_bytes()) { "1 " } else { "0 " };
                rest = more;
            }
            _ => (text, rest) = (text + word + " ", after),
        }
    }
    let pieces = expander.expand_text(text.as_bytes()).filter(|it| it.len() <= LONGEST)?;
    let mut rest = &pieces[..];
    expression(&mut rest, 0).filter(|_| rest.is_empty())
}

pub fn first_true(conditions: &[Option<String>], expander: &mut MacroExpander) -> Option<usize> {
    let mut values = conditions.iter().map(|it| it.as_ref().map_or(Some(1), |it| value(it, expander))).enumerate();
    values.find(|(_, value)| *value != Some(0)).and_then(|(arm, value)| value.map(|_| arm))
}

/// Whether some build of C may take an arm. The expander must know no macro.
pub fn can_hold(conditions: &[Option<String>], arm: usize, expander: &mut MacroExpander) -> bool {
    let mut fixed = |condition: &String| {
        let is_fixed = names(condition).iter().all(|name| OF_OTHER_LANGUAGES.contains(&name.as_str()));
        is_fixed.then(|| value(condition, expander)).flatten().map(|value| value != 0)
    };
    conditions[..arm].iter().flatten().all(|earlier| fixed(earlier) != Some(true))
        && conditions[arm].iter().flat_map(|own| conjuncts(own)).all(|part| fixed(&part) != Some(false))
}

fn precedence(kind: TokenKind) -> Option<u8> {
    use TokenKind::*;
    let levels: [&[TokenKind]; 11] = [
        &[Question],
        &[Or],
        &[And],
        &[Bar],
        &[Caret],
        &[Ampersand],
        &[Equal, NotEqual],
        &[Less, LessEqual, Greater, GreaterEqual],
        &[ShiftLeft, ShiftRight],
        &[Plus, Minus],
        &[Star, Slash, Percent],
    ];
    levels.iter().position(|level| level.contains(&kind)).map(|level| level as u8)
}

fn expect(rest: &mut &[ExpandingToken], kind: TokenKind) -> Option<()> {
    (rest.split_off_first()?.kind == kind).then_some(())
}

fn operand(rest: &mut &[ExpandingToken]) -> Option<i64> {
    let piece = rest.split_off_first()?;
    match piece.kind {
        TokenKind::Identifier if !matches!(piece.text.as_deref(), Some(b"defined" | b"true")) => Some(0),
        TokenKind::Number => match literal::number(piece.text.as_deref()?)? {
            NumberLiteral::Integer { value, unsigned: false, .. } => value.try_into().ok(),
            _ => None,
        },
        TokenKind::OpenParen => expression(rest, 0).filter(|_| expect(rest, TokenKind::CloseParen).is_some()),
        TokenKind::Bang => operand(rest).map(|value| (value == 0).into()),
        TokenKind::Tilde => operand(rest).map(|value| !value),
        TokenKind::Minus => operand(rest)?.checked_neg(),
        TokenKind::Plus => operand(rest),
        _ => None,
    }
}

fn expression(rest: &mut &[ExpandingToken], least: u8) -> Option<i64> {
    let mut left = operand(rest)?;
    while let Some(level) = rest.first().and_then(|it| precedence(it.kind)).filter(|&level| level >= least) {
        let kind = rest.split_off_first()?.kind;
        let right = expression(rest, if kind == TokenKind::Question { 0 } else { level + 1 })?;
        left = match kind {
            TokenKind::Question => {
                let otherwise = expect(rest, TokenKind::Colon).and_then(|()| expression(rest, 0))?;
                if left != 0 { right } else { otherwise }
            }
            TokenKind::Or => (left != 0 || right != 0).into(),
            TokenKind::And => (left != 0 && right != 0).into(),
            TokenKind::Bar => left | right,
            TokenKind::Caret => left ^ right,
            TokenKind::Ampersand => left & right,
            TokenKind::Equal => (left == right).into(),
            TokenKind::NotEqual => (left != right).into(),
            TokenKind::Less => (left < right).into(),
            TokenKind::LessEqual => (left <= right).into(),
            TokenKind::Greater => (left > right).into(),
            TokenKind::GreaterEqual => (left >= right).into(),
            TokenKind::ShiftLeft => left.checked_mul(2i64.checked_pow(right.try_into().ok()?)?)?,
            TokenKind::ShiftRight => left.checked_shr(right.try_into().ok()?)?,
            TokenKind::Plus => left.checked_add(right)?,
            TokenKind::Minus => left.checked_sub(right)?,
            TokenKind::Star => left.checked_mul(right)?,
            TokenKind::Slash => left.checked_div(right)?,
            _ => left.checked_rem(right)?,
        };
    }
    Some(left)
}
