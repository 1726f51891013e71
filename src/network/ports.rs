//! How nodes are cabled to real switches.

use std::path::Path;

use rustc_hash::{FxHashMap, FxHashSet};

use super::placement::MOST_NODES;
use super::{MOST_SLOTS, Node};
use crate::diagnostic::{Diagnostic, Result};
use crate::table::Table;

/// A node-to-port map. The default has node n on port n + 1 of every SONiC switch, and in OpenOptics' rack n.
#[derive(Default)]
pub struct Ports {
    /// A node's input and output port, on one switch or on all.
    cables: Option<FxHashMap<(Node, Option<u32>), [u32; 2]>>,
}

impl Ports {
    /// Reads rows that are all `node,port`, all `node,switch,port`, or all `node,switch,input,output`.
    pub fn read(file: &Path) -> Result<Ports> {
        let (mut cables, mut taken, mut columns) = (FxHashMap::default(), FxHashSet::default(), None);
        Table::read(file)?.each_row(|row| {
            let count = row.cells.len();
            if cables.is_empty() && row.is_words() {
                let expected = if count > 2 { ["node", "switch"] } else { ["node", "port"] };
                let names_columns = row.cells.iter().any(|cell| cell.eq_ignore_ascii_case("node"));
                if names_columns && !row.cells.iter().zip(expected).all(|(cell, name)| cell.eq_ignore_ascii_case(name))
                {
                    return Err(row.error(format!("a port map's columns start with `{}`", expected.join(","))));
                }
                return Ok(());
            }
            if *columns.get_or_insert(count) != count || !(2..=4).contains(&count) {
                return Err(
                    row.error("the rows must all be `node,port`, `node,switch,port` or `node,switch,input,output`")
                );
            }
            let node = Node(row.index(0, "node", MOST_NODES)?);
            let switch = if count > 2 { Some(row.index(1, "switch", MOST_SLOTS)?) } else { None };
            let ports = [row.index(2.min(count - 1), "port", u32::MAX)?, row.index(count - 1, "port", u32::MAX)?];
            if cables.insert((node, switch), ports).is_some() {
                return Err(row.error(format!("node {node} is cabled twice")));
            }
            match (0..2).find(|&side| !taken.insert((switch, side, ports[side]))) {
                Some(side) => Err(row.error(format!("port {} has two nodes", ports[side]))),
                None => Ok(()),
            }
        })?;
        Ok(Ports { cables: Some(cables) })
    }

    /// The port by which the node's light enters the switch, and the one by which light leaves for the node.
    pub fn on_switch(&self, node: Node, switch: u32) -> Result<[u32; 2]> {
        let Some(cables) = &self.cables else { return Ok([node.0 + 1; 2]) };
        let found = cables.get(&(node, Some(switch))).or(cables.get(&(node, None))).copied();
        found.ok_or_else(|| Diagnostic::error(format!("the port map has no port for node {node} on switch {switch}")))
    }

    /// The node's number in OpenOptics.
    pub fn rack(&self, node: Node) -> Result<u32> {
        let Some(cables) = &self.cables else { return Ok(node.0) };
        let found = cables.get(&(node, None)).map(|ports| ports[0]);
        found.ok_or_else(|| Diagnostic::error(format!("the port map has no row `node,port` for node {node}")))
    }
}
