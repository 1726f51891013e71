//! What a trace shows: where ranks wait, which messages do a collective's work, and what repeats. All of it is tied
//! to source lines, and ranked by the time lost.

mod global;
mod repeats;
mod shapes;
mod text;
pub(super) mod waits;

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::Trace;
use super::matching::{EventId, MessageMatching};
use super::places::{CallPlace, Places};
use super::timeline::{self, seconds};
use crate::traffic::SiteId;
use shapes::HandWritten;
use waits::{Late, Savings};

/// The most places that a finding lists as awaited, and the most steps that a repeat lists.
const MOST_AWAITED: usize = 3;
const MOST_STEPS: usize = 16;

pub struct PatternOptions {
    /// An event that waits this many seconds is a seed for repeats.
    pub least_wait: Option<f64>,
    /// So is a call of one of these.
    pub calls: Vec<String>,
    pub wrappers: Vec<String>,
    /// How many findings, and how many repeats, are kept.
    pub top: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum PatternKind {
    LateSender,
    LateReceiver,
    LateMember,
    Broadcast,
    Scatter,
    Gather,
    Reduction,
}

impl From<Late> for PatternKind {
    fn from(cause: Late) -> PatternKind {
        match cause {
            Late::Sender => PatternKind::LateSender,
            Late::Receiver => PatternKind::LateReceiver,
            Late::Member => PatternKind::LateMember,
        }
    }
}

impl From<HandWritten> for PatternKind {
    fn from(collective: HandWritten) -> PatternKind {
        match collective {
            HandWritten::Broadcast => PatternKind::Broadcast,
            HandWritten::Scatter => PatternKind::Scatter,
            HandWritten::Gather => PatternKind::Gather,
            HandWritten::Reduction => PatternKind::Reduction,
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Patterns {
    pub version: u32,
    pub ranks: u32,
    pub events: u64,
    pub seconds: f64,
    /// Summed over the ranks, as is every time lost.
    pub seconds_lost: f64,
    pub findings: Vec<Finding>,
    pub findings_left_out: usize,
    pub repeats: Vec<RepeatedSteps>,
    pub repeats_left_out: usize,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub kind: PatternKind,
    /// The call that waits, or the root's call in a collective.
    pub place: CallPlace,
    /// What it waits for, the most costly first, or the collective's other calls.
    pub partners: Vec<CallPlace>,
    /// The ranks that wait, or the roots.
    pub ranks: Vec<u32>,
    pub times: u64,
    pub seconds_lost: f64,
    /// No change to these calls can shorten the run by more.
    pub most_seconds_saved: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tree: Option<TreeShape>,
}

/// The largest over a collective's instances.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct TreeShape {
    pub members: usize,
    pub depth: usize,
    /// Of one message.
    pub bytes: u64,
}

#[derive(Debug, Serialize)]
pub struct RepeatedSteps {
    /// The rank that it was grown from, whose steps these are.
    pub rank: u32,
    pub steps: Vec<RepeatStep>,
    pub steps_left_out: usize,
    pub times: u64,
    pub ranks: Vec<u32>,
    pub messages: u64,
    pub bytes: u64,
    pub seconds_lost: f64,
}

#[derive(Debug, Serialize)]
pub struct RepeatStep {
    pub calls: usize,
    pub place: CallPlace,
}

/// A finding while it is added up.
#[derive(Default)]
struct PatternTally {
    /// Every call path of its place.
    sites: BTreeSet<SiteId>,
    /// For a collective, the sites at which its messages are waited for.
    finishes: BTreeSet<SiteId>,
    /// The sites of the other side, with the seconds lost to each.
    partners: BTreeMap<SiteId, f64>,
    seconds_lost: f64,
    ranks: BTreeSet<u32>,
    times: u64,
    messages: u64,
    tree: Option<TreeShape>,
}

/// The waits and collectives of a trace, by their kind and the number of their place.
pub(super) struct Tallies {
    found: BTreeMap<(PatternKind, usize), PatternTally>,
    /// The seconds that each event loses.
    lost: Vec<Vec<f32>>,
}

impl Tallies {
    pub fn new(trace: &Trace, matching: &MessageMatching, places: &Places) -> Tallies {
        let lost = trace.timelines.iter().map(|timeline| vec![0.0; timeline.events.len()]).collect();
        let mut tallies = Tallies { found: BTreeMap::new(), lost };
        waits::each_wait(trace, matching, |wait| {
            let (site, lost) = (trace[wait.at].site, seconds(wait.lost));
            tallies.lost[wait.at.rank][wait.at.index] = lost as f32;
            let tally = tallies.count(wait.cause.into(), wait.at, site, places);
            tally.seconds_lost += lost;
            *tally.partners.entry(trace[wait.awaited].site).or_default() += lost;
        });
        shapes::each_tree(trace, matching, |tree| tallies.add_tree(trace, &tree, places));
        tallies.drop_accidents(trace);
        tallies
    }

    /// The sites of the messages that form hand-written collectives.
    pub fn collective_sites(&self) -> impl Iterator<Item = SiteId> {
        self.found.values().filter(|tally| tally.tree.is_some()).flat_map(|tally| tally.partners.keys().copied())
    }

    fn count(&mut self, kind: PatternKind, at: EventId, site: SiteId, places: &Places) -> &mut PatternTally {
        let tally = self.found.entry((kind, places.number(site))).or_default();
        tally.sites.insert(site);
        tally.ranks.insert(at.rank as u32);
        tally.times += 1;
        tally
    }

    fn add_tree(&mut self, trace: &Trace, tree: &shapes::CollectiveInstance, places: &Places) {
        let ends = || tree.edges.iter().flat_map(|&(near, far)| [near, far]);
        let lost_at = |id: EventId| {
            let finish = trace.timelines[id.rank].finish_of(id.index);
            finish.map_or(0.0, |finish| f64::from(self.lost[id.rank][finish]))
        };
        let lost: Vec<f64> = ends().map(lost_at).collect();
        let root = tree.edges[0].0;
        let tally = self.count(tree.collective.into(), root, trace[root].site, places);
        for (id, lost) in ends().zip(lost) {
            *tally.partners.entry(trace[id].site).or_default() += lost;
            tally.seconds_lost += lost;
            let timeline = &trace.timelines[id.rank];
            tally.finishes.extend(timeline.finish_of(id.index).map(|finish| timeline.events[finish].site));
        }
        tally.messages += tree.edges.len() as u64;
        let TreeShape { members, depth, bytes } = tally.tree.unwrap_or_default();
        let bytes = ends().filter_map(|id| trace[id].bytes()).fold(bytes, u64::max);
        tally.tree =
            Some(TreeShape { members: members.max(tree.edges.len() + 1), depth: depth.max(tree.depth), bytes });
    }

    /// Irregular traffic forms a tree now and then. And among three ranks, every exchange with both neighbours does.
    fn drop_accidents(&mut self, trace: &Trace) {
        let mut sent: FxHashMap<SiteId, u64> = FxHashMap::default();
        if self.found.values().any(|tally| tally.tree.is_some()) {
            let sends = trace.events().filter(|(_, event)| event.kind == timeline::RecordedKind::Send);
            sends.for_each(|(_, event)| *sent.entry(event.site).or_default() += 1);
        }
        self.found.retain(|_, tally| {
            let Some(tree) = tally.tree else { return true };
            // Without call paths, a site is every call of its function, and its other messages say nothing.
            let is_precise = |site: &&SiteId| trace.sites[**site].path.iter().any(|frame| frame.position.is_some());
            let all: u64 = tally.partners.keys().filter(is_precise).filter_map(|site| sent.get(site)).sum();
            let is_exchange = tree.members == 3 && tree.depth == 1 && tally.ranks.len() % 3 == 0;
            4 * tally.messages >= 3 * all && !is_exchange
        });
    }
}

pub fn find(trace: &Trace, options: &PatternOptions) -> Patterns {
    let (matching, places) = (MessageMatching::new(trace), Places::new(&trace.sites, &options.wrappers));
    let Tallies { found, lost } = Tallies::new(trace, &matching, &places);
    let seconds_lost = found.values().filter(|tally| tally.tree.is_none()).fold(0.0, |sum, it| sum + it.seconds_lost);
    let mut ranked: Vec<(PatternKind, PatternTally)> =
        found.into_iter().map(|((kind, _), tally)| (kind, tally)).collect();
    ranked.sort_by(|(_, one), (_, other)| other.seconds_lost.total_cmp(&one.seconds_lost));
    // A hand-written collective is worth knowing of though it loses little, so each class has its own limit.
    let (all, mut kept) = (ranked.len(), [0, 0]);
    ranked.retain(|(_, tally)| {
        let kept = &mut kept[usize::from(tally.tree.is_some())];
        *kept += 1;
        *kept <= options.top
    });
    let savings = Savings::new(trace);
    let findings: Vec<Finding> =
        ranked.into_iter().map(|(kind, tally)| finding(kind, tally, &places, &savings)).collect();

    let is_named = |operation: &str| options.calls.iter().any(|call| call == operation);
    let is_chosen: Vec<bool> = trace.sites.values().map(|site| is_named(&site.operation)).collect();
    let is_seed = |id: EventId| {
        is_chosen[trace[id].site.into_raw().into_u32() as usize]
            || options.least_wait.is_some_and(|least| f64::from(lost[id.rank][id.index]) >= least)
    };
    let globals = global::find(trace, &matching, &lost, is_seed);
    let span = trace.span();
    Patterns {
        version: 1,
        ranks: trace.size(),
        events: trace.timelines.iter().map(|timeline| timeline.events.len() as u64).sum(),
        seconds: seconds(span.end - span.start),
        seconds_lost,
        findings_left_out: all - findings.len(),
        findings,
        repeats_left_out: globals.len().saturating_sub(options.top),
        repeats: globals.into_iter().take(options.top).map(|global| repeat(trace, global, &places)).collect(),
    }
}

fn finding(kind: PatternKind, tally: PatternTally, places: &Places, savings: &Savings) -> Finding {
    let is_collective = tally.tree.is_some();
    let place = places.of(*tally.sites.first().expect("a tally has the site that began it"));
    let mut partners: BTreeMap<&CallPlace, f64> = BTreeMap::new();
    tally.partners.iter().for_each(|(&site, lost)| *partners.entry(places.of(site)).or_default() += lost);
    let mut partners: Vec<_> = partners.into_iter().filter(|(other, _)| !is_collective || *other != place).collect();
    partners.sort_by(|one, other| other.1.total_cmp(&one.1));
    let is_in_tree = |site| is_collective && (tally.partners.contains_key(&site) || tally.finishes.contains(&site));
    let is_part = |site| tally.sites.contains(&site) || is_in_tree(site);
    Finding {
        kind,
        place: place.clone(),
        partners: partners.into_iter().take(MOST_AWAITED).map(|(place, _)| place.clone()).collect(),
        most_seconds_saved: savings.most(is_part),
        ranks: tally.ranks.into_iter().collect(),
        times: tally.times,
        seconds_lost: tally.seconds_lost,
        tree: tally.tree,
    }
}

fn repeat(trace: &Trace, global: global::Global, places: &Places) -> RepeatedSteps {
    let global::Global { start: (rank, local), ranks, messages, bytes, seconds_lost } = global;
    let events = &trace.timelines[rank].events[local.first..][..local.length];
    let runs = || events.chunk_by(|one, next| places.number(one.site) == places.number(next.site));
    let step = |run: &[timeline::RecordedEvent]| RepeatStep {
        calls: run.chunk_by(|one, next| one.call() == next.call()).count(),
        place: places.of(run[0].site).clone(),
    };
    let (steps, steps_left_out) =
        (runs().take(MOST_STEPS).map(step).collect(), runs().count().saturating_sub(MOST_STEPS));
    RepeatedSteps { rank: rank as u32, steps, steps_left_out, times: local.times, ranks, messages, bytes, seconds_lost }
}
