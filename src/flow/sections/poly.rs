//! Polynomials with integer coefficients, in a canonical form.

use std::ops::{Add, Mul, Neg, Sub};
use std::rc::Rc;

/// A value that is not known, but is the same wherever the symbol stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Symbol(pub(super) u32);

/// Its factors, in ascending order.
pub(super) type Monomial = Vec<Symbol>;

/// Terms in ascending order of degree and then of factors, none of them zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Poly(Rc<[(Monomial, i128)]>);

impl From<i128> for Poly {
    fn from(value: i128) -> Poly {
        Poly::from_terms(vec![(Vec::new(), value)])
    }
}

impl From<Symbol> for Poly {
    fn from(symbol: Symbol) -> Poly {
        Poly(Rc::new([(vec![symbol], 1)]))
    }
}

impl Poly {
    fn from_terms(mut terms: Vec<(Monomial, i128)>) -> Poly {
        terms.sort_by(|(left, _), (right, _)| (left.len(), left).cmp(&(right.len(), right)));
        terms.dedup_by(|later, earlier| {
            if later.0 == earlier.0 {
                earlier.1 += later.1;
            }
            later.0 == earlier.0
        });
        terms.retain(|(_, coefficient)| *coefficient != 0);
        Poly(terms.into())
    }

    pub(super) fn terms(&self) -> &[(Monomial, i128)] {
        &self.0
    }

    pub fn as_constant(&self) -> Option<i128> {
        self.0.iter().all(|(monomial, _)| monomial.is_empty()).then(|| self.constant_term())
    }

    pub fn constant_term(&self) -> i128 {
        self.0.first().filter(|(monomial, _)| monomial.is_empty()).map_or(0, |term| term.1)
    }

    pub fn as_symbol(&self) -> Option<Symbol> {
        self.near_symbol().filter(|_| self.0.len() == 1)
    }

    /// The symbol that it differs from by a constant.
    pub fn near_symbol(&self) -> Option<Symbol> {
        match &self.0[usize::from(self.constant_term() != 0)..] {
            [(monomial, 1)] if monomial.len() == 1 => Some(monomial[0]),
            _ => None,
        }
    }

    /// With repeats.
    pub fn symbols(&self) -> impl Iterator<Item = Symbol> + '_ {
        self.0.iter().flat_map(|(monomial, _)| monomial.iter().copied())
    }

    pub fn degree(&self) -> usize {
        self.0.last().map_or(0, |(monomial, _)| monomial.len())
    }

    /// Whether it is small enough to be multiplied by another such, with no overflow and little work.
    pub fn is_modest(&self) -> bool {
        self.0.len() <= 32 && self.degree() <= 5 && self.0.iter().all(|(_, coefficient)| coefficient.abs() < 1 << 48)
    }

    pub fn plus(&self, constant: i128) -> Poly {
        self + &Poly::from(constant)
    }

    /// `(factor, rest)` with `self = factor * symbol + rest`, and no `symbol` in `rest`.
    pub fn split(&self, symbol: Symbol) -> (Poly, Poly) {
        let (mut factor, mut rest) = (Vec::new(), Vec::new());
        for (monomial, coefficient) in self.0.iter() {
            match without(monomial, &[symbol]) {
                Some(others) => factor.push((others, *coefficient)),
                None => rest.push((monomial.clone(), *coefficient)),
            }
        }
        (Poly::from_terms(factor), Poly::from_terms(rest))
    }

    /// `None` if `value` gives none for a symbol, or if the result grows too large.
    pub fn substitute(&self, mut value: impl FnMut(Symbol) -> Option<Poly>) -> Option<Poly> {
        self.0.iter().try_fold(Poly::default(), |sum, (monomial, coefficient)| {
            let product = monomial.iter().try_fold(Poly::from(*coefficient), |product, &symbol| {
                let factor = value(symbol).filter(|factor| factor.is_modest() && product.is_modest())?;
                Some(&product * &factor)
            });
            Some(&sum + &product?).filter(Poly::is_modest)
        })
    }

    pub fn replace(&self, symbol: Symbol, value: &Poly) -> Option<Poly> {
        self.substitute(|other| Some(if other == symbol { value.clone() } else { other.into() }))
    }

    /// `(quotient, rest)` with `self = divisor * quotient + rest`, taking out each term that the divisor's last divides.
    pub fn divide(&self, divisor: &Poly) -> (Poly, Poly) {
        let (mut quotient, mut rest) = (Poly::default(), self.clone());
        let Some((leading, scale)) = divisor.0.last() else { return (quotient, rest) };
        let share = |(monomial, coefficient): &(Monomial, i128)| {
            let times =
                if monomial.is_empty() || coefficient % scale == 0 { coefficient.div_euclid(*scale) } else { 0 };
            Some(Poly::from_terms(vec![(without(monomial, leading).filter(|_| times != 0)?, times)]))
        };
        while let Some(part) = rest.0.iter().rev().find_map(share).filter(|_| rest.is_modest() && quotient.is_modest())
        {
            rest = &rest - &(&part * divisor);
            quotient = &quotient + &part;
        }
        (quotient, rest)
    }

    /// The greatest common divisor of the coefficients, the constant term aside.
    pub fn content(&self) -> i128 {
        fn gcd(left: i128, right: i128) -> i128 {
            if right == 0 { left.abs() } else { gcd(right, left % right) }
        }
        self.0.iter().filter(|(monomial, _)| !monomial.is_empty()).map(|term| term.1).fold(0, gcd).max(1)
    }

    /// The smallest polynomial that is negative exactly when this one is.
    pub fn reduced(&self) -> Poly {
        let content = self.content();
        Poly::from_terms(
            self.0.iter().map(|(monomial, coefficient)| (monomial.clone(), coefficient.div_euclid(content))).collect(),
        )
    }

    /// Itself or its negation, whichever ends in a positive term.
    pub fn without_sign(&self) -> Poly {
        if self.0.last().is_some_and(|term| term.1 < 0) { -self } else { self.clone() }
    }
}

fn without(monomial: &[Symbol], factors: &[Symbol]) -> Option<Monomial> {
    let mut rest = monomial.to_vec();
    for factor in factors {
        rest.remove(rest.iter().position(|symbol| symbol == factor)?);
    }
    Some(rest)
}

impl Add for &Poly {
    type Output = Poly;

    fn add(self, other: &Poly) -> Poly {
        Poly::from_terms([&self.0[..], &other.0[..]].concat())
    }
}

impl Neg for &Poly {
    type Output = Poly;

    fn neg(self) -> Poly {
        Poly(self.0.iter().map(|(monomial, coefficient)| (monomial.clone(), -coefficient)).collect())
    }
}

impl Sub for &Poly {
    type Output = Poly;

    fn sub(self, other: &Poly) -> Poly {
        self + &-other
    }
}

impl Mul for &Poly {
    type Output = Poly;

    fn mul(self, other: &Poly) -> Poly {
        let mut terms = Vec::with_capacity(self.0.len() * other.0.len());
        for (left, scale) in self.0.iter() {
            for (right, coefficient) in other.0.iter() {
                let mut monomial = [&left[..], &right[..]].concat();
                monomial.sort_unstable();
                terms.push((monomial, scale * coefficient));
            }
        }
        Poly::from_terms(terms)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flat_subscript_divides_into_row_and_column() {
        let [i, j, n] = [0, 1, 2].map(|number| Poly::from(Symbol(number)));
        let width = n.plus(2);
        let (row, column) = (&(&i.plus(-1) * &width) + &j.plus(1)).divide(&width);
        assert_eq!((row, column), (i.plus(-1), j.plus(1)));
    }

    #[test]
    fn reducing_rounds_towards_the_stricter_side() {
        let n = Poly::from(Symbol(0));
        assert_eq!((&n * &Poly::from(8)).plus(-1).reduced(), n.plus(-1));
        assert_eq!((&n * &Poly::from(-8)).plus(15).reduced(), (-&n).plus(1));
    }
}
