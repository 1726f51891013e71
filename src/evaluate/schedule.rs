//! Which ranks run next, while what they do is certain.
//!
//! The group that is earliest in the program runs until it has caught up with the next, and groups at the same point
//! are merged. Ranks that a branch has parted thus meet again at its end, and those that finish a loop's turn wait at
//! its foot for the others.

use std::collections::BTreeMap;

use super::code::Pc;
use super::frame::{FrameId, Group, Stage};
use super::machine::{Flow, Machine};
use super::value::union;
use crate::traffic::Ranks;

/// The groups that can run, by their position and the positions of the calls that lead to it, outermost first.
#[derive(Default)]
pub struct Queue {
    waiting: BTreeMap<Vec<u32>, (Group, Vec<Ranks>)>,
    /// Set when a group is added, which may be earlier than the one that runs.
    has_news: bool,
}

impl Machine<'_> {
    pub fn enqueue(&mut self, group: Group) {
        let frames = &self.state.frames;
        let number = |function: crate::ir::FunctionId| function.into_raw().into_u32();
        let mut key = match group.stage {
            Stage::Fresh => vec![],
            Stage::Resumed(function) => vec![number(function)],
            Stage::Chosen(function) => vec![0, 0, number(function)],
        };
        for (frame, pc) in frames.stack(group.frame, group.pc) {
            key.extend([pc, frames[frame].function.map_or(0, number)]);
        }
        key.reverse();
        self.space.meter.spend(20 + key.len() as u64);
        let ranks = group.ranks.clone();
        let (first, sets) = self.queue.waiting.entry(key).or_insert_with(|| (group.clone(), Vec::new()));
        first.operations = first.operations.max(group.operations);
        sets.push(ranks);
        self.queue.has_news = true;
    }

    fn dequeue(&mut self) -> Option<Group> {
        let (_, (group, sets)) = self.queue.waiting.pop_first()?;
        self.queue.has_news = false;
        let ranks = union(&sets);
        if sets.len() > 1 {
            self.space.meter.spend_on_lanes(2 * ranks.len());
        }
        Some(Group { ranks: if ranks.len() == self.space.world { self.everyone.clone() } else { ranks }, ..group })
    }

    /// Where the group will have caught up with the next one: a frame that both are in, and a position there.
    fn horizon(&self, group: &Group) -> Option<(FrameId, Pc)> {
        let (_, (next, _)) = self.queue.waiting.first_key_value()?;
        let frames = &self.state.frames;
        let depth = frames[group.frame].depth.min(frames[next.frame].depth);
        let common = |it: &Group| frames.stack(it.frame, it.pc).skip((frames[it.frame].depth - depth) as usize);
        common(group).zip(common(next)).find(|(ours, theirs)| ours.0 == theirs.0).map(|(_, theirs)| theirs)
    }

    /// Runs until no rank can go on, even with help.
    pub fn run_queue(&mut self) {
        while !self.should_stop() {
            match self.dequeue() {
                Some(group) => self.run_group(group),
                None if self.unblock() => {}
                None => break,
            }
        }
    }

    fn should_stop(&self) -> bool {
        self.state.failure.is_some()
            || self.lessons.is_pass_void
            || self.rehearsals.last().is_some_and(|it| it.has_failed)
    }

    fn run_group(&mut self, mut group: Group) {
        let horizon = self.horizon(&group);
        // The next group is inside the call that this one is about to make, so they must be compared anew.
        let is_level = horizon == Some((group.frame, group.pc));
        let (mut frame, mut code) = (group.frame, self.state.frames[group.frame].code.clone());
        loop {
            if !self.may_continue(&group) {
                return;
            }
            let pc = group.pc;
            match self.step(&mut group, &code) {
                Flow::Onward => {}
                Flow::Parts(parts) => return parts.into_iter().for_each(|part| self.enqueue(part)),
                Flow::Fork { sure, arms, why } => {
                    let joined = self.explore(arms, code.meetings[pc as usize], Some(why), None);
                    if !sure.is_empty() || joined.is_none() {
                        return sure.into_iter().chain(joined).for_each(|part| self.enqueue(part));
                    }
                    group = joined.unwrap_or(group);
                }
                Flow::Summary { index, why } => {
                    let Some(after) = self.explore(vec![group], code.loops[index].meeting, Some(why), Some(index))
                    else {
                        return;
                    };
                    group = after;
                }
            }
            let has_caught_up = horizon.is_some_and(|(frame, pc)| group.frame == frame && group.pc >= pc);
            if has_caught_up || is_level || self.queue.has_news || self.state.failure.is_some() {
                return self.enqueue(group);
            }
            if group.frame != frame {
                (frame, code) = (group.frame, self.state.frames[group.frame].code.clone());
            }
        }
    }

    /// Ends a trial that leaves its loop, and the evaluation of ranks for which no budget is left.
    #[inline]
    pub fn may_continue(&mut self, group: &Group) -> bool {
        if let Some(rehearsal) = self.rehearsals.last_mut()
            && rehearsal.check(group, self.space.meter.work)
        {
            return false;
        }
        !self.lessons.is_pass_void && (self.space.meter.work < self.budget.next_check || self.check_budget(group))
    }
}
