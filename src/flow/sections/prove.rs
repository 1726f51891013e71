//! Proves that polynomials are not negative, by replacing each symbol with a bound, youngest first.
//!
//! The prover is incomplete, and gives up after a fixed amount of work. Where it cannot prove a claim it can name
//! tests, over values that the program can write down, under which the claim holds.

use std::cell::Cell;
use std::collections::BTreeMap;

use super::symbols::{Fact, SymbolMeaning, Symbols, Time};
use super::{Poly, SectionSymbol};

/// Steps for one claim.
const EFFORT: u32 = 400;
/// Facts kept for one symbol.
const BOUNDS: usize = 8;
/// The sizes at which a test is tried, to tell one that guards a corner case from one that will never hold.
const TYPICAL_VALUES: [i128; 2] = [1000, 6];

/// Conditions to be tested at run time. None at all is a proof.
pub type Tests = Vec<Fact>;

#[derive(Clone)]
pub struct Prover<'a> {
    pub(super) symbols: &'a Symbols,
    pub(super) facts: Vec<Fact>,
    /// What is not negative, by its youngest symbol.
    bounds: BTreeMap<(Time, SectionSymbol), Vec<Poly>>,
    effort: Cell<u32>,
}

impl<'a> Prover<'a> {
    pub fn new(symbols: &'a Symbols, facts: impl IntoIterator<Item = Fact>) -> Prover<'a> {
        let mut prover = Prover { symbols, facts: Vec::new(), bounds: BTreeMap::new(), effort: Cell::new(0) };
        facts.into_iter().for_each(|fact| prover.assume(fact));
        prover
    }

    pub fn assume(&mut self, fact: Fact) {
        match &fact {
            _ if self.facts.contains(&fact) => return,
            Fact::NotNegative(poly) => self.add_bound(poly),
            Fact::Zero(poly) => [poly, &-poly].into_iter().for_each(|side| self.add_bound(side)),
            Fact::NotZero(_) => {}
        }
        self.facts.push(fact);
    }

    /// Also notes what follows for older symbols: a loop that runs has a range that is not empty.
    fn add_bound(&mut self, poly: &Poly) {
        let poly = poly.reduced();
        let Some(symbol) = self.youngest(&poly).filter(|_| poly.is_modest()) else { return };
        let known = self.bounds.entry(self.symbols.age(symbol)).or_default();
        if known.len() >= BOUNDS || known.contains(&poly) {
            return;
        }
        known.push(poly.clone());
        let (factor, rest) = poly.split(symbol);
        if let Some(sign @ (1 | -1)) = factor.as_constant() {
            self.limits(symbol, sign < 0).iter().for_each(|limit| self.add_bound(&(&(&factor * limit) + &rest)));
        }
    }

    pub fn is_contradicted(&self, facts: &[Fact]) -> bool {
        facts.iter().any(|fact| self.facts.iter().any(|known| known.contradicts(fact)))
    }

    /// Whether a fact cannot hold beside those that are known.
    pub fn refutes(&self, fact: &Fact) -> bool {
        let is_negative = |poly: &Poly| self.proves(&(-poly).plus(-1));
        self.is_contradicted(std::slice::from_ref(fact))
            || match fact {
                Fact::NotNegative(poly) => is_negative(poly),
                Fact::Zero(poly) => is_negative(poly) || is_negative(&-poly),
                Fact::NotZero(_) => false,
            }
    }

    fn youngest(&self, poly: &Poly) -> Option<SectionSymbol> {
        poly.symbols().max_by_key(|&symbol| self.symbols.age(symbol))
    }

    /// Lower or upper bounds, the latest assumption first.
    fn limits(&self, symbol: SectionSymbol, lower: bool) -> Vec<Poly> {
        let info = self.symbols.info(symbol);
        let assumed = self.bounds.get(&(info.born, symbol)).into_iter().flatten().rev().filter_map(|poly| {
            let (factor, rest) = poly.split(symbol);
            (factor.as_constant()? == if lower { 1 } else { -1 }).then(|| if lower { -&rest } else { rest })
        });
        assumed.chain(if lower { info.lower.clone() } else { info.upper.clone() }).collect()
    }

    fn spend(&self) -> bool {
        self.effort.set(self.effort.get().saturating_sub(1));
        self.effort.get() > 0
    }

    pub fn proves(&self, not_negative: &Poly) -> bool {
        self.effort.set(EFFORT);
        self.holds(not_negative)
    }

    fn holds(&self, poly: &Poly) -> bool {
        let poly = poly.reduced();
        let Some(symbol) = self.youngest(&poly) else { return poly.constant_term() >= 0 };
        if !self.spend() || !poly.is_modest() {
            return false;
        }
        let known = self.bounds.get(&self.symbols.age(symbol)).into_iter().flatten();
        let (factor, rest) = poly.split(symbol);
        let by_limit = |lower: bool| {
            let limits = self.limits(symbol, lower);
            !limits.is_empty()
                && self.holds(&if lower { factor.clone() } else { -&factor })
                && limits.iter().any(|limit| self.holds(&(&(&factor * limit) + &rest)))
        };
        known.into_iter().any(|fact| (&poly - fact).as_constant().is_some_and(|slack| slack >= 0))
            || by_limit(true)
            || by_limit(false)
            || self.in_each_case(&poly, symbol, |prover, poly| prover.holds(poly).then(Vec::new)).is_some()
    }

    fn in_each_case(
        &self,
        poly: &Poly,
        symbol: SectionSymbol,
        solve: impl Fn(&Prover, &Poly) -> Option<Tests>,
    ) -> Option<Tests> {
        let (cases, mut tests) = (self.symbols.info(symbol).cases.clone(), Vec::new());
        for case in cases.iter().filter(|case| !self.is_contradicted(&case.facts)) {
            let mut narrowed = self.clone();
            case.facts.iter().for_each(|fact| narrowed.assume(fact.clone()));
            let found = solve(&narrowed, &self.symbols.resolve(poly, &|symbol| case.value(symbol))?);
            self.effort.set(narrowed.effort.get());
            tests.extend(found?);
        }
        (!cases.is_empty()).then_some(tests)
    }

    /// Tests, likely to hold, under which the polynomial is not negative.
    pub fn requires(&self, not_negative: &Poly, is_testable: &dyn Fn(SectionSymbol) -> bool) -> Option<Tests> {
        self.effort.set(4 * EFFORT);
        self.tests_for(not_negative, is_testable)
    }

    fn tests_for(&self, poly: &Poly, is_testable: &dyn Fn(SectionSymbol) -> bool) -> Option<Tests> {
        let poly = poly.reduced();
        if self.holds(&poly) {
            return Some(Vec::new());
        }
        if !self.spend() || !poly.is_modest() {
            return None;
        }
        let hidden =
            poly.symbols().filter(|&symbol| !is_testable(symbol)).max_by_key(|&symbol| self.symbols.age(symbol));
        let Some(symbol) = hidden else {
            // A number of rows is a plainer test than the same number times their width.
            let by_factor = poly.symbols().filter(|_| poly.degree() > 1).find_map(|symbol| {
                let (factor, rest) = poly.split(symbol);
                (self.holds(&symbol.into()) && self.holds(&rest)).then(|| self.tests_for(&factor, is_testable))?
            });
            return by_factor.or_else(|| self.is_likely(&poly).then(|| vec![Fact::NotNegative(poly)]));
        };
        let (factor, rest) = poly.split(symbol);
        let by_limit = |lower: bool| {
            let limits = self.limits(symbol, lower);
            let sign = self.tests_for(&if lower { factor.clone() } else { -&factor }, is_testable)?;
            let choices = limits.iter().filter_map(|limit| self.tests_for(&(&(&factor * limit) + &rest), is_testable));
            Some([sign, choices.min_by_key(Vec::len)?].concat())
        };
        let by_cases = || self.in_each_case(&poly, symbol, |prover, poly| prover.tests_for(poly, is_testable));
        by_limit(true).or_else(|| by_limit(false)).or_else(by_cases)
    }

    /// Whether it holds when all free values are of one typical size, whichever case each joined value takes.
    fn is_likely(&self, poly: &Poly) -> bool {
        TYPICAL_VALUES.into_iter().any(|size| self.holds_at(poly, size, 4))
    }

    fn holds_at(&self, poly: &Poly, size: i128, depth: u32) -> bool {
        let typical = |poly: &Poly| {
            self.symbols.resolve(poly, &|symbol| self.typical(symbol, size).map(Poly::from))?.as_constant()
        };
        let joined =
            poly.symbols().map(|symbol| self.symbols.info(symbol)).find(|info| !info.cases.is_empty() && depth > 0);
        let Some(joined) = joined else { return typical(poly).is_some_and(|value| value >= 0) };
        let is_rare = |fact: &Fact| matches!(fact, Fact::Zero(value) if typical(value) != Some(0));
        joined.cases.iter().filter(|case| !case.facts.iter().any(is_rare)).all(|case| {
            self.symbols
                .resolve(poly, &|symbol| case.value(symbol))
                .is_some_and(|poly| self.holds_at(&poly, size, depth - 1))
        })
    }

    fn typical(&self, symbol: SectionSymbol, size: i128) -> Option<i128> {
        let info = self.symbols.info(symbol);
        let most = info.upper.as_ref().and_then(Poly::as_constant).unwrap_or(size);
        (!matches!(info.meaning, SymbolMeaning::Datatype(_))).then_some(size.min(most))
    }
}

impl super::symbols::SymbolCase {
    pub fn value(&self, symbol: SectionSymbol) -> Option<Poly> {
        self.values.iter().find(|(other, _)| *other == symbol).map(|(_, value)| value.clone())
    }
}

/// The tests without those that the others imply.
pub fn simplified(symbols: &Symbols, tests: &[Fact]) -> Tests {
    let mut kept: Tests = indexmap::IndexSet::<Fact>::from_iter(tests.iter().cloned()).into_iter().collect();
    for position in (0..kept.len()).rev() {
        let test = kept.remove(position);
        if !implies(symbols, &kept, &test) {
            kept.insert(position, test);
        }
    }
    kept
}

pub fn implies(symbols: &Symbols, tests: &[Fact], test: &Fact) -> bool {
    tests.contains(test)
        || matches!(test, Fact::NotNegative(poly) if Prover::new(symbols, tests.iter().cloned()).proves(poly))
}
