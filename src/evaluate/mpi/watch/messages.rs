//! Sends, receives and probes.

use rustc_hash::FxHashMap;

use super::buffers::{Area, Block};
use super::call::Call;
use super::requests::Request;
use super::{Checked, Watch, lanes_where, number, per_rank};
use crate::evaluate::mpi::communicator::{ANYBODY, world_ranks};
use crate::evaluate::mpi::point::BLOCKING;
use crate::evaluate::values::{Scalar, Subgroup, Value};
use crate::history::{Deed, EntryId, Envelope, Patience, Rule};
use crate::mpi::{Completion, Kind, Role, SendMode};
use crate::traffic::{PerRank, WorldRank};

/// By rank, the number of messages that matched probes hold, and the probe's entry if there has been only one.
pub type Probed = FxHashMap<WorldRank, (u32, Option<EntryId>)>;

/// One direction of a call, by the ranks that have a peer in it.
struct Side {
    call: Call,
    receives: bool,
    block: Option<Block>,
    areas: Vec<Area>,
}

impl Watch<'_, '_> {
    /// `None` if the call lacks that direction, or if it leads to `MPI_PROC_NULL` on all ranks.
    fn side(&mut self, whole: &Call, receives: bool) -> Checked<Option<Side>> {
        let Some(position) = whole.signature.position(if receives { Role::Source } else { Role::Destination }) else {
            return Ok(None);
        };
        let (peers, null) = (whole.it.argument(position), Scalar::int(self.run.constants().proc_null));
        let Some(part) = lanes_where(whole.ranks(), &[&peers], |lane| peers.at(lane) != null) else { return Ok(None) };
        let call = whole.of(&part);
        let block = Block::of(&call, receives);
        // With an unknown peer, the buffer may not be used at all.
        let areas = match &block {
            Some(block) if self.extremes(&peers).map_or(peers.doubt(), |ends| ends[0].doubt()).is_none() => {
                self.check_block(&call, block)?
            }
            _ => Vec::new(),
        };
        Ok(Some(Side { call, receives, block, areas }))
    }

    fn post(&mut self, side: &Side, patience: Patience, takes: bool) -> Checked<Option<EntryId>> {
        let (call, ranks) = (&side.call, side.call.ranks());
        let family = self.require_family(call)?;
        let roles = if side.receives { [Role::Source, Role::ReceiveTag] } else { [Role::Destination, Role::SendTag] };
        let [Some(peer), Some(tag)] = roles.map(|role| call.signature.position(role)) else { return Ok(None) };
        let numbers = call.it.argument(peer);
        if self.extremes(&numbers).is_none() {
            self.require_known(call, peer)?;
        }
        let tags = self.require_known(call, tag)?;
        if self.own.state.processes.are_lost(ranks) {
            return Ok(None);
        }
        let (peers, any_tag) =
            (world_ranks(self.run, ranks, &Ok(family.clone()), &numbers), self.run.constants().any_tag);
        let peers = self.first_peers(ranks, peers);
        if let Some(why) = peers.doubt() {
            return Err(self.lose(ranks, call.id, &format!("`{}` is unknown", call.parameter(peer)), Some(why)));
        }
        if peers.stored().iter().any(|&peer| (peer.bits as i64) < 0 && peer != ANYBODY) {
            return Err(self.lose(ranks, call.id, "this rank is no member of the communicator", None));
        }
        let envelope = Envelope {
            context: family.id.0,
            peer: per_rank(ranks, &[&peers], |lane| u32::try_from(peers.at(lane).bits).ok().map(WorldRank)),
            tag: per_rank(ranks, &[&tags], |lane| number(&tags, lane).filter(|&it| it != any_tag).map(|it| it as i32)),
            load: match &side.block {
                // Whether a message fits is then the program's own question.
                Some(_) if side.receives && self.expects_truncation(call) => PerRank::Same(None),
                Some(block) => self.loads(ranks, &block.count, block.datatype),
                None => PerRank::Same(None),
            },
            patience,
        };
        let deed = match call.kind() {
            _ if side.receives && takes => Deed::Receive(envelope),
            _ if side.receives => Deed::Probe(envelope),
            Kind::Send(mode, _) => Deed::Send(envelope, mode),
            _ => Deed::Send(envelope, SendMode::Standard),
        };
        let entry = self.own.history.push(ranks, call.id, deed);
        if side.receives && patience != Patience::Returns && peers.stored().contains(&ANYBODY) {
            self.own.state.wildcards.extend(ranks.iter().map(|&rank| ((rank, BLOCKING), entry)));
        }
        if matches!(call.kind(), Kind::Probe { matched: true, .. }) {
            for &rank in ranks.iter() {
                let held = self.own.state.probed.entry(rank).or_default();
                *held = (held.0 + 1, (held.0 == 0).then_some(entry));
            }
        }
        if !side.receives {
            self.note_late_senders(entry);
        }
        Ok(Some(entry))
    }

    /// The error of a nonblocking receive comes from its wait, whose result is not in sight here.
    fn expects_truncation(&self, call: &Call) -> bool {
        self.mpi.errors.are_expected(call.signature.call.makes_request() || call.it.call.result.is_some())
    }

    /// Checks what a persistent request will send or receive.
    pub(super) fn check_transfer(&mut self, call: &Call) -> Checked {
        [false, true].into_iter().try_for_each(|receives| self.side(call, receives).map(drop))
    }

    /// A send, a receive, or both.
    pub(super) fn transfer(&mut self, call: &Call) -> Checked<Request> {
        let (sent, received) = (self.side(call, false)?, self.side(call, true)?);
        let mut areas: Vec<Area> = sent.iter().chain(&received).flat_map(|side| side.areas.iter().cloned()).collect();
        if matches!(call.kind(), Kind::Sendrecv { replace: false, .. }) {
            self.check_apart(call, &areas)?;
        }
        if let (Kind::Send(SendMode::Buffered, _), Some(side)) = (call.kind(), &sent) {
            self.check_attached_buffer(side)?;
        }
        self.claim_areas(call.id, &areas);
        let blocks = !call.signature.call.makes_request();
        let patience = |is_last: bool| if blocks && is_last { Patience::Blocks } else { Patience::Returns };
        let mut entries = Vec::new();
        if let Some(side) = &sent {
            entries.extend(self.post(side, patience(received.is_none()), true).unwrap_or(None));
        }
        if let Some(side) = &received {
            let entry = self.post(side, patience(true), true).unwrap_or(None);
            if let (true, Some(&send), Some(sent)) = (blocks, entries.first(), &sent) {
                self.record(sent.call.ranks(), call.id, Deed::Await(send, Patience::Blocks));
            }
            entries.extend(entry);
        }
        if blocks {
            self.deliver_areas(call.id, &std::mem::take(&mut areas));
        }
        Ok(Request::new(call, entries, self.own.state.holds.add(call.id, call.ranks(), areas)))
    }

    /// Only a message that cannot fit alone is a fault, since earlier ones may have left.
    fn check_attached_buffer(&mut self, Side { call, block, .. }: &Side) -> Checked {
        let Some(block) = block else { return Ok(()) };
        let bytes = self.run.space.product(&block.count, &self.mpi.datatypes.sizes(&Value::from(block.datatype)));
        let attached = self.own.state.processes.attached(call.ranks());
        self.require_by(Rule::BufferOverrun, call, &[block.counted], &[&bytes, &attached], |lane| {
            let (bytes, room) = (number(&bytes, lane)?, number(&attached, lane).filter(|&room| room >= 0)?);
            match room {
                _ if bytes == 0 || bytes < room => None,
                0 => Some(format!("sends {bytes} bytes in buffered mode, and has attached no buffer")),
                _ => Some(format!("sends {bytes} bytes and their envelope through an attached buffer of {room}")),
            }
        })
    }

    /// The receive of a message that a matched probe has taken.
    pub(super) fn collect(&mut self, whole: &Call) -> Checked<Request> {
        let block = Block::at(whole, [0, 1, 2], true, true);
        let messages = self.pointed_handles(whole, 3);
        // The message of `MPI_PROC_NULL` has no handle of its own here.
        if let Some(why) = messages.doubt() {
            whole
                .ranks()
                .iter()
                .for_each(|rank| self.own.state.probed.get_mut(rank).into_iter().for_each(|it| it.1 = None));
            self.omit_argument(whole, "message", why);
            return Ok(Request::new(whole, Vec::new(), None));
        }
        let mut areas = self.check_block(whole, &block)?;
        let take = |rank: &WorldRank| {
            let held = self.own.state.probed.get_mut(rank)?;
            held.0 = held.0.saturating_sub(1);
            held.1.take()
        };
        let probes: Vec<Option<EntryId>> = whole.ranks().iter().map(take).collect();
        for (probe, part) in Subgroup::by_lane(whole.ranks(), |lane| probes[lane]) {
            match probe {
                _ if self.expects_truncation(whole) => {}
                Some(probe) => {
                    let load = self.loads(&part.ranks, &block.count.of(&part), block.datatype);
                    self.record(&part.ranks, whole.id, Deed::Collect(probe, load));
                }
                None => self.omit(&part.ranks, whole.id, "this is not compared with its message, one of several", None),
            }
        }
        self.claim_areas(whole.id, &areas);
        if !whole.signature.call.makes_request() {
            self.deliver_areas(whole.id, &std::mem::take(&mut areas));
        }
        Ok(Request::new(whole, Vec::new(), self.own.state.holds.add(whole.id, whole.ranks(), areas)))
    }

    /// A probe that does not wait is entered once it succeeds.
    pub(super) fn probe(&mut self, call: &Call, takes: bool, completion: Completion) -> Checked {
        match completion {
            Completion::Blocking => self.note_probe(call, Patience::Blocks, takes),
            _ if takes => Err(self.leave_unfollowed(call)),
            _ => Ok(()),
        }
    }

    pub(super) fn note_probe(&mut self, call: &Call, patience: Patience, takes: bool) -> Checked {
        self.side(call, true)?.map_or(Ok(()), |side| self.post(&side, patience, takes).map(drop))
    }
}
