//! A diagonal shift of the torus that maps a demand onto itself, as it does for most regular patterns.
//!
//! Nodes that the shift maps onto each other can be treated as one, with their ports and links. The search is then
//! smaller by the shift's order, and each circuit that it places stands for that many, which never clash.

use super::schedule::PairDemand;
use super::{Node, Torus};

pub(super) struct Symmetry {
    /// The demands that stand for the others.
    pub demands: Vec<PairDemand>,
    /// For each of the original demands, the index of the one that stands for it.
    pub representatives: Vec<usize>,
    /// For each node, the one that stands for it.
    pub nodes: Vec<Node>,
}

impl Symmetry {
    /// That of the highest order. A ring has none, since a route there would run into its own image.
    pub fn find(torus: &Torus, demands: &[PairDemand]) -> Option<Symmetry> {
        let long: Vec<usize> = (0..torus.sides().len()).filter(|&dimension| torus.sides()[dimension] > 1).collect();
        let sides = || long.iter().map(|&dimension| torus.sides()[dimension]);
        let divides =
            |order: &u32| sides().all(|side| side % order == 0) && demands.len().is_multiple_of(*order as usize);
        let highest = sides().min().filter(|_| long.len() > 1)?;
        (2..=highest).rev().filter(divides).find_map(|order| Symmetry::of_order(torus, demands, order, long[0]))
    }

    /// The nodes that stand for others are those in the first slice along `dimension`.
    fn of_order(torus: &Torus, all: &[PairDemand], order: u32, dimension: usize) -> Option<Symmetry> {
        let slice = |node| torus.coordinate(node, dimension) / (torus.sides()[dimension] / order);
        let shifted = |node: Node, back: u32| {
            let coordinates = torus.sides().iter().enumerate().rev();
            Node(coordinates.fold(0, |number, (dimension, &side)| {
                number * side + (torus.coordinate(node, dimension) + side - back * (side / order)) % side
            }))
        };
        let demands: Vec<PairDemand> = all.iter().filter(|demand| slice(demand.source) == 0).copied().collect();
        if demands.len() * order as usize != all.len() {
            return None;
        }
        let representative = |demand: &PairDemand| {
            let image =
                (shifted(demand.source, slice(demand.source)), shifted(demand.destination, slice(demand.source)));
            demands.binary_search_by_key(&image, |demand| (demand.source, demand.destination)).ok()
        };
        let representatives = all.iter().map(representative).collect::<Option<_>>()?;
        let nodes = (0..torus.nodes()).map(|node| shifted(Node(node), slice(Node(node)))).collect();
        Some(Symmetry { demands, representatives, nodes })
    }
}
