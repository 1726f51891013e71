//! The totals of some sites for each pair of ranks, in a form that two runs can be compared in.

use std::collections::{BTreeMap, BTreeSet};

use la_arena::ArenaMap;
use serde::Serialize;

use crate::traffic::{Expansion, SiteId, Traffic, WorldRank};

/// `None` is unknown, and may be 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Amount {
    pub messages: Option<u64>,
    pub bytes: Option<u64>,
}

impl Amount {
    const NOTHING: Amount = Amount { messages: Some(0), bytes: Some(0) };
    const UNKNOWN: Amount = Amount { messages: None, bytes: None };

    fn plus(self, other: Amount) -> Amount {
        let sum = |one: Option<u64>, other: Option<u64>| Some(one?.saturating_add(other?));
        Amount { messages: sum(self.messages, other.messages), bytes: sum(self.bytes, other.bytes) }
    }

    fn contradicts(self, other: Amount) -> bool {
        let differ = |one: Option<u64>, other| one.zip(other).is_some_and(|(one, other)| one != other);
        differ(self.messages, other.messages) || differ(self.bytes, other.bytes)
    }
}

#[derive(Debug, Serialize)]
pub struct PairDifference {
    pub source: WorldRank,
    pub destination: WorldRank,
    pub predicted: Amount,
    pub actual: Amount,
}

/// The ways in which a trace is known to differ from the program's messages in a whole run.
#[derive(Clone, Copy, Default)]
pub struct Slack {
    pub may_lack: bool,
    pub may_exceed: bool,
}

impl Slack {
    fn explains(self, predicted: Option<u64>, actual: Option<u64>) -> bool {
        predicted.zip(actual).is_none_or(|(predicted, actual)| {
            (self.may_lack || actual >= predicted) && (self.may_exceed || actual <= predicted)
        })
    }

    pub fn excuses(self, PairDifference { predicted, actual, .. }: &PairDifference) -> bool {
        self.explains(predicted.messages, actual.messages) && self.explains(predicted.bytes, actual.bytes)
    }
}

/// How much of the recorded traffic the prediction could be held to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Compared {
    pub recorded_messages: u64,
    pub recorded_bytes: u64,
    /// The messages of ranks whose peers at that site are known.
    pub destinations: u64,
    /// The messages of pairs whose count is known, and the bytes of pairs whose volume is.
    pub messages: u64,
    pub bytes: u64,
}

impl Compared {
    pub fn add(&mut self, predicted: &PairTotals, actual: &PairTotals, slack: Slack) {
        for (&pair, recorded) in &actual.pairs {
            let (ours, theirs) = (predicted.of(pair), actual.of(pair));
            let is_tested = |ours: Option<u64>, theirs: Option<u64>| {
                ours.is_some() && theirs.is_some() && (ours == theirs || !slack.explains(ours, theirs))
            };
            let (messages, bytes) = (recorded.messages.unwrap_or(0), recorded.bytes.unwrap_or(0));
            let is_placed = !predicted.anywhere.contains(&pair.0) && (!slack.may_exceed || ours != Amount::NOTHING);
            for (total, amount, counts) in [
                (&mut self.recorded_messages, messages, true),
                (&mut self.recorded_bytes, bytes, true),
                (&mut self.destinations, messages, is_placed),
                (&mut self.messages, messages, is_tested(ours.messages, theirs.messages)),
                (&mut self.bytes, bytes, is_tested(ours.bytes, theirs.bytes)),
            ] {
                *total = total.saturating_add(if counts { amount } else { 0 });
            }
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct TotalsSummary {
    /// Pairs of different ranks. A rank that may send anywhere has one with every other.
    pub connections: u64,
    pub messages: Option<u64>,
    pub bytes: Option<u64>,
}

#[derive(Default)]
pub struct PairTotals {
    pairs: BTreeMap<(WorldRank, WorldRank), Amount>,
    /// These ranks may send to any rank, so all their totals are unknown.
    anywhere: BTreeSet<WorldRank>,
}

impl PairTotals {
    /// For each site that sends.
    pub fn by_site(traffic: &Traffic, expansion: Expansion) -> ArenaMap<SiteId, PairTotals> {
        let mut all: ArenaMap<SiteId, PairTotals> = ArenaMap::default();
        traffic.flows(
            expansion,
            |_| true,
            |flow| {
                let (totals, amount) = (
                    all.entry(flow.site).or_default(),
                    Amount { messages: flow.messages.ok(), bytes: flow.bytes.ok() },
                );
                match flow.destination {
                    Ok(destination) => totals.add((flow.source, destination), amount),
                    Err(_) => _ = totals.anywhere.insert(flow.source),
                }
            },
        );
        all
    }

    fn add(&mut self, pair: (WorldRank, WorldRank), amount: Amount) {
        let total = self.pairs.entry(pair).or_insert(Amount::NOTHING);
        *total = total.plus(amount);
    }

    pub fn sum<'a>(parts: impl Iterator<Item = &'a PairTotals>) -> PairTotals {
        let mut sum = PairTotals::default();
        for part in parts {
            part.pairs.iter().for_each(|(&pair, &amount)| sum.add(pair, amount));
            sum.anywhere.extend(&part.anywhere);
        }
        sum
    }

    fn of(&self, pair: (WorldRank, WorldRank)) -> Amount {
        if self.anywhere.contains(&pair.0) {
            Amount::UNKNOWN
        } else {
            *self.pairs.get(&pair).unwrap_or(&Amount::NOTHING)
        }
    }

    fn all(&self) -> Amount {
        self.pairs
            .values()
            .copied()
            .fold(if self.anywhere.is_empty() { Amount::NOTHING } else { Amount::UNKNOWN }, Amount::plus)
    }

    pub fn is_known(&self) -> bool {
        self.all().messages.is_some() && self.all().bytes.is_some()
    }

    /// The pairs for which the run contradicts this prediction, in order.
    pub fn differences(&self, actual: &PairTotals) -> Vec<PairDifference> {
        let pairs: BTreeSet<_> = self.pairs.keys().chain(actual.pairs.keys()).copied().collect();
        let difference = |pair @ (source, destination)| PairDifference {
            source,
            destination,
            predicted: self.of(pair),
            actual: actual.of(pair),
        };
        pairs.into_iter().map(difference).filter(|it| it.predicted.contradicts(it.actual)).collect()
    }

    /// Every pair of ranks that may communicate. One may come twice.
    pub fn connections(&self, size: u32) -> impl Iterator<Item = (WorldRank, WorldRank)> {
        let open = self.anywhere.iter().flat_map(move |&source| (0..size).map(move |other| (source, WorldRank(other))));
        self.pairs.keys().copied().chain(open)
    }

    pub fn summary(&self, size: u32) -> TotalsSummary {
        let is_own = |pair: &&(WorldRank, WorldRank)| pair.0 != pair.1 && !self.anywhere.contains(&pair.0);
        let open = self.anywhere.len() as u64 * u64::from(size - 1);
        let Amount { messages, bytes } = self.all();
        TotalsSummary { connections: open + self.pairs.keys().filter(is_own).count() as u64, messages, bytes }
    }
}
