//! Decides, at each turn of a loop, whether to run it, to summarise the rest of it, or to try to multiply it.
//!
//! A loop that does not communicate gets a small allowance. When that is spent, the rest is summarised: what it writes
//! becomes unknown, and remembers the loop. If traffic then depends on such a value, the next pass runs the loop.
//! A loop that has cost much and has been summarised before is skipped at once, by its sketch.

use std::rc::Rc;

use super::{Machine, Stepped};
use crate::evaluate::code::{Code, CodeLoop, LoopSketch};
use crate::evaluate::execution::{Group, LoopRun};
use crate::evaluate::memory::Meter;
use crate::evaluate::values::{Affine, DoubtId, Reason, Scalar, Shortcut, Variety};

/// The work of one run at which it pays to start again, with what decides its branches.
const COSTLY_DOUBT: u64 = 4_000_000;
/// A loop that communicates is summarised only if more turns than this are left, since a summary takes a few itself.
const TURNS_OF_A_SUMMARY: u64 = 3;
/// Over budget, a loop with up to this many turns left is still run. Its counter often chooses a direction.
const SHORT_EXCHANGE: u64 = 8;
const MANY_RANKS: usize = 256;
const LONG_SET_UP: u64 = 32;

impl Machine<'_> {
    pub fn enter_loop(&mut self, group: &Group, code: &Code, index: usize) {
        let is_set_up = self.run.is_running_set_up() && self.enters_set_up(group, &code.loops[index]);
        let Meter { work, effort, floating, .. } = self.run.space.meter;
        let run = LoopRun { entered: effort, began: work, effort, work, floating, is_set_up, ..LoopRun::default() };
        self.run.frames[group.frame].loops[index] = run;
        self.reset_widening(group.frame, group.pc + 1);
    }

    /// Why the rest of a loop that communicates is summarised, if it is. `has_gaps` tells of its last turn.
    fn reason_to_summarise(&mut self, group: &Group, it: &CodeLoop, has_gaps: bool, has_sent: bool) -> Option<DoubtId> {
        let (is_over_budget, is_on_reserve) = (self.run.is_over_budget(), self.run.is_on_reserve());
        let turns = (has_gaps || is_on_reserve).then(|| self.remaining_turns(group, it))?;
        let work = turns.zip(self.loop_records[it.region].turn_work).map(|(turns, work)| turns.saturating_mul(work));
        let is_long = turns > Some(TURNS_OF_A_SUMMARY) && work.is_some_and(|work| self.run.is_costly(work));
        // A few turns without a message may well build what later ones need, such as the levels of a hierarchy.
        let is_long = is_long && (has_sent || turns > Some(LONG_SET_UP));
        let why = if is_over_budget {
            let is_short = turns.is_some_and(|turns| turns <= SHORT_EXCHANGE) && !self.run.is_far_over_budget();
            (!is_short).then(|| self.run.budget_doubt(Some(it.span)))?
        } else {
            (is_long && !self.run.is_asked_for(Shortcut::Loop(it.region))).then_some(())?;
            // Its counts are unknown already, or too costly, so further turns could only add peers. A summary finds those.
            self.run.lessons.note_numerical(it.region);
            self.skip_doubt(it)
        };
        Some(self.run.space.doubts.with_shared(why, group.ranks.len() == self.run.space.world))
    }

    pub fn turn(&mut self, group: &mut Group, code: &Code, index: usize) -> Stepped {
        let it = &code.loops[index];
        if self.scheduler.arrive(group, self.run.is_speculating()) {
            return Stepped::Parts(Vec::new());
        }
        let meter = self.run.space.meter;
        let run = &mut self.run.frames[group.frame].loops[index];
        let record = self.loop_records.entry(it.region).or_default();
        let turn_work = record.note_turn(run, meter);
        let since = std::mem::replace(&mut run.unknowns, self.run.log.unknowns());
        let has_sent = std::mem::replace(&mut run.sends, self.run.log.sends()) != self.run.log.sends();
        let (is_first, failed_attempts) = (run.turns == 0, record.failed_attempts);
        run.turns += 1;
        if run.turns <= 2 {
            run.communications = self.communications;
        }
        let is_quiet = run.turns > 2 && run.communications == self.communications && !record.talks_late;
        if !it.talks {
            self.run.credit_turn(Shortcut::Loop(it.region), turn_work);
        }
        if it.talks && self.skim_loop(group, code, it) {
            return Stepped::Onward;
        }
        if let Some(flow) = self.widen(group, it) {
            return flow;
        }
        if it.talks {
            self.run.log.fold(&mut self.run.frames[group.frame].loops[index].fold);
            let cannot_multiply = failed_attempts > 0 || self.run.uncertainty().is_some();
            if cannot_multiply
                && is_quiet
                && let Some(flow) = self.skip_quiet_loop(group, code, index, turn_work)
            {
                return flow;
            }
            let has_gaps = !is_first && cannot_multiply && self.run.log.has_unknown_counts(since);
            if let Some(why) = self.reason_to_summarise(group, it, has_gaps, has_sent) {
                return Stepped::Summary { index, why };
            }
            if self.run.uncertainty().is_none() && !self.mpi.is_serving() && self.multiply(group, code, index) {
                return if group.ranks.is_empty() { Stepped::Parts(Vec::new()) } else { Stepped::Onward };
            }
        } else if is_first && self.run.is_summarising() && self.remaining_turns(group, it) == Some(0) {
            // Its summary would stand for turns that never take place.
        } else if self.run.is_summarising()
            || !self.must_run(it)
                && self.is_spent(group, code, index)
                && !self.is_in_needed_nest(code, it)
                && !self.is_in_wanted_sort(group)
                && !self.is_nearly_done(group, code, index)
                && !self
                    .watcher
                    .as_mut()
                    .is_some_and(|it| it.grants_turn(&self.run, &self.run.frames[group.frame].loops[index], turn_work))
        {
            return self.skip_loop(group, code, index);
        } else {
            self.question_forks(group, it, index, turn_work);
            self.skip_idle_turns(group, code, index, is_first);
        }
        group.pc += 1;
        Stepped::Onward
    }

    /// Now and then, looks whether a long silent loop has taken both arms of a branch in its last turn.
    fn question_forks(&mut self, group: &Group, it: &CodeLoop, index: usize, turn_work: u64) {
        let LoopRun { turns, work, .. } = self.run.frames[group.frame].loops[index];
        if let Some((condition, _)) = self.last_fork.filter(|fork| fork.1 + turn_work > work)
            && turns >= 4
            && turns.is_power_of_two()
            && self.remaining_turns(group, it).is_some_and(|turns| turns.saturating_mul(turn_work) > COSTLY_DOUBT)
        {
            self.run.ask_to_decide(Shortcut::Loop(it.region), condition);
            self.loop_records[it.region].is_blind |= group.ranks.len() >= MANY_RANKS;
        }
    }

    fn skip_loop(&mut self, group: &mut Group, code: &Code, index: usize) -> Stepped {
        let it = &code.loops[index];
        let (why, turns) = (self.skip_doubt(it), self.remaining_turns(group, it));
        if self.is_numerical(code, index) {
            self.run.lessons.note_numerical(it.region);
        }
        let record = &self.loop_records[it.region];
        if let Some(operations) = record.estimate(turns)
            && turns != Some(0)
            && !self.mpi.is_serving()
            && !self.must_stop_in(group.frame, it)
            // A sketch does not show what the loop reads.
            && !self.watcher.as_ref().is_some_and(|it| it.watches_memory())
            && let Some(sketch) = self.sketch(code, index)
            && self.run.apply_sketch(group, &sketch, why)
        {
            if sketch.calls_libraries {
                self.libc.spoil(&mut self.run, &group.ranks, Some("errno"), why);
            }
            (group.pc, group.operations) = (sketch.exit, group.operations.saturating_add(operations));
            return Stepped::Onward;
        }
        if (self.loop_records[it.region].is_wide() || self.run.setting.is_taken_for_long)
            && self.skim_loop(group, code, it)
        {
            return Stepped::Onward;
        }
        Stepped::Summary { index, why }
    }

    pub fn sketch(&mut self, code: &Code, index: usize) -> Option<Rc<LoopSketch>> {
        let key = (std::ptr::from_ref(code), index);
        if !self.caches.sketches.contains_key(&key) {
            let (program, survey) = (self.run.program, &self.run.setting.survey);
            let mut code_of = |function, threading| self.code(function, threading);
            let sketch = LoopSketch::of(program, survey, &mut code_of, code, &code.loops[index]);
            self.caches.sketches.insert(key, sketch.map(Rc::new));
        }
        self.caches.sketches[&key].clone()
    }

    /// The most turns that the loop's counter leaves any rank.
    pub fn remaining_turns(&mut self, group: &Group, it: &CodeLoop) -> Option<u64> {
        let counter = it.counter.as_ref()?;
        let (now, bound) = (self.run.evaluate(group, &counter.variable), self.run.evaluate(group, &counter.bound));
        let doubts = &self.run.space.doubts;
        let number = |it: Scalar| {
            it.doubt().is_none_or(|it| doubts[it].drift.is_some_and(|it| !it.is_mark())).then_some(it.bits as i64)
        };
        let formula =
            |it: Scalar| number(it).map(|it| i128::from(it).into()).or_else(|| doubts.formula_of(it).cloned());
        Variety::of([&now, &bound]).lanes().try_fold(0, |most: u64, lane| {
            let distance: Affine = formula(bound.at(lane))? - formula(now.at(lane))?;
            let distance = (distance * counter.step.signum().into()).extent().high;
            let distance = (distance + i128::from(counter.inclusive)).clamp(0, u64::MAX.into()) as u64;
            Some(most.max(distance.div_ceil(counter.step.unsigned_abs())))
        })
    }

    pub fn skip_doubt(&mut self, it: &CodeLoop) -> DoubtId {
        self.run.space.doubts.taken.insert(Shortcut::Loop(it.region));
        self.run.stock_doubt(it.span, "loop", |run| {
            let reason = Reason::new("this loop computes it, and is too costly to run", Some(it.span));
            run.space.doubts.skipped(Shortcut::Loop(it.region), reason.with_remedy(run.more_effort()))
        })
    }
}
