//! One level of a placement: parts of given sizes, by the best of block order, tiles and recursive bisection.

use std::fmt;

use super::bisect::{Attempt, divide};
use super::graph::{Parts, WeightedGraph, blocks};
use super::refine::Refinement;
use super::{grid, tiles};

/// Work is counted in arcs that are looked at, so that the result does not depend on the machine.
const WORK_FOR_TILINGS: usize = 4_000_000;
const WORK_FOR_CUTS: usize = 3_000_000;
const WORK_FOR_REFINING: usize = 12_000_000;
/// Past this work of one bisection at each level, tiles of a true grid have no rival.
const MOST_WORK_BESIDE_TILES: usize = 20_000_000;
/// Past this many arcs, equal boxes of a true grid have no rival and are not refined.
const MOST_ARCS_BESIDE_BOXES: usize = 20_000;
const MOST_TILINGS: usize = 8;
const MOST_CUTS: usize = 10;
/// How often each part is divided afresh together with neighbours, if the work allows.
const ROUNDS: usize = 24;

#[derive(Clone, Debug, PartialEq)]
pub enum PlacingMethod {
    Block,
    /// Consecutive ranks on each node, with the nodes in another order.
    MovedBlocks,
    /// With the grid's sides.
    Tiles(Vec<u32>),
    Bisection,
}

impl fmt::Display for PlacingMethod {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            PlacingMethod::Block => write!(out, "block order"),
            PlacingMethod::MovedBlocks => write!(out, "a new order of the nodes"),
            PlacingMethod::Tiles(sides) => {
                write!(out, "tiles of a {} grid", sides.iter().map(u32::to_string).collect::<Vec<_>>().join("x"))
            }
            PlacingMethod::Bisection => write!(out, "recursive bisection"),
        }
    }
}

#[derive(Clone)]
pub struct Division {
    pub parts: Parts,
    pub method: PlacingMethod,
    /// The weight that leaves the busiest part, and that leaves all parts.
    pub busiest: i64,
    pub total: i64,
}

impl Division {
    pub fn new(graph: &WeightedGraph, parts: Parts, count: usize, method: PlacingMethod) -> Division {
        let loads = graph.loads(&parts, count);
        Division { parts, method, busiest: loads.iter().copied().max().unwrap_or(0), total: loads.iter().sum() }
    }
}

/// The candidate that loads its busiest part least. `share` is this graph's share of the work of its level.
pub fn partition(graph: &WeightedGraph, sizes: &[usize], share: f64) -> Division {
    let (count, arcs) = (sizes.len(), graph.arc_count());
    let block = Division::new(graph, blocks(sizes), count, PlacingMethod::Block);
    if block.total == 0 || count == graph.vertices() {
        return block;
    }
    let work = |whole: usize| (whole as f64 * share) as usize;
    let refined = |Division { parts, method, .. }: Division| {
        let refinement = Refinement::new(graph, parts, count, work(WORK_FOR_REFINING));
        Division::new(graph, refinement.pairs().groups(ROUNDS).pairs().finish(), count, method)
    };
    let mut tilings = Vec::new();
    for grid in grid::find(graph) {
        for tiling in tiles::propose(graph, &grid, sizes, (work(WORK_FOR_TILINGS) / arcs).clamp(1, MOST_TILINGS)) {
            let tiled = Division::new(
                graph,
                tiles::tile(&grid, &tiling, sizes),
                count,
                PlacingMethod::Tiles(grid.sides.clone()),
            );
            tilings.push((tiled, tiling.is_exact, grid.is_true));
        }
    }
    let best_tiling = tilings.into_iter().min_by_key(|(tiled, ..)| (tiled.total, tiled.busiest));
    let one_cut_a_level = arcs * count.next_power_of_two().ilog2() as usize;
    let (mut candidates, mut wants_bisection) = (vec![block], true);
    if let Some((tiled, is_exact, is_true)) = best_tiling {
        let is_settled = is_exact && is_true && arcs > work(MOST_ARCS_BESIDE_BOXES);
        wants_bisection = !(is_settled || (is_true && one_cut_a_level > work(MOST_WORK_BESIDE_TILES)));
        candidates.extend(is_exact.then(|| tiled.clone()));
        candidates.extend((is_true && !is_settled).then(|| refined(tiled)));
    }
    if wants_bisection {
        let attempt = Attempt { seed: 1, cuts: (work(WORK_FOR_CUTS) / one_cut_a_level).clamp(1, MOST_CUTS) as u32 };
        candidates.push(refined(Division::new(graph, divide(graph, sizes, attempt), count, PlacingMethod::Bisection)));
    }
    let best = (0..candidates.len()).min_by_key(|&index| (candidates[index].busiest, candidates[index].total));
    candidates.swap_remove(best.unwrap_or(0))
}
