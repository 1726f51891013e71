//! Which ranks a history's lanes stand for, if they are cohorts.

use crate::traffic::{Ranks, WorldRank};

/// The ranks of a cohort make the same calls, each with peers at the same distance from itself.
pub struct RankCohorts {
    /// By rank.
    lanes: Vec<u16>,
    /// By lane. The history has the peers of the first.
    members: Vec<Vec<WorldRank>>,
}

impl RankCohorts {
    /// `lanes` has each rank's.
    pub fn new(lanes: Vec<u16>) -> RankCohorts {
        let mut members = vec![Vec::new(); lanes.iter().max().map_or(0, |&last| usize::from(last) + 1)];
        (0..).zip(&lanes).for_each(|(rank, &lane)| members[usize::from(lane)].push(WorldRank(rank)));
        RankCohorts { lanes, members }
    }

    pub fn size(&self) -> usize {
        self.lanes.len()
    }

    /// Ascending.
    pub fn members(&self, lane: usize) -> &[WorldRank] {
        &self.members[lane]
    }

    /// The rank at that distance, and its lane.
    #[inline]
    pub fn beside(&self, rank: WorldRank, distance: i64) -> Option<(WorldRank, usize)> {
        let peer = u32::try_from(i64::from(rank.0) + distance).ok()?;
        Some((WorldRank(peer), usize::from(*self.lanes.get(peer as usize)?)))
    }

    pub fn ranks_of(&self, lanes: &Ranks) -> Ranks {
        let mut is_meant = vec![false; self.members.len()];
        lanes.iter().for_each(|lane| is_meant[lane.index()] = true);
        (0..).zip(&self.lanes).filter(|it| is_meant[usize::from(*it.1)]).map(|it| WorldRank(it.0)).collect()
    }
}
