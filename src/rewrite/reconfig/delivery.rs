//! The bytes that the blocks put on circuits in the planned run, beside those that the plan puts there.
//!
//! A block may name more peers than a rank has ports. This follows the choice that `mpiweave.h` then makes.

use std::collections::BTreeSet;

use crate::network::Network;
use crate::phase::{self, Plan};
use crate::traffic::{Known, WorldRank};

/// The share of a phase's bytes by which blocks may differ from the plan.
pub const TOLERANCE: f64 = 0.005;

/// As the runtime ranks it.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
struct PeerWeight {
    is_open_ended: bool,
    bytes: f64,
}

#[derive(Clone, Default)]
struct RankCircuits {
    /// In the order of their first mention.
    wanted: Vec<(WorldRank, PeerWeight)>,
    has_unknown_peer: bool,
    has_unknown_volume: bool,
    /// `None` if the evaluation cannot tell.
    open: Option<Vec<WorldRank>>,
    phase: u32,
}

#[derive(Clone, Copy, Default)]
struct PhaseBytes {
    sent: f64,
    promised: f64,
    delivered: f64,
}

pub struct Delivery<'a> {
    plan: &'a Plan,
    network: &'a Network,
    ranks: Vec<RankCircuits>,
    phases: Vec<PhaseBytes>,
}

impl<'a> Delivery<'a> {
    pub fn new(plan: &'a Plan, network: &'a Network) -> Delivery<'a> {
        let ranks = vec![RankCircuits { open: Some(Vec::new()), ..RankCircuits::default() }; plan.ranks as usize];
        Delivery { plan, network, ranks, phases: vec![PhaseBytes::default(); plan.phases.len()] }
    }

    /// `volume` is the last argument of `mpiweave_peer`.
    pub fn name(&mut self, source: WorldRank, peer: Known<WorldRank>, volume: Option<f64>) {
        let rank = &mut self.ranks[source.index()];
        let Ok(peer) = peer else { return rank.has_unknown_peer = true };
        if peer == source {
            return;
        }
        rank.has_unknown_volume |= volume.is_none();
        let index = rank.wanted.iter().position(|it| it.0 == peer).unwrap_or_else(|| {
            rank.wanted.push((peer, PeerWeight::default()));
            rank.wanted.len() - 1
        });
        let (weight, volume) = (&mut rank.wanted[index].1, volume.unwrap_or(0.0));
        weight.is_open_ended |= volume < -1.0;
        weight.bytes += if volume < 0.0 { -1.0 - volume } else { volume }.max(0.0);
    }

    pub fn request(&mut self, source: WorldRank, phase: u32) {
        let (rank, ports) = (&mut self.ranks[source.index()], self.network.slots as usize);
        let RankCircuits { mut wanted, has_unknown_peer, has_unknown_volume, open, phase: before } =
            std::mem::take(rank);
        rank.phase = phase;
        if has_unknown_peer || (has_unknown_volume && wanted.len() > ports) {
            return;
        }
        wanted.sort_by(|left, right| right.1.partial_cmp(&left.1).unwrap_or(std::cmp::Ordering::Equal));
        let chosen: Vec<WorldRank> = wanted.into_iter().take(ports).map(|it| it.0).collect();
        let stays = |open: &Vec<WorldRank>| phase == before && chosen.iter().all(|peer| open.contains(peer));
        rank.open = open.filter(stays).or(Some(chosen));
    }

    /// A send of the phase with that number, which happens so many times.
    pub fn send(&mut self, phase: u32, (source, peer): (WorldRank, WorldRank), bytes: Known<u64>, times: f64) {
        let index = phase as usize - 1;
        let connections = &self.plan.phases[index].connections;
        let Ok(pair) = connections.binary_search_by_key(&(source, peer), |it| (it.source, it.destination)) else {
            return;
        };
        let is_promised = connections[pair].slot.is_some();
        let reaches = |&end: &WorldRank| self.network.node_of(end) == self.network.node_of(peer);
        let is_delivered = self.ranks[source.index()].open.as_ref().map_or(is_promised, |it| it.iter().any(reaches));
        let (total, bytes) = (&mut self.phases[index], times * phase::nominal_bytes(bytes) as f64);
        total.sent += bytes;
        total.promised += if is_promised { bytes } else { 0.0 };
        total.delivered += if is_delivered { bytes } else { 0.0 };
    }

    /// The announced phases whose blocks give circuits to fewer bytes than the plan, or to more than the ports take.
    pub fn straying(&self) -> BTreeSet<u32> {
        let strays = |it: &PhaseBytes| (it.delivered - it.promised).abs() > TOLERANCE * it.sent;
        let phases = self.plan.phases.iter().zip(&self.phases);
        phases.filter(|(phase, bytes)| phase.announced && strays(bytes)).map(|it| it.0.number).collect()
    }
}
