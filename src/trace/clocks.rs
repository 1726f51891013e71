//! Aligns the clocks of different hosts after the run, so that the recorder need send no message.
//!
//! Nothing arrives before it is sent, and nobody leaves a barrier before all have come. A clock that says otherwise
//! is moved forward by the least that makes it right. Drift during the run is not corrected.

use std::collections::BTreeMap;

use super::Trace;
use super::matching::{EventId, MessageMatching, collective_dependences};
use super::timeline::{LONGEST_TIME, Nanoseconds, RecordedKind};
use crate::traffic::CollectiveKind;

/// Moving a clock can change who came last to a collective, so the constraints are gathered again.
const ROUNDS: usize = 3;

/// Drift makes constraints contradict each other, and they would then push clocks forward for ever.
const MOST_SWEEPS: usize = 256;

pub fn align(trace: &mut Trace) {
    let clocks = trace.timelines.iter().map(|timeline| timeline.clock as usize + 1).max().unwrap_or(0);
    for _ in 0..if clocks > 1 { ROUNDS } else { 0 } {
        let shifts = shifts(clocks, &least_delays(trace));
        if shifts.iter().all(|&shift| shift == 0) {
            return;
        }
        for timeline in &mut trace.timelines {
            let shift = shifts[timeline.clock as usize].min(LONGEST_TIME - timeline.ended);
            (timeline.began, timeline.ended) = (timeline.began + shift, timeline.ended + shift);
            timeline
                .events
                .iter_mut()
                .for_each(|event| (event.start, event.end) = (event.start + shift, event.end + shift));
        }
    }
}

/// For two clocks, the least time from a cause on the first to its effect on the second.
fn least_delays(trace: &Trace) -> BTreeMap<(usize, usize), Nanoseconds> {
    let mut delays = BTreeMap::new();
    let mut follows = |effect: EventId, cause: EventId| {
        let (timeline, from) = (&trace.timelines[effect.rank], trace.timelines[cause.rank].clock);
        if let Some(finish) = timeline.finish_of(effect.index).filter(|_| from != timeline.clock) {
            let delay = timeline.events[finish].end - trace[cause].start;
            let least = delays.entry((from as usize, timeline.clock as usize)).or_insert(delay);
            *least = delay.min(*least);
        }
    };
    let matching = MessageMatching::new(trace);
    for (id, _) in trace.events().filter(|(_, event)| event.kind == RecordedKind::Receive) {
        matching.partner(id).into_iter().for_each(|send| follows(id, send));
    }
    // A collective that moves nothing, or nothing between these two, need not wait.
    collective_dependences(trace, |part, awaited| {
        let is_plain = trace.timelines[awaited.rank].shares_of(awaited.index).is_none();
        if trace[part].kind == RecordedKind::Collective(CollectiveKind::Barrier)
            || (is_plain && trace[awaited].bytes() > Some(0))
        {
            follows(part, awaited);
        }
    });
    delays
}

/// The least shifts that leave no delay negative, by Bellman and Ford. If there are none, the first sweep's.
fn shifts(clocks: usize, delays: &BTreeMap<(usize, usize), Nanoseconds>) -> Vec<Nanoseconds> {
    let sweep = |shifts: &mut Vec<Nanoseconds>| {
        let mut moved = false;
        for (&(from, to), delay) in delays.iter().chain(delays.iter().rev()) {
            let needed = (shifts[from] - delay).min(LONGEST_TIME);
            moved |= needed > shifts[to];
            shifts[to] = shifts[to].max(needed);
        }
        moved
    };
    let mut shifts = vec![0; clocks];
    sweep(&mut shifts);
    let first = shifts.clone();
    if (0..clocks.min(MOST_SWEEPS)).all(|_| sweep(&mut shifts)) { first } else { shifts }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::tests::samples::trace;

    fn aligned(ranks: &[&str]) -> Vec<Nanoseconds> {
        let mut run = trace(ranks);
        run.timelines.iter_mut().zip(0..).for_each(|(timeline, clock)| timeline.clock = clock);
        align(&mut run);
        run.timelines.iter().map(|timeline| timeline.events[0].end).collect()
    }

    #[test]
    fn a_slow_clock_is_moved_until_nothing_arrives_before_it_was_sent() {
        let ranks = ["recv 1 at=0..5", "recv 2 at=10..20; send 0 at=30..31", "send 1 at=1000..1001"];
        assert_eq!(aligned(&ranks), [1010, 1000, 1001]);
    }

    #[test]
    fn a_barrier_aligns_ranks_that_exchange_no_message() {
        assert_eq!(aligned(&["barrier at=0..5", "barrier at=100..105"]), [100, 105]);
    }

    #[test]
    fn clocks_that_break_no_rule_stay() {
        assert_eq!(aligned(&["send 1 at=0..5", "recv 0 at=500..505"]), [5, 505]);
    }
}
