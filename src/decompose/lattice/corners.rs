//! Finds where the slices of a polytope change their shape, and with what period their counts repeat in between.

use super::{CountResult, CountingProblem, PointCounter, TooCostly};
use crate::algebra::{gcd, lcm};
use crate::decompose::constraints::{Affine, AffineSymbol};

pub struct Corners {
    /// Sorted. Each corner's place along the axis, rounded down, and the integer after that.
    pub cuts: Vec<i128>,
    /// A move this far along the axis takes every edge to an integer point with the same coordinates.
    pub period: i128,
}

fn dot(left: impl Iterator<Item = i128>, right: impl Iterator<Item = i128>) -> CountResult<i128> {
    left.zip(right).try_fold(0i128, |total, (a, b)| total.checked_add(a.checked_mul(b)?)).ok_or(TooCostly)
}

/// The inverse of a square matrix as integers over a positive denominator, by fraction-free elimination.
/// `None` if it has none.
fn inverse(matrix: &[&[i128]]) -> CountResult<Option<(Vec<Vec<i128>>, i128)>> {
    let size = matrix.len();
    let widened =
        |index: usize| matrix[index].iter().copied().chain((0..size).map(move |unit| i128::from(unit == index)));
    let mut rows: Vec<Vec<i128>> = (0..size).map(|index| widened(index).collect()).collect();
    let mut denominator = 1;
    for column in 0..size {
        let Some(found) = (column..size).find(|&row| rows[row][column] != 0) else { return Ok(None) };
        rows.swap(column, found);
        let pivot_row = rows[column].clone();
        for (_, row) in rows.iter_mut().enumerate().filter(|&(index, _)| index != column) {
            let factors = [pivot_row[column], -row[column]];
            // Faces are sparse and their coefficients mostly 1, so most of the wide arithmetic can be spared.
            if factors == [denominator, 0] {
                continue;
            }
            for (entry, &above) in row.iter_mut().zip(&pivot_row).filter(|(entry, above)| **entry | **above != 0) {
                let scaled = dot(factors.into_iter(), [*entry, above].into_iter())?;
                *entry = if denominator.abs() == 1 { scaled * denominator } else { scaled / denominator };
            }
        }
        denominator = pivot_row[column];
    }
    let signed = |row: Vec<i128>| row[size..].iter().map(|entry| entry * denominator.signum()).collect();
    Ok(Some((rows.into_iter().map(signed).collect(), denominator.abs())))
}

/// Moves to the next subset of `0..count` of the same size, if there is one.
fn advance(subset: &mut [usize], count: usize) -> bool {
    let size = subset.len();
    let Some(index) = (0..size).rfind(|&index| subset[index] + size - index < count) else { return false };
    let first = subset[index] + 1;
    subset[index..].iter_mut().zip(first..).for_each(|(member, next)| *member = next);
    true
}

impl PointCounter {
    /// The problem must be bounded.
    pub(super) fn corners(&mut self, problem: &CountingProblem, along: AffineSymbol) -> CountResult<Corners> {
        let mut symbols = problem.symbols();
        symbols.sort_by_key(|&symbol| symbol != along);
        let dense = |sum: &Affine| symbols.iter().map(|&symbol| sum.coefficient(symbol)).collect::<Vec<_>>();
        let faces: Vec<Vec<i128>> = problem.constraints.iter().map(dense).collect();
        let mut corners = Corners { cuts: Vec::new(), period: 1 };
        let mut meeting: Vec<usize> = (0..symbols.len()).collect();
        let mut more = faces.len() >= symbols.len();
        while more {
            self.spend(symbols.len().pow(2))?;
            let matrix: Vec<&[i128]> = meeting.iter().map(|&face| faces[face].as_slice()).collect();
            if let Some((inverse, denominator)) = inverse(&matrix)? {
                let offsets = || meeting.iter().map(|&face| -problem.constraints[face].constant);
                let corner =
                    inverse.iter().map(|row| dot(row.iter().copied(), offsets())).collect::<CountResult<Vec<_>>>()?;
                let mut is_inside = true;
                for (face, constraint) in faces.iter().zip(&problem.constraints) {
                    let terms = face.iter().copied().chain([constraint.constant]);
                    is_inside &= dot(terms, corner.iter().copied().chain([denominator]))? >= 0;
                }
                if is_inside {
                    let place = corner[0].div_euclid(denominator);
                    corners.cuts.extend([place, place + 1]);
                    // The columns of the inverse are the edges that leave the corner.
                    for column in (0..symbols.len()).filter(|&column| inverse[0][column] != 0) {
                        let divisor = inverse.iter().fold(0, |divisor, row| gcd(divisor, row[column]));
                        let edge = || inverse.iter().map(|row| row[column] / divisor);
                        let mut moves = 1;
                        for coordinate in &problem.coordinates {
                            moves =
                                lcm(moves, coordinate.period(dot(dense(&coordinate.position).into_iter(), edge())?));
                        }
                        corners.period =
                            lcm(corners.period, moves.saturating_mul((inverse[0][column] / divisor).abs()));
                    }
                }
            }
            more = advance(&mut meeting, faces.len());
        }
        corners.cuts.sort_unstable();
        corners.cuts.dedup();
        Ok(corners)
    }
}
