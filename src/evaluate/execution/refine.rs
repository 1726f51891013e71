//! Passes over the program, each of which runs more of it than the last, within a budget.
//!
//! There is no static slice. The first pass skips all costly computation, and each unknown value remembers what was
//! skipped for it. The next pass runs just the skipped work that the traffic turned out to depend on: first what
//! decides peers and messages, then bytes, then collectives. Numerical work is taken up last, since it is the most
//! costly and the least likely to help: for a count, only once a whole pass has given the peers.

use rustc_hash::{FxHashMap, FxHashSet};

use super::files::FileLessons;
use super::log::Gap;
use super::{Execution, PassSetting};
use crate::diagnostic::{Diagnostic, Result};
use crate::evaluate::values::{DoubtId, Reason, Shortcut};
use crate::evaluate::{Effort, EvaluationOptions};
use crate::ir::{InstructionId, RegionId, Span};
use crate::traffic::{Action, Event, Step, Times, Traffic, WorldRank};

const MOST_PASSES: usize = 60;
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
const MOST_LANES: u32 = 4096;
const WORK_BETWEEN_CHECKS: u64 = 1 << 17;

/// What earlier passes found out.
#[derive(Clone, Default)]
pub struct Lessons {
    /// Each with the most important gap that it may close.
    needed: FxHashMap<Shortcut, Gap>,
    /// The skipped loops that compute with floating-point numbers.
    numerical: FxHashSet<RegionId>,
    /// Wildcard receives that more than one sender may reach first.
    racing: FxHashSet<InstructionId>,
    /// Those of them whose order could not be shown not to matter.
    ordered: FxHashSet<InstructionId>,
    /// Sends whose buffer is changed while they are pending.
    refilled: FxHashSet<InstructionId>,
    pub(super) files: FileLessons,
    /// Whether a send with a request may be cancelled, so that a later message takes its place.
    cancels_sends: bool,
    /// Whether the program reaches a block both by a pointer that it has aligned and by the raw one.
    pub(super) uses_raw_blocks: bool,
    /// Set when this pass has relied on something that it has since learnt to be false.
    pub(super) is_pass_void: bool,
}

impl Lessons {
    #[inline]
    pub fn is_pass_void(&self) -> bool {
        self.is_pass_void
    }

    pub fn cancels_sends(&self) -> bool {
        self.cancels_sends
    }

    pub fn is_racing(&self, receive: InstructionId) -> bool {
        self.racing.contains(&receive)
    }

    pub fn order_matters(&self, receive: InstructionId) -> bool {
        self.ordered.contains(&receive)
    }

    pub fn note_numerical(&mut self, region: RegionId) {
        self.numerical.insert(region);
    }

    fn is_numerical(&self, shortcut: &Shortcut) -> bool {
        matches!(shortcut, Shortcut::Loop(region) if self.numerical.contains(region))
    }

    /// Whether the work has yet to be asked for, for a gap that is as important.
    fn is_new(&self, shortcut: &Shortcut, gap: Gap) -> bool {
        *shortcut != Shortcut::Cohorts
            && self.needed.get(shortcut).is_none_or(|&known| gap == Gap::Peers && known != gap)
    }

    fn ask_for(&mut self, wanted: Vec<(Shortcut, Gap)>) {
        self.needed.extend(wanted);
        self.forget_doubts();
    }

    /// What a pass has concluded from unknown pointers and names may not hold in one that knows more.
    fn forget_doubts(&mut self) {
        self.uses_raw_blocks = false;
        self.files.forget_doubtful_races();
    }

    pub fn note_race(&mut self, receive: InstructionId) {
        self.is_pass_void |= self.racing.insert(receive);
    }

    pub fn is_refilled(&self, send: InstructionId) -> bool {
        self.refilled.contains(&send)
    }

    pub fn note_refilled(&mut self, send: InstructionId) {
        self.is_pass_void |= self.refilled.insert(send);
    }

    pub fn note_cancelled_send(&mut self) {
        self.is_pass_void |= !std::mem::replace(&mut self.cancels_sends, true);
    }

    pub fn note_order_matters(&mut self, receive: InstructionId) {
        self.ordered.insert(receive);
        self.is_pass_void = true;
    }
}

/// Limits on the work of one pass.
#[derive(Clone, Copy)]
pub struct Budget {
    /// Beyond this, work that no peer depends on is skipped, even if it was asked for.
    optional: u64,
    /// Beyond this, communicating loops are summarised; later silent calls are skipped, and at last the ranks given up.
    essential: u64,
    /// The work of earlier passes, and of all that are allowed, for showing progress.
    spent: u64,
    total: u64,
    /// The part of `spent` that went into work which nothing had asked for. It is not charged to the search for peers.
    lavished: u64,
    /// The work in this pass that is not charged, the point up to which it has been counted, and how much more may be.
    credit: u64,
    credited_until: u64,
    credit_left: u64,
    next_check: u64,
    /// The gaps that have been looked at, and the work at which the pass ends early because peers need another.
    gaps_seen: usize,
    cut_at: Option<u64>,
    is_cut: bool,
    /// Later passes give every loop more, since each pass finds only the next few that are needed.
    generosity: u64,
    /// The work, over all passes, that may go into the counts of messages.
    for_counts: u64,
    /// One pass may skip nothing, for as long as that is cheap: in a small run, it is faster than summaries are.
    is_lavish: bool,
    has_lavished: bool,
    /// Set once skipping has cost a pass its peers. From then on a pass skips nothing at its very start, and then
    /// only numerical work for a while, since a set-up that is half skipped can cost more than all of it.
    runs_set_up: bool,
    /// Whether an earlier pass has gone to its end and found every peer.
    has_peers: bool,
}

/// A kind of gap, and the work that might close it.
type Remedies = (Gap, Vec<(Shortcut, Gap)>);

impl Budget {
    fn new(options: &EvaluationOptions) -> Budget {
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
        }
    }

    fn lavish_limit(&self) -> u64 {
        self.optional.min(self.for_counts / 3)
    }

    /// The work up to which a pass runs the loops that are not numerical.
    fn set_up_limit(&self) -> u64 {
        if self.runs_set_up { self.essential / 2 } else { 0 }
    }

    /// Whether numerical work is worth running for a count. It is not if a loop of unknown length computes so much
    /// that a few turns would use the budget up.
    fn counts_take_numerics(&self, steps: &[Step], is_void: bool) -> bool {
        let in_open_loops = || estimated_operations(steps, FEW_TURNS) - estimated_operations(steps, 0);
        if is_void { self.has_peers } else { in_open_loops().saturating_mul(WORK_OF_AN_OPERATION) < self.for_counts }
    }

    fn note_cut(&mut self, work: u64) {
        let unasked = if self.is_lavish { work } else { work.min(self.set_up_limit()) };
        self.lavished = (self.lavished + unasked).min(self.essential);
        self.generosity = (2 * self.generosity).min(MOST_GENEROUS);
        if self.has_peers && !self.is_lavish {
            self.optional = self.optional.saturating_sub(work);
        }
    }

    /// Chooses how much the pass after that one runs unasked. `operations` are those of a whole pass.
    fn prepare(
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

    fn spent_on(&self, gap: Gap) -> u64 {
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
fn estimated_operations(steps: &[Step], unknown_turns: u64) -> u64 {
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

/// `run_pass` runs the program from its start to its end.
pub fn refine(
    setting: &PassSetting,
    run_pass: &mut dyn for<'a> FnMut(Execution<'a>) -> Execution<'a>,
) -> Result<Traffic> {
    let (options, mut lessons) = (setting.options, Lessons::default());
    let (mut budget, work_for) = (Budget::new(options), |gap| options.effort.work_for(gap, options.ranks));
    let essential = budget.essential;
    // With the most important gap that it has.
    let mut best: Option<(Traffic, Gap)> = None;
    for pass in 0.. {
        lessons.is_pass_void = false;
        budget.cut_at = budget.is_lavish.then_some(budget.lavish_limit());
        let mut run = run_pass(Execution::new(setting, &mut lessons, budget));
        run.check_views();
        let work = run.charged_work();
        budget.credit_left = run.budget.credit_left;
        let is_cut = run.budget.is_cut || run.budget.cut_at.is_some_and(|cut| work >= cut);
        let is_void = is_cut || run.lessons.is_pass_void;
        let wanted = run.wanted(budget.counts_take_numerics(&run.log.traffic.steps, is_void));
        budget.spent += work;
        if is_void {
            let was_lavish = budget.is_lavish;
            let may_help = is_cut && !was_lavish
                || !is_cut && lessons.files.has_doubtful_races() && pass < MOST_PASSES && budget.spent < essential / 2;
            if is_cut {
                budget.note_cut(work);
                let is_spent = budget.has_peers && !was_lavish && budget.optional < work;
                if is_spent || best.is_some() && budget.spent + work > 2 * essential {
                    break;
                }
            } else {
                (best, budget.has_peers) = (None, false);
            }
            // A pass that has only learnt of a race is tried again as it was.
            if is_cut || may_help && !was_lavish {
                budget.prepare(pass, options.ranks, wanted.as_ref(), None, &mut lessons);
            }
            wanted.into_iter().filter(|_| may_help).for_each(|wanted| lessons.ask_for(wanted.1));
            continue;
        }
        let gap = run.log.gaps.iter().map(|it| it.0).min().unwrap_or(Gap::Messages).min(Gap::Messages);
        if best.as_ref().is_some_and(|best| gap < best.1 || gap == best.1 && work > essential) {
            break;
        }
        let operations = estimated_operations(&run.log.traffic.steps, 1);
        (best, budget.has_peers) = (Some((run.into_traffic()?, gap)), gap > Gap::Peers);
        let Some(wanted) = wanted else { break };
        budget.optional = work_for(wanted.0).saturating_sub(budget.spent_on(wanted.0));
        if budget.optional < work || pass >= MOST_PASSES {
            break;
        }
        budget.prepare(pass, options.ranks, Some(&wanted), Some(operations), &mut lessons);
        lessons.ask_for(wanted.1);
    }
    Ok(best.map(|best| best.0).unwrap_or_default())
}

impl Execution<'_> {
    /// The work that counts against the budget.
    #[inline]
    fn charged_work(&self) -> u64 {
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

    /// The work that has yet to be asked for, and that might close the gap. Numerical work counts only `with_numerics`.
    fn remedies(&self, gap: Gap, why: DoubtId, with_numerics: bool) -> impl Iterator<Item = (Shortcut, Gap)> {
        let (lessons, shortcuts) = (&*self.lessons, self.space.doubts.shortcuts(why));
        // A count that depends on numerics, or on ranks within a cohort, stays unknown, whatever else is run for it.
        let is_lasting = |it: &Shortcut| *it == Shortcut::Cohorts || !with_numerics && lessons.is_numerical(it);
        let is_futile = gap > Gap::Peers && shortcuts.iter().any(is_lasting);
        let is_remedy =
            move |it: &&Shortcut| !is_futile && lessons.is_new(it, gap) && (with_numerics || !lessons.is_numerical(it));
        shortcuts.iter().filter(is_remedy).map(move |&it| (it, gap))
    }

    /// The most important kind of gap that more work might close, and that work.
    fn wanted(&self, counts_take_numerics: bool) -> Option<Remedies> {
        let is_whole = !self.lessons.is_pass_void;
        let mut gaps = Vec::from_iter(self.log.gaps.iter().copied().collect::<FxHashSet<_>>());
        // Of two requests for the same work, the later counts.
        gaps.sort_unstable_by_key(|it| std::cmp::Reverse(it.0));
        let ask = |kinds: &[Gap], with_numerics: bool| {
            let meant = gaps.iter().filter(|it| kinds.contains(&it.0));
            let remedies: Vec<_> = meant.flat_map(|it| self.remedies(it.0, it.1, with_numerics)).collect();
            Some((remedies.last()?.1, remedies))
        };
        let is_quick = self.setting.options.effort == Effort::Quick;
        let first = &[Gap::Peers, Gap::Choices, Gap::Messages][..if is_quick { 2 } else { 3 }];
        let later = [Gap::Choices, Gap::Messages, Gap::Bytes, Gap::Collectives, Gap::Checks];
        (ask(&[Gap::Peers], false).and_then(|_| ask(first, false))).or_else(|| ask(&[Gap::Peers], true)).or_else(|| {
            later.into_iter().find_map(|gap| ask(&[gap], counts_take_numerics || gap == Gap::Bytes && is_whole))
        })
    }

    /// Once peers are unknown the rest of a pass is slow and says little, so it ends soon if another can do better.
    fn is_in_vain(&mut self) -> bool {
        let (work, budget) = (self.charged_work(), self.budget);
        if budget.cut_at.is_none() && self.space.trial_depth() == 0 {
            let EvaluationOptions { effort, ranks, .. } = *self.setting.options;
            let is_affordable = |gap: Gap| {
                gap <= Gap::Messages && budget.spent_on(gap) + 3 * work < effort.work_for(gap, ranks) / 3 * 2
            };
            let can_do_better = |&(gap, why): &(Gap, DoubtId)| {
                is_affordable(gap) && self.remedies(gap, why, gap == Gap::Peers || budget.has_peers).next().is_some()
            };
            let new = self.log.gaps.get(budget.gaps_seen..).unwrap_or_default();
            self.budget.cut_at = new.iter().any(can_do_better).then_some(work + work / 4);
            self.budget.gaps_seen = self.log.gaps.len();
        }
        self.budget.cut_at.is_some_and(|cut| work >= cut)
    }

    /// A loop that peers need is about to spend much on both arms of a branch. Ends the pass if the next could know
    /// which arm is taken.
    pub fn ask_to_decide(&mut self, running: Shortcut, condition: DoubtId) {
        let (budget, work) = (&self.budget, self.charged_work());
        let is_worth = self.lessons.needed.get(&running) == Some(&Gap::Peers)
            && !budget.has_peers
            && budget.spent + work < budget.essential
            && self.space.trial_depth() == 0;
        if is_worth && self.remedies(Gap::Peers, condition, false).next().is_some() {
            self.log.gaps.push((Gap::Peers, condition));
            (self.budget.is_cut, self.lessons.is_pass_void) = (true, true);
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
        if self.space.trial_depth() == 0 && self.budget.essential > self.charged_work() + AFTERMATH {
            self.lost.extend(ranks);
            if self.lost.len() == self.space.world {
                self.budget.essential = self.charged_work() + AFTERMATH;
            }
        }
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

    /// Whether that much more work may go into turns that only add to counts.
    pub fn can_afford_turns(&self, work: u64) -> bool {
        let EvaluationOptions { effort, ranks, .. } = *self.setting.options;
        self.can_afford(work.saturating_add(effort.work_for_lanes(ranks)))
    }

    pub fn is_over_budget(&self) -> bool {
        self.charged_work() > self.budget.essential
    }

    pub fn is_far_over_budget(&self) -> bool {
        self.charged_work() > self.budget.essential / 4 * 5
    }

    /// The factor on the allowance of each loop.
    pub fn generosity(&self) -> u64 {
        self.budget.generosity
    }

    /// Whether the pass goes on. An error is why nothing is left for the running ranks.
    #[inline]
    pub fn may_continue(&mut self) -> std::result::Result<bool, DoubtId> {
        Ok(!self.lessons.is_pass_void && (self.space.meter.work < self.budget.next_check || self.check_budget()?))
    }

    fn check_views(&mut self) {
        self.lessons.uses_raw_blocks |= self.space.has_accessed_raw_block;
        self.lessons.is_pass_void |= self.space.has_accessed_raw_block;
    }

    /// Also reports progress.
    #[cold]
    fn check_budget(&mut self) -> std::result::Result<bool, DoubtId> {
        self.space.meter.work += std::mem::take(&mut self.space.doubts.work);
        let work = self.charged_work();
        let is_full = self.space.doubts.is_nearly_full() || self.space.memory.is_nearly_full();
        if work > self.budget.essential / 2 * 3 || is_full {
            return Err(self.budget_doubt(None));
        }
        self.check_views();
        if self.is_in_vain() {
            (self.budget.is_cut, self.lessons.is_pass_void) = (true, true);
            return Ok(false);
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
