//! Sets a prediction beside a real run: as a whole, for each site, and for each phase.
//!
//! A mismatch is a predicted number that the run contradicts, or a pair that the prediction rules out. What is
//! predicted as unknown contradicts nothing, but it costs precision: the run's connections and degree, as a share of
//! those that the prediction makes a network provide for. It confirms nothing either, so the outcome says how much
//! was compared.

mod text;
mod totals;

use std::collections::{BTreeMap, BTreeSet};

use la_arena::ArenaMap;
use petgraph::unionfind::UnionFind;
use serde::Serialize;

use super::coverage::{TraceCoverage, UnfinishedRanks};
use super::places::CallLine;
use super::ties;
use crate::network::{self, MOST_SLOTS, Network, PairDemand};
use crate::traffic::{Expansion, Site, SiteId, Traffic};
use totals::{Compared, PairDifference, PairTotals, Slack, TotalsSummary};

/// The most differing pairs that are listed for one site, or for the whole run.
const MOST_DIFFERENCES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum SiteVerdict {
    /// Every pair and number is the same.
    Exact,
    /// Something is unknown, and all that is known agrees.
    Covered,
    /// The messages are right, but the trace has them at another call of the same function. Compilers merge such calls.
    Merged,
    /// Something is unknown, and no message of the run has a predicted destination.
    Unknown,
    /// The numbers differ only as the trace's own limits explain, such as a run that did not finish.
    Partial,
    Mismatch,
}

/// What the run says about the prediction as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum RunVerdict {
    Agrees,
    PartlyCompared,
    NothingCompared,
    /// Every rank that did not finish was inside an MPI call.
    Hung,
    Unfinished,
    Contradicts,
}

#[derive(Debug, Serialize)]
pub struct Comparison {
    pub verdict: SiteVerdict,
    pub predicted: TotalsSummary,
    pub actual: TotalsSummary,
    pub differences: Vec<PairDifference>,
    pub differences_left_out: usize,
}

#[derive(Debug, Serialize)]
pub struct SiteComparison {
    /// The call paths that the trace cannot tell apart; usually one.
    pub calls: Vec<ComparedCall>,
    #[serde(flatten)]
    pub comparison: Comparison,
}

#[derive(Debug, Serialize)]
pub struct ComparedCall {
    pub operation: String,
    pub path: Vec<CallLine>,
}

#[derive(Debug, Serialize)]
pub struct PhaseComparison {
    /// From 1. Several if the trace cannot tell their sites apart.
    pub phases: Vec<usize>,
    pub connections: Precision,
    pub degree: Precision,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Precision {
    pub actual: f64,
    pub predicted: f64,
    /// The actual amount as a share of the predicted one. `None` if only the latter is 0.
    pub percent: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct Verification {
    pub version: u32,
    pub ranks: u32,
    /// `None` if the run can neither confirm nor contradict the prediction.
    pub matches: Option<bool>,
    pub outcome: RunVerdict,
    pub compared: Compared,
    pub unfinished: Vec<UnfinishedRanks>,
    pub run: Comparison,
    pub sites: Vec<SiteComparison>,
    pub phases: Vec<PhaseComparison>,
    pub mean_connections: Precision,
    pub mean_degree: Precision,
}

impl Precision {
    fn new(actual: f64, predicted: f64) -> Precision {
        let percent = if predicted > 0.0 { Some(100.0 * actual / predicted) } else { (actual == 0.0).then_some(100.0) };
        Precision { actual, predicted, percent }
    }
}

/// Sites of both sides that stand or fall together.
#[derive(Default)]
struct SiteGroup {
    predicted: Vec<SiteId>,
    actual: Vec<SiteId>,
}

struct Sides<'a> {
    predicted: (&'a Traffic, ArenaMap<SiteId, PairTotals>),
    actual: (&'a Traffic, ArenaMap<SiteId, PairTotals>),
    slack: Slack,
}

impl Sides<'_> {
    fn totals<'g>(&self, groups: impl Iterator<Item = &'g SiteGroup> + Clone) -> (PairTotals, PairTotals) {
        let predicted = groups.clone().flat_map(|group| &group.predicted).map(|&site| &self.predicted.1[site]);
        (
            PairTotals::sum(predicted),
            PairTotals::sum(groups.flat_map(|group| &group.actual).map(|&site| &self.actual.1[site])),
        )
    }

    fn compare<'g>(&self, groups: impl Iterator<Item = &'g SiteGroup> + Clone) -> Comparison {
        let ((predicted, actual), size) = (self.totals(groups), self.actual.0.size);
        let mut differences = predicted.differences(&actual);
        let is_same = differences.is_empty();
        differences.retain(|difference| !self.slack.excuses(difference));
        let mut compared = Compared::default();
        compared.add(&predicted, &actual, self.slack);
        let verdict = match differences.is_empty() {
            false => SiteVerdict::Mismatch,
            true if !is_same => SiteVerdict::Partial,
            true if predicted.is_known() && actual.is_known() => SiteVerdict::Exact,
            true if compared.destinations == 0 => SiteVerdict::Unknown,
            true => SiteVerdict::Covered,
        };
        let differences_left_out = differences.len().saturating_sub(MOST_DIFFERENCES);
        differences.truncate(MOST_DIFFERENCES);
        let (predicted, actual) = (predicted.summary(size), actual.summary(size));
        Comparison { verdict, predicted, actual, differences, differences_left_out }
    }

    /// The predicted sites of a group, or else the measured ones.
    fn sites_of(&self, group: &SiteGroup) -> Vec<&Site> {
        let (traffic, sites) = match group.predicted.is_empty() {
            true => (self.actual.0, &group.actual),
            false => (self.predicted.0, &group.predicted),
        };
        sites.iter().map(|&site| &traffic.sites[site]).collect()
    }

    /// Those that send something, in the order of the predicted sites.
    fn groups(&self) -> Vec<SiteGroup> {
        let index = |site: SiteId| site.into_raw().into_u32() as usize;
        let (ties, first_actual) =
            (ties::tie(&self.actual.0.sites, &self.predicted.0.sites), self.predicted.0.sites.len());
        let mut joined = UnionFind::new(first_actual + self.actual.0.sites.len());
        for (actual, _) in self.actual.1.iter() {
            let sending = ties[actual].iter().filter(|&&site| self.predicted.1.contains_idx(site));
            sending.for_each(|&predicted| _ = joined.union(index(predicted), first_actual + index(actual)));
        }
        let mut groups: indexmap::IndexMap<usize, SiteGroup> = Default::default();
        for (site, _) in self.predicted.1.iter() {
            groups.entry(joined.find(index(site))).or_default().predicted.push(site);
        }
        for (site, _) in self.actual.1.iter() {
            groups.entry(joined.find(first_actual + index(site))).or_default().actual.push(site);
        }
        groups.into_values().collect()
    }
}

/// Both are of the same rank count. `phases` has each phase's predicted sites.
pub fn verify(
    predicted: &Traffic,
    actual: &Traffic,
    coverage: &TraceCoverage,
    expansion: Expansion,
    phases: &[Vec<SiteId>],
    network: &Network,
) -> Verification {
    let side = |traffic| (traffic, PairTotals::by_site(traffic, expansion));
    let omits_some =
        coverage.blind_spot.is_some_and(|spot| predicted.sites.values().any(|site| spot.hides(&site.operation)));
    let slack =
        Slack { may_lack: omits_some || !coverage.unfinished.is_empty(), may_exceed: coverage.includes_collectives };
    let sides = Sides { predicted: side(predicted), actual: side(actual), slack };
    let groups = sides.groups();
    let call = |site: &Site| ComparedCall {
        operation: site.operation.to_string(),
        path: site.path.iter().map(CallLine::from).collect(),
    };
    let site = |group| SiteComparison {
        calls: sides.sites_of(group).into_iter().map(call).collect(),
        comparison: sides.compare(std::iter::once(group)),
    };
    let mut sites: Vec<SiteComparison> = groups.iter().map(site).collect();
    let merged = excuse_merged_calls(&sides, &groups, &mut sites);
    let run = sides.compare(groups.iter());
    let mut compared = Compared::default();
    for (predicted, actual) in groups.iter().map(|group| sides.totals(std::iter::once(group))) {
        compared.add(&predicted, &actual, slack);
    }
    let outcome = outcome(&run, &sites, compared, &coverage.unfinished);
    let matches = match outcome {
        RunVerdict::Agrees | RunVerdict::PartlyCompared => Some(true),
        RunVerdict::Contradicts => Some(false),
        RunVerdict::NothingCompared | RunVerdict::Hung | RunVerdict::Unfinished => None,
    };
    let phases = compare_phases(&sides, &groups, &merged, phases, network);
    let mean = |of: fn(&PhaseComparison) -> Precision| {
        let mean = |side: fn(Precision) -> f64| {
            phases.iter().map(of).map(side).fold(0.0, |sum, one| sum + one) / phases.len().max(1) as f64
        };
        Precision::new(mean(|it| it.actual), mean(|it| it.predicted))
    };
    let (mean_connections, mean_degree) = (mean(|phase| phase.connections), mean(|phase| phase.degree));
    let (ranks, unfinished) = (actual.size, coverage.unfinished.clone());
    Verification {
        version: 1,
        ranks,
        matches,
        outcome,
        compared,
        unfinished,
        run,
        sites,
        phases,
        mean_connections,
        mean_degree,
    }
}

fn outcome(
    run: &Comparison,
    sites: &[SiteComparison],
    compared: Compared,
    unfinished: &[UnfinishedRanks],
) -> RunVerdict {
    let any = |verdict| sites.iter().map(|site| &site.comparison).chain([run]).any(|it| it.verdict == verdict);
    match ending(unfinished) {
        _ if any(SiteVerdict::Mismatch) => RunVerdict::Contradicts,
        Some(ending) => ending,
        None if run.verdict == SiteVerdict::Exact && !any(SiteVerdict::Partial) => RunVerdict::Agrees,
        None if compared.destinations == 0 => RunVerdict::NothingCompared,
        None => RunVerdict::PartlyCompared,
    }
}

/// `None` for a run that finished.
fn ending(unfinished: &[UnfinishedRanks]) -> Option<RunVerdict> {
    let all_wait = unfinished.iter().all(|stop| stop.inside.is_some());
    (!unfinished.is_empty()).then_some(if all_wait { RunVerdict::Hung } else { RunVerdict::Unfinished })
}

/// A compiler that merges two calls leaves one of them out of the trace, and gives the other their messages. Where
/// that explains an operation's differences, marks them so. Gives each set of groups that it took together.
fn excuse_merged_calls(sides: &Sides, groups: &[SiteGroup], sites: &mut [SiteComparison]) -> Vec<Vec<usize>> {
    let mut by_operation: BTreeMap<String, Vec<usize>> = BTreeMap::new();
    for (index, site) in sites.iter().enumerate().filter(|(_, site)| site.comparison.verdict != SiteVerdict::Exact) {
        by_operation.entry(site.calls[0].operation.clone()).or_default().push(index);
    }
    let mut merged = Vec::new();
    for pool in by_operation.into_values() {
        let differs = |&index: &usize| sites[index].comparison.verdict == SiteVerdict::Mismatch;
        let has_vanished = pool.iter().any(|&index| groups[index].actual.is_empty());
        let agrees = || sides.compare(pool.iter().map(|&index| &groups[index])).verdict != SiteVerdict::Mismatch;
        // A site that the trace lacks needs another that took its messages, and an unknown one proves nothing.
        let has_taker = pool.iter().any(|index| differs(index) && !groups[*index].actual.is_empty());
        let is_open = pool.iter().all(|&index| sites[index].comparison.predicted.bytes.is_none());
        if has_vanished && pool.iter().any(differs) && (has_taker || is_open) && agrees() {
            let excused: Vec<usize> = pool.iter().copied().filter(differs).collect();
            excused.iter().for_each(|&index| sites[index].comparison.verdict = SiteVerdict::Merged);
            merged.push(excused);
        }
    }
    merged
}

fn compare_phases(
    sides: &Sides,
    groups: &[SiteGroup],
    merged: &[Vec<usize>],
    phases: &[Vec<SiteId>],
    network: &Network,
) -> Vec<PhaseComparison> {
    let phase_of: ArenaMap<SiteId, usize> =
        phases.iter().enumerate().flat_map(|(phase, sites)| sites.iter().map(move |&site| (site, phase))).collect();
    let mut joined = UnionFind::new(phases.len() + groups.len());
    for (index, group) in groups.iter().enumerate() {
        let own = group.predicted.iter().filter_map(|&site| phase_of.get(site));
        own.for_each(|&phase| _ = joined.union(phase, phases.len() + index));
    }
    for pair in merged.iter().flat_map(|pool| pool.windows(2)) {
        joined.union(phases.len() + pair[0], phases.len() + pair[1]);
    }
    let mut rows: indexmap::IndexMap<usize, BTreeSet<usize>> = Default::default();
    (0..phases.len()).for_each(|phase| _ = rows.entry(joined.find(phase)).or_default().insert(phase + 1));
    let row = |(root, numbers): (usize, BTreeSet<usize>)| {
        let own = groups.iter().enumerate().filter(|(index, _)| joined.find(phases.len() + index) == root);
        let (predicted, actual) = sides.totals(own.map(|(_, group)| group));
        let size = sides.actual.0.size;
        let precision = |of: &dyn Fn(&PairTotals) -> f64| Precision::new(of(&actual), of(&predicted));
        PhaseComparison {
            phases: numbers.into_iter().collect(),
            connections: precision(&|totals| totals.summary(size).connections as f64),
            degree: precision(&|totals| multiplexing_degree(totals, size, network).into()),
        }
    };
    rows.into_iter().map(row).collect()
}

/// The slots in which the network would carry all these connections at once, however many it really has.
fn multiplexing_degree(totals: &PairTotals, size: u32, network: &Network) -> u32 {
    /// Routing more takes too long, and the ports then give a lower bound.
    const MOST_ROUTED: usize = 1 << 16;
    let node = |rank| network.node_of(rank);
    let pairs = totals.connections(size).map(|(source, destination)| (node(source), node(destination)));
    let pairs: BTreeSet<_> = pairs.filter(|(source, destination)| source != destination).collect();
    let demands: Vec<PairDemand> =
        pairs.into_iter().map(|(source, destination)| PairDemand { source, destination, bytes: 1 }).collect();
    let mut roomy = Network { slots: network::degree(&demands), ..network.clone() };
    if network.torus.is_none() || demands.is_empty() || demands.len() > MOST_ROUTED {
        return roomy.slots;
    }
    while !roomy.carries(&demands) && roomy.slots < MOST_SLOTS {
        roomy.slots = (2 * roomy.slots).min(MOST_SLOTS);
    }
    roomy.schedule(&demands).slots_used
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::convert::traffic;
    use crate::trace::coverage::BlindSpot;
    use crate::trace::tests::samples::trace;

    /// Rank 0 of four does the sending, and each predicted site is a phase.
    fn verified(predicted: &str, actual: &str) -> Verification {
        verified_with(predicted, actual, &TraceCoverage::default())
    }

    fn verified_with(predicted: &str, actual: &str, coverage: &TraceCoverage) -> Verification {
        let [predicted, actual] = [predicted, actual].map(|calls| traffic(&trace(&[calls, "", "", ""])));
        let phases: Vec<Vec<SiteId>> = predicted.sites.iter().map(|(site, _)| vec![site]).collect();
        verify(&predicted, &actual, coverage, Expansion::Tree, &phases, &Network::default())
    }

    fn verdicts(predicted: &str, actual: &str) -> (bool, Vec<SiteVerdict>) {
        let found = verified(predicted, actual);
        (found.matches == Some(true), found.sites.iter().map(|site| site.comparison.verdict).collect())
    }

    #[test]
    fn a_wrong_number_a_missed_pair_and_a_spurious_pair_are_mismatches() {
        assert_eq!(verdicts("send 1", "send 1"), (true, vec![SiteVerdict::Exact]));
        for (predicted, actual) in
            [("send 1", "send 1 bytes=9"), ("send 1", "send 1; send 2"), ("send 1; send 2", "send 1")]
        {
            assert_eq!(verdicts(predicted, actual), (false, vec![SiteVerdict::Mismatch]), "{predicted} / {actual}");
        }
    }

    #[test]
    fn an_unknown_destination_matches_and_costs_precision() {
        let found = verified("send 1 line=10; send ? line=20", "send 1 line=10; send 2 line=20");
        assert_eq!(found.outcome, RunVerdict::PartlyCompared);
        assert_eq!((found.compared.destinations, found.compared.bytes, found.compared.recorded_bytes), (1, 8, 16));
        let percents = found.phases.iter().map(|phase| phase.connections.percent.unwrap().round());
        assert_eq!(percents.collect::<Vec<_>>(), [100.0, 33.0]);
        assert_eq!((found.mean_degree.actual, found.mean_degree.predicted), (1.0, 2.0));
    }

    #[test]
    fn no_knowledge_on_either_side_gives_no_verdict() {
        for (predicted, actual) in [("send ?", "send 1"), ("send 1", "send ?"), ("send ?", "")] {
            let found = verified(predicted, actual);
            assert_eq!((found.outcome, found.matches), (RunVerdict::NothingCompared, None), "{predicted} / {actual}");
        }
        assert_eq!(verified("", "").outcome, RunVerdict::Agrees);
    }

    #[test]
    fn a_run_that_stopped_contradicts_only_by_sending_more() {
        let outcome = |actual, inside: Option<&str>| {
            let unfinished = vec![UnfinishedRanks { ranks: vec![0], inside: inside.map(Into::into) }];
            verified_with("send 1; send 1", actual, &TraceCoverage { unfinished, ..TraceCoverage::default() }).outcome
        };
        assert_eq!(outcome("send 1", Some("MPI_Recv")), RunVerdict::Hung);
        assert_eq!(outcome("send 1; send 1", Some("MPI_Recv")), RunVerdict::Hung);
        assert_eq!(outcome("send 1", None), RunVerdict::Unfinished);
        assert_eq!(outcome("send 2", Some("MPI_Recv")), RunVerdict::Contradicts);
    }

    #[test]
    fn what_monitoring_miscounts_is_no_mismatch() {
        let coverage = TraceCoverage { blind_spot: Some(BlindSpot::OfMonitoring), ..TraceCoverage::default() };
        let outcome = |predicted, actual, coverage| verified_with(predicted, actual, coverage).outcome;
        assert_eq!(outcome("send 1; send 2 name=MPI_Start line=30", "send 1", &coverage), RunVerdict::PartlyCompared);
        assert_eq!(outcome("send 1; send 2 line=30", "send 1", &coverage), RunVerdict::Contradicts);
        let coverage = TraceCoverage { includes_collectives: true, ..TraceCoverage::default() };
        assert_eq!(outcome("send 1", "send 1; send 2", &coverage), RunVerdict::PartlyCompared);
        assert_eq!(outcome("send 1; send 2", "send 1", &coverage), RunVerdict::Contradicts);
    }

    #[test]
    fn on_a_torus_the_degree_counts_shared_links_too() {
        let across: Vec<String> = (0..8).map(|rank| format!("send {}", (rank + 4) % 8)).collect();
        let run = traffic(&trace(&across));
        let phases = [run.sites.iter().map(|(site, _)| site).collect()];
        let degree = |spec| {
            verify(&run, &run, &TraceCoverage::default(), Expansion::None, &phases, &Network::parse(spec).unwrap())
                .mean_degree
                .actual
        };
        assert_eq!([degree("ocs"), degree("tdm-torus,shape=8x1,slots=1")], [1.0, 2.0]);
    }

    #[test]
    fn an_unknown_site_does_not_hide_a_wrong_one() {
        let predicted = "send 1 line=10; send ? line=20";
        assert_eq!(
            verdicts(predicted, "send 2 line=10; send 2 line=20"),
            (false, vec![SiteVerdict::Mismatch, SiteVerdict::Unknown])
        );
        assert_eq!(verdicts(predicted, "send 2 line=20"), (false, vec![SiteVerdict::Mismatch, SiteVerdict::Unknown]));
    }

    #[test]
    fn calls_that_the_compiler_merged_match_but_swapped_ones_do_not() {
        let predicted = "send 1 line=10; send 2 line=20";
        assert_eq!(verdicts(predicted, "send 1 line=20; send 2 line=20"), (true, vec![SiteVerdict::Merged; 2]));
        assert_eq!(verified(predicted, "send 1 line=20; send 2 line=20").phases[0].phases, [1, 2]);
        assert_eq!(verdicts(predicted, "send 2 line=10; send 1 line=20"), (false, vec![SiteVerdict::Mismatch; 2]));
    }
}
