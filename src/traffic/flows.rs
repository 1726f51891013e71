//! Walks a run's steps without unrolling them, and turns each event into messages between pairs of ranks.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::expand::Expander;
use super::{Action, Cause, CauseId, Event, Known, OneSided, SiteId, Step, Times, Traffic, Volume, WorldRank};
use crate::diagnostic::{Diagnostic, Result};

/// The most flows that an expansion may give. A direct all-to-all on 14,000 ranks reaches it.
const MOST_FLOWS: u64 = 200_000_000;

/// How collectives become pairs. One-sided accesses are left out with `None`, and are pairs as they stand otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Expansion {
    None,
    Direct,
    Tree,
}

/// What one site sends from one rank to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SiteFlow {
    pub site: SiteId,
    pub source: WorldRank,
    pub destination: Known<WorldRank>,
    pub messages: Known<u64>,
    /// Of all those messages together.
    pub bytes: Known<u64>,
}

/// A total stops at `u64::MAX`, which therefore means "at least this".
pub fn product(left: Known<u64>, right: Known<u64>) -> Known<u64> {
    match (left, right) {
        (Ok(0), _) | (_, Ok(0)) => Ok(0),
        _ => Ok(left?.saturating_mul(right?)),
    }
}

pub fn sum(left: Known<u64>, right: Known<u64>) -> Known<u64> {
    Ok(left?.saturating_add(right?))
}

impl Times {
    fn is_open(self) -> bool {
        matches!(self, Times::Unknown(_))
    }

    pub fn count(self) -> Known<u64> {
        match self {
            Times::Exactly(count) => Ok(count),
            Times::Maybe(cause) | Times::Unknown(cause) => Err(cause),
        }
    }
}

/// Calls `visitor` once for each event of `steps`, with the number of times that it happens.
pub fn visit<'a>(steps: &'a [Step], weight: Known<u64>, visitor: &mut impl FnMut(&'a Event, Known<u64>)) {
    for step in steps {
        match step {
            Step::Event(event) => visitor(event, weight),
            Step::Repeat { times: Times::Exactly(0), .. } => {}
            Step::Repeat { times, body } => visit(body, product(weight, times.count()), visitor),
        }
    }
}

impl Traffic {
    /// Calls `visitor` once for each event, with the number of times that it happens.
    pub fn visit<'a>(&'a self, mut visitor: impl FnMut(&'a Event, Known<u64>)) {
        visit(&self.steps, Ok(1), &mut visitor);
    }

    /// A cause, then what caused it, and so on to its origin.
    pub fn chain(&self, cause: CauseId) -> impl Iterator<Item = &Cause> {
        std::iter::successors(Some(&self.causes[cause]), |link| Some(&self.causes[link.because?]))
    }

    /// The options that would settle an unknown: the one nearest to its origin, and the one nearest to the site.
    pub fn remedies(&self, cause: CauseId) -> Vec<&str> {
        let all: Vec<&str> = self.chain(cause).filter_map(|cause| cause.remedy.as_deref()).collect();
        let mut ends: Vec<&str> = [all.last(), all.first()].into_iter().flatten().copied().collect();
        ends.dedup();
        ends
    }

    /// The remedies as a note.
    pub fn advice(&self, cause: CauseId) -> Option<String> {
        let remedies = self.remedies(cause);
        (!remedies.is_empty()).then(|| format!("to settle it: {}", remedies.join(", or ")))
    }

    /// The links of the chain from an unknown back to its origin, and the options that would settle it.
    pub fn explanation(&self, cause: CauseId) -> Vec<String> {
        let link =
            |cause: &Cause| cause.position.as_ref().map_or(cause.what.clone(), |at| format!("{at}: {}", cause.what));
        self.chain(cause).map(link).chain(self.advice(cause)).collect()
    }

    /// One turn of each loop whose trip count is unknown, outer ones first. A loop that runs again is listed once.
    pub fn open_loops(&self) -> Vec<(CauseId, &[Step])> {
        let (mut loops, mut pending): (Vec<(CauseId, &[Step])>, Vec<&Step>) =
            (Vec::new(), self.steps.iter().rev().collect());
        while let Some(step) = pending.pop() {
            let Step::Repeat { times, body } = step else { continue };
            match *times {
                Times::Unknown(cause) if loops.iter().all(|known| known.0 != cause) => loops.push((cause, body)),
                _ => {}
            }
            pending.extend(body.iter().rev());
        }
        loops
    }

    /// The steps with one turn of each such loop, and with each arm of an unknown branch. The first turns of a loop may
    /// stand unrolled before it, so a site counts only where it lies inside most of them.
    pub fn one_turn(&self) -> Vec<Step> {
        fn note_depths(steps: &[Step], depth: u32, deepest: &mut FxHashMap<SiteId, u32>) {
            for step in steps {
                match step {
                    Step::Event(event) => {
                        _ = deepest.entry(event.site).and_modify(|most| *most = depth.max(*most)).or_insert(depth)
                    }
                    Step::Repeat { times, body } => note_depths(body, depth + u32::from(times.is_open()), deepest),
                }
            }
        }
        fn keep(steps: &[Step], depth: u32, deepest: &FxHashMap<SiteId, u32>) -> Vec<Step> {
            let kept = |step: &Step| match step {
                Step::Event(event) => (deepest[&event.site] == depth).then(|| step.clone()),
                Step::Repeat { times, body } => {
                    let body = keep(body, depth + u32::from(times.is_open()), deepest);
                    Some(Step::Repeat { times: Times::Exactly(times.count().unwrap_or(1)), body })
                }
            };
            steps.iter().filter_map(kept).collect()
        }
        let mut deepest = FxHashMap::default();
        note_depths(&self.steps, 0, &mut deepest);
        keep(&self.steps, 0, &deepest)
    }

    /// Every flow of the sites that `keep` accepts. A pair may come several times.
    pub fn flows(&self, expansion: Expansion, keep: impl Fn(SiteId) -> bool, mut sink: impl FnMut(SiteFlow)) {
        let expander = Expander::new(self, expansion);
        self.visit(|event, weight| {
            if keep(event.site) {
                expander.flows(event, 0..event.ranks.len(), weight, &mut sink);
            }
        });
    }

    /// Refuses an expansion whose pairs would not fit in memory.
    pub fn check_expansion(&self, expansion: Expansion) -> Result<()> {
        let expander = Expander::new(self, expansion);
        let mut largest = 0u64;
        self.visit(|event, _| {
            if matches!(event.action, Action::Collective(_)) && !event.ranks.is_empty() {
                let mut of_one_rank = 0u64;
                let middle = event.ranks.len() / 2;
                expander.flows(event, middle..middle + 1, Ok(1), &mut |_| of_one_rank += 1);
                largest = largest.max(of_one_rank * (event.ranks.len() as u64 - 1));
            }
        });
        if largest > MOST_FLOWS {
            let message = format!("a collective would become about {largest} pairs; the limit is {MOST_FLOWS}");
            return Err(Diagnostic::error(message).with_note("use fewer ranks, or `--collectives none`"));
        }
        Ok(())
    }
}

impl Expander<'_> {
    /// The flows that `weight` occurrences of `event` cause, for the ranks in those lanes.
    pub fn flows(&self, event: &Event, lanes: Range<usize>, weight: Known<u64>, sink: &mut impl FnMut(SiteFlow)) {
        let (is_collective, omits_empty) = match &event.action {
            Action::Collective(collective) => (true, matches!(collective.volume, Volume::Listed(_))),
            action => (false, matches!(action, Action::Access { .. })),
        };
        let mut emit = |source: WorldRank, destination: Known<WorldRank>, bytes: Known<u64>| {
            // An unknown size may be no message at all, and a collective's unknown parties may be any number.
            let doubt = bytes.err().filter(|_| omits_empty).or(destination.err().filter(|_| is_collective));
            let messages = product(weight, doubt.map_or(Ok(1), Err));
            sink(SiteFlow { site: event.site, source, destination, messages, bytes: product(messages, bytes) });
        };
        match &event.action {
            Action::Send(message) => {
                lanes.for_each(|lane| emit(event.ranks[lane], *message.peer.at(lane), *message.bytes.at(lane)));
            }
            Action::Access { owner, reads, writes, element_bytes } => {
                for lane in lanes.filter(|&lane| event.ranks[lane] != *owner.at(lane)) {
                    let (rank, owner) = (event.ranks[lane], *owner.at(lane));
                    for (source, destination, elements) in [(owner, rank, reads), (rank, owner, writes)] {
                        if *elements.at(lane) != Ok(0) {
                            emit(source, Ok(destination), product(*elements.at(lane), Ok(*element_bytes)));
                        }
                    }
                }
            }
            _ if self.expansion == Expansion::None => {}
            Action::Collective(collective) => lanes.for_each(|lane| {
                self.collective(event, collective, lane, &mut |to, bytes| emit(event.ranks[lane], to, bytes));
            }),
            Action::OneSided { access, target, bytes } => {
                for lane in lanes {
                    let (rank, bytes) = (event.ranks[lane], *bytes.at(lane));
                    match (access, *target.at(lane)) {
                        (OneSided::Get, Ok(target)) => emit(target, Ok(rank), bytes),
                        (OneSided::Get, Err(cause)) => {
                            (0..self.traffic.size).for_each(|any| emit(WorldRank(any), Err(cause), bytes));
                        }
                        (_, target) => emit(rank, target, bytes),
                    }
                }
            }
            Action::Receive(_) | Action::Wait(_) | Action::Compute { .. } => {}
        }
    }
}
