//! Terms multiplied out into polynomials.
//!
//! A polynomial forgets the widths of 32 bits and more. So it serves to compare counts and addresses, which do not wrap
//! in a program that works, and never to compute a value.

use super::term::{LONG, Term, TermNode, Terms};
use crate::algebra::Polynomial;
use crate::ir::BinaryOp;

impl Terms<'_> {
    /// Its symbols are of type `long`, and their operands are multiplied out too.
    pub fn polynomial(&mut self, term: Term) -> Polynomial<Term> {
        match self.node(term).clone() {
            TermNode::Convert(operand) if self.sort(term).bits() >= 32 => self.polynomial(operand),
            TermNode::Sum(constant, parts) => {
                parts.iter().fold(constant.into(), |sum, &(part, times)| &sum + &(&self.factor(part) * &times.into()))
            }
            TermNode::Binary(BinaryOp::Multiply, left, right) => &self.factor(left) * &self.factor(right),
            TermNode::Int(value) => value.into(),
            node => {
                let old = node.operands();
                let new: Vec<Term> = old.iter().map(|&operand| self.expanded_in_own_sort(operand)).collect();
                let whole = if *old == *new { term } else { self.rebuild(term, &new) };
                self.as_symbol(whole)
            }
        }
    }

    /// One `long` for all terms that are equal as polynomials.
    pub fn expanded(&mut self, term: Term) -> Term {
        let (polynomial, one) = (self.polynomial(term), self.int(1, LONG));
        let mut product =
            |factors: &[Term]| factors.iter().fold(one, |so_far, &it| self.binary(BinaryOp::Multiply, so_far, it));
        let parts: Vec<_> = polynomial.terms().map(|(factors, times)| (product(factors), times)).collect();
        self.sum(0, parts, LONG)
    }

    fn expanded_in_own_sort(&mut self, term: Term) -> Term {
        if !self.sort(term).is_int() || self.is_literal(term) {
            return term;
        }
        let expanded = self.expanded(term);
        self.convert(expanded, self.sort(term))
    }

    /// One that is too large to be multiplied stays whole.
    fn factor(&mut self, term: Term) -> Polynomial<Term> {
        Some(self.polynomial(term)).filter(Polynomial::is_modest).unwrap_or_else(|| self.as_symbol(term))
    }

    fn as_symbol(&mut self, term: Term) -> Polynomial<Term> {
        let wide = self.convert(term, LONG);
        self.constant(wide).map_or_else(|| Polynomial::symbol(wide), Polynomial::from)
    }
}
