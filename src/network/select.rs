//! Chooses the demands with the most bytes in all, such that no node sends or receives on more than its ports.
//!
//! This is a maximum-weight b-matching, solved exactly by shortest augmenting paths. Each sender has a *profit* and
//! each receiver a *price*, and these hold throughout:
//! - a chosen demand weighs at least its ends' profit and price together, and any other at most that;
//! - a receiver with a price has no free port.
//!
//! Once no sender has both a profit and a free port, the choice is the best, by duality.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use super::schedule::{PairDemand, degree, nodes_of};

const UNSEEN: i64 = i64::MAX;

struct DemandMatching<'a> {
    demands: &'a [PairDemand],
    ports: usize,
    weights: Vec<i64>,
    chosen: Vec<bool>,
    /// Where each sender's demands start.
    starts: Vec<u32>,
    /// The chosen demands at each receiver.
    incoming: Vec<Vec<u32>>,
    /// Node n is vertex 2n as a sender and vertex 2n + 1 as a receiver.
    vertices: Vec<Vertex>,
    seen: Vec<usize>,
    /// The vertices at the distance that the search has reached, and those further off.
    level: VecDeque<usize>,
    further: BinaryHeap<Reverse<(i64, usize)>>,
}

#[derive(Clone, Copy)]
struct Vertex {
    /// Its profit or price.
    potential: i64,
    distance: i64,
    /// The demand by which the search came.
    by: u32,
}

/// Whether each demand is chosen.
pub(super) fn most_bytes(demands: &[PairDemand], ports: u32) -> Vec<bool> {
    if degree(demands) <= ports {
        return vec![true; demands.len()];
    }
    let nodes = nodes_of(demands);
    // Distances are sums of a few weights, and a demand of no bytes is still worth a free port.
    let excess = 6u32.saturating_sub(demands.iter().map(|demand| demand.bytes).max().unwrap_or(0).leading_zeros());
    let mut starts = vec![0; nodes + 1];
    demands.iter().for_each(|demand| starts[demand.source.index() + 1] += 1);
    (0..nodes).for_each(|node| starts[node + 1] += starts[node]);
    let mut matching = DemandMatching {
        demands,
        ports: ports as usize,
        weights: demands.iter().map(|demand| (demand.bytes >> excess).max(1) as i64).collect(),
        chosen: vec![false; demands.len()],
        starts,
        incoming: vec![Vec::new(); nodes],
        vertices: vec![Vertex { potential: 0, distance: UNSEEN, by: 0 }; 2 * nodes],
        seen: Vec::new(),
        level: VecDeque::new(),
        further: BinaryHeap::new(),
    };
    let mut to_come = vec![0; nodes];
    demands.iter().for_each(|demand| to_come[demand.destination.index()] += 1);
    let loads: Vec<usize> = (0..nodes).map(|node| matching.take_heaviest(node, &mut to_come)).collect();
    for (node, load) in loads.into_iter().enumerate() {
        for _ in load..matching.ports.min(matching.outgoing(node).len()) {
            if matching.vertices[2 * node].potential > 0 {
                matching.augment(2 * node);
            }
        }
    }
    matching.chosen
}

impl DemandMatching<'_> {
    fn outgoing(&self, node: usize) -> std::ops::Range<usize> {
        self.starts[node] as usize..self.starts[node + 1] as usize
    }

    fn toggle(&mut self, edge: usize) {
        self.chosen[edge] ^= true;
        let incoming = &mut self.incoming[self.demands[edge].destination.index()];
        if self.chosen[edge] {
            incoming.push(edge as u32);
        } else {
            incoming.retain(|&other| other as usize != edge);
        }
    }

    /// Lets a sender take its heaviest demands while their receivers have room, and returns how many it took. Among
    /// equals it takes the receivers least likely to fill up, by the demands still `to_come` to each. On a mesh that
    /// leaves few paths to search for.
    fn take_heaviest(&mut self, node: usize, to_come: &mut [usize]) -> usize {
        let mut edges: Vec<usize> = self.outgoing(node).collect();
        edges.sort_by_key(|&edge| {
            let receiver = self.demands[edge].destination.index();
            (Reverse(self.weights[edge]), to_come[receiver] + self.incoming[receiver].len())
        });
        let (mut load, mut profit) = (0, 0);
        for edge in edges {
            to_come[self.demands[edge].destination.index()] -= 1;
            let has_room = self.incoming[self.demands[edge].destination.index()].len() < self.ports;
            if load < self.ports && has_room && self.weights[edge] >= profit {
                self.toggle(edge);
                load += 1;
            } else {
                profit = profit.max(self.weights[edge]);
            }
        }
        self.vertices[2 * node].potential = profit;
        load
    }

    fn reach(&mut self, vertex: usize, by: usize, distance: i64, reached: i64) {
        let known = self.vertices[vertex].distance;
        if distance < known {
            if known == UNSEEN {
                self.seen.push(vertex);
            }
            (self.vertices[vertex].distance, self.vertices[vertex].by) = (distance, by as u32);
            if distance == reached {
                self.level.push_back(vertex);
            } else {
                self.further.push(Reverse((distance, vertex)));
            }
        }
    }

    /// Gives a sender one more circuit or takes away its profit, by Dijkstra's search for the nearest receiver with
    /// a free port, or sender that can do without a circuit.
    fn augment(&mut self, start: usize) {
        self.reach(start, 0, 0, 0);
        let (mut end, mut length) = (start, self.vertices[start].potential);
        let mut reached = 0;
        while reached < length {
            let Some(vertex) = self.level.pop_front() else {
                let Some(Reverse((distance, vertex))) = self.further.pop() else { break };
                if distance == self.vertices[vertex].distance {
                    reached = distance;
                    self.level.push_back(vertex);
                }
                continue;
            };
            let is_sender = vertex % 2 == 0;
            let edges = if is_sender { self.outgoing(vertex / 2) } else { 0..self.incoming[vertex / 2].len() };
            for index in edges {
                let edge = if is_sender { index } else { self.incoming[vertex / 2][index] as usize };
                if is_sender && self.chosen[edge] {
                    continue;
                }
                let next = self.other_end(edge, vertex);
                let slack = self.vertices[vertex].potential + self.vertices[next].potential - self.weights[edge];
                let distance = reached + slack.abs();
                if distance >= length {
                    continue;
                }
                self.reach(next, edge, distance, reached);
                let to_finish = if is_sender {
                    (self.incoming[next / 2].len() < self.ports).then_some(0)
                } else {
                    Some(self.vertices[next].potential)
                };
                if let Some(rest) = to_finish.filter(|rest| distance + rest < length) {
                    (end, length) = (next, distance + rest);
                }
            }
        }
        while end != start {
            let edge = self.vertices[end].by as usize;
            self.toggle(edge);
            end = self.other_end(edge, end);
        }
        for index in self.seen.drain(..) {
            let vertex = &mut self.vertices[index];
            let change = (length - vertex.distance).max(0);
            vertex.potential += if index % 2 == 0 { -change } else { change };
            vertex.distance = UNSEEN;
        }
        self.level.clear();
        self.further.clear();
    }

    fn other_end(&self, edge: usize, vertex: usize) -> usize {
        let demand = &self.demands[edge];
        if vertex.is_multiple_of(2) { 2 * demand.destination.index() + 1 } else { 2 * demand.source.index() }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::network::schedule::tests::demands;

    /// The bytes of the chosen demands, if no node has more of them than ports.
    fn carried(demands: &[PairDemand], ports: u32, chosen: impl Fn(usize) -> bool) -> Option<u64> {
        let chosen: Vec<PairDemand> =
            (0..demands.len()).filter(|&index| chosen(index)).map(|index| demands[index]).collect();
        (degree(&chosen) <= ports).then(|| chosen.iter().map(|demand| demand.bytes).sum())
    }

    #[test]
    fn the_heaviest_demand_gives_way_to_two_that_weigh_more() {
        assert_eq!(most_bytes(&demands([(0, 2, 10), (0, 3, 7), (1, 2, 7)]), 1), [false, true, true]);
    }

    #[test]
    fn the_largest_totals_do_not_overflow() {
        let huge = demands([(0, 2, u64::MAX), (0, 3, u64::MAX), (1, 2, u64::MAX)]);
        assert_eq!(most_bytes(&huge, 1), [false, true, true]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 200, ..ProptestConfig::default() })]

        #[test]
        fn no_other_choice_carries_more(pairs in prop::collection::vec((0..5u32, 0..5u32, 1..8u64), 0..18), ports in 1..4u32) {
            let demands = demands(pairs);
            let chosen = most_bytes(&demands, ports);
            let best = (0..1u32 << demands.len()).map(|set| carried(&demands, ports, |index| set >> index & 1 == 1));
            prop_assert_eq!(carried(&demands, ports, |index| chosen[index]), best.max().unwrap());
        }
    }
}
