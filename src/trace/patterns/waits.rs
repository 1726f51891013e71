//! Finds the time that calls spend waiting for another rank to get to its side.
//!
//! A call that waits for several things loses the time only once, to the one that came last.

use crate::trace::Trace;
use crate::trace::matching::{EventId, MessageMatching, collective_dependences};
use crate::trace::timeline::{Nanoseconds, RecordedKind, seconds};
use crate::traffic::SiteId;

/// Who came late.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Late {
    /// The message had not been sent.
    Sender,
    /// The send could not finish before its receive was posted.
    Receiver,
    /// A member that a collective needs had not called it.
    Member,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Wait {
    pub cause: Late,
    /// The event in whose call the time passes.
    pub at: EventId,
    /// What the other rank had yet to do.
    pub awaited: EventId,
    pub lost: Nanoseconds,
}

pub fn each_wait(trace: &Trace, matching: &MessageMatching, mut visit: impl FnMut(Wait)) {
    let mut late_members: Vec<Vec<[u32; 3]>> = vec![Vec::new(); trace.timelines.len()];
    collective_dependences(trace, |part, awaited| {
        if trace[awaited].start > trace[part].start {
            late_members[part.rank].push([part.index, awaited.rank, awaited.index].map(|number| number as u32));
        }
    });
    for (rank, (timeline, late_members)) in trace.timelines.iter().zip(&late_members).enumerate() {
        let wait_at = |index: usize| {
            let (event, operation) = (&timeline.events[index], timeline.operation_of(index));
            if !event.is_blocking() && operation == index {
                return None;
            }
            let partner = || matching.partner(EventId { rank, index: operation });
            let (cause, awaited) = match timeline.events[operation].kind {
                RecordedKind::Receive | RecordedKind::Probe => (Late::Sender, partner()?),
                RecordedKind::Send => (Late::Receiver, partner()?),
                RecordedKind::Collective(_) => {
                    let found = late_members.binary_search_by_key(&operation, |entry| entry[0] as usize).ok()?;
                    let [_, rank, index] = late_members[found].map(|number| number as usize);
                    (Late::Member, EventId { rank, index })
                }
                _ => return None,
            };
            // A call that returned first did not wait for it: a buffered send, or a collective of no bytes.
            let came = Some(trace[awaited].start).filter(|&came| came > event.start && came <= event.end)?;
            Some(Wait { cause, at: EventId { rank, index }, awaited, lost: came - event.start })
        };
        for (first, events) in timeline.calls() {
            let waits = (first..first + events.len()).filter_map(wait_at);
            waits.max_by_key(|wait| (wait.lost, wait.cause == Late::Sender)).into_iter().for_each(&mut visit);
        }
    }
}

/// Bounds on how much sooner a run could end.
pub struct Savings<'a> {
    trace: &'a Trace,
    /// The run cannot get shorter than the work outside MPI of its busiest rank.
    slack: Nanoseconds,
}

impl<'a> Savings<'a> {
    pub fn new(trace: &'a Trace) -> Savings<'a> {
        let busy = trace.timelines.iter().map(|timeline| {
            let in_calls = timeline.calls().map(|(_, events)| events[0].end - events[0].start);
            (timeline.ended - timeline.began).saturating_sub(in_calls.fold(0, Nanoseconds::saturating_add)).max(0)
        });
        let span = trace.span();
        Savings { trace, slack: span.end - span.start - busy.max().unwrap_or(0) }
    }

    /// In seconds, if the calls at these sites took no time at all: no more than the time in which some rank was in one.
    pub fn most(&self, is_chosen: impl Fn(SiteId) -> bool) -> f64 {
        let chosen: Vec<bool> = self.trace.sites.iter().map(|(site, _)| is_chosen(site)).collect();
        let calls = self.trace.timelines.iter().flat_map(|timeline| timeline.calls().map(|(_, events)| &events[0]));
        let calls = calls.filter(|event| chosen[event.site.into_raw().into_u32() as usize]);
        let mut intervals: Vec<(Nanoseconds, Nanoseconds)> = calls.map(|event| (event.start, event.end)).collect();
        intervals.sort();
        let (mut covered, mut until) = (0, Nanoseconds::MIN);
        for (start, end) in intervals {
            covered += (end - start.max(until)).max(0);
            until = until.max(end);
        }
        seconds(covered.min(self.slack))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::tests::samples::trace;

    fn waits(ranks: &[&str]) -> Vec<(Late, usize, usize, Nanoseconds)> {
        let (run, mut found) = (trace(ranks), Vec::new());
        each_wait(&run, &MessageMatching::new(&run), |wait| {
            found.push((wait.cause, wait.at.rank, wait.awaited.rank, wait.lost))
        });
        found
    }

    #[test]
    fn a_receive_loses_the_time_until_its_send_begins() {
        assert_eq!(waits(&["recv 1 at=10..105", "send 0 at=100..103"]), [(Late::Sender, 0, 1, 90)]);
    }

    #[test]
    fn a_send_loses_time_only_if_it_was_still_waiting_when_the_receive_came() {
        assert_eq!(waits(&["send 1 at=10..105", "recv 0 at=100..106"]), [(Late::Receiver, 0, 1, 90)]);
        assert_eq!(waits(&["send 1 at=10..12", "recv 0 at=100..106"]), []);
    }

    #[test]
    fn a_wait_for_several_messages_is_charged_once_to_the_last() {
        let ranks = ["irecv 1; irecv 2; wait at=20..95", "send 0 at=50..51", "send 0 at=90..91"];
        assert_eq!(waits(&ranks), [(Late::Sender, 0, 2, 70)]);
    }

    #[test]
    fn a_probe_takes_the_wait_from_its_receive() {
        assert_eq!(waits(&["probe 1 at=0..60; recv 1 at=61..62", "send 0 at=50..51"]), [(Late::Sender, 0, 1, 50)]);
    }

    #[test]
    fn a_barrier_waits_for_its_last_member() {
        let found = waits(&["barrier at=0..52", "barrier at=50..52", "barrier at=30..52"]);
        assert_eq!(found, [(Late::Member, 0, 1, 50), (Late::Member, 2, 1, 20)]);
    }

    #[test]
    fn waits_at_the_same_time_are_saved_once_and_never_beyond_the_busiest_rank() {
        let run = trace(&["barrier at=0..60; send 0 at=99..100", "barrier at=10..60; send 1 at=99..100"]);
        assert_eq!(Savings::new(&run).most(|site| &*run.sites[site].operation == "MPI_Barrier"), 51e-9);
        assert_eq!(Savings::new(&run).most(|site| &*run.sites[site].operation == "MPI_Send"), 1e-9);
    }
}
