//! Cuts a few ranks' time into equal slices, so that the time line has the same size however long the run is.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::simulate::{Stay, Watch, WatchedRank};
use crate::traffic::{SiteId, WorldRank};

pub const SLICES: usize = 1200;
const MOST_LANES: u32 = 6;

pub struct Timeline {
    pub watch: Watch,
    /// A sentence that says where the times come from.
    pub origin: String,
    pub is_guessed: bool,
}

/// Sites are indexes into [`SlicedRun::sites`]. The lists have an entry for each slice until the rank ends.
#[derive(Debug, Serialize)]
pub struct Lane {
    rank: WorldRank,
    seconds: f64,
    seconds_in_mpi: f64,
    /// The site at which it spends the most time.
    longest: Option<usize>,
    /// The site with the most time in the slice, or else the last one before it.
    sites: Vec<Option<usize>>,
    /// That site's phase, or else the last one before it.
    phases: Vec<Option<u32>>,
    /// The percentage of the slice that is spent in MPI.
    waiting: Vec<u8>,
}

pub struct SlicedRun {
    pub seconds: f64,
    /// Those with the most time first.
    pub sites: Vec<SiteId>,
    pub lanes: Vec<Lane>,
}

impl Timeline {
    /// Rank 0 is often special, so its neighbour is shown too. The rest are spread evenly.
    pub fn ranks(size: u32) -> Vec<WorldRank> {
        let few = if size <= MOST_LANES {
            (0..size).collect()
        } else {
            vec![0, 1, (size / 4).max(2), size / 2, 3 * size / 4, size - 1]
        };
        few.into_iter().map(WorldRank).collect()
    }

    /// `None` if no time passes.
    pub(super) fn sliced(&self, phases: &FxHashMap<SiteId, u32>) -> Option<SlicedRun> {
        let ranks = &self.watch.0;
        let seconds = ranks.iter().map(|rank| rank.end).reduce(f64::max).filter(|&seconds| seconds > 0.0)?;
        let sites = by_time(ranks.iter().flat_map(|rank| &rank.stays).map(|stay| (stay.site, stay.end - stay.start)));
        let indexes = sites.iter().enumerate().map(|(index, &site)| (site, index)).collect();
        let lanes = ranks.iter().map(|rank| lane(rank, seconds / SLICES as f64, &indexes, phases)).collect();
        Some(SlicedRun { seconds, sites, lanes })
    }
}

/// The sites by their total time, the longest first.
fn by_time(times: impl Iterator<Item = (SiteId, f64)>) -> Vec<SiteId> {
    let mut totals: BTreeMap<SiteId, f64> = BTreeMap::new();
    times.for_each(|(site, seconds)| *totals.entry(site).or_default() += seconds);
    let mut sites = Vec::from_iter(totals);
    sites.sort_by(|one, other| other.1.total_cmp(&one.1));
    sites.into_iter().map(|(site, _)| site).collect()
}

fn lane(rank: &WatchedRank, width: f64, indexes: &FxHashMap<SiteId, usize>, phases: &FxHashMap<SiteId, u32>) -> Lane {
    let lengths = || rank.stays.iter().map(|stay| (stay.site, stay.end - stay.start));
    let mut lane = Lane {
        rank: rank.rank,
        seconds: rank.end,
        seconds_in_mpi: lengths().fold(0.0, |sum, (_, seconds)| sum + seconds),
        longest: by_time(lengths()).first().map(|site| indexes[site]),
        sites: Vec::new(),
        phases: Vec::new(),
        waiting: Vec::new(),
    };
    let mut phase = None;
    for slice in 0..SLICES.min((rank.end / width).ceil() as usize) {
        let (start, end) = (slice as f64 * width, (slice + 1) as f64 * width);
        let begun = &rank.stays[..rank.stays.partition_point(|stay| stay.start < end)];
        let within = &begun[begun.partition_point(|stay| stay.end < start)..];
        let part = |stay: &Stay| (stay.site, stay.end.min(end) - stay.start.max(start));
        let site = by_time(within.iter().map(part)).first().copied().or(begun.last().map(|stay| stay.site));
        let latest = within.iter().rev().map(|stay| stay.site);
        phase = site.into_iter().chain(latest).find_map(|site| phases.get(&site).copied()).or(phase);
        lane.sites.push(site.map(|site| indexes[&site]));
        lane.phases.push(phase);
        lane.waiting.push((100.0 * within.iter().map(|stay| part(stay).1).sum::<f64>() / width).round() as u8);
    }
    lane
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chosen_ranks_differ_and_exist() {
        for size in 1..100 {
            let ranks = Timeline::ranks(size);
            assert_eq!(ranks.len() as u32, size.min(MOST_LANES));
            assert!(ranks.is_sorted_by(|one, next| one < next) && ranks.last() == Some(&WorldRank(size - 1)), "{size}");
        }
    }
}
