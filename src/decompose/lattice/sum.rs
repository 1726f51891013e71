//! Adds up the slices of a polytope along one symbol, from a few samples of each stretch between its corners.

use std::ops::Range;

use super::simplify::Bounds;
use super::{CountResult, CountingProblem, PointCounter, PointCounts, TooCostly};
use crate::decompose::constraints::AffineSymbol;

/// A symbol with this few values is enumerated, and before any other.
const FEW: i128 = 6;

struct Slices<'a> {
    problem: &'a CountingProblem,
    along: AffineSymbol,
    period: i128,
    /// How many samples determine a polynomial of the slices' degree.
    samples: i128,
}

fn binomial(from: i128, chosen: i128) -> CountResult<i128> {
    (0..chosen).try_fold(1i128, |ways, index| Some(ways.checked_mul(from - index)? / (index + 1))).ok_or(TooCostly)
}

impl PointCounter {
    /// The problem is bounded, and has a visible symbol.
    pub(super) fn sum_over_one_symbol(
        &mut self,
        problem: &CountingProblem,
        bounds: &Bounds,
    ) -> CountResult<PointCounts> {
        let visible: Vec<AffineSymbol> =
            problem.symbols().into_iter().filter(|one| !problem.hidden.contains(one)).collect();
        // Fixing the symbol that ties the most others together lets the slices fall apart.
        let ties =
            |symbol| problem.sums().filter(|sum| sum.coefficients.len() > 1 && sum.coefficient(symbol) != 0).count();
        let merit =
            |&symbol: &AffineSymbol| (bounds.of_symbol(symbol).length().min(FEW + 1), usize::MAX - ties(symbol));
        let along = visible.iter().copied().min_by_key(merit).ok_or(TooCostly)?;
        let range = bounds.of_symbol(along);
        let mut slices = Slices { problem, along, period: 1, samples: visible.len() as i128 };
        let mut total = PointCounts::default();
        if range.length() <= FEW {
            self.add_each(&slices, range.low..range.high + 1, &mut total)?;
            return Ok(total);
        }
        let corners = self.corners(problem, along)?;
        slices.period = corners.period;
        for cut in corners.cuts.windows(2) {
            self.add_stretch(&slices, cut[0]..cut[1], &mut total)?;
        }
        total.retain(|_, count| *count != 0);
        Ok(total)
    }

    fn slice(&mut self, slices: &Slices, at: i128) -> CountResult<PointCounts> {
        self.count(slices.problem.substituted(slices.along, &at.into()))
    }

    fn add_each(&mut self, slices: &Slices, range: Range<i128>, total: &mut PointCounts) -> CountResult<()> {
        for at in range {
            let slice = self.slice(slices, at)?;
            self.accumulate(total, &slice, 0, 1)?;
        }
        Ok(())
    }

    fn add_stretch(&mut self, slices: &Slices, range: Range<i128>, total: &mut PointCounts) -> CountResult<()> {
        // Near a corner the hidden symbols have too little room to reach every key, which no polynomial describes.
        let margin = if slices.problem.hidden.is_empty() { 0 } else { slices.period + 1 };
        let inner = range.start + margin..range.end - margin;
        if inner.end - inner.start <= slices.period * (slices.samples + 1) {
            return self.add_each(slices, range, total);
        }
        match self.extrapolate(slices, inner.clone())? {
            Some(sum) => {
                self.accumulate(total, &sum, 0, 1)?;
                self.add_each(slices, range.start..inner.start, total)?;
                self.add_each(slices, inner.end..range.end, total)
            }
            None => {
                let middle = range.start.midpoint(range.end);
                self.add_stretch(slices, range.start..middle, total)?;
                self.add_stretch(slices, middle..range.end, total)
            }
        }
    }

    /// Sums each residue's polynomial by Newton's forward differences. `None` if hidden symbols keep the last slice
    /// of a residue from lying on the polynomial through its first.
    fn extrapolate(&mut self, slices: &Slices, range: Range<i128>) -> CountResult<Option<PointCounts>> {
        let mut sum = PointCounts::default();
        for first in range.start..range.start + slices.period {
            let last = (range.end - 1 - first) / slices.period;
            let samples = (0..slices.samples).map(|sample| self.slice(slices, first + sample * slices.period));
            let mut differences = samples.collect::<CountResult<Vec<PointCounts>>>()?;
            let mut misfit = PointCounts::default();
            for order in 0..slices.samples {
                self.accumulate(&mut sum, &differences[0], 0, binomial(last + 1, order + 1)?)?;
                self.accumulate(&mut misfit, &differences[0], 0, binomial(last, order)?)?;
                let mut earlier = differences.remove(0);
                for later in &mut differences {
                    let subtracted = std::mem::replace(&mut earlier, later.clone());
                    self.accumulate(later, &subtracted, 0, -1)?;
                }
            }
            if !slices.problem.hidden.is_empty() {
                let actual = self.slice(slices, first + last * slices.period)?;
                self.accumulate(&mut misfit, &actual, 0, -1)?;
                if misfit.values().any(|&difference| difference != 0) {
                    return Ok(None);
                }
            }
        }
        Ok(Some(sum))
    }
}
