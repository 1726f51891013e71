//! A loop that takes a few requests with `MPI_Waitany`, in whatever order they complete.
//!
//! If the loop does nothing else with MPI, it is run in every order, and the states after it are joined. What does not
//! depend on the order, such as the ghost cells that it unpacks, stays known.

use super::Signature;
use super::request::PERSISTENT;
use super::wait::Entry;
use crate::evaluate::code::{Op, Pc};
use crate::evaluate::library::Invocation;
use crate::evaluate::machine::Machine;
use crate::evaluate::value::{Part, Scalar, Value};
use crate::mpi::{Role, handles};
use crate::traffic::Ranks;

/// Four requests have 24 orders.
const MOST_ORDERED: usize = 4;

impl Machine<'_> {
    /// Where the orders meet, if the call stands in a loop that communicates in no other way.
    fn end_of_choosing(&self, it: &Invocation) -> Option<Pc> {
        let (code, survey) = (&self.state.frames[it.group.frame].code, &self.setting.survey);
        let around = code.loops_at(it.group.pc).next()?;
        let meeting = around.meeting.filter(|&meeting| meeting == around.range.end)?;
        let talks = |pc: Pc| match &code.ops[pc as usize] {
            Op::Call(call) => {
                self.program[call.instruction].call().is_some_and(|call| survey.call_talks(self.program, call))
            }
            _ => false,
        };
        around.range.clone().all(|pc| pc == it.group.pc || !talks(pc)).then_some(meeting)
    }

    /// The active requests, if all these ranks have the same few.
    fn few_requests(&self, it: &Invocation, entries: &[Entry]) -> Option<Vec<(i64, u32)>> {
        let active = entries.iter().filter(|entry| entry.request != Ok(None));
        let request = |entry: &Entry| Some((entry.index, entry.request.ok()?.filter(|&it| it < PERSISTENT)?));
        let requests: Vec<_> =
            active.map(|entry| request(entry).filter(|_| entry.part.ranks == *it.ranks())).collect::<Option<_>>()?;
        (requests.len() <= MOST_ORDERED).then_some(requests)
    }

    /// Splits the ranks into those that have the same requests, if their orders are to be tried.
    pub(super) fn parts_for_orders(&self, it: &Invocation, entries: &[Entry]) -> Option<Vec<Part>> {
        self.end_of_choosing(it)?;
        let mut keys = vec![Some(0u128); it.ranks().len()];
        for entry in entries.iter().filter(|entry| entry.request != Ok(None)) {
            let code = entry.request.ok().flatten().filter(|&it| it < 1 << 16 && entry.index < 1 << 16);
            for lane in (0..entry.part.ranks.len()).map(|lane| entry.part.lane(lane)) {
                let key = keys[lane].filter(|key| key >> (32 * (MOST_ORDERED - 1)) == 0).zip(code);
                keys[lane] = key.map(|(key, code)| key << 32 | u128::from(code) << 16 | entry.index as u128);
            }
        }
        let parts = Part::by_lane(it.ranks(), |lane| keys[lane]);
        parts.iter().any(|part| part.0.is_some()).then(|| parts.into_iter().map(|part| part.1).collect())
    }

    /// Where the status of a request is kept between its data's delivery and its turn.
    fn kept_status(&self, request: u32) -> Value {
        Scalar::address(self.state.exchange.statuses.address() + 32 * u64::from(request)).into()
    }

    /// Tells whether it could run the rest of the loop in every order. The receives must have been matched.
    pub(super) fn try_orders(&mut self, it: &Invocation, signature: &Signature, entries: &[Entry]) -> bool {
        let (Some(stop), Some(requests)) = (self.end_of_choosing(it), self.few_requests(it, entries)) else {
            return false;
        };
        for &(_, request) in &requests {
            self.deliver_early(it.ranks(), request);
        }
        let why = self.doubt_in(it, "takes the messages in the order in which they arrive");
        let mut take = |machine: &mut Self, arm: usize| {
            let (index, request) = requests[arm];
            let handle = machine
                .space
                .shifted(&signature.get(it, Role::Request), index * machine.vendor().handle_bytes() as i64);
            machine.store_handle(it.ranks(), &handle, handles().request_null);
            machine.space.store(it.ranks(), &signature.named(it, "index"), 4, Value::int(index));
            machine.give_kept_status(it.ranks(), request, &signature.get(it, Role::Status));
            machine.release_request(it.ranks(), request);
        };
        let after =
            self.explore_each(it.group.at(it.ranks().clone(), it.group.pc + 1), stop, why, requests.len(), &mut take);
        self.held.push(it.ranks().clone());
        self.diverted.extend(after);
        true
    }

    fn deliver_early(&mut self, ranks: &Ranks, request: u32) {
        if !self.is_delivered(ranks, request) {
            let status = self.kept_status(request);
            self.finish_transfer(ranks, request, Some(&status));
            self.mark_delivered(ranks, request);
        }
    }

    pub(super) fn give_kept_status(&mut self, ranks: &Ranks, request: u32, status: &Value) {
        let bytes = Value::int(self.vendor().status().bytes as i64);
        self.space.copy(ranks, status, &self.kept_status(request), &bytes);
    }
}
