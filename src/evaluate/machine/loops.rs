//! Decides, at each turn of a loop, whether to run it, to summarise the rest of it, or to try to multiply it.
//!
//! A loop that does not communicate gets a small allowance. When that is spent, the rest is summarised: what it writes
//! becomes unknown, and remembers the loop. If traffic then depends on such a value, the next pass runs the loop.

use super::{Machine, Stepped};
use crate::evaluate::code::{Code, CodeLoop};
use crate::evaluate::execution::{Group, LoopRun};
use crate::evaluate::values::{DoubtId, Reason, Scalar, Shortcut};

/// The effort that one run of a silent loop may take.
const ALLOWANCE: u64 = 20_000;
/// Once all its runs have taken this much, each further one gets only the small allowance.
const TOTAL_ALLOWANCE: u64 = 200_000;
const SMALL_ALLOWANCE: u64 = 500;
/// A loop that fills floating-point arrays is skipped at once if it has more turns than this.
const SHORT_COMPUTATION: u64 = 27;

/// All runs of a loop in this pass.
#[derive(Clone, Copy, Default)]
pub struct LoopRecord {
    effort: u64,
    pub turn_work: Option<u64>,
    pub failed_attempts: u32,
}

impl Machine<'_> {
    pub fn enter_loop(&mut self, group: &Group, index: usize) {
        let meter = self.run.space.meter;
        let run = LoopRun { entered: meter.effort, effort: meter.effort, work: meter.work, ..LoopRun::default() };
        self.run.frames[group.frame].loops[index] = run;
        self.reset_widening(group.frame, group.pc + 1);
    }

    pub fn turn(&mut self, group: &mut Group, code: &Code, index: usize) -> Stepped {
        let it = &code.loops[index];
        if self.scheduler.arrive(group, self.run.is_speculating()) {
            return Stepped::Parts(Vec::new());
        }
        let meter = self.run.space.meter;
        let generosity = self.run.generosity().div_ceil(if it.computes { 4 } else { 1 });
        let run = &mut self.run.frames[group.frame].loops[index];
        let record = self.loop_records.entry(it.region).or_default();
        record.effort += meter.effort.saturating_sub(std::mem::replace(&mut run.effort, meter.effort));
        let turn_work = meter.work.saturating_sub(std::mem::replace(&mut run.work, meter.work));
        if run.turns > 0 {
            record.turn_work = Some(turn_work);
        }
        run.turns += 1;

        let allowance =
            generosity * if record.effort > generosity * TOTAL_ALLOWANCE { SMALL_ALLOWANCE } else { ALLOWANCE };
        let (is_spent, is_first) = (meter.effort.saturating_sub(run.entered) > allowance, run.turns == 1);
        if let Some(flow) = self.widen(group, it) {
            return flow;
        }
        if it.talks {
            self.run.log.fold(&mut self.run.frames[group.frame].loops[index].fold);
            if self.run.is_over_budget() {
                let why = self.run.budget_doubt(Some(it.span));
                let why = self.run.space.doubts.with_shared(why, group.ranks.len() == self.run.space.world);
                return Stepped::Summary { index, why };
            }
            if self.run.uncertainty().is_none() && !self.mpi.is_serving() && self.multiply(group, code, index) {
                return if group.ranks.is_empty() { Stepped::Parts(Vec::new()) } else { Stepped::Onward };
            }
        } else if self.run.is_summarising()
            || (is_spent || is_first && self.is_hopeless(group, it, allowance))
                && !self.run.is_needed(Shortcut::Loop(it.region))
        {
            return Stepped::Summary { index, why: self.skip_doubt(it) };
        }
        group.pc += 1;
        Stepped::Onward
    }

    /// Whether it is plain at the start that running the loop would be wasted.
    fn is_hopeless(&mut self, group: &Group, it: &CodeLoop, allowance: u64) -> bool {
        let Some(turns) = self.remaining_turns(group, it) else { return false };
        let least_effort = turns.saturating_mul(2 * it.range.len() as u64);
        it.has_one_exit && (least_effort > allowance || it.computes && turns > SHORT_COMPUTATION)
    }

    /// The most turns that the loop's counter leaves any rank.
    pub fn remaining_turns(&mut self, group: &Group, it: &CodeLoop) -> Option<u64> {
        let counter = it.counter.as_ref()?;
        let (now, bound) = (self.run.evaluate(group, &counter.variable), self.run.evaluate(group, &counter.bound));
        let lanes = now.stored().len().max(bound.stored().len());
        let doubts = &self.run.space.doubts;
        let number = |it: Scalar| {
            it.doubt().is_none_or(|it| doubts[it].drift.is_some_and(|it| !it.is_mark())).then_some(it.bits as i64)
        };
        (0..lanes).try_fold(0, |most: u64, lane| {
            let distance = (i128::from(number(bound.at(lane))?) - i128::from(number(now.at(lane))?))
                * i128::from(counter.step.signum());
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
