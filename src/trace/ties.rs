//! Ties the sites of a real run to the sites that the source predicts.
//!
//! The two rarely agree frame for frame. A tail call leaves no frame, a thread's stack does not begin in `main`, a call
//! over several lines is on one of them, and some tools record no lines or no callers. So each measured site goes to
//! the predicted ones that fit it best, and where the trace cannot tell several apart, to all of them.

use la_arena::{Arena, ArenaMap};
use rustc_hash::FxHashMap;

use super::places::function_of;
use crate::diagnostic::Position;
use crate::mpi::{self, Kind};
use crate::traffic::{Frame, Site, SiteId};

/// The most lines between where a compiler and where we place one call.
const NEAR: u32 = 6;

/// How many lines apart two positions are, if they could be one call's. Builds run in other folders, so only the
/// files' own names count.
pub fn distance(one: &Position, other: &Position) -> Option<u32> {
    Some(one.line.abs_diff(other.line)).filter(|&lines| lines <= NEAR && one.file.file_name() == other.file.file_name())
}

/// How well a measured path fits a predicted one, or `None` if it contradicts it.
fn fit(measured: &[Frame], predicted: &[Frame]) -> Option<u32> {
    let mut score = 0;
    for (depth, frame) in measured.iter().enumerate() {
        // The body of an OpenMP region is a second frame of its function, and the one that counts.
        if measured[depth + 1..].iter().any(|inner| function_of(inner) == function_of(frame)) {
            continue;
        }
        let same = predicted.iter().find(|other| *other.function == *function_of(frame));
        score += match (same.map(|same| &same.position), &frame.position) {
            (Some(Some(ours)), Some(theirs)) => 2 * NEAR - distance(ours, theirs)?,
            (Some(_), _) => 1,
            (None, Some(_)) if depth + 1 == measured.len() => return None,
            (None, _) => 0,
        };
    }
    Some(score)
}

/// Whether a site of one operation can have become a site of the other, as `MPI_Send` becomes `MPI_Isend`.
fn is_akin(measured: &str, predicted: &str) -> bool {
    let sends = |kind| matches!(kind, Kind::Send(..) | Kind::Sendrecv { .. } | Kind::Start);
    let receives = |kind| matches!(kind, Kind::Receive(_) | Kind::MatchedReceive(_) | Kind::Probe { .. });
    match [measured, predicted].map(|name| mpi::lookup(name).map(|call| call.kind)) {
        [Some(one), Some(other)] => (sends(one) && sends(other)) || (receives(one) && receives(other)),
        [None, Some(kind)] => sends(kind) == (measured != super::monitoring::COLLECTIVES),
        [_, None] => true,
    }
}

/// For each measured site, the predicted sites that fit it best: of its own operation, or failing that of a like one.
pub fn tie(measured: &Arena<Site>, predicted: &Arena<Site>) -> ArenaMap<SiteId, Vec<SiteId>> {
    let mut by_operation: FxHashMap<&str, Vec<SiteId>> = FxHashMap::default();
    predicted.iter().for_each(|(id, site)| by_operation.entry(&site.operation).or_default().push(id));
    let best = |site: &Site| {
        let named = site.operation.trim_end_matches("_c");
        let candidates = by_operation.iter().filter(|(other, _)| **other == named || is_akin(named, other));
        let score = |id: SiteId| {
            let is_same = predicted[id].operation.trim_end_matches("_c") == named;
            Some(((fit(&site.path, &predicted[id].path)?, is_same), id))
        };
        let scored: Vec<_> = candidates.flat_map(|(_, ids)| ids.iter().copied().filter_map(score)).collect();
        let top = scored.iter().map(|(score, _)| *score).max();
        let mut best: Vec<SiteId> =
            scored.into_iter().filter(|(score, _)| Some(*score) == top).map(|it| it.1).collect();
        best.sort_unstable();
        best
    };
    measured.iter().map(|(id, site)| (id, best(site))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::tests::samples::frames;

    /// The indices of the predicted sites that one measured `MPI_Send` is tied to.
    fn ties(measured: &str, predicted: &[(&str, &str)]) -> Vec<u32> {
        let site = |(name, path): &(&str, &str)| Site { path: frames(path), operation: (*name).into(), buffer: None };
        let measured: Arena<Site> = [site(&("MPI_Send", measured))].into_iter().collect();
        let tied = tie(&measured, &predicted.iter().map(site).collect());
        tied.values().flatten().map(|id| id.into_raw().into_u32()).collect()
    }

    const PREDICTED: [(&str, &str); 4] = [
        ("MPI_Send", "main:50 halo:10"),
        ("MPI_Send", "main:50 halo:12"),
        ("MPI_Send", "main:52 halo:10"),
        ("MPI_Isend", "main:70"),
    ];

    #[test]
    fn the_nearest_lines_win() {
        assert_eq!(ties("main:52 halo:10", &PREDICTED), [2]);
        assert_eq!(ties("main:50 halo:13", &PREDICTED), [1]);
        assert_eq!(ties("main:50 halo:30", &PREDICTED), [0u32; 0]);
        assert_eq!(ties("main:50 other:10", &PREDICTED), [0u32; 0]);
    }

    #[test]
    fn what_a_trace_cannot_tell_apart_is_tied_together() {
        assert_eq!(ties("main:50", &PREDICTED), [0, 1]);
        assert_eq!(ties("halo._omp_fn.0:10", &PREDICTED), [0, 2]);
        assert_eq!(ties("", &PREDICTED), [0, 1, 2]);
    }

    #[test]
    fn a_send_is_found_after_it_was_made_immediate() {
        assert_eq!(ties("main:70", &PREDICTED), [3]);
    }
}
