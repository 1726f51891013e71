//! The blocks of a collective's buffers, and the event that says how much each member supplies.

use std::sync::Arc;

use super::{Buffer, Buffers};
use crate::evaluate::execution::{Gap, Invocation};
use crate::evaluate::mpi::communicator::{Family, KnownFamily, Membership, world_ranks};
use crate::evaluate::mpi::signature::Signature;
use crate::evaluate::values::{DoubtId, Scalar, Subgroup, Value};
use crate::mpi::{CollectiveOp, Form, Kind, Role};
use crate::traffic::{Action, Collective, CollectiveKind, Known, PerRank, RequestId, Share, Volume, WorldRank};

/// A call whose members list more counts than this in all has an unknown volume.
const MOST_SHARES: usize = 1 << 25;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BlockDirection {
    Sent,
    Received,
}

impl Buffers<'_, '_> {
    /// The block of a buffer that belongs to the member `index`.
    pub fn block(
        &mut self,
        it: &Invocation,
        signature: &Signature,
        direction: BlockDirection,
        index: &Value,
    ) -> Buffer {
        let (whole, roles) = match direction {
            BlockDirection::Sent => {
                (Buffer::sent(it, signature), [Role::SendCount, Role::SendDisplacements, Role::SendType])
            }
            BlockDirection::Received => {
                (Buffer::received(it, signature), [Role::ReceiveCount, Role::ReceiveDisplacements, Role::ReceiveType])
            }
        };
        let [count, displacement, datatype] = roles.map(|role| {
            let listed =
                signature.position(role).filter(|&position| signature.call.parameters[position].name.ends_with('s'));
            listed.map(|position| signature.element(self.run, it, position, index))
        });
        let count = count.unwrap_or(whole.count);
        let items = displacement.unwrap_or_else(|| self.run.space.product(&count, index));
        // With a type for each member, displacements are in bytes.
        let extent = |handle| Scalar::from_number(self.datatypes.describe(handle).layout.map(|layout| layout.extent()));
        let unit = if datatype.is_some() { Value::int(1) } else { whole.datatype.map(extent) };
        let bytes = self.run.space.product(&items, &unit);
        let address = self.run.space.offsets(&whole.address, &bytes, 1);
        Buffer { address, count, datatype: datatype.unwrap_or(whole.datatype) }
    }

    pub fn nth_block(&mut self, it: &Invocation, signature: &Signature, direction: BlockDirection, n: usize) -> Buffer {
        self.block(it, signature, direction, &Value::int(n as i64))
    }

    /// Splits ranks by whether that buffer of theirs is `MPI_IN_PLACE`. An unknown pointer is not.
    pub fn by_placement(&self, it: &Invocation, signature: &Signature, role: Role) -> Vec<(bool, Subgroup)> {
        let in_place = Scalar::int(self.run.constants().in_place);
        Subgroup::by(it.ranks(), &signature.get(it, role), |buffer| buffer == in_place)
    }

    pub fn record_collective(
        &mut self,
        it: &Invocation,
        signature: &Signature,
        family: &KnownFamily,
        request: Option<u32>,
    ) {
        let (Kind::Collective(op, form, _) | Kind::Neighbour(op, form, _)) = signature.call.kind else { return };
        let is_neighbourly = matches!(signature.call.kind, Kind::Neighbour(..));
        let is_listed = form != Form::Plain
            && matches!(op, CollectiveOp::Scatter | CollectiveOp::Alltoall | CollectiveOp::ReduceScatter);
        let is_rooted = signature.position(Role::Root).is_some();
        let own = family.as_ref().map_or_else(|&why| Value::unknown(why), |family| family.rank.read(it.ranks()));
        let (numbers, constants) = (signature.get(it, Role::Root), self.run.constants());
        let is_inter = family.as_ref().is_ok_and(|family| family.is_inter());
        let is_root = |lane: usize| {
            is_rooted && numbers.at(lane) == if is_inter { Scalar::int(constants.root) } else { own.at(lane) }
        };
        let in_place = signature
            .get(it, Role::SendBuffer)
            .map(|buffer| Scalar::int((buffer == Scalar::int(constants.in_place)).into()));
        // Which side's arguments mean something differs between the root, the others, and ranks that work in place.
        let direction = |lane: usize| match op {
            _ if is_inter && is_rooted && numbers.at(lane) == Scalar::int(constants.proc_null) => None,
            CollectiveOp::Scatter if form == Form::Plain && !is_root(lane) => Some(BlockDirection::Received),
            CollectiveOp::Gather | CollectiveOp::Reduce if is_inter && is_root(lane) => None,
            CollectiveOp::ReduceScatter => Some(BlockDirection::Received),
            _ if in_place.at(lane) != Scalar::ZERO => Some(BlockDirection::Received),
            _ => Some(BlockDirection::Sent),
        };
        for (direction, part) in
            Subgroup::by_lane(it.ranks(), |lane| direction(lane).map(|it| it == BlockDirection::Sent))
        {
            let Some(direction) =
                direction.map(|is_sent| if is_sent { BlockDirection::Sent } else { BlockDirection::Received })
            else {
                continue;
            };
            let inner = it.of(&part);
            let roots = world_ranks(self.run, inner.ranks(), family, &numbers.of(&part));
            let roots = Value::from_fn(if is_inter { part.ranks.len() } else { roots.stored().len() }, |lane| {
                match roots.at(lane) {
                    _ if is_inter && is_root(part.lane(lane)) => Scalar::int(part.ranks[lane].0.into()),
                    root if root.number().is_ok_and(|root| root < 0) => {
                        Scalar::unknown(self.run.space.doubts.undefined)
                    }
                    root => root,
                }
            });
            let volume = match family {
                Ok(family) if is_listed || is_neighbourly => {
                    self.list_shares(&inner, signature, family, direction, &roots)
                }
                _ => {
                    let member = if form == Form::Plain { Value::int(0) } else { own.of(&part) };
                    let block = self.block(&inner, signature, direction, &member);
                    let mut bytes = if op == CollectiveOp::Barrier { Value::int(0) } else { self.size_of(&block) };
                    if let (Ok(family), CollectiveOp::ReduceScatter, true) = (family, op, is_inter) {
                        // The count is that of the rank's own group, and the other cuts the same total its own way.
                        bytes = family.each(inner.ranks(), Scalar::ZERO, |lane, sides, _| {
                            let (own, other) = (sides.members.len() as i64, sides.peers().len() as i64);
                            Scalar::from_number(bytes.at(lane).number().map(|it| it.saturating_mul(own) / other))
                        });
                    }
                    Volume::Block(self.run.known(&bytes, Some(Gap::Collectives), |bytes| bytes as u64))
                }
            };
            let communicator = match family {
                Ok(family) => {
                    let undefined = self.run.cause(self.run.space.doubts.undefined);
                    family.ids(inner.ranks(), |id| id.ok_or(undefined))
                }
                Err(why) => {
                    self.run.log.note_gap(Gap::Collectives, *why);
                    PerRank::Same(Err(self.run.cause(*why)))
                }
            };
            let root = is_rooted.then(|| self.run.known(&roots, Some(Gap::Collectives), |root| WorldRank(root as u32)));
            let kind = if is_neighbourly { CollectiveKind::Neighbourhood } else { op.into() };
            let site = self.run.site(it);
            let collective = Collective { kind, communicator, root, volume, request: request.map(RequestId) };
            self.run.record(inner.ranks(), site, Action::Collective(collective));
        }
    }

    fn list_shares(
        &mut self,
        it: &Invocation,
        signature: &Signature,
        family: &Family,
        direction: BlockDirection,
        roots: &Value,
    ) -> Volume {
        let (Kind::Collective(op, ..) | Kind::Neighbour(op, ..)) = signature.call.kind else {
            return Volume::Listed(PerRank::Same(Arc::new([])));
        };
        let nothing: Arc<[Share]> = Arc::new([]);
        let mut lists = vec![nothing; it.ranks().len()];
        let supplies = |lane: usize| {
            op != CollectiveOp::Scatter
                || roots.at(lane).number().ok().is_none_or(|root| root == i64::from(it.ranks()[lane].0))
        };
        for (communicator, part) in family.split(it.ranks()) {
            let Some(part) =
                Subgroup::filter(&part.ranks, |lane| supplies(part.lane(lane))).map(|inner| part.narrowed(inner))
            else {
                continue;
            };
            let (party, roots) = (it.of(&part), roots.of(&part));
            let doubt = roots.doubt().filter(|_| op == CollectiveOp::Scatter);
            let shares = self.shares_of(&party, signature, family, communicator, direction, doubt);
            (0..part.ranks.len()).for_each(|lane| lists[part.lane(lane)] = shares.at(lane).clone());
        }
        Volume::Listed(PerRank::Each(lists.into()))
    }

    fn shares_of(
        &mut self,
        it: &Invocation,
        signature: &Signature,
        family: &Family,
        communicator: &Membership,
        direction: BlockDirection,
        doubt: Option<DoubtId>,
    ) -> PerRank<Arc<[Share]>> {
        let (ranks, peers) = (it.ranks(), communicator.peers());
        let neighbours = matches!(signature.call.kind, Kind::Neighbour(..)).then(|| {
            let lists =
                ranks.iter().map(|&rank| communicator.topology.destinations(family.rank.at(rank).bits as usize));
            lists.collect::<Option<Vec<_>>>()
        });
        let too_many =
            neighbours.is_none() && ranks.len() * peers.len() > MOST_SHARES || matches!(neighbours, Some(None));
        if let Some(why) =
            doubt.or_else(|| too_many.then(|| self.run.doubt_in(it, "has more destinations than are followed")))
        {
            self.run.log.note_gap(Gap::Collectives, why);
            let cause = self.run.cause(why);
            return PerRank::Same(Arc::new([Share { destination: Err(cause), bytes: Err(cause) }]));
        }
        let neighbours = neighbours.flatten();
        let count = neighbours.as_ref().map_or(peers.len(), |lists| lists.iter().map(Vec::len).max().unwrap_or(0));
        let sends_one_block = matches!(signature.call.kind, Kind::Neighbour(CollectiveOp::Allgather, ..));
        let mut lists: Vec<Vec<Share>> = vec![Vec::new(); ranks.len()];
        let is_cut_elsewhere =
            family.is_inter() && matches!(signature.call.kind, Kind::Collective(CollectiveOp::ReduceScatter, ..));
        let elsewhere =
            is_cut_elsewhere.then(|| self.run.doubt_in(it, "sends blocks whose sizes the other group gives"));
        for index in 0..count {
            let block = self.nth_block(it, signature, direction, if sends_one_block { 0 } else { index });
            let bytes = elsewhere.map_or_else(|| self.size_of(&block), Value::unknown);
            let bytes: PerRank<Known<u64>> = self.run.known(&bytes, Some(Gap::Collectives), |bytes| bytes as u64);
            self.run.space.meter.spend_on_lanes(4 * ranks.len());
            for (lane, list) in lists.iter_mut().enumerate().filter(|it| *bytes.at(it.0) != Ok(0)) {
                let member = neighbours.as_ref().map_or(Some(index), |lists| lists[lane].get(index).copied().flatten());
                let peer = member.and_then(|member| peers.get(member));
                list.extend(peer.map(|&peer| Share { destination: Ok(peer), bytes: *bytes.at(lane) }));
            }
        }
        lists.into_iter().map(Arc::from).collect()
    }
}
