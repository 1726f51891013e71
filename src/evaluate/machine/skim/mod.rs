//! Skims a costly call or loop that communicates: finds its peers and what it may write, without running it.
//!
//! Each function is visited once for each list of arguments. Its variables follow the control flow, but memory has one
//! state for all times, which writes only widen. That is repeated until memory is at rest. A destination is then traced
//! back to the numbers and the places that it may have been copied from. If one cannot be, all is taken back.

mod calls;
mod flow;
mod origins;

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Machine;
use crate::evaluate::code::{Code, CodeLoop, Pc};
use crate::evaluate::execution::{ActivationId, Group, Invocation};
use crate::evaluate::memory::ObjectKind;
use crate::evaluate::values::{DoubtId, ObjectId, Reason, Scalar, Shortcut, Target, Value, Word};
use crate::ir::{FunctionId, Span};
use crate::traffic::Ranks;
use flow::SkimState;
use origins::{Origin, Origins};

/// The turns that a loop is taken to have, in an estimate of the messages.
const NOMINAL_TURNS: u64 = 8;
/// Code that sends fewer is run. It may be a part of the set-up, whose data later peers depend on.
const FEWEST_MESSAGES: u64 = 64;
const MOST_SWEEPS: u32 = 24;
const MOST_WORK: u64 = 60_000_000;
/// A call or a loop is not tried again after this many refusals, or once they have taken this much work.
const MOST_REFUSALS: u32 = 2;
const COSTLY_REFUSAL: u64 = 12_000_000;

/// The attempts at one call or loop that were in vain.
#[derive(Default)]
pub struct Refusals {
    /// Since the pass last went back.
    pub times: u32,
    work: u64,
}

/// An index into [`Skim::visits`]. The first is the frame in which the skim starts.
type VisitId = usize;

/// A function with some arguments.
struct Visit {
    frame: ActivationId,
    ranks: Ranks,
    arguments: Vec<Value>,
    /// The last sweep that has begun it.
    sweep: u32,
    /// Whether it has been called while it was in progress.
    is_reentered: bool,
    /// Set once it may return.
    result: Option<Word>,
    /// An estimate of the messages that it sends.
    messages: u64,
}

/// A call that communicates. A send comes with the origin of its destination.
struct SkimmedCall {
    it: Invocation,
    destination: Option<Origin>,
}

struct Skim {
    why: DoubtId,
    talks: bool,
    ranks: Ranks,
    start: Pc,
    stop: Pc,
    /// Where the paths of the scope around it meet, if that is in its frame.
    outer_stop: Option<Pc>,
    work_limit: u64,
    visits: Vec<Visit>,
    /// By the function, and the arguments of the first rank.
    index: FxHashMap<(FunctionId, Vec<Scalar>), Vec<VisitId>>,
    stack: Vec<VisitId>,
    sweep: u32,
    /// Whether the sweep has used a result that has grown since.
    is_stale: bool,
    may_exit: bool,
    origins: Origins,
    calls: Vec<SkimmedCall>,
}

/// The code cannot be skimmed, or is better run.
struct Refusal;

type Skimmed<T> = Result<T, Refusal>;

impl Machine<'_> {
    /// Tells whether the group has been moved past the loop at whose header it stands.
    pub fn skim_loop(&mut self, group: &mut Group, code: &Code, it: &CodeLoop) -> bool {
        let shortcut = Shortcut::Loop(it.region);
        let Some(stop) = it.meeting.filter(|_| self.may_skim(shortcut, it.talks)) else { return false };
        let why = if it.talks { self.skim_doubt(shortcut, it.span) } else { self.skip_doubt(it) };
        self.skim(group, code, stop, (shortcut, why), it.talks)
    }

    /// Likewise for a call that communicates.
    pub fn skim_call(&mut self, group: &mut Group, shortcut: Shortcut, span: Span) -> bool {
        self.may_skim(shortcut, true) && {
            let (code, why) = (self.run.frames[group.frame].code.clone(), self.skim_doubt(shortcut, span));
            self.skim(group, &code, group.pc + 1, (shortcut, why), true)
        }
    }

    fn skim_doubt(&mut self, shortcut: Shortcut, span: Span) -> DoubtId {
        let reason = Reason::new("this communicates, and is too costly to run", Some(span));
        self.run.space.doubts.skipped(shortcut, reason.with_remedy(self.run.more_effort()))
    }

    fn may_skim(&self, shortcut: Shortcut, talks: bool) -> bool {
        (!talks || self.run.wants_skims())
            && self.refused_skims.get(&shortcut).is_none_or(|it| it.times < MOST_REFUSALS && it.work < COSTLY_REFUSAL)
            && !self.run.is_asked_for(shortcut)
            && self.watcher.is_none()
            && self.breaks_silence.is_none()
            && self.run.space.trial_depth() == 0
            && !self.run.is_in_cohorts()
            && !self.run.is_summarising()
            && self.mpi.allows_skim()
    }

    fn skim(
        &mut self,
        group: &mut Group,
        code: &Code,
        stop: Pc,
        (shortcut, why): (Shortcut, DoubtId),
        talks: bool,
    ) -> bool {
        let (frame, ranks) = (group.frame, group.ranks.clone());
        let root = Visit::new(frame, ranks.clone(), Vec::new());
        let mut skim = Skim {
            why,
            talks,
            ranks: ranks.clone(),
            start: group.pc,
            stop,
            outer_stop: self.stop_in(frame),
            work_limit: self.run.space.meter.work + MOST_WORK,
            visits: vec![root],
            index: FxHashMap::default(),
            stack: vec![0],
            sweep: 0,
            is_stale: false,
            may_exit: false,
            origins: Origins::default(),
            calls: Vec::new(),
        };
        let began = self.run.space.meter.work;
        let (saved, slots) = (self.save(), self.run.frames[frame].slots.clone());
        let (outer_steps, older) = (self.run.open_scope(frame, Some(why)), self.run.skimmed_objects());
        self.run.set_summarising(true);
        if talks {
            self.mpi.abandon_receives(&mut self.run, &mut self.scheduler, &ranks, why);
        }
        self.libc.spoil(&mut self.run, &ranks, Some("errno"), why);
        // Destinations are traced to what memory holds from here on.
        self.run.space.memory.open_level();
        let entry = SkimState { ranks: ranks.clone(), slots: slots.clone() };
        let mut lost = None;
        let outcome = self.sweep_until_at_rest(&mut skim, code, &entry).and_then(|end| {
            let sends = self.trace_destinations(&skim, code, &entry, &mut lost)?;
            Ok((end, sends))
        });
        self.run.space.memory.close_level();
        let written = self.run.space.vague_writes.take().into_iter().flatten().map(|write| write.0);
        let written = written.chain(skim.stored_targets(&self.run.space.doubts)).collect();
        let mut born = self.run.skimmed_objects();
        born.retain(|object| older.binary_search(object).is_err());
        for visit in &skim.visits[1..] {
            self.run.frames.leave(visit.frame, 0, &mut self.run.space.memory);
        }
        let Ok((end, sends)) = outcome else {
            self.run.space.memory.undo();
            self.run.release_skimmed(&born);
            self.run.close_scope(outer_steps);
            let locals = std::mem::take(&mut self.run.frames[frame].locals);
            self.roll_back(&saved);
            self.run.frames[frame].locals = locals;
            self.run.fall_back_for(lost.as_slice(), false);
            let refusals = self.refused_skims.entry(shortcut).or_default();
            refusals.times += 1;
            refusals.work += self.run.space.meter.work - began;
            return false;
        };
        self.release_garbage(born, written, &end, why);
        self.run.frames[frame].slots = end.slots;
        if talks {
            let others = skim.calls.iter().filter(|call| call.destination.is_none()).map(|call| &call.it);
            self.mpi.record_skimmed(&mut self.run, &mut self.scheduler, &ranks, &sends, others.collect(), why);
            self.communications += 1;
        }
        self.run.close_scope(outer_steps);
        if !self.run.is_speculating() {
            self.mpi.settle_doubted_receives(&mut self.run, &mut self.scheduler);
        }
        let cause = self.run.cause(why);
        self.run.log.traffic.guessed_work.insert(cause);
        if skim.may_exit {
            self.may_end(why);
        }
        *group = group.at(ranks, stop);
        true
    }

    /// Gives the state at the skim's end. What the skim has noted is then that of a sweep which has changed nothing.
    fn sweep_until_at_rest(&mut self, skim: &mut Skim, code: &Code, entry: &SkimState) -> Skimmed<SkimState> {
        while skim.sweep < MOST_SWEEPS {
            (skim.sweep, skim.is_stale) = (skim.sweep + 1, false);
            (skim.origins, skim.calls) = Default::default();
            self.run.space.vague_writes = Some(FxHashSet::default());
            let before = (self.run.space.memory.clock(), self.run.space.escaped(), self.run.space.travellers());
            let end = self.skim_body(skim, code, skim.start, entry.clone())?;
            if skim.is_stale
                || before != (self.run.space.memory.clock(), self.run.space.escaped(), self.run.space.travellers())
            {
                continue;
            }
            if skim.talks && skim.visits[0].messages < FEWEST_MESSAGES {
                return Err(Refusal);
            }
            // One object stands for a local in all calls, so the numbers in its addresses mean nothing.
            let mut locals = skim.visits[1..].iter().flat_map(|it| self.run.frames[it.frame].locals.iter().flatten());
            if locals.any(|&local| self.run.space.memory.is_numbered(local)) {
                return Err(Refusal);
            }
            return end.filter(|end| end.ranks == skim.ranks).ok_or(Refusal);
        }
        Err(Refusal)
    }

    /// Releases the objects that the skim has allocated, and that nothing older leads to.
    fn release_garbage(&mut self, born: Vec<ObjectId>, written: BTreeSet<Target>, end: &SkimState, why: DoubtId) {
        let (space, born) = (&mut self.run.space, FxHashSet::from_iter(born));
        let written = written.into_iter().flat_map(|target| space.memory.members(target));
        let older = written.filter(|id| !born.contains(id) && space.memory[*id].kind != ObjectKind::Released);
        let mut roots: Vec<Scalar> = older.map(|id| Scalar::address(id.address())).collect();
        roots.extend([space.escaped(), space.travellers()].into_iter().flatten().map(Scalar::unknown));
        end.slots
            .iter()
            .for_each(|word| word.each_stored(|scalar| roots.extend((!scalar.is_plain()).then_some(scalar))));
        let reached = Value::unknown(space.reachable(roots, why));
        let kept = FxHashSet::from_iter(space.objects_behind(&reached));
        let mut garbage = Vec::from_iter(born.difference(&kept).copied());
        garbage.sort_unstable();
        self.run.release_skimmed(&garbage);
    }
}

impl Visit {
    fn new(frame: ActivationId, ranks: Ranks, arguments: Vec<Value>) -> Visit {
        Visit { frame, ranks, arguments, sweep: 0, is_reentered: false, result: None, messages: 0 }
    }
}

impl Skim {
    fn visit(&self) -> VisitId {
        self.stack[self.stack.len() - 1]
    }
}
