//! Recursive bisection: METIS proposes each cut, and moves of single vertices make its sides exact and then lighter.

use std::collections::BinaryHeap;
use std::sync::{Mutex, PoisonError};

use metis::option::{NCuts, Seed, UFactor};

use super::graph::{Parts, WeightedGraph, blocks};

/// METIS adds up weights in 32 bits. The other half of the range is left for rounding up.
const MOST_METIS_WEIGHT: f64 = (1 << 30) as f64;
/// A pass gives up after this many moves that bring no gain, beyond one for every so many vertices.
const PATIENCE: (usize, usize) = (60, 200);
const MOST_PASSES: usize = 6;

/// METIS draws from the C library's one generator, which each call seeds.
static METIS: Mutex<()> = Mutex::new(());

#[derive(Clone, Copy)]
pub struct Attempt {
    pub seed: u32,
    /// Of how many cuts METIS keeps the best, at each bisection.
    pub cuts: u32,
}

/// Parts of exactly those sizes.
pub fn divide(graph: &WeightedGraph, sizes: &[usize], attempt: Attempt) -> Parts {
    if sizes.len() == 1 || sizes.len() == graph.vertices() || graph.arc_count() == 0 {
        return blocks(sizes);
    }
    let (left, right) = sizes.split_at(sizes.len() / 2);
    let mut sides = propose(graph, left.iter().sum(), attempt).unwrap_or_else(|| vec![0; graph.vertices()]);
    improve(graph, &mut sides, left.iter().sum());
    let halves = graph.split(&sides, 2);
    let (lower, upper) = rayon::join(|| divide(&halves[0].1, left, attempt), || divide(&halves[1].1, right, attempt));
    halves[0].0.iter().zip(lower).for_each(|(&vertex, part)| sides[vertex as usize] = part);
    halves[1].0.iter().zip(upper).for_each(|(&vertex, part)| sides[vertex as usize] = part + left.len() as u32);
    sides
}

/// Two sides, the first of about that size. `None` if the graph is too large for METIS.
fn propose(graph: &WeightedGraph, first: usize, Attempt { seed, cuts }: Attempt) -> Option<Parts> {
    let vertices = 0..graph.vertices() as u32;
    let arcs = || vertices.clone().flat_map(|vertex| graph.neighbours(vertex));
    (graph.arc_count() < MOST_METIS_WEIGHT as usize).then_some(())?;
    let scale = (MOST_METIS_WEIGHT / arcs().map(|arc| arc.1 as f64).sum::<f64>()).min(1.0);
    let (neighbours, weights): (Vec<i32>, Vec<i32>) =
        arcs().map(|&(to, weight)| (to as i32, ((weight as f64 * scale) as i32).max(1))).unzip();
    let mut starts = vec![0];
    vertices.for_each(|vertex| starts.push(starts[vertex as usize] + graph.neighbours(vertex).len() as i32));
    let share = first as f32 / graph.vertices() as f32;
    let (shares, mut sides) = ([share, 1.0 - share], vec![0; graph.vertices()]);
    let problem = metis::Graph::new(1, 2, &starts, &neighbours).ok()?.set_adjwgt(&weights).set_tpwgts(&shares);
    let problem = problem.set_option(Seed(seed as i32)).set_option(NCuts(cuts as i32)).set_option(UFactor(5));
    let _alone = METIS.lock().unwrap_or_else(PoisonError::into_inner);
    problem.part_recursive(&mut sides).ok()?;
    Some(sides.into_iter().map(|side| side as u32).collect())
}

/// Gives side 0 exactly `first` vertices, and lightens the cut by the passes of Fiduccia and Mattheyses. In a pass each
/// vertex moves at most once, the best next, and the moves after the best exact state are taken back.
pub fn improve(graph: &WeightedGraph, sides: &mut [u32], first: usize) {
    let patience = PATIENCE.0 + sides.len() / PATIENCE.1;
    for _ in 0..MOST_PASSES {
        let gain = |vertex: u32| {
            let signed = |&(to, weight): &(u32, i64)| {
                if sides[to as usize] == sides[vertex as usize] { -weight } else { weight }
            };
            Some(graph.neighbours(vertex).iter().map(signed).sum::<i64>())
        };
        // `None` once the vertex has moved. Among equal gains the latest comes first, which keeps moves together.
        let mut gains: Vec<Option<i64>> = (0..sides.len() as u32).map(gain).collect();
        let mut queues = [0, 1].map(|side| {
            let own = (0u32..).zip(&gains).filter(|(vertex, _)| sides[*vertex as usize] == side);
            own.map(|(vertex, &gain)| (gain, 0, vertex)).collect::<BinaryHeap<_>>()
        });
        let mut excess = queues[0].len() as i64 - first as i64;
        let (mut moves, mut gained) = (Vec::new(), 0);
        let mut best = (excess == 0).then_some((0, 0));
        while best.is_none_or(|(_, count)| moves.len() < count + patience) {
            for queue in &mut queues {
                while queue.peek().is_some_and(|&(gain, _, vertex)| gains[vertex as usize] != gain) {
                    queue.pop();
                }
            }
            let from =
                if excess == 0 { usize::from(queues[1].peek() > queues[0].peek()) } else { usize::from(excess < 0) };
            let Some((Some(gain), _, vertex)) = queues[from].pop() else { break };
            (gains[vertex as usize], sides[vertex as usize]) = (None, 1 - from as u32);
            (gained, excess) = (gained + gain, excess + if from == 0 { -1 } else { 1 });
            moves.push(vertex);
            for &(to, weight) in graph.neighbours(vertex) {
                let side = sides[to as usize] as usize;
                if let Some(gain) = &mut gains[to as usize] {
                    *gain += if side == from { 2 * weight } else { -2 * weight };
                    queues[side].push((Some(*gain), moves.len(), to));
                }
            }
            if excess == 0 && best.is_none_or(|(most, _)| gained > most) {
                best = Some((gained, moves.len()));
            }
        }
        let kept = best.map_or(0, |(_, count)| count);
        moves[kept..].iter().for_each(|&vertex| sides[vertex as usize] ^= 1);
        if kept == 0 {
            return;
        }
    }
}
