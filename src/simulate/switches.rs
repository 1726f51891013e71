//! What a cluster adds to the queues at its nodes: latency, and a queue each way on the links above each switch.

use crate::diagnostic::Result;
use crate::network::{Cluster, Node};

pub(super) struct Uplinks {
    latency_seconds: f64,
    /// For each node, its switches from the top down. Empty without a topology.
    paths: Vec<Vec<u32>>,
    /// For each switch, the rate in those of a node, and when it is free upwards and downwards.
    links: Vec<(f64, [f64; 2])>,
}

impl Uplinks {
    pub fn new(cluster: &Cluster, nodes: u32) -> Result<Uplinks> {
        let links = cluster.uplinks().into_iter().map(|width| (width, [0.0; 2])).collect();
        let paths = cluster.allocation.paths(nodes)?.unwrap_or_default();
        Ok(Uplinks { latency_seconds: cluster.latency_seconds, paths, links })
    }

    /// When a message arrives that starts now, takes `seconds` on a node's link, and would be through both nodes' links
    /// at `through`. It flows through all its links at once, so the slowest decides. Each link has half the latency.
    pub fn arrival(&mut self, ends: [Node; 2], seconds: f64, now: f64, mut through: f64) -> f64 {
        let paths = ends.map(|end| self.paths.get(end.index()).map_or(&[][..], Vec::as_slice));
        let shared = paths[0].iter().zip(paths[1]).take_while(|(one, other)| one == other).count();
        for (direction, path) in paths.into_iter().enumerate() {
            for &switch in &path[shared..] {
                let (width, free) = &mut self.links[switch as usize];
                free[direction] = now.max(free[direction]) + seconds / *width;
                through = through.max(free[direction]);
            }
        }
        through + self.latency_seconds * (2 + paths[0].len() + paths[1].len() - 2 * shared) as f64 / 2.0
    }
}
