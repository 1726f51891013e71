//! Receives from any source.
//!
//! One is matched only when no rank can go on and a single sender has a message for it. It is
//! then watched: if another sender turns out to have had a chance, the pass is void, and the next leaves that receive
//! unknown, unless `serve` can show that the order does not matter.

use super::channels::MessageEnd;
use super::mail::{Pending, Wildcard};
use crate::evaluate::mpi::Mpi;
use crate::evaluate::schedule::Waiting;
use crate::evaluate::values::{DoubtId, Reason, Shortcut};
use crate::traffic::WorldRank;

impl Mpi<'_, '_> {
    /// Settles, for each of these waiting ranks, the first wildcard receive that has a message. Tells whether there was any.
    pub fn decide_wildcards(&mut self, ranks: &[WorldRank]) -> bool {
        let candidates: Vec<Wildcard> = ranks.iter().filter_map(|&rank| self.mailboxes.wildcard(rank)).collect();
        let others_are_held = candidates.len() == 1
            && self.services.is_empty()
            && ranks.iter().all(|&rank| self.scheduler.parked().waiting(rank) == Some(Waiting::Message))
            && self.collectives_wait_for(candidates[0].rank);
        for it in &candidates {
            let (is_served, instruction) = (self.services.contains_key(&it.rank), it.receive.post.instruction);
            let is_race = !is_served && (it.has_rival || self.run.lessons.is_racing(instruction));
            let doubt = if is_race { self.race(it.rank, &it.receive, !others_are_held) } else { None };
            if !is_race && !is_served && !others_are_held {
                self.mailboxes.watch(it.rank, it.receive.channel(), Some(it.sender), instruction);
            }
            self.mailboxes.settle(it, doubt);
        }
        self.scheduler.wake(self.run, candidates.iter().map(|candidate| candidate.rank).collect());
        !candidates.is_empty()
    }

    /// Several senders may reach the receive first. Gives its doubt, or starts to serve them in one order.
    fn race(&mut self, rank: WorldRank, receive: &Pending, is_exposed: bool) -> Option<DoubtId> {
        let reason = Reason::new("this call may get a message from more than one rank", Some(receive.post.span));
        let (mut why, instruction) = (self.run.space.doubts.because(reason), receive.post.instruction);
        if !self.run.lessons.order_matters(instruction) && self.serving_loop(rank, instruction).is_some() {
            if self.run.is_asked_for(Shortcut::Order(instruction)) && self.run.space.trial_depth() == 0 {
                self.start_service(rank, receive, why, is_exposed);
                return None;
            }
            why = self.run.space.doubts.with_shortcut(why, Shortcut::Order(instruction));
        }
        self.channels.note_vague(&mut self.run.space.doubts, why);
        if receive.post.buffer.is_some() {
            self.channels.add_taint(MessageEnd::Receiver, &[rank], receive.channel(), why);
        }
        Some(why)
    }
}
