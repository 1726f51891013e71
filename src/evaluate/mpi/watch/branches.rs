//! Branches: those that part the ranks, and those on unknown inputs that let some ranks skip a collective.
//!
//! Each rank counts the collectives of the whole world in evaluated memory, where the arms of an unknown branch are
//! joined. If the arms make equally many, the count stays known.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Watch;
use super::call::Call;
use crate::evaluate::code::{Code, CodeOp, Destination, Formula, Pc, Slot, effects_of};
use crate::evaluate::execution::Group;
use crate::evaluate::memory::{Column, Space};
use crate::evaluate::values::{DoubtId, Reason, ReasonWeight, Scalar, Shape, Subgroup, Value};
use crate::history::{CallId, Deed, Parting, Place, Rule};
use crate::ir::{BinaryOp, FunctionId, Program, Span};
use crate::mpi::{self, Kind, Trait};
use crate::traffic::{Ranks, WorldRank};

pub struct Branches {
    tally: Column,
    endings: Vec<Ending>,
    /// The branches on unknown values, each with whether it reads its rank's own clock.
    forks: FxHashMap<Span, (CallId, bool)>,
    /// Whether a branch decides which calls of MPI are made.
    matters: FxHashMap<Span, bool>,
    is_given_up: bool,
}

/// Ranks that call `MPI_Finalize` after that many collectives, or with a `why` may do so.
struct Ending {
    ranks: Ranks,
    tally: Scalar,
    why: Option<DoubtId>,
}

impl Branches {
    pub fn new(space: &mut Space) -> Branches {
        let (endings, forks, matters, is_given_up) = Default::default();
        Branches { tally: Column::new(space, 1, 8), endings, forks, matters, is_given_up }
    }

    pub fn give_up(&mut self) {
        self.is_given_up = true;
    }
}

fn reads_clock(program: &Program, function: FunctionId) -> bool {
    mpi::lookup(&program[function].name).is_some_and(|call| call.is(Trait::Clock))
        || effects_of(program, function).is_some_and(|effects| effects.reads_clock)
}

/// Whether the value is made from a variable that only ever gets the time, and so never another rank's.
fn holds_own_time(program: &Program, code: &Code, formula: &Formula, seen: &mut FxHashSet<Slot>) -> bool {
    let mut slots = Vec::new();
    formula.each_slot(&mut |slot| slots.push(slot));
    slots.into_iter().any(|slot| {
        let sets_it = |op: &&CodeOp| matches!(op.destination(), Some(&Destination::Slot(to, _)) if to == slot);
        let mut changes = code
            .ops
            .iter()
            .filter(sets_it)
            .filter(|op| !matches!(op, CodeOp::Assign { value: Formula::Constant(_), .. }))
            .peekable();
        seen.insert(slot)
            && changes.peek().is_some()
            && changes.all(|op| match op {
                CodeOp::Call(call) => call.direct.is_some_and(|callee| reads_clock(program, callee)),
                CodeOp::Assign { value, .. } => holds_own_time(program, code, value, seen),
                _ => false,
            })
    })
}

impl Watch<'_, '_> {
    fn tally(&mut self, ranks: &Ranks) -> Value {
        self.run.space.load_shaped(ranks, &self.own.branches.tally.address(0), Shape::INT)
    }

    pub(super) fn count_collective(&mut self, call: &Call) {
        let Some(family) = &call.family else { return self.own.branches.give_up() };
        if family.communicators.first().is_some_and(|only| only.0.members.len() == self.run.space.world) {
            let tally = self.tally(call.ranks());
            let more =
                self.run.space.apply(&tally, |space, it| space.binary(BinaryOp::Add, Shape::INT, it, Scalar::int(1)));
            self.run.space.store(call.ranks(), &self.own.branches.tally.address(0), 4, more);
        }
    }

    pub(super) fn note_ending(&mut self, ranks: &Ranks, why: Option<DoubtId>) {
        for (tally, part) in Subgroup::by_value(ranks, &self.tally(ranks)) {
            self.own.branches.endings.push(Ending { ranks: part.ranks, tally, why });
        }
    }

    /// The group goes on as `sure`, and as `unsure` ranks whose way depends on the doubt.
    pub fn branch(
        &mut self,
        group: &Group,
        code: &Code,
        span: Span,
        sure: &[Group],
        unsure: Option<(&[Ranks], DoubtId)>,
    ) {
        if let Some((ranks, why)) = unsure {
            self.note_blind_choice(why);
            return ranks.iter().for_each(|ranks| self.fork(&group.at(ranks.clone(), group.pc), code, span, why));
        }
        if sure.len() < 2 || self.uncertainty().is_some() || !self.decides_calls(group.pc, code, span) {
            return;
        }
        let (history, place) = (&mut self.own.history, Place::Source(span));
        let (stamp, sides) = (history.stamp(), Vec::from_iter(sure.iter().map(|part| part.ranks.clone())));
        history.partings.pop_if(|last| last.stamp == stamp && last.place == place && last.sides == sides);
        history.partings.push(Parting { stamp, place, sides });
    }

    /// Whether there is a call that communicates or ends MPI between a branch and where its arms meet.
    fn decides_calls(&mut self, pc: Pc, code: &Code, span: Span) -> bool {
        *self.own.branches.matters.entry(span).or_insert_with(|| {
            let end = code.meetings[pc as usize].map_or(code.ops.len(), |meeting| meeting as usize);
            let is_call = |op: &CodeOp| matches!(op, CodeOp::Call(call) if call.direct.is_none_or(|it| self.own.meddlers.contains(&it)));
            code.ops.get(pc as usize..end).is_some_and(|ops| ops.iter().any(is_call))
        })
    }

    fn fork(&mut self, group: &Group, code: &Code, span: Span, why: DoubtId) {
        let doubts = &self.run.space.doubts;
        if doubts.reason(doubts[why].reason).weight != ReasonWeight::Inherent {
            return;
        }
        let (program, op, is_shared) = (self.run.program, &code.ops[group.pc as usize], doubts[why].shared);
        let arms = op.successors(group.pc);
        let last = self.own.history.entries.last();
        let is_noted = last.is_some_and(|last| matches!(last.deed, Deed::Overhear) && last.ranks == group.ranks);
        if self.own.state.windows.is_any_open()
            && !is_noted
            && code.loops_at(group.pc).any(|it| arms.iter().any(|&arm| !it.continues_from(arm)))
        {
            // The loop may be waiting for another rank to write into a window.
            let call = self.call_id(group.frame, span, None);
            self.record(&group.ranks, call, Deed::Overhear);
        }
        if is_shared && group.ranks.len() == self.run.space.world {
            return;
        }
        if !self.own.branches.forks.contains_key(&span) {
            let is_timed = matches!(op, CodeOp::Branch { condition, .. } if holds_own_time(program, code, condition, &mut FxHashSet::default()));
            let call = self.call_id(group.frame, span, None);
            self.own.branches.forks.insert(span, (call, is_timed));
        }
        // The evaluator leaves out an arm that ends in a failure, though `MPI_Finalize` may wait there for the others.
        let finalises = |&arm: &Pc| {
            let calls = code.ops[arm as usize..]
                .iter()
                .map_while(|op| if let CodeOp::Call(call) = op { Some(call) } else { None });
            let mut kinds = calls.filter_map(|call| mpi::lookup(&program[call.direct?].name)).map(|call| call.kind);
            kinds.find(|kind| !kind.is_local()) == Some(Kind::Finalize)
        };
        if self.uncertainty().is_none() && arms.iter().any(finalises) {
            let step = || Reason::new("this branch depends on it", Some(span));
            let why = self.run.space.doubts.link(why, span, step);
            self.note_ending(&group.ranks, Some(why));
        }
    }

    /// The call that reads what the doubt comes from, if that is an input of the program.
    fn input_behind(&self, why: DoubtId) -> Option<(Span, FunctionId)> {
        let (program, doubts) = (self.run.program, &self.run.space.doubts);
        let root = doubts.reason(doubts.chain(why).last()?).span?;
        let call = program.instructions.values().find(|it| it.span == root)?.call()?;
        let callee = program.direct_callee(call)?;
        let is_input =
            reads_clock(program, callee) || effects_of(program, callee).is_some_and(|it| it.input || it.outside);
        is_input.then_some((root, callee))
    }

    pub(super) fn report_skipped_collectives(&mut self) {
        let (endings, world) = (std::mem::take(&mut self.own.branches.endings), self.run.space.world);
        if self.own.branches.is_given_up
            || self.run.ranks_in(world) < 2
            || endings.iter().all(|it| it.why.is_none() && it.tally.is_plain())
        {
            return;
        }
        // For each rank, the count that it has on every path.
        let mut counts: Vec<Option<Option<Scalar>>> = vec![None; world];
        for ending in &endings {
            let own = Some(ending.tally).filter(|tally| tally.is_plain());
            for count in ending.ranks.iter().map(|rank| rank.index()) {
                counts[count] = Some(own.filter(|_| counts[count].is_none_or(|earlier| earlier == own)));
            }
        }
        let steady = counts.iter().zip(0..).find_map(|(count, rank)| Some((WorldRank(rank), (*count)??)));
        for ending in endings.iter().filter(|ending| steady.is_none_or(|steady| steady.1 != ending.tally)) {
            let Some(why) = ending.tally.doubt().or(ending.why) else { continue };
            let doubts = &self.run.space.doubts;
            let fork = doubts.chain(why).find_map(|reason| self.own.branches.forks.get(&doubts.reason(reason).span?));
            let (Some(&(call, is_timed)), Some((span, input))) = (fork, self.input_behind(why)) else { continue };
            let (rank, input) = (self.named(ending.ranks[0]), mpi::libc_name(&self.run.program[input].name));
            let message = match steady {
                Some((other, _)) => {
                    let other = self.named(other);
                    format!("depending on `{input}`, rank {rank} makes other collectives than rank {other}")
                }
                None if is_timed && !ending.tally.is_plain() => {
                    format!("each rank decides by its own clock, from `{input}`, whether to make a collective")
                }
                None => continue,
            };
            let fault = self.own.history.fault(Rule::CollectiveMismatch, call, ending.ranks.clone(), message).warning();
            let mut fault = fault
                .with(&Place::Source(span), "the input is read here")
                .with_note("let one rank decide, and broadcast what it finds");
            fault.stamp = 0;
            self.own.history.add_fault(fault);
        }
    }
}
