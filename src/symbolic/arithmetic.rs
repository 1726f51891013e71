//! The simplifier's arithmetic: sums in a normal form, folding by C's rules, and the range of each term.
//!
//! Products of two variables are not multiplied out, so a term stays close to what the program wrote.

use super::term::{INT, Interval, LONG, Node, Query, Sort, Term, Terms};
use crate::ir::{BinaryOp, UnaryOp};

const LARGEST_SIZE: i128 = i32::MAX as i128;

/// A constant, and terms with their coefficients.
pub type Linear = (i128, Vec<(Term, i128)>);

impl Terms<'_> {
    pub fn linear(&self, term: Term) -> Linear {
        match self.node(term) {
            Node::Sum(constant, parts) => (*constant, parts.to_vec()),
            _ => self.constant(term).map_or_else(|| (0, vec![(term, 1)]), |value| (value, Vec::new())),
        }
    }

    /// Flattens and collects, without wrapping.
    pub fn combine(&self, mut constant: i128, parts: impl IntoIterator<Item = (Term, i128)>) -> Linear {
        let mut flat = Vec::new();
        for (term, factor) in parts {
            let (inner_constant, inner) = self.linear(term);
            constant = constant.wrapping_add(inner_constant.wrapping_mul(factor));
            flat.extend(inner.into_iter().map(|(atom, coefficient)| (atom, coefficient.wrapping_mul(factor))));
        }
        flat.sort_by_key(|part| part.0);
        flat.dedup_by(|later, kept| {
            let same = later.0 == kept.0;
            if same {
                kept.1 = kept.1.wrapping_add(later.1);
            }
            same
        });
        flat.retain(|part| part.1 != 0);
        (constant, flat)
    }

    pub fn sum(&mut self, constant: i128, parts: impl IntoIterator<Item = (Term, i128)>, sort: Sort) -> Term {
        let (constant, mut parts) = self.combine(constant, parts);
        // A signed sum is exact, so its numbers may exceed the type. An unsigned one keeps the nearest to zero.
        let nearest = if sort.is_signed() { LONG } else { Sort::Int { bytes: (sort.bits() / 8) as u8, signed: true } };
        parts.iter_mut().for_each(|part| part.1 = nearest.wrap(part.1));
        parts.retain(|part| part.1 != 0);
        match (nearest.wrap(constant), &parts[..]) {
            (constant, []) => self.int(constant, sort),
            (0, &[(atom, 1)]) => atom,
            (constant, _) => self.intern(Node::Sum(constant, parts.into()), sort),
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
            (UnaryOp::Negate, &Node::Float(bits)) => self.float(-f64::from_bits(bits), sort),
            (UnaryOp::Complement, &Node::Int(value)) => self.int(!value, sort),
            _ => self.intern(Node::Unary(op, operand), sort),
        }
    }

    pub fn binary(&mut self, op: BinaryOp, left: Term, right: Term) -> Term {
        let sort = self.sort(left);
        let simpler = match op {
            BinaryOp::And => return self.and(left, right),
            BinaryOp::Or => return self.or(left, right),
            _ if op.is_comparison() => return self.compare(op, left, right),
            _ if sort.is_int() => self.integer_binary(op, left, right, sort),
            _ => self.float_binary(op, left, right, sort),
        };
        simpler.unwrap_or_else(|| self.intern(Node::Binary(op, left, right), sort))
    }

    fn float_binary(&mut self, op: BinaryOp, left: Term, right: Term, sort: Sort) -> Option<Term> {
        let (&Node::Float(left), &Node::Float(right)) = (self.node(left), self.node(right)) else { return None };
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
        self.range(value).0 >= 0 && self.difference(value, modulus).1 < 0
    }

    fn exact_quotient(&mut self, dividend: Term, divisor: i128) -> Option<Term> {
        let (constant, parts) = self.linear(dividend);
        let divides = constant % divisor == 0 && parts.iter().all(|part| part.1 % divisor == 0);
        let parts = parts.into_iter().map(|(atom, coefficient)| (atom, coefficient / divisor));
        divides.then(|| self.sum(constant / divisor, parts, self.sort(dividend)))
    }

    /// `(x + k * m) % m` is `x % m`, provided that neither dividend is negative: C's remainder takes their sign.
    fn without_multiples(&mut self, dividend: Term, modulus: Term) -> Option<Term> {
        let (constant, mut parts) = self.linear(dividend);
        let (_, count) = parts.remove(parts.iter().position(|part| part.0 == modulus)?);
        let rest_is_natural = self.range_of_linear(constant, &parts).0 >= 0;
        (count > 0 && self.range(modulus).0 > 0 && rest_is_natural).then(|| {
            let rest = self.sum(constant, parts, self.sort(dividend));
            self.binary(BinaryOp::Remainder, rest, modulus)
        })
    }

    pub fn convert(&mut self, operand: Term, sort: Sort) -> Term {
        let from = self.sort(operand);
        let is_word = |sort| matches!(sort, Sort::Int { .. } | Sort::Pointer(_));
        match (self.node(operand).clone(), sort) {
            _ if from == sort => operand,
            (node @ Node::Enumerator(..), LONG | INT) => self.intern(node, sort),
            (Node::Int(value) | Node::Enumerator(_, value), _) if is_word(sort) => self.int(value, sort),
            (Node::Int(value) | Node::Enumerator(_, value), Sort::Float { bytes: 4 }) => {
                self.float(f64::from(value as f32), sort)
            }
            (Node::Int(value) | Node::Enumerator(_, value), Sort::Float { .. }) => self.float(value as f64, sort),
            (Node::Float(bits), Sort::Float { .. }) => self.float(f64::from_bits(bits), sort),
            (Node::Float(bits), Sort::Int { .. }) => self.int(f64::from_bits(bits) as i128, sort),
            (node @ (Node::Constant(..) | Node::Function(_)), Sort::Pointer(_)) | (node @ Node::Undefined, _) => {
                self.intern(node, sort)
            }
            (Node::Convert(inner), _) if self.loses_nothing(inner, from) && is_word(sort) => self.convert(inner, sort),
            (Node::Address(place), Sort::Pointer(target)) if self.is_same_type(self.place_type(place), target) => {
                operand
            }
            (Node::Select(condition, then, otherwise), _) if self.is_literal(then) && self.is_literal(otherwise) => {
                let (then, otherwise) = (self.convert(then, sort), self.convert(otherwise, sort));
                self.select(condition, then, otherwise)
            }
            _ => self.intern(Node::Convert(operand), sort),
        }
    }

    pub fn is_literal(&self, term: Term) -> bool {
        matches!(self.node(term), Node::Int(_) | Node::Enumerator(..) | Node::Constant(..) | Node::Function(_))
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
            None => self.intern(Node::Query(query, operands.into()), sort),
        }
    }

    /// The range of `left - right`, as whole numbers.
    pub fn difference(&self, left: Term, right: Term) -> Interval {
        let (a, b) = (self.range(left), self.range(right));
        let apart = Interval(a.0 - b.1, a.1 - b.0);
        if !self.sort(left).is_signed() || self.sort(left) != self.sort(right) {
            return if left == right { Interval(0, 0) } else { apart };
        }
        let (constant, parts) = self.combine(0, [(left, 1), (right, -1)]);
        let together = self.range_of_linear(constant, &parts);
        Interval(apart.0.max(together.0), apart.1.min(together.1))
    }

    /// Whether `small < large` by what they are: a rank and its communicator's size, or a remainder and its modulus.
    fn is_bounded_by(&self, small: Term, large: Term) -> bool {
        match (self.node(small), self.node(large)) {
            (Node::Query(Query::Rank, first), Node::Query(Query::Size, second)) => first == second,
            (&Node::Binary(BinaryOp::Remainder, _, modulus), _) => modulus == large && self.range(large).0 > 0,
            _ => false,
        }
    }

    fn range_of_linear(&self, constant: i128, parts: &[(Term, i128)]) -> Interval {
        let mut total = Interval(constant, constant);
        let mut add = |range: Interval, factor: i128| {
            let (a, b) = (range.0.saturating_mul(factor), range.1.saturating_mul(factor));
            total = Interval(total.0.saturating_add(a.min(b)), total.1.saturating_add(a.max(b)));
        };
        let mut parts = parts.to_vec();
        for index in 0..parts.len() {
            let (small, factor) = parts[index];
            let is_partner = |part: &(Term, i128)| part.1 == -factor && self.is_bounded_by(small, part.0);
            if let Some(partner) = parts.iter().position(is_partner) {
                add(Interval(self.range(small).0 - self.range(parts[partner].0).1, -1), factor);
                (parts[index].1, parts[partner].1) = (0, 0);
            }
        }
        parts.iter().for_each(|&(atom, factor)| add(self.range(atom), factor));
        total
    }

    pub(super) fn derive_range(&self, node: &Node, sort: Sort) -> Interval {
        let whole = sort.range();
        let exact = match *node {
            Node::Int(value) | Node::Enumerator(_, value) => Interval(value, value),
            _ if !sort.is_int() => whole,
            Node::Constant(ref name, _) if matches!(&**name, "MPI_PROC_NULL" | "MPI_ANY_SOURCE") => Interval(-2, -1),
            Node::Query(Query::Rank, _) => Interval(0, LARGEST_SIZE - 1),
            Node::Query(Query::Size | Query::Dimension, _) => Interval(1, LARGEST_SIZE),
            Node::Query(Query::TypeSize, _) => Interval(0, whole.1),
            Node::Sum(constant, ref parts) => self.range_of_linear(constant, parts),
            Node::Unary(UnaryOp::Not, _) => Interval(0, 1),
            Node::Binary(op, left, right) => binary_range(op, self.range(left), self.range(right)).unwrap_or(whole),
            Node::Convert(operand) if self.loses_nothing(operand, sort) => self.range(operand),
            Node::Alias(_, value) => self.range(value),
            Node::Select(_, then, otherwise) => {
                let (a, b) = (self.range(then), self.range(otherwise));
                Interval(a.0.min(b.0), a.1.max(b.1))
            }
            _ => whole,
        };
        let clipped = Interval(exact.0.max(whole.0), exact.1.min(whole.1));
        if whole.holds(exact) || (sort.is_signed() && clipped.0 <= clipped.1) { clipped } else { whole }
    }

    /// An index or a count in a sort of at least `int`, without conversions that keep its value.
    pub fn index(&mut self, mut term: Term) -> Term {
        while let Node::Convert(inner) = *self.node(term) {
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
    let natural = left.0 >= 0 && right.0 >= 0;
    Some(match op {
        _ if op.is_comparison() || matches!(op, And | Or) => Interval(0, 1),
        Multiply if natural => Interval(left.0.saturating_mul(right.0), left.1.saturating_mul(right.1)),
        Divide if right.0 > 0 => {
            Interval((left.0 / right.0).min(left.0 / right.1), (left.1 / right.0).max(left.1 / right.1))
        }
        Remainder => {
            let most = (right.0.abs().max(right.1.abs()) - 1).max(0);
            Interval(left.0.clamp(-most, 0), left.1.clamp(0, most))
        }
        ShiftRight if left.0 >= 0 => Interval(0, left.1),
        BitAnd if left.0 >= 0 => Interval(0, left.1),
        BitAnd if right.0 >= 0 => Interval(0, right.1),
        BitOr | BitXor if natural => Interval(0, (left.1.max(right.1) as u128 + 1).next_power_of_two() as i128 - 1),
        _ => return None,
    })
}
