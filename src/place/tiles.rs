//! Cuts a grid into slabs, each slab into strips, and so on, with exactly the wanted number of vertices in each part.
//! Where boxes of that size fill the grid, the parts are such boxes.

use std::collections::BTreeMap;

use super::graph::{Parts, WeightedGraph};
use super::grid::{FoundGrid, coordinates};

/// A cut that does not fall between two planes has steps, which are taken to add this much to it.
const STEPS: f64 = 1.1;
/// Crossings are estimated from about this many vertices.
const SAMPLE: usize = 50_000;

/// Into how many pieces each dimension is cut.
#[derive(Clone, Debug)]
pub struct Tiling {
    pieces: Vec<usize>,
    estimate: f64,
    /// The parts are equal boxes.
    pub is_exact: bool,
}

/// For each dimension, the mean weight across a plane inside the grid, and the weight across the seam of its ring.
fn crossings(graph: &WeightedGraph, grid: &FoundGrid) -> Vec<(f64, f64)> {
    let mut weights = vec![(0.0, 0.0); grid.sides.len()];
    let at = |vertex: u32| coordinates(&grid.sides, grid.cells[vertex as usize]);
    for from in (0..graph.vertices() as u32).step_by((graph.vertices() / SAMPLE) | 1) {
        for &(to, weight) in graph.neighbours(from) {
            for (((here, there), &side), (inside, seam)) in at(from).zip(at(to)).zip(&grid.sides).zip(&mut weights) {
                let apart = here.abs_diff(there);
                let wraps = 2 * apart > side;
                *seam += f64::from(wraps) * weight as f64;
                *inside +=
                    f64::from(if wraps { side - apart - 1 } else { apart }) * weight as f64 / f64::from(side - 1);
            }
        }
    }
    weights
}

/// The `most` tilings of either kind that are estimated to cut least, exact ones first.
pub fn propose(graph: &WeightedGraph, grid: &FoundGrid, sizes: &[usize], most: usize) -> Vec<Tiling> {
    let start = Tiling { pieces: Vec::new(), estimate: 0.0, is_exact: sizes.iter().all(|&size| size == sizes[0]) };
    // By the number of parts that a piece still holds.
    let mut open = BTreeMap::from([((sizes.len(), !start.is_exact), vec![start])]);
    for (&side, (inside, seam)) in grid.sides.iter().zip(crossings(graph, grid)) {
        let mut next: BTreeMap<(usize, bool), Vec<Tiling>> = BTreeMap::new();
        for (&(parts, _), tilings) in &open {
            for (tiling, pieces) in tilings.iter().flat_map(|it| (1..=parts.min(side as usize)).map(move |n| (it, n))) {
                let is_even = parts.is_multiple_of(pieces) && (side as usize).is_multiple_of(pieces);
                let planes = inside * (pieces - 1) as f64 + if pieces > 1 { seam } else { 0.0 };
                let estimate = tiling.estimate + planes * if is_even { 1.0 } else { STEPS };
                let is_exact = tiling.is_exact && is_even;
                let rivals = next.entry((parts.div_ceil(pieces), !is_exact)).or_default();
                let place = rivals.partition_point(|rival| rival.estimate <= estimate);
                if place < most {
                    rivals
                        .insert(place, Tiling { pieces: [&tiling.pieces[..], &[pieces]].concat(), estimate, is_exact });
                    rivals.truncate(most);
                }
            }
        }
        open = next;
    }
    open.into_iter().filter(|((parts, _), _)| *parts == 1).flat_map(|(_, tilings)| tilings).collect()
}

pub fn tile(grid: &FoundGrid, tiling: &Tiling, sizes: &[usize]) -> Parts {
    let mut order: Vec<(u32, u32)> = grid.cells.iter().copied().zip(0..).collect();
    let mut groups = vec![sizes];
    let cells = grid.cells.len() as u32;
    for (&side, &pieces) in grid.sides.iter().zip(&tiling.pieces) {
        // The dimension moves from the lowest digit of the key to the highest.
        order.iter_mut().for_each(|(key, _)| *key = *key / side + *key % side * (cells / side));
        let mut rest = &mut order[..];
        for group in &groups {
            let (own, later) = rest.split_at_mut(group.iter().sum());
            own.sort_unstable();
            rest = later;
        }
        groups = groups.into_iter().flat_map(|group| evenly(group, pieces)).collect();
    }
    let mut parts = vec![0; order.len()];
    order.iter().zip(super::graph::blocks(sizes)).for_each(|(&(_, vertex), part)| parts[vertex as usize] = part);
    parts
}

fn evenly(group: &[usize], pieces: usize) -> impl Iterator<Item = &[usize]> {
    let pieces = pieces.min(group.len());
    (0..pieces).map(move |piece| &group[piece * group.len() / pieces..(piece + 1) * group.len() / pieces])
}
