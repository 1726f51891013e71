//! What calls and regions may overwrite, with what arrives from MPI and other threads while they run.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use la_arena::ArenaMap;
use rustc_hash::FxHashMap;

use super::effects::way_to;
use super::{Actions, Callee, Effects, Flow, Footprint, ObjectPart, Objects};
use crate::ir::*;
use crate::mpi::{Kind, MpiFunction};

/// What some code may write.
#[derive(Clone)]
pub struct Writes {
    pub all: Rc<Footprint>,
    /// Where it may change an integer or a pointer. C lets no floating-point store do that, outside a union, and
    /// whatever is read after `free` was not freed.
    pub words: Rc<Footprint>,
    /// Where it may, beyond `words`, store the request of a send. That changes only [handles](Types::may_be_handle).
    pub requests: Rc<Footprint>,
}

impl From<Rc<Footprint>> for Writes {
    fn from(all: Rc<Footprint>) -> Writes {
        Writes { words: all.clone(), requests: Rc::default(), all }
    }
}

impl Writes {
    fn joined(all: Rc<Footprint>, calls: Vec<Writes>, words: impl Iterator<Item = Rc<Footprint>>) -> Writes {
        let requests = union(calls.iter().map(|it| it.requests.clone()));
        Writes { all, words: union(calls.into_iter().map(|it| it.words).chain(words)), requests }
    }
}

fn union(parts: impl Iterator<Item = Rc<Footprint>>) -> Rc<Footprint> {
    Rc::new(Footprint::union(Vec::from_iter(parts).iter().map(|part| &**part)))
}

#[derive(Default)]
pub(super) struct KnownWrites {
    unseen: OnceCell<[(Actions, Footprint); 3]>,
    footprints: RefCell<ArenaMap<PlaceId, Rc<Footprint>>>,
    distinct_footprints: RefCell<FxHashMap<(Objects, ObjectPart), Rc<Footprint>>>,
    call_effects: RefCell<FxHashMap<InstructionId, (Writes, Actions)>>,
    region_writes: RefCell<FxHashMap<RegionId, Writes>>,
}

impl Flow<'_> {
    pub fn variable_footprint(&self, variable: VariableId) -> Rc<Footprint> {
        Rc::new(Footprint::new(&self.variable_objects(variable), ObjectPart::Any))
    }

    /// As [`Flow::objects`]. Places with the same memory share one, so what is remembered by its address serves them all.
    pub fn footprint(&self, place: PlaceId) -> Rc<Footprint> {
        let find = || {
            let key = (self.reached(way_to(self.program, place)), ObjectPart::of(self.program, place));
            let mut distinct = self.known.writes.distinct_footprints.borrow_mut();
            distinct.entry(key).or_insert_with_key(|(objects, part)| Rc::new(Footprint::new(objects, *part))).clone()
        };
        self.known.writes.footprints.borrow_mut().entry(place).or_insert_with(find).clone()
    }

    /// What a call may write and do.
    pub fn call_effects(&self, call: InstructionId) -> (Writes, Actions) {
        if let Some(known) = self.known.writes.call_effects.borrow().get(&call) {
            return known.clone();
        }
        let (program, effects) = (self.program, self.instruction_effects(call));
        let all = self.with_arrivals(&effects);
        let writes_of = |&callee: &FunctionId| match Callee::of(program, callee) {
            Callee::Defined(definition) if !self.call_graph().is_recursive(callee) => {
                Some(self.region_writes(definition.root))
            }
            Callee::Libc(known) if known.frees() => Some(Writes::from(Rc::new(Footprint::default()))),
            Callee::Mpi(known) => {
                let requests = self.lone_request(call, known, &effects)?;
                Some(Writes { requests, ..Rc::new(self.arrivals(effects.actions)).into() })
            }
            _ => None,
        };
        let is_plain = !all.is_empty() && !effects.actions.any(Actions::UNKNOWN) && program[call].call().is_some();
        let parts = is_plain.then(|| self.callees(call).iter().map(writes_of).collect::<Option<Vec<_>>>());
        let writes = match parts.flatten() {
            Some(parts) => Writes::joined(all, parts, self.stored_words(call)),
            None => all.into(),
        };
        let known = (writes, effects.actions);
        self.known.writes.call_effects.borrow_mut().insert(call, known.clone());
        known
    }

    /// Where a send stores its request, if it writes nothing else, and the MPI library's requests are no integers.
    fn lone_request(&self, call: InstructionId, known: &MpiFunction, effects: &Effects) -> Option<Rc<Footprint>> {
        let position = known.named("request").filter(|_| matches!(known.kind, Kind::Send(..)))?;
        let (types, argument) = (&self.program.types, *self.program[call].call()?.arguments.get(position)?);
        let Type::Pointer(request) = types[self.program[argument].ty] else { return None };
        let (requests, mut with_others) = (self.points_to(argument), effects.writes.clone());
        with_others.union_with(&requests);
        (types.is_handle(request) && with_others == requests).then(|| Rc::new(requests))
    }

    /// What an instruction writes by name, floating-point places aside.
    fn stored_words(&self, instruction: InstructionId) -> impl Iterator<Item = Rc<Footprint>> + '_ {
        let program = self.program;
        let is_word = move |&&place: &&PlaceId| {
            let is_float = matches!(program.types[program[place].ty], Type::Float { .. });
            self.register(place).is_none() && (!is_float || program.is_in_union(place))
        };
        program[instruction].outputs().iter().filter(is_word).map(|&place| self.footprint(place))
    }

    pub fn region_writes(&self, region: RegionId) -> Writes {
        if let Some(known) = self.known.writes.region_writes.borrow().get(&region) {
            return known.clone();
        }
        let (mut calls, mut words) = (Vec::new(), Vec::new());
        for id in self.program.instructions_in(region) {
            match self.program[id].kind {
                InstructionKind::Assign { .. } | InstructionKind::Zero(_) => words.extend(self.stored_words(id)),
                InstructionKind::Declare { .. } => {}
                _ => calls.push(self.call_effects(id).0),
            }
        }
        let effects = self.region_effects(region);
        words.push(Rc::new(self.arrivals(effects.actions)));
        let known = Writes::joined(self.with_arrivals(&effects), calls, words.into_iter());
        self.known.writes.region_writes.borrow_mut().insert(region, known.clone());
        known
    }

    fn with_arrivals(&self, effects: &Effects) -> Rc<Footprint> {
        let mut writes = self.arrivals(effects.actions);
        writes.union_with(&effects.writes);
        Rc::new(writes)
    }

    /// What MPI, other ranks and other threads write behind the program's back. It counts as written by each action
    /// after which the program may rely on it.
    pub fn arrivals(&self, actions: Actions) -> Footprint {
        let unseen = self.known.writes.unseen.get_or_init(|| {
            let completes = Actions::COMPLETION | Actions::OTHER_MPI | Actions::UNKNOWN;
            let signals = completes | Actions::SEND | Actions::RECEIVE | Actions::COLLECTIVE | Actions::THREADS;
            [
                (completes, self.posted_buffers()),
                (signals, self.background_memory().clone()),
                (Actions::THREADS | Actions::UNKNOWN, self.callback_effects().writes.clone()),
            ]
        });
        let mut arrived = Footprint::default();
        unseen.iter().filter(|it| actions.any(it.0)).for_each(|it| arrived.union_with(&it.1));
        arrived
    }

    fn posted_buffers(&self) -> Footprint {
        let mut buffers = Footprint::default();
        for (id, ..) in self.mpi_calls().filter(|(_, known, _)| known.writes_later()) {
            buffers.union_with(&self.instruction_effects(id).writes);
        }
        buffers
    }
}
