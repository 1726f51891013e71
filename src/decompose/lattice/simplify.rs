//! Rewrites a problem into smaller ones with the same counts, and bounds its symbols.

use super::{CountResult, CountingProblem, TooCostly};
use crate::algebra::{Interval, UNBOUNDED, gcd};
use crate::decompose::constraints::{Affine, AffineSymbol};

/// Eliminating a symbol pairs each of its lower bounds with each upper one.
const MOST_PAIRS: usize = 36;

impl CountingProblem {
    /// Returns whether there may be a point.
    pub(super) fn simplify(&mut self) -> CountResult<bool> {
        loop {
            if !self.sums().all(Affine::is_moderate) {
                return Err(TooCostly);
            }
            if !self.tighten() {
                return Ok(false);
            }
            if !self.solve_an_equation() && !self.eliminate_a_hidden_symbol() {
                return Ok(true);
            }
        }
    }

    /// Keeps the tightest constraint in each direction. Returns whether they can hold, as far as that shows.
    fn tighten(&mut self) -> bool {
        for constraint in &mut self.constraints {
            let divisor = constraint.coefficients.iter().fold(0, |divisor, entry| gcd(divisor, entry.1));
            if divisor > 1 {
                constraint.coefficients.iter_mut().for_each(|entry| entry.1 /= divisor);
                constraint.constant = constraint.constant.div_euclid(divisor);
            }
        }
        self.constraints.retain(|constraint| constraint.as_constant().is_none_or(|constant| constant < 0));
        self.constraints.sort_unstable();
        self.constraints.dedup_by(|looser, tighter| looser.coefficients == tighter.coefficients);
        let contradicts = |one: &Affine| self.constraints.iter().any(|other| one.contradicts(other));
        !self.constraints.iter().any(contradicts)
    }

    fn solve_an_equation(&mut self) -> bool {
        let is_equation = |one: &&Affine| {
            self.constraints.iter().any(|other| one.constant + other.constant == 0 && one.is_opposite(other))
        };
        let solution = self.constraints.iter().filter(is_equation).find_map(|equation| {
            // A visible symbol that is written in terms of hidden ones would no longer be counted.
            let has_hidden = equation.symbols().any(|symbol| self.hidden.contains(&symbol));
            let fits =
                |entry: &&(AffineSymbol, i128)| entry.1.abs() == 1 && self.hidden.contains(&entry.0) == has_hidden;
            let &(symbol, sign) = equation.coefficients.iter().rfind(fits)?;
            Some((symbol, equation.substituted(symbol, &0.into()) * -sign))
        });
        solution.map(|(symbol, value)| *self = self.substituted(symbol, &value)).is_some()
    }

    /// Fourier-Motzkin elimination, which is exact over the integers if one side's coefficients are all 1.
    fn eliminate_a_hidden_symbol(&mut self) -> bool {
        for &symbol in &self.hidden {
            let side = |sign: i128| self.constraints.iter().filter(move |one| one.coefficient(symbol) * sign > 0);
            let is_unit = |sign: i128| side(sign).all(|one| one.coefficient(symbol) == sign);
            let (lower, upper) = (side(1).count(), side(-1).count());
            let is_mapped = self.coordinates.iter().any(|coordinate| coordinate.position.coefficient(symbol) != 0);
            if lower + upper == 0 || is_mapped || lower * upper > MOST_PAIRS || !(is_unit(1) || is_unit(-1)) {
                continue;
            }
            let pair = |low: &Affine, high: &Affine| {
                low.clone() * -high.coefficient(symbol) + high.clone() * low.coefficient(symbol)
            };
            let pairs: Vec<Affine> = side(1).flat_map(|low| side(-1).map(move |high| pair(low, high))).collect();
            self.constraints.retain(|constraint| constraint.coefficient(symbol) == 0);
            self.constraints.extend(pairs);
            return true;
        }
        false
    }

    /// Parts that share no symbol. Constant coordinates are in none.
    pub(super) fn into_independent_groups(mut self) -> Vec<CountingProblem> {
        let mut groups = Vec::new();
        loop {
            let Some(first) = self.sums().flat_map(Affine::symbols).next() else { return groups };
            let mut members = vec![first];
            let touches =
                |sum: &Affine, members: &[AffineSymbol]| sum.symbols().any(|symbol| members.contains(&symbol));
            while let Some(next) = self
                .sums()
                .filter(|sum| touches(sum, &members))
                .flat_map(Affine::symbols)
                .find(|symbol| !members.contains(symbol))
            {
                members.push(next);
            }
            groups.push(CountingProblem {
                constraints: self.constraints.extract_if(.., |constraint| touches(constraint, &members)).collect(),
                coordinates: self.coordinates.extract_if(.., |one| touches(&one.position, &members)).collect(),
                hidden: self.hidden.iter().copied().filter(|symbol| members.contains(symbol)).collect(),
            });
        }
    }
}

/// A box around a problem's points. It is exact for a problem with one symbol.
pub struct Bounds(Vec<(AffineSymbol, Interval)>);

impl Bounds {
    /// `None` if the box is empty.
    pub fn of(problem: &CountingProblem) -> Option<Bounds> {
        let mut bounds = Bounds(problem.symbols().into_iter().map(|symbol| (symbol, Interval::ALL)).collect());
        for _ in 0..=bounds.0.len() {
            let mut changed = false;
            for constraint in &problem.constraints {
                for &(symbol, coefficient) in &constraint.coefficients {
                    let zero = Interval { low: 0, high: 0 };
                    let rest =
                        constraint.interval(|other| if other == symbol { zero } else { bounds.of_symbol(other) });
                    if rest.high >= UNBOUNDED {
                        continue;
                    }
                    let reach = rest.high.div_euclid(coefficient.abs());
                    let (_, interval) = bounds.0.iter_mut().find(|entry| entry.0 == symbol)?;
                    let before = *interval;
                    match coefficient > 0 {
                        true => interval.low = interval.low.max(-reach),
                        false => interval.high = interval.high.min(reach),
                    }
                    (interval.low <= interval.high).then_some(())?;
                    changed |= *interval != before;
                }
            }
            if !changed {
                break;
            }
        }
        Some(bounds)
    }

    pub fn of_symbol(&self, symbol: AffineSymbol) -> Interval {
        self.0.iter().find(|entry| entry.0 == symbol).map_or(Interval::ALL, |entry| entry.1)
    }

    /// Uses the constraints that are parallel to `value` too, which the box cannot express.
    pub fn interval(&self, problem: &CountingProblem, value: &Affine) -> Interval {
        let mut interval = value.interval(|symbol| self.of_symbol(symbol));
        for constraint in &problem.constraints {
            if constraint.coefficients == value.coefficients {
                interval.low = interval.low.max(value.constant - constraint.constant);
            } else if constraint.is_opposite(value) {
                interval.high = interval.high.min(value.constant + constraint.constant);
            }
        }
        interval
    }
}
