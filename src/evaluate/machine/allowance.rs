//! How much of a loop that does not communicate is run before the rest of it is skipped.

use super::Machine;
use super::idle::Idleness;
use crate::evaluate::code::{Code, CodeLoop};
use crate::evaluate::execution::{Activation, Group, LoopRun};
use crate::evaluate::memory::Meter;
use crate::evaluate::values::Shortcut;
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
/// One run that will plainly take more than this is skipped.
pub const SET_UP_RUN: u64 = 16_000_000;
/// A loop is no part of the set-up once it has been entered this often, and has taken this much effort.
const SET_UP_ENTRIES: u32 = 64;
const SET_UP_EFFORT: u64 = 1_000_000;
/// A nest that takes more effort to build a field is not run unasked.
const LARGE_FIELD: u64 = 100_000;
/// A hot loop is numerical if it has a floating-point operation for this much effort.
const EFFORT_PER_FLOATING: u64 = 50;
/// A loop that leaves each rank at most this many turns, once idle ones are skipped, is run to its end.
const FEW_ROUNDS: u64 = 16;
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
    /// Many ranks have been about to spend much on both arms of its branches.
    pub is_blind: bool,
    pub idleness: Idleness,
}

/// Runs of about the same length cost about the same.
fn magnitude(turns: Option<u64>) -> u32 {
    turns.map_or(0, |turns| 1 + turns.max(1).ilog2().min(62))
}

impl LoopRecord {
    /// Adds what the run has cost since its last turn began. Gives the work.
    pub fn note_turn(&mut self, run: &mut LoopRun, meter: Meter) -> u64 {
        self.effort += meter.effort.saturating_sub(std::mem::replace(&mut run.effort, meter.effort));
        self.floating += meter.floating.saturating_sub(std::mem::replace(&mut run.floating, meter.floating));
        self.is_long |= self.effort > SET_UP_EFFORT || meter.effort.saturating_sub(run.entered) > LARGE_FIELD;
        let work = meter.work.saturating_sub(std::mem::replace(&mut run.work, meter.work));
        self.work += work;
        if run.turns > 0 {
            self.turn_work = Some(work);
        }
        work
    }

    fn is_mostly_floating(&self) -> bool {
        self.effort > TOTAL_ALLOWANCE && self.floating * EFFORT_PER_FLOATING > self.effort
    }

    /// Whether it has cost too much, by ranks that differ in it, to be run unasked.
    pub fn is_wide(&self) -> bool {
        self.is_blind || self.work.saturating_sub(self.effort) > SET_UP_LANE_WORK
    }

    pub fn note_summary(&mut self, turns: Option<u64>, turn_operations: u64) {
        self.estimates.retain(|it| it.0 != magnitude(turns));
        self.estimates.push((magnitude(turns), turn_operations));
    }

    /// Of that many turns, going by the summary that was nearest in length. `None` until a sketch may stand in for it.
    pub fn estimate(&self, turns: Option<u64>) -> Option<u64> {
        let distance = |it: &&(u32, u64)| it.0.abs_diff(magnitude(turns));
        let nearest =
            self.estimates.iter().min_by_key(distance).filter(|it| distance(it) == 0 || self.effort > TOTAL_ALLOWANCE);
        nearest
            .filter(|_| self.effort > SKETCHED_EFFORT)
            .map(|it| it.1.saturating_mul(turns.unwrap_or(NOMINAL_SILENT_TURNS)))
    }
}

/// Whether it is plain at the start that running the loop would be wasted.
fn is_hopeless(it: &CodeLoop, turns: u64, allowance: u64) -> bool {
    let least_effort = turns.saturating_mul(2 * it.range.len() as u64);
    it.has_one_exit && (least_effort > allowance || it.computes && turns > SHORT_COMPUTATION)
}

impl Machine<'_> {
    /// What a time step does is done again and again, and a set-up only a few times.
    pub fn enters_set_up(&mut self, group: &Group, it: &CodeLoop) -> bool {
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

    pub fn must_run(&self, it: &CodeLoop) -> bool {
        let shortcut = Shortcut::Loop(it.region);
        if self.builds_large_field(it) { self.run.is_asked_for(shortcut) } else { self.run.is_needed(shortcut) }
    }

    /// Whether so little is left of a silent loop that its summary would cost more, and would spoil what it has written.
    pub fn is_nearly_done(&mut self, group: &Group, code: &Code, index: usize) -> bool {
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
        let is_wide = self.loop_records[it.region].is_wide();
        if is_wide
            || self.builds_large_field(it)
            || effort > TOTAL_ALLOWANCE && generosity > 1 && self.is_numerical(code, index)
        {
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
            || is_wide && turns.is_none_or(|turns| turns > 1)
            || turns.is_some_and(|turns| is_hopeless(it, turns, allowance))
            || (is_known_to_outlast && turns.is_some() || is_long) && self.sketch(code, index).is_some();
        self.loop_records[it.region].outlasting |= u64::from(is_spent) << magnitude(turns);
        is_spent
    }

    pub fn is_numerical(&mut self, code: &Code, index: usize) -> bool {
        self.loop_records[code.loops[index].region].is_mostly_floating()
            || self.sketch(code, index).map_or(code.loops[index].computes, |it| it.is_numerical)
    }
}
