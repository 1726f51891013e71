//! One pass over the program, as every part of the evaluator sees it: memory, frames, the log, the budget, and how
//! certain it is that what is being executed happens.
//!
//! An [`Execution`] can evaluate, assign, allocate and record. It cannot run an operation, and it cannot reach the
//! scheduler, MPI or the C library.

mod budget;
mod cohorts;
mod expression;
mod files;
mod frame;
mod heap;
mod invocation;
mod lessons;
mod levels;
mod log;
mod partition;
mod process;
mod refine;
mod session;
mod setback;
mod sketch;

use std::sync::Arc;

use std::cell::RefCell;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

pub use cohorts::{CohortLegend, CohortSearch};
pub use files::{FileFacts, read_standard_input};
pub use frame::{Activation, ActivationId, CallPath, Frames, Group, LoopRun, Observation, Recursion, Snapshot, Stage};
pub use heap::largest;
pub use invocation::Invocation;
pub use lessons::Lessons;
pub use log::{Fold, Gap, OuterList};
pub use partition::each_member;
pub use refine::refine;
pub use session::{Address, Datum, Halt, Modelled, Session, datum};

use super::EvaluationOptions;
use super::code::{Pc, Survey};
use super::compile::ResolvedAssumption;
use super::memory::Space;
use super::values::DoubtId;
use crate::diagnostic::Diagnostic;
use crate::ir::{InstructionId, Program, Span};
use crate::mpi::{Constants, Vendor};
use crate::traffic::{Ranks, WorldRank};
use budget::Budget;
use files::FileHistory;
use frame::{ContextId, Contexts};
use heap::Heap;
use levels::Levels;
use log::{Checkpoint, Log};
use setback::Milestone;

/// What all passes over one program share.
pub struct PassSetting<'a> {
    pub program: &'a Program,
    pub options: &'a EvaluationOptions,
    pub survey: Survey,
    pub assumptions: Vec<ResolvedAssumption>,
    /// Set while a lane is a cohort of ranks, rather than one.
    pub cohorts: Option<RefCell<CohortSearch>>,
    pub standard_input: Option<Arc<[u8]>>,
    /// Whether each pass skims and goes back from its start, as otherwise only a long one does. Tests set it.
    pub is_taken_for_long: bool,
}

pub struct Execution<'a> {
    pub program: &'a Program,
    pub setting: &'a PassSetting<'a>,
    pub everyone: Ranks,
    pub space: Space,
    pub frames: Frames,
    pub contexts: Contexts,
    pub log: Log<'a>,
    pub lessons: &'a mut Lessons,
    /// The last call that was begun.
    pub current_call: Span,
    budget: Budget,
    /// Oldest first.
    milestones: Vec<Milestone>,
    /// The ranks that have sent to an unknown destination.
    lost: FxHashSet<WorldRank>,
    /// The unknown branches and summarised loops in progress, outermost first.
    scopes: Vec<BranchScope>,
    course: Course,
    levels: Levels,
    /// The call paths that allocate.
    classes: IndexSet<(ContextId, Pc), FxBuildHasher>,
    /// Doubts that are made again and again, by where they arise and what kind they are.
    stock: FxHashMap<(Span, &'static str), DoubtId>,
    /// The bytes of data that each call has moved, over all ranks.
    carried: FxHashMap<InstructionId, u64>,
}

/// What has happened to the process so far, outside its memory and frames.
#[derive(Clone, Default)]
struct Course {
    /// Set once a rank may have ended under an unknown branch. No later traffic is certain.
    may_have_ended: Option<DoubtId>,
    /// Set during an action that ranks may leave out.
    is_optional: bool,
    /// Why the run fails, if it does.
    failure: Option<Diagnostic>,
    /// The last branch that led away from all communication.
    guard: Option<Span>,
    /// Set once a signal handler may run, which may write any volatile variable at any time.
    signals: Option<DoubtId>,
    heap: Heap,
    files: FileHistory,
}

/// From an unknown branch to the point where its arms meet.
struct BranchScope {
    frame: ActivationId,
    /// `None` while ranks have only parted on known conditions. It is shared while all ranks are known to take one path.
    why: Option<DoubtId>,
    /// The memory's clock when a path was last set aside. What was allocated since is the running path's alone.
    epoch: u64,
    /// Whether the running path is in a silent loop that is being summarised.
    is_in_summary: bool,
}

/// What a trial that fails goes back to, apart from memory.
pub struct SavedExecution(Frames, Course, Checkpoint, Lessons);

impl Execution<'_> {
    pub fn vendor(&self) -> Vendor {
        self.setting.options.vendor
    }

    pub fn constants(&self) -> &'static Constants {
        self.vendor().constants()
    }

    pub fn stock_doubt(&mut self, span: Span, kind: &'static str, make: impl FnOnce(&mut Self) -> DoubtId) -> DoubtId {
        let doubt = self.stock.get(&(span, kind)).copied().unwrap_or_else(|| make(self));
        *self.stock.entry((span, kind)).or_insert(doubt)
    }

    /// Why what is being executed may not happen in the run.
    pub fn uncertainty(&self) -> Option<DoubtId> {
        self.scopes.iter().rev().find_map(|scope| scope.why).or(self.course.may_have_ended)
    }

    /// Whether other paths than the running one are under way.
    #[inline]
    pub fn is_speculating(&self) -> bool {
        !self.scopes.is_empty()
    }

    pub fn is_summarising(&self) -> bool {
        self.scopes.iter().any(|scope| scope.is_in_summary)
    }

    /// Whether all ranks are known to be on the running path together, if any is. One that has ended is no exception:
    /// a collective that it misses does not complete.
    pub fn is_together(&self, ranks: &Ranks) -> bool {
        self.space.is_whole(ranks) && !self.course.is_optional
    }

    pub fn may_have_ended(&self) -> bool {
        self.course.may_have_ended.is_some()
    }

    /// Nothing that follows is certain. Gives the first reason for that.
    pub fn doubt_rest(&mut self, why: DoubtId) -> DoubtId {
        *self.course.may_have_ended.get_or_insert(why)
    }

    /// Until [`Execution::end_optional`], each rank may or may not do what is being executed.
    pub fn begin_optional(&mut self, why: DoubtId) -> (Option<DoubtId>, bool) {
        let before = (self.course.may_have_ended, std::mem::replace(&mut self.course.is_optional, true));
        self.doubt_rest(why);
        before
    }

    pub fn end_optional(&mut self, before: (Option<DoubtId>, bool)) {
        (self.course.may_have_ended, self.course.is_optional) = before;
    }

    pub fn install_signal_handler(&mut self, why: DoubtId) {
        self.course.signals = Some(why);
    }

    pub fn open_scope(&mut self, frame: ActivationId, why: Option<DoubtId>) -> OuterList {
        self.scopes.push(BranchScope { frame, why, epoch: self.space.memory.clock(), is_in_summary: false });
        self.note_scopes();
        self.space.meter.spend(50);
        self.space.memory.open_level();
        self.log.open_list()
    }

    pub fn close_scope(&mut self, outer_steps: OuterList) {
        let why = self.scopes.pop().and_then(|scope| scope.why);
        self.note_scopes();
        self.space.memory.close_level();
        self.log.close_list(outer_steps, why, &self.space.doubts);
    }

    /// The innermost scope forks again.
    pub fn note_fork(&mut self, why: DoubtId) {
        let Some(scope) = self.scopes.last_mut() else { return };
        // Ranks that have parted on a known condition are not together, whatever they branch on next.
        let earlier = scope.why.unwrap_or_else(|| self.space.doubts.private(why));
        scope.why = Some(self.space.doubts.mix(earlier, why));
        self.note_scopes();
    }

    fn note_scopes(&mut self) {
        let is_shared = |scope: &BranchScope| scope.why.is_some_and(|why| self.space.doubts[why].shared);
        self.space.set_apart(!self.scopes.iter().all(is_shared));
    }

    pub fn note_path_set_aside(&mut self) {
        self.scopes.last_mut().into_iter().for_each(|scope| scope.epoch = self.space.memory.clock());
    }

    #[inline]
    pub fn set_summarising(&mut self, is_in_summary: bool) {
        self.scopes.last_mut().into_iter().for_each(|scope| scope.is_in_summary = is_in_summary);
    }

    /// Why the paths of the innermost scope differ.
    pub fn scope_doubt(&self) -> DoubtId {
        self.scopes.last().and_then(|scope| scope.why).unwrap_or(self.space.doubts.undefined)
    }

    /// The innermost unknown branch in progress.
    pub fn last_fork(&self) -> Option<(ActivationId, DoubtId)> {
        self.scopes.iter().rev().find_map(|scope| Some((scope.frame, scope.why?)))
    }

    pub fn save(&self) -> SavedExecution {
        SavedExecution(self.frames.clone(), self.course.clone(), self.log.checkpoint(), self.lessons.clone())
    }

    pub fn roll_back(&mut self, SavedExecution(frames, course, checkpoint, lessons): &SavedExecution) {
        // A trial knows less than the run, so a race that it sees may be none. A real one shows again.
        if self.lessons.is_pass_void() {
            self.lessons.clone_from(lessons);
        }
        (self.frames, self.course) = (frames.clone(), course.clone());
        self.log.roll_back(*checkpoint);
    }
}
