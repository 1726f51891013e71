//! Sends, receives and probes.

mod channels;
mod hint;
mod mail;
mod matched;
mod order;
mod races;
mod refill;
mod request;
mod serve;
mod spin;
mod status;
mod turns;
mod wait;
mod wildcard;

use std::rc::Rc;

pub use channels::{Channel, Channels, MessageEnd};
pub use mail::{Mailboxes, Pending, Receipt, SavedMail, Wildcard};
pub use order::Orders;
pub use request::{BLOCKING, PERSISTENT, Requests, request_of};
pub use serve::Service;
pub use status::MessageStatus;
pub use wait::ListedRequest;

use super::Mpi;
use super::communicator::{ABSENT, ANYBODY, KnownFamily, NOBODY, world_ranks};
use super::data::Buffer;
use super::signature::Signature;
use crate::diagnostic::Diagnostic;
use crate::evaluate::execution::{Gap, Invocation, Stage};
use crate::evaluate::schedule::Waiting;
use crate::evaluate::values::{DoubtId, Scalar, Shortcut, Subgroup, Value};
use crate::mpi::{Completion, Kind, Role};
use crate::traffic::{Action, Message, PerRank, Ranks, RequestId, WorldRank};
use mail::{Letter, Parcel, Post};

/// The arguments of a send or a receive.
#[derive(Clone)]
pub struct Transfer {
    /// `None` for a probe.
    pub buffer: Option<Buffer>,
    pub peer: Value,
    pub tag: Value,
    pub communicator: Value,
}

impl Transfer {
    pub fn sent(it: &Invocation, signature: &Signature) -> Transfer {
        let [peer, tag, communicator] =
            [Role::Destination, Role::SendTag, Role::Communicator].map(|role| signature.get(it, role));
        Transfer { buffer: Some(Buffer::sent(it, signature)), peer, tag, communicator }
    }

    pub fn received(it: &Invocation, signature: &Signature) -> Transfer {
        let [peer, tag, communicator] =
            [Role::Source, Role::ReceiveTag, Role::Communicator].map(|role| signature.get(it, role));
        let buffer = signature.position(Role::ReceiveBuffer).map(|_| Buffer::received(it, signature));
        Transfer { buffer, peer, tag, communicator }
    }

    fn of(&self, part: &Subgroup) -> Transfer {
        let [peer, tag, communicator] = [&self.peer, &self.tag, &self.communicator].map(|value| value.of(part));
        Transfer { buffer: self.buffer.as_ref().map(|buffer| buffer.of(part)), peer, tag, communicator }
    }
}

impl Mpi<'_, '_> {
    /// The ranks whose peer exists. A peer that does not is reported.
    pub fn with_peer(&mut self, it: &Invocation, numbers: &Value, peers: &Value, side: MessageEnd) -> Option<Subgroup> {
        let is_absent = |peer: Scalar| peer == ABSENT || peer == ANYBODY && side == MessageEnd::Sender;
        if let Some(lane) =
            peers.stored().iter().position(|&peer| is_absent(peer)).filter(|_| self.run.uncertainty().is_none())
        {
            let (verb, number) =
                (if side == MessageEnd::Sender { "sends to" } else { "receives from" }, numbers.at(lane).bits as i64);
            let message =
                format!("rank {} {verb} rank {number}, which its communicator does not have", it.ranks()[lane]);
            let warning = Diagnostic::warning(message).at(self.run.program.sources.position(it.call.span));
            self.run.log.report_misuse(warning.with_note("MPI ends such a run; the numbers leave that message out"));
        }
        let exists = |peer: Scalar| peer != NOBODY && !is_absent(peer);
        if peers.stored().iter().all(|&peer| exists(peer)) {
            return Some(Subgroup::whole(it.ranks()));
        }
        if let Some(failing) = Subgroup::filter(it.ranks(), |lane| is_absent(peers.at(lane))) {
            let why = self.run.doubt_in(it, "fails, and returns a code if errors are not fatal");
            self.run.set_unknown_result(&it.of(&failing), why);
        }
        Subgroup::filter(it.ranks(), |lane| exists(peers.at(lane)))
    }

    fn record_transfer(
        &mut self,
        it: &Invocation,
        transfer: &Transfer,
        family: &KnownFamily,
        peers: &Value,
        side: MessageEnd,
        request: Option<u32>,
    ) -> Value {
        let Some(buffer) = &transfer.buffer else { return Value::int(0) };
        let (bytes, any_tag) = (self.buffers().size_of(buffer), self.run.constants().any_tag);
        let tag = |tag: &Scalar| tag.number().ok().filter(|&tag| tag != any_tag).map(|tag| tag as i32);
        let wildcard = peers.stored().contains(&ANYBODY).then(|| self.run.doubt_in(it, "receives from any rank"));
        let peers = wildcard
            .map_or(peers.clone(), |why| peers.map(|peer| if peer == ANYBODY { Scalar::unknown(why) } else { peer }));
        if let Some(legend) = &mut self.run.log.legend {
            let is_lost = |why: DoubtId| self.run.space.doubts.shortcuts(why).contains(&Shortcut::Cohorts);
            legend.has_lost_tags |= transfer.tag.stored().iter().any(|tag| tag.doubt().is_some_and(is_lost));
        } else if side == MessageEnd::Sender && peers.doubt().is_some() {
            self.run.note_lost(it.ranks().iter().enumerate().filter(|it| !peers.at(it.0).is_plain()).map(|it| *it.1));
        }
        let message = Message {
            communicator: family.as_ref().map_or(PerRank::Same(None), |family| family.ids(it.ranks(), |id| id)),
            peer: self
                .run
                .known(&peers, (side == MessageEnd::Sender).then_some(Gap::Peers), |peer| WorldRank(peer as u32)),
            tag: transfer.tag.stored().iter().map(tag).collect(),
            bytes: self.run.known(&bytes, (side == MessageEnd::Sender).then_some(Gap::Bytes), |bytes| bytes as u64),
            request: request.map(RequestId),
        };
        let site = self.run.site(it);
        let action = if side == MessageEnd::Sender { Action::Send(message) } else { Action::Receive(message) };
        self.run.record(it.ranks(), site, action);
        bytes
    }

    /// Taints the channels of the ranks whose transfer is not certain, and gives the other ranks.
    fn certain_part(
        &mut self,
        it: &Invocation,
        transfer: &Transfer,
        family: &KnownFamily,
        peers: &Value,
        side: MessageEnd,
    ) -> Option<Subgroup> {
        let common = self.run.uncertainty().or(family.as_ref().err().copied()).or(self.run.cohort_doubt());
        let any_tag = self.run.constants().any_tag;
        if common.is_none() && peers.doubt().is_none() && transfer.tag.doubt().is_none() {
            return Some(Subgroup::whole(it.ranks()));
        }
        let mut certain = None;
        for (doubt, part) in
            Subgroup::by_lane(it.ranks(), |lane| common.or(peers.at(lane).doubt()).or(transfer.tag.at(lane).doubt()))
        {
            let Some(why) = doubt else {
                certain = Some(part);
                continue;
            };
            let tag = match transfer.tag.of(&part) {
                Value::Same(tag) => tag.number().ok().filter(|&tag| tag != any_tag).map(|tag| tag as i32),
                Value::Each(_) => None,
            };
            let why = self.run.space.doubts.number(why);
            match &transfer.buffer {
                Some(buffer) if side == MessageEnd::Receiver => {
                    self.spoil_received(&part.ranks, &buffer.of(&part), why)
                }
                Some(buffer) => {
                    // Pointers in a message that is not followed may come back in another.
                    let held = self.buffers().unread(&buffer.address.of(&part), why);
                    self.run.space.note_traveller(Scalar::unknown(held));
                }
                None => continue,
            }
            self.taint(side, &part.ranks, Channel { family: family.as_ref().ok().map(|family| family.id), tag }, why);
        }
        certain
    }

    /// A message that is not followed arrives in the buffer.
    pub fn spoil_received(&mut self, ranks: &Ranks, buffer: &Buffer, why: DoubtId) {
        let why = self.run.space.doubts.mix(why, self.run.space.travellers().unwrap_or(why));
        let why = self.run.space.doubts.private(why);
        self.buffers().spoil_buffer(ranks, buffer, why);
    }

    /// A peer that is one of a few gives a send to each, which may or may not happen.
    pub fn send(&mut self, it: &Invocation, transfer: &Transfer, request: Option<u32>) {
        let choices: Vec<_> = transfer.peer.stored().iter().map(|&peer| self.run.space.doubts.choices(peer)).collect();
        let Some(most) = choices.iter().flatten().map(|it| it.len()).max() else {
            return self.send_to_one(it, transfer, request);
        };
        let choices = |lane: usize| choices.get(lane).unwrap_or(&choices[0]).as_deref();
        if let Some(part) = Subgroup::filter(it.ranks(), |lane| choices(lane).is_none()) {
            self.send_to_one(&it.of(&part), &transfer.of(&part), request);
        }
        let mut why = None;
        for (_, peer) in transfer.peer.stored().iter().enumerate().filter(|it| choices(it.0).is_some()) {
            peer.doubt().into_iter().for_each(|doubt| self.run.space.doubts.mix_into(&mut why, doubt));
        }
        let why = why.map(|why| self.run.space.doubts.bare(why));
        why.into_iter().for_each(|why| self.run.log.note_gap(Gap::Choices, why));
        for index in 0..most {
            let choice = |lane: usize| choices(lane)?.get(index).copied();
            let Some(part) = Subgroup::filter(it.ranks(), |lane| choice(lane).is_some()) else { continue };
            let peer =
                Value::from_fn(part.ranks.len(), |lane| Scalar::int(choice(part.lane(lane)).unwrap_or_default()));
            self.perhaps(why, |mpi| mpi.send_to_one(&it.of(&part), &Transfer { peer, ..transfer.of(&part) }, request));
        }
    }

    fn send_to_one(&mut self, it: &Invocation, transfer: &Transfer, request: Option<u32>) {
        for (family, part) in self.registry.families(self.run, it.ranks(), &transfer.communicator) {
            let (it, transfer) = (it.of(&part), transfer.of(&part));
            let peers = world_ranks(self.run, it.ranks(), &family, &transfer.peer);
            let Some(part) = self.with_peer(&it, &transfer.peer, &peers, MessageEnd::Sender) else { continue };
            let (it, transfer, peers) = (it.of(&part), transfer.of(&part), peers.of(&part));
            let may_be_cancelled =
                self.run.lessons.cancels_sends() && request.is_some_and(|request| request != BLOCKING);
            let why = may_be_cancelled.then(|| self.run.doubt_in(&it, "starts a send, and the program cancels sends"));
            let (bytes, certain) = self.perhaps(why, |mpi| {
                let bytes = mpi.record_transfer(&it, &transfer, &family, &peers, MessageEnd::Sender, request);
                (bytes, mpi.certain_part(&it, &transfer, &family, &peers, MessageEnd::Sender))
            });
            let (Some(part), Ok(family), Some(buffer)) = (certain, family, &transfer.buffer) else { continue };
            let (it, peers) = (it.of(&part), peers.of(&part));
            let parcel = Rc::new(Parcel {
                family: family.id,
                tag: transfer.tag.of(&part),
                bytes: self.run.space.unshare(&bytes.of(&part)),
                source: family.rank.read(it.ranks()),
                payload: self.payload(&it, &buffer.of(&part)),
            });
            self.note_carried(&it, buffer.of(&part), &parcel, request);
            let mut woken = Vec::new();
            for (lane, &sender) in it.ranks().iter().enumerate() {
                let receiver = WorldRank(peers.at(lane).bits as u32);
                let letter = Letter { parcel: parcel.clone(), lane: lane as u32, sender };
                if self.mailboxes.post_letter(receiver, letter, self.channels, self.run.lessons)
                    && self.scheduler.parked().waiting(receiver).is_some_and(|waiting| waiting != Waiting::Collective)
                {
                    woken.push(receiver);
                }
            }
            self.run.space.meter.spend_on_lanes(8 * it.ranks().len());
            self.scheduler.wake(self.run, woken);
        }
    }

    pub fn receive(&mut self, it: &Invocation, transfer: &Transfer, request: u32) {
        let any_tag = self.run.constants().any_tag;
        for (family, part) in self.registry.families(self.run, it.ranks(), &transfer.communicator) {
            let (it, transfer) = (it.of(&part), transfer.of(&part));
            let peers = world_ranks(self.run, it.ranks(), &family, &transfer.peer);
            let present = self.with_peer(&it, &transfer.peer, &peers, MessageEnd::Receiver);
            if let Some(part) = &present {
                let (it, transfer, peers) = (it.of(part), transfer.of(part), peers.of(part));
                let request = (request != BLOCKING).then_some(request);
                self.record_transfer(&it, &transfer, &family, &peers, MessageEnd::Receiver, request);
                self.certain_part(&it, &transfer, &family, &peers, MessageEnd::Receiver);
            }
            let (Ok(family), None) = (family, self.run.uncertainty()) else { continue };
            let (instruction, span) = (it.call.instruction, it.call.span);
            let is_paired = matches!(self.signature_of(&it).call.kind, Kind::Sendrecv { .. });
            let (ranks, buffer) = (it.ranks().clone(), transfer.buffer);
            let post = Rc::new(Post { ranks, family: family.id, buffer, instruction, span, is_paired });
            for (lane, rank) in it.ranks().iter().enumerate() {
                let (peer, tag) = (peers.at(lane), transfer.tag.at(lane));
                let outcome = match peer.doubt().or(tag.doubt()) {
                    _ if peer == NOBODY || peer == ABSENT => Receipt::Empty,
                    Some(why) => Receipt::Unknown(self.run.space.doubts.private(why)),
                    None => Receipt::Open,
                };
                let receive = Pending {
                    post: post.clone(),
                    lane: lane as u32,
                    request,
                    sender: (peer != ANYBODY).then_some(WorldRank(peer.bits as u32)),
                    tag: (tag.bits as i64 != any_tag).then_some(tag.bits as i32),
                    outcome,
                    is_followed: true,
                    is_doubted: false,
                };
                self.mailboxes.post_receive(*rank, receive);
            }
            self.run.space.meter.spend_on_lanes(8 * it.ranks().len());
        }
    }

    /// A send, a receive, or both.
    pub fn transfer(&mut self, it: &Invocation, signature: &Signature, completion: Completion) {
        let (sends, receives) =
            (signature.position(Role::Destination).is_some(), signature.position(Role::Source).is_some());
        if !matches!(it.group.stage, Stage::Resumed(_)) {
            let request = (completion == Completion::Immediate).then(|| self.new_request(it, signature, receives));
            let is_paired = sends && receives && request.is_none();
            if sends {
                self.send(it, &Transfer::sent(it, signature), request.or(is_paired.then_some(BLOCKING)));
            }
            if receives {
                self.receive(it, &Transfer::received(it, signature), request.unwrap_or(BLOCKING));
            }
            if is_paired {
                let site = self.run.site(it);
                self.run.record(it.ranks(), site, Action::Wait(vec![RequestId(BLOCKING)]));
            }
        }
        if receives && completion == Completion::Blocking {
            self.await_blocking(it, signature);
        }
    }

    pub fn probe(&mut self, it: &Invocation, signature: &Signature) {
        if !matches!(it.group.stage, Stage::Resumed(_)) {
            self.receive(it, &Transfer::received(it, signature), BLOCKING);
        }
        self.await_blocking(it, signature);
    }

    /// A probe that does not wait, or that takes the message for a later receive.
    pub fn poll(&mut self, it: &Invocation, signature: &Signature, takes: bool) {
        let why = self.run.doubt_in(it, "depends on when messages arrive");
        let transfer = Transfer::received(it, signature);
        for (family, part) in
            self.registry.families(self.run, it.ranks(), &transfer.communicator).into_iter().filter(|_| takes)
        {
            let channel = Channel { family: family.ok().map(|family| family.id), tag: None };
            self.taint(MessageEnd::Receiver, &part.ranks, channel, why);
        }
        self.spoil_outputs(it, signature, why);
    }

    /// Records a peer that an inserted block names, as a send that is never made. Its bytes are the bits of the
    /// block's `double`.
    pub fn rehearse_peer(&mut self, it: &Invocation) {
        let null = Scalar::int(crate::mpi::handles().comm_null);
        for (handle, part) in Subgroup::by_value(it.ranks(), &it.argument(0)).into_iter().filter(|part| part.0 != null)
        {
            let (it, family) = (it.of(&part), self.registry.family_of(self.run, handle));
            let peers = world_ranks(self.run, it.ranks(), &family, &it.argument(1));
            let is_rank = |lane: usize| {
                [&peers, &it.argument(1)].iter().all(|it| it.at(lane).number().ok().is_none_or(|it| it >= 0))
            };
            let Some(part) = Subgroup::filter(it.ranks(), is_rank) else { continue };
            let peer = self.run.known(&peers.of(&part), Some(Gap::Peers), |peer| WorldRank(peer as u32));
            let message = Message {
                communicator: PerRank::Same(None),
                peer,
                tag: PerRank::Same(None),
                bytes: self.run.known(&it.argument(2).of(&part), None, |bits| bits as u64),
                request: None,
            };
            let site = self.run.site(&it);
            self.run.record(&part.ranks, site, Action::Send(message));
        }
    }
}
