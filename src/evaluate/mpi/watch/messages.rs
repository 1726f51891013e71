//! Sends, receives and probes.

use super::buffers::{Area, Block};
use super::call::Call;
use super::requests::Request;
use super::{Checked, Watch, lanes_where, number, per_rank};
use crate::evaluate::mpi::communicator::{ANYBODY, world_ranks};
use crate::evaluate::mpi::point::BLOCKING;
use crate::evaluate::values::{Scalar, Value};
use crate::history::{Deed, EntryId, Envelope, Patience, Rule};
use crate::mpi::{Completion, Kind, Role, SendMode};
use crate::traffic::{PerRank, WorldRank};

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
            Some(block) if peers.doubt().is_none() => self.check_block(&call, block)?,
            _ => Vec::new(),
        };
        Ok(Some(Side { call, receives, block, areas }))
    }

    fn post(&mut self, side: &Side, patience: Patience, takes: bool) -> Checked<Option<EntryId>> {
        let (call, ranks) = (&side.call, side.call.ranks());
        let family = self.require_family(call)?;
        let roles = if side.receives { [Role::Source, Role::ReceiveTag] } else { [Role::Destination, Role::SendTag] };
        let [Some(peer), Some(tag)] = roles.map(|role| call.signature.position(role)) else { return Ok(None) };
        let (numbers, tags) = (self.require_known(call, peer)?, self.require_known(call, tag)?);
        if self.own.state.processes.are_lost(ranks) {
            return Ok(None);
        }
        let (peers, any_tag) =
            (world_ranks(self.run, ranks, &Ok(family.clone()), &numbers), self.run.constants().any_tag);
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
