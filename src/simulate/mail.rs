//! Matches messages with receives, by MPI's rules. A message is matched as of the moment that it is sent, so messages
//! between two ranks never overtake each other, whichever network carries them.

use std::collections::VecDeque;

use super::script::{Envelope, Scripts, Ticket};
use crate::traffic::WorldRank;

/// A message that waits for its receive, or a receive that waits for its message.
#[derive(Clone, Copy)]
struct Waiting {
    envelope: Envelope,
    /// The message, or the receive's ticket.
    id: usize,
    /// Earlier ones have lower numbers.
    number: u64,
}

#[derive(Clone, Default)]
struct Queues {
    messages: VecDeque<Waiting>,
    receives: VecDeque<Waiting>,
}

pub(super) struct Mail<'a> {
    scripts: &'a Scripts,
    channels: Vec<Queues>,
    /// For each rank: its receives from any source, and the channels on which messages came unexpected, in order.
    wildcards: Vec<Queues>,
    count: u64,
}

fn first_match(queue: &VecDeque<Waiting>, envelope: Envelope) -> Option<(u64, usize)> {
    queue.iter().position(|waiting| waiting.envelope.matches(envelope)).map(|index| (queue[index].number, index))
}

impl<'a> Mail<'a> {
    pub fn new(scripts: &'a Scripts) -> Mail<'a> {
        let queues = |count| vec![Queues::default(); count];
        Mail { scripts, channels: queues(scripts.channels.len()), wildcards: queues(scripts.ranks.len()), count: 0 }
    }

    /// Whether any receive could take a message on that channel.
    pub fn is_read(&self, channel: usize) -> bool {
        let channel = &self.scripts.channels[channel];
        channel.is_named || self.scripts.takes_any[channel.receiver.index()]
    }

    fn waiting(&mut self, envelope: Envelope, id: usize) -> Waiting {
        self.count += 1;
        Waiting { envelope, id, number: self.count }
    }

    /// The ticket of the earliest receive that takes the message. Without one, the message is kept.
    pub fn send(&mut self, channel: usize, envelope: Envelope, message: usize) -> Option<Ticket> {
        let (receiver, waiting) = (self.scripts.channels[channel].receiver.index(), self.waiting(envelope, message));
        let queues = [&mut self.channels[channel].receives, &mut self.wildcards[receiver].receives];
        let found = queues.into_iter().filter_map(|queue| Some((first_match(queue, envelope)?, queue)));
        if let Some(((_, index), queue)) = found.min_by_key(|found| found.0) {
            return queue.remove(index).map(|receive| receive.id);
        }
        self.channels[channel].messages.push_back(waiting);
        if self.scripts.takes_any[receiver] {
            self.wildcards[receiver].messages.push_back(Waiting { id: channel, ..waiting });
        }
        None
    }

    /// The earliest message that the receive takes. Without one, the receive is kept.
    pub fn receive(
        &mut self,
        rank: WorldRank,
        channel: Option<usize>,
        envelope: Envelope,
        ticket: Ticket,
    ) -> Option<usize> {
        let (waiting, any) = (self.waiting(envelope, ticket), &mut self.wildcards[rank.index()]);
        let from = channel.or_else(|| first_match(&any.messages, envelope).map(|(_, index)| any.messages[index].id));
        let messages = from.map(|from| &mut self.channels[from].messages);
        let Some(message) = messages.and_then(|messages| messages.remove(first_match(messages, envelope)?.1)) else {
            channel.map_or(any, |channel| &mut self.channels[channel]).receives.push_back(waiting);
            return None;
        };
        if let Ok(index) = any.messages.binary_search_by_key(&message.number, |listed| listed.number) {
            any.messages.remove(index);
        }
        Some(message.id)
    }

    pub fn has_wildcard(&self, rank: WorldRank, ticket: Ticket) -> bool {
        self.wildcards[rank.index()].receives.iter().any(|receive| receive.id == ticket)
    }

    /// Withdraws a ticket's receives. `channels` are those to the rank.
    pub fn cancel(&mut self, rank: WorldRank, ticket: Ticket, channels: &[usize]) {
        self.wildcards[rank.index()].receives.retain(|receive| receive.id != ticket);
        channels.iter().for_each(|&channel| self.channels[channel].receives.retain(|receive| receive.id != ticket));
    }
}
