//! Sums of integer variables, the intervals that they lie in, and conditions on them.

use std::ops::{Add, Mul, Neg, Sub};
use std::rc::Rc;

/// Stands for "no bound". It is above every C integer, and a product with a coefficient still fits 128 bits.
pub const UNBOUNDED: i128 = 1 << 72;
const GREATEST_COEFFICIENT: i128 = 1 << 44;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Symbol(pub usize);

/// The coefficients are sorted by symbol, and none is zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Affine {
    pub coefficients: Vec<(Symbol, i128)>,
    pub constant: i128,
}

/// Both ends are included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    pub low: i128,
    pub high: i128,
}

impl Interval {
    pub const ALL: Interval = Interval { low: -UNBOUNDED, high: UNBOUNDED };

    pub fn is_bounded(self) -> bool {
        -UNBOUNDED < self.low && self.high < UNBOUNDED
    }

    pub fn length(self) -> i128 {
        self.high - self.low + 1
    }

    /// Rounds each end down.
    pub fn divided(self, divisor: i128) -> Interval {
        let divide = |end: i128| if end.abs() >= UNBOUNDED { end } else { end.div_euclid(divisor) };
        Interval { low: divide(self.low), high: divide(self.high) }
    }
}

pub fn gcd(left: i128, right: i128) -> i128 {
    if right == 0 { left.abs() } else { gcd(right, left % right) }
}

/// Stops at [`UNBOUNDED`].
pub fn lcm(left: i128, right: i128) -> i128 {
    (left / gcd(left, right)).saturating_mul(right).min(UNBOUNDED)
}

impl From<i128> for Affine {
    fn from(constant: i128) -> Affine {
        Affine { coefficients: Vec::new(), constant }
    }
}

impl From<Symbol> for Affine {
    fn from(symbol: Symbol) -> Affine {
        Affine { coefficients: vec![(symbol, 1)], constant: 0 }
    }
}

impl Affine {
    pub fn as_constant(&self) -> Option<i128> {
        self.coefficients.is_empty().then_some(self.constant)
    }

    pub fn symbols(&self) -> impl Iterator<Item = Symbol> + '_ {
        self.coefficients.iter().map(|&(symbol, _)| symbol)
    }

    pub fn coefficient(&self, symbol: Symbol) -> i128 {
        self.coefficients.iter().find(|entry| entry.0 == symbol).map_or(0, |entry| entry.1)
    }

    /// Whether one more multiplication or substitution cannot overflow.
    pub fn is_moderate(&self) -> bool {
        self.constant.abs() < UNBOUNDED && self.coefficients.iter().all(|entry| entry.1.abs() < GREATEST_COEFFICIENT)
    }

    pub fn substituted(&self, symbol: Symbol, value: &Affine) -> Affine {
        let mut rest = self.clone();
        match rest.coefficients.iter().position(|entry| entry.0 == symbol) {
            Some(index) => {
                let (_, coefficient) = rest.coefficients.remove(index);
                rest + value.clone() * coefficient
            }
            None => rest,
        }
    }

    /// Adds `offset` to the number of each symbol from `first` on.
    pub fn renamed(&self, first: Symbol, offset: usize) -> Affine {
        let rename =
            |&(symbol, factor): &(Symbol, i128)| (Symbol(symbol.0 + offset * usize::from(symbol >= first)), factor);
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

    pub fn interval(&self, of: impl Fn(Symbol) -> Interval) -> Interval {
        let end = |sign: i128| {
            let mut total = self.constant;
            for &(symbol, coefficient) in &self.coefficients {
                let end = if coefficient * sign > 0 { of(symbol).high } else { of(symbol).low };
                if end.abs() >= UNBOUNDED {
                    return sign * UNBOUNDED;
                }
                total = total.saturating_add(coefficient.saturating_mul(end));
            }
            total.clamp(-UNBOUNDED, UNBOUNDED)
        };
        Interval { low: end(-1), high: end(1) }
    }
}

impl Add for Affine {
    type Output = Affine;

    fn add(mut self, other: Affine) -> Affine {
        self.constant = self.constant.saturating_add(other.constant);
        for (symbol, coefficient) in other.coefficients {
            match self.coefficients.binary_search_by_key(&symbol, |entry| entry.0) {
                Ok(index) => self.coefficients[index].1 = self.coefficients[index].1.saturating_add(coefficient),
                Err(index) => self.coefficients.insert(index, (symbol, coefficient)),
            }
        }
        self.coefficients.retain(|entry| entry.1 != 0);
        self
    }
}

impl Add<i128> for Affine {
    type Output = Affine;

    fn add(self, constant: i128) -> Affine {
        self + Affine::from(constant)
    }
}

/// Saturates, far enough from the type's ends for negation, so that [`Affine::is_moderate`] notices.
impl Mul<i128> for Affine {
    type Output = Affine;

    fn mul(mut self, factor: i128) -> Affine {
        let scale = |number: &mut i128| *number = number.saturating_mul(factor).clamp(-(1 << 120), 1 << 120);
        scale(&mut self.constant);
        self.coefficients.iter_mut().for_each(|entry| scale(&mut entry.1));
        self.coefficients.retain(|entry| entry.1 != 0);
        self
    }
}

impl Neg for Affine {
    type Output = Affine;

    fn neg(self) -> Affine {
        self * -1
    }
}

impl Sub for Affine {
    type Output = Affine;

    fn sub(self, other: Affine) -> Affine {
        self + -other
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
pub type Cases = Vec<Vec<Affine>>;

const MOST_CASES: usize = 1024;

/// The cases in which one of `left` and one of `right` hold. `None` if they are too many.
pub fn conjoin(left: &Cases, right: &Cases) -> Option<Cases> {
    let mut cases = Cases::new();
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
    pub fn cases(&self, truth: bool) -> Option<Cases> {
        match self {
            Condition::Constant(holds) => Some(vec![Vec::new(); usize::from(*holds == truth)]),
            Condition::NotNegative(value) => Some(vec![vec![if truth { value.clone() } else { -value.clone() + -1 }]]),
            Condition::Not(inner) => inner.cases(!truth),
            Condition::Both(parts) => {
                let mut cases = if truth { Cases::new() } else { parts[0].cases(false)? };
                cases.extend(conjoin(&parts[0].cases(true)?, &parts[1].cases(truth)?)?);
                Some(cases)
            }
        }
    }
}
