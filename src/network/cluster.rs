//! An ordinary cluster: a packet network alone, and the hosts and switches that a job is given.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::hosts::{self, Hosts};
use super::switches::SwitchTree;
use crate::diagnostic::{Diagnostic, Result};

/// The rate of a node's link is the network's packet rate.
#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    /// Between two nodes on one switch.
    pub latency_seconds: f64,
    /// What a rank spends on starting a message, and on copying one that came eagerly.
    pub overhead_seconds: f64,
    /// A message of this size or more waits for its receive.
    pub eager_bytes: u64,
    /// The rate of the links below a switch, over that of its links upwards.
    pub oversubscription: f64,
    pub allocation: Arc<Allocation>,
}

impl Default for Cluster {
    fn default() -> Cluster {
        Cluster {
            latency_seconds: 1e-6,
            overhead_seconds: 2e-7,
            eager_bytes: 8192,
            oversubscription: 2.0,
            allocation: Arc::default(),
        }
    }
}

/// Node n is the nth host of the host file, or else of the topology. With neither, nodes have no names and no limit.
#[derive(Debug, Default, PartialEq)]
pub struct Allocation {
    pub hosts: Option<(PathBuf, Hosts)>,
    pub topology: Option<(PathBuf, SwitchTree)>,
}

impl Allocation {
    pub fn read(hosts: Option<&Path>, topology: Option<&Path>) -> Result<Allocation> {
        Ok(Allocation {
            hosts: hosts.map(|file| Ok((file.into(), hosts::read(file)?))).transpose()?,
            topology: topology.map(|file| Ok((file.into(), SwitchTree::read(file)?))).transpose()?,
        })
    }

    fn listed(&self) -> Option<(&Path, &Hosts)> {
        let of_topology = self.topology.as_ref().map(|(file, tree)| (&**file, &tree.hosts));
        self.hosts.as_ref().map(|(file, hosts)| (&**file, hosts)).or(of_topology)
    }

    /// The names of the first nodes, or none if they have no names.
    pub fn names(&self, nodes: u32) -> Result<Vec<&str>> {
        let Some((file, hosts)) = self.listed() else { return Ok(Vec::new()) };
        if hosts.len() < nodes as usize {
            let message = format!("the ranks need {nodes} hosts, and {} names {}", file.display(), hosts.len());
            let error = Diagnostic {
                position: hosts.last().map(|(_, host)| host.position.clone()),
                ..Diagnostic::error(message)
            };
            return Err(
                error.with_note("give more hosts, or more ranks to a node; a host that stands twice counts once")
            );
        }
        Ok(hosts.values().take(nodes as usize).map(|host| &*host.name).collect())
    }

    /// For each of the first nodes its switches from the top down, if there is a topology.
    pub fn paths(&self, nodes: u32) -> Result<Option<Vec<Vec<u32>>>> {
        let count = self.names(nodes)?.len();
        let Some(((file, tree), (_, hosts))) = self.topology.as_ref().zip(self.listed()) else { return Ok(None) };
        let paths = hosts.values().take(count).map(|host| {
            let missing = || Diagnostic::error(format!("no switch of {} has the host `{}`", file.display(), host.name));
            tree.path_to(&host.name).ok_or_else(|| missing().at(host.position.clone()))
        });
        paths.collect::<Result<_>>().map(Some)
    }
}

impl Cluster {
    /// For each switch, the rate of its links upwards in those of a node.
    pub fn uplinks(&self) -> Vec<f64> {
        let widths = self.allocation.topology.iter().flat_map(|(_, tree)| tree.widths());
        widths.map(|hosts| f64::from(hosts) / self.oversubscription).collect()
    }
}
