//! What a circuit-switched network can carry at once, and in which slots and along which routes.
//!
//! In one slot a node sends on one circuit, receives on one circuit, and a directed link carries one circuit.

mod bound;
mod cluster;
mod colour;
mod hosts;
mod placement;
mod ports;
mod route;
mod schedule;
mod select;
mod spec;
mod switches;
mod symmetry;
mod torus;
pub mod units;
mod verify;

use crate::diagnostic::{Diagnostic, Result};

pub use cluster::{Allocation, Cluster};
pub use placement::{MOST_NODES, Placement};
pub use ports::Ports;
pub use schedule::{PairDemand, Schedule, degree, keep_slots};
pub use spec::{CLUSTER_RATE, MOST_SLOTS};
pub use torus::Torus;
pub use verify::verify;

/// An end of a circuit. On a torus, node = x + width × (y + height × …).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize)]
pub struct Node(pub u32);

impl Node {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl std::fmt::Display for Node {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(out)
    }
}

/// Made by [`Network::parse`]. It prints as a spec.
#[derive(Clone, Debug, PartialEq)]
pub struct Network {
    /// `None` for circuit switches, each of which joins the nodes by any permutation.
    pub torus: Option<Torus>,
    /// The number of switches, or the most slots in a torus's frame: the most circuits from a node, or to it.
    pub slots: u32,
    pub setup_seconds: f64,
    /// Bytes a second of one circuit on a switch, or of one link on a torus, which the frame's slots share.
    pub circuit_rate: f64,
    /// Bytes a second into or out of a node on the packet network, if there is one.
    pub packet_rate: Option<f64>,
    pub placement: Placement,
    /// Set for a packet network alone, which has no slots.
    pub cluster: Option<Cluster>,
}

#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Circuit {
    pub source: Node,
    pub destination: Node,
    /// From 0. On switches it is the switch.
    pub slot: u32,
    /// `None` if the total is unknown.
    pub bytes: Option<u64>,
    /// On a torus, every node on the way, ends included. Empty on switches.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub route: Vec<Node>,
}

impl Network {
    pub fn require_circuits(&self) -> Result<()> {
        let note = "phases are planned for `ocs` and `tdm-torus`; a cluster serves `simulate`, `report` and `place`";
        self.cluster.as_ref().map_or(Ok(()), |_| Err(Diagnostic::error("a cluster has no circuits").with_note(note)))
    }

    /// Bytes a second of each circuit in a configuration that uses that many slots.
    pub fn rate_with(&self, slots_used: u32) -> f64 {
        if self.torus.is_some() { self.circuit_rate / f64::from(slots_used.max(1)) } else { self.circuit_rate }
    }

    /// The word for one of [`Network::slots`].
    pub fn slot_word(&self) -> &'static str {
        if self.torus.is_some() { "slot" } else { "switch" }
    }
}
