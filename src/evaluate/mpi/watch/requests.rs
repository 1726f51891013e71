//! Requests, from their start to their completion.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::call::Call;
use super::holds::HoldId;
use super::{Checked, Watch};
use crate::evaluate::mpi::point::{ListedRequest, PERSISTENT, request_of};
use crate::evaluate::values::{Subgroup, Value};
use crate::history::{CallId, Deed, EntryId, Patience, Rule};
use crate::mpi::{self, Kind, Quantity, Role, Trait};
use crate::traffic::{Ranks, WorldRank};

/// An operation that some ranks have started in one call.
pub struct Request {
    pub call: CallId,
    pub kind: Kind,
    pub entries: Vec<EntryId>,
    hold: Option<HoldId>,
}

impl Request {
    pub fn new(call: &Call, entries: Vec<EntryId>, hold: Option<HoldId>) -> Request {
        Request { call: call.id, kind: call.kind(), entries, hold }
    }
}

/// By rank, and by the evaluator's number of the request.
#[derive(Clone, Default)]
pub struct RequestTable {
    /// Indices into the watcher's requests.
    active: FxHashMap<(WorldRank, u32), u32>,
    /// More of them, by number alone, for as long as all the ranks of a call keep together.
    batches: FxHashMap<u32, (Ranks, u32)>,
    prepared: FxHashMap<(WorldRank, u32), Rc<Call>>,
    /// Active ones whose number has been given out again, as in a turn of a loop that stands for many.
    displaced: Vec<(WorldRank, u32)>,
    /// Set once a rank may have a request that is not listed here.
    has_strangers: bool,
    /// Set while a persistent request is being started.
    pub is_starting: bool,
}

impl RequestTable {
    pub fn admit_strangers(&mut self) {
        self.has_strangers = true;
    }

    pub fn index_of(&self, rank: WorldRank, request: u32) -> Option<u32> {
        let batch = self.batches.get(&request).filter(|batch| batch.0.lane_of(rank).is_some());
        batch.map(|batch| batch.1).or_else(|| self.active.get(&(rank, request)).copied())
    }

    fn is_batch(&self, ranks: &Ranks, request: u32) -> bool {
        self.batches.get(&request).is_some_and(|batch| batch.0 == *ranks)
    }

    fn split_batch(&mut self, request: u32) {
        if let Some((ranks, index)) = self.batches.remove(&request) {
            self.active.extend(ranks.iter().map(|&rank| ((rank, request), index)));
        }
    }

    fn split_batches(&mut self) {
        Vec::from_iter(self.batches.keys().copied()).into_iter().for_each(|request| self.split_batch(request));
    }

    fn insert(&mut self, ranks: &Ranks, request: u32, index: u32) {
        self.split_batch(request);
        if !self.active.is_empty() {
            self.displaced.extend(ranks.iter().filter_map(|&rank| Some((rank, self.active.remove(&(rank, request))?))));
            self.has_strangers |= !self.displaced.is_empty();
        }
        self.batches.insert(request, (ranks.clone(), index));
        if !self.active.is_empty() {
            self.split_batch(request);
        }
    }

    /// The ranks by the index that their request had.
    fn remove(&mut self, ranks: &Ranks, request: u32) -> Vec<(Option<u32>, Subgroup)> {
        if self.is_batch(ranks, request) {
            return vec![(self.batches.remove(&request).map(|batch| batch.1), Subgroup::whole(ranks))];
        }
        self.split_batch(request);
        let indices: Vec<Option<u32>> = ranks.iter().map(|&rank| self.active.remove(&(rank, request))).collect();
        Subgroup::by_lane(ranks, |lane| indices[lane])
    }

    /// Whether the request is a persistent one that is known to be at rest.
    pub fn is_idle(&self, rank: WorldRank, request: u32) -> bool {
        self.prepared.contains_key(&(rank, request)) && self.index_of(rank, request).is_none()
    }
}

impl Watch<'_, '_> {
    /// Any request of these ranks may be complete, or not.
    pub(super) fn doubt_requests(&mut self, ranks: &Ranks) {
        let (table, holds) = (&mut self.own.state.requests, &mut self.own.state.holds);
        table.has_strangers = true;
        table.split_batches();
        table.prepared.retain(|key, _| ranks.lane_of(key.0).is_none());
        let mut stays = |rank: WorldRank, index: u32| {
            let is_meant = ranks.lane_of(rank).is_some();
            let hold = self.own.requests[index as usize].hold.filter(|_| is_meant);
            hold.into_iter().for_each(|id| holds.release(id, &[rank]));
            !is_meant
        };
        table.active.retain(|&(rank, _), index| stays(rank, *index));
        table.displaced.retain(|&(rank, index)| stays(rank, index));
    }

    fn activate(&mut self, ranks: &Ranks, number: u32, index: u32) {
        self.own.state.requests.insert(ranks, number, index);
        if let Some(&entry) = self.own.requests[index as usize].entries.last()
            && let Deed::Receive(envelope) = &self.own.history.entry(entry).deed
            && envelope.peer.stored().contains(&None)
        {
            self.own.state.wildcards.extend(ranks.iter().map(|&rank| ((rank, number), entry)));
        }
    }

    fn add_request(&mut self, request: Request) -> u32 {
        self.own.requests.push(Rc::new(request));
        self.own.requests.len() as u32 - 1
    }

    /// Reads the handle that a call has given to its operation.
    pub(super) fn note_request(&mut self, call: &Call, request: Option<Request>) {
        let Some(position) = call.signature.position(Role::Request) else { return };
        let (handles, hold) = (self.pointed_handles(call, position), request.as_ref().and_then(|it| it.hold));
        let index = request.map(|request| self.add_request(request));
        for (number, part) in Subgroup::by(call.ranks(), &handles, |it| it.number().ok().and_then(request_of)) {
            match (number, index) {
                (Some(number), _) if call.signature.call.is_persistent() => {
                    let prepared = Rc::new(call.of(&part));
                    let table = &mut self.own.state.requests;
                    table.prepared.extend(part.ranks.iter().map(|&rank| ((rank, number), prepared.clone())));
                }
                (Some(number), Some(index)) => self.activate(&part.ranks, number, index),
                _ => {
                    self.own.state.requests.has_strangers = true;
                    hold.into_iter().for_each(|hold| self.own.state.holds.release(hold, &part.ranks));
                    self.omit(&part.ranks, call.id, "the request that this call gives is not followed", None);
                }
            }
        }
    }

    pub(super) fn prepare(&mut self, call: &Call) -> Checked {
        match call.kind() {
            Kind::Send(..) | Kind::Receive(_) => self.check_transfer(call),
            _ => Err(self.leave_unfollowed(call)),
        }
    }

    /// The requests that a call lists. The ranks are lost unless all are known.
    pub(super) fn listed(&mut self, call: &Call) -> Checked<Vec<(ListedRequest, u32)>> {
        let has_list = call.signature.call.named("array_of_requests").is_some();
        let count = if has_list { call.it.argument(0) } else { Value::int(1) };
        let listed =
            self.mpi.with(self.run, self.scheduler).listed_requests(&call.it, &call.role(Role::Request), &count);
        if let Some(entry) = listed.iter().find(|entry| entry.request.is_err()) {
            let (why, index) = (entry.request.err(), entry.index);
            let is_unset = count.doubt().is_none() && why.is_some_and(|why| self.run.space.doubts.is_unwritten(why));
            self.require(&call.of(&entry.part), &[], &[], |_| {
                is_unset.then(|| format!("passes {}, which was never set", request_name(call, index)))
            })?;
            return Err(self.lose(call.ranks(), call.id, "a request of this call is unknown", why));
        }
        Ok(listed.into_iter().filter_map(|entry| entry.request.ok()?.map(|number| (entry, number))).collect())
    }

    /// Checks the requests of a wait or a test, and with `waits` completes them all.
    pub(super) fn check_awaited(&mut self, call: &Call, quantity: Quantity, waits: bool) -> Checked {
        let (listed, mut seen) = (self.listed(call)?, FxHashSet::default());
        if quantity == Quantity::One && listed.is_empty() {
            self.check_null_request(call, true)?;
        }
        for (entry, number) in &listed {
            let (table, ranks) = (&self.own.state.requests, &entry.part.ranks);
            let is_stale = |rank: WorldRank| table.index_of(rank, *number).is_none() && !table.is_idle(rank, *number);
            let complaint = match () {
                _ if !seen.insert((ranks[0], *number)) => "which the list already holds",
                _ if table.is_batch(ranks, *number) || !ranks.iter().any(|&rank| is_stale(rank)) => continue,
                _ if table.has_strangers => {
                    return Err(self.lose(call.ranks(), call.id, "the start of this request was not followed", None));
                }
                _ if is_stale(ranks[0]) => "a copy of a request that has been completed or freed",
                _ => continue,
            };
            self.require(&call.of(&entry.part), &[], &[], |_| {
                Some(format!("passes {}, {complaint}", request_name(call, entry.index)))
            })?;
        }
        for (entry, number) in listed.iter().filter(|_| waits) {
            self.complete(&entry.part.ranks, *number, call.id, Some(Patience::Blocks));
        }
        Ok(())
    }

    /// Refuses a single handle that is no request, and unless that `is_allowed` the null one too.
    fn check_null_request(&mut self, call: &Call, is_allowed: bool) -> Checked {
        let Some(position) = call.signature.call.named("request") else { return Ok(()) };
        let handles = self.pointed_handles(call, position);
        self.require(call, &[], &[&handles], |lane| match super::number(&handles, lane)? {
            handle if handle == mpi::handles().request_null => {
                (!is_allowed).then(|| format!("passes `MPI_REQUEST_NULL` to `{}`", call.name()))
            }
            handle => request_of(handle).is_none().then(|| "passes as `request` something that is no request".into()),
        })
    }

    /// Ends the operation of these ranks' request. Without a `patience` they do not wait for it.
    pub(super) fn complete(&mut self, ranks: &Ranks, number: u32, call: CallId, patience: Option<Patience>) {
        for (index, part) in self.own.state.requests.remove(ranks, number) {
            let Some(request) = index.map(|index| self.own.requests[index as usize].clone()) else { continue };
            request.hold.into_iter().for_each(|hold| self.own.state.holds.release(hold, &part.ranks));
            let Some(patience) = patience else { continue };
            match request.kind {
                Kind::OneSided(..) => self.complete_reads(&part.ranks, call, &request.entries),
                _ => {
                    request.entries.iter().for_each(|&it| _ = self.record(&part.ranks, call, Deed::Await(it, patience)))
                }
            }
        }
    }

    pub(super) fn start_prepared(&mut self, call: &Call) -> Checked {
        self.check_null_request(call, false)?;
        for (entry, number) in self.listed(call)? {
            let (table, ranks) = (&self.own.state.requests, &entry.part.ranks);
            let prepared = |lane: usize| table.prepared.get(&(ranks[lane], number));
            let is_active = |lane: usize| table.index_of(ranks[lane], number).is_some();
            let parts = Subgroup::by_lane(ranks, |lane| (prepared(lane).map(Rc::as_ptr), is_active(lane)));
            let parts: Vec<_> =
                parts.into_iter().map(|(key, part)| (prepared(part.lane(0)).cloned(), key.1, part)).collect();
            for (prepared, is_active, part) in parts {
                let starter = call.of(&entry.part.narrowed(part));
                let complaint = match &prepared {
                    None if number >= PERSISTENT && self.own.state.requests.has_strangers => {
                        return Err(self.lose(call.ranks(), call.id, "what this request does was not followed", None));
                    }
                    None => Some("which is no persistent request"),
                    Some(_) => is_active.then_some("which is still active"),
                };
                self.require(&starter, &[], &[], |_| {
                    Some(format!("starts {}, {}", request_name(call, entry.index), complaint?))
                })?;
                let Some(prepared) = prepared else { continue };
                let lanes = starter.ranks().iter().filter_map(|&rank| Some(prepared.ranks().lane_of(rank)? as u32));
                self.own.state.requests.is_starting = true;
                let request = self.transfer(&prepared.of(&Subgroup::of_lanes(prepared.ranks(), lanes.collect())));
                self.own.state.requests.is_starting = false;
                let index = self.add_request(request?);
                self.activate(starter.ranks(), number, index);
            }
        }
        Ok(())
    }

    pub(super) fn manage_request(&mut self, call: &Call) -> Checked {
        if call.signature.call.is(Trait::Cancels) || call.signature.call.is(Trait::Frees) {
            self.check_null_request(call, false)?;
        }
        if !call.signature.call.is(Trait::Frees) {
            return Err(self.leave_unfollowed(call));
        }
        for (entry, number) in self.listed(call)? {
            let (call, ranks) = (call.of(&entry.part), &entry.part.ranks);
            if let Some(index) = self.own.state.requests.index_of(ranks[0], number) {
                self.check_freed_while_active(&call, &self.own.requests[index as usize].clone())?;
            }
            self.complete(ranks, number, call.id, None);
            ranks.iter().for_each(|&rank| _ = self.own.state.requests.prepared.remove(&(rank, number)));
        }
        Ok(())
    }

    /// A send may be left to itself, since its receiver can tell when it is over.
    fn check_freed_while_active(&mut self, call: &Call, request: &Request) -> Checked {
        let (rank, name, place) =
            (self.named(call.ranks()[0]), &self.own.history.call(request.call).name, self.place(request.call));
        let fault = |rule, message| {
            self.own.history.fault(rule, call.id, call.ranks().clone(), message).with(&place, "it starts here")
        };
        match request.kind {
            Kind::Collective(..) | Kind::Neighbour(..) | Kind::NewCommunicator => {
                let fault = fault(
                    Rule::InvalidArgument,
                    format!("rank {rank} frees the request of `{name}`, which must be completed"),
                );
                return Err(self.refuse(call, fault));
            }
            Kind::Receive(_) if !request.entries.is_empty() => {
                let message =
                    format!("rank {rank} frees an active request of `{name}`, and cannot learn when the data has come");
                let fault = fault(Rule::Leak, message).warning();
                self.report(call.id, fault);
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn report_open_requests(&mut self) {
        let mut table = std::mem::take(&mut self.own.state.requests);
        table.split_batches();
        let active = table.active.iter().map(|(key, &index)| (key.0, index)).chain(table.displaced.iter().copied());
        let active = active.map(|(rank, index)| (true, self.own.requests[index as usize].call, rank));
        let idle = table
            .prepared
            .iter()
            .filter(|it| !table.active.contains_key(it.0))
            .map(|(key, call)| (false, call.id, key.0));
        let mut left: Vec<_> = active.chain(idle).filter(|it| self.own.state.processes.has_finalised(it.2)).collect();
        left.sort_unstable();
        left.dedup();
        for alike in left.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            let ((is_active, call, _), rank, history) = (alike[0], self.named(alike[0].2), &mut self.own.history);
            let (ranks, name) = (alike.iter().map(|it| it.2).collect(), &history.call(call).name);
            history.add_fault(match is_active {
                true => {
                    let message = format!("rank {rank} reaches `MPI_Finalize` without having completed this `{name}`");
                    history.fault(Rule::NeverCompleted, call, ranks, message)
                }
                false => {
                    let message = format!("rank {rank} never frees the persistent request that it makes here");
                    history.fault(Rule::Leak, call, ranks, message).warning()
                }
            });
        }
    }
}

fn request_name(call: &Call, index: i64) -> String {
    match call.signature.call.named("request") {
        Some(_) => "`request`".into(),
        None => format!("`array_of_requests[{index}]`"),
    }
}
