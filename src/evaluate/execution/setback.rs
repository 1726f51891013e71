//! Decides how far a long pass goes back when it has lost a peer, or has seen a race.
//!
//! Starting again would repeat the whole set-up, though the work that it lacks was often skipped only just before.

use super::Execution;
use super::lessons::Setback;
use super::log::Gap;
use crate::evaluate::values::{DoubtId, Shortcut};

/// A point to which the pass can go back.
#[derive(Clone, Copy)]
pub struct Milestone {
    work: u64,
    /// The shortcuts that had been taken.
    shortcuts: usize,
    /// Whether any wildcard receive could still turn out to have been in a race.
    may_race: bool,
}

const WORK_BETWEEN_MILESTONES: u64 = 4_000_000;
const MOST_MILESTONES: usize = 16;

impl Execution<'_> {
    #[inline]
    pub fn is_milestone_due(&self) -> bool {
        let gap = if self.setting.is_taken_for_long { 100 } else { WORK_BETWEEN_MILESTONES };
        self.space.meter.work >= self.milestones.last().map_or(0, |it| it.work) + gap
    }

    /// Gives the one that it drops to make room. The further back they lie, the further apart they are.
    pub fn add_milestone(&mut self, may_race: bool) -> Option<usize> {
        let (work, shortcuts) = (self.space.meter.work, self.space.doubts.taken.len());
        let all = &mut self.milestones;
        all.push(Milestone { work, shortcuts, may_race });
        let gap = |&index: &usize| (all[index + 1].work - all[index - 1].work) * 1024 / (work - all[index].work + 1);
        let dropped = (1..all.len() - 1).min_by_key(gap).filter(|_| all.len() > MOST_MILESTONES)?;
        all.remove(dropped);
        Some(dropped)
    }

    /// Stops the pass if it can find those peers by going back. It asks for the work that was skipped last: an unknown
    /// value often names earlier work too, only because that has written to the same words.
    pub fn fall_back_for(&mut self, lost: &[DoubtId], with_numerics: bool) {
        let taken = &self.space.doubts.taken;
        let remedies = |with_numerics| {
            let all = lost.iter().flat_map(|&why| self.remedies(Gap::Peers, why, with_numerics));
            all.filter_map(|it| Some((taken.get_index_of(&it.0)?, it.0))).collect::<Vec<(usize, Shortcut)>>()
        };
        let mut wanted = Some(remedies(false)).filter(|it| !it.is_empty()).unwrap_or_else(|| remedies(with_numerics));
        let Some(latest) = wanted.iter().map(|it| it.0).max() else { return };
        let Some(index) = self.milestones.iter().rposition(|it| it.shortcuts <= latest) else { return };
        if self.can_afford_again(self.space.meter.work - self.milestones[index].work) {
            wanted.retain(|it| it.0 >= self.milestones[index].shortcuts);
            self.lessons.needed.extend(wanted.into_iter().map(|it| (it.1, Gap::Peers)));
            self.lessons.setback = Some(Setback::To(index));
        }
    }

    /// The milestone from which the pass goes on, if it has been stopped for that. Later ones are dropped.
    pub fn take_setback(&mut self) -> Option<usize> {
        let setback = self.lessons.setback.take()?;
        let index = match setback {
            Setback::To(index) => Some(index),
            Setback::Race => self.milestones.iter().rposition(|it| !it.may_race),
        };
        self.check_views();
        self.lessons.is_pass_void |= index.is_none();
        let index = index.filter(|_| !self.lessons.is_pass_void)?;
        self.milestones.truncate(index + 1);
        let work = self.space.meter.work;
        let lost_work = work - std::mem::replace(&mut self.milestones[index].work, work);
        self.space.doubts.taken.truncate(self.milestones[index].shortcuts);
        self.start_over(matches!(setback, Setback::Race).then_some(lost_work));
        Some(index)
    }
}
