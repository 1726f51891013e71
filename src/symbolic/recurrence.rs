//! Closed forms for what a loop carries, and for its number of turns.
//!
//! | Each turn | After `k` turns |
//! |---|---|
//! | `x += c` | `x + c * k` |
//! | `x += i`, where `i += c` | `x + i * k + c * k * (k - 1) / 2` |
//! | `x *= c`, `x <<= c` | `x * pow(c, k)`, `x * pow(2^c, k)` |
//! | `x = c` | `k > 0 ? c : x` |
//!
//! Any other recurrence is solved turn by turn, if the number of turns is a small constant.

use rustc_hash::FxHashMap;

use super::outline::{self, Carried, SendLoop};
use super::term::{Query, Term, TermNode, Terms};
use crate::ir::BinaryOp;

/// The most turns that are listed one by one.
const MOST_TURNS: usize = 33;

/// A value for each of a loop's symbols.
pub type Values = FxHashMap<Term, Term>;

impl SendLoop {
    pub fn first_values(&self) -> Values {
        self.carried.iter().map(|carried| (carried.symbol, carried.first)).collect()
    }

    fn find(&self, symbol: Term) -> Option<&Carried> {
        self.carried.iter().find(|carried| carried.symbol == symbol)
    }
}

impl Terms<'_> {
    /// Replaces by their first values the symbols that every turn leaves as they were, and gives those values.
    pub fn remove_invariants(&mut self, repeated: &mut SendLoop) -> Values {
        let (depth, mut all) = (repeated.depth, Values::default());
        loop {
            for carried in &mut repeated.carried {
                carried.next = self.assume(carried.next, &repeated.stay);
            }
            let is_invariant = |it: &mut Carried| it.next == it.symbol || it.next == it.first;
            let found: Values = repeated.carried.extract_if(.., is_invariant).map(|it| (it.symbol, it.first)).collect();
            if found.is_empty() {
                return all;
            }
            repeated.carried.iter_mut().for_each(|it| it.next = self.substitute(it.next, depth, &found));
            self.substitute_guard(&mut repeated.stay, depth, &found);
            repeated.items = outline::substitute(self, std::mem::take(&mut repeated.items), depth, &found);
            all.extend(found);
        }
    }

    /// False, with the guard just that, if it can no longer hold.
    pub fn substitute_guard(&mut self, guard: &mut Vec<Term>, depth: usize, values: &Values) -> bool {
        if !guard.iter().any(|&condition| self.varies(condition, depth)) {
            return true;
        }
        for condition in std::mem::take(guard) {
            let condition = self.substitute(condition, depth, values);
            if !self.strengthen(guard, condition) {
                *guard = vec![self.boolean(false)];
                return false;
            }
        }
        true
    }

    /// What the loop carries that `terms` depend on, at any remove, in the order in which it is met.
    pub fn needed(&self, repeated: &SendLoop, terms: impl IntoIterator<Item = Term>) -> Vec<Carried> {
        let (mut needed, mut pending): (Vec<Carried>, Vec<Term>) = (Vec::new(), terms.into_iter().collect());
        while !pending.is_empty() {
            for term in self.subterms(std::mem::take(&mut pending), |term| self.varies(term, repeated.depth)) {
                if let Some(&carried) = repeated.find(term).filter(|_| needed.iter().all(|it| it.symbol != term)) {
                    needed.push(carried);
                    pending.push(carried.next);
                }
            }
        }
        needed
    }

    /// What each turn adds to a symbol, if that does not depend on the symbol.
    fn increment(&mut self, carried: &Carried) -> Option<Term> {
        let sort = self.sort(carried.symbol);
        let is_sum = sort.is_int() && self.linear(carried.next).coefficient(carried.symbol) == 1;
        is_sum.then(|| self.sum(0, [(carried.next, 1), (carried.symbol, -1)], sort))
    }

    /// What each turn adds to an integer, if that is a constant.
    pub fn stride(&mut self, term: Term, repeated: &SendLoop) -> Option<i128> {
        let mut total = 0i128;
        for (atom, factor) in self.linear(term).coefficients {
            let stride = match *self.node(atom) {
                _ if !self.varies(atom, repeated.depth) => 0,
                TermNode::Carried(_) => self
                    .increment(repeated.find(atom)?)
                    .and_then(|it| self.constant(it))
                    .map(|it| self.sort(atom).nearest(it))?,
                TermNode::Convert(inner)
                    if self.sort(inner).is_int() && self.sort(inner).bits() <= self.sort(atom).bits() =>
                {
                    self.stride(inner, repeated)?
                }
                _ => return None,
            };
            total = total.checked_add(stride.checked_mul(factor)?)?;
        }
        Some(total)
    }

    /// For how many turns in a row a condition holds, provided that it holds in the first.
    pub fn lifetime(&mut self, condition: Term, repeated: &SendLoop) -> Option<Term> {
        let TermNode::Binary(op, left, right) = *self.node(condition) else { return None };
        let sort = self.sort(left);
        if !op.is_comparison() || !sort.is_int() {
            return None;
        }
        let closing = self.stride(left, repeated)? - self.stride(right, repeated)?;
        let (sign, is_inclusive) = match op {
            BinaryOp::Less => (1, false),
            BinaryOp::LessEqual => (1, true),
            BinaryOp::Greater => (-1, false),
            BinaryOp::GreaterEqual => (-1, true),
            BinaryOp::NotEqual if closing.abs() == 1 => (closing, false),
            _ => return None,
        };
        let stride = closing * sign;
        // An unsigned counter that steps over its bound wraps, and goes on.
        if stride <= 0 || (!sort.is_signed() && (stride > 1 || (is_inclusive && sign < 0))) {
            return None;
        }
        let gap = self.sum(if is_inclusive { stride } else { stride - 1 }, [(right, sign), (left, -sign)], sort);
        let (gap, stride) = (self.substitute(gap, repeated.depth, &repeated.first_values()), self.int(stride, sort));
        Some(self.binary(BinaryOp::Divide, gap, stride))
    }

    /// How often the loop goes round again, provided that it does so at all.
    pub fn trips(&mut self, repeated: &SendLoop) -> Option<Term> {
        let [condition] = repeated.stay[..] else { return None };
        self.lifetime(condition, repeated)
    }

    /// How often the loop goes round again.
    pub fn repeats(&mut self, repeated: &SendLoop) -> Option<Term> {
        let trips = self.trips(repeated)?;
        let is_entered = self.substitute(repeated.stay[0], repeated.depth, &repeated.first_values());
        let zero = self.int(0, self.sort(trips));
        Some(if self.range(trips).low >= 0 && self.is_zero_unless(trips, is_entered) {
            trips
        } else {
            self.select(is_entered, trips, zero)
        })
    }

    fn is_zero_unless(&mut self, trips: Term, is_entered: Term) -> bool {
        let zero = self.int(0, self.sort(trips));
        self.compare(BinaryOp::Greater, trips, zero) == is_entered
    }

    /// A symbol's value once the loop has gone round `turns` times.
    pub fn closed_form(&mut self, carried: &Carried, turns: Term, repeated: &SendLoop) -> Option<Term> {
        let is_fixed = !self.varies(carried.next, repeated.depth);
        let value = if is_fixed { carried.next } else { self.progression(carried, turns, repeated)? };
        // Without a turn, the program has not computed what a turn adds.
        if !is_fixed && !self.may_fault(carried.next, &[]) && !self.is_indirect(carried, repeated) {
            return Some(value);
        }
        let zero = self.int(0, self.sort(turns));
        let has_turned = self.compare(BinaryOp::Greater, turns, zero);
        Some(self.select(has_turned, value, carried.first))
    }

    /// Whether a symbol's next value depends on another that starts with a read which could fault.
    fn is_indirect(&self, carried: &Carried, repeated: &SendLoop) -> bool {
        let others = self.needed(repeated, [carried.next]);
        others.iter().any(|it| it.symbol != carried.symbol && it.is_in_memory && self.may_fault(it.first, &[]))
    }

    fn progression(&mut self, carried: &Carried, turns: Term, repeated: &SendLoop) -> Option<Term> {
        let (sort, depth) = (self.sort(carried.symbol), repeated.depth);
        if !sort.is_int() || *self.node(carried.first) == TermNode::Undefined {
            return None;
        }
        let turns = self.convert(turns, sort);
        let factor = match (self.node(carried.next).clone(), self.increment(carried)) {
            (_, Some(increment)) => {
                let growth = self.stride(increment, repeated).filter(|&growth| growth == 0 || sort.is_signed())?;
                let increment = self.substitute(increment, depth, &repeated.first_values());
                let (linear, earlier) = (self.binary(BinaryOp::Multiply, increment, turns), self.plus(turns, -1));
                let (square, two) = (self.binary(BinaryOp::Multiply, turns, earlier), self.int(2, sort));
                let triangle = self.binary(BinaryOp::Divide, square, two);
                return Some(self.sum(0, [(carried.first, 1), (linear, 1), (triangle, growth)], sort));
            }
            (TermNode::Sum(0, parts), _) if parts.len() == 1 && parts[0].0 == carried.symbol => {
                self.int(parts[0].1, sort)
            }
            (TermNode::Binary(BinaryOp::Multiply, it, factor), _)
                if it == carried.symbol && !self.varies(factor, depth) =>
            {
                factor
            }
            (TermNode::Binary(BinaryOp::ShiftLeft, it, count), _) if it == carried.symbol => {
                self.int(1 << self.constant(count).filter(|count| (0..31).contains(count))?, sort)
            }
            _ => return None,
        };
        let power = self.query(Query::Power, &[factor, turns], sort);
        Some(self.binary(BinaryOp::Multiply, carried.first, power))
    }

    /// The values that have a closed form in the turn in which the loop is left.
    pub fn last_values(&mut self, repeated: &SendLoop) -> Values {
        let Some(turns) = self.repeats(repeated) else { return Values::default() };
        repeated.carried.iter().filter_map(|it| Some((it.symbol, self.closed_form(it, turns, repeated)?))).collect()
    }

    /// If the loop ends within a few turns whatever the input: for each turn, the last included, the values that
    /// `wanted` needs and the guard under which that turn is reached.
    pub fn constant_turns(&mut self, repeated: &SendLoop, wanted: &[Term]) -> Option<Vec<(Values, Vec<Term>)>> {
        let trips = self.trips(repeated).map(|trips| self.constant(trips));
        if trips.is_some_and(|trips| trips.is_none_or(|trips| trips >= MOST_TURNS as i128)) {
            return None;
        }
        let needed = self.needed(repeated, repeated.stay.iter().chain(wanted).copied());
        let mut turn: (Values, Vec<Term>) = (needed.iter().map(|it| (it.symbol, it.first)).collect(), Vec::new());
        let mut turns = Vec::new();
        while turns.len() < MOST_TURNS {
            turns.push(turn.clone());
            let stay: Vec<Term> =
                repeated.stay.iter().map(|&it| self.substitute(it, repeated.depth, &turn.0)).collect();
            if !stay.iter().any(|&condition| self.constant(condition).is_some()) {
                return None;
            }
            if !stay.into_iter().all(|condition| self.strengthen(&mut turn.1, condition)) {
                return Some(turns);
            }
            turn.0 = needed.iter().map(|it| (it.symbol, self.substitute(it.next, repeated.depth, &turn.0))).collect();
            if turn.0.values().any(|&value| self.facts(value).size > 200) {
                return None;
            }
        }
        None
    }
}
