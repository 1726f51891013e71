//! Which node each rank runs on.

use std::path::Path;
use std::sync::Arc;

use super::{Network, Node};
use crate::diagnostic::{Diagnostic, Result};
use crate::table::Table;
use crate::traffic::WorldRank;

pub(super) const MOST_NODES: u32 = 1 << 24;

#[derive(Clone, Debug, PartialEq)]
pub enum Placement {
    /// That many consecutive ranks on each node.
    Blocks(u32),
    /// Each rank's node, and the file that gave them.
    Map { nodes: Arc<[Node]>, file: Arc<Path> },
}

impl Placement {
    /// Reads rows of `rank,node`, or one node a line in rank order.
    pub(super) fn read(file: &Path) -> Result<Placement> {
        let mut nodes: Vec<Option<Node>> = Vec::new();
        let (mut columns, mut node_first) = (None, false);
        Table::read(file)?.each_row(|row| {
            if nodes.is_empty() && row.is_words() {
                node_first = row.cell(0).eq_ignore_ascii_case("node");
                return Ok(());
            }
            if *columns.get_or_insert(row.cells.len()) != row.cells.len() || row.cells.len() > 2 {
                return Err(row.error("the rows of a map must all be `rank,node`, or all be one node"));
            }
            let (rank, column) = match row.cells.len() {
                1 => (nodes.len(), 0),
                _ => (row.index(usize::from(node_first), "rank", MOST_NODES)? as usize, usize::from(!node_first)),
            };
            nodes.resize(nodes.len().max(rank + 1), None);
            match nodes[rank].replace(Node(row.index(column, "node", MOST_NODES)?)) {
                Some(_) => Err(row.error(format!("rank {rank} is placed twice"))),
                None => Ok(()),
            }
        })?;
        match nodes.iter().position(Option::is_none).or(nodes.is_empty().then_some(0)) {
            Some(rank) => Err(Diagnostic::error(format!("the map {} has no node for rank {rank}", file.display()))),
            None => Ok(Placement::Map { nodes: nodes.into_iter().flatten().collect(), file: file.into() }),
        }
    }
}

impl Network {
    /// The rank must be one of those that [`Network::nodes_for`] accepted.
    pub fn node_of(&self, rank: WorldRank) -> Node {
        match &self.placement {
            Placement::Blocks(1) => Node(rank.0),
            Placement::Blocks(ranks) => Node(rank.0 / ranks),
            Placement::Map { nodes, .. } => nodes[rank.index()],
        }
    }

    /// One more than the highest node that those ranks use, or why the network has no room for them.
    pub fn nodes_for(&self, ranks: u32) -> Result<u32> {
        let used = match &self.placement {
            Placement::Blocks(per_node) => ranks.div_ceil(*per_node),
            Placement::Map { nodes, file } => {
                let placed = nodes.get(..ranks as usize).ok_or_else(|| {
                    Diagnostic::error(format!("the map in {} places {} ranks of {ranks}", file.display(), nodes.len()))
                })?;
                placed.iter().map(|node| node.0 + 1).max().unwrap_or(0)
            }
        };
        match &self.torus {
            Some(torus) if used > torus.nodes() => {
                let message =
                    format!("{ranks} ranks need {used} nodes, and a torus of shape {torus} has {}", torus.nodes());
                Err(Diagnostic::error(message).with_note("give a larger `shape`, `ranks-per-node`, or another `map`"))
            }
            _ => Ok(used),
        }
    }
}
