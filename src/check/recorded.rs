//! The history of a real run, as far as its trace tells: peers, tags and the order of calls, but no buffers or types.

use std::path::Path;

use rustc_hash::FxHashMap;

use crate::diagnostic::Position;
use crate::history::{
    Blocks, CallId, CallSite, Circle, Deed, EntryId, Envelope, History, Omission, Part, Patience, Place,
};
use crate::mpi::{self, CollectiveOp, Kind, Quantity, SendMode};
use crate::trace::TraceCoverage;
use crate::traffic::{
    Action, Collective, CommunicatorId, Event, Message, PerRank, Ranks, RequestId, Site, Step, Traffic, WorldRank,
};

struct Reader<'t> {
    traffic: &'t Traffic,
    history: History,
    pending: FxHashMap<(WorldRank, RequestId), EntryId>,
    circles: FxHashMap<CommunicatorId, Option<u32>>,
}

/// The lanes that agree on `key`, in the order of their first ranks.
fn parts<K: std::hash::Hash + Eq>(ranks: &Ranks, mut key: impl FnMut(usize) -> K) -> indexmap::IndexMap<K, Vec<usize>> {
    let mut parts: indexmap::IndexMap<K, Vec<usize>> = Default::default();
    (0..ranks.len()).for_each(|lane| parts.entry(key(lane)).or_default().push(lane));
    parts
}

fn some_of(ranks: &Ranks, lanes: &[usize]) -> Ranks {
    lanes.iter().map(|&lane| ranks[lane]).collect()
}

pub fn history(path: &Path, traffic: &Traffic, coverage: &TraceCoverage) -> History {
    let whole = Place::Recorded(Position::line_of(path, 1));
    let call = |site: &Site| {
        let mut places = site.path.iter().rev().filter_map(|frame| frame.position.clone()).map(Place::Recorded);
        CallSite {
            name: site.operation.clone(),
            place: places.next().unwrap_or(whole.clone()),
            callers: places.collect(),
        }
    };
    let mut calls: Vec<CallSite> = traffic.sites.values().map(call).collect();
    calls.push(CallSite { name: "MPI_Finalize".into(), place: whole.clone(), callers: Vec::new() });
    let end = calls.len() as CallId - 1;
    let history = History { size: traffic.size, calls, hides_wildcards: true, ..History::default() };
    let mut reader = Reader { traffic, history, pending: FxHashMap::default(), circles: FxHashMap::default() };
    let mut reasons =
        vec!["a trace shows no buffers, datatypes, handles or windows; check the source for those".to_owned()];
    // A call that the trace lacks would shift the matches of all that follow.
    if coverage.blind_spot.is_some() || traffic.steps.iter().any(|step| matches!(step, Step::Repeat { .. })) {
        reasons.push("this trace may lack calls, so its messages are not matched".into());
    } else {
        traffic
            .steps
            .iter()
            .filter_map(|step| if let Step::Event(event) = step { Some(event) } else { None })
            .for_each(|it| reader.read(it));
        let has_ended =
            |rank: &WorldRank| coverage.unfinished.iter().all(|it| it.ranks.binary_search(&rank.0).is_err());
        reader.history.push(&Ranks::all(traffic.size).iter().copied().filter(has_ended).collect(), end, Deed::Leave);
    }
    reasons.extend(crate::trace::UnfinishedRanks::sentences(&coverage.unfinished));
    reader.history.omissions.extend(reasons.into_iter().map(|reason| Omission::new(whole.clone(), reason)));
    reader.history
}

impl Reader<'_> {
    fn read(&mut self, event: &Event) {
        let (call, kind) = (
            event.site.into_raw().into_u32(),
            mpi::lookup(&self.traffic.sites[event.site].operation).map(|it| it.kind),
        );
        match &event.action {
            Action::Send(message) => {
                // A persistent send is recorded at its start, which does not tell its mode.
                let mode = match kind {
                    Some(Kind::Send(mode, _)) => mode,
                    Some(Kind::Sendrecv { .. }) => SendMode::Standard,
                    _ => SendMode::Buffered,
                };
                self.message(event, call, message, &|envelope| Deed::Send(envelope, mode))
            }
            Action::Receive(message) => self.message(event, call, message, &Deed::Receive),
            Action::Collective(collective) => self.collective(event, call, collective),
            Action::Wait(requests) => {
                let blocks = matches!(kind, Some(Kind::Wait(Quantity::One | Quantity::All) | Kind::Sendrecv { .. }));
                for &request in requests {
                    for (entry, lanes) in parts(&event.ranks, |lane| self.pending.remove(&(event.ranks[lane], request)))
                    {
                        let wait = entry
                            .map(|entry| Deed::Await(entry, if blocks { Patience::Blocks } else { Patience::Polls }));
                        wait.into_iter()
                            .for_each(|wait| _ = self.history.push(&some_of(&event.ranks, &lanes), call, wait));
                    }
                }
            }
            Action::OneSided { .. } | Action::Compute { .. } | Action::Access { .. } => {}
        }
    }

    fn push(&mut self, ranks: &Ranks, call: CallId, deed: Option<Deed>, request: Option<RequestId>) {
        let Some(deed) = deed else {
            let place = self.history.call(call).place.clone();
            let is_new = !self.history.has_omission_at(&place);
            self.history
                .omissions
                .extend(is_new.then(|| Omission::new(place, "the trace does not say whom this call involves")));
            self.history.push(ranks, call, Deed::Lost);
            return;
        };
        let entry = self.history.push(ranks, call, deed);
        self.pending
            .extend(request.iter().flat_map(|&request| ranks.iter().map(move |&rank| ((rank, request), entry))));
    }

    fn message(&mut self, event: &Event, call: CallId, message: &Message, deed: &dyn Fn(Envelope) -> Deed) {
        let known = |lane: usize| {
            message.communicator.at(lane).filter(|_| message.peer.at(lane).is_ok() && message.tag.at(lane).is_some())
        };
        for (communicator, lanes) in parts(&event.ranks, known) {
            let envelope = communicator.map(|communicator| Envelope {
                context: communicator.into_raw().into_u32(),
                peer: lanes.iter().map(|&lane| message.peer.at(lane).ok()).collect(),
                tag: lanes.iter().map(|&lane| *message.tag.at(lane)).collect(),
                load: PerRank::Same(None),
                patience: patience(message.request),
            });
            self.push(&some_of(&event.ranks, &lanes), call, envelope.map(deed), message.request);
        }
    }

    fn collective(&mut self, event: &Event, call: CallId, collective: &Collective) {
        for (communicator, lanes) in parts(&event.ranks, |lane| collective.communicator.at(lane).ok()) {
            let root = |&lane: &usize| Some(collective.root.as_ref()?.at(lane).ok()?.0.into());
            let part = communicator.and_then(|communicator| self.circle(communicator)).map(|circle| Part {
                circle,
                // Any will do, since there are no amounts to compare.
                op: Some(CollectiveOp::Barrier),
                root: lanes.iter().map(root).collect(),
                operator: None,
                sent: Blocks::Absent,
                received: Blocks::Absent,
                patience: patience(collective.request),
            });
            self.push(
                &some_of(&event.ranks, &lanes),
                call,
                part.map(|part| Deed::Collective(Box::new(part))),
                collective.request,
            );
        }
    }

    /// `None` for an intercommunicator, whose sides have records of their own.
    fn circle(&mut self, id: CommunicatorId) -> Option<u32> {
        *self.circles.entry(id).or_insert_with(|| {
            let communicator = Some(&self.traffic.communicators[id]).filter(|it| it.remote.is_none())?;
            self.history.circles.push(Circle { members: communicator.members.as_deref().ok()?.into() });
            Some(self.history.circles.len() as u32 - 1)
        })
    }
}

fn patience(request: Option<RequestId>) -> Patience {
    if request.is_some() { Patience::Returns } else { Patience::Blocks }
}
