//! Evaluates the planned run with the blocks in place, and compares what they announce with what is then sent.
//!
//! Blocks are put in without line breaks, so a site is known again by its lines.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::block::CircuitBlock;
use super::configuration::BuildTest;
use super::delivery::Delivery;
use super::demand::{CircuitDemand, Need};
use super::{HEADER, HEADER_NAME};
use crate::diagnostic::{Position, Result};
use crate::evaluate;
use crate::front;
use crate::phase::{self, Plan};
use crate::rewrite::Context;
use crate::source::{Edit, SourceFile};
use crate::threads;
use crate::traffic::{Action, Event, Site, SiteId, Step, Times, Traffic, WorldRank};

/// How often a rank may change its circuits within one phase.
pub const MOST_CHANGES: f64 = 3.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Misses,
    Wasteful,
    Restless,
    Strays,
    Levelled,
}

impl Fault {
    pub fn reason(self) -> &'static str {
        match self {
            Fault::Misses => "some of its peers cannot be written as code",
            Fault::Wasteful => "code would name peers that it does not send to",
            Fault::Restless => "its peers can only be written where they keep changing",
            Fault::Strays => "code would give the ports to other peers",
            Fault::Levelled => "they differ between the levels of a recursion",
        }
    }
}

/// What is wrong with the blocks of each phase in the planned run, whose traffic is `planned`. This thread is free for
/// `meanwhile` during the evaluation.
pub fn rehearse(
    context: &Context,
    run: &evaluate::EvaluationOptions,
    blocks: &[CircuitBlock],
    demand: &CircuitDemand,
    (planned, plan): (&Traffic, &Plan),
    meanwhile: impl FnOnce(),
) -> Result<BTreeMap<u32, Fault>> {
    let input = with_blocks(context, blocks);
    let evaluate = || {
        let loaded = front::load(&input)?;
        let traffic = evaluate::run(&loaded.program, run);
        threads::discard(loaded);
        traffic
    };
    let traffic = threads::beside(evaluate, meanwhile).0?;
    let lines = |site: &Site| {
        (site.operation.clone(), site.path.iter().map(|frame| frame.position.clone()).collect::<Vec<_>>())
    };
    let mut sends = FxHashMap::<_, (Need, u32)>::default();
    for (site, id) in demand.sites.iter().filter_map(|site| Some((site, site.id?))) {
        let known = sends.entry(lines(&planned.sites[id])).or_insert((site.need, site.phase));
        *known = (site.need, site.phase).max(*known);
    }
    let spots: Vec<Position> =
        blocks.iter().map(|it| context.program.sources.position(context.program[it.spot.statement].span)).collect();
    let role = |site: &Site| match &*site.operation {
        "mpiweave_peer" => RehearsedCall::Peer,
        "reconfigNetwork" => {
            let position = site.path.last().and_then(|frame| frame.position.as_ref());
            spots.iter().position(|spot| Some(spot) == position).map_or(RehearsedCall::Other, RehearsedCall::Request)
        }
        _ => sends.get(&lines(site)).map_or(RehearsedCall::Other, |&(need, phase)| RehearsedCall::Send(need, phase)),
    };
    let mut replay = BlockRehearsal {
        blocks,
        roles: traffic.sites.iter().map(|(id, site)| (id, role(site))).collect(),
        ranks: vec![RehearsedRank::default(); traffic.size as usize],
        tallies: vec![PeerTally::default(); blocks.len()],
        changes: FxHashMap::default(),
        missed: BTreeSet::new(),
        delivery: Delivery::new(plan, &context.options.network),
    };
    weigh_events(&traffic.steps, &mut |event, weight, runs| replay.event(event, weight, runs));
    Ok(replay.faults(demand, if context.options.network.packet_rate.is_some() { 0.5 } else { 0.9 }))
}

fn with_blocks(context: &Context, blocks: &[CircuitBlock]) -> front::Input {
    let mut files = BTreeMap::<Arc<Path>, (&SourceFile, Vec<usize>, Vec<Edit>)>::new();
    for block in blocks {
        let (_, offsets, edits) =
            files.entry(block.spot.file.path.clone()).or_insert((&block.spot.file, Vec::new(), Vec::new()));
        // The copies of a function in a header have one text.
        if !offsets.contains(&block.spot.bytes.start) {
            offsets.push(block.spot.bytes.start);
            edits.extend(block.spot.edits_in_line(&block.lines(1, 1, &BuildTest::default())));
        }
    }
    let mut input = context.input.clone();
    for (path, (file, offsets, mut edits)) in files {
        let offset = file.after_own_includes(&offsets);
        let include =
            format!("#define MPIWEAVE_REHEARSAL\n#include \"{HEADER_NAME}\"\n#line {}\n", file.position(offset).line);
        edits.insert(0, Edit::insert(file, offset, include));
        edits.sort_by_key(|edit| edit.bytes.start);
        let mut text = file.text.to_vec();
        edits.into_iter().rev().for_each(|edit| drop(text.splice(edit.bytes, edit.text)));
        input.overlay.insert(path.with_file_name(HEADER_NAME), HEADER.as_bytes().into());
        input.overlay.insert(path.to_path_buf(), text.into());
    }
    input
}

#[derive(Clone, Copy)]
enum RehearsedCall {
    Peer,
    /// Of that block.
    Request(usize),
    /// Of that phase.
    Send(Need, u32),
    Other,
}

/// What the runtime would hold, if the network had room for every peer.
#[derive(Clone, Default)]
struct RehearsedRank {
    wanted: Vec<WorldRank>,
    /// Sorted, each with whether it has been used.
    open: Vec<(WorldRank, bool)>,
    block: Option<usize>,
    /// The evaluation does not know all that was asked for.
    wants_unknown: bool,
    holds_unknown: bool,
}

#[derive(Clone, Copy, Default)]
struct PeerTally {
    opened: u64,
    used: u64,
    /// It has named a peer that the evaluation does not know.
    is_blind: bool,
}

struct BlockRehearsal<'a> {
    blocks: &'a [CircuitBlock],
    roles: FxHashMap<SiteId, RehearsedCall>,
    ranks: Vec<RehearsedRank>,
    tallies: Vec<PeerTally>,
    changes: FxHashMap<(u32, WorldRank), f64>,
    missed: BTreeSet<u32>,
    delivery: Delivery<'a>,
}

/// Visits the events of a run, in which the second turn of a loop stands for all the later ones. With each come the count
/// of the turns that may change circuits, and of those that send, as the plan has it.
pub fn weigh_events(steps: &[Step], visit: &mut dyn FnMut(&Event, f64, f64)) {
    weigh_turns(steps, 1.0, 1.0, true, visit);
}

fn weigh_turns(steps: &[Step], weight: f64, runs: f64, may_repeat: bool, visit: &mut dyn FnMut(&Event, f64, f64)) {
    for step in steps {
        let (times, body) = match step {
            Step::Event(event) => {
                visit(event, weight, runs);
                continue;
            }
            Step::Repeat { times, body } => (*times, body),
        };
        let turns = phase::nominal_turns(times) as f64;
        if turns > 1.0 && may_repeat {
            let later = if matches!(times, Times::Unknown(_)) { f64::INFINITY } else { turns - 1.0 };
            weigh_turns(body, weight, runs, false, visit);
            weigh_turns(body, weight * later, runs * (turns - 1.0), true, visit);
        } else if turns > 0.0 {
            weigh_turns(body, weight, runs * turns, may_repeat, visit);
        }
    }
}

impl BlockRehearsal<'_> {
    fn event(&mut self, event: &Event, weight: f64, runs: f64) {
        let role = self.roles[&event.site];
        for (lane, &source) in event.ranks.iter().enumerate() {
            let rank = &mut self.ranks[source.index()];
            match (role, &event.action) {
                (RehearsedCall::Request(block), _) => self.request(source, block, weight),
                (RehearsedCall::Peer, Action::Send(message)) => {
                    let (peer, volume) = (*message.peer.at(lane), message.bytes.at(lane).ok().map(f64::from_bits));
                    rank.wanted.extend(peer.ok().filter(|&peer| peer != source));
                    rank.wants_unknown |= peer.is_err();
                    self.delivery.name(source, peer, volume);
                }
                (_, Action::Send(message)) => {
                    let Some(peer) = message.peer.at(lane).ok().filter(|&peer| peer != source) else { continue };
                    if let RehearsedCall::Send(_, phase) = role {
                        self.delivery.send(phase, (source, peer), *message.bytes.at(lane), runs);
                    }
                    match (rank.open.binary_search_by_key(&peer, |circuit| circuit.0), role) {
                        (Ok(index), _) if !std::mem::replace(&mut rank.open[index].1, true) => {
                            rank.block.into_iter().for_each(|block| self.tallies[block].used += 1);
                        }
                        (Err(_), RehearsedCall::Send(Need::Required, phase)) if !rank.holds_unknown => {
                            _ = self.missed.insert(phase)
                        }
                        _ => {}
                    }
                }
                _ => return,
            }
        }
    }

    fn request(&mut self, source: WorldRank, block: usize, weight: f64) {
        let (rank, phase) = (&mut self.ranks[source.index()], self.blocks[block].number());
        self.delivery.request(source, phase);
        let mut wanted = std::mem::take(&mut rank.wanted);
        wanted.sort();
        wanted.dedup();
        rank.holds_unknown = std::mem::take(&mut rank.wants_unknown);
        self.tallies[block].is_blind |= rank.holds_unknown;
        let is_same_phase = rank.block.is_some_and(|last| self.blocks[last].number() == phase);
        let is_held = wanted.iter().all(|peer| rank.open.binary_search_by_key(peer, |circuit| circuit.0).is_ok());
        if is_held && is_same_phase {
            return;
        }
        if is_same_phase {
            *self.changes.entry((phase, source)).or_default() += weight;
        }
        self.tallies[block].opened += wanted.len() as u64;
        (rank.open, rank.block) = (wanted.into_iter().map(|peer| (peer, false)).collect(), Some(block));
    }

    fn faults(&self, demand: &CircuitDemand, least_use: f64) -> BTreeMap<u32, Fault> {
        let mut faults: BTreeMap<u32, Fault> = self.missed.iter().map(|&phase| (phase, Fault::Misses)).collect();
        let restless: BTreeSet<u32> =
            self.changes.iter().filter(|entry| *entry.1 > MOST_CHANGES).map(|entry| entry.0.0).collect();
        for (block, tally) in self.blocks.iter().zip(&self.tallies) {
            let is_wasteful = !block.is_exact && (tally.used as f64) < least_use * tally.opened as f64;
            // A block that serves several phases changes the circuits between them, as it should.
            let is_restless = restless.contains(&block.number()) && (block.is_restless || block.phases.len() == 1);
            // Only a trace knows peers that the evaluation does not.
            let is_traced = tally.is_blind && block.is_restless && !demand.uncertain_phases.contains(&block.number());
            if is_wasteful || is_restless || is_traced {
                faults.extend(
                    block
                        .phases
                        .iter()
                        .map(|&phase| (phase, if is_wasteful { Fault::Wasteful } else { Fault::Restless })),
                );
            }
        }
        // A table knows only the peers that the plan knows. A block yields to it only for all of its phases at once.
        for phase in self.delivery.straying().into_iter().filter(|it| !demand.uncertain_phases.contains(it)) {
            let sharing = self.blocks.iter().filter(|block| block.phases.contains(&phase));
            for &phase in sharing.flat_map(|block| &block.phases).chain([&phase]) {
                faults.entry(phase).or_insert(Fault::Strays);
            }
        }
        faults
    }
}
