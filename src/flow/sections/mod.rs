//! Array sections with symbolic bounds: a function's accesses and calls as a list of [`SectionEvent`]s, in program order.
//!
//! One walk goes through the function and the small functions that it calls. It passes each loop's body once, with
//! a new symbol for all that the loop changes, and it passes both arms of each branch.
//!
//! A long walk may be *abridged*: from some point on it takes a call that does not communicate as one event, with the
//! effects that are known from the whole program. That is much cheaper, and is enough to see why most calls must stay.
//!
//! Invariants:
//! - Every access that the function can make is covered by an event, for some values of its symbols that agree with
//!   the event's facts. Two events that share a symbol of a loop speak of the same turn of that loop.
//! - Subscripts, counts and loop bounds are taken not to wrap around in types of 32 bits or more. An unknown
//!   unsigned value has no lower bound, since adding it may be meant to subtract.

mod calls;

mod datatypes;
mod disjoint;
mod loops;
mod names;

mod prove;
mod records;
mod rows;
mod state;
mod stores;
mod symbols;
mod values;
mod variables;
mod walk;

use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;

use rpds::List;
use rustc_hash::FxHashMap;

pub use disjoint::{Renaming, Section, Separation};

pub use names::Names;

pub use prove::{Prover, Tests, implies, simplified};
pub use symbols::{Fact, Poly, SectionSymbol, Symbols, Time};
pub use walk::{Codes, WalkDetail};

use super::{Actions, Effects, Objects, Occurrences};
use crate::ir::{FunctionId, InstructionId, PlaceId, RegionId, Span, VariableId};
use crate::mpi;

use state::SectionState;

pub type FrameId = usize;
pub type LoopId = usize;

/// The frame of the function that is walked.
pub const ROOT: FrameId = 0;

#[derive(Default)]
pub struct SectionTimeline {
    pub symbols: Symbols,
    /// How many symbols the walk made. Proofs add more.
    walked: usize,
    pub events: Vec<SectionEvent>,
    pub frames: Vec<SectionFrame>,
    pub loops: Vec<Turn>,
    /// The frame that each call of a frame enters, if it is followed.
    callees: FxHashMap<(FrameId, InstructionId), FrameId>,
    /// A region that cannot run has no entry.
    visits: FxHashMap<(FrameId, RegionId), Range<usize>>,
    /// Before each statement of the root frame.
    states: FxHashMap<RegionId, SectionState>,
    /// Of the static variables that are met, and of the root frame's.
    addresses: FxHashMap<VariableId, SectionSymbol>,
    /// The events that may write each object.
    writers: OnceCell<Occurrences>,
    /// Whether control can reach the end.
    pub ends: bool,
    /// Whether some event is abridged. If not, a full walk gives the same.
    pub is_abridged: bool,
}

/// A function's body, as one call runs it.
#[derive(Clone)]
pub struct SectionFrame {
    pub function: FunctionId,
    pub caller: Option<(FrameId, InstructionId)>,
    start: Time,
}

/// One turn of a loop, standing for all.
#[derive(Clone)]
pub struct Turn {
    pub region: RegionId,
    pub frame: FrameId,
    pub outer: Option<LoopId>,
    pub start: Time,
    /// For each variable that changes only by constant steps: its symbol, and its value on entry.
    pub counters: Vec<(VariableId, SectionSymbol, Poly)>,
    /// What the loop's condition gives.
    pub facts: Vec<Fact>,
}

#[derive(Clone)]
pub struct SectionEvent {
    pub kind: EventKind,
    pub frame: FrameId,
    /// The innermost region: a block, or the branch, loop or jump itself.
    pub region: RegionId,
    pub instruction: Option<InstructionId>,
    pub span: Span,
    pub turn: Option<LoopId>,
    /// On a path that ends the program with an error.
    pub is_failing: bool,
    /// It is the summary of a call that a full walk follows.
    pub is_abridged: bool,
    facts: List<Fact>,
}

#[derive(Clone, Debug)]
pub struct SectionAccess {
    pub section: Section,
    pub reads: bool,
    pub writes: bool,
}

#[derive(Clone)]
pub enum EventKind {
    /// A load or a store. Without a place: a library call, or a variable that comes into scope or leaves it.
    Access(SectionAccess, Option<PlaceId>),
    /// A call that is not followed.
    Summary(Rc<Effects>),
    Action(Actions),
    Mpi(Box<MpiCall>),
    /// `break`, `continue`, `goto` or `return`.
    Jump,
}

#[derive(Clone)]
pub struct MpiCall {
    pub known: &'static mpi::MpiFunction,
    pub actions: Actions,
    pub arguments: Vec<Option<Poly>>,
    /// With the position of the argument that leads to each.
    pub accesses: Vec<(usize, SectionAccess)>,
    /// The size of the one message that it sends, if that is a constant.
    pub sent_bytes: Option<i128>,
}

impl SectionEvent {
    pub fn facts(&self) -> Vec<Fact> {
        let mut facts: Vec<Fact> = self.facts.iter().cloned().collect();
        facts.reverse();
        facts
    }

    /// Another event at the same place, with the same facts.
    pub fn with_kind(&self, kind: EventKind) -> SectionEvent {
        SectionEvent { kind, facts: self.facts.clone(), ..*self }
    }

    pub fn actions(&self) -> Actions {
        let actions = match &self.kind {
            EventKind::Summary(effects) => effects.actions,
            EventKind::Action(actions) => *actions,
            EventKind::Mpi(call) => call.actions,
            EventKind::Access(..) | EventKind::Jump => Actions::NONE,
        };
        actions.without((Actions::IO | Actions::LOOP).when(self.is_failing))
    }

    /// Those that are known one by one, which a summary's are not.
    pub fn accesses(&self) -> impl Iterator<Item = &SectionAccess> {
        let (own, of_call) = match &self.kind {
            EventKind::Access(access, _) => (Some(access), &[][..]),
            EventKind::Mpi(call) => (None, &call.accesses[..]),
            _ => (None, &[][..]),
        };
        own.into_iter().chain(of_call.iter().map(|(_, access)| access))
    }

    pub fn mpi(&self) -> Option<&MpiCall> {
        match &self.kind {
            EventKind::Mpi(call) => Some(call),
            _ => None,
        }
    }
}

impl MpiCall {
    pub fn argument(&self, role: mpi::Role) -> Option<&Poly> {
        self.arguments.get(self.known.position(role)?)?.as_ref()
    }

    pub fn through(&self, role: mpi::Role) -> impl Iterator<Item = &SectionAccess> {
        let position = self.known.position(role);
        self.accesses.iter().filter(move |(argument, _)| Some(*argument) == position).map(|(_, access)| access)
    }
}

impl SectionTimeline {
    /// The events of a region. Empty if it cannot run.
    pub fn events_of(&self, frame: FrameId, region: RegionId) -> Range<usize> {
        self.visits.get(&(frame, region)).cloned().unwrap_or_default()
    }

    /// The events that may write one of the objects, in order.
    pub fn writers(&self, objects: &Objects) -> Vec<usize> {
        let by_object = self.writers.get_or_init(|| {
            let mut by_object = Occurrences::default();
            for (index, event) in self.events.iter().enumerate() {
                event.accesses().filter(|it| it.writes).for_each(|it| by_object.add(index, &it.section.objects));
                if let EventKind::Summary(effects) = &event.kind {
                    by_object.add(index, &effects.writes.objects());
                }
            }
            by_object
        });
        let mut writers: Vec<usize> = by_object.of(objects).flatten().copied().collect();
        writers.sort_unstable();
        writers.dedup();
        writers
    }

    /// The loops around an event, innermost first, in all frames.
    pub fn turns(&self, event: &SectionEvent) -> impl Iterator<Item = LoopId> + '_ {
        std::iter::successors(event.turn, |&turn| self.loops[turn].outer)
    }

    /// The frame that a call enters, if it is followed.
    pub fn callee(&self, frame: FrameId, call: InstructionId) -> Option<FrameId> {
        self.callees.get(&(frame, call)).copied()
    }

    /// A frame, then those that call it.
    pub fn call_path(&self, frame: FrameId) -> impl Iterator<Item = FrameId> + '_ {
        std::iter::successors(Some(frame), |&frame| Some(self.frames[frame].caller?.0))
    }

    /// The variable that a section lies in, if that is certain.
    pub fn variable_of(&self, section: &Section) -> Option<VariableId> {
        let base = self.symbols.base_of(section.address.as_ref()?)?;
        match self.symbols.info(base).meaning {
            symbols::SymbolMeaning::Variable(variable) => Some(variable),
            _ => None,
        }
    }

    /// When the variable or the allocation that a section lies in came into being.
    pub fn born_of_object(&self, section: &Section) -> Option<Time> {
        let info = self.symbols.info(self.symbols.base_of(section.address.as_ref()?)?);
        info.is_object().then_some(info.born)
    }

    /// Whether all of `inner` lies in `outer`.
    pub fn covers(&self, outer: &Section, inner: &Section, facts: Vec<Fact>) -> bool {
        let (Some(start), Some(width), Some(address), Some(bytes)) =
            (&outer.address, &outer.bytes, &inner.address, &inner.bytes)
        else {
            return false;
        };
        let (offset, prover) = (address - start, Prover::new(&self.symbols, facts));
        self.symbols.base_of(&offset).is_none()
            && prover.proves(&offset)
            && prover.proves(&(&(width - &offset) - bytes))
    }
}
