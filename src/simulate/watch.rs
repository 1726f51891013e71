//! When a few chosen ranks are inside MPI calls, for a time line.

use crate::traffic::{SiteId, Traffic, WorldRank};

/// A rank's time inside the calls of one site, in seconds since the run began.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stay {
    pub site: SiteId,
    pub start: f64,
    pub end: f64,
}

#[derive(Debug, PartialEq)]
pub struct WatchedRank {
    pub rank: WorldRank,
    /// In order. Between them the rank computes.
    pub stays: Vec<Stay>,
    pub end: f64,
    entered: Option<(SiteId, f64)>,
}

#[derive(Debug, Default)]
pub struct Watch(pub Vec<WatchedRank>);

impl Watch {
    pub(super) fn of(ranks: &[WorldRank]) -> Watch {
        Watch(ranks.iter().map(|&rank| WatchedRank { rank, stays: Vec::new(), end: 0.0, entered: None }).collect())
    }

    /// From the times of a real run, if the traffic has them.
    pub fn measured(traffic: &Traffic, ranks: &[WorldRank]) -> Option<Watch> {
        let mut watch = Watch::of(ranks);
        traffic.visit(|event, _| {
            for watched in &mut watch.0 {
                if let Some((times, lane)) = event.times.as_ref().zip(event.ranks.lane_of(watched.rank)) {
                    // The parts of one call, such as `MPI_Sendrecv`, are events with the same times.
                    let (start, end) = (times.at(lane).start.max(watched.end), times.at(lane).end.max(watched.end));
                    watched.stays.push(Stay { site: event.site, start, end });
                    watched.end = end;
                }
            }
        });
        watch.0.iter().any(|watched| !watched.stays.is_empty()).then_some(watch)
    }

    fn find(&mut self, rank: WorldRank) -> Option<&mut WatchedRank> {
        self.0.iter_mut().find(|watched| watched.rank == rank)
    }

    pub(super) fn enters(&mut self, rank: WorldRank, site: SiteId, time: f64) {
        if let Some(watched) = self.find(rank) {
            watched.entered = Some((site, time));
        }
    }

    /// By that time the rank has left the site that it last entered, if it has not already.
    pub(super) fn is_outside(&mut self, rank: WorldRank, time: f64) {
        if let Some(watched) = self.find(rank) {
            watched.stays.extend(watched.entered.take().map(|(site, start)| Stay { site, start, end: time }));
            watched.end = time;
        }
    }
}
