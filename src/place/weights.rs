//! What each pair of ranks weighs in a placement, and what a placement makes of those weights.

use crate::diagnostic::{Diagnostic, Result};
use crate::network::Node;
use crate::phase::NOMINAL_BYTES;
use crate::traffic::{CauseId, Expansion, Pair, Traffic};

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Weighing {
    /// The bytes of the whole run.
    Bytes,
    /// Bytes, with one turn of each loop whose trip count is unknown, and each arm of an unknown branch.
    OneTurn,
    /// As that, and each pair whose bytes are still unknown weighs as the heaviest that is known, or a nominal message.
    Equal,
}

pub struct Weights {
    pub ranks: u32,
    /// Sources, destinations and weights. What a rank sends to itself is left out.
    pub pairs: Vec<(u32, u32, u64)>,
    pub weighing: Weighing,
    /// Why it is not by the bytes of the whole run.
    pub cause: Option<CauseId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Crossing {
    pub between: u128,
    /// Into and out of the group that has most.
    pub busiest: u128,
}

impl Weights {
    pub fn of(traffic: &Traffic, expansion: Expansion) -> Result<Weights> {
        traffic.check_expansion(expansion)?;
        let mut matrix = traffic.matrix(expansion, |_| true);
        if let Some(&(rank, cause)) = matrix.anywhere.first() {
            let error = Diagnostic::error(format!("where rank {rank} sends is unknown, so ranks cannot be placed"));
            let position = traffic.chain(cause).filter_map(|link| link.position.clone()).last();
            return Err(Diagnostic { position, notes: traffic.explanation(cause), ..error });
        }
        let unknown =
            |pairs: &[Pair]| pairs.iter().filter(|it| it.source != it.destination).find_map(|it| it.bytes.err());
        let (mut weighing, mut cause) = (Weighing::Bytes, unknown(&matrix.pairs));
        if cause.is_some() {
            matrix = traffic.matrix_of(&traffic.one_turn(), expansion, |_| true);
            weighing = unknown(&matrix.pairs).map_or(Weighing::OneTurn, |_| Weighing::Equal);
            cause = unknown(&matrix.pairs).or(cause);
        }
        let apart = || matrix.pairs.iter().filter(|pair| pair.source != pair.destination);
        let heaviest = apart().filter_map(|pair| pair.bytes.ok()).fold(NOMINAL_BYTES, u64::max);
        let pairs = apart().map(|pair| (pair.source.0, pair.destination.0, pair.bytes.unwrap_or(heaviest))).collect();
        Ok(Weights { ranks: traffic.size, pairs, weighing, cause })
    }

    pub fn total(&self) -> u128 {
        self.pairs.iter().map(|pair| u128::from(pair.2)).sum()
    }

    /// What passes between the groups that `group_of` makes of the ranks' nodes.
    pub fn crossing(&self, nodes: &[Node], group_of: impl Fn(Node) -> usize) -> Crossing {
        let groups: Vec<usize> = nodes.iter().map(|&node| group_of(node)).collect();
        let (mut between, mut loads) = (0, vec![0; groups.iter().max().map_or(0, |last| last + 1)]);
        for &(source, destination, weight) in &self.pairs {
            let ends = [groups[source as usize], groups[destination as usize]];
            if ends[0] != ends[1] {
                between += u128::from(weight);
                ends.into_iter().for_each(|end| loads[end] += u128::from(weight));
            }
        }
        Crossing { between, busiest: loads.into_iter().max().unwrap_or(0) }
    }
}
