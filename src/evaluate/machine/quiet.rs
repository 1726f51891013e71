//! Skips a long loop that might communicate and does not, as where its callees set themselves up on their first call.
//!
//! It is summarised as a silent loop is. If any path of the summary comes to a communication, all of it is taken back.

use super::allowance::SET_UP_RUN;
use super::{Machine, Stepped};
use crate::evaluate::code::{Code, CodeLoop};
use crate::evaluate::execution::Group;
use crate::evaluate::values::Shortcut;

/// With fewer turns or less work left, the loop is simply run.
const FEWEST_TURNS: u64 = 16;
const LEAST_WORK: u64 = 300_000;

impl Machine<'_> {
    /// `None` if the loop is to go on.
    pub fn skip_quiet_loop(&mut self, group: &Group, code: &Code, index: usize, turn_work: u64) -> Option<Stepped> {
        let it = &code.loops[index];
        let work = self.remaining_turns(group, it).filter(|&turns| turns >= FEWEST_TURNS)?.saturating_mul(turn_work);
        // A summary that went on round an outer loop would start itself again without end.
        let mut outer_loops = code.loops_at(group.pc).filter(|other| other.range != it.range);
        let is_worthwhile = it.meeting.is_some_and(|pc| outer_loops.all(|other| other.range.contains(&pc)))
            && !self.run.is_needed(Shortcut::Loop(it.region))
            && !self.mpi.is_serving()
            && !self.must_stop_in(group.frame, it)
            && !self.watcher.as_ref().is_some_and(|it| it.watches_memory())
            && (work > SET_UP_RUN || work >= LEAST_WORK && self.is_spent(group, code, index))
            && !self.is_in_needed_nest(code, it);
        is_worthwhile.then_some(())?;
        let (state, saved, why) = (self.snapshot(group.frame), self.save(), self.skip_doubt(it));
        let outer = self.breaks_silence.replace(false);
        self.run.frames[group.frame].loops[index].is_quiet = true;
        let after = self.explore(vec![group.clone()], it.meeting, Some(why), Some(index));
        if std::mem::replace(&mut self.breaks_silence, outer) == Some(true) {
            self.roll_back(&saved);
            self.restore(group.frame, state);
            self.loop_records[it.region].talks_late = true;
            return None;
        }
        if self.is_numerical(code, index) {
            self.run.lessons.note_numerical(it.region);
        }
        Some(Stepped::Parts(Vec::from_iter(after)))
    }

    /// Notes a call that communicates or waits. Tells whether it may be made.
    pub fn may_communicate(&mut self) -> bool {
        self.communications += 1;
        self.breaks_silence.as_mut().map(|is_broken| *is_broken = true).is_none()
    }

    /// Whether this run of the loop is treated as one that communicates.
    pub fn talks(&self, group: &Group, it: &CodeLoop) -> bool {
        let frame = &self.run.frames[group.frame];
        let mut runs = frame.code.loops.iter().zip(&frame.loops);
        it.talks && !runs.any(|(other, run)| run.is_quiet && other.range == it.range)
    }
}
