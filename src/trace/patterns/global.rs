//! Chooses each rank's repeats, and joins them across ranks along matched messages.
//!
//! An event's symbol is its site, kind and peer. Sizes and tags are left out, since many loops change them every turn.
//! A loop of n turns has about n maximal repeats, most of them several turns long. So a repeat that overlaps one of
//! its own occurrences is cut to that distance, and those that cover the most events are taken first.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use petgraph::unionfind::UnionFind;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::repeats::{MaximalRepeat, SuffixArray};
use crate::trace::Trace;
use crate::trace::matching::{EventId, MessageMatching, collective_dependences};
use crate::trace::timeline::{RecordedKind, Timeline};

/// How many of a rank's repeats are kept as candidates, looked at, and taken. Each look costs a pass over its events.
const CANDIDATES: usize = 1024;
const LOOKS: usize = 48;
const TAKEN: usize = 24;

/// A sequence of events that one rank repeats.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RankPattern {
    pub first: usize,
    pub length: usize,
    /// Of occurrences that overlap neither each other nor another repeat.
    pub times: u64,
    pub has_seed: bool,
    pub seconds_lost: f64,
}

#[derive(Default)]
struct Mined {
    repeats: Vec<RankPattern>,
    /// For each event, the repeat that it is in, from 1, or 0.
    cover: Vec<u8>,
}

/// Repeats of several ranks that exchange messages.
#[derive(Debug, PartialEq)]
pub struct Global {
    /// The seeded repeat that loses the most time, and its rank.
    pub start: (usize, RankPattern),
    pub ranks: Vec<u32>,
    /// Between its repeats, in all occurrences.
    pub messages: u64,
    pub bytes: u64,
    pub seconds_lost: f64,
}

fn period(repeat: &MaximalRepeat) -> usize {
    repeat.length.min(repeat.gap) as usize
}

fn mine(timeline: &Timeline, lost: &[f32], is_seed: impl Fn(usize) -> bool) -> Mined {
    let mut symbols = FxHashMap::default();
    let symbol = |event: &crate::trace::timeline::RecordedEvent| {
        let next = symbols.len() as i32;
        *symbols.entry((event.site, event.kind, event.peer())).or_insert(next)
    };
    let mut text: Vec<i32> = timeline.events.iter().map(symbol).collect();
    let mut is_seed_symbol = vec![false; symbols.len()];
    text.iter().enumerate().for_each(|(index, &symbol)| is_seed_symbol[symbol as usize] |= is_seed(index));
    let count_seeds = |count: &mut u32, &symbol: &i32| {
        *count += u32::from(is_seed_symbol[symbol as usize]);
        Some(*count)
    };
    let seeds_before: Vec<u32> = std::iter::once(0).chain(text.iter().scan(0, count_seeds)).collect();

    let worth = |repeat: &MaximalRepeat| {
        let first = repeat.first as usize;
        let is_seeded = seeds_before[first + period(repeat)] > seeds_before[first];
        let covered = (repeat.count as usize * period(repeat)).min(timeline.events.len());
        (is_seeded, covered, repeat.count, Reverse(repeat.first))
    };
    // Repeats that are cut to the same events are one candidate.
    let mut candidates: FxHashMap<(u32, usize), MaximalRepeat> = FxHashMap::default();
    let best_of = |candidates: &FxHashMap<(u32, usize), MaximalRepeat>| {
        let mut best: Vec<MaximalRepeat> = candidates.values().copied().collect();
        best.sort_by_cached_key(|repeat| Reverse((worth(repeat), period(repeat))));
        best.truncate(CANDIDATES);
        best
    };
    let array = SuffixArray::with_repeats(&mut text, |repeat| {
        let kept = candidates.entry((repeat.first, period(&repeat))).or_insert(repeat);
        *kept = if repeat.count > kept.count { repeat } else { *kept };
        if candidates.len() > 8 * CANDIDATES {
            candidates = best_of(&candidates).into_iter().map(|best| ((best.first, period(&best)), best)).collect();
        }
    });

    let mut mined = Mined { repeats: Vec::new(), cover: vec![0; text.len()] };
    let mut looks = 0;
    for repeat in best_of(&candidates) {
        let is_free = |start: u32| mined.cover[start as usize..][..period(&repeat)].iter().all(|&taken| taken == 0);
        if looks < LOOKS && mined.repeats.len() < TAKEN && array.some_occurrences(&repeat).any(is_free) {
            looks += 1;
            mined.take(&array.occurrences(&repeat), period(&repeat), lost, &is_seed);
        }
    }
    mined
}

impl Mined {
    /// Makes a repeat of the occurrences whose events are still free, if there are two.
    fn take(&mut self, starts: &[u32], length: usize, lost: &[f32], is_seed: impl Fn(usize) -> bool) {
        let (mut free, mut next) = (Vec::new(), 0);
        for start in starts.iter().map(|&start| start as usize) {
            if start >= next {
                let taken = self.cover[start..start + length].iter().rposition(|&repeat| repeat != 0);
                next = start + taken.map_or(length, |taken| taken + 1);
                free.extend(taken.is_none().then_some(start as u32));
            }
        }
        if free.len() >= 2 {
            let events = || free.iter().flat_map(|&start| start as usize..start as usize + length);
            let (has_seed, seconds_lost) = (events().any(is_seed), events().map(|index| f64::from(lost[index])).sum());
            self.repeats.push(RankPattern {
                first: free[0] as usize,
                length,
                times: free.len() as u64,
                has_seed,
                seconds_lost,
            });
            events().for_each(|index| self.cover[index] = self.repeats.len() as u8);
        }
    }
}

/// The global patterns that grow from a repeat with a seed event. `lost` has each event's seconds.
pub fn find(
    trace: &Trace,
    matching: &MessageMatching,
    lost: &[Vec<f32>],
    is_seed: impl Fn(EventId) -> bool + Sync,
) -> Vec<Global> {
    let mine_rank =
        |(rank, timeline): (usize, &Timeline)| mine(timeline, &lost[rank], |index| is_seed(EventId { rank, index }));
    let mined: Vec<Mined> = trace.timelines.par_iter().enumerate().map(mine_rank).collect();
    let node = |id: EventId| Some(id.rank * TAKEN + usize::from(mined[id.rank].cover[id.index].checked_sub(1)?));
    let local = |node: usize| &mined[node / TAKEN].repeats[node % TAKEN];

    /// What passes between two repeats: anything at all, and of that the messages with their bytes.
    #[derive(Default)]
    struct RankTies {
        ties: u64,
        messages: u64,
        bytes: u64,
    }
    let mut links: FxHashMap<(usize, usize), RankTies> = FxHashMap::default();
    for (send, event) in trace.events().filter(|(_, event)| event.kind == RecordedKind::Send) {
        if let Some(ends) = node(send).zip(matching.partner(send).and_then(node)) {
            let RankTies { ties, messages, bytes } = links.entry(ends).or_default();
            (*ties, *messages, *bytes) = (*ties + 1, *messages + 1, bytes.saturating_add(event.bytes().unwrap_or(0)));
        }
    }
    collective_dependences(trace, |part, awaited| {
        node(awaited).zip(node(part)).into_iter().for_each(|ends| links.entry(ends).or_default().ties += 1);
    });
    // A stray message does not make two loops one. Who comes last to a collective varies, so any such tie counts.
    let mut joined = UnionFind::new(mined.len() * TAKEN);
    for (&(one, other), link) in &links {
        if link.ties > link.messages || 2 * link.ties >= local(one).times.min(local(other).times) {
            joined.union(one, other);
        }
    }

    let mut members: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for (rank, mined) in mined.iter().enumerate() {
        (rank * TAKEN..)
            .take(mined.repeats.len())
            .for_each(|node| members.entry(joined.find(node)).or_default().push(node));
    }
    let global = |(root, nodes): (usize, Vec<usize>)| {
        let seeded = nodes.iter().rev().filter(|&&node| local(node).has_seed);
        let &start = seeded.max_by(|&&one, &&other| local(one).seconds_lost.total_cmp(&local(other).seconds_lost))?;
        let mut ranks: Vec<u32> = nodes.iter().map(|node| (node / TAKEN) as u32).collect();
        ranks.dedup();
        let seconds_lost = nodes.iter().map(|&node| local(node).seconds_lost).sum();
        Some((root, Global { start: (start / TAKEN, *local(start)), ranks, messages: 0, bytes: 0, seconds_lost }))
    };
    let mut globals: BTreeMap<usize, Global> = members.into_iter().filter_map(global).collect();
    for (&(one, other), link) in links.iter().filter(|(ends, _)| joined.equiv(ends.0, ends.1)) {
        if let Some(global) = globals.get_mut(&joined.find(one.min(other))) {
            (global.messages, global.bytes) =
                (global.messages + link.messages, global.bytes.saturating_add(link.bytes));
        }
    }
    let mut globals: Vec<Global> = globals.into_values().collect();
    globals.sort_by(|one, other| {
        let order = |global: &Global| (Reverse(global.messages), global.start.0, global.start.1.first);
        other.seconds_lost.total_cmp(&one.seconds_lost).then(order(one).cmp(&order(other)))
    });
    globals
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::tests::samples::trace;

    /// Each pattern's length, occurrences, ranks and messages, seeded by the calls on `line`.
    fn patterns(ranks: &[String], line: Option<u32>) -> Vec<(usize, u64, Vec<u32>, u64)> {
        let run = trace(ranks);
        let lost: Vec<Vec<f32>> = run.timelines.iter().map(|timeline| vec![0.0; timeline.events.len()]).collect();
        let line_of = |id: EventId| run.sites[run[id].site].path[0].position.as_ref().map(|position| position.line);
        let found = find(&run, &MessageMatching::new(&run), &lost, |id| line.is_none() || line_of(id) == line);
        found.into_iter().map(|it| (it.start.1.length, it.start.1.times, it.ranks, it.messages)).collect()
    }

    /// Ranks 0 and 1 play ping-pong ten times, and then 1 feeds 2 five times.
    fn two_loops() -> [String; 3] {
        [
            "send 1 line=1; recv 1 line=2;".repeat(10),
            "recv 0 line=3; send 0 line=4;".repeat(10) + &"send 2 line=5;".repeat(5),
            "recv 1 line=6;".repeat(5),
        ]
    }

    #[test]
    fn each_loop_is_one_pattern_of_the_ranks_that_it_ties_together() {
        assert_eq!(patterns(&two_loops(), None), [(2, 10, vec![0, 1], 20), (1, 5, vec![1, 2], 5)]);
    }

    #[test]
    fn only_patterns_with_a_seed_are_grown_but_they_reach_ranks_without_one() {
        assert_eq!(patterns(&two_loops(), Some(6)), [(1, 5, vec![1, 2], 5)]);
    }

    #[test]
    fn a_loop_with_an_irregular_extra_call_is_found_as_one_turn() {
        let turns = |count: &usize| "send 0 line=1; recv 0 line=2;".repeat(*count) + "barrier line=3;";
        let calls: String = [4, 11, 7, 30, 9, 17, 25, 13, 40, 6].iter().map(turns).collect();
        assert_eq!(patterns(&[calls], None), [(2, 162, vec![0], 162)]);
    }

    #[test]
    fn a_loop_is_found_whole_though_it_has_an_inner_loop_and_ends_early() {
        let turn = "send 0 line=1; recv 0 line=2;".repeat(3) + "barrier line=3;";
        assert_eq!(patterns(&[turn.repeat(6) + "send 0 line=1"], None), [(7, 6, vec![0], 18)]);
    }
}
