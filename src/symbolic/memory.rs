//! Memory as a history of writes. A load looks back through it for the write that it sees.
//!
//! Where the terms of two places do not tell whether they meet, the footprints from `flow` do, and if those overlap
//! the value is only known as "what the place holds after that write".

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::leaps::Leaps;
use super::machine::{SymbolicMachine, SymbolicState};
use super::overlaps::Overlaps;
use super::place::Overlap;
use crate::mpi::Answer;

use super::term::{Loops, Query, Sort, Term, TermNode, TermSymbol};
use crate::flow::{Footprint, Writes};
use crate::ir::{InstructionKind, Span, Storage, VariableId};

/// A load looks through at most this many joins, one inside another.
const MOST_NESTING: usize = 600;
/// A longer initialiser is not worth turning into a choice between its values.
const LONGEST_INITIALIZER: usize = 96;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Version(usize);

impl Version {
    pub const START: Version = Version(0);
}

#[derive(Clone)]
pub enum StoredContent {
    Value(Term),
    Zero,
    Undefined,
    Unknown,
    /// What a record at that place held then.
    Copy(Version, Term, Rc<Footprint>),
}

#[derive(Clone)]
enum MemoryChange {
    Store {
        place: Term,
        content: StoredContent,
    },
    /// Unknown values are written, and if `objects` is given only into those.
    Clobber {
        objects: Option<Rc<[Term]>>,
    },
    /// Nothing is written, but the value at that place is known.
    Reveal {
        place: Term,
        value: Term,
    },
    /// The start of a turn of the loop at that depth.
    Turn {
        depth: usize,
    },
}

#[derive(Clone)]
enum MemoryEvent {
    Write { before: Version, change: MemoryChange, writes: Writes, symbol: TermSymbol },
    Join { condition: Term, then: Version, otherwise: Version },
}

/// A place whose value a loop carries from turn to turn.
#[derive(Clone)]
pub struct CarriedCell {
    pub place: Term,
    pub footprint: Rc<Footprint>,
    pub symbol: Term,
    pub first: Term,
}

#[derive(Default)]
pub struct WriteHistory {
    events: Vec<MemoryEvent>,
    leaps: Leaps,
    overlaps: RefCell<Overlaps>,
    loads: FxHashMap<(Version, Term), Term>,
    initializers: FxHashMap<VariableId, Version>,
    /// By the version at which the turns start.
    pub cells: FxHashMap<Version, Vec<CarriedCell>>,
    nesting: usize,
}

/// Characters are not, since they may be the bytes of anything.
fn is_word(sort: Sort) -> bool {
    matches!(sort, Sort::Int { bytes: 2.., .. } | Sort::Pointer(_))
}

impl WriteHistory {
    fn push(&mut self, event: MemoryEvent) -> Version {
        match &event {
            MemoryEvent::Write { before, writes, .. } => {
                self.leaps.add_write(before.0, &writes.all);
                self.overlaps.get_mut().add_write(&writes.all);
            }
            MemoryEvent::Join { then, otherwise, .. } => self.leaps.add_join(then.0, otherwise.0),
        }
        self.events.push(event);
        Version(self.events.len())
    }

    pub fn join(&mut self, condition: Term, then: Version, otherwise: Version) -> Version {
        if then == otherwise { then } else { self.push(MemoryEvent::Join { condition, then, otherwise }) }
    }

    /// Whether any write so far, on any path, may have touched the footprint.
    pub fn may_have_written(&self, reads: &Footprint) -> bool {
        !reads.is_empty() && self.overlaps.borrow_mut().is_touched_by_any_write(reads)
    }

    fn may_change(&self, writes: &Writes, read: &Rc<Footprint>, sort: Sort, sees_requests: bool) -> bool {
        let touches = |written: &Rc<Footprint>| self.overlaps.borrow_mut().overlap(written, read);
        if is_word(sort) {
            touches(&writes.words) || (sees_requests && touches(&writes.requests))
        } else {
            touches(&writes.all)
        }
    }
}

impl SymbolicMachine<'_> {
    fn write(&mut self, change: MemoryChange, writes: impl Into<Writes>, span: Span, state: &mut SymbolicState) {
        let symbol = self.terms.symbol(span, Loops::outermost(self.depth()));
        state.memory =
            self.memory.push(MemoryEvent::Write { before: state.memory, change, writes: writes.into(), symbol });
    }

    pub(super) fn store_within(
        &mut self,
        place: Term,
        footprint: Rc<Footprint>,
        content: StoredContent,
        span: Span,
        state: &mut SymbolicState,
    ) {
        self.write(MemoryChange::Store { place, content }, footprint, span, state);
    }

    pub(super) fn clobber(
        &mut self,
        writes: impl Into<Writes>,
        objects: Option<Rc<[Term]>>,
        span: Span,
        state: &mut SymbolicState,
    ) {
        let writes = writes.into();
        if !writes.all.is_empty() {
            self.write(MemoryChange::Clobber { objects }, writes, span, state);
        }
    }

    /// Starts a turn of the innermost loop.
    pub(super) fn start_turn(&mut self, writes: Writes, span: Span, state: &mut SymbolicState) {
        self.write(MemoryChange::Turn { depth: self.depth() - 1 }, writes, span, state);
    }

    /// Gives a place that a loop carried its value after the loop. It changes no other place.
    pub(super) fn restore(&mut self, cell: &CarriedCell, value: Term, span: Span, state: &mut SymbolicState) {
        self.write(MemoryChange::Reveal { place: cell.place, value }, cell.footprint.clone(), span, state);
    }

    pub(super) fn load(&mut self, version: Version, place: Term, footprint: &Rc<Footprint>) -> Term {
        let version = Version(self.memory.leaps.leap(version.0, footprint));
        if let Some(&value) = self.memory.loads.get(&(version, place)) {
            return value;
        }
        self.memory.nesting += 1;
        let value = self.search(version, place, footprint);
        self.memory.nesting -= 1;
        self.memory.loads.insert((version, place), value);
        value
    }

    fn search(&mut self, mut version: Version, place: Term, read: &Rc<Footprint>) -> Term {
        let sort = Sort::of(self.program, self.terms.place_type(place));
        if self.memory.nesting > MOST_NESTING {
            return self.unknown(sort, Span::default());
        }
        let sees_requests = self.may_hold_handle(place);
        while version != Version::START {
            let (before, change, symbol) = match &self.memory.events[version.0 - 1] {
                MemoryEvent::Write { before, writes, .. }
                    if !self.memory.may_change(writes, read, sort, sees_requests) =>
                {
                    version = *before;
                    continue;
                }
                MemoryEvent::Write { before, change, symbol, .. } => (*before, change.clone(), *symbol),
                &MemoryEvent::Join { condition, then, otherwise } => {
                    if let Some(&value) = self.memory.loads.get(&(version, place)) {
                        return value;
                    }
                    let (then, otherwise) = (self.load(then, place, read), self.load(otherwise, place, read));
                    let value = self.joined(condition, [then, otherwise], version, place);
                    self.memory.loads.insert((version, place), value);
                    return value;
                }
            };
            let written = match change {
                MemoryChange::Store { place: stored, content } => match self.terms.overlap(stored, place) {
                    Overlap::Disjoint => None,
                    Overlap::Unknown if self.differ_in_kind(stored, place) => None,
                    Overlap::Unknown => Some(None),
                    Overlap::Within(condition) => Some(self.part(&content, stored, place).map(|value| {
                        if self.terms.constant(condition).is_some() {
                            return value;
                        }
                        let earlier = self.load(before, place, read);
                        self.terms.select(condition, value, earlier)
                    })),
                },
                MemoryChange::Clobber { objects } => {
                    let is_spared = objects.zip(self.terms.object(place)).is_some_and(|(all, it)| !all.contains(&it));
                    (!is_spared).then_some(None)
                }
                MemoryChange::Reveal { place: known, value } => (known == place).then_some(Some(value)),
                MemoryChange::Turn { depth } => Some(self.cell(version, before, depth, place, read)),
            };
            match written {
                Some(Some(value)) => return value,
                Some(None) => return self.terms.intern(TermNode::Load(Some(symbol), place), sort),
                None => version = before,
            }
        }
        self.initial(place)
    }

    /// The choice between two values of a place. One that is very long, or that only chooses by what is unknown among
    /// what is unknown, is no better than the place's name.
    fn joined(&mut self, condition: Term, arms: [Term; 2], version: Version, place: Term) -> Term {
        let value = self.terms.select(condition, arms[0], arms[1]);
        let overwritten = arms.into_iter().find_map(|arm| match *self.terms.node(arm) {
            TermNode::Load(Some(symbol), held) if held == place => Some(symbol),
            _ => None,
        });
        let is_vague = overwritten.is_some() && self.terms.facts(condition).unknown && !arms.contains(&value);
        if !is_vague && self.terms.facts(value).size <= 200 {
            return value;
        }
        let latest = || {
            self.memory.events[..version.0].iter().rev().find_map(|event| match event {
                MemoryEvent::Write { symbol, .. } => Some(*symbol),
                MemoryEvent::Join { .. } => None,
            })
        };
        let span = overwritten.or_else(latest).map(|symbol| self.terms.origin(symbol).span);
        let symbol = self.terms.symbol(span.unwrap_or_default(), self.terms.facts(value).varies);
        self.terms.intern(TermNode::Load(Some(symbol), place), self.terms.sort(value))
    }

    fn is_in_union(&self, place: Term) -> bool {
        let records = &self.program.types.records;
        let enters =
            |&step: &Term| matches!(*self.terms.node(step), TermNode::Member(_, it, _) if records[it].is_union);
        self.terms.path(place).iter().any(enters)
    }

    fn may_hold_handle(&self, place: Term) -> bool {
        self.program.types.may_be_handle(self.terms.place_type(place)) || self.is_in_union(place)
    }

    /// Outside a union, C lets no floating-point store change an integer or a pointer, and no store of a handle change
    /// an `int` or a pointer to data.
    fn differ_in_kind(&self, written: Term, read: Term) -> bool {
        let sort = |place| Sort::of(self.program, self.terms.place_type(place));
        let is_apart = matches!(sort(written), Sort::Float { .. })
            || (self.program.types.is_handle(self.terms.place_type(written)) && !self.may_hold_handle(read));
        is_apart && is_word(sort(read)) && !self.is_in_union(written)
    }

    /// The value of `read`, which is `stored` or a part of it.
    fn part(&mut self, content: &StoredContent, stored: Term, read: Term) -> Option<Term> {
        let sort = Sort::of(self.program, self.terms.place_type(read));
        match content {
            StoredContent::Value(value) => (self.terms.sort(*value) == sort).then_some(*value),
            StoredContent::Zero | StoredContent::Undefined => Some(self.scalar(content, sort, Span::default())),
            StoredContent::Unknown => None,
            StoredContent::Copy(version, source, footprint) => {
                let place = self.terms.counterpart(read, stored, *source)?;
                Some(self.load(*version, place, footprint))
            }
        }
    }

    /// The symbol for a place that stays the same place in all turns of the loop at `depth`.
    fn cell(
        &mut self,
        turn: Version,
        before: Version,
        depth: usize,
        place: Term,
        footprint: &Rc<Footprint>,
    ) -> Option<Term> {
        if (depth..=self.depth()).any(|inner| self.terms.varies(place, inner)) {
            return None;
        }
        if let Some(cell) = self.memory.cells.get(&turn).and_then(|cells| cells.iter().find(|cell| cell.place == place))
        {
            return Some(cell.symbol);
        }
        let first = self.load(before, place, footprint);
        let symbol = self.terms.symbol(Span::default(), Loops::at(depth));
        let symbol = self.terms.intern(TermNode::Carried(symbol), self.terms.sort(first));
        let name = self.terms.describe(place);
        self.terms.name(symbol, 0, || name);
        self.memory.cells.entry(turn).or_default().push(CarriedCell {
            place,
            footprint: footprint.clone(),
            symbol,
            first,
        });
        Some(symbol)
    }

    /// What a place holds where execution starts.
    pub(super) fn initial(&mut self, place: Term) -> Term {
        let sort = Sort::of(self.program, self.terms.place_type(place));
        let held = self.terms.intern(TermNode::Load(None, place), sort);
        let TermNode::Variable(variable) = *self.terms.node(self.terms.path(place)[0]) else { return held };
        let Some(scope) = self.scope else { return self.initialized(variable, place).unwrap_or(held) };
        let is_visible = scope.sees_variable(variable);
        if let Some(role) = self.flow.role(variable).filter(|_| !self.is_set_later(variable)) {
            let value = self.communicator_query(if role == Answer::Rank { Query::Rank } else { Query::Size }, None);
            if is_visible {
                self.holders.entry(value).or_insert(variable);
            }
            return value;
        }
        match self.program[variable].storage {
            Storage::Automatic(_) if self.flow.is_unset(variable, scope.statement) => {
                self.terms.intern(TermNode::Undefined, sort)
            }
            Storage::Static { .. } if !is_visible && self.flow.is_constant(variable) => {
                self.initialized(variable, place).unwrap_or(held)
            }
            _ => held,
        }
    }

    fn is_set_later(&self, variable: VariableId) -> bool {
        let footprint = self.flow.variable_footprint(variable);
        self.statements.iter().any(|&statement| self.flow.region_writes(statement).all.overlaps(&footprint))
    }

    /// What a static variable's initialiser puts at a place.
    fn initialized(&mut self, variable: VariableId, place: Term) -> Option<Term> {
        let Storage::Static { initializer } = &self.program[variable].storage else { return None };
        let footprint = self.flow.variable_footprint(variable);
        let constructors = self.program.constructors.iter().map(|&it| self.flow.function_effects(it));
        if initializer.len() > LONGEST_INITIALIZER || constructors.into_iter().any(|it| it.writes.overlaps(&footprint))
        {
            return None;
        }
        if !self.memory.initializers.contains_key(&variable) {
            let mut state = SymbolicState::default();
            let (whole, span) = (self.terms.variable(variable), self.program[variable].span);
            self.store_within(whole, footprint.clone(), StoredContent::Zero, span, &mut state);
            for &instruction in initializer {
                if let InstructionKind::Assign { place, value } = self.program[instruction].kind {
                    let content = self.content(value, &state);
                    self.assign(place, content, &mut state);
                }
            }
            self.memory.initializers.insert(variable, state.memory);
        }
        Some(self.load(self.memory.initializers[&variable], place, &footprint))
    }
}
