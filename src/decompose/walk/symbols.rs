//! The symbols of the walk: turns of loops, quotients, choices and unknowns, each with what defines it.
//!
//! Invariant: a symbol's definition mentions only older symbols, and gives it exactly one value.

use std::collections::BTreeSet;

use crate::algebra::{Interval, gcd};
use crate::decompose::constraints::{Affine, AffineSymbol, Condition, DisjointCases, conjoin};
use crate::ir::{ExprId, FunctionId, PlaceId, Program, Span, VariableId};

/// Why a value is unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct UnknownCause {
    pub span: Span,
    pub reason: UnknownReason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UnknownReason {
    Memory(PlaceId),
    /// It is read from a table of constants, at a place that varies.
    Table(PlaceId),
    NotAffine(ExprId),
    Result(FunctionId),
    /// A loop changes it by no fixed step.
    Changes(VariableId),
    Unset(VariableId),
    LeftEarly,
    Other(&'static str),
}

impl UnknownCause {
    pub fn other(span: Span, what: &'static str) -> UnknownCause {
        UnknownCause { span, reason: UnknownReason::Other(what) }
    }

    pub fn describe(self, program: &Program) -> String {
        let name =
            |variable: VariableId| program[variable].name.as_ref().map_or("a value".into(), |name| format!("`{name}`"));
        match self.reason {
            UnknownReason::Memory(place) | UnknownReason::Table(place) => {
                format!("`{}` is read from memory", program.describe(place))
            }
            UnknownReason::NotAffine(expr) => format!("`{}` is not affine", program.describe(expr)),
            UnknownReason::Result(function) => format!("the result of `{}` is not known", program[function].name),
            UnknownReason::Changes(variable) => format!("{} changes by no fixed step in this loop", name(variable)),
            UnknownReason::Unset(variable) => format!("{} has no known value", name(variable)),
            UnknownReason::LeftEarly => "this loop may be left early".to_owned(),
            UnknownReason::Other(what) => what.to_owned(),
        }
    }
}

#[derive(Clone, Debug)]
pub enum SymbolDefinition {
    /// Counts the turns of a loop from 0.
    Turn,
    /// Rounded down.
    Quotient(Affine, i128),
    Choice(Condition, [Affine; 2]),
    Unknown(UnknownCause),
}

#[derive(Debug, Default)]
pub struct AffineSymbols(Vec<(SymbolDefinition, Interval)>);

impl AffineSymbols {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    fn add(&mut self, origin: SymbolDefinition, interval: Interval) -> AffineSymbol {
        self.0.push((origin, interval));
        AffineSymbol(self.0.len() - 1)
    }

    pub fn turn(&mut self) -> AffineSymbol {
        self.add(SymbolDefinition::Turn, Interval { low: 0, ..Interval::ALL })
    }

    pub fn limit(&mut self, turn: AffineSymbol, last: i128) {
        self.0[turn.0].1.high = last.max(0);
    }

    pub fn unknown(&mut self, doubt: UnknownCause) -> Affine {
        self.add(SymbolDefinition::Unknown(doubt), Interval::ALL).into()
    }

    pub fn unknown_condition(&mut self, doubt: UnknownCause) -> Condition {
        Condition::NotNegative(self.unknown(doubt))
    }

    pub fn interval(&self, value: &Affine) -> Interval {
        value.interval(|symbol| self.0[symbol.0].1)
    }

    pub fn not_negative(&self, value: Affine) -> Condition {
        match self.interval(&value) {
            interval if interval.low >= 0 => Condition::Constant(true),
            interval if interval.high < 0 => Condition::Constant(false),
            _ => Condition::NotNegative(value),
        }
    }

    pub fn not_zero(&self, value: Affine) -> Condition {
        // A comparison that was stored in a variable is that comparison again.
        if let ([(symbol, 1)], 0) = (&value.coefficients[..], value.constant)
            && let SymbolDefinition::Choice(condition, arms) = &self.0[symbol.0].0
            && *arms == [1.into(), 0.into()]
        {
            return condition.clone();
        }
        self.not_negative(value.clone()).and(self.not_negative(-value)).negated()
    }

    pub fn choice(&mut self, condition: Condition, then: Affine, otherwise: Affine) -> Affine {
        match condition {
            Condition::Constant(false) => otherwise,
            _ if condition == Condition::Constant(true) || then == otherwise => then,
            _ => {
                let interval = self.interval(&then).hull(self.interval(&otherwise));
                self.add(SymbolDefinition::Choice(condition, [then, otherwise]), interval).into()
            }
        }
    }

    /// `divisor` is positive.
    pub fn floor(&mut self, value: &Affine, divisor: i128) -> Affine {
        let (multiples, others): (Vec<(AffineSymbol, i128)>, Vec<_>) =
            value.coefficients.iter().partition(|entry| entry.1 % divisor == 0);
        let divided = |terms: Vec<(AffineSymbol, i128)>, by: i128, constant: i128| Affine {
            coefficients: terms.into_iter().map(|(symbol, coefficient)| (symbol, coefficient / by)).collect(),
            constant: constant.div_euclid(by),
        };
        let common = others.iter().fold(divisor, |common, entry| gcd(common, entry.1));
        let rest = divided(others, common, value.constant.rem_euclid(divisor));
        let interval = self.interval(&rest).divided(divisor / common);
        let quotient = match interval.length() {
            1 => interval.low.into(),
            _ => Affine::from(self.add(SymbolDefinition::Quotient(rest, divisor / common), interval)),
        };
        divided(multiples, divisor, value.constant) + quotient
    }

    /// C's division, which rounds towards zero. `divisor` is not zero.
    pub fn quotient(&mut self, value: &Affine, divisor: i128) -> Affine {
        let (above, below) = (self.floor(value, divisor.abs()), -self.floor(&-value.clone(), divisor.abs()));
        self.choice(self.not_negative(value.clone()), above, below) * divisor.signum()
    }

    /// A symbol for `value`, where that is known to lie in a smaller interval than its terms show.
    fn within(&mut self, value: Affine, low: i128, high: i128) -> Affine {
        match self.interval(&value) {
            shown if low <= shown.low && shown.high <= high => value,
            _ => self
                .add(SymbolDefinition::Choice(Condition::Constant(true), [value, 0.into()]), Interval { low, high })
                .into(),
        }
    }

    /// From 0 to `divisor - 1`.
    pub fn residue(&mut self, value: &Affine, divisor: i128) -> Affine {
        let residue = value.clone() - self.floor(value, divisor) * divisor;
        self.within(residue, 0, divisor - 1)
    }

    /// C's `%`, which has the sign of `value`.
    pub fn remainder(&mut self, value: &Affine, divisor: i128) -> Affine {
        let (above, below) = (self.residue(value, divisor.abs()), -self.residue(&-value.clone(), divisor.abs()));
        self.choice(self.not_negative(value.clone()), above, below)
    }

    /// The walk's symbols among those of `values`, and those that their definitions rest on.
    pub fn closure<'a>(&self, values: impl IntoIterator<Item = &'a Affine>) -> BTreeSet<AffineSymbol> {
        let mut pending: Vec<AffineSymbol> =
            values.into_iter().flat_map(Affine::symbols).filter(|symbol| symbol.0 < self.count()).collect();
        let mut found = BTreeSet::new();
        while let Some(symbol) = pending.pop() {
            match &self.0[symbol.0].0 {
                _ if !found.insert(symbol) => {}
                SymbolDefinition::Quotient(value, _) => pending.extend(value.symbols()),
                SymbolDefinition::Choice(condition, arms) => {
                    pending.extend(condition.atoms().into_iter().chain(arms).flat_map(Affine::symbols))
                }
                SymbolDefinition::Turn | SymbolDefinition::Unknown(_) => {}
            }
        }
        found
    }

    pub fn doubt(&self, symbol: AffineSymbol) -> Option<UnknownCause> {
        if let SymbolDefinition::Unknown(doubt) = self.0[symbol.0].0 { Some(doubt) } else { None }
    }

    /// The oldest unknown that `values` rest on.
    pub fn first_doubt<'a>(&self, values: impl IntoIterator<Item = &'a Affine>) -> Option<UnknownCause> {
        self.closure(values).into_iter().find_map(|symbol| self.doubt(symbol))
    }

    /// The cases in which all `conditions` hold, with the definitions that they and `values` need.
    pub fn cases(&self, conditions: &[Condition], values: &[&Affine]) -> Option<DisjointCases> {
        let mut cases = vec![Vec::new()];
        for condition in conditions {
            cases = conjoin(&cases, &condition.cases(true)?)?;
        }
        for symbol in self.closure(conditions.iter().flat_map(Condition::atoms).chain(values.iter().copied())) {
            let definition = match &self.0[symbol.0].0 {
                SymbolDefinition::Turn => vec![vec![symbol.into()]],
                SymbolDefinition::Quotient(value, divisor) => {
                    vec![(value.clone() - Affine::from(symbol) * *divisor).below(*divisor).into()]
                }
                SymbolDefinition::Choice(condition, arms) => {
                    let arm = |truth, value: &Affine| {
                        conjoin(&condition.cases(truth)?, &vec![(value.clone() - symbol.into()).zero().into()])
                    };
                    [arm(true, &arms[0])?, arm(false, &arms[1])?].concat()
                }
                SymbolDefinition::Unknown(_) => continue,
            };
            cases = conjoin(&cases, &definition)?;
        }
        Some(cases)
    }
}
