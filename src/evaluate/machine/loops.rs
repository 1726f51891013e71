//! Decides, at each turn of a loop, whether to run it, to summarise the rest of it, or to try to multiply it.
//!
//! A loop that does not communicate gets a small allowance. When that is spent, the rest is summarised: what it writes
//! becomes unknown, and remembers the loop. If traffic then depends on such a value, the next pass runs the loop.
//! A loop that has cost much and has been summarised before is skipped at once, by its sketch.

use std::rc::Rc;

use super::idle::Idleness;
use super::{Machine, Stepped};
use crate::evaluate::code::{Code, CodeLoop, LoopSketch};
use crate::evaluate::execution::{Activation, Group, LoopRun};
use crate::evaluate::memory::Meter;
use crate::evaluate::values::{Affine, DoubtId, Reason, Scalar, Shortcut, Variety};
use crate::traffic::NOMINAL_SILENT_TURNS;

/// The effort that one run of a silent loop may take.
const ALLOWANCE: u64 = 20_000;
/// Once all its runs have taken this much, each further one gets only the small allowance.
const TOTAL_ALLOWANCE: u64 = 200_000;
const SMALL_ALLOWANCE: u64 = 500;
/// A loop that fills floating-point arrays is skipped at once if it has more turns than this.
const SHORT_COMPUTATION: u64 = 27;

/// The effort that all runs of a loop may take while the pass runs the set-up, unless its sketch is numerical.
const SET_UP_ALLOWANCE: u64 = 40_000_000;
/// Likewise for the work that many ranks add to that.
const SET_UP_LANE_WORK: u64 = 10_000_000;
/// After this many turns, that work is foreseen for the whole run.
const SAMPLED_TURNS: u64 = 64;
/// The work of one run at which it pays to start again, with what decides its branches.
const COSTLY_DOUBT: u64 = 4_000_000;
/// One run that will plainly take more than this is skipped.
pub const SET_UP_RUN: u64 = 16_000_000;
/// A loop is no part of the set-up once it has been entered this often, and has taken this much effort.
const SET_UP_ENTRIES: u32 = 64;
const SET_UP_EFFORT: u64 = 1_000_000;
/// A nest that takes more effort to build a field is not run unasked.
const LARGE_FIELD: u64 = 100_000;
/// A hot loop is numerical if it has a floating-point operation for this much effort.
const EFFORT_PER_FLOATING: u64 = 50;
/// A loop that communicates is summarised only if more turns than this are left, since a summary takes a few itself.
const TURNS_OF_A_SUMMARY: u64 = 3;
/// A loop whose turns cost more is summarised as soon as it is plain that they will not fit the budget.
const COSTLY_TURN: u64 = 1_000_000;
/// A loop that leaves each rank at most this many turns, once idle ones are skipped, is run to its end.
const FEW_ROUNDS: u64 = 16;
/// Over budget, a loop with up to this many turns left is still run. Its counter often chooses a direction.
const SHORT_EXCHANGE: u64 = 8;
/// Once all its runs have taken this much, a loop's sketch stands in for its summary.
const SKETCHED_EFFORT: u64 = 30_000;

/// All runs of a loop in this pass.
#[derive(Default)]
pub struct LoopRecord {
    effort: u64,
    work: u64,
    floating: u64,
    entries: u32,
    pub turn_work: Option<u64>,
    pub failed_attempts: u32,
    /// It may communicate after turns in which it has not.
    pub talks_late: bool,
    /// One run has taken more than [`LARGE_FIELD`], or all together more than [`SET_UP_EFFORT`].
    is_long: bool,
    /// The operations in one turn, as summaries have estimated them, by the [`magnitude`] of the turns that were left.
    estimates: Vec<(u32, u64)>,
    /// A bit for the magnitude of each run that has outlasted its allowance.
    outlasting: u64,
    pub idleness: Idleness,
}

/// Runs of about the same length cost about the same.
fn magnitude(turns: Option<u64>) -> u32 {
    turns.map_or(0, |turns| 1 + turns.max(1).ilog2().min(62))
}

impl LoopRecord {
    fn is_mostly_floating(&self) -> bool {
        self.effort > TOTAL_ALLOWANCE && self.floating * EFFORT_PER_FLOATING > self.effort
    }

    /// Whether it has cost too much, by ranks that differ in it, to be run unasked.
    fn is_wide(&self) -> bool {
        self.work.saturating_sub(self.effort) > SET_UP_LANE_WORK
    }

    pub fn note_summary(&mut self, turns: Option<u64>, turn_operations: u64) {
        self.estimates.retain(|it| it.0 != magnitude(turns));
        self.estimates.push((magnitude(turns), turn_operations));
    }

    /// Of that many turns, going by the summary that was nearest in length.
    fn estimate(&self, turns: Option<u64>) -> Option<u64> {
        let distance = |it: &&(u32, u64)| it.0.abs_diff(magnitude(turns));
        let nearest =
            self.estimates.iter().min_by_key(distance).filter(|it| distance(it) == 0 || self.effort > TOTAL_ALLOWANCE);
        nearest.map(|it| it.1.saturating_mul(turns.unwrap_or(NOMINAL_SILENT_TURNS)))
    }
}

/// Whether it is plain at the start that running the loop would be wasted.
fn is_hopeless(it: &CodeLoop, turns: u64, allowance: u64) -> bool {
    let least_effort = turns.saturating_mul(2 * it.range.len() as u64);
    it.has_one_exit && (least_effort > allowance || it.computes && turns > SHORT_COMPUTATION)
}

impl Machine<'_> {
    pub fn enter_loop(&mut self, group: &Group, code: &Code, index: usize) {
        let is_set_up = self.run.is_running_set_up() && self.enters_set_up(group, &code.loops[index]);
        let Meter { work, effort, floating, .. } = self.run.space.meter;
        let run = LoopRun { entered: effort, began: work, effort, work, floating, is_set_up, ..LoopRun::default() };
        self.run.frames[group.frame].loops[index] = run;
        self.reset_widening(group.frame, group.pc + 1);
    }

    /// What a time step does is done again and again, and a set-up only a few times.
    fn enters_set_up(&mut self, group: &Group, it: &CodeLoop) -> bool {
        let frames = &self.run.frames;
        let innermost = |(frame, pc)| {
            let frame: &Activation = &frames[frame];
            let index = frame.code.loops.iter().rposition(|it| it.range.contains(&pc))?;
            Some((!frame.code.loops[index].talks).then(|| frame.loops[index].is_set_up))
        };
        frames.stack(group.frame, group.pc).find_map(innermost).flatten().unwrap_or_else(|| {
            let record = self.loop_records.entry(it.region).or_default();
            record.entries += 1;
            record.effort < SET_UP_EFFORT || record.entries <= SET_UP_ENTRIES && !self.run.is_speculating()
        })
    }

    /// Whether the turns that are left are sure to use the budget up, if they cost what the cheaper ones so far have.
    fn will_not_fit(&mut self, group: &Group, code: &Code, index: usize, turn_work: u64) -> bool {
        let (it, &LoopRun { turns, began, work, .. }) =
            (&code.loops[index], &self.run.frames[group.frame].loops[index]);
        let turn_work = turn_work.min(work.saturating_sub(began) / turns);
        (turns > TURNS_OF_A_SUMMARY && turn_work > COSTLY_TURN && it.has_one_exit && self.run.space.trial_depth() == 0)
            && !self.run.is_asked_for(Shortcut::Loop(it.region))
            && (self.remaining_turns(group, it).filter(|&left| left > TURNS_OF_A_SUMMARY))
                .is_some_and(|left| !self.run.can_afford_turns(left.saturating_mul(turn_work)))
    }

    /// Why the rest of a loop that communicates is summarised, if it is. `has_gaps` tells of its last turn.
    fn reason_to_summarise(
        &mut self,
        group: &Group,
        it: &CodeLoop,
        has_gaps: bool,
        is_hopeless: bool,
    ) -> Option<DoubtId> {
        let is_over_budget = self.run.is_over_budget();
        let turns = (has_gaps || is_over_budget || is_hopeless).then(|| self.remaining_turns(group, it))?;
        let why = if is_hopeless && !has_gaps {
            self.run.budget_doubt(Some(it.span))
        } else if is_over_budget {
            let is_short = turns.is_some_and(|turns| turns <= SHORT_EXCHANGE) && !self.run.is_far_over_budget();
            (!is_short).then(|| self.run.budget_doubt(Some(it.span)))?
        } else {
            // Its counts are unknown already, so further turns could only add peers, which a summary finds too.
            let turns = turns.filter(|&turns| turns > TURNS_OF_A_SUMMARY)?;
            let work = self.loop_records[it.region].turn_work?.saturating_mul(turns);
            (self.run.is_costly(work) && !self.run.is_asked_for(Shortcut::Loop(it.region))).then_some(())?;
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
        record.effort += meter.effort.saturating_sub(std::mem::replace(&mut run.effort, meter.effort));
        record.is_long |= record.effort > SET_UP_EFFORT || meter.effort.saturating_sub(run.entered) > LARGE_FIELD;
        let turn_work = meter.work.saturating_sub(std::mem::replace(&mut run.work, meter.work));
        record.work += turn_work;
        if run.turns > 0 {
            record.turn_work = Some(turn_work);
        }
        record.floating += meter.floating.saturating_sub(std::mem::replace(&mut run.floating, meter.floating));
        let since = std::mem::replace(&mut run.unknowns, self.run.log.unknowns());
        let (is_first, failed_attempts) = (run.turns == 0, record.failed_attempts);
        run.turns += 1;
        if run.turns <= 2 {
            run.communications = self.communications;
        }
        let is_quiet = run.turns > 2 && run.communications == self.communications && !record.talks_late;
        if !it.talks {
            self.run.credit_turn(Shortcut::Loop(it.region), turn_work);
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
            let is_hopeless = cannot_multiply && self.will_not_fit(group, code, index, turn_work);
            if let Some(why) = self.reason_to_summarise(group, it, has_gaps, is_hopeless) {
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
                && !self.is_in_asked_sort(group)
                && !self.is_nearly_done(group, code, index)
                && !self
                    .watcher
                    .as_mut()
                    .is_some_and(|it| it.grants_turn(&self.run, &self.run.frames[group.frame].loops[index], turn_work))
        {
            return self.skip_loop(group, code, index);
        } else {
            let fork = self.last_fork.filter(|fork| fork.1 + turn_work > meter.work && !is_first);
            if let Some((condition, _)) = fork.filter(|_| self.run.frames[group.frame].loops[index].turns == 4)
                && self.remaining_turns(group, it).is_some_and(|turns| turns.saturating_mul(turn_work) > COSTLY_DOUBT)
            {
                self.run.ask_to_decide(Shortcut::Loop(it.region), condition);
            }
            self.skip_idle_turns(group, code, index, is_first);
        }
        group.pc += 1;
        Stepped::Onward
    }

    fn must_run(&self, it: &CodeLoop) -> bool {
        let shortcut = Shortcut::Loop(it.region);
        if self.builds_large_field(it) { self.run.is_asked_for(shortcut) } else { self.run.is_needed(shortcut) }
    }

    /// Whether so little is left of a silent loop that its summary would cost more, and would spoil what it has written.
    fn is_nearly_done(&mut self, group: &Group, code: &Code, index: usize) -> bool {
        let (it, turns) = (&code.loops[index], self.run.frames[group.frame].loops[index].turns);
        self.busy_turns(it).is_some_and(|rounds| rounds <= FEW_ROUNDS && turns <= 2 * FEW_ROUNDS + 2)
            || turns > 1
                && self.remaining_turns(group, it) == Some(0)
                && !std::mem::replace(&mut self.run.frames[group.frame].loops[index].has_been_let_out, true)
    }

    /// Whether a silent loop is to be run whatever it costs, or as a part of the set-up.
    pub fn is_wanted(&self, group: &Group, code: &Code, index: usize) -> bool {
        let it = &code.loops[index];
        self.must_run(it) || self.is_in_needed_nest(code, it) || self.run.frames[group.frame].loops[index].is_set_up
    }

    /// Such a loop is no part of the set-up. Each row that it made an object of would slow every later sweep of the field.
    fn builds_large_field(&self, it: &CodeLoop) -> bool {
        it.builds_field && self.loop_records.get(it.region).is_some_and(|record| record.is_long)
    }

    /// A loop can be run only if those around it are, and is seldom of use without those inside it.
    pub fn is_in_needed_nest(&self, code: &Code, it: &CodeLoop) -> bool {
        let is_wide = self.loop_records.get(it.region).is_some_and(LoopRecord::is_wide);
        let is_related = |other: &CodeLoop| {
            let is_bulk = it.computes || is_wide || self.builds_large_field(it) && !other.builds_field;
            it.range.contains(&other.range.start) || !is_bulk && other.range.contains(&it.range.start)
        };
        let mut nest = code.loops.iter().filter(|other| !other.talks && is_related(other));
        nest.any(|other| self.run.is_asked_for(Shortcut::Loop(other.region)))
    }

    /// Whether a silent loop has had its allowance, or is sure to need more.
    pub fn is_spent(&mut self, group: &Group, code: &Code, index: usize) -> bool {
        let (it, run) = (&code.loops[index], &self.run.frames[group.frame].loops[index]);
        let (spent, done) = (self.run.space.meter.effort.saturating_sub(run.entered), run.turns - 1);
        let LoopRecord { effort, outlasting, .. } = self.loop_records[it.region];
        if run.is_set_up
            && self.run.is_running_set_up()
            && !self.loop_records[it.region].is_wide()
            && (effort < SET_UP_EFFORT || effort <= SET_UP_ALLOWANCE && self.run.can_afford_set_up())
            && !self.loop_records[it.region].is_mostly_floating()
            && !self.builds_large_field(it)
            && !self.sketch(code, index).is_some_and(|it| it.is_numerical)
        {
            if done == SAMPLED_TURNS {
                let LoopRun { work, began, .. } = self.run.frames[group.frame].loops[index];
                let turns = self.busy_turns(it).or_else(|| self.remaining_turns(group, it)).unwrap_or(0);
                let is_wide = work.saturating_sub(began).saturating_sub(spent).saturating_mul(turns) / done
                    > 4 * SET_UP_LANE_WORK;
                return is_wide && it.has_one_exit;
            }
            let turn = spent.checked_div(done).unwrap_or(2 * it.range.len() as u64);
            let turns = if done <= 1 && it.has_one_exit { self.remaining_turns(group, it) } else { None };
            return turns.is_some_and(|turns| turns.saturating_mul(turn) > SET_UP_RUN);
        }
        let mut generosity = self.run.generosity().div_ceil(if it.computes { 4 } else { 1 });
        if self.builds_large_field(it) || effort > TOTAL_ALLOWANCE && generosity > 1 && self.is_numerical(code, index) {
            generosity = 1;
        }
        let is_hot = effort > generosity * TOTAL_ALLOWANCE;
        let allowance = generosity * if is_hot { SMALL_ALLOWANCE } else { ALLOWANCE };
        if spent <= allowance && done > 0 {
            return false;
        }
        let turns = self.remaining_turns(group, it).map(|turns| turns.saturating_add(done));
        let is_known_to_outlast =
            effort > SKETCHED_EFFORT && turns != Some(0) && outlasting >> magnitude(turns) & 1 == 1;
        let is_long = is_hot && turns.is_some_and(|turns| turns > SHORT_COMPUTATION);
        let is_spent = spent > allowance
            || turns.is_some_and(|turns| is_hopeless(it, turns, allowance))
            || (is_known_to_outlast && turns.is_some() || is_long) && self.sketch(code, index).is_some();
        self.loop_records[it.region].outlasting |= u64::from(is_spent) << magnitude(turns);
        is_spent
    }

    fn skip_loop(&mut self, group: &mut Group, code: &Code, index: usize) -> Stepped {
        let it = &code.loops[index];
        let (why, turns) = (self.skip_doubt(it), self.remaining_turns(group, it));
        if self.is_numerical(code, index) {
            self.run.lessons.note_numerical(it.region);
        }
        let record = &self.loop_records[it.region];
        if let Some(operations) = record.estimate(turns).filter(|_| record.effort > SKETCHED_EFFORT)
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
        Stepped::Summary { index, why }
    }

    fn sketch(&mut self, code: &Code, index: usize) -> Option<Rc<LoopSketch>> {
        let key = (std::ptr::from_ref(code), index);
        if !self.caches.sketches.contains_key(&key) {
            let (program, survey) = (self.run.program, &self.run.setting.survey);
            let mut code_of = |function, threading| self.code(function, threading);
            let sketch = LoopSketch::of(program, survey, &mut code_of, code, &code.loops[index]);
            self.caches.sketches.insert(key, sketch.map(Rc::new));
        }
        self.caches.sketches[&key].clone()
    }

    pub fn is_numerical(&mut self, code: &Code, index: usize) -> bool {
        self.loop_records[code.loops[index].region].is_mostly_floating()
            || self.sketch(code, index).map_or(code.loops[index].computes, |it| it.is_numerical)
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
        self.run.stock_doubt(it.span, "loop", |run| {
            let reason = Reason::new("this loop computes it, and is too costly to run", Some(it.span));
            run.space.doubts.skipped(Shortcut::Loop(it.region), reason.with_remedy(run.more_effort()))
        })
    }
}
