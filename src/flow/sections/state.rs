//! What is known at one point of a walk: the values of variables, the writes to memory so far, and the facts that hold.

use rpds::List;

use super::disjoint::Section;
use super::stores::{LastWrite, MemoryWrite, PastWrite, WRITES_SEARCHED, last_write};
use super::symbols::{Fact, Info, ScalarClass, SymbolCase, SymbolOperation, Symbols};
use super::variables::Variables;
use super::{Poly, SectionSymbol};
use crate::ir::{Program, Type, TypeId};

/// A join keeps the values of this many of the last stores in each arm.
const STORES_JOINED: usize = 24;
/// The values of this many places in memory are followed round a loop.
const MOST_CELLS: usize = 64;

#[derive(Clone, Default)]
pub(super) struct SectionState {
    /// Integers and pointers whose address is never taken.
    pub variables: Variables,
    writes: List<PastWrite>,
    pub facts: List<Fact>,
}

/// `None` for a type whose values are not followed.
pub(super) fn scalar(program: &Program, ty: TypeId) -> Option<ScalarClass> {
    match program.types[ty] {
        Type::Int { signed: true, .. } => Some(ScalarClass::Signed),
        Type::Int { signed: false, bytes: 4.. } => Some(ScalarClass::Unsigned),
        Type::Int { signed: false, .. } | Type::Bool => Some(ScalarClass::Natural),
        Type::Pointer(_) => Some(ScalarClass::Pointer),
        _ => None,
    }
}

impl SectionState {
    pub fn write(&mut self, symbols: &Symbols, write: MemoryWrite) {
        self.writes.push_front_mut(PastWrite::new(write, symbols.tick()));
    }

    pub fn assume(&mut self, symbols: &Symbols, condition: &Poly, holds: bool) {
        symbols.facts(condition, holds).into_iter().for_each(|fact| self.facts.push_front_mut(fact));
        if condition.as_constant().is_some_and(|constant| (constant != 0) != holds) {
            self.assume_anything(symbols);
        }
    }

    /// Code with no fact of its own counts as certain to run. This gives one to code that is not.
    pub fn assume_anything(&mut self, symbols: &Symbols) {
        self.facts.push_front_mut(Fact::NotZero(symbols.unknown(ScalarClass::Signed).into()));
    }

    /// The value that was last stored there, or else a symbol for the content since the last write that may have hit.
    pub fn load(&self, symbols: &Symbols, section: &Section, kind: ScalarClass) -> Poly {
        let (Some(address), Some(bytes)) = (&section.address, section.bytes.as_ref().and_then(Poly::as_constant))
        else {
            return symbols.unknown(kind).into();
        };
        match last_write(&self.writes, symbols, section, address, bytes) {
            LastWrite { value: Some((value, stored)), .. } if stored == kind => value,
            LastWrite { time: written, .. } => symbols.operation(SymbolOperation::Content {
                address: address.clone(),
                bytes: bytes as u64,
                kind,
                written,
            }),
        }
    }

    /// The places in variables and allocations to which the latest stores gave a known value, each once.
    pub fn known_cells(&self, symbols: &Symbols) -> Vec<(Section, ScalarClass)> {
        let is_fixed = |address: &Poly| {
            address.near_symbol().map(|base| symbols.info(base)).is_some_and(|it| it.is_pointer && it.is_object())
        };
        let mut cells: Vec<(Section, ScalarClass)> = Vec::new();
        for PastWrite { write, .. } in self.writes.iter().take(WRITES_SEARCHED) {
            if let MemoryWrite::To(section, Some((_, kind))) = write
                && cells.len() < MOST_CELLS
                && section.address.as_ref().is_some_and(is_fixed)
                && cells.iter().all(|(known, _)| known.address != section.address)
            {
                cells.push((section.clone(), *kind));
            }
        }
        cells
    }

    /// The addresses at which a load may still find the symbol plus a constant.
    pub fn homes_of(&self, symbols: &Symbols, symbol: SectionSymbol) -> impl Iterator<Item = &Poly> {
        let added = symbols.added(symbol);
        let recent = self.writes.iter().take(WRITES_SEARCHED + 1).take_while(move |it| it.time >= added);
        recent.filter_map(move |it| match &it.write {
            MemoryWrite::To(section, Some((value, _))) if value.near_symbol() == Some(symbol) => {
                section.address.as_ref()
            }
            _ => None,
        })
    }

    pub fn join(
        program: &Program,
        symbols: &Symbols,
        one: Option<SectionState>,
        other: Option<SectionState>,
    ) -> Option<SectionState> {
        let (one, other) = match (one, other) {
            (Some(one), Some(other)) => (one, other),
            (one, other) => return one.or(other),
        };
        let (facts, arms) = fork(&one.facts, &other.facts);
        let arms = arms.map(|facts| facts.into_iter().cloned().collect::<Vec<_>>());
        let variables = one.variables.join(&other.variables, |id, values| {
            let kind = scalar(program, program[id].ty)?;
            match values {
                [Some(first), Some(second)] => Some(either(symbols, [first, second], &arms, kind)),
                _ => program[id].name.as_ref().map(|_| symbols.unknown(kind).into()),
            }
        });
        let (writes, added) = fork(&one.writes, &other.writes);
        let mut joined = SectionState { variables, writes, facts };
        let mut stores: Vec<(&Section, ScalarClass)> = Vec::new();
        // No load looks past so many. After a label the arms share nothing, and each join would double the writes.
        let recent = added.iter().flat_map(|arm| arm.iter().take(WRITES_SEARCHED + STORES_JOINED + 1).enumerate());
        for (age, PastWrite { write, .. }) in recent {
            match write {
                MemoryWrite::To(section, Some((_, kind))) if age < STORES_JOINED => {
                    if !stores.iter().any(|(known, _)| known.address == section.address && known.bytes == section.bytes)
                    {
                        stores.push((section, *kind));
                    }
                }
                MemoryWrite::To(section, _) => joined.write(symbols, MemoryWrite::To(section.clone(), None)),
                MemoryWrite::Summary(_) => joined.write(symbols, write.clone()),
            }
        }
        for (section, kind) in stores {
            let [first, second] = [&one, &other].map(|state| state.load(symbols, section, kind));
            let value = either(symbols, [&first, &second], &arms, kind);
            joined.write(symbols, MemoryWrite::To(section.clone(), Some((value, kind))));
        }
        Some(joined)
    }
}

/// The part that two lists have from the list that both grew from, and what each has added, newest first.
pub(super) fn fork<'l, T>(one: &'l List<T>, other: &'l List<T>) -> (List<T>, [Vec<&'l T>; 2]) {
    let (mut items, mut added) = ([one.iter().peekable(), other.iter().peekable()], [Vec::new(), Vec::new()]);
    while items[0].peek().map(|&it| std::ptr::from_ref(it)) != items[1].peek().map(|&it| std::ptr::from_ref(it)) {
        let side = usize::from(other.len() - added[1].len() > one.len() - added[0].len());
        added[side].extend(items[side].next());
    }
    let mut shared = one.clone();
    added[0].iter().for_each(|_| _ = shared.drop_first_mut());
    (shared, added)
}

/// A value that is one of two, each under its facts.
pub(super) fn either(symbols: &Symbols, values: [&Poly; 2], arms: &[Vec<Fact>; 2], kind: ScalarClass) -> Poly {
    if values[0] == values[1] {
        return values[0].clone();
    }
    let symbol = symbols.unknown(kind);
    let cases = values
        .iter()
        .zip(arms)
        .map(|(&value, facts)| SymbolCase { values: vec![(symbol, value.clone())], facts: facts.clone() });
    symbols.change(symbol, |info: &mut Info| info.cases = cases.collect());
    symbol.into()
}
