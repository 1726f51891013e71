//! New communicators.

use std::rc::Rc;

use super::Mpi;
use super::collective::Meeting;
use super::communicator::{Family, FamilyId, Members, Membership, world_ranks};
use super::point::{Channel, MessageEnd};
use super::signature::Signature;
use super::topology::with_topology;
use crate::evaluate::execution::{Halt, Invocation};
use crate::evaluate::schedule::Waiting;
use crate::evaluate::values::{DoubtId, Scalar, Subgroup, Value};
use crate::mpi::handles;
use crate::traffic::WorldRank;

/// One side of `MPI_Intercomm_create`, which waits for the other.
#[derive(Clone)]
pub struct Bridgehead {
    pub family: FamilyId,
    pub parties: Vec<Invocation>,
    members: Members,
    /// The two leaders, its own first, and the tag.
    key: (WorldRank, WorldRank, i64),
}

/// Calls whose result each rank can tell without the others.
fn is_local(name: &str) -> bool {
    name.contains("dup")
        || matches!(name, "Cart_create" | "Cart_sub" | "Graph_create" | "Comm_create" | "Comm_create_group")
}

fn output(it: &Invocation, signature: &Signature) -> Value {
    let mut parameters = signature.call.parameters.iter();
    parameters.rposition(|it| it.name.contains("comm")).map_or(Value::int(0), |position| it.argument(position))
}

/// The two ends of an intercommunicator. With one side missing there is none.
fn facing(sides: &[Members]) -> Vec<Membership> {
    let end = |own: &Members, far: &Members| Membership { remote: Some(far.clone()), ..Membership::plain(own.clone()) };
    if let [one, other] = sides { vec![end(one, other), end(other, one)] } else { Vec::new() }
}

impl Mpi<'_, '_> {
    /// `woken` holds the members that came earlier. Those that must wait longer are taken off it.
    pub fn create(
        &mut self,
        it: &Invocation,
        signature: &Signature,
        meetings: Vec<Meeting>,
        woken: &mut Vec<WorldRank>,
    ) {
        let (mut drafts, mut parties) = (Vec::new(), Vec::new());
        let mut unpaired = Vec::new();
        for meeting in meetings {
            let made = match signature.name() {
                "Intercomm_create" => self.bridgehead(&meeting).map(|head| {
                    let heads = &mut self.bridgeheads;
                    let Some(other) = heads.iter().position(|other| other.key == (head.key.1, head.key.0, head.key.2))
                    else {
                        unpaired.push(head.key);
                        return heads.push(head);
                    };
                    let other = heads.remove(other);
                    woken.extend(other.members.iter());
                    drafts.extend(facing(&[head.members.clone(), other.members.clone()]));
                    parties.extend(other.parties.into_iter().chain(head.parties));
                }),
                _ => self.drafts(&meeting, signature).map(|made| {
                    drafts.extend(made);
                    parties.extend(meeting.parties.iter().cloned());
                }),
            };
            if let Err(why) = made {
                let why = self.run.space.doubts.private(why);
                if self.splits_into_nodes(&meeting, signature) {
                    let handle = self.registry.add_unknown_node(why);
                    meeting.parties.iter().for_each(|it| self.store_handle(it.ranks(), &output(it, signature), handle));
                } else {
                    meeting.parties.iter().for_each(|party| self.store_unknown_communicator(party, signature, why));
                }
            }
        }
        let waiting: Vec<Bridgehead> =
            self.bridgeheads.iter().filter(|head| unpaired.contains(&head.key)).cloned().collect();
        for head in waiting {
            woken.retain(|rank| !head.members.contains(rank));
            if let Some(party) = head.parties.last() {
                self.scheduler.park(self.run, it, party.ranks(), Waiting::Collective);
            }
        }
        if !parties.is_empty() {
            self.hand_out(drafts, &parties, signature);
        }
    }

    fn hand_out(&mut self, drafts: Vec<Membership>, parties: &[Invocation], signature: &Signature) -> FamilyId {
        self.run.space.meter.spend_on_lanes(16 * drafts.iter().map(|draft| draft.members.len()).sum::<usize>());
        let family = self.registry.add_family(drafts, &mut self.run.log.traffic);
        if signature.name().contains("dup")
            && parties.iter().all(|party| {
                let parents = self.registry.families(self.run, party.ranks(), &party.argument(0));
                parents.iter().all(|it| it.0.as_ref().is_ok_and(|parent| self.registry.worlds.contains(&parent.id)))
            })
        {
            self.registry.worlds.insert(family.id);
        }
        for party in parties {
            let handle =
                family.property(party.ranks(), Scalar::int(handles().comm_null), |_| Scalar::int(family.handle()));
            self.store_handles(party.ranks(), &output(party, signature), handle);
        }
        family.id
    }

    fn store_unknown_communicator(&mut self, it: &Invocation, signature: &Signature, why: DoubtId) {
        let why = self.run.space.doubts.number(why);
        self.registry.note_unknown(self.run.space.doubts[why].reason);
        self.store_handles(it.ranks(), &output(it, signature), Value::unknown(why));
    }

    /// The members of the new communicator may still be known, but its messages are never matched.
    pub fn create_alone(&mut self, it: &Invocation, signature: &Signature, family: Option<&Rc<Family>>, why: DoubtId) {
        let needs_other_side = |family: &Family| family.is_inter() && !signature.name().contains("dup");
        let Some(family) = family.filter(|family| is_local(signature.name()) && !needs_other_side(family)) else {
            return self.store_unknown_communicator(it, signature, why);
        };
        for (communicator, part) in family.split(it.ranks()) {
            let meeting =
                Meeting { family: family.clone(), communicator: communicator.clone(), parties: vec![it.of(&part)] };
            match self.drafts(&meeting, signature) {
                Ok(drafts) => {
                    let made = self.hand_out(drafts, &meeting.parties, signature);
                    self.registry.made_alone.insert(made);
                    self.channels.break_family(&mut self.run.space.doubts, Some(made), why);
                    self.taint(MessageEnd::Receiver, &part.ranks, Channel { family: Some(made), tag: None }, why);
                }
                Err(why) => self.store_unknown_communicator(&meeting.parties[0], signature, why),
            }
        }
    }

    fn drafts(&mut self, meeting: &Meeting, signature: &Signature) -> Result<Vec<Membership>, DoubtId> {
        let old = &meeting.communicator;
        let mirrored = old
            .remote
            .clone()
            .map(|remote| Membership { remote: Some(old.members.clone()), ..Membership::plain(remote) });
        match signature.name() {
            name if name.contains("dup") => Ok([old.clone()].into_iter().chain(mirrored).collect()),
            "Intercomm_merge" => self.merged(meeting),
            "Comm_split" => self.split(meeting, &|_, colour| Ok(colour)),
            "Comm_create" | "Comm_create_group" => {
                let mut handles: Vec<Scalar> =
                    meeting.parties.iter().flat_map(|party| party.argument(1).stored().to_vec()).collect();
                handles.sort_unstable_by_key(|handle| handle.bits);
                handles.dedup();
                let groups: Vec<Members> =
                    handles.into_iter().map(|it| self.registry.members_of(it)).collect::<Result<_, _>>()?;
                let groups: Vec<Members> = groups.into_iter().filter(|members| !members.is_empty()).collect();
                Ok(if old.remote.is_some() {
                    facing(&groups)
                } else {
                    groups.into_iter().map(Membership::plain).collect()
                })
            }
            "Comm_split_type" => self.split_by_node(meeting),
            _ => with_topology(self.run, meeting, signature),
        }
    }

    fn splits_into_nodes(&self, meeting: &Meeting, signature: &Signature) -> bool {
        let shared = self.run.vendor().constant("MPI_COMM_TYPE_SHARED").map(Value::int);
        signature.name() == "Comm_split_type"
            && meeting.communicator.remote.is_none()
            && meeting.parties.iter().all(|party| Some(party.argument(1)) == shared)
    }

    fn split_by_node(&mut self, meeting: &Meeting) -> Result<Vec<Membership>, DoubtId> {
        let (first, nodes) = (&meeting.parties[0], self.run.setting.options.nodes.clone());
        let remedy = nodes.is_none().then(|| "--ranks-per-node K".into());
        let why =
            self.run.halt_doubt(first, &Halt::Unmodelled { why: "depends on where the ranks run".into(), remedy });
        let nodes = nodes.filter(|_| meeting.communicator.remote.is_none()).ok_or(why)?;
        let shared = self.run.vendor().constant("MPI_COMM_TYPE_SHARED");
        let made =
            self.split(meeting, &|rank, kind| nodes(rank).filter(|_| Some(kind) == shared).map(i64::from).ok_or(why))?;
        self.run.log.assume("ranks share memory if, and only if, the options put them on one node".into());
        Ok(made)
    }

    /// `colour_of` is given each rank and its argument 1, unless that is `MPI_UNDEFINED`.
    fn split(
        &mut self,
        meeting: &Meeting,
        colour_of: &dyn Fn(WorldRank, i64) -> Result<i64, DoubtId>,
    ) -> Result<Vec<Membership>, DoubtId> {
        let (undefined, mut order) = (self.run.constants().undefined, Vec::new());
        let side = |rank: WorldRank| meeting.family.of(rank).map(|own| own.members[0]);
        for party in &meeting.parties {
            let (colours, keys) = (party.argument(1), party.argument(2));
            for (lane, &rank) in party.ranks().iter().enumerate() {
                let colour = colours.at(lane).number()?;
                if colour != undefined {
                    let colour = colour_of(rank, colour)?;
                    order.push((colour, side(rank), keys.at(lane).number()?, meeting.family.rank.at(rank).bits, rank));
                }
            }
        }
        order.sort_unstable();
        let drafts = order.chunk_by(|a, b| a.0 == b.0).flat_map(|colour| {
            let sides = colour.chunk_by(|a, b| a.1 == b.1).map(|side| side.iter().map(|member| member.4).collect());
            match meeting.communicator.remote {
                Some(_) => facing(&sides.collect::<Vec<_>>()),
                None => sides.map(Membership::plain).collect(),
            }
        });
        Ok(drafts.collect())
    }

    fn merged(&mut self, meeting: &Meeting) -> Result<Vec<Membership>, DoubtId> {
        let sides = [&meeting.communicator.members, meeting.communicator.peers()];
        let is_high = |side: &Members| {
            let found =
                meeting.parties.iter().find_map(|party| Some(party.argument(1).at(party.ranks().lane_of(side[0])?)));
            found.map_or(Ok(0), Scalar::number).map(|high| high != 0)
        };
        match (is_high(sides[0])?, is_high(sides[1])?) {
            (false, true) => Ok(vec![Membership::plain([&sides[0][..], sides[1]].concat().into())]),
            (true, false) => Ok(vec![Membership::plain([&sides[1][..], sides[0]].concat().into())]),
            _ => Err(self.run.doubt_in(&meeting.parties[0], "leaves the order of the two groups to MPI")),
        }
    }

    fn bridgehead(&mut self, meeting: &Meeting) -> Result<Bridgehead, DoubtId> {
        let (members, undefined) = (meeting.communicator.members.clone(), self.run.space.doubts.undefined);
        let leader = *members.get(meeting.parties[0].argument(1).at(0).number()? as usize).ok_or(undefined)?;
        let seat = meeting.parties.iter().find_map(|party| Some((party, party.ranks().lane_of(leader)?)));
        let (party, lane) = seat.ok_or(undefined)?;
        let party = party.of(&Subgroup::of_lanes(party.ranks(), vec![lane as u32]));
        let bridge = self.registry.family_of(self.run, party.argument(2).at(0));
        let other = world_ranks(self.run, party.ranks(), &bridge, &party.argument(3)).at(0).number()?;
        let key = (leader, WorldRank(u32::try_from(other).map_err(|_| undefined)?), party.argument(4).at(0).number()?);
        if let Some(why) = self.run.uncertainty() {
            return Err(why);
        }
        Ok(Bridgehead { family: meeting.family.id, parties: meeting.parties.clone(), members, key })
    }
}
