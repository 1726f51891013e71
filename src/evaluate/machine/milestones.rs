//! Keeps the state at some points of a long pass, and goes back to one of them.

use super::Machine;
use super::repeat::SavedMachine;
use crate::evaluate::code::{Code, CodeOp};
use crate::evaluate::execution::{Group, Snapshot, Stage};
use crate::traffic::Step;

/// The state at a milestone, where all ranks are in one group.
pub struct SavedPass {
    group: Group,
    machine: SavedMachine,
    snapshot: Snapshot,
    steps: Vec<Step>,
}

impl Machine<'_> {
    /// Saves the state, if this is a good point for it: before a call or a loop, and in no silent loop.
    #[cold]
    pub fn pass_milestone(&mut self, group: &Group, code: &Code) {
        let frames = &self.run.frames;
        let is_simple = matches!(code.ops[group.pc as usize], CodeOp::Enter(_) | CodeOp::Call(_))
            && group.ranks.len() == self.run.space.world
            && group.stage == Stage::Fresh
            && self.run.space.trial_depth() == 0
            && self.watcher.is_none()
            && !self.run.is_in_cohorts()
            && !self.mpi.is_serving()
            && frames
                .stack(group.frame, group.pc)
                .all(|(frame, pc)| frames[frame].code.loops_at(pc).all(|it| it.talks))
            && frames
                .stack(group.frame, group.pc)
                .last()
                .is_some_and(|it| frames[it.0].function == self.run.program.main);
        if is_simple {
            self.run.space.meter.spend(self.run.log.len() as u64);
            let (machine, snapshot, steps) =
                (self.save(), self.snapshot(group.frame), self.run.log.traffic.steps.clone());
            self.milestones.push(SavedPass { group: group.clone(), machine, snapshot, steps });
            self.run
                .add_milestone(self.mpi.may_race())
                .into_iter()
                .for_each(|dropped| _ = self.milestones.remove(dropped));
        }
    }

    /// Tells whether the pass has been stopped in order to go back, and has done so.
    pub fn go_back(&mut self) -> bool {
        let Some(index) = self.run.take_setback() else { return false };
        self.milestones.truncate(index + 1);
        let Some(saved) = self.milestones.pop() else { return false };
        self.scheduler = Default::default();
        self.mpi.forget_services();
        self.roll_back(&saved.machine);
        self.restore(saved.group.frame, saved.snapshot.clone());
        self.run.log.traffic.steps.clone_from(&saved.steps);
        self.loop_records.values_mut().for_each(|record| record.idleness = Default::default());
        self.refused_skims.values_mut().for_each(|refusals| refusals.times = 0);
        self.enqueue(saved.group.clone());
        self.milestones.push(saved);
        true
    }
}
