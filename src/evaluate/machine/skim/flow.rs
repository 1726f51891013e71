//! Follows the variables of one function through a skim, and widens memory by what it writes.

use std::collections::{BTreeMap, BTreeSet};

use super::origins::Origin;
use super::{NOMINAL_TURNS, Refusal, Skim, Skimmed};
use crate::evaluate::code::{Code, CodeLoop, CodeOp, Destination, Fate, Pc, Slot};
use crate::evaluate::execution::{Group, Stage};
use crate::evaluate::machine::Machine;
use crate::evaluate::machine::join::{JoinedWord, Joiner};
use crate::evaluate::memory::{ObjectKind, Overwrite};
use crate::evaluate::values::{DoubtId, ObjectId, Scalar, Shape, Value, Word, union};
use crate::traffic::Ranks;

/// The ranks that may come to a position, and what their variables hold there.
#[derive(Clone)]
pub struct SkimState {
    pub ranks: Ranks,
    pub slots: Vec<Word>,
}

/// A position, and the known counters of the loops around it whose turns are kept apart.
type Point = (Pc, Vec<Option<u64>>);

/// The states at the points that are jumped to, and those of the points that must be followed again.
#[derive(Default)]
struct Agenda {
    states: BTreeMap<Point, SkimState>,
    pending: BTreeSet<Point>,
}

/// Up to this many turns of a loop are kept apart, while a function has up to this many states.
const MOST_TURNS: u64 = 8;
const MOST_STATES: usize = 4096;

/// Whether it pays to tell ranks apart in the function, since they may differ in what it sends or gives.
pub fn parts_ranks(code: &Code, talks: bool) -> bool {
    talks || matches!(code.result, Some(Destination::Slot(_, Shape::Int { .. } | Shape::Bool)))
}

impl Machine<'_> {
    /// Gives the state at the end of the visit in progress, if it may get there.
    pub(super) fn skim_body(
        &mut self,
        skim: &mut Skim,
        code: &Code,
        start: Pc,
        entry: SkimState,
    ) -> Skimmed<Option<SkimState>> {
        let (visit, mut agenda, mut messages) = (skim.visit(), Agenda::default(), BTreeMap::new());
        let (frame, is_root) = (skim.visits[visit].frame, visit == 0);
        let stop = if is_root { skim.stop } else { code.ops.len() as Pc - 1 };
        let talks = self.run.frames[frame].function.is_some_and(|it| self.run.setting.survey.talks(it));
        self.arrive(&mut agenda, code, [start, stop], entry, skim.why);
        while let Some(point) = agenda.pending.pop_first() {
            let (pc, SkimState { ranks, slots }) = (point.0, agenda.states[&point].clone());
            let mut group = Group { ranks, frame, pc, stage: Stage::Fresh, operations: 0 };
            self.run.frames[frame].slots = slots;
            let next = loop {
                self.run.space.meter.work += std::mem::take(&mut self.run.space.doubts.work);
                if self.run.space.meter.work > skim.work_limit || self.run.space.doubts.is_nearly_full() {
                    return Err(Refusal);
                }
                if is_root && (Some(group.pc) == skim.outer_stop || group.pc < start) {
                    return Err(Refusal);
                }
                match &code.ops[group.pc as usize] {
                    CodeOp::Assign { to, value: formula, .. } => {
                        let value = self.run.evaluate(&group, formula);
                        let origin = self.origin(skim, &group, formula, &value, to.shape());
                        let is_numeric = code.numeric_copies.binary_search(&group.pc).is_ok();
                        self.assign_weakly(skim, &group, to, value, origin, is_numeric);
                    }
                    CodeOp::Zero { address, bytes } => {
                        let (address, bytes) = (self.run.evaluate(&group, address), self.run.evaluate(&group, bytes));
                        let address = self.vague(skim, &address);
                        self.run.space.fill(&skim.ranks, &address, &Value::int(0), &bytes);
                    }
                    CodeOp::Call(call) => {
                        let Some(sent) = self.skim_any_call(skim, &group, call)? else { break Vec::new() };
                        let most: &mut u64 = messages.entry(group.pc).or_default();
                        *most = sent.max(*most);
                    }
                    CodeOp::Enter(_) => {}
                    CodeOp::Header(index) => self.start_turn(skim, &group, &code.loops[*index]),
                    CodeOp::Jump(target) => break vec![(*target, group.ranks.clone())],
                    CodeOp::Branch { .. } | CodeOp::Switch { .. } => {
                        break self.arms(&group, code, parts_ranks(code, talks));
                    }
                    CodeOp::Fail(_) => break Vec::new(),
                    CodeOp::Allocate { .. } | CodeOp::Clobber { .. } | CodeOp::Exit => {
                        return Err(Refusal);
                    }
                }
                group.pc += 1;
                if group.pc == stop || matches!(code.ops[group.pc as usize], CodeOp::Header(_)) {
                    break vec![(group.pc, group.ranks.clone())];
                }
            };
            for (pc, ranks) in next {
                let slots = self.run.frames[frame].slots.clone();
                self.arrive(&mut agenda, code, [pc, stop], SkimState { ranks, slots }, skim.why);
            }
        }
        let in_loops = |(pc, sent): (Pc, u64)| {
            let loops = code.loops_at(pc).filter(|it| it.range.start >= start).count();
            sent.saturating_mul(NOMINAL_TURNS.saturating_pow(loops as u32))
        };
        skim.visits[visit].messages = messages.into_iter().map(in_loops).fold(0, u64::saturating_add);
        Ok(agenda.states.remove(&(stop, Vec::new())))
    }

    /// Joins the state with those that have come to the position before.
    fn arrive(&mut self, agenda: &mut Agenda, code: &Code, [pc, stop]: [Pc; 2], mut state: SkimState, why: DoubtId) {
        if code.fates[pc as usize] == Fate::Aborts {
            return;
        }
        self.run.space.meter.spend(10 + state.slots.len() as u64 / 4);
        let counter = |slot: Slot| match state.slots[slot as usize].read(&state.ranks) {
            Value::Same(it) if it.is_plain() && agenda.states.len() < MOST_STATES => Some(it.bits),
            _ => None,
        };
        let point = (pc, code.loops_at(pc).filter(|_| pc != stop).filter_map(|it| it.index).map(counter).collect());
        if let Some(earlier) = agenda.states.get(&point) {
            let live =
                if let CodeOp::Header(index) = code.ops[pc as usize] { Some(&code.loops[index].live) } else { None };
            let space = &mut self.run.space;
            let mut joiner = Joiner::new(&mut space.doubts, space.world, &state.ranks, &earlier.ranks, why);
            for (slot, (ours, theirs)) in state.slots.iter_mut().zip(&earlier.slots).enumerate() {
                if live.is_none_or(|live| live.binary_search(&(slot as u32)).is_ok())
                    && let Some(joined) = joiner.join(ours, theirs, JoinedWord::Slot)
                {
                    *ours = joined;
                }
            }
            space.meter.spend_on_lanes(joiner.lanes);
            if !joiner.is_wider {
                return;
            }
            state.ranks = union(&[state.ranks, earlier.ranks.clone()]);
        }
        agenda.pending.extend((pc != stop).then(|| point.clone()));
        agenda.states.insert(point, state);
    }

    /// Saves the loop the rounds in which its counters would become unknown, unless its first turn or each is of use.
    fn start_turn(&mut self, skim: &Skim, group: &Group, it: &CodeLoop) {
        let turns = self.remaining_turns(group, it);
        let kept = it.index.filter(|_| turns.is_some_and(|turns| turns <= MOST_TURNS));
        if turns != Some(0) {
            for &(slot, _) in
                it.assigned.iter().filter(|own| Some(own.0) != kept && (!it.talks || Some(own.0) == it.index))
            {
                let old = self.run.frames[group.frame].slots[slot as usize].read(&group.ranks);
                let new = self.lost(skim, &old);
                self.run.set_slot(group.frame, &group.ranks, slot, new);
            }
        }
    }

    /// The positions that a branch may lead to, each with its ranks.
    fn arms(&mut self, group: &Group, code: &Code, parts_ranks: bool) -> Vec<(Pc, Ranks)> {
        let (op, mut arms) = (&code.ops[group.pc as usize], BTreeMap::<Pc, Vec<Ranks>>::new());
        for (pc, part) in self.parts_by_arm(group, op) {
            self.run.space.meter.spend_on_lanes(2 * part.cost());
            let ranks = if parts_ranks { part.ranks } else { group.ranks.clone() };
            let positions = pc.map_or_else(|_| op.successors(group.pc), |pc| vec![pc]);
            positions.into_iter().for_each(|pc| arms.entry(pc).or_default().push(ranks.clone()));
        }
        arms.into_iter().map(|(pc, sets)| (pc, union(&sets))).collect()
    }

    /// One unknown value for all ranks, which leads wherever this one does, and has the skim for its only reason.
    pub(super) fn lost(&mut self, skim: &Skim, value: &Value) -> Value {
        if value.is_plain() {
            return Value::unknown(skim.why);
        }
        let any = self.run.for_all_ranks(value, skim.why);
        let doubts = &mut self.run.space.doubts;
        let any = doubts.blur(any, skim.why);
        Value::unknown(doubts.pointing_as(skim.why, any))
    }

    /// Likewise, unless it is known on all ranks.
    pub(super) fn plainly(&mut self, skim: &Skim, value: Value) -> Value {
        if value.doubt().is_some() { self.lost(skim, &value) } else { value }
    }

    /// The pointers in a form through which nothing is replaced. Numbers, literals and functions stay as they are.
    pub(super) fn vague(&mut self, skim: &Skim, pointer: &Value) -> Value {
        let is_fixed = |it: Scalar| {
            let kind = self.run.space.memory[ObjectId::locate(it.bits).0].kind;
            it.is_address() && matches!(kind, ObjectKind::Constant | ObjectKind::Function(_))
        };
        match pointer {
            Value::Same(it) if is_fixed(*it) => pointer.clone(),
            _ if pointer.is_plain() => pointer.clone(),
            _ => self.lost(skim, pointer),
        }
    }

    /// The value of an aggregate is its address, which does not matter if it `is_numeric`.
    pub(super) fn assign_weakly(
        &mut self,
        skim: &mut Skim,
        group: &Group,
        to: &Destination,
        value: Value,
        origin: Origin,
        is_numeric: bool,
    ) {
        match to {
            &Destination::Slot(slot, _) => {
                let value = self.plainly(skim, value);
                self.run.set_slot(group.frame, &group.ranks, slot, value);
                skim.define(group, (skim.visit(), slot), origin);
            }
            Destination::Scalar(address, shape) => {
                let address = self.run.evaluate(group, address);
                self.store_weakly(skim, group, &address, *shape, value, origin);
            }
            Destination::Aggregate(address, bytes) => {
                let (address, bytes) = (self.run.evaluate(group, address), Value::int(*bytes as i64));
                let (address, from) = (self.vague(skim, &address), self.vague(skim, &value));
                match address.doubt().filter(|_| is_numeric) {
                    Some(pointer) => {
                        let size = Some(bytes.at(0).bits);
                        self.run.space.smear_as(&skim.ranks, pointer, size, skim.why, Overwrite::Lightly)
                    }
                    None => self.run.space.copy(&skim.ranks, &address, &from, &bytes),
                }
            }
        }
    }

    /// A place that has never been set, and gets only one value, keeps it: the program reads it only once it is there.
    pub(super) fn store_weakly(
        &mut self,
        skim: &mut Skim,
        group: &Group,
        address: &Value,
        shape: Shape,
        value: Value,
        origin: Origin,
    ) {
        let Some(pointer) = self.vague(skim, address).doubt() else { return };
        skim.note_store(group, pointer, shape, origin);
        let (space, size) = (&mut self.run.space, shape.bytes());
        if address.doubt().is_none() && value.doubt().is_none() {
            let (old, mut is_new) = (space.load_shaped(&group.ranks, address, shape), false);
            let fits = old.zip(&value, |old, new| {
                let is_unwritten = old.doubt().is_some_and(|why| space.doubts.is_unwritten(why));
                is_new |= is_unwritten;
                Scalar::int((is_unwritten || old == new).into())
            });
            let is_whole = |raw: &Scalar| [0, size.into()].contains(&raw.tag().unknown_bytes().count_ones());
            if fits == Value::int(1) && space.load(&group.ranks, address, size).stored().iter().all(is_whole) {
                if is_new {
                    space.store(&group.ranks, address, size, value);
                }
                return;
            }
        }
        let written = self.lost(skim, &value).doubt().unwrap_or(skim.why);
        let (space, overwrite) = (
            &mut self.run.space,
            if size == 8 || shape.is_floating() { Overwrite::Lightly } else { Overwrite::Perhaps },
        );
        let noted = space.vague_writes.take();
        space.smear_as(&skim.ranks, pointer, Some(size.into()), written, overwrite);
        space.vague_writes = noted;
    }
}
