//! A constant plus multiples of symbols.

use std::ops::{Add, Mul, Neg, Sub};

use super::{Interval, UNBOUNDED};

const GREATEST_COEFFICIENT: i128 = 1 << 44;

/// The coefficients are sorted by symbol, and none is zero. Arithmetic saturates, so a caller that needs it exact keeps
/// its numbers small: see [`Linear::is_moderate`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Linear<S> {
    pub coefficients: Vec<(S, i128)>,
    pub constant: i128,
}

impl<S> Default for Linear<S> {
    fn default() -> Linear<S> {
        Linear::from(0)
    }
}

impl<S> From<i128> for Linear<S> {
    fn from(constant: i128) -> Linear<S> {
        Linear { coefficients: Vec::new(), constant }
    }
}

impl<S: Ord> Linear<S> {
    /// The symbols may come in any order, and repeat.
    pub fn new(constant: i128, mut coefficients: Vec<(S, i128)>) -> Linear<S> {
        coefficients.sort_by(|left, right| left.0.cmp(&right.0));
        coefficients.dedup_by(|later, kept| {
            let is_same = later.0 == kept.0;
            if is_same {
                kept.1 = kept.1.saturating_add(later.1);
            }
            is_same
        });
        coefficients.retain(|entry| entry.1 != 0);
        Linear { coefficients, constant }
    }

    pub fn symbol(symbol: S) -> Linear<S> {
        Linear { coefficients: vec![(symbol, 1)], constant: 0 }
    }

    pub fn as_constant(&self) -> Option<i128> {
        self.coefficients.is_empty().then_some(self.constant)
    }

    /// Changes the constant and each coefficient.
    pub fn map_numbers(mut self, change: impl Fn(i128) -> i128) -> Linear<S> {
        self.constant = change(self.constant);
        self.coefficients.iter_mut().for_each(|entry| entry.1 = change(entry.1));
        self.coefficients.retain(|entry| entry.1 != 0);
        self
    }

    /// Whether one more multiplication or substitution cannot overflow.
    pub fn is_moderate(&self) -> bool {
        self.constant.abs() < UNBOUNDED && self.coefficients.iter().all(|entry| entry.1.abs() < GREATEST_COEFFICIENT)
    }
}

impl<S: Ord + Copy> Linear<S> {
    pub fn symbols(&self) -> impl Iterator<Item = S> + '_ {
        self.coefficients.iter().map(|&(symbol, _)| symbol)
    }

    pub fn coefficient(&self, symbol: S) -> i128 {
        self.coefficients.iter().find(|entry| entry.0 == symbol).map_or(0, |entry| entry.1)
    }

    pub fn substituted(&self, symbol: S, value: &Linear<S>) -> Linear<S> {
        let mut rest = self.clone();
        match rest.coefficients.iter().position(|entry| entry.0 == symbol) {
            Some(index) => {
                let (_, coefficient) = rest.coefficients.remove(index);
                rest + value.clone() * coefficient
            }
            None => rest,
        }
    }

    pub fn interval(&self, of: impl Fn(S) -> Interval) -> Interval {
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
        Interval::new(end(-1), end(1))
    }
}

impl<S: Ord> Add for Linear<S> {
    type Output = Linear<S>;

    fn add(mut self, other: Linear<S>) -> Linear<S> {
        self.coefficients.extend(other.coefficients);
        Linear::new(self.constant.saturating_add(other.constant), self.coefficients)
    }
}

impl<S> Add<i128> for Linear<S> {
    type Output = Linear<S>;

    fn add(self, constant: i128) -> Linear<S> {
        Linear { constant: self.constant.saturating_add(constant), ..self }
    }
}

/// Saturates, far enough from the type's ends for negation, so that [`Linear::is_moderate`] notices.
impl<S: Ord> Mul<i128> for Linear<S> {
    type Output = Linear<S>;

    fn mul(self, factor: i128) -> Linear<S> {
        self.map_numbers(|number| number.saturating_mul(factor).clamp(-(1 << 120), 1 << 120))
    }
}

impl<S: Ord> Neg for Linear<S> {
    type Output = Linear<S>;

    fn neg(self) -> Linear<S> {
        self * -1
    }
}

impl<S: Ord> Sub for Linear<S> {
    type Output = Linear<S>;

    fn sub(self, other: Linear<S>) -> Linear<S> {
        self + -other
    }
}
