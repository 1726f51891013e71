//! Totals for each pair of ranks: a view of the traffic.

use std::ops::Range;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::expand::Expander;
use super::flows::{sum, visit};
use super::{
    Action, CauseId, Event, Expansion, Known, Message, OneSided, PerRank, SiteFlow, SiteId, Step, Traffic, WorldRank,
};

/// Sources are totalled in blocks of this many, so that a block's flows stay in the cache.
const BLOCK: u32 = 1024;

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
        self.matrix_blocks(steps, expansion, &keep).whole()
    }

    pub fn matrix_blocks<'a>(
        &'a self,
        steps: &'a [Step],
        expansion: Expansion,
        keep: &dyn Fn(SiteId) -> bool,
    ) -> MatrixBlocks<'a> {
        let (expander, count) = (Expander::new(self, expansion), self.size.div_ceil(BLOCK) as usize);
        let mut blocks = vec![SourceBlock::default(); count];
        for (event, weight) in distinct_events(steps, keep) {
            match (&event.action, event.ranks.first().zip(event.ranks.last())) {
                (_, None) => {}
                // The source of these flows need not be among the event's ranks.
                (Action::Access { .. } | Action::OneSided { access: OneSided::Get, .. }, _) => {
                    let file = &mut |flow: SiteFlow| blocks[(flow.source.0 / BLOCK) as usize].foreign.push(flow);
                    expander.flows(event, 0..event.ranks.len(), weight, file);
                }
                (_, Some((first, last))) => {
                    (first.0 / BLOCK..=last.0 / BLOCK).for_each(|it| blocks[it as usize].events.push((event, weight)));
                }
            }
        }
        MatrixBlocks { size: self.size, expander, blocks }
    }
}

/// The events that move data, each with how often it happens. Sends that share their lists count as one.
fn distinct_events<'a>(steps: &'a [Step], keep: &dyn Fn(SiteId) -> bool) -> Vec<(&'a Event, Known<u64>)> {
    let (mut events, mut places) = (Vec::new(), FxHashMap::default());
    visit(steps, Ok(1), &mut |event, weight| match &event.action {
        Action::Receive(_) | Action::Wait(_) | Action::Compute { .. } => {}
        _ if !keep(event.site) => {}
        Action::Send(Message { peer: PerRank::Each(peers), bytes: PerRank::Same(bytes), .. }) => {
            let place = *places.entry((event.ranks.as_ptr(), peers.as_ptr(), *bytes)).or_insert_with(|| {
                events.push((event, Ok(0)));
                events.len() - 1
            });
            events[place].1 = sum(events[place].1, weight);
        }
        _ => events.push((event, weight)),
    });
    events
}

/// A matrix that is added up one block of sources at a time, so that it need not be held whole.
pub struct MatrixBlocks<'a> {
    size: u32,
    expander: Expander<'a>,
    blocks: Vec<SourceBlock<'a>>,
}

#[derive(Clone, Default)]
struct SourceBlock<'a> {
    events: Vec<(&'a Event, Known<u64>)>,
    foreign: Vec<SiteFlow>,
}

impl MatrixBlocks<'_> {
    pub fn count(&self) -> usize {
        self.blocks.len()
    }

    /// What `digest` makes of the rows of each of those blocks, in their order.
    pub fn digests<T: Send>(&self, blocks: Range<usize>, digest: impl Fn(&Matrix) -> T + Sync) -> Vec<T> {
        let room = || (SourceRows::default(), Matrix { size: self.size, ..Matrix::default() });
        let of_block = |(rows, part): &mut (SourceRows, Matrix), index: usize| {
            let (block, first) = (&self.blocks[index], index as u32 * BLOCK);
            rows.start(first, BLOCK.min(self.size - first));
            block.foreign.iter().for_each(|&flow| rows.add(flow));
            for &(event, weight) in &block.events {
                let lane = |bound: u32| event.ranks.partition_point(|rank| rank.0 < bound);
                self.expander.flows(event, lane(first)..lane(first + BLOCK), weight, &mut |flow| rows.add(flow));
            }
            rows.finish(part);
            digest(part)
        };
        blocks.into_par_iter().map_init(room, of_block).collect()
    }

    pub fn whole(&self) -> Matrix {
        Matrix::joined(self.size, self.digests(0..self.count(), Matrix::clone))
    }
}

impl Matrix {
    /// The rows of the parts, one after another.
    pub fn joined(size: u32, parts: Vec<Matrix>) -> Matrix {
        let mut matrix = Matrix { size, ..Matrix::default() };
        matrix.pairs.reserve_exact(parts.iter().map(|part| part.pairs.len()).sum());
        for part in parts {
            matrix.pairs.extend(part.pairs);
            matrix.anywhere.extend(part.anywhere);
        }
        matrix
    }
}

/// The rows of a block of sources, while flows are added.
#[derive(Default)]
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
    fn start(&mut self, first: u32, count: u32) {
        self.first = first;
        self.rows.resize_with(count as usize, SourceRow::default);
    }

    #[inline]
    fn add(&mut self, SiteFlow { source, destination, messages, bytes, .. }: SiteFlow) {
        let row = &mut self.rows[(source.0 - self.first) as usize];
        match destination {
            Ok(destination) => {
                row.pairs.push(Pair { source, destination, messages, bytes });
                if row.pairs.len() > 2 * row.merged + 60 {
                    row.merge();
                }
            }
            Err(cause) => _ = row.anywhere.get_or_insert(cause),
        }
    }

    /// Replaces the rows of `part`, and leaves its own empty.
    fn finish(&mut self, part: &mut Matrix) {
        part.pairs.clear();
        part.anywhere.clear();
        for (source, row) in (self.first..).zip(&mut self.rows) {
            row.merge();
            if let Some(cause) = row.anywhere.take() {
                part.anywhere.push((WorldRank(source), cause));
                row.pairs.iter_mut().for_each(|pair| (pair.messages, pair.bytes) = (Err(cause), Err(cause)));
            }
            part.pairs.append(&mut row.pairs);
            row.merged = 0;
        }
    }
}
