//! Counts the integer points of a polytope by the processors that they map to, at a cost that does not grow with it.
//!
//! Independent groups of symbols are counted apart and multiplied. A block distribution cuts the polytope into one
//! piece a processor. A cyclic one repeats with a period, so one period is walked and multiplied. Where bounds depend
//! on one another, the count is a polynomial in the outer symbol for each residue of the period, between any two
//! corners of the polytope, and a few samples give its sum exactly.

mod corners;
mod simplify;
mod sum;

use rustc_hash::FxHashMap;

use super::constraints::{Affine, AffineSymbol};
use crate::algebra::{Interval, gcd, lcm};
use simplify::Bounds;

/// A hidden symbol that nothing bounds is a C integer: large, but finite.
const FARTHEST: i128 = 1 << 32;

/// One dimension of a distribution, which adds `weight * (position / block % processors)` to a point's key. The
/// weights of a problem are such that a key tells each of its coordinates.
#[derive(Clone, Debug)]
pub struct Coordinate {
    pub position: Affine,
    pub block: i128,
    pub processors: i128,
    pub weight: u64,
}

#[derive(Clone, Debug, Default)]
pub struct CountingProblem {
    /// None of these is negative at a point.
    pub constraints: Vec<Affine>,
    pub coordinates: Vec<Coordinate>,
    /// Points with one key that differ only in these count once.
    pub hidden: Vec<AffineSymbol>,
}

/// No count is zero.
pub type PointCounts = FxHashMap<u64, i128>;

/// The budget ran out, a number overflowed, or the polytope has no bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooCostly;

type CountResult<T> = Result<T, TooCostly>;

pub struct PointCounter {
    /// In steps of roughly one map entry.
    pub budget: u64,
}

impl Coordinate {
    fn key(&self, position: i128) -> u64 {
        position.div_euclid(self.block).rem_euclid(self.processors) as u64 * self.weight
    }

    /// After how many moves by `step` the coordinate repeats.
    fn period(&self, step: i128) -> i128 {
        let cycle = self.block * self.processors;
        cycle / gcd(step, cycle)
    }
}

impl CountingProblem {
    fn sums(&self) -> impl Iterator<Item = &Affine> {
        self.constraints.iter().chain(self.coordinates.iter().map(|coordinate| &coordinate.position))
    }

    pub fn symbols(&self) -> Vec<AffineSymbol> {
        let mut symbols: Vec<AffineSymbol> = self.sums().flat_map(Affine::symbols).collect();
        symbols.sort_unstable();
        symbols.dedup();
        symbols
    }

    fn substituted(&self, symbol: AffineSymbol, value: &Affine) -> CountingProblem {
        let coordinate = |old: &Coordinate| Coordinate { position: old.position.substituted(symbol, value), ..*old };
        CountingProblem {
            constraints: self.constraints.iter().map(|constraint| constraint.substituted(symbol, value)).collect(),
            coordinates: self.coordinates.iter().map(coordinate).collect(),
            hidden: self.hidden.clone(),
        }
    }

    /// An interval that holds `value` at every point. `None` if there is plainly no point.
    pub fn interval_of(&self, value: &Affine) -> Option<Interval> {
        Some(Bounds::of(self)?.interval(self, value))
    }
}

impl PointCounter {
    fn spend(&mut self, steps: usize) -> CountResult<()> {
        self.budget = self.budget.checked_sub(steps as u64).ok_or(TooCostly)?;
        Ok(())
    }

    /// Adds `factor` times `part` to `total`, with `shift` added to each key.
    fn accumulate(&mut self, total: &mut PointCounts, part: &PointCounts, shift: u64, factor: i128) -> CountResult<()> {
        self.spend(part.len())?;
        for (key, count) in part {
            let entry = total.entry(key + shift).or_default();
            *entry = count.checked_mul(factor).and_then(|more| entry.checked_add(more)).ok_or(TooCostly)?;
        }
        Ok(())
    }

    pub fn count(&mut self, mut problem: CountingProblem) -> CountResult<PointCounts> {
        self.spend(16 + 4 * problem.constraints.len())?;
        if !problem.simplify()? {
            return Ok(PointCounts::default());
        }
        let fixed = problem.coordinates.iter().filter_map(|fixed| Some(fixed.key(fixed.position.as_constant()?)));
        let mut product = PointCounts::from_iter([(fixed.sum(), 1)]);
        for group in problem.into_independent_groups() {
            let part = self.count_group(group)?;
            for (key, count) in std::mem::take(&mut product) {
                self.accumulate(&mut product, &part, key, count)?;
            }
            if product.is_empty() {
                break;
            }
        }
        Ok(product)
    }

    fn count_group(&mut self, mut group: CountingProblem) -> CountResult<PointCounts> {
        let Some(bounds) = Bounds::of(&group) else { return Ok(PointCounts::default()) };
        let symbols = group.symbols();
        let open = symbols.iter().copied().filter(|&symbol| !bounds.of_symbol(symbol).is_bounded());
        if open.clone().next().is_some() {
            let open = open.into_iter().find(|symbol| group.hidden.contains(symbol)).ok_or(TooCostly)?;
            group.constraints.extend((Affine::from(open) + FARTHEST).below(2 * FARTHEST));
            return self.count_group(group);
        }
        if symbols.iter().all(|symbol| group.hidden.contains(symbol)) {
            group.hidden.clear();
            return Ok(self.count_group(group)?.into_keys().map(|key| (key, 1)).collect());
        }
        if let Some((index, blocks)) = coordinate_to_cut(&group, &bounds, symbols.len()) {
            return self.count_by_blocks(group, index, blocks);
        }
        match symbols[..] {
            [only] => self.count_line(&group.coordinates, bounds.of_symbol(only)),
            _ => self.sum_over_one_symbol(&group, &bounds),
        }
    }

    fn count_by_blocks(
        &mut self,
        mut group: CountingProblem,
        index: usize,
        blocks: Interval,
    ) -> CountResult<PointCounts> {
        let coordinate = group.coordinates.swap_remove(index);
        let mut total = PointCounts::default();
        for first in (blocks.low..=blocks.high).map(|block| block * coordinate.block) {
            let mut piece = group.clone();
            piece.constraints.extend((coordinate.position.clone() + -first).below(coordinate.block));
            let part = self.count(piece)?;
            self.accumulate(&mut total, &part, coordinate.key(first), 1)?;
        }
        Ok(total)
    }

    /// Every coordinate depends on one symbol, the same for all.
    fn count_line(&mut self, coordinates: &[Coordinate], line: Interval) -> CountResult<PointCounts> {
        let step = |coordinate: &Coordinate| coordinate.position.coefficients[0].1;
        let period = coordinates.iter().map(|coordinate| coordinate.period(step(coordinate))).fold(1, lcm);
        let (periods, rest) = (line.length() / period, line.length() % period);
        let mut total = PointCounts::default();
        let stretches = [(line.low, line.low + rest, periods + 1), (line.low + rest, line.low + period, periods)];
        for (mut at, end, repeats) in stretches.into_iter().filter(|stretch| stretch.2 > 0) {
            while at < end {
                self.spend(1)?;
                let (mut key, mut run) = (0, end - at);
                for coordinate in coordinates {
                    let position = step(coordinate) * at + coordinate.position.constant;
                    let offset = position.rem_euclid(coordinate.block);
                    let room = if step(coordinate) > 0 { coordinate.block - 1 - offset } else { offset };
                    run = run.min(room / step(coordinate).abs() + 1);
                    key += coordinate.key(position);
                }
                *total.entry(key).or_default() += run * repeats;
                at += run;
            }
        }
        Ok(total)
    }
}

/// A coordinate whose blocks are cheaper to take one by one than its period is to sample, with those blocks.
fn coordinate_to_cut(group: &CountingProblem, bounds: &Bounds, symbols: usize) -> Option<(usize, Interval)> {
    let blocks = |coordinate: &Coordinate| bounds.interval(group, &coordinate.position).divided(coordinate.block);
    let wraps = |coordinate: &Coordinate| blocks(coordinate).length() > coordinate.processors;
    if symbols == 1 && !group.coordinates.iter().any(wraps) {
        return None;
    }
    // Two blocks of one processor have one key, so their counts add up only if they share no visible point.
    let is_visible =
        |coordinate: &Coordinate| !coordinate.position.symbols().any(|symbol| group.hidden.contains(&symbol));
    let is_cheaper = |coordinate: &Coordinate| symbols > 1 && blocks(coordinate).length() < coordinate.block;
    let candidates =
        group.coordinates.iter().enumerate().filter(|(_, one)| !wraps(one) || (is_visible(one) && is_cheaper(one)));
    candidates.map(|(index, coordinate)| (index, blocks(coordinate))).min_by_key(|(_, blocks)| blocks.length())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    fn sum(coefficients: [i128; 3], constant: i128) -> Affine {
        (0..3).map(|index| Affine::from(AffineSymbol(index)) * coefficients[index]).fold(constant.into(), |a, b| a + b)
    }

    fn by_enumeration(problem: &CountingProblem, side: i128) -> PointCounts {
        let mut points = BTreeSet::new();
        for point in (0..side.pow(3)).map(|index| [index / side / side, index / side % side, index % side]) {
            let at = |sum: &Affine| {
                sum.coefficients.iter().map(|entry| entry.1 * point[entry.0.0]).sum::<i128>() + sum.constant
            };
            if problem.constraints.iter().all(|constraint| at(constraint) >= 0) {
                let key: u64 = problem.coordinates.iter().map(|one| one.key(at(&one.position))).sum();
                points.insert((
                    key,
                    [0, 1, 2].map(|index| if problem.hidden.contains(&AffineSymbol(index)) { 0 } else { point[index] }),
                ));
            }
        }
        let mut counts = PointCounts::default();
        points.into_iter().for_each(|(key, _)| *counts.entry(key).or_default() += 1);
        counts
    }

    fn coefficients() -> impl Strategy<Value = [i128; 3]> {
        prop::array::uniform3(prop::sample::select(vec![0, 0, 0, 1, 1, -1, -1, 2]))
    }

    proptest! {
        #![proptest_config(crate::decompose::seeded(40))]

        #[test]
        fn counts_equal_an_enumeration(
            cuts in prop::collection::vec((coefficients(), -20..40i128), 0..4),
            coordinates in prop::collection::vec((coefficients(), prop::sample::select(vec![1, 1, 2, 3, 14]), 2..4i128), 0..3),
            hidden in prop::sample::subsequence(vec![AffineSymbol(0), AffineSymbol(1), AffineSymbol(2)], 0..=2),
        ) {
            let side = 24;
            let cube = (0..3).flat_map(|index| Affine::from(AffineSymbol(index)).below(side));
            let coordinate = |(index, (factors, block, processors)): (usize, ([i128; 3], i128, i128))| {
                Coordinate { position: sum(factors, 1), block, processors, weight: 1 << (8 * index) }
            };
            let problem = CountingProblem {
                constraints: cube.chain(cuts.into_iter().map(|(factors, constant)| sum(factors, constant))).collect(),
                coordinates: coordinates.into_iter().enumerate().map(coordinate).collect(),
                hidden,
            };
            prop_assert_eq!(PointCounter { budget: u64::MAX }.count(problem.clone()), Ok(by_enumeration(&problem, side)));
        }
    }

    #[test]
    fn the_cost_of_a_triangular_nest_does_not_grow_with_its_size() {
        let cost = |size: i128, block: i128| {
            let constraints = [sum([1, 0, 0], 0), sum([-1, 1, 0], -1), sum([-1, 0, 1], -1)];
            let upper = [sum([0, -1, 0], size - 1), sum([0, 0, -1], size - 1)];
            let coordinate =
                |symbol, weight| Coordinate { position: AffineSymbol(symbol).into(), block, processors: 4, weight };
            let coordinates = vec![coordinate(2, 1), coordinate(0, 4)];
            let mut counter = PointCounter { budget: u64::MAX };
            let counts = counter.count(CountingProblem {
                constraints: [&constraints[..], &upper].concat(),
                coordinates,
                hidden: Vec::new(),
            });
            assert_eq!(counts.unwrap().values().sum::<i128>(), (size - 1) * size * (2 * size - 1) / 6);
            u64::MAX - counter.budget
        };
        assert!(cost(1_000_000_000, 2) <= cost(1000, 2));
        assert!(cost(1_000_000_000, 250_000_000) <= cost(1000, 250));
    }
}
