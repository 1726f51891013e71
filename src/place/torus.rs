//! Which node goes where on a torus, so that heavy edges take few hops.
//!
//! A grid of nodes is folded into the torus, digit by digit of its coordinates. That, or the given order, is then
//! annealed by exchanges of two nodes.

use super::graph::{Parts, WeightedGraph};
use super::grid::{self, FoundGrid, coordinates};
use crate::algebra::gcd;

const STAGES: usize = 50;
/// In mean weights of an edge times the longest side, at the first stage, and in mean weights at the last.
const HEAT: [f64; 2] = [0.4, 0.15];
/// About this many arcs are looked at for each vertex, and at most so many in all.
const WORK: (usize, usize) = (200_000, 100_000_000);

struct TorusPlaces<'a> {
    sides: &'a [u32],
    /// Those of each place in turn.
    coordinates: Vec<u32>,
}

impl TorusPlaces<'_> {
    fn hops(&self, one: u32, other: u32) -> i64 {
        let of = |place: u32| &self.coordinates[place as usize * self.sides.len()..];
        let apart = of(one).iter().zip(of(other)).map(|(one, other)| one.abs_diff(*other));
        self.sides.iter().zip(apart).map(|(side, apart)| i64::from(apart.min(side - apart))).sum()
    }

    fn cost(&self, graph: &WeightedGraph, places: &[u32]) -> f64 {
        let hops = |one: u32, other: u32| self.hops(places[one as usize], places[other as usize]) as f64;
        graph.edges().map(|(one, other, weight)| weight as f64 * hops(one, other)).sum()
    }

    fn beside(&self, place: u32, random: &mut fastrand::Rng) -> u32 {
        let dimension = random.usize(..self.sides.len());
        let (side, stride) = (self.sides[dimension], self.sides[..dimension].iter().product::<u32>());
        let at = place / stride % side;
        place - at * stride + (at + if random.bool() { 1 } else { side - 1 }) % side * stride
    }
}

/// A place for each vertex, among the torus's first. With `pins_last`, the last vertex has the last of those.
pub fn arrange(graph: &WeightedGraph, sides: &[u32], pins_last: bool) -> Parts {
    let count = graph.vertices() as u32;
    let torus = TorusPlaces { sides, coordinates: (0..count).flat_map(|place| coordinates(sides, place)).collect() };
    let pin = |mut places: Parts| {
        if let Some(holder) = places.iter().position(|&place| place == count - 1).filter(|_| pins_last) {
            places.swap(holder, count as usize - 1);
        }
        places
    };
    let folded = grid::find(graph).into_iter().filter_map(|grid| fold(&grid, sides)).map(pin);
    let starts = std::iter::once((0..count).collect()).chain(folded);
    let start = starts.min_by(|one: &Parts, other| torus.cost(graph, one).total_cmp(&torus.cost(graph, other)));
    anneal(graph, start.unwrap_or_default(), &torus, count - u32::from(pins_last))
}

/// A number's digits in a mixed radix, lowest first, such that consecutive numbers differ by one in one digit.
fn reflected_digits(mut number: u32, radices: impl Iterator<Item = u32>) -> impl Iterator<Item = u32> {
    radices.map(move |radix| {
        let digit = number % radix;
        number /= radix;
        if number.is_multiple_of(2) { digit } else { radix - 1 - digit }
    })
}

/// `None` unless the grid's cells fill whole planes of the torus.
fn fold(grid: &FoundGrid, sides: &[u32]) -> Option<Parts> {
    let mut rest = grid.cells.len() as u32;
    let mut used = Vec::new();
    for &side in sides {
        used.push(side.min(rest));
        rest = rest.is_multiple_of(side.min(rest)).then(|| rest / side.min(rest))?;
    }
    // Each digit belongs to a dimension of the grid and to one of the torus.
    let (mut of_grid, mut of_torus, mut digits) = (grid.sides.clone(), used, Vec::new());
    loop {
        let pairs = (0..of_grid.len()).flat_map(|from| (0..of_torus.len()).map(move |to| (from, to)));
        let shared = |(from, to): (usize, usize)| (gcd(of_grid[from].into(), of_torus[to].into()) as u32, from, to);
        let largest = pairs.map(shared).max_by_key(|&(radix, from, to)| (radix, of_grid[from] == of_torus[to]));
        let Some((radix @ 2.., from, to)) = largest else { break };
        (of_grid[from], of_torus[to]) = (of_grid[from] / radix, of_torus[to] / radix);
        digits.push((radix, from, to));
    }
    let place = |&cell: &u32| {
        let mut values = vec![0; digits.len()];
        for (dimension, coordinate) in coordinates(&grid.sides, cell).enumerate() {
            let own = || (0..digits.len()).filter(|&digit| digits[digit].1 == dimension);
            let reflected = reflected_digits(coordinate, own().map(|digit| digits[digit].0));
            own().zip(reflected).for_each(|(digit, value)| values[digit] = value);
        }
        sides.iter().enumerate().rev().fold(0, |place, (dimension, side)| {
            let own = digits.iter().zip(&values).rev().filter(|(digit, _)| digit.2 == dimension);
            let unreflected = |high: u32, (&(radix, ..), &value): (&(u32, usize, usize), &u32)| {
                high * radix + if high.is_multiple_of(2) { value } else { radix - 1 - value }
            };
            place * side + own.fold(0, unreflected)
        })
    };
    Some(grid.cells.iter().map(place).collect())
}

/// The best state at the end of a stage, or the given one. Only the first `movable` vertices and places take part.
fn anneal(graph: &WeightedGraph, mut places: Parts, torus: &TorusPlaces, movable: u32) -> Parts {
    let total: f64 = graph.edges().map(|edge| edge.2 as f64).sum();
    let mut best = (torus.cost(graph, &places), places.clone());
    let (mut random, mut holders) = (fastrand::Rng::with_seed(1), places.clone());
    (0..).zip(&places).for_each(|(vertex, &place)| holders[place as usize] = vertex);
    let tries = (WORK.0 * places.len()).min(WORK.1) / STAGES / (2 * graph.arc_count().div_ceil(places.len()).max(1));
    let first = HEAT[0] * f64::from(torus.sides.iter().copied().max().unwrap_or(1));
    for stage in 0..STAGES {
        // Every edge takes one hop.
        if best.0 <= total {
            break;
        }
        let heat =
            2.0 * total / graph.arc_count() as f64 * first * (HEAT[1] / first).powf(stage as f64 / (STAGES - 1) as f64);
        for _ in 0..tries {
            let one = random.u32(..movable);
            let Some(&(neighbour, _)) = random.choice(graph.neighbours(one)) else { continue };
            let (here, there) = (places[one as usize], torus.beside(places[neighbour as usize], &mut random));
            if here == there || there >= movable {
                continue;
            }
            let other = holders[there as usize];
            let change = |vertex: u32, from: u32, to: u32, partner: u32| {
                let arcs = graph.neighbours(vertex).iter().filter(|arc| arc.0 != partner);
                let longer = |end: u32| torus.hops(to, places[end as usize]) - torus.hops(from, places[end as usize]);
                arcs.map(|&(end, weight)| weight as f64 * longer(end) as f64).sum::<f64>()
            };
            let loss = change(one, here, there, other) + change(other, there, here, one);
            if loss <= 0.0 || random.f64() < (-loss / heat).exp() {
                places.swap(one as usize, other as usize);
                holders.swap(here as usize, there as usize);
            }
        }
        let cost = torus.cost(graph, &places);
        if cost < best.0 {
            best = (cost, places.clone());
        }
    }
    best.1
}
