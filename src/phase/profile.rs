//! A digest of who talks to whom at each leaf, from which the degree of any phase, and a bound on what its circuits
//! can save, come quickly.
//!
//! Pairs that carry the same at every leaf are one class, and so are ports whose pairs are of the same classes. A
//! regular program has a few dozen of each at any rank count.

use std::ops::Range;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::cost::PairCost;

pub(super) struct LeafProfile {
    /// For each leaf, the pair classes that it uses, with one such pair's seconds off and on a circuit.
    leaves: Vec<Vec<(usize, f64, f64)>>,
    pair_classes: usize,
    /// For senders and for receivers, each class of port as the classes of its pairs, with the number of such ports.
    ports: [IndexMap<Vec<u32>, u32, FxBuildHasher>; 2],
}

impl LeafProfile {
    pub fn new(shares: &[Vec<PairCost>]) -> LeafProfile {
        let numbered = shares.iter().enumerate();
        let mut uses: Vec<(&PairCost, usize)> =
            numbered.flat_map(|(leaf, shares)| shares.iter().map(move |share| (share, leaf))).collect();
        uses.sort_by_key(|(share, _)| share.ends());
        let mut leaves = vec![Vec::new(); shares.len()];
        let mut classes: IndexMap<Vec<(usize, u64, u64)>, (), FxBuildHasher> = IndexMap::default();
        let mut members = [Vec::new(), Vec::new()];
        let mut signature = Vec::new();
        for pair in uses.chunk_by(|left, right| left.0.ends() == right.0.ends()) {
            signature.clear();
            signature.extend(pair.iter().map(|(share, leaf)| (*leaf, share.off.to_bits(), share.on.to_bits())));
            let class = classes.get_index_of(&signature).unwrap_or_else(|| {
                pair.iter().for_each(|(share, leaf)| leaves[*leaf].push((classes.len(), share.off, share.on)));
                classes.insert_full(signature.clone(), ()).0
            });
            let (source, destination) = pair[0].0.ends();
            members[0].push((source, class as u32));
            members[1].push((destination, class as u32));
        }
        let ports = members.map(|mut members| {
            members.sort_unstable();
            let mut ports: IndexMap<Vec<u32>, u32, FxBuildHasher> = IndexMap::default();
            for port in members.chunk_by(|left, right| left.0 == right.0) {
                *ports.entry(port.iter().map(|member| member.1).collect()).or_default() += 1;
            }
            ports
        });
        LeafProfile { leaves, pair_classes: classes.len(), ports }
    }

    /// Roughly the work of one query.
    pub fn size(&self) -> usize {
        self.leaves.iter().map(Vec::len).chain(self.ports.iter().flat_map(IndexMap::keys).map(Vec::len)).sum()
    }

    /// For each pair class that the leaves use, its seconds off and on a circuit.
    fn totals(&self, leaves: &Range<usize>) -> Vec<Option<(f64, f64)>> {
        let mut totals = vec![None; self.pair_classes];
        for &(class, off, on) in self.leaves[leaves.clone()].iter().flatten() {
            let total: &mut (f64, f64) = totals[class].get_or_insert_default();
            *total = (total.0 + off, total.1 + on);
        }
        totals
    }

    fn degree_of(&self, totals: &[Option<(f64, f64)>]) -> u32 {
        let used = |classes: &Vec<u32>| classes.iter().filter(|&&class| totals[class as usize].is_some()).count();
        self.ports.iter().flat_map(IndexMap::keys).map(used).max().unwrap_or(0) as u32
    }

    pub fn degree(&self, leaves: &Range<usize>) -> u32 {
        self.degree_of(&self.totals(leaves))
    }

    /// No circuits save more seconds than this: what each sender, or each receiver, would save with the best pairs
    /// for itself. `slowdown` gives how many times slower circuits are at a number of slots.
    pub fn most_saved(&self, leaves: &Range<usize>, slots: u32, slowdown: impl Fn(u32) -> f64) -> f64 {
        let totals = self.totals(leaves);
        let slowdown = slowdown(self.degree_of(&totals).min(slots));
        let mut savings: Vec<f64> = Vec::new();
        let mut at_port = |(classes, count): (&Vec<u32>, &u32)| {
            savings.clear();
            let used = classes.iter().filter_map(|&class| totals[class as usize]);
            savings.extend(used.map(|(off, on)| (off - slowdown * on).max(0.0)));
            if savings.len() > slots as usize {
                savings.select_nth_unstable_by(slots as usize, |left, right| right.total_cmp(left));
                savings.truncate(slots as usize);
            }
            f64::from(*count) * savings.iter().sum::<f64>()
        };
        self.ports.iter().map(|ports| ports.iter().map(&mut at_port).sum()).fold(f64::INFINITY, f64::min)
    }
}
