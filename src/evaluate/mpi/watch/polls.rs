//! Tests, probes that do not wait, and waits for any of several requests.
//!
//! The evaluator leaves their outcome unknown. Here each gets one that MPI can give: it succeeds as soon as it can,
//! and fails only when no other rank can go on. Where that cannot be told, the evaluator takes over and the rank is lost.

use rustc_hash::FxHashSet;

use super::call::{Call, Sequels};
use super::{Checked, Watch, number};
use crate::evaluate::execution::Stage;
use crate::evaluate::mpi::communicator::{ANYBODY, NOBODY, world_ranks};
use crate::evaluate::mpi::point::{Channel, MessageEnd, Receipt};
use crate::evaluate::schedule::Waiting;
use crate::evaluate::values::{Shape, Subgroup, Value};
use crate::history::Patience;
use crate::ir::InstructionId;
use crate::mpi::{Kind, Quantity, Role, SendMode};
use crate::traffic::WorldRank;

/// After this many rounds in which ranks only poll, those in nonblocking collectives go on.
const ROUNDS_BEFORE_DISBANDING: u32 = 3;
/// After this many, the polls are taken never to end.
const MOST_IDLE_ROUNDS: u32 = 2000;

#[derive(Clone, Default)]
pub struct Polling {
    /// The ranks that wait in a poll, and those of them whose poll is to fail.
    parked: FxHashSet<WorldRank>,
    starved: FxHashSet<WorldRank>,
    /// On a reluctant course, the tests that have just failed.
    refused: FxHashSet<(WorldRank, InstructionId)>,
    /// The rounds since the history last grew, and its length then.
    idle: (u32, u32),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Outcome {
    /// It lists no active request.
    Idle,
    Waits,
    Fails,
    /// It finds its message, or completes all its requests.
    Succeeds,
    /// It completes the request with that index and number.
    Takes(i64, u32, Patience),
    Unknown,
}

impl Watch<'_, '_> {
    pub(super) fn poll(&mut self, whole: &Call, is_fresh: bool) -> Sequels {
        let (ranks, state) = (whole.ranks(), &self.own.state);
        let is_ours = |rank: WorldRank| match is_fresh {
            true => !state.processes.has_failed(rank) && !state.processes.is_lost(rank),
            false => state.polling.parked.contains(&rank),
        };
        let is_sure = self.uncertainty().is_none();
        let mut sequels = Vec::new();
        for (is_ours, part) in Subgroup::by_lane(ranks, |lane| is_sure && is_ours(ranks[lane])) {
            let call = whole.of(&part);
            if is_ours {
                self.run.set_result(&call.it, Value::int(0), Some(Shape::INT));
                if !is_fresh || !self.spins(&call) {
                    self.decide(&call, is_fresh, &mut sequels);
                }
                continue;
            }
            if is_fresh && !matches!(call.kind(), Kind::Probe { .. }) {
                self.doubt_requests(call.ranks());
            }
            sequels.extend(self.hand_on(&call));
        }
        sequels
    }

    /// Makes the call a wait, if the program does nothing but repeat it. Tells whether it did.
    fn spins(&mut self, call: &Call) -> bool {
        let listed = match call.kind() {
            Kind::Test(Quantity::One | Quantity::All) => self.freely(|watch| watch.listed(call)).unwrap_or_default(),
            Kind::Probe { .. } => Vec::new(),
            _ => return false,
        };
        if !self.mpi.with(self.run, self.scheduler).spin(&call.it, &call.signature) {
            return false;
        }
        for (entry, number) in listed {
            self.complete(&entry.part.ranks, number, call.id, Some(Patience::Blocks));
        }
        if matches!(call.kind(), Kind::Probe { .. }) {
            _ = self.freely(|watch| watch.note_found(call, Patience::Blocks));
        }
        true
    }

    fn note_found(&mut self, call: &Call, patience: Patience) -> Checked {
        for (handle, part) in Subgroup::by_value(call.ranks(), &call.role(Role::Communicator)) {
            let family = self.mpi.registry.family_of(self.run, handle).ok();
            self.note_probe(&Call { family, ..call.of(&part) }, patience, false)?;
        }
        Ok(())
    }

    fn decide(&mut self, whole: &Call, is_fresh: bool, sequels: &mut Sequels) {
        let ranks = whole.ranks();
        let mut outcomes = match whole.kind() {
            _ if self.own.arbiter.is_exhausted() => vec![Outcome::Unknown; ranks.len()],
            Kind::Wait(quantity) | Kind::Test(quantity) => self.request_outcomes(whole, quantity, is_fresh),
            _ => self.probe_outcomes(whole),
        };
        let (polling, may_fail) = (&mut self.own.state.polling, !matches!(whole.kind(), Kind::Wait(_)));
        for (outcome, rank) in outcomes.iter_mut().zip(ranks.iter()) {
            if polling.starved.remove(rank) && may_fail && *outcome == Outcome::Waits {
                *outcome = Outcome::Fails;
            }
            match outcome {
                Outcome::Waits => polling.parked.insert(*rank),
                _ => polling.parked.remove(rank),
            };
        }
        for (outcome, part) in Subgroup::by_lane(ranks, |lane| outcomes[lane]) {
            // The evaluator has not seen the call yet, however long it has waited here.
            let mut call = whole.of(&part);
            call.it.group.stage = Stage::Fresh;
            self.carry_out(&call, outcome, sequels);
        }
    }

    fn probe_outcomes(&mut self, call: &Call) -> Vec<Outcome> {
        let (ranks, any_tag) = (call.ranks(), self.run.constants().any_tag);
        let mut outcomes = vec![Outcome::Unknown; ranks.len()];
        for (family, part) in self.mpi.registry.families(self.run, ranks, &call.role(Role::Communicator)) {
            let peers = world_ranks(self.run, &part.ranks, &family, &call.role(Role::Source).of(&part));
            let (Ok(family), tags) = (family, call.role(Role::ReceiveTag).of(&part)) else { continue };
            for (lane, &rank) in part.ranks.iter().enumerate() {
                let (peer, Some(tag)) = (peers.at(lane), number(&tags, lane)) else { continue };
                let channel = Channel { family: Some(family.id), tag: (tag != any_tag).then_some(tag as i32) };
                let (channels, mailboxes) = (&mut self.mpi.exchange.channels, &mut self.mpi.mailboxes);
                mailboxes.match_mail(rank, channels, &mut self.run.space.meter);
                let is_doubted = channels.why_tainted(MessageEnd::Sender, None, channel).is_some()
                    || channels.why_tainted(MessageEnd::Receiver, Some(rank), channel).is_some();
                let is_claimed = mailboxes
                    .receives(rank)
                    .any(|it| it.is_open() && it.sender.is_none() && it.channel().overlaps(channel));
                let sender = (peer != ANYBODY).then_some(WorldRank(peer.bits as u32));
                outcomes[part.lane(lane)] = match () {
                    _ if peer == NOBODY => Outcome::Succeeds,
                    _ if peer.doubt().is_some() || is_doubted => Outcome::Unknown,
                    _ if !is_claimed && mailboxes.has_letter(rank, sender, channel) => Outcome::Succeeds,
                    _ => Outcome::Waits,
                };
            }
        }
        outcomes
    }

    fn request_outcomes(&mut self, call: &Call, quantity: Quantity, is_fresh: bool) -> Vec<Outcome> {
        let ranks = call.ranks();
        let Ok(listed) = self.listed(call) else { return vec![Outcome::Unknown; ranks.len()] };
        let mut active = vec![Vec::new(); ranks.len()];
        for (entry, number) in &listed {
            for (lane, &rank) in entry.part.ranks.iter().enumerate() {
                if !self.own.state.requests.is_idle(rank, *number) {
                    active[entry.part.lane(lane)].push((entry.index, *number));
                }
            }
        }
        let outcome =
            |(&rank, active): (&WorldRank, Vec<_>)| self.request_outcome(call, rank, quantity, &active, is_fresh);
        ranks.iter().zip(active).map(outcome).collect()
    }

    fn request_outcome(
        &mut self,
        call: &Call,
        rank: WorldRank,
        quantity: Quantity,
        active: &[(i64, u32)],
        is_fresh: bool,
    ) -> Outcome {
        let (channels, mailboxes) = (&mut self.mpi.exchange.channels, &mut self.mpi.mailboxes);
        mailboxes.match_mail(rank, channels, &mut self.run.space.meter);
        let (mut open, mut doubted) = (FxHashSet::default(), FxHashSet::default());
        for receive in mailboxes.receives(rank) {
            open.extend(receive.is_open().then_some(receive.request));
            doubted.extend(
                (!receive.is_followed || matches!(receive.outcome, Receipt::Unknown(_))).then_some(receive.request),
            );
        }
        let request = |number: u32| Some(&self.own.requests[self.own.state.requests.index_of(rank, number)? as usize]);
        let waits = matches!(call.kind(), Kind::Wait(_));
        let Some(&(first, first_number)) = active.first() else { return Outcome::Idle };
        // The evaluator lets the ranks of a deadlock go on with unknown messages.
        let is_deadlock =
            !is_fresh && !self.own.state.processes.is_any_lost() && active.iter().all(|it| doubted.contains(&it.1));
        if waits
            && (is_deadlock || active.len() == 1 && request(first_number).is_some() && !open.contains(&first_number))
        {
            return Outcome::Takes(first, first_number, Patience::Blocks);
        }
        let is_timed = |&(_, number): &(i64, u32)| match request(number).map(|it| it.kind) {
            None | Some(Kind::Send(SendMode::Synchronous, _)) => false,
            Some(Kind::Collective(..) | Kind::Neighbour(..) | Kind::NewCommunicator) => {
                channels.why_any_broken().is_none()
            }
            Some(_) => !doubted.contains(&number),
        };
        if !active.iter().all(is_timed) {
            return Outcome::Unknown;
        }
        let (is_reluctant, is_real) = (
            self.own.course.is_reluctant,
            active.iter().any(|it| request(it.1).is_some_and(|it| !it.entries.is_empty())),
        );
        let mut ready = active.iter().filter(|it| !open.contains(&it.1));
        let outcome = match quantity {
            Quantity::One | Quantity::All => (ready.count() == active.len()).then_some(Outcome::Succeeds),
            _ => if is_reluctant { ready.next_back() } else { ready.next() }
                .map(|it| Outcome::Takes(it.0, it.1, Patience::Polls)),
        };
        self.own.arbiter.has_polls |= outcome.is_some();
        let (refused, site) = (&mut self.own.state.polling.refused, (rank, call.it.call.instruction));
        match outcome {
            None => Outcome::Waits,
            Some(_) if is_reluctant && !waits && is_real && !refused.remove(&site) => {
                refused.insert(site);
                Outcome::Fails
            }
            Some(outcome) => outcome,
        }
    }

    fn carry_out(&mut self, call: &Call, outcome: Outcome, sequels: &mut Sequels) {
        let (it, signature, ranks) = (&call.it, &*call.signature, call.ranks());
        let undefined = self.run.constants().undefined;
        let answers = match (outcome, call.kind()) {
            (Outcome::Unknown, _) => {
                self.lose(ranks, call.id, "what this call finds depends on when messages arrive", None);
                self.doubt_requests(ranks);
                return sequels.extend(self.hand_on(call));
            }
            (Outcome::Waits, kind) => {
                let waiting = if matches!(kind, Kind::Wait(_)) { Waiting::Message } else { Waiting::Poll };
                return self.scheduler.park(self.run, it, ranks, waiting);
            }
            (Outcome::Idle, _) => return self.mpi.with(self.run, self.scheduler).find_nothing_active(it, signature),
            (Outcome::Fails, _) => {
                let why = self.run.doubt_in(it, "fails, and gives no status");
                self.mpi.with(self.run, self.scheduler).spoil_statuses(it, signature, why);
                [0, undefined, 0]
            }
            (Outcome::Succeeds, Kind::Test(quantity)) => {
                for (entry, number) in self.listed(call).unwrap_or_default() {
                    self.complete(&entry.part.ranks, number, call.id, Some(Patience::Polls));
                }
                self.mpi.with(self.run, self.scheduler).complete(it, signature, quantity, false);
                [1, 0, 0]
            }
            (Outcome::Succeeds, _) => {
                _ = self.note_found(call, Patience::Polls);
                self.mpi.with(self.run, self.scheduler).probe(it, signature);
                [1, 0, 0]
            }
            (Outcome::Takes(index, number, patience), _) => {
                self.complete(ranks, number, call.id, Some(patience));
                let handle =
                    self.run.space.shifted(&call.role(Role::Request), index * self.run.vendor().handle_bytes() as i64);
                self.mpi.with(self.run, self.scheduler).finish_request(
                    ranks,
                    number,
                    &handle,
                    Ok(&call.role(Role::Status)),
                );
                self.run.space.store(ranks, &call.named("array_of_indices"), 4, Value::int(index));
                [1, index, 1]
            }
        };
        for (name, answer) in ["flag", "index", "outcount"].into_iter().zip(answers) {
            self.run.space.store(ranks, &call.named(name), 4, Value::int(answer));
        }
    }

    /// Called when no rank can go on. Tells whether some can now, or with `None` leaves that to the evaluator.
    pub fn unblock(&mut self) -> Option<bool> {
        if self.scheduler.parked().count() == 0 || self.scheduler.have_all_arrived() {
            return None;
        }
        if self.decide_wildcards() {
            return Some(true);
        }
        let is_polling = |rank: &&WorldRank| self.scheduler.parked().waiting(**rank) == Some(Waiting::Poll);
        let polling: Vec<WorldRank> = self.own.state.polling.parked.iter().filter(is_polling).copied().collect();
        // In a trial the other ranks are only set aside.
        if polling.is_empty() || self.run.space.trial_depth() > 0 {
            return (!polling.is_empty()).then_some(false);
        }
        let (stamp, idle) = (self.own.history.stamp(), &mut self.own.state.polling.idle);
        *idle = (if idle.1 == stamp { idle.0 + 1 } else { 0 }, stamp);
        let rounds = idle.0;
        self.own.arbiter.spend(if rounds > MOST_IDLE_ROUNDS { u64::MAX } else { polling.len() as u64 });
        if rounds != ROUNDS_BEFORE_DISBANDING || !self.mpi.with(self.run, self.scheduler).disband_gatherings(true) {
            self.own.state.polling.starved.extend(&polling);
            self.scheduler.wake(self.run, polling);
        }
        Some(true)
    }
}
