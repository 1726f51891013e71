//! Gives each receive from any source one of its senders, once no rank can go on, and notes what else it could get.

use rustc_hash::FxHashMap;

use super::Watch;
use crate::evaluate::mpi::point::Wildcard;
use crate::evaluate::schedule::Waiting;
use crate::history::{CallId, Deed, EntryId};
use crate::traffic::WorldRank;

/// What deciding may cost in one pass, in ranks and messages looked at. Each round also costs a fixed amount.
const MOST_WORK: u64 = 10_000_000;
const WORK_OF_A_ROUND: u64 = 400;
/// A later send is compared with this many of its receiver's last choices.
const REMEMBERED_CHOICES: usize = 8;

/// A wildcard that was decided.
#[derive(Clone)]
pub struct Choice {
    pub call: CallId,
    pub rank: WorldRank,
    /// In the order in which their messages came.
    pub senders: Vec<WorldRank>,
    /// An index into those, or their number if the receive was left for a later round.
    pub taken: usize,
    /// Whether, left for later, it might get another sender's message.
    pub may_wait: bool,
}

#[derive(Default)]
pub struct Arbiter {
    pub choices: Vec<Choice>,
    pub has_polls: bool,
    /// By receiver, the choices made while other ranks could have gone on first, each with its entry.
    early: FxHashMap<WorldRank, Vec<(usize, EntryId)>>,
    work_left: u64,
}

impl Arbiter {
    pub fn new(factor: u64) -> Arbiter {
        Arbiter { work_left: factor * MOST_WORK, ..Arbiter::default() }
    }

    pub fn spend(&mut self, work: u64) {
        self.work_left = self.work_left.saturating_sub(work).saturating_sub(WORK_OF_A_ROUND);
    }

    pub fn is_exhausted(&self) -> bool {
        self.work_left == 0
    }
}

impl Watch<'_, '_> {
    fn entry_of(&self, it: &Wildcard) -> Option<EntryId> {
        let state = &self.own.state;
        state.wildcards.get(&(it.rank, it.receive.request)).copied().filter(|_| !state.processes.is_lost(it.rank))
    }

    /// Tells whether any was decided.
    pub(super) fn decide_wildcards(&mut self) -> bool {
        if self.own.arbiter.is_exhausted() || self.mpi.is_serving() {
            return false;
        }
        let waiting = self.scheduler.parked().ranks(|waiting| waiting != Waiting::Collective);
        let found = waiting.iter().filter_map(|&rank| self.mpi.mailboxes.wildcard(rank));
        let candidates: Vec<(EntryId, Wildcard)> = found.filter_map(|it| Some((self.entry_of(&it)?, it))).collect();
        let (mut woken, mut work) = (Vec::new(), self.run.space.world as u64);
        for (position, (entry, first)) in candidates.iter().enumerate() {
            let options = self.mpi.mailboxes.rivals(first);
            work += 8 * options.len() as u64;
            // One of the round's receives must be decided.
            let can_wait = !woken.is_empty() || position + 1 < candidates.len();
            let (arbiter, course) = (&mut self.own.arbiter, &self.own.course);
            let mut taken = 0;
            if options.len() > 1 || can_wait {
                let usual = if course.takes_last { options.len() - 1 } else { 0 };
                taken = course
                    .picks
                    .get(arbiter.choices.len())
                    .map_or(usual, |&pick| pick % (options.len() + usize::from(can_wait)));
                if can_wait {
                    let early = arbiter.early.entry(first.rank).or_default();
                    early.drain(..early.len().saturating_sub(REMEMBERED_CHOICES));
                    early.push((arbiter.choices.len(), *entry));
                }
                let (call, senders) =
                    (self.own.history.entry(*entry).call, options.iter().map(|it| it.sender).collect());
                arbiter.choices.push(Choice { call, rank: first.rank, senders, taken, may_wait: false });
            }
            if let Some(option) = options.get(taken) {
                self.mpi.mailboxes.settle(option, None);
                self.own.history.matches.push((*entry, option.rank, option.sender));
                woken.push(option.rank);
            }
        }
        if woken.is_empty() {
            return false;
        }
        self.own.arbiter.spend(work);
        self.scheduler.wake(self.run, woken);
        true
    }

    /// Notes the receives that were decided before this send, and might have got it instead.
    pub(super) fn note_late_senders(&mut self, send: EntryId) {
        let (history, arbiter) = (&self.own.history, &mut self.own.arbiter);
        let Deed::Send(sent, _) = &history.entry(send).deed else { return };
        for (lane, sender) in history.entry(send).ranks.iter().enumerate().take_while(|_| !arbiter.early.is_empty()) {
            let early = sent.peer.at(lane).and_then(|receiver| arbiter.early.get(&receiver));
            for &(index, entry) in early.into_iter().flatten() {
                let (choice, Some(receive)) = (&mut arbiter.choices[index], history.entries.get(entry as usize)) else {
                    continue;
                };
                let (Deed::Receive(wanted) | Deed::Probe(wanted)) = &receive.deed else { continue };
                let tag = receive.ranks.lane_of(choice.rank).and_then(|lane| *wanted.tag.at(lane));
                choice.may_wait |= wanted.context == sent.context
                    && tag.is_none_or(|tag| Some(tag) == *sent.tag.at(lane))
                    && !choice.senders.contains(sender);
            }
        }
    }
}
