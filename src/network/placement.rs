//! Which node each rank runs on.

use std::path::Path;
use std::sync::Arc;

use super::{Network, Node};
use crate::diagnostic::{Diagnostic, Result};
use crate::table::Table;
use crate::traffic::WorldRank;

pub const MOST_NODES: u32 = 1 << 24;

#[derive(Clone, Debug, PartialEq)]
pub enum Placement {
    /// That many consecutive ranks on each node.
    Blocks(u32),
    /// Each rank's node, and the file that gave them.
    Map { nodes: Arc<[Node]>, file: Arc<Path> },
}

impl Placement {
    /// Reads rows of `rank,node`, or one node a line in rank order. A header may name those columns among others.
    pub(super) fn read(file: &Path) -> Result<Placement> {
        let mut nodes: Vec<Option<Node>> = Vec::new();
        let (mut named, mut width) = (None, None);
        Table::read(file)?.each_row(|row| {
            if nodes.is_empty() && row.is_words() {
                named = match (row.column("rank"), row.column("node")) {
                    (Some(_), None) => return Err(row.error("the map's header has no `node` column")),
                    (None, Some(node)) if row.cells.len() == 2 => Some((Some(1 - node), node)),
                    (rank, Some(node)) => Some((rank, node)),
                    (None, None) => named,
                };
                return Ok(());
            }
            let (rank, column) = match (named, row.cells.len()) {
                (Some(columns), _) => columns,
                (None, count @ (1 | 2)) if *width.get_or_insert(count) == count => {
                    ((count == 2).then_some(0), count - 1)
                }
                _ => {
                    return Err(row.error("without a header, a map's rows must all be `rank,node`, or all be one node"));
                }
            };
            let rank = rank.map_or(Ok(nodes.len() as u32), |column| row.index(column, "rank", MOST_NODES))? as usize;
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
        self.cluster.iter().try_for_each(|cluster| cluster.allocation.names(used).map(drop))?;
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
