//! Totals for each pair of ranks: a view of the traffic.

use rayon::prelude::*;

use super::expand::Expander;
use super::flows::{sum, visit};
use super::{Action, CauseId, Event, Expansion, Known, OneSided, SiteFlow, SiteId, Step, Traffic, WorldRank};

/// Sources are totalled in blocks of this many, so that a block's flows stay in the cache.
const BLOCK: u32 = 2048;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Matrix {
    pub size: u32,
    /// Sorted by source, then destination. A number is the pair's true total; an unknown one may be zero.
    pub pairs: Vec<Pair>,
    /// Sorted. These ranks may send to any rank, so all their totals are unknown.
    pub anywhere: Vec<(WorldRank, CauseId)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pair {
    pub source: WorldRank,
    pub destination: WorldRank,
    pub messages: Known<u64>,
    pub bytes: Known<u64>,
}

impl Traffic {
    /// The totals of the sites that `keep` accepts.
    pub fn matrix(&self, expansion: Expansion, keep: impl Fn(SiteId) -> bool) -> Matrix {
        self.matrix_of(&self.steps, expansion, keep)
    }

    /// The totals of some of this traffic's steps.
    pub fn matrix_of(&self, steps: &[Step], expansion: Expansion, keep: impl Fn(SiteId) -> bool) -> Matrix {
        let expander = Expander::new(self, expansion);
        let blocks = self.size.div_ceil(BLOCK) as usize;
        let mut events: Vec<Vec<(&Event, Known<u64>)>> = vec![Vec::new(); blocks];
        let mut foreign: Vec<Vec<SiteFlow>> = vec![Vec::new(); blocks];
        visit(steps, Ok(1), &mut |event, weight| match (&event.action, event.ranks.first().zip(event.ranks.last())) {
            (Action::Receive(_) | Action::Wait(_) | Action::Compute { .. }, _) | (_, None) => {}
            _ if !keep(event.site) => {}
            // The source of these flows need not be among the event's ranks.
            (Action::Access { .. } | Action::OneSided { access: OneSided::Get, .. }, _) => {
                let file = &mut |flow: SiteFlow| foreign[(flow.source.0 / BLOCK) as usize].push(flow);
                expander.flows(event, 0..event.ranks.len(), weight, file);
            }
            (_, Some((first, last))) => {
                (first.0 / BLOCK..=last.0 / BLOCK).for_each(|block| events[block as usize].push((event, weight)));
            }
        });
        let parts: Vec<Matrix> = (events.par_iter().zip(&foreign).enumerate())
            .map(|(block, (events, foreign))| {
                let first = block as u32 * BLOCK;
                let mut rows = SourceRows::new(first, BLOCK.min(self.size - first));
                foreign.iter().for_each(|&flow| rows.add(flow));
                for &(event, weight) in events {
                    let lane = |bound: u32| event.ranks.partition_point(|rank| rank.0 < bound);
                    expander.flows(event, lane(first)..lane(first + BLOCK), weight, &mut |flow| rows.add(flow));
                }
                rows.finish()
            })
            .collect();
        let mut matrix = Matrix { size: self.size, ..Matrix::default() };
        matrix.pairs.reserve_exact(parts.iter().map(|part| part.pairs.len()).sum());
        for part in parts {
            matrix.pairs.extend(part.pairs);
            matrix.anywhere.extend(part.anywhere);
        }
        matrix
    }
}

/// The rows of a block of sources, while flows are added.
struct SourceRows {
    first: u32,
    rows: Vec<SourceRow>,
}

#[derive(Clone, Default)]
struct SourceRow {
    pairs: Vec<Pair>,
    /// How many pairs there were after the last merge.
    merged: usize,
    anywhere: Option<CauseId>,
}

impl SourceRow {
    fn merge(&mut self) {
        self.pairs.sort_by_key(|pair| pair.destination);
        self.pairs.dedup_by(|later, kept| {
            let same = later.destination == kept.destination;
            if same {
                kept.messages = sum(kept.messages, later.messages);
                kept.bytes = sum(kept.bytes, later.bytes);
            }
            same
        });
        self.merged = self.pairs.len();
    }
}

impl SourceRows {
    fn new(first: u32, count: u32) -> SourceRows {
        SourceRows { first, rows: vec![SourceRow::default(); count as usize] }
    }

    fn add(&mut self, SiteFlow { source, destination, messages, bytes, .. }: SiteFlow) {
        let row = &mut self.rows[(source.0 - self.first) as usize];
        match destination {
            Ok(destination) => {
                if row.pairs.capacity() == 0 {
                    row.pairs.reserve(16);
                }
                row.pairs.push(Pair { source, destination, messages, bytes });
                if row.pairs.len() > 2 * row.merged + 60 {
                    row.merge();
                }
            }
            Err(cause) => _ = row.anywhere.get_or_insert(cause),
        }
    }

    fn finish(self) -> Matrix {
        let mut part = Matrix::default();
        for (source, mut row) in (self.first..).zip(self.rows) {
            row.merge();
            if let Some(cause) = row.anywhere {
                part.anywhere.push((WorldRank(source), cause));
                row.pairs.iter_mut().for_each(|pair| (pair.messages, pair.bytes) = (Err(cause), Err(cause)));
            }
            part.pairs.extend(row.pairs);
        }
        part
    }
}
