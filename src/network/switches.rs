//! The tree of switches in Slurm's `topology.conf`.

use std::path::Path;

use indexmap::IndexMap;

use super::hosts::{Hosts, ListedHost, MOST_HOSTS, expand, words};
use crate::diagnostic::{Diagnostic, Position, Result};
use crate::table::read_text;

const MOST_LEVELS: usize = 32;

/// A switch or host that several switches list, as in a fat tree, hangs below the first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SwitchTree {
    pub hosts: Hosts,
    /// By host, and by switch.
    leaves: Vec<u32>,
    parents: Vec<Option<u32>>,
}

impl SwitchTree {
    pub fn read(file: &Path) -> Result<SwitchTree> {
        let (text, mut tree) = (read_text(file)?, SwitchTree::default());
        let mut switches: IndexMap<String, (Position, Vec<String>)> = IndexMap::new();
        let (mut lines, mut listed) = (text.lines().zip(1..), 0);
        while let Some((line, number)) = lines.next() {
            let mut line = line.trim_end().to_owned();
            while line.ends_with('\\') {
                line.pop();
                line += lines.next().map_or("", |(next, _)| next.trim_end());
            }
            let position = Position::line_of(file, number);
            let error = |message: String| Diagnostic::error(message).at(position.clone());
            let (mut name, mut hosts, mut children) = (None, Vec::new(), Vec::new());
            // A title has no `=`, and stands above the switches.
            for word in words(&line).iter().filter(|_| line.contains('=') || !switches.is_empty()) {
                let (key, value) = word.split_once('=').ok_or_else(|| error(format!("`{word}` is not KEY=VALUE")))?;
                let list = || expand(value).map_err(|why| error(format!("`{key}` is no list of names: {why}")));
                match &*key.to_lowercase() {
                    "switchname" | "blockname" if name.is_none() && !value.is_empty() => {
                        name = Some(value.to_lowercase())
                    }
                    "switchname" | "blockname" => return Err(error("a line names one switch".into())),
                    "nodes" => hosts.extend(list()?),
                    "switches" => children.extend(list()?),
                    "linkspeed" | "blocksizes" => {}
                    _ => {
                        let note = "its keys are SwitchName, Nodes, Switches and LinkSpeed";
                        return Err(error(format!("`{key}` is not a key of a topology")).with_note(note));
                    }
                }
            }
            listed += hosts.len() + children.len();
            let name = match (name, hosts.is_empty() && children.is_empty()) {
                _ if listed > 4 * MOST_HOSTS => return Err(error(format!("the limit is {} names", 4 * MOST_HOSTS))),
                (None, true) => continue,
                (None, false) => return Err(error("this line has no `SwitchName`".into())),
                (Some(name), true) => {
                    return Err(error(format!("the switch `{name}` has neither `Nodes` nor `Switches`")));
                }
                (Some(name), false) => name,
            };
            if let Some((first, _)) = switches.get(&name) {
                return Err(error(format!("the switch `{name}` is already defined on line {}", first.line)));
            }
            for name in hosts {
                tree.hosts.entry(name.to_lowercase()).or_insert(ListedHost { name, position: position.clone() });
            }
            tree.leaves.resize(tree.hosts.len(), switches.len() as u32);
            switches.insert(name, (position, children));
        }
        if tree.hosts.is_empty() {
            let error = Diagnostic::error(format!("the topology {} names no host", file.display()));
            return Err(
                error.with_note("its lines read `SwitchName=s0 Nodes=n[0-15]` or `SwitchName=top Switches=s[0-3]`")
            );
        }
        tree.parents = vec![None; switches.len()];
        for (parent, (name, (position, children))) in (0..).zip(&switches) {
            let error = |message: String| Diagnostic::error(message).at(position.clone());
            for child in children {
                let index = switches.get_index_of(&child.to_lowercase());
                let index = index.ok_or_else(|| error(format!("no line defines the switch `{child}`")))?;
                if tree.upwards(parent).any(|above| above as usize == index) {
                    return Err(error(format!("the switch `{name}` lies below itself, through `{child}`")));
                }
                tree.parents[index].get_or_insert(parent);
            }
        }
        match (0..).zip(switches.values()).find(|&(switch, _)| tree.upwards(switch).count() > MOST_LEVELS) {
            Some((_, (position, _))) => {
                Err(Diagnostic::error(format!("the limit is {MOST_LEVELS} levels of switches")).at(position.clone()))
            }
            None => Ok(tree),
        }
    }

    fn upwards(&self, switch: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(switch), |&switch| self.parents[switch as usize]).take(MOST_LEVELS + 1)
    }

    /// The switches above a host, from the top down.
    pub fn path_to(&self, host: &str) -> Option<Vec<u32>> {
        let mut path: Vec<u32> = self.upwards(self.leaves[self.hosts.get_index_of(&host.to_lowercase())?]).collect();
        path.reverse();
        Some(path)
    }

    /// For each switch, how many hosts are below it.
    pub fn widths(&self) -> Vec<u32> {
        let mut widths = vec![0; self.parents.len()];
        self.leaves.iter().flat_map(|&leaf| self.upwards(leaf)).for_each(|switch| widths[switch as usize] += 1);
        widths
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(text: &str) -> Result<SwitchTree> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        SwitchTree::read(file.path())
    }

    #[test]
    fn a_topology_reads_alike_however_it_was_typed() {
        for text in [
            "SwitchName=s0 Nodes=n[0-1]\nSwitchName=s1 Nodes=n2\nSwitchName=top Switches=s[0-1]\n",
            "Our cluster\r\n\r\nswitchname = S0  nodes = \"N0, N1\" LinkSpeed=9 # leaf\r\nSWITCHNAME=s1\tNODES=n2\r\nSwitchName=top \\\r\n Switches=s0,s1",
            "SwitchName=s0 Nodes=n[0-1]\nSwitchName=s1 Nodes=n[1-2]\nSwitchName=a Switches=s[0-1]\nSwitchName=b Switches=s[0-1]",
        ] {
            let tree = tree(text).unwrap();
            assert_eq!(["n0", "n1", "n2"].map(|host| tree.path_to(host).unwrap()), [[2, 0], [2, 0], [2, 1]]);
            assert_eq!(tree.widths()[..3], [2, 1, 3]);
        }
    }

    #[test]
    fn a_fault_is_named_at_its_line() {
        for (line, named) in [
            ("SwitchName=s0 Nodes=m", "already defined on line 1"),
            ("SwitchName=t Switches=s9", "`s9`"),
            ("SwitchName=t Switches=t", "below itself"),
            ("SwitchName=t Node=m", "`Node`"),
            ("SwitchName=t", "neither"),
            ("Nodes=m", "no `SwitchName`"),
            ("SwitchName=t Nodes=m[1-", "not closed"),
            ("s1 m1", "KEY=VALUE"),
        ] {
            let error = tree(&format!("SwitchName=s0 Nodes=n\n{line}\n")).unwrap_err();
            assert!(error.message.contains(named) && error.position.unwrap().line == 2, "{line}: {}", error.message);
        }
    }
}
