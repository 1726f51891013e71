//! Cuts a program into phases, each of which a circuit-switched network carries with one configuration.
//!
//! A site, on one call path, is in one phase. A phase's circuits are announced before its first site, and stand until
//! the next announcement. Every schedule passes [`crate::network::verify`] before it is returned.

mod census;
mod cost;
mod cut;
mod degree;
mod export;
mod order;
mod outline;
mod planner;
mod profile;
#[cfg(test)]
pub mod tests;
mod tree;
mod witness;

use crate::diagnostic::{Diagnostic, Position};
use crate::ir::RegionId;
use crate::network::{Circuit, Network};
use crate::traffic::{Expansion, Guess, Known, Level, SiteId, Times, WorldRank};

pub use degree::{SymbolicPhase, cut_by_degree};
pub use planner::plan;

/// What estimates and simulations take an unknown message size, and an unknown trip count, to be.
pub const NOMINAL_BYTES: u64 = 65_536;
pub const NOMINAL_TURNS: u64 = 100;

pub fn nominal_bytes(bytes: Known<u64>) -> u64 {
    bytes.unwrap_or(NOMINAL_BYTES)
}

pub fn nominal_turns(times: Times) -> u64 {
    match times {
        Times::Exactly(turns) => turns,
        Times::Maybe(_) => 1,
        Times::Unknown(_) => NOMINAL_TURNS,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Strategy {
    #[default]
    Optimal,
    Greedy,
}

#[derive(Clone, Copy, Debug)]
pub struct PlanOptions<'a> {
    pub network: &'a Network,
    pub expansion: Expansion,
    pub strategy: Strategy,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub ranks: u32,
    /// In program order. Each site that sends to another node is in exactly one.
    pub phases: Vec<Phase>,
    /// The estimated time of this plan's communication and set-up.
    pub seconds: f64,
    /// Why the plan is as it is, as sentences.
    pub reasons: Vec<String>,
    pub warnings: Vec<Diagnostic>,
    /// What the estimates, and so the cut, rest on.
    pub guesses: Vec<Guess>,
}

/// Bytes between nodes, nominal where they are unknown, and how many of them have a circuit.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CircuitCoverage {
    pub bytes: f64,
    pub carried: f64,
    pub has_guessed_bytes: bool,
    pub has_unknown_peers: bool,
}

impl CircuitCoverage {
    /// From 0 to 1. `None` if there are no bytes, or if only the run knows where some of them go.
    pub fn share(&self) -> Option<f64> {
        (self.bytes > 0.0 && !self.has_unknown_peers).then(|| self.carried / self.bytes)
    }

    /// Whether the share depends on a guess, which all or nothing does not.
    pub fn is_guessed(&self) -> bool {
        self.has_guessed_bytes && 0.0 < self.carried && self.carried < self.bytes
    }
}

impl std::iter::Sum for CircuitCoverage {
    fn sum<I: Iterator<Item = CircuitCoverage>>(parts: I) -> CircuitCoverage {
        parts.fold(CircuitCoverage::default(), |all, part| CircuitCoverage {
            bytes: all.bytes + part.bytes,
            carried: all.carried + part.carried,
            has_guessed_bytes: all.has_guessed_bytes || part.has_guessed_bytes,
            has_unknown_peers: all.has_unknown_peers || part.has_unknown_peers,
        })
    }
}

/// A statement before which a phase could be announced.
#[derive(Clone, Debug, Default)]
struct PhaseStart {
    position: Option<Position>,
    level: Option<(RegionId, Level)>,
}

impl From<Option<Position>> for PhaseStart {
    fn from(position: Option<Position>) -> PhaseStart {
        PhaseStart { position, level: None }
    }
}

#[derive(Clone, Debug)]
pub struct Phase {
    /// From 1: what users see, the driver gets, and the configuration file is keyed by.
    pub number: u32,
    /// Those that send, in program order.
    pub sites: Vec<SiteId>,
    /// The receives and waits that happen while the phase's circuits stand.
    pub passive_sites: Vec<SiteId>,
    /// The outermost statement with which the phase starts.
    pub position: Option<Position>,
    /// Set if that stands in a recursive function.
    pub level: Option<(RegionId, Level)>,
    /// Whether circuits are worth asking for. It may hold without `circuits`, if only the run knows the peers.
    pub announced: bool,
    /// Between nodes, sorted by source and destination.
    pub circuits: Vec<Circuit>,
    /// Every pair of ranks on different nodes, sorted by source and destination.
    pub connections: Vec<RankConnection>,
    /// The most peers that a node sends to, or receives from.
    pub degree: u32,
    pub slots_used: u32,
    /// No schedule of these circuits has fewer slots.
    pub slots_lower_bound: u32,
    /// How many circuits stay in their slots from the phase before.
    pub kept: usize,
    /// The announced phases after which the run comes to this one, if it is announced.
    pub follows: Vec<u32>,
    /// How often the run enters the phase from another.
    pub crossings: f64,
    /// The estimated time of its communication and set-up, over the whole run.
    pub seconds: f64,
    /// Whether its time, its crossings or its choice of circuits rests on one of the plan's guesses.
    pub is_guessed: bool,
    /// Of all its traffic, and of its point-to-point sends alone.
    pub coverage: CircuitCoverage,
    pub send_coverage: CircuitCoverage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub struct RankConnection {
    pub source: WorldRank,
    pub destination: WorldRank,
    /// That of the circuit between their nodes, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slot: Option<u32>,
    /// `None` if the total is unknown.
    pub bytes: Option<u64>,
}
