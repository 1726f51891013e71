//! The work that a pass may do, and what it may spend that on.

use super::Execution;
use super::lessons::Lessons;
use super::log::Gap;
use super::refine::Remedies;
use crate::diagnostic::Diagnostic;
use crate::evaluate::values::{DoubtId, Reason, Shortcut};
use crate::evaluate::{Effort, EvaluationOptions};
use crate::ir::{InstructionId, Span};
use crate::traffic::{Action, Event, Step, Times, WorldRank};

/// With more ranks, work that nothing has asked for is tried one pass later, since it is more often in vain.
const FEW_RANKS: u32 = 256;
const MOST_GENEROUS: u64 = 32;
/// A pass that runs the set-up skips nothing until it has done this part of the work that counts may take.
const LAVISH_START: u64 = 25;
/// What a loop that runs until it converges, or until a given time, has at the least.
const FEW_TURNS: u64 = 8;
const WORK_OF_AN_OPERATION: u64 = 3;
/// The work that is left for a pass once every rank may send anywhere.
const AFTERMATH: u64 = 10_000_000;
/// What each of that many ranks adds to the normal budget for peers. Beyond them, evaluation would take minutes.
const WORK_FOR_A_LANE: u64 = 45_000;
const RESERVES_OF_A_LAST_PASS: u64 = 4;
const MOST_LANES: u32 = 4096;
const WORK_BETWEEN_CHECKS: u64 = 1 << 17;

/// Limits on the work of one pass.
#[derive(Clone, Copy)]
pub struct Budget {
    /// Beyond this, work that no peer depends on is skipped, even if it was asked for.
    pub(super) optional: u64,
    /// Beyond this, communicating loops are summarised; later silent calls are skipped, and at last the ranks given up.
    pub(super) essential: u64,
    /// The work of earlier passes, and of all that are allowed, for showing progress.
    pub(super) spent: u64,
    total: u64,
    /// The part of `spent` that went into work which nothing had asked for. It is not charged to the search for peers.
    lavished: u64,
    /// The work in this pass that is not charged, the point up to which it has been counted, and how much more may be.
    credit: u64,
    credited_until: u64,
    pub(super) credit_left: u64,
    next_check: u64,
    /// The gaps that have been looked at, and the work at which the pass ends early because peers need another.
    pub(super) gaps_seen: usize,
    pub(super) cut_at: Option<u64>,
    pub(super) is_cut: bool,
    /// Later passes give every loop more, since each pass finds only the next few that are needed.
    generosity: u64,
    /// The work, over all passes, that may go into the counts of messages.
    for_counts: u64,
    /// One pass may skip nothing, for as long as that is cheap: in a small run, it is faster than summaries are.
    pub(super) is_lavish: bool,
    has_lavished: bool,
    /// Set once skipping has cost a pass its peers. From then on a pass skips nothing at its very start, and then
    /// only numerical work for a while, since a set-up that is half skipped can cost more than all of it.
    runs_set_up: bool,
    /// Whether an earlier pass has gone to its end and found every peer.
    pub(super) has_peers: bool,
    /// Set once a pass that is too long to be made again has gone back.
    is_last: bool,
}

impl Budget {
    pub(super) fn new(options: &EvaluationOptions) -> Budget {
        let essential = options.effort.work_for(Gap::Peers, options.ranks);
        Budget {
            optional: essential / 2,
            essential,
            spent: 0,
            total: 2 * essential,
            lavished: 0,
            credit: 0,
            credited_until: 0,
            credit_left: if options.effort == Effort::Quick { 0 } else { essential / 2 },
            next_check: 0,
            gaps_seen: 0,
            cut_at: None,
            is_cut: false,
            generosity: 1,
            for_counts: options.effort.work_for(Gap::Messages, options.ranks),
            is_lavish: false,
            has_lavished: false,
            runs_set_up: false,
            has_peers: false,
            is_last: false,
        }
    }

    pub(super) fn lavish_limit(&self) -> u64 {
        self.optional.min(self.for_counts / 3)
    }

    /// The work up to which a pass runs the loops that are not numerical.
    fn set_up_limit(&self) -> u64 {
        if self.runs_set_up { self.essential / 2 } else { 0 }
    }

    /// Whether numerical work is worth running for a count. It is not if a loop of unknown length computes so much
    /// that a few turns would use the budget up.
    pub(super) fn counts_take_numerics(&self, steps: &[Step], is_void: bool) -> bool {
        let in_open_loops = || estimated_operations(steps, FEW_TURNS) - estimated_operations(steps, 0);
        if is_void { self.has_peers } else { in_open_loops().saturating_mul(WORK_OF_AN_OPERATION) < self.for_counts }
    }

    pub(super) fn note_cut(&mut self, work: u64) {
        let unasked = if self.is_lavish { work } else { work.min(self.set_up_limit()) };
        self.lavished = (self.lavished + unasked).min(self.essential);
        self.generosity = (2 * self.generosity).min(MOST_GENEROUS);
        if self.has_peers && !self.is_lavish {
            self.optional = self.optional.saturating_sub(work);
        }
    }

    /// Chooses how much the pass after that one runs unasked. `operations` are those of a whole pass.
    pub(super) fn prepare(
        &mut self,
        pass: usize,
        ranks: u32,
        wanted: Option<&Remedies>,
        operations: Option<u64>,
        lessons: &mut Lessons,
    ) {
        let is_time = ranks <= FEW_RANKS || pass > 0;
        let wants_numerics = wanted.is_some_and(|it| it.1.iter().any(|it| lessons.is_numerical(&it.0)));
        let may_pay = match self.has_peers {
            true => operations.is_none_or(|operations| operations < self.lavish_limit()),
            false => self.runs_set_up && wants_numerics,
        };
        self.is_lavish = is_time && may_pay && !self.has_lavished;
        self.has_lavished |= self.is_lavish;
        let starts_set_up = is_time && !self.has_peers && !self.runs_set_up;
        self.runs_set_up |= starts_set_up;
        if self.is_lavish || starts_set_up {
            lessons.forget_doubts();
        }
    }

    pub(super) fn spent_on(&self, gap: Gap) -> u64 {
        self.spent - if gap == Gap::Peers || !self.has_peers { self.lavished } else { 0 }
    }
}

impl Effort {
    /// The option that allows more.
    pub(in crate::evaluate) fn next(self) -> Option<&'static str> {
        match self {
            Effort::Quick => Some("--effort normal"),
            Effort::Normal => Some("--effort thorough"),
            Effort::Thorough => None,
        }
    }

    /// The work, over all passes, that may go into closing that kind of gap.
    pub(in crate::evaluate) fn work_for(self, gap: Gap, ranks: u32) -> u64 {
        let (base, per_rank) = match (self, gap) {
            (Effort::Quick, Gap::Peers | Gap::Choices) => (100_000_000, 5_000),
            (Effort::Quick, Gap::Messages) => (10_000_000, 500),
            (Effort::Quick, _) => (1_000_000, 500),
            (Effort::Normal, Gap::Peers | Gap::Choices) => (300_000_000, 5_000),
            (Effort::Normal, Gap::Messages) => (200_000_000, 5_000),
            (Effort::Normal, Gap::Checks) => (5_000_000, 500),
            (Effort::Normal, _) => (100_000_000, 5_000),
            (Effort::Thorough, _) => (20_000_000_000, 200_000),
        };
        base + per_rank * u64::from(ranks) + if gap <= Gap::Choices { self.work_for_lanes(ranks) } else { 0 }
    }

    fn work_for_lanes(self, ranks: u32) -> u64 {
        if self == Effort::Normal { WORK_FOR_A_LANE * u64::from(ranks.min(MOST_LANES)) } else { 0 }
    }
}

/// An estimate of each rank's operations in the steps, if each loop of unknown length has that many turns.
pub(super) fn estimated_operations(steps: &[Step], unknown_turns: u64) -> u64 {
    let of_step = |step: &Step| match step {
        Step::Event(Event { action: Action::Compute { operations }, .. }) => *operations,
        Step::Event(_) => 0,
        Step::Repeat { times, body } => estimated_operations(body, unknown_turns).saturating_mul(match times {
            Times::Exactly(turns) => *turns,
            Times::Maybe(_) => 1,
            Times::Unknown(_) => unknown_turns,
        }),
    };
    steps.iter().map(of_step).fold(0, u64::saturating_add)
}

impl Execution<'_> {
    /// The work that counts against the budget.
    #[inline]
    pub(super) fn charged_work(&self) -> u64 {
        self.space.meter.work.saturating_sub(self.budget.credit)
    }

    /// Notes a turn of a silent loop, which has taken that much work. If peers have asked for the loop, the budget is
    /// mostly spared it, so that a long set-up leaves as much for the rest of the run as a short one.
    pub fn credit_turn(&mut self, shortcut: Shortcut, turn_work: u64) {
        if self.lessons.needed.get(&shortcut) == Some(&Gap::Peers) && !self.is_speculating() {
            let (work, budget) = (self.space.meter.work, &mut self.budget);
            let credit = (turn_work.min(work.saturating_sub(budget.credited_until)) / 8 * 7).min(budget.credit_left);
            (budget.credit, budget.credit_left) = (budget.credit + credit, budget.credit_left - credit);
            budget.credited_until = work;
        }
    }

    /// Adds to the bytes that a call has carried in this pass, and gives their sum.
    pub fn count_carried(&mut self, call: InstructionId, bytes: u64) -> u64 {
        let carried = self.carried.entry(call).or_default();
        *carried += bytes;
        *carried
    }

    /// Notes that these ranks may send anywhere.
    pub fn note_lost(&mut self, ranks: impl Iterator<Item = WorldRank>) {
        if self.space.trial_depth() == 0 {
            self.lost.extend(ranks);
            // The pass may go back, rather than on.
            self.budget.next_check = 0;
        }
    }

    /// The pass has gone back. The work that a race has cost is not charged. If the pass lacks peers or counts, and is
    /// too long to be made again, it skims from now on, and gets the reserves of the passes that will not be made.
    pub(super) fn start_over(&mut self, lost_to_race: Option<u64>) {
        let EvaluationOptions { effort, ranks, .. } = *self.setting.options;
        let (budget, essential) = (&mut self.budget, effort.work_for(Gap::Peers, ranks));
        self.lost.clear();
        (budget.gaps_seen, budget.credit) = (0, budget.credit + lost_to_race.unwrap_or(0));
        budget.is_last |=
            self.space.meter.work > essential / 2 && (lost_to_race.is_none() || self.log.has_unknown_counts(0));
        budget.essential =
            essential + if budget.is_last { RESERVES_OF_A_LAST_PASS * effort.work_for_lanes(ranks) } else { 0 };
    }

    pub fn is_needed(&self, shortcut: Shortcut) -> bool {
        let is_starting = self.budget.runs_set_up && self.charged_work() < self.budget.for_counts / LAVISH_START;
        self.budget.is_lavish || is_starting && !self.is_speculating() || self.is_asked_for(shortcut)
    }

    pub fn is_asked_for(&self, shortcut: Shortcut) -> bool {
        let limit = |&gap: &Gap| if gap == Gap::Peers { self.budget.essential } else { self.budget.optional };
        self.lessons.needed.get(&shortcut).is_some_and(|gap| self.charged_work() < limit(gap))
    }

    pub fn is_running_set_up(&self) -> bool {
        self.budget.runs_set_up && !self.is_over_budget() && !self.is_summarising()
    }

    pub fn can_afford_set_up(&self) -> bool {
        self.charged_work() < self.budget.set_up_limit()
    }

    /// Whether that much more work would take a large part of the budget.
    pub fn is_costly(&self, work: u64) -> bool {
        work > self.budget.essential.saturating_sub(self.charged_work()) / 8
    }

    pub fn can_afford(&self, work: u64) -> bool {
        self.charged_work().saturating_add(work) <= self.budget.essential
    }

    /// Likewise for a pass that goes back.
    pub(super) fn can_afford_again(&self, work: u64) -> bool {
        let EvaluationOptions { effort, ranks, .. } = *self.setting.options;
        let reserves = RESERVES_OF_A_LAST_PASS * effort.work_for_lanes(ranks);
        self.charged_work() + work <= effort.work_for(Gap::Peers, ranks) + reserves
    }

    /// Whether at most that part of the budget is left which ranks add to it. It is kept for peers.
    pub fn is_on_reserve(&self) -> bool {
        let EvaluationOptions { effort, ranks, .. } = *self.setting.options;
        self.setting.is_taken_for_long || self.budget.is_last || !self.can_afford(effort.work_for_lanes(ranks))
    }

    /// Whether costly code that communicates is to be skimmed. That is of no use once every rank may send anywhere.
    pub fn wants_skims(&self) -> bool {
        self.is_on_reserve() && self.lost.len() < self.space.world
    }

    pub fn is_over_budget(&self) -> bool {
        self.charged_work() > self.budget.essential
    }

    /// The work beyond the budget after which the ranks are given up.
    fn overdraft(&self) -> u64 {
        (self.budget.essential / 2).min(self.setting.options.effort.work_for(Gap::Peers, 0) / 2)
    }

    pub fn is_far_over_budget(&self) -> bool {
        self.charged_work() > self.budget.essential + self.overdraft() / 2
    }

    /// The factor on the allowance of each loop.
    pub fn generosity(&self) -> u64 {
        self.budget.generosity
    }

    /// Whether the pass goes on. An error is why nothing is left for the running ranks.
    #[inline]
    pub fn may_continue(&mut self) -> std::result::Result<bool, DoubtId> {
        Ok(!self.lessons.is_pass_void() && (self.space.meter.work < self.budget.next_check || self.check_budget()?))
    }

    /// Also reports progress.
    #[cold]
    fn check_budget(&mut self) -> std::result::Result<bool, DoubtId> {
        self.space.meter.work += std::mem::take(&mut self.space.doubts.work);
        let work = self.charged_work();
        let is_full = self.space.doubts.is_nearly_full() || self.space.memory.is_nearly_full();
        if work > self.budget.essential + self.overdraft() || is_full {
            return Err(self.budget_doubt(None));
        }
        self.check_views();
        if self.is_in_vain() || self.setting.options.is_stopped() {
            (self.budget.is_cut, self.lessons.is_pass_void) = (true, true);
            return Ok(false);
        }
        if self.lessons.is_pass_void() {
            return Ok(false);
        }
        if self.lost.len() == self.space.world {
            self.budget.essential = self.budget.essential.min(work + AFTERMATH);
        }
        self.budget.next_check = self.space.meter.work + WORK_BETWEEN_CHECKS;
        if let Some(progress) = &self.setting.options.progress {
            progress(((self.budget.spent + work) as f64 / self.budget.total as f64).min(1.0));
        }
        Ok(true)
    }

    pub fn more_effort(&self) -> Option<String> {
        self.setting.options.effort.next().map(String::from)
    }

    pub fn budget_doubt(&mut self, span: Option<Span>) -> DoubtId {
        let note = Diagnostic::note("the evaluation's budget ran out, so the rest of the run is less certain");
        self.log.report_generally(
            self.more_effort().into_iter().fold(note, |note, more| note.with_note(format!("`{more}` raises it"))),
        );
        let reason = Reason::new("the evaluation's budget ran out", span);
        self.space.doubts.because(reason.with_remedy(self.more_effort()))
    }
}
