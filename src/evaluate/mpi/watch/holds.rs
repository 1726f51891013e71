//! The memory that pending operations hold, and what conflicts with it.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::Watch;
use super::buffers::Area;
use crate::evaluate::values::ObjectId;
use crate::history::{CallId, Intervals, Rule};
use crate::traffic::{Ranks, WorldRank};

pub type HoldId = u32;

/// The comparisons of buffers that a pass may make, beside one for each unit of its own work.
const SPARE_COMPARISONS: u64 = 2_000_000;

#[derive(Clone, Default)]
pub struct Holds {
    holds: FxHashMap<HoldId, Hold>,
    /// By object, and by whether MPI writes there. A key is a hold and the index of one of its areas.
    index: FxHashMap<(ObjectId, bool), Intervals>,
    issued: HoldId,
}

#[derive(Clone)]
struct Hold {
    call: CallId,
    ranks: Ranks,
    /// By lane.
    is_live: Vec<bool>,
    left: usize,
    /// Each with the start of its hull.
    areas: Rc<[(Area, u64)]>,
}

fn key(id: HoldId, area: usize) -> u64 {
    u64::from(id) << 32 | area as u64
}

impl Hold {
    fn has(&self, rank: WorldRank) -> bool {
        self.ranks.lane_of(rank).is_some_and(|lane| self.is_live[lane])
    }
}

impl Holds {
    pub fn is_empty(&self) -> bool {
        self.holds.is_empty()
    }

    /// Whether an access to the object could conflict with a hold.
    pub fn guard(&self, object: ObjectId, writes: bool) -> bool {
        self.index.contains_key(&(object, true)) || writes && self.index.contains_key(&(object, false))
    }

    pub fn add(&mut self, call: CallId, ranks: &Ranks, areas: Vec<Area>) -> Option<HoldId> {
        let (id, mut placed) = (self.issued, Vec::new());
        for (index, area) in areas.into_iter().enumerate() {
            let hull = area.hull();
            self.index.entry((area.object, area.writes)).or_default().insert(hull.clone(), key(id, index));
            placed.push((area, hull.start));
        }
        placed.first()?;
        let hold = Hold {
            call,
            ranks: ranks.clone(),
            is_live: vec![true; ranks.len()],
            left: ranks.len(),
            areas: placed.into(),
        };
        self.holds.insert(id, hold);
        self.issued += 1;
        Some(id)
    }

    pub fn release(&mut self, id: HoldId, ranks: &[WorldRank]) {
        let Some(hold) = self.holds.get_mut(&id) else { return };
        if hold.ranks[..] == *ranks {
            hold.left = 0;
        } else {
            for lane in ranks.iter().filter_map(|&rank| hold.ranks.lane_of(rank)) {
                hold.left -= usize::from(std::mem::take(&mut hold.is_live[lane]));
            }
        }
        let Some(hold) = (hold.left == 0).then(|| self.holds.remove(&id)).flatten() else { return };
        for (index, (area, start)) in hold.areas.iter().enumerate() {
            let place = (area.object, area.writes);
            let Some(intervals) = self.index.get_mut(&place) else { continue };
            intervals.remove(*start, key(id, index));
            if intervals.is_empty() {
                self.index.remove(&place);
            }
        }
    }

    /// The holds whose hull meets that range, of those that an access conflicts with. Counts all that it looks at.
    fn near(
        &self,
        object: ObjectId,
        hull: std::ops::Range<u64>,
        writes: bool,
        looked: &mut u64,
    ) -> Vec<(HoldId, usize)> {
        let sides = [true, false].into_iter().filter(|&is_written| is_written || writes);
        let found = sides.filter_map(|side| self.index.get(&(object, side))).flat_map(|it| it.search(hull.clone()));
        found.inspect(|_| *looked += 1).flatten().map(|key| ((key >> 32) as HoldId, key as u32 as usize)).collect()
    }

    /// The holds on an object, each with its call and those of these ranks that have it.
    pub fn on(&self, object: ObjectId, ranks: &Ranks, writes: bool) -> Vec<(HoldId, CallId, Ranks)> {
        let holder = |(id, index): (HoldId, usize)| {
            let hold = &self.holds[&id];
            let has = |rank: &WorldRank| hold.has(*rank) && hold.areas[index].0.ranks.lane_of(*rank).is_some();
            let holders: Ranks = ranks.iter().copied().filter(has).collect();
            (!holders.is_empty()).then_some((id, hold.call, holders))
        };
        self.near(object, 0..u64::MAX, writes, &mut 0).into_iter().filter_map(holder).collect()
    }
}

impl Watch<'_, '_> {
    fn can_compare(&mut self, ranks: &Ranks, call: CallId) -> bool {
        let effort = &self.own.effort;
        let can = effort.comparisons <= effort.factor * SPARE_COMPARISONS + self.run.space.meter.work;
        if !can && !std::mem::replace(&mut self.own.effort.has_run_out, true) {
            self.omit(ranks, call, "from here on, too many buffers are pending to compare each access with all", None);
        }
        can
    }

    /// The ranks for which two areas share a byte.
    pub(super) fn sharing_ranks(&mut self, call: CallId, ours: &Area, theirs: &Area) -> Option<Ranks> {
        let (mut work, mut is_undecided) = (0, false);
        let mut overlap = |lane: usize, other: usize| {
            let (verdict, cost) = ours.overlaps(lane, theirs, other);
            work += cost;
            is_undecided |= verdict.is_none();
            verdict == Some(true)
        };
        let is_uniform = ours.is_uniform() && theirs.is_uniform();
        let mut sharing = Vec::new();
        if !is_uniform || overlap(0, 0) {
            let (is_same, fewer) =
                (ours.ranks == theirs.ranks, std::cmp::min_by_key(&ours.ranks, &theirs.ranks, |it| it.len()));
            // Lanes that follow each other mostly lie alike, and comparing their pieces is costly.
            let mut last = None;
            for (index, &rank) in fewer.iter().enumerate() {
                let lanes = if is_same {
                    Some((index, index))
                } else {
                    ours.ranks.lane_of(rank).zip(theirs.ranks.lane_of(rank))
                };
                let Some((lane, other)) = lanes else { continue };
                let case =
                    [ours.address.at(lane), ours.count.at(lane), theirs.address.at(other), theirs.count.at(other)];
                let verdict = match last {
                    Some((earlier, verdict)) if earlier == case => verdict,
                    _ => is_uniform || overlap(lane, other),
                };
                last = Some((case, verdict));
                sharing.extend(verdict.then_some(rank));
            }
            work += fewer.len() as u64 / 4;
        }
        self.own.effort.comparisons += work;
        if is_undecided {
            self.omit(&ours.ranks, call, "this buffer is in too many pieces to compare it with another", None);
        }
        (!sharing.is_empty()).then(|| sharing.into_iter().collect())
    }

    /// Reports the first pending operation that the call or statement disturbs.
    pub(super) fn check_holds(&mut self, call: CallId, area: &Area) {
        if !self.own.state.holds.guard(area.object, area.writes) || !self.can_compare(&area.ranks, call) {
            return;
        }
        let near = self.own.state.holds.near(area.object, area.hull(), area.writes, &mut self.own.effort.comparisons);
        for (id, index) in near {
            let hold = &self.own.state.holds.holds[&id];
            let (areas, holder) = (hold.areas.clone(), hold.call);
            let Some(sharing) = self.sharing_ranks(call, area, &areas[index].0) else { continue };
            let hold = &self.own.state.holds.holds[&id];
            let ranks: Ranks = sharing.iter().copied().filter(|&rank| hold.has(rank)).collect();
            if !ranks.is_empty() {
                let action = match (&*self.own.history.call(call).name, area.writes) {
                    ("", true) => "writes".to_owned(),
                    ("", false) => "reads".to_owned(),
                    (name, true) => format!("has `{name}` write"),
                    (name, false) => format!("has `{name}` read"),
                };
                return self.report_disturbed(call, holder, ranks, &action);
            }
        }
    }

    /// `action` completes "rank N ... a buffer".
    pub(super) fn report_disturbed(&mut self, call: CallId, holder: CallId, ranks: Ranks, action: &str) {
        let name = &self.own.history.call(holder).name;
        let message = format!("rank {} {action} a buffer that `{name}` still holds", self.named(ranks[0]));
        let fault = self.own.history.fault(Rule::PendingBuffer, call, ranks, message);
        self.report(
            call,
            fault.with(&self.place(holder), "the buffer is MPI's from here until the operation is complete"),
        );
    }

    /// A call uses these areas now.
    pub(super) fn use_areas(&mut self, call: CallId, areas: &[Area]) {
        for area in areas {
            self.check_holds(call, area);
            self.touch_window(call, area);
        }
    }

    /// A call starts to use these areas. What it writes, it writes later.
    pub(super) fn claim_areas(&mut self, call: CallId, areas: &[Area]) {
        for area in areas {
            self.check_holds(call, area);
            if !area.writes {
                self.touch_window(call, area);
            }
        }
    }

    /// A call that blocks has written these areas.
    pub(super) fn deliver_areas(&mut self, call: CallId, areas: &[Area]) {
        areas.iter().filter(|area| area.writes).for_each(|area| self.touch_window(call, area));
    }
}
