//! The simplifier's arithmetic: sums in a normal form, folding by C's rules, and the range of each term.
//!
//! Products of two variables are not multiplied out, so a term stays close to what the program wrote.

use super::term::{Derivation, INT, LONG, Query, Sort, Term, TermNode, Terms};
use crate::algebra::{Interval, Linear};
use crate::ir::{BinaryOp, UnaryOp};

const LARGEST_SIZE: i128 = i32::MAX as i128;

impl Terms<'_> {
    pub fn linear(&self, term: Term) -> Linear<Term> {
        match self.node(term) {
            TermNode::Sum(constant, parts) => Linear { constant: *constant, coefficients: parts.to_vec() },
            _ => self.constant(term).map_or_else(|| Linear::symbol(term), Linear::from),
        }
    }

    pub fn sum(&mut self, constant: i128, parts: impl IntoIterator<Item = (Term, i128)>, sort: Sort) -> Term {
        // A signed sum is exact, so its numbers may exceed the type. An unsigned one keeps the nearest to zero.
        let nearest = |number| if sort.is_signed() { LONG.wrap(number) } else { sort.nearest(number) };
        let (mut constant, mut atoms) = (nearest(constant), Vec::new());
        for (term, factor) in parts {
            let scaled = |number: i128| nearest(number.wrapping_mul(factor));
            match (self.node(term), self.constant(term)) {
                (TermNode::Sum(own, parts), _) => {
                    constant += scaled(*own);
                    atoms.extend(parts.iter().map(|&(atom, times)| (atom, scaled(times))));
                }
                (_, Some(value)) => constant += scaled(value),
                (_, None) => atoms.push((term, scaled(1))),
            }
        }
        let Linear { constant, coefficients } = Linear::new(constant, atoms).map_numbers(nearest);
        match (constant, &coefficients[..]) {
            (_, []) => self.int(constant, sort),
            (0, &[(atom, 1)]) => atom,
            _ => self.intern(TermNode::Sum(constant, coefficients.into()), sort),
        }
    }

    pub fn plus(&mut self, term: Term, constant: i128) -> Term {
        self.sum(constant, [(term, 1)], self.sort(term))
    }

    pub fn unary(&mut self, op: UnaryOp, operand: Term) -> Term {
        let sort = self.sort(operand);
        match (op, self.node(operand)) {
            (UnaryOp::Not, _) => self.not(operand),
            (UnaryOp::Negate, _) if sort.is_int() => self.sum(0, [(operand, -1)], sort),
            (UnaryOp::Negate, &TermNode::Float(bits)) => self.float(-f64::from_bits(bits), sort),
            (UnaryOp::Complement, &TermNode::Int(value)) => self.int(!value, sort),
            _ => self.intern(TermNode::Unary(op, operand), sort),
        }
    }

    pub fn binary(&mut self, op: BinaryOp, left: Term, right: Term) -> Term {
        match op {
            BinaryOp::And => self.and(left, right),
            BinaryOp::Or => self.or(left, right),
            _ if op.is_comparison() => self.compare(op, left, right),
            _ => self.derived(Derivation::Binary(op, left, right), |terms| {
                let sort = terms.sort(left);
                let simpler = match sort.is_int() {
                    true => terms.integer_binary(op, left, right, sort),
                    false => terms.float_binary(op, left, right, sort),
                };
                simpler.unwrap_or_else(|| terms.intern(TermNode::Binary(op, left, right), sort))
            }),
        }
    }

    fn float_binary(&mut self, op: BinaryOp, left: Term, right: Term, sort: Sort) -> Option<Term> {
        let (&TermNode::Float(left), &TermNode::Float(right)) = (self.node(left), self.node(right)) else {
            return None;
        };
        let (left, right) = (f64::from_bits(left), f64::from_bits(right));
        let value = match op {
            BinaryOp::Add => left + right,
            BinaryOp::Subtract => left - right,
            BinaryOp::Multiply => left * right,
            _ => left / right,
        };
        Some(self.float(value, sort))
    }

    fn integer_binary(&mut self, op: BinaryOp, left: Term, right: Term, sort: Sort) -> Option<Term> {
        use BinaryOp::*;
        let is_shift_count = |count: i128| (0..i128::from(sort.bits())).contains(&count);
        Some(match (op, self.constant(left), self.constant(right)) {
            (Add, ..) => self.sum(0, [(left, 1), (right, 1)], sort),
            (Subtract, ..) => self.sum(0, [(left, 1), (right, -1)], sort),
            (Multiply, Some(factor), _) => self.sum(0, [(right, factor)], sort),
            (Multiply, _, Some(factor)) => self.sum(0, [(left, factor)], sort),
            (Divide | Remainder, _, Some(0)) => return None,
            (Divide, Some(a), Some(b)) => self.int(a / b, sort),
            (Remainder, Some(a), Some(b)) => self.int(a % b, sort),
            (ShiftLeft, Some(a), Some(b)) if is_shift_count(b) => self.int(a.wrapping_shl(b as u32), sort),
            (ShiftRight, Some(a), Some(b)) if is_shift_count(b) => self.int(a >> b, sort),
            (BitAnd, Some(a), Some(b)) => self.int(a & b, sort),
            (BitOr, Some(a), Some(b)) => self.int(a | b, sort),
            (BitXor, Some(a), Some(b)) => self.int(a ^ b, sort),
            (Divide, _, Some(1)) | (ShiftLeft | ShiftRight | BitOr | BitXor, _, Some(0)) => left,
            (BitOr | BitXor, Some(0), _) => right,
            (Remainder, _, Some(1)) | (BitAnd, _, Some(0)) => self.int(0, sort),
            (Divide | Remainder | ShiftLeft | ShiftRight | BitAnd, Some(0), _) => left,
            (BitAnd | BitOr, ..) if left == right => left,
            (BitXor, ..) if left == right => self.int(0, sort),
            (Divide, ..) if self.is_residue(left, right) => self.int(0, sort),
            (Divide, _, Some(divisor)) if sort.is_signed() => self.exact_quotient(left, divisor)?,
            (Remainder, ..) if self.is_residue(left, right) => left,
            (Remainder, ..) if sort.is_signed() => self.without_multiples(left, right)?,
            _ => return None,
        })
    }

    /// Whether `0 <= value < modulus`.
    fn is_residue(&self, value: Term, modulus: Term) -> bool {
        self.range(value).low >= 0 && self.difference(value, modulus).high < 0
    }

    fn exact_quotient(&mut self, dividend: Term, divisor: i128) -> Option<Term> {
        let whole = self.linear(dividend);
        let divides = whole.clone().map_numbers(|number| number % divisor) == Linear::default();
        let quotient = whole.map_numbers(|number| number / divisor);
        divides.then(|| self.sum(quotient.constant, quotient.coefficients, self.sort(dividend)))
    }

    /// `(x + k * m) % m` is `x % m`, provided that neither dividend is negative: C's remainder takes their sign.
    fn without_multiples(&mut self, dividend: Term, modulus: Term) -> Option<Term> {
        let whole = self.linear(dividend);
        let rest = whole.substituted(modulus, &Linear::default());
        let is_natural = whole.coefficient(modulus) > 0 && self.range_of_linear(rest.clone()).low >= 0;
        (is_natural && self.range(modulus).low > 0).then(|| {
            let rest = self.sum(rest.constant, rest.coefficients, self.sort(dividend));
            self.binary(BinaryOp::Remainder, rest, modulus)
        })
    }

    pub fn convert(&mut self, operand: Term, sort: Sort) -> Term {
        let from = self.sort(operand);
        if from == sort {
            return operand;
        }
        let is_word = |sort| matches!(sort, Sort::Int { .. } | Sort::Pointer(_));
        match (self.node(operand).clone(), sort) {
            (node @ TermNode::Enumerator(..), LONG | INT) => self.intern(node, sort),
            (TermNode::Int(value) | TermNode::Enumerator(_, value), _) if is_word(sort) => self.int(value, sort),
            (TermNode::Int(value) | TermNode::Enumerator(_, value), Sort::Float { bytes: 4 }) => {
                self.float(f64::from(value as f32), sort)
            }
            (TermNode::Int(value) | TermNode::Enumerator(_, value), Sort::Float { .. }) => {
                self.float(value as f64, sort)
            }
            (TermNode::Float(bits), Sort::Float { .. }) => self.float(f64::from_bits(bits), sort),
            (TermNode::Float(bits), Sort::Int { .. }) => self.int(f64::from_bits(bits) as i128, sort),
            (node @ (TermNode::Constant(..) | TermNode::Function(_)), Sort::Pointer(_))
            | (node @ TermNode::Undefined, _) => self.intern(node, sort),
            (TermNode::Convert(inner), _) if self.loses_nothing(inner, from) && is_word(sort) => {
                self.convert(inner, sort)
            }
            (TermNode::Address(place), Sort::Pointer(target)) if self.is_same_type(self.place_type(place), target) => {
                operand
            }
            (TermNode::Select(condition, then, otherwise), _)
                if self.is_literal(then) && self.is_literal(otherwise) =>
            {
                let (then, otherwise) = (self.convert(then, sort), self.convert(otherwise, sort));
                self.select(condition, then, otherwise)
            }
            _ => self.intern(TermNode::Convert(operand), sort),
        }
    }

    pub fn is_literal(&self, term: Term) -> bool {
        matches!(
            self.node(term),
            TermNode::Int(_) | TermNode::Enumerator(..) | TermNode::Constant(..) | TermNode::Function(_)
        )
    }

    /// Whether converting `term` to `sort` keeps its value.
    pub fn loses_nothing(&self, term: Term, sort: Sort) -> bool {
        match (self.sort(term), sort) {
            (Sort::Int { .. }, Sort::Int { .. }) => sort.range().holds(self.range(term)),
            (Sort::Pointer(_), Sort::Pointer(_)) => true,
            _ => false,
        }
    }

    pub fn query(&mut self, query: Query, operands: &[Term], sort: Sort) -> Term {
        let handle = operands.first().and_then(|&first| self.handle(first));
        let is_self = handle == Some(crate::mpi::handles().comm_self);
        let numbers: Option<Vec<i128>> = operands.iter().map(|&operand| self.constant(operand)).collect();
        let value = match (query, numbers.as_deref()) {
            (Query::Rank, _) if is_self => Some(0),
            (Query::Size, _) if is_self => Some(1),
            (Query::TypeSize, _) => handle.and_then(crate::mpi::predefined_datatype).map(|ty| ty.size.into()),
            (Query::Power, Some(&[base, exponent])) => u32::try_from(exponent).ok().map(|it| base.wrapping_pow(it)),
            _ => None,
        };
        match value {
            Some(value) => self.int(value, sort),
            None => self.intern(TermNode::Query(query, operands.into()), sort),
        }
    }

    /// The range of `left - right`, as whole numbers.
    pub fn difference(&self, left: Term, right: Term) -> Interval {
        let apart = self.range(left).minus(self.range(right));
        if !self.sort(left).is_signed() || self.sort(left) != self.sort(right) {
            return if left == right { Interval::point(0) } else { apart };
        }
        apart.intersection(self.range_of_linear(self.linear(left) - self.linear(right)))
    }

    /// Whether `small < large` by what they are: a rank and its communicator's size, or a remainder and its modulus.
    fn is_bounded_by(&self, small: Term, large: Term) -> bool {
        match (self.node(small), self.node(large)) {
            (TermNode::Query(Query::Rank, first), TermNode::Query(Query::Size, second)) => first == second,
            (&TermNode::Binary(BinaryOp::Remainder, _, modulus), _) => modulus == large && self.range(large).low > 0,
            _ => false,
        }
    }

    fn range_of_linear(&self, mut sum: Linear<Term>) -> Interval {
        // A term less its bound is negative. The term then stands for that difference.
        let (parts, mut gaps) = (&mut sum.coefficients, Vec::new());
        for index in 0..parts.len() {
            let (small, factor) = parts[index];
            let is_partner = |part: &(Term, i128)| {
                part.1 == -factor
                    && self.is_bounded_by(small, part.0)
                    && gaps.iter().all(|&(paired, _)| paired != part.0)
            };
            if let Some(partner) = parts.iter().position(is_partner) {
                gaps.push((small, Interval::new(self.range(small).low - self.range(parts[partner].0).high, -1)));
                parts[partner].1 = 0;
            }
        }
        sum.interval(|atom| gaps.iter().find(|gap| gap.0 == atom).map_or_else(|| self.range(atom), |gap| gap.1))
    }

    pub(super) fn derive_range(&self, node: &TermNode, sort: Sort) -> Interval {
        let whole = sort.range();
        let exact = match *node {
            TermNode::Int(value) | TermNode::Enumerator(_, value) => Interval::point(value),
            _ if !sort.is_int() => whole,
            TermNode::Constant(..) if self.store.is_for_any_mpi => whole,
            TermNode::Constant(ref name, _) if matches!(&**name, "MPI_PROC_NULL" | "MPI_ANY_SOURCE") => {
                Interval::new(-2, -1)
            }
            TermNode::Query(Query::Rank, _) => Interval::new(0, LARGEST_SIZE - 1),
            TermNode::Query(Query::Size | Query::Dimension, _) => Interval::new(1, LARGEST_SIZE),
            TermNode::Query(Query::TypeSize, _) => Interval::new(0, whole.high),
            TermNode::Sum(constant, ref parts) => {
                self.range_of_linear(Linear { constant, coefficients: parts.to_vec() })
            }
            TermNode::Unary(UnaryOp::Not, _) => Interval::new(0, 1),
            TermNode::Binary(op, left, right) => binary_range(op, self.range(left), self.range(right)).unwrap_or(whole),
            TermNode::Convert(operand) if self.loses_nothing(operand, sort) => self.range(operand),
            TermNode::Alias(_, value) => self.range(value),
            TermNode::Select(_, then, otherwise) => self.range(then).hull(self.range(otherwise)),
            _ => whole,
        };
        let clipped = exact.intersection(whole);
        if whole.holds(exact) || (sort.is_signed() && clipped.low <= clipped.high) { clipped } else { whole }
    }

    /// An index or a count in a sort of at least `int`, without conversions that keep its value.
    pub fn index(&mut self, mut term: Term) -> Term {
        while let TermNode::Convert(inner) = *self.node(term) {
            let is_offset = self.sort(inner).is_int() && self.sort(inner).bits() == 64 && self.sort(term) == LONG;
            if !is_offset && !self.loses_nothing(inner, self.sort(term)) {
                break;
            }
            term = inner;
        }
        let fits = self.constant(term).is_some();
        if self.sort(term).bits() < 32 || (fits && self.loses_nothing(term, INT)) {
            self.convert(term, INT)
        } else {
            term
        }
    }

    /// Two indices in one sort.
    pub fn balance(&mut self, left: Term, right: Term) -> (Term, Term) {
        let (left, right) = (self.index(left), self.index(right));
        if self.sort(left) == self.sort(right) {
            return (left, right);
        }
        (self.convert(left, LONG), self.convert(right, LONG))
    }
}

fn binary_range(op: BinaryOp, left: Interval, right: Interval) -> Option<Interval> {
    use BinaryOp::*;
    let (Interval { low, high }, natural) = (left, left.low >= 0 && right.low >= 0);
    let (low, high) = match op {
        _ if op.is_comparison() || matches!(op, And | Or) => (0, 1),
        Multiply if natural => (low.saturating_mul(right.low), high.saturating_mul(right.high)),
        Divide if right.low > 0 => ((low / right.low).min(low / right.high), (high / right.low).max(high / right.high)),
        Remainder => {
            let most = (right.low.abs().max(right.high.abs()) - 1).max(0);
            (low.clamp(-most, 0), high.clamp(0, most))
        }
        ShiftRight | BitAnd if low >= 0 => (0, high),
        BitAnd if right.low >= 0 => (0, right.high),
        BitOr | BitXor if natural => (0, (high.max(right.high) as u128 + 1).next_power_of_two() as i128 - 1),
        _ => return None,
    };
    Some(Interval::new(low, high))
}
