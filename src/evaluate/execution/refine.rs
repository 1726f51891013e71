//! Passes over the program, each of which runs more of it than the last, within a budget.
//!
//! There is no static slice. The first pass skips all costly computation, and each unknown value remembers what was
//! skipped for it. The next pass runs just the skipped work that the traffic turned out to depend on: first what
//! decides peers and messages, then bytes, then collectives. Numerical work is taken up last, since it is the most
//! costly and the least likely to help: for a count, only once a whole pass has given the peers.

use rustc_hash::FxHashSet;

use super::budget::{Budget, estimated_operations};
use super::lessons::Lessons;
use super::log::Gap;
use super::{Execution, PassSetting};
use crate::diagnostic::{Diagnostic, Result};
use crate::evaluate::values::{DoubtId, Shortcut};
use crate::evaluate::{Effort, EvaluationOptions};
use crate::traffic::Traffic;

const MOST_PASSES: usize = 60;

/// A kind of gap, and the work that might close it.
pub(super) type Remedies = (Gap, Vec<(Shortcut, Gap)>);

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
        (lessons.is_pass_void, lessons.setback) = (false, None);
        budget.cut_at = budget.is_lavish.then_some(budget.lavish_limit());
        let mut run = run_pass(Execution::new(setting, &mut lessons, budget));
        if options.is_stopped() {
            return Err(Diagnostic::error("the evaluation was stopped"));
        }
        run.check_views();
        let work = run.charged_work();
        budget.credit_left = run.budget.credit_left;
        let is_cut = run.budget.is_cut || run.budget.cut_at.is_some_and(|cut| work >= cut);
        let is_void = is_cut || run.lessons.is_pass_void();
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
        if budget.optional < work || pass >= MOST_PASSES || setting.is_taken_for_long && budget.has_peers {
            break;
        }
        budget.prepare(pass, options.ranks, Some(&wanted), Some(operations), &mut lessons);
        lessons.ask_for(wanted.1);
    }
    Ok(best.map(|best| best.0).unwrap_or_default())
}

impl Execution<'_> {
    /// The work that has yet to be asked for, and that might close the gap. Numerical work counts only `with_numerics`.
    pub(super) fn remedies(
        &self,
        gap: Gap,
        why: DoubtId,
        with_numerics: bool,
    ) -> impl Iterator<Item = (Shortcut, Gap)> {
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
        // Asking for counts along with peers saves a pass, but could leave a long one without the budget for its peers.
        let is_frugal = self.setting.options.effort == Effort::Quick || self.is_costly(self.space.meter.work);
        let first = &[Gap::Peers, Gap::Choices, Gap::Messages][..if is_frugal { 2 } else { 3 }];
        let later = [Gap::Choices, Gap::Messages, Gap::Bytes, Gap::Collectives, Gap::Checks];
        (ask(&[Gap::Peers], false).and_then(|_| ask(first, false))).or_else(|| ask(&[Gap::Peers], true)).or_else(|| {
            later.into_iter().find_map(|gap| ask(&[gap], counts_take_numerics || gap == Gap::Bytes && is_whole))
        })
    }

    /// Once peers are unknown the rest of a pass is slow and says little, so it ends soon if another can do better.
    pub(super) fn is_in_vain(&mut self) -> bool {
        let (work, budget) = (self.charged_work(), self.budget);
        if budget.cut_at.is_none() && self.space.trial_depth() == 0 {
            let EvaluationOptions { effort, ranks, .. } = *self.setting.options;
            let is_affordable = |gap: Gap| {
                !self.setting.is_taken_for_long
                    && gap <= Gap::Messages
                    && budget.spent_on(gap) + 3 * work < effort.work_for(gap, ranks) / 3 * 2
            };
            let can_do_better = |&(gap, why): &(Gap, DoubtId)| {
                is_affordable(gap) && self.remedies(gap, why, gap == Gap::Peers || budget.has_peers).next().is_some()
            };
            let new = self.log.gaps.get(budget.gaps_seen..).unwrap_or_default();
            self.budget.cut_at = new.iter().any(can_do_better).then_some(work + work / 4);
            let lost: Vec<_> = new.iter().filter(|it| it.0 == Gap::Peers).map(|it| it.1).collect();
            self.budget.gaps_seen = self.log.gaps.len();
            if self.budget.cut_at.is_none() && !lost.is_empty() {
                self.fall_back_for(&lost, true);
            }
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
        if is_worth && self.space.meter.work > budget.essential / 4 {
            self.fall_back_for(&[condition], false);
        } else if is_worth && self.remedies(Gap::Peers, condition, false).next().is_some() {
            self.log.gaps.push((Gap::Peers, condition));
            (self.budget.is_cut, self.lessons.is_pass_void) = (true, true);
        }
    }

    pub(super) fn check_views(&mut self) {
        self.lessons.uses_raw_blocks |= self.space.has_accessed_raw_block;
        self.lessons.is_pass_void |= self.space.has_accessed_raw_block;
    }
}
