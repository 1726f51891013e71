//! The geometry of a torus: coordinates, shortest routes, and a number for each port and directed link.

use std::fmt;

use super::{Network, Node};

const MOST_DIMENSIONS: usize = 20;
const MOST_NODES: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Torus {
    /// The first dimension varies fastest in a node's number.
    sides: Vec<u32>,
}

/// A straight part of a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Leg {
    pub dimension: usize,
    pub backward: bool,
    pub hops: u32,
}

/// A node's ports come before its links among its resources.
const PORTS: u32 = 2;

impl Torus {
    pub fn parse(shape: &str) -> Result<Torus, String> {
        let sides = shape.split(['x', 'X', '×']).map(|side| side.trim().parse().ok().filter(|&side| side > 0));
        let sides: Vec<u32> = sides.collect::<Option<_>>().ok_or("it must be sides of 1 or more, such as `8x8`")?;
        if sides.len() > MOST_DIMENSIONS {
            return Err(format!("the limit is {MOST_DIMENSIONS} dimensions"));
        }
        if sides.iter().fold(1u64, |nodes, &side| nodes.saturating_mul(side.into())) > MOST_NODES {
            return Err(format!("the limit is {MOST_NODES} nodes"));
        }
        Ok(Torus { sides })
    }

    pub fn sides(&self) -> &[u32] {
        &self.sides
    }

    pub fn nodes(&self) -> u32 {
        self.sides.iter().product()
    }

    fn stride(&self, dimension: usize) -> u32 {
        self.sides[..dimension].iter().product()
    }

    pub(super) fn coordinate(&self, node: Node, dimension: usize) -> u32 {
        node.0 / self.stride(dimension) % self.sides[dimension]
    }

    fn resources_per_node(&self) -> u32 {
        PORTS + 2 * self.sides.len() as u32
    }

    /// How many ports and directed links there are. They are numbered from 0.
    pub(super) fn resources(&self) -> usize {
        self.nodes() as usize * self.resources_per_node() as usize
    }

    /// The shortest route that takes the dimensions in order, and goes forward where both ways are as short.
    pub(super) fn shortest(&self, source: Node, destination: Node) -> impl Iterator<Item = Leg> + '_ {
        self.sides.iter().enumerate().filter_map(move |(dimension, &side)| {
            let ahead = (self.coordinate(destination, dimension) + side - self.coordinate(source, dimension)) % side;
            (ahead > 0).then_some(Leg { dimension, backward: 2 * ahead > side, hops: ahead.min(side - ahead) })
        })
    }

    /// The leg between the same ends that goes the other way round.
    pub(super) fn reversed(&self, leg: Leg) -> Leg {
        Leg { backward: !leg.backward, hops: self.sides[leg.dimension] - leg.hops, ..leg }
    }

    /// Appends what a route takes up: the source's output port, the destination's input port, and each link.
    pub(super) fn take_up(&self, source: Node, legs: &[Leg], resources: &mut Vec<u32>) {
        let (per_node, start, mut node) = (self.resources_per_node(), resources.len(), source.0);
        resources.extend([node * per_node, 0]);
        for &Leg { dimension, backward, hops } in legs {
            let (side, stride) = (self.sides[dimension], self.stride(dimension));
            // With a side of two, both ways round are one link.
            let link = PORTS + 2 * dimension as u32 + u32::from(backward && side > 2);
            let mut at = node / stride % side;
            for _ in 0..hops {
                resources.push(node * per_node + link);
                let next = if backward { at.checked_sub(1).unwrap_or(side - 1) } else { (at + 1) % side };
                (node, at) = (node - at * stride + next * stride, next);
            }
        }
        resources[start + 1] = node * per_node + 1;
    }

    /// Replaces each resource with the same one of the node that `nodes` gives for its own.
    pub(super) fn map_resources(&self, resources: &mut [u32], nodes: &[Node]) {
        let per_node = self.resources_per_node();
        resources.iter_mut().for_each(|id| *id = nodes[(*id / per_node) as usize].0 * per_node + *id % per_node);
    }

    /// The nodes of the route from `source` that makes the same moves as one which takes up `resources`.
    pub(super) fn route_like(&self, source: Node, resources: &[u32]) -> Vec<Node> {
        let per_node = self.resources_per_node();
        let hop = |link: u32| Leg { dimension: link as usize / 2, backward: link % 2 == 1, hops: 1 };
        let legs: Vec<Leg> = resources[2..].iter().map(|id| hop(id % per_node - PORTS)).collect();
        let mut own = Vec::new();
        self.take_up(source, &legs, &mut own);
        own[2..].iter().chain(&own[1..2]).map(|id| Node(id / per_node)).collect()
    }

    /// What a route through those nodes takes up.
    pub(super) fn resources_on(&self, route: &[Node]) -> Vec<u32> {
        let legs: Vec<Leg> = route.windows(2).flat_map(|hop| self.shortest(hop[0], hop[1])).collect();
        let mut resources = Vec::new();
        self.take_up(route[0], &legs, &mut resources);
        resources
    }
}

impl Network {
    /// How many ports and links one slot has, when that many nodes are in use.
    pub fn resources_in_slot(&self, nodes: u32) -> usize {
        self.torus.as_ref().map_or((nodes * PORTS) as usize, Torus::resources)
    }

    /// The ports and links that a circuit takes up in its slot. Without a route, it goes by a shortest one.
    pub fn resources_of(&self, source: Node, destination: Node, route: &[Node]) -> Vec<u32> {
        match &self.torus {
            None => vec![source.0 * PORTS, destination.0 * PORTS + 1],
            Some(torus) if route.is_empty() => torus.resources_on(&[source, destination]),
            Some(torus) => torus.resources_on(route),
        }
    }
}

impl fmt::Display for Torus {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.sides.iter().map(u32::to_string).collect::<Vec<_>>().join("x"))
    }
}
