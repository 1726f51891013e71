//! Turns a trace into `Traffic`.
//!
//! Ranks that are about to do the same thing at the same site share one event, and the group that began first goes
//! first. Loops are not folded, since every turn has its own times.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use rustc_hash::FxHashMap;

use super::Trace;
use super::timeline::{self, Nanoseconds, RecordedKind, Timeline, seconds};
use crate::traffic::*;

/// What ranks must agree on to share an event.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct EventShape {
    site: SiteId,
    kind: RecordedKind,
    listed: bool,
    /// The operation's own, or those that a wait completes.
    requests: Vec<RequestId>,
}

/// Walks one rank's events. It numbers requests from the lowest free one, so that like ranks have like numbers.
struct RankCursor<'a> {
    timeline: &'a Timeline,
    next: usize,
    /// What is left of the current call, with each step's event.
    steps: VecDeque<(EventShape, usize)>,
    pending: FxHashMap<usize, RequestId>,
    free: BinaryHeap<Reverse<u32>>,
    issued: u32,
}

impl RankCursor<'_> {
    fn new_request(&mut self) -> RequestId {
        RequestId(self.free.pop().map(|Reverse(free)| free).unwrap_or_else(|| {
            self.issued += 1;
            self.issued - 1
        }))
    }

    fn read_call(&mut self) {
        let (events, first) = (&self.timeline.events, self.next);
        let call = events[first].call();
        self.next += events[first..].iter().take_while(|event| event.call() == call).count();
        let mut completed = Vec::new();
        for (index, event) in events.iter().enumerate().take(self.next).skip(first) {
            let request = match event.kind {
                RecordedKind::Probe | RecordedKind::Cancelled => continue,
                RecordedKind::Complete => {
                    completed.extend(event.link().and_then(|operation| self.pending.remove(&operation)));
                    continue;
                }
                _ if !event.is_blocking() => {
                    let request = self.new_request();
                    self.pending.insert(index, request);
                    Some(request)
                }
                // The send of an exchange does not hold up its receive.
                RecordedKind::Send if index + 1 < self.next => {
                    let request = self.new_request();
                    completed.extend(Some(request).filter(|_| events[index + 1].is_blocking()));
                    Some(request)
                }
                _ => None,
            };
            let (listed, requests) = (self.timeline.shares_of(index).is_some(), request.into_iter().collect());
            self.steps.push_back((EventShape { site: call.site, kind: event.kind, listed, requests }, index));
        }
        if !completed.is_empty() {
            self.free.extend(completed.iter().map(|request| Reverse(request.0)));
            let wait = EventShape { site: call.site, kind: RecordedKind::Complete, listed: false, requests: completed };
            self.steps.push_back((wait, first));
        }
    }

    fn step(&mut self) -> Option<(EventShape, usize)> {
        while self.steps.is_empty() && self.next < self.timeline.events.len() {
            self.read_call();
        }
        self.steps.pop_front()
    }
}

/// One rank's event in a group.
type GroupedEvent = (WorldRank, usize);

pub fn traffic(trace: &Trace) -> Traffic {
    let mut converter = Converter::new(trace);
    let cursor = |timeline| {
        let (steps, pending, free) = Default::default();
        RankCursor { timeline, next: 0, steps, pending, free, issued: 0 }
    };
    let mut cursors: Vec<RankCursor> = trace.timelines.iter().map(cursor).collect();
    // Each group has a serial number, by which its entries in the queue are told from those of earlier groups.
    let mut groups: FxHashMap<EventShape, (u64, Vec<GroupedEvent>)> = FxHashMap::default();
    let mut shapes: FxHashMap<u64, EventShape> = FxHashMap::default();
    let mut queue: BinaryHeap<Reverse<(Nanoseconds, u64)>> = BinaryHeap::new();
    let mut advancing: Vec<WorldRank> = (0..trace.size()).map(WorldRank).collect();
    let mut serial = 0;
    loop {
        for rank in advancing.drain(..) {
            let Some((shape, index)) = cursors[rank.index()].step() else { continue };
            let (number, members) = groups.entry(shape).or_insert_with_key(|shape| {
                serial += 1;
                shapes.insert(serial, shape.clone());
                (serial, Vec::new())
            });
            members.push((rank, index));
            queue.push(Reverse((trace.timelines[rank.index()].events[index].start, *number)));
        }
        let Some(Reverse((_, number))) = queue.pop() else { return converter.finish() };
        if let Some((shape, (_, mut members))) = shapes.remove(&number).and_then(|shape| groups.remove_entry(&shape)) {
            members.sort_unstable();
            converter.add(shape, &members);
            advancing.extend(members.iter().map(|member| member.0));
        }
    }
}

struct Converter<'a> {
    trace: &'a Trace,
    traffic: Traffic,
    origin: Nanoseconds,
    communicators: Vec<CommunicatorId>,
    causes: FxHashMap<(SiteId, &'static str), CauseId>,
    rank_sets: FxHashMap<Vec<WorldRank>, Ranks>,
}

impl<'a> Converter<'a> {
    fn new(trace: &'a Trace) -> Converter<'a> {
        let mut traffic = Traffic {
            size: trace.size(),
            sites: trace.sites.clone(),
            findings: trace.warnings.clone(),
            assumptions: trace.assumptions.clone(),
            ..Traffic::default()
        };
        let add = |ours: &super::RecordedCommunicator| {
            traffic.communicators.alloc(Communicator { members: Ok(ours.members.clone()), remote: ours.remote.clone() })
        };
        let communicators = trace.communicators.iter().map(add).collect();
        let (causes, rank_sets) = Default::default();
        Converter { trace, traffic, origin: trace.span().start, communicators, causes, rank_sets }
    }

    /// While a rank was not recorded, it may have sent anything.
    fn finish(self) -> Traffic {
        let Converter { trace, mut traffic, .. } = self;
        if !trace.gaps.is_empty() {
            let what = "a part of the run is not recorded".into();
            let cause = traffic.causes.alloc(Cause { what, position: None, because: None, remedy: None });
            let site =
                traffic.sites.alloc(Site { path: Vec::new(), operation: "unrecorded calls".into(), buffer: None });
            let (communicator, tag) = (PerRank::Same(None), PerRank::Same(None));
            let (peer, bytes) = (PerRank::Same(Err(cause)), PerRank::Same(Err(cause)));
            let action = Action::Send(Message { communicator, peer, tag, bytes, request: None });
            let event = Event { ranks: trace.gaps.iter().copied().map(WorldRank).collect(), site, action, times: None };
            traffic.steps.push(Step::Repeat { times: Times::Unknown(cause), body: vec![Step::Event(event)] });
        }
        traffic
    }

    fn each<T: Clone + PartialEq>(
        &self,
        members: &[GroupedEvent],
        value: impl Fn(&timeline::RecordedEvent) -> T,
    ) -> PerRank<T> {
        members.iter().map(|&(rank, index)| value(&self.trace.timelines[rank.index()].events[index])).collect()
    }

    /// The members' values of something that the trace may not tell, which `what` names.
    fn known<T: Clone + PartialEq>(
        &mut self,
        members: &[GroupedEvent],
        what: &'static str,
        value: impl Fn(&timeline::RecordedEvent) -> Option<T>,
    ) -> PerRank<Known<T>> {
        let trace = self.trace;
        let mut cause = |site: SiteId| {
            *self.causes.entry((site, what)).or_insert_with(|| {
                let Site { operation, path, .. } = &trace.sites[site];
                let what = format!("the trace does not record the {what} of `{operation}`");
                let position = path.last().and_then(|frame| frame.position.clone());
                self.traffic.causes.alloc(Cause { what, position, because: None, remedy: None })
            })
        };
        let events = members.iter().map(|&(rank, index)| &trace.timelines[rank.index()].events[index]);
        events.map(|event| value(event).ok_or_else(|| cause(event.site))).collect()
    }

    fn add(&mut self, shape: EventShape, members: &[GroupedEvent]) {
        let request = shape.requests.first().copied();
        let action = match shape.kind {
            RecordedKind::Send => Action::Send(self.message(members, request)),
            RecordedKind::Receive => Action::Receive(self.message(members, request)),
            RecordedKind::Collective(kind) => Action::Collective(self.collective(kind, shape.listed, members, request)),
            RecordedKind::Put => self.access(OneSided::Put, members),
            RecordedKind::Get => self.access(OneSided::Get, members),
            RecordedKind::Accumulate => self.access(OneSided::Accumulate, members),
            RecordedKind::Complete | RecordedKind::Probe | RecordedKind::Cancelled => Action::Wait(shape.requests),
        };
        let since = |time| seconds(time - self.origin);
        let times = self.each(members, |event| CallTimes { start: since(event.start), end: since(event.end) });
        let ranks = self.rank_sets.entry(members.iter().map(|member| member.0).collect());
        let ranks = ranks.or_insert_with_key(|ranks| ranks.iter().copied().collect()).clone();
        self.traffic.steps.push(Step::Event(Event { ranks, site: shape.site, action, times: Some(times) }));
    }

    fn message(&mut self, members: &[GroupedEvent], request: Option<RequestId>) -> Message {
        // Both sides of an intercommunicator name the first, so that their messages match.
        let context = |index: usize| self.communicators[self.trace.communicators[index].context as usize];
        Message {
            communicator: self.each(members, |event| event.communicator().map(context)),
            tag: self.each(members, timeline::RecordedEvent::tag),
            peer: self.known(members, "peer", timeline::RecordedEvent::peer),
            bytes: self.known(members, "size", timeline::RecordedEvent::bytes),
            request,
        }
    }

    fn access(&mut self, access: OneSided, members: &[GroupedEvent]) -> Action {
        let target = self.known(members, "target", timeline::RecordedEvent::peer);
        Action::OneSided { access, target, bytes: self.known(members, "size", timeline::RecordedEvent::bytes) }
    }

    fn collective(
        &mut self,
        kind: CollectiveKind,
        listed: bool,
        members: &[GroupedEvent],
        request: Option<RequestId>,
    ) -> Collective {
        use CollectiveKind::*;
        let (trace, ids) = (self.trace, std::mem::take(&mut self.communicators));
        let communicator = self.known(members, "communicator", |event| Some(ids[event.communicator()?]));
        self.communicators = ids;
        // On an intercommunicator, the root's fellows take no part. Any root among them but themselves says so.
        let root = matches!(kind, Broadcast | Reduce | Gather | Scatter).then(|| {
            let roots = self.known(members, "root", |event| {
                let bridged = event.communicator().is_some_and(|index| trace.communicators[index].remote.is_some());
                event.peer().map(Some).or(bridged.then_some(None))
            });
            let fellow = |&(rank, index): &GroupedEvent| {
                let group = trace.timelines[rank.index()].events[index].communicator()?;
                trace.communicators[group].members.iter().copied().find(|&member| member != rank)
            };
            let root = |(lane, member)| roots.at(lane).map(|root| root.or_else(|| fellow(member)).unwrap_or(member.0));
            members.iter().enumerate().map(root).collect()
        });
        let volume = if listed {
            let shares = |&(rank, index): &GroupedEvent| trace.timelines[rank.index()].shares_of(index).cloned();
            Volume::Listed(members.iter().filter_map(shares).collect())
        } else {
            Volume::Block(self.known(members, "size", timeline::RecordedEvent::bytes))
        };
        Collective { kind, communicator, root, volume, request }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::tests::samples::trace;

    fn outline(ranks: &[&str]) -> Vec<String> {
        let mut lines = Vec::new();
        traffic(&trace(ranks)).visit(|event, _| {
            let what = match &event.action {
                Action::Send(message) => format!("send {:?}", message.request.map(|request| request.0)),
                Action::Receive(message) => format!("receive {:?}", message.request.map(|request| request.0)),
                Action::Wait(requests) => format!("wait {:?}", requests.iter().map(|it| it.0).collect::<Vec<_>>()),
                _ => "other".into(),
            };
            lines.push(format!("{what} on {}", event.ranks.len()));
        });
        lines
    }

    #[test]
    fn like_ranks_share_events_and_requests_are_used_again() {
        let turns = |peer| format!("irecv {peer}; isend {peer}; wait; irecv {peer}; wait");
        assert_eq!(
            outline(&[&turns(1), &turns(0)]),
            ["receive Some(0) on 2", "send Some(1) on 2", "wait [0, 1] on 2", "receive Some(0) on 2", "wait [0] on 2"]
        );
    }

    #[test]
    fn an_exchange_is_a_send_with_a_request_then_a_receive_and_a_wait() {
        let exchange = "send 0 at=0..9 line=1 name=MPI_Sendrecv; recv 0 at=0..9 line=1 name=MPI_Sendrecv";
        assert_eq!(outline(&[exchange]), ["send Some(0) on 1", "receive None on 1", "wait [0] on 1"]);
    }

    #[test]
    fn a_send_that_was_not_recorded_may_go_anywhere() {
        let run = traffic(&trace(&["send ?; send 1", "recv 0"]));
        let matrix = run.matrix(Expansion::None, |_| true);
        assert_eq!(run.causes[matrix.anywhere[0].1].what, "the trace does not record the peer of `MPI_Send`");
    }
}
