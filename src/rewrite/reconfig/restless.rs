//! Tells from the planned traffic alone that blocks keep changing their circuits, which saves rehearsing them.
//!
//! An exact block names the peers of its statements' sends. The traffic does not show where those statements start
//! again, but they have ended once a rank communicates anywhere else. So a *visit* here may be several real ones, which
//! can hide a change and cannot invent one.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::block::CircuitBlock;
use super::demand::{CircuitDemand, Need};
use super::rehearsal::{MOST_CHANGES, weigh_events};
use crate::ir::Parents;
use crate::traffic::{Action, Event, SiteId, Traffic, WorldRank};

/// Counts of changes are estimates, so a close case is left to the rehearsal.
const SURE_CHANGES: f64 = 3.0 * MOST_CHANGES;

/// One rank's stay in the statements of a block.
#[derive(Clone)]
struct BlockVisit {
    block: usize,
    weight: f64,
    peers: BTreeSet<WorldRank>,
}

#[derive(Clone, Default)]
struct VisitingRank {
    current: Option<BlockVisit>,
    /// The visit that its circuits were opened for.
    served: Option<BlockVisit>,
}

struct VisitCount<'a> {
    blocks: &'a [CircuitBlock],
    /// For each site in the statements of a block: that block, and whether it names the site's peers.
    homes: FxHashMap<SiteId, (usize, bool)>,
    ranks: Vec<VisitingRank>,
    changes: FxHashMap<(u32, WorldRank), f64>,
    has_unknown_peer: bool,
}

/// The phases of the blocks, if a rehearsal is sure to find every one of the blocks restless and none wasteful.
pub fn restless_phases(
    parents: &Parents,
    blocks: &[CircuitBlock],
    demand: &CircuitDemand,
    planned: &Traffic,
) -> Option<BTreeSet<u32>> {
    blocks.iter().all(|block| block.is_exact && block.is_restless).then_some(())?;
    let mut count = VisitCount {
        blocks,
        homes: homes(parents, blocks, demand, planned)?,
        ranks: vec![VisitingRank::default(); planned.size as usize],
        changes: FxHashMap::default(),
        has_unknown_peer: false,
    };
    weigh_events(&planned.steps, &mut |event, weight, _| count.event(event, weight));
    let restless: BTreeSet<u32> = count.changes.iter().filter(|it| *it.1 > SURE_CHANGES).map(|it| it.0.0).collect();
    let is_sure = !count.has_unknown_peer && blocks.iter().all(|block| restless.contains(&block.number()));
    is_sure.then(|| blocks.iter().flat_map(|block| &block.phases).copied().collect())
}

/// `None` if a block may name the peers of a call on some paths to it, and not on others.
fn homes(
    parents: &Parents,
    blocks: &[CircuitBlock],
    demand: &CircuitDemand,
    planned: &Traffic,
) -> Option<FxHashMap<SiteId, (usize, bool)>> {
    let numbered = blocks.iter().enumerate();
    let holders: FxHashMap<_, _> =
        numbered.flat_map(|(index, block)| block.statements.iter().map(move |&it| (it, index))).collect();
    let needs: FxHashMap<SiteId, Need> = demand.sites.iter().filter_map(|it| Some((it.id?, it.need))).collect();
    let mut homes = FxHashMap::default();
    for (id, site) in planned.sites.iter() {
        let calls = || site.path.iter().filter_map(|frame| frame.instruction);
        let mut around = calls().filter_map(|call| parents.block(call)).flat_map(|it| parents.ancestors(it));
        let Some(&block) = around.find_map(|region| holders.get(&region)) else { continue };
        let is_named = calls().next_back().is_some_and(|call| blocks[block].sends.contains(&call));
        if is_named && needs.get(&id) != Some(&Need::Required) {
            return None;
        }
        homes.insert(id, (block, is_named));
    }
    Some(homes)
}

impl VisitCount<'_> {
    fn event(&mut self, event: &Event, weight: f64) {
        if matches!(event.action, Action::Compute { .. }) {
            return;
        }
        let home = self.homes.get(&event.site).copied();
        for (lane, &source) in event.ranks.iter().enumerate() {
            let current = &mut self.ranks[source.index()].current;
            if let Some(ended) = current.take_if(|visit| home.is_none_or(|(block, _)| block != visit.block)) {
                self.request(source, ended);
            }
            let Some((block, is_named)) = home else { continue };
            let current = &mut self.ranks[source.index()].current;
            let visit = current.get_or_insert(BlockVisit { block, weight, peers: BTreeSet::new() });
            if let (true, Action::Send(message)) = (is_named, &event.action) {
                let peer = *message.peer.at(lane);
                self.has_unknown_peer |= peer.is_err();
                visit.peers.extend(peer.ok().filter(|&peer| peer != source));
            }
        }
    }

    fn request(&mut self, source: WorldRank, visit: BlockVisit) {
        let (served, phase) = (&mut self.ranks[source.index()].served, self.blocks[visit.block].number());
        match served.as_ref().filter(|served| self.blocks[served.block].number() == phase) {
            Some(served) if visit.peers.is_subset(&served.peers) => return,
            Some(_) => *self.changes.entry((phase, source)).or_default() += visit.weight,
            None => {}
        }
        *served = Some(visit);
    }
}
