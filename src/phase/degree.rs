//! Phases without a rank count: the greedy cut, by the number of different destinations alone.
//!
//! Empty messages do not count where a packet network can take them.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::tree::{SiteFacts, SiteTree};
use super::{cut, outline};
use crate::diagnostic::Position;
use crate::ir::Program;
use crate::network::Network;
use crate::symbolic::Connection;

#[derive(Clone, Debug)]
pub struct SymbolicPhase {
    pub number: u32,
    /// Indices of the connections, in program order.
    pub sends: Vec<usize>,
    pub position: Option<Position>,
    /// `None` if it has no bound.
    pub degree: Option<u32>,
}

pub fn cut_by_degree(program: &Program, sends: &[Connection], network: &Network) -> Vec<SymbolicPhase> {
    let shapes = outline::outline(
        program,
        sends.iter().map(|send| send.path.to_vec()).enumerate().collect(),
        &Default::default(),
        false,
    );
    let tree =
        SiteTree::new(&shapes, &SiteFacts { sends: &|_| true, same_ranks: &|_, _| true, waits: &[], steps: &[] });
    let degree = |leaves: &Range<usize>| {
        let mut peers: FxHashSet<u32> = FxHashSet::default();
        let needs_a_port = |send: &&Connection| !send.is_empty || network.packet_rate.is_none();
        for send in tree.leaves[leaves.clone()].iter().map(|leaf| &sends[leaf.site]).filter(needs_a_port) {
            peers.insert(send.peer?);
        }
        Some(peers.len() as u32)
    };
    let cut = cut::greedy(&tree, &|leaves| degree(leaves).is_some_and(|degree| degree <= network.slots));
    let phase = |(leaves, number): (&Range<usize>, u32)| SymbolicPhase {
        number,
        sends: tree.leaves[leaves.clone()].iter().map(|leaf| leaf.site).collect(),
        position: tree.start(leaves).and_then(|it| it.position.clone()),
        degree: degree(leaves),
    };
    cut.iter().zip(1..).map(phase).collect()
}
