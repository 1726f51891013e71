//! Collectives: which buffers count on each member, and what each brings to the meeting.

use std::rc::Rc;

use super::buffers::{Area, Block};
use super::call::Call;
use super::requests::Request;
use super::{Checked, Watch, number, per_rank};
use crate::evaluate::mpi::communicator::{Family, Members, Membership};
use crate::evaluate::mpi::topology::Topology;
use crate::evaluate::values::{Scalar, Subgroup, Value};
use crate::history::{Blocks, Circle, CircleId, Deed, EntryId, Part, Patience, Rule};
use crate::ir::BinaryOp;
use crate::mpi::{self, CollectiveOp, Form, Kind, Role};
use crate::traffic::{PerRank, Ranks};

/// A call whose members list more counts than this in all has its lists left unread.
const MOST_LISTED: usize = 1 << 22;

/// The calls of MPI-IO that all who opened the file make, by the end of their names.
const COLLECTIVE_ON_FILES: [&str; 12] = [
    "_open",
    "_close",
    "_all",
    "_all_begin",
    "_ordered",
    "_ordered_begin",
    "_set_view",
    "_set_size",
    "_preallocate",
    "_set_atomicity",
    "_sync",
    "_seek_shared",
];

/// What sets some members apart from the others.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Seat {
    /// For `MPI_Exscan`, whether it is the first. `None` if that is unknown, or if the member takes no part.
    is_root: Option<bool>,
    is_in_place: bool,
    /// The blocks that it has room for, and those that it gives.
    blocks: (usize, usize),
    /// A bit for each of the first blocks whose neighbour is beyond the edge of the grid. MPI leaves those alone.
    beyond: u64,
}

impl Seat {
    fn has_peer(self, block: usize) -> bool {
        block >= 64 || self.beyond >> block & 1 == 0
    }

    /// Whether the buffer that it sends, or receives in, counts; and then whether it has a block for each peer.
    fn uses(self, op: CollectiveOp, is_inter: bool, receives: bool) -> Option<bool> {
        use CollectiveOp::*;
        let (is_root, is_in_place) = (self.is_root?, self.is_in_place);
        let counts = match (op, receives) {
            (Barrier, _) => false,
            (Broadcast, _) => is_root != receives,
            (Gather | Reduce, true) | (Scatter, false) => is_root,
            (Gather | Reduce, false) | (Scatter, true) => !(is_root && (is_in_place || is_inter)),
            (Exscan, true) => !is_root || is_in_place,
            (_, true) => true,
            (_, false) => !is_in_place,
        };
        let is_divided = if receives {
            matches!(op, Gather | Allgather | Alltoall) || op == ReduceScatter && is_in_place
        } else {
            matches!(op, Scatter | Alltoall | ReduceScatter)
        };
        counts.then_some(is_divided)
    }
}

impl Watch<'_, '_> {
    /// `key` is 0 for the communicator's own, and else tells its groups, windows and files apart.
    pub(super) fn circle(&mut self, family: &Family, sides: &Membership, key: i64) -> CircleId {
        let first = sides.remote.iter().fold(sides.members[0], |first, remote| first.min(remote[0]));
        let circles = &mut self.own.history.circles;
        *self.own.circles.entry((family.id, first, key)).or_insert_with(|| {
            let members: Members = match &sides.remote {
                Some(remote) => [&sides.members[..], remote].concat().into(),
                None => sides.members.clone(),
            };
            circles.push(Circle { members });
            circles.len() as CircleId - 1
        })
    }

    /// Whether a call that may not happen is made by all members or none, alike, and with nothing under way.
    pub(super) fn do_all_meet(&self, call: &Call) -> bool {
        let (state, doubts) = (&self.own.state, &self.run.space.doubts);
        let is_alike = |(value, parameter): (&Value, &mpi::Parameter)| match value {
            _ if parameter.is_pointer() => parameter.item() == "void",
            Value::Same(it) => it.doubt().is_none_or(|why| doubts[why].shared),
            Value::Each(_) => false,
        };
        let [sent, received] = [[Role::SendCount, Role::SendType], [Role::ReceiveCount, Role::ReceiveType]];
        let is_even = sent.map(|role| call.role(role)) == received.map(|role| call.role(role));
        self.run.is_together(call.ranks())
            && !self.run.may_have_ended()
            && call.family.as_ref().is_some_and(|family| !family.is_inter())
            && call.it.arguments.iter().zip(&call.signature.call.parameters).all(is_alike)
            && is_even
            && !state.windows.is_any_open()
            && self.mpi.mail_under_way() == 0
    }

    /// Enters a call in which the members only meet.
    pub(super) fn meet(&mut self, call: &Call, key: i64) -> Checked<Vec<EntryId>> {
        let family = self.require_family(call)?;
        let mut entries = Vec::new();
        for (sides, part) in family.split(call.ranks()) {
            let (circle, patience) = (self.circle(&family, sides, key), patience_of(call));
            let (root, sent, received) = (PerRank::Same(None), Blocks::Absent, Blocks::Absent);
            let deed =
                Deed::Collective(Box::new(Part { circle, op: None, root, operator: None, sent, received, patience }));
            entries.extend(self.record(&part.ranks, call.id, deed));
        }
        Ok(entries)
    }

    pub(super) fn is_collective_on_file(&self, call: &Call) -> bool {
        COLLECTIVE_ON_FILES.iter().any(|end| call.name().ends_with(end))
    }

    pub(super) fn meet_on_file(&mut self, call: &Call) -> Checked {
        if self.is_collective_on_file(call) {
            let key = self.alias_in(call).map_or(0, |alias| -alias.number);
            self.meet(call, key)?;
        }
        Ok(())
    }

    /// Only the members of the group meet.
    fn meet_in_group(&mut self, call: &Call) -> Checked<Vec<EntryId>> {
        let (family, group) = (self.require_family(call)?, self.require_known(call, 1)?.at(0));
        let members = self.mpi.registry.members_of(group).unwrap_or_default();
        let Some(part) = Subgroup::filter(call.ranks(), |lane| members.contains(&call.ranks()[lane])) else {
            return Ok(Vec::new());
        };
        let circle = self.circle(&family, &Membership::plain(members), group.bits as i64);
        let (root, sent, received, patience) = (PerRank::Same(None), Blocks::Absent, Blocks::Absent, Patience::Blocks);
        let deed =
            Deed::Collective(Box::new(Part { circle, op: None, root, operator: None, sent, received, patience }));
        Ok(Vec::from_iter(self.record(&part.ranks, call.id, deed)))
    }

    pub(super) fn collective(&mut self, whole: &Call) -> Checked<Request> {
        self.count_collective(whole);
        let (Kind::Collective(op, form, _) | Kind::Neighbour(op, form, _)) = whole.kind() else {
            let entries = if whole.signature.name() == "Comm_create_group" {
                self.meet_in_group(whole)
            } else {
                self.meet(whole, 0)
            }?;
            return Ok(Request::new(whole, entries, None));
        };
        let family = self.require_family(whole)?;
        let (mut entries, mut held) = (Vec::new(), Vec::new());
        for (sides, members) in family.split(whole.ranks()) {
            let members = whole.of(&members);
            for (seat, part) in self.seats(&members, &family, sides, op) {
                let call = members.of(&part);
                let (entry, areas) = self.take_seat(&call, (&family, sides), seat, op, form)?;
                entries.extend(entry);
                held.extend(areas.into_iter().filter(|_| patience_of(whole) == Patience::Returns));
            }
        }
        Ok(Request::new(whole, entries, self.own.state.holds.add(whole.id, whole.ranks(), held)))
    }

    fn seats(
        &mut self,
        call: &Call,
        family: &Rc<Family>,
        sides: &Membership,
        op: CollectiveOp,
    ) -> Vec<(Seat, Subgroup)> {
        let (constants, ranks, roots) = (self.run.constants(), call.ranks(), call.role(Role::Root));
        let placed = call.role(if op == CollectiveOp::Scatter { Role::ReceiveBuffer } else { Role::SendBuffer });
        let (is_rooted, is_neighbourly) =
            (call.signature.position(Role::Root).is_some(), matches!(call.kind(), Kind::Neighbour(..)));
        roots.doubt().into_iter().for_each(|why| self.omit_argument(call, "root", why));
        let first = if op == CollectiveOp::Exscan { self.lane_number(0) } else { 0 };
        let roots = roots.map(|root| {
            if root.is_plain() && is_rooted { Scalar::int(self.lane_number(root.bits as i64)) } else { root }
        });
        let everybody = self.run.ranks_in(sides.peers().len()) as usize;
        let seat = |lane: usize| {
            let own = || family.rank.at(ranks[lane]).bits as i64;
            let is_root = match number(&roots, lane) {
                _ if op == CollectiveOp::Exscan => Some(own() == first),
                _ if !is_rooted => Some(false),
                Some(root) if sides.remote.is_some() => (root != constants.proc_null).then_some(root == constants.root),
                root => root.map(|root| root == own()),
            };
            let blocks = if is_neighbourly {
                sides.topology.degrees(own() as usize).unwrap_or((0, 0))
            } else {
                (everybody, everybody)
            };
            let is_in_place = placed.at(lane) == Scalar::int(constants.in_place) && !is_neighbourly;
            let is_grid = is_neighbourly && matches!(sides.topology, Topology::Grid(_));
            let neighbours = is_grid.then(|| sides.topology.destinations(own() as usize)).flatten().unwrap_or_default();
            let absent = neighbours.iter().take(64).enumerate().filter(|it| it.1.is_none());
            Seat { is_root, is_in_place, blocks, beyond: absent.map(|it| 1u64 << it.0).sum() }
        };
        match is_rooted || is_neighbourly || op == CollectiveOp::Exscan || placed.stored().len() > 1 {
            true => Subgroup::by_lane(ranks, seat),
            false => vec![(seat(0), Subgroup::whole(ranks))],
        }
    }

    fn take_seat(
        &mut self,
        call: &Call,
        (family, sides): (&Family, &Membership),
        seat: Seat,
        op: CollectiveOp,
        form: Form,
    ) -> Checked<(Option<EntryId>, Vec<Area>)> {
        let (is_inter, mut areas) = (sides.remote.is_some(), Vec::new());
        let mut blocks = [Blocks::Absent, Blocks::Absent];
        for receives in [false, true] {
            let (Some(is_divided), Some(whole)) = (seat.uses(op, is_inter, receives), Block::of(call, receives)) else {
                continue;
            };
            let shares = match receives {
                _ if op == CollectiveOp::ReduceScatter => self.run.ranks_in(sides.members.len()) as usize,
                true => seat.blocks.0,
                false => seat.blocks.1,
            };
            blocks[usize::from(receives)] = match call.parameter(whole.counted).ends_with('s') {
                true if op == CollectiveOp::ReduceScatter => {
                    self.scattered_blocks(call, family, whole, shares, is_divided, &mut areas)?
                }
                true => self.listed_blocks(call, whole, seat, shares, form, &mut areas)?,
                false if is_divided && seat.beyond != 0 => {
                    let extent = self.mpi.datatypes.describe(whole.datatype).layout.map(|layout| layout.extent());
                    let step = self.run.space.product(&whole.count, &Scalar::from_number(extent).into());
                    for index in (0..shares).filter(|&index| seat.has_peer(index)) {
                        let shift = self.run.space.product(&step, &Value::int(index as i64));
                        areas.extend(self.check_block(call, &Block { shift, ..whole.clone() })?);
                    }
                    Blocks::Even(self.loads(call.ranks(), &whole.count, whole.datatype))
                }
                false => {
                    self.check_count(call, &whole)?;
                    let count =
                        self.run.space.product(&whole.count, &Value::int(if is_divided { shares as i64 } else { 1 }));
                    areas.extend(self.check_block(call, &Block { count, ..whole.clone() })?);
                    Blocks::Even(self.loads(call.ranks(), &whole.count, whole.datatype))
                }
            };
        }
        self.check_apart(call, &areas)?;
        self.claim_areas(call.id, &areas);
        if self.uncertainty().is_some() {
            return Ok((None, Vec::new()));
        }
        let (roots, operator) =
            (call.role(Role::Root), call.signature.position(Role::Op).map(|it| call.it.argument(it)));
        let operator =
            operator.and_then(|it| number(&it, 0)).map(|it| mpi::handle_name(it).unwrap_or("an operator of its own"));
        let has_root = call.signature.position(Role::Root).is_some() && !is_inter;
        let [sent, received] = blocks;
        let part = Part {
            circle: self.circle(family, sides, 0),
            op: Some(op)
                .filter(|_| !is_inter && matches!(call.kind(), Kind::Collective(..)) && !self.expects_error(call)),
            root: per_rank(call.ranks(), &[&roots], |lane| number(&roots, lane).filter(|_| has_root)),
            operator,
            sent,
            received,
            patience: patience_of(call),
        };
        let entry = self.record(call.ranks(), call.id, Deed::Collective(Box::new(part)));
        if patience_of(call) == Patience::Blocks {
            self.deliver_areas(call.id, &areas);
        }
        Ok((entry, areas))
    }

    /// The first items of the array at that position. `None` if there are too many.
    fn list(&mut self, call: &Call, position: usize, length: usize) -> Checked<Option<Vec<Value>>> {
        let (pointers, name) = (call.it.argument(position), call.parameter(position));
        self.require(call, &[], &[&pointers], |lane| {
            (length > 0 && pointers.at(lane) == Scalar::ZERO).then(|| format!("passes a null pointer as `{name}`"))
        })?;
        let bytes = length as u64 * call.signature.call.parameters[position].item_bytes(self.run.vendor());
        self.check_room(call, [position, position], &Value::int(bytes as i64))?;
        if length * call.ranks().len() > MOST_LISTED {
            self.omit(call.ranks(), call.id, "its members list more counts than are compared", None);
            return Ok(None);
        }
        Ok(Some(
            (0..length as i64)
                .map(|index| call.signature.element(self.run, &call.it, position, &Value::int(index)))
                .collect(),
        ))
    }

    fn listed_blocks(
        &mut self,
        call: &Call,
        whole: Block,
        seat: Seat,
        shares: usize,
        form: Form,
        areas: &mut Vec<Area>,
    ) -> Checked<Blocks> {
        let displaced =
            call.signature.position(if whole.writes { Role::ReceiveDisplacements } else { Role::SendDisplacements });
        let Some(displaced) = displaced else { return Ok(Blocks::Absent) };
        let (Some(counts), Some(places)) =
            (self.list(call, whole.counted, shares)?, self.list(call, displaced, shares)?)
        else {
            return Ok(Blocks::Absent);
        };
        let datatypes = if form == Form::W { self.list(call, whole.typed, shares)? } else { None };
        let extent = self.mpi.datatypes.describe(whole.datatype).layout.map(|layout| layout.extent());
        let unit = Value::from(if form == Form::W { Scalar::int(1) } else { Scalar::from_number(extent) });
        let (mut loads, first) = (Vec::new(), areas.len());
        for (index, (count, place)) in counts.into_iter().zip(places).enumerate() {
            let count = if seat.has_peer(index) { count } else { Value::int(0) };
            let shift = if form == Form::W { place } else { self.run.space.product(&place, &unit) };
            let handles = datatypes.as_ref().map_or(whole.datatype.into(), |datatypes| datatypes[index].clone());
            let mut load = vec![None; if handles.stored().len() > 1 { call.ranks().len() } else { 0 }];
            for (datatype, part) in Subgroup::by_value(call.ranks(), &handles) {
                let block = Block {
                    displaced: Some(displaced),
                    count: count.of(&part),
                    datatype,
                    shift: shift.of(&part),
                    ..whole
                };
                areas.extend(match part.is_whole() {
                    true => self.check_block(call, &block)?,
                    false => self.check_block(&call.of(&part), &block)?,
                });
                let own = self.loads(&part.ranks, &block.count, datatype);
                match part.is_whole() {
                    true => loads.push(own),
                    false => (0..part.ranks.len()).for_each(|lane| load[part.lane(lane)] = *own.at(lane)),
                }
            }
            loads.extend((!load.is_empty()).then(|| load.into_iter().collect()));
        }
        if whole.writes {
            self.check_distinct_blocks(call, displaced, &areas[first..]);
        }
        Ok(Blocks::Listed(loads))
    }

    /// No byte may be received from two members. The first rank's blocks stand for all.
    fn check_distinct_blocks(&mut self, call: &Call, displaced: usize, areas: &[Area]) {
        let rank = call.ranks()[0];
        let mut bounds: Vec<_> =
            areas.iter().filter(|it| it.is_dense() && it.ranks[0] == rank).map(|it| it.bounds(0)).collect();
        bounds.sort_unstable_by_key(|bounds| bounds.start);
        if bounds.windows(2).any(|pair| pair[0].end > pair[1].start) {
            let message = format!("rank {rank} passes counts and `{}` whose blocks overlap", call.parameter(displaced));
            let ranks = Ranks::one(rank);
            let mut fault = self.own.history.fault(Rule::InvalidArgument, call.id, ranks, message);
            fault.culprits = Some((call.it.call.instruction, vec![displaced]));
            self.report(call.id, fault);
        }
    }

    /// Those of `MPI_Reduce_scatter`, which sends them all and receives its own. `has_all` tells which the buffer holds.
    fn scattered_blocks(
        &mut self,
        call: &Call,
        family: &Family,
        whole: Block,
        shares: usize,
        has_all: bool,
        areas: &mut Vec<Area>,
    ) -> Checked<Blocks> {
        let Some(counts) = self.list(call, whole.counted, shares)? else { return Ok(Blocks::Absent) };
        let (mut total, mut loads) = (Value::int(0), Vec::new());
        for count in &counts {
            self.check_count(call, &Block { count: count.clone(), ..whole.clone() })?;
            total = self.run.space.long_binary(BinaryOp::Add, &total, count);
            loads.push(self.loads(call.ranks(), count, whole.datatype));
        }
        let own = Value::from_fn(call.ranks().len(), |lane| {
            counts[family.rank.at(call.ranks()[lane]).bits as usize].at(lane)
        });
        areas.extend(self.check_block(call, &Block { count: if has_all { total } else { own }, ..whole.clone() })?);
        Ok(if whole.writes { Blocks::Listed(loads) } else { Blocks::Absent })
    }
}

fn patience_of(call: &Call) -> Patience {
    if call.signature.call.makes_request() { Patience::Returns } else { Patience::Blocks }
}
