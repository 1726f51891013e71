//! Moves the data of a collective whose members have all come.

use super::volume::BlockDirection;
use super::{Buffer, Buffers, Data, Payload};
use crate::evaluate::execution::{Invocation, largest};
use crate::evaluate::memory::Stream;
use crate::evaluate::mpi::collective::Meeting;
use crate::evaluate::mpi::communicator::Family;
use crate::evaluate::mpi::signature::Signature;
use crate::evaluate::mpi::topology::Inlet;
use crate::evaluate::values::{DoubtId, ObjectId, Scalar, Shortcut, Subgroup, Tag, Value};
use crate::mpi::{self, CollectiveOp, Form, Kind, Role};

/// What each member supplies: a payload for each party, and each member's party and lane.
pub struct Supplies<'m> {
    payloads: Vec<Payload>,
    seats: &'m [(usize, usize)],
}

impl Supplies<'_> {
    pub fn len(&self) -> usize {
        self.seats.len()
    }

    pub fn of(&self, member: usize) -> (&Data, usize) {
        self.payloads[self.seats[member].0].at(self.seats[member].1)
    }

    fn lane(&self, member: usize) -> Data {
        self.payloads[self.seats[member].0].lane(self.seats[member].1)
    }
}

/// A meeting whose parties each work in place or not, with its root.
struct Seating {
    meeting: Meeting,
    in_place: Vec<bool>,
    seats: Vec<(usize, usize)>,
    root: usize,
}

impl Seating {
    fn member(&self, party: &Invocation, lane: usize) -> usize {
        self.meeting.family.rank.at(party.ranks()[lane]).bits as usize
    }

    fn root_alone(&self) -> Invocation {
        let (party, lane) = self.seats[self.root];
        let party = &self.meeting.parties[party];
        party.of(&Subgroup::of_lanes(party.ranks(), vec![lane as u32]))
    }
}

impl Buffers<'_, '_> {
    pub fn move_data(&mut self, meeting: &Meeting, signature: &Signature) {
        let (Kind::Collective(op, form, _) | Kind::Neighbour(op, form, _)) = signature.call.kind else { return };
        let is_neighbourly = matches!(signature.call.kind, Kind::Neighbour(..));
        if op == CollectiveOp::Barrier {
            return;
        }
        self.run.space.meter.spend_on_lanes(8 * meeting.communicator.members.len());
        let moved = self.lay_table(meeting, signature, op).and_then(|table| match op {
            _ if let Some(why) = self.run.cohorts_hide(op, &table.root_alone(), signature) => Err(why),
            _ if is_neighbourly => self.pass_to_neighbours(&table, signature, op),
            CollectiveOp::Broadcast => {
                self.broadcast(&table, signature);
                Ok(())
            }
            CollectiveOp::Gather | CollectiveOp::Allgather => self.gather_blocks(&table, signature, op, form),
            CollectiveOp::Scatter => self.scatter(&table, signature),
            CollectiveOp::Alltoall => self.transpose(&table, signature),
            _ => self.reduce_blocks(&table, signature, op),
        });
        if let Err(why) = moved {
            let why = self.run.space.doubts.number(why);
            let is_common = matches!(op, CollectiveOp::Allreduce | CollectiveOp::Allgather)
                && meeting.communicator.remote.is_none()
                && !is_neighbourly;
            let is_whole = meeting.communicator.members.len() == self.run.space.world;
            let why = self.run.space.doubts.with_shared(why, is_common && is_whole);
            for party in &meeting.parties {
                self.spoil_collective(party, signature, Some(&meeting.family), why);
            }
        }
    }

    fn lay_table(&mut self, meeting: &Meeting, signature: &Signature, op: CollectiveOp) -> Result<Seating, DoubtId> {
        if meeting.communicator.remote.is_some() {
            return Err(self
                .run
                .doubt_in(&meeting.parties[0], "works on an intercommunicator, whose data is not followed"));
        }
        let roots: Vec<Value> = meeting.parties.iter().map(|party| signature.get(party, Role::Root)).collect();
        // All members name one root, so it is enough that one of them is known to.
        let root = roots.iter().flat_map(Value::stored).find(|root| root.is_plain());
        let root = root.copied().unwrap_or(roots[0].at(0)).number()?;
        let role = if op == CollectiveOp::Scatter { Role::ReceiveBuffer } else { Role::SendBuffer };
        let split = |party: &Invocation| {
            self.by_placement(party, signature, role).into_iter().map(|it| (it.0, party.of(&it.1))).collect::<Vec<_>>()
        };
        let (in_place, parties) = meeting.parties.iter().flat_map(split).unzip();
        let meeting = Meeting { family: meeting.family.clone(), communicator: meeting.communicator.clone(), parties };
        let seats = meeting.seats();
        let root =
            usize::try_from(root).ok().filter(|&root| root < seats.len()).ok_or(self.run.space.doubts.undefined)?;
        Ok(Seating { meeting, in_place, seats, root })
    }

    /// Reads from each party the buffer that `buffer` gives, told whether the party works in place.
    fn supplies<'t>(
        &mut self,
        table: &'t Seating,
        buffer: &dyn Fn(&mut Self, &Invocation, bool) -> Buffer,
    ) -> Supplies<'t> {
        let read = |(party, &in_place): (&Invocation, &bool)| {
            let buffer = buffer(self, party, in_place);
            self.read_buffer(party, &buffer)
        };
        Supplies {
            payloads: table.meeting.parties.iter().zip(&table.in_place).map(read).collect(),
            seats: &table.seats,
        }
    }

    /// Data that every rank of the run receives is the same on all of them, whatever it is.
    fn common(&mut self, table: &Seating, data: Data) -> Data {
        if table.seats.len() < self.run.space.world { data } else { self.share(data) }
    }

    pub fn share(&mut self, data: Data) -> Data {
        let doubts = &mut self.run.space.doubts;
        let stream = data.map_err(|why| doubts.with_shared(why, true))?;
        let mut share = |word: Scalar| match word.doubt() {
            Some(doubt) => {
                Scalar { tag: Tag::new(doubts.with_shared(doubt, true), word.tag().unknown_bytes()), ..word }
            }
            None => word,
        };
        Ok(Stream::of_words(stream.words().iter().map(|word| word.map(&mut share)).collect(), stream.len()))
    }

    fn broadcast(&mut self, table: &Seating, signature: &Signature) {
        let root = table.root_alone();
        let data = self.read_buffer(&root, &Buffer::sent(&root, signature)).lane(0);
        let data = self.common(table, data);
        for party in &table.meeting.parties {
            // The root keeps what it knows of data that is not carried.
            let Some(part) =
                Subgroup::filter(party.ranks(), |lane| data.is_ok() || party.ranks()[lane] != root.ranks()[0])
            else {
                continue;
            };
            self.deliver(&part.ranks, &Buffer::received(party, signature).of(&part), &data);
        }
    }

    fn gather_blocks(
        &mut self,
        table: &Seating,
        signature: &Signature,
        op: CollectiveOp,
        form: Form,
    ) -> Result<(), DoubtId> {
        let supplies = self.supplies(table, &|buffers, party, in_place| match in_place {
            true => buffers.block(
                party,
                signature,
                BlockDirection::Received,
                &table.meeting.family.rank.read(party.ranks()),
            ),
            false => Buffer::sent(party, signature),
        });
        let root = [table.root_alone()];
        let receivers = if op == CollectiveOp::Gather { &root[..] } else { &table.meeting.parties[..] };
        if let (Form::Plain, Err(why)) = (form, supplies.of(0).0) {
            let others = (1..supplies.len()).filter_map(|member| supplies.of(member).0.as_ref().err());
            return Err(others.fold(*why, |why, &other| self.run.space.doubts.mix(why, other)));
        }
        for member in 0..supplies.len() {
            let data = supplies.lane(member);
            let data = if op == CollectiveOp::Gather { data } else { self.common(table, data) };
            for party in receivers {
                let block = self.nth_block(party, signature, BlockDirection::Received, member);
                self.deliver(party.ranks(), &block, &data);
            }
        }
        Ok(())
    }

    fn scatter(&mut self, table: &Seating, signature: &Signature) -> Result<(), DoubtId> {
        let root = table.root_alone();
        let block = |member: usize| {
            let block = self.nth_block(&root, signature, BlockDirection::Sent, member);
            self.read_buffer(&root, &block)
        };
        let blocks: Vec<Payload> = (0..table.seats.len()).map(block).collect();
        for (party, _) in table.meeting.parties.iter().zip(&table.in_place).filter(|it| !it.1) {
            self.deliver_each(party.ranks(), &Buffer::received(party, signature), |lane| {
                blocks[table.member(party, lane)].at(0)
            });
        }
        Ok(())
    }

    fn transpose(&mut self, table: &Seating, signature: &Signature) -> Result<(), DoubtId> {
        let (size, first) = (table.seats.len(), &table.meeting.parties[0]);
        if let Some(why) = self.too_large(first, 8 * size as u64, size) {
            let sources = table.meeting.parties.iter().map(|party| signature.get(party, Role::SendBuffer));
            return Err(sources.fold(why, |why, address| self.unread(&address, why)));
        }
        let for_member = |member: usize| {
            self.supplies(table, &|buffers, party, in_place| {
                let direction = if in_place { BlockDirection::Received } else { BlockDirection::Sent };
                buffers.nth_block(party, signature, direction, member)
            })
        };
        let blocks: Vec<Supplies> = (0..size).map(for_member).collect();
        for party in &table.meeting.parties {
            for source in 0..size {
                let block = self.nth_block(party, signature, BlockDirection::Received, source);
                self.deliver_each(party.ranks(), &block, |lane| blocks[table.member(party, lane)].of(source));
            }
        }
        Ok(())
    }

    fn pass_to_neighbours(&mut self, table: &Seating, signature: &Signature, op: CollectiveOp) -> Result<(), DoubtId> {
        let inlets = table.meeting.communicator.topology.inlets(table.seats.len()).ok_or_else(|| {
            self.run.doubt_in(&table.meeting.parties[0], "has neighbours whose order depends on the MPI library")
        })?;
        let outlet = |inlet: Inlet| if op == CollectiveOp::Allgather { 0 } else { inlet.outlet };
        let outlets = inlets.iter().flatten().flatten().map(|&inlet| outlet(inlet) + 1).max().unwrap_or(0);
        let leaving = |index: usize| {
            self.supplies(table, &|buffers, party, _| buffers.nth_block(party, signature, BlockDirection::Sent, index))
        };
        let blocks: Vec<Supplies> = (0..outlets).map(leaving).collect();
        for index in 0..inlets.iter().map(Vec::len).max().unwrap_or(0) {
            for party in &table.meeting.parties {
                let inlet = |lane: usize| inlets[table.member(party, lane)].get(index).copied().flatten();
                let Some(part) = Subgroup::filter(party.ranks(), |lane| inlet(lane).is_some()) else { continue };
                let sources: Vec<Inlet> = (0..party.ranks().len()).filter_map(inlet).collect();
                let block = self.nth_block(&party.of(&part), signature, BlockDirection::Received, index);
                self.deliver_each(&part.ranks, &block, |lane| blocks[outlet(sources[lane])].of(sources[lane].source));
            }
        }
        Ok(())
    }

    fn reduce_blocks(&mut self, table: &Seating, signature: &Signature, op: CollectiveOp) -> Result<(), DoubtId> {
        let (root, size) = (table.root_alone(), table.seats.len());
        let operation = mpi::predefined_op(signature.get(&root, Role::Op).at(0).number()?);
        let operation = operation.ok_or_else(|| {
            let why = self.run.doubt_in(&root, "reduces with the program's own function, which is not followed");
            let first = &table.meeting.parties[table.seats[0].0];
            self.run.space.doubts.with_shortcut(why, Shortcut::Payload(first.call.instruction))
        })?;
        let mut counts = Vec::new();
        for member in 0..if op == CollectiveOp::ReduceScatter { size } else { 1 } {
            counts
                .push(self.nth_block(&root, signature, BlockDirection::Received, member).count.at(0).number()?.max(0));
        }
        let (total, datatype) = (counts.iter().sum(), signature.get(&root, Role::ReceiveType));
        let supplies = self.supplies(table, &|_, party, in_place| {
            let address = signature.get(party, if in_place { Role::ReceiveBuffer } else { Role::SendBuffer });
            Buffer { address, count: Value::int(total), datatype: signature.get(party, Role::ReceiveType) }
        });
        let layout = self.datatypes.describe(datatype.at(0)).layout?;
        let scans = matches!(op, CollectiveOp::Scan | CollectiveOp::Exscan);
        let mut sums = self.reduce(&root, &supplies, operation, datatype.at(0), total as u64, scans)?;
        let results: Vec<Data> = match op {
            CollectiveOp::Reduce => {
                self.deliver(root.ranks(), &Buffer::received(&root, signature), &Ok(sums.remove(0)));
                return Ok(());
            }
            CollectiveOp::Allreduce => {
                let data = self.common(table, Ok(sums.remove(0)));
                for party in &table.meeting.parties {
                    self.deliver(party.ranks(), &Buffer::received(party, signature), &data);
                }
                return Ok(());
            }
            CollectiveOp::Scan => sums.into_iter().map(Ok).collect(),
            CollectiveOp::Exscan => {
                [Err(self.run.space.doubts.undefined)].into_iter().chain(sums.into_iter().map(Ok)).collect()
            }
            _ => self.cut_into_blocks(&sums[0], &counts, layout.size),
        };
        for (party, &in_place) in table.meeting.parties.iter().zip(&table.in_place) {
            if in_place && op == CollectiveOp::ReduceScatter {
                let why = self.run.doubt_in(party, "may leave anything in the rest of its buffer");
                let whole = Buffer { count: Value::int(total), ..Buffer::received(party, signature) };
                self.spoil_buffer(party.ranks(), &whole, why);
            }
            let own =
                self.block(party, signature, BlockDirection::Received, &table.meeting.family.rank.read(party.ranks()));
            let buffer = Buffer { address: signature.get(party, Role::ReceiveBuffer), ..own };
            self.deliver_each(party.ranks(), &buffer, |lane| (&results[table.member(party, lane)], 0));
        }
        Ok(())
    }

    fn cut_into_blocks(&mut self, whole: &Stream, counts: &[i64], item_bytes: u64) -> Vec<Data> {
        let mut start = 0;
        let cut = |&count: &i64| {
            let (mut block, bytes) = (Stream::default(), count as u64 * item_bytes);
            block.append(&mut self.run.space.doubts, whole, start, bytes);
            start += bytes;
            Ok(block)
        };
        counts.iter().map(cut).collect()
    }

    /// Whether a negative displacement may put a block before the receive buffer's address, and inside its object.
    fn may_lie_before(&mut self, it: &Invocation, signature: &Signature, family: Option<&Family>) -> bool {
        let Some(position) = signature.position(Role::ReceiveDisplacements) else { return false };
        let is_first = |address: &Scalar| address.doubt().is_none() && ObjectId::locate(address.bits).1 == 0;
        if signature.get(it, Role::ReceiveBuffer).stored().iter().all(is_first) {
            return false;
        }
        let Some(family) = family.filter(|_| matches!(signature.call.kind, Kind::Collective(..))) else { return true };
        family.split(it.ranks()).into_iter().any(|(communicator, part)| {
            let it = it.of(&part);
            (0..communicator.peers().len() as i64).any(|member| {
                let places = signature.element(self.run, &it, position, &Value::int(member));
                self.run.space.meter.spend_on_lanes(places.stored().len());
                places.stored().iter().any(|place| !place.number().is_ok_and(|place| place >= 0))
            })
        })
    }

    /// Makes unknown all that the ranks may receive in a collective.
    pub fn spoil_collective(&mut self, it: &Invocation, signature: &Signature, family: Option<&Family>, why: DoubtId) {
        let (Kind::Collective(op, form, _) | Kind::Neighbour(op, form, _)) = signature.call.kind else { return };
        self.note_contribution(it, signature, op, why);
        let why = self.run.space.doubts.mix(why, self.run.space.travellers().unwrap_or(why));
        let (whole_family, family) = (family, family.filter(|family| !family.is_inter()));
        let (roots, own) = (signature.get(it, Role::Root), family.map(|family| family.rank.read(it.ranks())));
        let is_root =
            |lane: usize| own.as_ref().filter(|_| roots.at(lane).is_plain()).map(|own| own.at(lane) == roots.at(lane));
        let receives = |lane: usize| match op {
            CollectiveOp::Barrier => false,
            CollectiveOp::Broadcast => is_root(lane) != Some(true),
            CollectiveOp::Gather | CollectiveOp::Reduce => is_root(lane) != Some(false),
            _ => true,
        };
        let Some(part) = Subgroup::filter(it.ranks(), receives) else { return };
        let (it, mut buffer) = (it.of(&part), Buffer::received(&it.of(&part), signature));
        let has_blocks = matches!(op, CollectiveOp::Gather | CollectiveOp::Allgather | CollectiveOp::Alltoall);
        if form == Form::W || self.may_lie_before(&it, signature, whole_family) {
            buffer.datatype = Value::unknown(self.far_places(&it, signature, why));
        }
        let has_scratch = op == CollectiveOp::ReduceScatter
            && self.by_placement(&it, signature, Role::SendBuffer).iter().any(|it| it.0);
        if form != Form::Plain && op != CollectiveOp::Scatter || has_scratch {
            buffer.count = Value::unknown(why);
        } else if has_blocks {
            let members = family.filter(|_| matches!(signature.call.kind, Kind::Collective(..)));
            let size = |family: &Family| {
                family.property(it.ranks(), Scalar::unknown(why), |it| Scalar::int(self.run.ranks_in(it.members.len())))
            };
            let members = members.map_or(Value::unknown(why), size);
            buffer.count = self.run.space.product(&buffer.count, &members);
        }
        self.spoil_buffer(it.ranks(), &buffer, why);
    }

    /// Notes the pointers that the ranks may put into a collective which is not followed.
    fn note_contribution(&mut self, it: &Invocation, signature: &Signature, op: CollectiveOp, why: DoubtId) {
        use CollectiveOp::*;
        let (sent, in_place) = (Buffer::sent(it, signature), Scalar::int(self.run.constants().in_place));
        let own = sent.address.stored().contains(&in_place).then(|| Buffer::received(it, signature));
        for buffer in [sent].into_iter().chain(own).filter(|_| op != Barrier) {
            let is_named = |it: &Scalar| it.number().ok().and_then(crate::mpi::predefined_datatype).is_some();
            let is_whole = matches!(op, Broadcast | Reduce | Allreduce | Scan | Exscan);
            let held = if is_whole && buffer.datatype.stored().iter().all(is_named) {
                let (bytes, start) = (largest(&self.size_of(&buffer)), self.run.for_all_ranks(&buffer.address, why));
                let start = self.run.space.doubts.blur(start, why);
                self.run.space.doubts.has_targets(start).then(|| self.run.space.held(start, Some(bytes))).flatten()
            } else {
                Some(self.unread(&buffer.address, why))
            };
            held.into_iter().for_each(|held| self.run.space.note_traveller(Scalar::unknown(held)));
        }
    }
}
