//! Divides the ranks into cohorts. A cohort is a strided box: its ranks are the values of one affine formula.

use std::ops::Add as _;

use crate::algebra::gcd;
use crate::evaluate::memory::Split;
use crate::evaluate::values::{Affine, Coordinate};

const MOST_COHORTS: usize = 1024;

#[derive(Clone, Debug)]
pub struct Partition {
    /// The rank of each cohort's members, in the order of the first ones. Rank 0 is alone, and so never all of them.
    pub ranks: Vec<Affine>,
    coordinates: u32,
}

/// Part of a cohort: its rank, and what is still wanted of it, in its own coordinates.
#[derive(Clone)]
struct CohortPart {
    rank: Affine,
    wanted: Vec<Split>,
}

fn formula(split: &Split) -> &Affine {
    let (Split::Sign(formula) | Split::Quotient(formula, _)) = split;
    formula
}

impl CohortPart {
    fn substituted(&self, coordinate: Coordinate, value: &Affine) -> CohortPart {
        let change = |split: &Split| match split {
            Split::Sign(formula) => Split::Sign(formula.substituted(coordinate, value)),
            Split::Quotient(formula, divisor) => Split::Quotient(formula.substituted(coordinate, value), *divisor),
        };
        CohortPart { rank: self.rank.substituted(coordinate, value), wanted: self.wanted.iter().map(change).collect() }
    }
}

impl Partition {
    /// There are at least two ranks.
    pub fn new(size: u32) -> Partition {
        let mut partition = Partition { ranks: Vec::new(), coordinates: 0 };
        partition.ranks = vec![0.into(), partition.stretch(1, size.into())];
        partition
    }

    /// The numbers from `start` to below `end`, by a new coordinate.
    fn stretch(&mut self, start: i128, end: i128) -> Affine {
        self.coordinates += 1;
        match (end - start) as u32 {
            1 => start.into(),
            length => Affine::symbol(Coordinate { id: self.coordinates, length }) + start,
        }
    }

    /// The coordinate's values in stretches that start at those places, or in two halves if none lies inside.
    fn cut(&mut self, coordinate: Coordinate, places: &[i128]) -> Vec<Affine> {
        let length = i128::from(coordinate.length);
        let mut ends: Vec<i128> = places.iter().copied().filter(|place| (1..length).contains(place)).collect();
        ends.extend(ends.is_empty().then_some(length / 2));
        ends.extend([0, length]);
        ends.sort_unstable();
        ends.dedup();
        ends.windows(2).map(|ends| self.stretch(ends[0], ends[1])).collect()
    }

    /// Cuts the steepest coordinate where the others stop and start to matter for the sign.
    fn cut_at_zero(&mut self, formula: &Affine) -> Option<(Coordinate, Vec<Affine>)> {
        let &(coordinate, slope) = formula.coefficients.iter().max_by_key(|entry| entry.1.abs())?;
        let rising = if slope > 0 { formula.clone() } else { -formula.clone() + -1 };
        let rest = rising.substituted(coordinate, &0.into()).extent();
        Some((coordinate, self.cut(coordinate, &[rest.low, rest.high].map(|end| -end.div_euclid(slope.abs())))))
    }

    /// Folds a coordinate in which the remainder repeats into two, or else cuts where the quotient steps.
    fn cut_for_quotient(&mut self, formula: &Affine, divisor: i128) -> Option<(Coordinate, Vec<Affine>)> {
        let residue = formula.residue(divisor);
        let period = |slope: i128| divisor / gcd(divisor, slope);
        let Some(&(coordinate, slope)) = residue.coefficients.iter().find(|it| i128::from(it.0.length) > period(it.1))
        else {
            let step = (residue.extent().divided(divisor).low + 1) * divisor;
            return self.cut_at_zero(&(residue + -step));
        };
        let (length, period) = (i128::from(coordinate.length), period(slope));
        // Rows that start where the quotient steps need no further cut.
        let steps_after = if slope > 0 { divisor - residue.constant - 1 } else { residue.constant } / slope.abs() + 1;
        let start = if divisor % slope == 0 { steps_after % period } else { 0 };
        let rows = (length - start) / period;
        let mut parts = Vec::new();
        parts.extend((start > 0).then(|| self.stretch(0, start)));
        parts.extend((rows > 0).then(|| self.stretch(start, start + period) + self.stretch(0, rows) * period));
        parts.extend((start + rows * period < length).then(|| self.stretch(start + rows * period, length)));
        Some((coordinate, parts))
    }

    /// `None` if that takes too many cohorts.
    pub fn split(&self, wanted: &[Split]) -> Option<Partition> {
        let mut finer = Partition { ranks: Vec::new(), coordinates: self.coordinates };
        let part = |rank: &Affine| {
            let is_its = |split: &&Split| formula(split).symbols().any(|it| rank.coefficient(it) != 0);
            CohortPart { rank: rank.clone(), wanted: wanted.iter().filter(is_its).cloned().collect() }
        };
        let mut pending: Vec<CohortPart> = self.ranks.iter().map(part).collect();
        while let Some(mut part) = pending.pop() {
            let cut = match part.wanted.last() {
                None => {
                    // Parts still share the coordinates that were not cut.
                    let own = |&(it, stride): &(Coordinate, i128)| finer.stretch(0, it.length.into()) * stride;
                    let rank = part.rank.coefficients.iter().map(own).fold(part.rank.constant.into(), Affine::add);
                    finer.ranks.push(rank);
                    continue;
                }
                Some(Split::Sign(formula)) if formula.is_natural().is_none() => finer.cut_at_zero(formula),
                Some(Split::Quotient(formula, divisor)) if formula.floor(*divisor).is_none() => {
                    finer.cut_for_quotient(formula, *divisor)
                }
                Some(_) => None,
            };
            match cut {
                Some((coordinate, values)) => pending.extend(values.iter().map(|it| part.substituted(coordinate, it))),
                None => {
                    part.wanted.pop();
                    pending.push(part);
                }
            }
            (finer.ranks.len() + pending.len() <= MOST_COHORTS).then_some(())?;
        }
        finer.ranks.sort_by_key(|rank| rank.constant);
        Some(finer)
    }
}

/// Calls `visit` with each member of a cohort, and with what the formula gives for it.
pub fn each_member(rank: &Affine, formula: &Affine, visit: &mut impl FnMut(usize, i64)) {
    fn walk(axes: &[[i64; 3]], rank: i64, value: i64, visit: &mut impl FnMut(usize, i64)) {
        let Some((&[stride, slope, length], inner)) = axes.split_last() else { return visit(rank as usize, value) };
        let points = (0..length).map(|at| (rank + at * stride, value.wrapping_add(at.wrapping_mul(slope))));
        match inner {
            [] => points.for_each(|(rank, value)| visit(rank as usize, value)),
            _ => points.for_each(|(rank, value)| walk(inner, rank, value, visit)),
        }
    }
    let axis = |&(it, stride): &(Coordinate, i128)| [stride as i64, formula.coefficient(it) as i64, it.length.into()];
    let mut axes: Vec<[i64; 3]> = rank.coefficients.iter().map(axis).collect();
    axes.sort_unstable();
    walk(&axes, rank.constant as i64, formula.constant as i64, visit);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::evaluate::memory::Space;
    use crate::evaluate::values::{Scalar, Shape, known_binary};
    use crate::ir::BinaryOp::{self, *};

    const OPS: [BinaryOp; 16] = [
        Add,
        Subtract,
        Multiply,
        Divide,
        Remainder,
        ShiftLeft,
        ShiftRight,
        BitAnd,
        BitOr,
        BitXor,
        Equal,
        NotEqual,
        Less,
        LessEqual,
        Greater,
        GreaterEqual,
    ];

    /// Each step combines an earlier result with a number, or with another result. The first result is the rank.
    type Steps = Vec<(usize, usize, Result<i64, usize>)>;

    fn results(
        steps: &Steps,
        shape: Shape,
        rank: Scalar,
        mut op: impl FnMut(BinaryOp, Scalar, Scalar) -> Scalar,
    ) -> Vec<Scalar> {
        let mut results = vec![rank];
        for &(which, left, right) in steps {
            let earlier = |index: usize| results[results.len() - 1 - index % results.len()];
            results.push(op(
                OPS[which],
                earlier(left),
                right.map_or_else(earlier, |it| Scalar::known(shape.wrap(it as u64))),
            ));
        }
        results
    }

    fn settled(size: u32, steps: &Steps, shape: Shape) -> Option<(Partition, Space, Vec<Vec<Scalar>>)> {
        let mut partition = Partition::new(size);
        loop {
            let mut space = Space::new(1);
            let of_cohort = |rank: &Affine| {
                let rank = space.doubts.of_formula(rank.clone());
                results(steps, shape, rank, |op, left, right| space.binary(op, shape, left, right))
            };
            let all = partition.ranks.iter().map(of_cohort).collect();
            if space.wanted_splits.is_empty() {
                return Some((partition, space, all));
            }
            partition = partition.split(&space.wanted_splits)?;
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(16), ..Default::default() })]

        #[test]
        fn formulas_give_each_rank_its_own_result(
            size in 2u32..300,
            steps in prop::collection::vec((0usize..16, 0usize..2, prop::result::maybe_ok_weighted(0.8, -9i64..24, 0usize..4)), 1..6),
            signed: bool,
        ) {
            let shape = Shape::Int { bytes: 4, signed };
            let (partition, space, all) = settled(size, &steps, shape).unwrap();
            let mut seen = vec![0; size as usize];
            for (rank, found) in partition.ranks.iter().zip(all) {
                each_member(rank, rank, &mut |member, _| seen[member] += 1);
                for (index, &result) in found.iter().enumerate() {
                    let plain = result.is_plain().then(|| shape.integer_of(result.bits).into());
                    let Some(formula) = plain.or(space.doubts.formula_of(result).cloned()) else { continue };
                    each_member(rank, &formula, &mut |member, value| {
                        let mut is_defined = true;
                        let real = results(&steps[..index].to_vec(), shape, Scalar::int(member as i64), |op, left, right| {
                            let result = known_binary(op, shape, left.bits, right.bits);
                            is_defined &= result.is_some();
                            Scalar::known(result.unwrap_or(0))
                        });
                        assert!(!is_defined || real[index] == Scalar::int(value), "step {index} on rank {member}");
                    });
                }
            }
            prop_assert!(seen.iter().all(|&times| times == 1));
        }
    }

    #[test]
    fn the_cohorts_of_a_mesh_do_not_grow_with_it() {
        let cohorts = |side: i64| {
            let (divide, remainder, add) = (3, 4, 0);
            let steps =
                vec![(divide, 0, Ok(side)), (remainder, 0, Ok(side)), (add, 0, Ok(1)), (remainder, 0, Ok(side))];
            let (partition, space, all) = settled(side.pow(3) as u32, &steps, Shape::INT).unwrap();
            assert!(all.iter().flatten().all(|&it| it.is_plain() || space.doubts.formula_of(it).is_some()));
            partition.ranks.len()
        };
        assert_eq!(cohorts(100), cohorts(10));
    }
}
