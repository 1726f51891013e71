//! One rank's events. A long trace is almost all events, so they are small: unknown values are packed into their
//! fields, and show as `None` outside this file.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::bytes::{Damage, Decoded};
use crate::traffic::{CollectiveKind, Share, SiteId, WorldRank};

pub type Nanoseconds = i64;

/// Times stay within this of zero, about nine years, so sums and differences of a few cannot overflow.
pub const LONGEST_TIME: Nanoseconds = 1 << 58;

/// The most events of one rank: the longest text that the suffix array takes.
pub const MOST_EVENTS: usize = i32::MAX as usize;

const UNKNOWN: u32 = u32::MAX;
const BLOCKING: u32 = u32::MAX;
const NEVER_COMPLETED: u32 = u32::MAX - 1;

pub fn checked_time(time: i128) -> Decoded<Nanoseconds> {
    if time.abs() < LONGEST_TIME.into() { Ok(time as Nanoseconds) } else { Err(Damage("a time is out of range")) }
}

pub fn seconds(time: Nanoseconds) -> f64 {
    time as f64 / 1e9
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RecordedKind {
    Send,
    Receive,
    /// Waits for a message, and leaves it to a later receive.
    Probe,
    Collective(CollectiveKind),
    Put,
    Get,
    Accumulate,
    /// The end of a request, in a wait or a test.
    Complete,
    /// A send or receive that was withdrawn, or the end of its request.
    Cancelled,
}

/// The MPI call in which an event happens. One call may have several events, which follow each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordedCall {
    pub site: SiteId,
    pub thread: u8,
    pub start: Nanoseconds,
    pub end: Nanoseconds,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordedEvent {
    pub start: Nanoseconds,
    pub end: Nanoseconds,
    pub site: SiteId,
    pub thread: u8,
    pub kind: RecordedKind,
    /// A digest of the buffer's address, or 0.
    pub buffer: u16,
    bytes: u64,
    communicator: u32,
    peer: u32,
    tag: i32,
    link: u32,
}

impl RecordedEvent {
    pub fn new(call: RecordedCall, kind: RecordedKind) -> RecordedEvent {
        let RecordedCall { site, thread, start, end } = call;
        let (communicator, peer) = (UNKNOWN, UNKNOWN);
        RecordedEvent {
            start,
            end,
            site,
            thread,
            kind,
            buffer: 0,
            bytes: u64::MAX,
            communicator,
            peer,
            tag: -1,
            link: BLOCKING,
        }
    }

    pub fn call(&self) -> RecordedCall {
        RecordedCall { site: self.site, thread: self.thread, start: self.start, end: self.end }
    }

    pub fn during(self, call: RecordedCall) -> RecordedEvent {
        RecordedEvent { site: call.site, thread: call.thread, start: call.start, end: call.end, ..self }
    }

    pub fn on(self, communicator: u32) -> RecordedEvent {
        RecordedEvent { communicator, ..self }
    }

    pub fn with(self, peer: Option<WorldRank>, tag: Option<i32>, bytes: Option<u64>) -> RecordedEvent {
        let peer = peer.map_or(UNKNOWN, |peer| peer.0);
        RecordedEvent { peer, tag: tag.unwrap_or(-1), bytes: bytes.unwrap_or(u64::MAX), ..self }
    }

    /// Takes everything but its call and its request from `known`.
    pub fn settle(&mut self, known: RecordedEvent) {
        *self = RecordedEvent { link: self.link, ..known.during(self.call()) };
    }

    /// An index into the trace's communicators.
    pub fn communicator(&self) -> Option<usize> {
        (self.communicator != UNKNOWN).then_some(self.communicator as usize)
    }

    /// The other end of a message or access, or the root of a collective.
    pub fn peer(&self) -> Option<WorldRank> {
        (self.peer != UNKNOWN).then_some(WorldRank(self.peer))
    }

    pub fn tag(&self) -> Option<i32> {
        (self.tag >= 0).then_some(self.tag)
    }

    pub fn bytes(&self) -> Option<u64> {
        (self.bytes != u64::MAX).then_some(self.bytes)
    }

    /// Whether the operation is over when its call returns.
    pub fn is_blocking(&self) -> bool {
        self.link == BLOCKING
    }

    /// The index of the event at the other end of this one's request.
    pub fn link(&self) -> Option<usize> {
        (self.link < NEVER_COMPLETED).then_some(self.link as usize)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Timeline {
    /// In the order in which their calls returned.
    pub events: Vec<RecordedEvent>,
    /// For each collective that lists what it gives to whom: its index, ascending, and the list.
    pub shares: Vec<(usize, Arc<[Share]>)>,
    /// Ranks with the same number read the same clock.
    pub clock: u32,
    pub began: Nanoseconds,
    pub ended: Nanoseconds,
}

impl Timeline {
    pub fn shares_of(&self, index: usize) -> Option<&Arc<[Share]>> {
        self.shares.binary_search_by_key(&index, |entry| entry.0).ok().map(|found| &self.shares[found].1)
    }

    /// The events of each call, with the index of the first.
    pub fn calls(&self) -> impl Iterator<Item = (usize, &[RecordedEvent])> {
        self.events.chunk_by(|one, next| one.call() == next.call()).scan(0, |next, events| {
            *next += events.len();
            Some((*next - events.len(), events))
        })
    }

    /// The event in whose call the operation at `index` is over: itself, or its completion.
    pub fn finish_of(&self, index: usize) -> Option<usize> {
        if self.events[index].is_blocking() { Some(index) } else { self.events[index].link() }
    }

    /// The operation that the event at `index` completes, or else that event itself.
    pub fn operation_of(&self, index: usize) -> usize {
        self.events[index].link().filter(|_| self.events[index].kind == RecordedKind::Complete).unwrap_or(index)
    }
}

/// Fills a timeline, and ties requests to their completions.
#[derive(Default)]
pub struct TimelineBuilder {
    pub timeline: Timeline,
    /// A handle can stand for several requests: MPI gives one to all sends that finish at once.
    pending: FxHashMap<u64, VecDeque<u32>>,
}

impl TimelineBuilder {
    /// Handles come from a small pool, or else are never used twice. Only the former are worth remembering.
    const POOLED_HANDLES: usize = 256;

    pub fn push(&mut self, mut event: RecordedEvent, request: Option<u64>) {
        if let Some(handle) = request {
            event.link = NEVER_COMPLETED;
            self.pending.entry(handle).or_default().push_back(self.timeline.events.len() as u32);
        }
        self.timeline.events.push(event);
    }

    /// Gives the event that is pushed next a list of shares.
    pub fn list(&mut self, shares: Arc<[Share]>) {
        self.timeline.shares.push((self.timeline.events.len(), shares));
    }

    /// Drops the oldest request with this handle, which then never completes.
    pub fn abandon(&mut self, handle: u64) -> Option<usize> {
        let crowded = self.pending.len() > TimelineBuilder::POOLED_HANDLES;
        let queue = self.pending.get_mut(&handle)?;
        let index = queue.pop_front();
        if crowded && queue.is_empty() {
            self.pending.remove(&handle);
        }
        index.map(|index| index as usize)
    }

    /// Ends the request in this call, and gives its operation. A request that was not recorded is passed over.
    pub fn complete(&mut self, handle: u64, call: RecordedCall) -> Option<&mut RecordedEvent> {
        let index = self.abandon(handle)?;
        let events = &mut self.timeline.events;
        events[index].link = events.len() as u32;
        events.push(RecordedEvent { link: index as u32, ..RecordedEvent::new(call, RecordedKind::Complete) });
        Some(&mut events[index])
    }

    pub fn cancel(&mut self, handle: u64, call: RecordedCall) {
        if let Some(operation) = self.complete(handle, call) {
            operation.kind = RecordedKind::Cancelled;
            self.timeline.events.last_mut().expect("the completion was just pushed").kind = RecordedKind::Cancelled;
        }
    }

    pub fn oldest_pending(&self) -> Option<u64> {
        self.pending.iter().filter_map(|(&handle, queue)| Some((*queue.front()?, handle))).min().map(|oldest| oldest.1)
    }

    /// The handles of the pending requests, oldest first.
    pub fn pending(&self) -> Vec<u64> {
        let all = self.pending.iter().flat_map(|(&handle, queue)| queue.iter().map(move |&index| (index, handle)));
        let mut all: Vec<(u32, u64)> = all.collect();
        all.sort_unstable();
        all.into_iter().map(|(_, handle)| handle).collect()
    }

    /// The timeline, which lasts at least as long as its events.
    pub fn finish(self, clock: u32, began: Nanoseconds, ended: Nanoseconds) -> Timeline {
        let mut timeline = Timeline { clock, began, ended: ended.max(began), ..self.timeline };
        for event in &timeline.events {
            timeline.began = timeline.began.min(event.start);
            timeline.ended = timeline.ended.max(event.end);
        }
        timeline.events.shrink_to_fit();
        timeline
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(start: Nanoseconds) -> RecordedCall {
        RecordedCall { site: SiteId::from_raw(0.into()), thread: 0, start, end: start + 1 }
    }

    #[test]
    fn ten_million_events_leave_half_of_a_gigabyte_free() {
        assert_eq!(size_of::<RecordedEvent>(), 48);
    }

    #[test]
    fn requests_that_share_a_handle_complete_oldest_first() {
        let mut builder = TimelineBuilder::default();
        builder.push(RecordedEvent::new(call(0), RecordedKind::Send), Some(7));
        builder.push(RecordedEvent::new(call(2), RecordedKind::Send), Some(7));
        builder.push(RecordedEvent::new(call(4), RecordedKind::Receive), Some(8));
        assert!(builder.complete(9, call(6)).is_none());
        builder.complete(7, call(6));
        builder.cancel(8, call(6));
        assert_eq!(builder.pending(), [7]);
        let timeline = builder.finish(0, 0, 0);
        assert_eq!([0, 1].map(|index| timeline.finish_of(index)), [Some(3), None]);
        assert_eq!(timeline.events[2].kind, RecordedKind::Cancelled);
        assert_eq!(timeline.calls().map(|(first, _)| first).collect::<Vec<_>>(), [0, 1, 2, 3]);
    }
}
