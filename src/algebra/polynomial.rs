//! Polynomials with integer coefficients: linear sums of products of symbols.

use std::cmp::Ordering;
use std::ops::{Add, Mul, Neg, Sub};
use std::rc::Rc;

use smallvec::SmallVec;

use super::{Linear, gcd};

type Factors<S> = SmallVec<[S; 4]>;

/// At least one factor, in ascending order. Products are ordered by their degree first.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Monomial<S>(Factors<S>);

impl<S: Ord> Ord for Monomial<S> {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.0.len(), &self.0).cmp(&(other.0.len(), &other.0))
    }
}

impl<S: Ord> PartialOrd for Monomial<S> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// Cheap to clone. Arithmetic is exact on operands that are [modest](Polynomial::is_modest).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Polynomial<S>(PolynomialForm<S>);

/// The first form that can hold the value. Most values have one of those that need no allocation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum PolynomialForm<S> {
    Constant(i64),
    /// A symbol plus a constant.
    Near(S, i64),
    General(Rc<Linear<Monomial<S>>>),
}

impl<S> Default for Polynomial<S> {
    fn default() -> Polynomial<S> {
        Polynomial::from(0)
    }
}

impl<S> From<i128> for Polynomial<S> {
    fn from(value: i128) -> Polynomial<S> {
        let general = |_| PolynomialForm::General(Rc::new(value.into()));
        Polynomial(i64::try_from(value).map_or_else(general, PolynomialForm::Constant))
    }
}

impl<S: Ord + Copy> Polynomial<S> {
    pub fn symbol(symbol: S) -> Polynomial<S> {
        Polynomial(PolynomialForm::Near(symbol, 0))
    }

    fn from_linear(linear: Linear<Monomial<S>>) -> Polynomial<S> {
        Polynomial(match (lone_symbol(&linear), i64::try_from(linear.constant)) {
            (None, Ok(constant)) if linear.coefficients.is_empty() => PolynomialForm::Constant(constant),
            (Some(symbol), Ok(constant)) => PolynomialForm::Near(symbol, constant),
            _ => PolynomialForm::General(Rc::new(linear)),
        })
    }

    fn from_terms(terms: impl IntoIterator<Item = (Factors<S>, i128)>) -> Polynomial<S> {
        let (mut constant, mut products) = (0, Vec::new());
        for (factors, coefficient) in terms {
            match factors.is_empty() {
                true => constant += coefficient,
                false => products.push((Monomial(factors), coefficient)),
            }
        }
        Polynomial::from_linear(Linear::new(constant, products))
    }

    fn linear(&self) -> Linear<Monomial<S>> {
        Linear { coefficients: Polynomial::products_of([self]), constant: self.constant_term() }
    }

    fn products_of<const N: usize>(parts: [&Polynomial<S>; N]) -> Vec<(Monomial<S>, i128)> {
        let mut all = Vec::with_capacity(parts.iter().map(|part| part.products().count()).sum());
        for part in parts {
            part.products().for_each(|(factors, times)| all.push((Monomial(Factors::from_slice(factors)), times)));
        }
        all
    }

    /// The terms other than the constant.
    fn products(&self) -> impl DoubleEndedIterator<Item = (&[S], i128)> {
        let (near, general) = match &self.0 {
            PolynomialForm::Constant(_) => (None, &[][..]),
            PolynomialForm::Near(symbol, _) => (Some((std::slice::from_ref(symbol), 1)), &[][..]),
            PolynomialForm::General(linear) => (None, &linear.coefficients[..]),
        };
        near.into_iter().chain(general.iter().map(|(product, times)| (&product.0[..], *times)))
    }

    /// Factors and a coefficient that is not zero, in ascending order of degree and then of factors.
    pub fn terms(&self) -> impl DoubleEndedIterator<Item = (&[S], i128)> {
        let constant = self.constant_term();
        (constant != 0).then_some((&[][..], constant)).into_iter().chain(self.products())
    }

    pub fn as_constant(&self) -> Option<i128> {
        match &self.0 {
            PolynomialForm::Constant(constant) => Some((*constant).into()),
            PolynomialForm::Near(..) => None,
            PolynomialForm::General(linear) => linear.as_constant(),
        }
    }

    pub fn constant_term(&self) -> i128 {
        match &self.0 {
            PolynomialForm::Constant(constant) | PolynomialForm::Near(_, constant) => (*constant).into(),
            PolynomialForm::General(linear) => linear.constant,
        }
    }

    pub fn as_symbol(&self) -> Option<S> {
        self.near_symbol().filter(|_| self.constant_term() == 0)
    }

    /// The symbol that it differs from by a constant.
    pub fn near_symbol(&self) -> Option<S> {
        match &self.0 {
            PolynomialForm::Constant(_) => None,
            PolynomialForm::Near(symbol, _) => Some(*symbol),
            PolynomialForm::General(linear) => lone_symbol(linear),
        }
    }

    /// Whether it is the symbol plus terms without it.
    pub fn is_offset_from(&self, symbol: S) -> bool {
        let mut with_it = self.products().filter(|term| term.0.contains(&symbol));
        matches!((with_it.next(), with_it.next()), (Some((&[_], 1)), None))
    }

    /// `self - other`, if that is a constant.
    pub fn distance_from(&self, other: &Polynomial<S>) -> Option<i128> {
        self.products().eq(other.products()).then(|| self.constant_term().saturating_sub(other.constant_term()))
    }

    /// With repeats.
    pub fn symbols(&self) -> impl Iterator<Item = S> + '_ {
        self.products().flat_map(|(factors, _)| factors.iter().copied())
    }

    pub fn degree(&self) -> usize {
        self.products().next_back().map_or(0, |(factors, _)| factors.len())
    }

    /// Whether it is small enough to be multiplied by another such, with no overflow and little work.
    pub fn is_modest(&self) -> bool {
        let is_small = |number: i128| number.abs() < 1 << 48;
        let PolynomialForm::General(linear) = &self.0 else { return is_small(self.constant_term()) };
        linear.coefficients.len() + usize::from(linear.constant != 0) <= 32
            && self.degree() <= 5
            && self.terms().all(|term| is_small(term.1))
    }

    pub fn plus(&self, constant: i128) -> Polynomial<S> {
        let sum = self.constant_term().saturating_add(constant);
        match (&self.0, i64::try_from(sum)) {
            _ if constant == 0 => self.clone(),
            (PolynomialForm::Constant(_), _) => sum.into(),
            (&PolynomialForm::Near(symbol, _), Ok(sum)) => Polynomial(PolynomialForm::Near(symbol, sum)),
            _ => Polynomial::from_linear(self.linear() + constant),
        }
    }

    fn times(&self, factor: i128) -> Polynomial<S> {
        if factor == 1 { self.clone() } else { Polynomial::from_linear(self.linear() * factor) }
    }

    /// `(factor, rest)` with `self = factor * symbol + rest`, and no `symbol` in `rest`.
    pub fn split(&self, symbol: S) -> (Polynomial<S>, Polynomial<S>) {
        let (mut factor, mut rest) = (Vec::new(), Vec::new());
        for (factors, coefficient) in self.terms() {
            match without(factors, &[symbol]) {
                Some(others) => factor.push((others, coefficient)),
                None => rest.push((Factors::from_slice(factors), coefficient)),
            }
        }
        (Polynomial::from_terms(factor), Polynomial::from_terms(rest))
    }

    /// `None` if `value` gives none for a symbol, or if the result grows too large.
    pub fn substitute(&self, mut value: impl FnMut(S) -> Option<Polynomial<S>>) -> Option<Polynomial<S>> {
        self.terms().try_fold(Polynomial::default(), |sum, (factors, coefficient)| {
            let product = factors.iter().try_fold(Polynomial::from(coefficient), |product, &symbol| {
                let factor = value(symbol).filter(|factor| factor.is_modest() && product.is_modest())?;
                Some(&product * &factor)
            });
            Some(&sum + &product?).filter(Polynomial::is_modest)
        })
    }

    pub fn replace(&self, symbol: S, value: &Polynomial<S>) -> Option<Polynomial<S>> {
        self.substitute(|other| Some(if other == symbol { value.clone() } else { Polynomial::symbol(other) }))
    }

    /// `(quotient, rest)` with `self = divisor * quotient + rest`, taking out each term that the divisor's last divides.
    pub fn divide(&self, divisor: &Polynomial<S>) -> (Polynomial<S>, Polynomial<S>) {
        let (mut quotient, mut rest) = (Polynomial::default(), self.clone());
        let Some((leading, scale)) = divisor.terms().next_back() else { return (quotient, rest) };
        let share = |(factors, coefficient): (&[S], i128)| {
            let times = if factors.is_empty() || coefficient % scale == 0 { coefficient.div_euclid(scale) } else { 0 };
            Some(Polynomial::from_terms([(without(factors, leading).filter(|_| times != 0)?, times)]))
        };
        while rest.is_modest() && quotient.is_modest() {
            let Some(part) = rest.terms().rev().find_map(share) else { break };
            rest = &rest - &(&part * divisor);
            quotient = &quotient + &part;
        }
        (quotient, rest)
    }

    /// The greatest common divisor of the coefficients, the constant term aside.
    pub fn content(&self) -> i128 {
        self.products().map(|term| term.1).fold(0, gcd).max(1)
    }

    /// The smallest polynomial that is negative exactly when this one is.
    pub fn reduced(&self) -> Polynomial<S> {
        match self.content() {
            1 => self.clone(),
            content => Polynomial::from_linear(self.linear().map_numbers(|number| number.div_euclid(content))),
        }
    }

    /// Itself or its negation, whichever ends in a positive term.
    pub fn without_sign(&self) -> Polynomial<S> {
        if self.terms().next_back().is_some_and(|term| term.1 < 0) { -self } else { self.clone() }
    }
}

fn lone_symbol<S: Copy>(linear: &Linear<Monomial<S>>) -> Option<S> {
    match &linear.coefficients[..] {
        [(Monomial(factors), 1)] if factors.len() == 1 => Some(factors[0]),
        _ => None,
    }
}

fn without<S: Ord + Copy>(product: &[S], factors: &[S]) -> Option<Factors<S>> {
    let mut rest = Factors::from_slice(product);
    for factor in factors {
        rest.remove(rest.iter().position(|symbol| symbol == factor)?);
    }
    Some(rest)
}

impl<S: Ord + Copy> Add for &Polynomial<S> {
    type Output = Polynomial<S>;

    fn add(self, other: &Polynomial<S>) -> Polynomial<S> {
        match (self.as_constant(), other.as_constant()) {
            (_, Some(constant)) => self.plus(constant),
            (Some(constant), _) => other.plus(constant),
            (None, None) => Polynomial::from_linear(Linear::new(
                self.constant_term().saturating_add(other.constant_term()),
                Polynomial::products_of([self, other]),
            )),
        }
    }
}

impl<S: Ord + Copy> Neg for &Polynomial<S> {
    type Output = Polynomial<S>;

    fn neg(self) -> Polynomial<S> {
        Polynomial::from_linear(-self.linear())
    }
}

impl<S: Ord + Copy> Sub for &Polynomial<S> {
    type Output = Polynomial<S>;

    fn sub(self, other: &Polynomial<S>) -> Polynomial<S> {
        self + &-other
    }
}

impl<S: Ord + Copy> Mul for &Polynomial<S> {
    type Output = Polynomial<S>;

    fn mul(self, other: &Polynomial<S>) -> Polynomial<S> {
        match (self.as_constant(), other.as_constant()) {
            (Some(factor), _) => return other.times(factor),
            (_, Some(factor)) => return self.times(factor),
            (None, None) => {}
        }
        Polynomial::from_terms(self.terms().flat_map(|(left, scale)| {
            other.terms().map(move |(right, coefficient)| {
                let mut factors = Factors::from_iter(left.iter().chain(right).copied());
                factors.sort_unstable();
                (factors, scale * coefficient)
            })
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flat_subscript_divides_into_row_and_column() {
        let [i, j, n] = ['i', 'j', 'n'].map(Polynomial::symbol);
        let width = n.plus(2);
        let (row, column) = (&(&i.plus(-1) * &width) + &j.plus(1)).divide(&width);
        assert_eq!((row, column), (i.plus(-1), j.plus(1)));
    }

    #[test]
    fn reducing_rounds_towards_the_stricter_side() {
        let n = Polynomial::symbol('n');
        assert_eq!((&n * &Polynomial::from(8)).plus(-1).reduced(), n.plus(-1));
        assert_eq!((&n * &Polynomial::from(-8)).plus(15).reduced(), (-&n).plus(1));
    }

    #[test]
    fn a_value_has_one_form_however_it_is_made() {
        let (n, huge) = (Polynomial::symbol('n'), 1 << 70);
        assert_eq!(n.plus(huge).plus(3 - huge), n.plus(3));
        assert_eq!(n.plus(huge).near_symbol(), Some('n'));
        assert_eq!(&(&n + &n) - &n.plus(-1), n.plus(1));
        assert_eq!(&n.plus(huge) - &n, Polynomial::from(huge));
        assert_eq!(Polynomial::<char>::from(huge).plus(-huge), Polynomial::default());
    }

    proptest::proptest! {
        #[test]
        fn arithmetic_agrees_with_that_on_numbers(numbers: [i8; 4]) {
            let [a, b, x, y] = numbers.map(i128::from);
            let [left, right] = [('x', a), ('y', b)].map(|(name, offset)| Polynomial::symbol(name).plus(offset));
            let whole = &(&(&left + &right) * &(&left - &right)) + &-&left;
            let value = whole.substitute(|name| Some(Polynomial::from(if name == 'x' { x } else { y })));
            assert_eq!(value, Some(Polynomial::from((x + a).pow(2) - (y + b).pow(2) - (x + a))));
        }
    }
}
