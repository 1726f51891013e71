//! Finds a grid in a graph: from the differences of the vertices' numbers, or from its squares if they are shuffled.
//!
//! A grid is only a proposal. Its tiles are judged by the weight that they really cut, so a wrong one costs time alone.

use rustc_hash::FxHashMap;

use super::graph::WeightedGraph;

/// Of the commonest differences between neighbours' numbers, this many may be a dimension's stride.
const MOST_STRIDES: usize = 24;
/// Shapes are compared on about this many vertices.
const SAMPLE: usize = 2_000;
/// Edges lighter than the next heavier by this factor may be a stencil's corners, or other traffic.
const WEIGHT_GAP: f64 = 1.5;
const MOST_GAPS: usize = 6;
/// The mean length of an edge in a true grid. A stencil of 27 points with equal weights has 2.08.
const LONGEST_MEAN: f64 = 2.2;
/// A vertex of a grid of 2²² vertices has at most this many neighbours.
const MOST_NEIGHBOURS: usize = 28;

#[derive(Clone, Debug, PartialEq)]
pub struct FoundGrid {
    /// Each at least 2. The first varies fastest in a cell's number.
    pub sides: Vec<u32>,
    /// Each vertex's cell.
    pub cells: Vec<u32>,
    /// Most of the weight joins cells that touch.
    pub is_true: bool,
}

pub fn coordinates(sides: &[u32], mut cell: u32) -> impl Iterator<Item = u32> {
    sides.iter().map(move |&side| {
        let coordinate = cell % side;
        cell /= side;
        coordinate
    })
}

/// The steps between two cells, with each dimension closed to a ring.
pub fn ring_distance(sides: &[u32], one: u32, other: u32) -> u32 {
    let apart = coordinates(sides, one).zip(coordinates(sides, other)).map(|(one, other)| one.abs_diff(other));
    apart.zip(sides).map(|(apart, side)| apart.min(side - apart)).sum()
}

/// The grid that the numbers follow best, and the one that the squares make if that is tighter.
pub fn find(graph: &WeightedGraph) -> Vec<FoundGrid> {
    let vertices = graph.vertices() as u32;
    // An odd step meets every residue of the strides that are powers of two.
    let sample = (0..vertices).step_by((graph.vertices() / SAMPLE) | 1);
    let edges: Vec<(u32, u32, i64)> =
        sample.flat_map(|from| graph.neighbours(from).iter().map(move |&(to, weight)| (from, to, weight))).collect();
    if edges.is_empty() {
        return Vec::new();
    }
    let edges: Vec<_> = edges.iter().copied().step_by(edges.len().div_ceil(16 * SAMPLE)).collect();
    let numbered =
        FoundGrid { sides: sides_by_numbers(vertices, &edges), cells: (0..vertices).collect(), is_true: false };
    let length = |grid: &FoundGrid| length(&edges, &grid.sides, |vertex| grid.cells[vertex as usize]);
    let total: f64 = edges.iter().map(|edge| edge.2 as f64).sum();
    let is_tight = length(&numbered) <= total;
    let found =
        (!is_tight).then(|| thresholds(&edges).into_iter().find_map(|least| by_squares(graph, least))).flatten();
    let found = found.filter(|found| length(found) < length(&numbered));
    let judged = |grid: FoundGrid| FoundGrid { is_true: length(&grid) <= LONGEST_MEAN * total, ..grid };
    found.into_iter().chain([numbered]).map(judged).collect()
}

fn length(edges: &[(u32, u32, i64)], sides: &[u32], cell: impl Fn(u32) -> u32) -> f64 {
    edges.iter().map(|&(from, to, weight)| weight as f64 * f64::from(ring_distance(sides, cell(from), cell(to)))).sum()
}

/// Adds, one at a time, the stride that shortens the edges most. Each stride divides the next.
fn sides_by_numbers(vertices: u32, edges: &[(u32, u32, i64)]) -> Vec<u32> {
    let mut differences: FxHashMap<u32, i64> = FxHashMap::default();
    edges.iter().for_each(|&(from, to, weight)| *differences.entry(from.abs_diff(to)).or_default() += weight);
    let mut candidates: Vec<(u32, i64)> = differences.into_iter().filter(|it| vertices.is_multiple_of(it.0)).collect();
    candidates.sort_unstable_by_key(|&(stride, weight)| (-weight, stride));
    candidates.truncate(MOST_STRIDES);
    let sides = |strides: &[u32]| strides.windows(2).map(|pair| pair[1] / pair[0]).collect::<Vec<_>>();
    let mut best = (length(edges, &[vertices], |vertex| vertex), vec![1, vertices]);
    loop {
        let with = |&(stride, _): &(u32, i64)| {
            let at = best.1.binary_search(&stride).err()?;
            let fits = stride.is_multiple_of(best.1[at - 1]) && best.1[at].is_multiple_of(stride);
            let strides = fits.then(|| [&best.1[..at], &[stride], &best.1[at..]].concat())?;
            Some((length(edges, &sides(&strides), |vertex| vertex), strides))
        };
        match candidates.iter().filter_map(with).min_by(|one, other| one.0.total_cmp(&other.0)) {
            Some(better) if better.0 < best.0 => best = better,
            _ => return sides(&best.1),
        }
    }
}

/// The weights from which edges may count as the grid's own, heaviest first.
fn thresholds(edges: &[(u32, u32, i64)]) -> Vec<i64> {
    let mut weights: Vec<i64> = edges.iter().map(|edge| edge.2).collect();
    weights.sort_unstable_by_key(|weight| -weight);
    let gaps = weights.windows(2).filter(|pair| pair[0] as f64 > WEIGHT_GAP * pair[1] as f64);
    gaps.map(|pair| pair[1].midpoint(pair[0]) + 1).take(MOST_GAPS).chain([0]).collect()
}

/// In a product of paths and rings, two edges at a vertex lie in different dimensions exactly if they are sides of a
/// square. That gives the axes from a corner, and each other vertex completes a square of three that are placed.
fn by_squares(graph: &WeightedGraph, least: i64) -> Option<FoundGrid> {
    let near = |vertex: u32| graph.neighbours(vertex).iter().filter(move |arc| arc.1 >= least).map(|arc| arc.0);
    let fourth = |corner: u32, one: u32, other: u32| {
        near(one).find(|&vertex| vertex != corner && near(other).any(|common| common == vertex))
    };
    let degrees = (0..graph.vertices() as u32).map(|vertex| (near(vertex).count(), vertex));
    let ((_, origin), (most, _)) = (degrees.clone().min()?, degrees.max()?);
    if most > MOST_NEIGHBOURS {
        return None;
    }
    let (mut vertices, mut sides, mut firsts) = (vec![origin], Vec::new(), Vec::new());
    for first in near(origin) {
        if firsts.iter().any(|&earlier| fourth(origin, earlier, first).is_none()) {
            continue;
        }
        firsts.push(first);
        let (stride, mut before, mut next) = (vertices.len(), origin, Some(first));
        while let Some(on_axis) = next.filter(|&vertex| vertex != origin) {
            let layer = vertices.len();
            if layer + stride > graph.vertices() {
                return None;
            }
            vertices.push(on_axis);
            for cell in 1..stride {
                let mut strides = sides.iter().scan(1, |product, &side: &u32| {
                    Some((std::mem::replace(product, *product * side as usize), side as usize))
                });
                let (back, _) = strides.find(|&(step, side)| cell / step % side > 0)?;
                let at = layer + cell;
                vertices.push(fourth(vertices[at - back - stride], vertices[at - back], vertices[at - stride])?);
            }
            next = near(on_axis).find(|&vertex| vertex != before && fourth(on_axis, before, vertex).is_none());
            before = on_axis;
        }
        sides.push((vertices.len() / stride) as u32);
    }
    let mut cells = vec![u32::MAX; graph.vertices()];
    (0..).zip(&vertices).for_each(|(cell, &vertex)| cells[vertex as usize] = cell);
    (!cells.contains(&u32::MAX)).then_some(FoundGrid { sides, cells, is_true: false })
}
