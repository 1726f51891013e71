//! Which ranks run next while what they do is certain, and which wait.
//!
//! The group that is earliest in the program runs until it has caught up with the next, and groups at the same point
//! are merged. Ranks that a branch has parted thus meet again at its end, and those that finish a loop's turn wait at
//! its foot for the others.

use std::collections::BTreeMap;
use std::ops::Range;

use super::code::Pc;
use super::execution::{ActivationId, Execution, Frames, Group, Invocation, Stage};
use super::values::{Subgroup, cost_of_union, union};
use crate::ir::FunctionId;
use crate::traffic::{Ranks, WorldRank};

#[derive(Default)]
pub struct Scheduler {
    /// The groups that can run, by their position and the positions of the calls that lead to it, outermost first.
    queue: ReadyGroups,
    /// Set when a group is added, which may be earlier than the one that runs.
    has_news: bool,
    parked: Parked,
    /// The ranks that wait or end in the library call in progress, and those of them that go on elsewhere.
    held: Vec<Ranks>,
    diverted: Vec<Group>,
    rehearsals: Vec<Rehearsal>,
}

type ReadyGroups = BTreeMap<Vec<u32>, (Group, Vec<Ranks>, Vec<u64>)>;

/// The ranks that wait in a call.
#[derive(Clone, Default)]
pub struct Parked {
    /// Allocated when the first rank waits.
    places: Vec<Option<Parking>>,
    count: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Parking {
    pub frame: ActivationId,
    pub pc: Pc,
    pub function: FunctionId,
    pub waiting: Waiting,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Waiting {
    /// For a message that it cannot do without.
    Message,
    /// For messages, in a call that would return without them.
    Poll,
    Collective,
}

/// A trial in progress, in which the ranks of one loop run alone.
struct Rehearsal {
    frame: ActivationId,
    range: Range<Pc>,
    ranks: Ranks,
    arrived: usize,
    operations: u64,
    work_limit: u64,
    has_failed: bool,
    outer: (ReadyGroups, bool),
}

impl Parked {
    pub fn count(&self) -> usize {
        self.count
    }

    #[inline]
    pub fn of(&self, rank: WorldRank) -> Option<Parking> {
        self.places.get(rank.index()).copied().flatten()
    }

    #[inline]
    pub fn waiting(&self, rank: WorldRank) -> Option<Waiting> {
        self.of(rank).map(|parking| parking.waiting)
    }

    pub fn ranks(&self, is_meant: fn(Waiting) -> bool) -> Vec<WorldRank> {
        let ranks = (0..if self.count == 0 { 0 } else { self.places.len() as u32 }).map(WorldRank);
        ranks.filter(|&rank| self.waiting(rank).is_some_and(is_meant)).collect()
    }
}

impl Scheduler {
    pub fn enqueue(&mut self, run: &mut Execution, group: Group) {
        let frames = &run.frames;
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
        run.space.meter.spend(20 + key.len() as u64);
        let (_, sets, operations) = self.queue.entry(key).or_insert_with(|| (group.clone(), Vec::new(), Vec::new()));
        sets.push(group.ranks);
        operations.push(group.operations);
        self.has_news = true;
    }

    pub fn dequeue(&mut self, run: &mut Execution) -> Option<Group> {
        let (_, (group, sets, operations)) = self.queue.pop_first()?;
        let group = Group { operations: run.level_computation(&sets, &operations), ..group };
        self.has_news = false;
        if sets.len() > 1 {
            run.space.meter.spend_on_lanes(2 * cost_of_union(&sets));
        }
        let ranks = union(&sets);
        Some(Group { ranks: if ranks.len() == run.space.world { run.everyone.clone() } else { ranks }, ..group })
    }

    /// Where the group will have caught up with the next one: a frame that both are in, and a position there.
    pub fn horizon(&self, frames: &Frames, group: &Group) -> Option<(ActivationId, Pc)> {
        let (_, (next, ..)) = self.queue.first_key_value()?;
        let depth = frames[group.frame].depth.min(frames[next.frame].depth);
        let common = |it: &Group| frames.stack(it.frame, it.pc).skip((frames[it.frame].depth - depth) as usize);
        common(group).zip(common(next)).find(|(ours, theirs)| ours.0 == theirs.0).map(|(_, theirs)| theirs)
    }

    #[inline]
    pub fn has_news(&self) -> bool {
        self.has_news
    }

    /// The ranks do not go on after the library call in progress.
    pub fn hold(&mut self, ranks: Ranks) {
        self.held.push(ranks);
    }

    /// Ranks that are held go on there instead.
    pub fn divert(&mut self, group: Group) {
        self.diverted.push(group);
    }

    /// Moves the group past its library call. Gives the groups that replace it, if some of its ranks were held.
    pub fn finish_call(&mut self, group: &mut Group) -> Option<Vec<Group>> {
        (group.pc, group.stage) = (group.pc + 1, Stage::Fresh);
        if self.held.is_empty() {
            return None;
        }
        let held = union(&std::mem::take(&mut self.held));
        let rest = Subgroup::filter(&group.ranks, |lane| held.lane_of(group.ranks[lane]).is_none());
        Some(rest.map(|rest| group.at(rest.ranks, group.pc)).into_iter().chain(self.diverted.drain(..)).collect())
    }

    #[inline]
    pub fn parked(&self) -> &Parked {
        &self.parked
    }

    pub fn roll_back(&mut self, parked: &Parked) {
        self.parked = parked.clone();
    }

    /// The ranks stay in the call until they are woken.
    pub fn park(&mut self, run: &mut Execution, it: &Invocation, ranks: &Ranks, waiting: Waiting) {
        self.parked.places.resize(run.space.world, None);
        let parking = Parking { frame: it.group.frame, pc: it.group.pc, function: it.function, waiting };
        ranks.iter().for_each(|rank| self.parked.places[rank.index()] = Some(parking));
        self.parked.count += ranks.len();
        run.space.meter.spend_on_lanes(4 * ranks.len());
        self.hold(ranks.clone());
    }

    /// A rank in a collective goes on after it, and any other looks again.
    pub fn wake(&mut self, run: &mut Execution, mut ranks: Vec<WorldRank>) {
        ranks.sort_unstable();
        ranks.dedup();
        let parked = &mut self.parked;
        let ranks: Ranks = ranks.into_iter().filter(|&rank| parked.waiting(rank).is_some()).collect();
        if ranks.is_empty() {
            return;
        }
        let parts = Subgroup::by_lane(&ranks, |lane| parked.places[ranks[lane].index()]);
        ranks.iter().for_each(|rank| parked.places[rank.index()] = None);
        parked.count -= ranks.len();
        if let Some(rehearsal) = self.rehearsals.last_mut() {
            rehearsal.has_failed |= ranks.iter().any(|&rank| rehearsal.ranks.lane_of(rank).is_none());
        }
        for (Parking { frame, pc, function, waiting }, part) in parts.into_iter().filter_map(|it| Some((it.0?, it.1))) {
            let (pc, stage) =
                if waiting == Waiting::Collective { (pc + 1, Stage::Fresh) } else { (pc, Stage::Resumed(function)) };
            self.enqueue(run, Group { ranks: part.ranks, frame, pc, stage, operations: 0 });
        }
    }

    /// Sets all other groups aside. The trial fails if it wakes one of their ranks.
    pub fn begin_rehearsal(&mut self, group: &Group, range: Range<Pc>, work_limit: u64) {
        let Group { frame, ranks, operations, .. } = group.clone();
        let (outer, has_failed) = ((std::mem::take(&mut self.queue), std::mem::take(&mut self.has_news)), false);
        self.rehearsals.push(Rehearsal { frame, range, ranks, arrived: 0, operations, work_limit, has_failed, outer });
    }

    pub fn end_rehearsal(&mut self) {
        self.rehearsals.pop().into_iter().for_each(|rehearsal| (self.queue, self.has_news) = rehearsal.outer);
    }

    /// Tells whether the trial in progress has failed, as it does if the group has left its loop.
    #[inline]
    pub fn check_rehearsal(&mut self, group: &Group, work: u64) -> bool {
        self.rehearsals.last_mut().is_some_and(|it| {
            it.has_failed |= work > it.work_limit || group.frame == it.frame && !it.range.contains(&group.pc);
            it.has_failed
        })
    }

    pub fn has_rehearsal_failed(&self) -> bool {
        self.rehearsals.last().is_some_and(|it| it.has_failed)
    }

    /// Tells whether the group has finished the turn of a trial.
    pub fn arrive(&mut self, group: &Group, is_speculating: bool) -> bool {
        let is_its_header = |it: &&mut Rehearsal| (it.frame, it.range.start) == (group.frame, group.pc);
        let Some(rehearsal) = self.rehearsals.last_mut().filter(is_its_header) else { return false };
        rehearsal.has_failed |= is_speculating;
        rehearsal.arrived += group.ranks.len();
        rehearsal.operations = group.operations;
        true
    }

    /// Whether all the ranks of a trial have finished its turn.
    pub fn have_all_arrived(&self) -> bool {
        self.rehearsals.last().is_some_and(|it| it.arrived == it.ranks.len())
    }

    /// Gives the ranks' estimate of operations, if the turn went well.
    pub fn finish_turn(&mut self) -> Option<u64> {
        let it = self.rehearsals.last_mut()?;
        (!it.has_failed && std::mem::take(&mut it.arrived) == it.ranks.len()).then_some(it.operations)
    }
}
