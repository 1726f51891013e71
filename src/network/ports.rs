//! How nodes are cabled to real switches.

use std::path::Path;

use rustc_hash::{FxHashMap, FxHashSet};

use super::placement::MOST_NODES;
use super::{MOST_SLOTS, Node};
use crate::diagnostic::{Diagnostic, Result};
use crate::table::{Row, Table};

/// A node-to-port map. The default has node n on port n + 1 of every SONiC switch, and in OpenOptics' rack n.
#[derive(Default)]
pub struct Ports {
    cables: Option<Cables>,
}

/// Each node's input and output port, on one switch or on all.
type Cables = FxHashMap<(Node, Option<u32>), [u32; 2]>;

#[derive(Clone, Copy)]
struct PortColumns {
    node: usize,
    switch: Option<usize>,
    /// The input and the output.
    ports: [usize; 2],
}

impl PortColumns {
    /// `None` if the row has no `node`, as a title does not.
    fn named_by(row: &Row) -> Result<Option<PortColumns>> {
        let Some(node) = row.column("node") else { return Ok(None) };
        let ports = match ["input", "output"].map(|side| row.column(side).or(row.column("port"))) {
            [Some(input), Some(output)] => [input, output],
            _ => return Err(row.error("a port map's header needs `port`, or `input` and `output`")),
        };
        Ok(Some(PortColumns { node, switch: row.column("switch"), ports }))
    }
}

impl Ports {
    /// Reads rows that are all `node,port`, all `node,switch,port`, or all `node,switch,input,output`. A header may
    /// name those columns among others.
    pub fn read(file: &Path) -> Result<Ports> {
        let (mut cables, mut taken) = (FxHashMap::default(), FxHashSet::default());
        let (mut named, mut width) = (None, None);
        Table::read(file)?.each_row(|row| {
            if cables.is_empty() && row.is_words() {
                named = PortColumns::named_by(&row)?.or(named);
                return Ok(());
            }
            let columns = match (named, row.cells.len()) {
                (Some(columns), _) => columns,
                (None, count @ 2..=4) if *width.get_or_insert(count) == count => {
                    PortColumns { node: 0, switch: (count > 2).then_some(1), ports: [2.min(count - 1), count - 1] }
                }
                _ => {
                    let forms = "`node,port`, `node,switch,port` or `node,switch,input,output`";
                    return Err(row.error(format!("without a header, the rows must all be {forms}")));
                }
            };
            let node = Node(row.index(columns.node, "node", MOST_NODES)?);
            let switch = columns.switch.map(|column| row.index(column, "switch", MOST_SLOTS)).transpose()?;
            let ports =
                [row.index(columns.ports[0], "port", u32::MAX)?, row.index(columns.ports[1], "port", u32::MAX)?];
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
