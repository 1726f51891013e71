//! A loop that takes a few requests with `MPI_Waitany`, in whatever order they complete.
//!
//! If the loop does nothing else with MPI, it is run in every order, and the states after it are joined. What does not
//! depend on the order, such as the ghost cells that it unpacks, stays known.

use super::request::PERSISTENT;
use super::wait::ListedRequest;
use crate::evaluate::code::{CodeOp, Pc};
use crate::evaluate::execution::Invocation;
use crate::evaluate::mpi::{Mpi, Sequel};
use crate::evaluate::values::{Subgroup, Value};
use crate::mpi::{Role, handles};
use crate::traffic::Ranks;

/// Four requests have 24 orders.
const MOST_ORDERED: usize = 4;

/// The requests of one `MPI_Waitany`, any of which may complete first.
pub struct Orders {
    /// Where the orders meet.
    pub stop: Pc,
    /// Each with its index in the call's list.
    requests: Vec<(i64, u32)>,
}

impl Orders {
    pub fn count(&self) -> usize {
        self.requests.len()
    }
}

impl Mpi<'_, '_> {
    /// Where the orders meet, if the call stands in a loop that communicates in no other way.
    fn end_of_choosing(&self, it: &Invocation) -> Option<Pc> {
        let (code, survey) = (&self.run.frames[it.group.frame].code, &self.run.setting.survey);
        let around = code.loops_at(it.group.pc).next()?;
        let meeting = around.meeting.filter(|&meeting| meeting == around.range.end)?;
        let talks = |pc: Pc| match &code.ops[pc as usize] {
            CodeOp::Call(call) => {
                self.run.program[call.instruction].call().is_some_and(|call| survey.call_talks(self.run.program, call))
            }
            _ => false,
        };
        around.range.clone().all(|pc| pc == it.group.pc || !talks(pc)).then_some(meeting)
    }

    /// The active requests, if all these ranks have the same few.
    fn few_requests(&self, it: &Invocation, entries: &[ListedRequest]) -> Option<Vec<(i64, u32)>> {
        let active = entries.iter().filter(|entry| entry.request != Ok(None));
        let request = |entry: &ListedRequest| Some((entry.index, entry.request.ok()?.filter(|&it| it < PERSISTENT)?));
        let requests: Vec<_> =
            active.map(|entry| request(entry).filter(|_| entry.part.ranks == *it.ranks())).collect::<Option<_>>()?;
        (requests.len() <= MOST_ORDERED).then_some(requests)
    }

    /// Splits the ranks into those that have the same requests, if their orders are to be tried.
    pub fn parts_for_orders(&self, it: &Invocation, entries: &[ListedRequest]) -> Option<Vec<Subgroup>> {
        self.end_of_choosing(it)?;
        let mut keys = vec![Some(0u128); it.ranks().len()];
        for entry in entries.iter().filter(|entry| entry.request != Ok(None)) {
            let code = entry.request.ok().flatten().filter(|&it| it < 1 << 16 && entry.index < 1 << 16);
            for lane in (0..entry.part.ranks.len()).map(|lane| entry.part.lane(lane)) {
                let key = keys[lane].filter(|key| key >> (32 * (MOST_ORDERED - 1)) == 0).zip(code);
                keys[lane] = key.map(|(key, code)| key << 32 | u128::from(code) << 16 | entry.index as u128);
            }
        }
        let parts = Subgroup::by_lane(it.ranks(), |lane| keys[lane]);
        parts.iter().any(|part| part.0.is_some()).then(|| parts.into_iter().map(|part| part.1).collect())
    }

    /// Tells whether the rest of the loop will be run in every order. The receives must have been matched.
    pub fn try_orders(&mut self, it: &Invocation, entries: &[ListedRequest]) -> bool {
        let (Some(stop), Some(requests)) = (self.end_of_choosing(it), self.few_requests(it, entries)) else {
            return false;
        };
        for &(_, request) in &requests {
            self.deliver_early(it.ranks(), request);
        }
        let why = self.run.doubt_in(it, "takes the messages in the order in which they arrive");
        self.scheduler.hold(it.ranks().clone());
        self.defer(it, why, Sequel::Orders(Orders { stop, requests }));
        true
    }

    pub fn complete_first(&mut self, it: &Invocation, orders: &Orders, first: usize) {
        let (signature, (index, request)) = (self.signature_of(it), orders.requests[first]);
        let handle =
            self.run.space.shifted(&signature.get(it, Role::Request), index * self.run.vendor().handle_bytes() as i64);
        self.store_handle(it.ranks(), &handle, handles().request_null);
        self.run.space.store(it.ranks(), &signature.named(it, "index"), 4, Value::int(index));
        self.give_kept_status(it.ranks(), request, &signature.get(it, Role::Status));
        self.requests.release_request(&mut self.run.space, it.ranks(), request);
    }

    fn deliver_early(&mut self, ranks: &Ranks, request: u32) {
        if !self.requests.is_delivered(&mut self.run.space, ranks, request) {
            let status = self.requests.kept_status(request);
            self.finish_transfer(ranks, request, Some(&status));
            self.requests.mark_delivered(&mut self.run.space, ranks, request);
        }
    }

    pub fn give_kept_status(&mut self, ranks: &Ranks, request: u32, status: &Value) {
        let bytes = Value::int(self.run.vendor().status().bytes as i64);
        self.run.space.copy(ranks, status, &self.requests.kept_status(request), &bytes);
    }
}
