//! Conditions on sums of integer variables, and the linear constraints that they come to.

use std::rc::Rc;

use crate::algebra::Linear;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct AffineSymbol(pub usize);

pub type Affine = Linear<AffineSymbol>;

impl From<AffineSymbol> for Affine {
    fn from(symbol: AffineSymbol) -> Affine {
        Linear::symbol(symbol)
    }
}

impl Affine {
    /// Adds `offset` to the number of each symbol from `first` on.
    pub fn renamed(&self, first: AffineSymbol, offset: usize) -> Affine {
        let rename = |&(symbol, factor): &(AffineSymbol, i128)| {
            (AffineSymbol(symbol.0 + offset * usize::from(symbol >= first)), factor)
        };
        Affine { coefficients: self.coefficients.iter().map(rename).collect(), constant: self.constant }
    }

    /// The two constraints that hold if this is zero. A constraint is an `Affine` that must not be negative.
    pub fn zero(self) -> [Affine; 2] {
        [self.clone(), -self]
    }

    /// The two constraints that hold if this is from 0 to `length - 1`.
    pub fn below(self, length: i128) -> [Affine; 2] {
        [self.clone(), -self + (length - 1)]
    }

    /// Whether the two differ from each other's negation by a constant.
    pub fn is_opposite(&self, other: &Affine) -> bool {
        self.coefficients.iter().map(|&(symbol, factor)| (symbol, -factor)).eq(other.coefficients.iter().copied())
    }

    /// Whether one of the two is plainly negative, whatever the symbols are.
    pub fn contradicts(&self, other: &Affine) -> bool {
        self.constant + other.constant < 0 && self.is_opposite(other)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Condition {
    Constant(bool),
    NotNegative(Affine),
    Not(Rc<Condition>),
    Both(Rc<[Condition; 2]>),
}

/// Lists of constraints, of which no two hold together.
pub type DisjointCases = Vec<Vec<Affine>>;

const MOST_CASES: usize = 1024;

/// The cases in which one of `left` and one of `right` hold. `None` if they are too many.
pub fn conjoin(left: &DisjointCases, right: &DisjointCases) -> Option<DisjointCases> {
    let mut cases = DisjointCases::new();
    for (first, second) in left.iter().flat_map(|first| right.iter().map(move |second| (first, second))) {
        if !first.iter().any(|one| second.iter().any(|other| one.contradicts(other))) {
            cases.push([first.as_slice(), second].concat());
            (cases.len() <= MOST_CASES).then_some(())?;
        }
    }
    Some(cases)
}

impl Condition {
    pub fn and(self, other: Condition) -> Condition {
        match (self, other) {
            (Condition::Constant(false), _) | (_, Condition::Constant(false)) => Condition::Constant(false),
            (Condition::Constant(true), rest) | (rest, Condition::Constant(true)) => rest,
            (left, right) => Condition::Both(Rc::new([left, right])),
        }
    }

    pub fn or(self, other: Condition) -> Condition {
        if self == other.negated() { Condition::Constant(true) } else { self.negated().and(other.negated()).negated() }
    }

    pub fn all(conditions: &[Condition]) -> Condition {
        conditions.iter().cloned().fold(Condition::Constant(true), Condition::and)
    }

    pub fn negated(&self) -> Condition {
        match self {
            Condition::Constant(holds) => Condition::Constant(!holds),
            Condition::NotNegative(value) => Condition::NotNegative(-value.clone() + -1),
            Condition::Not(inner) => Condition::clone(inner),
            Condition::Both(_) => Condition::Not(Rc::new(self.clone())),
        }
    }

    /// The sums that it compares with zero.
    pub fn atoms(&self) -> Vec<&Affine> {
        match self {
            Condition::Constant(_) => Vec::new(),
            Condition::NotNegative(value) => vec![value],
            Condition::Not(inner) => inner.atoms(),
            Condition::Both(parts) => parts.iter().flat_map(Condition::atoms).collect(),
        }
    }

    /// The cases in which the condition is `truth`. `None` if they are too many.
    pub fn cases(&self, truth: bool) -> Option<DisjointCases> {
        match self {
            Condition::Constant(holds) => Some(vec![Vec::new(); usize::from(*holds == truth)]),
            Condition::NotNegative(value) => Some(vec![vec![if truth { value.clone() } else { -value.clone() + -1 }]]),
            Condition::Not(inner) => inner.cases(!truth),
            Condition::Both(parts) => {
                let mut cases = if truth { DisjointCases::new() } else { parts[0].cases(false)? };
                cases.extend(conjoin(&parts[0].cases(true)?, &parts[1].cases(truth)?)?);
                Some(cases)
            }
        }
    }
}
