//! Decides that two sections of memory share no byte.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::prove::{Prover, Tests};
use super::symbols::{Fact, Info, SymbolCase, SymbolMeaning, Symbols, TableEntry, Time};
use super::{EventKind, Poly, SectionEvent, SectionSymbol};
use crate::flow::{ObjectPart, Objects};

/// The bytes that an access touches, for each value that its symbols may take.
#[derive(Clone, Debug)]
pub struct Section {
    /// `None` if only the objects are known.
    pub address: Option<Poly>,
    /// `None` for any part of the object, before the address too.
    pub bytes: Option<Poly>,
    pub objects: Objects,
    pub part: ObjectPart,
}

impl Section {
    pub fn anywhere_in(objects: Objects) -> Section {
        Section { address: None, bytes: None, objects, part: ObjectPart::Any }
    }

    pub fn may_meet(&self, other: &Section) -> bool {
        self.part.overlaps(other.part) && self.objects.overlaps(&other.objects)
    }

    pub fn polys(&self) -> impl Iterator<Item = &Poly> {
        self.address.iter().chain(&self.bytes)
    }

    fn map(&self, mut change: impl FnMut(&Poly) -> Option<Poly>) -> Section {
        let (address, bytes) = (self.address.as_ref().and_then(&mut change), self.bytes.as_ref().and_then(change));
        Section { address, bytes, ..self.clone() }
    }
}

/// Gives new names to the symbols that vary from some moment on, to speak of another turn of a loop.
pub struct Renaming<'a> {
    symbols: &'a Symbols,
    since: Time,
    names: FxHashMap<SectionSymbol, SectionSymbol>,
}

impl<'a> Renaming<'a> {
    pub fn new(symbols: &'a Symbols, since: Time) -> Renaming<'a> {
        Renaming { symbols, since, names: FxHashMap::default() }
    }

    pub fn symbol(&mut self, symbol: SectionSymbol) -> SectionSymbol {
        let info = self.symbols.info(symbol);
        if let Some(known) = (info.born < self.since).then_some(symbol).or(self.names.get(&symbol).copied()) {
            return known;
        }
        let [lower, upper] = [&info.lower, &info.upper].map(|bound| bound.as_ref().and_then(|bound| self.poly(bound)));
        let meaning = if info.is_object() { info.meaning.clone() } else { SymbolMeaning::Unknown };
        let entry = info.entry.as_ref().map(|entry| TableEntry { section: self.section(&entry.section), ..*entry });
        let plain = Info { cases: Rc::new([]), alternates: false, rows: None, ..(*info).clone() };
        let copy = self.symbols.add(Info { meaning, lower, upper, entry, ..plain });
        self.names.insert(symbol, copy);
        if info.is_pointer && !info.alternates {
            let cases: Option<Vec<SymbolCase>> = info.cases.iter().map(|case| self.case(case)).collect();
            self.symbols.change(copy, |info| info.cases = cases.unwrap_or_default().into());
        }
        copy
    }

    fn case(&mut self, case: &SymbolCase) -> Option<SymbolCase> {
        let values = case.values.iter().map(|(symbol, value)| Some((self.symbol(*symbol), self.poly(value)?)));
        Some(SymbolCase { values: values.collect::<Option<_>>()?, facts: self.facts(&case.facts) })
    }

    fn poly(&mut self, poly: &Poly) -> Option<Poly> {
        poly.substitute(|symbol| Some(self.symbol(symbol).into()))
    }

    pub fn section(&mut self, section: &Section) -> Section {
        section.map(|poly| self.poly(poly))
    }

    /// The same accesses in the other turn. The values of an MPI call's arguments are left out.
    pub fn event(&mut self, event: &SectionEvent) -> SectionEvent {
        let mut kind = event.kind.clone();
        match &mut kind {
            EventKind::Access(access, _) => access.section = self.section(&access.section),
            EventKind::Mpi(call) => {
                call.arguments.clear();
                call.accesses.iter_mut().for_each(|(_, access)| access.section = self.section(&access.section));
            }
            EventKind::Summary(_) | EventKind::Action(_) | EventKind::Jump => {}
        }
        SectionEvent { facts: self.facts(&event.facts()).into_iter().rev().collect(), ..event.with_kind(kind) }
    }

    pub fn facts(&mut self, facts: &[Fact]) -> Vec<Fact> {
        facts.iter().filter_map(|fact| fact.map(|poly| self.poly(poly))).collect()
    }
}

/// The question whether two accesses that both happen can meet.
#[derive(Clone, Copy)]
pub struct Separation<'a> {
    pub symbols: &'a Symbols,
    /// Which symbols a run-time test may use. `None` allows no test.
    pub is_testable: Option<&'a dyn Fn(SectionSymbol) -> bool>,
    /// The start of the loop, if the two are in different turns of one.
    pub turns_of: Option<Time>,
}

impl Separation<'_> {
    /// The tests under which the sections are disjoint, given what is known when both are accessed.
    pub fn between(&self, one: &Section, other: &Section, facts: &dyn Fn() -> Vec<Fact>) -> Option<Tests> {
        if !one.may_meet(other) {
            return Some(Vec::new());
        }
        let facts = facts();
        if facts.iter().any(|fact| facts.iter().any(|another| fact.contradicts(another))) {
            return Some(Vec::new());
        }
        // An index that has a value has a range that is not empty.
        let range = |symbol: SectionSymbol| {
            let info = self.symbols.info(symbol);
            Some(Fact::NotNegative(info.upper.as_ref()? - info.lower.as_ref()?))
        };
        let ranges = one.polys().chain(other.polys()).flat_map(Poly::symbols).filter_map(range);
        let prover = Prover::new(self.symbols, facts.into_iter().chain(ranges));
        let [one, other] = &[one, other].map(|section| section.map(|poly| self.symbols.resolve(poly, &|_| None)));
        let proof = Separation { is_testable: None, ..*self }.in_each_case(one, other, &prover, 3);
        proof.or_else(|| self.is_testable.and_then(|_| self.in_each_case(one, other, &prover, 3)))
    }

    /// The cases of a symbol that picks among a few buffers, such as the parity of a time step.
    fn cases(&self, symbol: SectionSymbol) -> Option<Rc<[SymbolCase]>> {
        let info = self.symbols.info(symbol);
        if !info.cases.is_empty() {
            return (info.alternates || info.is_pointer).then(|| info.cases.clone());
        }
        let (lower, upper) = (info.lower.as_ref()?.as_constant()?, info.upper.as_ref()?.as_constant()?);
        let case = |value: i128| SymbolCase { values: vec![(symbol, value.into())], facts: Vec::new() };
        (matches!(info.meaning, SymbolMeaning::Operation(_)) && upper == lower + 1)
            .then(|| [case(lower), case(upper)].into())
    }

    fn in_each_case(&self, one: &Section, other: &Section, prover: &Prover, depth: u32) -> Option<Tests> {
        let mut symbols: Vec<SectionSymbol> = one.polys().chain(other.polys()).flat_map(Poly::symbols).collect();
        for info in symbols.clone().into_iter().map(|symbol| self.symbols.info(symbol)) {
            let operands = match (&info.entry, &info.meaning) {
                (Some(TableEntry { section, owns_block: false }), _) => section.polys().collect(),
                (None, SymbolMeaning::Operation(operation)) if !info.is_pointer => operation.operands(),
                _ => Vec::new(),
            };
            let operands = operands.into_iter().flat_map(Poly::symbols);
            symbols.splice(0..0, operands.filter(|&it| self.symbols.info(it).alternates));
        }
        // The arms of a branch may name pointers that alternate, or older ones, so they are told apart first.
        symbols.sort_by_key(|&symbol| {
            let info = self.symbols.info(symbol);
            std::cmp::Reverse((info.is_pointer && !info.alternates).then_some(info.born))
        });
        let by_cases = || {
            let cases = symbols.iter().filter(|_| depth > 0).find_map(|&symbol| self.cases(symbol))?;
            let mut tests = Vec::new();
            for case in cases.iter().filter(|case| !case.facts.iter().any(|fact| prover.refutes(fact))) {
                let resolve =
                    |section: &Section| section.map(|poly| self.symbols.resolve(poly, &|symbol| case.value(symbol)));
                let mut narrowed = prover.clone();
                case.facts.iter().for_each(|fact| narrowed.assume(fact.clone()));
                tests.extend(self.in_each_case(&resolve(one), &resolve(other), &narrowed, depth - 1)?);
            }
            Some(tests)
        };
        let is_choice = |&symbol: &SectionSymbol| {
            depth > 0 && !self.symbols.info(symbol).is_pointer && self.cases(symbol).is_some()
        };
        // A test on a value that alternates would hold only every other time.
        if self.is_testable.is_some() && symbols.iter().any(is_choice) {
            return by_cases();
        }
        self.directly(one, other, prover).or_else(by_cases)
    }

    fn directly(&self, one: &Section, other: &Section, prover: &Prover) -> Option<Tests> {
        let (base, offset) = self.symbols.split_address(one.address.as_ref()?)?;
        let (other_base, other_offset) = self.symbols.split_address(other.address.as_ref()?)?;
        let by_offset = || {
            let (widths, mut prover) = ([one.bytes.as_ref()?, other.bytes.as_ref()?], prover.clone());
            widths.iter().for_each(|width| prover.assume(Fact::NotNegative(width.plus(-1).reduced())));
            self.apart(&(&offset - &other_offset), widths, &prover, 2)
        };
        if base != other_base {
            let targets = [base, other_base].map(|symbol| self.symbols.info(symbol).targets.clone());
            let are_apart = matches!(&targets, [Some((these, _)), Some((those, _))] if !these.overlaps(those));
            if are_apart || self.symbols.are_distinct(base, other_base, self.turns_of.unwrap_or(Time::MAX)) {
                return Some(Vec::new());
            }
            let entries = [base, other_base].map(|it| self.symbols.info(it).entry.clone().filter(|it| it.owns_block));
            if let [Some(entry), Some(other_entry)] = entries {
                // Either the two have different blocks, or they start at the same place.
                let ways = [self.in_each_case(&entry.section, &other_entry.section, prover, 2), by_offset()];
                return ways.into_iter().flatten().min_by_key(Vec::len);
            }
            let is_testable = self.is_testable?;
            let can_differ =
                matches!(targets, [Some((_, true)), Some((_, true))]) && is_testable(base) && is_testable(other_base);
            return can_differ.then(|| vec![Fact::NotZero((&Poly::from(base) - &other_base.into()).without_sign())]);
        }
        by_offset()
    }

    /// All of the claims together.
    fn claim(&self, prover: &Prover, claims: &[Poly]) -> Option<Tests> {
        let each = claims.iter().map(|claim| match self.is_testable {
            Some(is_testable) => prover.requires(claim, is_testable),
            None => prover.proves(claim).then(Vec::new),
        });
        Some(each.collect::<Option<Vec<_>>>()?.concat())
    }

    /// Runs of these widths, the first `distance` above the second, do not meet. Either one lies wholly above the
    /// other, or they interleave: their distance is some number of strides and a rest that keeps them apart.
    fn apart(&self, distance: &Poly, widths: [&Poly; 2], prover: &Prover, depth: u32) -> Option<Tests> {
        let [width, other_width] = widths;
        let by_side =
            [distance - other_width, &-distance - width].into_iter().filter_map(|gap| self.claim(prover, &[gap]));
        if let Some(tests) = by_side.min_by_key(Vec::len) {
            return Some(tests);
        }
        let mut strides: Vec<Poly> = Vec::new();
        for stride in distance.symbols().filter(|_| depth > 0).map(|symbol| distance.split(symbol).0.without_sign()) {
            if !strides.contains(&stride) && stride.as_constant() != Some(1) && prover.proves(&stride) {
                strides.push(stride);
            }
        }
        strides.iter().find_map(|stride| {
            let (strides, rest) = distance.divide(stride);
            [0, 1, -1].into_iter().find_map(|shift| {
                let (strides, rest) = (strides.plus(shift), &rest - &(stride * &shift.into()));
                let below_next = self.claim(prover, &[&(stride - width) - &rest])?;
                let in_gap = self.claim(prover, &[&rest - other_width]);
                let apart = in_gap.or_else(|| {
                    let above_last = self.claim(prover, &[&(&rest + stride) - other_width])?;
                    let one = Poly::from(1);
                    let in_other_row =
                        self.is_not_zero(&strides).or_else(|| self.apart(&strides, [&one, &one], prover, depth - 1));
                    Some([above_last, in_other_row.or_else(|| self.apart(&rest, widths, prover, depth - 1))?].concat())
                });
                Some([below_next, apart?].concat())
            })
        })
    }

    /// A test that two indices differ, as those of an old and a new grid do, or the two ends of a range.
    fn is_not_zero(&self, difference: &Poly) -> Option<Tests> {
        let is_testable = self.is_testable?;
        let varying = difference.plus(-difference.constant_term());
        let is_balanced =
            difference.constant_term() == 0 || varying.terms().map(|(_, factor)| factor).sum::<i128>() == 0;
        let is_pair = varying.terms().count() == 2 && is_balanced && difference.degree() == 1;
        (is_pair && difference.symbols().all(is_testable)).then(|| vec![Fact::NotZero(difference.without_sign())])
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::symbols::ScalarClass;
    use super::*;

    /// `row * (i + down) + j + right` for `i` and `j` in ranges that end at `rows + last_i` and `width + last_j`.
    #[derive(Clone, Copy, Debug)]
    struct Shape {
        down: i128,
        right: i128,
        first: [i128; 2],
        last: [Option<i128>; 2],
        bytes: i128,
    }

    fn shapes() -> impl Strategy<Value = Shape> {
        let last = || proptest::option::weighted(0.7, -2..1i128);
        (-1..2i128, -1..2i128, [0..3i128, 0..3i128], [last(), last()], 1..3i128)
            .prop_map(|(down, right, first, last, bytes)| Shape { down, right, first, last, bytes })
    }

    fn cells(shape: Shape, sizes: [i128; 2]) -> Vec<i128> {
        let range =
            |axis: usize| shape.first[axis]..=shape.last[axis].map_or(shape.first[axis], |last| sizes[axis] + last);
        let starts = range(0).flat_map(|i| range(1).map(move |j| (i + shape.down) * sizes[1] + j + shape.right));
        starts.flat_map(|start| start..start + shape.bytes).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 300, rng_seed: proptest::test_runner::RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn sections_found_disjoint_share_no_cell(one in shapes(), other in shapes()) {
            let symbols = Symbols::default();
            let base = Poly::from(symbols.unknown(ScalarClass::Pointer));
            let sizes = [(); 2].map(|()| symbols.unknown(ScalarClass::Signed));
            let mut facts = Vec::new();
            let [first, second] = [one, other].map(|shape| {
                let [i, j] = [0, 1].map(|axis| {
                    let Some(last) = shape.last[axis] else { return Poly::from(shape.first[axis]) };
                    let index = Poly::from(symbols.fresh(Info { lower: Some(shape.first[axis].into()), ..Info::default() }));
                    facts.push(Fact::NotNegative(&Poly::from(sizes[axis]).plus(last) - &index));
                    index
                });
                let offset = &(&i.plus(shape.down) * &sizes[1].into()) + &j.plus(shape.right);
                Section { address: Some(&base + &offset), bytes: Some(shape.bytes.into()), ..Section::anywhere_in(Objects::from_unsorted(vec![0])) }
            });
            let is_size = |symbol| sizes.contains(&symbol);
            let separation = Separation { symbols: &symbols, is_testable: Some(&is_size), turns_of: None };
            let Some(tests) = separation.between(&first, &second, &|| facts.clone()) else { return Ok(()) };
            for values in (-1..7).flat_map(|rows| (-1..7).map(move |width| [rows, width])) {
                let value = |test: &Fact| test.poly().substitute(|it| Some(values[usize::from(it == sizes[1])].into())).unwrap().constant_term();
                if tests.iter().all(|test| if matches!(test, Fact::NotZero(_)) { value(test) != 0 } else { value(test) >= 0 }) {
                    let others = cells(other, values);
                    prop_assert!(cells(one, values).iter().all(|cell| !others.contains(cell)), "{values:?} {tests:?}");
                }
            }
        }
    }
}
