//! Chooses which ranks share a node, and which nodes a switch or a corner of a torus.
//!
//! Every node but the last holds exactly the given number of ranks, and the busiest node never has more traffic with
//! the others than under block placement.

mod bisect;
mod graph;
mod grid;
mod launcher;
mod partition;
mod refine;
#[cfg(test)]
mod tests;
mod tiles;
mod torus;
mod weights;

use std::collections::BTreeMap;

use crate::network::{Node, Torus};
use graph::{Parts, WeightedGraph, blocks};
use partition::{Division, partition};

pub use launcher::Launcher;
pub use partition::PlacingMethod;
pub use weights::{Crossing, Weighing, Weights};

/// Dividing among switches first may load the busiest node by this much more than dividing among nodes alone.
const PRICE_OF_SWITCHES: f64 = 1.1;

/// How the nodes are joined.
#[derive(Clone, Copy)]
pub enum Wiring<'a> {
    Flat,
    /// For each node, its switches from the top down.
    Switches(&'a [Vec<u32>]),
    Torus(&'a Torus),
}

pub struct Placed {
    /// By rank.
    pub nodes: Vec<Node>,
    /// How the ranks of a node were chosen.
    pub method: PlacingMethod,
}

pub fn block(ranks: u32, per_node: u32) -> Placed {
    Placed { nodes: (0..ranks).map(|rank| Node(rank / per_node)).collect(), method: PlacingMethod::Block }
}

pub fn place(weights: &Weights, per_node: u32, wiring: Wiring) -> Placed {
    let graph = WeightedGraph::new(weights.ranks as usize, || weights.pairs.iter().copied());
    let firsts = (0..weights.ranks).step_by(per_node as usize);
    let sizes: Vec<usize> = firsts.map(|first| per_node.min(weights.ranks - first) as usize).collect();
    let (count, last_is_smaller) = (sizes.len(), sizes.first() != sizes.last());
    let flat = partition(&graph, &sizes, 1.0);
    let all: Vec<u32> = (0..count as u32).collect();
    let mut places = match wiring {
        Wiring::Flat => by_lowest_rank(&flat.parts, count),
        Wiring::Torus(shape) => torus::arrange(&graph.between(&flat.parts, count), shape.sides(), last_is_smaller),
        Wiring::Switches(paths) => {
            let (parts, method) = Levels { paths, sizes: &sizes, vertices: graph.vertices() }.divide(&graph, &all, 0);
            let by_levels = Division::new(&graph, parts, count, method);
            let of_block = Division::new(&graph, blocks(&sizes), count, PlacingMethod::Block).busiest;
            if by_levels.busiest <= of_block && by_levels.busiest as f64 <= PRICE_OF_SWITCHES * flat.busiest as f64 {
                return Placed { nodes: by_levels.parts.into_iter().map(Node).collect(), method: by_levels.method };
            }
            let levels = Levels { paths, sizes: &vec![1; count], vertices: count };
            levels.divide(&graph.between(&flat.parts, count), &all, 0).0
        }
    };
    if let Some(holder) = places.iter().position(|&place| place as usize == count - 1).filter(|_| last_is_smaller) {
        places.swap(holder, count - 1);
    }
    let method =
        if flat.method == PlacingMethod::Block && places != all { PlacingMethod::MovedBlocks } else { flat.method };
    Placed { nodes: flat.parts.iter().map(|&part| Node(places[part as usize])).collect(), method }
}

/// A new number for each part, so that rank 0 is on the first host.
fn by_lowest_rank(parts: &[u32], count: usize) -> Parts {
    let (mut numbers, mut next) = (vec![None; count], 0..);
    parts.iter().for_each(|&part| numbers[part as usize] = numbers[part as usize].or_else(|| next.next()));
    numbers.into_iter().flatten().collect()
}

struct Levels<'a> {
    paths: &'a [Vec<u32>],
    /// By node.
    sizes: &'a [usize],
    vertices: usize,
}

impl Levels<'_> {
    /// One of `nodes` for each vertex. Those have their first `depth` switches in common.
    fn divide(&self, graph: &WeightedGraph, nodes: &[u32], depth: usize) -> (Parts, PlacingMethod) {
        let mut below: BTreeMap<Option<u32>, Vec<u32>> = BTreeMap::new();
        nodes
            .iter()
            .for_each(|&node| below.entry(self.paths[node as usize].get(depth).copied()).or_default().push(node));
        let is_lowest = below.keys().all(Option::is_none);
        let groups: Vec<Vec<u32>> =
            if is_lowest { nodes.iter().map(|&node| vec![node]).collect() } else { below.into_values().collect() };
        let sizes: Vec<usize> =
            groups.iter().map(|group| group.iter().map(|&node| self.sizes[node as usize]).sum()).collect();
        let Division { mut parts, mut method, .. } =
            partition(graph, &sizes, graph.vertices() as f64 / self.vertices as f64);
        if is_lowest {
            return (parts.into_iter().map(|part| nodes[part as usize]).collect(), method);
        }
        for ((members, inner), group) in graph.split(&parts, groups.len()).into_iter().zip(&groups) {
            let (placed, inner_method) = self.divide(&inner, group, depth + 1);
            members.into_iter().zip(placed).for_each(|(vertex, node)| parts[vertex as usize] = node);
            if method == PlacingMethod::Block {
                method = inner_method;
            }
        }
        (parts, method)
    }
}
