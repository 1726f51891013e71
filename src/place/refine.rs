//! Improves a partition a few neighbouring parts at a time, with every part keeping its size.

use super::bisect::{Attempt, divide, improve};
use super::graph::{Parts, WeightedGraph, members};

/// A group that is divided afresh has at most this many parts.
const LARGEST_GROUP: usize = 4;
/// Dividing afresh costs about this many times the work of refining a pair.
const COST_OF_DIVIDING: usize = 4;

pub struct Refinement<'a> {
    graph: &'a WeightedGraph,
    parts: Parts,
    members: Vec<Vec<u32>>,
    /// Each vertex's place among its part's members.
    places: Vec<u32>,
    loads: Vec<i64>,
    /// Load above this counts twice, so that the busiest parts are relieved first.
    heavy: i64,
    /// How many more arcs may be looked at.
    work: usize,
}

impl<'a> Refinement<'a> {
    pub fn new(graph: &'a WeightedGraph, parts: Parts, count: usize, work: usize) -> Refinement<'a> {
        let (members, loads, mut places) = (members(&parts, count), graph.loads(&parts, count), vec![0; parts.len()]);
        members
            .iter()
            .flat_map(|list| list.iter().zip(0..))
            .for_each(|(&vertex, place)| places[vertex as usize] = place);
        let heavy = loads.iter().max().map_or(0, |most| most - most / 10);
        Refinement { graph, parts, members, places, loads, heavy, work }
    }

    fn neighbours_of(&self, part: u32) -> Vec<u32> {
        let arcs = self.members[part as usize].iter().flat_map(|&vertex| self.graph.neighbours(vertex));
        arcs.map(|arc| self.parts[arc.0 as usize]).filter(|&other| other != part).collect()
    }

    /// Lets `change` move vertices within a group of parts, numbered from 0. Whether that was better; if it was worse,
    /// nothing changes.
    fn attempt(&mut self, group: &[u32], cost: usize, change: impl FnOnce(&WeightedGraph, &[usize]) -> Parts) -> bool {
        let sizes: Vec<usize> = group.iter().map(|&part| self.members[part as usize].len()).collect();
        let vertices: Vec<u32> = group.iter().flat_map(|&part| &self.members[part as usize]).copied().collect();
        let inner = self.graph.among(&vertices, |vertex| {
            let index = group.iter().position(|&part| part == self.parts[vertex as usize])?;
            Some(sizes[..index].iter().sum::<usize>() as u32 + self.places[vertex as usize])
        });
        let changed = change(&inner, &sizes);
        let mut loads = inner.loads(&changed, group.len());
        for (index, &vertex) in (0..).zip(&vertices) {
            let total = |arcs: &[(u32, i64)]| arcs.iter().map(|arc| arc.1).sum::<i64>();
            loads[changed[index as usize] as usize] +=
                total(self.graph.neighbours(vertex)) - total(inner.neighbours(index));
            self.work = self.work.saturating_sub(cost * (1 + self.graph.neighbours(vertex).len()));
        }
        let price = |load: i64| load + (load - self.heavy).max(0);
        let before: i64 = group.iter().map(|&part| price(self.loads[part as usize])).sum();
        let after: i64 = loads.iter().copied().map(price).sum();
        if after <= before {
            for (&part, load) in group.iter().zip(loads) {
                self.loads[part as usize] = load;
                self.members[part as usize].clear();
            }
            for (vertex, index) in vertices.into_iter().zip(changed) {
                let part = group[index as usize];
                (self.parts[vertex as usize], self.places[vertex as usize]) =
                    (part, self.members[part as usize].len() as u32);
                self.members[part as usize].push(vertex);
            }
        }
        after < before
    }

    /// Refines the cut between each two neighbouring parts, until none gains.
    pub fn pairs(mut self) -> Self {
        let mut is_due = vec![true; self.members.len()];
        while is_due.contains(&true) && self.work > 0 {
            let was_due = std::mem::replace(&mut is_due, vec![false; self.members.len()]);
            for part in (0..self.members.len() as u32).filter(|&part| was_due[part as usize]) {
                let mut others = self.neighbours_of(part);
                others.sort_unstable();
                others.dedup();
                for other in others.into_iter().filter(|&other| other > part || !was_due[other as usize]) {
                    let refined = |inner: &WeightedGraph, sizes: &[usize]| {
                        let mut sides = super::graph::blocks(sizes);
                        improve(inner, &mut sides, sizes[0]);
                        sides
                    };
                    if self.work > 0 && self.attempt(&[part, other], 1, refined) {
                        (is_due[part as usize], is_due[other as usize]) = (true, true);
                    }
                }
            }
        }
        self
    }

    /// Divides random groups of neighbouring parts afresh.
    pub fn groups(mut self, rounds: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        for seed in 0..(rounds * self.members.len()) as u32 {
            let mut group = vec![random.u32(..self.members.len() as u32)];
            for _ in 1..random.usize(2..=LARGEST_GROUP) {
                let near: Vec<u32> =
                    group.iter().flat_map(|&part| self.neighbours_of(part)).filter(|it| !group.contains(it)).collect();
                group.extend(random.choice(near));
            }
            if self.work == 0 {
                break;
            }
            self.attempt(&group, COST_OF_DIVIDING, |inner, sizes| divide(inner, sizes, Attempt { seed, cuts: 1 }));
        }
        self
    }

    pub fn finish(self) -> Parts {
        self.parts
    }
}
