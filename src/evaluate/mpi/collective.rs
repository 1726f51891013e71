//! Brings the members of a collective together, or finds that it is not certain who meets whom.
//!
//! Every member waits for all others, also in a call that does not block. If that leaves no rank able to go on, the
//! calls that do not block are let go, with unknown results.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::Mpi;
use super::communicator::{Family, FamilyId, Members, Membership};
use super::data::Buffer;
use super::signature::Signature;
use crate::diagnostic::Diagnostic;
use crate::evaluate::execution::Invocation;
use crate::evaluate::schedule::Waiting;
use crate::evaluate::values::{DoubtId, Scalar, Subgroup, Value};
use crate::mpi::{CollectiveOp, Completion, Kind, Role};
use crate::traffic::WorldRank;

/// The ranks that have come to a collective, while others have not.
#[derive(Clone)]
pub struct Gathering {
    parties: Vec<Invocation>,
    arrived: usize,
    /// Whether no MPI lets any member leave before all have come.
    holds_everyone: bool,
    blocks: bool,
}

/// By family, lowest member and, for `MPI_Comm_create_group`, group.
pub type Gatherings = BTreeMap<(FamilyId, WorldRank, i64), Gathering>;

/// All the members of one collective, in the groups in which they came.
pub struct Meeting {
    pub family: Rc<Family>,
    pub communicator: Membership,
    pub parties: Vec<Invocation>,
}

impl Meeting {
    /// For each rank of the communicator, its party and its lane there.
    pub fn seats(&self) -> Vec<(usize, usize)> {
        let mut seats = vec![(0, 0); self.communicator.members.len()];
        for (index, party) in self.parties.iter().enumerate() {
            for (lane, &rank) in party.ranks().iter().enumerate() {
                let seat = seats.get_mut(self.family.rank.at(rank).bits as usize);
                seat.into_iter().for_each(|seat| *seat = (index, lane));
            }
        }
        seats
    }
}

fn completion(signature: &Signature) -> Completion {
    match signature.call.kind {
        Kind::Collective(_, _, completion) | Kind::Neighbour(_, _, completion) => completion,
        _ if signature.position(Role::Request).is_some() => Completion::Immediate,
        _ => Completion::Blocking,
    }
}

impl Mpi<'_, '_> {
    /// Whether no member can leave before all have come. An empty reduction need not wait, and on an
    /// intercommunicator a member waits only for the other group.
    fn holds_everyone(&mut self, it: &Invocation, signature: &Signature, family: &Family) -> bool {
        match signature.call.kind {
            _ if family.is_inter() => false,
            Kind::Collective(CollectiveOp::Barrier, _, Completion::Blocking) => true,
            Kind::Collective(CollectiveOp::Allreduce, _, Completion::Blocking) => {
                let bytes = self.buffers().size_of(&Buffer::received(it, signature));
                bytes.stored().iter().all(|bytes| bytes.number().is_ok_and(|bytes| bytes > 0))
            }
            _ => false,
        }
    }

    /// The root of a broadcast, if no member can leave before it has come.
    fn awaited_root(&self, it: &Invocation, signature: &Signature, family: &Family) -> Option<WorldRank> {
        let blocks = matches!(signature.call.kind, Kind::Collective(CollectiveOp::Broadcast, _, Completion::Blocking));
        let number = |role| signature.get(it, role).at(0).number().ok();
        let size = self.datatypes.describe(signature.get(it, Role::ReceiveType).at(0)).size.ok()?;
        (blocks && !family.is_inter() && number(Role::ReceiveCount)? > 0 && size > 0).then_some(())?;
        family.of(it.ranks()[0])?.peers().get(number(Role::Root)? as usize).copied()
    }

    /// Of a call that has been made.
    pub fn signature_of(&self, it: &Invocation) -> Rc<Signature> {
        self.signatures[it.function].clone()
    }

    pub fn collective(&mut self, it: &Invocation, signature: &Signature) {
        let completion = completion(signature);
        let request = (completion == Completion::Immediate).then(|| self.new_request(it, signature, false));
        for (family, part) in self.registry.families(self.run, it.ranks(), &signature.get(it, Role::Communicator)) {
            let (it, first) = (it.of(&part), self.run.log.len());
            self.buffers().record_collective(&it, signature, &family, request);
            if completion == Completion::Persistent {
                let why = self.run.doubt_in(&it, "sets up a persistent collective, whose starts are not followed");
                self.run.repeat_unknown(first, why);
                self.buffers().expose_received(&it, signature, why);
                self.prepare_idle(&it, signature);
                continue;
            }
            let family = match family {
                Ok(family) => family,
                Err(why) => {
                    let handle = signature.get(&it, Role::Communicator).at(0);
                    if self.registry.unknown_node(handle).is_none() {
                        self.channels.break_family(&mut self.run.space.doubts, None, why);
                    }
                    self.go_alone(&it, signature, None, why);
                    continue;
                }
            };
            if let Kind::Collective(op, ..) = signature.call.kind
                && let Some(why) = self.channels.why_collective_doubted(family.id, op)
            {
                self.go_alone(&it, signature, Some(&family), why);
                continue;
            }
            // Under an unknown branch nobody may wait, so all members must be in this very call.
            let all_meet = self.run.is_together(it.ranks()) && !family.is_inter() && self.gatherings.is_empty();
            let uncertainty = self.run.uncertainty().filter(|_| !all_meet);
            match self.channels.why_broken(family.id).or(uncertainty) {
                Some(why) => {
                    self.channels.break_family(&mut self.run.space.doubts, Some(family.id), why);
                    self.go_alone(&it, signature, Some(&family), why);
                }
                None => self.gather(&it, signature, family),
            }
        }
    }

    /// Whether no rank that waits in a collective can leave it before `rank` has come.
    pub fn collectives_wait_for(&self, rank: WorldRank) -> bool {
        self.gatherings.iter().all(|(key, gathering)| {
            let (family, first) = (self.registry.family(key.0), &gathering.parties[0]);
            gathering.holds_everyone
                || gathering.blocks && self.awaited_root(first, &self.signature_of(first), &family) == Some(rank)
        })
    }

    /// The call without its other members.
    fn go_alone(&mut self, it: &Invocation, signature: &Signature, family: Option<&Rc<Family>>, why: DoubtId) {
        let why = self.run.space.doubts.bare(why);
        match signature.call.kind {
            Kind::NewCommunicator => self.create_alone(it, signature, family, why),
            _ => self.buffers().spoil_collective(it, signature, family.map(|family| &**family), why),
        }
    }

    fn gather(&mut self, it: &Invocation, signature: &Signature, family: Rc<Family>) {
        let (mut meetings, mut woken) = (Vec::new(), Vec::new());
        let holds_everyone = self.holds_everyone(it, signature, &family);
        let groups = if signature.name() == "Comm_create_group" { it.argument(1) } else { Scalar::ZERO.into() };
        for (communicator, part) in family.split(it.ranks()) {
            for (group, inner) in Subgroup::by_value(&part.ranks, &groups.of(&part)) {
                let party = it.of(&part.narrowed(inner));
                let members: Result<Members, DoubtId> = if group == Scalar::ZERO {
                    Ok(communicator.members.clone())
                } else {
                    self.registry.members_of(group)
                };
                let members = match members {
                    Ok(members) if group == Scalar::ZERO || members.contains(&party.ranks()[0]) => members,
                    failed => {
                        let why = failed.err().unwrap_or(self.run.space.doubts.undefined);
                        self.channels.break_family(&mut self.run.space.doubts, Some(family.id), why);
                        self.go_alone(&party, signature, Some(&family), why);
                        continue;
                    }
                };
                let remote = communicator.remote.as_deref().unwrap_or_default();
                let key =
                    (family.id, remote.first().map_or(members[0], |&other| other.min(members[0])), group.bits as i64);
                let (expected, ranks) = (members.len() + remote.len(), party.ranks().clone());
                let parties = if ranks.len() == expected {
                    vec![party]
                } else {
                    let fresh = Gathering { parties: Vec::new(), arrived: 0, holds_everyone: true, blocks: true };
                    let gathering = self.gatherings.entry(key).or_insert(fresh);
                    gathering.arrived += ranks.len();
                    gathering.holds_everyone &= holds_everyone;
                    gathering.blocks &= completion(signature) == Completion::Blocking;
                    gathering.parties.push(party);
                    if gathering.arrived < expected {
                        self.scheduler.park(self.run, it, &ranks, Waiting::Collective);
                        continue;
                    }
                    self.gatherings.remove(&key).map_or(Vec::new(), |gathering| gathering.parties)
                };
                woken.extend(parties[..parties.len() - 1].iter().flat_map(|party| party.ranks().iter()));
                let communicator = Membership { members, ..communicator.clone() };
                meetings.push(Meeting { family: family.clone(), communicator, parties });
            }
        }
        meetings.retain(|meeting| self.is_one_call(meeting, signature));
        if meetings.iter().any(|it| it.communicator.members.len() == self.run.space.world) && !self.run.is_speculating()
        {
            if holds_everyone {
                self.mailboxes.note_barrier();
                self.run.order_reads(None);
            } else if let Some(root) = self.awaited_root(it, signature, &family) {
                self.run.order_reads(Some(root));
            }
        }
        if signature.call.kind == Kind::NewCommunicator {
            self.create(it, signature, meetings, &mut woken);
        } else {
            for meeting in &meetings {
                if !self.members_disagree(meeting, signature) {
                    self.warn_of_roots(meeting, signature);
                    self.prepare_own_reduction(meeting, signature);
                    self.buffers().move_data(meeting, signature);
                }
            }
        }
        self.scheduler.wake(self.run, woken);
    }

    fn warn_of_roots(&mut self, meeting: &Meeting, signature: &Signature) {
        let Some(position) = signature.position(Role::Root).filter(|_| !meeting.family.is_inter()) else { return };
        let mut roots = meeting.parties.iter().flat_map(|party| {
            let stored = party.arguments.get(position).map_or(&[][..], Value::stored).iter().zip(party.ranks().iter());
            stored.filter(|it| it.0.is_plain()).map(|(root, rank)| (root.bits as i64, rank, party.call.span))
        });
        if let Some((first, other, _)) = roots.next()
            && let Some((root, rank, span)) = roots.find(|it| it.0 != first)
            && self.run.uncertainty().is_none()
        {
            let message = format!("rank {rank} names root {root} here, while rank {other} names root {first}");
            self.run.log.report_misuse(Diagnostic::warning(message).at(self.run.program.sources.position(span)));
        }
    }

    /// Reports members that meet in different calls, and lets them go.
    fn is_one_call(&mut self, meeting: &Meeting, signature: &Signature) -> bool {
        let Some(other) = meeting.parties.iter().find(|party| self.signature_of(party).name() != signature.name())
        else {
            return true;
        };
        let message = format!(
            "rank {} calls `{}` here, while other members call `{}`",
            other.ranks()[0],
            self.signature_of(other).call.name,
            signature.call.name
        );
        self.run.log.report_misuse(Diagnostic::warning(message).at(self.run.program.sources.position(other.call.span)));
        let why = self.run.doubt_in(other, "meets another collective");
        self.channels.break_family(&mut self.run.space.doubts, Some(meeting.family.id), why);
        for party in &meeting.parties {
            self.go_alone(party, &self.signature_of(party), Some(&meeting.family), why);
        }
        false
    }

    /// Lets go the ranks that wait on a doubted communicator, and with `unblocking` those in calls that do not block.
    /// Tells whether there were any.
    pub fn disband_gatherings(&mut self, unblocking: bool) -> bool {
        let unblocked = self.gatherings.iter().filter(|it| unblocking && !it.1.blocks);
        for (family, party) in unblocked.map(|(key, it)| (key.0, it.parties[0].clone())).collect::<Vec<_>>() {
            let why = self.run.doubt_in(&party, "completes in an order that is not followed");
            self.channels.break_family(&mut self.run.space.doubts, Some(family), why);
        }

        let doubted: Vec<_> =
            self.gatherings.keys().filter_map(|&key| Some((key, self.channels.why_broken(key.0)?))).collect();
        let mut parties: Vec<_> = Vec::new();
        for (key, why) in doubted {
            parties.extend(
                self.gatherings.remove(&key).into_iter().flat_map(|it| it.parties).map(|party| (party, key.0, why)),
            );
        }
        if let Some(why) = self.channels.why_any_broken() {
            for head in self.bridgeheads.drain(..) {
                parties.extend(head.parties.into_iter().map(|party| (party, head.family, why)));
            }
        }
        let mut woken: Vec<WorldRank> = Vec::new();
        for (party, family, why) in parties {
            self.go_alone(&party, &self.signature_of(&party), Some(&self.registry.family(family)), why);
            woken.extend(party.ranks().iter());
        }
        let any = !woken.is_empty();
        self.scheduler.wake(self.run, woken);
        any
    }
}
