//! The simplifier's logic: comparisons, conditions and choices, and what one condition says about another.
//!
//! A condition is an `int` that is 0 or 1. A guard is a list of conditions that all hold, each safe to evaluate once
//! those before it do.

use super::term::{Derivation, INT, Sort, Term, TermNode, Terms};
use crate::algebra::Interval;
use crate::ir::{BinaryOp, UnaryOp};

/// Comparisons, each with the outcomes that make it true: 1 is less, 2 is equal and 4 is greater.
const COMPARISONS: [(BinaryOp, u8); 6] = [
    (BinaryOp::Less, 1),
    (BinaryOp::Equal, 2),
    (BinaryOp::LessEqual, 3),
    (BinaryOp::Greater, 4),
    (BinaryOp::NotEqual, 5),
    (BinaryOp::GreaterEqual, 6),
];

fn outcomes(op: BinaryOp) -> u8 {
    COMPARISONS.iter().find(|row| row.0 == op).map_or(0, |row| row.1)
}

fn mirrored(outcomes: u8) -> u8 {
    (outcomes & 1) << 2 | outcomes & 2 | outcomes >> 2
}

fn outcomes_of(difference: Interval) -> u8 {
    u8::from(difference.low < 0) | u8::from(difference.contains(0)) << 1 | u8::from(difference.high > 0) << 2
}

fn verdict(possible: u8, wanted: u8) -> Option<bool> {
    if possible & wanted == 0 { Some(false) } else { (possible & !wanted == 0).then_some(true) }
}

impl Terms<'_> {
    pub fn boolean(&mut self, value: bool) -> Term {
        self.int(value.into(), INT)
    }

    fn is_condition(&self, term: Term) -> bool {
        match *self.node(term) {
            TermNode::Int(value) => self.sort(term) == INT && (value == 0 || value == 1),
            ref node => node.is_test(),
        }
    }

    /// Whether a scalar is not zero.
    pub fn truth(&mut self, term: Term) -> Term {
        if self.is_condition(term) {
            return term;
        }
        let zero = self.zero(self.sort(term));
        self.compare(BinaryOp::NotEqual, term, zero)
    }

    /// The operands and outcomes of a comparison of integers or pointers. Floats have a fourth outcome.
    fn as_comparison(&self, term: Term) -> Option<(Term, Term, u8)> {
        match *self.node(term) {
            TermNode::Binary(op, left, right)
                if op.is_comparison() && !matches!(self.sort(left), Sort::Float { .. }) =>
            {
                Some((left, right, outcomes(op)))
            }
            _ => None,
        }
    }

    fn compare_by_outcomes(&mut self, left: Term, right: Term, wanted: u8) -> Term {
        match COMPARISONS.iter().find(|row| row.1 == wanted) {
            Some(row) => self.compare(row.0, left, right),
            None => self.boolean(wanted != 0),
        }
    }

    pub fn compare(&mut self, op: BinaryOp, left: Term, right: Term) -> Term {
        self.derived(Derivation::Binary(op, left, right), |terms| terms.comparison(op, left, right))
    }

    fn comparison(&mut self, op: BinaryOp, left: Term, right: Term) -> Term {
        let wanted = outcomes(op);
        let simpler = match self.sort(left) {
            Sort::Float { .. } | Sort::Other | Sort::Place(_) => None,
            _ if self.is_literal(left) && !self.is_literal(right) => {
                Some(self.compare_by_outcomes(right, left, mirrored(wanted)))
            }
            _ => self.simpler_comparison(op, left, right),
        };
        simpler.unwrap_or_else(|| self.intern(TermNode::Binary(op, left, right), INT))
    }

    fn simpler_comparison(&mut self, op: BinaryOp, left: Term, right: Term) -> Option<Term> {
        let (wanted, number) = (outcomes(op), self.constant(right));
        let distinct = match (self.node(left), self.node(right)) {
            (TermNode::Function(a), TermNode::Function(b)) => a != b,
            _ if number == Some(0) => self.is_never_null(left),
            _ => self.handle(left).zip(self.handle(right)).is_some_and(|(a, b)| a != b),
        };
        let possible = outcomes_of(self.difference(left, right)) & if distinct { 5 } else { 7 };
        if let Some(value) = verdict(possible, wanted) {
            return Some(self.boolean(value));
        }
        if let Some((first, second)) = self.indices_in_one_array(left, right) {
            return Some(self.compare(op, first, second));
        }
        match (self.node(left).clone(), self.node(right).clone()) {
            _ if self.is_condition(left) && number.is_some() => {
                let holds_at_one = outcomes_of(Interval::point(1 - number?)) & wanted != 0;
                Some(if holds_at_one { left } else { self.not(left) })
            }
            (TermNode::Select(condition, then, otherwise), _) if self.is_literal(right) => {
                (self.is_literal(then) || self.is_literal(otherwise)).then(|| {
                    let (then, otherwise) = (self.compare(op, then, right), self.compare(op, otherwise, right));
                    self.select(condition, then, otherwise)
                })
            }
            (TermNode::Convert(inner), other) if self.loses_nothing(inner, self.sort(left)) => {
                let (sort, narrow) = (self.sort(inner), if let TermNode::Convert(it) = other { it } else { right });
                let fits = self.loses_nothing(narrow, sort) && self.loses_nothing(narrow, self.sort(left));
                let is_plain = number.is_some() || self.sort(narrow) == sort;
                (fits && is_plain && (sort.bits() >= 32 || self.is_condition(inner))).then(|| {
                    let narrow = self.convert(narrow, sort);
                    self.compare(op, inner, narrow)
                })
            }
            (TermNode::Sum(constant, parts), _) if constant != 0 && self.sort(left).is_signed() => {
                let (sort, moved) = (self.sort(left), number? - constant);
                let &[(atom, 1)] = &parts[..] else { return None };
                sort.range().contains(moved).then(|| {
                    let moved = self.int(moved, sort);
                    self.compare(op, atom, moved)
                })
            }
            _ => None,
        }
    }

    pub fn not(&mut self, term: Term) -> Term {
        self.derived(Derivation::Not(term), |terms| terms.negation(term))
    }

    fn negation(&mut self, term: Term) -> Term {
        let term = self.truth(term);
        if let Some((left, right, wanted)) = self.as_comparison(term) {
            return self.compare_by_outcomes(left, right, 7 & !wanted);
        }
        match *self.node(term) {
            TermNode::Int(value) => self.boolean(value == 0),
            TermNode::Unary(UnaryOp::Not, inner) => inner,
            TermNode::Binary(op @ (BinaryOp::And | BinaryOp::Or), left, right) => {
                let (left, right) = (self.not(left), self.not(right));
                self.intern(
                    TermNode::Binary(if op == BinaryOp::And { BinaryOp::Or } else { BinaryOp::And }, left, right),
                    INT,
                )
            }
            _ => self.intern(TermNode::Unary(UnaryOp::Not, term), INT),
        }
    }

    pub fn and(&mut self, left: Term, right: Term) -> Term {
        self.derived(Derivation::Binary(BinaryOp::And, left, right), |terms| terms.connect(BinaryOp::And, left, right))
    }

    pub fn or(&mut self, left: Term, right: Term) -> Term {
        self.derived(Derivation::Binary(BinaryOp::Or, left, right), |terms| terms.connect(BinaryOp::Or, left, right))
    }

    pub fn all(&mut self, guard: &[Term]) -> Term {
        let truth = self.boolean(true);
        guard.iter().fold(truth, |so_far, &condition| self.and(so_far, condition))
    }

    fn connect(&mut self, op: BinaryOp, left: Term, right: Term) -> Term {
        let (left, right) = (self.truth(left), self.truth(right));
        let neutral = i128::from(op == BinaryOp::And);
        if let Some(value) = self.constant(left) {
            return if value == neutral { right } else { left };
        }
        let (first, second) = (self.conjuncts(left), self.conjuncts(right));
        let shared = first.iter().zip(&second).take_while(|(a, b)| a == b).count();
        if op == BinaryOp::Or && shared > 0 {
            let [common, first, second] =
                [&first[..shared], &first[shared..], &second[shared..]].map(|it| self.all(it));
            let either = self.or(first, second);
            return self.and(common, either);
        }
        let (reached, missed) = if op == BinaryOp::And { (left, self.not(left)) } else { (self.not(left), left) };
        if right == missed {
            return self.boolean(op == BinaryOp::Or);
        }
        let right = self.assume(right, &self.conjuncts(reached));
        match (self.constant(right), self.as_comparison(left), self.as_comparison(right)) {
            (Some(value), ..) if value == neutral => left,
            (Some(_), ..) => right,
            (_, Some((a, b, first)), Some((c, d, second))) if (a, b) == (c, d) => {
                self.compare_by_outcomes(a, b, if op == BinaryOp::And { first & second } else { first | second })
            }
            _ => self.intern(TermNode::Binary(op, left, right), INT),
        }
    }

    /// A condition as a guard.
    pub fn conjuncts(&self, condition: Term) -> Vec<Term> {
        let mut guard = Vec::new();
        self.add_conjuncts(condition, &mut guard);
        guard
    }

    fn add_conjuncts(&self, condition: Term, guard: &mut Vec<Term>) {
        match *self.node(condition) {
            TermNode::Binary(BinaryOp::And, left, right) => {
                self.add_conjuncts(left, guard);
                self.add_conjuncts(right, guard);
            }
            TermNode::Int(1) => {}
            _ => guard.push(condition),
        }
    }

    /// Adds a condition to a guard. False if the two cannot both hold.
    pub fn strengthen(&mut self, guard: &mut Vec<Term>, condition: Term) -> bool {
        for conjunct in self.conjuncts(condition) {
            let conjunct = self.assume(conjunct, guard);
            if self.constant(conjunct) == Some(0) {
                return false;
            }
            self.add_conjuncts(conjunct, guard);
        }
        true
    }

    fn decide(&self, condition: Term, guard: &[Term]) -> Option<bool> {
        if guard.contains(&condition) {
            return Some(true);
        }
        let Some((left, right, wanted)) = self.as_comparison(condition) else {
            let denies = |a: Term, b: Term| *self.node(a) == TermNode::Unary(UnaryOp::Not, b);
            return guard.iter().any(|&fact| denies(fact, condition) || denies(condition, fact)).then_some(false);
        };
        let (mut possible, mut range) = (7, self.range(left));
        for (a, b, known) in guard.iter().filter_map(|&fact| self.as_comparison(fact)) {
            if (a, b) == (left, right) {
                possible &= known;
            } else if (b, a) == (left, right) {
                possible &= mirrored(known);
            } else if a == left {
                let (bound, step) = (self.range(b), i128::from(known & 2 == 0));
                range.low = if known & 1 == 0 { range.low.max(bound.low + step) } else { range.low };
                range.high = if known & 4 == 0 { range.high.min(bound.high - step) } else { range.high };
            }
        }
        let bound = self.range(right);
        verdict(possible & outcomes_of(range.minus(bound)), wanted)
    }

    /// A term that has the same value wherever the guard holds.
    pub fn assume(&mut self, term: Term, guard: &[Term]) -> Term {
        // Building a choice assumes its condition in both arms, so large terms would cost exponential time.
        const MOST_NODES: u32 = 200;
        if guard.is_empty() {
            return term;
        }
        self.rewrite(term, &mut |terms, term| match terms.node(term) {
            _ if !terms.facts(term).has_condition => Some(term),
            node if node.is_test()
                && let Some(holds) = terms.decide(term, guard) =>
            {
                Some(terms.boolean(holds))
            }
            _ => (terms.facts(term).size > MOST_NODES).then_some(term),
        })
    }

    /// The arm that a choice takes under a guard, as far as that is plain.
    fn arm_taken(&self, mut term: Term, guard: &[Term]) -> Term {
        while let TermNode::Select(condition, then, otherwise) = *self.node(term) {
            match self.decide(condition, guard) {
                Some(holds) => term = if holds { then } else { otherwise },
                None => break,
            }
        }
        term
    }

    pub fn select(&mut self, condition: Term, then: Term, otherwise: Term) -> Term {
        self.derived(Derivation::Select(condition, then, otherwise), |terms| terms.choice(condition, then, otherwise))
    }

    fn choice(&mut self, condition: Term, then: Term, otherwise: Term) -> Term {
        let condition = self.truth(condition);
        if let Some(value) = self.constant(condition) {
            return if value != 0 { then } else { otherwise };
        }
        let negation = self.not(condition);
        let then = self.arm_taken(then, &self.conjuncts(condition));
        let otherwise = self.arm_taken(otherwise, &self.conjuncts(negation));
        match (self.node(then).clone(), self.node(otherwise).clone()) {
            _ if then == otherwise => then,
            (_, TermNode::Undefined) if !self.may_fault(then, &[]) => then,
            (TermNode::Undefined, _) if !self.may_fault(otherwise, &[]) => otherwise,
            // The condition protects the other arm. Any value will do for the one that the program never reads.
            (_, TermNode::Undefined) | (TermNode::Undefined, _) if self.sort(then) != Sort::Other => {
                let arms = [then, otherwise]
                    .map(|it| if *self.node(it) == TermNode::Undefined { self.zero(self.sort(it)) } else { it });
                self.select(condition, arms[0], arms[1])
            }
            (TermNode::Int(1), _) if self.is_condition(then) && self.is_condition(otherwise) => {
                self.or(condition, otherwise)
            }
            (TermNode::Int(0), _) if self.is_condition(then) && self.is_condition(otherwise) => {
                self.and(negation, otherwise)
            }
            (_, TermNode::Int(0)) if self.is_condition(then) => self.and(condition, then),
            (_, TermNode::Int(1)) if self.is_condition(then) => self.or(negation, then),
            (_, TermNode::Select(second, same, rest)) if same == then => {
                let either = self.or(condition, second);
                self.select(either, then, rest)
            }
            (TermNode::Select(second, rest, same), _) if same == otherwise => {
                let both = self.and(condition, second);
                self.select(both, rest, otherwise)
            }
            _ => self.intern(TermNode::Select(condition, then, otherwise), self.sort(then)),
        }
    }
}
