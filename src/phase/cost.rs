//! The estimated time of a phase: the set-up delay for each time that it is entered, plus the time of its bytes.
//!
//! A site takes as long as its busiest node, and that time is shared among the site's pairs in proportion to what
//! they send. So the cost of a phase is a sum over its pairs, and does not depend on how other phases are cut.

use std::ops::Range;
use std::sync::OnceLock;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::census::{Census, PairLoad, SiteCensus, merge};
use super::profile::LeafProfile;
use super::tree::SiteTree;
use super::witness::{Transition, Witnesses, entries};
use crate::network::{self, Network, Node, PairDemand, Schedule};
use crate::traffic::WorldRank;

/// The lightest leaves, up to this share of all the time, do not count as leaving a phase: they will hardly be
/// given circuits of their own, so the circuits around them stay up.
const MINOR_SHARE: f64 = 0.001;
/// Ties are broken among up to this many pairs, by the order of this many exchanges. Together they weigh less than a byte.
const MOST_TIED: usize = 1 << 14;
const ORDERED_ROUNDS: u64 = 31;
const TIE_BITS: u32 = 19;
/// Whole exchanges replace the heaviest pairs only if they save this many times as much, since they carry fewer bytes.
const CLEAR_LEAD: f64 = 1.02;

/// What one pair of nodes adds to one leaf's time.
#[derive(Clone, Copy, Debug)]
pub(super) struct PairCost {
    pub demand: PairDemand,
    /// Seconds without a circuit, and with one that has a whole link's rate.
    pub off: f64,
    pub on: f64,
    /// The exchange that it is part of.
    round: u32,
    is_point_to_point: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Price {
    pub crossings: f64,
    pub setup: f64,
    /// The time of the bytes if the phase has no circuits, and how much of it circuits save.
    pub transfer: f64,
    pub saved: f64,
    /// The most that they may save besides, on messages whose destinations only the run knows.
    pub may_save: f64,
    /// Some amount is unknown, so there is no telling how much they save.
    pub is_unbounded: bool,
    /// Whether circuits are worth asking for. They are, unless they are known to save less than their set-up.
    pub pays: bool,
}

pub(super) struct Scheduled {
    pub schedule: Schedule,
    pub degree: u32,
    pub price: Price,
}

pub(super) struct Costs<'a> {
    network: &'a Network,
    shares: Vec<Vec<PairCost>>,
    /// For each leaf, the seconds of all its pairs without circuits, and of its messages to unknown destinations.
    transfer: Vec<(f64, f64)>,
    /// For each leaf, [`Price::may_save`] and [`Price::is_unbounded`].
    doubts: Vec<(f64, bool)>,
    is_major: Vec<bool>,
    executions: Vec<f64>,
    /// Between all leaves, and between the major ones alone.
    transitions: [Vec<Vec<Transition>>; 2],
    profile: OnceLock<LeafProfile>,
    bounds: FxHashMap<Range<usize>, Price>,
    scheduled: FxHashMap<Range<usize>, Scheduled>,
    /// How many shares have been scheduled so far.
    work: usize,
}

impl PairCost {
    pub fn ends(&self) -> (Node, Node) {
        (self.demand.source, self.demand.destination)
    }
}

impl Price {
    pub fn with_circuits(&self) -> f64 {
        self.setup + self.transfer - self.saved
    }

    pub fn seconds(&self) -> f64 {
        if self.pays { self.with_circuits() } else { self.transfer }
    }
}

/// Without a packet network, each message that has no circuit waits for one to be set up.
fn seconds_without_circuit(network: &Network, messages: f64, bytes: f64) -> f64 {
    match network.packet_rate {
        Some(rate) => bytes / rate,
        None => messages * network.setup_seconds + bytes / network.rate_with(network.slots),
    }
}

/// `busy` is scratch space, all zeros, for each node's time sending and receiving.
fn shares_of(site: &SiteCensus, network: &Network, busy: &mut [[f64; 2]]) -> Vec<PairCost> {
    // From here on a load's ends are nodes.
    let node = |rank| WorldRank(network.node_of(rank).0);
    let on_nodes =
        |load: &PairLoad| PairLoad { source: node(load.source), destination: node(load.destination), ..*load };
    let mut loads: Vec<PairLoad> = site.loads.iter().map(on_nodes).collect();
    merge(&mut loads);
    let off = |load: &PairLoad| seconds_without_circuit(network, load.messages, load.bytes as f64);
    let on = |load: &PairLoad| load.bytes as f64 / network.circuit_rate;
    let mut busiest_share = |seconds: &dyn Fn(&PairLoad) -> f64, in_turn: bool| {
        let (mut most, mut total) = (0.0f64, f64::MIN_POSITIVE);
        for load in &loads {
            let seconds = seconds(load);
            for (node, way) in [(load.source, 0), (load.destination, 1)] {
                busy[node.index()][way] += seconds;
                most = most.max(if in_turn { busy[node.index()][way] } else { seconds });
            }
            total += seconds;
        }
        loads.iter().for_each(|load| (busy[load.source.index()], busy[load.destination.index()]) = Default::default());
        most / total
    };
    // A node has one packet link, but its circuits work side by side.
    let (off_share, on_share) = (busiest_share(&off, true), busiest_share(&on, !site.overlaps));
    let share = |load: &PairLoad| PairCost {
        demand: PairDemand { source: Node(load.source.0), destination: Node(load.destination.0), bytes: load.bytes },
        off: off_share * off(load),
        on: on_share * on(load),
        round: load.round,
        is_point_to_point: site.is_point_to_point,
    };
    loads.iter().map(share).collect()
}

impl<'a> Costs<'a> {
    pub fn new(network: &'a Network, nodes: u32, tree: &SiteTree, census: &Census, witnesses: &Witnesses) -> Costs<'a> {
        let mut busy = vec![[0.0; 2]; nodes as usize];
        let sites = || tree.leaves.iter().map(|leaf| &census.sites[leaf.site]);
        let shares: Vec<Vec<PairCost>> = sites().map(|site| shares_of(site, network, &mut busy)).collect();
        let transfer: Vec<(f64, f64)> = (sites().zip(&shares))
            .map(|(site, shares)| {
                let unplaced = site.unplaced.map(|it| seconds_without_circuit(network, it.messages, it.bytes));
                (shares.iter().map(|share| share.off).sum(), unplaced.unwrap_or(0.0))
            })
            .collect();
        let may_save = |site: &SiteCensus| site.unplaced.zip(network.packet_rate).map(|(it, rate)| it.all_bytes / rate);
        let doubts = sites().map(|site| (may_save(site).unwrap_or(0.0), site.is_unbounded)).collect();
        let is_major =
            majors(&transfer.iter().map(|(placed, unplaced)| placed + unplaced).collect::<Vec<_>>(), network);
        let mut leaf_of = vec![None; census.sites.len()];
        for (index, leaf) in tree.leaves.iter().enumerate() {
            leaf.passive.iter().chain([&leaf.site]).for_each(|&site| leaf_of[site] = Some(index));
        }
        let transitions = [
            witnesses.transitions(&|site| leaf_of[site]),
            witnesses.transitions(&|site| leaf_of[site].filter(|&leaf| is_major[leaf])),
        ];
        let mut executions = vec![0.0f64; tree.leaves.len()];
        for witness in witnesses.transitions(&|site| leaf_of[site].filter(|&leaf| tree.leaves[leaf].site == site)) {
            for arriving in witness.chunk_by(|left, right| left.to == right.to) {
                let most = &mut executions[arriving[0].to];
                *most = most.max(arriving.iter().map(|transition| transition.count).sum());
            }
        }
        let (profile, bounds, scheduled) = Default::default();
        Costs {
            network,
            shares,
            transfer,
            doubts,
            is_major,
            executions,
            transitions,
            profile,
            bounds,
            scheduled,
            work: 0,
        }
    }

    /// How often the run enters those leaves from any others.
    pub fn entries(&self, leaves: &Range<usize>) -> f64 {
        entries(&self.transitions[0], leaves)
    }

    /// How often a leaf's own site is passed.
    pub fn executions(&self, leaf: usize) -> f64 {
        self.executions[leaf]
    }

    /// The seconds of those leaves without circuits.
    pub fn transfer(&self, leaves: &Range<usize>) -> f64 {
        self.transfer[leaves.clone()].iter().map(|(placed, unplaced)| placed + unplaced).sum()
    }

    pub fn profile(&self) -> &LeafProfile {
        self.profile.get_or_init(|| LeafProfile::new(&self.shares))
    }

    fn slowdown(&self, slots_used: u32) -> f64 {
        self.network.circuit_rate / self.network.rate_with(slots_used)
    }

    fn price(&self, leaves: &Range<usize>, saved: f64) -> Price {
        let has_major = self.is_major[leaves.clone()].contains(&true);
        let crossings = entries(&self.transitions[usize::from(has_major)], leaves).max(1.0);
        let setup = crossings * self.network.setup_seconds;
        let doubts = &self.doubts[leaves.clone()];
        let (may_save, is_unbounded) = (doubts.iter().map(|it| it.0).sum(), doubts.iter().any(|it| it.1));
        let pays = self.network.packet_rate.is_none() || is_unbounded || saved + may_save > setup;
        Price { crossings, setup, transfer: self.transfer(leaves), saved, may_save, is_unbounded, pays }
    }

    fn merged(&self, leaves: &Range<usize>) -> Vec<PairCost> {
        let mut shares = self.shares[leaves.clone()].concat();
        shares.sort_by_key(|share| u64::from(share.demand.source.0) << 32 | u64::from(share.demand.destination.0));
        shares.dedup_by(|later, kept| {
            let same = later.ends() == kept.ends();
            if same {
                kept.demand.bytes = kept.demand.bytes.saturating_add(later.demand.bytes);
                (kept.off, kept.on) = (kept.off + later.off, kept.on + later.on);
                kept.round = kept.round.min(later.round);
            }
            same
        });
        shares
    }

    /// Whether the network carries all the pairs of those leaves at once.
    pub fn fits(&self, leaves: &Range<usize>) -> bool {
        let demands = || self.merged(leaves).iter().map(|share| share.demand).collect::<Vec<_>>();
        self.profile().degree(leaves) <= self.network.slots
            && (self.network.torus.is_none() || self.network.carries(&demands()))
    }

    /// The price if the phase has been scheduled, and otherwise one that it cannot beat.
    pub fn best_case(&mut self, leaves: &Range<usize>) -> Price {
        if let Some(price) = self.known(leaves).or(self.bounds.get(leaves).copied()) {
            return price;
        }
        let saved = self.profile().most_saved(leaves, self.network.slots, |slots| self.slowdown(slots));
        let price = self.price(leaves, saved);
        let price =
            Price { pays: self.network.packet_rate.is_none() || price.is_unbounded || saved > price.setup, ..price };
        *self.bounds.entry(leaves.clone()).or_insert(price)
    }

    pub fn known(&self, leaves: &Range<usize>) -> Option<Price> {
        self.scheduled.get(leaves).map(|scheduled| scheduled.price)
    }

    pub fn exact(&mut self, leaves: &Range<usize>) -> Price {
        self.schedule_all(std::slice::from_ref(leaves));
        self.scheduled[leaves].price
    }

    /// Makes the prices of these phases known.
    pub fn schedule_all(&mut self, phases: &[Range<usize>]) {
        let new = Vec::from_iter(phases.iter().filter(|leaves| !self.scheduled.contains_key(leaves)));
        let scheduled: Vec<Scheduled> = new.par_iter().map(|leaves| self.schedule(leaves)).collect();
        self.work += new.iter().flat_map(|&leaves| &self.shares[leaves.clone()]).map(Vec::len).sum::<usize>();
        self.scheduled.extend(new.into_iter().cloned().zip(scheduled));
    }

    fn schedule(&self, leaves: &Range<usize>) -> Scheduled {
        let shares = self.merged(leaves);
        let demands = || Vec::from_iter(shares.iter().map(|share| share.demand));
        let is_choosing = self.network.torus.is_none() && network::degree(&demands()) > self.network.slots;
        let Some(evened) = is_choosing.then(|| evened(shares.clone())).flatten() else {
            return self.schedule_of(leaves, &shares);
        };
        let (by_pair, by_exchange) =
            rayon::join(|| self.schedule_of(leaves, &shares), || self.schedule_of(leaves, &evened));
        if by_exchange.price.saved > by_pair.price.saved.abs() * CLEAR_LEAD { by_exchange } else { by_pair }
    }

    /// Schedules the heaviest of `shares`, and prices the result by what the leaves really send.
    fn schedule_of(&self, leaves: &Range<usize>, shares: &[PairCost]) -> Scheduled {
        let demands = weighed(shares, self.network);
        let schedule = self.network.schedule(&demands);
        let slowdown = self.slowdown(schedule.slots_used);
        let carried: FxHashSet<_> = schedule.circuits.iter().map(|it| (it.source, it.destination)).collect();
        let is_carried = |share: &PairCost| carried.contains(&share.ends());
        let saved = self.shares[leaves.clone()].iter().map(|shares| saved_at_leaf(shares, slowdown, is_carried)).sum();
        Scheduled { degree: network::degree(&demands), price: self.price(leaves, saved), schedule }
    }

    pub fn take(&mut self, leaves: &Range<usize>) -> Scheduled {
        self.scheduled.remove(leaves).unwrap_or_else(|| self.schedule(leaves))
    }

    /// Whether the search for a cut has scheduled as many phases as it may. Routing costs far more than colouring.
    pub fn is_exhausted(&self) -> bool {
        let all: usize = self.shares.iter().map(Vec::len).sum();
        let (most_phases, most_work) = if self.network.torus.is_some() { (100, 50_000) } else { (2000, 2_000_000) };
        self.scheduled.len() > most_phases || self.work > most_work + 4 * all
    }
}

/// The pairs that an exchange leaves on the packet network hold up their neighbours, which costs up to half the gain.
fn saved_at_leaf(shares: &[PairCost], slowdown: f64, is_carried: impl Fn(&PairCost) -> bool) -> f64 {
    let mut rounds = FxHashMap::<u32, [f64; 3]>::default();
    for share in shares {
        let [saved, carried, all] = rounds.entry(share.round).or_default();
        *all += share.off;
        if is_carried(share) {
            (*saved, *carried) = (*saved + share.off - slowdown * share.on, *carried + share.off);
        }
    }
    let is_exchange = shares.first().is_some_and(|share| share.is_point_to_point);
    let gain = |[saved, carried, all]: [f64; 3]| {
        if is_exchange && saved > 0.0 { saved * (1.0 + carried / all) / 2.0 } else { saved }
    };
    let mut rounds = Vec::from_iter(rounds);
    rounds.sort_unstable_by_key(|round| round.0);
    rounds.into_iter().map(|round| gain(round.1)).sum()
}

/// Gives each pair the mean bytes of its exchange, so that an exchange is taken or left as a whole. `None` if that
/// changes nothing.
fn evened(mut shares: Vec<PairCost>) -> Option<Vec<PairCost>> {
    let mut totals = FxHashMap::<u32, (u128, u128)>::default();
    for share in &shares {
        let (bytes, pairs) = totals.entry(share.round).or_default();
        (*bytes, *pairs) = (*bytes + u128::from(share.demand.bytes), *pairs + 1);
    }
    let mut is_changed = false;
    for share in &mut shares {
        let (bytes, pairs) = totals[&share.round];
        let mean = (bytes / pairs) as u64;
        is_changed |= std::mem::replace(&mut share.demand.bytes, mean) != mean;
    }
    is_changed.then_some(shares)
}

/// The demands, with ties in bytes broken in favour of the earlier exchange. An exchange lasts as long as its slowest
/// pair, so it is better to carry some exchanges whole than a part of each.
fn weighed(shares: &[PairCost], network: &Network) -> Vec<PairDemand> {
    let has_room = |share: &PairCost| share.demand.bytes.leading_zeros() > TIE_BITS + 8;
    if network.torus.is_some() || shares.len() > MOST_TIED || !shares.iter().all(has_room) {
        return shares.iter().map(|share| share.demand).collect();
    }
    let mut rounds = Vec::from_iter(shares.iter().map(|share| share.round).collect::<FxHashSet<_>>());
    rounds.sort_unstable();
    let weighed = |share: &PairCost| {
        let lead = ORDERED_ROUNDS.saturating_sub(rounds.partition_point(|&round| round < share.round) as u64);
        PairDemand { bytes: (share.demand.bytes.max(1) << TIE_BITS) + lead, ..share.demand }
    };
    shares.iter().map(weighed).collect()
}

fn majors(seconds: &[f64], network: &Network) -> Vec<bool> {
    let mut is_major = vec![true; seconds.len()];
    let mut lightest: Vec<usize> = (0..seconds.len()).filter(|_| network.packet_rate.is_some()).collect();
    lightest.sort_by(|&left, &right| seconds[left].total_cmp(&seconds[right]));
    let mut allowance = MINOR_SHARE * seconds.iter().sum::<f64>();
    for leaf in lightest {
        allowance -= seconds[leaf];
        is_major[leaf] = allowance < 0.0;
    }
    is_major
}
