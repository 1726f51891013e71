//! What it means for the sends that follow when the program may end.

use super::outline::{self, Item};
use super::scope::NameScope;
use super::term::{Term, Terms};
use crate::ir::Span;

/// For closed forms: a rank that has ended in good order sends nothing more. A condition for that which has a closed
/// form joins the guards after it. Otherwise the sends say where the rank may have ended.
pub fn leave_out_ended(terms: &mut Terms, items: Vec<Item>) -> Vec<Item> {
    let (mut passed, mut ends_at, mut left) = (Vec::new(), None, Vec::new());
    for mut item in items {
        if let Item::Abort(guard, _) = &item
            && guard.iter().all(|&condition| !terms.facts(condition).unknown)
        {
            let ends = terms.all(guard);
            let goes_on = terms.not(ends);
            if !terms.strengthen(&mut passed, goes_on) {
                break;
            }
            continue;
        }
        let inside = first(&item);
        outline::each_send_mut(std::slice::from_mut(&mut item), &mut |send| {
            send.is_counted &= inside.is_none();
            send.cut_off_at = ends_at.or(inside);
        });
        ends_at = ends_at.or(inside);
        if outline::nest(terms, &passed, &mut item) {
            left.push(item);
        }
    }
    left
}

/// The first place in an item at which the program may end.
pub fn first(item: &Item) -> Option<Span> {
    match item {
        Item::Abort(_, span) => Some(*span),
        Item::Loop(repeated) => repeated.items.iter().find_map(first),
        Item::Send(_) => None,
    }
}

/// For a block: marks the sends that the program may not reach. Given a scope, a check inside a loop that can be written
/// there instead guards the rest of that loop.
pub fn mark(terms: &mut Terms, scope: Option<NameScope>, item: &mut Item, ends_at: &mut Option<Span>) {
    let repeated = match item {
        Item::Abort(_, span) => return *ends_at = Some(*span),
        Item::Send(send) => return send.cut_off_at = *ends_at,
        Item::Loop(repeated) => repeated,
    };
    let mut checks: Vec<(Vec<Term>, Span)> = Vec::new();
    for item in &mut repeated.items {
        checks.iter().for_each(|check| pass(terms, &check.0, item.guard_mut()));
        match item {
            Item::Abort(guard, span)
                if ends_at.is_none()
                    && scope.is_some_and(|scope| guard.iter().all(|&it| terms.is_writable(it, scope))) =>
            {
                checks.push((guard.clone(), *span));
            }
            _ => mark(terms, scope, item, ends_at),
        }
    }
    checks.iter().for_each(|check| pass(terms, &check.0, &mut repeated.stay));
    repeated.ends_at = *ends_at;
    *ends_at = ends_at.or(checks.first().map(|check| check.1));
}

/// Adds to a guard that the program did not end under the guard `ends`, after the conditions that the two share.
fn pass(terms: &mut Terms, ends: &[Term], guard: &mut Vec<Term>) {
    let shared = guard.iter().zip(ends).take_while(|(a, b)| a == b).count();
    let fails = terms.all(&ends[shared..]);
    guard.insert(shared, terms.not(fails));
}
