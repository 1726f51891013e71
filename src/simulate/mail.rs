//! Matches messages with receives, by MPI's rules. A message is matched as of the moment that it is sent, so messages
//! between two ranks never overtake each other, whichever network carries them.
//!
//! There are queues for every pair of ranks, and nearly all are empty at any time. So they are lists through one pool
//! of entries, which stays in the cache.

use std::collections::VecDeque;

use super::script::{MatchKey, Scripts, Ticket};
use crate::traffic::WorldRank;

/// The end of a list. The pool's first entry is never in one.
const END: u32 = 0;

/// A message that waits for its receive, or a receive that waits for its message.
#[derive(Clone, Copy)]
struct Unmatched {
    envelope: MatchKey,
    /// The message, or the receive's ticket.
    id: u32,
    next: u32,
    /// Earlier ones have lower numbers.
    number: u64,
}

#[derive(Clone, Copy, Default)]
struct MailQueue {
    first: u32,
    last: u32,
}

/// An entry of a queue, and the one before it.
#[derive(Clone, Copy)]
struct QueuePlace {
    before: u32,
    at: u32,
}

struct Pool {
    entries: Vec<Unmatched>,
    spare: Vec<u32>,
    count: u64,
}

#[derive(Clone, Copy)]
struct PairMail {
    messages: MailQueue,
    receives: MailQueue,
    /// The receiver, if it has a receive from any source.
    takes_any: Option<WorldRank>,
}

#[derive(Clone, Default)]
struct Wildcards {
    receives: MailQueue,
    /// The number, envelope and channel of each message that waits for the rank, in order.
    messages: VecDeque<(u64, MatchKey, usize)>,
}

pub(super) struct Mail {
    pool: Pool,
    channels: Vec<PairMail>,
    wildcards: Vec<Wildcards>,
}

impl Pool {
    fn push(&mut self, queue: &mut MailQueue, envelope: MatchKey, id: usize) {
        self.count += 1;
        let entry = Unmatched { envelope, id: id as u32, next: END, number: self.count };
        let at = self.spare.pop().unwrap_or_else(|| {
            self.entries.push(entry);
            self.entries.len() as u32 - 1
        });
        self.entries[at as usize] = entry;
        let last = std::mem::replace(&mut queue.last, at);
        *self.link_after(queue, last) = at;
    }

    fn link_after<'a>(&'a mut self, queue: &'a mut MailQueue, at: u32) -> &'a mut u32 {
        if at == END { &mut queue.first } else { &mut self.entries[at as usize].next }
    }

    fn find(&self, queue: MailQueue, is_wanted: impl Fn(&Unmatched) -> bool) -> Option<QueuePlace> {
        let mut found = QueuePlace { before: END, at: queue.first };
        while found.at != END && !is_wanted(&self.entries[found.at as usize]) {
            found = QueuePlace { before: found.at, at: self.entries[found.at as usize].next };
        }
        (found.at != END).then_some(found)
    }

    fn remove(&mut self, queue: &mut MailQueue, QueuePlace { before, at }: QueuePlace) -> Unmatched {
        let entry = self.entries[at as usize];
        *self.link_after(queue, before) = entry.next;
        if queue.last == at {
            queue.last = before;
        }
        self.spare.push(at);
        entry
    }

    fn take(&mut self, queue: &mut MailQueue, is_wanted: impl Fn(&Unmatched) -> bool) -> Option<Unmatched> {
        self.find(*queue, is_wanted).map(|found| self.remove(queue, found))
    }
}

impl Mail {
    pub fn new(scripts: &Scripts) -> Mail {
        let channel = |&receiver: &WorldRank| PairMail {
            messages: MailQueue::default(),
            receives: MailQueue::default(),
            takes_any: scripts.takes_any[receiver.index()].then_some(receiver),
        };
        let unused = Unmatched { envelope: MatchKey::of_collective(None), id: 0, next: END, number: 0 };
        Mail {
            pool: Pool { entries: vec![unused], spare: Vec::new(), count: 0 },
            channels: scripts.receivers.iter().map(channel).collect(),
            wildcards: vec![Wildcards::default(); scripts.starts.len()],
        }
    }

    /// The ticket of the earliest receive that takes the message. Without one, the message is kept.
    pub fn send(&mut self, index: usize, envelope: MatchKey, message: usize) -> Option<Ticket> {
        let (pool, channel) = (&mut self.pool, &mut self.channels[index]);
        let mut any = channel.takes_any.map(|receiver| &mut self.wildcards[receiver.index()]);
        let find = |queue: &MailQueue| pool.find(*queue, |entry| entry.envelope.matches(envelope));
        let number = |found: QueuePlace| pool.entries[found.at as usize].number;
        match (find(&channel.receives), any.as_mut().and_then(|any| Some((find(&any.receives)?, any)))) {
            (named, Some((found, any))) if named.is_none_or(|named| number(found) < number(named)) => {
                return Some(pool.remove(&mut any.receives, found).id as usize);
            }
            (Some(found), _) => return Some(pool.remove(&mut channel.receives, found).id as usize),
            _ => {}
        }
        pool.push(&mut channel.messages, envelope, message);
        any.into_iter().for_each(|any| any.messages.push_back((pool.count, envelope, index)));
        None
    }

    /// The earliest message that the receive takes. Without one, the receive is kept.
    pub fn receive(
        &mut self,
        rank: WorldRank,
        channel: Option<usize>,
        envelope: MatchKey,
        ticket: Ticket,
    ) -> Option<usize> {
        let any = &mut self.wildcards[rank.index()];
        let from =
            channel.or_else(|| any.messages.iter().find(|listed| listed.1.matches(envelope)).map(|listed| listed.2));
        let take =
            |from: usize| self.pool.take(&mut self.channels[from].messages, |entry| entry.envelope.matches(envelope));
        let Some(message) = from.and_then(take) else {
            let queue = channel.map_or(&mut any.receives, |channel| &mut self.channels[channel].receives);
            self.pool.push(queue, envelope, ticket);
            return None;
        };
        if let Ok(index) = any.messages.binary_search_by_key(&message.number, |listed| listed.0) {
            any.messages.remove(index);
        }
        Some(message.id as usize)
    }

    pub fn has_wildcard(&self, rank: WorldRank, ticket: Ticket) -> bool {
        self.pool.find(self.wildcards[rank.index()].receives, |receive| receive.id as usize == ticket).is_some()
    }

    /// Withdraws a ticket's receives. `channels` are those to the rank.
    pub fn cancel(&mut self, rank: WorldRank, ticket: Ticket, channels: &[usize]) {
        let mut withdraw =
            |queue: &mut MailQueue| while self.pool.take(queue, |receive| receive.id as usize == ticket).is_some() {};
        withdraw(&mut self.wildcards[rank.index()].receives);
        channels.iter().for_each(|&channel| withdraw(&mut self.channels[channel].receives));
    }
}
