//! MPI calls in code that is skimmed: they may happen any number of times, in any order.

use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::communicator::world_ranks;
use super::data::Buffer;
use super::signature::Signature;
use super::{Mpi, MpiState};
use crate::evaluate::execution::{CallPath, Execution, Invocation};
use crate::evaluate::memory::RankChoices;
use crate::evaluate::schedule::Scheduler;
use crate::evaluate::values::{DoubtId, Scalar, Shape, Subgroup, Value};
use crate::mpi::{self, Completion, Kind, Role};
use crate::traffic::{Action, Collective, Message, PerRank, Ranks, SiteId, Times, Volume, WorldRank};

/// One of the calls at a send, all the ranks that may make it, and the numbers that they may give as its destination.
pub struct SkimmedSend {
    pub it: Invocation,
    pub ranks: Ranks,
    pub peers: RankChoices,
}

impl MpiState {
    /// Whether calls have no effects but those on their arguments and on messages.
    pub fn allows_skim(&self) -> bool {
        !self.is_serving()
            && !self.errors.may_return()
            && self.registry.far_reaching_ops.is_empty()
            && self.exchange.requests.carries_nothing()
    }

    /// The call's communicator, if it has one known handle on all the ranks.
    pub fn known_communicator(&mut self, run: &mut Execution, it: &Invocation) -> Option<Scalar> {
        let Value::Same(handle) = self.signatures[it.function].get(it, Role::Communicator) else { return None };
        self.registry.family_of(run, handle).is_ok().then_some(handle)
    }

    /// Makes unknown what the call may write. Tells whether that is all that it does, apart from communicating.
    pub fn skim(
        &mut self,
        run: &mut Execution,
        scheduler: &mut Scheduler,
        it: &Invocation,
        call: &'static mpi::MpiFunction,
        why: DoubtId,
    ) -> bool {
        let signature = self.signatures.entry(it.function).or_insert_with(|| Rc::new(Signature::new(call))).clone();
        self.with(run, scheduler).skim(it, &signature, why)
    }

    /// Records what those ranks may have done in a skim, and doubts what that leaves open.
    pub fn record_skimmed(
        &mut self,
        run: &mut Execution,
        scheduler: &mut Scheduler,
        ranks: &Ranks,
        sends: &[SkimmedSend],
        collectives: Vec<&Invocation>,
        why: DoubtId,
    ) {
        let (mut mpi, mut recorded) = (self.with(run, scheduler), FxHashSet::default());
        let first = mpi.run.log.len();
        sends.iter().for_each(|send| mpi.record_skimmed_send(send, why));
        for it in collectives {
            let communicator = mpi.signature_of(it).get(it, Role::Communicator);
            for (handle, _) in Subgroup::by_value(it.ranks(), &communicator) {
                if recorded.insert((it.call.instruction, it.function, handle)) {
                    mpi.record_skimmed_collective(it, ranks, handle, why);
                }
            }
        }
        mpi.run.repeat_unknown(first, why);
        mpi.doubt_messages(ranks, why);
    }
}

impl Mpi<'_, '_> {
    fn skim(&mut self, it: &Invocation, signature: &Signature, why: DoubtId) -> bool {
        match signature.call.kind {
            _ if signature.call.is_persistent() => return false,
            Kind::Send(..) | Kind::Receive(_) | Kind::Sendrecv { .. } | Kind::Wait(_) | Kind::Test(_) => {}
            Kind::Probe { matched: false, .. }
            | Kind::Collective(_, _, Completion::Blocking | Completion::Immediate) => {}
            Kind::Local if signature.only_answers() => {}
            _ => return false,
        }
        if signature.position(Role::Destination).is_some() {
            let held = self.buffers().unread(&signature.get(it, Role::SendBuffer), why);
            self.run.space.note_traveller(Scalar::unknown(held));
        }
        let buffer = signature.position(Role::ReceiveBuffer).map(|position| signature.call.parameters[position].name);
        if let Kind::Collective(..) = signature.call.kind {
            for (family, part) in self.registry.families(self.run, it.ranks(), &signature.get(it, Role::Communicator)) {
                self.buffers().spoil_collective(&it.of(&part), signature, family.as_deref().ok(), why);
            }
        } else if buffer.is_some() {
            self.spoil_received(it.ranks(), &Buffer::received(it, signature), why);
        }
        signature.spoil_some(self.run, it, why, &|name| Some(name) != buffer);
        match signature.call.returns_code() && !signature.call.is(mpi::Trait::Fallible) {
            true => self.run.set_result(it, Value::int(0), Some(Shape::INT)),
            false => self.run.set_unknown_result(it, why),
        }
        true
    }

    /// A skim does not tell the paths to a call apart.
    fn site_on_any_path(&mut self, it: &Invocation) -> SiteId {
        let context =
            self.run.contexts.intern(CallPath { call: None, function: self.run.frames[it.group.frame].function });
        self.run.site_in(context, it.call.instruction, it.function)
    }

    fn record_perhaps(&mut self, ranks: &Ranks, site: SiteId, action: Action, why: DoubtId) {
        let (first, cause) = (self.run.log.len(), self.run.cause(why));
        self.run.record(ranks, site, action);
        self.run.log.wrap(first, Times::Maybe(cause));
    }

    fn record_skimmed_send(&mut self, SkimmedSend { it, ranks, peers }: &SkimmedSend, why: DoubtId) {
        let (site, cause) = (self.site_on_any_path(it), self.run.cause(why));
        let family = self.registry.family_of(self.run, self.signature_of(it).get(it, Role::Communicator).at(0));
        let mut senders = Some(Subgroup::whole(ranks));
        for index in 0.. {
            senders = senders.and_then(|it| Subgroup::filter(&it.ranks, |lane| peers.of(it.ranks[lane]).len() > index));
            let Some(Subgroup { ranks, .. }) = &senders else { break };
            let numbers = Value::from_fn(ranks.len(), |lane| Scalar::int(peers.of(ranks[lane])[index]));
            let peers = world_ranks(self.run, ranks, &family, &numbers);
            let Some(part) = Subgroup::filter(ranks, |lane| peers.at(lane).bits as i64 >= 0) else { continue };
            let message = Message {
                communicator: family.as_ref().map_or(PerRank::Same(None), |family| family.ids(&part.ranks, |id| id)),
                peer: self.run.known(&peers.of(&part), None, |peer| WorldRank(peer as u32)),
                tag: PerRank::Same(None),
                bytes: PerRank::Same(Err(cause)),
                request: None,
            };
            self.record_perhaps(&part.ranks, site, Action::Send(message), why);
        }
    }

    fn record_skimmed_collective(&mut self, it: &Invocation, ranks: &Ranks, handle: Scalar, why: DoubtId) {
        let (signature, family) = (self.signature_of(it), self.registry.family_of(self.run, handle));
        let Kind::Collective(op, ..) = signature.call.kind else { return };
        let (site, cause) = (self.site_on_any_path(it), self.run.cause(why));
        match &family {
            Ok(family) if ranks.len() == self.run.space.world => self.channels.doubt_collective(family.id, op, why),
            _ => self.channels.break_family(&mut self.run.space.doubts, family.as_ref().ok().map(|it| it.id), why),
        }
        let is_member = |lane: usize| family.as_ref().ok().is_none_or(|family| family.of(ranks[lane]).is_some());
        let Some(Subgroup { ranks, .. }) = Subgroup::filter(ranks, is_member) else { return };
        let collective = Collective {
            kind: op.into(),
            communicator: family.map_or(PerRank::Same(Err(cause)), |family| family.ids(&ranks, |id| id.ok_or(cause))),
            root: signature.position(Role::Root).map(|_| PerRank::Same(Err(cause))),
            volume: Volume::Block(PerRank::Same(Err(cause))),
            request: None,
        };
        self.record_perhaps(&ranks, site, Action::Collective(collective), why);
    }
}
