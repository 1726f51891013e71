//! Gives OTF2's records their meaning: peers as world ranks, and what each tool means by a collective's sizes.
//!
//! EZTrace leaves much unrecorded: the peers of `MPI_Sendrecv`, the senders of most immediate receives, and the ends
//! of most requests. Peers stay unknown. A request's end is inferred, since no total depends on it.

use rustc_hash::FxHashMap;

use super::definitions::{Definitions, Otf2Group};
use super::events::{Otf2Envelope, Otf2Record, Thread};
use super::sizes::{self, CommunicatorPlace};
use crate::diagnostic::Diagnostic;
use crate::mpi::{self, CollectiveOp, Completion, Form, Quantity, RemoteAccess};
use crate::trace::coverage::BlindSpot;
use crate::trace::timeline::{RecordedCall, RecordedEvent, RecordedKind, Timeline, TimelineBuilder};
use crate::trace::{RecordedCommunicator, Trace};
use crate::traffic::{CollectiveKind, WorldRank};

const THIS_RANK: u64 = u32::MAX as u64 - 1;

/// By OTF2's number. Those after them make and free handles, and move no data.
const COLLECTIVES: [(CollectiveOp, Form); 17] = {
    use CollectiveOp::*;
    use Form::*;
    [
        (Barrier, Plain),
        (Broadcast, Plain),
        (Gather, Plain),
        (Gather, V),
        (Scatter, Plain),
        (Scatter, V),
        (Allgather, Plain),
        (Allgather, V),
        (Alltoall, Plain),
        (Alltoall, V),
        (Alltoall, W),
        (Allreduce, Plain),
        (Reduce, Plain),
        (ReduceScatter, V),
        (Scan, Plain),
        (Exscan, Plain),
        (ReduceScatter, Plain),
    ]
};

pub struct Translator<'a> {
    definitions: &'a Definitions,
    communicators: Vec<RecordedCommunicator>,
    /// By the archive's number and the rank that uses it: ours, and whether peers are already world ranks.
    of_rank: FxHashMap<u64, Option<(u32, bool)>>,
    /// By the archive's number and which side, or for `MPI_COMM_SELF` which rank.
    sides: FxHashMap<(u64, u32), u32>,
    /// Of the rank, by our number for the communicator.
    seats: FxHashMap<usize, Option<CommunicatorPlace>>,
    gaps: Vec<u32>,
    rank: WorldRank,
    builder: TimelineBuilder,
    unrecorded_sends: u64,
    unrecorded_senders: u64,
}

impl<'a> Translator<'a> {
    pub fn new(definitions: &'a Definitions) -> Translator<'a> {
        let (communicators, of_rank, sides, seats, gaps, builder) = Default::default();
        let (unrecorded_sends, unrecorded_senders) = (0, 0);
        Translator {
            definitions,
            communicators,
            of_rank,
            sides,
            seats,
            gaps,
            rank: WorldRank(0),
            builder,
            unrecorded_sends,
            unrecorded_senders,
        }
    }

    pub fn timeline(&mut self, rank: u32, threads: Vec<Thread>) -> Timeline {
        self.rank = WorldRank(rank);
        self.of_rank.clear();
        self.seats.clear();
        self.gaps.extend(threads.iter().any(|thread| thread.was_switched_off).then_some(rank));
        let times = threads.iter().filter_map(|thread| thread.times);
        let (began, ended) = times.reduce(|one, other| (one.0.min(other.0), one.1.max(other.1))).unwrap_or_default();
        let mut records: Vec<_> = threads.into_iter().flat_map(|thread| thread.records).collect();
        records.sort_by_key(|(call, ..)| (call.end, call.thread));
        for (index, &(call, kind, record)) in records.iter().enumerate() {
            self.translate(call, kind, record);
            let is_last = records.get(index + 1).is_none_or(|next| next.0 != call);
            if self.definitions.is_eztrace && is_last && kind == Some(mpi::Kind::Wait(Quantity::All)) {
                self.builder.pending().into_iter().for_each(|handle| _ = self.builder.complete(handle, call));
            }
        }
        // Each of EZTrace's processes counts from its own start.
        let clock = if self.definitions.is_eztrace { rank } else { 0 };
        let timeline = std::mem::take(&mut self.builder).finish(clock, began, ended);
        let unknown =
            |kind| timeline.events.iter().filter(|event| event.kind == kind && event.peer().is_none()).count();
        self.unrecorded_sends += unknown(RecordedKind::Send) as u64;
        self.unrecorded_senders += unknown(RecordedKind::Receive) as u64;
        timeline
    }

    /// The trace without its timelines and sites.
    pub fn finish(self) -> Trace {
        let mut trace = Trace { communicators: self.communicators, ..Trace::default() };
        trace.set_gaps(self.gaps);
        let remedy = "`mpiweave trace` records them";
        if self.unrecorded_sends > 0 {
            let message = format!("the trace does not say where {} sends went", self.unrecorded_sends);
            trace.warnings.push(Diagnostic::warning(message).with_note(remedy));
        }
        if self.unrecorded_senders > 0 {
            let message = format!("the trace has no sender for {} receives", self.unrecorded_senders);
            let effect = format!("totals do not depend on senders, but waits for them cannot be found; {remedy}");
            trace.warnings.push(Diagnostic::note(message).with_note(effect));
        }
        if self.definitions.is_eztrace {
            trace.coverage.blind_spot = Some(BlindSpot::OfEzTrace);
            let message = "EZTrace does not see accumulates, neighbourhood collectives, MPI_Exscan, MPI_Alltoallw, \
                           MPI_Reduce_scatter_block or the calls of MPI 4";
            trace.warnings.push(Diagnostic::note(message).with_note(remedy));
        }
        trace.assumptions.push(if self.definitions.is_eztrace {
            "Where EZTrace recorded no completion, MPI_Waitall ended every request and MPI_Wait the oldest.".into()
        } else {
            "The sizes of collectives are counted as Score-P counts them.".into()
        });
        trace
    }

    fn communicator(&mut self, id: u64) -> Option<(u32, bool)> {
        if !self.of_rank.contains_key(&id) {
            let found = self.side_of(id);
            self.of_rank.insert(id, found);
        }
        self.of_rank[&id]
    }

    fn side_of(&mut self, id: u64) -> Option<(u32, bool)> {
        let (definitions, own) = (self.definitions, [self.rank]);
        let members = |group: u64| match definitions.groups.get(&group)? {
            Otf2Group::Ranks { members, global } => Some((members.as_slice(), *global, false)),
            Otf2Group::Own => Some((own.as_slice(), false, true)),
        };
        let &(one, other) = definitions.communicators.get(&id)?;
        let (first, second) = (members(one)?, other.map(members).map_or(Some(None), |found| found.map(Some))?);
        let (side, local, remote) = match second {
            Some(second) if !first.0.contains(&self.rank) => (1, second, Some(first)),
            _ => (if first.2 { 2 + self.rank.0 } else { 0 }, first, second),
        };
        let mirror = self.sides.get(&(id, side ^ 1)).copied().filter(|_| remote.is_some());
        let number = *self.sides.entry((id, side)).or_insert_with(|| {
            let (number, remote) = (self.communicators.len() as u32, remote.map(|remote| remote.0.to_vec()));
            self.communicators.push(RecordedCommunicator {
                members: local.0.to_vec(),
                remote,
                context: mirror.unwrap_or(number),
            });
            number
        });
        Some((number, remote.unwrap_or(local).1))
    }

    /// The event with its communicator, and the world rank of `peer` in that.
    fn locate(&mut self, event: RecordedEvent, communicator: u64, peer: u64) -> (RecordedEvent, Option<WorldRank>) {
        let Some((number, global)) = self.communicator(communicator) else { return (event, None) };
        let peer = match usize::try_from(peer) {
            Ok(peer) if global => (peer < self.definitions.ranks.len()).then_some(WorldRank(peer as u32)),
            Ok(peer) => self.communicators[number as usize].peers().get(peer).copied(),
            Err(_) => None,
        };
        (event.on(number), peer)
    }

    /// `None` for `MPI_PROC_NULL`, which is negative in every MPI.
    fn message(
        &mut self,
        event: RecordedEvent,
        Otf2Envelope { peer, communicator, tag, bytes }: Otf2Envelope,
    ) -> Option<RecordedEvent> {
        i32::try_from(peer).ok()?;
        let (event, peer) = self.locate(event, communicator, peer);
        Some(event.with(peer, i32::try_from(tag).ok(), Some(bytes)))
    }

    /// Ends a request, and puts in place of its operation what is only now recorded about it.
    fn settle(&mut self, handle: u64, call: RecordedCall, known: Option<RecordedEvent>) {
        match known {
            Some(known) => self.builder.complete(handle, call).into_iter().for_each(|posted| posted.settle(known)),
            None => self.builder.cancel(handle, call),
        }
    }

    fn translate(&mut self, call: RecordedCall, named: Option<mpi::Kind>, record: Otf2Record) {
        let new = |kind| RecordedEvent::new(call, kind);
        match record {
            Otf2Record::Send(envelope, request) => {
                self.message(new(RecordedKind::Send), envelope)
                    .into_iter()
                    .for_each(|send| self.builder.push(send, request));
            }
            Otf2Record::Receive(envelope, request) => {
                match (self.message(new(RecordedKind::Receive), envelope), request) {
                    (receive, Some(handle)) => self.settle(handle, call, receive),
                    (receive, None) => receive.into_iter().for_each(|receive| self.builder.push(receive, None)),
                }
            }
            Otf2Record::ReceivePosted(handle) => self.builder.push(new(RecordedKind::Receive), Some(handle)),
            Otf2Record::CollectivePosted(handle) => {
                let kind = named.and_then(collective_of).map_or(CollectiveKind::Barrier, |(kind, _)| kind);
                self.builder.push(new(RecordedKind::Collective(kind)), Some(handle));
            }
            Otf2Record::Collective { operation, communicator, root, sent, received, request } => {
                let collective = COLLECTIVES.get(usize::from(operation)).map(|&(operation, form)| {
                    let (event, found) =
                        self.locate(new(RecordedKind::Collective(operation.into())), communicator, root);
                    let root = if root == THIS_RANK { Some(self.rank) } else { found };
                    event.with(root, None, self.block(&event, operation, form, sent, received))
                });
                match request {
                    Some(handle) => self.settle(handle, call, collective),
                    None => collective.into_iter().for_each(|collective| self.builder.push(collective, None)),
                }
            }
            Otf2Record::SendComplete(handle) => _ = self.builder.complete(handle, call),
            Otf2Record::Cancelled(handle) => self.builder.cancel(handle, call),
            Otf2Record::Access { kind, window, target, bytes } if i32::try_from(target).is_ok() => {
                let communicator = self.definitions.windows.get(&window).copied().unwrap_or(u64::MAX);
                let (event, target) = self.locate(new(kind), communicator, target);
                self.builder.push(event.with(target, None, Some(bytes)), None);
            }
            Otf2Record::Access { .. } => {}
            Otf2Record::Nothing => named.into_iter().for_each(|named| self.unrecorded(call, named)),
        }
    }

    /// One block's bytes. EZTrace records a call's counts, and Score-P the totals over all members.
    fn block(
        &mut self,
        event: &RecordedEvent,
        operation: CollectiveOp,
        form: Form,
        sent: u64,
        received: u64,
    ) -> Option<u64> {
        use CollectiveOp::*;
        let number = event.communicator()?;
        if !self.definitions.is_eztrace {
            let RecordedCommunicator { members, remote, .. } = &self.communicators[number];
            let seat = || {
                let rank = members.iter().position(|&member| member == self.rank)? as u64;
                Some(CommunicatorPlace {
                    rank,
                    members: members.len() as u64,
                    remote: remote.as_ref().map(|it| it.len() as u64),
                })
            };
            return sizes::block(operation, form, (*self.seats.entry(number).or_insert_with(seat))?, sent, received);
        }
        match (operation, form) {
            (Barrier, _) => Some(0),
            (Broadcast | Scatter, Form::Plain) if received > 0 => Some(received),
            (Scatter | Alltoall | ReduceScatter, Form::V | Form::W) => None,
            // In place, the count that is sent means nothing. Within one group it is that which is received.
            (Allgather | Alltoall, Form::Plain) if self.communicators[number].remote.is_none() => Some(received),
            (Allgather, Form::V) if sent == 0 => None,
            _ => Some(sent),
        }
    }

    /// A call that was entered and left without a record of what it did.
    fn unrecorded(&mut self, call: RecordedCall, named: mpi::Kind) {
        let mut push = |kind, request| self.builder.push(RecordedEvent::new(call, kind), request);
        match named {
            mpi::Kind::Sendrecv { .. } => {
                push(RecordedKind::Send, None);
                push(RecordedKind::Receive, None);
            }
            mpi::Kind::Send(_, Completion::Blocking | Completion::Immediate) => push(RecordedKind::Send, None),
            mpi::Kind::OneSided(RemoteAccess::Put, _) => push(RecordedKind::Put, None),
            mpi::Kind::OneSided(RemoteAccess::Get, _) => push(RecordedKind::Get, None),
            mpi::Kind::OneSided(..) => push(RecordedKind::Accumulate, None),
            mpi::Kind::Wait(Quantity::One | Quantity::Any) => {
                self.builder.oldest_pending().into_iter().for_each(|oldest| _ = self.builder.complete(oldest, call));
            }
            _ => match collective_of(named) {
                Some((kind, Completion::Blocking)) => push(RecordedKind::Collective(kind), None),
                Some((kind, Completion::Immediate)) => push(RecordedKind::Collective(kind), Some(u64::MAX)),
                _ => {}
            },
        }
    }
}

fn collective_of(named: mpi::Kind) -> Option<(CollectiveKind, Completion)> {
    match named {
        mpi::Kind::Collective(operation, _, completion) => Some((operation.into(), completion)),
        mpi::Kind::Neighbour(.., completion) => Some((CollectiveKind::Neighbourhood, completion)),
        _ => None,
    }
}
