//! Pairs each receive with its send, and each rank's part in a collective with the other members'.
//!
//! Messages with one source, destination, context and tag do not overtake each other, so the nth send on such a
//! channel meets the nth receive that was posted. Members call a communicator's collectives in one order.

use rustc_hash::FxHashMap;

use super::Trace;
use super::timeline::{Nanoseconds, RecordedEvent, RecordedKind};
use crate::traffic::CollectiveKind;

const NONE: u32 = u32::MAX;

/// Source, destination, context and tag.
type MessageKey = (u32, u32, u32, i32);

/// A rank, and an index into its events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EventId {
    pub rank: usize,
    pub index: usize,
}

impl std::ops::Index<EventId> for Trace {
    type Output = RecordedEvent;

    fn index(&self, id: EventId) -> &RecordedEvent {
        &self.timelines[id.rank].events[id.index]
    }
}

impl Trace {
    pub(super) fn events(&self) -> impl Iterator<Item = (EventId, &RecordedEvent)> {
        self.timelines.iter().enumerate().flat_map(|(rank, timeline)| {
            timeline.events.iter().enumerate().map(move |(index, event)| (EventId { rank, index }, event))
        })
    }

    fn channel(&self, rank: usize, event: &RecordedEvent) -> Option<MessageKey> {
        let (peer, context, tag) = (event.peer()?.0, self.communicators[event.communicator()?].context, event.tag()?);
        match event.kind {
            RecordedKind::Send => Some((rank as u32, peer, context, tag)),
            RecordedKind::Receive | RecordedKind::Probe => Some((peer, rank as u32, context, tag)),
            _ => None,
        }
    }
}

pub struct MessageMatching<'a> {
    trace: &'a Trace,
    /// For each event, the index of its partner among its peer's events.
    partners: Vec<Vec<u32>>,
}

impl<'a> MessageMatching<'a> {
    pub fn new(trace: &'a Trace) -> MessageMatching<'a> {
        let mut partners: Vec<Vec<u32>> = trace.timelines.iter().map(|line| vec![NONE; line.events.len()]).collect();
        // Until a send is matched, its entry links it to the next send on its channel.
        let mut waiting: FxHashMap<MessageKey, u32> = FxHashMap::default();
        for (rank, timeline) in trace.timelines.iter().enumerate() {
            for (index, event) in
                timeline.events.iter().enumerate().rev().filter(|(_, event)| event.kind == RecordedKind::Send)
            {
                if let Some(channel) = trace.channel(rank, event) {
                    partners[rank][index] = waiting.insert(channel, index as u32).unwrap_or(NONE);
                }
            }
        }
        let mut has_unknown_senders = vec![false; trace.timelines.len()];
        for (id, event) in
            trace.events().filter(|(_, event)| matches!(event.kind, RecordedKind::Receive | RecordedKind::Probe))
        {
            let Some(channel) = trace.channel(id.rank, event) else {
                has_unknown_senders[id.rank] |= trace.timelines[id.rank].finish_of(id.index).is_some();
                continue;
            };
            if let Some(send) = waiting.get_mut(&channel).filter(|send| **send != NONE) {
                partners[id.rank][id.index] = *send;
                if event.kind == RecordedKind::Receive {
                    *send = std::mem::replace(&mut partners[channel.0 as usize][*send as usize], id.index as u32);
                }
            }
        }
        waiting.retain(|_, send| *send != NONE);
        for (channel, &first) in &waiting {
            let mut send = first;
            while send != NONE {
                send = std::mem::replace(&mut partners[channel.0 as usize][send as usize], NONE);
            }
        }
        // A receive whose sender was not recorded may have taken any of a channel's messages, which shifts the rest.
        waiting.retain(|channel, _| has_unknown_senders[channel.1 as usize]);
        if !waiting.is_empty() {
            for (id, event) in trace.events() {
                if trace.channel(id.rank, event).is_some_and(|channel| waiting.contains_key(&channel)) {
                    partners[id.rank][id.index] = NONE;
                }
            }
        }
        MessageMatching { trace, partners }
    }

    /// The receive of a send, or the send of a receive or probe.
    pub fn partner(&self, id: EventId) -> Option<EventId> {
        let index = Some(self.partners[id.rank][id.index]).filter(|&index| index != NONE)?;
        Some(EventId { rank: self.trace[id].peer()?.index(), index: index as usize })
    }
}

/// Calls `visit` with each part in a collective, and the member's part without which it cannot finish.
pub fn collective_dependences(trace: &Trace, mut visit: impl FnMut(EventId, EventId)) {
    /// The last member to arrive at a collective, and its root.
    struct Arrivals {
        last: (Nanoseconds, EventId),
        root: Option<EventId>,
    }
    let parts = || {
        let mut counts: FxHashMap<(usize, u32), usize> = FxHashMap::default();
        trace.events().filter_map(move |(id, event)| {
            let RecordedKind::Collective(kind) = event.kind else { return None };
            let communicator = Some(&trace.communicators[event.communicator()?]).filter(|it| it.remote.is_none())?;
            let count = counts.entry((id.rank, communicator.context)).or_default();
            *count += 1;
            let is_root = event.peer().is_some_and(|root| root.index() == id.rank);
            Some((id, kind, is_root, communicator.context, *count - 1))
        })
    };
    let mut all: FxHashMap<u32, Vec<Arrivals>> = FxHashMap::default();
    for (id, _, is_root, context, turn) in parts() {
        let (turns, arrival) = (all.entry(context).or_default(), (trace[id].start, id));
        if turn == turns.len() {
            turns.push(Arrivals { last: arrival, root: None });
        }
        let arrivals = &mut turns[turn];
        arrivals.last = if arrival.0 > arrivals.last.0 { arrival } else { arrivals.last };
        arrivals.root = if is_root { Some(id) } else { arrivals.root };
    }
    for (id, kind, is_root, context, turn) in parts() {
        use CollectiveKind::*;
        let Arrivals { last: (_, last), root } = all[&context][turn];
        let awaited = match kind {
            Barrier | Allreduce | Allgather | Alltoall | ReduceScatter => Some(last),
            Reduce | Gather => Some(last).filter(|_| is_root),
            Broadcast | Scatter => root,
            Scan | Neighbourhood => None,
        };
        awaited.filter(|awaited| awaited.rank != id.rank).into_iter().for_each(|awaited| visit(id, awaited));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::tests::samples::trace;

    fn partners(trace: &Trace, rank: usize) -> Vec<Option<usize>> {
        let matching = MessageMatching::new(trace);
        let partner = |index| matching.partner(EventId { rank, index }).map(|partner| partner.index);
        (0..trace.timelines[rank].events.len()).map(partner).collect()
    }

    #[test]
    fn messages_keep_their_order_within_a_tag_only() {
        let run = trace(&[
            "send 1 tag=1; send 1 tag=2; send 1 tag=1; send 1 tag=1",
            "recv 0 tag=2; probe 0 tag=1; recv 0 tag=1",
        ]);
        assert_eq!(partners(&run, 0), [Some(2), Some(0), None, None]);
        assert_eq!(partners(&run, 1), [Some(1), Some(0), Some(0)]);
    }

    #[test]
    fn a_receive_from_an_unrecorded_sender_leaves_its_channels_unmatched() {
        let run = trace(&["send 1; send 1; send 1 tag=5", "recv ?; recv 0; recv 0 tag=5"]);
        assert_eq!(partners(&run, 1), [None, None, Some(2)]);
    }
}
