//! The two ways to cut a tree into phases.

use std::ops::Range;

use super::cost::Costs;
use super::tree::{SiteTree, TreeItem, can_be_phase, leaves_of};

/// Phases in program order, each as its leaves.
pub(super) type Cut = Vec<Range<usize>>;

/// Of two cuts that cost the same, the one with fewer phases wins by this many seconds each.
const COST_OF_A_PHASE: f64 = 1e-9;
/// The search in one sequence looks at about this many entries of the profile, and at least at this many items.
const MOST_WORK_IN_A_SEQUENCE: usize = 200_000_000;
const ITEMS_SEARCHED: std::ops::RangeInclusive<usize> = 8..=100;

/// Goes from back to front, merging neighbours while `fits` holds. An item that does not fit alone is opened if it
/// can be, and is otherwise a phase that the network carries in part.
pub(super) fn greedy(tree: &SiteTree, fits: &dyn Fn(&Range<usize>) -> bool) -> Cut {
    let mut cut = Vec::new();
    greedy_backwards(&tree.root, fits, &mut cut);
    cut.reverse();
    cut
}

/// Appends the items' phases, last first. Fails if no phase can start early enough.
fn greedy_backwards(mut items: &[TreeItem], fits: &dyn Fn(&Range<usize>) -> bool, cut: &mut Cut) -> Option<()> {
    while let Some((last, others)) = items.split_last() {
        let starts = || (0..items.len()).rev().filter(|&start| can_be_phase(&items[start..]));
        let fitting = starts().take_while(|&start| fits(&leaves_of(&items[start..]))).last();
        if fitting.is_none() && !last.arms.is_empty() {
            let before = cut.len();
            let opened = last.arms.iter().rev().try_for_each(|arm| greedy_backwards(arm, fits, cut));
            if opened.is_some() && (cut.len() > before + 1 || !can_be_phase(&items[others.len()..])) {
                items = others;
                continue;
            }
            cut.truncate(before);
        }
        let start = fitting.or_else(|| starts().next())?;
        cut.push(leaves_of(&items[start..]));
        items = &items[..start];
    }
    Some(())
}

/// The cut of least estimated time, and whether every other was ruled out.
///
/// Scheduling a phase is costly, so the cheapest cut is first found with best cases. Its phases are then scheduled,
/// and the search repeats until the cheapest cut is one whose prices are all exact.
pub(super) fn optimal(tree: &SiteTree, costs: &mut Costs, greedy: &Cut) -> (Cut, bool) {
    let items_searched = (MOST_WORK_IN_A_SEQUENCE / (costs.profile().size() + 1)).isqrt() / 2;
    let items_searched = items_searched.clamp(*ITEMS_SEARCHED.start(), *ITEMS_SEARCHED.end());
    let mut search = CutSearch { costs, items_searched, is_complete: true, exact_only: false };
    let exact = |costs: &mut Costs, cut: &Cut| -> f64 {
        costs.schedule_all(cut);
        cut.iter().map(|leaves| costs.exact(leaves).seconds() + COST_OF_A_PHASE).sum()
    };
    let (seconds, cut) = loop {
        if search.costs.is_exhausted() {
            search.costs.exact(&(0..tree.leaves.len()));
            (search.exact_only, search.is_complete) = (true, false);
        }
        let (promised, cut) = search.cheapest(&tree.root);
        let seconds = exact(search.costs, &cut);
        if seconds <= promised * (1.0 + 1e-12) || search.exact_only {
            break (seconds, cut);
        }
    };
    let is_beaten = !search.is_complete && exact(search.costs, greedy) < seconds;
    (if is_beaten { greedy.clone() } else { cut }, search.is_complete)
}

struct CutSearch<'a, 'b> {
    costs: &'a mut Costs<'b>,
    items_searched: usize,
    is_complete: bool,
    exact_only: bool,
}

impl CutSearch<'_, '_> {
    /// Where a sequence may be cut: anywhere, or in a long one around its heaviest items.
    fn boundaries(&mut self, items: &[TreeItem]) -> Vec<usize> {
        let mut heaviest: Vec<(f64, usize)> =
            items.iter().map(|item| self.costs.transfer(&item.leaves)).zip(0..).collect();
        heaviest.sort_by(|left, right| right.0.total_cmp(&left.0));
        heaviest.truncate(self.items_searched);
        let scope_end = |index: usize| items.partition_point(|item| item.leaves.end <= items[index].reach).max(index);
        let mut boundaries = vec![0, items.len()];
        boundaries.extend(heaviest.into_iter().flat_map(|(_, index)| [index, index + 1, scope_end(index)]));
        boundaries.sort_unstable();
        boundaries.dedup();
        self.is_complete &= boundaries.len() > items.len();
        boundaries
    }

    /// A shortest path through the sequence's boundaries. Its length is infinite if there is no legal cut.
    fn cheapest(&mut self, items: &[TreeItem]) -> (f64, Cut) {
        let boundaries = self.boundaries(items);
        // For each boundary: the least cost up to it, the boundary before it, and the phases in between.
        let mut best: Vec<(f64, usize, Cut)> = vec![(0.0, 0, Vec::new())];
        for &end in &boundaries[1..] {
            let mut choice = (f64::INFINITY, 0, Vec::new());
            for (from, &start) in boundaries[..best.len()].iter().enumerate() {
                let between = &items[start..end];
                if best[from].0 < choice.0 && can_be_phase(between) {
                    let leaves = leaves_of(between);
                    let price =
                        if self.exact_only { self.costs.known(&leaves) } else { Some(self.costs.best_case(&leaves)) };
                    let cost = best[from].0 + price.map_or(f64::INFINITY, |price| price.seconds()) + COST_OF_A_PHASE;
                    if cost < choice.0 {
                        choice = (cost, from, vec![leaves]);
                    }
                }
                if let [TreeItem { arms, .. }] = between
                    && !arms.is_empty()
                {
                    let (costs, cuts): (Vec<f64>, Vec<Cut>) = arms.iter().map(|arm| self.cheapest(arm)).unzip();
                    let cost = best[from].0 + costs.iter().sum::<f64>();
                    if cost < choice.0 {
                        choice = (cost, from, cuts.concat());
                    }
                }
            }
            best.push(choice);
        }
        let path = std::iter::successors(Some(best.len() - 1), |&at| (at > 0).then(|| best[at].1));
        let mut cut: Cut = path.flat_map(|at| best[at].2.iter().rev().cloned()).collect();
        cut.reverse();
        (best[best.len() - 1].0, cut)
    }
}
