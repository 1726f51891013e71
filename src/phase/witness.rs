//! The order in which ranks go from site to site, as seen by a sample of them: all the ranks of a small run.

use rustc_hash::{FxHashMap, FxHashSet};

use super::census::{Census, index_of, visit};
use super::nominal_turns;
use crate::traffic::{Action, Collective, Event, Message, RequestId, Step, Traffic, WorldRank};

const EVENLY_SPREAD: u32 = 32;
/// More ranks are added, up to this many, for sites that none of the others reaches.
const MOST_WITNESSES: usize = 256;

pub(super) struct Witnesses<'a> {
    traffic: &'a Traffic,
    /// Sorted.
    ranks: Vec<WorldRank>,
}

/// How often one rank goes from one stop straight to another. `from` is `None` at the start of the run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Transition {
    pub to: usize,
    pub from: Option<usize>,
    pub count: f64,
}

type CrossingCounts = FxHashMap<(usize, Option<usize>), f64>;

impl<'a> Witnesses<'a> {
    pub fn choose(traffic: &'a Traffic, census: &Census) -> Witnesses<'a> {
        // The last rank is among them, so that the stride does not fall in step with a mesh's sides.
        let last = u64::from(traffic.size.saturating_sub(1));
        let spread = (0..EVENLY_SPREAD).map(|index| u64::from(index) * last / u64::from(EVENLY_SPREAD - 1));
        let mut ranks: Vec<WorldRank> = spread.map(|rank| WorldRank(rank as u32)).collect();
        ranks.dedup();
        for site in &census.sites {
            if ranks.len() < MOST_WITNESSES && !ranks.iter().any(|rank| site.participants.contains(rank.index())) {
                ranks.extend(site.participants.minimum().map(|rank| WorldRank(rank as u32)));
            }
        }
        ranks.sort_unstable();
        Witnesses { traffic, ranks }
    }

    /// Calls `visitor` with the index of each witness that takes part in the event.
    fn each_in(&self, event: &Event, visitor: impl FnMut(usize)) {
        if event.ranks.len() < self.ranks.len() {
            event.ranks.iter().filter_map(|rank| self.ranks.binary_search(rank).ok()).for_each(visitor);
        } else {
            (0..self.ranks.len()).filter(|&index| event.ranks.lane_of(self.ranks[index]).is_some()).for_each(visitor);
        }
    }

    /// Each site that starts a nonblocking send or collective, with each other site that waits for it.
    pub fn waits(&self) -> Vec<(usize, usize)> {
        let mut pending: FxHashMap<(usize, RequestId), usize> = FxHashMap::default();
        let mut waits = FxHashSet::default();
        visit(&self.traffic.steps, (1.0, Ok(1)), &mut |event, _, _| {
            let site = index_of(event.site);
            self.each_in(event, |witness| match &event.action {
                Action::Send(Message { request: Some(request), .. })
                | Action::Collective(Collective { request: Some(request), .. }) => {
                    pending.insert((witness, *request), site);
                }
                Action::Wait(requests) => {
                    let starts = requests.iter().filter_map(|&request| pending.remove(&(witness, request)));
                    waits.extend(starts.filter(|&start| start != site).map(|start| (start, site)));
                }
                _ => {}
            });
        });
        waits.into_iter().collect()
    }

    /// The transitions of each witness that differs from the others, sorted by where they lead. `stop` maps sites
    /// to stops, and leaves some out.
    pub fn transitions(&self, stop: &dyn Fn(usize) -> Option<usize>) -> Vec<Vec<Transition>> {
        let mut counts = vec![CrossingCounts::default(); self.ranks.len()];
        let ends = self.count(&self.traffic.steps, 1.0, stop, &mut counts);
        let mut distinct: Vec<Vec<Transition>> = Vec::new();
        for (mut counts, ends) in counts.into_iter().zip(ends) {
            counts.extend(ends.map(|(first, _)| ((first, None), 1.0)));
            let mut list: Vec<_> =
                counts.into_iter().map(|((to, from), count)| Transition { to, from, count }).collect();
            list.sort_unstable_by_key(|transition| (transition.to, transition.from));
            if !distinct.contains(&list) {
                distinct.push(list);
            }
        }
        distinct
    }

    /// Counts the transitions inside `times` runs of the steps, and returns each witness's first and last stop.
    fn count(
        &self,
        steps: &[Step],
        times: f64,
        stop: &dyn Fn(usize) -> Option<usize>,
        counts: &mut [CrossingCounts],
    ) -> Vec<Option<(usize, usize)>> {
        let mut ends: Vec<Option<(usize, usize)>> = vec![None; self.ranks.len()];
        let mut append = |counts: &mut CrossingCounts, witness: usize, (first, last): (usize, usize)| match &mut ends
            [witness]
        {
            Some((_, before)) => *counts.entry((first, Some(std::mem::replace(before, last)))).or_default() += times,
            empty => *empty = Some((first, last)),
        };
        for step in steps {
            match step {
                Step::Event(Event { action: Action::Compute { .. }, .. }) => {}
                Step::Event(event) => {
                    let Some(stop) = stop(index_of(event.site)) else { continue };
                    self.each_in(event, |witness| append(&mut counts[witness], witness, (stop, stop)));
                }
                Step::Repeat { times: turns, .. } if nominal_turns(*turns) == 0 => {}
                Step::Repeat { times: turns, body } => {
                    let turns = nominal_turns(*turns) as f64;
                    let inner = self.count(body, (times * turns).min(u64::MAX as f64), stop, counts);
                    for (witness, inner) in inner.into_iter().enumerate() {
                        let Some((first, last)) = inner else { continue };
                        if turns > 1.0 {
                            *counts[witness].entry((first, Some(last))).or_default() += times * (turns - 1.0);
                        }
                        append(&mut counts[witness], witness, (first, last));
                    }
                }
            }
        }
        ends
    }
}

/// The most times that any witness comes to one of the stops from elsewhere.
pub(super) fn entries(witnesses: &[Vec<Transition>], stops: &std::ops::Range<usize>) -> f64 {
    let of_one = |transitions: &Vec<Transition>| -> f64 {
        let start = transitions.partition_point(|transition| transition.to < stops.start);
        let arriving = transitions[start..].iter().take_while(|transition| transition.to < stops.end);
        arriving.filter(|transition| !transition.from.is_some_and(|from| stops.contains(&from))).map(|t| t.count).sum()
    };
    witnesses.iter().map(of_one).fold(0.0, f64::max)
}
