//! Watches one pass for `check`: writes the run's [`History`], and finds the faults that need the ranks' memory.
//!
//! Invariants:
//! - Only what surely happens is a fault or an entry. What may happen, or has an unknown argument, is an omission.
//! - Watching spends none of the evaluation's budget.
//! - Where MPI has a choice the watcher makes one, so that the pass is one run that a conforming MPI can give.

mod accesses;
mod arguments;
mod branches;
mod buffers;
mod c_types;
mod call;
mod cohorts;
mod collectives;
mod handles;
mod holds;
mod messages;
mod objects;
mod overflow;
mod polls;
mod process;
mod requests;
mod wildcards;
mod windows;

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use cohorts::Coarseness;
pub use overflow::Overflow;
pub use wildcards::Choice;

use super::MpiState;
use super::communicator::FamilyId;
use crate::evaluate::execution::{ActivationId, Execution};
use crate::evaluate::schedule::Scheduler;
use crate::evaluate::values::{DoubtId, Subgroup, Value};
use crate::evaluate::{Effort, execution::Gap};
use crate::history::{CallId, CallSite, CircleId, DatatypeId, Deed, EntryId, Fault, History, HistoryMark};
use crate::history::{Omission, Place};
use crate::ir::{FunctionId, Name, Span};
use crate::traffic::{PerRank, Ranks, WorldRank};

/// How the choices that MPI has are made in one run.
#[derive(Clone, Default)]
pub struct Course {
    /// The option to take at each of the first wildcards that have several.
    pub picks: Vec<usize>,
    /// Later wildcards take the sender that came last, and not the first.
    pub takes_last: bool,
    /// A test fails once before it succeeds, and of several complete requests the last is taken.
    pub is_reluctant: bool,
    /// The statements in which to look for integer overflow.
    pub suspects: FxHashSet<Span>,
}

/// What watching one pass gave.
pub struct Observed {
    pub history: History,
    pub choices: Vec<Choice>,
    /// Whether a reluctant course would be another run.
    pub has_polls: bool,
    pub overflows: Vec<Overflow>,
    pub coarseness: Coarseness,
}

pub struct Watcher {
    course: Course,
    /// The functions that may free, complete or end something of MPI's.
    meddlers: Rc<FxHashSet<FunctionId>>,
    history: History,
    state: WatchState,
    calls: FxHashMap<(u32, Span, Option<FunctionId>), CallId>,
    circles: FxHashMap<(FamilyId, WorldRank, i64), CircleId>,
    datatypes: FxHashMap<i64, DatatypeId>,
    aliases: Vec<handles::Alias>,
    requests: Vec<Rc<requests::Request>>,
    sizes: objects::UnevenSizes,
    c_types: c_types::CheckedTypes,
    branches: branches::Branches,
    arbiter: wildcards::Arbiter,
    effort: accesses::ExtraEffort,
    overflows: Vec<Overflow>,
}

/// With the history, what a trial that fails takes back. The rest only grows.
#[derive(Clone)]
struct WatchState {
    processes: process::Processes,
    handles: handles::Handles,
    requests: requests::RequestTable,
    holds: holds::Holds,
    windows: windows::Windows,
    polling: polls::Polling,
    freed: objects::EarlyFrees,
    probed: messages::Probed,
    /// The latest receive from any source, by its rank and the number of its request.
    wildcards: FxHashMap<(WorldRank, u32), EntryId>,
    coarseness: Coarseness,
}

pub struct SavedWatch(WatchState, HistoryMark);

/// The watcher at work, with all that it can reach.
pub struct Watch<'w, 'a> {
    run: &'w mut Execution<'a>,
    scheduler: &'w mut Scheduler,
    mpi: &'w mut MpiState,
    own: &'w mut Watcher,
}

/// The call has a fault that ends the run, or cannot be followed. That has been noted.
struct Refused;

type Checked<T = ()> = Result<T, Refused>;

/// The lanes that pass a test which looks only at these values.
fn lanes_where(ranks: &Ranks, values: &[&Value], mut test: impl FnMut(usize) -> bool) -> Option<Subgroup> {
    if are_uniform(values) { test(0).then(|| Subgroup::whole(ranks)) } else { Subgroup::filter(ranks, test) }
}

/// What each lane makes of these values.
fn per_rank<T: Clone + PartialEq>(ranks: &Ranks, values: &[&Value], mut make: impl FnMut(usize) -> T) -> PerRank<T> {
    if are_uniform(values) { PerRank::Same(make(0)) } else { (0..ranks.len()).map(make).collect() }
}

fn are_uniform(values: &[&Value]) -> bool {
    values.iter().all(|value| matches!(value, Value::Same(_)))
}

/// `None` for an unknown, and for an address.
fn number(value: &Value, lane: usize) -> Option<i64> {
    Some(value.at(lane)).filter(|it| it.is_plain()).map(|it| it.bits as i64)
}

impl Watcher {
    pub fn new(run: &mut Execution, course: &Course, meddlers: Rc<FxHashSet<FunctionId>>) -> Watcher {
        let factor = if run.setting.options.effort == Effort::Thorough { 100 } else { 1 };
        let (handles, requests, holds, windows, polling, freed, probed, wildcards) = Default::default();
        let processes = process::Processes::new(run.space.world);
        // A request that may be pending holds its buffer by identity.
        run.keep_identities();
        Watcher {
            course: course.clone(),
            meddlers,
            history: History { size: run.space.world as u32, ..History::default() },
            state: WatchState {
                processes,
                handles,
                requests,
                holds,
                windows,
                polling,
                freed,
                probed,
                wildcards,
                coarseness: Coarseness::default(),
            },
            calls: Default::default(),
            circles: Default::default(),
            datatypes: Default::default(),
            aliases: Vec::new(),
            requests: Vec::new(),
            sizes: Default::default(),
            c_types: Default::default(),
            branches: branches::Branches::new(&mut run.space),
            arbiter: wildcards::Arbiter::new(factor),
            effort: accesses::ExtraEffort::new(factor),
            overflows: Vec::new(),
        }
    }

    pub fn at_work<'w, 'a>(
        &'w mut self,
        run: &'w mut Execution<'a>,
        scheduler: &'w mut Scheduler,
        mpi: &'w mut MpiState,
    ) -> Watch<'w, 'a> {
        Watch { run, scheduler, mpi, own: self }
    }

    pub fn save(&self) -> SavedWatch {
        SavedWatch(self.state.clone(), self.history.mark())
    }

    pub fn roll_back(&mut self, SavedWatch(state, mark): &SavedWatch) {
        self.state = state.clone();
        self.history.roll_back(mark);
    }

    pub fn into_observed(self) -> Observed {
        let Watcher { history, arbiter, overflows, state: WatchState { coarseness, .. }, .. } = self;
        Observed { history, choices: arbiter.choices, has_polls: arbiter.has_polls, overflows, coarseness }
    }
}

impl Watch<'_, '_> {
    /// Does something whose work is not charged to the evaluation.
    pub fn freely<T>(&mut self, act: impl FnOnce(&mut Self) -> T) -> T {
        let meter = self.run.space.meter;
        let result = act(self);
        self.run.space.meter = meter;
        result
    }

    /// Reports what is left over at the end of the pass.
    pub fn finish(&mut self) {
        self.report_open_requests();
        self.report_open_epochs();
        self.report_leaks();
        self.report_skipped_collectives();
    }

    /// A trial's turn stands for many. The history holds it once, which is right only if no other rank counts them.
    pub fn repeat(&mut self, SavedWatch(_, mark): &SavedWatch, ranks: &Ranks, frame: ActivationId, span: Span) {
        let is_in_cohorts = self.run.is_in_cohorts();
        if is_in_cohorts {
            self.own.history.add_turn(mark);
        }
        let history = &self.own.history;
        let is_outside = |rank: &WorldRank| ranks.lane_of(*rank).is_none();
        let is_unmatched = self.mpi.exchange.channels.version() > 0;
        let is_open = |deed: &Deed| match deed {
            Deed::Collective(part) => history.circles[part.circle as usize].members.iter().any(is_outside),
            Deed::Send(envelope, _) | Deed::Receive(envelope) if !is_in_cohorts => {
                is_unmatched || envelope.peer.stored().iter().flatten().any(is_outside)
            }
            _ => false,
        };
        if history.entries_since(mark).iter().any(|entry| is_open(&entry.deed)) {
            let call = self.call_id(frame, span, None);
            self.lose(ranks, call, "the turns of this loop are not matched with those of other ranks", None);
        }
    }

    /// Why the running operation may not happen.
    fn uncertainty(&self) -> Option<DoubtId> {
        self.run.uncertainty().or(self.run.is_speculating().then_some(self.run.space.doubts.undefined))
    }

    fn call_id(&mut self, frame: ActivationId, span: Span, callee: Option<FunctionId>) -> CallId {
        let (run, context) = (&*self.run, self.run.frames[frame].context);
        let Watcher { calls, history, .. } = &mut *self.own;
        *calls.entry((context.0, span, callee)).or_insert_with(|| {
            let callers = std::iter::successors(run.contexts.get(context).call, |call| run.contexts.get(call.0).call);
            let spans = [span].into_iter().chain(callers.map(|call| run.program[call.1].span));
            // What happens in our model of the C library is shown at the user's call.
            let mut places = spans.filter(|&span| !run.program.sources.is_system(span)).map(Place::Source);
            history.calls.push(CallSite {
                name: callee.map_or_else(Name::default, |callee| run.program[callee].name.clone()),
                place: places.next().unwrap_or(Place::Source(span)),
                callers: places.collect(),
            });
            history.calls.len() as CallId - 1
        })
    }

    fn place(&self, call: CallId) -> Place {
        self.own.history.call(call).place.clone()
    }

    /// `None` once nothing more of these ranks is matched.
    fn record(&mut self, ranks: &Ranks, call: CallId, deed: Deed) -> Option<EntryId> {
        (!self.own.state.processes.are_lost(ranks)).then(|| self.own.history.push(ranks, call, deed))
    }

    /// What would be a fault is only an omission while it is not certain that it happens.
    fn report(&mut self, call: CallId, fault: Fault) {
        match self.uncertainty() {
            None if self.own.state.processes.has_failed(fault.ranks[0]) => {}
            None => self.own.history.add_fault(fault),
            why => {
                self.ask_for_single_ranks();
                self.omit(&fault.ranks, call, &format!("it is not known whether {}", fault.message), why)
            }
        }
    }

    /// Notes that something is not checked for these ranks, and asks the next pass for what would settle it.
    fn omit(&mut self, ranks: &Ranks, call: CallId, what: &str, why: Option<DoubtId>) {
        self.note_blind_spot(why);
        if !self.own.state.processes.are_lost(ranks) {
            self.add_omission(ranks, call, what, why, Gap::Checks);
        }
    }

    /// Nothing that these ranks do from here on is matched with other ranks.
    fn lose(&mut self, ranks: &Ranks, call: CallId, what: &str, why: Option<DoubtId>) -> Refused {
        self.note_blind_spot(why);
        if !self.own.state.processes.are_lost(ranks) {
            self.own.state.coarseness.is_lost |= why.is_none_or(|why| self.is_due_to_cohorts(why));
            self.add_omission(ranks, call, what, why, Gap::Messages);
            self.own.history.push(ranks, call, Deed::Lost);
            self.own.state.processes.lose(ranks);
        }
        Refused
    }

    fn add_omission(&mut self, ranks: &Ranks, call: CallId, what: &str, why: Option<DoubtId>, gap: Gap) {
        self.ask_to_settle(why, gap);
        let (doubts, sources) = (&self.run.space.doubts, &self.run.program.sources);
        let place = self.place(call);
        if self.own.history.has_omission_at(&place) && (gap != Gap::Messages || self.own.history.has_loss_at(&place)) {
            return;
        }
        let reasons: Vec<_> = why.iter().flat_map(|&why| doubts.chain(why)).map(|it| doubts.reason(it)).collect();
        let reason = match reasons.last().map(|root| (root, root.span.filter(|&span| !sources.is_system(span)))) {
            Some((root, Some(span))) => format!("{what}: {} ({})", root.what, sources.position(span)),
            Some((root, None)) => format!("{what}: {}", root.what),
            None => what.to_owned(),
        };
        let remedy = reasons.iter().rev().find_map(|reason| reason.remedy.as_deref());
        let notes = Vec::from_iter(remedy.map(|remedy| format!("`{remedy}` may settle it")));
        let (rank, stamp, is_loss) = (ranks[0], self.own.history.stamp(), gap == Gap::Messages);
        self.own.history.omissions.push(Omission { place, reason, notes, rank, stamp, is_loss });
    }

    /// Asks the next pass to do without the shortcuts behind a doubt.
    fn ask_to_settle(&mut self, why: Option<DoubtId>, gap: Gap) {
        let space = &self.run.space;
        // In a trial, more gaps would only make the loop run turn by turn.
        if let Some(why) = why.filter(|&why| !space.doubts.shortcuts(why).is_empty() && space.trial_depth() == 0) {
            self.run.log.note_gap(gap, why);
        }
    }
}
