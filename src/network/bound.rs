//! A lower bound on the slots that demands need on a torus, whatever their routes.

use super::Torus;
use super::schedule::{PairDemand, degree};

/// Cuts are tried along sides up to this long, since there are as many as the side squared.
const LONGEST_CUT_SIDE: usize = 1024;

/// The largest of three bounds: circuits at one port; hops along one dimension, over its links; and circuits that
/// leave or enter a slab, over the links through its two faces.
pub(super) fn slots(torus: &Torus, demands: &[PairDemand]) -> u32 {
    let mut bound = u64::from(degree(demands));
    for (dimension, &side) in torus.sides().iter().enumerate().filter(|(_, side)| **side > 1) {
        let ends = || {
            let along = |node| torus.coordinate(node, dimension) as usize;
            demands.iter().map(move |demand| (along(demand.source), along(demand.destination)))
        };
        let ways = if side > 2 { 2 } else { 1 };
        let hops: usize = ends().map(|(from, to)| from.abs_diff(to).min(side as usize - from.abs_diff(to))).sum();
        bound = bound.max((hops as u64).div_ceil(ways * u64::from(torus.nodes())));
        if side as usize <= LONGEST_CUT_SIDE {
            bound =
                bound.max(most_across_a_cut(side as usize, ends()).div_ceil(ways * u64::from(torus.nodes() / side)));
        }
    }
    bound as u32
}

/// Over all ranges of coordinates, the most demands that leave the range or enter it.
fn most_across_a_cut(side: usize, ends: impl Iterator<Item = (usize, usize)>) -> u64 {
    // `below[a][b]` counts the demands from a coordinate below a to one below b.
    let mut below = vec![vec![0u64; side + 1]; side + 1];
    ends.for_each(|(from, to)| below[from + 1][to + 1] += 1);
    for from in 1..=side {
        for to in 1..=side {
            below[from][to] += below[from - 1][to] + below[from][to - 1] - below[from - 1][to - 1];
        }
    }
    let across = |low: usize, high: usize| {
        let within = below[high][high] + below[low][low] - below[low][high] - below[high][low];
        (below[high][side] - below[low][side]).max(below[side][high] - below[side][low]) - within
    };
    (0..side).flat_map(|low| (low + 1..=side).map(move |high| across(low, high))).max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::network::schedule::tests::demands;

    #[test]
    fn all_to_all_on_eight_by_eight_needs_sixty_four() {
        let all = demands((0..64 * 64).map(|pair| (pair / 64, pair % 64, 1)));
        assert_eq!(slots(&Torus::parse("8x8").unwrap(), &all), 64);
    }

    #[test]
    fn a_narrow_cut_counts_though_the_ring_is_mostly_idle() {
        let crossing = demands((0..5).map(|node| (node, node + 5, 1)));
        assert_eq!(slots(&Torus::parse("100").unwrap(), &crossing), 3);
    }
}
