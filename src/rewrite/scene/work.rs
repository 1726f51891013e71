//! How much work some code is, for estimates. Nothing is proved with these numbers.

use std::ops::Range;

use super::{PendingWindow, Scene};
use crate::flow::Actions;
use crate::flow::sections::{EventKind, Fact, LoopId, SectionEvent};
use crate::rewrite::Saving;

/// Of a loop whose bounds are no constants.
const GUESSED_TURNS: f64 = 100.0;
/// Of a call that is not followed, and has a loop in it.
const GUESSED_CALL: f64 = 1000.0;

impl Scene<'_> {
    /// How often a loop turns at most, if that is a constant. This one is proved.
    pub fn most_turns(&self, turn: LoopId) -> Option<i128> {
        let (paths, repeated) = (self.context.flow.paths(), &self.timeline.loops[turn]);
        let counter = paths.counter(repeated.region)?;
        let (_, symbol, entry) = repeated.counters.iter().find(|it| it.0 == counter.variable)?;
        let room = |fact: &Fact| match fact {
            Fact::NotNegative(left) if left.split(*symbol).0.as_constant() == Some(-counter.step) => {
                left.replace(*symbol, entry)?.as_constant()
            }
            _ => None,
        };
        Some(repeated.facts.iter().filter_map(room).min()?.max(-1) + 1)
    }

    pub fn likely_turns(&self, turn: LoopId) -> f64 {
        self.most_turns(turn).map_or(GUESSED_TURNS, |turns| turns as f64)
    }

    /// The accesses that some events make, in one turn of the loop around the first.
    pub fn operations(&self, events: Range<usize>) -> f64 {
        let events = &self.timeline.events[events];
        let outer: Vec<LoopId> = events.first().into_iter().flat_map(|first| self.timeline.turns(first)).collect();
        let of_run = |run: &[SectionEvent]| {
            let weight = |event: &SectionEvent| match event.kind {
                EventKind::Summary(_) if event.actions().any(Actions::LOOP) => GUESSED_CALL,
                _ => f64::from(u8::from(!event.is_failing)),
            };
            let inner = self.timeline.turns(&run[0]).filter(|turn| !outer.contains(turn));
            inner.map(|turn| self.likely_turns(turn)).product::<f64>() * run.iter().map(weight).sum::<f64>()
        };
        events.chunk_by(|one, next| one.turn == next.turn).map(of_run).sum()
    }

    /// The size of the largest message that these events send or receive, as far as that is a constant.
    pub fn message_bytes(&self, events: Range<usize>) -> u64 {
        let calls = self.timeline.events[events].iter().filter_map(SectionEvent::mpi);
        let sizes = calls.flat_map(|call| {
            let received =
                call.through(crate::mpi::Role::ReceiveBuffer).filter_map(|it| it.section.bytes.as_ref()?.as_constant());
            received.chain(call.sent_bytes)
        });
        sizes.max().and_then(|bytes| bytes.try_into().ok()).unwrap_or(0)
    }

    /// What it saves to run the work of a window while its messages travel.
    pub fn hiding(&self, window: &PendingWindow) -> Saving {
        let events = window.events.clone();
        Saving::Hidden { operations: self.operations(events.clone()), bytes: self.message_bytes(events) }
    }
}
